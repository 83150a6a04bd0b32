"""Near and far interaction lists, as symmetric sparse matrices over the nodes of each depth.

Each node is near itself, and the parents of near nodes are near. Two nodes are far if they are not
near but their parents are. So the near leaves and the far nodes together cover each pair of indices
exactly once.
"""

import numpy as np
from scipy import sparse

from gramtree.runtime.checks import Array


def count_pairs(rows: Array, cols: Array, nodes: int) -> sparse.csr_array:
    """How often each (row, col) occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, cols)), (nodes, nodes))


def near_leaves(votes: sparse.csr_array, budget: float) -> sparse.csr_array:
    """The pairs of leaves with the most votes, up to the share `budget` of all pairs."""
    upper = sparse.triu(votes, 1).tocoo()
    best = np.argsort(-upper.data, kind="stable")[: int(budget * votes.shape[0] ** 2 / 2)]
    chosen = count_pairs(upper.row[best], upper.col[best], votes.shape[0])
    return chosen + chosen.T


def near_lists(leaf_pairs: sparse.csr_array) -> list[sparse.csr_array]:
    """By depth, from the root: the sums of `leaf_pairs` over pairs of nodes, and the diagonal."""
    lists = [sparse.csr_array(leaf_pairs + diagonal(leaf_pairs.shape[0]))]
    while lists[0].shape[0] > 1:
        lists.insert(0, halved(lists[0]))
    return lists


def halved(lists: sparse.csr_array) -> sparse.csr_array:
    """The sums over the pairs of the nodes' parents."""
    half = lists.shape[0] // 2
    return sparse.csr_array((lists.data, tuple(all_pairs(lists).T // 2)), (half, half))


def diagonal(nodes: int) -> sparse.csr_array:
    """The lists in which each node has only itself."""
    return sparse.csr_array((np.ones(nodes), np.arange(nodes), np.arange(nodes + 1)))


def far_pairs(parents: Array, children: Array, nodes: int) -> Array:
    """The sorted pairs among `nodes` whose parents are near but which are not, from near pairs."""
    offspring = (2 * parents @ [nodes, 1])[:, None] + [0, 1, nodes, nodes + 1]
    keys = np.setdiff1d(np.sort(offspring, axis=None), children @ [nodes, 1], assume_unique=True)
    return np.column_stack(np.divmod(keys, nodes))


def all_pairs(lists: sparse.csr_array) -> Array:
    """The listed pairs, as a (pairs, 2) array in the order of `lists.data`."""
    rows = np.repeat(np.arange(lists.shape[0]), np.diff(lists.indptr))
    return np.column_stack([rows, lists.indices])


def upper(pairs: Array) -> Array:
    """The pairs (i, j) with i ≤ j."""
    return pairs[pairs[:, 0] <= pairs[:, 1]]


def listed(lists: sparse.csr_array, node: int) -> slice:
    """Where one node's list lies in `lists.indices` and `lists.data`."""
    return slice(lists.indptr[node], lists.indptr[node + 1])
