"""The leaky competing accumulator (Usher & McClelland 2001), in long steps.

    dx_i = (v_i - leak x_i - inhibition Σ_{j ≠ i} x_j) dt + dW_i,    reflected at 0.

Each step is Heun's: an Euler step predicts the end, and the step is taken again, with the same
noise, under the mean of the drifts at both ends. ``bridges`` supplies what happened in between:
the reflection, the crossing of a threshold, and its time.
"""

import math

from choicefit.compiled import Array, inline, routine, stack_memory
from choicefit.simulators.accumulators import MOST_ACCUMULATORS
from choicefit.simulators.bridges import reflected, touches, touching_time
from choicefit.simulators.streams import State, uniform_and_normal

# The vectors v and B come before these, each with an element for every accumulator.
LEAK, INHIBITION = range(-2, 0)

# The next four constants are tuned to keep the error given in docs/lca.md. A step is at most
# this share of the fastest time constant,
_OF_TIME_CONSTANT = 1 / 3
# its noise has at most this share of B² as variance, so that it seldom meets both 0 and B,
_OF_SQUARED_THRESHOLD = 0.05
# and its input covers at most this share of B.
_OF_THRESHOLD = 0.25
# Heun's step lacks the term of next order, whose factor would be 1/3 without the floor at 0.
_NEXT_ORDER = 0.2

# A race that lasts this many steps is given up, so that every trial ends.
_LAST_STEP = 10_000
LONGEST = 100.0
"""The least decision time, in seconds, of a race that was given up."""


@inline
def inputs_and_thresholds(p: Array) -> tuple[Array, Array]:
    count = p[:LEAK].size // 2
    return p[:count], p[count:LEAK]


@inline
def _feedback(rate: float, step: float) -> float:
    """The share of a predicted change that a decay at ``rate`` takes back within the step."""
    return 0.5 * rate * step * (1 - _NEXT_ORDER * rate * step)


@routine
def decide_finely(state: State, p: Array, fineness: float) -> tuple[State, int, float]:
    """One trial's response and decision time, in ``fineness`` times the usual number of steps."""
    (v, threshold), inhibition = inputs_and_thresholds(p), p[INHIBITION]
    count = v.size
    # Differences between accumulators decay at one rate, and their sum at another.
    own_rate, sum_rate = p[LEAK] - inhibition, p[LEAK] + inhibition * (count - 1)
    x, free = stack_memory(MOST_ACCUMULATORS, fineness), stack_memory(MOST_ACCUMULATORS, fineness)
    change = stack_memory(MOST_ACCUMULATORS, fineness)
    extreme = stack_memory(MOST_ACCUMULATORS, fineness)
    frequency = sum_rate / _OF_TIME_CONSTANT
    for i in range(count):
        x[i], by_noise = 0.0, 1 / (_OF_SQUARED_THRESHOLD * threshold[i])
        frequency = max(frequency, max(by_noise, v[i] / _OF_THRESHOLD) / threshold[i])
    step = 1 / (frequency * fineness)
    noise, own_feedback = math.sqrt(step), _feedback(own_rate, step)
    sum_feedback = (_feedback(sum_rate, step) - own_feedback) / count
    total, last = 0.0, int(_LAST_STEP * fineness)
    for steps in range(last):
        total_change = 0.0
        for i in range(count):
            state, u, z = uniform_and_normal(state)
            # One draw sets the path's minimum and its maximum, since they seldom both matter.
            extreme[i] = -math.log(u)
            free[i] = (v[i] - own_rate * x[i] - inhibition * total) * step + noise * z
            change[i] = reflected(x[i], free[i], step, extreme[i]) - x[i]
            total_change += change[i]
        total, winner, first = 0.0, -1, math.inf
        for i in range(count):
            corrected = free[i] - own_feedback * change[i] - sum_feedback * total_change
            before, x[i] = threshold[i] - x[i], reflected(x[i], corrected, step, extreme[i])
            total += x[i]
            if touches(before, threshold[i] - x[i], step, extreme[i]):
                state, time = touching_time(state, before, threshold[i] - x[i], step)
                winner, first = i if time < first else winner, min(time, first)
        if winner >= 0:
            return state, winner, (steps + first) * step
    winner = 0
    for i in range(count):
        winner = i if threshold[i] - x[i] < threshold[winner] - x[winner] else winner
    return state, winner, max(last * step, LONGEST)


@inline
def decide(state: State, p: Array) -> tuple[State, int, float]:
    return decide_finely(state, p, 1.0)
