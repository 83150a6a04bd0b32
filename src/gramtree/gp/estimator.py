"""What the regressor and the classifier share: inputs, parameters, the solve and saved state."""

import copy
import os
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gramtree.gp.defaults import default_kernel, in_working_precision
from gramtree.gp.images import Whitening, channels_first, with_mirror_images
from gramtree.gp.likelihood import Search, learn, least_noise
from gramtree.gp.posterior import Posterior, Settings, new_solver, solve_with_enough_noise
from gramtree.gp.training import Observations, noise_variances
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime.checks import Array, real_number, whole_number
from gramtree.solvers.solver import Solver

TOL = 1e-6
ARRAYS: dict[str, Any] = {"allow_nd": True, "dtype": [np.float64, np.float32]}
_OF_THIS_MACHINE = {"store": None, "device": "cpu", "client": None}  # so not saved
_MOST_LENGTHSCALES = 16  # that the default kernel learns one by one


class GaussianProcess(BaseEstimator):
    """Targets are a draw from amplitude_ × kernel, plus noise. Subclasses define the targets."""

    _SMOOTHNESS: ClassVar[float]  # of the default kernel for vectors
    _SAVED: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "feature_names_in_", "input_shape_", "input_range_", "reading_"),
        *("amplitude_", "noise_", "method_", "iterations_", "residual_", "entries_", "_misfit"),
    )

    kernel: Kernel | None
    noise: Any
    optimize: bool
    zca: float | None
    flip: bool
    tol: float
    method: str
    memory: float | str | None
    store: str | os.PathLike[str] | None
    device: Any
    client: Any
    seed: int

    @property
    def kernel_(self) -> Kernel:
        """The kernel in use, with any parameters that were learned."""
        return self._posterior.kernel

    def log_marginal_likelihood(self) -> float:
        """Of the observations that the model is conditioned on, summed over the targets."""
        check_is_fitted(self)
        n, targets = self._posterior.weights.shape
        amplitudes = np.broadcast_to(self.amplitude_, targets)
        misfits = self._misfit / amplitudes + n * np.log(2 * np.pi * amplitudes)
        return -0.5 * float(misfits.sum() + targets * self._posterior.logdet())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def __getstate__(self) -> dict[str, Any]:
        """A Dask client cannot be pickled, but its scheduler's address can."""
        scheduler = getattr(self.client, "scheduler", None)
        return super().__getstate__() | ({"client": scheduler.address} if scheduler else {})

    def __sklearn_clone__(self) -> Self:
        """A Dask client cannot be copied, so clones share it."""
        bare = copy.copy(self)
        bare.client = None
        return super(GaussianProcess, bare).__sklearn_clone__().set_params(client=self.client)

    def state(self) -> dict[str, Any]:
        """Everything that `save` writes."""
        check_is_fitted(self)
        return {
            "parameters": self.get_params(deep=False) | _OF_THIS_MACHINE,
            "fitted": {name: getattr(self, name) for name in self._SAVED if hasattr(self, name)},
            "posterior": self._posterior.state(),
            "whitening": self._whitening and asdict(self._whitening),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["parameters"])
        for name in set(cls._SAVED) & set(state["fitted"]):
            setattr(model, name, state["fitted"][name])
        model.input_shape_ = tuple(model.input_shape_)
        model._posterior = Posterior.from_state(state["posterior"])
        model._whitening = state["whitening"] and Whitening(**state["whitening"])
        return model

    def _observe(self, X: Array, Y: Array) -> tuple[Kernel, Observations]:
        """The kernel to start from, and the training data as it sees them."""
        if not isinstance(self.kernel, Kernel | None):
            raise TypeError(
                "kernel must be a gramtree kernel, such as gt.Gaussian(1.0) or "
                f"gt.architecture('convnet-gp'), not {self.kernel!r}"
            )
        self.__dict__.pop("_posterior", None)  # a fit that fails leaves no mixture of two models
        self.input_shape_: tuple[int, ...] = X.shape[1:]
        self.input_range_ = float(X.min()), float(X.max())
        self.reading_: dict[str, Any] | None = None  # how `gramtree fit` read the training file
        data = Observations(X, Y, noise_variances(self.noise, len(X)), np.arange(len(X)))
        X = self._arranged(X).copy()  # the caller may go on to change theirs
        if self.flip:
            X, data = with_mirror_images(X), data[np.tile(data.origin, 2)]
        self._whitening: Whitening | None = None
        if self.zca is not None:
            self._whitening = Whitening.fit(X, real_number("zca", self.zca, positive=True))
            X = self._whitening(X)
        kernel = default_kernel(X, self._SMOOTHNESS) if self.kernel is None else self.kernel.cpu()
        X = in_working_precision(kernel, kernel.inputs("X", X))
        return kernel, Observations(X, data.Y, data.noise, data.origin)

    def _arranged(self, X: Array) -> Array:
        return channels_first(X) if self.kernel is None else X

    def _inputs(self, X: Any) -> Array:
        """New inputs, treated as the training inputs were."""
        check_is_fitted(self)
        self._posterior.use(**self._hardware())
        X = validate_data(self, X, reset=False, **ARRAYS)
        if X.shape[1:] != self.input_shape_:
            raise ValueError(
                f"X holds inputs of shape {X.shape[1:]}, but the model was fitted on "
                f"{self.input_shape_}"
            )
        with np.errstate(over="ignore"):
            X = self._arranged(X).astype(self._posterior.X.dtype, copy=False)
        return self.kernel_.inputs("X", X if self._whitening is None else self._whitening(X))

    def _settings(self) -> Settings:
        tol = real_number("tol", self.tol, positive=True)
        seed = whole_number("seed", self.seed, 0)
        return Settings(tol, self.method, self.memory, seed, **self._hardware())

    def _hardware(self) -> dict[str, Any]:
        on_gpu = self.kernel is not None and self.kernel.device == "cuda"
        return {"device": "cuda" if on_gpu else self.device, "client": self.client}

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._settings().seed)

    def _learn(
        self, kernel: Kernel, data: Observations, amplitude: float | None, tiny_noise: bool = False
    ) -> tuple[Kernel, float, float | None]:
        """As `learn`, varying the kernel if that was asked for or it is the default for vectors."""
        lengthscales = self.kernel is None and data.X.ndim == 2
        if not (self.optimize or lengthscales):
            return learn(kernel, data, Search(amplitude, tiny_noise), self._rng())
        count = len(kernel.parameters())
        together = lengthscales and count > min(_MOST_LENGTHSCALES, len(data.X) / 10)
        directions = np.ones((count, 1)) if together else np.eye(count)
        shrinkages = (1, 1 / 4, 1 / 16, 1 / 64) if lengthscales else (1,)
        search = Search(amplitude, tiny_noise, directions, shrinkages)
        return learn(kernel, data, search, self._rng())

    def _solver(self, kernel: Kernel, data: Observations, shift: Array) -> Solver:
        return new_solver(KernelMatrix(kernel, data.X), shift, self._settings(), self.store)

    def _condition(
        self, kernel: Kernel, data: Observations, solver: Solver, probes: Array | None = None
    ) -> tuple[Posterior, Array]:
        """Solve for the weights and record how. Also returns the solutions for `probes`."""
        settings, targets = self._settings(), data.Y.shape[1]
        B = data.Y if probes is None else np.hstack([data.Y, probes])
        solver, solution = solve_with_enough_noise(solver, B, settings.tol, data.noise is None)
        weights = np.ascontiguousarray(solution.x[:, :targets])
        self.method_, self.iterations_ = solution.method, solution.iterations
        self.residual_, self.entries_ = solution.residual, solver.entries
        self._misfit = np.sum(data.Y * weights, axis=0)
        posterior = Posterior(kernel, data.X, solver.shift, weights, settings)
        posterior.solver = solver
        return posterior, solution.x[:, targets:]


def tiny_shift(diagonal: Array) -> float:
    """The least noise for a matrix with this diagonal."""
    return least_noise(diagonal.dtype) * (float(diagonal.mean(dtype=np.float64)) or 1.0)
