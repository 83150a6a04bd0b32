"""The kernel and the precision that suit the data, when the caller names none."""

from typing import Any

import numpy as np

import gramtree as gt
from gramtree.gp.scales import spreads
from gramtree.kernels.base import Kernel
from gramtree.runtime.checks import Array

_FLOAT32_RANGE = 1e-30, 1e30  # of variances, with room for test inputs larger than these
_ROWS = 1024  # that are widened to float64 at a time


def default_kernel(X: Array) -> Kernel:
    """A small convolutional network for images, else a Matérn kernel that is yet to be learned.

    Neither depends on the unit of the inputs, nor the Matérn on that of any one feature.
    """
    if X.ndim == 4:
        bias = 0.1 * float(np.mean(np.square(X, dtype=np.float64))) or 1.0
        hidden = gt.Conv2d(3, var_weight=2.0, var_bias=bias), gt.ReLU()
        return gt.Sequential(*hidden * 3, gt.Dense())
    features = X.reshape(len(X), -1)[:: len(X) // _ROWS + 1].astype(np.float64)
    return gt.Matern(spreads(features, 0.0)[0] * np.sqrt(2 * features.shape[1]))


def checked_dtype(dtype: Any) -> np.dtype[Any] | None:
    """The caller's `dtype` as NumPy's float32 or float64, or None if it was left out."""
    if dtype is None:
        return None
    for known in map(np.dtype, (np.float32, np.float64)):
        if dtype in (known.name, known.type) or (isinstance(dtype, np.dtype) and dtype == known):
            return known
    raise ValueError(f"dtype must be 'float32', 'float64' or None, not {dtype!r}")


def in_working_precision(kernel: Kernel, X: Array, single: bool = False) -> Array:
    """`X` in float32 if the kernel is costly and its values fit, else in float64.

    Unless float32 is enough for any inputs (`single`), they must be float32 images. On few features
    a network's matrix is nearly singular, as those of cheap kernels are.
    """
    single = single or (X.dtype == np.float32 and X.ndim > 2)
    if single and kernel.costly:
        largest = kernel.paired(X, None, np.dtype(np.float64)).max()
        size = max(X.max(), -X.min())
        if all(_FLOAT32_RANGE[0] < value < _FLOAT32_RANGE[1] for value in (largest, size)):
            return X.astype(np.float32, copy=False)
    return X.astype(np.float64, copy=False)
