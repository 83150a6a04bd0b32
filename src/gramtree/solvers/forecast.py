"""What many quadratic forms should cost: with a direct factor, and with iterations."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gramtree.solvers.methods.compressing import LowRank
from gramtree.solvers.methods.dense import Cholesky
from gramtree.solvers.plan import Stage, direct_plan, plan
from gramtree.solvers.problem import Problem

TYPICAL_BYTES = 16_000  # for each row, that applying a compression's factor reads


@dataclass(frozen=True)
class Forecast:
    """Nominal seconds, infinite where nothing fits, and the host's `flops` in such a second.

    Attributes:
        plain: whether the solves now iterate with a Vecchia factor on exact products.
    """

    direct: float
    solving: float
    flops: float
    plain: bool = False

    @property
    def least(self) -> float:
        return min(self.direct, self.solving)


def forecast(
    problem: Problem, method: str, columns: int, built: Stage | None, accurate: bool
) -> Forecast:
    """For `columns` in batches of the problem's. The `built` stage may be `accurate` already."""
    direct = solving = np.inf
    with suppress(MemoryError):
        # Only trying shows a matrix to be of low rank, and the other stages are then cheap too.
        stages = [built] if built and accurate else direct_plan(problem, method, 1e-3)
        stage = next((s for s in stages if not isinstance(s.method, LowRank)), stages[0])
        size = stage.nbytes if isinstance(stage.method, Cholesky) else TYPICAL_BYTES * problem.n
        applying = columns * size / 4 / problem.rates.flops64
        direct = applying + (0 if accurate else stage.seconds)
    with suppress(MemoryError):
        first = plan(problem, method)[0]
        iterating = (first.method.iterations(problem) + 1) * first.step
        building = 0 if built and built.method == first.method else first.seconds - iterating
        check = first.exact.products.seconds if first.exact else 0
        solving = building + (iterating + check) * columns / problem.columns
    plain = bool(built and built.method.name == "vecchia" and not built.products.compression)
    return Forecast(direct, solving, problem.host.flops64, plain)
