"""The methods for a sparse matrix. Their costs follow from the width of its graph.

That width is about the size of a separator. Elimination costs its cube, and conjugate gradients
must cross the graph, whose diameter is n over the width.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramtree.runtime.checks import Array
from gramtree.solvers.methods.base import DOUBLE, Preconditioner
from gramtree.solvers.methods.dense import Cholesky, with_jitter
from gramtree.solvers.methods.vecchia import Vecchia
from gramtree.solvers.problem import Problem
from gramtree.solvers.workspace import Workspace


@dataclass(frozen=True)
class SparseCholesky(Cholesky):
    """The complete factor, which holds only the fill-in."""

    def __str__(self) -> str:
        return "sparse cholesky"

    @classmethod
    def strengths(cls, problem: Problem) -> Iterator[Self]:
        yield cls()

    def nbytes(self, problem: Problem) -> int:
        fill = 15 * problem.survey.width**2 + 6 * problem.nonzeros
        return int(48 * min(fill, problem.triangle))

    def seconds(self, problem: Problem) -> float:
        return 8e-9 * min(problem.survey.width, problem.n / 4) ** 3 + 8e-7 * problem.nonzeros

    def entries(self, problem: Problem) -> float:
        return problem.nonzeros

    def build(self, workspace: Workspace, shift: Array) -> Preconditioner:
        from gramtree.hierarchy.factors.sparse import SparseFactor  # it loads scipy.sparse

        factor, singular = with_jitter(SparseFactor, workspace, shift, DOUBLE)
        return Preconditioner(factor, True, np.inf if singular else 0.0, singular)


@dataclass(frozen=True)
class Diagonal(Vecchia):
    """Vecchia's factor without neighbours, which is Jacobi's preconditioner."""

    neighbours: int = 0

    def __str__(self) -> str:
        return "vecchia without neighbours"

    def nbytes(self, problem: Problem) -> int:
        return 64 * problem.n

    def seconds(self, problem: Problem) -> float:
        return 0.0

    def entries(self, problem: Problem) -> float:
        return problem.n

    def iterations(self, problem: Problem) -> float:
        return 20 + 2 * problem.n / problem.survey.width
