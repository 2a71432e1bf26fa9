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


def _type_multiply(context: Any, matrix: Any, vector: Any, factor: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        a, x, f, y = (builder.bitcast(array.data, _VECTOR.as_pointer()) for array in arrays)
        rows, columns, _ = cgutils.unpack_tuple(builder, arrays[0].shape)
        total = cgutils.alloca_once(builder, _VECTOR)

        def load(pointer: Any, index: Any) -> Any:
            return builder.load(builder.gep(pointer, [index]), align=8)

        with cgutils.for_range(builder, rows) as row:
            builder.store(_VECTOR(None), total)
            own = builder.gep(a, [builder.mul(row.index, columns)])
            with cgutils.for_range(builder, columns) as j:
                term = builder.fmul(load(own, j.index), load(x, j.index), flags=["fast"])
                builder.store(builder.fadd(builder.load(total), term, flags=["fast"]), total)
            scaled = builder.fmul(builder.load(total), builder.load(f, align=8))
            builder.store(scaled, builder.gep(y, [row.index]), align=8)

    return types.none(matrix, vector, factor, out), generate


multiply: Any = intrinsic(_type_multiply)
"""out[i, k] = factor[k] Σ_j matrix[i, j, k] vector[j, k], for contiguous arrays of ``LANES``."""
