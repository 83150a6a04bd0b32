"""Near and far interaction lists, as symmetric sparse matrices over the nodes of each depth.

Two nodes are near if any of their leaves are, and each node is near itself. Two nodes are far if
they are not near but their parents are. So far lists are merged upwards as far as they go, and the
near leaves and the far nodes together cover each pair of indices exactly once.
"""

import itertools

import numpy as np
from scipy import sparse

from gramtree.runtime.checks import Array


def owners(groups: list[Array], n: int) -> Array:
    """For each of n indices the number of the group that holds it, or −1."""
    owner = np.full(n, -1)
    owner[np.concatenate(groups)] = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    return owner


def crossing_links(leaves: list[Array], neighbours: Array) -> tuple[Array, Array]:
    """Each neighbour relation between two leaves, in both directions, as (leaf, outside index)."""
    leaf_of = owners(leaves, len(neighbours))
    seekers, places = np.nonzero(leaf_of[neighbours] != leaf_of[:, None])
    found = neighbours[seekers, places]
    return leaf_of[np.concatenate([seekers, found])], np.concatenate([found, seekers])


def count_pairs(rows: Array, cols: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each (row, col) occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, cols)), shape)


def near_leaves(votes: sparse.csr_array, budget: float) -> sparse.csr_array:
    """The pairs of leaves with the most votes, up to the share `budget` of all pairs."""
    if not budget:
        return sparse.csr_array(votes.shape)
    upper = sparse.triu(votes, 1).tocoo()
    best = np.argsort(-upper.data, kind="stable")[: int(budget * votes.shape[0] ** 2 / 2)]
    chosen = count_pairs(upper.row[best], upper.col[best], votes.shape)
    return chosen + chosen.T


def near_lists(leaf_pairs: sparse.csr_array) -> list[sparse.csr_array]:
    """By depth, from the root: the sums of `leaf_pairs` over pairs of nodes, and the diagonal."""
    lists = [sparse.csr_array(leaf_pairs + sparse.eye_array(leaf_pairs.shape[0]))]
    while half := lists[0].shape[0] // 2:
        below = lists[0].tocoo()
        lists.insert(
            0, sparse.csr_array((below.data, (below.row // 2, below.col // 2)), (half,) * 2)
        )
    return lists


def far_lists(near: list[sparse.csr_array]) -> list[sparse.csr_array]:
    """By depth, from the root: ones at the pairs of nodes that are far."""
    lists = [sparse.csr_array((1, 1))]
    for parents, children in itertools.pairwise(near):
        offspring = sparse.kron(parents.sign(), np.ones((2, 2)), format="csr")
        lists.append(sparse.csr_array(offspring - children.sign()))
    return lists


def listed(lists: sparse.csr_array, node: int) -> slice:
    """Where one node's list lies in `lists.indices` and `lists.data`."""
    return slice(lists.indptr[node], lists.indptr[node + 1])


def upper_pairs(lists: sparse.csr_array) -> Array:
    """The listed pairs (i, j) with i ≤ j, sorted, as a (pairs, 2) array."""
    pairs = np.stack(lists.sorted_indices().nonzero(), axis=1).astype(np.int64)
    return pairs[pairs[:, 0] <= pairs[:, 1]]
