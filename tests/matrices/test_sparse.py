"""SciPy's sparse matrices, as matrices and in `compress`."""

import numpy as np
import pytest
from hierarchy.kinds import graph_laplacian, grid_laplacian
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gramtree as gt
from gramtree.matrices.dense import as_matrix

FORMATS = [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_array]


@given(st.integers(1, 40), st.sampled_from(FORMATS), st.booleans(), st.integers(0, 99))
def test_blocks_and_products_are_those_of_the_array(n, container, checked, seed):
    rng = np.random.default_rng(seed)
    K = np.tril(rng.integers(1, 9, (n, n)) * (rng.random((n, n)) < 0.2))
    A = as_matrix(container(K := K + K.T))
    if checked:
        np.testing.assert_array_equal(A.check(), K.diagonal())
    rows, cols = (rng.integers(n, size=rng.integers(2 * n)) for _ in range(2))
    np.testing.assert_array_equal(A.block(rows, cols), K[np.ix_(rows, cols)])
    np.testing.assert_array_equal(A.block(slice(1, None), cols), K[1:, cols])
    W = rng.standard_normal((n, 2))
    np.testing.assert_allclose(A.product(W), K @ W, atol=1e-12)


@pytest.mark.parametrize("kind", ["grid", "graph"])
def test_a_laplacian_is_compressed_and_factorised(kind, rng):
    K = grid_laplacian(10_000) if kind == "grid" else graph_laplacian(rng.random((5000, 3)))
    order = rng.permutation(K.shape[0])
    K, b = sparse.csr_array(K)[order][:, order], rng.standard_normal(len(order))
    H = gt.compress(K, 1e-10)
    assert H.error <= 1e-10
    assert not H.sampled
    assert H.nbytes < 8 * 1000 * len(b)
    np.testing.assert_allclose(H @ b, K @ b, atol=1e-9)
    np.testing.assert_allclose(K @ H.factorize().solve(b), b, atol=1e-8)


def test_entries_far_from_the_band_and_a_dense_row_are_kept(rng):
    n = 4000
    rows = np.concatenate([np.arange(n - 1), rng.integers(n, size=30), np.zeros(n, int)])
    cols = np.concatenate([np.arange(1, n), rng.integers(n, size=30), np.arange(n)])
    K = sparse.coo_array((rng.random(len(rows)), (rows, cols)), (n, n))
    K, b = K + K.T + 100 * sparse.eye_array(n), rng.standard_normal(n)
    np.testing.assert_allclose(gt.compress(K, 1e-12) @ b, K @ b, atol=1e-9)


def test_the_callers_matrix_is_left_as_it_is():
    K = sparse.csr_array(([1.0, 1.0, 0.0, 3.0], [0, 0, 1, 1], [0, 3, 4]))
    np.testing.assert_array_equal(gt.compress(K).to_dense(), [[2, 0], [0, 3]])
    np.testing.assert_array_equal(K.data, [1, 1, 0, 3])


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([[1, 2], [0, 1]], ValueError, r"not symmetric: A\[0, 1\] = 2"),
        ([[1, 0], [np.nan, 1]], ValueError, r"NaN at \[1, 0\]"),
        ([[1, 0, 0]], ValueError, "square"),
        ([[1j]], TypeError, "real numbers"),
    ],
)
def test_bad_input_is_named(values, error, message):
    with pytest.raises(error, match=message):
        gt.compress(sparse.csr_array(np.array(values)))
