"""The Fokker-Planck equation of a diffusion whose drift or bounds change within a trial.

Measure the position x as a fraction of the separation a(t), and time as u = ∫ dt / a². The bounds
then stay at 0 and 1, the noise is 1, and the drift c is a straight line in x. Write the density as
q exp(ψ), where q is that of the same start without drift, from ``driftless``. Then

    ψ_u = ψ'' / 2 + ψ'² / 2 + (q' / q) (ψ' - c) - c ψ' - c',

and the density of a decision is that of the driftless one, times exp(ψ) / a² at its bound.

All that is sharp or tiny is in q: the first moments, a start beside a bound, and the decay as the
bounds meet. So ψ is smooth, and an error in it is a relative error of the density, in the far tails
too. With a constant drift and straight bounds it is a parabola.

In x, ψ is a polynomial that meets the equation at the nodes of ``collocation``. It needs no
boundary conditions, since q is zero there. In s = √t, the steps are those of the backward
differentiation formula (Hairer, Nørsett & Wanner 1993, III.5), each linearised around its
prediction. The length of each step and the number of nodes follow from estimates of the error.
"""

import math
from typing import Any

import numpy as np
from numba import float64, from_dtype, void

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods import driftless
from choicefit.likelihoods.collocation import (
    NODES,
    SIZES,
    WEIGHTS,
    WIDTH,
    differentiate,
    from_series,
    solve,
    summarise,
    to_series,
)
from choicefit.likelihoods.definition import constants, drift, separation
from choicefit.likelihoods.linking import VECTOR, separate
from choicefit.likelihoods.short_rows import ZEROS, add_multiple, weighted_sum
from choicefit.likelihoods.smooth import Pair
from choicefit.likelihoods.vector_math import SIMD_WIDTH, exp, log
from choicefit.simulators.diffusions import varies

# The order of the steps. The sixth is so much less stable that it needs more of them.
_ORDER = 5
_TERMS = _ORDER + 1
_MOST_STEPS = 2000

RUNNING, FINISHED, FAILED = range(3)
# The table's columns are ψ at each bound, and then these two: log a and log(u / t).
_LOG_SEPARATION, _LOG_PACE = 2, 3
# The density is taken as zero after this u, when it is under exp(-4e8).
_LAST_U = 1e8
_GAUSS = (0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18)

# The next constants are tuned to keep the errors that docs/diffusions.md gives. A step's correction
# is about so many times its error, and so are the highest terms of a polynomial.
_MARGIN, _GRID_MARGIN = 10.0, 20.0
# A step is taken again if its error is this many times that allowed. That is rare, so the density
# has few jumps as a function of the parameters. Steps grow by the second factor at most.
_REJECTED, _GROWTH = 8.0, 1.5
# The grid below is taken once its highest terms are this share of what is allowed.
_SMOOTH = 0.03
# A solution fails if the finest grid cannot keep this tolerance, after this u. Before it, no grid
# can follow a start that varies, and few trials end.
_LOOSEST, _RESOLVED = 1e-3, 1e-4

SOLUTION = np.dtype(
    [
        # The divided differences of ψ at the nodes, over the latest knots.
        ("differences", float, (_TERMS, WIDTH)),
        *((name, float, WIDTH) for name in ("psi", "rate", "slopes", "curvatures", "change")),
        ("spare", float, WIDTH),
        ("matrix", float, WIDTH * WIDTH),
        ("weights", float, (2, _TERMS)),
        # The table's last row, as it is on the present grid.
        ("ends", float, (_TERMS, 4)),
        *((name, float) for name in ("v", "sv", "leak", "tolerance", "step", "u")),
        # Minus the log of the highest density of evidence that is left.
        ("depth", float),
        *((name, np.int64) for name in ("status", "steps", "grid")),
        # Step i ends at the knot s[_ORDER + i]. Its row has the divided differences from there.
        ("s", float, _ORDER + _MOST_STEPS),
        ("table", float, (_MOST_STEPS, _TERMS, 4)),
    ]
)
"""How far a diffusion has been solved, for the constant drift ``v``, and what was found."""
_RECORDS = from_dtype(SOLUTION), from_dtype(driftless.START)


