"""Noise, amplitude and kernel parameters of the greatest marginal likelihood."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gramtree.gp.objective import REACH, Given, Guess, Objective
from gramtree.gp.terms import ExactTerms, Terms
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.classic import Matern
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import serial_blas

EXACT_UP_TO = 2500  # observations, for a kernel that was given
NEIGHBOURS = 31  # so that a term's block is a whole number of vectors wide
MOST_TERMS = 12_000
_MOST_TARGETS = 500_000  # over all terms, each of which holds those of its neighbours too
EVIDENT = 2.0  # nats; a smaller change of the likelihood may be chance
_INSURANCE = 0.004  # nats per observation that a cautious noise may cost
_IMAGES = 1400  # that stand for all, since a network's entries are costly
_COSTLY_TERMS = 2000  # which take as many entries
_MOST_PROBED = 40  # parameters whose curvatures are worth two evaluations each
_LEVELS = np.log([1e-5, 1e-2, 1.0])  # to start from


@dataclass(frozen=True, eq=False)
class Learned:
    """A model of the targets.

    Attributes:
        amplitude: 1 if neither it nor the noise was given. Each target's own then follows in
            closed form from the final solve.
        shifts: each target's noise per unit of amplitude, unless the noise was given. For
            labels, 0 stands for the least that rounding allows.
        losses: minus each target's log likelihood per observation, up to one constant.
    """

    kernel: Kernel
    amplitude: float
    shifts: Array
    losses: Array = field(default_factory=lambda: np.zeros(0))


class Evidence:
    """The observations, as likelihoods of a chosen cost."""

    def __init__(self, data: Observations, given: Given, seed: int) -> None:
        self.data, self.given, self.seed = data, given, seed

    def objective(self, terms: Terms) -> Objective:
        return Objective(terms, self.data, self.given)

    def exact(self, most: int | None = None) -> Objective:
        """Of all observations, or of a random `most`."""
        rows = np.random.default_rng(self.seed).permutation(len(self.data.X))[:most]
        return self.objective(ExactTerms(self.data[np.sort(rows)]))

    def by_neighbours(self, metric: Kernel, *sizes: int) -> list[Objective]:
        """Of each of these numbers of terms, with the neighbours that `metric` correlates most.

        The order depends on the seed alone, so the losses under two metrics can be compared.
        """
        # These load Numba, which small problems do without.
        from gramtree.gp.neighbour_terms import NeighbourTerms
        from gramtree.hierarchy.factors.vecchia_pattern import earlier_neighbours

        matrix = KernelMatrix(metric, self.data.X.astype(np.float64, copy=False))
        pattern = earlier_neighbours(matrix, NEIGHBOURS, np.random.default_rng(self.seed))
        most = max(_MOST_TARGETS // self.data.Y.shape[1], 100)
        terms = (NeighbourTerms(self.data, pattern, min(size, most)) for size in sizes)
        return [self.objective(each) for each in terms]

    def regrouped(self, objective: Objective, guess: Guess) -> Guess:
        """`guess` with the fewest levels under which every target has about its best likelihood.

        Each level costs a solve of its own.
        """
        low, high = objective.level_bounds
        if self.given.labels or objective.noise_given or low == high or objective.targets == 1:
            return guess
        levels = np.union1d(np.arange(low, np.log(1e3), np.log(4)), guess.levels)
        ones = np.ones(objective.targets)
        losses = np.array([objective.losses(guess.kernel, level * ones) for level in levels])
        allowed = losses.min(axis=0) + 2 * EVIDENT + 0.002 * objective.terms.count
        chosen, waiting = guess.levels.copy(), objective.counted.copy()
        while waiting.any():
            suits = ~(losses > allowed) & waiting
            best = np.lexsort((np.where(suits, losses, 0).sum(axis=1), -suits.sum(axis=1)))[0]
            chosen[suits[best] | ~objective.counted], waiting = levels[best], waiting & ~suits[best]
        return objective.guess(guess.kernel, chosen)

    def cautious(self, objective: Objective, guess: Guess) -> Guess:
        """`guess` with each noise that the data leave open at the most that it might as well be.

        Otherwise inputs near the training inputs could get absurd confidence.
        """
        low, high = objective.level_bounds
        if objective.noise_given or low == high:
            return guess
        levels = guess.levels.copy()
        for level in np.unique(guess.levels):
            levels[guess.levels == level] = _cautious_level(objective, guess, guess.levels == level)
        return objective.guess(guess.kernel, levels)

    def concluded(self, objective: Objective, guess: Guess) -> Learned:
        """The model of `guess`. Labels need no caution, as their probabilities are calibrated."""
        kernel = guess.kernel
        levels = guess.levels if self.given.labels else self.cautious(objective, guess).levels
        shifts = np.exp(levels) * objective.diagonal(kernel)
        if self.given.labels and not objective.noise_given:
            shifts *= objective.guess(kernel, -np.inf).loss > guess.loss + EVIDENT
        losses = objective.losses(kernel, levels) / objective.terms.count
        losses += objective.counted * np.log(objective.variance) / 2
        return Learned(kernel, objective.amplitude(kernel, levels), shifts, losses)


def _cautious_level(objective: Objective, guess: Guess, group: Array) -> float:
    """If the group might as well have four times its noise, the highest such level."""

    def plausible(level: float) -> bool:
        moved = objective.guess(guess.kernel, np.where(group, level, guess.levels))
        return moved.loss < guess.loss + max(EVIDENT, _INSURANCE * objective.terms.count)

    low, high = float(guess.levels[group][0]), objective.level_bounds[1]
    if not plausible(low + np.log(4)):
        return low
    high = max(min(high, 0.0), low)  # noise beyond the signal would erase what little is known
    while high - low > 0.3:
        middle = (low + high) / 2
        low, high = (middle, high) if plausible(middle) else (low, middle)
    return low


def euclidean(X: Array, lengths: Array) -> Kernel:
    """A kernel that falls with ‖(x − z) / lengths‖, and so slowly that it tells far pairs apart."""
    low, high = np.quantile(X[:: len(X) // 2000 + 1], [0.01, 0.99], axis=0)
    return Matern(lengths * max(np.linalg.norm((high - low) / lengths), 1.0), 0.5)


@contextmanager
def learning_task() -> Iterator[None]:
    """BLAS gets one thread, since its idle ones would spin on the cores that ours need."""
    with progress.task("Learning parameters"), serial_blas:
        yield


def learn(kernel: Kernel, evidence: Evidence, vary: bool) -> Learned:
    """The noise and amplitude for `kernel`, and if `vary` its parameters too."""
    vary = vary and len(kernel.parameters()) > 0
    with learning_task():
        objective = _objective_for(kernel, evidence)
        guess = _climbed(objective, _best_start(objective, kernel), vary)
        if vary and len(evidence.data.X) > EXACT_UP_TO and not kernel.costly:
            objective = _objective_for(guess.kernel, evidence)  # other scales, other neighbours
            guess = _climbed(objective, guess, vary)
        if len(np.unique((grouped := evidence.regrouped(objective, guess)).levels)) > 1:
            guess = _climbed(objective, grouped, vary)
        return evidence.concluded(objective, guess)


def _best_start(objective: Objective, kernel: Kernel) -> Guess:
    levels = np.unique(np.clip(_LEVELS, *objective.level_bounds))
    return min((objective.guess(kernel, level) for level in levels), key=lambda start: start.loss)


def _climbed(objective: Objective, start: Guess, vary: bool) -> Guess:
    """A climb in the levels, and if `vary` in the kernel's parameters within their bounds."""
    if not vary:
        return objective.climb(start)
    units = _units(objective, objective.guess(start.kernel, start.levels))
    with np.errstate(divide="ignore"):
        moves = np.log(start.kernel.bounds() / start.kernel.parameters()[:, None])
    bounds = moves.clip(-REACH, REACH) / units[:, None]
    return objective.climb(start, np.diag(units), 1e-3, 300, bounds=bounds, patience=6)


