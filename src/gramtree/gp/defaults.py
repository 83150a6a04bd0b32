"""The kernel and the precision that suit the data, when the caller names none."""

import numpy as np

import gramtree as gt
from gramtree.kernels.base import Kernel
from gramtree.runtime.checks import Array

_FLOAT32_RANGE = 1e-30, 1e30  # of variances, with room for test inputs larger than these


def default_kernel(X: Array, nu: float = 2.5) -> Kernel:
    """A small convolutional network for images, else a Matérn kernel of smoothness `nu`.

    Neither depends on the unit of the inputs, nor the Matérn on that of any one feature.
    """
    if X.ndim == 4:
        bias = 0.1 * float(np.mean(np.square(X, dtype=np.float64))) or 1.0
        hidden = gt.Conv2d(3, var_weight=2.0, var_bias=bias), gt.ReLU()
        return gt.Sequential(*hidden * 3, gt.Dense())
    features = X.reshape(len(X), -1).astype(np.float64, copy=False)
    # The range keeps features that are nearly always zero, such as border pixels, from dominating.
    extent = np.ptp(features, axis=0)
    spread = np.where(extent > 0, np.maximum(features.std(axis=0), extent / 6), 1.0)
    distance = np.sqrt(2 * (np.count_nonzero(extent) or 1))  # typical, in units of the spread
    return gt.Matern(tuple((spread * distance).tolist()), nu)


def in_working_precision(kernel: Kernel, X: Array) -> Array:
    """`X` in float32 if it is so, the kernel is a network, and its values fit; else in float64.

    Matrices of the classic kernels are cheap and nearly singular, so they never get float32.
    """
    if X.dtype == np.float32 and kernel.costly:
        largest = kernel.paired(X, None, np.dtype(np.float64)).max()
        if _FLOAT32_RANGE[0] < largest < _FLOAT32_RANGE[1]:
            return X
    return X.astype(np.float64, copy=False)
