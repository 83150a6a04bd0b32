"""Gaussian-process regression."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state

from gramtree.gp import foreign, times
from gramtree.gp.estimator import TOL, GaussianProcess, mean_diagonal
from gramtree.gp.learning import Evidence, Learned, learn
from gramtree.gp.objective import Given
from gramtree.gp.posterior import Posterior, draws, new_solver
from gramtree.gp.structure import learn_by_groups
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime.checks import Array, real_number, whole_number
from gramtree.solvers.solver import Solution


class GPRegressor(MultiOutputMixin, RegressorMixin, GaussianProcess):
    """y = mean + f(x) + ε, where f has covariance amplitude × kernel and ε has variance `noise`.

    Given both `kernel` and `noise` (or `ridge`), nothing is learned: the amplitude is 1 and the
    mean 0, as in scikit-learn. Otherwise the mean is the targets' average, and the amplitude and
    whatever else was left out maximise the marginal likelihood.

    Args:
        kernel: one of gramtree's or scikit-learn's, a function of two arrays of inputs, or
            "precomputed". By default it is a convolutional network for images, and for vectors
            one or two Matérn kernels whose length scales and smoothness are learned.
        noise: a variance, or one for each training input.
        ridge: instead of `noise`, its ratio to the mean diagonal of amplitude × kernel.
        amplitude: the factor on the kernel, or "learn" to learn it in any case.
        mean: the prior mean, or "learn" for the targets' average in any case.
        optimize: also learn the kernel's parameters, starting from those given.
        dtype: that of the kernel's entries, "float32" or "float64". By default it is float32 only
            for a network on float32 images.
        zca: whiten the inputs, with this regularisation relative to their mean variance.
        flip: also train on each image mirrored left to right.
        tol, method, memory, store, device, client, seed: as in `solve`.

    Attributes:
        kernel_, noise_, amplitude_, mean_: as given or learned. With several targets, a learned
            noise and amplitude have one value for each. So has the default kernel, as a list, if
            the targets need different ones.
        method_, iterations_, residual_, entries_: what the solve did.

    Example:
        >>> X = np.linspace(0, 6, 40)[:, None]
        >>> mean, std = GPRegressor().fit(X, np.sin(X[:, 0])).predict([[1.0]], return_std=True)
        >>> mean.round(2).tolist(), std.round(2).tolist()
        ([0.84], [0.0])
    """

    _SAVED = (*GaussianProcess._SAVED, "mean_", "_strays")

    def __init__(
        self,
        kernel: Any = None,
        noise: Any = None,
        *,
        ridge: float | None = None,
        amplitude: float | str | None = None,
        mean: float | str | None = None,
        optimize: bool = False,
        dtype: Any = None,
        zca: float | None = None,
        flip: bool = False,
        tol: float = TOL,
        method: str = "auto",
        memory: float | str | None = None,
        store: str | os.PathLike[str] | None = None,
        device: Any = "cpu",
        client: Any = None,
        seed: int = 0,
    ) -> None:
        self.kernel, self.noise, self.amplitude, self.mean = kernel, noise, amplitude, mean
        self.ridge, self.optimize, self.dtype = ridge, optimize, dtype
        self.zca, self.flip = zca, flip
        self.tol, self.method, self.memory, self.store, self.seed = tol, method, memory, store, seed
        self.device, self.client = device, client

    def fit(self, X: Any, y: Any) -> Self:
        """X is (n, features) or (n, channels, height, width); y is (n,) or (n, targets).

        Raises ValueError or TypeError for a bad argument, and LinAlgError if a given noise is too
        small for the matrix to be solved.
        """
        if times.time_types(y.to_frame() if hasattr(y, "to_frame") else y):
            raise TypeError(
                "y holds dates or durations; pass them as numbers in a unit of your choice"
            )
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        kernel, data = self._observe(X, y.reshape(len(y), -1).astype(np.float64))
        ridge = self._ridge()
        if noise_free := data.noise is None and ridge is None:
            data = data.without_copies()
            typical = data.without_strays()
            self._strays, data = data.X[data.rows[typical.rows[:, 0] < 0, 0]], typical
        learning = self.kernel is None or noise_free or self.optimize
        mean = _fixed("mean", self.mean, learning, 0.0, signed=True)
        means = _averages(data.Y) if mean is None else np.full(data.Y.shape[1], mean)
        data = replace(data, Y=data.Y - means)
        given = Given(_fixed("amplitude", self.amplitude, learning, 1.0, positive=True), ridge)
        models = self._learn(kernel, data, given, X.dtype)
        self._solve(data, models)

        amplitudes = np.full(len(means), models[0][1].amplitude)
        if given.amplitude is None and data.noise is None:
            amplitudes = np.where(self._misfit > 0, self._misfit / len(data.X), 1.0)
        self.mean_, self.amplitude_ = _per_target(means), _per_target(amplitudes)
        if data.noise is None:
            shifts = np.array([posterior.shift[0] for posterior in self._posteriors])
            self.noise_ = _per_target(amplitudes * shifts[self._groups])
        else:
            self.noise_ = data.noise[: len(X)] if np.ndim(self.noise) else float(data.noise[0])
        return self

    def _learn(
        self, kernel: Kernel | None, data: Observations, given: Given, rounding: np.dtype[Any]
    ) -> list[tuple[Array, Learned]]:
        """Columns of targets, with the model of each set."""
        evidence, columns = Evidence(data, given, self._settings().seed), np.arange(data.Y.shape[1])
        if kernel is None:
            return learn_by_groups(evidence, rounding)
        amplitude_known = given.amplitude is not None or data.noise is None
        noise_known = data.noise is not None or given.ridge is not None
        if amplitude_known and noise_known and not self.optimize:
            return [(columns, Learned(kernel, given.amplitude or 1.0, np.zeros(len(columns))))]
        return [(columns, learn(kernel, evidence, self.optimize))]

    def _solve(self, data: Observations, models: list[tuple[Array, Learned]]) -> None:
        """Once for each kernel and ratio of noise to amplitude. Ratios share a kernel's entries."""
        groups, fits = np.empty(data.Y.shape[1], int), list[tuple[Posterior, Solution]]()
        for columns, model in models:
            kernel, solver = foreign.native(model.kernel), None
            for level in np.unique(model.shifts):
                shift = self._shift(kernel, data, model.amplitude, level)
                if solver is None:  # a store holds one matrix, that of the first kernel
                    matrix, store = KernelMatrix(kernel, data.X), None if fits else self.store
                    solver = new_solver(matrix, shift, self._settings(), store)
                else:
                    solver = solver.with_shift(shift)
                groups[chosen := columns[model.shifts == level]] = len(fits)
                fits.append(self._condition(kernel, replace(data, Y=data.Y[:, chosen]), solver))
        self._record(data, groups, fits)

    def _shift(self, kernel: Kernel, data: Observations, amplitude: float, learned: float) -> Array:
        if data.noise is not None:
            return data.noise / amplitude
        if (ridge := self._ridge()) is not None:
            learned = ridge * mean_diagonal(kernel.paired(data.X, None, data.X.dtype))
        return np.full(len(data.X), learned)

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, with_noise: bool = False
    ) -> Any:
        """The mean, and if asked the standard deviation or the covariance.

        Args:
            X: m inputs, shaped like those of `fit`.
            return_std: also return deviations, each within 1%.
            return_cov: instead return covariances, each within 2% of the two deviations' product.
            with_noise: give those of new measurements, not of the function f.

        For one target the shapes are (m,), (m,) and (m, m); several add a last axis. Raises
        ConvergenceError if the noise is too small for float64 to reach that accuracy.
        """
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        Z = self._inputs(X, return_std or return_cov)
        if not (return_std or return_cov):
            if with_noise:
                raise ValueError("with_noise changes only deviations; also pass return_std=True")
            return self._shifted(self._means(Z))
        noise = self._new_noise() if with_noise else 0.0
        if return_std:
            mean, variance = self._in_targets_units(
                self._from_each(lambda p: p.mean_and_variance(Z))
            )
            return mean, np.sqrt(variance + noise)
        mean, covariance = self._in_targets_units(
            self._from_each(lambda p: p.mean_and_covariance(Z))
        )
        covariance[np.diag_indices(len(Z))] += noise
        return mean, covariance

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draws of f at the inputs X, without noise: (m, n_samples), or (m, targets, n_samples).

        `random_state` is a seed, a NumPy generator, or None for new draws at each call. Raises as
        `predict` does with `return_cov`.
        """
        count = whole_number("n_samples", n_samples)
        generator = isinstance(random_state, np.random.Generator)
        rng = random_state if generator else check_random_state(random_state)
        mean, covariance = self.predict(X, return_cov=True)
        if mean.ndim == 1:
            return mean[:, None] + draws(covariance, count, rng)
        by_target = [draws(each, count, rng) for each in np.moveaxis(covariance, -1, 0)]
        return mean[..., None] + np.stack(by_target, axis=1)

    def leave_one_out(self) -> tuple[Array, Array]:
        """For each training row, the mean and deviation of its target given all the other rows.

        The deviations include the noise. Kernel, noise and mean stay as fitted. Copies of a row
        that the fit counted once, and its mirror image, are left out with it.
        """
        kept = self._fitted_rows()[:, 0] >= 0

        def left_out(posterior: Posterior) -> tuple[Array, Array]:
            means, variances = posterior.left_out(self._rows[kept])
            if kept.all():
                return means, variances
            more = posterior.mean_and_variance(self._strays)  # the fit has left these out already
            order = np.argsort(np.argsort(~kept, kind="stable"))
            variances = np.append(variances, more[1] + posterior.shift[0])
            return np.vstack([means, more[0]])[order], variances[order]

        means, variances = self._in_targets_units(self._from_each(left_out))
        return means, np.sqrt(variances)

    def _new_noise(self) -> Any:
        """The noise variance of a new measurement, for each target."""
        if np.shape(self.noise_) in ((), np.shape(self.mean_)):
            return self.noise_
        if np.ptp(self.noise_):
            raise ValueError(
                "with_noise needs one noise for all inputs, but the model has one for each; "
                "add that of the new inputs to the squared deviations"
            )
        return self.noise_[0]

    def _in_targets_units(self, moments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        """The means and the variances or covariances, from those of each posterior."""
        spread = np.stack([moments[group][1] for group in self._groups], axis=-1)
        spread *= self.amplitude_
        mean = self._shifted(self._by_target([mean for mean, _ in moments]))
        return mean, spread[..., 0] if mean.ndim == 1 else spread

    def _shifted(self, mean: Array) -> Array:
        return (mean[:, 0] if mean.shape[1] == 1 else mean) + self.mean_


def _fixed(name: str, value: Any, learning: bool, default: float, **bounds: bool) -> float | None:
    """The number that an argument is held at, or None if it is to be learned."""
    if value is None:
        return None if learning else default
    if isinstance(value, str) and value == "learn":
        return None
    return real_number(f"{name}, unless 'learn',", value, **bounds)


def _averages(Y: Array) -> Array:
    """Exact for a constant target, which rounding would turn into a tiny signal."""
    return Y[0] + (Y - Y[0]).mean(axis=0)


def _per_target(values: Array) -> Any:
    return float(values[0]) if len(values) == 1 else values
