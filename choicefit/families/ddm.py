"""The diffusion decision model (Ratcliff 1978)."""

import math

import numpy as np
from scipy import special, stats

from choicefit.families.family import Family
from choicefit.families.observation import timed_family
from choicefit.families.parameter import FRACTION, POSITIVE, REAL, Constraint, Coordinate, Parameter
from choicefit.likelihoods.ddm import log_density, span
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.smooth import smooth
from choicefit.simulators.ddm import decide
from choicefit.simulators.trials import Simulator

FAMILY = timed_family(
    Family,
    name="ddm",
    title="diffusion decision model",
    source="Ratcliff, 1978",
    convention="Within-trial noise is 1. Response 0 is the lower boundary, response 1 the upper.",
    parameters=(
        Parameter(
            "v",
            "mean drift toward response 1",
            "1/s",
            REAL,
            stats.norm(0, 3),
            Coordinate("v", 0.0, 3.0, time_power=-0.5, mirrored=True),
            by_stimulus=True,
        ),
        Parameter(
            "a",
            "full boundary separation",
            "",
            POSITIVE,
            stats.lognorm(0.6, scale=1.5),
            Coordinate(
                "log(a)", math.log(1.4), 0.55, np.log, np.exp, time_power=0.5, logarithmic=True
            ),
            closed=False,
        ),
        Parameter(
            "z",
            "mean start point, as a fraction of a",
            "",
            FRACTION,
            stats.beta(5, 5),
            Coordinate("logit(z)", 0.0, 0.55, special.logit, special.expit, mirrored=True),
            closed=False,
            unbiased=0.5,
            unnamed=0.5,
        ),
        Parameter(
            "sv",
            "SD of the drift across trials",
            "1/s",
            POSITIVE,
            stats.halfnorm(scale=1.5),
            Coordinate("sv", 0.9, 1.1, time_power=-0.5),
            unnamed=0.0,
        ),
        Parameter(
            "sz",
            "full range of the uniform start point, as a fraction of a",
            "",
            FRACTION,
            stats.beta(1, 2),
            Coordinate("sz", 0.1, 0.25),
            fixed=0.0,
            unnamed=0.0,
        ),
    ),
    constraints=(
        Constraint("sz", "<=", "2 min(z, 1 - z)", lambda p: 2 * np.minimum(p["z"], 1 - p["z"])),
    ),
    simulator=Simulator(decide),
    likelihood=Likelihood(smooth(log_density, span)),
)
