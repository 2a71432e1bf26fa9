"""Decisions of a diffusion whose drift or bounds change within a trial, in long steps.

Subtract the evidence's mean path, and rescale evidence and time for the leak. What is left is a
Brownian motion between two curved bounds (Smith 2000). Within a step each bound is nearly straight,
so ``bridges`` supplies the crossings. Its bulge, midway through the step, sets the step's length.
"""

import math
from collections.abc import Callable

from choicefit.compiled import Array, inline, routine
from choicefit.simulators.bridges import crossing
from choicefit.simulators.diffusions import Diffusion, start_shapes, varies
from choicefit.simulators.streams import State, gamma, normal

# The next three constants are tuned to keep the error given in docs/diffusions.md. A bulge is at
# most this share of the SD of the step's noise.
_BULGE = 0.004
# A step's variance is at most this share of the squared separation, so it meets only one bound,
_MOST_VARIANCE = 0.05
# and the step is at most this share of the leak's time constant.
_OF_TIME_CONSTANT = 0.2
# The first step, and the shortest, as shares of the squared separation.
_FIRST, _SHORTEST = 4e-3, 1e-9

# A trial is given up after this many steps. It needs a leak that keeps it far from both bounds.
_LAST_STEP = 100_000
SLOWEST = 20.0
"""Training gives up cells whose mean RT is more seconds than this."""


@inline
def _crossing(
    state: State, before: float, after: float, variance: float, bulge: float
) -> tuple[State, float]:
    """``crossing``, for a bound that is a parabola and lies ``bulge`` further out midway.

    To first order, that multiplies the exponent in the chance of touching it by 1 + 4 R bulge / SD,
    where R is the Mills ratio at (before + after) / SD. R is Boyd's (1959) approximation.
    """
    if before * after > 8 * variance:
        return state, math.inf
    distance = before + abs(after)
    spread = (math.pi - 1) * distance + math.sqrt(distance * distance + 2 * math.pi * variance)
    return crossing(state, before * (1 + 4 * math.pi * bulge / spread), after, variance)


def decider(diffusion: Diffusion) -> Callable[[State, Array], tuple[State, int, float]]:
    """The routine ``decide`` of a diffusion."""
    constants, drift, separation = diffusion

    @routine
    def decide(state: State, p: Array) -> tuple[State, int, float]:
        z, start_shape, leak, v, sv = constants(p)
        if sv > 0:
            state, across = normal(state)
            v += sv * across
        if varies(start_shape):
            first, second = start_shapes(z, start_shape)
            state, lower = gamma(state, first)
            state, upper = gamma(state, second)
            z = lower / (lower + upper)
        t, a = 0.0, separation(p, 0.0)[0]
        x, step, rate = (z - 0.5) * a, _FIRST * a * a, v + drift(p, _SHORTEST * a * a)
        for _ in range(_LAST_STEP):
            step = min(step, _MOST_VARIANCE * a * a)
            step = min(step, _OF_TIME_CONSTANT / abs(leak)) if leak else step
            a_mid, a_end = separation(p, t + 0.5 * step)[0], separation(p, t + step)[0]
            if not a_end > 0.5 * a:
                step *= 0.5
                continue
            # Evidence is scaled by exp(leak s), at the time s into the step.
            half = math.exp(0.5 * leak * step) if leak else 1.0
            whole, rate_end = half * half, v + drift(p, t + step)
            middle, last = (v + drift(p, t + 0.5 * step)) * half, rate_end * whole
            variance = math.expm1(2 * leak * step) / (2 * leak) if leak else step
            # Simpson's rule, and its parabola up to the middle, at this share of the variance.
            moved, share = step * (rate + 4 * middle + last) / 6, 1 / (1 + whole)
            ahead = step * (5 * rate + 8 * middle - last) / 24 - share * moved
            wider = 0.5 * (a_mid * half - a - share * (a_end * whole - a))
            uneven, sd = step * abs(rate - 2 * middle + last), math.sqrt(variance)
            excess = max(abs(wider) + abs(ahead), 0.2 * uneven) / (_BULGE * sd)
            if excess > 1.5 and step > _SHORTEST * a * a:
                step *= max(0.9 / math.sqrt(excess), 0.2)
                continue
            state, noise = normal(state)
            end, bound = x + moved + sd * noise, 0.5 * a_end * whole
            state, lower = _crossing(state, 0.5 * a + x, bound + end, variance, wider + ahead)
            state, upper = _crossing(state, 0.5 * a - x, bound - end, variance, wider - ahead)
            clock = min(lower, upper) * variance
            if clock < math.inf:
                taken = math.log1p(2 * leak * clock) / (2 * leak) if leak else clock
                return state, int(upper < lower), t + taken
            t, x, a, rate = t + step, end / whole, a_end, rate_end
            step *= 2 / (1 + excess) if excess > 0.2 else 2.0
        return state, int(x > 0), t

    return decide
