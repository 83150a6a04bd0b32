"""Neighbour-aware samples of the columns against which a node is compressed.

What a skeleton misses lies mostly in the columns next to the node, but for a smooth kernel in the
distant bulk. So a sample takes the node's neighbours outright, and draws the rest from strata: the
adjacent nodes, then ever larger nodes at ever greater distance. Each column carries the weight that
makes sums of squares over the sample unbiased.
"""

from typing import NamedTuple

import numpy as np

from gramtree.hierarchy.gofmm import lists
from gramtree.hierarchy.neighbours import Neighbours
from gramtree.runtime import blas
from gramtree.runtime.checks import Array

CERTAIN = 0.1  # the share of a sample that neighbours may take
HOPS = 2  # from a node's lonely neighbours to theirs
POWER = 0.5  # of the leverage scores, which a glimpse exaggerates
DEFENCE = 0.2  # the share of a thinned sample that is drawn evenly, for what the glimpse misses


class Sample(NamedTuple):
    """Sorted columns, how many each stands for, and which are neighbours."""

    columns: Array
    weights: Array
    certain: Array

    def thinned(self, glimpse: Array, noise: float, count: float, offset: float) -> "Sample":
        """About `count` of the columns, favouring those unlike the others.

        That is judged by ridge leverage scores in `glimpse`, a few rows of the weighted block, in
        which a squared norm of `noise` does not matter.
        """
        gram = glimpse @ glimpse.T
        gram.flat[:: len(gram) + 1] += noise + 1e-13 * gram.trace() + 1e-300
        blas.potrf(gram)
        blas.trsm(gram, glimpse)
        scores = np.einsum("ij,ij->j", glimpse, glimpse) ** POWER + 1e-30
        scores[self.certain] = np.inf
        count = min(max(count, self.certain.sum() + count / 2), len(scores))
        chances = np.maximum(_chances(scores, count), DEFENCE * count / len(scores))
        kept = systematic_sample(chances, offset)
        return Sample(self.columns[kept], self.weights[kept] / chances[kept], self.certain[kept])


def systematic_sample(chances: Array, offset: float) -> Array:
    """Positions drawn with the given chances, and spread evenly. `offset` is uniform on [0, 1)."""
    return np.flatnonzero(np.diff(np.floor(np.cumsum(np.append(offset, chances)))))


def _chances(scores: Array, count: float) -> Array:
    """min(1, c·scores), with c such that they add up to `count`."""
    ordered = np.sort(scores)
    ordered = ordered[np.isfinite(ordered)]
    draws = count - np.arange(len(scores))[::-1][: len(ordered)]  # if all above are certain
    return np.minimum(scores * (draws / np.cumsum(ordered)).max(initial=1e-300), 1)


