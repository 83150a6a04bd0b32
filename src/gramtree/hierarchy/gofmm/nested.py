"""GOFMM's form of a matrix, and its product in four passes."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from gramtree.hierarchy.gofmm.blocks import Blocks, Level, block_shapes, join_siblings
from gramtree.hierarchy.nodes import is_light, map_nodes
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import parallel_map, spans


@dataclass(frozen=True)
class Nested:
    """Exact blocks between near leaves, and blocks with nested bases between far nodes."""

    near: Blocks  # its groups are the leaves
    levels: list[Level]  # from the leaves up to the root, whose skeleton is empty

    def __len__(self) -> int:
        return sum(map(len, self.near.groups))

    @property
    def nbytes(self) -> int:
        near = *self.near.groups, self.near.pairs, self.near.values
        return sum(array.nbytes for array in near) + sum(level.nbytes for level in self.levels)

    @property
    def ranks(self) -> list[Array]:
        return [np.array(list(map(len, level.skeletons))) for level in self.levels[:-1]]

    def blocks(self) -> Array:
        edges = np.cumsum([0, *map(len, self.near.groups)])
        lists = [(0, self.near.pairs, np.full(len(self.near.pairs), -1))]
        for height, level in enumerate(self.levels):
            ranks = block_shapes(level.skeletons, level.far.pairs).min(axis=1)
            lists.append((height, level.far.pairs, ranks))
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
        edges, order = np.cumsum([0, *map(len, leaves)]), np.concatenate(leaves)
        dense, position = np.empty((len(order),) * 2), np.empty_like(order)

        def put(pair: tuple[int, int], height: int, block: Array) -> None:
            rows, cols = (slice(edges[k << height], edges[k + 1 << height]) for k in pair)
            dense[rows, cols], dense[cols, rows] = block, block.T

        for (i, j), block in self.near.blocks.items():
            put((i, j), 0, block if i != j else (block + block.T) / 2)
        candidates, bases = leaves, (np.eye(len(leaf)) for leaf in leaves)
        for height, level in enumerate(self.levels[:-1]):
            own = []
            for held, basis, skeleton, rest, T in zip(
                candidates, bases, level.skeletons, level.rests, level.coefficients, strict=True
            ):
                position[held] = np.arange(len(held))
                own.append(basis[:, position[skeleton]] + basis[:, position[rest]] @ T)
            for (i, j), block in level.far.blocks.items():
                put((i, j), height, own[i] @ block @ own[j].T)
            candidates = join_siblings(level.skeletons)
            bases = (block_diag(a, b) for a, b in zip(own[::2], own[1::2], strict=True))
        back = np.argsort(order)
        result = np.empty_like(dense)
        parallel_map(
            lambda rows: dense[back[rows]].take(back, 1, result[rows], "clip"), spans(len(back), 32)
        )
        return result

    def multiply(self, W: Array) -> Array:
        """K̃·W, overwriting W: weights go up, cross the far blocks, come down, and meet the near."""
        leaves = self.near.groups
        result = np.empty_like(W)
        parts = [W[leaf] for leaf in leaves]
        weights = [_ascend(level, W) for level in self.levels]
        for level in reversed(self.levels):
            _descend(level, weights.pop(), result)

        def add_near(j: int) -> None:
            result[leaves[j]] += self.near.row_product(j, parts)

        map_nodes(add_near, len(leaves), is_light(self.near.values.size / len(leaves), W))
        return result


def _ascend(level: Level, W: Array) -> list[Array]:
    """Each node's skeleton weights, which also replace the skeleton's rows of W."""

    def gather(j: int) -> Array:
        weights = level.coefficients[j].T @ W[level.rests[j]]
        weights += W[level.skeletons[j]]
        W[level.skeletons[j]] = weights
        return weights

    return map_nodes(gather, len(level.skeletons), _light(level, W))


def _descend(level: Level, weights: list[Array], result: Array) -> None:
    """Add the far field to each skeleton's rows of `result`, and interpolate the rest's."""

    def scatter(j: int) -> None:
        potentials = level.far.row_product(j, weights)
        potentials += result[level.skeletons[j]]
        result[level.skeletons[j]] = potentials
        result[level.rests[j]] = level.coefficients[j] @ potentials

    map_nodes(scatter, len(level.skeletons), _light(level, result))


def _light(level: Level, W: Array) -> bool:
    return is_light(level.coefficients[0].size + level.far.values.size / len(level.rests), W)
