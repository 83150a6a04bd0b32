"""The marginal likelihood as a function of a kernel and its noise, and the climb to its maximum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from gramtree.errors import NotPositiveDefiniteError
from gramtree.gp.terms import Noise, Terms
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.evaluation import DOUBLE
from gramtree.runtime.checks import Array

Penalty = Callable[[Array], tuple[float, Array]]  # of the parameters' logarithms, and its gradient

REACH = np.log(1e5)  # how far a kernel parameter may move in one climb
_DIAGONAL_ROWS = 256  # that stand for the mean diagonal
_WALL = 1e3  # nats per observation, for a trial that cannot be evaluated


def least_noise(dtype: np.dtype) -> float:
    """The noise, relative to the mean diagonal, that rounding of the entries usually allows."""
    return 1e-6 if dtype == np.float32 else 1e-8


@dataclass(frozen=True)
class Given:
    """What the caller fixed, besides any noise in the observations. None is to be learned.

    Attributes:
        ridge: the noise over the mean diagonal of amplitude × kernel.
        labels: the targets mark classes, so they share one amplitude and one noise.
    """

    amplitude: float | None = None
    ridge: float | None = None
    labels: bool = False


@dataclass(frozen=True, eq=False)
class Guess:
    """A kernel and a level for each target, with minus their log likelihood.

    A level is the logarithm of the ratio of noise to signal. If the noise was given, the targets'
    variance stands in its place. So nothing depends on the scale of kernel or targets. Targets of
    equal level keep sharing it.
    """

    kernel: Kernel
    levels: Array
    loss: float = np.inf


class Objective:
    """Minus the log likelihood in nats, up to a constant.

    If neither noise nor amplitude was given, each target has its best amplitude.
    """

    def __init__(self, terms: Terms, data: Observations, given: Given) -> None:
        self.terms, self.given, self.targets = terms, given, data.Y.shape[1]
        self.noise_given, self.floor = data.noise is not None, least_noise(data.X.dtype)
        self.variance = float(np.mean(data.Y**2)) or 1.0
        self.profiled = not self.noise_given and given.amplitude is None
        self.counted = data.Y.any(axis=0) | (not self.profiled)  # a constant says nothing
        self._sample = terms.X[:: max(len(terms.X) // _DIAGONAL_ROWS, 1)]
        self._diagonal: tuple[Kernel | None, float] = None, 1.0

    @property
    def level_bounds(self) -> tuple[float, float]:
        if self.noise_given:
            return (-2 * REACH, 2 * REACH) if self.given.amplitude is None else (0.0, 0.0)
        if self.given.ridge is not None:
            return (np.log(max(self.given.ridge, 0.01 * self.floor)),) * 2
        return np.log(self.floor), REACH

    def guess(self, kernel: Kernel, levels: Array | float) -> Guess:
        """These, with their loss, which is infinite if the covariance is indefinite."""
        levels = np.clip(np.broadcast_to(levels, self.targets), *self.level_bounds)
        return Guess(kernel, levels, float(self.losses(kernel, levels).sum()))

    def losses(self, kernel: Kernel, levels: Array) -> Array:
        """That of each target."""
        try:
            return self._evaluate(kernel, levels, np.unique(levels, return_inverse=True)[1])[0]
        except (NotPositiveDefiniteError, OverflowError):
            return np.full(self.targets, np.inf)

    def diagonal(self, kernel: Kernel) -> float:
        if kernel is not self._diagonal[0]:
            mean = kernel.paired(self._sample, None, DOUBLE).mean(dtype=np.float64)
            self._diagonal = kernel, float(mean) or 1.0
        return self._diagonal[1]

    def amplitude(self, kernel: Kernel, levels: Array) -> float:
        """The one that all targets share, or 1 if each has its own."""
        if self.noise_given and self.given.amplitude is None:
            return self.variance / (float(np.exp(levels[0])) * self.diagonal(kernel))
        return self.given.amplitude or 1.0

    def climb(
        self,
        start: Guess,
        directions: Array | None = None,
        tolerance: float = 1e-3,
        steps: int = 200,
        penalty: Penalty | None = None,
        bounds: Array | None = None,
        patience: int = 3,
    ) -> Guess:
        """The nearest minimum of loss + penalty. The result's loss leaves the penalty out.

        Args:
            directions: (parameters, free) moves of the logarithms of the kernel's parameters. None
                holds the kernel.
            tolerance: the gain in nats, over `patience` iterations, that is too small to go on for.
            bounds: (free, 2) of the moves.
        """
        levels, groups = np.unique(start.levels, return_inverse=True)
        free = 0 if directions is None else directions.shape[1]
        origin = np.log(start.kernel.parameters()) if free else np.zeros(0)
        size = self.terms.count * max(self.counted.sum(), 1)
        best: list[tuple[float, Guess]] = [(np.inf, start)]
        history: list[float] = []

        def objective(point: Array) -> tuple[float, Array]:
            kernel, logarithms = start.kernel, origin
            if directions is not None and free:
                logarithms = origin + directions @ point[len(levels) :]
                kernel = kernel.with_parameters(np.exp(logarithms))
            try:
                losses, slopes = self._evaluate(kernel, point[groups], groups)
                by_levels, by_kernel = slopes(free > 0)
            except (NotPositiveDefiniteError, OverflowError):
                if best[0][0] == np.inf:
                    raise
                return best[0][0] / size + _WALL, np.zeros(len(point))
            extra, pull = penalty(logarithms) if penalty else (0.0, 0.0)
            if (value := losses.sum() + extra) < best[0][0]:
                best[0] = value, Guess(kernel, point[groups], float(losses.sum()))
            by_moves = (
                np.zeros(0) if directions is None or not free else (by_kernel + pull) @ directions
            )
            return value / size, np.append(by_levels, by_moves) / size

        def stop_when_flat(intermediate_result: OptimizeResult) -> None:
            history.append(intermediate_result.fun * size)
            if len(history) > patience and history[-1 - patience] - history[-1] < tolerance:
                raise StopIteration

        moves = [(-REACH, REACH)] * free if bounds is None else bounds.tolist()
        if not free and self.level_bounds[0] == self.level_bounds[1]:
            objective(levels)
        else:
            minimize(
                objective,
                np.append(levels, np.zeros(free)),
                jac=True,
                method="L-BFGS-B",
                bounds=[self.level_bounds] * len(levels) + moves,
                callback=stop_when_flat,
                options={"maxiter": steps, "ftol": 0, "gtol": 0.1 * tolerance / size, "maxcor": 30},
            )
        return best[0][1]

    def _evaluate(
        self, kernel: Kernel, levels: Array, groups: Array
    ) -> tuple[Array, Callable[[bool], tuple[Array, Array]]]:
        """The targets' losses, and a way to their sum's derivatives by levels and by the kernel."""
        diagonal, amplitude = self.diagonal(kernel), self.amplitude(kernel, levels)
        noises = []
        for group in range(groups.max() + 1):
            columns = np.flatnonzero((groups == group) & self.counted)
            # Beside a given noise, a trace of shift keeps every trial definite.
            ratio = 0.01 * self.floor if self.noise_given else np.exp(levels[groups == group][0])
            noises.append(Noise(columns, ratio * diagonal, 1 / amplitude))
        logdets, fits, slopes = self.terms.sums(kernel, noises)
        n, counted = self.terms.count, self.counted
        sizes = np.full(self.targets, amplitude)
        if self.profiled:
            best = fits[counted].mean() if self.given.labels and counted.any() else fits[counted]
            sizes[counted] = np.maximum(best / n, 1e-300)
        losses = np.zeros(self.targets)
        losses[counted] = (fits / sizes + n * np.log(sizes / self.variance) + logdets)[counted] / 2

        def gradient(of_kernel: bool) -> tuple[Array, Array]:
            by_kernel, by_noises = slopes(1 / sizes, of_kernel)
            by_levels, by_shares = (by_noises * [noise[1:] for noise in noises]).T
            by_diagonal = by_levels.sum()
            if self.noise_given:  # the level and the diagonal both divide the amplitude
                by_levels = by_shares - np.sum(n - fits / sizes)
                by_diagonal += by_levels.sum() if self.given.amplitude is None else 0
            if of_kernel:
                rows = np.arange(len(self._sample))[:, None]
                shares = np.full((len(rows), 1, 1), by_diagonal / (diagonal * len(rows)))
                by_kernel = by_kernel + kernel.gradient(self._sample, rows, shares)
            return by_levels / 2, by_kernel / 2

        return losses, gradient
