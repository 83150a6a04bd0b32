"""A hierarchical approximation that is positive definite by construction.

Each node of a tree takes randomly pivoted Cholesky steps on what its ancestors left unexplained,
and halves its other points. What remains between the halves is dropped; leaves are factored
exactly. With r pivots on the path from root to leaf, this costs n·r entries and n·r² operations.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramtree.hierarchy.factors.panels import WIDTH, Node, PanelFactor, Schur, Target, each_node
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import parallel_map, serial_blas

SPLIT_SAMPLE = 2048  # rows from which the direction of a split is found
POWER_STEPS = 12
SIDE_BY_SIDE = 4096  # points; a larger node would keep one thread, and Ctrl-C, too long


@dataclass(frozen=True)
class Ranks:
    """Pivots at the root and at each other node, and the most points in a leaf."""

    root: int
    node: int
    leaf: int

    @classmethod
    def for_size(cls, n: int, strength: float = 1.0) -> "Ranks":
        """Ranks that about balance the time to build against the time to iterate."""
        unit = strength * min(n / 8, 4 * n**0.5)
        node = max(8, int(unit) // 16 * 16)
        return cls(5 * node, node, 4 * node)

    def levels(self, n: int) -> list[tuple[int, int]]:
        """The points and the pivots of a node at each level, leaves last."""
        levels: list[tuple[int, int]] = []
        while n > self.leaf:
            rank = min(self.node if levels else self.root, n // 2)
            levels.append((n, rank))
            n = -(-(n - rank) // 2)
        return [*levels, (n, n)]

    def entries(self, n: int) -> int:
        """How many numbers the factor holds, at most."""
        return sum(
            2**depth * rank * (points - max(rank - WIDTH, 0) // 2)
            for depth, (points, rank) in enumerate(self.levels(n))
        )


@dataclass(frozen=True)
class _Branch:
    rest: Schur
    unexplained: Array  # the diagonal of `rest`
    rng: np.random.Generator


def multilevel(target: Target, ranks: Ranks, seed: int) -> PanelFactor:
    """The factor. Raises NotPositiveDefiniteError if a principal submatrix is not."""
    n, rng = target.matrix.n, np.random.default_rng(seed)
    branches = [_Branch(Schur(target, range(n)), target.diagonal / target.scale, rng)]
    shape, levels = ranks.levels(n), []
    with progress.task("Building the multilevel factor", len(shape)) as advance, serial_blas:
        for points, rank in shape:
            divide = partial(_divide, rank=rank)
            small = points <= SIDE_BY_SIDE
            divided = each_node(divide, branches) if small else list(map(divide, branches))
            levels.append([node for node, _ in divided])
            branches = [half for _, halves in divided for half in halves]
            advance(1)
    return PanelFactor(levels, target.scale, target.dtype)


def _divide(branch: _Branch, rank: int) -> tuple[Node, list[_Branch]]:
    """A node, and the two halves of its other points if it has any."""
    if rank >= len(branch.rest.points):
        return branch.rest.eliminate(len(branch.rest.points))[0], []
    order = pivots_first(branch.unexplained, rank, branch.rng)
    node, rest = branch.rest.take(order).eliminate(rank)
    below = [panel[len(panel) - len(rest.points) :] for panel in node.panels]
    explained = sum(parallel_map(lambda rows: np.einsum("ij,ij->i", rows, rows), below))
    unexplained = branch.unexplained[order[rank:]] - moved(explained)
    position = _principal_component(below[0], branch.rng)
    halves = (np.sort(half) for half in np.array_split(np.argsort(position, kind="stable"), 2))
    return node, [
        _Branch(rest.take(half), unexplained[half], rng)
        for half, rng in zip(halves, branch.rng.spawn(2), strict=True)
    ]


def pivots_first(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """An order that starts with `count` points drawn by weight. Both parts ascend."""
    keys = np.maximum(weights, 0) / rng.exponential(size=len(weights))
    drawn = np.zeros(len(weights), bool)
    drawn[np.argpartition(-keys, count - 1)[:count]] = True
    return np.concatenate([np.flatnonzero(drawn), np.flatnonzero(~drawn)])


def _principal_component(rows: Array, rng: np.random.Generator) -> Array:
    """Each row's coordinate along the top principal direction of the normalised rows."""
    tiny = np.finfo(rows.dtype).tiny
    lengths = np.sqrt(moved(np.einsum("ij,ij->i", rows, rows))) + tiny
    chosen = rng.permutation(len(rows))[:SPLIT_SAMPLE]
    sample = moved(rows[chosen]) / lengths[chosen, None]
    sample -= sample.mean(axis=0)
    direction = rng.standard_normal(sample.shape[1]).astype(sample.dtype)
    for _ in range(POWER_STEPS):
        direction = (sample @ direction) @ sample
        direction /= np.linalg.norm(direction) + tiny
    return moved(rows @ moved(direction, namespace(rows))) / lengths
