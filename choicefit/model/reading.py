"""Files and data frames as one table, indexed by where each row came from."""

import csv
import glob
import io
import os
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import fsspec
import numpy as np
import pandas as pd

from choicefit.errors import InputError, listing, unknown
from choicefit.model.labels import key

FILE = "file"
"""The column that holds each row's file name when there are several files."""

_SEPARATORS = (",", ";", "\t", "|", " ")
_TITLE_LINES = 100
_EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]


def _fields(line: str, separator: str) -> list[str]:
    line = " ".join(line.lstrip("#").split()) if separator == " " else line.lstrip("#")
    return [
        f.strip() for f in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _find_header(text: str, needed: list[str]) -> tuple[int, str, list[str]]:
    """The line and separator that give most of the ``needed`` columns, and the names there."""
    wanted = {key(name) for name in needed}
    lines = [line.rstrip("\n")[:100_000] for line in islice(io.StringIO(text), _TITLE_LINES)]
    options = [(i, s, _fields(line, s)) for i, line in enumerate(lines) for s in _SEPARATORS]
    # A title can mention the columns too, so spaces separate only where nothing else does.
    return max(
        options,
        key=lambda o: (len(wanted & set(map(key, o[2]))), o[1] != " " and len(o[2]) > 1, -o[0]),
    )


def _read_file(path: str, needed: list[str]) -> pd.DataFrame:
    try:
        with fsspec.filesystem("file").open(os.path.abspath(path), compression="infer") as file:
            content = file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if decoded is None:
        raise InputError(f"{path} is not a text table. Save it as CSV, in UTF-8.")
    text = io.StringIO(str(decoded), newline=None).read()
    if not text.strip():
        raise InputError(f"{path} is empty.")
    try:
        line, separator, names = _find_header(text, needed)
        for name in needed:
            if key(name) not in map(key, names):
                raise InputError(f"{path}: {unknown('column', name, filter(None, names))}")
        # Blank lines stand in for the title and header, so that row numbers are the file's. The
        # spare column catches a trailing separator, or a row with a field too many.
        body = "\n" * (line + 1) + "".join(text.split("\n", line + 1)[line + 1 :])
        table = pd.read_csv(
            io.StringIO(body),
            sep=r"\s+" if separator == " " else separator,
            names=range(len(names) + 1),
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None
    table.index += 1
    surplus = table.iloc[:, -1].fillna("").str.strip() != ""
    if surplus.any():
        raise InputError(
            f"{path} has more fields than its header has names in line "
            f"{listing(table.index[surplus], 5)}. Is there a decimal comma or an unnamed column?"
        )
    if len(names) == len(needed):  # see read: here a row of empty cells is a trial
        blank = [i for i, content in enumerate(body.split("\n"), 1) if not content.strip()]
        table = table.drop(index=blank, errors="ignore")
    return table.iloc[:, :-1].set_axis(names, axis=1)


def _tidy(column: pd.Series) -> pd.Series:
    """Text without stray spaces, and with empty cells as NaN."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column
    codes, levels = pd.factorize(column)
    cleaned = [level.strip() if isinstance(level, str) else level for level in levels]
    kept = [np.nan if isinstance(level, str) and level in _EMPTY else level for level in cleaned]
    return pd.Series(np.array([*kept, np.nan], dtype=object)[codes], column.index, dtype=object)


def read(data: Any, needed: list[str]) -> pd.DataFrame:
    """A data frame, a path or a glob as a table without empty rows.

    ``needed`` names columns that every file has; they show which line is the header.
    """
    if isinstance(data, pd.DataFrame):
        table = data
    elif isinstance(data, str | os.PathLike):
        pattern = os.path.expanduser(data)
        paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))
        if not paths:
            raise InputError(f"There is no file {pattern}.")
        tables = [_read_file(path, needed) for path in paths]
        table = tables[0] if len(paths) == 1 else _combine(paths, tables)
    else:
        raise InputError(f"data must be a pandas data frame, a path or a glob, not {type(data)}.")
    tidy = {i: _tidy(table.iloc[:, i].reset_index(drop=True)) for i in range(table.shape[1])}
    table = (
        pd.DataFrame(tidy, range(len(table))).set_axis(table.columns, axis=1).set_axis(table.index)
    )
    filled = table.drop(columns=FILE, errors="ignore").notna()
    # In a table of nothing but responses and RTs, an empty row is a trial without a response.
    if filled.shape[1] > len(needed):
        table = table[filled.any(axis=1).to_numpy()]
    if table.empty:
        raise InputError("The data have no rows.")
    return table


def _combine(paths: list[str], tables: list[pd.DataFrame]) -> pd.DataFrame:
    root = os.path.commonpath([os.path.abspath(path) for path in paths])
    names = [Path(os.path.relpath(path, root)).as_posix() for path in paths]
    spellings: dict[str, str] = {}
    for i, table in enumerate(tables):
        named = table.loc[:, table.columns != ""]
        tables[i] = named.rename(columns=lambda name: spellings.setdefault(key(name), name))
        if tables[i].columns.has_duplicates:
            raise InputError(f"{paths[i]} has two columns of the same name. Rename one.")
    table = pd.concat(tables, keys=names)
    if FILE not in spellings:
        table[FILE] = table.index.get_level_values(0)
    return table
