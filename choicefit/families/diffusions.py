"""Diffusions whose bounds or drift change within a trial: collapsing bounds, and conflict tasks."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from choicefit.families import ddm
from choicefit.families.family import Family
from choicefit.families.observation import from_root, timed_family
from choicefit.families.parameter import POSITIVE, REAL, Coordinate, Parameter
from choicefit.likelihoods.diffusions import DiffusionLikelihood
from choicefit.simulators import diffusions
from choicefit.simulators.diffusions import FIXED_START, Diffusion
from choicefit.simulators.moving_bounds import SLOWEST, decider
from choicefit.simulators.trials import Simulator

CONVENTION = "Within-trial noise is 1. Response 0 is the lower bound, response 1 the upper."
_ACCURACY_CODED = (
    "Within-trial noise is 1. Response 1, the upper bound, is the correct one. A formula must say "
    "which trials are incongruent, such as \"congruency = 2 * (condition == 'congruent') - 1\"."
)

_V, _A, _Z, _SV, _ = ddm.FAMILY.parameters[:5]


def _logarithmic(name: str, median: float, sd: float, time_power: float = 0.0) -> Coordinate:
    centre = math.log(median)
    return Coordinate(f"log({name})", centre, sd, np.log, np.exp, time_power, logarithmic=True)


def _separation(meaning: str, median: float, sd: float) -> Parameter:
    prior, axis = stats.lognorm(sd, scale=median), _logarithmic("a", median, sd, 0.5)
    return replace(_A, meaning=meaning, prior=prior, coordinate=axis)


def _shape(meaning: str, low: float, median: float, fixed: float) -> Parameter:
    """An exponent of time. Under ``low``, it would make a drift outrun the noise at first."""
    axis = Coordinate(
        f"sqrt(shape - {low})",
        math.sqrt(median),
        0.3,
        lambda x: np.sqrt(x - low),
        lambda u: low + from_root(u),
    )
    prior = stats.lognorm(0.6, loc=low, scale=median)
    return Parameter("shape", meaning, "", (low, math.inf), prior, axis, fixed=fixed, unnamed=fixed)


def _collapse(meaning: str, scale: float, time_power: float) -> Parameter:
    axis = Coordinate("collapse", 0.7 * scale, 0.75 * scale, time_power=time_power)
    prior = stats.halfnorm(scale=scale)
    return Parameter("collapse", meaning, "1/s", POSITIVE, prior, axis, unnamed=0.0)


def _family(name: str, diffusion: Diffusion, *parameters: Parameter, **fields: Any) -> Family:
    simulator, likelihood = Simulator(decider(diffusion), SLOWEST), DiffusionLikelihood(diffusion)
    fields |= {"name": name, "simulator": simulator, "likelihood": likelihood}
    return timed_family(Family, parameters, **fields)


_FIRST_SEPARATION = _separation("full separation of the bounds at the start", 2.0, 0.6)
_START = replace(_Z, meaning="start point, as a fraction of a")
_FIXED_SV = replace(_SV, fixed=0.0)

GDDM = _family(
    "gddm",
    diffusions.GDDM,
    _V,
    _FIRST_SEPARATION,
    _START,
    _collapse("rate at which the bounds collapse", 1.5, -1),
    _shape("Weibull shape of the collapse (1 is exponential)", 0.5, 0.7, fixed=1.0),
    Parameter(
        "leak",
        "rate at which evidence decays toward the midpoint",
        "1/s",
        REAL,
        stats.norm(0, 2),
        Coordinate("leak", 0.0, 1.8, time_power=-1),
        fixed=0.0,
        unnamed=0.0,
    ),
    _FIXED_SV,
    title="generalised diffusion model",
    source="Shinn, Lam & Murray, 2020",
    convention=CONVENTION,
)

ANGLE = _family(
    "angle",
    diffusions.ANGLE,
    _V,
    _FIRST_SEPARATION,
    _START,
    _collapse("speed at which each bound moves inward", 1.0, -0.5),
    _FIXED_SV,
    title="diffusion model with linearly collapsing bounds",
    source="Fengler, Govindarajan, Chen & Frank, 2021",
    convention=CONVENTION,
)


def _toward_correct(meaning: str) -> Parameter:
    axis = Coordinate("v", 0.0, 4.0, time_power=-0.5, mirrored=True)
    return replace(_V, meaning=meaning, prior=stats.norm(3, 3), coordinate=axis)


_CONGRUENCY = Parameter(
    "congruency",
    "1 for a congruent trial, 0 for a neutral one and -1 for an incongruent one",
    "",
    (-1.0, 1.0),
    stats.uniform(-1, 2),
    Coordinate("congruency", 0.0, 1.0),
    fixed=1.0,
    unnamed=1.0,
)
# Reversing the responses reverses v. SSP's flankers follow it, and DMC's pulse needs this sign.
_PULSE_SIGN = replace(_CONGRUENCY, coordinate=Coordinate("congruency", 0.0, 1.0, mirrored=True))

DMC = _family(
    "dmc",
    diffusions.DMC,
    _toward_correct("drift of the controlled process"),
    _separation("full separation of the bounds", 1.0, 0.45),
    replace(_Z, meaning="most likely start point, as a fraction of a", fixed=0.5),
    Parameter(
        "amplitude",
        "peak of the automatic activation",
        "",
        POSITIVE,
        stats.gamma(2, scale=0.075),
        Coordinate("amplitude", 0.14, 0.1, time_power=0.5),
    ),
    Parameter(
        "tau",
        "time constant of that pulse, which peaks at (shape - 1) tau",
        "s",
        POSITIVE,
        stats.lognorm(0.8, scale=0.07),
        _logarithmic("tau", 0.07, 0.8, 1),
        closed=False,
    ),
    _shape("shape of that pulse", 1.5, 0.6, fixed=2.0),
    Parameter(
        "start_shape",
        "shape of the start's beta distribution (1 is uniform, and larger is narrower)",
        "",
        (1.0, math.inf),
        stats.lognorm(0.7, loc=1, scale=3),
        Coordinate(
            "1 / sqrt(start_shape)",
            0.45,
            0.22,
            lambda x: 1 / np.sqrt(x),
            lambda u: 1 / np.maximum(from_root(u), 1 / FIXED_START),
        ),
        unnamed=FIXED_START,
    ),
    _PULSE_SIGN,
    title="diffusion model for conflict tasks",
    source="Ulrich, Schröter, Leuthold & Birngruber, 2015",
    convention=_ACCURACY_CODED,
)

SSP = _family(
    "ssp",
    diffusions.SSP,
    _toward_correct("drift when all attention is on the target"),
    _separation("full separation of the bounds", 1.2, 0.45),
    replace(_START, fixed=0.5),
    Parameter(
        "width",
        "SD of the spotlight at the start, in widths of the target",
        "",
        POSITIVE,
        stats.lognorm(0.5, scale=1.5),
        _logarithmic("width", 1.5, 0.5),
        closed=False,
    ),
    Parameter(
        "shrink",
        "speed at which that SD falls",
        "1/s",
        POSITIVE,
        stats.lognorm(0.6, scale=10),
        _logarithmic("shrink", 10, 0.6, -1),
        closed=False,
        fixed=10.0,
        unnamed=10.0,
    ),
    _CONGRUENCY,
    title="shrinking spotlight model",
    source="White, Ratcliff & Starns, 2011",
    convention=_ACCURACY_CODED,
)
