"""Nested skeletons, chosen level by level from the leaves up."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.gofmm import lists
from gramtree.hierarchy.gofmm.interpolation import Interpolation, interpolate
from gramtree.hierarchy.gofmm.sampling import ColumnSampler, Sample, Surroundings
from gramtree.hierarchy.nodes import map_nodes
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import thread_count

EXTRA_COLUMNS = 48
OPTIMISM = 3  # how much smaller a squared error is on the sample fitted than on all columns
LIGHT_FLOPS = 5e6
POOL = 4  # columns drawn for each that is kept
GLIMPSE = 48  # rows above which a glimpse of the pool costs less than it saves
STEP = 8  # rows for each that is glimpsed
SKETCH = 12  # random vectors that measure the bases' column norms


@dataclass(frozen=True)
class Effort:
    """How hard one attempt tries."""

    allowed: float  # the squared Frobenius error of the whole scaled matrix
    oversampling: float  # sampled columns for each row that a skeleton may have
    max_rank: int

    def columns(self, rank: float) -> float:
        return self.oversampling * max(min(rank, self.max_rank), 1) + EXTRA_COLUMNS


class Skeletonizer:
    """Spends an allowance of error evenly on the levels, and what one leaves on those above.

    A node is compressed against the skeletons that the other nodes' children kept. Such an index
    stands for many, so its row or column is weighted by the norm of its basis vector. The sampled
    error then measures the error in the whole matrix.

    Attributes:
        stuck: whether `max_rank` stopped any node short of its target.
    """

    def __init__(
        self, metric: Metric, around: Surroundings, effort: Effort, rng: np.random.Generator
    ) -> None:
        self._metric, self._around, self._effort, self._rng = metric, around, effort, rng
        self._depth = len(around.adjacent) - 1
        self._spent = 0.0
        self._sketch = rng.choice([-1.0, 1.0], (metric.matrix.n, SKETCH))
        self._norms = np.ones(metric.matrix.n)
        self.stuck = False

    @property
    def seen_error(self) -> float:
        """A low estimate of the scaled matrix's Frobenius error, from the columns fitted so far."""
        return float(np.sqrt(self._spent / OPTIMISM))

    def work_space(self, candidates: list[Array]) -> int:
        """A bound on the bytes that `choose` takes, its result included."""
        sizes = np.array(list(map(len, candidates)))
        rows = int(sizes.max())
        widening = POOL + 1 if self._around.neighbours.lonely.any() else 1.25
        columns = min(widening * self._effort.columns(rows), sizes.sum() - rows)
        one_node = rows * (2 * columns + 3 * rows) if columns else 0
        ranks = np.minimum(sizes // 2, self._effort.max_rank)
        return int(8 * (min(thread_count(), len(sizes)) * one_node + ranks @ (sizes - ranks)))

    def choose(self, candidates: list[Array], near: sparse.csr_array) -> list[Interpolation]:
        """Divide each node's `candidates` into a skeleton and a rest, for all it is not near."""
        count = len(candidates)
        depth = count.bit_length() - 1
        unspent = self._effort.allowed - self._spent
        share = max(unspent / max(depth, 1), self._effort.allowed / max(self._depth, 1))
        allowed = share / (2 * count)  # each error stands on both sides of the diagonal
        sampler = ColumnSampler(self._around, candidates)
        offsets = self._rng.random((count, 2))

        def fit(j: int, rank: float) -> Interpolation:
            """Sample for the expected rank, and again for any rank if that was too low."""
            rows, others = candidates[j], near.indices[lists.listed(near, j)]
            if not (len(rows) and sampler.available(others)):
                return Interpolation(rows[:0], rows, np.empty((len(rows), 0)), 0.0)
            wanted = self._effort.columns(rank)
            sample = sampler.draw(j, others, POOL * wanted, offsets[j, 0])
            if len(sample.columns) > 1.25 * wanted and len(rows) > GLIMPSE:
                glimpse = self._weighted(rows[:: min(STEP, len(rows) // 16)], sample)
                sample = sample.thinned(glimpse, allowed / len(rows), wanted, offsets[j, 1])
            result = self._interpolate(rows, sample, allowed, rank)
            if len(result.skeleton) > rank and len(sample.columns) < sampler.available(others):
                return fit(j, len(rows))
            return result

        expected = np.inf
        if depth == self._depth and count >= 16:  # a leaf's rank may be far below its size
            pilots = map_nodes(lambda k: fit(k * count // 2, len(candidates[0])), 2)
            expected = 2 * max(len(pilot.skeleton) for pilot in pilots) + 8
        rows = sum(map(len, candidates)) / count
        light = rows**2 * self._effort.columns(min(expected, rows)) < LIGHT_FLOPS
        results = map_nodes(lambda j: fit(j, min(expected, len(candidates[j]))), count, light)
        map_nodes(lambda j: self._absorb(results[j]), count, light=True)
        self._spent += 2 * sum(result.error for result in results)
        self.stuck |= any(
            len(result.skeleton) == self._effort.max_rank and result.error > allowed
            for result in results
        )
        return results

    def _weighted(self, rows: Array, sample: Sample) -> Array:
        block = np.ascontiguousarray(self._metric.matrix.block(rows, sample.columns), np.float64)
        block *= np.sqrt(sample.weights) * self._norms[sample.columns] * self._metric.scale
        block *= self._norms[rows, None]
        return block

    def _interpolate(
        self, rows: Array, sample: Sample, allowed: float, rank: float
    ) -> Interpolation:
        """The decomposition of the weighted block, in the matrix's own indices and entries."""
        block, norms = self._weighted(rows, sample), self._norms[rows]
        optimism = OPTIMISM if sample.weights.max() > 1 else 1
        skeleton, rest, coefficients, error = interpolate(
            block, allowed / optimism, self._effort.max_rank, rank
        )
        coefficients *= norms[skeleton]
        coefficients /= norms[rest, None]
        return Interpolation(rows[skeleton], rows[rest], coefficients, error * optimism)

    def _absorb(self, result: Interpolation) -> None:
        """Update the norms of the basis vectors that the new skeleton stands for."""
        sketch = self._sketch[result.skeleton] + result.coefficients.T @ self._sketch[result.rest]
        self._sketch[result.skeleton] = sketch
        self._norms[result.skeleton] = np.sqrt(np.maximum(np.square(sketch).mean(axis=1), 1))
