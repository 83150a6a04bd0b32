"""A Gaussian process of unit amplitude and zero mean, conditioned on noisy observations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gramtree.backends.base import Cross
from gramtree.backends.choice import backend_for
from gramtree.hierarchy.factor import Factor
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import spans
from gramtree.solvers.solver import Solution, Solver


@dataclass(frozen=True)
class Settings:
    """How systems are solved; as in `solve`."""

    tol: float
    method: str
    memory: float | str | None
    seed: int
    device: Any = "cpu"
    client: Any = None


class Posterior:
    """The weights of (K + shift)·weights = Y, and what follows from them.

    Variances and the likelihood need a factor of the matrix. It is made when first needed, and is
    neither saved nor pickled.
    """

    def __init__(
        self, kernel: Kernel, X: Array, shift: Array, weights: Array, settings: Settings
    ) -> None:
        if not len(X) == len(shift) == len(weights):
            raise ValueError("its inputs and weights differ in number")
        self.kernel, self.X, self.shift, self.weights = kernel, X, shift, weights
        self.settings = settings
        self.solver: Solver | None = None

    def state(self) -> dict[str, Any]:
        arrays = {"X": self.X, "shift": self.shift, "weights": self.weights}
        settings = vars(replace(self.settings, device="cpu", client=None))  # not for other machines
        return {"kernel": self.kernel, **arrays, "settings": settings}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Posterior":
        arrays = state["X"], state["shift"], state["weights"]
        return cls(state["kernel"], *arrays, Settings(**state["settings"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior.from_state, (self.state(),)

    def use(self, **hardware: Any) -> None:
        """Work on this device and client from now on."""
        if (settings := replace(self.settings, **hardware)) != self.settings:
            self.settings, self.solver = settings, None
            vars(self).pop("_cross", None)
            vars(self).pop("_factor", None)

    def mean(self, Z: Array) -> Array:
        """(len(Z), targets), in memory that does not grow with the number of inputs."""
        return self._cross.product(Z, self.weights)

    def mean_and_variance(self, Z: Array) -> tuple[Array, Array]:
        factor = self._factor  # first, so that its progress is shown
        mean, variance = np.empty((len(Z), self.weights.shape[1])), self._cross.diagonal(Z)
        with progress.task("Predicting", len(Z)) as advance:
            for rows in spans(len(Z), self._solver().columns):
                cross = self._cross.block(Z[rows])
                mean[rows] = moved(cross.T @ moved(self.weights, namespace(cross)))
                if factor:
                    variance[rows] -= factor.quadratic(cross)
                else:
                    variance[rows] -= np.einsum("ij,ij->j", moved(cross), self._solved(cross))
                advance(cross.shape[1])
        return mean, np.maximum(variance, 0)

    def mean_and_covariance(self, Z: Array) -> tuple[Array, Array]:
        size = 24 * len(Z) * (len(self.X) + len(Z))
        self._solver().require_memory(
            size, f"the covariance of {len(Z):,} inputs", "ask for fewer at once, or for return_std"
        )
        cross, factor = self._cross.block(Z), self._factor
        explained = factor.gram(cross) if factor else moved(cross).T @ self._solved(cross)
        covariance = self._cross.among(Z) - explained
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return moved(cross.T @ moved(self.weights, namespace(cross))), covariance

    def logdet(self) -> float:
        """log det(K + shift)."""
        return self._solver().direct().logdet()

    @cached_property
    def _cross(self) -> Cross:
        return backend_for(self.settings.device, self.settings.client).cross(self.kernel, self.X)

    @cached_property
    def _factor(self) -> Factor | None:
        try:
            return self._solver().direct()
        except MemoryError:
            return None  # iterations need less

    def _solved(self, B: Array) -> Array:
        return self._solver().solve(B, self.settings.tol).x

    def _solver(self) -> Solver:
        if self.solver is None:
            self.solver = new_solver(KernelMatrix(self.kernel, self.X), self.shift, self.settings)
        return self.solver


def new_solver(matrix: Any, shift: Array, settings: Settings, store: Any = None) -> Solver:
    options = {name: value for name, value in vars(settings).items() if name != "tol"}
    return Solver(matrix, shift, store=store, **options)


def solve_with_enough_noise(
    solver: Solver, B: Array, tol: float, may_raise: bool
) -> tuple[Solver, Solution]:
    """Solve, and if the noise is ours to choose, raise it until that succeeds.

    Rounding makes a nearly singular matrix indefinite, by an amount that cannot be foreseen.
    """
    while True:
        try:
            return solver, solver.solve(B, tol)
        except LinAlgError as error:
            if not may_raise or solver.shift.mean() > 1e-3 * solver.diagonal.mean():
                error.args = (f"{error} (for a Gaussian process, the shift is `noise`)",)
                raise
        solver = solver.with_shift(30 * solver.shift)
