"""Which methods a solve tries, in what order, and why.

A plan is a list of stages, and depends on nothing but the `Problem`. A stage builds one factor and
iterates with it. If the factor cannot be built, or the iteration is too slow, the next takes over.
"""

from dataclasses import dataclass, replace

import numpy as np

from gramtree.runtime.memory import format_bytes
from gramtree.solvers.methods import (
    DOUBLE,
    SINGLE,
    Cholesky,
    Gofmm,
    LowRank,
    Method,
    Multilevel,
    Vecchia,
)
from gramtree.solvers.problem import Problem

METHODS: dict[str, type[Method]] = {m.name: m for m in (Cholesky, Multilevel, Gofmm, Vecchia)}
AUTO = "auto"
SMALL = 6000
ROWS_PER_COLUMN = 600
FEWEST_FOR_LOW_RANK = 3000  # rows; with fewer, a complete factor is about as cheap
MAX_RANK = 2048  # `auto` compresses no further
STEP_SECONDS = 5e-4  # that an iteration takes however small the matrix


@dataclass(frozen=True)
class Stage:
    """A method, and what it should cost.

    Attributes:
        keep: whether the entries are kept in tiles. Otherwise each product evaluates them.
        nbytes: of the factor.
        overflow: bytes of tiles that do not fit beside it.
        seconds: for the whole solve.
        step: seconds for one iteration.
        patience: the iterations after which the next stage would have been cheaper.
    """

    method: Method
    keep: bool
    nbytes: int
    overflow: int
    seconds: float
    step: float
    patience: int = 0


def plan(problem: Problem, method: str = AUTO) -> list[Stage]:
    """The stages of one `method` or of all. Raises MemoryError if none fits."""
    if method != AUTO:
        stages = _stages(problem, *METHODS[method].strengths(problem))
        if method == Cholesky.name:
            stages = _complete(problem)
    elif (complete := _complete(problem)) and problem.gpu:
        stages = complete
    elif problem.n > SMALL and _compressible(problem):
        gofmm = _stages(problem, *Gofmm.strengths(problem, max_rank=MAX_RANK))
        stages = gofmm + _stages(problem, *Multilevel.strengths(problem))[:2] + complete
    elif (
        problem.n <= ROWS_PER_COLUMN * max(problem.columns, 10)
        and complete
        and complete[0].method.dtype == DOUBLE
    ):
        stages = complete
    else:
        stages = _stages(problem, *Multilevel.strengths(problem))
        stages = (stages[:2] if complete else stages) + complete
    if not stages:
        raise out_of_memory(problem, method)
    return _with_patience(stages, problem)


def direct_plan(problem: Problem, method: str, error: float) -> list[Stage]:
    """The factors that may have ‖M − A‖_F ≤ `error`·λ_min(A), cheapest first."""
    methods: list[Method] = []
    if method == AUTO and problem.n >= FEWEST_FOR_LOW_RANK and not problem.gpu:
        methods += LowRank.strengths(problem, error)
    if error and method in (AUTO, Gofmm.name) and problem.n > SMALL and _compressible(problem):
        methods.append(next(Gofmm.strengths(problem, error, MAX_RANK)))
    if not (stages := _stages(problem, *methods, Cholesky(DOUBLE))):
        raise out_of_memory(problem, Cholesky.name)
    return _with_patience(stages, problem)


def out_of_memory(problem: Problem, method: str, last: str = "") -> MemoryError:
    """The error for a `method` of which no stage could be built, the `last` for this reason."""
    factor = "Even the smallest factor" if method == AUTO else f"The {method} factor"
    if method == Cholesky.name:
        factor += f" ({format_bytes(Cholesky(DOUBLE).nbytes(problem))})"
    return MemoryError(
        f"{factor} of {problem.n:,} rows does not fit in memory={format_bytes(problem.memory)} "
        f"beside the vectors; raise memory{'' if method == AUTO else ' or leave method out'}"
        + (f" ({last})" if last else "")
    )


def _compressible(problem: Problem) -> bool:
    survey = problem.survey()
    return survey.compressible(survey.tolerance(problem.shift, 1e-2))


def _complete(problem: Problem) -> list[Stage]:
    """Cholesky in float64; in float32 where that is far faster, or is all that fits."""
    stages = _stages(problem, *Cholesky.strengths(problem))
    slow_double = problem.rates.flops(SINGLE) > 4 * problem.rates.flops(DOUBLE)
    return stages if slow_double else stages[-1:]


def _stages(problem: Problem, *methods: Method) -> list[Stage]:
    """Those that fit, each with the cheaper way to get its entries."""
    choices = (True,) if problem.store or problem.stored or problem.gpu else (True, False)
    return [
        min((_stage(problem, method, keep) for keep in choices), key=lambda stage: stage.seconds)
        for method in methods
        if method.nbytes(problem) <= problem.room
    ]


def _stage(problem: Problem, method: Method, keep: bool) -> Stage:
    rates, nbytes = problem.rates, method.nbytes(problem)
    entry = problem.entry_flops / (rates if keep else problem.host).entry_flops
    arithmetic = 4 * problem.triangle * problem.columns / rates.flops64
    overflow = max(problem.tile_bytes + nbytes - problem.room, 0) if keep else 0
    if keep:
        reading = problem.triangle * problem.dtype.itemsize / rates.memory
        entries = (problem.triangle * entry + 4 * reading) * (not problem.stored)
        product = max(reading, arithmetic) + overflow / rates.overflow
    else:
        entries, product = method.entries(problem) * entry, problem.triangle * entry + arithmetic
    step = STEP_SECONDS + product + 2 * nbytes / rates.memory * (method.name != Gofmm.name)
    seconds = entries + method.seconds(problem) + (method.iterations(problem) + 1) * step
    return Stage(method, keep, nbytes, overflow, seconds, step)


def _with_patience(stages: list[Stage], problem: Problem) -> list[Stage]:
    following = [stage.seconds for stage in stages[1:]] + [np.inf]
    return [
        replace(stage, patience=int(np.clip(next_seconds / stage.step, 30, 2000)))
        for stage, next_seconds in zip(stages, following, strict=True)
    ]
