"""One node's share of the direct factorisation: a change of basis, then an elimination.

Subtracting T·(the skeleton's rows) from the rest's rows, and likewise for columns, cuts the rest
off from all that is far. Those unknowns are eliminated in the first node that also holds all they
are near to: without a near field, at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lu_solve

from gramtree.errors import NotPositiveDefiniteError
from gramtree.hierarchy.gofmm.passes import scatter
from gramtree.runtime import blas
from gramtree.runtime.checks import Array
from gramtree.runtime.jit import compiled
from gramtree.runtime.jit_blas import PLAIN, TRANSPOSED, divide_lower, gemm


@dataclass(frozen=True)
class Front:
    """The unknowns that meet in a node, ordered: skeleton, others that are kept, eliminated."""

    unknowns: Array
    order: Array  # where each stands among those that the two children kept
    kept: int
    rest: slice  # where the rest stands
    coefficients: Array

    @property
    def rank(self) -> int:
        return self.coefficients.shape[1]

    def transform(self, rows: Array) -> None:
        """Change the basis of rows that are in this front's order."""
        if self.coefficients.size:
            blas.gemm(self.coefficients, rows[: self.rank], rows[self.rest], alpha=-1)


class CholeskyPivot:
    """The block L·Lᵀ of the eliminated unknowns, and L⁻¹ times their coupling to those kept."""

    def __init__(self, lower: Array, coupling: Array) -> None:
        blas.trsm(lower, coupling)
        self.factor, self.coupling = lower, coupling

    def update(self) -> Array:
        """What the elimination subtracts from the block of the unknowns kept."""
        return self.coupling.T @ self.coupling

    def forward(self, kept: Array, gone: Array) -> None:
        _cholesky_step(self.factor, self.coupling, kept, gone, True)

    def backward(self, kept: Array, gone: Array) -> None:
        _cholesky_step(self.factor, self.coupling, kept, gone, False)


class IndefinitePivot:
    """The same for a block that has no Cholesky factor, by LU with row exchanges."""

    def __init__(self, block: Array, coupling: Array) -> None:
        self.factor, self.coupling = np.array(block, order="F"), coupling
        m = len(block)
        self._exchanges, info = np.empty(m, blas.INTEGER), np.zeros(1, blas.INTEGER)
        blas.call("getrf", block.dtype, m, m, self.factor, m, self._exchanges, info)
        if info[0]:
            raise NotPositiveDefiniteError(
                "The compressed matrix plus shift is singular; factorize with a larger shift"
            )

    def _solve(self, B: Array) -> Array:
        return lu_solve((self.factor, self._exchanges - 1), B, check_finite=False)

    def update(self) -> Array:
        update = self.coupling.T @ self._solve(self.coupling)
        return (update + update.T) / 2

    def forward(self, kept: Array, gone: Array) -> None:
        kept -= self.coupling.T @ self._solve(gone)

    def backward(self, kept: Array, gone: Array) -> None:
        gone[...] = self._solve(gone - self.coupling @ kept)


Pivot = CholeskyPivot | IndefinitePivot


def eliminate(front: Front, block: Array) -> tuple[Pivot, Array]:
    """The pivot of a front's block, in the new basis, and the Schur complement of what is kept."""
    kept, gone = slice(front.kept), slice(front.kept, None)
    lower, coupling = block[gone, gone].copy(), block[gone, kept].copy()
    pivot: Pivot
    if blas.potrf(lower) == 0:
        pivot = CholeskyPivot(lower, coupling)
    else:
        del lower
        pivot = IndefinitePivot(block[gone, gone], coupling)
    update = pivot.update()
    return pivot, np.subtract(block[kept, kept], update, out=update)


def forward(front: Front, pivot: Pivot, X: Array) -> None:
    """The front's step of the sweep from the leaves up, in place."""
    local = X.take(front.unknowns, axis=0)
    gemm(-1.0, front.coefficients.ravel(), PLAIN, local[: front.rank], 1.0, local[front.rest])
    pivot.forward(local[: front.kept], local[front.kept :])
    scatter(local, front.unknowns, X)


def backward(front: Front, pivot: Pivot, X: Array) -> None:
    """The front's step of the sweep from the root down, in place."""
    local = X.take(front.unknowns, axis=0)
    pivot.backward(local[: front.kept], local[front.kept :])
    gemm(-1.0, front.coefficients.ravel(), TRANSPOSED, local[front.rest], 1.0, local[: front.rank])
    scatter(local, front.unknowns, X)


@compiled
def _cholesky_step(lower: Array, coupling: Array, kept: Array, gone: Array, up: bool) -> None:
    if up:
        divide_lower(lower, PLAIN, gone)
        gemm(-1.0, coupling.ravel(), TRANSPOSED, gone, 1.0, kept)
    else:
        gemm(-1.0, coupling.ravel(), PLAIN, kept, 1.0, gone)
        divide_lower(lower, TRANSPOSED, gone)
