"""Races of accumulators: ballistic (the LBA) and noisy."""

from dataclasses import replace

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.observation import OBSERVATION, from_root, timed_family
from choicefit.families.parameter import (
    ACCUMULATOR,
    POSITIVE,
    REAL,
    Constraint,
    Coordinate,
    Parameter,
)
from choicefit.likelihoods.accumulators import (
    lba_log_density,
    lba_span,
    race_log_density,
    race_span,
)
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.smooth import smooth
from choicefit.simulators.accumulators import MOST_ACCUMULATORS, decide_lba, decide_race
from choicefit.simulators.trials import Simulator


def _accumulator(drift_power: float, distance_power: float) -> tuple[Parameter, ...]:
    """v, A and B. The powers say how they change with the unit of time."""
    return (
        Parameter(
            "v",
            "mean of the normal drift, before it is truncated to be positive",
            "1/s",
            REAL,
            stats.norm(2, 2),
            Coordinate("v", 2.0, 1.9, time_power=drift_power),
            by_stimulus=True,
            elements=ACCUMULATOR,
            crossed=True,
        ),
        Parameter(
            "A",
            "range of the uniform start point",
            "",
            POSITIVE,
            stats.halfnorm(scale=1),
            # Not the LBA's full power: where RTs hardly vary, that would make the axis huge.
            Coordinate("A", 0.6, 0.75, time_power=0.5),
            unnamed=0.0,
            elements=ACCUMULATOR,
        ),
        Parameter(
            "B",
            "gap from the highest start point to the threshold",
            "",
            POSITIVE,
            stats.gamma(2, scale=0.6),
            Coordinate("sqrt(B)", 1.05, 0.34, np.sqrt, from_root, time_power=distance_power / 2),
            closed=False,
            elements=ACCUMULATOR,
            crossed=True,
        ),
    )


_WITHOUT_ST = OBSERVATION._replace(
    st=replace(OBSERVATION.st, fixed=0.0, coordinate=Coordinate("st", 0.05, 0.12, time_power=1))
)
_SV = ("sv", "SD of the drift across trials", "1/s", POSITIVE)


class _Ballistic(Family):
    def normalise(self, values: Array) -> Array:
        """Scaling one ballistic accumulator's v, A, B and sv together changes nothing."""
        p = self.named(values := values.copy())
        for name in ("v", "A", "B", "sv"):
            p[name] /= p["sv"]
        return values


LBA = timed_family(
    _Ballistic,
    name="lba",
    title="linear ballistic accumulator",
    source="Brown & Heathcote, 2008",
    convention="Starts are uniform on (0, A), thresholds are A + B, and drifts are positive.",
    most_responses=MOST_ACCUMULATORS,
    parameters=(
        *_accumulator(0, 1),
        Parameter(
            *_SV,
            stats.lognorm(1, scale=0.7),
            closed=False,
            fixed=1.0,
            reference=1.0,
            elements=ACCUMULATOR,
        ),
    ),
    observation=_WITHOUT_ST,
    simulator=Simulator(decide_lba),
    likelihood=Likelihood(smooth(lba_log_density, lba_span)),
)

RACE = timed_family(
    Family,
    name="race",
    title="race of noisy accumulators",
    source="Osth, Bora, Dennis & Heathcote, 2017",
    convention=f"{LBA.convention} Within-trial noise is 1.",
    most_responses=MOST_ACCUMULATORS,
    parameters=(
        *_accumulator(-0.5, 0.5),
        Parameter(
            *_SV,
            stats.halfnorm(scale=1),
            Coordinate("sv", 0.3, 0.8, time_power=-0.5),
            fixed=0.0,
            elements=ACCUMULATOR,
        ),
    ),
    observation=_WITHOUT_ST,
    constraints=(
        Constraint("v", ">", "0 where sv = 0", lambda p: np.where(p["sv"] > 0, -np.inf, 1e-9)),
    ),
    simulator=Simulator(decide_race),
    likelihood=Likelihood(smooth(race_log_density, race_span)),
)
