"""Tables of counts, unfolded to a row for each trial."""

from collections.abc import Mapping

import numpy as np

from choicefit.errors import InputError
from choicefit.model import columns
from choicefit.model.labels import key
from choicefit.model.limits import MOST_ROWS
from choicefit.model.options import Options, as_list
from choicefit.model.sheet import Sheet


def count_columns(options: Options) -> list[list[str]]:
    """The columns of counts: one list, or one for each stimulus. Empty if rows are trials."""
    count = options.count
    lists = [as_list(x) for x in (count.values() if isinstance(count, Mapping) else [count])]
    if isinstance(count, Mapping) and (len({len(x) for x in lists}) != 1 or len(lists[0]) < 2):
        raise InputError("count must give every stimulus one column for each response.")
    names = [key(name) for names in lists for name in names]
    if len(set(names)) < len(names):
        raise InputError("count names a column twice.")
    return lists if names else []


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
