"""The sparse inverse Cholesky factor, and the search for earlier neighbours."""

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import gramtree as gt
from gramtree.hierarchy.factors.vecchia import VecchiaFactor
from gramtree.hierarchy.factors.vecchia_pattern import Pattern, earlier_neighbours
from gramtree.matrices.dense import DenseMatrix


def iterations(K, factor, b):
    steps = []
    M = LinearOperator(K.shape, factor.solve, dtype=float)
    cg(K, b, rtol=1e-6, M=M, maxiter=200, callback=steps.append)
    return len(steps)


@pytest.mark.parametrize("n", [1, 2, 17, 70])
@pytest.mark.parametrize("columns", [1, 2, 17, 20])
def test_with_all_earlier_rows_it_is_exact(rng, n, columns):
    K, shift = gt.Matern(0.5)(rng.random((n, 3))), rng.uniform(0.01, 0.1, n)
    factor = VecchiaFactor(DenseMatrix(K), shift, earlier_neighbours(DenseMatrix(K), 100))
    A, B = K + np.diag(shift), rng.normal(size=(n, columns))
    np.testing.assert_allclose(factor.solve(B), np.linalg.solve(A, B), atol=1e-9)
    assert factor.logdet() == pytest.approx(np.linalg.slogdet(A)[1])


def test_each_row_is_regressed_on_its_neighbours(rng):
    X = rng.random((700, 2))
    matrix = gt.KernelMatrix(gt.Matern(0.1), X)
    pattern = earlier_neighbours(matrix, 9)
    factor, A = VecchiaFactor(matrix, 0.01, pattern), matrix.kernel(X) + 0.01 * np.eye(700)
    U = np.eye(700)
    for i, near in enumerate(pattern.neighbours):
        near = near[near >= 0]
        U[i, near] = -np.linalg.solve(A[np.ix_(near, near)], A[near, i])
        U[i] /= np.sqrt(U[i] @ A[i])
    np.testing.assert_allclose(factor.solve(np.eye(700)), U.T @ U, atol=1e-9)


@pytest.mark.parametrize("features", [1, 2, 3, 6])
def test_the_search_finds_the_nearest_earlier_rows(rng, features):
    X = rng.random((2500, features))
    pattern = earlier_neighbours(gt.KernelMatrix(gt.Matern(0.1), X), 15)
    distances = cdist(X[pattern.order], X[pattern.order])
    distances[np.triu_indices(2500)] = np.inf
    nearest = pattern.order[np.argsort(distances[15:], axis=1)[:, :15]]
    found = pattern.neighbours[pattern.order[15:]]
    assert (nearest[:, :, None] == found[:, None]).any(axis=2).mean() > 0.85


def test_more_neighbours_need_fewer_iterations(rng):
    X, b = rng.random((2000, 2)), rng.normal(size=2000)
    matrix = gt.KernelMatrix(gt.Matern(0.05), X)
    A, pattern = matrix.kernel(X) + 1e-3 * np.eye(2000), earlier_neighbours(matrix, 60)
    few, some, many = (
        iterations(A, VecchiaFactor(matrix, 1e-3, pattern.fewer(count)), b) for count in (0, 15, 60)
    )
    assert few == 200
    assert many < some <= 20
    assert many <= 7


@pytest.mark.parametrize("copies", [2, 12, 40])
def test_repeated_rows_do_not_hide_the_others(rng, copies):
    X, b = np.repeat(rng.random((2000 // copies, 2)), copies, axis=0), rng.normal(size=2000)
    matrix = gt.KernelMatrix(gt.Matern(0.2), X)
    A = matrix.kernel(X) + 1e-3 * np.eye(len(X))
    assert (
        iterations(A, VecchiaFactor(matrix, 1e-3, earlier_neighbours(matrix, 30)), b[: len(X)]) < 40
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singular_blocks_give_a_finite_positive_factor(rng, dtype):
    X = np.repeat(rng.random((300, 2)), 2, axis=0).astype(dtype)
    matrix = gt.KernelMatrix(gt.Gaussian(1.0), X)
    factor = VecchiaFactor(matrix, 0.0, earlier_neighbours(matrix, 40))
    assert np.isfinite(factor.logdet())
    assert (factor.quadratic(rng.normal(size=(600, 3))) > 0).all()


def test_an_indefinite_matrix_is_refused(rng):
    matrix = DenseMatrix(gt.Gaussian(0.3)(rng.random((100, 2))))
    for shift in -0.5, -2:
        with pytest.raises(gt.NotPositiveDefiniteError, match="block of row"):
            VecchiaFactor(matrix, shift, earlier_neighbours(matrix, 10))


def test_threads_do_not_change_the_result(rng):
    matrix, b = gt.KernelMatrix(gt.Matern(0.02), rng.random((10_000, 2))), rng.normal(size=10_000)
    results = []
    for threads in 1, 3:
        with threadpool_limits(threads):
            results.append(VecchiaFactor(matrix, 0.01, earlier_neighbours(matrix, 30)).solve(b))
    assert np.array_equal(*results)


def test_sizes_and_indices_are_checked():
    order, matrix = np.arange(3), DenseMatrix(np.eye(3))
    pattern = Pattern(order, np.array([[-1], [0], [1]]))
    with pytest.raises(ValueError, match="between -1 and 2"):
        Pattern(order, np.array([[-1], [0], [3]]))
    with pytest.raises(ValueError, match="come before"):
        Pattern(order, np.array([[-1], [2], [1]]))
    with pytest.raises(ValueError, match="does not match"):
        VecchiaFactor(DenseMatrix(np.eye(4)), 0.0, pattern)
    with pytest.raises(ValueError, match=r"shape \(3, k\)"):
        VecchiaFactor(matrix, 0.0, pattern).precondition(np.ones((4, 1)))
