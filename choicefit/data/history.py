"""A column that holds the response of the trial before."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from choicefit.data import columns, reading, rows, times
from choicefit.data.delimited import Layout
from choicefit.data.labels import key, matches, text
from choicefit.data.options import Options, as_list
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError

NONE = "none"


def add_previous(
    data: Any,
    within: str | Sequence[str],
    *,
    response: str = "response",
    rt: str = "rt",
    missing: Any = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    name: str = "previous",
) -> pd.DataFrame:
    """The table with a new column for the previous trial's response, or `"none"`.

    Rows must be in the order of the trials, with none filtered out yet.

    Args:
        data: A data frame, a path or a glob.
        within: The columns of the person and the block. A block's first trial has no previous one.
        response: The column to look back at.
        rt: The column of RTs, if there is one. It can mark a miss too.
        missing: Codes for no response, besides an empty cell.
        groups: Labels for sets of responses, such as `{"new": [1, 2, 3], "old": [4, 5, 6]}`.
        name: The new column.

    Returns:
        A copy of the table with that column. It is `"none"` in a block's first trial, after a miss,
        and after a response that is in none of the `groups`.

    Raises:
        InputError: If a column is missing, `name` is taken, or `groups` overlap.

    Examples:
        >>> import choicefit as cf
        >>> import pandas as pd
        >>> data = pd.DataFrame({"id": [1, 1, 1, 2], "response": ["old", "new", "new", "old"]})
        >>> cf.add_previous(data, within="id")["previous"].tolist()
        ['none', 'old', 'new', 'none']
    """
    from_names = reading.FILE, reading.SHEET, "sub", "ses", "run"
    needed = [column for column in as_list(within) if key(column) not in from_names]
    table = reading.read(data, Layout([response, *needed]))
    if key(name) in map(key, table.columns):
        raise InputError(f"The data already have a column {name!r}. Choose another with name=.")
    options = Options(rt=rt, response=response, participant=within, missing=missing)
    sheet = Sheet(table, options)
    rows.mark(sheet, None, options, sheet.column(response))
    trial, data = ~rows.not_trials(sheet, options)[0], sheet.data
    absent = (data["silent"] | data["miss"] | times.is_code(data["rt"].to_numpy())).to_numpy()
    given = sheet.understood(data["label"].mask(absent), response)
    if groups is None:
        labels = given.map(text, na_action="ignore").to_numpy(object)
    else:
        chosen = np.array([matches(given, as_list(members)) for members in groups.values()])
        if not chosen.any() or (chosen.sum(axis=0) > 1).any():
            found = ", ".join(map(text, columns.levels_of(given)[:12]))
            raise InputError(f"groups must put responses ({found}) in one group each.")
        labels = np.array([*groups, None], object)[np.where(chosen.any(0), chosen.argmax(0), -1)]
    if matches(labels, [NONE]).any():
        raise InputError(f"{NONE!r} marks first trials, so it cannot be a label. Pass groups=.")
    blocks = pd.Series(labels, dtype=object)[trial].groupby(data["person"].to_numpy()[trial])
    before = blocks.shift().reindex(range(len(trial)))
    return sheet.table.assign(**{name: before.fillna(NONE).to_numpy()})
