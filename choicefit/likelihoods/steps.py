"""From RTCON's chances at whole steps to RTs.

A decision is spread evenly over its step, so the decision time's CDF is piecewise linear, and the
uniform non-decision time makes a density a difference of two of its values.
"""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.guesses import guess_density
from choicefit.likelihoods.hazards import Hazards, tabulate
from choicefit.likelihoods.rtcon import chances_at_knots
from choicefit.likelihoods.timing import NO_RANGE, Timing
from choicefit.likelihoods.vector_math import exp, log
from choicefit.simulators.rtcon import LAST_STEP, MOST_RATINGS, STEP, ratings

_LOG_STEPS = np.log(np.arange(LAST_STEP + 1).clip(1))
_TINY = 1e-300


class Work(NamedTuple):
    """The hazards are kept, since cells that differ only in their evidence can share them."""

    hazards: list[Hazards]
    tabulated: Array
    """The parameters of those hazards."""
    sums: Array
    """(ratings, side, step): the chance by the end of a step, and minus the chance after it."""
    marks: Array
    """The last step in ``sums``, and the first by which half of the decisions are made."""


@routine
def _workspace() -> Work:
    nothing = Hazards(np.empty(0), np.empty((0, 0, 0)), np.empty((0, 0)))
    sums = np.empty((MOST_RATINGS, 2, LAST_STEP + 2))
    return Work([nothing], np.full(2 * MOST_RATINGS + 3, np.nan), sums, np.zeros(2, np.int64))


@routine
def _every_step(knots: Array, chances: Array) -> Array:
    """Between two knots, a log chance is the cubic in log time through the four nearest."""
    x, out = np.log(knots), np.empty((len(chances), int(knots[-1]) + 1))
    logs, flat = chances.ravel(), out.ravel()
    for i in range(logs.size):
        logs[i] = log(logs[i] + _TINY)
    for r in range(len(chances)):
        y, row = chances[r], out[r]
        row[0], row[1] = -math.inf, y[0]
        for t in range(knots.size - 1):
            j = min(max(t - 1, 0), knots.size - 4)
            x0, x1, x2, x3 = x[j], x[j + 1], x[j + 2], x[j + 3]
            a, b = (y[j + 1] - y[j]) / (x1 - x0), (y[j + 2] - y[j + 1]) / (x2 - x1)
            bend = (b - a) / (x2 - x0)
            twist = (((y[j + 3] - y[j + 2]) / (x3 - x2) - b) / (x3 - x1) - bend) / (x3 - x0)
            first, ceiling = y[j], max(y[t], y[t + 1]) + 1  # a cubic overshoots beside an underflow
            for step in range(np.uint64(knots[t] + 1), np.uint64(knots[t + 1] + 1)):
                at = _LOG_STEPS[step]
                cubic = first + (at - x0) * (a + (at - x1) * (bend + (at - x2) * twist))
                row[step] = min(cubic, ceiling)
    for i in range(flat.size):
        flat[i] = exp(flat[i])
    return out


@routine
def _prepare(p: Array, latest: float, tolerance: float, work: Work) -> None:
    count, fineness = ratings(p), 1.0 if tolerance > 1e-5 else 2.0
    last = int(min(max(latest / STEP + 2, 12), LAST_STEP))
    own, tabulated = p[2:-3], work.tabulated[: p.size - 5]
    if (own != tabulated).any() or last != work.marks[0]:
        work.hazards[0], tabulated[:] = tabulate(p, last, fineness), own
    chances, undecided = chances_at_knots(p, work.hazards[0], fineness)
    each, rest = _every_step(work.hazards[0].knots, chances), undecided / count
    if last == LAST_STEP:
        each[:, last] += rest
        rest = 0.0
    # Sharing out the small errors keeps them from adding up over a cell's trials.
    share, sums, half = 1 / (each.sum() + count * rest), work.sums, 0
    for r in range(count):
        before, after = 0.0, rest
        for step in range(last + 1):
            before += each[r, step]
            sums[r, 0, step], sums[r, 1, last - step] = before * share, -after * share
            after += each[r, last - step]
        sums[r, :, last + 1] = sums[r, :, last]
    while half < last and sums[:count, 0, half].sum() < 0.5:
        half += 1 + half // 4
    work.marks[0], work.marks[1] = last, half


@inline
def _sum_at(sums: Array, side: int, position: float, last: int) -> float:
    """Position n is the end of step n."""
    position = min(max(position, 0.0), last)
    step = np.uint32(position)
    low = sums[side, step]
    return low + (position - step) * (sums[side, step + np.uint32(1)] - low)


@routine
def _log_densities(
    p: Array, response: int, responses: int, rt: Array, tolerance: float, out: Array, work: Work
) -> None:
    t0, st, lapse = p[-3], max(p[-2], NO_RANGE), p[-1]
    sums, last, half, reach = work.sums[response], work.marks[0], work.marks[1], 0.5 * st / STEP
    for i in range(rt.size):
        position = (rt[i] - t0) * (1 / STEP) - 0.5
        side = np.uint32(position > half)  # the smaller sums lose less in a difference
        out[i] = _sum_at(sums, side, position + reach, last) - _sum_at(
            sums, side, position - reach, last
        )
    for i in range(rt.size):
        out[i] = log((1 - lapse) / st * out[i] + lapse / responses * guess_density(rt[i]))


@routine
def _tail(p: Array, response: int, rt: float, after: bool, negligible: float, work: Work) -> float:
    """The mean of the sums over the non-decision range, one linear piece at a time."""
    sums, last, side = work.sums[response], work.marks[0], int(after)
    if rt == math.inf and after:
        return 0.0
    reach = 0.5 * max(p[-2], NO_RANGE) / STEP
    position = min(max((rt - p[-3]) / STEP - 0.5, -reach), last + reach)
    low, high, total = position - reach, position + reach, 0.0
    edge = low
    while edge < high:
        end = min(max(math.floor(edge) + 1.0, 0.0), high) if edge < last else high
        total += (end - edge) * _sum_at(sums, side, 0.5 * (edge + end), last)
        edge = end
    return abs(total) / (high - low)


TIMING = Timing(_workspace, _prepare, _log_densities, _tail, shares_work=True)
