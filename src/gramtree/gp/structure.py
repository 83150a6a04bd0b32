"""The default kernel for vectors: a length scale for each feature, the smoothness, a second scale.

The kernel is one Matérn, or one plus a multiple of another. Its form is chosen by short climbs on a
cheap likelihood, in which each part's length scales move together. Long climbs then free them.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from gramtree.gp.learning import EVIDENT, MOST_TERMS, Evidence, Learned, euclidean
from gramtree.gp.objective import Guess, Objective, Penalty
from gramtree.gp.scales import distance_range, spreads
from gramtree.kernels.base import Kernel
from gramtree.kernels.classic import Gaussian, Matern
from gramtree.runtime import progress
from gramtree.runtime.checks import Array

SMOOTHNESSES = (0.5, 1.5, 2.5, math.inf)
EXACT_SEARCH, EXACT_FINISH = 400, 1500  # observations
_SEARCH_TERMS = 2000
_LEVELS = np.log([1e-3, 0.3])  # to start from
_MOST_STARTS = 10  # length scales
_FEWEST_FOR_TWO = 50  # observations for a second scale
_TERMS_PER_FEATURE = 40  # with which a loose prior does not overfit
_FIRMNESS = 3.0  # nats for a length scale that is e times what its spread suggests
_APART = 8.0  # the ratio of the two scales, to start from


@dataclass(frozen=True, eq=False)
class Part:
    """weight × Matérn."""

    lengths: Array
    nu: float
    weight: float = 1.0

    def kernel(self) -> Kernel:
        lengths = self.lengths.tolist()
        return Gaussian(lengths) if self.nu == math.inf else Matern(lengths, self.nu)


def _kernel(parts: list[Part]) -> Kernel:
    first, *others = parts
    return sum((p.weight / first.weight * p.kernel() for p in others), first.kernel())


def _parts(kernel: Kernel) -> list[Part]:
    def part(matern: Kernel, weight: float = 1.0) -> Part:
        arguments = matern.arguments()
        return Part(np.atleast_1d(arguments["lengthscale"]), arguments.get("nu", math.inf), weight)

    if "k1" not in (found := kernel.nested_arguments()):
        return [part(kernel)]
    return [part(found["k1"]), part(found["k2__k2"], found["k2__k1__value"])]


def _together(kernel: Kernel) -> Array:
    """The directions in which each part's length scales keep their ratios."""
    blocks = []
    for part in _parts(kernel):
        blocks += [np.ones((1, 1)), np.ones((np.isfinite(part.lengths).sum(), 1))]
    return block_diag(*blocks[1:])


def learn_default(evidence: Evidence, rounding: np.dtype[Any]) -> Learned:
    """The kernel and noise for inputs (n, features) that came in the type `rounding`."""
    with progress.task("Learning parameters"):
        return _Search(evidence, float(np.finfo(rounding).eps)).run()


