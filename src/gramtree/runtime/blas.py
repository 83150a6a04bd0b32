"""SciPy's BLAS and LAPACK, in place on views of arrays and without the GIL.

`scipy.linalg.blas` copies views and holds the GIL, so threads that call it take turns.
Matrices here are float32 or float64, with one axis contiguous; so `a.T` and `a[i:j, k:l]` serve.
Arrays on a GPU go to CuPy's routines instead.
"""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from gramtree.runtime.checks import Array
from gramtree.runtime.devices import namespace

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_LARGEST = 4096  # threaded OpenBLAS 0.3.30 crashes on some symmetric updates of far more rows
_PRECISIONS: dict[str, tuple[str, Any]] = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}


def integer_type(signature: bytes) -> np.dtype[Any]:
    """That of SciPy's routines, from the C signature of one that takes only integers."""
    return np.dtype(np.int32 if signature.startswith(b"void (int *") else np.int64)


INTEGER = integer_type(_capsule_name(cython_lapack.__pyx_capi__["ilaver"]))


@functools.cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    address = _capsule_pointer(capsule, _capsule_name(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def call(name: str, dtype: np.dtype[Any], *arguments: str | int | float | Array) -> None:
    """Call a routine, named without its precision letter, with its Fortran arguments.

    Integer results and pivots need arrays of `INTEGER`. Real scalars must be floats.
    """
    letter, real = _PRECISIONS[dtype.char]
    integer = ctypes.c_int32 if INTEGER.itemsize == 4 else ctypes.c_int64
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype not in (dtype, INTEGER):
                raise TypeError(f"{letter}{name} was given a {argument.dtype} array")
            pointers.append(argument.ctypes.data)
        elif isinstance(argument, str):
            pointers.append(argument.encode())
        elif isinstance(argument, float | np.floating):
            pointers.append(ctypes.byref(real(argument)))
        else:
            pointers.append(ctypes.byref(integer(argument)))
    _routine(letter + name, len(pointers))(*pointers)


def layout(a: Array) -> tuple[bool, int]:
    """Whether Fortran sees `a` transposed, and its leading dimension."""
    (rows, cols), (down, across) = a.shape, (stride // a.itemsize for stride in a.strides)
    if a.size == 0 or ((across == 1 or cols == 1) and (down >= cols or rows == 1)):
        return True, max(down, cols, 1)
    if (down == 1 or rows == 1) and (across >= rows or cols == 1):
        return False, max(across, rows)
    raise ValueError(f"BLAS needs one contiguous axis, not strides {a.strides}")


def gemm(a: Array, b: Array, c: Array, alpha: float = 1.0, beta: float = 1.0) -> None:
    """c ← alpha·a·b + beta·c."""
    if (a.shape[0], b.shape[1]) != c.shape or a.shape[1] != b.shape[0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not multiply to {c.shape}")
    if namespace(c) is not np:
        _gpu_gemm(a, b, c, alpha, beta)
        return
    (flip_a, lda), (flip_b, ldb), (flip_c, ldc) = layout(a), layout(b), layout(c)
    left, right = (b, ldb, flip_b), (a, lda, flip_a)
    m, n = c.shape[::-1]
    if not flip_c:
        left, right, m, n = right, left, n, m
    flags = "NT"[left[2] != flip_c], "NT"[right[2] != flip_c]
    operands = float(alpha), *left[:2], *right[:2], float(beta), c, ldc
    call("gemm", c.dtype, *flags, m, n, a.shape[1], *operands)


def _gpu_gemm(a: Array, b: Array, c: Array, alpha: float, beta: float) -> None:
    if beta != 1:
        c[...] = beta * c if beta else 0
    if alpha == -1:
        c -= a @ b
    else:
        c += a @ b if alpha == 1 else alpha * (a @ b)


def syrk(a: Array, c: Array, alpha: float = 1.0, beta: float = 1.0) -> None:
    """The lower triangle of c ← alpha·a·aᵀ + beta·c."""
    if c.shape != (len(a), len(a)):
        raise ValueError(f"shape {a.shape} times its transpose is not {c.shape}")
    if namespace(c) is not np:
        gemm(a, a.T, c, alpha, beta)
        return
    if len(a) > _LARGEST:
        half = len(a) // 2
        syrk(a[:half], c[:half, :half], alpha, beta)
        gemm(a[half:], a[:half].T, c[half:, :half], alpha, beta)
        syrk(a[half:], c[half:, half:], alpha, beta)
        return
    (flip_a, lda), (flip_c, ldc) = layout(a), layout(c)
    operands = float(alpha), a, lda, float(beta), c, ldc
    call("syrk", c.dtype, "LU"[flip_c], "NT"[flip_a], *a.shape, *operands)


def trsm(lower: Array, b: Array, transpose: bool = False) -> None:
    """b ← L⁻¹·b, or L⁻ᵀ·b, where L is the lower triangle of `lower`."""
    if lower.shape != (len(b), len(b)):
        raise ValueError(f"a triangle of shape {lower.shape} does not divide {b.shape}")
    if namespace(b) is not np:
        solve = importlib.import_module("cupyx.scipy.linalg").solve_triangular
        b[...] = solve(lower.T, b, trans="TN"[transpose])  # `lower` itself would be copied
        return
    (flip_l, ldl), (flip_b, ldb) = layout(lower), layout(b)
    flags = "LR"[flip_b], "LU"[flip_l], "NT"[transpose ^ flip_l ^ flip_b], "N"
    call("trsm", b.dtype, *flags, *(b.T if flip_b else b).shape, 1.0, lower, ldl, b, ldb)


def potrf(a: Array) -> int:
    """Overwrite the lower triangle of `a` with its Cholesky factor.

    Returns 0, or if `a` is not positive definite, the order of a leading minor that is not.
    """
    if namespace(a) is not np:
        try:
            with importlib.import_module("cupyx").errstate(linalg="raise"):
                a[...] = namespace(a).linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return len(a)
        return 0
    if len(a) > _LARGEST:
        half = len(a) // 2
        if failed := potrf(a[:half, :half]):
            return failed
        trsm(a[:half, :half], a[half:, :half].T)
        syrk(a[half:, :half], a[half:, half:], -1.0)
        failed = potrf(a[half:, half:])
        return failed and half + failed
    flip, lda = layout(a)
    info = np.zeros(1, INTEGER)
    call("potrf", a.dtype, "LU"[flip], len(a), a, lda, info)
    return int(info[0])
