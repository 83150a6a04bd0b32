"""Blocked Cholesky elimination, shared by the dense and the multilevel factor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramtree.errors import NotPositiveDefiniteError
from gramtree.matrices.base import Index, Matrix
from gramtree.matrices.product import accumulate, padded
from gramtree.runtime import blas
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import aligned, moved, namespace
from gramtree.runtime.threads import one_thread, parallel_map, serial_blas, spans, thread_count

WIDTH = 512  # pivots in a panel
HEIGHT = 1024  # the most rows of a panel that a thread updates at a time
SINGULAR = 16 * np.finfo(np.float64).eps  # a smaller pivot, relative to the diagonal, is rounding
SINGLE_PIVOT = 2e-5  # float32 arithmetic serves while few relative pivots are smaller

Points = Array | range  # a range needs no copies


@dataclass(frozen=True)
class Target:
    """The matrix to factor: `matrix` with `diagonal` in place of its own, in `dtype` arithmetic."""

    matrix: Matrix
    diagonal: Array
    dtype: np.dtype[Any]

    @property
    def scale(self) -> float:
        """The factor is of the matrix divided by this, which keeps it in float32's range."""
        return float(self.diagonal.max())


@dataclass(frozen=True)
class Node:
    """Consecutive columns of a Cholesky factor.

    Attributes:
        points: the rows in which they are not zero, pivots first.
        panels: a few columns each, from the diagonal down.
    """

    points: Points
    panels: list[Array]

    def forward(self, Y: Array) -> None:
        """Apply this node's part of L⁻¹ to the `padded` Y."""
        with self._own_rows(Y) as Z:
            for panel in self.panels:
                _forward(panel, Z, len(self.points) - len(panel), len(Y))

    def backward(self, Y: Array) -> None:
        """Apply this node's part of L⁻ᵀ to the `padded` Y."""
        with self._own_rows(Y) as Z:
            for panel in reversed(self.panels):
                _backward(panel, Z, len(self.points) - len(panel), len(Y))

    @contextmanager
    def _own_rows(self, Y: Array) -> Iterator[Array]:
        if isinstance(self.points, range):  # all of them, in order
            yield Y
        else:
            points = moved(self.points, namespace(Y))
            Z = padded(Y.T.take(points, axis=1).T, Y.dtype)
            yield Z
            for column, own in zip(Y.T, Z.T, strict=True):
                column[points] = own[: len(points)]


def _forward(panel: Array, Z: Array, top: int, n: int) -> None:
    height, width = panel.shape
    blas.trsm(panel[:width], Z[top : top + width])
    negated = padded(-Z[top : top + width], Z.dtype)

    def update(rows: slice) -> None:
        accumulate(panel[rows], _shifted(rows, top), slice(0, width), negated, Z, None, n)

    parallel_map(update, _chunks(width, height, height))


def _backward(panel: Array, Z: Array, top: int, n: int) -> None:
    height, width = panel.shape

    def collect(rows: slice) -> Array:
        part = aligned((Z.shape[1], width), Z.dtype, namespace(Z)).T
        accumulate(panel[rows], _shifted(rows, top), slice(0, width), Z, None, part, n)
        return part

    for part in parallel_map(collect, _chunks(width, height, height)):
        Z[top : top + width] -= part
    blas.trsm(panel[:width], Z[top : top + width], transpose=True)


