"""Arithmetic for SIMD instructions: exp, log and sin, and small matrix products.

The functions have no branches or library calls, so LLVM vectorises loops over them. Each is
accurate to about 1e-14. In a loop they are several times faster than ``math``'s, which numba leaves
scalar.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from choicefit.compiled import inline

_LN2 = math.log(2)
# Adding this leaves a number's nearest integer in the low bits of its mantissa.
_ROUND = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(8, -1, -1))
_SIN_SERIES = tuple(
    (-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(8, -1, -1)
)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUND_BITS = int(np.float64(_ROUND).view(np.int64))

SIMD_WIDTH = 8
"""The numbers in one vector instruction."""
_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
# Rows summed at once, which hides the latency of each addition. A matrix needs at least as many.
_ROWS = 4


def _type_reinterpret(context: Any, x: Any) -> Any:
    """A float's bits as an integer, or an integer's as a float."""
    target = types.int64 if x == types.float64 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(x), generate


_reinterpret: Any = intrinsic(_type_reinterpret)


@inline
def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@inline
def exp(x: float) -> float:
    """e^x for x up to 700; zero below -700."""
    shifted = min(max(x, -700.0), 700.0) * (1 / _LN2) + _ROUND
    power = _reinterpret((_reinterpret(shifted) + 1023) << 52)
    value = polynomial(min(x, 700.0) - (shifted - _ROUND) * _LN2, _EXP_SERIES) * power
    return 0.0 if x < -700.0 else value


@inline
def log(x: float) -> float:
    """The logarithm of a finite x; minus infinity where x is not positive."""
    bits = _reinterpret(x)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = _reinterpret(bits - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    whole = _reinterpret(exponent + _ROUND_BITS) - _ROUND
    value = whole * _LN2 + s * polynomial(s * s, _ATANH_SERIES)
    return value if x > 0 else -math.inf


@inline
def sin_pi(x: float) -> float:
    """sin(πx) for |x| <= 1/2."""
    return x * polynomial(x * x, _SIN_SERIES)


@inline
def log1p(x: float) -> float:
    """log(1 + x), to about 1e-10 of itself."""
    return x * (1 - x * (0.5 - x * (1 / 3))) if abs(x) < 1e-4 else log(1 + x)


@inline
def expm1(x: float) -> float:
    """e^x - 1, to about 1e-10 of itself."""
    return x * (1 + x * (0.5 + x * (1 / 6))) if abs(x) < 1e-4 else exp(x) - 1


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
"""out[i, k] = factor[k] Σ_j matrix[i, j, k] vector[j, k], for k under ``SIMD_WIDTH``.

These are eight small matrix-vector products at once, on contiguous arrays. LLVM leaves a loop of
eight scalar, and BLAS spends longer on a call than on so small a matrix.
"""
