"""Gauss-Legendre rules, polynomial interpolation, and the mean of a density over start points."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.vector_math import exp, log

MOST_NODES = 64
RULES = np.zeros((MOST_NODES + 1, 2, MOST_NODES))
"""For each count, the nodes on (0, 1) and their weights."""
for _count in range(1, MOST_NODES + 1):
    RULES[_count, :, :_count] = special.roots_sh_legendre(_count)

Process = tuple[float, float, float, float, float]
"""See ``log_mean_over_starts``."""
Density = Callable[[float, float, float, float], tuple[float, float]]
"""From (time, v, distance, sv) to (e, f), such that the density is f exp(e)."""

# Times and start points whose density is this many nats under the largest are left out.
_DEPTH = 18.0
_MOST_NODES = 24


@routine
def lagrange(nodes: Array, x: Array, count: int) -> Array:
    """Weights (x, nodes) of the polynomial through the ``count`` rising ``nodes`` around each x."""
    count, out = min(count, nodes.size), np.zeros((x.size, nodes.size))
    for at in range(x.size):
        first = min(max(int(np.searchsorted(nodes, x[at])) - count // 2, 0), nodes.size - count)
        for i in range(first, first + count):
            above, below = 1.0, 1.0
            for j in range(first, first + count):
                above *= x[at] - nodes[j] if j != i else 1.0
                below *= nodes[i] - nodes[j] if j != i else 1.0
            out[at, i] = above / below
    return out


@inline
def earliest_passage(distance: float, speed: float, sv: float) -> float:
    """The first root of (distance - speed t)² = 2 depth t (1 + sv² t)."""
    pull = distance * speed
    reach = math.sqrt(_DEPTH * (_DEPTH + 2 * pull + 2 * (distance * sv) ** 2))
    return distance * distance / (pull + _DEPTH + reach)


@inline
def _starts(u: float, process: Process) -> tuple[float, float, float]:
    """The middle and half-width of the start points that matter at time ``u``, and their nats.

    In the start point, the density is a smooth factor times a normal curve with this mean and
    variance. Early in a trial it is so steep that only the nearest starts count.
    """
    _, w, sv, width, typical = process
    mean, variance = -typical * u, u * (1 + sv * sv * u)
    first, last = w - 0.5 * width, w + 0.5 * width
    near = abs(min(max(mean, first), last) - mean)
    reach = math.sqrt(near * near + 2 * _DEPTH * variance)
    first, last = max(first, mean - reach), min(last, mean + reach)
    half = 0.5 * (last - first)
    return first + half, half, half * max(abs(first - mean), abs(last - mean)) / variance


@routine
def log_mean_over_starts(
    density: Density,
    process: Process,
    per_second: float,
    t: Array,
    n: int,
    out: Array,
    scratch: Array,
) -> None:
    """Write the log of a passage-time density, averaged over a uniform start point, into ``out``.

    Args:
        density: The density for one start point.
        process: (v, w, sv, width, typical), for a unit-noise diffusion. Its distance from the
            boundary is uniform around w. Its drift away from the boundary is normal with mean v and
            SD sv. If the drift is truncated, ``typical`` is its mode; otherwise it is v.
        per_second: The units of the process's time in one second.
        t: Times in seconds, of which the first ``n`` are used.
    """
    v, w, sv, width, _ = process
    if width < 1e-6:  # its effect is of order width²
        for i in range(n):
            exponent, factor = density(t[i] * per_second, v, w, sv)
            out[i] = exponent + log(factor * per_second)
        return
    nats = 0.0
    for i in range(n):
        middle, half, steepness = _starts(t[i] * per_second, process)
        scratch[0, i], scratch[1, i], scratch[2, i], out[i] = middle, half, 0.0, steepness
    for i in range(n):
        nats = max(nats, out[i])
    for i in range(n):
        out[i] = density(t[i] * per_second, v, scratch[0, i], sv)[0]
    # Enough nodes for a relative error of 1e-6 on the steepest curve.
    nodes = int(min(3.5 + 3 * min(width, 1.0) + 2.3 * math.sqrt(nats), _MOST_NODES))
    for k in range(nodes):
        node, weight = 2 * RULES[nodes, 0, k] - 1, 2 * RULES[nodes, 1, k]
        for i in range(n):
            start = scratch[0, i] + scratch[1, i] * node
            exponent, factor = density(t[i] * per_second, v, start, sv)
            scratch[2, i] += weight * factor * exp(exponent - out[i])
    for i in range(n):
        out[i] += log(scratch[2, i] * scratch[1, i] * (per_second / width))
