"""Estimates of a matrix's norm and of an approximation's error, from a sample of exact rows."""

import numpy as np

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.gofmm.lowrank import LowRank
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.hierarchy.gofmm.sampling import systematic_sample
from gramtree.hierarchy.nodes import map_nodes
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import spans

ROWS = 256
VECTORS, SUMS = 8, 4
HEAVY = 2  # a column with this many times the error that a sampled row stands for is read too


class Probe:
    """Some rows of K·W for Gaussian W. Reads about 256·n entries, once.

    Attributes:
        norm: the estimate of ‖K‖_F, times the metric's scale.
    """

    def __init__(self, metric: Metric, rng: np.random.Generator) -> None:
        n = metric.matrix.n
        order = rng.permutation(n)
        diagonal = metric.diagonal[order]
        # A row's norm may grow as its diagonal entry does, and a few such rows may outweigh all.
        chances = np.minimum(ROWS * (0.75 / n + 0.25 * diagonal**2 / (diagonal**2).sum()), 1)
        taken = systematic_sample(chances, rng.random())
        self._rows, self._weights = order[taken], 1 / chances[taken]
        self._metric = metric
        # Beside W stand random sums of the sampled rows, which show the columns with most error.
        self._vectors = np.zeros((n, VECTORS + SUMS))
        self._vectors[:, :VECTORS] = rng.standard_normal((n, VECTORS))
        self._vectors[self._rows, VECTORS:] = rng.standard_normal((len(taken), SUMS))
        self._exact, squares, self._sums = self._read(self._rows)
        self.norm = float(np.sqrt(self._weights @ squares))

    def error(self, form: LowRank | Nested) -> float:
        """‖K̃W − KW‖ / ‖KW‖, with the denominator's expected value, which W would make noisy.

        An error that lies in a few columns lies in those rows too, which the sample may lack.
        """
        products = form.multiply(self._vectors.copy())
        products *= self._metric.scale

        def squares(rows: Array, exact: Array) -> Array:
            return np.square(products[rows, :VECTORS] - exact).mean(axis=1)

        by_column = np.square(products[:, VECTORS:] - self._sums).sum(axis=1)
        heavy = np.flatnonzero(by_column > HEAVY * max(1 / ROWS, 1 / len(form)) * by_column.sum())
        total = (self._weights * ~np.isin(self._rows, heavy)) @ squares(self._rows, self._exact)
        if len(heavy):
            total += squares(heavy, self._read(heavy)[0]).sum()
        return float(np.sqrt(total)) / (self.norm or 1)

    def _read(self, rows: Array) -> tuple[Array, Array, Array]:
        """For the block T of these rows: T·W, its rows' squared lengths, and their random sums."""
        n = len(self._vectors)
        pieces, mixing = spans(n, max(512, n // 1024)), self._vectors[rows, VECTORS:]

        def read(k: int) -> tuple[Array, Array, Array]:
            block = self._metric.block(rows, pieces[k])
            product = block @ self._vectors[pieces[k], :VECTORS]
            return product, np.einsum("ij,ij->i", block, block), block.T @ mixing

        products, squares, sums = zip(*map_nodes(read, len(pieces)), strict=True)
        return np.sum(products, axis=0), np.sum(squares, axis=0), np.vstack(sums)
