"""Counter-based random numbers: SplitMix64 (Steele, Lea & Flood 2014).

A stream is one 64-bit state, keyed by a seed and a trial number, so a result does not depend on
which thread draws which trial. Each function takes a state and returns the next with its value.
"""

import math

import numpy as np

from choicefit.compiled import inline

State = np.uint64

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@inline
def _mix(x: State) -> State:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def stream(key: State, index: int) -> State:
    """The state that starts stream ``index`` under ``key``."""
    return _mix(key + np.uint64(index) * _INCREMENT)


@inline
def uniform(state: State) -> tuple[State, float]:
    """Uniform on the open interval (0, 1)."""
    state = state + _INCREMENT
    return state, (float(np.int64(_mix(state) >> np.uint64(12))) + 0.5) * 2.0**-52


@inline
def normals(state: State) -> tuple[State, float, float]:
    """Two independent standard normals, by Marsaglia's polar method."""
    while True:
        state, x = uniform(state)
        state, y = uniform(state)
        x, y = 2 * x - 1, 2 * y - 1
        radius = x * x + y * y
        if radius < 1:
            factor = math.sqrt(-2 * math.log(radius) / radius)
            return state, x * factor, y * factor


@inline
def passage_time(state: State, distance: float, drift: float, normal: float) -> tuple[State, float]:
    """When a unit-noise diffusion with ``drift`` >= 0 first covers ``distance``.

    The inverse Gaussian draw of Michael, Schucany & Haas (1976) from one standard ``normal``,
    rearranged to have no cancellation and to hold at zero drift.
    """
    pull = distance * drift
    half = 0.5 * normal * normal
    root = pull + half + math.sqrt(half * (half + 2 * pull))
    state, u = uniform(state)
    if u * (root + pull) <= root:
        return state, distance * distance / root
    return state, root / (drift * drift)


def key_from(seed: int | np.random.Generator | None) -> State:
    """The stream key for a user's seed."""
    return np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
