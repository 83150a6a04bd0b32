"""The reverse pass of a program, over blocks of inputs on all threads."""

import functools
from dataclasses import dataclass

import numpy as np

from gramtree.kernels.cpu.code import Code
from gramtree.kernels.cpu.program import CpuProgram
from gramtree.kernels.lowering.reverse import Wanted
from gramtree.kernels.program import Panel, Tile
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import aligned
from gramtree.runtime.threads import parallel_map, spans, thread_count


@dataclass(frozen=True)
class _Inputs:
    """One side of a kernel, with room for the derivatives by it if wanted, and for its k(x, x)."""

    values: Array
    gradient: Array | None
    diagonal: Array


@dataclass(frozen=True)
class _Side:
    """A panel of inputs, the derivatives by them if wanted, and each thread's by their records."""

    inputs: Array
    panel: Panel
    gradient: Array | None
    sums: Array


@functools.lru_cache(maxsize=32)
def _code(program: CpuProgram, own: bool, wanted: Wanted) -> Code:
    return Code(program.plan, program.dtype, program.tangent, own, wanted)


class Pullback:
    """The derivatives of Σ cotangent·K by the inputs X and Z, and by the weights of a plan.

    Each thread sums apart and takes its tiles in a fixed order, so results repeat to the bit.

    Attributes:
        of_x, of_z: None unless wanted. Without Z, `of_x` is the whole derivative.
        diagonals: k(x, x) and k(z, z).
    """

    def __init__(
        self, program: CpuProgram, X: Array, Z: Array | None, cotangent: Array, wanted: Wanted
    ) -> None:
        """A 1-D `cotangent` is that of k(x, x)."""
        self._program, self._threads = program, thread_count()
        self.of_x = np.zeros(X.shape, program.dtype) if wanted.x else None
        self.of_z = np.zeros(Z.shape, program.dtype) if wanted.z and Z is not None else None
        self.diagonals = [np.ones(len(side), program.dtype) for side in (X, Z) if side is not None]
        x = _Inputs(X, self.of_x, self.diagonals[0])
        z = x if Z is None else _Inputs(Z, self.of_z, self.diagonals[1])
        if self._suits_lanes(x) > self._suits_lanes(z):
            x, z, cotangent = z, x, cotangent.T
        self._wanted = Wanted(x.gradient is not None, z.gradient is not None, wanted.weights)
        inputs = self._wanted.x or self._wanted.z
        self._own = _code(program, True, Wanted(inputs, inputs, wanted.weights))
        self._weights = np.zeros((self._threads, len(self._own.weights), program.lanes))
        if inputs or wanted.weights:
            with np.errstate(over="ignore", invalid="ignore"):  # it shows in `finite`
                self._sweep(x, z, cotangent)

    @property
    def of_weights(self) -> dict[int, Array]:
        """For each node with weights, the derivatives by those and last by its bias."""
        total = self._weights.sum((0, 2))
        return {node: total[place] for node, place in self._own.places.items()}

    @property
    def finite(self) -> bool:
        found = self.of_x, self.of_z, self._weights
        return all(np.isfinite(values).all() for values in found if values is not None)

    def _suits_lanes(self, side: _Inputs) -> tuple[int, bool]:
        """Lanes should be full, and hold the wanted side, which then needs no sums across them."""
        return min(len(side.values), self._program.lanes // 2), side.gradient is not None

    def _sweep(self, left: _Inputs, right: _Inputs, cotangent: Array) -> None:
        panel, nothing = self._program.panel // 2, np.zeros(0)
        with progress.task("Kernel derivatives", cotangent.size) as advance:
            for rows in spans(len(left.values), panel):
                x = self._side(left, rows)
                if cotangent.ndim == 1:
                    self._finish(x, cotangent[rows])
                    continue
                given, width = cotangent[rows], len(right.values)
                if left is right:  # k(x, z) stands for k(z, x) too
                    given, width = np.add(given, cotangent[:, rows].T, dtype=float), rows.start
                    self._pairs(x, x, np.tril(given[:, rows], -1), advance)
                for cols in spans(width, panel):
                    self._pairs(x, z := self._side(right, cols), given[:, cols], advance)
                    self._finish(z, nothing)
                self._finish(x, cotangent.diagonal()[rows] if left is right else nothing)

    def _side(self, inputs: _Inputs, span: slice) -> _Side:
        panel = self._program.prepare(inputs.values[span])
        inputs.diagonal[span] = panel.diagonal
        gradient = None if inputs.gradient is None else inputs.gradient[span]
        sums = aligned((self._threads, *panel.records.shape), panel.records.dtype)
        return _Side(inputs.values[span], panel, gradient, sums)

    def _pairs(self, x: _Side, z: _Side, cotangent: Array, advance: progress.Advance) -> None:
        program, code = self._program, _code(self._program, False, self._wanted)
        of_dots = np.zeros(cotangent.shape if program.plan.flat else (0, 0), program.dtype)

        def pull(job: tuple[int, Tile]) -> None:
            thread, tile = job
            groups, given = program.groups(tile[1]), cotangent[tile]
            result = program.blank(x.panel, z.panel, tile)
            padded, dots = np.zeros((2, *result.shape), result.dtype)
            padded[:, : given.shape[1]] = given
            sums = {"dx": x.sums[thread], "dz": z.sums[thread, groups], "dresult": dots}
            records = x.panel.records, tile[0], z.panel.records[groups]
            code.run(*records, result, cotangent=padded, dweights=self._weights[thread], **sums)
            if program.plan.flat:
                of_dots[tile] = dots[:, : given.shape[1]]
            advance(given.size)

        share = min(-(-len(cotangent) // self._threads), 256)
        tiles = program.tiles(code, x.panel, z.panel, share)
        for turn in spans(len(tiles), self._threads):
            parallel_map(pull, enumerate(tiles[turn]))
        for side, other, matrix in (x, z, of_dots), (z, x, of_dots.T):
            if program.plan.flat and side.gradient is not None:
                vectors = other.inputs.reshape(len(other.inputs), -1).astype(
                    matrix.dtype, copy=False
                )
                side.gradient[...] += (matrix @ vectors).reshape(side.gradient.shape)

    def _finish(self, side: _Side, of_diagonal: Array) -> None:
        """Take the sums for a panel's records, and the cotangent of its k(x, x), to its inputs."""
        if side.gradient is None and not self._wanted.weights:
            return
        program, records = self._program, side.panel.records
        squares = side.panel.inputs[1]
        cotangent, of_squares = np.zeros((2, *squares.shape), squares.dtype)
        cotangent[0, : len(of_diagonal)] = of_diagonal

        def pull(job: tuple[int, slice]) -> None:
            thread, groups = job
            images = slice(groups.start * program.lanes, groups.stop * program.lanes)
            sums, own = side.sums[:, groups].sum(axis=0), records[groups]
            arrays = {"cotangent": cotangent[:, images], "dresult": of_squares[:, images]}
            arrays |= {"dx": sums, "dz": sums, "dweights": self._weights[thread]}
            self._own.run(own, slice(0, 1), own, squares[:, images], **arrays)
            if side.gradient is None:
                return
            gradient = program.as_images(side.gradient[images])
            if program.plan.flat:
                factors = 2 * of_squares[0, images][: len(gradient), None, None, None]
                gradient += factors * program.as_images(side.inputs[images])
            else:
                pixels = sums[:, : gradient[0].size].transpose(0, 2, 1)
                gradient += pixels.reshape(-1, *gradient.shape[1:])[: len(gradient)]

        jobs = spans(len(records), program.groups_at_once(self._own))
        for turn in spans(len(jobs), self._threads):
            parallel_map(pull, enumerate(jobs[turn]))
