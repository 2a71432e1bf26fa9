"""What the hierarchical sampler's kernels share: tabulated priors, and small linear systems.

A call to LAPACK would cost more than such a system does, and would raise where these go on.
"""

import math

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.model.priors import SCORES

_FIRST, _SPACING = SCORES[0], SCORES[1] - SCORES[0]
# A pivot that rounding has left under this share of its diagonal entry is raised to it.
_LEAST_PIVOT = 1e-14


@routine
def log_prior(table: Array, value: float) -> float:
    """The log density, up to a constant, of a prior that is tabulated at each of `SCORES`."""
    knot = min(max(int(np.searchsorted(table, value)) - 1, 0), table.size - 2)
    rise = table[knot + 1] - table[knot]
    score = _FIRST + (knot + (value - table[knot]) / rise) * _SPACING
    return -0.5 * score * score - math.log(rise) if rise > 0 else -math.inf


@inline
def dot(a: Array, b: Array, size: int) -> float:
    """The dot product of the first `size` entries. Four sums keep the processor's pipeline full."""
    s0, s1, s2, s3, whole = 0.0, 0.0, 0.0, 0.0, size - size % 4
    for k in range(0, whole, 4):
        j = np.uint64(k)  # an unsigned index needs no test for counting from the end
        s0 += a[j] * b[j]
        s1 += a[j + np.uint64(1)] * b[j + np.uint64(1)]
        s2 += a[j + np.uint64(2)] * b[j + np.uint64(2)]
        s3 += a[j + np.uint64(3)] * b[j + np.uint64(3)]
    for k in range(whole, size):
        s0 += a[np.uint64(k)] * b[np.uint64(k)]
    return (s0 + s1) + (s2 + s3)


@routine
def cholesky(matrix: Array) -> None:
    """Replace a positive definite matrix, of which the lower half is read, by its lower factor."""
    for j in range(len(matrix)):
        row = matrix[j]
        row[j] = math.sqrt(max(row[j] - dot(row, row, j), _LEAST_PIVOT * row[j]))
        scale = 1 / row[j]
        for i in range(j + 1, len(matrix)):
            matrix[i, j], row[i] = (matrix[i, j] - dot(matrix[i], row, j)) * scale, 0.0


@routine
def solve_lower(root: Array, x: Array) -> None:
    """Replace x by the inverse of the lower triangular `root` times x."""
    for j in range(x.size):
        x[j] = (x[j] - dot(root[j], x, j)) / root[j, j]


@routine
def solve_upper(root: Array, x: Array) -> None:
    """Replace x by the inverse of the transpose of `root` times x."""
    for j in range(x.size - 1, -1, -1):
        x[j] = solved = x[j] / root[j, j]
        for k in range(j):
            x[k] -= root[j, k] * solved


@routine
def solve(root: Array, x: Array) -> None:
    """Replace x by the inverse of the matrix whose Cholesky factor is `root`, times x."""
    solve_lower(root, x)
    solve_upper(root, x)


@routine
def inverse(matrix: Array) -> Array:
    """The inverse of a positive definite matrix, whatever the scales of its rows."""
    root, columns = matrix.copy(), np.eye(len(matrix))
    cholesky(root)
    for j in range(len(matrix)):
        solve_lower(root, columns[j])
    return np.asarray(columns @ columns.T)
