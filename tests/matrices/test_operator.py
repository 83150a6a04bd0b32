"""Matrices that are never stored behave like arrays."""

import numpy as np
import pytest
from scipy.sparse.linalg import cg, eigsh
from scipy.spatial.distance import cdist
from solvers.problems import lazy

import gramtree as gt
from gramtree.matrices import operator

X = np.random.default_rng(0).random((1100, 2))
K = np.exp(-cdist(X, X) / 0.05)
ROWS, COLS = np.array([7, -1, 7, 300]), np.array([2, 900, 5, 300])


@pytest.fixture(params=["kernel", "lazy"])
def A(request):
    return gt.KernelMatrix(gt.Matern(0.05, 0.5), X) if request.param == "kernel" else lazy(K)


@pytest.mark.parametrize("shape", [(1100,), (1100, 1), (1100, 3), (1100, 0)])
def test_products(A, shape, rng):
    V = rng.random(shape)
    np.testing.assert_allclose(A @ V, K @ V, rtol=1e-12, strict=True)
    np.testing.assert_allclose(V.T @ A, V.T @ K, rtol=1e-12, strict=True)


def test_a_product_of_the_wrong_shape_is_refused(A):
    with pytest.raises(ValueError, match=r"V must have shape \(1100,\)"):
        A @ np.ones(1099)


def test_a_functions_product_reads_both_triangles(rng):
    skewed, v = K + np.triu(K, 1), rng.random(1100)
    np.testing.assert_allclose(lazy(skewed) @ v, skewed @ v, rtol=1e-12)


@pytest.mark.parametrize(
    "key",
    [
        *(5, (5, -2), np.s_[3:9], np.s_[::-50, 4], np.s_[4, 10:20], np.s_[..., 1], np.s_[5:5, :]),
        *((ROWS, COLS), np.ix_(ROWS, COLS), np.s_[ROWS, :7], np.s_[:7, COLS], (ROWS, 3), ROWS),
        *((ROWS[:, None], COLS), X[:, 0] < 0.01, ([1, 2], [3, 4]), np.s_[:3, COLS.reshape(2, 2)]),
    ],
    ids=str,
)
def test_indexing_is_numpys(A, key):
    np.testing.assert_allclose(A[key], K[key], rtol=1e-12, strict=True)


@pytest.mark.parametrize("key", [1100, (0, 1100), (1, 2, 3), 1.5])
def test_bad_indices(A, key):
    with pytest.raises(IndexError):
        A[key]


@pytest.mark.parametrize("small", [0, 2**26])
def test_conversion(A, small, monkeypatch):
    monkeypatch.setattr(operator, "_SMALL_BYTES", small)
    np.testing.assert_allclose(np.asarray(A), K, rtol=1e-12)
    assert np.asarray(A, np.float32).dtype == np.float32


def test_a_conversion_beyond_the_memory_is_refused_at_once():
    A = gt.KernelMatrix(gt.Gaussian(), np.zeros((3_000_000, 1)))
    with pytest.raises(MemoryError, match=r"72\.0 TB"):
        np.asarray(A)


def test_scipys_solvers_take_it(A, rng):
    found = eigsh(A, 3, return_eigenvectors=False)
    np.testing.assert_allclose(np.sort(found), np.linalg.eigvalsh(K)[-3:])
    x, failed = cg(A, b := rng.random(1100), rtol=1e-3)
    assert not failed
    assert np.linalg.norm(K @ x - b) <= 1e-3 * np.linalg.norm(b)
