"""A fixed-length description of a cell, in units of that cell's response times.

RTs are centred and scaled by two of their quantiles, and parameters are predicted in the same
units, so one network covers fast and slow people. A symmetric family's responses are reversed where
that makes the higher ones the more frequent.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, RowKernel, inline, routine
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
_TOTAL = _BINS + 1
_PER_RESPONSE = 2 * _BINS + 4
_POOLED = _QUANTILES.size + _FASTEST + _SLOWEST + 11

FEWEST_RESPONSES = 8
"""A cell with fewer responses than this has no usable centre and spread."""


class Description(NamedTuple):
    """Features of some cells, and their units: target = gain * coordinates[order] + offset."""

    features: Any
    gain: Array
    offset: Array
    order: Array

    def to_targets(self, coordinates: Array) -> Array:
        """For coordinates (..., cells, axes)."""
        return self.gain * self._reordered(coordinates) + self.offset

    def to_coordinates(self, targets: Array) -> Array:
        return self._reordered((targets - self.offset) / self.gain)

    def _reordered(self, x: Array) -> Array:
        """Swapping the responses twice changes nothing, so this also undoes itself."""
        return np.take_along_axis(x, np.broadcast_to(self.order, x.shape), axis=-1)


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


@routine
def _describe_responses(work: Array, n: int, swapped: bool, out: Array) -> None:
    """``work`` has a row for each response: its counts at the knots, then three moments."""
    for r in range(len(work)):
        at = (len(work) - 1 - r if swapped else r) * _PER_RESPONSE
        total, running = work[r, _TOTAL], 0.0
        for knot in range(_BINS):
            running += work[r, knot]
            out[at + knot] = math.sqrt(work[r, knot] / n)
            out[at + _BINS + knot] = running / math.sqrt(n * (total + 1))
        at += 2 * _BINS
        out[at], out[at + 1] = total / n, log((total + 0.5) / n)
        out[at + 2] = work[r, _TOTAL + 1] / (total + 1)
        out[at + 3] = work[r, _TOTAL + 2] / (total + 1)


@routine
def _describe_pooled(
    times: Array, n: int, centre: float, spread: float, window: Array, out: Array
) -> None:
    at = out.size - _POOLED
    for i in range(_QUANTILES.size):
        out[at + i] = _warp(_quantile(times, n, _QUANTILES[i]), centre, spread)
    at += _QUANTILES.size
    for i in range(_FASTEST + _SLOWEST):
        out[at + i] = _warp(times[i if i < _FASTEST else n + _FASTEST - 1 - i], centre, spread)
    low, high, deadline = window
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
        math.sqrt(1 - n / times.size),
    )
    for i in range(len(context)):
        out[out.size - len(context) + i] = context[i]


@RowKernel
def describe_cells(
    cell: int,
    response: Array,
    rt: Array,
    ordered: Array,
    windows: Array,
    symmetric: bool,
    warps: Array,
    works: Array,
    features: Array,
    frames: Array,
) -> None:
    """Fill one cell's ``features``, and its row of ``frames``: centre, spread and whether swapped.

    ``ordered`` has its RTs sorted. ``warps`` is scratch, and ``works`` scratch that starts at zero.
    """
    n = ordered.shape[1]
    while math.isnan(ordered[cell, n - 1]):
        n -= 1
    times, warped, work = ordered[cell, :n], warps[cell], works[cell]
    while times[n - 1] == math.inf:
        n -= 1
    centre = _quantile(times, n, 0.1)
    spread = _quantile(times, n, 0.7) - centre + _SMALLEST_SPREAD
    for i in range(times.size):
        warped[i] = _warp(rt[cell, i], centre, spread)
    for i in range(times.size):
        r, x = response[cell, i], warped[i]
        if r >= 0:
            position = (x - _FIRST) * ((_BINS - 1) / (_LAST - _FIRST))
            knot = int(position)
            work[r, knot] += knot + 1 - position
            work[r, knot + 1] += position - knot
            work[r, _TOTAL] += 1
            work[r, _TOTAL + 1] += x
            work[r, _TOTAL + 2] += x * x
    balance = 0.0
    for r in range(len(work)):
        balance += work[r, _TOTAL] * (2 * r + 1 - len(work))
    swapped = symmetric and balance < 0
    frames[cell, 0], frames[cell, 1], frames[cell, 2] = centre, spread, 1.0 if swapped else 0.0
    _describe_responses(work, n, swapped, features[cell])
    _describe_pooled(times, n, centre, spread, windows[cell], features[cell])


def _features(
    response: Any, rt: Any, windows: Any, responses: int, symmetric: bool
) -> tuple[Any, Any]:
    import torch  # it takes a second, which fits without a network need not wait for

    response, rt, windows = map(torch.as_tensor, (response, rt, windows))
    # On a CPU, numpy sorts several times faster than torch.
    ordered = rt.sort().values if rt.is_cuda else torch.from_numpy(np.sort(rt.numpy()))
    works, frames = rt.new_zeros(len(rt), responses, _TOTAL + 3), rt.new_empty(len(rt), 3)
    features = rt.new_empty(len(rt), feature_count(responses), dtype=torch.float32)
    filled = torch.empty_like(rt), works, features, frames
    describe_cells(response, rt, ordered, windows, symmetric, *filled)
    return features, frames


def unswapped(response: Any, rt: Any, windows: Any, responses: int) -> Any:
    """The features of ``describe``, with the responses always in their own order."""
    return _features(response, rt, windows, responses, False)[0]


def describe(family: Family, response: Any, rt: Any, windows: Any) -> Description:
    """Describe cells (cells, trials), the shorter of which end in NaN as their RTs.

    The features stay on the trials' device.
    """
    features, frames = _features(response, rt, windows, family.responses, family.symmetric)
    centre, spread, swapped = frames.cpu().numpy().T
    axes = [axis for _, axis in family.axes]
    gain, offset = np.ones((len(rt), len(axes))), np.zeros((len(rt), len(axes)))
    for i, axis in enumerate(axes):
        if axis.logarithmic:
            offset[:, i] = -axis.time_power * np.log(spread)
        else:
            gain[:, i] = spread**-axis.time_power
        if axis.latency:
            offset[:, i] = -centre * gain[:, i]
        if axis.mirrored:
            gain[:, i] *= 1 - 2 * swapped
    order = np.where(swapped[:, None], family.swapped_axes, np.arange(len(axes)))
    return Description(features, gain, offset, order)
