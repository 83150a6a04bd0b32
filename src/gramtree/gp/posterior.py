"""A Gaussian process of unit amplitude and zero mean, conditioned on noisy observations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gramtree.gp.lowrank import FEWEST_ROWS, LowRank, low_rank
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.matrices.base import Matrix
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import moved, on_device
from gramtree.runtime.memory import format_bytes, memory_budget
from gramtree.runtime.threads import spans
from gramtree.solvers.placement import Placement
from gramtree.solvers.solver import Solution, Solver

_ROWS, _COLUMNS = 1024, 2048  # of the blocks of kernel values that prediction holds
_SMALL = 50_000_000  # bytes that need no look at the memory budget


@dataclass(frozen=True)
class Settings:
    """How systems are solved; as in `solve`."""

    tol: float
    method: str
    memory: float | str | None
    seed: int
    device: Any = "cpu"
    client: Any = None

    def placement(self) -> Placement:
        return Placement(self.device, self.client)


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

    def mean(self, Z: Array) -> Array:
        """(len(Z), targets), in memory that does not grow with the number of inputs."""
        return self._by_rows(Z, self.weights)

    def mean_and_variance(self, Z: Array) -> tuple[Array, Array]:
        factor = self._factor  # first, so that its progress is shown and its memory is counted
        mean = np.empty((len(Z), self.weights.shape[1]))
        variance = self.kernel.paired(Z, None, self.X.dtype).astype(np.float64)
        batch = min(_ROWS, len(Z))
        if self._bytes(batch) > _SMALL:
            batch = min(batch, max(memory_budget(self.settings.memory) // self._bytes(4), 1))
        with progress.task("Predicting", len(Z)) as advance:
            for rows in spans(len(Z), batch):
                cross = self._cross(Z[rows])
                mean[rows] = cross.T @ self.weights
                if isinstance(factor, LowRank):
                    variance[rows] = factor.variance(cross, variance[rows])
                else:
                    variance[rows] -= np.einsum("ij,ij->j", *self._halves(cross))
                advance(cross.shape[1])
        return mean, np.maximum(variance, 0)

    def mean_and_covariance(self, Z: Array) -> tuple[Array, Array]:
        size = self._bytes(len(Z)) + 24 * len(Z) ** 2
        if size > _SMALL and size > memory_budget(self.settings.memory):
            raise MemoryError(
                f"the covariance of {len(Z):,} inputs needs {format_bytes(size)}; "
                "ask for fewer at once, or for return_std"
            )
        cross = self._cross(Z)
        left, right = self._halves(cross)
        covariance = self._matrix(Z).block(slice(None), slice(None)) - left.T @ right
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return cross.T @ self.weights, covariance

    def logdet(self) -> float:
        """log det(K + shift)."""
        return float((self._factor or self._solver().direct()).logdet())

    def _matrix(self, X: Array) -> Matrix:
        placement = self.settings.placement()
        return placement.shared_out(placement.local(KernelMatrix(self.kernel, X)))

    def _bytes(self, inputs: int) -> int:
        return 24 * len(self.X) * inputs

    def _cross(self, Z: Array) -> Array:
        """K(X, Z)."""
        return self._by_rows(Z, None).T

    def _by_rows(self, Z: Array, weights: Array | None) -> Array:
        """As `_against`, with Z's rows shared among the workers if there are any."""
        placement = self.settings.placement()
        model = self.kernel, placement.device, self.X, weights
        if (workers := placement.workers) is None:
            return _against(Z, model)
        pieces = [Z[rows] for rows in workers.pieces(len(Z), _ROWS)]
        futures = workers.start(_against, pieces, workers.share(model))
        return np.vstack(workers.results(futures, "Predicting"))

    def _halves(self, cross: Array) -> tuple[Array, Array]:
        """Two arrays for which leftᵀ·right = crossᵀ·(K + shift)⁻¹·cross."""
        if hasattr(self._factor, "whiten"):
            half = self._factor.whiten(cross)
            return half, half
        if self._factor is not None:
            return cross, self._factor.solve(cross)
        return cross, self._solver().solve(cross, self.settings.tol).x

    @cached_property
    def _factor(self) -> Any:
        settings = self.settings
        if len(self.X) >= FEWEST_ROWS and settings.method == "auto":
            matrix, memory = self._matrix(self.X), memory_budget(settings.memory)
            if factor := low_rank(matrix, self.shift, memory, settings.seed):
                self.solver = None
                return factor
        try:
            return self._solver().direct()
        except MemoryError:
            return None  # iterations need less

    def _solver(self) -> Solver:
        if self.solver is None:
            self.solver = new_solver(KernelMatrix(self.kernel, self.X), self.shift, self.settings)
        return self.solver


def _against(Z: Array, model: tuple[Kernel, str, Array, Array | None]) -> Array:
    """K(Z, X) in float64, or its product with the weights."""
    kernel, device, X, weights = model
    X, Z = on_device(X, device), on_device(Z, device)
    if weights is None:
        return moved(kernel.block(Z, X, X.dtype)).astype(np.float64, copy=False)
    mean = np.zeros((len(Z), weights.shape[1]))
    with progress.task("Predicting", len(Z) * len(X)) as advance:
        for rows in spans(len(Z), _ROWS):
            for cols in spans(len(X), _COLUMNS):
                block = moved(kernel.block(Z[rows], X[cols], X.dtype))
                mean[rows] += block @ weights[cols]
                advance(block.size)
    return mean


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
