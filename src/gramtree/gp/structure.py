"""The search for the default kernel for vectors: its length scales, smoothness and second scale.

The form is chosen by short climbs on a cheap likelihood, in which each part's length scales move
together. Long climbs then free them.
"""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from gramtree.gp.learning import EVIDENT, MOST_TERMS, Evidence, Learned, euclidean, learning_task
from gramtree.gp.materns import SMOOTHNESSES, Part, Prior, kernel_of, parts_of, together
from gramtree.gp.objective import Guess, Objective
from gramtree.gp.scales import distance_range, spreads
from gramtree.kernels.base import Kernel
from gramtree.runtime.checks import Array

_EXACT_SEARCH, _EXACT_FINISH = 400, 1500  # observations
_SEARCH_TERMS = 2000
_WIDE = 32  # features, beyond which climbs take fewer steps and terms, as each costs more
_LEVELS = np.log([1e-3, 0.3])  # to start from
_MOST_STARTS = 10  # length scales
_FEWEST_FOR_TWO = 50  # observations for a second scale
_TERMS_PER_FEATURE = 40  # with which a loose prior does not overfit
_ROUNDING = 1e-5  # a spread, relative to the values, that a file's few digits could cause
_REMOTE = 1e30  # spreads; no length scale reaches a stray input beyond
_APART = 8.0  # the ratio of the two scales, to start from


