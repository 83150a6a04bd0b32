"""The general form: any plan, with a block for each pair and its planes in memory.

A step sweeps the positions of one plane: it sums along one axis of a window, or reads the input or
a pool, and then applies the pointwise nodes that follow. Planes lie in shared memory if they fit.
A plane at displacement δ has only the positions p for which p + δ is in the image too.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gramtree.kernels.cuda.expressions import Expression, assignments
from gramtree.kernels.cuda.frame import SUM_BYTES, Body, own_only
from gramtree.kernels.cuda.stages import Pair, Plane, Stage, mixed, reach
from gramtree.kernels.cuda.text import block, lines, power_of_2, rolled, rounded_up
from gramtree.kernels.plan import Activate, Input, Plan, Pool, Span, Window

_MOST_THREADS = 512
_LONG_SUM = 64  # terms, above which a sum is kept in float64

_HELPERS = r"""
#define FIRST(shift) max(0, -(shift))
#define END(side, shift) ((side) - max(0, shift))
#define INSIDE(p, side, shift) ((p) >= FIRST(shift) && (p) < END(side, shift))
#define IS_OFFSET(d, reach, dilation) ((d) <= (reach) && (d) % (dilation) == 0)
#define POSITIONS(height, width, down, across, LANES) \
  for (int p0 = FIRST(down) + thread / LANES; p0 < END(height, down); p0 += TEAM / LANES) \
    for (int p1 = FIRST(across) + thread % LANES; p1 < END(width, across); p1 += LANES)
