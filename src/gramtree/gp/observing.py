"""From the caller's arguments and data to observations, as the kernel sees them."""

import os
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from gramtree.gp import foreign, times
from gramtree.gp.defaults import checked_dtype, default_kernel, in_working_precision
from gramtree.gp.images import Whitening, channels_first, with_mirror_images
from gramtree.gp.training import Observations, noise_variances
from gramtree.kernels.base import Kernel
from gramtree.matrices.store import stored_identity
from gramtree.runtime.checks import Array, real_array, real_number, refuse_masks
from gramtree.runtime.devices import on_gpu

_ARRAYS: dict[str, Any] = {"allow_nd": True, "dtype": [np.float64, np.float32]}


class Observing(BaseEstimator):
    """The part of an estimator that checks and transforms its inputs."""

    kernel: Any
    noise: Any
    ridge: float | None
    dtype: Any
    optimize: bool
    zca: float | None
    flip: bool
    store: str | os.PathLike[str] | None
    _given_on_gpu = False

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _validated(self, X: Any, y: Any, **checks: Any) -> tuple[Array, Array]:
        """The training data as arrays. The switches among the arguments are checked too."""
        for name in [name for name in vars(self) if name.endswith("_") or name == "_posteriors"]:
            delattr(self, name)  # so that even a fit that fails leaves no mixture of two models
        for name in {"optimize", "flip", "approximate"} & vars(self).keys():
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        refuse_masks(X=X, y=y, noise=self.noise)
        self._given_on_gpu, X, y = on_gpu(X), _on_host("X", X), _on_host("y", y)
        self._times = times.time_types(X)
        return validate_data(self, times.as_numbers(X, self._times), y, **checks, **_ARRAYS)

    def _observe(
        self, X: Array, Y: Array, single: bool = False
    ) -> tuple[Kernel | None, Observations]:
        """The kernel to start from, and the training data as it sees them.

        The kernel is None if it is the default for vectors, which has to be learned whole.
        `single` says whether float32 entries would do for any inputs, as they do to classify.
        """
        self.input_shape_: tuple[int, ...] = X.shape[1:]
        rows, white = np.arange(len(X)), None
        kernel: Kernel | None = None
        if self._precomputed:
            if self.flip or self.zca is not None:
                raise ValueError("flip and zca change inputs, and kernel='precomputed' has none")
            if self.optimize:
                raise ValueError(
                    "optimize learns a kernel's parameters, and 'precomputed' has none"
                )
            kernel, X = foreign.Precomputed(X), rows[:, None].astype(X.dtype)
        elif self.kernel is not None:
            kernel, white = foreign.adopted(self.kernel, self.optimize)
            if white is None and (self.noise is not None or self.ridge is not None):
                raise ValueError("a WhiteKernel would learn the noise; leave out noise and ridge")
        data = Observations(X, Y, self._noise(len(X), white), rows, rows)
        X = self._arranged(X).copy()  # the caller may go on to change theirs
        if self.flip:
            X, data = with_mirror_images(X), data[np.tile(rows, 2)]
        self._whitening: Whitening | None = None
        if self.zca is not None:
            self._whitening = Whitening.fit(X, real_number("zca", self.zca, positive=True))
            X = self._whitening(X)
        if kernel is None and X.ndim > 2:
            kernel = default_kernel(X)
        X = self._in_precision(kernel, X if kernel is None else kernel.inputs("X", X), single)
        copies = np.arange(len(X)).reshape(-1, len(rows)).T  # each row, and its mirror image
        return kernel, Observations(X, data.Y, data.noise, data.origin, copies)

    def _noise(self, n: int, white: float | None) -> Array | None:
        """The variances that the caller gave, with those of a WhiteKernel."""
        noise = noise_variances(self.noise, n)
        if white:
            noise = np.full(n, white) if noise is None else noise + white
        if noise is not None and self.ridge is not None:
            raise ValueError("ridge is another way to give the noise; give only one of them")
        return noise

    def _ridge(self) -> float | None:
        return None if self.ridge is None else real_number("ridge", self.ridge)

    def _in_precision(self, kernel: Kernel | None, X: Array, single: bool) -> Array:
        """`X` in the type of the kernel's entries: as asked, as a store has them, or as suits."""
        stored = stored_identity(self.store).get("precision")
        dtype = checked_dtype(stored if self.dtype is None else self.dtype)
        if dtype is not None:
            return cast(X, dtype)
        if kernel is None:
            return X.astype(np.float64, copy=False)
        return X if self._precomputed else in_working_precision(kernel, X, single)

    def _arranged(self, X: Array) -> Array:
        return channels_first(X) if self.kernel is None else X

    def _like_training(self, X: Any) -> Array:
        """New inputs as an array, if they are of the training inputs' kind and shape."""
        refuse_masks(X=X)
        X = _on_host("X", X)
        if hasattr(self, "_times"):  # models of format 1 took times as bare counts
            X = times.as_numbers(X, self._times)
        X = validate_data(self, X, reset=False, **_ARRAYS)
        if X.shape[1:] != self.input_shape_:
            raise ValueError(
                f"X holds inputs of shape {X.shape[1:]}, but the model was fitted on "
                f"{self.input_shape_}"
            )
        return X


def _on_host(name: str, values: Any) -> Any:
    return real_array(name, values) if on_gpu(values) else values


def cast(X: Array, dtype: np.dtype[Any]) -> Array:
    """`X` in `dtype`, unless it would overflow."""
    try:
        with np.errstate(over="raise"):
            return X.astype(dtype, copy=False)
    except FloatingPointError:
        raise ValueError("X exceeds the range of float32; fit with dtype='float64'") from None
