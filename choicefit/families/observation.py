"""The observation layer's parameters, which every family with response times has."""

from typing import Any

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.parameter import FRACTION, POSITIVE, Constraint, Coordinate, Parameter
from choicefit.simulators.trials import Observation


def from_root(u: Array) -> Array:
    """The inverse of a square-root axis, flat below zero."""
    return np.maximum(u, 0) ** 2


OBSERVATION = Observation(
    t0=Parameter(
        "t0",
        "mean non-decision time",
        "s",
        POSITIVE,
        stats.lognorm(0.6, scale=0.3),
        Coordinate("t0", 0.45, 0.25, time_power=1, latency=True),
    ),
    st=Parameter(
        "st",
        "full range of the uniform non-decision time",
        "s",
        POSITIVE,
        stats.halfnorm(scale=0.25),
        Coordinate("st", 0.15, 0.16, time_power=1),
        unnamed=0.0,
    ),
    lapse=Parameter(
        "lapse",
        "share of guesses (any response; RT half-t with 3 df and scale 1 s)",
        "",
        FRACTION,
        stats.johnsonsb(4.2, 1),  # normal on the logit scale, with median 1.5%
        # The root evens out the error of a small share.
        Coordinate("sqrt(lapse)", 0.1, 0.1, np.sqrt, from_root),
        unnamed=0.0,
    ),
)

NO_NEGATIVE_TIMES = Constraint("st", "<=", "2 t0", lambda p: 2 * p["t0"])


def initial_guesses_of_times(rt: Array) -> list[dict[str, float]]:
    """Three ways to explain the fastest trials: lapses, a wide ``st``, or quick decisions."""
    early, late = 0.7 * rt.min(), float(np.quantile(rt, 0.45))
    return [
        {"t0": late, "st": 0.2 * late, "lapse": 0.5},
        {"t0": 0.8 * late, "st": 1.4 * late, "lapse": 0.05},
        {"t0": early, "st": 0.3 * early, "lapse": 0.003},
    ]


def timed_family[F: Family](
    kind: type[F],
    parameters: tuple[Parameter, ...],
    constraints: tuple[Constraint, ...] = (),
    observation: Observation[Parameter] = OBSERVATION,
    **fields: Any,
) -> F:
    """Declare a family with response times. It gains ``t0``, ``st`` and ``lapse``.

    Args:
        kind: ``Family``, or a subclass of it.
        parameters: The decision parameters, in the order in which its kernels read them.
        constraints: Any constraints among those.
        observation: The other three parameters, if the family has other defaults for them.
        fields: The remaining fields of ``Family``.
    """
    fields.setdefault("initial_guesses", initial_guesses_of_times)
    everything = (*parameters, *observation)
    return kind(parameters=everything, constraints=(*constraints, NO_NEGATIVE_TIMES), **fields)
