"""Files and data frames as one table, indexed by where each row came from."""

import contextlib
import glob
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicefit.errors import InputError
from choicefit.model import formats
from choicefit.model.labels import key
from choicefit.model.limits import check_rows

FILE = "file"
"""The column that holds each row's file name when there are several files."""

_EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]
# The quote with which we, and spreadsheets, mark text that looks like a formula.
_AS_TEXT = r"^'([=+@-])"


def _tidy(column: pd.Series) -> pd.Series:
    """Text without stray spaces, and with empty cells as NaN."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column
    try:
        codes, levels = pd.factorize(column)
    except TypeError:  # cells that hold lists, as some JSON does
        codes, levels = pd.factorize(column.map(str, na_action="ignore"))
    kept = np.append(np.asarray(levels, dtype=object), np.nan)
    is_text = np.array([isinstance(level, str) for level in kept])
    texts = pd.Series(kept[is_text], dtype="string[pyarrow]").str.strip()
    texts = texts.str.replace(_AS_TEXT, r"\1", regex=True)
    kept[is_text] = texts.mask(texts.isin(_EMPTY)).to_numpy(object, na_value=np.nan)
    return pd.Series(kept[codes], column.index, dtype=object)


def _paths(data: str | os.PathLike[str]) -> list[str]:
    pattern = os.path.expanduser(data)
    if os.path.isdir(pattern):
        # Hidden files, and the locks that Excel keeps beside open ones, are no data.
        names = [name for name in os.listdir(pattern) if not name.startswith((".", "~$"))]
        paths = [os.path.join(pattern, x) for x in names if formats.suffix_of(x) in formats.READERS]
    else:
        paths = [pattern] if os.path.exists(pattern) else glob.glob(pattern)
    if not paths:
        raise InputError(
            f"There is no {'table in' if os.path.isdir(pattern) else 'file'} {pattern}."
        )
    return sorted(paths)


def files_of(*arguments: Any) -> tuple[Path, ...]:
    """The files that reading these would open. Anything but a file, folder or glob has none."""
    found: list[str] = []
    for given in arguments:
        if isinstance(given, str | os.PathLike):
            with contextlib.suppress(InputError):
                found += _paths(given)
    return tuple(Path(path).absolute() for path in found)


def _as_frame(data: Any, needed: list[str]) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | os.PathLike):
        paths, tables, rows = _paths(data), [], 0
        for path in paths:
            tables.append(formats.read_file(path, needed))
            check_rows(rows := rows + len(tables[-1]), os.fspath(data))
        return tables[0] if len(paths) == 1 else _combine(paths, tables)
    data = data.collect() if hasattr(data, "collect_schema") and hasattr(data, "collect") else data
    if not hasattr(data, "to_pandas"):
        raise InputError(
            f"data must be a data frame, a file, a folder or a glob, not {type(data)}."
        )
    return data.to_pandas()


def read(data: Any, needed: list[str]) -> pd.DataFrame:
    """A data frame, a file, a folder or a glob as a table without empty rows.

    ``needed`` names columns that every file has.
    """
    table = _as_frame(data, needed)
    check_rows(len(table), "The table")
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


def _stem(name: str) -> str:
    suffix = formats.suffix_of(name)
    return name[: name.lower().rindex(suffix)] if suffix in formats.READERS else name


def _combine(paths: list[str], tables: list[pd.DataFrame]) -> pd.DataFrame:
    root = os.path.commonpath([os.path.abspath(path) for path in paths])
    names = [Path(os.path.relpath(path, root)).as_posix() for path in paths]
    spellings: dict[str, str] = {}
    for i, table in enumerate(tables):
        named = table.loc[:, table.columns != ""]
        tables[i] = named.rename(columns=lambda name: spellings.setdefault(key(name), name))
        if tables[i].columns.has_duplicates:
            raise InputError(f"{paths[i]} has two columns of the same name. Rename one.")
    stems = pd.Series([_stem(name) for name in names])
    if len(twins := stems[stems.duplicated()]):
        raise InputError(
            f"{twins.iloc[0]} is there in two formats, which would count its trials twice. Choose "
            "one with a glob, such as 'data/*.csv'."
        )
    table = pd.concat(tables, keys=names)
    if FILE not in spellings:
        table[FILE] = table.index.get_level_values(0)
    return table
