"""A user's table while it is being filtered."""

from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.model import columns, reading
from choicefit.model.labels import find_column, key
from choicefit.model.options import Options, as_list

_EVERYONE = "all"
_TOTALS = ("total", "totals", "grand total")


def _has_files(table: pd.DataFrame) -> bool:
    return table.index.nlevels > 1 and reading.FILE in table


def _totals(table: pd.DataFrame) -> Array:
    """Which rows are a file's last, and start with a word for a total that no earlier row has."""
    files = pd.factorize(table[reading.FILE])[0] if _has_files(table) else np.zeros(len(table))
    last = np.diff(files, append=np.inf) != 0
    found = np.zeros(len(table), dtype=bool)
    for row in np.flatnonzero(last):
        filled = np.flatnonzero(table.iloc[row].notna())
        if filled.size and key(table.iat[row, filled[0]]).strip(":") in _TOTALS:
            found[row] = not (table.iloc[~last, filled[0]] == table.iat[row, filled[0]]).any()
    return found


class Sheet:
    """The rows still in play: as given (``table``) and as understood so far (``data``)."""

    def __init__(self, table: pd.DataFrame, options: Options) -> None:
        totals = _totals(table)
        self.table = table = table[~totals]
        self.notes = ["Skipped the row of totals."] * bool(totals.any())
        self.dropped: list[pd.DataFrame] = []
        names = as_list(options.participant)
        if not names and _has_files(table):
            names = [reading.FILE]
            self.notes.append("Each file is read as one participant.")
        parts = [self.merged(columns.identifiers(self.column(name)), name) for name in names]
        person = parts[0] if parts else pd.Series(_EVERYONE, table.index, dtype=object)
        for part in parts[1:]:
            both = zip(person, part, strict=True)
            joined = [np.nan if pd.isna(a) or pd.isna(b) else f"{a}/{b}" for a, b in both]
            person = pd.Series(joined, table.index, dtype=object)
        self.data = pd.DataFrame({"person": person.to_numpy(), "trials": 1}, table.index)

    def column(self, name: str, advice: str = "") -> pd.Series:
        return self.table[find_column(self.table.columns, name, advice)]

    def merged(self, result: tuple[pd.Series, list[str]], name: str) -> pd.Series:
        if result[1]:
            self.notes.append(f"In column {name!r}, read {listing(result[1])}.")
        return result[0]

    def values(self, name: str, advice: str = "") -> pd.Series:
        """A column as numbers, truth values or labels."""
        column = columns.typed(self.column(name, advice), name)
        return self.merged(columns.labels(column), name) if column.dtype == object else column

    def take(self, rows: Array) -> None:
        self.table, self.data = self.table.iloc[rows], self.data.iloc[rows].copy()

    def drop(self, rows: Any, reason: str) -> None:
        rows = np.asarray(rows, dtype=bool)
        if not rows.any():
            return
        if rows.all():
            raise InputError(f"No trials are left after dropping those {reason}.")
        people = self.data[rows].groupby("person", dropna=False, sort=False)
        counts = people["trials"].sum().round().astype(int)
        record = {"participant": counts.index, "reason": reason, "trials": counts.to_numpy()}
        self.dropped.append(pd.DataFrame(record))
        self.notes.append(f"Dropped {counts.sum()} trial{'s' * int(counts.sum() != 1)} {reason}.")
        self.take(np.flatnonzero(~rows))

    def refuse(self, rows: Any, problem: str, advice: str) -> None:
        if np.any(rows):
            raise InputError(
                f"{problem} in {columns.rows_of(self.data[np.asarray(rows)])}. {advice}"
            )

    @property
    def excluded(self) -> pd.DataFrame:
        none = pd.DataFrame({"participant": [], "reason": [], "trials": []})
        return pd.concat(self.dropped, ignore_index=True) if self.dropped else none
