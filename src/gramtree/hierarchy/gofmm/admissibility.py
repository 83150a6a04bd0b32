"""The choice between weak and strong admissibility, from their predicted costs.

Under weak admissibility only a node itself is near. That form factorises fastest, but unless the
kernel is smooth across a node, the node's rank grows with its boundary and the cost faster than n.
Under strong admissibility adjacent nodes are near too. Their blocks are kept, and ranks level off.
A compression may start weak and turn strong at any level.
"""

from scipy import sparse

from gramtree.hierarchy.gofmm.blocks import Groups

LEAST_GROWTH = 1.2  # of ranks from a level to the next; below it, turning later is cheaper
MOST_NEAR = 0.15  # the share of all pairs of nodes that a near field may hold
TOP_NODES = 4  # ranks grow no further above so few nodes, whose boundaries are mostly the domain's
ENTRY_SECONDS = 8e-9  # to evaluate, test and keep an entry


def level_seconds(nodes: int, rows: float) -> float:
    """The time of one core to choose the skeletons of so many nodes, among `rows` each."""
    return nodes * (1.2e-10 * rows**3 + 1e-8 * rows**2 + 1e-4)


def weak_cost(candidates: Groups, rank: float, growth: float) -> tuple[float, float]:
    """The seconds and bytes of this level, where nodes get `rank`, and of all above it."""
    nodes, rows, seconds, entries = len(candidates), candidates.sizes.mean(), 0.0, 0.0
    while nodes > 1:
        seconds += level_seconds(nodes, rows)
        entries += nodes * rows**2 / 2
        work_space = 15 * rows**2
        nodes, rows, rank = nodes // 2, 2 * rank, rank * (growth if nodes > 2 * TOP_NODES else 1)
    return seconds, 8 * (entries + work_space)


def strong_cost(
    candidates: Groups, adjacent: sparse.csr_array, split: int = 1
) -> tuple[float, float]:
    """The same if adjacent nodes are near, after each node is `split` into so many.

    The far blocks of all levels outweigh the near ones, and the more so the more neighbours a node
    has: about 2.5 times in a plane, and 6 times in space.
    """
    nodes, degree = split * len(candidates), adjacent.nnz / len(candidates)
    if degree > MOST_NEAR * nodes:
        return float("inf"), float("inf")
    near = candidates.sizes @ adjacent.sign() @ candidates.sizes / (2 * split)
    entries = min(near * (1 + degree / 3), len(candidates.indices) ** 2 / 2)
    choosing = 3 * level_seconds(nodes, candidates.sizes.mean() / split)
    return entries * ENTRY_SECONDS + choosing, 8 * entries