def _units(objective: Objective, start: Guess) -> Array:
    """For each parameter's logarithm, a step of at most 1 that costs about a nat per observation.

    A period is a thousand times as sensitive as a length scale, which would stall the climb.
    """
    values, step = start.kernel.parameters(), 1e-3
    curvatures = np.ones(len(values))
    if 1 < len(values) <= _MOST_PROBED and not start.kernel.costly and start.loss < np.inf:
        for i, move in enumerate(np.exp(step * np.eye(len(values)))):
            sides = (start.kernel.with_parameters(values * m) for m in (move, 1 / move))
            bend = sum(objective.guess(kernel, start.levels).loss - start.loss for kernel in sides)
            curvatures[i] = abs(bend) / (step**2 * objective.terms.count * objective.targets)
    return np.clip(curvatures, 1, 1e12) ** -0.5


def _objective_for(kernel: Kernel, evidence: Evidence) -> Objective:
    X, labels = evidence.data.X, evidence.given.labels
    if len(X) <= (_IMAGES if labels else EXACT_UP_TO):
        return evidence.exact()
    if X.ndim > 2:
        return evidence.exact(_IMAGES)
    metric = euclidean(X, np.ones(X.shape[1])) if kernel.costly else kernel
    many = kernel.fused(X.shape[1]) and not labels
    return evidence.by_neighbours(metric, MOST_TERMS if many else _COSTLY_TERMS)[0]
