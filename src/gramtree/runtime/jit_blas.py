"""SciPy's BLAS and LAPACK for compiled loops over float64 blocks. The loops' callers check sizes.

The routines are linked by name, since machine code that holds an address cannot be cached.
Integers are passed in 64 bits, of which a 32-bit BLAS reads the low half: it comes first.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from gramtree.runtime.checks import Array
from gramtree.runtime.jit import compiled
from gramtree.runtime.microkernel import AVAILABLE, COLUMNS, ROWS, tile

PLAIN, TRANSPOSED = np.False_, np.True_  # Numba would compile anew for each of Python's two
NARROW = 128  # columns up to which BLAS would spend much of its time on packing

_N, _T, _L, _U, _R = (np.uint8(ord(letter)) for letter in "NTLUR")


def _routine(name: str, library: str = "blas") -> Any:
    """A function of one tuple, whose arrays and scalars the Fortran routine gets by address."""
    symbol = f"gramtree_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for kind, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True
        ):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        form = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, form, symbol), pointers)
        return context.get_dummy_value()

    return intrinsic(lambda typing_context, arguments: (types.none(arguments), write))


_dgemm, _dgemv, _dsyrk, _dtrsm = map(_routine, ["dgemm", "dgemv", "dsyrk", "dtrsm"])
_dpstrf = _routine("dpstrf", "lapack")


@compiled
def gemm(alpha: float, a: Array, transposed: bool, B: Array, beta: float, C: Array) -> None:
    """C ← alpha·A·B + beta·C in C order, where the flat `a` begins with A or its transpose."""
    m, n, k = np.int64(len(C)), np.int64(C.shape[1]), np.int64(len(B))
    if m == 0 or n == 0 or k == 0:
        for i in range(m if beta != 1 else 0):
            for j in range(n):
                C[i, j] = beta * C[i, j] if beta else 0.0
        return
    pitch, one = (m if transposed else k), np.int64(1)
    if n == 1:
        flag, height = (_N, k) if transposed else (_T, m)
        _dgemv((flag, pitch, height, alpha, a, pitch, B, one, beta, C, one))
        return
    tiled = n // COLUMNS * COLUMNS if AVAILABLE and n <= NARROW else 0
    down, across, ahead, step = (
        (1, m, 2 * ROWS + 4, m) if transposed else (k, 1, 2 * ROWS * k, ROWS)
    )
    for i in range(0, m if tiled else 0, ROWS):
        for j in range(0, tiled, COLUMNS):
            tile(
                alpha,
                beta,
                m - i,
                k,
                n,
                a[i * down :],
                B[0, j:],
                C[i, j:],
                down,
                across,
                ahead,
                step,
            )
    if tiled < n:
        flag, rest = _T if transposed else _N, np.int64(n - tiled)
        _dgemm((_N, flag, rest, m, k, alpha, B[0, tiled:], n, a, pitch, beta, C[0, tiled:], n))


@compiled
def divide_lower(L: Array, transposed: bool, B: Array) -> None:
    """B ← L⁻¹·B, or L⁻ᵀ·B, for the lower triangle L. Both are in C order."""
    m, k, flag = np.int64(len(B)), np.int64(B.shape[1]), _T if transposed else _N
    if B.size:
        _dtrsm((_R, _U, flag, _N, k, m, 1.0, L, m, B, k))


@compiled
def gram(A: Array) -> Array:
    """The upper triangle of A·Aᵀ, for an A in C order that is not empty. The rest is not set."""
    m, k = np.int64(len(A)), np.int64(A.shape[1])
    G = np.empty((len(A), len(A)))
    _dsyrk((_L, _T, m, k, 1.0, A, k, 0.0, G, m))
    return G


@compiled
def pivoted_cholesky(G: Array, floor: float) -> tuple[Array, int]:
    """Overwrite the upper triangle G with U, where UᵀU is G in the order returned.

    Also returns how many rows of U there are: one for each pivot above `floor`.
    """
    m, order, rank = np.int64(len(G)), np.zeros(len(G), np.int64), np.zeros(2, np.int64)
    _dpstrf((_L, m, G, m, order, rank, floor, np.empty(2 * len(G)), rank[1:]))
    if m > 1 and not order[-1]:  # a 32-bit LAPACK fills only the first half
        order = order.view(np.int32)[:m].astype(np.int64)
    return order - 1, rank[0]


@compiled
def divide_upper(U: Array, count: int) -> None:
    """U[:count, count:] ← U[:count, :count]⁻¹·U[:count, count:], for a square upper triangle."""
    m, k = np.int64(len(U)), np.int64(count)
    _dtrsm((_R, _L, _N, _N, np.int64(m - k), k, 1.0, U, m, U[0, count:], m))
