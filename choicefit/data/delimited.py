"""Delimited text as a table of strings, whose rows are numbered by their lines.

pandas parses it. This module finds the header, and refuses lines that would be read as other trials
than they are.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.columns import NUMBER
from choicefit.data.labels import key
from choicefit.data.limits import check_rows
from choicefit.errors import InputError, listing, unknown

# A comma may also be a decimal mark, and a space part of a label, so they come last.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_TITLE_LINES = 100


class Layout(NamedTuple):
    """What is known of a table before it is read."""

    needed: list[str]
    """Columns that a table of trials has. They show which line is the header."""
    names: list[str] | None = None
    """All columns of a file without a header. If empty, they are numbered from 1."""

    def lacking(self, names: list[str]) -> list[str]:
        present = set(map(key, names))
        return [name for name in self.needed if key(name) not in present]

    def named(self, path: str, count: int) -> list[str]:
        """The names of a headerless table's `count` columns."""
        if self.names and len(self.names) != count:
            raise InputError(f"{path} has {count} columns, but columns names {len(self.names)}.")
        return self.names or [str(i + 1) for i in range(count)]


def lacks_columns(path: str, names: list[str], layout: Layout) -> InputError:
    """Why a table with these `names` is not one of trials."""
    if not any(names):
        return InputError(f"{path} is empty.")
    if names[0].startswith(("[{", "{")):
        return InputError(f"{path} holds JSON. Rename it to end in .json.")
    if layout.names is None and 2 * sum(bool(NUMBER.fullmatch(x)) for x in names) >= len(names):
        return no_header(path)
    return InputError(
        f"{path}: {unknown('column', layout.lacking(names)[0], filter(None, names))} "
        "Name the columns with rt= and response= (--rt, --response)."
    )


def no_header(path: str) -> InputError:
    return InputError(
        f"Cannot find the columns of {path}: it has no header. Name them all in order, as in "
        "columns=['id', 'response', 'rt'] (--columns id,response,rt)."
    )


def _fields(line: str, separator: str) -> list[str]:
    line = " ".join(line.lstrip("#").split()) if separator == " " else line.lstrip("#")
    return [
        f.strip() for f in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _splits(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """The first lines' numbers, each with every separator that it may have and the fields then."""
    for i, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES], 1):
        for separator in (x for x in _SEPARATORS if x in line or x in ", "):
            yield i, separator, _fields(line[:100_000], separator)


def _header(path: str, text: str, layout: Layout) -> tuple[int, str, list[str]]:
    """The number of lines before the rows, the separator, and the columns' names."""
    if (names := layout.names) is not None:
        line, separator, fields = min(
            _splits(text),
            key=lambda o: (not any(o[2]), o[0], len(o[2]) != len(names), len(o[2]) < 2),
        )
        return line - 1, separator, layout.named(path, len(fields))
    ranked = []
    for _, options in groupby(_splits(text), itemgetter(0)):
        # A title can mention the columns too, so spaces separate only where nothing else does.
        ranked += [
            ((len(layout.lacking(x)), len(x) < 2 or s == " ", i, -len(x)), (i, s, x))
            for i, s, x in options
        ]
        if (best := min(ranked, key=itemgetter(0)))[0][:2] == (0, False):
            break
    return best[1]


def _widths(lines: list[str], chosen: Array, separator: str) -> Array:
    """How many fields these lines have, if no quotation marks count. A blank line has none."""
    split = None if separator == " " else separator
    return np.array([len(lines[i].split(split)) * bool(lines[i].strip()) for i in chosen], int)


def _open_quote(path: str, line: int, more: str) -> InputError:
    return InputError(
        f'{path} has a quotation mark (") in line {line} that {more}, so the rows after it would '
        "be read as one cell. Delete the stray quotation marks."
    )


