"""Each stage's purpose, since a checked result would hide a broken one behind higher ranks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial import cKDTree

import gramtree as gt
from gramtree.hierarchy.distances import DISTANCES, Metric
from gramtree.hierarchy.gofmm import lists
from gramtree.hierarchy.gofmm.interpolation import interpolate
from gramtree.hierarchy.gofmm.sampling import ColumnSampler, Surroundings
from gramtree.hierarchy.gofmm.tree import balanced_leaves
from gramtree.hierarchy.neighbours import nearest_neighbours
from gramtree.matrices.dense import as_matrix


def metric_of(X, lengthscale=0.3, distance="kernel"):
    return Metric(gt.KernelMatrix(gt.Gaussian(lengthscale), X), distance)


def test_distances_are_those_of_the_gram_vectors(rng):
    V, every = rng.standard_normal((20, 5)), np.arange(20)
    kernel, angle = (Metric(as_matrix(V @ V.T), name) for name in DISTANCES)
    squares = np.square(V[:, None] - V).sum(axis=2)
    np.testing.assert_allclose(kernel.distances(every, every) / kernel.scale, squares, atol=1e-12)
    U = V / np.linalg.norm(V, axis=1, keepdims=True)
    np.testing.assert_allclose(angle.distances(every, every), 1 - (U @ U.T) ** 2, atol=1e-12)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("lengthscale", [1.0, 0.1, 0.002])
def test_leaves_are_compact_however_narrow_the_kernel(distance, lengthscale, rng):
    X = rng.random((2000, 1))
    leaves = balanced_leaves(metric_of(X, lengthscale, distance), 125, rng)
    assert sorted(np.concatenate(leaves)) == list(range(2000))
    assert np.median([np.ptp(X[leaf]) for leaf in leaves]) < 2 / len(leaves)


@pytest.mark.parametrize("distance", DISTANCES)
def test_most_true_neighbours_are_found_from_few_entries(distance, rng):
    X = rng.random((6000, 3))
    metric = metric_of(X, distance=distance)
    found, true = nearest_neighbours(metric, 8, rng).nearest, cKDTree(X).query(X, 9)[1][:, 1:]
    assert np.mean(found[:, :, None] == true[:, None]) * 8 > 0.9
    assert metric.matrix.entries < 0.25 * len(X) ** 2


@given(st.integers(0, 5), st.floats(0, 1), st.integers(0, 99))
def test_near_and_far_lists_cover_each_pair_once(depth, budget, seed):
    count = 2**depth
    votes = np.random.default_rng(seed).poisson(0.5, (count, count))
    near = lists.near_lists(lists.near_leaves(sparse.csr_array(votes + votes.T), budget))
    covered = near[-1].sign().toarray()
    assert covered.sum() - count <= budget * count**2
    for far in lists.far_lists(near):
        np.testing.assert_array_equal(far.toarray(), far.toarray().T)
        covered += np.kron(far.toarray(), np.ones((count // far.shape[0],) * 2))
    np.testing.assert_array_equal(covered, 1)


@pytest.mark.parametrize("budget", [0, 0.1, 1])
def test_the_blocks_of_a_compression_cover_each_entry_once(budget, rng):
    K = gt.Matern(0.3)(rng.random((333, 2)))
    H = gt.compress(K, 1e-3, leaf_size=16, budget=budget)
    order, covered = np.concatenate(H.form.near.groups), np.zeros(K.shape)
    errors = (H.to_dense() - K)[np.ix_(order, order)]
    for top, bottom, left, right, rank in H.blocks():
        covered[top:bottom, left:right] += 1
        assert rank >= 0 or np.abs(errors[top:bottom, left:right]).max() < 1e-14
    np.testing.assert_array_equal(covered, 1)


def test_samples_hold_the_neighbours_and_weigh_as_much_as_all_columns(rng):
    X = rng.random((2048, 2))
    metric = metric_of(X)
    leaves, neighbours = balanced_leaves(metric, 64, rng), nearest_neighbours(metric, 4, rng)
    sample = ColumnSampler(Surroundings(leaves, neighbours), leaves).draw(
        5, np.array([5]), 900, 0.3
    )
    assert set(neighbours.nearest[leaves[5]].ravel()) - set(leaves[5]) <= set(sample.columns)
    assert not set(leaves[5]) & set(sample.columns)
    assert sample.weights.sum() == pytest.approx(2048 - 64, rel=0.03)


@pytest.mark.parametrize("likely_rank", [1, 1e9], ids=["Gram-Schmidt", "Cholesky"])
@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-12])
def test_interpolation_takes_nearly_the_fewest_rows(likely_rank, tol, rng):
    U, V = (np.linalg.qr(rng.standard_normal((size, 120)))[0] for size in (120, 300))
    values = 0.7 ** np.arange(120)
    A = U * values @ V.T
    skeleton, rest, T, _ = interpolate(A.copy(), tol**2, 120, likely_rank)
    assert np.linalg.norm(A[rest] - T @ A[skeleton]) <= 1.1 * tol
    assert len(skeleton) <= np.count_nonzero(values > tol) + 8
