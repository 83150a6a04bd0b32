"""Vecchia's terms of the likelihood: each observation given its nearest earlier neighbours.

With the regression of a term's own row on its neighbours, u = (−coefficients, 1) has the residual
r = u·y and the variance d = uᵀCu. The term is log d + r²/d. Its derivative by its block C is the
symmetric part of u·vᵀ, where v = u·(1 − r²/d)/d − 2·(r/d)·C⁻¹y over the neighbours alone.
"""

from collections.abc import Sequence

import numpy as np

from gramtree.errors import NotPositiveDefiniteError
from gramtree.gp.terms import INDEFINITE, Noise, Slopes, Sums, Terms
from gramtree.gp.training import Observations
from gramtree.hierarchy.factors.vecchia_local import regress, workspace
from gramtree.hierarchy.factors.vecchia_pattern import Pattern
from gramtree.kernels.base import Kernel
from gramtree.kernels.evaluation import DOUBLE
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import parallel_map, spans

_BATCH = 1 << 18  # entries in a thread's share


class NeighbourTerms(Terms):
    """All the pattern's terms, or `most` of them, each weighted by the number that it stands for.

    Such a sample is densest early in the order, where the few terms of the long scales lie.
    """

    def __init__(self, data: Observations, pattern: Pattern, most: int) -> None:
        n = len(data.X)
        ranks = np.arange(min(n, most))
        ranks += np.round((n - len(ranks)) * np.linspace(0, 1, len(ranks)) ** 2).astype(int)
        super().__init__(data, len(ranks))
        weights = np.diff(ranks, prepend=-1) * (len(ranks) / n)
        own = pattern.order[ranks, None]
        rows = np.hstack([pattern.neighbours[own[:, 0]], own])
        rows = np.where(rows < 0, own, rows)
        self._batches = [
            _Batch(rows[span], weights[span], self.Y, self.given)
            for span in spans(len(rows), max(_BATCH // rows.shape[1] ** 2, 1))
        ]

    def _evaluate(self, kernel: Kernel) -> None:
        def evaluate(batch: _Batch) -> None:
            batch.blocks = kernel.blocks(self.X, batch.rows, None, DOUBLE)

        parallel_map(evaluate, self._batches)

    def _sums(self, kernel: Kernel, noises: Sequence[Noise]) -> Sums:
        logdets, fits = np.sum(parallel_map(lambda batch: batch.sums(noises), self._batches), 0)

        def slopes(precisions: Array, of_kernel: bool) -> Slopes:
            def of_batch(batch: _Batch) -> Slopes:
                return batch.slopes(noises, precisions, kernel if of_kernel else None, self.X)

            parts = parallel_map(of_batch, self._batches)
            return Slopes(*(np.sum(part, axis=0) for part in zip(*parts, strict=True)))

        return Sums(logdets, fits, slopes)


class _Batch:
    """Some terms. Each row of `rows` ends with the term's own, which also fills its gaps."""

    blocks: Array

    def __init__(self, rows: Array, weights: Array, Y: Array, given: Array) -> None:
        self.rows, self.weights, self.Y, self.given = rows, weights, Y[rows], given[rows]
        places = np.arange(rows.size).reshape(rows.shape)
        self._places = np.where(rows == rows[:, -1:], places[:, -1:], places)
        self._work = workspace(rows.shape[1])

    def sums(self, noises: Sequence[Noise]) -> Array:
        """The log-determinants and the fits of the targets."""
        sums, self._found = np.empty((2, self.Y.shape[2])), []
        for noise in noises:
            u, d = self._regress(noise)
            r = (u[:, None] @ self.Y[..., noise.columns])[:, 0]
            sums[0, noise.columns] = self.weights @ np.log(d)
            sums[1, noise.columns] = (self.weights / d) @ (r * r)
            self._found.append((u, d, r))
        return sums

    def slopes(
        self, noises: Sequence[Noise], precisions: Array, kernel: Kernel | None, X: Array
    ) -> Slopes:
        """At the arguments of the latest `sums`."""
        by_noises, left, right = [], [], []
        for noise, (u, d, r) in zip(noises, self._found, strict=True):
            scaled = r * precisions[noise.columns] / d[:, None]
            solved = self._regress(noise, (self.Y[..., noise.columns] @ scaled[..., None])[..., 0])
            v = u * ((len(noise.columns) - (scaled * r).sum(axis=1)) / d)[:, None]
            v[:, :-1] += 2 * solved[0][:, :-1]
            v *= self.weights[:, None]
            by_noises.append([np.vdot(u, v), np.vdot(u * v, self.given)])
            left += [u, v / 2]
            right += [v / 2, u]
        if kernel is None:
            return Slopes(np.zeros(0), np.array(by_noises))
        cotangent = np.stack(left, axis=2) @ np.stack(right, axis=1)
        return Slopes(kernel.gradient(X, self.rows, cotangent), np.array(by_noises))

    def _regress(self, noise: Noise, column: Array | None = None) -> tuple[Array, Array]:
        """u and d. With `column` in place of the own row's covariances, u begins −C⁻¹·column."""
        diagonal = self.blocks.diagonal(0, 1, 2) + (noise.shift + noise.share * self.given)
        last = self.blocks[:, -1].copy()
        if column is not None:
            self.blocks[:, -1], diagonal[:, -1] = column, np.inf
        count, size = self.rows.shape
        coefficients, variances = np.empty((count, size - 1)), np.empty(count)
        least = np.full(diagonal.size, noise.shift / 2)
        arrays = self.blocks, self._places, diagonal.ravel(), least, self._work
        failed = regress(*arrays, coefficients, variances)
        self.blocks[:, -1] = last
        if failed >= 0:
            raise NotPositiveDefiniteError(INDEFINITE)
        return np.hstack([-coefficients, np.ones((count, 1))]), variances
