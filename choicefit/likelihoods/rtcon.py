"""The distribution of RTCON's ratings and decision times (Ratcliff & Starns 2009).

Given the trial's match, the accumulators are independent, so their hazards combine as in any race.
That gives the chance of each rating at some steps, the knots, and interpolation gives the others.
A decision is spread evenly over its step, so the decision time's CDF is piecewise linear.
"""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.hazards import Hazards, blurred, count_of, sharpness, tabulate
from choicefit.likelihoods.normal import upper_tail
from choicefit.likelihoods.observation import Decisions
from choicefit.likelihoods.quadrature import RULES
from choicefit.likelihoods.smooth import Pair
from choicefit.likelihoods.vector_math import exp, expm1, log
from choicefit.simulators.rtcon import (
    FIRST_CRITERION,
    LAST_STEP,
    MOST_RATINGS,
    STEP,
    Parameters,
    unpack,
)

_MOST_MATCHES = 400

_LOG_STEPS = np.log(np.arange(LAST_STEP + 1).clip(1))
_TINY = 1e-300
# A density is a mean over this many seconds, so rounding does not decide it on the edge of a step.
_INSTANT = 1e-7


@routine
def _matches(p: Parameters, fineness: float) -> tuple[Array, Array]:
    """Nodes and weights of the trapezoid rule for the match."""
    mu, sd, reach = p.mu, p.sd, 3.6 + 0.8 * fineness
    # Nodes in an SD, enough for the normal's detail and the race's together.
    density = fineness * math.hypot(0.85, 0.6 * sd * math.sqrt(4 + blurred(sharpness(p), p) / 3))
    z = np.linspace(-reach, reach, count_of(2 + 2 * reach * density, _MOST_MATCHES))
    weights = np.exp(-0.5 * z * z)
    return mu + sd * z, weights / weights.sum()


@routine
def _given_matches(p: Parameters, hazards: Hazards, matches: Array) -> Array:
    """H for (ratings, a step before or at the knot, knots × matches)."""
    (knots, series, axes), size = hazards, matches.size
    count, below = len(axes), np.empty((len(axes) + 1, size))
    for r in range(1, count):
        for i in range(size):
            below[r, i] = matches[i] - p.c[r - 1]
    inner = below[1:count].ravel()
    for i in range(inner.size):
        inner[i] = upper_tail(inner[i])
    below[0], below[count] = 0.0, 1.0
    out, basis = np.empty((count, 2 * knots.size, size)), np.ones((int(axes[:, 0].max()), size))
    for r in range(count):
        degree, offset, middle, half = int(axes[r, 0]), axes[r, 1], axes[r, 2], axes[r, 3]
        for i in range(size):
            basis[1, i] = (math.sqrt(below[r + 1, i] - below[r, i] + offset) - middle) / half
        for k in range(2, degree):
            for i in range(size):
                basis[k, i] = 2 * basis[1, i] * basis[k - 1, i] - basis[k - 2, i]
        np.dot(series[r, :degree].T, basis[:degree], out[r])
    flat = out.ravel()
    for i in range(flat.size):
        flat[i] = exp(flat[i])
    out[:, 0] = 0.0
    return out.reshape(count, 2, -1)


@routine
def _chances_at_knots(p: Parameters, hazards: Hazards, fineness: float) -> tuple[Array, float]:
    """The chance of each rating at each knot, and of none by the last.

    Ties are broken at random, as if each finisher drew a uniform u. So rating r wins a step with
    chance q_r ∫ ∏ (1 - u q_j) du over the others, where q is the chance of finishing in that step.
    """
    matches, weights = _matches(p, fineness)
    given = _given_matches(p, hazards, matches)
    count, _, size = given.shape
    reached, products, q = np.zeros(size), np.ones((3, size)), np.empty((count, size))
    u, w = RULES[3, 0], RULES[3, 1]
    for r in range(count):
        for i in range(size):
            chance = -expm1(min(given[r, 0, i] - given[r, 1, i], 0.0))
            reached[i], q[r, i] = reached[i] - given[r, 0, i], chance
            for k in range(3):
                products[k, i] *= 1 - u[k] * chance
    for i in range(size):
        reached[i] = exp(reached[i])
    undecided = 0.0
    for i in range(size - weights.size, size):
        survivors = weights[i - size] * reached[i]
        for r in range(count):
            survivors *= 1 - q[r, i]
        undecided += survivors
    for r in range(count):
        for i in range(size):
            chance, above, below = q[r, i], 0.0, 1.0
            for k in range(3):  # the sum of three fractions, for one division
                own = 1 - u[k] * chance
                above, below = above * own + w[k] * products[k, i] * below, below * own
            q[r, i] = reached[i] * chance * above / below
    return (q.reshape(-1, weights.size) @ weights).reshape(count, -1), undecided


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
def _prepare(row: Array, latest: float, tolerance: float, work: Work) -> None:
    p, fineness = unpack(row), 1.0 if tolerance > 1e-5 else 2.0
    count, last = p.d.size, int(min(max(latest / STEP + 2, 12), LAST_STEP))
    race = row[FIRST_CRITERION:]  # the hazards do not depend on the match
    tabulated = work.tabulated[: race.size]
    if (race != tabulated).any() or last != work.marks[0]:
        work.hazards[0], tabulated[:] = tabulate(p, last, fineness), race
    chances, undecided = _chances_at_knots(p, work.hazards[0], fineness)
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
    """A cumulative chance, interpolated linearly between steps."""
    position = min(max(position, 0.0), last)
    step = np.uint32(position)
    low = sums[side, step]
    return low + (position - step) * (sums[side, step + np.uint32(1)] - low)


@inline
def _position(time: float) -> float:
    """A time in steps, such that position n is the end of step n."""
    return time * (1 / STEP) - 0.5


@inline
def _mass(sums: Array, start: float, end: float, last: int, half: int) -> float:
    """The chance between two positions. The smaller sums lose less in a difference."""
    side = np.uint32(start + end > 2 * half)
    return _sum_at(sums, side, end, last) - _sum_at(sums, side, start, last)


@routine
def _log_density(p: Array, response: int, t: Array, n: int, out: Array, work: Work) -> None:
    sums, (last, half) = work.sums[response], work.marks
    for i in range(n):
        start, end = _position(t[i] - 0.5 * _INSTANT), _position(t[i] + 0.5 * _INSTANT)
        out[i] = log(_mass(sums, start, end, last, half) * (1 / _INSTANT))


@routine
def _masses(
    p: Array, response: int, start: Array, end: Array, tolerance: float, work: Work
) -> bool:
    sums, (last, half) = work.sums[response], work.marks
    for i in range(start.size):
        start[i], end[i] = _mass(sums, _position(start[i]), _position(end[i]), last, half), 0.0
    return True


@routine
def _log_integral(
    p: Array, response: int, limits: Pair, line: Pair, negligible: float, work: Work
) -> float:
    sums, (last, half) = work.sums[response], work.marks
    start, end, total = max(_position(limits[0]), 0.0), _position(limits[1]), 0.0
    if end == math.inf:  # this includes the decisions after the last tabulated step
        return log(-_sum_at(sums, 1, start, last))
    while start < min(end, last):
        # The density is constant within a step, so there the line counts by its middle.
        stop = min(np.floor(start) + 1 if line[1] else last, end)
        middle = 0.5 * (start + stop + 1) * STEP
        total += (line[0] + line[1] * middle) * _mass(sums, start, stop, last, half)
        start = stop
    return log(total)


DECISIONS = Decisions(_workspace, _prepare, _log_density, _masses, _log_integral, shares_work=True)
