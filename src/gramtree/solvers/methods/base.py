"""What a method tells the plan, and what it builds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gramtree.hierarchy.factor import Factor
from gramtree.runtime.checks import Array
from gramtree.solvers.problem import Problem
from gramtree.solvers.workspace import WIDEST, Workspace

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
EFFICIENCY = 0.75  # of a factorisation, against one large matrix product
STEP_SECONDS = 5e-4  # that an iteration takes however small the matrix
ROW_FLOPS = 8e4  # for each row, that the many small calls of a substitution take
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
        return (
            3 * size / rates.memory
            + arithmetic / EFFICIENCY
            + problem.n * ROW_FLOPS / rates.flops64
        )

    def covers(self, other: "Method") -> bool:
        """Whether `other` would iterate no faster than this one."""
        return type(other) is type(self) and other.strength <= self.strength

    @abstractmethod
    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        """Raises TooCoarse, TooLarge or MemoryError if another stage may do better."""