def learn_default(evidence: Evidence, rounding: np.dtype[Any]) -> Learned:
    """The kernel and noise for inputs (n, features) that came in the type `rounding`."""
    data = evidence.data
    spread, local = spreads(data.X.astype(np.float64, copy=False), float(np.finfo(rounding).eps))
    centre = np.median(data.X[:: len(data.X) // 100 + 1], axis=0)
    X = data.X.clip(centre - _REMOTE * spread, centre + _REMOTE * spread)
    if not np.array_equal(X, data.X):  # squares would overflow
        evidence = Evidence(replace(data, X=X), evidence.given, evidence.seed)
    with learning_task():
        return _Search(evidence, spread, local, centre).run()


def learn_by_groups(evidence: Evidence, rounding: np.dtype[Any]) -> list[tuple[Array, Learned]]:
    """Columns of targets with their models: one for all, unless some gain clearly by their own.

    A target that the shared kernel does not suit looks noisier or less likely than the others, so
    it is in a group apart.
    """
    shared, data = learn_default(evidence, rounding), evidence.data
    models, sharing = [], np.ones(len(shared.shifts), bool)
    misfits = shared.losses - np.log(np.where(data.Y.any(axis=0), np.abs(data.Y).max(axis=0), 1))
    keys = np.c_[shared.shifts, (misfits - misfits.min()) // 2]
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    for group in range(groups.max() + 1) if groups.any() else ():
        columns = np.flatnonzero(groups == group)
        part = Evidence(replace(data, Y=data.Y[:, columns]), evidence.given, evidence.seed)
        own = learn_default(part, rounding)
        if np.mean(shared.losses[columns] - own.losses) > 0.02 + 5 * EVIDENT / len(data.X):
            models.append((columns, own))
            sharing[columns] = False
    if sharing.any():
        models.append((np.flatnonzero(sharing), replace(shared, shifts=shared.shifts[sharing])))
    return models


class _Search:
    """The steps of the search, each from one `Guess` to the next.

    Attributes:
        cheap, full: the likelihood that choices are made on, and that of the last climb.
        metric: the length scales under which their neighbours were found.
        firm: whether the firm prior holds.
        nat: the gain in likelihood that counts as one nat.
    """

    cheap: Objective
    full: Objective
    metric: Array

    def __init__(self, evidence: Evidence, spread: Array, local: Array, centre: Array) -> None:
        self.evidence, self.X = evidence, evidence.data.X.astype(np.float64, copy=False)
        self.labels, self.firm = evidence.given.labels, False
        self.smoothnesses = SMOOTHNESSES[:2] if self.labels else SMOOTHNESSES
        self.spread, self.local, self.centre = spread, local, centre
        self.extent = np.where(np.isfinite(self.spread), self.spread, 0)
        self.effort = min(1, _WIDE / self.X.shape[1]) ** 0.5
        # Labels are far from Gaussian, and their columns say much the same.
        self.nat = 2.0 * evidence.data.Y.shape[1] if self.labels else 1.0

    def run(self) -> Learned:
        if not (self.extent.any() and self.evidence.data.Y.any()):  # there is no shape to learn
            objective = self.evidence.exact(_EXACT_SEARCH)
            start = objective.guess(Part(self.spread, 2.5).kernel(), _LEVELS[1])
            return self.evidence.concluded(objective, objective.climb(start))
        guess = self._smoothest(first := self._settled(self._freed(self._start())), 0)
        if len(np.unique((grouped := self.evidence.regrouped(self.cheap, guess)).levels)) > 1:
            guess = self._smoothest(self._free(self.cheap, grouped), 0)
        if guess is not first:
            guess = self._settled(self._free(self.cheap, guess))
        if len(self.X) >= _FEWEST_FOR_TWO and not self.labels:
            guess = self._with_second_scale(guess)
        if len(np.unique(guess.levels)) > 1:
            guess = self.evidence.regrouped(self.cheap, guess)
        guess = self._without_rounding(self._free(self.full, self._unstuck(guess)))
        for index in range(len(parts_of(guess.kernel))):
            guess = self._pruned(guess, index)
        return self.evidence.concluded(self.full, guess)

    def _measure(self, lengths: Array) -> None:
        """Make the likelihoods, with the neighbours under these length scales."""
        self.metric = lengths
        if len(self.X) <= _EXACT_SEARCH:
            self.cheap = self.full = self.evidence.exact()
            return
        sizes = [int(min(2 * self.effort, 1) * size) for size in (_SEARCH_TERMS, MOST_TERMS)]
        self.cheap, self.full = self.evidence.by_neighbours(euclidean(self.X, lengths), *sizes)
        if self.labels:
            self.full = self.cheap
        elif len(self.X) <= _EXACT_FINISH:
            self.full = self.evidence.exact()

    def _stale(self, lengths: Array) -> bool:
        """Whether the features' shares of the squared distances have changed threefold or so."""
        old, new = (np.square(self.extent / scales) for scales in (self.metric, lengths))
        old, new = (shares / shares.sum() + 1 / len(self.X) for shares in (old, new))
        change = np.average(np.log(old / new) ** 2, weights=np.sqrt(old + new))
        return len(self.X) > _EXACT_SEARCH and change > 1

    def _start(self) -> Guess:
        """The best of length scales from the nearest neighbours' distance to the whole range."""
        varying = np.isfinite(self.spread)
        ratios = self.local[varying] / self.spread[varying]
        clustered = ratios.min() < 0.05 * ratios.max()
        nu = self.smoothnesses[(len(self.smoothnesses) - 1) // 2]
        found = []
        for spread in [self.spread, self.local][: 1 + clustered]:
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
        features = np.count_nonzero(self.extent)
        if not self.labels and _TERMS_PER_FEATURE * features <= self.cheap.terms.count:
            return self._free(self.cheap, start)
        self.firm = True
        firm = self._free(self.cheap, start)
        self.firm = False
        loose = self._free(self.cheap, firm)
        cost = self._prior(loose.kernel)(np.log(loose.kernel.parameters()))[0]
        self.firm = loose.loss + 2 * cost > firm.loss - EVIDENT * self.nat
        return firm if self.firm else loose

    def _prior(self, kernel: Kernel) -> Prior:
        return Prior(kernel, self.spread, self.firm, self.nat)

    def _free(self, objective: Objective, guess: Guess) -> Guess:
        """A climb in all parameters."""
        count = len(guess.kernel.parameters())
        tolerance = 3e-4 * objective.terms.count * self.nat * (4 if self.firm else 1)
        steps = max(int(80 * self.effort), 10)
        return objective.climb(guess, np.eye(count), tolerance, steps, self._prior(guess.kernel))

    def _settled(self, guess: Guess) -> Guess:
        """Searches for neighbours and climbs by turns, as each changes what the other finds."""
        for _ in range(3):
            with np.errstate(divide="ignore"):
                inverses = [part.weight / part.lengths**2 for part in parts_of(guess.kernel)]
                lengths = np.sum(inverses, axis=0) ** -0.5
            if not self._stale(lengths):
                break
            self._measure(lengths)
            guess = self._free(self.cheap, guess)
        return guess

    def _tried(self, parts: list[Part], levels: Array) -> Guess:
        """A short climb from these parts."""
        start = self.cheap.guess(kernel := kernel_of(parts), levels)
        if start.loss == np.inf:
            return start
        return self.cheap.climb(start, together(kernel), 0.5 * self.nat, 20)

    def _smoothest(self, guess: Guess, index: int) -> Guess:
        """Walk the smoothness of one part up, or else down, for as long as that gains."""
        for step in (1, -1):
            before = guess
            while True:
                parts = parts_of(guess.kernel)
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

    def _without_rounding(self, guess: Guess) -> Guess:
        """Without each feature that may hold only rounding, unless it clearly matters."""
        size = np.abs(self.centre)
        for k in np.flatnonzero(self.spread < np.maximum(_ROUNDING * size, _ROUNDING**3))[:_WIDE]:
            kept = np.arange(len(size)) != k
            parts = [
                replace(p, lengths=np.where(kept, p.lengths, np.inf))
                for p in parts_of(guess.kernel)
            ]
            trial = self.full.guess(kernel_of(parts), guess.levels)
            if trial.loss < guess.loss + 5 * EVIDENT * self.nat:
                guess = trial
        return guess

    def _pruned(self, guess: Guess, index: int) -> Guess:
        """Without a part's least relevant features, as many as the likelihood does not miss.

        Otherwise one that varied by next to nothing in training could sway predictions.
        """
        parts = parts_of(guess.kernel)
        part = parts[index]
        order = np.argsort(self.extent / part.lengths, kind="stable")
        low, high, best = int(np.isinf(part.lengths).sum()), len(order), guess
        while high - low > 1:
            middle = (low + high) // 2
            lengths = part.lengths.copy()
            lengths[order[:middle]] = np.inf
            parts[index] = replace(part, lengths=lengths)
            trial = self.full.guess(kernel_of(parts), guess.levels)
            if trial.loss < guess.loss + EVIDENT * (-self.nat * middle if self.firm else 1):
                low, best = middle, trial
            else:
                high = middle
        return best

    def _with_second_scale(self, guess: Guess) -> Guess:
        """`guess` with a longer or a shorter part added, if the data show one."""
        (part,) = parts_of(guess.kernel)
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
        # One close pair that agrees by chance can gain 5 nats for a part that is only noise.
        if best.loss > guess.loss - 4 * EVIDENT:
            return guess
        best = self._smoothest(self._smoothest(best, 1), 0)
        return self._settled(self._free(self.cheap, best))


def _loss(guess: Guess) -> float:
    return guess.loss
