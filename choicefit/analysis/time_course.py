"""How accuracy and the effects of conditions change with RT, in the data and in replications.

Both summaries are those of conflict tasks: the conditional accuracy function (Lappin & Disch 1972)
and the delta plot (De Jong, Liang & Lauber 1994).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from choicefit.analysis.predictive import replicated_people
from choicefit.compiled import Array
from choicefit.data.labels import text
from choicefit.errors import InputError
from choicefit.results.estimates import Estimates

_QUANTILES, _BINS = np.arange(1, 10) / 10, 5


def _statistics(correct: Array, rt: Array) -> Array:
    """The quantiles of one cell's correct RTs, and then each bin's mean RT and its accuracy."""
    if rt.size < _BINS or not correct.any():
        return np.full(_QUANTILES.size + 2 * _BINS, np.nan)
    bins = np.argsort(np.argsort(rt)) * _BINS // rt.size
    means = (np.bincount(bins, x) / np.bincount(bins) for x in (rt, correct))
    return np.concatenate([np.quantile(rt[correct], _QUANTILES), *means])


@dataclass(frozen=True)
class TimeCourse:
    """Means over people (1 + replications, cells, points), with the observed data first.

    Only people with trials in every cell count, so that cells differ within people.
    """

    cells: list[str]
    people: int
    correct: str
    """The label of response 1, which is taken as the correct one."""
    quantiles: Array
    """The deciles of the correct RTs."""
    times: Array
    """The mean RT in each fifth of a cell's trials, from the fastest to the slowest."""
    accuracies: Array

    @classmethod
    def of(cls, fit: Estimates, participant: Any = None, by: Any = None) -> "TimeCourse":
        cells, people = replicated_people(fit, participant, by)
        found = []
        for cell, responses, rts in people:
            members, rows = cell == np.arange(len(cells))[:, None], []
            for response, rt in zip(responses, rts, strict=True):
                answered = members & (response >= 0)
                rows.append([_statistics(response[x] == 1, rt[x]) for x in answered])
            found += [rows] if np.isfinite(rows[0]).all() else []
        if not found:
            raise InputError("Nobody has correct trials in every condition. Pool some with by=.")
        values = np.array(found)
        counts = np.isfinite(values).sum(axis=0)
        means = np.nansum(values, axis=0) / np.where(counts, counts, np.nan)
        parts = np.split(means, [_QUANTILES.size, _QUANTILES.size + _BINS], axis=-1)
        return cls(cells, len(found), text(fit.trials.responses[1]), *parts)
