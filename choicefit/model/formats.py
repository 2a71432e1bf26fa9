"""One file as a table, whatever its format. A text table's rows are numbered by their lines."""

import csv
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import charset_normalizer
import fsspec
import pandas as pd

from choicefit.errors import InputError, listing, unknown
from choicefit.model.labels import key
from choicefit.model.limits import MOST_BYTES, check_rows

_SEPARATORS = (",", ";", "\t", "|", " ")
_TITLE_LINES, _PIECE = 100, 2**23
_COMPRESSED = (".gz", ".bz2", ".xz")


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


def _check_names(path: str, names: list[str], needed: list[str]) -> None:
    for name in needed:
        if key(name) not in map(key, names):
            raise InputError(f"{path}: {unknown('column', name, filter(None, names))}")


def _decoded(path: str, content: bytes) -> str:
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if decoded is None:
        raise InputError(f"{path} is not a text table. Save it as CSV, in UTF-8.")
    return io.StringIO(str(decoded), newline=None).read()


def _from_text(path: str, text: str, needed: list[str]) -> pd.DataFrame:
    if not text.strip():
        raise InputError(f"{path} is empty.")
    check_rows(text.count("\n") - _TITLE_LINES, path)
    try:
        line, separator, names = _find_header(text, needed)
        _check_names(path, names, needed)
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
    if len(names) == len(needed):  # see reading.read: here a row of empty cells is a trial
        blank = [i for i, content in enumerate(body.split("\n"), 1) if not content.strip()]
        table = table.drop(index=blank, errors="ignore")
    return table.iloc[:, :-1].set_axis(names, axis=1)


def _delimited(path: str, content: bytes, needed: list[str]) -> pd.DataFrame:
    return _from_text(path, _decoded(path, content), needed)


def _workbook(path: str, content: bytes, needed: list[str]) -> pd.DataFrame:
    """The one sheet that has the columns, read as if it had been saved as text."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(error) from None
    texts = {
        name: sheet.replace(r"[\r\n]+", " ", regex=True).to_csv(index=False, header=False)
        for name, sheet in sheets.items()
        if sheet.size
    }
    wanted = {key(name) for name in needed}
    found = [x for x in texts if wanted <= set(map(key, _find_header(texts[x], needed)[2]))]
    if len(found) > 1:
        raise InputError(
            f"{path} has trials on several sheets: {listing(found)}. Save the one to use on its "
            "own, or pass pandas.read_excel(path, sheet_name) as the data."
        )
    return _from_text(path, texts[found[0]] if found else next(iter(texts.values()), ""), needed)


def _numbered(path: str, table: pd.DataFrame, needed: list[str]) -> pd.DataFrame:
    table = table.rename(columns=lambda name: str(name).strip())
    _check_names(path, list(table.columns), needed)
    return table.set_axis(range(1, len(table) + 1))


def _parquet(path: str, content: bytes, needed: list[str]) -> pd.DataFrame:
    from pyarrow import BufferReader, parquet

    file = parquet.ParquetFile(BufferReader(content))
    check_rows(file.metadata.num_rows, path)
    return _numbered(path, file.read().to_pandas(ignore_metadata=True), needed)


def _records(path: str, content: bytes, needed: list[str]) -> pd.DataFrame:
    """A list of objects, or an object on each line."""
    text = _decoded(path, content).strip()
    lines = [] if text.startswith("[") else [line for line in text.split("\n") if line.strip()]
    records = json.loads(f"[{','.join(lines)}]" if lines else text)
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("JSON data must be records, with one object for each trial")
    return _numbered(path, pd.DataFrame(records, dtype=object), needed)


READERS: dict[str, Callable[[str, bytes, list[str]], pd.DataFrame]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".tab"), _delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _records),
}
"""By suffix. A file with any other is read as delimited text."""


def suffix_of(path: str) -> str:
    name = Path(path.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


def _content(path: str) -> bytes:
    """The file, decompressed. Reading stops as soon as it is known to be too large."""
    pieces: list[bytes] = []
    size = 0
    with fsspec.filesystem("file").open(os.path.abspath(path), compression="infer") as file:
        while max(size, os.path.getsize(path)) <= MOST_BYTES:
            if not (piece := file.read(_PIECE)):
                return b"".join(pieces)
            pieces.append(piece)
            size += len(piece)
    raise InputError(f"{path} is over the limit of {MOST_BYTES / 1e9:g} GB. Split it.")


def read_file(path: str, needed: list[str]) -> pd.DataFrame:
    """``needed`` names columns that it must have; they show which line is the header."""
    try:
        return READERS.get(suffix_of(path), _delimited)(path, _content(path), needed)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
