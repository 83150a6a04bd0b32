"""Kernels of distances and of dot products, with the formulas of scikit-learn's."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramtree.kernels.arithmetic import DotProduct
from gramtree.kernels.base import Kernel
from gramtree.kernels.evaluation import DOUBLE, Gradients
from gramtree.kernels.fused import Fused
from gramtree.kernels.profiles import MaternProfile, Part, PeriodicProfile, Profile, RationalProfile
from gramtree.runtime.checks import Array, real_number
from gramtree.runtime.devices import moved, namespace


class Stationary(Kernel):
    """A function of r = ‖(x − z) / scales‖, in which images count as vectors of their pixels.

    `learned` names the scales, and then the parameter of the shape if there is one.
    """

    def __post_init__(self) -> None:
        name, *others = self.learned
        scales = tuple(
            math.inf if scale == math.inf else real_number(name, scale, positive=True)
            for scale in np.ravel(np.asarray(self._scales, object))
        )
        object.__setattr__(self, name, scales[0] if len(scales) == 1 else scales)
        for name in others:
            object.__setattr__(self, name, real_number(name, getattr(self, name), positive=True))

    @property
    def _scales(self) -> Any:
        return getattr(self, self.learned[0])

    @property
    def _shape(self) -> list[float]:
        return [getattr(self, name) for name in self.learned[1:]]

    @property
    @abstractmethod
    def _profile(self) -> Profile: ...

    def inputs(self, name: str, values: Any) -> Array:
        X = super().inputs(name, values)
        scales, features = np.size(self._scales), math.prod(X.shape[1:])
        if scales not in (1, features):
            raise ValueError(
                f"{self.learned[0]} has {scales} values, but {name} has {features} features"
            )
        return X

    def fused(self, features: int, part: Part = "value") -> Fused:
        return _fused(self._profile, part, features, self._scales, *self._shape)

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        if (xp := namespace(X)) is np:
            from gramtree.kernels.cpu.differences import differences  # it loads Numba
        else:
            from gramtree.kernels.cuda.differences import differences

        features, other = math.prod(X.shape[1:]), X if Z is None else Z

        def values(part: Part) -> Array:
            return self.fused(features, part).block(X, Z, DOUBLE)

        sides = X.reshape(len(X), features), other.reshape(len(other), features)
        by_x, by_z, squares = differences(*sides, cotangent * values("by_distance"))
        weights = moved(self.fused(features).weights[0], xp)
        by_x, by_z = 2 * by_x * weights * weights, -2 * by_z * weights * weights
        slopes = None
        if "parameters" in wrt:
            slopes = self._by_logarithms(squares, cotangent, values) / self.parameters()
        return _gradients(X, Z, dtype, wrt, by_x, by_z, slopes)

    def gradient(self, X: Array, rows: Array, cotangent: Array) -> Array:
        from gramtree.kernels.cpu.differences import squares_in_blocks  # it loads Numba

        X = X.reshape(len(X), -1)

        def values(part: Part) -> Array:
            return self.fused(X.shape[1], part).blocks(X, rows, None, DOUBLE)

        squares = squares_in_blocks(X, rows, cotangent, values("by_distance"))
        return self._by_logarithms(squares, cotangent, values)

    def _by_logarithms(
        self, squares: Array, cotangent: Array, values: Callable[[Part], Array]
    ) -> Array:
        """The gradient, from each feature's Σ cotangent·∂k/∂r²·(x − z)²."""
        scales = np.atleast_1d(self._scales)
        by_scales = -2 * squares / scales / scales
        by_scales = by_scales.sum(keepdims=True) if len(scales) == 1 else by_scales
        by_shape = [float(np.vdot(cotangent, values("by_shape"))) for _ in self._shape]
        return np.append(by_scales[scales < math.inf], by_shape)


@functools.lru_cache(maxsize=64)
def _fused(profile: Profile, part: Part, features: int, scales: Any, *shape: float) -> Fused:
    lengths = np.ones(features) * scales
    with np.errstate(over="ignore"):
        weights = np.vstack([1 / lengths, *(np.full(features, value) for value in shape)])

    def reach(level: float) -> Array | None:
        radius = profile.radius(level)
        return None if radius is None else radius * lengths

    return Fused(replace(profile, part=part), weights, 1.0, reach)


