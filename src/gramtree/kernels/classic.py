"""Stationary kernels, with the conventions of scikit-learn's RBF and Matern."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.kernels.arithmetic import N, Total, decay
from gramtree.kernels.base import Kernel
from gramtree.kernels.cpu.product import fused_product
from gramtree.kernels.formulas import pairwise_for
from gramtree.runtime.checks import Array, real_number
from gramtree.runtime.devices import namespace

_FAR = 1e6  # a squared distance at which every profile is 0


@dataclass(frozen=True)
class _Profile:
    """The Matérn function of the scaled distance. At infinite `nu` it is the Gaussian."""

    nu: float

    def term(self, x: N, z: N, weight: Callable[[], N]) -> N:
        # Scaling after subtracting keeps the digits of points far from the origin.
        difference = (x - z) * weight()
        return difference * difference

    def value(self, total: Total[N], constant: Callable[[int], N]) -> N:
        return self.finish(total(self.term, 0))

    def finish(self, total: N) -> N:
        if self.nu == math.inf:
            return decay(-0.5 * total)
        s = total.if_below(_FAR, total, _FAR).sqrt() * -math.sqrt(2 * self.nu)
        if self.nu == 0.5:
            return decay(s)
        return decay(s) * (1 - s if self.nu == 1.5 else (s * (1 / 3) - 1) * s + 1)

    def radius(self, level: float) -> float:
        """A scaled distance beyond which the profile is below `level`, itself below 1e-3."""
        s = -math.log(level)
        if self.nu == math.inf:
            return math.sqrt(2 * s)
        return (s + (self.nu - 0.5) * math.log(1 + 2 * s)) / math.sqrt(2 * self.nu)


@dataclass(frozen=True)
class Stationary(Kernel):
    """A function of r = ‖(x − z) / lengthscale‖, with one length scale or one per feature.

    Images count as vectors of their pixels.
    """

    lengthscale: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        scales = np.ravel(np.asarray(self.lengthscale, object))
        checked = tuple(real_number("lengthscale", scale, positive=True) for scale in scales)
        object.__setattr__(self, "lengthscale", checked[0] if len(checked) == 1 else checked)

    @property
    def _profile(self) -> _Profile:
        return _Profile(math.inf)

    def inputs(self, name: str, values: Any) -> Array:
        X = super().inputs(name, values)
        scales, features = np.size(self.lengthscale), math.prod(X.shape[1:])
        if scales not in (1, features):
            raise ValueError(f"lengthscale has {scales} values, but {name} has {features} features")
        return X

    def block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        return pairwise_for(X, self._profile, dtype).block(*self._operands(X, Z, dtype))

    def paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        if Z is None:
            return namespace(X).ones(len(X), dtype)
        return pairwise_for(X, self._profile, dtype).paired(*self._operands(X, Z, dtype))

    def blocks(self, X: Array, rows: Array, cols: Array | None, dtype: np.dtype[Any]) -> Array:
        X, _, weights = self._operands(X, None, dtype)
        return pairwise_for(X, self._profile, dtype).blocks(X, rows, cols, weights)

    def _product(self, X: Array, Z: Array | None, W: Array, dtype: np.dtype[Any]) -> Array:
        if self.device != "cpu":
            return super()._product(X, Z, W, dtype)
        X, other, weights = self._operands(X, Z, dtype)

        def reach(level: float) -> Array:
            return self._profile.radius(level) * (np.ones(X.shape[1]) * self.lengthscale)

        Z = None if Z is None else other
        return fused_product(self._profile, dtype, X, Z, W, weights, reach)

    def _operands(
        self, X: Array, Z: Array | None, dtype: np.dtype[Any]
    ) -> tuple[Array, Array, Array]:
        features = math.prod(X.shape[1:])
        weights = _weights(self.lengthscale, features, dtype)
        Z = X if Z is None else Z
        return X.reshape(len(X), features), Z.reshape(len(Z), features), weights


@functools.lru_cache(maxsize=16)
def _weights(lengthscale: Any, features: int, dtype: np.dtype[Any]) -> Array:
    return np.minimum(np.full(features, 1.0) / lengthscale, np.finfo(dtype).max).astype(dtype)


@dataclass(frozen=True)
class Gaussian(Stationary):
    """exp(−r²/2)."""


@dataclass(frozen=True)
class Matern(Stationary):
    """With s = √(2·nu)·r: exp(−s) at `nu` 0.5, times 1 + s at 1.5, times 1 + s + s²/3 at 2.5."""

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}; Gaussian is its limit")
        object.__setattr__(self, "nu", float(self.nu))

    @property
    def _profile(self) -> _Profile:
        return _Profile(self.nu)
