"""A few weighted RTs that stand for all of a cell's trials in a sum of log densities."""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel, routine
from choicefit.likelihoods.likelihood import Cells

# A group's width in spreads at the leading edge, and its growth with the distance from there.
_NARROWEST, _GROWTH = 0.15, 0.8
# A group's error goes as its width to the fourth, so groups shrink beyond this many trials.
_TRIALS = 150


class Nodes(NamedTuple):
    """Cell c's nodes for response r are those from ``edges[c, r]`` to ``edges[c, r + 1]``."""

    rt: Array
    weight: Array
    edges: Array

    @classmethod
    def of(cls, cells: Cells) -> "Nodes":
        return cls(*_compress(cells.rt, cells.edges))


@routine
def _gauss(times: Array, rt: Array, weight: Array) -> int:
    """Write up to two nodes with the first three moments of ``times``. Returns how many."""
    mean, second, third = times.sum() / times.size, 0.0, 0.0
    for time in times:
        second, third = second + (time - mean) ** 2, third + (time - mean) ** 3
    sd = math.sqrt(second / times.size)
    if sd < 1e-9:
        rt[0], weight[0] = mean, times.size
        return 1
    half_skew = 0.5 * third / (second * sd)
    root = math.sqrt(1 + half_skew * half_skew)
    for i, side in enumerate((-1, 1)):
        rt[i] = mean + sd * (half_skew + side * root)
        weight[i] = 0.5 * times.size * (1 - side * half_skew / root)
    return 2


@kernel
def _compress(times: Array, edges: Array) -> tuple[Array, Array, Array]:
    rt, weight, own, count = np.empty(times.size), np.empty(times.size), np.empty_like(edges), 0
    for cell in range(len(edges)):
        own[cell] = count
        pooled = np.sort(times[edges[cell, 0] : edges[cell, -1]])
        n = pooled.size
        if n == 0:
            continue
        bulk, spread = pooled[35 * n // 100], pooled[7 * n // 10] - pooled[n // 10]
        fineness = min(_TRIALS / n, 1.0) ** 0.25
        for r in range(edges.shape[1] - 1):
            first, last = edges[cell, r], edges[cell, r + 1]
            while first < last:
                width = fineness * (_NARROWEST * spread + _GROWTH * max(times[first] - bulk, 0.0))
                end = first + np.searchsorted(times[first:last], times[first] + width, "right")
                count += _gauss(times[first:end], rt[count:], weight[count:])
                first = end
            own[cell, r + 1] = count
    return rt[:count], weight[:count], own
