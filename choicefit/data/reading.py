"""Files and data frames as one table, indexed by where each row came from."""

import contextlib
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import delimited, formats
from choicefit.data.delimited import Layout
from choicefit.data.formats import File
from choicefit.data.labels import EMPTY, key
from choicefit.data.limits import check_rows
from choicefit.errors import InputError, listing

FILE, SHEET = "file", "sheet"
"""The columns that hold each row's file and sheet, if there are several and the names are free."""

NOTES, STORED_COLUMNS = "choicefit_notes", "choicefit_stored_columns"
"""A table's attributes: which files were left out, and how many columns the files hold."""

_MOST_LAST_MISSES = 3
_LEVELS = ["choicefit_file", "choicefit_sheet", "choicefit_line"]
# The quote with which we, and spreadsheets, mark text that looks like a formula.
_AS_TEXT = r"^'([=+@-])"
# Hidden files, Excel's locks, what macOS adds to an archive, and descriptions.
_NO_DATA = re.compile(r"\.|~\$|__MACOSX|read.?me|licen[cs]e", re.IGNORECASE)
_BIDS_TABLE = re.compile(r"sub-.*_(events|beh)\.tsv(\.gz)?")


def _stripped(levels: Any) -> Array:
    texts = pd.Series(levels, dtype="string[pyarrow]").str.strip()
    if texts.str.startswith("'").any():
        texts = texts.str.replace(_AS_TEXT, r"\1", regex=True)
    return np.array(texts.mask(texts.isin(EMPTY)).to_numpy(object, na_value=np.nan))


