"""The methods. Each states the bytes and seconds that it should take, and builds its factor."""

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
from gramtree.hierarchy.factors.schur import Target
from gramtree.runtime.checks import Array
from gramtree.solvers.problem import Problem
from gramtree.solvers.workspace import Workspace

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# Relative to the diagonal, and added to preconditioners only. The last of each list exceeds what
# rounding the entries can do to an eigenvalue.
JITTERS = {DOUBLE: (0.0, 1e-12, 1e-9), SINGLE: (0.0, 1e-12, 1e-6, 1e-4)}
SINGLE_JITTER = 2e-6
EFFICIENCY = 0.75  # of a factorisation, against one large matrix product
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
        last: whether stronger factors of this method would be no better.
    """

    factor: Factor
    direct: bool = False
    error: float = np.inf
    singular: bool = False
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
        return 0 if self.dtype == DOUBLE else 6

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
        """Ranks that double while memory allows, from the default or as much of it as fits."""
        room = problem.room * (0.7 if problem.tile_bytes else 1)
        strength, made = 1.0, None
        if first := cls._fitting(problem, strength, SINGLE, room):
            yield first
        while (method := cls._fitting(problem, strength, DOUBLE, room)) and method != made:
            yield (made := method)
            if method.ranks.leaf >= problem.n or method.ranks != Ranks.for_size(
                problem.n, strength
            ):
                return
            strength *= 2

    @classmethod
    def _fitting(
        cls, problem: Problem, strength: float, dtype: np.dtype[Any], room: float
    ) -> Self | None:
        while (method := cls(Ranks.for_size(problem.n, strength), dtype)).nbytes(problem) > room:
            if method.ranks.node <= 8:
                return None
            strength *= 0.9
        return method

    @property
    def strength(self) -> float:
        return self.ranks.node

    def nbytes(self, problem: Problem) -> int:
        return self.ranks.entries(problem.n, problem.panel) * self.dtype.itemsize

    def seconds(self, problem: Problem) -> float:
        return self.ranks.flops(problem.n) / (0.5 * problem.rates.flops(self.dtype))

    def entries(self, problem: Problem) -> float:
        return self.ranks.entries(problem.n)

    def iterations(self, problem: Problem) -> float:
        return 0.9 * problem.n / self.ranks.node

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        build = partial(multilevel, ranks=self.ranks, seed=workspace.seed)
        factor, singular = _with_jitter(build, workspace, shift, self.dtype)
        return Preconditioner(factor, singular=singular)


@dataclass(frozen=True)
class LowRank(Method):
    """The multilevel factor's root alone, until it leaves a trace of `error` times the shift.

    What it leaves of the diagonal joins the shift. It suits smooth kernels with noise.
    """

    name = Multilevel.name
    error: float
    max_rank: int

    def __str__(self) -> str:
        return f"multilevel with a root of rank up to {self.max_rank:,} and no tree"

    @classmethod
    def strengths(cls, problem: Problem, error: float = 1.0) -> Iterator[Self]:
        trace = problem.n * problem.survey().diagonal
        if error * problem.shift > 500 * np.finfo(problem.dtype).eps * trace:
            yield cls(error, min(problem.n // 3, problem.room // (16 * problem.n)))

    @property
    def strength(self) -> float:
        return 0

    def nbytes(self, problem: Problem) -> int:
        return 12 * problem.n * self.max_rank

    def seconds(self, problem: Problem) -> float:
        return 2 * problem.n * self.max_rank**2 / problem.rates.flops64

    def entries(self, problem: Problem) -> float:
        return problem.n * self.max_rank

    def iterations(self, problem: Problem) -> float:
        return 2

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        matrix, rng = workspace.matrix, np.random.default_rng(workspace.seed)
        found = low_rank(matrix, self.error * shift.min(), self.max_rank, rng)
        if found is None or not found[0].L.size:
            raise TooLarge
        return Preconditioner(Woodbury(found[0], shift + found[1]), True, self.error)


@dataclass(frozen=True)
class Gofmm(Method):
    """The direct factor of a compression to `tol`, which should then have this `error`."""

    name = "gofmm"
    tol: float
    error: float
    max_rank: int | None = None

    def __str__(self) -> str:
        return f"gofmm to {self.tol:.1g}"

    @classmethod
    def strengths(
        cls, problem: Problem, error: float = 1e-2, max_rank: int | None = None
    ) -> Iterator[Self]:
        """Tolerances that fall to the entries' rounding, from one that is affordable."""
        survey = problem.survey()
        if problem.sampled or problem.n > 50_000:  # finer is then cheaper than another product
            error = min(error, 0.3 * problem.tol * np.sqrt(problem.n))
        wanted = survey.tolerance(problem.shift, error)
        tol = wanted if survey.compressible(survey.tolerance(problem.shift, 1e-2)) else 1e-4
        while True:
            yield cls(tol, error * max(tol / wanted, 1), max_rank)
            if tol <= survey.finest:
                return
            tol = max(tol / 100, survey.finest)

    @property
    def strength(self) -> float:
        return 1 / self.tol

    def nbytes(self, problem: Problem) -> int:
        return max(int(problem.room * (0.7 if problem.store else 1)), 2048 * problem.n)

    def seconds(self, problem: Problem) -> float:
        return problem.n * 8e6 / problem.host.flops64

    def entries(self, problem: Problem) -> float:
        return problem.n * 3000

    def iterations(self, problem: Problem) -> float:
        return 1

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        """If the compression's error makes it indefinite, it gets a shift the size of that."""
        survey, room = workspace.survey, workspace.free
        H = workspace.compression(self.tol, self.max_rank, max(room // 2, 1))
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
class Vecchia(Method):
    """A sparse inverse Cholesky factor, in which each row depends on so many `neighbours`."""

    name = "vecchia"
    neighbours: int

    def __str__(self) -> str:
        return f"vecchia with {self.neighbours} neighbours"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        for count in (15, 30, 60, 120, 240):
            yield cls(count)
            if count >= problem.n:
                return

    @property
    def strength(self) -> float:
        return self.neighbours

    def nbytes(self, problem: Problem) -> int:
        return problem.n * (16 * self.neighbours + 400)

    def seconds(self, problem: Problem) -> float:
        return problem.n * (2e6 + 4 * self.neighbours**3) / problem.host.flops64

    def entries(self, problem: Problem) -> float:
        return problem.n * (2000 + self.neighbours**2)

    def iterations(self, problem: Problem) -> float:
        return 1000 / self.neighbours

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        from gramtree.hierarchy.factors.vecchia import VecchiaFactor  # it loads Numba

        pattern, matrix = workspace.pattern(self.neighbours), workspace.host_matrix
        diagonal = workspace.source.check() + shift
        empty = np.where(diagonal == 0, diagonal.max() or 1.0, 0)
        singular = bool(empty.any()) or workspace.survey.singular(float(shift.max()))
        try:
            return Preconditioner(VecchiaFactor(matrix, shift + empty, pattern), singular=singular)
        except NotPositiveDefiniteError as error:
            raise NotPositiveDefiniteError(INDEFINITE) from error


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