@dataclass(frozen=True)
class Schur:
    """What the panels so far leave unexplained of the target, among some points.

    Attributes:
        known: each earlier panel's columns, and the rows of them that belong to `points`.
    """

    target: Target
    points: Points
    known: tuple[tuple[Array, Points], ...] = ()

    def take(self, subset: Index) -> "Schur":
        """The same among `points[subset]`."""
        known = tuple((columns, _take(rows, subset)) for columns, rows in self.known)
        return replace(self, points=_take(self.points, subset), known=known)

    def eliminate(
        self, count: int, advance: Callable[[float], None] = lambda _: None
    ) -> tuple[Node, "Schur"]:
        """Cholesky steps on the first `count` points, and what they leave among the others.

        Reports the multiply-adds to `advance`.
        """
        panels, rest = [], self
        for span in spans(count, WIDTH if len(self.points) > 8 * WIDTH else WIDTH // 2):
            panels.append(panel := rest._panel(span.stop - span.start))
            rest = replace(rest, known=(*rest.known, (panel, range(len(panel)))))
            rest = rest.take(slice(panel.shape[1], None))
            advance(panel.size * (span.start + span.stop) / 2)
        return Node(self.points, panels), rest

    def _panel(self, width: int) -> Array:
        height, scale, xp = len(self.points), self.target.scale, self.target.matrix.xp
        pivots = _index(self.points[:width])
        columns = aligned((height, width), self.target.dtype, xp)
        pivot_rows = [earlier[_index(rows[:width])] for earlier, rows in self.known]
        diagonal = self.target.diagonal[pivots] / scale

        def update(chunk: slice) -> None:
            block = self.target.matrix.view(_index(self.points[chunk]), pivots)
            xp.multiply(block, np.float64(1 / scale), out=columns[chunk], casting="same_kind")
            if chunk.start == 0:
                columns[np.diag_indices(width)] = moved(diagonal, xp)
            for (earlier, rows), factor in zip(self.known, pivot_rows, strict=True):
                if chunk.start == 0:
                    blas.syrk(factor, columns[chunk], -1.0)
                else:
                    blas.gemm(earlier[_index(rows[chunk])], factor.T, columns[chunk], -1.0)
            if chunk.start == 0:
                _factor(columns[chunk], diagonal, self.points)

        chunks = _chunks(width, height, min(HEIGHT, height // 8 + 1))
        with serial_blas:
            parallel_map(update, [slice(0, width), *chunks])
            parallel_map(lambda chunk: blas.trsm(columns[:width], columns[chunk].T), chunks)
        return columns


@dataclass(frozen=True)
class PanelFactor:
    """L·Lᵀ, with L in panels.

    Attributes:
        levels: the nodes on each level of a tree. Those of one level share no rows.
    """

    levels: list[list[Node]]
    scale: float
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return sum(panel.nbytes for panel in self._panels())

    def logdet(self) -> float:
        """The logarithm of the determinant of L·Lᵀ."""
        pivots = np.concatenate([moved(panel.diagonal()) for panel in self._panels()])
        return float(2 * np.log(pivots, dtype=np.float64).sum() + len(pivots) * np.log(self.scale))

    def whiten(self, B: Array) -> Array:
        """L⁻¹·B, for B of shape (n,) or (n, k)."""
        return self._substitute(B, backward=False) / np.sqrt(self.scale)

    def solve(self, B: Array) -> Array:
        """(L·Lᵀ)⁻¹·B, for B of shape (n,) or (n, k)."""
        return self._substitute(B, backward=True) / self.scale

    def _substitute(self, B: Array, backward: bool) -> Array:
        xp = namespace(self.levels[0][0].panels[0])
        columns = moved(B, xp).reshape(len(B), -1)
        sizes = np.abs(columns).max(axis=0).astype(np.float64)
        sizes[sizes == 0] = 1
        Y = padded(columns / sizes, self.dtype)
        with serial_blas, one_thread(xp is not np):
            for nodes in self.levels:
                each_node(lambda node: node.forward(Y), nodes)
            for nodes in reversed(self.levels) if backward else ():
                each_node(lambda node: node.backward(Y), nodes)
        return moved((Y[: len(B)] * sizes).reshape(B.shape), namespace(B))

    def _panels(self) -> list[Array]:
        return [panel for nodes in self.levels for node in nodes for panel in node.panels]


def each_node(function: Callable[[Any], Any], nodes: list[Any]) -> list[Any]:
    """`function` of each node: side by side if there are enough, else each on all threads."""
    if len(nodes) >= thread_count():
        return parallel_map(function, nodes)
    return [function(node) for node in nodes]


def _factor(block: Array, diagonal: Array, points: Points) -> None:
    """Cholesky in place, refusing pivots that are lost in the rounding of `diagonal`."""
    failed = blas.potrf(block)
    pivots = np.square(moved(block.diagonal())[: failed - 1 if failed else None])
    small = np.flatnonzero(~(pivots > SINGULAR * diagonal[: len(pivots)]))
    if failed or len(small):
        row = points[small[0] if len(small) else failed - 1]
        raise NotPositiveDefiniteError(
            f"A + shift·I is singular or indefinite: Cholesky breaks down at row {row}; "
            "pass a larger shift"
        )
    if block.dtype == np.float32 and np.mean(pivots < SINGLE_PIVOT * diagonal) > 0.02:
        raise NotPositiveDefiniteError("A + shift·I is singular in float32 arithmetic")


def _chunks(start: int, stop: int, height: int) -> list[slice]:
    """About equal runs of at most `height` rows, and the same number for each thread."""
    threads = thread_count()
    count = threads * max(-(-(stop - start) // (height * threads)), 1)
    size = max(-(-(stop - start) // (8 * count)) * 8, 128)
    return [_shifted(span, start) for span in spans(stop - start, size)]


def _shifted(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def _index(points: Points) -> Index:
    return slice(points.start, points.stop) if isinstance(points, range) else points


def _take(points: Points, subset: Index) -> Points:
    if isinstance(subset, slice):
        return points[subset]
    return points.start + subset if isinstance(points, range) else points[subset]
