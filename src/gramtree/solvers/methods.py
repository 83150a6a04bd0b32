"""The methods. Each states the bytes and seconds that it should take, and builds its factor.

The laws for iterations are fitted to 120 random problems, of Matérn and Gaussian kernels in 1 to 32
dimensions. Four in five lie within a factor of 1.8. `benchmarks/solve_auto.py` tests the choices.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from gramtree.errors import NotPositiveDefiniteError
from gramtree.hierarchy.factor import Factor
from gramtree.hierarchy.factors.cholesky import cholesky
from gramtree.hierarchy.factors.lowrank import Woodbury, low_rank
from gramtree.hierarchy.factors.multilevel import Ranks, multilevel
from gramtree.hierarchy.factors.schur import SINGLE_PIVOT, Target
from gramtree.runtime.checks import Array
from gramtree.solvers.compressed import CompressedSource
from gramtree.solvers.problem import Problem
from gramtree.solvers.workspace import WIDEST, Workspace

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# Relative to the diagonal, and added to preconditioners only. The last of each list exceeds what
# rounding the entries can do to an eigenvalue.
JITTERS = {DOUBLE: (0.0, 1e-12, 1e-9), SINGLE: (0.0, 1e-12, 1e-6, 1e-4)}
SINGLE_JITTER = 2e-6
EFFICIENCY = 0.75  # of a factorisation, against one large matrix product
STEP_SECONDS = 5e-4  # that an iteration takes however small the matrix
VECTOR_FLOPS = 5000  # that it takes for each number in B
INDEFINITE = (
    "A + shift·I is indefinite: it has a negative eigenvalue that rounding does not explain. "
    "Check how A is computed, or pass a shift larger than that eigenvalue's size."
)


class TooCoarse(Exception):
    """float32 arithmetic cannot factor the matrix."""


class TooLarge(Exception):
    """The factor's ranks would exceed their limit."""


@dataclass(frozen=True)
class Preconditioner:
    """The factor of a matrix M near A = K + shift·I, and what building it showed.

    Attributes:
        direct: whether one application may already give the answer.
        error: a bound on ‖M − A‖_F over A's smallest eigenvalue, but for rounding.
        singular: whether A is.
        product: what stands in for K's product while iterating, if anything.
        last: whether stronger factors of this method would be no better.
    """

    factor: Factor
    direct: bool = False
    error: float = np.inf
    singular: bool = False
    product: Callable[[Array], Array] | None = None
    last: bool = False


class Method(ABC):
    """One way to build a factor, at one strength. Subclasses are frozen dataclasses."""

    name: ClassVar[str]
    dtype: np.dtype[Any] = DOUBLE  # of its arithmetic

    @classmethod
    @abstractmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        """The variants worth trying, weakest first. They need not all fit in memory."""

    @property
    @abstractmethod
    def strength(self) -> float:
        """Among the variants of one method, a greater one needs fewer iterations."""

    @abstractmethod
    def nbytes(self, problem: Problem) -> int:
        """The most memory that it takes."""

    @abstractmethod
    def seconds(self, problem: Problem) -> float:
        """To build the factor, apart from evaluating entries."""

    @abstractmethod
    def entries(self, problem: Problem) -> float:
        """How many entries building it reads."""

    @abstractmethod
    def iterations(self, problem: Problem) -> float:
        """How many a solve should take."""

    def step_seconds(self, problem: Problem) -> float:
        """For one iteration, apart from the product."""
        flops = VECTOR_FLOPS + 40 * min(problem.columns, WIDEST)  # to orthogonalise
        vectors = STEP_SECONDS + problem.n * problem.columns * flops / problem.rates.flops64
        return vectors + self.apply_seconds(problem)

    def apply_seconds(self, problem: Problem) -> float:
        """To apply the factor to all columns."""
        size, rates = self.nbytes(problem), problem.rates
        arithmetic = 4 * size / self.dtype.itemsize * problem.columns / rates.flops(self.dtype)
        return max(2 * size / rates.memory, arithmetic / EFFICIENCY)

    def covers(self, other: "Method") -> bool:
        """Whether `other` would iterate no faster than this one."""
        return type(other) is type(self) and other.strength <= self.strength

    @abstractmethod
    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        """Raises TooCoarse, TooLarge or MemoryError if another stage may do better."""


