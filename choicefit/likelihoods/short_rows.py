"""Linear algebra on rows of a few SIMD vectors, written as LLVM instructions.

LLVM leaves such short loops scalar, and LAPACK spends longer on a call than on so small a matrix.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from choicefit.likelihoods.vector_math import SIMD_WIDTH

ZEROS = np.zeros(SIMD_WIDTH)
LENGTHS = tuple(SIMD_WIDTH * vectors for vectors in (1, 2, 3, 4, 6, 8))
"""The lengths of row that ``eliminate`` has code for."""

_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), SIMD_WIDTH), ir.IntType(64)


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _plus_multiple(builder: Any, vector: Any, factor: Any, other: Any) -> Any:
    factors = _VECTOR(None)
    for element in range(SIMD_WIDTH):
        factors = builder.insert_element(factors, factor, ir.IntType(32)(element))
    term = builder.fmul(factors, other, flags=["contract"])
    return builder.fadd(vector, term, flags=["contract"])


def _type_add_multiple(
    context: Any, out: Any, i: Any, x: Any, j: Any, factor: Any, y: Any, k: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        result, first, second = (
            _vector_at(context, builder, signature.args[at], *given[at : at + 2])
            for at in (0, 2, 5)
        )
        first, second = (builder.load(x, align=8) for x in (first, second))
        builder.store(_plus_multiple(builder, first, given[4], second), result, align=8)

    return types.none(out, types.intp, x, types.intp, types.float64, y, types.intp), generate


add_multiple: Any = intrinsic(_type_add_multiple)
"""``(out, i, x, j, factor, y, k)``: out[i + n] = x[j + n] + factor y[k + n], for n under
``SIMD_WIDTH``. The arrays are contiguous, and the indices count through all of their elements."""


def _type_weighted_sum(
    context: Any, out: Any, i: Any, weights: Any, count: Any, rows: Any, j: Any, stride: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        factors = context.make_array(weights)(context, builder, given[2]).data
        total = cgutils.alloca_once(builder, _VECTOR)
        builder.store(_VECTOR(None), total)
        with cgutils.for_range(builder, given[3]) as k:
            at = builder.add(given[5], builder.mul(k.index, given[6]))
            factor = builder.load(builder.gep(factors, [k.index]))
            row = builder.load(_vector_at(context, builder, rows, given[4], at), align=8)
            builder.store(_plus_multiple(builder, builder.load(total), factor, row), total)
        builder.store(builder.load(total), _vector_at(context, builder, out, *given[:2]), align=8)

    return types.none(out, types.intp, weights, types.intp, rows, types.intp, types.intp), generate


weighted_sum: Any = intrinsic(_type_weighted_sum)
"""``(out, i, weights, count, rows, j, stride)``: out[i + n] = Σ weights[k] rows[j + k stride + n],
over k under ``count``, and otherwise like ``add_multiple``."""


def _gauss_jordan(builder: Any, matrix: Any, length: int) -> None:
    """Each pivot's row stays in registers, and the vectors that are done with are skipped."""
    rows, vectors = length - 1, length // SIMD_WIDTH

    def element(row: Any, column: Any) -> Any:
        return builder.gep(matrix, [builder.add(builder.mul(row, _INDEX(length)), column)])

    def vector(row: Any, j: int) -> Any:
        return builder.bitcast(element(row, _INDEX(j * SIMD_WIDTH)), _VECTOR.as_pointer())

    for first in range(vectors):
        start, stop = first * SIMD_WIDTH, min((first + 1) * SIMD_WIDTH, rows)
        with cgutils.for_range(builder, _INDEX(stop), _INDEX(start)) as pivots:
            k = pivots.index
            inverse = builder.fdiv(ir.DoubleType()(1), builder.load(element(k, k)))
            pivot = {
                j: _plus_multiple(
                    builder, _VECTOR(None), inverse, builder.load(vector(k, j), align=8)
                )
                for j in range(first, vectors)
            }
            with cgutils.for_range(builder, _INDEX(rows)) as each:
                factor = builder.fneg(builder.load(element(each.index, k)))
                for j, other in pivot.items():
                    old = builder.load(at := vector(each.index, j), align=8)
                    builder.store(_plus_multiple(builder, old, factor, other), at, align=8)
            for j, other in pivot.items():
                builder.store(other, vector(k, j), align=8)


def _type_eliminate(context: Any, matrix: Any, first: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        data = builder.gep(context.make_array(matrix)(context, builder, given[0]).data, [given[1]])
        for known in LENGTHS:
            with builder.if_then(builder.icmp_signed("==", given[2], _INDEX(known))):
                _gauss_jordan(builder, data, known)

    return types.none(matrix, types.intp, types.intp), generate


eliminate: Any = intrinsic(_type_eliminate)
"""``(matrix, first, length)`` solves ``length - 1`` equations without pivoting. Their rows start at
``matrix[first]``, and each ends in its right side, which becomes its unknown."""
