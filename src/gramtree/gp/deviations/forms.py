"""Families of quadratic forms q = bᵀ·A⁻¹·b with A = K + shift, and what rounding does to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramtree.backends.base import Cross
from gramtree.kernels.base import Kernel
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import moved, namespace

# A variance may be off by this share through approximation, and by as much through rounding. So
# its square root is within the same share.
ACCURACY = 0.01


class Forms(ABC):
    """One vector b for each of the `points`. `which` selects some of them.

    Attributes:
        prior: what q is subtracted from, if anything.
    """

    points: Array
    prior: Array

    def __len__(self) -> int:
        return len(self.points)

    @abstractmethod
    def columns(self, which: Array) -> Array:
        """The vectors, as (n, len(which)) on the back end's device."""

    @abstractmethod
    def rows(self, rows: Array, which: Array) -> Array:
        """Some of their rows, on the host."""

    @abstractmethod
    def product(self, W: Array) -> Array:
        """bᵀ·W for every b."""

    def own_rows(self, which: Array) -> Array:
        """Rows that no neighbourhood of these points may lack."""
        return which[:0]

    def size(self, q: Array, which: Array) -> Array:
        """The number whose relative accuracy matters. It is at least Σ shift·(A⁻¹·b)²."""
        return np.abs(self.prior[which] - q)


class Variances(Forms):
    """b = K(X, z), for which k(z, z) − q is the posterior variance.

    Attributes:
        means: bᵀ·weights, filled in as the vectors are evaluated, since entries may be costly.
    """

    def __init__(self, kernel: Kernel, X: Array, cross: Cross, Z: Array, weights: Array) -> None:
        self._kernel, self._X, self._cross, self._weights = kernel, X, cross, weights
        self.points, self.prior = Z, cross.diagonal(Z)
        self.means = np.empty((len(Z), weights.shape[1]))

    def columns(self, which: Array) -> Array:
        B = self._cross.block(self.points[which])
        self.means[which] = moved(B.T @ moved(self._weights, namespace(B)))
        return B

    def rows(self, rows: Array, which: Array) -> Array:
        block = self._kernel.block(self._X[rows], self.points[which], self._X.dtype)
        return block.astype(np.float64, copy=False)

    def product(self, W: Array) -> Array:
        both = self._cross.product(self.points, np.hstack([W, self._weights]))
        self.means[:] = both[:, W.shape[1] :]
        return both[:, : W.shape[1]]


class Precisions(Forms):
    """b = a row's unit vector, for which 1/q is its observation's variance given the others."""

    def __init__(self, X: Array, rows: Array) -> None:
        self._n, self._rows = len(X), rows
        self.points, self.prior = X[rows], np.zeros(len(rows))

    def columns(self, which: Array) -> Array:
        return self.rows(np.arange(self._n), which)

    def rows(self, rows: Array, which: Array) -> Array:
        return (rows[:, None] == self._rows[which]).astype(np.float64)

    def product(self, W: Array) -> Array:
        return W[self._rows]

    def own_rows(self, which: Array) -> Array:
        return self._rows[which]


@dataclass(frozen=True)
class Rounding:
    """If each entry is off by `unit`·√(AᵢᵢAⱼⱼ), independently, q is off by about `error`."""

    unit: float
    diagonal: Array
    shift: Array

    def error(
        self,
        forms: Forms,
        which: Array,
        q: Array,
        weights: Callable[[Array], Array],
        rows: Array | slice = slice(None),
    ) -> Array:
        """`weights(mask)` gives A⁻¹·b at `rows`, and is only called where a bound on it fails."""
        error = self.bound(forms, which, q, rows)
        if (doubtful := ~(error < ACCURACY * forms.size(q, which))).any():
            error[doubtful] = self.of(forms.prior[which][doubtful], moved(weights(doubtful)), rows)
        return error

    def bound(
        self, forms: Forms, which: Array, q: Array, rows: Array | slice = slice(None)
    ) -> Array:
        """The error if A⁻¹·b is as long as the shift allows."""
        least = max(np.min(self.shift[rows] / self.diagonal[rows]), self.unit)
        lengths = np.sqrt(forms.size(q, which) / least)
        return self.unit * (np.sqrt(np.abs(forms.prior[which])) + lengths) ** 2

    def of(self, prior: Array, W: Array, rows: Array | slice = slice(None)) -> Array:
        """The error of prior − bᵀ·w, for columns w = A⁻¹·b that are 0 but at `rows`."""
        lengths = np.sqrt(self.diagonal[rows] @ np.square(W))
        return self.unit * (np.sqrt(np.abs(prior)) + lengths) ** 2
