"""Tables whose rows stand for many trials: counts, and counts with RT quantiles."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.data import columns
from choicefit.data.labels import key
from choicefit.data.limits import MOST_ROWS
from choicefit.data.options import Options, as_list, count_columns
from choicefit.data.sheet import Sheet
from choicefit.data.times import unit
from choicefit.errors import InputError
from choicefit.likelihoods.likelihood import Window
from choicefit.simulators.trials import NO_RESPONSE

_PER_CONDITION = 1000
# A table has no slowest RT at which to renormalise, so only this share of misses may be dropped.
_FEW = 0.01


def unfold(sheet: Sheet, options: Options) -> None:
    """Repeat each row by its counts. Several columns stand for the responses, in order."""
    lists = count_columns(options)
    names = [name for names in lists for name in names]
    counts = np.stack([columns.numbers(sheet.column(name), name) for name in names], axis=1)
    if len(names) > 1:  # a pivot table leaves its zeros empty
        counts[np.isnan(counts) & ~np.isnan(counts).all(axis=1, keepdims=True)] = 0
        if len(counts) > 2 and counts[-1].any() and (counts[-1] == counts[:-1].sum(axis=0)).all():
            sheet.notes.append(f"Skipped totals, in {columns.rows_of(sheet.table[-1:])}.")
            counts[-1] = 0
    wrong = ~((counts >= 0) & (counts % 1 == 0)).all(axis=1)
    sheet.refuse(wrong, "A count is not a whole number of 0 or more", "Correct it.")
    if not 0 < counts.sum() <= MOST_ROWS:
        raise InputError(
            f"The counts add up to {counts.sum():g}; the limits are 1 and {MOST_ROWS}."
        )
    row, column = np.divmod(np.arange(counts.size).repeat(counts.ravel().astype(int)), len(names))
    sheet.take(row)
    stimulus, sheet.data["response"] = np.divmod(column, len(lists[0]))
    if isinstance(options.count, Mapping):
        if key(options.stimulus) in map(key, sheet.table.columns):
            raise InputError(
                f"count makes the column {options.stimulus!r}, which the data already have. Choose "
                "another name with stimulus=."
            )
        labels = np.array(list(options.count), dtype=object)[stimulus]
        sheet.table = sheet.table.assign(**{str(options.stimulus): labels})


class Quantiles(NamedTuple):
    """Each row's number of trials, and its RTs in seconds at the rising `levels`, or NaN."""

    trials: Array
    times: Array
    levels: Array


def level_of(name: str) -> float:
    """The probability that a column's name stands for.

    >>> level_of("q10"), level_of(".3"), level_of("RT 0,5"), level_of("2.5%"), level_of("median")
    (0.1, 0.3, 0.5, 0.025, 0.5)
    """
    numbers = re.findall(r"\d*[.,]?\d+", str(name).casefold().replace("median", "50"))
    value = float(numbers[0].replace(",", ".")) if len(numbers) == 1 else np.nan
    # A bare q1 may be the first quantile, a quartile, 1% or 0.1.
    percent = "%" in str(name) or (value >= 1 and len(numbers[0]) > 1)
    if not 0 < (level := value / 100 if percent else value) < 1:
        raise InputError(f"Cannot tell which quantile {name!r} is. Name it like q10, 0.1 or 10%.")
    return level


def quantile_columns(options: Options) -> list[str]:
    """The columns of quantiles in rising order. Empty if the table has none."""
    names = sorted(as_list(options.quantiles), key=level_of)
    if len(set(map(level_of, names))) < len(names):
        raise InputError("quantiles names one quantile twice.")
    if names and (len(as_list(options.count)) != 1 or isinstance(options.count, dict)):
        raise InputError("With quantiles, count must name the one column of counts or proportions.")
    return names


def weigh(sheet: Sheet, options: Options) -> None:
    """Let each row stand for its count of trials."""
    (name,) = as_list(options.count)
    count = columns.numbers(sheet.column(name), name).to_numpy()
    sheet.refuse(~((count >= 0) & (count < np.inf)), "A count is not 0 or more", "Correct it.")
    if count.max() <= 1:
        count = count * _PER_CONDITION
        sheet.notes.append(f"Column {name!r} is read as proportions of {_PER_CONDITION} trials.")
    sheet.data["trials"] = count


def time_rows(sheet: Sheet, options: Options, withheld: int) -> Window:
    """Put the quantiles in seconds, in columns named by their levels."""
    names = quantile_columns(options)
    times = np.stack([columns.numbers(sheet.column(name), name) for name in names], axis=1)
    if not (given := times > 0).any():
        raise InputError("The quantile columns have no positive response times.")
    people = sheet.data["person"].to_numpy()[np.nonzero(given)[0]]
    per_second, note = unit(times[given], people, options.rt_unit)
    sheet.notes.append(note)
    times = times / per_second
    window = options.window(typical := float(np.median(times[given])))._replace(withheld=withheld)
    falling = np.fmax.accumulate(times, axis=1) > times
    sheet.refuse(falling.any(axis=1), "The quantiles fall", "Correct them.")
    outside = (times <= window.low) | (times > min(window.high, window.deadline))
    advice = "Leave unknown quantiles empty; rt_range and deadline say how the table was made."
    sheet.refuse(outside.any(axis=1), "A quantile is not a possible RT", advice)
    sheet.data[[level_of(name) for name in names]] = times
    # Searches take their starting values from these.
    sheet.data["rt"] = np.nan_to_num(np.fmin.reduce(times, axis=1), nan=typical)
    missed = (sheet.data["response"] == NO_RESPONSE).to_numpy()
    if min(window.deadline, window.high) == np.inf:
        sheet.refuse(
            missed & (sheet.data["trials"][missed].sum() > _FEW * sheet.data["trials"].sum()),
            "Many trials have no response,",
            "Dropping them would bias the fit, so give their deadline (--deadline).",
        )
    if not window.censors:
        sheet.drop(missed, "with no response")
    return window


def table_of(sheet: Sheet, rows: Array, options: Options) -> Quantiles:
    """These rows' quantiles."""
    chosen, levels = sheet.data.iloc[rows], [level_of(name) for name in quantile_columns(options)]
    return Quantiles(chosen["trials"].to_numpy(), chosen[levels].to_numpy(float), np.array(levels))
