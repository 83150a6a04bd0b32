"""Many small blocks at once, and products that never hold the matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import RBF, Matern
from threadpoolctl import threadpool_limits

import gramtree as gt
from gramtree.kernels.cpu import product
from gramtree.matrices.dense import DenseMatrix

DOUBLE = np.dtype(np.float64)
NETWORK = gt.Sequential(gt.Dense(2.0, 0.1), gt.ReLU(), gt.Dense(2.0))


@given(
    st.tuples(st.integers(0, 4), st.integers(0, 10), st.integers(0, 40)),
    st.sampled_from([1, 3, 70]),
    st.sampled_from(["f8", "f4", "i2", ">f8"]),
    st.sampled_from("CF"),
)
def test_blocks_are_those_of_the_whole_matrix(sizes, features, dtype, order):
    rng = np.random.default_rng(sizes)
    X = np.array(3 * rng.random((50, features)), dtype, order=order)
    rows, cols = (rng.integers(50, size=(sizes[0], size), dtype=np.int32) for size in sizes[1:])
    K = gt.Matern(4.0)(X)
    for A in gt.KernelMatrix(gt.Matern(4.0), X), DenseMatrix(K):
        assert np.array_equal(A.blocks(rows, cols), K[rows[:, :, None], cols[:, None]])
        assert np.array_equal(A.blocks(rows), K[rows[:, :, None], rows[:, None]])


@pytest.mark.parametrize("index", [-1, 20])
def test_blocks_refuse_indices_out_of_range(rng, index):
    A = gt.KernelMatrix(gt.Gaussian(), rng.random((20, 2)))
    with pytest.raises(IndexError, match="between 0 and 19"):
        A.blocks(np.array([[0, 1]]), np.array([[2, index]]))
    with pytest.raises(ValueError, match=r"shape \(1, size\)"):
        A.blocks(np.array([[0, 1]]), np.array([[2], [3]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("features", [2, 5])
def test_the_product_uses_the_very_entries_of_the_blocks(rng, dtype, features):
    X, kernel = rng.random((150, features)).astype(dtype), gt.Matern(0.5)
    assert np.array_equal(kernel.product(X, None, np.eye(150), X.dtype), kernel(X))
    assert np.array_equal(kernel.product(X[:131], X, np.eye(150), X.dtype), kernel(X[:131], X))


@pytest.mark.parametrize("scale", [0.002, 0.02, 1.0])
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, np.inf])
def test_products_match_scikit_learn(rng, monkeypatch, nu, scale):
    monkeypatch.setattr(product, "LARGEST_BAND", 3)
    X, Z, W = rng.random((1100, 2)) + 1e3, rng.random((433, 2)) + 1e3, rng.normal(size=(1100, 3))
    scales = scale * np.array([1.0, 4.0])
    kernel = gt.Gaussian(scales) if nu == np.inf else gt.Matern(scales, nu)
    reference = RBF(scales) if nu == np.inf else Matern(scales, nu=nu)
    for rows, cols in (X, None), (Z, X):
        expected = reference(rows - 1e3, X - 1e3) @ W
        np.testing.assert_allclose(kernel.product(rows, cols, W, DOUBLE), expected, atol=1e-12)


@pytest.mark.parametrize("kernel", [gt.Gaussian(), *(gt.Matern(nu=nu) for nu in (0.5, 1.5, 2.5))])
def test_only_entries_below_rounding_are_skipped(kernel):
    X = np.repeat(np.arange(0, 60, 0.25), product.LEAF)[:, None]
    first = np.eye(len(X), 1)
    column, exact = kernel.product(X, X, first, DOUBLE), kernel(X, X[:1])
    skipped = column != exact
    assert skipped.any()
    assert exact[skipped].max() * len(X) < 2.0**-53


def test_threads_do_not_change_the_product(rng):
    A, W = gt.KernelMatrix(gt.Matern(0.01), rng.random((9000, 2))), rng.normal(size=(9000, 1))
    with threadpool_limits(1):
        alone = A.product(W)
    with threadpool_limits(3):
        assert np.array_equal(A.product(W), alone)


def test_other_kernels_go_block_by_block(rng):
    X, W, rows = rng.random((1100, 4)), rng.normal(size=(1100, 2)), np.array([[3, 9], [7, 7]])
    K = NETWORK(X)
    np.testing.assert_allclose(NETWORK.product(X, None, W, DOUBLE), K @ W, atol=1e-10)
    np.testing.assert_allclose(NETWORK.product(X[:5], X, W, DOUBLE), K[:5] @ W, atol=1e-10)
    expected = K[rows[:, :, None], rows[:, None]]
    np.testing.assert_allclose(NETWORK.blocks(X, rows, None, DOUBLE), expected)


def test_products_check_their_sizes(rng):
    with pytest.raises(ValueError, match=r"W must have shape \(9, k\)"):
        gt.Gaussian().product(rng.random((9, 2)), None, np.ones((8, 1)), DOUBLE)
    with pytest.raises(ValueError, match="reshape"):
        gt.Gaussian().product(rng.random((9, 2)), rng.random((8, 4)), np.ones((8, 1)), DOUBLE)


def test_a_short_term_of_a_sum_is_skipped_beyond_its_own_reach(rng):
    X, W = rng.random((4200, 2)), rng.normal(size=(4200, 2))
    short, long = 0.3 * gt.Matern(0.003), gt.Matern(1.0, 0.5)
    assert product.gains_by_reach(X, X, W, short.fused(2).reach)
    assert not product.gains_by_reach(X, X, W, long.fused(2).reach)
    expected = (0.3 * Matern(0.003) + Matern(1.0, nu=0.5))(X[:50], X) @ W
    np.testing.assert_allclose(
        (short + long).product(X, None, W, DOUBLE)[:50], expected, atol=1e-11
    )
