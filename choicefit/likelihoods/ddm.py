"""The decision-time density of the diffusion model, for parameters (v, a, z, sv, sz, ...).

The series are those of Navarro & Fuss (2009), with the drift integrated out in closed form
(Blurton, Kesselmeier & Gondan 2017). The start point is integrated by Gauss-Legendre quadrature.
"""

import math

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.vector_math import exp, log, sin_pi

# At this time, in units of a², the first term left out of either series is under 1e-12.
_SWITCH = 0.5
# Times and start points whose density is this many nats under the largest are left out.
_DEPTH = 18.0
_MOST_NODES = 24
_RULES = np.zeros((_MOST_NODES + 1, 2, _MOST_NODES))
for _count in range(1, _MOST_NODES + 1):
    _RULES[_count, :, :_count] = np.polynomial.legendre.leggauss(_count)


@inline
def _toward_lower(p: Array, response: int) -> tuple[float, float, float, float]:
    """Drift, start, sv and sz at unit separation, mirrored so that ``response`` is the lower."""
    a = p[1]
    return (-p[0] * a, 1 - p[2], p[3] * a, p[4]) if response else (p[0] * a, p[2], p[3] * a, p[4])


@inline
def _density(u: float, v: float, w: float, sv: float) -> tuple[float, float]:
    """(e, f) such that f exp(e) is the density at time ``u``, for unit separation."""
    early, rate, widening = u < _SWITCH, 1 / u, 1 / (1 + sv * sv * u)
    x = exp(max(-2 * w * rate if early else -0.5 * math.pi**2 * u, -40.0))
    y = exp(max(-2 * (1 - w) * rate, -40.0))
    # Early: images at w + 2k for k = -3..2, each relative to the first.
    q2 = (x * y) ** 2
    images = w + y * ((2 + w) * x * x - (2 - w))
    images += q2 * (q2 * ((4 + w) * x * x - (6 - w) * q2 * y**3) - (4 - w) * y * y)
    # Late: three sine modes, each relative to the first.
    cosine = sin_pi(0.5 - w)
    modes = sin_pi(min(w, 1 - w)) * (1 + 4 * cosine * x**3 + (12 * cosine * cosine - 3) * x**8)
    exponent = 0.5 * (w * w * sv * sv - 2 * v * w - v * v * u) * widening
    exponent -= 0.5 * (w * w * rate if early else math.pi**2 * u)
    root = math.sqrt(widening * (rate / (2 * math.pi) if early else math.pi**2))
    return exponent, root * (images * rate if early else modes)


@inline
def _starts(u: float, v: float, w: float, sv: float, sz: float) -> tuple[float, float, float]:
    """The middle and half-width of the start points that matter at time ``u``, and their nats.

    In the start point, the density is a smooth factor times a normal curve with this mean and
    variance. Early in a trial it is so steep that only the nearest starts count.
    """
    mean, variance = -v * u, u * (1 + sv * sv * u)
    first, last = w - 0.5 * sz, w + 0.5 * sz
    near = abs(min(max(mean, first), last) - mean)
    reach = math.sqrt(near * near + 2 * _DEPTH * variance)
    first, last = max(first, mean - reach), min(last, mean + reach)
    half = 0.5 * (last - first)
    return first + half, half, half * max(abs(first - mean), abs(last - mean)) / variance


@routine
def log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    """Write the log density of ``response`` at the positive times ``t[:n]`` into ``out``."""
    v, w, sv, sz = _toward_lower(p, response)
    per_second = 1 / (p[1] * p[1])
    if sz < 1e-6:  # its effect is of order sz²
        for i in range(n):
            exponent, factor = _density(t[i] * per_second, v, w, sv)
            out[i] = exponent + log(factor * per_second)
        return
    nats = 0.0
    for i in range(n):
        u = t[i] * per_second
        middle, half, steepness = _starts(u, v, w, sv, sz)
        scratch[0, i], scratch[1, i], scratch[2, i], out[i] = middle, half, 0.0, steepness
    for i in range(n):
        nats = max(nats, out[i])
    for i in range(n):
        out[i] = _density(t[i] * per_second, v, scratch[0, i], sv)[0]
    # Enough nodes for a relative error of 1e-6 on the steepest curve.
    nodes = int(min(3.5 + 3 * sz + 2.3 * math.sqrt(nats), _MOST_NODES))
    for k in range(nodes):
        node, weight = _RULES[nodes, 0, k], _RULES[nodes, 1, k]
        for i in range(n):
            start = scratch[0, i] + scratch[1, i] * node
            exponent, factor = _density(t[i] * per_second, v, start, sv)
            scratch[2, i] += weight * factor * exp(exponent - out[i])
    for i in range(n):
        out[i] += log(scratch[2, i] * scratch[1, i] * (per_second / sz))


@routine
def span(p: Array, response: int) -> tuple[float, float, float]:
    """The times between which all the mass lies, and a step in log time over which it is smooth."""
    v, w, sv, sz = _toward_lower(p, response)
    near = max(w - 0.5 * sz, 1e-6 * w)
    pull = near * abs(v)
    # The first root of (near - |v| u)² = 2 depth u (1 + sv² u).
    reach = math.sqrt(_DEPTH * (_DEPTH + 2 * pull + 2 * (near * sv) ** 2))
    earliest = near * near / (pull + _DEPTH + reach)
    # The slowest mode decays as exp(-π²u/2), and a strong drift narrows the peak as 1/√(w|v|).
    return earliest * p[1] ** 2, 10 * p[1] ** 2, 0.8 / math.sqrt(1 + w * abs(v) / 6)
