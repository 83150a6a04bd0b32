"""In-place BLAS on views of any layout, against NumPy."""

import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramtree.runtime import blas

SIZES, ORDERS = st.integers(1, 9), st.sampled_from("CF")


def view(values, order):
    """The values inside a larger array."""
    return np.array(np.pad(values, 2), order=order)[2:-2, 2:-2]


@given(SIZES, st.integers(0, 9), SIZES, ORDERS, ORDERS, ORDERS)
def test_gemm(m, k, n, first, second, third):
    rng = np.random.default_rng(0)
    a, b, c = rng.random((m, k)), rng.random((k, n)), rng.random((m, n))
    result = view(c, third)
    blas.gemm(view(a, first), view(b, second), result, -2, 3)
    np.testing.assert_allclose(result, 3 * c - 2 * a @ b, atol=1e-13)


@given(SIZES, SIZES, ORDERS, ORDERS, st.sampled_from([2, 100]))
def test_update_factor_and_solve(n, k, first, second, largest):
    a = np.random.default_rng(0).random((n, k))
    lower, x = view(np.eye(n), first), view(a, second)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blas, "_LARGEST", largest)
        blas.syrk(x, lower)
        assert blas.potrf(lower) == 0
        assert blas.potrf(view(np.diag([1.0] * (n - 1) + [-1.0]), first)) == n
    blas.trsm(lower, x)
    blas.trsm(lower, x, transpose=True)
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(n) + a @ a.T, a), atol=1e-12)


def test_operands_that_blas_would_misread_are_refused():
    a = np.ones((4, 4))
    with pytest.raises(ValueError, match="contiguous"):
        blas.potrf(a[::2, ::2])
    with pytest.raises(TypeError, match="float32"):
        blas.gemm(a.astype(np.float32), a, a.copy())
    with pytest.raises(ValueError, match="do not multiply"):
        blas.gemm(a[:3], a, a.copy())


def test_a_blas_with_64_bit_integers_gets_them(monkeypatch):
    assert blas.integer_type(b"void (int *, int *, int *)") == np.int32
    wide = blas.integer_type(b"void (int64_t *, int64_t *, int64_t *)")
    seen = []

    def potrf(side, n, a, lda, info):
        seen.extend([n._obj, lda._obj])
        ctypes.c_int64.from_address(info).value = 2 + 2**32

    monkeypatch.setattr(blas, "INTEGER", wide)
    monkeypatch.setattr(blas, "_routine", lambda *_: potrf)
    assert blas.potrf(np.eye(3)) == 2 + 2**32
    assert [(ctypes.sizeof(each), each.value) for each in seen] == [(8, 3), (8, 3)]
