"""Training on images and their mirror images at the cost of half the rows.

If mirroring both images leaves the kernel unchanged, an image and its mirror image get equal
weights. The pair then acts as one row of the kernel (k(x, z) + k(x, mirror z))/2 with half the
noise. That takes twice the entries of a fit without mirror images, instead of four times.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramtree.gp.posterior import Posterior
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import namespace
from gramtree.runtime.threads import spans

_STRIP = 64  # rows of a symmetric block that are evaluated at a time, up to the diagonal


@dataclass(frozen=True)
class Mirrored(Kernel):
    """(k(x, z) + k(x, mirror z))/2."""

    kernel: Kernel

    @property
    def costly(self) -> bool:
        return self.kernel.costly

    @property
    def storable(self) -> bool:
        return self.kernel.storable

    def block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        values = self.kernel.block(X, Z, dtype)
        if Z is not None:
            return (values + self.kernel.block(X, Z[..., ::-1], dtype)) / 2
        xp = namespace(X)
        lower = xp.zeros(values.shape, dtype)
        for rows in spans(len(X), _STRIP if xp is np else len(X) + 1):
            lower[rows, : rows.stop] = self.kernel.block(X[rows], X[: rows.stop, ..., ::-1], dtype)
        return (values + (xp.tril(lower) + xp.tril(lower, -1).T)) / 2

    def paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        mirrored = self.kernel.paired(X, (X if Z is None else Z)[..., ::-1], dtype)
        return (self.kernel.paired(X, Z, dtype) + mirrored) / 2


class Folding:
    """The system of one row for each pair of mirror images, and the way back from its solution.

    Attributes:
        kernel, data, shift: those of the smaller system.
        counts: how many observations each of its rows stands for.
    """

    def __init__(
        self, kernel: Kernel, data: Observations, shift: Array, partners: Array | None
    ) -> None:
        """Without `partners`, each observation stands for itself."""
        self._kernel, self._data, own = kernel, data, np.arange(len(data.X))
        self._partners = own if partners is None else partners
        self._rows = np.flatnonzero(own <= self._partners)
        self.counts = 1 + (self._partners != own)[self._rows]
        self.kernel = kernel if partners is None else Mirrored(kernel)
        self.data = data if partners is None else data[self._rows]
        self.shift = shift[self._rows] / self.counts

    def unfolded(self, posterior: Posterior, rows: Array) -> tuple[Posterior, Observations]:
        """That of both images of each pair, from the posterior of these rows of the system."""
        if self.kernel is self._kernel:
            return posterior, self._data if posterior.X is self._data.X else self._data[rows]
        counts = self.counts[rows]
        paired = np.flatnonzero(counts == 2)
        chosen = np.append(self._rows[rows], self._partners[self._rows[rows[paired]]])
        whole = np.array_equal(chosen, np.arange(len(self._data.X)))
        data = self._data if whole else self._data[chosen]
        each = np.append(np.arange(len(rows)), paired)
        shift, weights = posterior.shift * counts, posterior.weights / counts[:, None]
        return Posterior(self._kernel, data.X, shift[each], weights[each], posterior.settings), data


def mirror_partners(kernel: Kernel, flipped: Observations) -> Array | None:
    """For each of `flipped.merged()`, the number of its mirror image, if `kernel` can be folded.

    `flipped` holds images and then their mirror images. Whether a network treats left and right
    alike depends on its strides, its padding and the images' width, so it is tried on random ones.
    """
    X, double = flipped.X, np.dtype(np.float64)
    trial = np.random.default_rng(0).normal(0, X[0].std() or 1, (3, *X.shape[1:]))
    values, mirrored = (kernel.block(images, None, double) for images in (trial, trial[..., ::-1]))
    if np.abs(values - mirrored).max() > 1e-12 * np.abs(values).max():
        return None
    group = replace(flipped, rows=np.arange(len(X))).merged().rows
    opposite = np.roll(group, len(X) // 2)
    partners = np.empty(group.max() + 1, np.intp)
    partners[group] = opposite
    return partners if np.array_equal(partners[group], opposite) else None
