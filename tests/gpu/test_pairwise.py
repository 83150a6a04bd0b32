"""Kernels that are formulas, on the GPU."""

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

import gramtree as gt

SCALES = np.arange(1.0, 71)
KERNELS = {
    "gaussian": (gt.Gaussian(3.0), sk.RBF(3.0)),
    "matern": (gt.Matern(SCALES, 2.5), sk.Matern(SCALES, nu=2.5)),
    "composite": (
        3 * gt.Gaussian(7) * gt.Periodic(1.3, 2) + gt.RationalQuadratic(2, 0.7) + gt.Linear(),
        3 * sk.RBF(7) * sk.ExpSineSquared(2, 1.3) + sk.RationalQuadratic(2, 0.7) + sk.DotProduct(0),
    ),
}


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("name", KERNELS)
def test_values_match_scikit_learn(cupy, name, dtype, tol, rng):
    (kernel, reference), features = KERNELS[name], 1 if name == "composite" else 70
    X = rng.random((135, features)).astype(dtype)
    x, expected = cupy.asarray(X), reference(X.astype(float))
    whole = kernel(x).get()
    np.testing.assert_allclose(whole, expected, rtol=tol)
    np.testing.assert_array_equal(whole, whole.T)
    np.testing.assert_array_equal(kernel(x[3:70], x[::2]).get(), whole[3:70, ::2])
    np.testing.assert_array_equal(kernel(x[1:], x[:-1], diag=True).get(), whole.diagonal(-1))


def test_points_far_from_the_origin_keep_their_digits(cupy, rng):
    X = (1e4 + rng.random((5, 3))).astype(np.float32)
    np.testing.assert_allclose(gt.Gaussian().cuda()(X), sk.RBF()(X.astype(float)), rtol=1e-6)
