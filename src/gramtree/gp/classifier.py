"""Classification by Gaussian-process regression on targets of ±1."""

import os
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from gramtree.gp import subset
from gramtree.gp.calibration import Probes, fit_temperature, per_class
from gramtree.gp.estimator import ARRAYS, TOL, GaussianProcess, tiny_shift
from gramtree.gp.posterior import Posterior, new_solver, solve_with_enough_noise
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.matrix import KernelMatrix
from gramtree.runtime.checks import Array
from gramtree.solvers.solver import Solver

_JUDGED = 256  # inputs outside the subset whose scores calibrate the probabilities
_TRIAL_TOL = 1e-3  # of the solves that only judge the subset's size


class GPClassifier(ClassifierMixin, GaussianProcess):
    """One Gaussian process for each class, fitted to +1 for that class and −1 for the others.

    Args:
        kernel: by default a convolutional network for images, and a Matérn ½ for vectors.
        noise: a variance, or one for each training input. By default it is tiny.
        approximate: condition on the hard inputs only, which takes far fewer kernel entries.
        optimize, zca, flip: as in `GPRegressor`.
        tol, method, memory, store, device, client, seed: as in `solve`.

    Attributes:
        classes_, kernel_, noise_: as found, given or learned.
        support_: the rows of X that the model is conditioned on.
        temperature_: what scores are divided by, before the softmax gives probabilities.
        method_, iterations_, residual_, entries_: what the solve did.
    """

    _SMOOTHNESS = 0.5
    _SAVED = (*GaussianProcess._SAVED, "classes_", "temperature_", "support_")

    def __init__(
        self,
        kernel: Kernel | None = None,
        noise: Any = None,
        approximate: bool = False,
        *,
        optimize: bool = False,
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
        self.optimize, self.zca, self.flip = optimize, zca, flip
        self.tol, self.method, self.memory, self.store, self.seed = tol, method, memory, store, seed
        self.device, self.client = device, client

    def fit(self, X: Any, y: Any) -> Self:
        """X is (n, features) or (n, channels, height, width); y holds n labels of any one type."""
        X, y = validate_data(self, X, y, **ARRAYS)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y holds one class, {classes[0]}; a classifier needs at least two")
        Y = np.where(codes[:, None] == np.arange(len(classes)), 1.0, -1.0)
        kernel, data = self._observe(X, Y[:, 1:] if len(classes) == 2 else Y)
        data = data.merged()
        self.classes_, self.amplitude_ = classes, 1.0
        if self.optimize:
            kernel, self.amplitude_, _ = self._learn(kernel, data, None, tiny_noise=True)
        diagonal = kernel.paired(data.X, None, data.X.dtype)
        if data.noise is None:
            shift = np.full(len(data.X), tiny_shift(diagonal))
        else:
            shift = data.noise / self.amplitude_
        if self.approximate and len(data.X) > subset.FEWEST_ROWS:
            rows, solver, entries = self._choose(kernel, data, shift)
        else:
            rows, solver, entries = np.arange(len(data.X)), self._solver(kernel, data, shift), None
        used = data if entries is None else data[rows]
        probes = Probes.scatter(used.origin, (diagonal + shift)[rows], self._rng())
        posterior, solved = self._condition(kernel, used, solver, probes.B)
        posterior.solver = None
        scores = probes.left_out_scores(used.Y, posterior.weights, solved)
        aside = self._rng().permutation(np.setdiff1d(np.arange(len(data.X)), rows))[:_JUDGED]
        self.temperature_ = _temperature(posterior, data, rows[probes.rows], scores, aside)
        if entries is not None:
            self.entries_ = entries + len(aside) * len(rows)
        self.support_ = np.unique(used.origin)
        self.noise_ = float(posterior.shift[0]) if data.noise is None else self.noise
        self._posterior = posterior
        return self

    def _choose(
        self, kernel: Kernel, data: Observations, shift: Array
    ) -> tuple[Array, Solver, int]:
        """The rows that suffice, a solver that has their entries, and how many were evaluated."""
        given = new_solver(KernelMatrix(kernel, data.X), shift, self._settings())
        order = subset.hardest_first(given, data.Y, self.store is not None, self._rng())
        ordered, Y = self._solver(kernel, data[order], shift[order]), data.Y[order]

        def weights(block: Solver) -> Array:
            return solve_with_enough_noise(block, Y[: block.n], _TRIAL_TOL, data.noise is None)[1].x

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

    def _scores(self, X: Any) -> Array:
        Z = self._inputs(X)
        return per_class(self._posterior.mean(Z))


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
