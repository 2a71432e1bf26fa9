"""The parameter values at which a user's simulator is tried."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.parameter import Parameter
from choicefit.simulators import streams

# The range that must work leaves out this much of each tail of a prior, and ends at this many SDs
# of the training prior if that is nearer.
_TAIL, _REACH = 1e-5, 4.0
_COUNT = 4096


def ranges(parameters: Sequence[Parameter]) -> Array:
    """The lowest and highest value (2, parameters) that the priors give in practice."""
    ends = []
    for p in parameters:
        assert p.coordinate
        trained = p.coordinate.inverse(p.coordinate.mean + p.coordinate.sd * np.r_[-_REACH, _REACH])
        values = [*np.clip(p.prior.ppf([_TAIL, 1 - _TAIL]), *np.sort(trained))]
        values += [] if p.fixed is None else [p.fixed]
        ends.append((min(values), max(values)))
    return np.array(ends).T


def within(values: Array, limits: Array) -> Array:
    """Values (slots, probes) as rows within ``limits``, with no non-decision time or lapses."""
    rows = np.zeros(values.shape[::-1])
    rows[:, :-3] = values[:-3].T.clip(*limits)
    return rows


def covering(family: Family, prior: Array, limits: Array) -> Array:
    """Values (probes, slots) within ``limits``, from the normal ``prior`` (means and SDs) of axes.

    In every second probe, one axis is uniform over its whole range, so that tails are tried too.
    Files rely on these staying the same, which numpy does not promise of its own random numbers.
    """
    (mean, sd), size = prior, prior.shape[1] - 3
    u = streams.uniforms(np.uint64(0), _COUNT * mean.size).reshape(_COUNT, -1)
    scores, rows = special.ndtri(u), np.arange(0, _COUNT, 2)
    tails = rows, rows // 2 % size
    scores[tails] = _REACH * (2 * u[tails] - 1)
    return within(family.from_coordinates((mean + sd * scores).T), limits)
