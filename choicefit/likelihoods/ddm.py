"""The decision-time density of the diffusion model.

The series are those of Navarro & Fuss (2009), with the drift integrated out in closed form
(Blurton, Kesselmeier & Gondan 2017).
"""

import math

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.quadrature import Process, earliest_passage, log_mean_over_starts
from choicefit.likelihoods.vector_math import exp, sin_pi
from choicefit.simulators.ddm import SV, SZ, A, V, Z

# At this time, in units of a², the first term left out of either series is under 1e-12.
_SWITCH = 0.5


@inline
def _toward_lower(p: Array, response: int) -> Process:
    """The process at unit separation, mirrored so that ``response`` is the lower boundary."""
    v, w = (-p[V] * p[A], 1 - p[Z]) if response else (p[V] * p[A], p[Z])
    return v, w, p[SV] * p[A], p[SZ], v


@inline
def unit_density(u: float, v: float, w: float, sv: float) -> tuple[float, float]:
    """(e, f) such that f exp(e) is the density at time ``u``, for unit separation.

    It is the small-time or the large-time series of Navarro & Fuss (2009), times the drift's factor
    exp((w² sv² - 2 v w - v² u) / (2 + 2 sv² u)) / √(1 + sv² u).
    """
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


@routine
def log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    """Write the log density of ``response`` at the positive times ``t[:n]`` into ``out``."""
    process = _toward_lower(p, response)
    log_mean_over_starts(unit_density, process, 1 / p[A] ** 2, t, n, out, scratch)


@routine
def span(p: Array, response: int) -> tuple[float, float, float]:
    """The times between which all the mass lies, and a step in log time over which it is smooth."""
    v, w, sv, sz, _ = _toward_lower(p, response)
    earliest = earliest_passage(max(w - 0.5 * sz, 1e-6 * w), abs(v), sv)
    # The slowest mode decays as exp(-π²u/2), and a strong drift narrows the peak as 1/√(w|v|).
    return earliest * p[A] ** 2, 10 * p[A] ** 2, 0.8 / math.sqrt(1 + w * abs(v) / 6)
