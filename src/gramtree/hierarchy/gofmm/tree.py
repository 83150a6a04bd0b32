"""A binary tree that puts nearby indices together, from matrix entries alone.

A node is split at the median of a coordinate. The coordinate is normally the difference between
the distances to two poles, which for a Gaussian kernel is a projection on the line through them.
Where a kernel is so narrow that many entries with both poles are zero, the distances are counted
in links between neighbours.
"""

from collections.abc import Callable

import numpy as np

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.gofmm.blocks import Groups
from gramtree.hierarchy.gofmm.graph import Graph
from gramtree.hierarchy.nodes import map_nodes
from gramtree.runtime.checks import Array

POLE_TRIALS = 48  # indices among which the best pair of poles is sought
TIED_SHARE = 0.01  # of indices that the poles may leave at the median, besides a row of a grid


def balanced_leaves(
    metric: Metric,
    nodes: Groups,
    leaf_size: int,
    graph: Callable[[], Graph],
    rng: np.random.Generator,
) -> Groups:
    """`nodes`, all halved along their long axes until none has more than `leaf_size` indices.

    Node j has the children 2j and 2j + 1. The indices of each are sorted, as those of `nodes` must
    be, which suits caches and disks. `graph` is called only if the poles fail.
    """
    while nodes.sizes.max() > leaf_size:
        nodes = _halves(metric, nodes, graph, rng)
    return nodes


def _halves(
    metric: Metric, nodes: Groups, graph: Callable[[], Graph], rng: np.random.Generator
) -> Groups:
    indices, draws = np.empty_like(nodes.indices), rng.random((len(nodes), POLE_TRIALS))

    def halve(j: int, values: Array) -> bool:
        """Returns whether the coordinate told the two halves apart."""
        node, count = nodes[j], len(values) // 2
        cut = np.partition(values, count)[count]
        left, tied = values < cut, np.flatnonzero(values == cut)
        left[tied[: count - np.count_nonzero(left)]] = True
        np.concatenate([node[left], node[~left]], out=indices[nodes.span(j)])
        return len(tied) <= TIED_SHARE * len(node) + 2 * len(node) ** 0.5

    def by_poles(j: int) -> bool:
        return halve(j, _coordinate(metric, nodes[j], draws[j]))

    light = len(nodes[0]) < 10_000
    failed = np.flatnonzero(~np.array(map_nodes(by_poles, len(nodes), light)))
    if len(failed):
        links, owner = graph(), nodes.owners(len(indices))
        hops = np.zeros_like(owner)

        def by_links(k: int) -> None:
            halve(failed[k], links.coordinate(nodes[failed[k]], owner, hops))

        map_nodes(by_links, len(failed), len(nodes[0]) < 1000)
    smaller = nodes.sizes // 2
    return Groups(indices, np.column_stack([smaller, nodes.sizes - smaller]).ravel())


def _coordinate(metric: Metric, node: Array, draws: Array) -> Array:
    """A number for each index that varies along the node's extent."""
    poles = node[(draws * len(node)).astype(np.intp)]
    poles = poles[_widest_pair(_separations(metric.affinities(poles, poles)))]
    to_first, to_second = _separations(metric.affinities(poles, node))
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
