"""A binary tree that puts nearby indices together, from matrix entries alone.

A node is split at the median of a coordinate. The coordinate is normally the difference between
the distances to two poles, which for a Gaussian kernel is a projection on the line through them.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.nodes import map_nodes
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import spans

POLE_TRIALS = 48  # indices among which the best pair of poles is sought
BLIND_SHARE = 0.1  # of indices whose entries with both poles may be zero
LANDMARK_LINKS = 10  # non-zero entries that each landmark should have with the others
MOST_LANDMARKS = 2048


def balanced_leaves(metric: Metric, leaf_size: int, rng: np.random.Generator) -> list[Array]:
    """The 2^depth leaves, left to right, of a tree that halves each node along its long axis.

    Node j at depth d has the children 2j and 2j + 1 at depth d + 1. Each leaf is sorted, which
    suits caches and disks.
    """

    def halve(j: int) -> tuple[Array, Array]:
        values, count = _coordinate(metric, nodes[j], draws[j]), len(nodes[j]) // 2
        cut = np.partition(values, count)[count]
        left = values < cut
        # Ties go by index, so an order that the caller gave survives where the entries are mute.
        left[np.flatnonzero(values == cut)[: count - np.count_nonzero(left)]] = True
        return nodes[j][left], nodes[j][~left]

    nodes = [np.arange(metric.matrix.n)]
    while max(map(len, nodes)) > leaf_size:
        draws = rng.random((len(nodes), POLE_TRIALS))
        pairs = map_nodes(halve, len(nodes), light=len(nodes[0]) < 10_000)
        nodes = [child for pair in pairs for child in pair]
    return nodes


def _coordinate(metric: Metric, node: Array, draws: Array) -> Array:
    """A number for each index that varies along the node's extent."""
    poles = node[(draws * len(node)).astype(np.intp)]
    poles = poles[_widest_pair(_separations(metric.affinities(poles, poles)))]
    affinities = metric.affinities(poles, node)
    if np.count_nonzero(affinities.any(axis=0)) < (1 - BLIND_SHARE) * len(node):
        return _path_lengths(metric, node, draws[0])
    to_first, to_second = _separations(affinities)
    return to_first - to_second


def _separations(affinities: Array) -> Array:
    """−log of the affinities, raised to be positive: like a distance, but it never saturates."""
    lowest = affinities.min()
    floor = (
        -2 * lowest if lowest < 0 else 0 if lowest else affinities[affinities > 0].min(initial=1)
    )
    return np.log(max(affinities.max(), 1) + floor) - np.log(affinities + floor)


def _widest_pair(separations: Array) -> Array:
    """The two indices along whose connecting line the others spread most."""
    centred = separations - separations.mean(axis=1, keepdims=True)
    gram = centred @ centred.T
    spread = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    lengths = separations + (0.01 * separations.mean() + 1e-100)
    return np.array(divmod((spread / lengths).argmax(), len(gram)))


def _path_lengths(metric: Metric, node: Array, draw: float) -> Array:
    """The distance from one end of the node along chains of non-zero entries.

    This serves kernels so narrow that most entries are zero. Pieces that no chain joins follow
    one another.
    """
    shuffled = np.random.default_rng(int(draw * 2**53)).permutation(node)
    count = 4 * LANDMARK_LINKS
    while True:
        landmarks = shuffled[:count]
        steps = _steps(metric.affinities(landmarks, landmarks))
        links = np.median(np.isfinite(steps).sum(axis=1))
        if links >= LANDMARK_LINKS or 2 * count > min(MOST_LANDMARKS, len(node) // 4):
            break
        count *= 2
    pieces = connected_components(np.isfinite(steps), directed=False)[1]
    ends = np.unique(pieces, return_index=True)[1]
    for _ in range(2):
        lengths = dijkstra(steps, directed=False, indices=ends, min_only=True)
        ends = np.lexsort((lengths, pieces))[np.cumsum(np.bincount(pieces)) - 1]
    lengths += pieces * (2 * lengths.max() + 100)
    batches = spans(len(node), 2**17 // len(landmarks))

    def reach(k: int) -> Array:
        affinities = metric.affinities(landmarks, node[batches[k]])
        linked = np.flatnonzero(affinities != 0)
        starts, ends = np.divmod(linked, affinities.shape[1])
        shortest = np.full(affinities.shape[1], np.inf)
        np.minimum.at(shortest, ends, lengths[starts] + _steps(affinities.take(linked)))
        return shortest

    return np.concatenate(map_nodes(reach, len(batches)))


def _steps(affinities: Array) -> Array:
    """Positive lengths that are Euclidean for a Gaussian kernel, and infinite for zero entries."""
    with np.errstate(divide="ignore"):
        return np.sqrt(np.abs(np.log(np.abs(affinities)))) + 1e-6