@inline
def knot(solution: Any, step: int) -> float:
    """The time at which a step ended, counted from 1."""
    return float(solution.s[_ORDER + step] ** 2)


@inline
def allowed_error(tolerance: float, depth: float) -> float:
    """The relative error allowed in a density of exp(-depth). It grows where trials are rare."""
    depth = max(depth, 0.0)
    return min(tolerance * (1 + (0.2 * depth) ** 3), 0.01 + 1e-4 * depth)


@routine
def _predict(solution: Any, s: float, order: int) -> float:
    """Extrapolate ψ and its rate of change to ``s``. Returns how a change in ψ adds to the rate."""
    newest, weights, gain = _ORDER + solution.steps, solution.weights, 0.0
    weights[0, 0], weights[1, 0] = 1.0, 0.0
    for k in range(_ORDER):
        gap = s - solution.s[newest - k]
        weights[0, k + 1] = weights[0, k] * gap if k < order else 0.0
        weights[1, k + 1] = weights[1, k] * gap + weights[0, k] if k < order else 0.0
        gain += 1 / gap if k < order else 0.0
    for block in range(0, SIZES[solution.grid], SIMD_WIDTH):
        weighted_sum(solution.psi, block, weights[0], _TERMS, solution.differences, block, WIDTH)
        weighted_sum(solution.rate, block, weights[1], _TERMS, solution.differences, block, WIDTH)
    return gain


@routine
def _correct(solution: Any, start: Any, line: Pair, pace: float, gain: float) -> float:
    """Find the ``change`` that makes the prediction meet the equation. ``pace`` is ds / du.

    Returns the larger size of ψ' - c at the outermost nodes.
    """
    grid, (middle, pull) = solution.grid, line
    differentiate(grid, solution.psi, solution.slopes, solution.curvatures)
    for j in range(SIZES[grid] + 1):
        c, slope, push = middle - pull * (NODES[grid, j] - 0.5), solution.slopes[j], start.slope[j]
        right = 0.5 * solution.curvatures[j] + (0.5 * slope - c) * slope + push * (slope - c) + pull
        solution.change[j] = 2 * (pace * solution.rate[j] - right)
        solution.spare[j] = 2 * (push + slope - c)
    solve(grid, 2 * gain * pace, solution.spare, solution.change, solution.matrix)
    last = SIZES[grid] - 1
    lower, upper = (
        solution.spare[0] - 2 * start.slope[0],
        solution.spare[last] - 2 * start.slope[last],
    )
    return 0.5 * float(max(abs(lower), abs(upper)))


@inline
def _hidden(grid: int, width: float, mismatch: float) -> float:
    """ψ' turns to c within this ``width`` of a bound. This is how much of that a grid may miss."""
    return mismatch * width * max(1 - width / float(NODES[grid, 0]), 0.0)


@routine
def _change_grid(solution: Any, grid: int) -> None:
    terms, series = min(SIZES[grid], SIZES[solution.grid]), solution.spare
    for k in range(_TERMS):
        values = solution.differences[k]
        to_series(solution.grid, values, series)
        from_series(series, terms, NODES[grid], SIZES[grid] + 1, values, solution.slopes)
        solution.ends[k, 0], solution.ends[k, 1], _, _ = summarise(grid, values, series)
    solution.grid = grid


@routine
def _accept(solution: Any, s: float, ends: Pair, logs: Pair) -> None:
    """Take ``psi`` into the divided differences, and add a row to the table."""
    step, differences, psi = solution.steps, solution.differences, solution.psi
    row, before = solution.table[step + 1], solution.ends
    (row[0, 0], row[0, 1]), (row[0, _LOG_SEPARATION], row[0, _LOG_PACE]) = ends, logs
    for k in range(_TERMS):
        per_gap = 1 / (s - solution.s[_ORDER + step - k])
        for block in range(0, SIZES[solution.grid], SIMD_WIDTH):
            at = k * WIDTH + block
            add_multiple(solution.spare, 0, psi, block, -1.0, differences, at)
            add_multiple(differences, at, psi, block, 0.0, psi, block)
            add_multiple(psi, block, ZEROS, 0, per_gap, solution.spare, 0)
        for column in range(4):
            if k < _ORDER:
                row[k + 1, column] = (row[k, column] - before[k, column]) * per_gap
            before[k, column] = row[k, column]
    solution.s[_ORDER + step + 1], solution.steps = s, step + 1


