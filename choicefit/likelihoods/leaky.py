"""When a leaky accumulator, x ← max(0, keep x + drift + ε), first reaches its threshold.

Everything is in units of one step and its noise. The state's distribution is carried on
Gauss-Legendre nodes and the atom at zero, for eight drifts at once.

A high threshold would need many nodes and steps. But whatever its step, a chain between 0 and b
behaves as a diffusion between -β and b + β that is half a step ahead (Siegmund 1985, chapter 10).
So the chain takes longer steps, with its two ends moved to stand for the same diffusion.

Here and in ``hazards``, grid sizes are the least that keep the errors given in docs/rtcon.md.
"""

import math

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.normal import PEAK, survivor_probit, upper_tail
from choicefit.likelihoods.quadrature import RULES
from choicefit.likelihoods.vector_math import SIMD_WIDTH, exp, expm1, log, log1p, multiply
from choicefit.simulators.bridges import OVERSHOOT

# Under a higher threshold, the chance of finishing at the first step would underflow.
_WIDEST = 35.0
_TINY = 1e-300
# Any sharp passage is over by this step, since a sharp chain takes longer steps.
_EARLY_STEPS = 12


@inline
def _longer_steps(keep: float, drift: float, threshold: float, fineness: float) -> float:
    """How many steps one may stand for, so that the leak and the top ``drift`` stay gentle."""
    width = threshold + 2 * OVERSHOOT
    crossing = fineness * (80 + 3 * drift * width + 1.5 * (1 - keep) * width * width)
    return max(width * width / min(crossing, _WIDEST**2), 1.0)


@routine
def _transitions(keep: float, drifts: Array, threshold: float, fineness: float) -> Array:
    """Chances (to, from, drift). The rows are the atom, the nodes, surviving and finishing."""
    count = int(0.88 * min(threshold, _WIDEST) * fineness**0.4 + 3)
    nodes, weights = threshold * RULES[count, 0], threshold * RULES[count, 1]
    mean, moves = np.empty((count + 1, SIMD_WIDTH)), np.empty((count + 3, (count + 1) * SIMD_WIDTH))
    for j in range(count + 1):
        for i in range(SIMD_WIDTH):
            mean[j, i] = keep * (nodes[j - 1] if j else 0.0) + drifts[i]
    means = mean.ravel()
    for i in range(means.size):
        moves[0, i] = upper_tail(means[i]) + _TINY
    for to in range(count):
        node, weight, row = nodes[to], PEAK * weights[to], moves[to + 1]
        for i in range(means.size):
            row[i] = weight * exp(-0.5 * (node - means[i]) ** 2)
    for i in range(means.size):
        tail = upper_tail(abs(threshold - means[i])) + _TINY
        moves[count + 1, i] = 1 - tail if threshold > means[i] else tail
        moves[count + 2, i] = tail if threshold > means[i] else 1 - tail
    return moves.reshape(count + 3, count + 1, SIMD_WIDTH)


@routine
def _cumulative_hazards(moves: Array, steps: int, settled: float) -> Array:
    """-log P(still running), as (steps from 1, drifts). It stops once the hazards are constant."""
    state, moved = np.zeros((len(moves), SIMD_WIDTH)), np.empty((len(moves), SIMD_WIDTH))
    odds, factor, size = np.empty((steps, SIMD_WIDTH)), np.ones(SIMD_WIDTH), moves.shape[1]
    state[0] = 1.0
    for step in range(steps):
        multiply(moves, state, factor, moved)
        state, moved, changing = moved, state, step < 5
        for i in range(SIMD_WIDTH):
            factor[i] = 1 / (state[size, i] + _TINY)
            odds[step, i] = state[size + 1, i] * factor[i] + _TINY
            changing |= abs(odds[step, i] - odds[step - 1, i]) > settled * odds[step, i]
        if not changing:
            break
    total = odds[: step + 1].ravel()
    for i in range(total.size):
        total[i] = log1p(total[i])
    for i in range(SIMD_WIDTH, total.size):
        total[i] += total[i - SIMD_WIDTH]
    return total.reshape(-1, SIMD_WIDTH)


@inline
def _cubic(values: Array, i: int, time: float) -> float:
    """For drift i, the cubic through the four steps nearest to this time since the start."""
    j = min(max(int(time - 2.5), 0), len(values) - 4)
    a, b, c, d, x = (
        values[j, i],
        values[j + 1, i],
        values[j + 2, i],
        values[j + 3, i],
        time - 1.5 - j,
    )
    bend = c - 2 * b + a + (x - 2) * (1 / 3) * (d - 3 * (c - b) - a)
    return a + x * (b - a + 0.5 * (x - 1) * bend)


