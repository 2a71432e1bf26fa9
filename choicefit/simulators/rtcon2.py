"""RTCON2 (Ratcliff & Starns 2013): accumulators whose evidence has a constant sum.

The match, the drifts and the decision criteria are RTCON's. Each millisecond, one of the K
accumulators is picked at random and gains scale v + sigma ε, and each other loses 1 / (K - 1) of
that. So a step need only change the picked accumulator and a loss that all of them share.

While no accumulator is near its criterion, a block of steps is drawn at once: how often each is
picked, and the sum of its gains. ``bridges`` supplies the rare crossing within a block.
"""

import math

from choicefit.compiled import Array, inline, routine, stack_memory
from choicefit.simulators.bridges import OVERSHOOT, crossing
from choicefit.simulators.rtcon import (
    LAST_STEP,
    MOST_RATINGS,
    STEP,
    Parameters,
    draw_race,
    with_vectors,
)
from choicefit.simulators.streams import State, uniform, uniform_and_normal

MILLISECOND = 0.001
"""Seconds in a step."""

# As long as RTCON's race may last. The accumulator nearest to its criterion then wins.
_LAST_STEP = round(LAST_STEP * STEP / MILLISECOND)
# The next three constants are tuned to keep the error given in docs/rtcon2.md. A block ends
# this many of its SDs short of every criterion, and one step's noise more, on average.
_SAFE_SDS, _MARGIN = 1.8, 1.0
# It picks each accumulator at least this often, on average.
_FEWEST_PICKS = 2
# Finding a block's length costs a few steps, so single steps come in runs of this many.
_SINGLE_STEPS = 12
# These follow the vectors c and d.
_D_RANGE, _SIGMA, _SCALE = range(-3, 0)


@inline
def unpack(p: Array) -> Parameters:
    """The decision parameters by name, as RTCON's without decay."""
    return with_vectors(p[:_D_RANGE], p[_D_RANGE], p[_SIGMA], 0.0, p[_SCALE])


@inline
def _safe_steps(drift: Array, gap: Array, count: int, mean_drift: float) -> int:
    """How many steps can pass with little chance that any gap closes."""
    share, frequency = 1 / count, 1 / _LAST_STEP
    for i in range(count):
        room = max(gap[i] - _MARGIN, 1e-9)
        variance = share * (1 - share) * (1 + drift[i] * drift[i])
        speed = share * max(drift[i] - mean_drift, 0.0)
        # In 1 / frequency steps, the drift and that many SDs together cover no more than the room.
        frequency = max(frequency, (_SAFE_SDS**2 * variance + 2 * speed * room) / (room * room))
    return int(1 / frequency)


@inline
def _block(
    state: State, drift: Array, gap: Array, count: int, steps: int
) -> tuple[State, int, float]:
    """Take many steps at once. Returns any winner, and after how many of those steps it won."""
    share = 1 / count
    picks, gain = stack_memory(MOST_RATINGS, share), stack_memory(MOST_RATINGS, share)
    spread, surplus, total, power = math.sqrt(12 * steps * share), 0.0, 0.0, 0.0
    for i in range(count):
        state, u, gain[i] = uniform_and_normal(state)
        picks[i] = spread * u
        surplus += picks[i]
    for i in range(count):
        # These have the mean and the covariances of the multinomial.
        picks[i] += (steps - surplus) * share
        gain[i] = picks[i] * drift[i] + math.sqrt(max(picks[i], 0.0)) * gain[i]
        picks[i] = max(picks[i], 0.0) * (1 + drift[i] * drift[i])
        total, power = total + gain[i], power + picks[i]
    winner, first, shift = -1, math.inf, OVERSHOOT * (1 - share)
    for i in range(count):
        before, gap[i] = gap[i], gap[i] - gain[i] + share * total
        variance = picks[i] * (1 - 2 * share) + power * share * share
        state, time = crossing(state, before + shift, gap[i] + shift * (gap[i] > 0), variance)
        winner, first = i if time < first else winner, min(time, first)
    return state, winner, first * steps


@inline
def _nearest(gap: Array, count: int) -> int:
    nearest = 0
    for i in range(1, count):
        nearest = i if gap[i] < gap[nearest] else nearest
    return nearest


@inline
def _single_steps(
    state: State, drift: Array, gap: Array, count: int, steps: int
) -> tuple[State, int, float]:
    """The same as ``_block``, by the model's own rule. Here each true gap is ``gap[i] - level``."""
    level, share, least = 0.0, 1 / count, gap[_nearest(gap, count)]
    for step in range(steps):
        state, u, z = uniform_and_normal(state)
        picked = int(u * count)
        gain = drift[picked] + z
        gap[picked] -= gain
        level -= share * gain
        # No gap is below ``least``, so they need comparing only when that has been reached.
        least = min(least, gap[picked])
        if least <= level:
            winner = _nearest(gap, count)
            least = gap[winner]
            if least <= level:
                state, u = uniform(state)
                return state, winner, step + 0.5 + u
    for i in range(count):
        gap[i] -= level
    return state, -1, math.inf


@routine
def decide_finely(state: State, row: Array, fineness: float) -> tuple[State, int, float]:
    """One trial's response and decision time. With infinite ``fineness`` it takes no blocks."""
    p = unpack(row)
    count, gain = p.d.size, p.scale / p.sigma
    # A gap is the distance to a decision criterion, in units of K / (K - 1) sigma. The picked
    # accumulator's gap shrinks by its gain, and then all gaps grow by 1 / K of that gain.
    drift, gap = stack_memory(MOST_RATINGS, gain), stack_memory(MOST_RATINGS, gain)
    state = draw_race(state, p, 0.0, gain, (count - 1) / (count * p.sigma), drift, gap)
    done = 0
    while done < _LAST_STEP:
        steps = int(_safe_steps(drift, gap, count, gain / count) / fineness)
        if steps >= _FEWEST_PICKS * count:
            state, winner, time = _block(state, drift, gap, count, steps)
        else:
            steps = _SINGLE_STEPS
            state, winner, time = _single_steps(state, drift, gap, count, steps)
        if winner >= 0:
            return state, winner, (done + time) * MILLISECOND
        done += steps
    return state, _nearest(gap, count), done * MILLISECOND


@inline
def decide(state: State, p: Array) -> tuple[State, int, float]:
    return decide_finely(state, p, 1.0)
