"""A user's table while it is being filtered."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns, reading
from choicefit.data.labels import find_column, key
from choicefit.data.options import Options, as_list
from choicefit.errors import InputError, listing

_EVERYONE = "all"
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_MOST_TOTALS = 3


def _stored_cells(table: pd.DataFrame) -> pd.DataFrame:
    """The table without the columns that the names of files gave."""
    return table.iloc[:, : table.attrs.get(reading.STORED_COLUMNS)]


def _totals(table: pd.DataFrame) -> Array:
    """Which rows end a file, and start with a word for a total that no other rows have."""
    found, source, cells = np.zeros(len(table), bool), reading.sources(table), _stored_cells(table)
    ends = np.flatnonzero(np.diff(source, append=-1))
    where: dict[tuple[int, Any], list[int]] = {}
    last = np.unique((ends[:, None] - np.arange(_MOST_TOTALS)).clip(0))
    for row, values in zip(last, cells.iloc[last].to_numpy(object), strict=True):
        filled = np.flatnonzero(pd.notna(values))
        if filled.size and key(values[filled[0]]).strip(":") in _TOTALS:
            where.setdefault((filled[0], values[filled[0]]), []).append(row)
    for (place, word), rows in where.items():
        found[rows] = (cells.iloc[:, place] == word).sum() == len(rows) == len({*source[rows]})
    return found


def _remarks(table: pd.DataFrame, go_no_go: bool) -> Array:
    """Which rows have only some text in their first cell, of a kind that no full row has there."""
    filled = _stored_cells(table).notna().to_numpy()
    if filled.shape[1] < 2 or not (alone := filled[:, 0] & ~filled[:, 1:].any(axis=1)).any():
        return np.zeros(len(table), bool)
    first = table.iloc[:, 0]
    usual = first[~alone].dropna()
    unusual = alone & ~first.isin(usual).to_numpy() & columns.parse(first.where(alone))[1]
    # In a column of items, every row has a different text. And a response may lack its RT, or a
    # stimulus may never get a response.
    items = usual.nunique() > len(usual) / 5 and columns.parse(usual)[1].any()
    if items or filled.shape[1] == 2 or go_no_go:
        prose = first.map(lambda cell: str(cell).count(" ") > 1 or str(cell)[0] in "`-=*")
        unusual &= prose.to_numpy(bool)
    comments = first.map(lambda cell: str(cell)[0] == "#").to_numpy(bool)
    return np.asarray(unusual | (alone & comments))


def _headers(table: pd.DataFrame) -> Array:
    """Which rows repeat the header, as they do where files were joined end to end."""
    cells = _stored_cells(table)
    names = {
        key(name) for name in cells.columns if name and not columns.NUMBER.fullmatch(key(name))
    }
    texts = [cells.iloc[:, i] for i in np.flatnonzero(cells.dtypes == "O")[:3]]
    found = np.zeros(len(table), int)
    for column in texts:
        found += column.isin([x for x in cells.columns if key(x) in names]).to_numpy()
    for row in np.flatnonzero(found >= 2):
        values = cells.iloc[row].dropna()
        if any(key(cell) != key(name) for name, cell in values.items()):
            if sum(key(cell) in names for cell in values) <= len(values) / 2:
                found[row] = 0
                continue
            raise InputError(
                f"There is another header in {columns.rows_of(cells[row:][:1])}. Give the files "
                "that were joined here as a folder, where columns are matched by name."
            )
    return found >= 2


class Sheet:
    """The rows that have not been dropped yet.

    Attributes:
        table: Those rows as the user gave them.
        data: The same rows as they are understood so far. It starts with `person` and `trials`.
            `rows.classify` adds `label`, `rt`, `silent` and `miss`, and `respond` adds `response`.
        notes: Sentences for the user on how the table was read.
    """

    def __init__(self, table: pd.DataFrame, options: Options) -> None:
        self.notes: list[str] = [*table.attrs.get(reading.NOTES, [])]
        remarks = partial(_remarks, go_no_go=options.withheld is not None)
        kinds: dict[str, Callable[[pd.DataFrame], Array]] = {
            "a remark": remarks,
            "totals": _totals,
            "the header again": _headers,
        }
        for what, rows in kinds.items():
            if (skipped := rows(table)).any():
                self.notes.append(f"Skipped {what}, in {columns.rows_of(table[skipped])}.")
                table = table[~skipped]
        self.from_names = [*table.columns[_stored_cells(table).shape[1] :]]
        """The columns that the names of files and sheets gave."""
        self.table = table.copy(deep=False)
        self.table.attrs = {}
        self._whole = self.table
        self.dropped: list[pd.DataFrame] = []
        self.cut_short: set[Any] = set()
        """The people who have lost trials that may have been slower than all that are left."""
        self.owner = ""
        """What stands for a person, if no column does."""
        self.data = pd.DataFrame({"person": self._people(options), "trials": 1}, table.index)

    def _people(self, options: Options) -> Array:
        parts = [
            columns.identifiers(self.column(x), x) for x in as_list(options.participant or None)
        ]
        if options.participant is None and reading.has_sources(self.table):
            owners, self.owner = reading.owners(self.table)
            parts = [columns.identifiers(owners, self.owner)]
            self.notes.append(f"Each {self.owner} is read as one participant.")
        person = parts[0].to_numpy() if parts else np.full(len(self.table), _EVERYONE, object)
        for part in parts[1:]:
            both = zip(person, part, strict=True)
            joined = [np.nan if pd.isna(a) or pd.isna(b) else f"{a}/{b}" for a, b in both]
            person = np.array(joined, dtype=object)
        names = pd.Series(pd.unique(person), dtype=object).dropna().map(str)
        if len(twins := names[names.str.casefold().duplicated(keep=False)]):
            self.notes.append(f"These are different participants: {listing(twins)}.")
        return np.asarray(person)

    def people(self) -> dict[Any, Array]:
        """The places of each person's rows."""
        return dict(self.data.reset_index(drop=True).groupby("person", sort=False).indices)

    def column(self, name: str, advice: str = "") -> pd.Series:
        return self.table[find_column(self.table.columns, name, advice)]

    def unfiltered(self, name: str) -> pd.Series:
        """A column with the rows that have been dropped, unless it was made since."""
        known = key(name) in map(key, self._whole.columns)
        return self._whole[find_column(self._whole.columns, name)] if known else self.column(name)

    def understood(self, column: pd.Series, name: str) -> pd.Series:
        """Cells as numbers, truth values or labels. Labels that differ only in case are merged."""
        if pair := columns.twins(column):
            raise InputError(
                f"Column {name!r} has both {pair[0]} and {pair[1]}. If they are different levels, "
                "put a letter in front of each level. If not, write them alike."
            )
        if (column := columns.typed(column, name)).dtype != object:
            return column
        column, changes = columns.labels(column)
        if changes:
            self.notes.append(f"In column {name!r}, read {listing(changes)}.")
        return column

    def values(self, name: str, advice: str = "") -> pd.Series:
        return self.understood(self.column(name, advice), name)

    def has(self, name: str) -> bool:
        """Whether there is one column of this name."""
        names = [*self.table.columns]
        return names.count(name) == 1 or [*map(key, names)].count(key(name)) == 1

    def take(self, rows: Array) -> None:
        self.table, self.data = self.table.iloc[rows], self.data.iloc[rows].copy()

    def drop(self, rows: Any, reason: str, unit: str = "trial") -> None:
        """Leave these rows out, and record the `reason` with each person's count."""
        rows = np.asarray(rows, dtype=bool)
        if not rows.any():
            return
        if rows.all():
            raise InputError(f"No trials are left after dropping those {reason}.")
        people = self.data[rows].groupby("person", dropna=False, sort=False)
        counts = people["trials"].sum().round().astype(int)
        record = {"participant": counts.index, "reason": reason, "trials": counts.to_numpy()}
        self.dropped.append(pd.DataFrame(record))
        self.notes.append(f"Dropped {counts.sum()} {unit}{'s' * int(counts.sum() != 1)} {reason}.")
        self.take(np.flatnonzero(~rows))

    def refuse(self, rows: Any, problem: str, advice: str) -> None:
        """Raise an error that names these rows, if there are any."""
        if np.any(rows):
            raise InputError(
                f"{problem} in {columns.rows_of(self.data[np.asarray(rows)])}. {advice}"
            )

    @property
    def excluded(self) -> pd.DataFrame:
        none = pd.DataFrame({"participant": [], "reason": [], "trials": []})
        return pd.concat(self.dropped, ignore_index=True) if self.dropped else none