@routine
def _step_error(solution: Any, start: Any, t: float, u: float, logs: Pair, c: float) -> Pair:
    """Correct ψ. Returns the change over that allowed, and the lesser depth beside a bound.

    A drift that varies between trials makes the early densities less deep.
    """
    grid, tolerance, depths = solution.grid, solution.tolerance, solution.spare
    n, change, widening = SIZES[grid], solution.change, 1 / (1 + solution.sv**2 * t)
    for j in range(n + 1):
        x = NODES[grid, j]
        solution.psi[j] += change[j]
        depth = log(4 * x * (1 - x)) - start.log_q[j] - solution.psi[j]
        depths[j] = max(depth * widening, min(depth, 4 * u))
        solution.slopes[j] = abs(change[j]) / allowed_error(tolerance, depths[j])
    # At first, all of the density lies between the two nodes around the start.
    j = 1
    while j + 1 < n and NODES[grid, j] < start.z:
        j += 1
    slope = (change[j] - change[j - 1]) / (NODES[grid, j] - NODES[grid, j - 1])
    at_start = abs(change[j] + slope * (start.z - NODES[grid, j])) + abs(slope) * math.sqrt(u)
    error, solution.depth = at_start / allowed_error(tolerance, 1e3 * u), math.inf
    for j in range(n):
        error = max(error, solution.slopes[j]) if solution.slopes[j] < math.inf else math.inf
        solution.depth = min(solution.depth, depths[j], 1e4 * u)
    (log_separation, log_pace), row = logs, solution.ends
    for k in range(_TERMS):
        log_separation -= solution.weights[0, k] * row[k, _LOG_SEPARATION]
        log_pace -= solution.weights[0, k] * row[k, _LOG_PACE]
    # q has the factors exp(-π²u / 2) and, when the drift ends a trial, exp(-|c| / 4). Both magnify
    # an error in u.
    other = abs(log_separation) + abs(log_pace) * (1 + 5 * u + 0.25 * abs(c))
    error = max(error, other / allowed_error(tolerance, solution.depth))
    return error / _MARGIN, min(depths[0], depths[n - 1]) + max(-math.log(100 * u), 0.0)


@routine
def _attempt(solution: Any, start: Any, a: float, u: float, line: Pair) -> bool:
    """Try a step that ends at this separation and u, and choose the next step and grid."""
    # ψ starts level in s, so that the first step is exact for a parabola. It has no prediction.
    step, order = solution.step, min(max(solution.steps + 1, 2), _ORDER)
    s = solution.s[_ORDER + solution.steps] + step
    gain, logs = _predict(solution, s, order), (math.log(a), math.log(u / (s * s)))
    driftless.at_nodes(start, solution.grid, u)
    mismatch = _correct(solution, start, line, a * a / (2 * s), gain)
    error, depth = _step_error(solution, start, s * s, u, logs, line[0])
    error = error if solution.steps or not error < math.inf else 1.0
    factor = error ** (-1 / (order + 1)) if error < math.inf else 0.0
    if not error < _REJECTED:
        solution.step *= max(factor, 0.2)
        return False
    lower, upper, rough, rough_below = summarise(solution.grid, solution.psi, solution.spare)
    width, allowed = math.sqrt(u) if start.varies else u, allowed_error(solution.tolerance, depth)
    rough += _hidden(solution.grid, width, mismatch)
    rough_below += _hidden(max(solution.grid - 1, 0), width, mismatch)
    allowed *= _GRID_MARGIN
    if rough > allowed and solution.grid + 1 < SIZES.size:
        _change_grid(solution, solution.grid + 1)
        return False
    if rough > max(allowed, allowed_error(_LOOSEST, depth)) and u > _RESOLVED:
        solution.status = FAILED
        return False
    _accept(solution, s, (lower, upper), logs)
    solution.u, solution.step = u, step * min(factor, _GROWTH)
    solution.status = FINISHED if u > _LAST_U else RUNNING
    if solution.grid and rough_below < _SMOOTH * allowed:
        _change_grid(solution, solution.grid - 1)
    return True


