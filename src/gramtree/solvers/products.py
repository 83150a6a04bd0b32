"""The ways to multiply by K, and what each should cost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gramtree.matrices.base import TILE, Matrix
from gramtree.solvers.problem import Problem
from gramtree.solvers.system import SAMPLED_ROWS

FILLING = 25  # writing tiles to fresh memory takes so many times as long as reading them
BLOCK_FLOPS = 80  # for storing an entry, which a fused product spares
LEAF = 64  # rows that a sparse product takes or skips together


@dataclass(frozen=True)
class Products:
    """How a stage multiplies: from kept tiles, from entries evaluated again, or by a compression.

    Attributes:
        keep: whether the entries are kept in tiles.
        overflow: bytes of those that do not fit beside the factor.
        seconds: for one product.
        fixed_seconds: for the tiles or the compression, and for the checks.
        entry_seconds: for each entry that the factor reads.
        compression: its `tol`, if the iteration uses one. The checks still use the true entries.
        nbytes: of the compression.
    """

    keep: bool
    overflow: int
    seconds: float
    fixed_seconds: float
    entry_seconds: float
    compression: float | None = None
    nbytes: int = 0


def exact_products(problem: Problem, factor_bytes: int) -> Iterator[Products]:
    """Those with the true entries. A GPU's tiles decide for themselves what to evaluate again."""
    rates, share = problem.rates, _share(problem)
    arithmetic = 4 * problem.triangle * problem.columns
    reading = problem.triangle * problem.dtype.itemsize / rates.memory
    overflow = max(problem.tile_bytes + factor_bytes - problem.room, 0)
    beyond = overflow / rates.overflow
    if problem.gpu:
        beyond = min(beyond, problem.evaluation_seconds)
    seconds = (reading + arithmetic / rates.flops64) * (share if problem.stored else 1) + beyond
    filling = 0 if problem.stored else problem.evaluation_seconds + FILLING * reading + 2 * beyond
    filling = 2 * beyond if problem.kept else filling
    cheap = problem.entry_flops < Matrix.entry_flops  # a function may be far slower than assumed
    yield Products(True, overflow, seconds, filling + seconds, reading / problem.triangle)
    # A small matrix's tiles take little memory, and serve later columns and shifts.
    small = problem.small if problem.reused else problem.n <= TILE
    keeping = (problem.kept and not cheap) or (small and not overflow)
    if not (problem.stored or problem.store or problem.gpu or keeping):
        flops = problem.host.flops64
        seconds = share * (problem.triangle * problem.entry_flops + arithmetic) / flops
        yield Products(False, 0, seconds, seconds, (problem.entry_flops + BLOCK_FLOPS) / flops)


def compressed_products(problem: Problem, factor_bytes: int, exact: Products) -> Iterator[Products]:
    """A fine compression with one check, and a coarse one whose first answer is corrected."""
    if problem.store:
        return
    flops = problem.host.flops64
    entry = (problem.entry_flops + BLOCK_FLOPS) / flops
    check = exact.seconds
    if not problem.stored:
        check = _share(problem) * problem.triangle * (problem.entry_flops + 4 * problem.columns)
        check /= problem.rates.flops64 if problem.gpu else flops
    for passes in 1, 2:
        tol = problem.survey.spectrum.tolerance(problem.shift, problem.direct_error(passes))
        cost = problem.compression(tol, True)
        if cost.nbytes + factor_bytes <= problem.room:
            checks = passes * check
            if problem.sampled and passes == 1:
                checks = min(check, SAMPLED_ROWS * problem.n * entry)
            seconds = cost.product_seconds * (1 + problem.columns / 8) * problem.slowness
            fixed = cost.seconds * problem.slowness + checks
            yield Products(False, 0, seconds, fixed, entry, tol, int(cost.nbytes))


def _share(problem: Problem) -> float:
    """Of the entries, those that K's own product visits."""
    if problem.nonzeros:
        return 4 * problem.nonzeros / problem.triangle  # each with its index, on one thread
    screening = problem.screening if problem.sparse else None
    if screening is None:
        return 1.0
    return min((1.15 * np.sqrt(screening.reach) + np.sqrt(4 * LEAF / problem.n)) ** 2, 1.0)
