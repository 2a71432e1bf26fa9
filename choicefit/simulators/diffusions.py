"""Diffusions whose drift or bounds change within a trial: what defines one, and the four built in.

Evidence x has noise 1, and moves between the bounds ±separation(t) / 2 with the drift
v + drift(t) - leak x. ``simulators.moving_bounds`` draws its decisions, and
``likelihoods.diffusions`` has their density. ``families.diffusions`` declares the parameters.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from choicefit.compiled import Array, inline

FIXED_START = 1e12
"""The ``start_shape`` that stands for infinity: the start does not vary."""

V, A, Z = range(3)
"""The places of the decision parameters that all four families have. Those of each follow."""
COLLAPSE, BOUND_SHAPE, LEAK, GDDM_SV = range(3, 7)
ANGLE_SV = 4
AMPLITUDE, TAU, PULSE_SHAPE, START_SHAPE, DMC_CONGRUENCY = range(3, 8)
WIDTH, SHRINK, SSP_CONGRUENCY = range(3, 6)

# The spotlight stops shrinking at this SD (White et al. 2011).
_NARROWEST = 0.001


class Constants(NamedTuple):
    """What does not change within a trial."""

    z: float
    """The start, or its mode, as a fraction of the first separation."""
    start_shape: float
    leak: float
    v: float
    sv: float
    """The SD of ``v`` across trials. It must be zero if there is a ``drift`` or a varying start."""


class Diffusion(NamedTuple):
    """The routines that define a diffusion, for its decision parameters ``p``.

    Attributes:
        constants: ``(p)`` gives its `Constants`.
        drift: ``(p, t)`` is the drift at a positive time.
        separation: ``(p, t)`` gives the distance between the bounds and its rate of change. The
            bounds have met where the distance is no longer positive.
    """

    constants: Callable[[Array], Constants]
    drift: Callable[[Array, float], float]
    separation: Callable[[Array, float], tuple[float, float]]


@inline
def varies(start_shape: float) -> bool:
    """Whether the start does. From this shape on, its SD is under 4e-5 of the separation."""
    return start_shape < 1e8


@inline
def start_shapes(z: float, start_shape: float) -> tuple[float, float]:
    """The shapes of the start's beta distribution, whose mode is ``z``. Their mean is given."""
    return 1 + 2 * (start_shape - 1) * z, 1 + 2 * (start_shape - 1) * (1 - z)


@inline
def _no_drift(p: Array, t: float) -> float:
    return 0.0


@inline
def _constant_separation(p: Array, t: float) -> tuple[float, float]:
    return p[A], 0.0


@inline
def _gddm_constants(p: Array) -> Constants:
    return Constants(p[Z], FIXED_START, p[LEAK], p[V], p[GDDM_SV])


@inline
def _weibull_separation(p: Array, t: float) -> tuple[float, float]:
    """a exp(-(collapse t)^shape)."""
    shape, power = p[BOUND_SHAPE], p[COLLAPSE] * t
    if shape != 1 and power > 0:
        power = math.exp(shape * math.log(power))
    separation = p[A] * math.exp(-power)
    return separation, -separation * shape * power / t if t > 0 else 0.0


@inline
def _angle_constants(p: Array) -> Constants:
    return Constants(p[Z], FIXED_START, 0.0, p[V], p[ANGLE_SV])


@inline
def _linear_separation(p: Array, t: float) -> tuple[float, float]:
    return p[A] - 2 * p[COLLAPSE] * t, -2 * p[COLLAPSE]


@inline
def _dmc_constants(p: Array) -> Constants:
    return Constants(p[Z], p[START_SHAPE], 0.0, p[V], 0.0)


@inline
def _dmc_drift(p: Array, t: float) -> float:
    """congruency M'(t), for M = amplitude exp(-t / tau) (e t / (k tau))^k and k = shape - 1."""
    k, time = p[PULSE_SHAPE] - 1, t / p[TAU]
    # The logarithm is that of M / (amplitude time / k), and is not needed at the usual shape.
    exponent = k - time + ((k - 1) * math.log(time / k) if k != 1 else 0.0)
    slope = p[AMPLITUDE] * math.exp(exponent) * (k - time) / (k * p[TAU])
    return p[DMC_CONGRUENCY] * slope


@inline
def _ssp_constants(p: Array) -> Constants:
    return Constants(p[Z], FIXED_START, 0.0, 0.0, 0.0)


@inline
def _ssp_drift(p: Array, t: float) -> float:
    """The target has the share of a normal spotlight within ±0.5, and the flankers the rest."""
    target = math.erf(0.5 / (math.sqrt(2) * max(p[WIDTH] - p[SHRINK] * t, _NARROWEST)))
    return p[V] * (target + p[SSP_CONGRUENCY] * (1 - target))


GDDM = Diffusion(_gddm_constants, _no_drift, _weibull_separation)
ANGLE = Diffusion(_angle_constants, _no_drift, _linear_separation)
DMC = Diffusion(_dmc_constants, _dmc_drift, _constant_separation)
SSP = Diffusion(_ssp_constants, _ssp_drift, _constant_separation)
