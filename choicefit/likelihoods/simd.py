"""Eight small matrix-vector products at once, as vector instructions.

LLVM leaves a loop of eight scalar, and BLAS spends longer on a call than on so small a matrix.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
# Rows summed at once, which hides the latency of each addition. A matrix needs at least as many.
_ROWS = 4


def _type_multiply(context: Any, matrix: Any, vector: Any, factor: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        a, x, f, y = (builder.bitcast(array.data, _VECTOR.as_pointer()) for array in arrays)
        rows, columns, _ = cgutils.unpack_tuple(builder, arrays[0].shape)
        totals = [cgutils.alloca_once(builder, _VECTOR) for _ in range(_ROWS)]
        zero, step = rows.type(0), rows.type(_ROWS)

        def load(pointer: Any, index: Any) -> Any:
            return builder.load(builder.gep(pointer, [index]), align=8)

        with cgutils.for_range_slice(builder, zero, rows, step) as (first, _):
            # The last block overlaps the one before it, to stay full.
            most = builder.sub(rows, step)
            first = builder.select(builder.icmp_signed("<", first, most), first, most)
            block = [builder.add(first, rows.type(i)) for i in range(_ROWS)]
            for total in totals:
                builder.store(_VECTOR(None), total)
            with cgutils.for_range(builder, columns) as j:
                for row, total in zip(block, totals, strict=True):
                    entry = load(a, builder.add(builder.mul(row, columns), j.index))
                    term = builder.fmul(entry, load(x, j.index), flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
            for row, total in zip(block, totals, strict=True):
                scaled = builder.fmul(builder.load(total), load(f, zero))
                builder.store(scaled, builder.gep(y, [row]), align=8)

    return types.none(matrix, vector, factor, out), generate


multiply: Any = intrinsic(_type_multiply)
"""out[i, k] = factor[k] Σ_j matrix[i, j, k] vector[j, k], for contiguous arrays of ``LANES``."""
