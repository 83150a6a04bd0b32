"""Variances and log-determinants in O(n·rank²), for smooth kernels with noise.

K + shift is replaced by L·Lᵀ + D, where L is a partial Cholesky factor of K and the diagonal D
holds the shift and what L leaves of K's diagonal. What is left out has trace at most ε·shift. So ε
bounds the log-determinant's error and each variance's relative error; typical ones are far less.
"""

import numpy as np
from scipy.linalg import solve_triangular

from gramtree.hierarchy.factors.pivoted import pivoted_cholesky
from gramtree.matrices.base import Matrix
from gramtree.runtime import blas
from gramtree.runtime.checks import Array

FEWEST_ROWS = 3000  # below, a full Cholesky factor is about as cheap
_EPSILON = 1e-4
_TRIAL_RANK = 512
_COVERED = 1e-4  # the share of an input's variance that the pivots may leave unexplained


class LowRank:
    """A factor of L·Lᵀ + D, where `L[pivots]` is lower triangular. It takes `L` over."""

    def __init__(self, pivots: Array, L: Array, D: Array) -> None:
        self._pivots, self._triangle, self._roots = pivots, L[pivots], np.sqrt(D)[:, None]
        L /= self._roots
        self._features = L
        self._precision = np.eye(len(pivots))  # of the features' weights, as a Cholesky factor
        blas.syrk(L.T, self._precision)
        blas.potrf(self._precision)

    def logdet(self) -> float:
        return 2 * float(np.log(self._roots).sum() + np.log(self._precision.diagonal()).sum())

    def whiten(self, B: Array) -> Array:
        """W with Wᵀ·W = Bᵀ·(L·Lᵀ + D)⁻¹·B: a least-squares fit and its residual.

        Woodbury's formula would take the difference of two much larger numbers.
        """
        residual = B / self._roots
        fit = self._features.T @ residual
        blas.trsm(self._precision, fit)
        blas.trsm(self._precision, fit, transpose=True)
        blas.gemm(self._features, fit, residual, -1.0)
        return np.vstack([fit, residual])

    def variance(self, cross: Array, prior: Array) -> Array:
        """prior − diag(crossᵀ·(L·Lᵀ + D)⁻¹·cross), from the pivots' rows wherever they suffice."""
        features = solve_triangular(self._triangle, cross[self._pivots], lower=True)
        beyond = prior - np.square(features).sum(axis=0)
        blas.trsm(self._precision, features)
        variance = beyond + np.square(features).sum(axis=0)
        if (far := np.abs(beyond) > _COVERED * variance).any():
            variance[far] = prior[far] - np.square(self.whiten(cross[:, far])).sum(axis=0)
        return variance


def low_rank(matrix: Matrix, shift: Array, memory: int, seed: int) -> LowRank | None:
    """The factor, or None if no rank that pays and fits is accurate enough."""
    trace, allowed = matrix.diagonal().sum(), _EPSILON * shift.min()
    max_rank = min(matrix.n // 3, memory // (16 * matrix.n))
    if allowed < 500 * np.finfo(matrix.dtype).eps * trace:
        return None
    rng = np.random.default_rng(seed)
    pivots, L, left = pivoted_cholesky(matrix, min(_TRIAL_RANK, max_rank), allowed, rng)
    if (
        left.sum() > allowed
        and len(pivots) == _TRIAL_RANK
        and _forecast(L, left, max_rank) < allowed
    ):
        pivots, L, left = pivoted_cholesky(matrix, max_rank, allowed, rng)
    return LowRank(pivots, L, shift + left) if len(pivots) and left.sum() <= allowed else None


def _forecast(L: Array, left: Array, rank: int) -> float:
    """The trace left at `rank`, if each doubling gains on the last as it has so far."""
    explained, reached = np.einsum("ij,ij->j", L, L), L.shape[1]
    traces = [left.sum() + explained[reached // share :].sum() for share in (4, 2, 1)]
    earlier, gain = -np.diff(np.log(traces))
    growth = np.clip(gain / earlier, 1.01, 2)
    doublings = np.log2(rank / reached)
    return float(traces[-1] * np.exp(-gain * growth * (growth**doublings - 1) / (growth - 1)))
