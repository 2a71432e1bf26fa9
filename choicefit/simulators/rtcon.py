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
def with_vectors(p: Array, d_range: Any, sigma: Any, k: Any, scale: Any) -> Parameters:
    """The parameters of the match and the criteria, which ``p`` holds, with those of the race."""
    vectors = p[FIRST_CRITERION:]
    c, d = vectors[: len(vectors) // 2], vectors[len(vectors) // 2 :]
    return Parameters(p[_MU], p[_SD], c, d, d_range, sigma, k, scale)


@inline
def unpack(p: Array) -> Parameters:
    """The decision parameters by name. ``families.rtcon`` declares their meanings."""
    return with_vectors(p[:_D_RANGE], p[_D_RANGE], p[_SIGMA], p[_K], p[_SCALE])


@inline
def dynamics(p: Parameters, step: float) -> tuple[float, float, float]:
    """In one step: the share of x that is kept, the gain on the drift, and the noise's SD."""
    dt = 1000 * step
    return 1 - p.scale * p.k * dt, p.scale * dt, p.sigma * math.sqrt(dt)


@inline
def draw_race(
    state: State,
    p: Parameters,
    c_sd: float,
    gain: float,
    per_unit: float,
    drift: Array,
    threshold: Array,
) -> State:
    """Fill in one trial's drifts times ``gain``, and its decision criteria times ``per_unit``."""
    state, z = normal(state)
    count, match, below = p.d.size, p.mu + p.sd * z, 0.0
    c = drift  # each criterion is read before a drift takes its place
    for i in range(count - 1):
        state, z = normal(state) if c_sd else (state, 0.0)
        c[i] = p.c[i] + c_sd * z
        for j in range(i if c_sd else 0, 0, -1):  # criteria that cross change places
            c[j - 1], c[j] = min(c[j - 1], c[j]), max(c[j - 1], c[j])
    for i in range(count):
        through = 0.5 * math.erfc((match - c[i]) * math.sqrt(0.5)) if i < count - 1 else 1.0
        state, u = uniform(state)
        drift[i], below = (through - below) * gain, through
        threshold[i] = (p.d[i] + p.d_range * (u - 0.5)) * per_unit
    return state


@routine
def _decide(state: State, row: Array, step: float, c_sd: float) -> tuple[State, int, float]:
    p = unpack(row)
    count, (keep, gain, noise) = p.d.size, dynamics(p, step)
    x, drift = stack_memory(MOST_RATINGS, step), stack_memory(MOST_RATINGS, step)
    threshold = stack_memory(MOST_RATINGS, step)
    state = draw_race(state, p, c_sd, gain / noise, 1 / noise, drift, threshold)
    for i in range(count):
        x[i] = 0.0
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
