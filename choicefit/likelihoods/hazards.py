"""Each RTCON accumulator's cumulative hazard H, as a function of its drift.

The probit of one accumulator's survivor is nearly linear in its drift and threshold, so a few
chains serve all ratings. Each rating then averages over its range of thresholds.
"""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.leaky import probits
from choicefit.likelihoods.normal import PEAK, mills
from choicefit.likelihoods.quadrature import MOST_NODES, RULES, lagrange
from choicefit.likelihoods.vector_math import SIMD_WIDTH, exp, log, log1p
from choicefit.simulators.bridges import OVERSHOOT
from choicefit.simulators.rtcon import STEP, Parameters, dynamics

# The first steps are knots themselves. Later knots are evenly spaced in log time.
_SINGLE = 6
_TINY = 1e-300


class Hazards(NamedTuple):
    knots: Array
    series: Array
    """Chebyshev coefficients of log H: (ratings, degree, a step before each knot, then at it)."""
    axes: Array
    """For each rating, the number of coefficients, and the ``drift_axis`` that they are on."""


@inline
def sharpness(p: Parameters) -> float:
    """The Péclet number, drift × distance / variance, of the highest threshold at full drift."""
    _, gain, noise = dynamics(p, STEP)
    top = p.d.max() + 0.5 * p.d_range
    return gain / noise * (top / noise + 2 * OVERSHOOT)


@inline
def blurred(peclet: float, p: Parameters) -> float:
    """A Péclet number, lowered for the detail that variable thresholds smooth away."""
    return peclet / (1 + peclet * 0.004 * p.d_range / p.d.max())


@inline
def count_of(wanted: float, most: int) -> int:
    return int(wanted) if wanted < most else most


@inline
def drift_axis(top: float, peclet: float) -> tuple[float, float, float]:
    """(offset, middle, half): (√(v + offset) - middle) / half is -1 at v = 0 and 1 at ``top``."""
    offset = top * (0.2 + 3 / (peclet + 1))
    low, high = math.sqrt(offset), math.sqrt(top + offset)
    return offset, 0.5 * (low + high), 0.5 * (high - low)


@routine
def _chebyshev_drifts(axis: tuple[float, float, float], count: int) -> tuple[Array, Array]:
    """Rising drifts, and the matrix from values at them to Chebyshev coefficients."""
    (offset, middle, half), drifts, basis = axis, np.empty(count), np.empty((count, count))
    for j in range(count):
        x = -math.cos(math.pi / count * (j + 0.5))
        drifts[j], basis[0, j] = (middle + half * x) ** 2 - offset, 1 / count
        now, before = x, 1.0
        for k in range(1, count):
            basis[k, j], now, before = 2 / count * now, 2 * x * now - before, now
    return drifts, basis


@routine
def _log_mean_hazard(each: Array, weights: Array) -> Array:
    """log H of the mean survivor, from probits (rising thresholds, anything)."""
    size, highest = each.shape[1], each[-1]
    finished, running = np.zeros(size), np.zeros(size)
    for j in range(weights.size):
        weight, row = weights[j], each[j]
        for i in range(size):
            # Late survivors are taken relative to the highest threshold's, or they would underflow.
            y, least = min(row[i], highest[i]), min(highest[i], 0.0)
            tail = PEAK * exp(0.5 * (least * least - y * y)) * mills(abs(y))
            finished[i] += weight * (tail if y > 0 else 1 - tail)
            running[i] += weight * (1 - tail if y > 0 else tail)
    for i in range(size):
        late = 0.5 * min(highest[i], 0.0) ** 2 - log(running[i] + _TINY)
        running[i] = log((-log1p(-finished[i]) if finished[i] < 0.4 else late) + _TINY)
    return running