@dataclass(frozen=True)
class Cholesky(Method):
    """The complete factor. In float32 it takes half the memory, and a few iterations refine it."""

    name = "cholesky"
    dtype: np.dtype[Any] = DOUBLE

    def __str__(self) -> str:
        return f"cholesky in {self.dtype}"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        yield from map(cls, (SINGLE, DOUBLE))

    @property
    def strength(self) -> float:
        return self.dtype.itemsize

    def nbytes(self, problem: Problem) -> int:
        return problem.n * (problem.n + min(problem.n, problem.panel)) // 2 * self.dtype.itemsize

    def seconds(self, problem: Problem) -> float:
        return problem.n**3 / 3 / (EFFICIENCY * problem.rates.flops(self.dtype))

    def entries(self, problem: Problem) -> float:
        return problem.triangle

    def iterations(self, problem: Problem) -> float:
        return 0 if self.dtype == DOUBLE else 4 if _suits_single(problem) else 200

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        factor, singular = _with_jitter(cholesky, workspace, shift, self.dtype)
        exact = self.dtype == DOUBLE and not singular
        return Preconditioner(factor, True, 0.0 if exact else np.inf, singular)


@dataclass(frozen=True)
class Multilevel(Method):
    """A tree of partial Cholesky factors."""

    name = "multilevel"
    ranks: Ranks
    dtype: np.dtype[Any] = DOUBLE

    def __str__(self) -> str:
        return f"multilevel of rank {self.ranks.root:,} at the root, in {self.dtype}"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        """Ranks in steps of √2. Without a survey, none below the default unless memory is short."""
        steps = np.arange(-2 * np.log2(problem.n).round(), 7)
        ladder = list(dict.fromkeys(Ranks.for_size(problem.n, 2 ** (step / 2)) for step in steps))
        if not problem.surveyed:
            room = max(problem.room - problem.tile_bytes, 0.7 * problem.room)
            default = Ranks.for_size(problem.n)
            fitting = [r for r in ladder if cls(r, SINGLE).nbytes(problem) <= room]
            first = min(default.node, fitting[-1].node if fitting else 0)
            ladder = [r for r in ladder if r.node in (first, first * 2) or r.node > 2.5 * first]
        for ranks in ladder:
            if _suits_single(problem):
                yield cls(ranks, SINGLE)
            yield cls(ranks)
            if ranks.leaf >= problem.n:
                return

    @property
    def strength(self) -> float:
        return self.ranks.node

    def nbytes(self, problem: Problem) -> int:
        return self.ranks.entries(problem.n, problem.panel) * self.dtype.itemsize

    def seconds(self, problem: Problem) -> float:
        return self.ranks.flops(problem.n) / (0.6 * problem.rates.flops(self.dtype))

    def entries(self, problem: Problem) -> float:
        return 3 * self.ranks.entries(problem.n)  # scattered ones cost more

    def iterations(self, problem: Problem) -> float:
        """They grow with the number of leaves, and with what a node's pivots leave."""
        unexplained = 1.0
        if screening := problem.screening:
            gap = screening.left(2 * self.ranks.node) - screening.left(problem.n)
            unexplained = max(np.expm1(gap), 0.03)
        return 5.9 * (problem.n / self.ranks.node) ** 0.48 * unexplained**0.31

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        build = partial(multilevel, ranks=self.ranks, seed=workspace.seed)
        factor, singular = _with_jitter(build, workspace, shift, self.dtype)
        return Preconditioner(factor, singular=singular)