class _Search:
    """`cheap` is the likelihood that choices are made on, and `full` that of the last climb."""

    cheap: Objective
    full: Objective

    def __init__(self, evidence: Evidence, epsilon: float) -> None:
        self.evidence, self.X = evidence, evidence.data.X.astype(np.float64, copy=False)
        self.smoothnesses = SMOOTHNESSES[:2] if evidence.given.labels else SMOOTHNESSES
        self.spread, self.local = spreads(self.X, epsilon)
        self.metric: Array | None = None
        self.firm = True
        # Labels are far from Gaussian and say the same in each column, so their nats count less.
        self.nat = 2.0 * evidence.data.Y.shape[1] if evidence.given.labels else 1.0

    def run(self) -> Learned:
        if not (np.isfinite(self.spread).any() and self.evidence.data.Y.any()):
            self._measure(np.ones(self.X.shape[1]))
            guess = self.cheap.guess(Part(self.spread, 2.5).kernel(), _LEVELS[0])
            return self.evidence.concluded(self.cheap, guess)
        guess = self._start()
        guess = self._settled(self._freed(guess))
        guess = self._smoothest(guess, 0)
        if len(np.unique((grouped := self.evidence.regrouped(self.cheap, guess)).levels)) > 1:
            guess = self._smoothest(self._free(self.cheap, grouped), 0)
        guess = self._settled(guess)
        if len(self.X) >= _FEWEST_FOR_TWO and not self.evidence.given.labels:
            guess = self._with_second_scale(guess)
        if len(np.unique(guess.levels)) > 1:
            guess = self.evidence.regrouped(self.cheap, guess)
        if self.evidence.given.labels:
            self.full = self.cheap
        guess = self._free(self.full, self._unstuck(guess))
        for index in range(len(_parts(guess.kernel))):
            guess = self._pruned(guess, index)
        return self.evidence.concluded(self.full, guess)

    def _measure(self, lengths: Array) -> bool:
        """Find neighbours under these length scales, unless those found last will do."""
        n, exact = len(self.X), self.evidence.exact
        if self.metric is not None:
            old, new = (np.square(self.spread_or_0 / scales) for scales in (self.metric, lengths))
            if n <= EXACT_SEARCH or np.abs(old / old.sum() - new / new.sum()).sum() < 0.4:
                return False
        self.metric = lengths
        if n <= EXACT_SEARCH:
            self.cheap = self.full = exact()
            return True
        share = min(1, 100 / self.X.shape[1]) ** 0.5  # many features make each term costly
        sizes = [int(share * size) for size in (_SEARCH_TERMS, MOST_TERMS)]
        self.cheap, self.full = self.evidence.by_neighbours(euclidean(self.X, lengths), *sizes)
        if n <= EXACT_FINISH:
            self.full = exact()
        return True

    @property
    def spread_or_0(self) -> Array:
        return np.where(np.isfinite(self.spread), self.spread, 0)

    def _start(self) -> Guess:
        """The best of length scales from the nearest neighbours' distance to the whole range."""
        varying = np.isfinite(self.spread)
        ratios = self.local[varying] / self.spread[varying]
        clustered = ratios.min() < 0.05 * ratios.max()
        nu = self.smoothnesses[(len(self.smoothnesses) - 1) // 2]
        found = []
        for spread in [self.spread, self.local][: 1 + clustered]:
            self.metric = None
            self._measure(spread)
            near, far = distance_range(self.X, spread, np.random.default_rng(self.evidence.seed))
            count = min(int(math.log(far / near, 4)) + 2, _MOST_STARTS)
            kernels = [Part(f * spread, nu).kernel() for f in np.geomspace(near, 2 * far, count)]
            starts = [self.cheap.guess(*start) for start in itertools.product(kernels, _LEVELS)]
            found.append((min(starts, key=_loss), self.metric, self.cheap, self.full))
        guess, self.metric, self.cheap, self.full = min(found, key=lambda start: start[0].loss)
        return guess

    def _freed(self, start: Guess) -> Guess:
        """The first climb, which decides whether the data can bear a loose prior."""
        labels, features = self.evidence.given.labels, np.isfinite(self.spread).sum()
        if not labels and _TERMS_PER_FEATURE * features <= self.cheap.terms.count:
            self.firm = False
            return start
        firm = self._free(self.cheap, start)
        self.firm = False
        loose = self._free(self.cheap, firm)
        cost = self._prior(loose.kernel)(np.log(loose.kernel.parameters()))[0]
        self.firm = loose.loss + 2 * cost > firm.loss - EVIDENT * self.nat
        return firm if self.firm else loose

    def _prior(self, kernel: Kernel) -> Penalty:
        """It draws each part's length scales towards equal multiples of the spreads.

        The firm one is Gaussian in their logarithms. The loose one is Cauchy: it holds those that
        the data say little about, and lets the others go almost freely.
        """
        units: list[float] = []
        segments = []
        for part in _parts(kernel):
            start = len(units) + bool(units)  # after the weight
            units += [1.0] * bool(units) + self.spread[np.isfinite(part.lengths)].tolist()
            segments.append(slice(start, len(units)))
        centres = np.log(units)

        def penalty(logarithms: Array) -> tuple[float, Array]:
            value, pull = 0.0, np.zeros(len(units))
            for segment in segments:
                offsets = logarithms[segment] - centres[segment]
                offsets -= offsets.mean()
                value += np.sum(_FIRMNESS * offsets**2 if self.firm else np.log1p(offsets**2))
                pull[segment] = 2 * offsets * (_FIRMNESS if self.firm else 1 / (1 + offsets**2))
                pull[segment] -= pull[segment].mean()
            return self.nat * value, self.nat * pull

        return penalty

    def _free(self, objective: Objective, guess: Guess) -> Guess:
        """A climb in all parameters."""
        count = len(guess.kernel.parameters())
        tolerance = 3e-4 * objective.terms.count * self.nat * (4 if self.firm else 1)
        steps = int(100 * min(1, 32 / self.X.shape[1]) ** 0.6)
        return objective.climb(guess, np.eye(count), tolerance, steps, self._prior(guess.kernel))

    def _settled(self, guess: Guess) -> Guess:
        """Climbs and searches for neighbours by turns, as each changes what the other finds."""
        for _ in range(4):
            guess = self._free(self.cheap, guess)
            parts = _parts(guess.kernel)
            with np.errstate(divide="ignore"):
                lengths = sum(part.weight / part.lengths**2 for part in parts) ** -0.5
            if not self._measure(lengths):
                break
            guess = self.cheap.guess(guess.kernel, guess.levels)
        return guess

    def _tried(self, parts: list[Part], levels: Array) -> Guess:
        """A short climb from these parts."""
        start = self.cheap.guess(kernel := _kernel(parts), levels)
        if start.loss == np.inf:
            return start
        return self.cheap.climb(start, _together(kernel), 0.5 * self.nat, 20)

    def _smoothest(self, guess: Guess, index: int) -> Guess:
        """Walk the smoothness of one part up, or else down, for as long as that gains."""
        for step in (1, -1):
            before = guess
            while True:
                parts = _parts(guess.kernel)
                place = self.smoothnesses.index(parts[index].nu) + step
                if not 0 <= place < len(self.smoothnesses):
                    break
                nu, old = self.smoothnesses[place], parts[index]
                lengths = old.lengths * (3.0 if 0.5 in (nu, old.nu) else 1.5) ** -step
                parts[index] = replace(old, nu=nu, lengths=lengths)
                trial = self._tried(parts, guess.levels)
                # The Gaussian is sure of itself far from the data, so it must win clearly.
                if trial.loss > guess.loss - EVIDENT * (2 if nu == math.inf else self.nat - 1):
                    break
                guess = trial
            if guess is not before:
                break
        return guess

    def _unstuck(self, guess: Guess) -> Guess:
        """A noise too small to matter has no slope, so a climb starts where it begins to matter."""
        return self.evidence.cautious(self.cheap, guess)

    def _pruned(self, guess: Guess, index: int) -> Guess:
        """Without a part's least relevant features, as many as the likelihood does not miss.

        Otherwise one that varied by next to nothing in training could sway predictions.
        """
        parts = _parts(guess.kernel)
        part = parts[index]
        order = np.argsort(self.spread_or_0 / part.lengths, kind="stable")
        low, high, best = int(np.isinf(part.lengths).sum()), len(order), guess
        while high - low > 1:
            middle = (low + high) // 2
            lengths = part.lengths.copy()
            lengths[order[:middle]] = np.inf
            parts[index] = replace(part, lengths=lengths)
            trial = self.full.guess(_kernel(parts), guess.levels)
            if trial.loss < guess.loss + EVIDENT * (-self.nat * middle if self.firm else 1):
                low, best = middle, trial
            else:
                high = middle
        return best

    def _with_second_scale(self, guess: Guess) -> Guess:
        """`guess` with a longer or a shorter part added, if the data show one."""
        (part,) = _parts(guess.kernel)
        levels = self._unstuck(guess).levels
        noise = float(np.exp(levels.min()))
        near = distance_range(self.X, part.lengths, np.random.default_rng(self.evidence.seed))[0]
        short = part.lengths * min(max(4 * near, 1e-6), 1 / _APART)
        smoother = self.smoothnesses[min(self.smoothnesses.index(part.nu) + 1, 2)]
        shorter = replace(part, lengths=part.lengths / 2, nu=smoother)
        starts = [
            [shorter, Part(part.lengths * _APART, 0.5)],
            [shorter, Part(part.lengths * _APART, 2.5, 4.0)],
            [Part(short, 1.5, min(noise, 0.3)), part],
        ]
        trials = [self._tried(parts, levels - np.log(3)) for parts in starts]
        best = min(trials, key=_loss)
        if best.loss > guess.loss - 2 * EVIDENT:
            return guess
        return self._settled(self._smoothest(self._smoothest(best, 1), 0))


def _loss(guess: Guess) -> float:
    return guess.loss