@routine
def _later_hazards(total: Array, times: Array, out: Array) -> None:
    """Write the cumulative hazards at ``times``. After the last step, they grow at its rate."""
    logs, within = np.empty_like(total), np.searchsorted(times, len(total) + 0.5)
    hazards, flat, inside = total.ravel(), logs.ravel(), out[:within].ravel()
    for i in range(flat.size if within else 0):
        flat[i] = log(hazards[i])
    for t in range(within):
        for i in range(SIMD_WIDTH):
            out[t, i] = _cubic(logs, i, times[t])
    for i in range(inside.size):
        inside[i] = exp(inside[i])
    for t in range(within, times.size):
        for i in range(SIMD_WIDTH):
            rate = total[-1, i] - total[-2, i]
            out[t, i] = total[-1, i] + rate * (times[t] - 0.5 - len(total))


@inline
def _excess(speed: float) -> float:
    """How far a walk at this speed lags the diffusion, beyond Siegmund's β - speed / 4.

    The lag is its mean overshoot less half its speed. The constants fit that to within 0.002.
    """
    speed = max(speed, 0.0)
    lag = 1 / (2 * speed + exp(-speed * (0.736 + 0.2 * speed)) * (1 / OVERSHOOT))
    return lag - OVERSHOOT + 0.25 * speed


@routine
def _lags(rate: float, drifts: Array, threshold: float, stride: float, times: Array) -> Array:
    """What longer steps add to each probit, at both ends of the likeliest path to its time."""
    root, size = math.sqrt(stride), times.size * SIMD_WIDTH
    speeds, losses = np.empty(size), np.empty(size)
    for t in range(times.size):
        lost = -expm1(-rate * stride * times[t])
        for i in range(SIMD_WIDTH):
            speeds[t * SIMD_WIDTH + i], losses[t * SIMD_WIDTH + i] = drifts[i], lost
    for i in range(speeds.size):
        lost = losses[i]
        precision = 2 * rate / (lost * (2 - lost))
        pull = 0.5 * (threshold + 2 * OVERSHOOT - speeds[i] * lost * (1 / rate)) * precision
        first, last = speeds[i] + (1 - lost) * pull, speeds[i] - rate * threshold + pull
        lag = (1 - lost) * (root * _excess(root * first) - _excess(first))
        lag += root * _excess(root * last) - _excess(last)
        speeds[i] = lag * math.sqrt(precision)
    return speeds


@routine
def _probits_at(
    total: Array, times: Array, rate: float, drifts: Array, threshold: float, stride: float
) -> Array:
    """At ``times`` since the diffusion's start.

    Over the early steps, it is the probit times √time that is interpolated, which is nearly linear.
    Probits are costly, so later it is the log of the cumulative hazard.
    """
    early = min(len(total), _EARLY_STEPS)
    split = np.searchsorted(times, early - 0.5 if early < len(total) else early + 0.5)
    at = np.concatenate((np.arange(early) + 1.5, times[split:]))
    values, out = np.empty((at.size, SIMD_WIDTH)), np.empty((times.size, SIMD_WIDTH))
    flat, known, result = values.ravel(), total.ravel(), out[split:].ravel()
    for i in range(early * SIMD_WIDTH):
        flat[i] = known[i]
    _later_hazards(total, times[split:], values[early:])
    for i in range(flat.size):
        flat[i] = survivor_probit(flat[i])
    if stride > 1:
        lags = _lags(rate, drifts, threshold, stride, at[at <= len(total) + 0.5])
        for i in range(lags.size):
            flat[i] -= lags[i]
    for i in range(result.size):
        result[i] = flat[early * SIMD_WIDTH + i]
    for t in range(early):
        for i in range(SIMD_WIDTH):
            values[t, i] *= math.sqrt(at[t])
    scaled = values[:early]
    for t in range(split):
        per_root = 1 / math.sqrt(times[t])
        for i in range(SIMD_WIDTH):
            out[t, i] = _cubic(scaled, i, times[t]) * per_root
    return out


@routine
def probits(
    keep: float, drifts: Array, top: float, threshold: float, steps: Array, fineness: float
) -> Array:
    """Φ⁻¹(P(still running)) as (``steps``, drifts), for ``SIMD_WIDTH`` drifts up to ``top``."""
    stride = _longer_steps(keep, top, threshold, fineness)
    rate = -math.log(min(max(keep, 1e-3), 1 - 1e-9))
    if stride == 1:
        moves = _transitions(keep, drifts, threshold, fineness)
    else:
        leak, leaks = -math.expm1(-rate), -math.expm1(-rate * stride)
        noise = math.sqrt(leaks * (2 - leaks) / (leak * (2 - leak)))
        inset = OVERSHOOT * math.sqrt(2 * rate / (leak * (2 - leak))) * (math.sqrt(stride) - 1)
        longer = (drifts / leak - inset) * (leaks / noise)
        moves = _transitions(1 - leaks, longer, max(threshold - 2 * inset, 0.0) / noise, fineness)
    times = (steps + 0.5) / stride
    total = _cumulative_hazards(moves, int(times[-1]) + 6, 1e-3 / fineness**8)
    return _probits_at(total, times, rate, drifts, threshold, stride)