@dataclass(frozen=True)
class LowRank(Method):
    """A compression without a tree: pivoted Cholesky, until it leaves a trace of `error`·shift.

    What it leaves of the diagonal joins the shift. It should take `rank` pivots.
    """

    name = "gofmm"
    error: float
    rank: int
    max_rank: int

    def __str__(self) -> str:
        return f"gofmm without a tree, up to a trace of {self.error:.3g} times the shift"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        for error in 100, 1, problem.direct_error():
            for method in cls.on_trial(problem, error):
                if rank := problem.survey.spectrum.rank(error * problem.shift):
                    yield cls(error, rank, min(4 * rank, method.max_rank))

    @classmethod
    def on_trial(cls, problem: Problem, error: float) -> Iterator[Self]:
        """With any rank that pays and fits, unless rounding would hide so small an `error`."""
        trace = problem.n * problem.survey.spectrum.diagonal
        most = min(problem.n // 3, problem.room // (16 * problem.n))
        if most > 0 and error * problem.shift > 500 * np.finfo(problem.dtype).eps * trace:
            yield cls(error, most, most)

    @property
    def strength(self) -> float:
        return 1 / self.error

    def nbytes(self, problem: Problem) -> int:
        return 12 * problem.n * min(self.rank, self.max_rank)

    def seconds(self, problem: Problem) -> float:
        return problem.n * self.rank * (3 * self.rank + 1500) / problem.host.flops64

    def entries(self, problem: Problem) -> float:
        return problem.n * self.rank

    def iterations(self, problem: Problem) -> float:
        return 0 if self.error <= problem.direct_error() else 3 + self.error**0.3

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        matrix, rng = workspace.matrix, np.random.default_rng(workspace.seed)
        found = low_rank(matrix, self.error * shift.min(), self.max_rank, rng)
        if found is None or not found[0].L.size:
            raise TooLarge
        return Preconditioner(Woodbury(found[0], shift + found[1]), self.error < 1, self.error)


@dataclass(frozen=True)
class Gofmm(Method):
    """The direct factor of a compression to `tol`, which should then have this `error`."""

    name = "gofmm"
    tol: float
    error: float

    def __str__(self) -> str:
        return f"gofmm to {self.tol:.1g}"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        """Tolerances that fall to the entries' rounding; from a coarse one if ranks may be full."""
        errors = [problem.direct_error(passes) for passes in (2, 1)]
        if not problem.surveyed:
            errors[:0] = [1e-4 * problem.survey.spectrum.norm / cls._smallest(problem)]
        tol = cls.of_error(problem, errors[0]).tol
        yield from dict.fromkeys(cls.of_error(problem, error) for error in errors)
        while (tol := tol / 100) > problem.survey.spectrum.finest / 100:
            tol = max(tol, problem.survey.spectrum.finest)
            yield cls(tol, tol * problem.survey.spectrum.norm / cls._smallest(problem))

    @classmethod
    def of_error(cls, problem: Problem, error: float) -> Self:
        """As near to this ‖K̃ − K‖_F over λ_min as the entries' rounding allows."""
        return cls(problem.survey.spectrum.tolerance(problem.shift, error), error)

    @staticmethod
    def _smallest(problem: Problem) -> float:
        spectrum = problem.survey.spectrum
        return max(problem.shift + spectrum.smallest, 1e-16 * spectrum.diagonal, 1e-300)

    @property
    def strength(self) -> float:
        return self.tol**-0.3

    def nbytes(self, problem: Problem) -> int:
        if problem.surveyed:
            return int(problem.compression(self.tol, False).nbytes)
        return max(problem.room - min(problem.tile_bytes, problem.room // 3), 2048 * problem.n)

    def seconds(self, problem: Problem) -> float:
        seconds = (
            problem.compression(self.tol, False).seconds
            if problem.surveyed
            else self.strength * problem.n / 1e7
        )
        return seconds * problem.slowness

    def entries(self, problem: Problem) -> float:
        return 0 if problem.surveyed else 3 * problem.triangle  # else in `seconds`

    def iterations(self, problem: Problem) -> float:
        error = self.tol * problem.survey.spectrum.norm / self._smallest(problem)
        return 0 if error < 1.5 * problem.direct_error() or not problem.surveyed else 2 + error**0.3

    def apply_seconds(self, problem: Problem) -> float:
        seconds = (
            3 * problem.compression(self.tol, False).product_seconds if problem.surveyed else 0
        )
        return seconds * (1 + problem.columns / 8) * problem.slowness

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        """If the compression's error makes it indefinite, it gets a shift the size of that."""
        survey, room = workspace.survey.spectrum, workspace.free
        H = workspace.compression(self.tol, 2 * room // 3, product_only=False)
        uncertainty = max(H.error, 1e-14) * (survey.norm or 1.0)
        smallest = shift.min() + survey.smallest
        for extra in (0, 0.1, 1, 10, 1000)[int(uncertainty > 100 * smallest) :]:
            factor = None  # its memory is planned for the next
            with suppress(NotPositiveDefiniteError):
                factor = H.factorize(shift + extra * uncertainty, memory=max(room - H.nbytes, 1))
                if factor.positive_definite:
                    reached = H.error <= 10 * self.tol
                    error = self.error if reached and not extra else np.inf
                    singular = survey.singular(float(shift.max()))
                    return Preconditioner(factor, not extra, error, singular, last=not reached)
        raise NotPositiveDefiniteError(INDEFINITE)


@dataclass(frozen=True)
class Factorize(Method):
    """The direct factor of a matrix that the caller has compressed. Nothing else is tried."""

    name = Gofmm.name
    strength = 0.0

    def __str__(self) -> str:
        return "gofmm's factor of the given compression"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        yield cls()

    def nbytes(self, problem: Problem) -> int:
        return 0

    seconds = entries = iterations = nbytes

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        assert isinstance(workspace.source, CompressedSource)
        factor = workspace.source.H.factorize(shift, memory=max(workspace.free, 1))
        factor.logdet()  # raises, with the remedy, unless it is positive definite
        return Preconditioner(factor, True, 0.0)


@dataclass(frozen=True)
class Vecchia(Method):
    """A sparse inverse Cholesky factor, in which each row depends on so many `neighbours`."""

    name = "vecchia"
    neighbours: int

    def __str__(self) -> str:
        return f"vecchia with {self.neighbours} neighbours"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        for count in (15, 22, 30, 44, 60, 88, 120, 176, 240):
            yield cls(count)
            if count >= problem.n:
                return

    @property
    def strength(self) -> float:
        return self.neighbours

    def nbytes(self, problem: Problem) -> int:
        return problem.n * (16 * self.neighbours + 400)

    def seconds(self, problem: Problem) -> float:
        m = self.neighbours  # the search, and each row's block and its factorisation
        return problem.n * (7 + 0.12 * m + 1e-3 * m**2 + 1e-5 * m**3) * 6e-7 * problem.slowness

    def entries(self, problem: Problem) -> float:
        return problem.n * (1500 + self.neighbours**2)

    def iterations(self, problem: Problem) -> float:
        """They grow with what distant neighbours still explain, and with K's largest eigenvalue."""
        fewer, screening = 30 / self.neighbours, problem.screening
        if screening is None:
            return 3 + 14 * fewer
        spectrum = problem.survey.spectrum
        largest = spectrum.eigenvalues[0] / (spectrum.diagonal or 1)
        far = 2.6 + 118 * screening.leak(90).mean() ** 0.46 * largest**0.2 * fewer**0.68
        return max(far, 1 + 30 * screening.leak(self.neighbours).max() ** 0.47 * largest**0.27)

    def apply_seconds(self, problem: Problem) -> float:
        passes = problem.columns if problem.columns < 3 else 4 * -(-problem.columns // 16)
        return 1.5e-9 * problem.n * self.neighbours * passes * problem.slowness

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        from gramtree.hierarchy.factors.vecchia import VecchiaFactor  # it loads Numba

        pattern, matrix = workspace.pattern(self.neighbours), workspace.host_matrix
        diagonal = workspace.source.check() + shift
        empty = np.where(diagonal == 0, diagonal.max() or 1.0, 0)
        singular = bool(empty.any()) or workspace.survey.spectrum.singular(float(shift.max()))
        try:
            return Preconditioner(VecchiaFactor(matrix, shift + empty, pattern), singular=singular)
        except NotPositiveDefiniteError as error:
            raise NotPositiveDefiniteError(INDEFINITE) from error


def _suits_single(problem: Problem) -> bool:
    """Whether float32 arithmetic should resolve the pivots, as far as is known."""
    screening = problem.screening
    return screening is None or screening.left(problem.n) > np.log(2 * SINGLE_PIVOT)


def _with_jitter(
    factor: Callable[[Target], Factor], workspace: Workspace, shift: Array, dtype: np.dtype[Any]
) -> tuple[Factor, bool]:
    """The factor of a matrix next to K + shift·I, and whether that one is singular."""
    diagonal, matrix = workspace.source.check() + shift, workspace.matrix
    empty = diagonal == 0
    diagonal = np.where(empty, diagonal.max() or 1.0, diagonal)
    for jitter in (SINGLE_JITTER,) if dtype == SINGLE else JITTERS[matrix.dtype]:
        with suppress(NotPositiveDefiniteError):
            result = factor(Target(matrix, diagonal * (1 + jitter), dtype))
            return result, bool(empty.any() or (jitter > 0 and dtype == DOUBLE))
    raise TooCoarse if dtype == SINGLE else NotPositiveDefiniteError(INDEFINITE)
