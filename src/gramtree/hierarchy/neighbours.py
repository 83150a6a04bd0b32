"""Approximate nearest neighbours: an exact search inside the leaves of one tree after another."""

from typing import NamedTuple

import numpy as np

from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.nodes import map_nodes
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.jit import compiled
from gramtree.runtime.threads import spans

SEARCH_LEAF = 256
BRANCHES = 24
FEWEST_TREES, MOST_TREES = 3, 12  # two trees too often cut at the same place
LEAST_GAIN = 0.03  # the share by which a tree must shorten the distances for the search to go on
LONELY = 0.8  # an affinity with the last neighbour
BLIND = 0.1  # a share of the indices


class Neighbours(NamedTuple):
    """What the search found.

    Attributes:
        nearest: (n, count) indices, nearest first. Where too few were found, an index has itself.
        lonely: whether an index's entries fall off within its neighbours. Others cannot then
            stand in for its column.
        blind: whether many have a last neighbour with an entry of 0. Nothing then leads to the
            few entries that matter.
    """

    nearest: Array
    lonely: Array
    blind: bool


def nearest_neighbours(metric: Metric, count: int, rng: np.random.Generator) -> Neighbours:
    """`count` neighbours of each index."""
    found = np.repeat(np.arange(metric.matrix.n)[:, None], count, axis=1)
    if not count:
        return Neighbours(found, np.zeros(len(found), bool), False)
    distances = np.full(found.shape, np.inf)

    def search(leaves: list[Array]) -> None:
        def merge(j: int) -> None:
            _merge(metric.distances(leaves[j], leaves[j]), leaves[j], distances, found)

        map_nodes(merge, len(leaves))

    total = np.inf
    with progress.task("Finding neighbours") as advance:
        for trees in range(1, MOST_TREES + 1):
            search(_random_leaves(metric, max(SEARCH_LEAF, 4 * count), rng))
            advance(1)
            before, total = total, np.abs(distances).sum()
            if trees >= FEWEST_TREES and total >= (1 - LEAST_GAIN) * before:
                break
    orthogonal = (
        1 if metric.distance == "angle" else metric.diagonal + metric.diagonal[found[:, -1]]
    )
    affinities = 1 - distances[:, -1] / orthogonal
    return Neighbours(found, affinities < LONELY, bool(np.mean(np.abs(affinities) < 1e-14) > BLIND))


def _random_leaves(metric: Metric, leaf_size: int, rng: np.random.Generator) -> list[Array]:
    """The leaves of a tree that gives each index to the nearest of a node's random centres."""

    def divide(j: int) -> list[Array]:
        node = nodes[j]
        branches = min(2 * len(node) // leaf_size, BRANCHES)
        centres = node[(draws[j, :branches] * len(node)).astype(np.intp)]
        parts = [
            metric.affinities(centres, node[span]).argmax(axis=0) for span in spans(len(node), 4096)
        ]
        nearest = np.concatenate(parts).astype(np.uint8)
        sizes = np.bincount(nearest)
        if sizes.max() > 0.98 * len(node):  # equal rows, or entries that are nearly all zero
            return np.split(node, [int((1 + draws[j, 0]) * len(node) / 3)])
        return np.split(node[np.argsort(nearest, kind="stable")], np.cumsum(sizes)[:-1])

    leaves, nodes = [np.empty(0, np.intp)], [np.arange(metric.matrix.n)]
    while nodes:
        for node in (node for node in nodes if len(node) <= leaf_size):
            if len(leaves[-1]) + len(node) > leaf_size:
                leaves.append(node)
            else:  # a block of its own would cost more than the entries saved
                leaves[-1] = np.append(leaves[-1], node)
        nodes = [node for node in nodes if len(node) > leaf_size]
        draws = rng.random((len(nodes), BRANCHES))
        families = map_nodes(divide, len(nodes), light=sum(map(len, nodes)) < 2000 * len(nodes))
        nodes = [child for children in families for child in children]
    return leaves


@compiled
def _merge(block: Array, leaf: Array, distances: Array, found: Array) -> None:
    """Insert the leaf's nearer members into its members' sorted lists."""
    last = found.shape[1] - 1
    for a in range(len(leaf)):
        row, nearest, names = block[a], distances[leaf[a]], found[leaf[a]]
        worst = nearest[last]
        for b in range(len(leaf)):
            if row[b] >= worst or a == b:
                continue
            known = False
            for k in range(last + 1):
                known |= names[k] == leaf[b]
            if known:
                continue
            k = last
            while k > 0 and nearest[k - 1] > row[b]:
                nearest[k], names[k] = nearest[k - 1], names[k - 1]
                k -= 1
            nearest[k], names[k] = row[b], leaf[b]
            worst = nearest[last]