def _tidy(column: pd.Series) -> pd.Series:
    """Text without stray spaces, and with empty cells as NaN."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column
    try:
        codes, levels = pd.factorize(column)
    except TypeError:  # cells that hold lists, as some JSON does
        codes, levels = pd.factorize(column.map(str, na_action="ignore"))
    if isinstance(levels.dtype, pd.StringDtype):
        kept = _stripped(levels)
    else:
        kept = np.array(levels, dtype=object)
        is_text = np.array([isinstance(level, str) for level in kept], bool)
        kept[is_text] = _stripped(kept[is_text])
    return pd.Series(np.append(kept, np.nan)[codes], column.index, dtype=object, copy=False)


def _entries(folder: File) -> list[File]:
    return sorted((x for x in folder.iterdir() if not _NO_DATA.match(x.name)), key=str)


def _everything(folder: File) -> Iterator[File]:
    for entry in _entries(folder):
        yield from _everything(entry) if entry.is_dir() else [entry]


def _tables_in(folder: File, notes: list[str]) -> list[File]:
    """The tables in a folder, or those of its subfolders if it has none."""
    entries = _entries(folder)
    inside = [entry for entry in entries if entry.is_dir()]
    if (folder / "dataset_description.json").exists():  # BIDS keeps other tables beside the trials
        people = [entry for entry in inside if entry.name.startswith("sub-")]
        return [x for sub in people for x in _everything(sub) if _BIDS_TABLE.fullmatch(x.name)]
    tables = [x for x in entries if x.is_file() and formats.suffix_of(x.name) in formats.READERS]
    if tables and (names := listing(entry.name for entry in inside)):
        notes.append(f"Did not read the subfolders {names}, but a glob with ** would.")
    return tables or [x for entry in inside for x in _tables_in(entry, notes)]


def files_of(data: str | os.PathLike[str], notes: list[str]) -> list[File]:
    """The tables in a file, a folder, a zip archive or a glob."""
    found = [path := Path(data).expanduser()]
    if not path.exists():  # brackets in the name of a folder that exists are no pattern
        folder = next((x for x in path.parents if x.is_dir()), path)
        matched = folder.glob(path.relative_to(folder).as_posix()) if folder != path else []
        found = sorted(x for x in matched if not x.name.startswith((".", "~$")))
    files: list[File] = []
    for each in found:
        try:
            entry = zipfile.Path(each) if each.suffix.lower() == ".zip" else each
        except (zipfile.BadZipFile, OSError, NotImplementedError) as error:
            raise InputError(f"Cannot read {each}: {error}") from None
        files += _tables_in(entry, notes) if entry.is_dir() else [entry]
    if not files:
        raise InputError(f"There is no {'table in' if found else 'file'} {path}.")
    return list({str(file): file for file in files}.values())


def _stem(name: str) -> str:
    suffix = formats.suffix_of(name)
    return name[: name.lower().rindex(suffix)] if suffix in formats.READERS else name


def _entities(name: str) -> dict[str, str]:
    """What a BIDS file's name says.

    >>> _entities("func/sub-01_task-x_run-2_events.tsv"), _entities("p-1.csv")
    ({'sub': '01', 'task': 'x', 'run': '2'}, {})
    """
    name = name.rpartition("/")[2]
    return dict(re.findall(r"([a-z]+)-([^\W_]+)", name)) if name.startswith("sub-") else {}


def _leave_out_others(
    tables: dict[tuple[str, str], pd.DataFrame], layout: Layout, notes: list[str]
) -> None:
    """A file without the needed columns is no table of trials, or else an aborted session."""
    lacking = {x: table for x, table in tables.items() if layout.lacking([*table.columns])}
    whole = [table for source, table in tables.items() if source not in lacking]
    known = {key(name) for table in whole for name in table.columns if name}
    for source, table in lacking.items():
        names = [*table.columns]
        related = known & {*map(key, names)} or len(names) > 1
        if not whole or (related and len(table) > max(np.median([*map(len, whole)]) / 2, 5)):
            more = ["If it has no trials, move it, or pick the others with a glob."] * bool(whole)
            error = delimited.lacks_columns(source[0], names, layout)
            raise InputError(" ".join([str(error), *more, *notes]))
        notes.append(
            f"{source[0]} has no column {layout.lacking(names)[0]!r}, so it has no trials."
        )
        if not known & {*map(key, names)}:
            del tables[source]


def _combine(tables: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    """One table, whose columns are matched by name, whatever their case and order."""
    counts = [Counter(map(key, table.columns)) for table in tables.values()]
    twins = {name for count in counts for name, times in count.items() if times > 1}
    spellings: dict[str, str] = {}
    parts = {}
    for source, table in tables.items():
        table, seen = table.loc[:, table.columns != ""], Counter[str]()
        names = [x if key(x) in twins else spellings.setdefault(key(x), x) for x in table.columns]
        # Each name is numbered by its occurrence, since pandas cannot align repeated names.
        numbered = [f"{seen.update([x]) or seen[x]} {x}" for x in names]
        parts[source] = table.set_axis(numbered, axis=1)
    table = pd.concat(parts, names=_LEVELS)
    return table.rename(columns=lambda name: name.partition(" ")[2])


def _from_files(
    data: str | os.PathLike[str], layout: Layout, notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """The table, and the name of its first file."""
    files, rows = files_of(data, notes), 0
    paths = [os.path.abspath(str(file)) for file in files]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    tables: dict[tuple[str, str], pd.DataFrame] = {}
    for file, path in zip(files, paths, strict=True):
        name, (sheets, others) = Path(os.path.relpath(path, root)), formats.read_file(file, layout)
        tables |= {(name.as_posix(), sheet * (len(sheets) > 1)): x for sheet, x in sheets.items()}
        notes += [f"In {name}, did not read {listing(others)}."] * bool(others)
        check_rows(rows := rows + sum(map(len, sheets.values())), os.fspath(data))
    several = len(tables) > 1
    _leave_out_others(tables, layout, notes)
    stems = pd.Series([_stem(name) for name in dict.fromkeys(name for name, _ in tables)])
    if len(twins := stems[stems.duplicated()]):
        raise InputError(
            f"{twins.iloc[0]} is there in two formats, which would count its trials twice. Choose "
            "one with a glob, such as 'data/*.csv'."
        )
    return _combine(tables) if several else next(iter(tables.values())), files[0].name


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        names = [x for x in data.index.names if isinstance(x, str) and x not in (*_LEVELS, *data)]
        return data.assign(**{x: data.index.get_level_values(x) for x in names}) if names else data
    data = data.collect() if hasattr(data, "collect_schema") and hasattr(data, "collect") else data
    if not hasattr(data, "to_pandas"):
        raise InputError(
            f"data must be a data frame, a file, a folder or a glob, not {type(data)}."
        )
    return data.to_pandas()


def has_sources(table: pd.DataFrame) -> bool:
    """Whether the rows came from several files or sheets."""
    return list(table.index.names) == _LEVELS


def sources(table: pd.DataFrame) -> Array:
    """A number for each row's file and sheet."""
    if not has_sources(table):
        return np.zeros(len(table), int)
    files, sheets, _ = (codes.astype(int) for codes in table.index.codes)
    return np.asarray(pd.factorize(files * len(table.index.levels[1]) + sheets)[0])


