"""Polynomials on (0, 1), held as their values at Gauss-Legendre nodes, and equations for them.

There are several grids, each with one node fewer than a whole number of vector instructions. The
spare column holds an equation's right side. Every row here has ``WIDTH`` elements.
"""

import numpy as np
from numpy.polynomial import legendre

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.short_rows import LENGTHS, add_multiple, eliminate, weighted_sum
from choicefit.likelihoods.vector_math import SIMD_WIDTH

WIDTH = max(LENGTHS)
SIZES = np.array(LENGTHS) - 1
"""The number of nodes in each grid."""

NODES, WEIGHTS = np.full((SIZES.size, WIDTH), 0.5), np.zeros((SIZES.size, WIDTH))
# For each grid and node, what a value there adds to each of the results.
_TO_SLOPES, _TO_CURVATURES, _TO_LEGENDRE = np.zeros((3, SIZES.size, WIDTH, WIDTH))
_TO_SUMMARY = np.zeros((SIZES.size, WIDTH, SIMD_WIDTH))
for _grid, _n in enumerate(SIZES):
    _x, _weights = legendre.leggauss(_n)
    _basis = np.linalg.inv(legendre.legvander(_x, _n - 1))
    NODES[_grid, :_n], WEIGHTS[_grid, :_n] = (1 + _x) / 2, _weights / 2
    _TO_SLOPES[_grid, :_n, :_n] = legendre.legval(_x, legendre.legder(_basis, 1, 2))
    _TO_CURVATURES[_grid, :_n, :_n] = legendre.legval(_x, legendre.legder(_basis, 2, 2))
    _TO_LEGENDRE[_grid, :_n, :_n] = _basis.T
    _TO_SUMMARY[_grid, :_n, :2] = legendre.legval([-1, 1], _basis)
    _TO_SUMMARY[_grid, :_n, 2:4] = _basis[-2:].T
    if _grid:
        _TO_SUMMARY[_grid, :_n, 4:6] = _basis[SIZES[_grid - 1] - 2 : SIZES[_grid - 1]].T
_SLOPE_ROWS, _CURVATURE_ROWS = (np.ascontiguousarray(x.mT) for x in (_TO_SLOPES, _TO_CURVATURES))


@inline
def _apply(weights: Array, grid: int, values: Array, columns: int, out: Array) -> None:
    """out = values @ weights[grid], in the first ``columns``."""
    stride = weights.shape[2]
    for block in range(0, columns, SIMD_WIDTH):
        weighted_sum(
            out, block, values, SIZES[grid], weights, grid * WIDTH * stride + block, stride
        )


@inline
def differentiate(grid: int, values: Array, slopes: Array, curvatures: Array) -> None:
    """Write the first and second derivatives at the nodes."""
    _apply(_TO_SLOPES, grid, values, SIZES[grid], slopes)
    _apply(_TO_CURVATURES, grid, values, SIZES[grid], curvatures)


@inline
def summarise(grid: int, values: Array, spare: Array) -> tuple[float, float, float, float]:
    """The values at 0 and 1, and the size of the highest terms on this grid and the one below."""
    _apply(_TO_SUMMARY, grid, values, SIMD_WIDTH, spare)
    return spare[0], spare[1], abs(spare[2]) + abs(spare[3]), abs(spare[4]) + abs(spare[5])


@routine
def to_series(grid: int, values: Array, series: Array) -> None:
    """Write the coefficients of the Legendre polynomials."""
    _apply(_TO_LEGENDRE, grid, values, SIZES[grid], series)


@routine
def from_series(series: Array, terms: int, x: Array, n: int, out: Array, spare: Array) -> None:
    """Write the sum of the first ``terms`` at ``x[:n]`` into ``out``, by Clenshaw's recurrence."""
    for i in range(n):
        out[i] = spare[i] = 0.0
    for k in range(terms - 1, -1, -1):
        coefficient, first, second = series[k], (2 * k + 1) / (k + 1), (k + 1) / (k + 2)
        for i in range(n):
            total = coefficient + first * (2 * x[i] - 1) * out[i] - second * spare[i]
            out[i], spare[i] = total, out[i]


@routine
def solve(grid: int, rate: float, advection: Array, values: Array, matrix: Array) -> None:
    """Replace ``values`` by the y for which y'' + advection y' - rate y = values, at each node.

    The diagonal is large enough to do without pivoting.
    """
    n, length = SIZES[grid], SIZES[grid] + 1
    # Rows that start where a cache line does take a third less time.
    first = -(np.int64(matrix.ctypes.data) // 8) % SIMD_WIDTH
    for j in range(0, n, SIMD_WIDTH):
        for i in range(n):
            at, row = first + i * length + j, (grid * WIDTH + i) * WIDTH + j
            add_multiple(matrix, at, _CURVATURE_ROWS, row, advection[i], _SLOPE_ROWS, row)
    for i in range(n):
        matrix[np.uint64(first + i * length + i)] -= rate
        matrix[np.uint64(first + i * length + n)] = values[i]
    eliminate(matrix, first, length)
    for i in range(n):
        values[i] = matrix[np.uint64(first + i * length + n)]
