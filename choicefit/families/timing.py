"""What all families with response times share."""

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families.parameter import FRACTION, POSITIVE, Constraint, Coordinate, Parameter


def from_root(u: Array) -> Array:
    """The inverse of a square-root axis, flat below zero."""
    return np.maximum(u, 0) ** 2


TIMING = (
    Parameter(
        "t0",
        "mean non-decision time",
        "s",
        POSITIVE,
        stats.lognorm(0.6, scale=0.3),
        Coordinate("t0", 0.45, 0.25, time_power=1, a_latency=True),
    ),
    Parameter(
        "st",
        "full range of the uniform non-decision time",
        "s",
        POSITIVE,
        stats.halfnorm(scale=0.25),
        Coordinate("st", 0.15, 0.16, time_power=1),
        unnamed=0.0,
    ),
    Parameter(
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
"""The last three parameters of every family with response times."""

TIMING_CEILING = Constraint("st", "<=", "2 t0", lambda p: 2 * p["t0"])


def timing_readings(rt: Array) -> list[dict[str, float]]:
    """The fastest trials as guesses, as a wide non-decision range, and as quick decisions."""
    early, late = 0.7 * rt.min(), float(np.quantile(rt, 0.45))
    return [
        {"t0": late, "st": 0.2 * late, "lapse": 0.5},
        {"t0": 0.8 * late, "st": 1.4 * late, "lapse": 0.05},
        {"t0": early, "st": 0.3 * early, "lapse": 0.003},
    ]
