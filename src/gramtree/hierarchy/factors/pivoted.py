"""Low-rank approximation by randomly pivoted Cholesky."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from gramtree.hierarchy.factors.multilevel import pivots_first
from gramtree.hierarchy.factors.panels import SINGULAR, WIDTH
from gramtree.matrices.base import Matrix
from gramtree.runtime import blas, progress
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import parallel_map, serial_blas, spans

FIRST_WIDTH = 64
STRIP = 1024  # rows that go through all steps while in cache
DEPENDENT = 1e-3  # a candidate that the others explain but for this share of the largest waits


def pivoted_cholesky(
    matrix: Matrix, max_rank: int, trace: float = 0.0, rng: np.random.Generator | None = None
) -> tuple[Array, Array, Array]:
    """Pivots, L of shape (n, rank) with K ≈ L·Lᵀ, and the diagonal of K − L·Lᵀ.

    `L[pivots]` is lower triangular. Stops at `max_rank`, once the trace of K − L·Lᵀ is at most
    `trace`, or when only rounding is left. Costs n·rank entries and n·rank² operations.
    """
    rng = rng or np.random.default_rng(0)
    unexplained = matrix.check().copy()
    rounding = max(8 * SINGULAR, 16 * np.finfo(matrix.dtype).eps) * unexplained
    max_rank = min(max_rank, matrix.n)
    L = np.empty((matrix.n, max_rank), order="F")  # columns that stay unused take no memory
    pivots = np.empty(0, np.intp)
    with progress.task("Choosing pivots", max_rank) as advance, serial_blas:
        while (rank := len(pivots)) < max_rank and unexplained.sum() > trace:
            weights = np.where(unexplained > rounding, unexplained, 0)
            width = min(
                max(FIRST_WIDTH, rank // 4), WIDTH, max_rank - rank, int(np.count_nonzero(weights))
            )
            if not width:
                break
            candidates = pivots_first(weights, width, rng)[:width]
            chosen, triangle = _independent(matrix, candidates, L[candidates, :rank], rounding)
            if not len(chosen):
                unexplained[candidates] = 0
                continue
            columns = L[:, rank : rank + len(chosen)]
            explained = _fill_columns(matrix, chosen, triangle, L[:, :rank], columns)
            columns[pivots], columns[chosen] = 0, triangle
            unexplained = np.maximum(unexplained - explained, 0)
            unexplained[chosen] = 0
            pivots = np.concatenate([pivots, chosen])
            advance(len(chosen))
    return pivots, L[:, : len(pivots)], unexplained


def _fill_columns(
    matrix: Matrix, chosen: Array, triangle: Array, earlier: Array, columns: Array
) -> Array:
    """The factor's `columns` for the pivots `chosen`. Returns their rows' squared lengths."""
    known = np.asfortranarray(earlier[chosen]).T

    def fill(rows: slice) -> Array:
        columns[rows] = matrix.view(chosen, rows).T
        blas.gemm(earlier[rows], known, columns[rows], -1.0)
        blas.trsm(triangle, columns[rows].T)
        return np.einsum("ij,ij->i", columns[rows], columns[rows])

    return np.concatenate(parallel_map(fill, spans(matrix.n, STRIP)))


def _independent(
    matrix: Matrix, candidates: Array, explained: Array, rounding: Array
) -> tuple[Array, Array]:
    """The candidates that do not repeat each other, and the factor of what is left among them."""
    block = matrix.view(candidates, candidates) - explained @ explained.T
    least = max(DEPENDENT * block.diagonal().max(), rounding[candidates].min())
    if block.diagonal().max() <= least:
        return candidates[:0], block[:0, :0]
    factor, order, rank, _ = dpstrf(block, tol=least, lower=True)
    return candidates[order[:rank] - 1], np.tril(factor[:rank, :rank])
