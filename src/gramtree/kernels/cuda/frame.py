"""What surrounds the code for one pair: the two kernels, and which threads take which pairs.

`own` takes each input with itself, and writes its record: its pixels and each activation's
statistics. `cross` takes pairs of records. Both have the same body, so they round alike.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.kernels.cuda.text import block, lines, prelude, real_type

RECTANGLE, TRIANGLE, PAIRED = range(3)  # which pairs `cross` takes
OWN_ONLY = "@"  # begins a line that `cross` leaves out
SUM_BYTES = 32 * 8  # of shared memory, at its start, that `team_sum` takes
BAND = 16  # rows of tiles that are swept together, so that their records stay in the L2 cache

_HELPERS = r"""
// The sum over a pair's TEAM threads, which are whole warps. The whole block must call it.
template <int TEAM> INLINE double team_sum(double value) {
  double* sums = (double*)shared_memory;
  EACH(k, 5) value += __shfl_xor_sync(~0u, value, 1 << k);
  __syncthreads();
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  value = 0;
  EACH(k, TEAM / 32) value += sums[threadIdx.x / TEAM * (TEAM / 32) + k];
  return value;
}
"""


@dataclass(frozen=True)
class Body:
    """The code for the pairs of one team of threads, which leaves their entries in `entries`.

    It may use `thread`, `scratch`, `weights`, the records `x_record` (the first of BATCH in a row)
    and `z_record`, in `own` the input `image`, and for a flat plan `DOT(t)`.

    Attributes:
        helpers, setup: functions that it calls, and what a block does first.
        team: the threads that share a pair.
        batch: the inputs x that a team takes against one z.
        down, across: the teams of a block, as rows and columns of its tile.
        shared: a block's bytes of shared memory.
        record, work: the numbers in an input's record, and in a team's scratch.
    """

    text: str
    helpers: str
    setup: str
    weights: list[float]
    team: int
    batch: int
    down: int
    across: int
    shared: int
    record: int
    work: int

    @property
    def teams(self) -> int:
        return self.down * self.across

    @property
    def band(self) -> int:
        """Blocks with scratch take many tiles each, and empty tiles would unbalance them."""
        return 1 if self.work else BAND

    def tiles(self, rows: int, cols: int, mode: int) -> int:
        if mode == PAIRED:
            return -(-cols // self.teams)
        return (
            -(-rows // (self.band * self.down * self.batch)) * self.band * -(-cols // self.across)
        )


def head(body: Body, dtype: np.dtype[Any]) -> str:
    """The functions and constants that kernels with this body use."""
    sizes = {"TEAM": body.team, "DOWN": body.down, "ACROSS": body.across, "BAND": body.band}
    constants = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    return lines(
        prelude(dtype),
        _HELPERS,
        body.helpers,
        f"const int {constants};",
        f"const long long RECORD = {body.record}, WORK = {body.work};",
    )


def source(body: Body, dtype: np.dtype[Any], pixels: int) -> str:
    """The module. `pixels` is the size of an input as `own` reads it."""
    return lines(
        head(body, dtype),
        f"const long long PIXELS = {pixels};",
        "#define DOT(t) image[0]",
        _own(body, real_type(dtype)),
        "#undef DOT\n#define DOT(t) result[place + min(t, rows - 1 - row) * pitch]",
        _cross(body, real_type(dtype)),
    )


def _kernel(body: Body, name: str, parameters: str, batch: int, *tile: str) -> str:
    threads = body.team * body.teams
    loop = "for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)"
    return block(
        f'extern "C" __global__ void __launch_bounds__({threads}, 1) {name}({parameters})',
        f"const int BATCH = {batch};",
        "const int team = DOWN * ACROSS > 1 ? threadIdx.x / TEAM : 0;",
        "const int thread = threadIdx.x - team * TEAM;",
        "real* const scratch = work + (blockIdx.x * DOWN * ACROSS + team) * WORK;",
        body.setup,
        block(loop, *tile) if body.work else block("", "const int tile = blockIdx.x;", *tile),
    )


def _own(body: Body, real: str) -> str:
    """Teams beyond the last input repeat it."""
    parameters = (
        f"const {real}* images, {real}* records, const {real}* __restrict__ weights, "
        f"{real}* work, {real}* result, int tiles, int count"
    )
    return _kernel(
        body,
        "own",
        parameters,
        1,
        "const int index = min(tile * DOWN * ACROSS + team, count - 1);",
        "const real* const image = images + index * PIXELS;",
        "real *const x_record = records + index * RECORD, *const z_record = x_record, *x, *z;",
        "const real* w;\nreal entries[BATCH];",
        with_own(body.text),
        "if (thread == 0) result[index] = entries[0];",
    )


def _cross(body: Body, real: str) -> str:
    """Rows and columns count from `top` and `left` in `result`, and from 0 in the records."""
    parameters = (
        f"const {real}* __restrict__ xs, const {real}* __restrict__ zs, "
        f"const {real}* __restrict__ weights, {real}* work, {real}* result, int tiles, "
        "long long pitch, int top, int left, int rows, int cols, int mode"
    )
    skip = "continue" if body.work else "return"
    return _kernel(
        body,
        "cross",
        parameters,
        body.batch,
        f"const bool mirror = mode == {TRIANGLE};",
        "int row = tile * DOWN * ACROSS + team, col = row;",
        block(
            f"if (mode != {PAIRED})",
            "const unsigned strip = unsigned(tile) / BAND, strips = (cols + ACROSS - 1) / ACROSS;",
            "row = (strip / strips * BAND + unsigned(tile) % BAND) * DOWN * BATCH;",
            "col = strip % strips * ACROSS;",
            f"if (row >= rows) {skip};",
            f"if (mirror && left + col >= top + row + DOWN * BATCH) {skip};",
            "row += team / ACROSS * BATCH, col += team % ACROSS;",
        ),
        f"const int wanted = thread || col >= cols ? 0 : mode == {PAIRED} ? 1 : rows - row;",
        "row = min(row, rows - 1), col = min(col, cols - 1);",
        "const long long place = (top + row) * pitch + left + col;",
        "const real *const x_record = xs + row * RECORD, *const z_record = zs + col * RECORD;",
        "const real *x, *z, *w;\nreal entries[BATCH];",
        without_own(body.text),
        block(
            "EACH(t, BATCH) if (t < wanted && !(mirror && left + col > top + row + t))",
            "result[place + t * pitch] = entries[t];",
            "if (mirror) result[(left + col) * pitch + top + row + t] = entries[t];",
        ),
    )


def own_only(text: str) -> str:
    return re.sub(r"(?m)^", OWN_ONLY, text)


def with_own(text: str) -> str:
    return text.replace(OWN_ONLY, "")


def without_own(text: str) -> str:
    return re.sub(rf"(?m)^ *{OWN_ONLY}.*\n?", "", text)
