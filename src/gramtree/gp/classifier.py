"""Classification by Gaussian-process regression on targets of ±1."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from gramtree.gp import foreign, subset
from gramtree.gp.calibration import Probes, fit_temperature, needed_noise, per_class
from gramtree.gp.estimator import TOL, GaussianProcess, mean_diagonal, tiny_shift
from gramtree.gp.learning import Evidence, Learned, learn
from gramtree.gp.mirrors import Folding, mirror_partners
from gramtree.gp.objective import Given
from gramtree.gp.posterior import Posterior, new_solver, solve_with_enough_noise
from gramtree.gp.structure import learn_default
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.matrices.store import stored_identity
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import check_device, moved, on_device
from gramtree.solvers.solver import Solution, Solver

_JUDGED = 256  # inputs outside the subset whose scores calibrate the probabilities
_SAMPLE = 200, 1400  # the fewest and the most inputs on which a network's noise is chosen
_TRIAL_TOL = 1e-3  # of the solves that only judge the subset's size


class GPClassifier(ClassifierMixin, GaussianProcess):
    """One Gaussian process for each class, fitted to +1 for that class and −1 for the others.

    Args:
        kernel: as in `GPRegressor`. By default it is a convolutional network for images, and for
            vectors a Matérn kernel whose length scales are learned.
        noise: a variance, or one for each training input. By default it is learned.
        ridge: instead of `noise`, its ratio to the kernel's mean diagonal.
        dtype: that of the kernel's entries, "float32" or "float64". By default it is float32 for
            networks, whatever the inputs' type.
        approximate: condition on the hard inputs only, which takes far fewer kernel entries.
        optimize, zca, flip: as in `GPRegressor`.
        tol, method, memory, store, device, client, seed: as in `solve`.

    Attributes:
        classes_, kernel_: as found, given or learned.
        noise_: as given, or else what was added to the kernel's diagonal.
        amplitude_: the factor on the kernel, and on a noise that was not given, in the likelihood.
        support_: the rows of X that the model is conditioned on.
        temperature_: what scores are divided by, before the softmax gives probabilities.
        method_, iterations_, residual_, entries_: what the solve did.

    Example:
        >>> model = GPClassifier().fit([[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"])
        >>> model.predict([[0.5], [7.0]]).tolist()
        ['low', 'high']
    """

    _SAVED = (*GaussianProcess._SAVED, "classes_", "temperature_", "support_")
    _folded = False  # whether each image and its mirror image were solved for as one row

    def __init__(
        self,
        kernel: Any = None,
        noise: Any = None,
        approximate: bool = False,
        *,
        ridge: float | None = None,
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
        self.kernel, self.noise, self.approximate = kernel, noise, approximate
        self.ridge, self.optimize, self.dtype = ridge, optimize, dtype
        self.zca, self.flip = zca, flip
        self.tol, self.method, self.memory, self.store, self.seed = tol, method, memory, store, seed
        self.device, self.client = device, client

    def fit(self, X: Any, y: Any) -> Self:
        """X is (n, features) or (n, channels, height, width); y holds n labels of any one type."""
        X, y = self._validated(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y holds one class, {classes[0]}; a classifier needs at least two")
        Y = np.where(codes[:, None] == np.arange(len(classes)), 1.0, -1.0)
        start, given = self._observe(X, Y[:, 1:] if len(classes) == 2 else Y, single=True)
        model, data, shift = self._learn(start, given, X.dtype)
        partners = None
        # A store that has a row for each mirror image too can only be resumed that way.
        if self.flip and stored_identity(self.store).get("n") != len(data.X):
            partners = mirror_partners(model.kernel, given)
        self._folded = partners is not None
        system = Folding(model.kernel, data, shift, partners)
        posterior, solution, rows = self._solve(system, given.noise is None and self.ridge is None)
        posterior, used = system.unfolded(posterior, rows)
        self._record(used, np.zeros(data.Y.shape[1], int), [(posterior, solution)])
        self.classes_, self.support_ = classes, np.unique(used.origin)
        if given.noise is None:
            self.noise_: Any = float(posterior.shift.max())
            self.amplitude_ = float(self._misfit.mean()) / len(used.X) or 1.0
        else:
            self.noise_ = given.noise[: len(X)] if np.ndim(self.noise) else float(given.noise[0])
            self.amplitude_ = model.amplitude
        return self

    def _solve(self, system: Folding, learned: bool) -> tuple[Posterior, Solution, Array]:
        """The posterior of the rows that are needed, and those rows. It also calibrates."""
        kernel, data, shift = system.kernel, system.data, system.shift
        diagonal = kernel.paired(data.X, None, data.X.dtype)
        if self.approximate and len(data.X) > subset.FEWEST_ROWS:
            # A store is known by the rows' order, so that must not depend on a learned noise.
            ordering = np.full(len(shift), tiny_shift(diagonal)) if learned else shift
            rows, solver, entries = self._choose(kernel, data, shift, ordering)
        else:
            rows, solver, entries = np.arange(len(data.X)), self._solver(kernel, data, shift), None
        used, targets = data if entries is None else data[rows], data.Y.shape[1]
        probes = Probes.scatter(used.origin, (diagonal + shift)[rows], self._rng())
        posterior, solution = self._condition(kernel, used, solver, probes.B)
        if self.store is None or self._readable_store() is not None:
            posterior.solver = None  # its tiles would hold much memory, and are seldom needed again
        scores = probes.left_out_scores(used.Y, posterior.weights, solution.x[:, targets:])
        aside = self._rng().permutation(np.setdiff1d(np.arange(len(data.X)), rows))[:_JUDGED]
        self.temperature_ = _temperature(posterior, data, rows[probes.rows], scores, aside)
        entries = solution.entries if entries is None else entries + len(aside) * len(rows)
        return posterior, replace(solution, entries=entries * (1 + self._folded)), rows

    def _learn(
        self, kernel: Kernel | None, data: Observations, rounding: np.dtype[Any]
    ) -> tuple[Learned, Observations, Array]:
        """The model, one observation for each distinct input, and the shift of each."""
        ridge, merged = self._ridge(), data.merged()
        unknown = data.noise is None and ridge is None
        # In a table, inputs recur by chance, and how often their labels differ shows the noise.
        replicates = unknown and data.X.ndim == 2 and len(merged.X) < len(data.X)
        seen = data.without_copies() if replicates else merged
        evidence = Evidence(seen, Given(None, ridge, labels=True), self._settings().seed)
        if kernel is None:
            model = learn_default(evidence, rounding)
        elif self.optimize or (unknown and not kernel.costly):
            model = learn(kernel, evidence, self.optimize)
        else:
            count = np.clip(len(seen.X) // 6, *_SAMPLE)  # a few percent of the entries
            rows = self._rng().permutation(len(seen.X))[:count]
            # With a client, the device is the workers'.
            device = self._settings().device if self.client is None else "cpu"
            X, Y = on_device(seen.X[rows], check_device(device)), seen.Y[rows]
            shift = needed_noise(moved(kernel.block(X, None, X.dtype)), Y) if unknown else 0.0
            model = Learned(kernel, 1.0, np.array([shift]))
        model = replace(model, kernel=foreign.native(model.kernel))
        if merged.noise is not None:
            return model, merged, merged.noise / model.amplitude
        diagonal = model.kernel.paired(merged.X, None, merged.X.dtype)
        if ridge is not None:
            shift = ridge * mean_diagonal(diagonal)
            weighted = replace(data, noise=np.full(len(data.X), shift)).merged()
        else:
            weighted = replace(seen, noise=np.full(len(seen.X), model.shifts[0])).merged()
        least = tiny_shift(diagonal) if unknown else 0.0
        return model, replace(weighted, noise=None), np.maximum(np.asarray(weighted.noise), least)

    def _choose(
        self, kernel: Kernel, data: Observations, shift: Array, ordering: Array
    ) -> tuple[Array, Solver, int]:
        """The rows that suffice, a solver that has their entries, and how many were evaluated."""
        given = new_solver(KernelMatrix(kernel, data.X), ordering, self._settings())
        order = subset.hardest_first(given, data.Y, self.store is not None, self._rng())
        ordered, Y = self._solver(kernel, data[order], shift[order]), data.Y[order]

        free = data.noise is None and self.ridge is None

        def weights(block: Solver) -> Array:
            return solve_with_enough_noise(block, Y[: block.n], _TRIAL_TOL, free)[1].x

        block = subset.enough_rows(ordered, Y, weights)
        return order[: block.n], block, given.entries + ordered.entries

    def decision_function(self, X: Any) -> Array:
        """The posterior mean of the ±1 targets: (m, classes), or (m,) for the second of two."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """(m, classes): the softmax of the scores, calibrated on the training set."""
        return softmax(self._scores(X) / self.temperature_, axis=1)

    def leave_one_out(self) -> Array:
        """For each training row, its `decision_function` given all the other rows.

        Equal inputs, and a row's mirror image, are left out with it. Raises ValueError if
        `approximate` has dropped some rows.
        """
        if ((rows := self._fitted_rows()) < 0).any():
            raise ValueError(
                "leave_one_out needs all the training rows, and approximate=True kept only some"
            )
        scores = self._from_each(lambda posterior: posterior.left_out(rows))[0][0]
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def _readable_store(self) -> str | os.PathLike[str] | None:
        """That of `approximate` holds other rows, and that of mirror images other entries."""
        return None if self.approximate or self._folded else self.store

    def _scores(self, X: Any) -> Array:
        return per_class(self._means(self._inputs(X)))


def _temperature(
    posterior: Posterior, data: Observations, probed: Array, scores: Array, aside: Array
) -> float:
    """From the left-out `scores` of the rows `probed`, and a sample of the rows set `aside`.

    Each score stands for its share of the inputs used, or of the others.
    """
    used = len(posterior.X)
    counts = np.full(len(probed), used / len(probed))
    if len(aside):
        scores = np.vstack([scores, posterior.mean(data.X[aside])])
        counts = np.append(counts, np.full(len(aside), (len(data.X) - used) / len(aside)))
    return fit_temperature(scores, data.Y[np.append(probed, aside)], counts)