class Surroundings:
    """What lies around each node of a tree, as the neighbours tell it.

    Attributes:
        touched: (leaves, n) counts of the neighbour relations between leaves and outside indices.
        votes: the same counts between leaves.
        adjacent: by depth, the same counts between nodes.
        rings: by depth and node, (2, strata) ranges of leaves that cover all it is not adjacent to.
    """

    def __init__(self, leaves: list[Array], neighbours: Neighbours) -> None:
        n, count = len(neighbours.nearest), len(leaves)
        self.neighbours = neighbours
        own, outside = lists.crossing_links(leaves, neighbours.nearest)
        self.touched = lists.count_pairs(own, outside, (count, n))
        self.votes = lists.count_pairs(own, lists.owners(leaves, n)[outside], (count, count))
        self.adjacent = lists.near_lists(self.votes)
        self.rings = [[np.empty((2, 0), np.intp)]]
        for far in lists.far_lists(self.adjacent)[1:]:
            ranges = np.stack([far.indices, far.indices + 1]) * (count // far.shape[0])
            inherited = self.rings[-1]
            self.rings.append(
                [
                    np.concatenate([inherited[j // 2], ranges[:, lists.listed(far, j)]], axis=1)
                    for j in range(far.shape[0])
                ]
            )


class ColumnSampler:
    """Draws from the indices that the nodes of one depth still hold."""

    def __init__(self, around: Surroundings, candidates: list[Array]) -> None:
        depth = len(candidates).bit_length() - 1
        self._touched, self._graph = around.touched, around.neighbours
        self._adjacent = around.adjacent[depth]
        self._rings = around.rings[depth]
        self._leaves_each = around.touched.shape[0] // len(candidates)
        self._active = np.concatenate(candidates)
        self._bounds = np.cumsum([0, *map(len, candidates)])
        self._owner = lists.owners(candidates, around.touched.shape[1])

    def available(self, near: Array) -> int:
        """How many columns lie outside the nodes `near`."""
        return len(self._active) - int((self._bounds[near + 1] - self._bounds[near]).sum())

    def draw(self, node: int, near: Array, count: float, offset: float) -> Sample:
        """About `count` columns outside the nodes `near`.

        `offset`, uniform on [0, 1), is all the chance that a systematic sample needs.
        """
        outside = np.ones(len(self._bounds), bool)
        outside[near] = outside[-1] = False  # the last stands for the owner −1
        certain = self._neighbours(node, outside, int(min(count, len(self._active))))
        if count >= self.available(near):
            drawn = self._active[outside[self._owner[self._active]]]
            weights = np.ones(len(drawn))
        else:
            drawn, weights = self._stratified(node, outside, int(count * (1 - CERTAIN)), offset)
        columns, first = np.unique(np.concatenate([certain, drawn]), return_index=True)
        weights = np.concatenate([np.ones(len(certain)), weights])[first]
        return Sample(columns, weights, first < len(certain))

    def _neighbours(self, node: int, outside: Array, count: int) -> Array:
        """The outside indices that a sample of `count` must hold.

        They are those with most neighbour relations to the node, and all around its lonely
        neighbours. A narrow kernel has its weight in single entries there, which draws would miss.
        """
        ends = self._touched.indptr[[node * self._leaves_each, (node + 1) * self._leaves_each]]
        indices, counts = self._touched.indices[slice(*ends)], self._touched.data[slice(*ends)]
        indices, inverse = np.unique(indices, return_inverse=True)
        indices = indices[np.argsort(-np.bincount(inverse, counts), kind="stable")]
        most_related = indices[outside[self._owner[indices]]][: int(CERTAIN * count)]
        halo = indices[self._graph.lonely[indices]]
        for _ in range(HOPS if len(halo) else 0):
            if np.count_nonzero(outside[self._owner[halo]]) < count:
                halo = np.append(halo, np.setdiff1d(self._graph.nearest[halo], halo))
        return np.union1d(most_related, halo[outside[self._owner[halo]]][:count])

    def _stratified(
        self, node: int, outside: Array, count: int, offset: float
    ) -> tuple[Array, Array]:
        """A third of the draws go by a stratum's size, a third by its votes, a third evenly."""
        span = lists.listed(self._adjacent, node)
        wanted = outside[self._adjacent.indices[span]]
        adjacent, votes = self._adjacent.indices[span][wanted], self._adjacent.data[span][wanted]
        ranges = [[adjacent, adjacent + 1], self._rings[node] // self._leaves_each]
        starts, stops = self._bounds[np.concatenate(ranges, axis=1)]
        sizes = stops - starts
        shares = sizes / sizes.sum() + 1 / len(sizes)
        shares[: len(votes)] += votes / max(votes.sum(), 1)
        quotas = np.minimum(shares * (count / shares.sum()), sizes)
        room = sizes - quotas
        quotas += room * ((count - quotas.sum()) / room.sum())
        ends = np.cumsum(quotas)
        marks = np.arange(offset, ends[-1])
        strata = np.searchsorted(ends[:-1], marks, side="right")
        spacing = sizes[strata] / quotas[strata]
        places = (stops[strata] - (ends[strata] - marks) * spacing).astype(np.intp)
        return self._active[places.clip(starts[strata], stops[strata] - 1)], spacing
