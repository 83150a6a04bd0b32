"""One tile of a matrix product, held in AVX-512 registers.

BLAS first copies its operands into a packed form. For a block that is read once from memory and
meets only some dozens of vectors, that costs as much as the arithmetic. This reads it in place.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES, VECTORS, ROWS = 8, 4, 6  # 24 of the 32 registers hold sums
COLUMNS = LANES * VECTORS
AVAILABLE = bool(binding.get_host_cpu_features().get("avx512f"))

_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)


def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    alpha, beta, rows, depth, width = (values[k] for k in (0, 1, 2, 3, 4))
    a, B, C = (
        context.make_array(signature.args[k])(context, builder, values[k]).data for k in (5, 6, 7)
    )
    down, across, ahead, step = values[8:]
    number = rows.type
    fma = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fma.v{LANES}f64"
    )
    prefetch = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INDEX] * 3]),
        "llvm.prefetch.p0",
    )

    def at(pointer: Any, *terms: tuple[Any, Any]) -> Any:
        for index, stride in terms:
            pointer = builder.gep(pointer, [builder.mul(index, stride)])
        return pointer

    def vectors(pointer: Any) -> list[Any]:
        places = (builder.gep(pointer, [number(LANES * v)]) for v in range(VECTORS))
        return [builder.bitcast(place, _VECTOR.as_pointer()) for place in places]

    def broadcast(value: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    # Rows beyond the last repeat the first, and are not stored.
    inside = [builder.icmp_signed("<", number(i), rows) for i in range(ROWS)]
    starts = [builder.select(inside[i], at(a, (number(i), down)), a) for i in range(ROWS)]
    sums = [
        [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(VECTORS)] for _ in starts
    ]
    with cgutils.for_range(builder, depth) as loop:
        coming = builder.bitcast(at(a, (ahead, number(1)), (loop.index, step)), cgutils.voidptr_t)
        builder.call(prefetch, [coming, _INDEX(0), _INDEX(2), _INDEX(1)])
        right = [builder.load(place, align=8) for place in vectors(at(B, (loop.index, width)))]
        for start, row in zip(starts, sums, strict=True):
            left = broadcast(builder.load(at(start, (loop.index, across))))
            for total, vector in zip(row, right, strict=True):
                builder.store(builder.call(fma, [left, vector, builder.load(total)]), total)
    adding = builder.fcmp_unordered("!=", beta, beta.type(0))
    for i, row in enumerate(sums):
        with builder.if_then(inside[i]):
            for total, place in zip(row, vectors(at(C, (number(i), width))), strict=True):
                old = builder.fmul(broadcast(beta), builder.load(place, align=8))
                old = builder.select(adding, old, _VECTOR(None))
                new = builder.call(fma, [broadcast(alpha), builder.load(total), old])
                builder.store(new, place, align=8)
    return context.get_dummy_value()


def _tile(typing_context, alpha, beta, rows, depth, width, a, B, C, down, across, ahead, step):  # type: ignore[no-untyped-def]
    """C[:rows, :COLUMNS] ← alpha·A·B[:depth, :COLUMNS] + beta·C, for at most ROWS rows.

    A[i, k] is a[i·down + k·across], and the rows of B and C are `width` apart. Meanwhile
    a[ahead + k·step] is fetched into the cache for a later tile.
    """
    real, whole = types.float64, types.intp
    return types.none(real, real, *[whole] * 3, a, B, C, *[whole] * 4), _write


tile: Any = intrinsic(_tile)
