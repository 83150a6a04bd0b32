"""Noise, amplitude and kernel parameters of the greatest marginal likelihood."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, cho_solve, lapack
from scipy.optimize import minimize

from gramtree.errors import NotPositiveDefiniteError
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.runtime import progress
from gramtree.runtime.checks import Array

EXACT_UP_TO = 2000  # observations; beyond, the likelihood is a sum over blocks of them
_RANDOM_BLOCK, _LOCAL_BLOCK, _LOCAL_BLOCKS = 1000, 500, 4
_STEP = 1e-5  # of the differences that give the kernel's derivatives, in logarithms
_REACH = np.log(1e5)  # how far a kernel parameter may move
_FLOAT64 = np.dtype(np.float64)


def least_noise(dtype: np.dtype) -> float:
    """The noise, relative to the mean diagonal, that rounding of the entries usually allows."""
    return 1e-6 if dtype == np.float32 else 1e-8


@dataclass(frozen=True)
class Search:
    """What may vary, besides the ratio of noise to signal.

    Attributes:
        amplitude: its fixed value, or None to learn it.
        tiny_noise: hold a noise that was not given at its least value.
        directions: (parameters, free) moves of the logarithms of the kernel's parameters.
        shrinkages: factors on the kernel's parameters to try as starting points.
    """

    amplitude: float | None
    tiny_noise: bool
    directions: Array | None = None
    shrinkages: tuple[float, ...] = (1.0,)


def learn(
    kernel: Kernel, data: Observations, search: Search, rng: np.random.Generator
) -> tuple[Kernel, float, float | None]:
    """The kernel, the amplitude and, unless it was given, the noise per unit of amplitude.

    With both noise and amplitude unknown, each target's amplitude follows in closed form from the
    final solve, and 1 is returned for it.
    """
    objective = _Objective(kernel, data, search, rng)
    free = objective.directions.shape[1]
    low, high = objective.level_bounds()
    levels = np.unique(np.clip(np.log([1e-5, 1e-2, 1.0]), low, high))
    starts = [
        np.array([level, *[np.log(factor)] * free])
        for factor in search.shrinkages
        for level in levels
    ]
    with progress.task("Learning parameters"):
        start = min(starts, key=lambda point: objective(point, gradient=False)[0])
        bounds = [(low, high), *[(-_REACH, _REACH)] * free]
        options = {"maxiter": 100, "ftol": 1e-8}
        best = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
    amplitude, noise = objective.scales(best.x)
    return objective.kernel(best.x), amplitude, noise / amplitude if data.noise is None else None


class _Objective:
    """Minus the log likelihood per observation, at a point (level, kernel moves).

    `level` is the logarithm of the ratio of noise to signal: of the unknown one of them, to the
    other or to the targets' variance. So nothing depends on the scale of kernel or targets.
    """

    def __init__(
        self, kernel: Kernel, data: Observations, search: Search, rng: np.random.Generator
    ) -> None:
        self.start, self.search = kernel, search
        self.directions = np.zeros((0, 0)) if search.directions is None else search.directions
        self.floor = least_noise(data.X.dtype)
        self.noise_given = data.noise is not None
        self.profiled = not self.noise_given and search.amplitude is None
        self.variance = float(np.mean(data.Y**2)) or 1.0
        self.informative = data.Y.any(axis=0) | (not self.profiled)
        self.blocks = [data[rows] for rows in _blocks(kernel, data.X, rng)]
        self.observations = sum(len(block.X) for block in self.blocks) * data.Y.shape[1]
        self._matrices = functools.lru_cache(2)(self._evaluate)

    def level_bounds(self) -> tuple[float, float]:
        if self.noise_given:
            return (-2 * _REACH, 2 * _REACH) if self.search.amplitude is None else (0.0, 0.0)
        return np.log(self.floor), np.log(self.floor) if self.search.tiny_noise else 2 * _REACH

    def kernel(self, point: Array) -> Kernel:
        if len(point) == 1:
            return self.start
        moves = np.exp(self.directions @ point[1:])
        return self.start.with_parameters(self.start.parameters() * moves)

    def scales(self, point: Array) -> tuple[float, float]:
        """The amplitude, and the noise beyond any that was given."""
        diagonal = float(self._matrices(*point[1:])[0].diagonal().mean()) or 1.0
        ratio, amplitude = float(np.exp(point[0])), self.search.amplitude or 1.0
        if not self.noise_given:
            return amplitude, ratio * amplitude * diagonal
        amplitude = self.search.amplitude or self.variance / (ratio * diagonal)
        return amplitude, 0.01 * self.floor * amplitude * diagonal  # keeps every trial definite

    def __call__(self, point: Array, gradient: bool = True) -> tuple[float, Array]:
        matrices, scales = self._matrices(*point[1:]), self.scales(point)
        factors = [_factor(K, *scales, b.noise) for K, b in zip(matrices, self.blocks, strict=True)]
        targets = [block.Y[:, self.informative] for block in self.blocks]
        weights = [
            cho_solve((L, True), Y, check_finite=False)
            for L, Y in zip(factors, targets, strict=True)
        ]
        fits = np.sum(np.concatenate(targets) * np.concatenate(weights), axis=0)
        n = sum(map(len, factors))
        sizes = np.maximum(fits / n, 1e-300) if self.profiled else np.full(len(fits), 1.0)
        logdet = sum(2 * np.log(L.diagonal()).sum() for L in factors)
        misfit = fits / sizes + n * np.log(sizes / self.variance) + logdet
        value = float(misfit.sum()) / (2 * self.observations)
        if not gradient:
            return value, np.zeros(0)
        slopes = [_slope(L, w / np.sqrt(sizes)) for L, w in zip(factors, weights, strict=True)]
        return value, self._gradient(point, slopes) / (2 * self.observations)

    def _gradient(self, point: Array, slopes: list[Array]) -> Array:
        """The chain rule through the covariance, whose change comes from forward differences."""
        matrices, (amplitude, noise) = self._matrices(*point[1:]), self.scales(point)
        by_amplitude = sum(map(np.vdot, slopes, matrices))
        by_noise = sum(map(np.trace, slopes))
        changes = []
        for moved in point + _STEP * np.eye(len(point)):
            new_amplitude, new_noise = self.scales(moved)
            change = (new_amplitude - amplitude) * by_amplitude + (new_noise - noise) * by_noise
            for slope, old, new in zip(slopes, matrices, self._matrices(*moved[1:]), strict=True):
                change += 0 if new is old else new_amplitude * np.vdot(slope, new - old)
            changes.append(change)
        return np.array(changes) / _STEP

    def _evaluate(self, *moves: float) -> list[Array]:
        kernel = self.kernel(np.array([0, *moves]))
        return [kernel.block(block.X, None, _FLOAT64) for block in self.blocks]


def _factor(K: Array, amplitude: float, noise: float, given: Array | None) -> Array:
    covariance = amplitude * K
    covariance.flat[:: len(K) + 1] += noise if given is None else noise + given
    L, info = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if info:
        raise NotPositiveDefiniteError("the kernel's matrix is not positive semi-definite")
    return L


def _slope(L: Array, weights: Array) -> Array:
    """A triangle whose dot product with a symmetric change of covariance C is that of the misfit.

    The whole matrix is k·C⁻¹ − w·wᵀ. `L` is overwritten.
    """
    inverse = lapack.dpotri(L, lower=True, overwrite_c=True)[0]
    slope = blas.dsyrk(-2.0, weights, 2.0 * weights.shape[1], inverse, lower=True, overwrite_c=True)
    slope.flat[:: len(L) + 1] /= 2
    return slope.T


def _blocks(kernel: Kernel, X: Array, rng: np.random.Generator) -> list[Array]:
    """All rows; or a random block for the long scales and neighbourhoods for the short ones."""
    if len(X) <= EXACT_UP_TO:
        return [np.arange(len(X))]
    sample = rng.choice(len(X), _RANDOM_BLOCK, replace=False)
    similarities = kernel.block(X[sample[:_LOCAL_BLOCKS]], X, X.dtype)
    distances = kernel.paired(X, None, X.dtype) - 2 * similarities
    return [sample, *np.argpartition(distances, _LOCAL_BLOCK)[:, :_LOCAL_BLOCK]]
