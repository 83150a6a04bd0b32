"""The direct factorisation, against dense algebra on the same approximation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import cg

import gramtree as gt


def assert_factors(H, shift):
    A = H.to_dense() + np.diag(np.broadcast_to(shift, H.shape[0]))
    F, B = H.factorize(shift), np.random.default_rng(0).standard_normal((len(A), 3))
    np.testing.assert_allclose(A @ F.solve(B), B, atol=1e-8)
    assert F.solve(B[:, 0]).shape == (len(A),)
    np.testing.assert_allclose(F.quadratic(B), np.diag(B.T @ np.linalg.solve(A, B)), rtol=1e-7)
    np.testing.assert_allclose(A @ F.precondition(B), B, atol=1e-6)
    assert F.logdet() == pytest.approx(np.linalg.slogdet(A)[1], abs=1e-7)


@given(st.integers(1, 400), st.integers(2, 60), st.sampled_from([0, 0.05, 0.3, 1]), st.booleans())
def test_it_solves_the_approximation_with_its_near_field(n, leaf_size, budget, per_row):
    rng = np.random.default_rng(n)
    K = gt.Matern(0.3, 0.5)(rng.random((n, 2)))
    H = gt.compress(K, 1e-4, leaf_size=leaf_size, budget=budget)
    assert_factors(H, 0.1 + rng.random(n) if per_row else 0.1)


def test_one_low_rank_factor(rng):
    H = gt.compress(gt.KernelMatrix(gt.Gaussian(0.3), rng.random((2100, 1))))
    assert_factors(H, 0.01 + rng.random(2100))
    with pytest.raises(gt.NotPositiveDefiniteError, match="shift"):
        H.factorize()


def test_a_new_shift_reads_no_entry(rng):
    A = gt.KernelMatrix(gt.Matern(0.3), rng.random((400, 2)))
    H = gt.compress(A, leaf_size=50)
    before = A.entries
    for shift in 1e-2, 1.0:
        assert_factors(H, shift)
    assert A.entries == before


def test_an_indefinite_approximation_is_solved_but_has_no_logdet(rng):
    H = gt.compress(gt.Matern(0.5)(rng.random((500, 2))), 1e-2, leaf_size=32)
    F, b = H.factorize(), rng.random(500)
    assert np.linalg.eigvalsh(H.to_dense())[0] < 0
    np.testing.assert_allclose(H @ F.solve(b), b, atol=1e-6)
    with pytest.raises(gt.NotPositiveDefiniteError, match="larger shift"):
        F.logdet()


def test_a_singular_approximation_is_refused(rng):
    with pytest.raises(gt.NotPositiveDefiniteError, match="singular"):
        gt.compress(np.ones((100, 100)), leaf_size=16).factorize().solve(rng.random(100))


def test_it_preconditions_scipys_cg(rng):
    K, b = gt.Matern(0.3)(rng.random((600, 2))), rng.random(600)
    A, F = K + 1e-3 * np.eye(600), gt.compress(K, 1e-7, leaf_size=64).factorize(1e-3)
    x, failed = cg(A, b, rtol=1e-10, maxiter=5, M=F)
    assert not failed
    np.testing.assert_allclose(A @ x, b, atol=1e-8)


def test_too_little_memory_is_refused(rng):
    H = gt.compress(gt.Matern(0.3)(rng.random((400, 2))), leaf_size=50)
    with pytest.raises(MemoryError, match="factor needs"):
        H.factorize(1.0, memory="10kB")
