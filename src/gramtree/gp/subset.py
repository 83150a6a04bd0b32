"""The observations that a classifier needs, found from few entries of the kernel matrix.

A low-rank model of all of them puts them in order from hard to easy. An exact model then takes
them up in that order, a batch at a time, until it is sure of a batch that it has not yet seen.
"""

from collections.abc import Callable

import numpy as np

from gramtree.gp.calibration import per_class
from gramtree.hierarchy.factors.pivoted import pivoted_cholesky
from gramtree.matrices.base import TILE, Matrix, tiles
from gramtree.matrices.tiled import TiledMatrix
from gramtree.runtime.checks import Array
from gramtree.runtime.memory import format_bytes
from gramtree.runtime.threads import spans

FEWEST_ROWS = 4 * TILE  # with fewer, next to nothing would be saved
_RANK, _ROWS_PER_PIVOT = 1024, 32
_PIVOT_BYTES = 10  # for each row
_DOUBTFUL = 0.5  # a margin; that of a perfect prediction is 2
_FEW = 0.03  # the share of a batch that may be doubtful
_GROWTH = 0.1  # the least share of the subset that a batch adds, which bounds the solves' cost


def first_rank(n: int, memory: int, stored: bool) -> int:
    """That of the low-rank model. It decides the order, which a store must find unchanged."""
    rank, fitting = min(_RANK, n // _ROWS_PER_PIVOT), max(memory // (_PIVOT_BYTES * n), 1)
    if stored and fitting < rank:
        needed = format_bytes(_PIVOT_BYTES * n * rank)
        raise MemoryError(f"approximate with a store needs {needed} for {n:,} inputs; raise memory")
    return min(rank, fitting)


def hardest_first(
    matrix: Matrix, Y: Array, shift: Array, rank: int, rng: np.random.Generator
) -> Array:
    """An order of the rows: the pivots, which cover the easy ones, then the others by margin."""
    pivots, L, unexplained = pivoted_cholesky(matrix, rank, 0.0, rng)
    ridge = (unexplained.mean() + shift.mean()) * np.eye(len(pivots))
    margins = _margins(L @ np.linalg.solve(L.T @ L + ridge, L.T @ Y), Y)
    margins[pivots] = -np.inf
    return np.argsort(margins, kind="stable")


def enough_rows(entries: TiledMatrix, Y: Array, solve: Callable[[Matrix], Array]) -> Matrix:
    """The leading block that suffices. `solve` gives the weights for any leading block."""
    side = tiles(entries.n)[0].stop
    known = entries.leading(side)
    while known.n < entries.n:
        weights = solve(known)
        wider = entries.leading(known.n + side * max(int(_GROWTH * known.n / side), 1))
        batch = slice(known.n, wider.n)
        scores = sum(wider.view(batch, cols) @ weights[cols] for cols in spans(known.n, side))
        known = wider
        if np.mean(_margins(np.asarray(scores), Y[batch]) < _DOUBTFUL) <= _FEW:
            break
    return known


def _margins(scores: Array, Y: Array) -> Array:
    """By how much the true class outscores the best other."""
    scores, Y = per_class(scores), per_class(Y)
    true = np.arange(Y.shape[1]) == Y.argmax(axis=1)[:, None]
    return scores[true] - np.where(true, -np.inf, scores).max(axis=1)