def _gradients(
    X: Array,
    Z: Array | None,
    dtype: np.dtype[Any],
    wrt: frozenset[str],
    by_x: Array,
    by_z: Array,
    slopes: Array | None,
) -> Gradients:
    by_x = by_x + by_z if Z is None else by_x
    return Gradients(
        by_x.reshape(X.shape).astype(dtype) if "X" in wrt else None,
        by_z.reshape(Z.shape).astype(dtype) if "Z" in wrt and Z is not None else None,
        slopes if "parameters" in wrt else None,
    )


@dataclass(frozen=True)
class Gaussian(Stationary):
    """exp(−r²/2) with r = ‖(x − z) / lengthscale‖, which scikit-learn calls RBF.

    Args:
        lengthscale: one positive number, or one for each feature. `inf` ignores a feature.

    Example:
        >>> Gaussian(2.0)([[0.0], [2.0]]).round(2).tolist()
        [[1.0, 0.61], [0.61, 1.0]]
    """

    lengthscale: float | Sequence[float] = 1.0
    learned = ("lengthscale",)

    @property
    def _profile(self) -> Profile:
        return MaternProfile(math.inf)


@dataclass(frozen=True)
class Matern(Stationary):
    """With s = √(2·nu)·r: exp(−s) at `nu` 0.5, times 1 + s at 1.5, times 1 + s + s²/3 at 2.5.

    Args:
        lengthscale: as in `Gaussian`, where r is defined.
        nu: the smoothness. Any value but those three raises ValueError.

    Example:
        >>> Matern(2.0, nu=0.5)([[0.0], [2.0]]).round(2).tolist()
        [[1.0, 0.37], [0.37, 1.0]]
    """

    lengthscale: float | Sequence[float] = 1.0
    nu: float = 1.5
    learned = ("lengthscale",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}; Gaussian is its limit")
        object.__setattr__(self, "nu", float(self.nu))

    @property
    def _profile(self) -> Profile:
        return MaternProfile(self.nu)


@dataclass(frozen=True)
class RationalQuadratic(Stationary):
    """(1 + r²/(2·alpha))^−alpha: a mixture of Gaussians of many length scales.

    Args:
        lengthscale: as in `Gaussian`, where r is defined.
        alpha: positive. The larger it is, the nearer the kernel comes to the Gaussian.

    Example:
        >>> RationalQuadratic(2.0, alpha=0.5)([[0.0], [2.0]]).round(2).tolist()
        [[1.0, 0.71], [0.71, 1.0]]
    """

    lengthscale: float | Sequence[float] = 1.0
    alpha: float = 1.0
    learned = ("lengthscale", "alpha")

    @property
    def _profile(self) -> Profile:
        return RationalProfile()


@dataclass(frozen=True)
class Periodic(Stationary):
    """exp(−2·sin²(πr)/lengthscale²) with r = ‖(x − z) / period‖: scikit-learn's ExpSineSquared.

    It is positive semi-definite along one feature only. For inputs with several, give the others
    an infinite period, and multiply such kernels to repeat along more than one.

    Args:
        period: one positive number, or one for each feature.
        lengthscale: positive. The smaller it is, the more detail a period holds.

    Example:
        >>> Periodic(period=[7.0, float("inf")])([[0.0, 1.0], [14.0, 5.0]]).tolist()
        [[1.0, 1.0], [1.0, 1.0]]
    """

    period: float | Sequence[float] = 1.0
    lengthscale: float = 1.0
    learned = ("period", "lengthscale")

    @property
    def _profile(self) -> Profile:
        return PeriodicProfile()


@dataclass(frozen=True)
class Linear(Kernel):
    """The dot product x·z. `Linear() + 1` adds an intercept.

    Example:
        >>> Linear()([[1.0, 2.0], [3.0, 0.0]]).tolist()
        [[5.0, 3.0], [3.0, 9.0]]
    """

    def fused(self, features: int) -> Fused:
        return Fused(DotProduct(), np.zeros((1, features)))

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        by_x = np.tensordot(cotangent, X if Z is None else Z, 1)
        return _gradients(X, Z, dtype, wrt, by_x, np.tensordot(cotangent.T, X, 1), np.zeros(0))
