"""What the regressor and the classifier share: inputs, parameters, the solve and saved state."""

import copy
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gramtree.gp import foreign
from gramtree.gp.defaults import checked_dtype
from gramtree.gp.images import Whitening
from gramtree.gp.objective import least_noise
from gramtree.gp.observing import Observing, cast
from gramtree.gp.posterior import Posterior, Settings, new_solver, solve_with_enough_noise
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime.checks import Array, real_number, whole_number
from gramtree.solvers.solver import Solution, Solver

Result = TypeVar("Result")

TOL = 1e-6
_OF_THIS_MACHINE = {"store": None, "device": "cpu", "client": None}  # so not saved


class GaussianProcess(Observing):
    """Targets are a draw from amplitude_ × kernel, plus noise. Subclasses define the targets."""

    _SAVED: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "feature_names_in_", "input_shape_"),
        *("amplitude_", "noise_", "method_", "iterations_", "residual_", "entries_"),
        *("_misfit", "_times", "_rows"),
    )

    tol: float
    method: str
    memory: float | str | None
    device: Any
    client: Any
    seed: int

    _posteriors: list[Posterior]  # one for each group of targets that share kernel and shift
    _groups: Array  # each target's group

    @property
    def _posterior(self) -> Posterior:
        """The first. All have the same inputs."""
        return self._posteriors[0]

    @property
    def kernel_(self) -> Any:
        """The kernel in use, as learned. It is a list if the targets have different ones."""
        if self._one_kernel:
            return self._posterior.kernel
        return [self._posteriors[group].kernel for group in self._groups]

    @property
    def _one_kernel(self) -> bool:
        return all(other.kernel == self._posterior.kernel for other in self._posteriors[1:])

    def _original_inputs(self) -> Array:
        """The training inputs; of whitened ones, which are slow to restore, at most 1,000."""
        X = self._posterior.X
        return X if self._whitening is None else self._whitening.undo(X[:: len(X) // 1000 + 1])

    def log_marginal_likelihood(self) -> float:
        """Of the observations that the model is conditioned on, summed over the targets.

        With n of them it is within 0.05 + n/10,000 for each target. Raises MemoryError or
        ConvergenceError if that cannot be reached.
        """
        self._prepare()
        n, logdets = len(self._posterior.X), np.array(self._from_each(Posterior.logdet))
        misfits = self._misfit / self.amplitude_ + n * np.log(2 * np.pi * self.amplitude_)
        return -0.5 * float(np.sum(misfits + logdets[self._groups]))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments. With `deep`, also the kernel's, under names like `kernel__lengthscale`."""
        nested = self.kernel.nested_arguments() if deep and isinstance(self.kernel, Kernel) else {}
        return super().get_params(deep) | {f"kernel__{k}": value for k, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        """Change arguments. One like `kernel__lengthscale` replaces the kernel by a copy."""
        kernel = params.get("kernel", self.kernel)
        nested = [name for name in params if name.startswith("kernel__")]
        if nested and isinstance(kernel, Kernel):
            changes = {name.removeprefix("kernel__"): params.pop(name) for name in nested}
            params["kernel"] = kernel.replace(**changes).to(kernel.device)
        elif nested and not hasattr(kernel, "set_params"):
            raise ValueError(f"{nested[0]} needs a kernel that has arguments, not {kernel!r}")
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posteriors")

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
        if not (kernel := self._posterior.kernel).storable:
            raise TypeError(
                f"a model file holds no code, so the kernel {kernel!r} cannot be saved; use pickle"
            )
        dtype = checked_dtype(self.dtype)
        plain: dict[str, Any] = {"dtype": None if dtype is None else dtype.name}
        if not isinstance(self.kernel, Kernel | None):
            plain["kernel"] = kernel
        return {
            "parameters": self.get_params(deep=False) | _OF_THIS_MACHINE | plain,
            "fitted": {name: getattr(self, name) for name in self._SAVED if hasattr(self, name)},
            "posterior": self._posterior.state(),
            "others": [
                {name: getattr(other, name) for name in ("kernel", "shift", "weights")}
                for other in self._posteriors[1:]
            ],
            "groups": self._groups,
            "whitening": self._whitening and asdict(self._whitening),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["parameters"])
        for name in set(cls._SAVED) & set(state["fitted"]):
            setattr(model, name, state["fitted"][name])
        model.input_shape_ = tuple(model.input_shape_)
        parts: list[dict[str, Any]] = [{}, *state.get("others", [])]
        model._posteriors = [Posterior.from_state(state["posterior"] | part) for part in parts]
        model._groups = state.get("groups", np.zeros(model._posterior.weights.shape[1], int))
        if np.bincount(model._groups).tolist() != [p.weights.shape[1] for p in model._posteriors]:
            raise ValueError("its targets and weights differ in number")
        model._whitening = state["whitening"] and Whitening(**state["whitening"])
        return model

    def _prepare(self) -> None:
        """Check that the model is fitted, and give it the settings that are now asked for."""
        check_is_fitted(self)
        for posterior in self._posteriors:
            posterior.use(**vars(self._settings()))
            stored = posterior is self._posterior or posterior.kernel == self._posterior.kernel
            posterior.store = self._readable_store() if stored else None

    def _readable_store(self) -> str | os.PathLike[str] | None:
        """The store, if it holds the posteriors' matrix."""
        return self.store

    def _from_each(self, ask: Callable[[Posterior], Result]) -> list[Result]:
        """An answer from each posterior. Their factors are kept only if all fit together."""
        answers = []
        for posterior in self._posteriors:
            answers.append(ask(posterior))
            posterior.share_memory(len(self._posteriors))
        return answers

    def _fitted_rows(self) -> Array:
        """`Observations.rows` of the posteriors' inputs."""
        self._prepare()
        if not hasattr(self, "_rows"):
            raise ValueError("this model was saved without its rows' order; fit it again")
        return self._rows

    def _inputs(self, X: Any, deviations: bool = False) -> Array:
        """New inputs, treated as the training inputs were."""
        self._prepare()
        X = self._like_training(X)
        if isinstance(self._posterior.kernel, foreign.Precomputed):
            if deviations:
                raise ValueError(
                    "deviations need the kernel among the new inputs, which kernel='precomputed' "
                    "lacks; pass a function as the kernel"
                )
            return X[:, foreign.Precomputed.rows(self._posterior.X)]
        X = cast(self._arranged(X), self._posterior.X.dtype)
        return self._posterior.kernel.inputs(
            "X", X if self._whitening is None else self._whitening(X)
        )

    def _means(self, Z: Array) -> Array:
        """(len(Z), targets) for `_inputs`, about a mean of 0."""
        if not self._one_kernel:
            return self._by_target([posterior.mean(Z) for posterior in self._posteriors])
        weights = self._by_target([posterior.weights for posterior in self._posteriors])
        if isinstance(self._posterior.kernel, foreign.Precomputed):
            return Z @ weights
        first = self._posterior
        if len(self._posteriors) > 1:  # one pass over the entries serves all
            first = Posterior(first.kernel, first.X, first.shift, weights, first.settings)
        return first.mean(Z)

    def _by_target(self, parts: list[Array]) -> Array:
        """The posteriors' columns in the order of the targets."""
        if len(parts) == 1:
            return parts[0]
        return np.hstack(parts)[:, np.argsort(np.argsort(self._groups, kind="stable"))]

    def _settings(self) -> Settings:
        tol = real_number("tol", self.tol, positive=True)
        seed = whole_number("seed", self.seed, 0)
        return Settings(tol, self.method, self.memory, seed, **self._hardware())

    def _hardware(self) -> dict[str, Any]:
        on_gpu = isinstance(self.kernel, Kernel) and self.kernel.device == "cuda"
        return {
            "device": "cuda" if on_gpu or self._given_on_gpu else self.device,
            "client": self.client,
        }

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._settings().seed)

    def _solver(self, kernel: Kernel, data: Observations, shift: Array) -> Solver:
        return new_solver(KernelMatrix(kernel, data.X), shift, self._settings(), self.store)

    def _condition(
        self, kernel: Kernel, data: Observations, solver: Solver, probes: Array | None = None
    ) -> tuple[Posterior, Solution]:
        """Solve for the weights. The solution's last columns are those for `probes`."""
        settings, free = self._settings(), data.noise is None and self.ridge is None
        B = data.Y if probes is None else np.hstack([data.Y, probes])
        solver, solution = solve_with_enough_noise(solver, B, settings.tol, free)
        weights = np.ascontiguousarray(solution.x[:, : data.Y.shape[1]])
        posterior = Posterior(kernel, data.X, solver.shift, weights, settings)
        posterior.solver = solver
        return posterior, solution

    def _record(
        self, data: Observations, groups: Array, fits: list[tuple[Posterior, Solution]]
    ) -> None:
        """Keep the groups' posteriors, and what the hardest of their solves did."""
        hardest = max((solution for _, solution in fits), key=lambda s: s.iterations)
        self.method_, self.iterations_ = hardest.method, hardest.iterations
        self.residual_ = max(solution.residual for _, solution in fits)
        self.entries_ = max(solution.entries for _, solution in fits)
        self._groups, self._rows = groups, data.rows
        self._misfit = np.sum(data.Y * self._by_target([p.weights for p, _ in fits]), axis=0)
        self._posteriors = [posterior for posterior, _ in fits]


def mean_diagonal(diagonal: Array) -> float:
    """What `ridge` is relative to."""
    return float(diagonal.mean(dtype=np.float64)) or 1.0


def tiny_shift(diagonal: Array) -> float:
    """The least noise for a matrix with this diagonal."""
    return least_noise(diagonal.dtype) * mean_diagonal(diagonal)
