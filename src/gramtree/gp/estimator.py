"""What the regressor and the classifier share: inputs, parameters, the solve and saved state."""

import copy
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gramtree.gp import foreign, times
from gramtree.gp.defaults import checked_dtype, default_kernel, in_working_precision
from gramtree.gp.images import Whitening, channels_first, with_mirror_images
from gramtree.gp.objective import least_noise
from gramtree.gp.posterior import Posterior, Settings, new_solver, solve_with_enough_noise
from gramtree.gp.training import Observations, noise_variances
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.matrices.store import stored_precision
from gramtree.runtime.checks import Array, real_number, whole_number
from gramtree.solvers.solver import Solution, Solver

Result = TypeVar("Result")

TOL = 1e-6
_ARRAYS: dict[str, Any] = {"allow_nd": True, "dtype": [np.float64, np.float32]}
_OF_THIS_MACHINE = {"store": None, "device": "cpu", "client": None}  # so not saved


class GaussianProcess(BaseEstimator):
    """Targets are a draw from amplitude_ × kernel, plus noise. Subclasses define the targets."""

    _SAVED: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "feature_names_in_", "input_shape_"),
        *("amplitude_", "noise_", "method_", "iterations_", "residual_", "entries_"),
        *("_misfit", "_times", "_rows"),
    )

    kernel: Any
    noise: Any
    ridge: float | None
    dtype: Any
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

    _posteriors: list[Posterior]  # one for each group of targets that share a ratio of noise
    _groups: Array  # each target's group

    @property
    def _posterior(self) -> Posterior:
        """The first. All have the same kernel and inputs."""
        return self._posteriors[0]

    @property
    def kernel_(self) -> Kernel:
        """The kernel in use, with any parameters that were learned."""
        return self._posterior.kernel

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
        if not self.kernel_.storable:
            raise TypeError(
                f"a model file holds no code, so the kernel {self.kernel_!r} cannot be saved; "
                "use pickle"
            )
        dtype = checked_dtype(self.dtype)
        plain: dict[str, Any] = {"dtype": None if dtype is None else dtype.name}
        if not isinstance(self.kernel, Kernel | None):
            plain["kernel"] = self.kernel_
        return {
            "parameters": self.get_params(deep=False) | _OF_THIS_MACHINE | plain,
            "fitted": {name: getattr(self, name) for name in self._SAVED if hasattr(self, name)},
            "posterior": self._posterior.state(),
            "others": [{"shift": p.shift, "weights": p.weights} for p in self._posteriors[1:]],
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

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _validated(self, X: Any, y: Any, **checks: Any) -> tuple[Array, Array]:
        """The training data as arrays. The switches among the arguments are checked too."""
        for name in [name for name in vars(self) if name.endswith("_") or name == "_posteriors"]:
            delattr(
                self, name
            )  # so that no mixture of two models is left, even by a fit that fails
        for name in {"optimize", "flip", "approximate"} & vars(self).keys():
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        _refuse_masks(X=X, y=y, noise=self.noise)
        self._times = times.time_types(X)
        return validate_data(self, times.as_numbers(X, self._times), y, **checks, **_ARRAYS)

    def _observe(
        self, X: Array, Y: Array, single: bool = False
    ) -> tuple[Kernel | None, Observations]:
        """The kernel to start from, and the training data as it sees them.

        The kernel is None if it is the default for vectors, which has to be learned whole.
        `single` says whether float32 entries would do for any inputs, as they do to classify.
        """
        self.input_shape_: tuple[int, ...] = X.shape[1:]
        rows, white = np.arange(len(X)), None
        kernel: Kernel | None = None
        if self._precomputed:
            if self.flip or self.zca is not None:
                raise ValueError("flip and zca change inputs, and kernel='precomputed' has none")
            kernel, X = foreign.Precomputed(X), rows[:, None].astype(X.dtype)
        elif self.kernel is not None:
            kernel, white = foreign.adopted(self.kernel, self.optimize)
            if white is None and (self.noise is not None or self.ridge is not None):
                raise ValueError("a WhiteKernel would learn the noise; leave out noise and ridge")
        data = Observations(X, Y, self._noise(len(X), white), rows, rows)
        X = self._arranged(X).copy()  # the caller may go on to change theirs
        if self.flip:
            X, data = with_mirror_images(X), data[np.tile(rows, 2)]
        self._whitening: Whitening | None = None
        if self.zca is not None:
            self._whitening = Whitening.fit(X, real_number("zca", self.zca, positive=True))
            X = self._whitening(X)
        if kernel is None and X.ndim > 2:
            kernel = default_kernel(X)
        X = self._in_precision(kernel, X if kernel is None else kernel.inputs("X", X), single)
        copies = np.arange(len(X)).reshape(-1, len(rows)).T  # each row, and its mirror image
        return kernel, Observations(X, data.Y, data.noise, data.origin, copies)

    def _noise(self, n: int, white: float | None) -> Array | None:
        """The variances that the caller gave, with those of a WhiteKernel."""
        noise = noise_variances(self.noise, n)
        if white:
            noise = np.full(n, white) if noise is None else noise + white
        if noise is not None and self.ridge is not None:
            raise ValueError("ridge is another way to give the noise; give only one of them")
        return noise

    def _ridge(self) -> float | None:
        return None if self.ridge is None else real_number("ridge", self.ridge)

    def _in_precision(self, kernel: Kernel | None, X: Array, single: bool) -> Array:
        """`X` in the type of the kernel's entries: as asked, as a store has them, or as suits."""
        dtype = checked_dtype(self.dtype)
        if dtype is None and self.store is not None:
            dtype = stored_precision(self.store)
        if dtype is not None:
            return _cast(X, dtype)
        if kernel is None:
            return X.astype(np.float64, copy=False)
        return X if self._precomputed else in_working_precision(kernel, X, single)

    def _arranged(self, X: Array) -> Array:
        return channels_first(X) if self.kernel is None else X

    def _prepare(self) -> None:
        """Check that the model is fitted, and give it the settings that are now asked for."""
        check_is_fitted(self)
        for posterior in self._posteriors:
            posterior.use(**vars(self._settings()))
            posterior.store = self._readable_store()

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

    def _left_out(self) -> list[tuple[Array, Array]]:
        """Each posterior's `left_out` for the caller's rows."""
        self._prepare()
        if not hasattr(self, "_rows"):
            raise ValueError("this model was saved without its rows' order; fit it again")
        if (self._rows < 0).any():
            raise ValueError(
                "leave_one_out needs all the training rows, and approximate=True kept only some"
            )
        return self._from_each(lambda posterior: posterior.left_out(self._rows))

    def _inputs(self, X: Any, deviations: bool = False) -> Array:
        """New inputs, treated as the training inputs were."""
        self._prepare()
        _refuse_masks(X=X)
        if hasattr(self, "_times"):  # models of format 1 took times as bare counts
            X = times.as_numbers(X, self._times)
        X = validate_data(self, X, reset=False, **_ARRAYS)
        if X.shape[1:] != self.input_shape_:
            raise ValueError(
                f"X holds inputs of shape {X.shape[1:]}, but the model was fitted on "
                f"{self.input_shape_}"
            )
        if isinstance(self.kernel_, foreign.Precomputed):
            if deviations:
                raise ValueError(
                    "deviations need the kernel among the new inputs, which kernel='precomputed' "
                    "lacks; pass a function as the kernel"
                )
            return X[:, foreign.Precomputed.rows(self._posterior.X)]
        X = _cast(self._arranged(X), self._posterior.X.dtype)
        return self.kernel_.inputs("X", X if self._whitening is None else self._whitening(X))

    def _means(self, Z: Array) -> Array:
        """(len(Z), targets) for `_inputs`, about a mean of 0."""
        weights = self._by_target([posterior.weights for posterior in self._posteriors])
        if isinstance(self.kernel_, foreign.Precomputed):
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
        return {"device": "cuda" if on_gpu else self.device, "client": self.client}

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


def _cast(X: Array, dtype: np.dtype[Any]) -> Array:
    try:
        with np.errstate(over="raise"):
            return X.astype(dtype, copy=False)
    except FloatingPointError:
        raise ValueError("X exceeds the range of float32; fit with dtype='float64'") from None


def _refuse_masks(**arrays: Any) -> None:
    for name, values in arrays.items():
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked values; fill them in or leave out their rows")
