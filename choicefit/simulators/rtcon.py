"""RTCON (Ratcliff & Starns 2009): a race of leaky accumulators.

Each rating has a leaky accumulator, x ← max(0, x + scale (v - k x) dt + sigma √dt ε), with dt in
milliseconds. Its drift v is the area between its criteria of a unit normal around the match.
"""

import math
from typing import Any, NamedTuple

from choicefit.compiled import Array, inline, routine, stack_memory
from choicefit.simulators.streams import State, normal, uniform

STEP = 0.01
"""Seconds in a step."""

LAST_STEP = 10_000
"""A race that gets this far is a tie between all, so that every trial ends."""

MOST_RATINGS = 10

# The vectors c and d lie between these. For K ratings they have K - 1 and K elements.
_MU, _SD, FIRST_CRITERION = range(3)
_D_RANGE, _SIGMA, _K, _SCALE = range(-4, 0)
# What ``decide_variant`` takes before them.
_STEP, _C_SD, _USUAL = range(3)


class Parameters(NamedTuple):
    mu: Any
    sd: Any
    c: Array
    d: Array
    d_range: Any
    sigma: Any
    k: Any
    scale: Any


@inline
def unpack(p: Array) -> Parameters:
    """The decision parameters by name. ``families.rtcon`` declares their meanings."""
    vectors = p[FIRST_CRITERION:_D_RANGE]
    c, d = vectors[: len(vectors) // 2], vectors[len(vectors) // 2 :]
    return Parameters(p[_MU], p[_SD], c, d, p[_D_RANGE], p[_SIGMA], p[_K], p[_SCALE])


@inline
def dynamics(p: Parameters, step: float) -> tuple[float, float, float]:
    """In one step: the share of x that is kept, the gain on the drift, and the noise's SD."""
    dt = 1000 * step
    return 1 - p.scale * p.k * dt, p.scale * dt, p.sigma * math.sqrt(dt)


@routine
def _decide(state: State, row: Array, step: float, c_sd: float) -> tuple[State, int, float]:
    p = unpack(row)
    count, (keep, gain, noise) = p.d.size, dynamics(p, step)
    x, drift = stack_memory(MOST_RATINGS, step), stack_memory(MOST_RATINGS, step)
    threshold = stack_memory(MOST_RATINGS, step)
    state, z = normal(state)
    match, below = p.mu + p.sd * z, 0.0
    for i in range(count - 1):
        state, z = normal(state) if c_sd else (state, 0.0)
        x[i] = p.c[i] + c_sd * z
        for j in range(i if c_sd else 0, 0, -1):  # criteria that cross change places
            x[j - 1], x[j] = min(x[j - 1], x[j]), max(x[j - 1], x[j])
    for i in range(count):
        through = 0.5 * math.erfc((match - x[i]) * math.sqrt(0.5)) if i < count - 1 else 1.0
        state, u = uniform(state)
        x[i], drift[i], below = 0.0, (through - below) * (gain / noise), through
        threshold[i] = (p.d[i] + p.d_range * (u - 0.5)) * (1 / noise)
    steps, last, finished = 0, int(LAST_STEP * STEP / step + 0.5), 0
    while not finished and steps < last:
        steps += 1
        for i in range(count):
            state, z = normal(state)
            x[i] = max(keep * x[i] + drift[i] + z, 0.0)
            finished += x[i] >= threshold[i]
    state, u = uniform(state)
    winner, place = -1, int(u * (finished or count))
    while place >= 0:
        winner += 1
        place -= not finished or x[winner] >= threshold[winner]
    state, u = uniform(state)
    return state, winner, (steps + u - 0.5) * step


@inline
def decide(state: State, p: Array) -> tuple[State, int, float]:
    return _decide(state, p, STEP, 0.0)


@inline
def decide_variant(state: State, p: Array) -> tuple[State, int, float]:
    """For parameters that follow a step in seconds, and an SD of each criterion across trials."""
    return _decide(state, p[_USUAL:], p[_STEP], p[_C_SD])
