"""GOFMM's compression: a tree, neighbours, interaction lists, skeletons and cached blocks."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.gofmm import lists
from gramtree.hierarchy.gofmm.blocks import Blocks, Level, block_shapes, join_siblings
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.hierarchy.gofmm.probe import Probe
from gramtree.hierarchy.gofmm.sampling import Surroundings
from gramtree.hierarchy.gofmm.skeletons import Effort, Skeletonizer
from gramtree.hierarchy.gofmm.tree import balanced_leaves
from gramtree.hierarchy.neighbours import nearest_neighbours
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.memory import format_bytes

SMALL = 2048  # up to here, reading every entry costs less than choosing which to read
OVERSAMPLING = 2
AIM = 0.6  # the share of tol aimed at, so that one attempt is nearly always enough
ATTEMPTS = 5
BYTES_PER_INDEX, BYTES_PER_NEIGHBOUR = 500, 40  # for lists, sketches and test vectors


class Gofmm:
    """A matrix's tree and neighbours, from which it can be compressed to any tolerance."""

    def __init__(
        self, metric: Metric, leaf_size: int, neighbours: int, memory: int, rng: np.random.Generator
    ) -> None:
        self._metric, self._neighbours, self._memory, self._rng = metric, neighbours, memory, rng
        self._n = metric.matrix.n
        self._reserve(4 * self._n * min(leaf_size, self._n), "its diagonal blocks alone")
        self._leaves = balanced_leaves(metric, leaf_size, rng)
        self._around: dict[int, Surroundings] = {}

    def compress(
        self, probe: Probe, tol: float, max_rank: int, budget: float, held: int
    ) -> tuple[Nested, float]:
        """The compression and its error. A miss is repeated with a lower aim and more columns."""
        around = self._surroundings(self._neighbours if budget or self._n > SMALL else 0)
        near = lists.near_lists(lists.near_leaves(around.votes, budget))
        exact = self._read(self._leaves, near[-1], held)
        held += exact.values.nbytes
        read_all = self._n <= SMALL or around.neighbours.blind
        aim, oversampling = AIM * tol, self._n if read_all else OVERSAMPLING
        attempts = 1
        while True:
            effort = Effort((aim * probe.norm) ** 2, oversampling, max_rank)
            skeletonizer = Skeletonizer(self._metric, around, effort, self._rng)
            form = Nested(exact, list(self._levels(skeletonizer, near, held)))
            # Random rows can miss an error that lies in a few, as at the edges of a band.
            error = max(probe.error(form), skeletonizer.seen_error / (probe.norm or 1))
            if error <= tol or skeletonizer.stuck or attempts == ATTEMPTS:
                return form, error
            del form
            attempts += 1
            aim *= max(AIM * tol / error, 0.25)
            oversampling *= attempts

    def _surroundings(self, count: int) -> Surroundings:
        if count not in self._around:
            neighbours = nearest_neighbours(self._metric, count, self._rng)
            self._around[count] = Surroundings(self._leaves, neighbours)
        return self._around[count]

    def _levels(
        self, skeletonizer: Skeletonizer, near: list[sparse.csr_array], held: int
    ) -> Iterator[Level]:
        """The levels from the leaves up. Each is begun only if it fits beside the bytes `held`."""
        candidates = self._leaves
        with progress.task("Compressing", len(near)) as advance:
            for near_nodes, far_nodes in zip(near[::-1], lists.far_lists(near)[::-1], strict=True):
                needed = held + skeletonizer.work_space(candidates)
                self._reserve(needed, f"skeletons chosen among {max(map(len, candidates))} rows")
                chosen = skeletonizer.choose(candidates, near_nodes)
                skeletons, rests, coefficients, _ = map(list, zip(*chosen, strict=True))
                far = self._read(skeletons, far_nodes, held + sum(T.nbytes for T in coefficients))
                yield (level := Level(skeletons, rests, coefficients, far))
                held += level.nbytes
                candidates = join_siblings(skeletons)
                advance(1)

    def _read(self, groups: list[Array], listed: sparse.csr_array, held: int) -> Blocks:
        pairs = lists.upper_pairs(listed)
        size = 8 * int(block_shapes(groups, pairs).prod(axis=1).sum())
        self._reserve(held + size, f"blocks of up to {max(map(len, groups))} rows")
        return Blocks.read(self._metric.matrix.block, groups, pairs)

    def _reserve(self, size: int, purpose: str) -> None:
        size += self._n * (BYTES_PER_INDEX + BYTES_PER_NEIGHBOUR * self._neighbours)
        if size > self._memory:
            raise MemoryError(
                f"A does not compress within memory={format_bytes(self._memory)}: with {purpose} "
                f"it needs at least {format_bytes(size)}. Raise tol or memory, set max_rank to "
                "accept a larger error, or use solve, which needs no low rank."
            )