def _first_lines(path: str, table: pd.DataFrame, lines: list[str], separator: str) -> Array:
    """Where each row begins, among `lines`. A quoted cell may span several."""
    if len(table) == len(lines):
        return np.arange(len(table))
    breaks = np.sum([table[x].str.count("\n").to_numpy(int) for x in table], axis=0)
    first = np.arange(len(table)) + np.cumsum(breaks) - breaks
    for row in np.flatnonzero(breaks):
        widths = _widths(lines, first[row] + np.arange(breaks[row] + 1), separator)
        whole = widths[widths > 0] >= table.shape[1] - 1
        if whole.size > 1 and whole[0] and whole[1:].mean() > 0.5:
            raise _open_quote(path, first[row], f"closes in line {first[row] + breaks[row]}")
    return first


def _check_short_rows(
    path: str, table: pd.DataFrame, widths: Array, separator: str, layout: Layout
) -> None:
    """A row that lacks a field in the middle would have its later values in the wrong columns.

    Programs also leave out empty fields at the end. Then that is usual, or whole rows have them.
    """
    short = (widths > 1) & (widths < table.shape[1])
    if separator != " " and short.any():
        if short.mean() > 0.5 or (table.iloc[widths >= table.shape[1], -1] == "").any():
            return
        needed = table.loc[:, [key(name) in map(key, layout.needed) for name in table.columns]]
        short &= (needed != "").all(axis=1).to_numpy()
    if short.any():
        raise InputError(
            f"{path} has fewer fields than its header has names in line "
            f"{listing(table.index[short], 5)}, so it is unclear which value is missing. Write NA "
            "in the empty places."
        )


def _without_spare(path: str, table: pd.DataFrame, separator: str) -> pd.DataFrame:
    surplus = (table.iloc[:, -1].str.strip() != "").to_numpy()
    if not surplus.any():
        return table.iloc[:, :-1]
    # R's write.table gives the column of row names no name.
    if separator != "," and surplus.all() and len(table) > 1 and table[0].is_unique:
        return table.iloc[:, 1:]
    raise InputError(
        f"{path} has more fields than its header has names in line "
        f"{listing(table.index[surplus], 5)}. Is there a decimal comma or an unnamed column?"
    )


def parse(path: str, text: str, layout: Layout) -> pd.DataFrame:
    """The table in `text`. One that lacks the needed columns is read leniently."""
    if not text.strip():
        return pd.DataFrame()
    if text.startswith("*** Header Start ***"):
        raise InputError(
            f"{path} is an E-Prime log, not a table. Open its .edat file in E-DataAid, and export "
            "it as tab-delimited text."
        )
    check_rows(text.count("\n") - _TITLE_LINES, path)
    skipped, separator, names = _header(path, text, layout)
    # Blank lines stand in for the title and header, so that a line's place is its number.
    lines = [""] * (skipped + 1) + text.rstrip("\n").split("\n")[skipped:]
    complete = not layout.lacking(names)
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(lines) + "\n"),
            sep=r"\s+" if separator == " " else separator,
            names=range(len(names) + 1),  # the spare one catches a field too many
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            on_bad_lines="error" if complete else "skip",
            quoting=csv.QUOTE_MINIMAL if complete else csv.QUOTE_NONE,
        )
    except pd.errors.ParserError as error:
        if row := re.search(r"inside string starting at row (\d+)", str(error)):
            raise _open_quote(path, int(row[1]), "never closes") from None
        raise
    if not complete:
        return table.iloc[skipped + 1 :, :-1].set_axis(names, axis=1)
    table.index = _first_lines(path, table, lines, separator)
    widths, unfilled = np.full(len(table), len(names)), (table[len(names) - 1] == "").to_numpy()
    widths[unfilled] = _widths(lines, table.index[unfilled], separator)
    table = _without_spare(path, table[widths > 0], separator).set_axis(names, axis=1)
    if len(table):
        _check_short_rows(path, table, widths[widths > 0], separator, layout)
    return table
