"""The two parts of a compressed matrix: symmetric sets of dense blocks, and levels of bases."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramtree.hierarchy.nodes import map_nodes
from gramtree.runtime.checks import Array


def block_shapes(groups: list[Array], pairs: Array) -> Array:
    """The (pairs, 2) shapes of the blocks between groups of indices."""
    return np.array(list(map(len, groups)))[pairs]


def join_siblings(groups: list[Array]) -> list[Array]:
    """For each node one level up, its two children's indices."""
    return list(map(np.append, groups[::2], groups[1::2]))


def carve(values: Array, shapes: Array) -> list[Array]:
    """Consecutive views of a flat array, with the given two-dimensional shapes."""
    pieces = np.split(values, np.cumsum(shapes.prod(axis=1)))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=False)]


class Blocks:
    """K[groups[i], groups[j]] for some `pairs` i ≤ j; each also stands for its mirror image.

    `values` holds the blocks one after another, and `blocks[i, j]` is a view of one.
    """

    def __init__(self, groups: list[Array], pairs: Array, values: Array) -> None:
        self.groups, self.pairs, self.values = groups, pairs, values
        views = carve(values, block_shapes(groups, pairs))
        self.blocks = dict(zip(map(tuple, pairs.tolist()), views, strict=True))
        self._rows: list[list[tuple[int, Array]]] = [[] for _ in groups]
        for (i, j), block in self.blocks.items():
            self._rows[i].append((j, block))
            if i != j:
                self._rows[j].append((i, block.T))

    @classmethod
    def read(
        cls, block: Callable[[Array, Array], Array], groups: list[Array], pairs: Array
    ) -> "Blocks":
        """Evaluate the blocks with `block(rows, cols)`."""
        result = cls(groups, pairs, np.empty(block_shapes(groups, pairs).prod(axis=1).sum()))
        wanted = [item for item in result.blocks.items() if item[1].size]

        def fill(k: int) -> None:
            (i, j), view = wanted[k]
            view[...] = block(groups[i], groups[j])

        map_nodes(fill, len(wanted), light=result.values.size < 10_000 * len(wanted))
        return result

    def row_product(self, i: int, parts: list[Array]) -> Array:
        """Σⱼ K[groups[i], groups[j]]·parts[j]."""
        if not self._rows[i]:
            return np.zeros_like(parts[i])
        (j, block), *others = self._rows[i]
        total = block @ parts[j]
        for j, block in others:
            total += block @ parts[j]
        return total


@dataclass(frozen=True)
class Level:
    """The nodes of one depth. Each divides its children's skeletons, or its leaf, in two.

    For whatever lies outside node j's near list, K[rests[j]] ≈ coefficients[j]·K[skeletons[j]].
    """

    skeletons: list[Array]
    rests: list[Array]
    coefficients: list[Array]
    far: Blocks  # between skeletons

    @property
    def nbytes(self) -> int:
        arrays = *self.skeletons, *self.rests, *self.coefficients, self.far.pairs, self.far.values
        return sum(array.nbytes for array in arrays)
