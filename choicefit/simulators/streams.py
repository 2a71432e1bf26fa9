"""Counter-based random numbers: SplitMix64 (Steele, Lea & Flood 2014).

A stream is one 64-bit state, keyed by a seed and a trial number, so a result does not depend on
which thread draws which trial. Each function takes a state and returns the next with its value.
"""

import math

import numpy as np

from choicefit.compiled import Array, inline, kernel, routine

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


@kernel
def uniforms(state: State, count: int) -> Array:
    """The next ``count`` values of ``uniform``."""
    values = np.empty(count)
    for i in range(count):
        state, values[i] = uniform(state)
    return values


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


def _ziggurat(tail: float, layers: int) -> Array:
    """The right edges of layers of equal area under exp(-x² / 2), from the base to the top."""
    area = tail * math.exp(-0.5 * tail**2) + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    edges = [area / math.exp(-0.5 * tail**2), tail]
    for _ in range(layers - 2):
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-0.5 * edges[-1] ** 2))))
    return np.array([*edges, 0.0])


# The base's edge at which 256 layers end at the peak (Marsaglia & Tsang 2000).
_TAIL = 3.6541528853610088
_EDGES = _ziggurat(_TAIL, 256)


@inline
def _in_a_layer(state: State) -> tuple[State, State, float]:
    state = state + _INCREMENT
    bits = _mix(state)
    layer = bits & np.uint64(255)
    return state, layer, float(np.int64(bits) >> 8) * 2.0**-55 * _EDGES[layer]


@routine
def _past_the_core(state: State, layer: State, x: float) -> tuple[State, float]:
    while abs(x) >= _EDGES[layer + np.uint64(1)]:
        state, u = uniform(state)
        if layer == 0:
            state, v = uniform(state)
            excess = -math.log(u) / _TAIL
            if -2 * math.log(v) > excess * excess:
                return state, math.copysign(_TAIL + excess, x)
            continue
        low, high = _EDGES[layer], _EDGES[layer + np.uint64(1)]
        if (1 - u) * math.exp(0.5 * (x * x - low * low)) + u * math.exp(
            0.5 * (x * x - high * high)
        ) < 1:
            break
        state, layer, x = _in_a_layer(state)
    return state, x


@inline
def normal(state: State) -> tuple[State, float]:
    """One standard normal, by the ziggurat method."""
    state, layer, x = _in_a_layer(state)
    if abs(x) < _EDGES[layer + np.uint64(1)]:
        return state, x
    return _past_the_core(state, layer, x)


@inline
def uniform_and_normal(state: State) -> tuple[State, float, float]:
    """A uniform of 24 bits on (0, 1) and a standard normal, for the cost of the normal alone.

    Those bits are the lowest of the normal's own draw, which move it by less than 2e-9.
    """
    spare = (_mix(state + _INCREMENT) >> np.uint64(8)) & np.uint64(2**24 - 1)
    state, x = normal(state)
    return state, (float(np.int64(spare)) + 0.5) * 2.0**-24, x


@routine
def gamma(state: State, shape: float) -> tuple[State, float]:
    """A gamma variable with scale 1 and a ``shape`` of 1 or more (Marsaglia & Tsang 2000)."""
    d = shape - 1 / 3
    while True:
        state, x = normal(state)
        state, u = uniform(state)
        cube = (1 + x / math.sqrt(9 * d)) ** 3
        if cube > 0 and math.log(u) < 0.5 * x * x + d * (1 - cube + math.log(cube)):
            return state, d * cube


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
