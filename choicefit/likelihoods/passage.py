"""The density of a diffusion's decisions, for one drift, from its Fokker-Planck equation.

The equation is solved until next to no trial is undecided, and later only if a later time is asked
for. The solver does not conserve probability by construction, so the total is a check on it. A
solution whose total is off is made again more finely, and the rest of that error is divided out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float64, from_dtype, int64, typeof, types, void

from choicefit.compiled import Array, routine
from choicefit.likelihoods import driftless, fokker_planck
from choicefit.likelihoods.definition import separation
from choicefit.likelihoods.fokker_planck import FAILED, RUNNING, advance, begin, knot
from choicefit.likelihoods.linking import MATRIX, VECTOR, separate
from choicefit.likelihoods.quadrature import RULES
from choicefit.likelihoods.smooth import BLOCK, Work, workspace
from choicefit.likelihoods.vector_math import SIMD_WIDTH, exp, log

# The solver's tolerance, as a share of the bound on one trial's error.
_SHARE = 0.07
# A total may be off by this many times the tolerance. Otherwise the solver's is cut tenfold, at
# most twice, and the last total may also be off by the third number.
_OFF, _ATTEMPTS, _LOOSEST = 7.0, 3, 1e-4
# All the mass lies where the density is within these nats of its peak, or else before this time.
_DEPTH, _HORIZON = 21.0, 300.0
# The density is scanned at the knots, and at so many earlier times that are this factor apart.
_EARLIER, _FACTOR = 16, 32.0
# A panel of the total has so many nodes, and covers at most so many steps.
_NODES, _STEPS = 8, 5

SUMMARY = np.dtype(
    [
        *((name, float) for name in ("sv", "log_total", "latest")),
        # For each response, its span, and its share of the trials that are undecided at ``latest``.
        *((name, float, 2) for name in ("earliest", "step", "later")),
        ("smooth_over", float, 2),  # the step that the curvature alone allows
        *((name, np.int64) for name in ("failed", "cut_short")),
    ]
)


class Passage(NamedTuple):
    """The decision parameters, and a record each of ``SOLUTION``, ``START`` and ``SUMMARY``."""

    p: Array
    solution: Any
    start: Any
    summary: Any


_RECORDS = map(from_dtype, (fokker_planck.SOLUTION, driftless.START, SUMMARY))
_PASSAGE = types.NamedTuple((VECTOR, *_RECORDS), Passage)


@routine
def _find_span(passage: Passage, response: int, t: Array, log_density: Array, n: int) -> None:
    """From the density at ``n`` rising times.

    The step follows its curvature in log time, and is short if the solver's own steps were.
    """
    for i in range(n):
        t[i] = log(t[i])
        log_density[i] += t[i]
    peak, first, curvature, shortest = -math.inf, 0, 0.0, math.inf
    for i in range(n):
        peak = max(peak, log_density[i])
    while first + 2 < n and log_density[first + 1] < peak - _DEPTH:
        first += 1
    for i in range(first + 1, n - 1):
        before = (log_density[i] - log_density[i - 1]) / (t[i] - t[i - 1])
        after = (log_density[i + 1] - log_density[i]) / (t[i + 1] - t[i])
        bend = 2 * abs(after - before) / (t[i + 1] - t[i - 1])
        # The scan is too coarse for the tails, which can do with a larger error.
        depth = peak - min(log_density[i - 1], log_density[i], log_density[i + 1])
        curvature = max(curvature, bend / (1 + 0.5 * depth * depth) if depth < _DEPTH else 0.0)
        curvature = max(curvature, bend if log_density[i] == peak and depth < math.inf else 0.0)
        shortest = min(shortest, t[i + 1] - t[i - 1] if depth < 0.4 * _DEPTH else math.inf)
    passage.summary.earliest[response] = math.exp(t[first])
    passage.summary.smooth_over[response] = 0.8 / math.sqrt(1 + curvature / 6)
    passage.summary.step[response] = min(passage.summary.smooth_over[response], _STEPS * shortest)


@separate(void, _PASSAGE, int64, VECTOR, int64, VECTOR, MATRIX)
def log_density(
    passage: Passage, response: int, t: Array, n: int, out: Array, scratch: Array
) -> None:
    """As ``smooth`` defines it. A tail that cannot be solved is zero, and ``cut_short``."""
    p, solution, start, summary = passage
    reached = knot(solution, solution.steps)
    for i in range(n):
        while t[i] > reached and solution.status == RUNNING and separation(p, t[i])[0] > 0:
            advance(solution, start, p)
            reached = knot(solution, solution.steps)
        if t[i] > reached and solution.status == FAILED and separation(p, t[i])[0] > 0:
            summary.cut_short = True
    fokker_planck.read(solution, response, t, n, out, scratch)
    log_a, u, log_total = scratch[0], scratch[1], summary.log_total
    for i in range(n):
        out[i] -= 2 * log_a[i] + log_total
    for i in range(n):
        u[i] = t[i] * exp(u[i])
    sv = summary.sv
    if sv > 0:
        # Without leak, a constant drift is a factor on the density (Girsanov's theorem).
        side, v = response - 0.5, solution.v
        first = (start.z - 0.5) * separation(p, 0.0)[0]
        for i in range(n):
            noise, widening = side * exp(log_a[i]) - first - v * t[i], 1 + sv * sv * t[i]
            out[i] += 0.5 * ((sv * noise) ** 2 / widening - log(widening))
    driftless.add_log_flux(start, response, u, n, out)
    for i in range(n):
        out[i] = out[i] if t[i] <= reached else -math.inf


@routine
def _mass(passage: Passage, response: int, work: Work) -> float:
    """The chance of a response by the last knot. Panels are short wherever the steps were."""
    (_, solution, _, summary), t, values, weights = (
        passage,
        work.times,
        work.values,
        work.scratch[2],
    )
    edge, widest, step, n, mass = (
        summary.earliest[response],
        2 * summary.smooth_over[response],
        1,
        0,
        0.0,
    )
    while edge < summary.latest:
        while knot(solution, step) <= edge:
            step += 1
        end = min(edge * exp(widest), knot(solution, min(step + _STEPS - 1, solution.steps)))
        start, width, edge = log(edge), log(end / edge), end
        for j in range(_NODES):
            t[n + j] = start + width * RULES[_NODES, 0, j]
            weights[n + j] = width * RULES[_NODES, 1, j]
        n += _NODES
        if n == BLOCK or edge == summary.latest:
            for i in range(n):
                t[i] = exp(t[i])
            log_density(passage, response, t, n, values, work.scratch)
            for i in range(n):
                values[i] = weights[i] * t[i] * exp(values[i])
            for i in range(n):
                mass += values[i]
            n = 0
    return mass


@routine
def _total(passage: Passage, work: Work) -> float:
    """Fill the summary. Returns the total probability of the solution."""
    _, solution, start, summary = passage
    summary.log_total, summary.latest = 0.0, knot(solution, solution.steps)
    left = fokker_planck.survivors(solution, start) if solution.depth < _DEPTH else 0.0
    knots = min(solution.steps, BLOCK - _EARLIER - SIMD_WIDTH)
    n, t, values, result = _EARLIER + knots, work.times, work.values, left
    for response in range(2):
        t[_EARLIER] = knot(solution, 1)
        for i in range(_EARLIER, 0, -1):
            t[i - 1] = t[i] / _FACTOR
        for i in range(1, knots):
            t[_EARLIER + i] = knot(solution, 1 + i * (solution.steps - 1) // (knots - 1))
        padded = -(-n // SIMD_WIDTH) * SIMD_WIDTH
        t[n:padded] = summary.latest
        log_density(passage, response, t, padded, values, work.scratch)
        summary.later[response] = values[n - 1]
        _find_span(passage, response, t, values, n)
        result += _mass(passage, response, work)
    # Trials that outlast the horizon are shared out as the last decisions were.
    upper = 1 / (1 + exp(summary.later[0] - summary.later[1])) if left else 0.0
    summary.later[0], summary.later[1] = left * (1 - upper) / result, left * upper / result
    return result


@separate(void, _PASSAGE, float64, float64, float64, typeof(workspace()))
def solve(passage: Passage, v: float, sv: float, tolerance: float, work: Work) -> None:
    """Solve for a drift with this mean and SD. ``sv`` must be zero if there is a leak."""
    p, solution, start, summary = passage
    summary.sv, summary.failed, summary.cut_short = sv, False, False
    tolerance *= _SHARE
    allowed = _OFF * tolerance
    for attempt in range(1, _ATTEMPTS + 1):
        begin(solution, start, p, v, tolerance)
        while solution.status == RUNNING and solution.depth < _DEPTH:
            advance(solution, start, p)
            if knot(solution, solution.steps) > _HORIZON:
                break
        if solution.status == FAILED:
            break
        summary.log_total = math.log(_total(passage, work))
        if abs(summary.log_total) < max(allowed, _LOOSEST * (attempt == _ATTEMPTS)):
            return
        tolerance *= 0.1
    summary.failed = True
