"""RTCON: confidence ratings and their response times (Ratcliff & Starns 2009)."""

from dataclasses import replace

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families.parameter import ACCUMULATOR, POSITIVE, Constraint, Parameter, in_order
from choicefit.families.ratings import CRITERIA, MEAN
from choicefit.families.rtcon_axes import RtconFamily
from choicefit.families.timing import TIMING, TIMING_CEILING, timing_readings
from choicefit.likelihoods import steps
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.simulators.rtcon import MOST_RATINGS, decide, decide_variant
from choicefit.simulators.trials import Simulator

# The data hardly fix the scale of the match. Under a wider prior, the extra room for all its means
# and criteria would inflate that scale.
_PLACES = stats.norm(0, 1.5)
_SHARPEST = 400
NOISE_FLOOR = Constraint(
    "sigma",
    ">=",
    f"sqrt(scale (max(d) + d_range / 2) / {_SHARPEST})",
    lambda p: np.sqrt(p["scale"] * (p["d"].max(axis=0) + p["d_range"] / 2) / _SHARPEST),
)
"""With less noise the race is nearly ballistic, and the likelihood's grids cannot follow it."""


def _readings(rt: Array) -> list[dict[str, float]]:
    """Besides: the spread of RTs as noise within trials, and as variable decision criteria."""
    wide = 40 * float(np.subtract(*np.quantile(rt, [0.5, 0.05])))
    return [*timing_readings(rt), {"d_range": 0.5, "sigma": 0.25}, {"d_range": wide, "sigma": 0.11}]


FAMILY = RtconFamily(
    name="rtcon",
    title="RTCON model",
    source="Ratcliff & Starns, 2009",
    convention=(
        "Higher responses mean a better match. Steps are 10 ms, and sigma, k and scale are per ms."
    ),
    responses=6,
    most_responses=MOST_RATINGS,
    parameters=(
        replace(MEAN, meaning="mean of the match across trials", prior=_PLACES),
        Parameter("sd", "its SD", "", POSITIVE, stats.lognorm(0.6, scale=0.9), by_stimulus=True),
        replace(CRITERIA, meaning="confidence criteria, in order", prior=_PLACES),
        Parameter(
            "d",
            "mean decision criterion",
            "",
            POSITIVE,
            stats.lognorm(1, scale=6),
            closed=False,
            elements=ACCUMULATOR,
            crossed=True,
            correlation=0.85,
        ),
        Parameter(
            "d_range",
            "full range of each decision criterion",
            "",
            POSITIVE,
            stats.lognorm(1.3, scale=1.5),
        ),
        Parameter(
            "sigma",
            "within-trial noise",
            "1/√ms",
            POSITIVE,
            stats.lognorm(0.4, scale=0.25),
            closed=False,
        ),
        Parameter("k", "decay", "", POSITIVE, stats.lognorm(1.3, scale=0.07)),
        Parameter(
            "scale",
            "gain on drift and decay",
            "1/ms",
            POSITIVE,
            stats.lognorm(1, scale=0.1),
            closed=False,
            fixed=0.1,
        ),
        replace(TIMING[0], prior=stats.lognorm(0.5, scale=0.45)),
        replace(TIMING[1], prior=stats.halfnorm(scale=0.4)),
        TIMING[2],
    ),
    constraints=(
        in_order(CRITERIA),
        Constraint("d_range", "<=", "2 min(d)", lambda p: 2 * p["d"].min(axis=0, keepdims=True)),
        TIMING_CEILING,
        NOISE_FLOOR,
    ),
    simulator=Simulator(decide, slowest=2.5),
    likelihood=Likelihood(steps.TIMING),
    readings=_readings,
    ridged=True,
)

SIMULATED = replace(FAMILY, constraints=FAMILY.constraints[:-1])
"""The simulator needs no floor on the noise."""

VARIANT = Simulator(decide_variant)
"""The simulator with another step, or with criteria that vary across trials."""