@routine
def _chains(
    p: Parameters, low: float, high: float, knots: Array, fineness: float
) -> tuple[Array, ...]:
    """Widths from ``low`` to ``high``, drifts, and probits for (widths, knots × drifts)."""
    (keep, gain, noise), spread = dynamics(p, STEP), math.log(high / low)
    size = 1 if spread < 1e-6 else count_of(2.5 + 3 * fineness * spread**0.7, MOST_NODES)
    widths, passes, top = low * np.exp(np.linspace(0, spread, size)), int(fineness), gain / noise
    drifts = _chebyshev_drifts(drift_axis(1.0, sharpness(p)), passes * SIMD_WIDTH)[0]
    table = np.empty((size, passes, knots.size, SIMD_WIDTH))
    for j in range(size):
        for k in range(passes):
            some = top * drifts[k * SIMD_WIDTH : (k + 1) * SIMD_WIDTH]
            threshold = max(widths[j] - 2 * OVERSHOOT, 0.0)
            table[j, k] = probits(keep, some, top, threshold, knots, fineness)
    return widths, drifts, table.transpose(0, 1, 3, 2).copy().reshape(size, -1)


@routine
def tabulate(p: Parameters, last: int, fineness: float) -> Hazards:
    """The hazards through step ``last``. A ``fineness`` of 2 about doubles every grid."""
    count, (_, gain, noise), highest = p.d.size, dynamics(p, STEP), sharpness(p)
    length = math.log(last / _SINGLE)
    later = count_of(2 + length * fineness * 3 * math.sqrt(1 + blurred(highest, p) / 40), 200)
    knots = np.arange(1.0, _SINGLE + later + 1)
    knots[_SINGLE - 1 :] = _SINGLE * np.exp(np.linspace(0, length, later + 1))
    knots[-1] = last
    earlier = lagrange(np.log(knots), np.log(np.maximum(knots - 1, 1)), 6).T

    centres, half = p.d / noise + 2 * OVERSHOOT, 0.5 * p.d_range / noise
    widths, drifts, table = _chains(p, centres.min() - half, centres.max() + half, knots, fineness)
    offset = drift_axis(1.0, highest)[0]
    series, axes = np.empty((count, MOST_NODES, 2 * knots.size)), np.empty((count, 4))
    for r in range(count):
        gap = p.c[r] - p.c[r - 1] if 0 < r < count - 1 else math.inf
        top, low, high = math.erf(gap / math.sqrt(8)) + 1e-3, centres[r] - half, centres[r] + half
        peclet = top * gain / noise * high
        steepness, axis = fineness * math.sqrt(1 + peclet / 8), drift_axis(top, peclet)
        degree = count_of(2 + 2.8 * fineness * math.sqrt(1 + blurred(peclet, p) / 8), MOST_NODES)
        nodes = count_of(1.9 + 2 * steepness * math.log(high / low) ** 0.7, MOST_NODES)
        # The mean over thresholds is by quadrature in their square root.
        roots = math.sqrt(low) + (math.sqrt(high) - math.sqrt(low)) * RULES[nodes, 0, :nodes]
        weights = roots * RULES[nodes, 1, :nodes]
        wanted, to_series = _chebyshev_drifts(axis, degree)
        to_drifts = lagrange(np.sqrt(drifts + offset), np.sqrt(wanted + offset), SIMD_WIDTH)
        by_width = (lagrange(widths, roots * roots, 5) @ table).reshape(nodes, drifts.size, -1)
        each = np.empty((nodes, degree, knots.size))
        for j in range(nodes):
            np.dot(to_drifts, by_width[j], each[j])
        logs = _log_mean_hazard(each.reshape(nodes, -1), weights / weights.sum())
        at_knots = to_series @ logs.reshape(degree, -1)
        before = at_knots @ earlier
        for k in range(degree):
            for t in range(knots.size):
                series[r, k, t], series[r, k, knots.size + t] = before[k, t], at_knots[k, t]
        axes[r, 0], axes[r, 1], axes[r, 2], axes[r, 3] = degree, axis[0], axis[1], axis[2]
    return Hazards(knots, series, axes)