def _of_files(table: pd.DataFrame, values: list[Any]) -> Array:
    return np.array(values, dtype=object)[table.index.codes[0]]


def owners(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Who each row is from, going by where it came from; and what that place is."""
    files = table.index.levels[0]
    if all(people := [_entities(name).get("sub") for name in files]):
        return pd.Series(_of_files(table, people), table.index), "sub"
    level = int(len(files) == 1 and len(table.index.levels[1]) > 1)
    return pd.Series(table.index.get_level_values(level), table.index), (FILE, SHEET)[level]


def _from_names(table: pd.DataFrame, first: str) -> dict[str, Any]:
    """The columns that the names of files and sheets give."""
    if not has_sources(table):
        return dict(_entities(first))
    entities = pd.DataFrame([_entities(name) for name in table.index.levels[0]])
    found = {str(name): _of_files(table, values.tolist()) for name, values in entities.items()}
    for level, name in enumerate((FILE, SHEET)):
        if table.index.levels[level].any():
            found[name] = table.index.get_level_values(level).to_numpy(object)
    return found


def read(data: Any, layout: Layout) -> pd.DataFrame:
    """A data frame, a file, a folder, an archive or a glob as a table without empty rows."""
    notes: list[str] = []
    if is_path := isinstance(data, str | os.PathLike):
        table, first = _from_files(data, layout, notes)
    else:
        table = _as_frame(data)
        if layout.names is not None and (layout.names or layout.lacking([*table.columns])):
            table = table.set_axis(layout.named("The table", table.shape[1]), axis=1)
    check_rows(len(table), "The table")
    tidy = {i: _tidy(table.iloc[:, i].reset_index(drop=True)) for i in range(table.shape[1])}
    tidied = pd.DataFrame(tidy, range(len(table)))
    table = tidied.set_axis(table.columns, axis=1).set_axis(table.index)
    kept = table.notna().any(axis=1).to_numpy()
    if table.shape[1] <= len(layout.needed):
        # In a table of nothing but responses and RTs, an empty row is a miss. But a spreadsheet may
        # leave a run of them at the end.
        backward = pd.Series(kept[::-1]).groupby(source := sources(table)[::-1]).cummax()
        junk = ~backward & ((~backward).groupby(source).transform("sum") >= _MOST_LAST_MISSES)
        kept = ~junk.to_numpy()[::-1]
        notes += [f"Skipped {junk.sum()} empty rows at the end."] * bool(junk.any())
    if (table := table[kept]).empty:
        raise InputError("The data have no rows.")
    attributes = {NOTES: notes, STORED_COLUMNS: table.shape[1]}
    for name, values in _from_names(table, first).items() if is_path else ():
        if name not in map(key, table.columns):
            table = table.assign(**{name: values})
    table.attrs = attributes
    return table


def inputs_of(*arguments: Any) -> tuple[Path, ...]:
    """The files that reading these would open. Anything but a file, folder or glob has none."""
    found: list[File] = []
    for given in arguments:
        if isinstance(given, str | os.PathLike):
            with contextlib.suppress(InputError):  # whatever reads it says what is wrong
                found += files_of(given, [])
    on_disk = (str(x.root.filename) if isinstance(x, zipfile.Path) else x for x in found)
    return tuple(Path(x).absolute() for x in dict.fromkeys(on_disk))
