"""Delta functions and conditional accuracy functions, of a fit's data and of its predictions.

They show how an effect on speed, and how accuracy, change from fast to slow responses (De Jong,
Liang & Lauber 1994; Gratton et al. 1988).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis import predictive
from choicefit.compiled import Array
from choicefit.data.columns import levels_of
from choicefit.data.labels import find_column, key, matches, text
from choicefit.data.options import as_list
from choicefit.errors import InputError, listing, unknown, whole_number
from choicefit.results.estimates import Estimates

_DECILES = np.arange(1, 10) / 10
# A person's deciles count where they have at least so many correct RTs.
_FEWEST = 10
_MOST_BINS = 20


def _factors_and_answers(fit: Estimates, people: list[int]) -> tuple[pd.DataFrame, Array]:
    """These people's factors, without any that only gives the right response, and that response."""
    if not fit.model.family.timed:
        raise InputError(f"The {fit.model.family.title} has no response times.")
    trials, factors = fit.trials, predictive.factor_table(fit.trials, people)
    if trials.accuracy_coded:
        return factors, np.ones(len(factors), int)
    for name in (x for x in factors if key(x) == key(trials.stimulus or "stimulus")):
        right = np.array([matches(factors[name].to_numpy(), [x]) for x in trials.responses])
        if right.any(axis=0).all():
            return factors.drop(columns=name), right.argmax(axis=0)
    raise InputError(
        "The fit does not say which responses are correct. Fit with accuracy_coded=True, or with "
        f"a stimulus= column that has the labels {listing(map(text, trials.responses))}."
    )


def _table(cells: list[str], name: str, points: Array, rt: Array, values: Array) -> pd.DataFrame:
    """For `rt` and `values` (1 + replications, cells, points)."""
    table = pd.MultiIndex.from_product([cells, points]).to_frame(False, ["condition", name])
    predicted = pd.DataFrame(rt[1:].reshape(len(rt) - 1, -1)).mean()
    table = table.assign(observed_rt=rt[0].ravel(), predicted_rt=predicted)
    if (table := predictive.beside_predictions(table, values)).empty:
        raise InputError("No participant has enough trials in a condition. Pool some with by=.")
    return table


def _contrasted(column: pd.Series, rt: Array, levels: Sequence[Any] | None) -> list[Any]:
    """The two levels that are given, or else the fastest and the slowest."""
    known = levels_of(column)
    wanted = known[:2] if levels is None else as_list(levels)
    if not len(wanted) == len({*map(key, wanted)}) == 2:
        raise InputError(f"A delta function needs two levels of {column.name!r}.")
    for level in (x for x in wanted if key(x) not in map(key, known)):
        raise unknown(f"level of {column.name}", level, map(text, known))
    means = pd.Series(rt).groupby(column.to_numpy()).mean()
    return [means.idxmin(), means.idxmax()] if levels is None else wanted


def delta_function(
    fit: Estimates,
    contrast: str | None = None,
    levels: Sequence[Any] | None = None,
    participant: Any = None,
    by: Any = None,
) -> pd.DataFrame:
    """See `Fit.delta_function`."""
    factors, right = _factors_and_answers(fit, people := fit._select(participant))
    if contrast is None and factors.shape[1] != 1:
        raise InputError(
            "Name the column whose two levels are to be compared, with contrast=. The formulas "
            f"have: {listing(factors) or 'none'}."
        )
    name = find_column(factors, factors.columns[0] if contrast is None else contrast)
    # Everyone's trials decide the direction, so that it is the same in each person's plot.
    everyone = predictive.factor_table(fit.trials, fit._fitted)[name]
    times = np.concatenate([fit.trials.people[i].rt for i in fit._fitted])
    first, second = _contrasted(everyone, times, levels)
    sides = [matches(factors[name].to_numpy(), [level]) for level in (first, second)]
    cell, cells = predictive.cells_by(factors.drop(columns=name), by)
    bucket, rest = 2 * cell + sides[1], 2 * len(cells)

    def statistics(rows: slice, response: Array, rt: Array) -> Array:
        counted = (response == right[rows]) & np.isfinite(rt) & (sides[0] | sides[1])[rows]
        buckets = np.where(counted, bucket[rows], rest)
        counts = np.array([np.bincount(x, minlength=rest + 1) for x in buckets])
        found = predictive.rt_quantiles(buckets, rt, counts, _DECILES)
        found[(counts == 0) | (counts[0] < _FEWEST)] = np.nan
        low, high = found[:, 0:rest:2], found[:, 1:rest:2]
        return np.array([(low + high) / 2, high - low])

    rt, delta = predictive.mean_over_people(fit, people, statistics)
    table = _table(cells, "quantile", _DECILES, rt, delta)
    table.insert(0, "contrast", f"{name}: {text(second)} minus {text(first)}")
    return table


def conditional_accuracy(
    fit: Estimates, bins: int = 5, participant: Any = None, by: Any = None
) -> pd.DataFrame:
    """See `Fit.conditional_accuracy`."""
    factors, right = _factors_and_answers(fit, people := fit._select(participant))
    cell, cells = predictive.cells_by(factors, by)
    bins = whole_number("bins", bins, 1, _MOST_BINS)

    def statistics(rows: slice, response: Array, rt: Array) -> Array:
        result = np.full((2, len(rt), len(cells), bins), np.nan)
        for c in np.unique(cell[rows]):
            times, correct = (x[:, cell[rows] == c] for x in (rt, response == right[rows]))
            ranks = times.argsort(axis=1, kind="stable").argsort(axis=1)  # a miss comes last
            count = np.isfinite(times).sum(axis=1, keepdims=True)
            for b in range(bins if count[0] >= bins else 0):
                inside = ranks * bins // count.clip(1) == b
                sums = np.where(inside, [times, correct], 0).sum(axis=2)
                result[:, :, c, b] = sums / np.where(
                    count[:, 0] >= bins, inside.sum(axis=1), np.nan
                )
        return result

    rt, accuracy = predictive.mean_over_people(fit, people, statistics)
    return _table(cells, "bin", np.arange(1, bins + 1), rt, accuracy)
