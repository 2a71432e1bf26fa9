"""Integrals of the normal density that keep their relative accuracy in the tails, and vectorise."""

import math

from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from choicefit.compiled import Array, inline
from choicefit.likelihoods.vector_math import exp, expm1, log, polynomial

PEAK = 1 / math.sqrt(2 * math.pi)
# A narrower interval is widened to this. Rounding then costs 1e-12, and the widening about 1e-9.
NARROWEST = 1e-4
_KNEE = 4.0


def _flattened_mills(y: Array) -> Array:
    """(z + knee) Q(z) / φ(z), which is smooth in y = (z - knee) / (z + knee) out to infinity."""
    z = _KNEE * (1 + y) / (1 - y)
    return (z + _KNEE) * math.sqrt(math.pi / 2) * special.erfcx(z / math.sqrt(2))


_SERIES = Chebyshev.interpolate(_flattened_mills, 19).convert(kind=Polynomial).coef[::-1].tolist()
# In two halves, because LLVM does not unroll, and so does not vectorise, one of this length.
_ODD, _EVEN = tuple(_SERIES[::2]), tuple(_SERIES[1::2])


@inline
def _mills_from(inverse: float) -> float:
    y = 1 - 2 * _KNEE * inverse
    return (polynomial(y * y, _EVEN) + y * polynomial(y * y, _ODD)) * inverse


@inline
def mills(z: float) -> float:
    """The Mills ratio Q(z) / φ(z), of upper tail to density, for z >= 0, to about 1e-13."""
    return _mills_from(1 / (z + _KNEE))


@inline
def both_mills(first: float, second: float) -> tuple[float, float]:
    """Two ratios for one division."""
    inverse = 1 / ((first + _KNEE) * (second + _KNEE))
    return _mills_from(inverse * (second + _KNEE)), _mills_from(inverse * (first + _KNEE))


@inline
def upper_tail(z: float) -> float:
    tail = PEAK * exp(-0.5 * z * z) * mills(abs(z))
    return tail if z > 0 else 1 - tail


@inline
def survivor_probit(hazard: float) -> float:
    """Φ⁻¹(exp(-hazard)), to about 1e-8, by two Newton steps on the log of the smaller tail."""
    depth = hazard if hazard > math.log(2) else -log(-expm1(-hazard))
    root = math.sqrt(2 * depth)
    z = root - 1.27758 / math.sqrt(root)  # zero at the median, and never 0.1 off
    ratio = mills(abs(z))
    z += (log(PEAK * ratio) - 0.5 * z * z + depth) * ratio
    ratio = mills(abs(z))
    z += (log(PEAK * ratio) - 0.5 * z * z + depth) * ratio
    return -z if hazard > math.log(2) else z


@inline
def scaled_cdf(z: float) -> tuple[float, float]:
    """(e, f) such that Φ(z) = f exp(e), which never underflow."""
    tail, exponent = PEAK * mills(abs(z)), -0.5 * z * z
    return (exponent, tail) if z < 0 else (0.0, 1 - tail * exp(exponent))


@inline
def interval(middle: float, width: float, log_gain: float) -> tuple[float, float, float, float]:
    """(mass, φ at the first end, φ at the last, the integral of the nearer tail) over an interval.

    All four are multiplied by exp(``log_gain``), which can keep them from underflowing, and must be
    0 if the interval includes zero. The nearer tail is Q if ``middle`` >= 0, and else Φ.
    """
    near, far = abs(middle) - 0.5 * width, abs(middle) + 0.5 * width
    at_near = PEAK * exp(log_gain - 0.5 * near * near)
    at_far, ratios = at_near * exp(-abs(middle) * width), both_mills(abs(near), far)
    tail_near, tail_far = at_near * ratios[0], at_far * ratios[1]
    tail_near = tail_near if near >= 0 else 1 - tail_near
    area = (at_near - near * tail_near) - (at_far - far * tail_far)
    first, last = (at_near, at_far) if middle >= 0 else (at_far, at_near)
    return tail_near - tail_far, first, last, area
