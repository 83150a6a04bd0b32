"""SciPy's BLAS for compiled loops that multiply many small blocks. Their callers check sizes.

The routines are linked by name, since machine code that holds an address cannot be cached.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from gramtree.runtime.checks import Array
from gramtree.runtime.jit import compiled

_PLAIN, _TRANSPOSED = np.uint8(ord("N")), np.uint8(ord("T"))


def _routine(name: str) -> Any:
    """A function of one tuple, whose arrays and scalars the Fortran routine gets by address."""
    symbol = f"gramtree_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))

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


_dgemm, _dgemv = _routine("dgemm"), _routine("dgemv")


@compiled
def gemm(alpha: float, a: Array, transposed: bool, B: Array, beta: float, C: Array) -> None:
    """C ← alpha·A·B + beta·C in C order, where the flat `a` begins with A or its transpose."""
    m, n, k = np.int32(len(C)), np.int32(C.shape[1]), np.int32(len(B))
    if m == 0 or n == 0 or k == 0:
        for i in range(m if beta != 1 else 0):
            for j in range(n):
                C[i, j] = beta * C[i, j] if beta else 0.0
        return
    pitch, one = (m if transposed else k), np.int32(1)
    if n == 1:
        flag, height = (_PLAIN, k) if transposed else (_TRANSPOSED, m)
        _dgemv((flag, pitch, height, alpha, a, pitch, B, one, beta, C, one))
    else:
        flag = _TRANSPOSED if transposed else _PLAIN
        _dgemm((_PLAIN, flag, n, m, k, alpha, B, n, a, pitch, beta, C, n))
