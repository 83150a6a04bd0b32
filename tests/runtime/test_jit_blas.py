"""BLAS inside compiled loops, against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gramtree.runtime.jit_blas import divide_lower, gemm

sizes, widths = st.integers(0, 20), st.sampled_from([0, 1, 2, 31, 32, 64, 75, 130])


@settings(max_examples=200)
@given(sizes, sizes, widths, st.booleans(), st.sampled_from([0.0, 1.0, -0.5]))
def test_gemm_writes_its_result_and_nothing_else(m, k, n, transposed, beta):
    rng = np.random.default_rng(m + k + n)
    A, B, memory = rng.normal(size=(m, k)), rng.normal(size=(k, n)), rng.normal(size=(m + 9, n))
    expected = memory.copy()
    expected[1 : m + 1] = -2 * A @ B + beta * memory[1 : m + 1]
    memory[1 : m + 1] *= 1 if beta else np.nan
    gemm(-2.0, (A.T if transposed else A).ravel(), transposed, B, beta, memory[1 : m + 1])
    np.testing.assert_allclose(memory, expected, atol=1e-12)


@given(st.integers(0, 100), widths, st.booleans())
def test_a_triangle_is_divided_out(m, n, transposed):
    rng = np.random.default_rng(m + n)
    L, X = rng.normal(size=(m, m)) + 30 * np.eye(m), rng.normal(size=(m, n))
    B = (np.tril(L).T if transposed else np.tril(L)) @ X
    divide_lower(L, transposed, B)
    np.testing.assert_allclose(B, X, atol=1e-12)
