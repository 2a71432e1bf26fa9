"""RTCON2 (Ratcliff & Starns 2013): accumulators whose evidence has a constant sum.

The match, the drifts and the decision criteria are RTCON's. Each millisecond, one of the K
accumulators is picked at random and gains scale v + sigma ε, and each other loses 1 / (K - 1) of
that. So a step need only change the picked accumulator and a loss that all of them share.
"""

import math

from choicefit.compiled import Array, inline, routine, stack_memory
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
# These follow the vectors c and d.
_D_RANGE, _SIGMA, _SCALE = range(-3, 0)


@inline
def unpack(p: Array) -> Parameters:
    """The decision parameters by name, as RTCON's without decay."""
    return with_vectors(p[:_D_RANGE], p[_D_RANGE], p[_SIGMA], 0.0, p[_SCALE])


@routine
def decide(state: State, row: Array) -> tuple[State, int, float]:
    """One trial's response and decision time."""
    p = unpack(row)
    count = p.d.size
    # In units of K / (K - 1) sigma, the picked accumulator's gap shrinks by its gain, and then all
    # gaps grow by 1 / K of that gain. Each true gap is ``gap[i]`` less ``level``.
    drift, gap = stack_memory(MOST_RATINGS, p.sigma), stack_memory(MOST_RATINGS, p.sigma)
    unit, share = p.sigma * count / (count - 1), 1 / count
    state = draw_race(state, p, 0.0, p.scale / p.sigma, 1 / unit, drift, gap)
    steps, winner, level, least = 0, 0, 0.0, -math.inf
    while steps < _LAST_STEP:
        steps += 1
        state, u, z = uniform_and_normal(state)
        picked = int(u * count)
        gain = drift[picked] + z
        gap[picked] -= gain
        level -= share * gain
        # No gap is below ``least``, so they need comparing only when that has been reached.
        least = min(least, gap[picked])
        if least <= level or steps == _LAST_STEP:
            for i in range(count):
                winner = i if gap[i] < gap[winner] else winner
            least = gap[winner]
            if least <= level:
                break
    state, u = uniform(state)
    return state, winner, (steps + u - 0.5) * MILLISECOND
