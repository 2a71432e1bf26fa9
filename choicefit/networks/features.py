"""A fixed-length description of a cell, in units of the cell's own response times.

RTs are centred and scaled by two of their quantiles, and parameters are predicted in the same
units, so one network covers fast and slow people. The responses are reversed where that makes the
higher ones the more frequent.
"""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel
from choicefit.families.family import Family
from choicefit.likelihoods.vector_math import log

# Histogram knots on the warped scale: from guesses well before the bulk, to the far right tail.
_BINS, _FIRST, _LAST = 34, -3.0, 5.25
# The warp is linear within about this share of the spread, where the leading edge lies.
_LINEAR = 0.3
# Keeps the scale positive when RTs are tied.
_SMALLEST_SPREAD = 0.005
_QUANTILES = np.array([0.005, 0.01, 0.02, 0.035, 0.06, 0.2, 0.3, 0.4, 0.55, 0.8, 0.9, 0.95, 0.98])
_FASTEST, _SLOWEST = 5, 2
_PER_RESPONSE = 2 * _BINS + 4
_POOLED = _QUANTILES.size + _FASTEST + _SLOWEST + 11

FEWEST_RESPONSES = 8
"""A cell with fewer responses than this has no usable centre and spread."""


class Description(NamedTuple):
    """Features of some cells, and their units: target = gain * coordinates[order] + offset."""

    features: Array
    gain: Array
    offset: Array
    order: Array

    def to_targets(self, coordinates: Array) -> Array:
        """For coordinates (..., cells, axes)."""
        return self.gain * self._reordered(coordinates) + self.offset

    def to_coordinates(self, targets: Array) -> Array:
        return self._reordered((targets - self.offset) / self.gain)

    def _reordered(self, x: Array) -> Array:
        """Swapping the responses twice changes nothing, so this is its own inverse."""
        return np.take_along_axis(x, np.broadcast_to(self.order, x.shape), axis=-1)


@inline
def feature_count(responses: int) -> int:
    return responses * _PER_RESPONSE + _POOLED


@inline
def _warp(rt: float, centre: float, spread: float) -> float:
    x = (rt - centre) * (1 / (_LINEAR * spread))
    return min(max(math.copysign(log(abs(x) + math.sqrt(x * x + 1)), x), _FIRST), _LAST)


@inline
def _quantile(ordered: Array, count: int, share: float) -> float:
    position = share * (count - 1)
    i = int(position)
    return ordered[i] + (position - i) * (ordered[i + 1] - ordered[i])


@kernel
def _describe(
    response: Array, rt: Array, ordered: Array, windows: Array, responses: int
) -> tuple[Array, Array]:
    cells, size = rt.shape
    features, frames = np.zeros((cells, feature_count(responses)), np.float32), np.empty((cells, 3))
    warped, counts, moments = (
        np.empty(size),
        np.empty((responses, _BINS + 1)),
        np.empty((responses, 3)),
    )
    for cell in range(cells):
        times, out = ordered[cell], features[cell]
        n = np.searchsorted(times, math.inf)
        centre = _quantile(times, n, 0.1)
        spread = _quantile(times, n, 0.7) - centre + _SMALLEST_SPREAD
        for i in range(size):
            warped[i] = _warp(rt[cell, i], centre, spread)
        counts[:], moments[:] = 0, 0
        for i in range(size):
            r, x = response[cell, i], warped[i]
            if r >= 0:
                position = (x - _FIRST) * ((_BINS - 1) / (_LAST - _FIRST))
                knot = int(position)
                counts[r, knot] += knot + 1 - position
                counts[r, knot + 1] += position - knot
                moments[r, 0] += 1
                moments[r, 1] += x
                moments[r, 2] += x * x
        balance = 0.0
        for r in range(responses):
            balance += moments[r, 0] * (2 * r + 1 - responses)
        swapped = int(balance < 0)
        frames[cell, 0], frames[cell, 1], frames[cell, 2] = centre, spread, swapped
        for r in range(responses):
            at = (responses - 1 - r if swapped else r) * _PER_RESPONSE
            total, running = moments[r, 0], 0.0
            for knot in range(_BINS):
                running += counts[r, knot]
                out[at + knot] = math.sqrt(counts[r, knot] / n)
                out[at + _BINS + knot] = running / math.sqrt(n * (total + 1))
            at += 2 * _BINS
            out[at], out[at + 1] = total / n, log((total + 0.5) / n)
            out[at + 2], out[at + 3] = moments[r, 1] / (total + 1), moments[r, 2] / (total + 1)
        at = responses * _PER_RESPONSE
        for i in range(_QUANTILES.size):
            out[at + i] = _warp(_quantile(times, n, _QUANTILES[i]), centre, spread)
        at += _QUANTILES.size
        for i in range(_FASTEST + _SLOWEST):
            out[at + i] = _warp(times[i if i < _FASTEST else n + _FASTEST - 1 - i], centre, spread)
        low, high, deadline = windows[cell]
        end = min(high, deadline, 1e3)
        context = (
            log(float(n)),
            1 / math.sqrt(n),
            log(centre + 0.1),
            log(spread),
            log(centre / spread + 0.1),
            low,
            _warp(low, centre, spread),
            _warp(end, centre, spread),
            1 / end,
            1.0 if deadline < high else 0.0,
            math.sqrt(1 - n / size),
        )
        for i in range(len(context)):
            out[out.size - len(context) + i] = context[i]
    return features, frames


def describe(family: Family, response: Array, rt: Array, windows: Array) -> Description:
    """Describe cells of equal size, as ``Simulator.cells`` lays them out."""
    features, frames = _describe(response, rt, np.sort(rt, axis=1), windows, family.responses)
    centre, spread, swapped = frames.T
    axes = [axis for _, axis in family.axes]
    gain, offset = np.ones((len(rt), len(axes))), np.zeros((len(rt), len(axes)))
    for i, axis in enumerate(axes):
        if axis.logarithmic:
            offset[:, i] = -axis.time_power * np.log(spread)
        else:
            gain[:, i] = spread**-axis.time_power
        if axis.a_latency:
            offset[:, i] = -centre * gain[:, i]
        if axis.mirrored:
            gain[:, i] *= 1 - 2 * swapped
    order = np.where(swapped[:, None], family.swapped_axes, np.arange(len(axes)))
    return Description(features, gain, offset, order)
