"""The direct factorisation of a compressed matrix: solves and the log-determinant."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gramtree.errors import NotPositiveDefiniteError
from gramtree.hierarchy import factor
from gramtree.hierarchy.factors.lowrank import LowRank, Woodbury
from gramtree.hierarchy.gofmm.elimination import Elimination
from gramtree.hierarchy.gofmm.symmetric import SymmetricOperator
from gramtree.runtime.checks import Array, real_array, require_finite
from gramtree.runtime.devices import moved
from gramtree.runtime.memory import format_bytes, memory_budget

if TYPE_CHECKING:
    from gramtree.hierarchy.gofmm.compressed import CompressedMatrix

REFINEMENTS = 8
GOOD_RESIDUAL, WORST_RESIDUAL = 1e-12, 1e-4  # at which refinement stops, and above which it fails


class Factor(factor.Factor, SymmetricOperator):
    """(K̃ + shift·I)⁻¹, factorised. `F @ B` is `F.solve(B)`.

    Attributes:
        matrix: the compressed matrix K̃.
        shift: what was added to its diagonal.
        positive_definite: whether K̃ + shift·I is. An error larger than K's smallest eigenvalue
            plus the shift can make it indefinite.
    """

    def __init__(
        self, matrix: "CompressedMatrix", shift: Any, memory: float | str | None = None
    ) -> None:
        n = matrix.shape[0]
        super().__init__(n)
        self.n, self.matrix = n, matrix
        self.shift = real_array("shift", shift).astype(np.float64)
        if self.shift.shape not in ((), (n,)):
            raise ValueError(f"shift must be a number or of shape ({n},), not {self.shift.shape}")
        require_finite("shift", self.shift.reshape(-1))
        form, diagonal, limit = matrix.form, np.broadcast_to(self.shift, n), memory_budget(memory)
        self._inverse = (
            Woodbury(form, diagonal)
            if isinstance(form, LowRank)
            else Elimination(form, diagonal, limit)
        )
        self.positive_definite = self._inverse.positive_definite

    def __repr__(self) -> str:
        kind = "positive definite" if self.positive_definite else "indefinite"
        return f"<Factor {self.shape[0]} × {self.shape[0]}, {format_bytes(self.nbytes)}, {kind}>"

    @property
    def nbytes(self) -> int:
        """The memory that the factor takes besides the compressed matrix's."""
        return self._inverse.nbytes

    def solve(self, B: Any) -> Array:
        """X with (K̃ + shift·I)·X = B, for B of shape (n,) or (n, k).

        This solves the approximation. `gramtree.solve` solves K itself, and checks the result.
        """
        solver = self._sweep if self._inverse.stable else self._refined
        return solver(moved(self.columns(B))).reshape(np.shape(B))

    def precondition(self, B: Array) -> Array:
        """Like `solve`, but always one linear pass, which is never refined."""
        return self._sweep(moved(self.columns(B))).reshape(B.shape)

    def logdet(self) -> float:
        """log det(K̃ + shift·I)."""
        if not self.positive_definite:
            raise NotPositiveDefiniteError(
                f"The compressed matrix plus shift is not positive definite, so it has no "
                f"log-determinant. {self._remedy()}"
            )
        return self._inverse.logdet()

    def state(self) -> dict[str, Any]:
        """What `from_state` needs: factorising again is about as fast as reading a factor."""
        return {"matrix": self.matrix, "shift": self.shift}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Factor":
        return state["matrix"].factorize(state["shift"])

    def _remedy(self) -> str:
        return (
            f"Factorize with a larger shift, or compress with a tol below its error of "
            f"{self.matrix.error:.1g}; or else A itself is singular or indefinite."
        )

    def _matmat(self, B: Any) -> Array:
        return self.solve(B)

    def _sweep(self, B: Array) -> Array:
        return self._inverse.sweep(np.array(B, order="C"))

    def _refined(self, B: Array) -> Array:
        """Iterative refinement, for the factors that may lose digits."""
        scales = np.abs(B).max(axis=0, initial=np.finfo(np.float64).tiny)
        sizes = np.maximum(np.linalg.norm(B / scales, axis=0), 1)
        X, residual, worst = np.zeros_like(B), B.copy(), np.inf
        for _ in range(REFINEMENTS):
            trial = X + self._inverse.sweep(residual)
            if not np.isfinite(trial).all():
                break
            residual = B - self.matrix @ trial - self.shift.reshape(-1, 1) * trial
            reached = (np.linalg.norm(residual / scales, axis=0) / sizes).max(initial=0)
            stalled = reached > worst / 2
            if reached < worst:
                X, worst = trial, reached
            if stalled or worst <= GOOD_RESIDUAL:
                break
        if worst > WORST_RESIDUAL:
            raise NotPositiveDefiniteError(
                f"The compressed matrix plus shift is singular to working precision: the best "
                f"solution leaves a relative residual of {worst:.2g}. {self._remedy()}"
            )
        return X