@routine
def _drift_line(solution: Any, p: Array, t: float) -> tuple[float, Pair]:
    """The separation, and c as its value midway and minus its slope."""
    a, growth = separation(p, t)
    return a, (a * (solution.v + drift(p, t)), a * (solution.leak * a + growth))


@separate(void, *_RECORDS, VECTOR, float64, float64)
def begin(solution: Any, start: Any, p: Array, v: float, tolerance: float) -> None:
    """Start at time zero, with ψ' = c. The first step is too short for c to matter much."""
    z, start_shape, solution.leak, _, solution.sv = constants(p)
    solution.v, solution.tolerance, a = v, tolerance, separation(p, 0.0)[0]
    solution.status, solution.steps, solution.grid = RUNNING, 0, 0
    solution.u = solution.depth = 0.0
    t = 0.01 * a * a * math.sqrt(tolerance)
    middle, pull = _drift_line(solution, p, t)[1]
    t /= 1 + 0.03 * (middle * middle + abs(pull))
    solution.step = math.sqrt(t)
    # A drift may be infinite at zero, and the start's tilt should suit the time after that.
    middle, pull = _drift_line(solution, p, 1e-4 * a * a if varies(start_shape) else t)[1]
    tilt = middle - pull * (z - 0.5)
    driftless.prepare(start, z, start_shape, tilt, tolerance)
    pull = 0.0 if start.varies else pull  # ψ only undoes the tilt
    for k in range(_TERMS):
        solution.s[k] = 0.0
        for j in range(SIZES[0] + 1):
            x = NODES[0, j] - z
            solution.differences[k, j] = 0.0 if k else (tilt - 0.5 * pull * x) * x
        ends = solution.ends[k]
        ends[0], ends[1], _, _ = summarise(0, solution.differences[k], solution.spare)
        ends[_LOG_SEPARATION], ends[_LOG_PACE] = (0.0, 0.0) if k else (log(a), -2 * log(a))


@separate(void, *_RECORDS, VECTOR)
def advance(solution: Any, start: Any, p: Array) -> None:
    """Take one step, or else change the status."""
    before = solution.s[_ORDER + solution.steps]
    while solution.status == RUNNING:
        step, u = solution.step, solution.u
        if solution.steps + 1 == _MOST_STEPS or not step > 1e-13 * before + 1e-100:
            solution.status = FAILED
            return
        a, line = _drift_line(solution, p, (before + step) ** 2)
        for node, weight in _GAUSS:
            s = before + node * step
            u += 2 * s * weight * step / separation(p, s * s)[0] ** 2
        if not (a > 0 and u < math.inf):
            solution.step *= 0.5
        elif _attempt(solution, start, a, u, line):
            return


@routine
def survivors(solution: Any, start: Any) -> float:
    """The share of trials that are undecided after the last step."""
    grid, total = solution.grid, 0.0
    driftless.at_nodes(start, grid, solution.u)
    for j in range(SIZES[grid]):
        total += WEIGHTS[grid, j] * exp(start.log_q[j] + solution.differences[0, j])
    return total


@routine
def read(solution: Any, response: int, t: Array, n: int, out: Array, logs: Array) -> None:
    """Write ψ at a bound into ``out``, and log a and log(u / t) into two rows of ``logs``.

    A time after the last step gets that step's values.
    """
    step, last = 1, solution.s[_ORDER + solution.steps]
    for i in range(n):
        out[i] = min(math.sqrt(t[i]), last)
    for i in range(n):
        s = out[i]
        while s > solution.s[np.uint64(_ORDER + step)]:
            step += 1
        while step > 1 and s <= solution.s[np.uint64(_ORDER + step - 1)]:
            step -= 1
        row = solution.table[np.uint64(step)]
        psi, log_a, pace = 0.0, 0.0, 0.0
        for k in range(_ORDER, -1, -1):
            gap = s - solution.s[np.uint64(_ORDER + step - k)]
            psi = psi * gap + row[k, np.uint64(response)]
            log_a, pace = log_a * gap + row[k, _LOG_SEPARATION], pace * gap + row[k, _LOG_PACE]
        out[i], logs[0, i], logs[1, i] = psi, log_a, pace
