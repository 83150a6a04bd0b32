"""The interpolative decomposition A[rest] ≈ T·A[skeleton], by pivoted orthogonalisation of rows.

Pivoted Cholesky of A·Aᵀ picks the rows that pivoted QR of Aᵀ picks, at the speed of matrix
products. It sees only half the digits, so for tighter targets it runs again on the explicit
residual. A small block of low rank is done sooner by plain Gram–Schmidt.
"""

from typing import NamedTuple

import numpy as np

from gramtree.runtime import blas
from gramtree.runtime.checks import Array
from gramtree.runtime.jit import REORDERED, compiled

EPSILON = np.finfo(np.float64).eps
RESOLUTION = 1e-14  # the smallest share of its trace that a Gram matrix resolves
SMALL_WORK = 2e6  # entries × rank


class Interpolation(NamedTuple):
    """A[rest] ≈ coefficients·A[skeleton], with a squared Frobenius error of `error`."""

    skeleton: Array
    rest: Array
    coefficients: Array
    error: float


def interpolate(A: Array, allowed: float, max_rank: int, likely_rank: float) -> Interpolation:
    """The fewest rows of A, up to `max_rank`, that leave a squared error of at most `allowed`.

    Overwrites A, which must be in C order. `likely_rank` only chooses the faster method.
    """
    allowed = max(allowed, float(np.vdot(A, A)) * (4 * EPSILON) ** 2)
    max_rank = min(max_rank, *A.shape)
    if A.size * min(likely_rank, max_rank) > SMALL_WORK:
        return _by_cholesky(A, allowed, max_rank)
    order, lower, norms = np.arange(len(A)), np.empty((len(A), max_rank)), np.empty(len(A))
    rank, error = _gram_schmidt(A, allowed, order, lower, norms)
    return Interpolation(order[:rank], order[rank:], lower[order[rank:], :rank], error)


def _by_cholesky(A: Array, allowed: float, max_rank: int) -> Interpolation:
    """Costs m²s flops for m rows and s columns, and less again for each further five digits."""
    skeleton, rest = np.empty(0, np.intp), np.arange(len(A))
    coefficients, residual = np.empty((len(A), 0)), A
    while True:
        gram = np.zeros((len(rest), len(rest)), order="F")
        blas.syrk(residual, gram)
        error = total = float(gram.trace())
        if total <= allowed:
            break
        resolved = allowed >= RESOLUTION * total
        # Pivots that span a ratio κ² leave about ε·κ of the residual behind, for good.
        ratio = min(max(allowed / total / (100 * EPSILON) ** 2, 1e4), 1e10)
        floor = allowed / len(gram) if resolved else gram.diagonal().max() / ratio
        order, lower = _pivoted_cholesky(gram, floor)
        errors = total - np.cumsum(np.einsum("ij,ij->j", lower, lower))
        count = min(int(np.sum(errors > allowed)) + 1, len(errors), max_rank - len(skeleton))
        new, others = order[:count], order[count:]
        step = lower[count:, :count].copy("F")
        blas.trsm(lower[:count, :count], step.T, transpose=True)
        del gram, lower
        coefficients = np.hstack([coefficients[others] - step @ coefficients[new], step])
        skeleton, rest = np.concatenate([skeleton, rest[new]]), rest[others]
        if resolved or len(skeleton) == max_rank:
            # What is left below the resolution is the Gram matrix's rounding, and no error of T.
            error = max(float(errors[count - 1]) - RESOLUTION * total, 0.0)
            break
        chosen, residual = residual[new], residual[others]
        blas.gemm(step, chosen, residual, alpha=-1)
    return Interpolation(skeleton, rest, np.ascontiguousarray(coefficients), error)


def _pivoted_cholesky(gram: Array, floor: float) -> tuple[Array, Array]:
    """The pivot order, and the factor's columns while pivots exceed `floor`.

    Overwrites `gram`, which must be a lower triangle in Fortran order.
    """
    m = len(gram)
    order, rank, info = np.empty(m, np.int32), np.zeros(1, np.int32), np.zeros(1, np.int32)
    blas.call("pstrf", gram.dtype, "L", m, gram, m, order, rank, floor, np.empty(2 * m), info)
    return order - 1, gram[:, : rank[0]]


@compiled(fastmath=REORDERED)
def _gram_schmidt(
    A: Array, allowed: float, order: Array, T: Array, norms: Array
) -> tuple[int, float]:
    """Moves the pivots to the front of `order`, and returns their number and the squared error.

    Row i of A becomes its residual, and T[i] its coefficients.
    """
    m, width = A.shape
    for i in range(m):
        norms[i] = _subtract(A[i], 0.0, A[i])
    for rank in range(T.shape[1] + 1):
        error, best = 0.0, rank
        for k in range(rank, m):
            error += norms[order[k]]
            best = k if norms[order[k]] > norms[order[best]] else best
        if error <= allowed or rank == T.shape[1]:
            break
        order[rank], order[best] = order[best], order[rank]
        pivot = order[rank]
        for i in order[rank + 1 :]:
            share = 0.0
            for j in range(width):
                share += A[i, j] * A[pivot, j]
            share /= norms[pivot]
            norms[i] = _subtract(A[i], share, A[pivot])
            for j in range(rank):
                T[i, j] -= share * T[pivot, j]
            T[i, rank] = share
    return rank, error


@compiled(inline="always")
def _subtract(row: Array, share: float, other: Array) -> float:
    """row ← row − share·other; returns its squared norm."""
    norm = 0.0
    for j in range(len(row)):
        row[j] -= share * other[j]
        norm += row[j] * row[j]
    return norm
