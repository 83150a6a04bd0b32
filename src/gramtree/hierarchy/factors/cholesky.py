"""Cholesky factorisation in panels: n³/3 operations on n²/2 numbers.

LAPACK sees only small diagonal blocks. Some OpenBLAS builds crash on large ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gramtree.errors import NotPositiveDefiniteError
from gramtree.hierarchy.factors.panels import WIDTH, PanelFactor, Schur, Target
from gramtree.matrices.base import Matrix
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import one_thread

# Relative to the diagonal, and added to preconditioners only. The last of each list exceeds what
# rounding the entries can do to an eigenvalue.
JITTERS = {"float64": (0.0, 1e-12, 1e-9), "float32": (0.0, 1e-12, 1e-6, 1e-4)}
SINGLE_JITTER = 2e-6
INDEFINITE = (
    "A + shift·I is indefinite: it has a negative eigenvalue that rounding does not explain. "
    "Check how A is computed, or pass a shift larger than that eigenvalue's size."
)


def cholesky(matrix: Matrix, shift: Any = 0.0) -> PanelFactor:
    """The float64 factor of K + shift·I, or NotPositiveDefiniteError. Reads each entry once."""
    return factor_all(Target(matrix, matrix.check() + shift, np.dtype(np.float64)))


def factor_all(target: Target) -> PanelFactor:
    """The Cholesky factor of `target`."""
    n = target.matrix.n
    with progress.task("Factoring", n**3 / 6) as advance:
        node, _ = Schur(target, range(n)).eliminate(n, advance)
    return PanelFactor([[node]], target.scale, target.dtype)


def cholesky_bytes(n: int, dtype: DTypeLike) -> int:
    """The most memory that a factor takes."""
    return n * (n + min(n, WIDTH)) // 2 * np.dtype(dtype).itemsize


def factor_nearby(
    factor: Callable[[Target], PanelFactor], matrix: Matrix, diagonal: Array, dtype: DTypeLike
) -> tuple[PanelFactor | None, bool]:
    """A preconditioner, and whether it showed the matrix to be singular.

    Gives None if float32 arithmetic is too coarse, and raises if the matrix is indefinite.
    """
    empty = diagonal == 0
    diagonal = np.where(empty, diagonal.max() or 1.0, diagonal)
    single = np.dtype(dtype) == np.float32
    for jitter in (SINGLE_JITTER,) if single else JITTERS[matrix.dtype.name]:
        try:
            with one_thread(matrix.xp is not np):
                result = factor(Target(matrix, diagonal * (1 + jitter), np.dtype(dtype)))
        except NotPositiveDefiniteError:
            continue
        return result, bool(empty.any() or (jitter > 0 and not single))
    if single:
        return None, False
    raise NotPositiveDefiniteError(INDEFINITE)
