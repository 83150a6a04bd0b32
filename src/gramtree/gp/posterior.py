"""A Gaussian process of unit amplitude and zero mean, conditioned on noisy observations."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg.lapack import dpstrf

from gramtree.backends.base import Cross
from gramtree.backends.choice import backend_for
from gramtree.gp.deviations.checked import Checked, too_near_singular
from gramtree.gp.deviations.forms import ACCURACY, Variances
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime.checks import Array
from gramtree.solvers.solver import OneSolve, Solution, Solver

FLOOR = 1e-12  # the error that a variance may have without noise, as a share of the prior one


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

    Attributes:
        solver: the fit's, if it is kept. Otherwise one is made when needed, on `store` if any.
    """

    def __init__(
        self, kernel: Kernel, X: Array, shift: Array, weights: Array, settings: Settings
    ) -> None:
        if not len(X) == len(shift) == len(weights):
            raise ValueError("its inputs and weights differ in number")
        self.kernel, self.X, self.shift, self.weights = kernel, X, shift, weights
        self.settings = settings
        self.solver: Solver | None = None
        self.store: str | os.PathLike[str] | None = None
        self._precise = X  # or its float64 copy, once float32 entries have proved too coarse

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

    def use(self, **changes: Any) -> None:
        """Work with these settings from now on."""
        if (settings := replace(self.settings, **changes)) != self.settings:
            self.settings = settings
            self._forget()

    def share_memory(self, posteriors: int) -> None:
        """Drop the factor, unless the memory holds one for each of so many."""
        if posteriors > 1 and not self._solver().fits(4 * (posteriors + 1) * len(self.X) ** 2):
            self._forget()

    def mean(self, Z: Array) -> Array:
        """(len(Z), targets), in memory that does not grow with the number of inputs."""
        return self._cross.product(Z, self.weights)

    def mean_and_variance(self, Z: Array) -> tuple[Array, Array]:
        """The variances are within 2%, and so their roots within 1%; see `_resolved`."""
        return self._explained(Z, lambda forms: self._checked.forms(forms))

    def mean_and_covariance(self, Z: Array) -> tuple[Array, Array]:
        """Each covariance is within 2% of the product of the two deviations."""
        size = 24 * len(Z) * (len(self.X) + len(Z))
        self._solver().require_memory(
            size, f"the covariance of {len(Z):,} inputs", "ask for fewer at once, or for return_std"
        )
        return self._explained(Z, lambda forms: self._checked.gram(forms))

    def left_out(self, rows: Array) -> tuple[Array, Array]:
        """The means of rows[:, 0], and their variances with the noise, from the other rows.

        All the rows in one line of `rows` are left out together. With w = A⁻¹·y and P the block of
        A⁻¹ at those rows, they are predicted as y − P⁻¹·w with covariance P⁻¹.
        """
        Y = self._targets
        while (blocks := self._checked.inverse_blocks(rows)) is None:
            self._to_double("its leave-one-out predictions")
        weights = self.weights[rows]
        for j in range(1, rows.shape[1]):  # a row that is named twice counts once
            again = (rows[:, :j] == rows[:, j, None]).any(axis=1)
            blocks[again, j], blocks[again, :, j], blocks[again, j, j] = 0, 0, 1
        first = np.linalg.inv(blocks)[:, 0]
        return Y[rows[:, 0]] - np.einsum("ij,ijk->ik", first, weights), first[:, 0]

    def logdet(self) -> float:
        """log det(K + shift), to within 0.1 + n/5,000."""
        return self._checked.logdet

    def _explained(
        self, Z: Array, compute: Callable[[Variances], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """The means, and what `compute` leaves of the prior variances or covariances."""
        mean = None
        while True:
            X, cross = self._checked.X, self._checked.cross
            forms = Variances(self.kernel, X, cross, Z.astype(X.dtype, copy=False), self.weights)
            explained, error = compute(forms)
            mean = forms.means if mean is None else mean  # in the precision of the fit
            q = explained if explained.ndim == 1 else explained.diagonal()
            if (variance := self._resolved(forms.prior - q, error, forms.prior)) is not None:
                break
            self._to_double("its deviations to be within 1%")
        if explained.ndim == 1:
            return mean, variance
        covariance = cross.among(forms.points) - explained
        np.fill_diagonal(covariance, variance)
        return mean, covariance

    def _resolved(self, variance: Array, error: Array, prior: Array) -> Array | None:
        """The variances, unless their `error` is too large.

        Without noise they reach 0, where no relative accuracy is possible. Those are instead held
        to an absolute one, and rounded up to their error.
        """
        accurate = error <= ACCURACY * variance
        near_zero = (self.shift.min() == 0) & (np.maximum(error, -variance) <= FLOOR * prior)
        return np.maximum(variance, error) if (accurate | near_zero).all() else None

    def _to_double(self, wanted: str) -> None:
        """From now on, take deviations from float64 entries. Raises if they already were."""
        if self._checked.X.dtype == np.float64:
            raise too_near_singular(wanted)
        self._forget()
        self._precise = self.X.astype(np.float64)

    def _forget(self) -> None:
        self.solver = None
        for name in "_cross", "_checked":
            vars(self).pop(name, None)

    @cached_property
    def _targets(self) -> Array:
        """Y, which is not kept, from the entries that the weights were solved with."""
        if self._precise is self.X:
            return self._solver().multiply(self.weights)
        return self.mean(self.X) + self.shift[:, None] * self.weights

    @cached_property
    def _cross(self) -> Cross:
        return self._new_cross(self.X)

    def _new_cross(self, X: Array) -> Cross:
        return backend_for(self.settings.device, self.settings.client).cross(self.kernel, X)

    @cached_property
    def _checked(self) -> Checked:
        X = self._precise
        cross = self._cross if X is self.X else self._new_cross(X)
        return Checked(self.kernel, X, self._solver(), cross, self.settings.seed)

    def _solver(self) -> Solver:
        if self.solver is None:
            stored = self._precise is self.X and self.store and os.path.exists(self.store)
            matrix = KernelMatrix(self.kernel, self._precise)
            self.solver = new_solver(
                matrix, self.shift, self.settings, self.store if stored else None
            )
        return self.solver


def draws(covariance: Array, count: int, rng: Any) -> Array:
    """(len(covariance), count) samples about 0. Pivoting copes with a singular `covariance`."""
    lower, order, rank, _ = dpstrf(covariance, lower=True)
    samples = np.empty((len(covariance), count))
    samples[order - 1] = np.tril(lower[:, :rank]) @ rng.standard_normal((rank, count))
    return samples


def new_solver(matrix: Any, shift: Array, settings: Settings, store: Any = None) -> Solver:
    options = {name: value for name, value in vars(settings).items() if name != "tol"}
    return OneSolve(matrix, shift, store=store, **options)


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
