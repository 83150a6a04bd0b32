"""GOFMM's form of a matrix, and its product in four passes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gramtree.hierarchy.gofmm import passes
from gramtree.hierarchy.gofmm.blocks import Bases, Blocks
from gramtree.hierarchy.nodes import map_ranges
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import parallel_map, serial_blas, spans


class Level(NamedTuple):
    """The bases of the nodes of one depth, and the blocks between the skeletons of far ones."""

    bases: Bases
    far: Blocks


@dataclass(frozen=True)
class Nested:
    """Exact blocks between near leaves, and blocks with nested bases between far nodes.

    Entries that no block covers are zero.
    """

    near: Blocks  # its groups are the leaves
    levels: list[Level]  # from the leaves up to the root, whose skeleton is empty

    def __len__(self) -> int:
        return len(self.near.groups.indices)

    @property
    def nbytes(self) -> int:
        return self.near.nbytes + sum(part.nbytes for level in self.levels for part in level)

    @property
    def ranks(self) -> list[Array]:
        return [level.bases.skeletons.sizes.copy() for level in self.levels[:-1]]

    def near_pairs(self) -> list[Array]:
        """By height, the nodes i ≤ j that are the same or have a block between their parts."""
        lists, below = [], self.near.pairs
        for bases, far in self.levels:
            own = np.arange(len(bases.skeletons))
            keys = np.union1d(below[:, 0] * len(own) + below[:, 1], own * len(own) + own)
            lists.append(np.column_stack(np.divmod(keys, len(own))))
            below = np.vstack([lists[-1], far.pairs]) // 2
        return lists

    def blocks(self) -> Array:
        edges = self.near.groups.bounds
        lists = [(0, self.near.pairs, np.full(len(self.near.pairs), -1))]
        for height, (_, far) in enumerate(self.levels):
            lists.append((height, far.pairs, far.groups.sizes[far.pairs].min(axis=1)))
        upper = np.vstack(
            [
                np.column_stack([edges[(pairs[:, [0, 0, 1, 1]] + [0, 1, 0, 1]) << height], ranks])
                for height, pairs, ranks in lists
            ]
        )
        return np.vstack([upper, upper[upper[:, 0] != upper[:, 2]][:, [2, 3, 0, 1, 4]]])

    def to_dense(self) -> Array:
        """Blocks are placed in the tree's order, far ones from their nodes' whole bases."""
        leaves = self.near.groups
        edges, order = leaves.bounds, leaves.indices
        dense, position = np.zeros((len(order),) * 2), np.empty_like(order)

        def put(pair: tuple[int, int], height: int, block: Array) -> None:
            rows, cols = (slice(edges[k << height], edges[k + 1 << height]) for k in pair)
            dense[rows, cols], dense[cols, rows] = block, block.T

        for (i, j), block in self.near.by_pair().items():
            put((i, j), 0, block if i != j else (block + block.T) / 2)
        candidates, below = leaves, (np.eye(len(leaf)) for leaf in leaves)
        for height, (bases, far) in enumerate(self.levels[:-1]):
            own = []
            for held, basis, skeleton, rest, T in zip(
                candidates, below, bases.skeletons, bases.rests, bases.coefficients(), strict=True
            ):
                position[held] = np.arange(len(held))
                own.append(basis[:, position[skeleton]] + basis[:, position[rest]] @ T)
            for (i, j), block in far.by_pair().items():
                put((i, j), height, own[i] @ block @ own[j].T)
            candidates = bases.skeletons.parents()
            below = (block_diag(a, b) for a, b in zip(own[::2], own[1::2], strict=True))
        back = np.argsort(order)
        result = np.empty_like(dense)
        parallel_map(
            lambda rows: dense[back[rows]].take(back, 1, result[rows], "clip"), spans(len(back), 32)
        )
        return result

    def multiply(self, W: Array) -> Array:
        """K̃·W: weights go up, cross the far blocks, come down, and meet the near blocks."""
        W, order = np.ascontiguousarray(W, np.float64), self.near.groups.indices
        if W.ndim != 2 or len(W) != len(order):
            raise ValueError(f"W must have shape ({len(order)}, k), not {W.shape}")
        weights = [X := np.empty_like(W)]
        with serial_blas:
            map_ranges(lambda a, b: passes.gather(W, order[a:b], X[a:b]), len(W), 16 * len(W), W)
            for bases, _ in self.levels:
                weights.append(bases.ascend(weights[-1]))
            Y = weights.pop()
            for (bases, _), blocks in zip(self.levels[::-1], self._between_candidates, strict=True):
                above, Y = Y, np.empty_like(weights[-1])
                bases.descend(above, Y)
                blocks.multiply(weights.pop(), Y)
            map_ranges(lambda a, b: passes.scatter(Y[a:b], order[a:b], X), len(W), 16 * len(W), W)
        return X

    @property
    def _between_candidates(self) -> list[Blocks]:
        """For each level from the root down, the blocks of the level below it."""
        return [self.near, *(far for _, far in self.levels[:-1])][::-1]
