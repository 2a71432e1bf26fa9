"""What a Brownian path did within a step, given where the step began and ended.

The path between two known points is a Brownian bridge, whatever its constant drift. A bridge that
starts ``before`` and ends ``after`` from a bound touches it with chance exp(-2 before after /
variance). So a simulator can take long steps and miss no crossing (Karatzas & Shreve 1991, 4.3).
"""

import math

from choicefit.compiled import inline, routine
from choicefit.simulators.streams import State, normal, passage_time, uniform

OVERSHOOT = 0.5825971579
"""β = -ζ(1/2) / √(2π), the mean overshoot of a normal random walk without drift."""

# A bridge with a lower chance than exp(-12) of touching a bound is not worth a random number.
_UNLIKELY = 12.0


@inline
def touches(before: float, after: float, variance: float, exponential: float) -> bool:
    """Whether the path met a bound.

    Args:
        before: The distance to the bound at the start of the step.
        after: That at its end, which is negative beyond the bound.
        variance: The variance of the noise over the whole step.
        exponential: A standard exponential draw.
    """
    return 2 * before * after < variance * exponential


@routine
def touching_time(
    state: State, before: float, after: float, variance: float
) -> tuple[State, float]:
    """When a path that ``touches`` a bound first did so, as a share of the step.

    On the clock t / (1 - t), the bridge is a Brownian motion with drift.
    """
    state, z = normal(state)
    per_sd = 1 / math.sqrt(variance)
    state, time = passage_time(state, before * per_sd, abs(after) * per_sd, z)
    return state, time / (1 + time)


@inline
def crossing(state: State, before: float, after: float, variance: float) -> tuple[State, float]:
    """The share of the step after which the path met a bound. It is infinite if it never did."""
    if touches(before, after, variance, _UNLIKELY):
        state, u = uniform(state)
        if touches(before, after, variance, -math.log(u)):
            return touching_time(state, before, after, variance)
    return state, math.inf


@inline
def reflected(start: float, change: float, variance: float, exponential: float) -> float:
    """Where a path ends that is reflected at zero, and would otherwise have moved by ``change``.

    It is raised by as much as the free path's minimum lay below zero (Lépingle 1995).
    """
    rise_from_minimum = 0.5 * (change + math.sqrt(change * change + 2 * variance * exponential))
    return max(start + change, rise_from_minimum)