"""


def in_memory(plan: Plan, stages: list[Stage], dtype: np.dtype[Any], shared_limit: int) -> Body:
    """The body for a GPU whose blocks may have `shared_limit` bytes."""
    writer = _Writer(plan, stages, dtype)
    text = lines(*map(writer.stage, stages))
    size, pooled = writer.buffers * writer.buffer_size, writer.pooled * 8 // dtype.itemsize
    fits = SUM_BYTES + size * dtype.itemsize <= shared_limit
    planes = f"(real*)(shared_memory + {SUM_BYTES})" if fits else f"scratch + {pooled}"
    return Body(
        text=text,
        helpers=_HELPERS,
        setup=f"real* const planes = {planes};\ndouble* const pooled = (double*)scratch;",
        weights=writer.weights,
        team=writer.threads,
        batch=1,
        down=1,
        across=1,
        shared=SUM_BYTES + fits * size * dtype.itemsize,
        record=writer.record,
        work=rounded_up(pooled + (0 if fits else size), 32),
    )


class _Writer:
    """Writes the stages in order, and hands out the memory that they use."""

    def __init__(self, plan: Plan, stages: list[Stage], dtype: np.dtype[Any]) -> None:
        self._plan, self._dtype = plan, dtype
        planes = [plane for stage in stages for plane in stage.planes]
        self._area = max(math.prod(shape) for plane in planes for shape in _shapes(plane))
        self.buffer_size = self._area * max(plane.parts for plane in planes)
        self.threads = min(max(power_of_2(self._area) // 4, 32), _MOST_THREADS)
        self.weights: list[float] = []
        self.record = self.pooled = self.buffers = 0
        self._pools: dict[int, tuple[int, Stage]] = {}
        self._held: dict[object, int] = {}  # the buffers of planes, and of half a window

    def stage(self, stage: Stage) -> str:
        self._held.clear()
        start = f"w = weights + {len(self.weights)};"
        start += f" x = x_record + {self.record}, z = z_record + {self.record};"
        steps = [text for chain in _chains(stage.planes) for text in self._steps(chain)]
        body, last = lines(start, rolled(steps)), stage.last
        if stage.pool is None:
            entry = (
                f"entries[0] = {self._at(last, last.shape, part=last.parts - 1, p0='0', p1='0')};"
            )
            return block(
                "", own_only("const bool recording = true;"), body, entry, "__syncthreads();"
            )
        (r0, r1), each = stage.radius, f"EACH(part, {last.parts})"
        counts, first = (2 * r0 + 1, 2 * r1 + 1), self.pooled
        self._pools[stage.index] = first, stage
        self.pooled += (
            math.prod(2 * r + 1 for r in stage.pooled_radius)
            * last.parts
            * math.prod(stage.pool.shape)
        )
        if stage.sums_all:
            before = f"double total[{last.parts}] = {{}};"
            store = f"{self._positions(last)} {each} total[part] += {self._at(last, last.shape)};"
            after = f"{each} pooled[{first} + part] = team_sum<TEAM>(total[part]);"
        else:
            before = (
                f"for (long long e = {first} + thread; e < {self.pooled}; e += TEAM) pooled[e] = 0;"
            )
            store, after = self._scatter(stage, stage.pool), ""
        planes = block(
            f"REPEAT(step, {math.prod(counts)})",
            f"const int t0 = (step / {counts[1]} + {r0}) % {counts[0]} - {r0};",
            f"const int t1 = (step + {r1}) % {counts[1]} - {r1};",
            own_only("const bool recording = step == 0;  // displacement 0 has the variances"),
            body,
            store,
            "__syncthreads();",
        )
        return block("", before, planes, after, "__syncthreads();")

    def _positions(self, plane: Plane) -> str:
        return self._loop(plane.shape, [plane.displacement(axis) for axis in (0, 1)])

    def _loop(self, shape: Pair, shifts: Sequence[str]) -> str:
        least = self.threads // min(power_of_2(shape[0]), self.threads)
        lanes = min(max(least, 32), power_of_2(shape[1]))
        return f"POSITIONS({shape[0]}, {shape[1]}, {shifts[0]}, {shifts[1]}, {lanes})"

    def _at(
        self, key: object, shape: Pair, part: object = "part", p0: str = "p0", p1: str = "p1"
    ) -> str:
        start = self._held[key] * self.buffer_size
        return f"(planes + {start} + {part} * {self._area})[{p0} * {shape[1]} + {p1}]"

    def _hold(self, key: object) -> None:
        taken = set(self._held.values())
        self._held[key] = next(number for number in itertools.count() if number not in taken)
        self.buffers = max(self.buffers, self._held[key] + 1)

    def _steps(self, chain: list[Plane]) -> list[str]:
        head, before = chain[0], ""
        steps: list[str] = []
        values = [f"real u{k}[{plane.parts}];" for k, plane in enumerate(chain)]
        moved = len(self.weights), self.record
        if isinstance(head.node, Window):
            steps, before, first = self._window(head, head.node.spans)
            values.append(first)
        for k, plane in enumerate(chain):
            if not isinstance(plane.node, Window):
                values.append(block("", self._pointwise(plane, f"u{k}", chain, moved)))
        for k, plane in enumerate(chain):
            if not plane.users or plane.users[-1] not in chain:
                self._hold(plane)
                values.append(
                    f"EACH(part, {plane.parts}) {self._at(plane, plane.shape)} = u{k}[part];"
                )
        for source in (source for plane in chain for source in plane.sources):
            if source.users[-1] in chain:
                self._held.pop(source, None)
        self._held.pop("half", None)
        record = self.record - moved[1]
        advance = f"w += {len(self.weights) - moved[0]}, x += {record}, z += {record};"
        sweep = block(self._positions(head), *values)
        return [*steps, block("", before, sweep, advance, "__syncthreads();")]

    def _window(self, plane: Plane, spans: Sequence[Span]) -> tuple[list[str], str, str]:
        """A step for the first axis if need be, code before the sweep, and code that sets `u0`."""
        source, each = plane.sources[0], f"EACH(part, {plane.parts})"
        if plane.shape == (1, 1):
            wanted = " && ".join(
                f"IS_OFFSET(p{a} + {span.before}, {reach(span)}, {span.dilation})"
                for a, span in enumerate(spans)
            )
            value = self._at(source, source.shape)
            before = lines(
                f"double sums[{plane.parts}] = {{}};",
                f"{self._positions(source)} if ({wanted}) {each} sums[part] += {value};",
                f"{each} sums[part] = team_sum<TEAM>(sums[part]);",
            )
            return [], before, f"{each} u0[part] = sums[part];"
        if Span(1) in spans:
            axis = int(spans[0] == Span(1))
            return [], "", self._sum(source, source, source.shape, spans[axis], axis, "u0[part]")
        self._hold("half")
        shape = _shapes(plane)[1]
        first = self._sum(source, source, source.shape, spans[0], 0, self._at("half", shape))
        step = block(self._loop(shape, (plane.displacement(0), source.displacement(1))), first)
        if source.users[-1] is plane:
            del self._held[source]
        second = self._sum(source, "half", shape, spans[1], 1, "u0[part]")
        return [lines(step, "__syncthreads();")], "", second

    def _sum(self, source: Plane, key: object, shape: Pair, span: Span, axis: int, to: str) -> str:
        value = self._at(key, shape, **{f"p{axis}": "i"})
        long = span.size > _LONG_SUM
        return block(
            f"EACH(part, {source.parts})",
            f"{'double' if long else 'real'} sum = 0;",
            block(
                f"for (int d = 0; d < {span.size}; d++)",
                f"const int i = p{axis} * {span.stride} + d * {span.dilation} - {span.before};",
                f"if (INSIDE(i, {shape[axis]}, {source.displacement(axis)})) sum += {value};",
            ),
            f"{to} = sum;",
        )

    def _pointwise(self, plane: Plane, name: str, chain: list[Plane], moved: Pair) -> str:
        """`moved` is where `w` and the records' pointers stand during this step."""
        node, (height, width) = plane.node, plane.shape
        shifts = [plane.displacement(axis) for axis in (0, 1)]
        if isinstance(node, Pool):
            return f"EACH(part, {plane.parts}) {name}[part] = {self._pooled(plane.index, shifts)};"
        own = f"[{self.record - moved[1]} + {{}} * {height * width}LL + p0 * {width} + p1"
        x, z = f"x{own}]", f"z{own} + {shifts[0]} * {width} + {shifts[1]}]"
        if isinstance(node, Input):
            return self._input(name, x.format("c"), z.format("c"))
        states = [self._state(source, chain) for source in plane.sources]
        record = ""
        if isinstance(node, Activate):
            rule = node.rule.frugal()
            xs, zs = (
                [Expression(self._dtype, side.format(k)) for k in range(rule.width)]
                for side in (x, z)
            )
            statistics = zip(
                (value.form for value in xs), rule.statistics(states[0][0]), strict=True
            )
            record = own_only(block("if (recording)", assignments(statistics, exact=True)))
            self.record += rule.width * height * width
            state = rule.apply(states[0], xs, zs)
        else:
            state = mixed(plane, states, self.weights, moved[0])
        return lines(record, assignments((f"{name}[{k}]", value) for k, value in enumerate(state)))

    def _state(self, plane: Plane, chain: list[Plane]) -> list[Expression]:
        forms = (
            f"u{chain.index(plane)}[{part}]"
            if plane in chain
            else self._at(plane, plane.shape, part)
            for part in range(plane.parts)
        )
        return [Expression(self._dtype, form) for form in forms]

    def _input(self, name: str, x: str, z: str) -> str:
        if self._plan.flat:
            return f"{name}[0] = DOT(0);"
        (height, width), channels = self._plan.nodes[0].shape, self._plan.channels
        self.record += channels * height * width
        return lines(
            f"{name}[0] = 0;",
            block(
                f"for (int c = 0; c < {channels}; c++)",
                own_only(f"if (recording) {x} = image[(c * {height}LL + p0) * {width} + p1];"),
                f"{name}[0] = fused({x}, {z}, {name}[0]);",
            ),
        )

    def _pooled(self, index: int, shifts: Sequence[str]) -> str:
        first, stage = self._pools[index]
        assert stage.pool is not None
        (r0, r1), (height, width) = stage.pooled_radius, stage.pool.shape
        number = f"(({shifts[0]} + {r0}) * {2 * r1 + 1}LL + {shifts[1]} + {r1})"
        row = f"({number} * {stage.last.parts} + part) * {height} + p0"
        return f"pooled[{first} + ({row}) * {width} + p1]"

    def _scatter(self, stage: Stage, pool: Pool) -> str:
        """Add the plane to each pooled one, at displacement (s0, s1), that it has a part in.

        Offset d of the first window meets offset d + t − stride·s of the second.
        """
        value = self._at(stage.last, stage.last.shape, p0="(i0 + d0)", p1="(i1 + d1)")
        text = f"sum += {value};"
        for a, span in reversed(list(enumerate(pool.spans))):
            end = f"END({reach(span) + 1}, apart{a})"
            text = block(
                f"for (int d{a} = FIRST(apart{a}); d{a} < {end}; d{a} += {span.dilation})", text
            )
        text = block(
            f"{self._loop(pool.shape, ('s0', 's1'))} EACH(part, {stage.last.parts})",
            f"const int i0 = p0 * {pool.spans[0].stride}, i1 = p1 * {pool.spans[1].stride};",
            "double sum = 0;",
            text,
            f"{self._pooled(stage.index, ('s0', 's1'))} += sum;",
        )
        for a, span in reversed(list(enumerate(pool.spans))):
            radius, stride = stage.pooled_radius[a], span.stride
            first = f"max((t{a} - {reach(span)}) / {stride}, {-radius})"
            distance = f"max(apart{a}, -apart{a})"
            last = f"min((t{a} + {reach(span)}) / {stride}, {radius})"
            text = block(
                f"for (int s{a} = {first}; s{a} <= {last}; s{a}++)",
                f"const int apart{a} = t{a} - {stride} * s{a};",
                f"if (!IS_OFFSET({distance}, {reach(span)}, {span.dilation})) continue;",
                text,
            )
        return text


def _shapes(plane: Plane) -> list[Pair]:
    """Its shape, and for a window also that after the first axis."""
    if isinstance(plane.node, Window):
        return [plane.shape, (plane.shape[0], plane.sources[0].shape[1])]
    return [plane.shape]


def _chains(planes: list[Plane], longest: int = 4) -> list[list[Plane]]:
    """Runs of planes that one step computes. Short ones repeat, which makes loops of them."""
    chains: list[list[Plane]] = []
    for plane in planes:
        chain = chains[-1] if chains else []
        follows = not isinstance(plane.node, Window) and any(s in chain for s in plane.sources)
        if follows and len(chain) < longest:
            chain.append(plane)
        else:
            chains.append([plane])
    return chains
