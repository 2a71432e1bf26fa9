"""Races of independent accumulators: ballistic (Brown & Heathcote 2008) or diffusing."""

import math
from collections.abc import Callable

from choicefit.compiled import Array, inline
from choicefit.simulators.streams import State, normals, passage_time, uniform

Finish = Callable[[State, float, float, float], tuple[State, float]]

MOST_ACCUMULATORS = 32

# Each try succeeds with probability 0.3 or more, so only non-finite input gets this far.
_TRIES = 200
# The decision parameters are these vectors, each with an element for every accumulator.
_VECTORS = _V, _A, _B, _SV = tuple(range(4))


@inline
def accumulators(p: Array) -> int:
    return p.size // len(_VECTORS)


@inline
def accumulator(p: Array, i: int) -> tuple[float, float, float, float]:
    """(v, A, B, sv) of accumulator ``i``."""
    count = accumulators(p)
    return p[_V * count + i], p[_A * count + i], p[_B * count + i], p[_SV * count + i]


@inline
def _positive_drift(state: State, v: float, sv: float, normal: float) -> tuple[State, float]:
    """A normal truncated at zero. Far in the tail, it uses Robert's (1995) exponential proposal."""
    if sv == 0:
        return state, max(v, 0.0)
    cut = -v / sv
    for _ in range(_TRIES):
        if cut < 0.5:
            if normal > cut:
                return state, sv * (normal - cut)
            state, normal, _ = normals(state)
        else:
            rate = 0.5 * (cut + math.sqrt(cut * cut + 4))
            state, u = uniform(state)
            excess = -math.log(u) / rate
            state, u = uniform(state)
            if u < math.exp(-0.5 * (cut + excess - rate) ** 2):
                return state, sv * excess
    return state, math.nan


@inline
def _race(finish: Finish, state: State, p: Array) -> tuple[State, int, float]:
    winner, fastest = 0, math.inf
    for i in range(accumulators(p)):
        v, start_range, gap, sv = accumulator(p, i)
        state, across, within = normals(state)
        state, drift = _positive_drift(state, v, sv, across)
        state, u = uniform(state)
        state, time = finish(state, gap + start_range * u, drift, within)
        winner, fastest = i if time < fastest else winner, min(time, fastest)
    return state, winner, fastest


@inline
def _ballistic(state: State, distance: float, drift: float, normal: float) -> tuple[State, float]:
    return state, distance / drift


@inline
def decide_lba(state: State, p: Array) -> tuple[State, int, float]:
    return _race(_ballistic, state, p)


@inline
def decide_race(state: State, p: Array) -> tuple[State, int, float]:
    return _race(passage_time, state, p)
