"""One pass over a plane as a list of steps, and the call that runs it at every displacement."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gramtree.kernels.lowering import steps
from gramtree.kernels.lowering.layout import Grid, Layout
from gramtree.kernels.lowering.passes import Extent
from gramtree.runtime.checks import Array

Displacements = tuple[Array, Array]
Call = list[Any]  # a routine's number and its arguments, each broadcast over displacements
LONGEST_UNROLLED = 256  # the time to compile a line grows faster than its length
_ALWAYS_UNROLLED = 1000  # steps × positions


@dataclass(frozen=True)
class Entry:
    """A step whose length is still to be filled in.

    Attributes:
        memory: what a load or a store touches: a `Value`'s plane, or the pool of that number.
        last: whether this is the last load of a plane.
    """

    extent: Extent
    step: steps.Step
    memory: Hashable = None
    last: bool = False


def on_axis(values: Any, axis: int) -> Array:
    return np.expand_dims(values, 1 - axis)


def lengths(extent: Extent, shifts: Array) -> Array:
    size, step = extent
    return np.maximum(size - np.abs(step * shifts), 0)


class Sweep:
    """Steps along `axis`, for as many lines as the extent `across` has.

    Unrolled code is the faster, but needs a routine for each length. `looped` code needs one.
    The two round differently, so all sweeps that compute the same values must choose alike.
    """

    def __init__(self, axis: int, across: Extent, shifts: Displacements) -> None:
        self.axis, self.across, self.shifts = axis, across, shifts
        self.looped = False
        self.offsets: list[Any] = []
        self.entries: list[Entry] = []

    def emptied(self) -> Self:
        """A sweep with these views and no steps."""
        other = copy.copy(self)
        other.offsets, other.entries = list(self.offsets), []
        return other

    def add(self, entry: Entry, sources: Sequence[int] | None = None) -> int:
        """Append a step, with other `sources` if they are given, and return its place."""
        if sources is not None:
            entry = replace(entry, step=replace(entry.step, sources=tuple(sources)))
        self.entries.append(entry)
        return len(self.entries) - 1

    def view(self, space: steps.Space, grid: Grid, corner: Any = ([0], [0])) -> steps.View:
        moves = (on_axis(corner[axis], axis) * grid.strides[axis] for axis in (0, 1))
        self.offsets.append(grid.start + sum(moves))
        along, across = grid.strides[self.axis], grid.strides[1 - self.axis]
        return steps.View(space, len(self.offsets), along, across)

    def moved(self, view: steps.View, distance: int) -> steps.View:
        self.offsets.append(self.offsets[view.field - 1] + distance)
        return replace(view, field=len(self.offsets))

    @property
    def cost(self) -> int:
        """Roughly, the positions swept."""
        lines = lengths(self.across, self.shifts[1 - self.axis])
        along = (lengths(entry.extent, self.shifts[self.axis]).sum() for entry in self.entries)
        return int(lines.sum() * sum(along)) // 4

    def unrolls(self, per_line: int) -> bool:
        """Whether its code would have no more steps × positions than this for each line."""
        shifts = np.unique(np.abs(self.shifts[self.axis]))
        sizes = np.array([lengths(entry.extent, shifts) for entry in self.entries])
        allowed = max(per_line * self.across[0], _ALWAYS_UNROLLED)
        return bool(sizes.max(initial=0) <= LONGEST_UNROLLED and sizes.sum() <= allowed)

    def call(
        self, number: Callable[[steps.Routine], int], layout: Layout, modes: Sequence[steps.Mode]
    ) -> Call:
        """The call, in modes[0] at the displacement 0 and in modes[1] at the others."""
        shifts, offsets, loops = self.shifts[self.axis], list(self.offsets), None
        extents = list(dict.fromkeys(entry.extent for entry in self.entries))
        sizes = np.transpose([lengths(extent, shifts) for extent in extents])
        if self.looped:
            offsets += [on_axis(column, self.axis) for column in sizes.T]
            sizes = np.array([len(self.offsets) + 1 + np.arange(len(extents))])
            loops = self._loops(layout)

        def routine(row: Array, mode: steps.Mode) -> int:
            length = dict(zip(extents, row.tolist(), strict=True))
            made = (replace(entry.step, length=length[entry.extent]) for entry in self.entries)
            return number(steps.Line(tuple(made), mode, self.axis, loops))

        numbers = np.zeros((len(self.shifts[0]), len(self.shifts[1])), np.int64)
        if numbers.size > 1:
            numbers[:] = on_axis([routine(row, modes[1]) for row in sizes], self.axis)
        numbers[0, 0] = routine(sizes[0], modes[0])
        lines = lengths(self.across, self.shifts[1 - self.axis])
        return [numbers, on_axis(lines, 1 - self.axis), *offsets]

    def _loops(self, layout: Layout) -> steps.Loops:
        """A window waits for all of its source, so it begins a loop if that is in the last one."""
        runs: list[range] = []
        last_loop: dict[int, int] = {}  # that reads each step's buffer
        margin = 0
        for place, entry in enumerate(self.entries):
            step, first = entry.step, self.entries[runs[-1].start if runs else 0]
            waits = isinstance(step, steps.Slide) and step.sources[0] in runs[-1]
            alone = isinstance(step, steps.Spread) or isinstance(first.step, steps.Spread)
            if not runs or waits or alone or entry.extent != first.extent:
                runs.append(range(place, place))
            runs[-1] = range(runs[-1].start, place + 1)
            last_loop |= {
                source: len(runs) - 1 for source in step.sources if source not in runs[-1]
            }
            if isinstance(step, steps.Slide | steps.Spread):
                margin = max(margin, step.span.before, step.span.after)
        longest = max(entry.extent[0] for entry in self.entries)
        buffers = [0] * len(self.entries)
        busy_until: dict[int, int] = {}
        for loop, run in enumerate(runs):
            for place in last_loop.keys() & run:
                free = [slot for slot, until in busy_until.items() if until < loop]
                busy_until[slot := free[0] if free else len(busy_until)] = last_loop[place]
                buffers[place] = layout.buffer(slot, longest, margin)
        return steps.Loops(tuple(runs), tuple(buffers))
