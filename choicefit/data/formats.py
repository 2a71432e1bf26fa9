"""One file as tables, whatever its format: one for each sheet, or else a single one."""

import bz2
import csv
import gzip
import io
import json
import lzma
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from choicefit.data import delimited
from choicefit.data.delimited import Layout
from choicefit.data.labels import key
from choicefit.data.limits import MOST_BYTES, check_rows
from choicefit.errors import InputError, listing

File = Path | zipfile.Path
Tables = dict[str, pd.DataFrame]

_PIECE = 2**23
_COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _decoded(path: str, content: bytes) -> str:
    # The default threshold takes short texts with many accents for noise.
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not a text table. Save it as CSV, in UTF-8.")
    return io.StringIO(str(decoded), newline=None).read()


def _text(path: str, content: bytes, layout: Layout) -> Tables:
    return {"": delimited.parse(path, _decoded(path, content), layout)}


def _workbook(path: str, content: bytes, layout: Layout) -> Tables:
    """The sheets that have the columns, each read as if it had been saved as text."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(error) from None
    tables = {
        str(name): delimited.parse(path, text, layout)
        for name, sheet in sheets.items()
        if sheet.size
        for one_line in [sheet.replace(r"[\r\n\t]+", " ", regex=True)]
        for text in [one_line.to_csv(sep="\t", index=False, header=False, lineterminator="\n")]
    }
    return tables or {"": pd.DataFrame()}


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda name: str(name).strip()).set_axis(range(1, len(table) + 1))


def _parquet(path: str, content: bytes, layout: Layout) -> Tables:
    from pyarrow import BufferReader, parquet

    file = parquet.ParquetFile(BufferReader(content))
    check_rows(file.metadata.num_rows, path)
    return {"": _numbered(file.read().to_pandas(ignore_metadata=True))}


def _records(path: str, content: bytes, layout: Layout) -> Tables:
    """Objects, or lists of them, one after another. jsPsych may wrap a list in an object."""
    text, decoder, end = _decoded(path, content).strip(), json.JSONDecoder(), 0
    found: list[Any] = []
    while end < len(text):
        value, end = decoder.raw_decode(text, end)
        value = value.get("trials", value) if isinstance(value, dict) and len(value) == 1 else value
        found += value if isinstance(value, list) else [value]
        end = next(i for i in range(end, len(text) + 1) if not text[i : i + 1].isspace())
    if not all(isinstance(record, dict) for record in found):
        raise ValueError("JSON data must be records, with one object for each trial")
    return {"": _numbered(pd.DataFrame(found, dtype=object))}


def _labelled(read: str, content: bytes) -> Tables:
    """SPSS and Stata store codes. Their labels are used where every code has one."""
    import pyreadstat

    try:
        table, about = getattr(pyreadstat, read)(io.BytesIO(content))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    for name, labels in about.variable_value_labels.items():
        if table[name].dropna().isin(labels).all() and len({*labels.values()}) == len(labels):
            table[name] = table[name].map(labels)
    return {"": _numbered(table)}


def _r(read: str, content: bytes) -> Tables:
    """The data frames of an .rds or .RData file."""
    import rdata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about classes, such as tibbles', that add nothing here
        found = getattr(rdata, read)(io.BytesIO(content))
    found = found if read == "read_rda" else {"": found}
    if not (tables := {n: _numbered(x) for n, x in found.items() if isinstance(x, pd.DataFrame)}):
        raise ValueError("it holds no data frame")
    return tables


def _matlab_table(path: str, variables: Any, layout: Layout) -> pd.DataFrame | None:
    """A structure of vectors, an array of structures, or a matrix with given columns."""
    if isinstance(variables, list) and all(isinstance(row, dict) for row in variables):
        return pd.DataFrame(variables, dtype=object)
    if isinstance(variables, dict):
        # Responses may be a row of characters, and any column a matrix of blocks by trials.
        arrays = {
            n: np.array([*x] if isinstance(x, str) else x)
            for n, x in variables.items()
            if isinstance(x, str | np.ndarray)
        }
        if layout.lacking([*arrays]) or not arrays:
            return pd.DataFrame(columns=[*variables])
        needed = [x for name, x in arrays.items() if key(name) in map(key, layout.needed)]
        shape = max(needed or arrays.values(), key=np.size).shape
        if any(x.shape != shape for x in needed):
            raise ValueError(f"{listing(layout.needed)} do not have the same size")
        return pd.DataFrame({name: x.ravel() for name, x in arrays.items() if x.shape == shape})
    if isinstance(variables, np.ndarray) and variables.ndim == 2 and layout.names is not None:
        return pd.DataFrame(variables, columns=layout.named(path, variables.shape[1]))
    return None


def _matlab(path: str, content: bytes, layout: Layout) -> Tables:
    from scipy.io import matlab

    advice = "In MATLAB, write the trials to a CSV file with writetable."
    try:
        found = matlab.loadmat(io.BytesIO(content), simplify_cells=True)
    except (matlab.MatReadError, NotImplementedError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {error}. {advice}") from None
    if any(isinstance(x, matlab.MatlabOpaque) for x in found.values()):
        raise InputError(f"{path} holds a table or other object that only MATLAB reads. {advice}")
    found = {name: x for name, x in found.items() if not name.startswith("__")}
    each = {name: _matlab_table(path, x, layout) for name, x in {"": found, **found}.items()}
    tables = {
        # MATLAB writes an empty cell as an empty array.
        name: _numbered(table.map(lambda x: x if np.size(x) else None))
        for name, table in each.items()
        if table is not None
    }
    unnamed = all(len(layout.lacking([*x])) == len(layout.needed) for x in tables.values())
    if unnamed and layout.names is None and any(np.ndim(x) == 2 for x in found.values()):
        raise delimited.no_header(path)
    return tables


READERS: dict[str, Callable[[str, bytes, Layout], Tables]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".tab", ".iqdat"), _text),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _records),
    **dict.fromkeys((".sav", ".zsav"), lambda _, content, __: _labelled("read_sav", content)),
    ".dta": lambda _, content, __: _labelled("read_dta", content),
    ".rds": lambda _, content, __: _r("read_rds", content),
    **dict.fromkeys((".rda", ".rdata"), lambda _, content, __: _r("read_rda", content)),
    ".mat": _matlab,
}
"""By suffix. A file with any other is read as delimited text."""

_DAMAGED = (
    *(OSError, EOFError, ValueError, LookupError, RuntimeError, AssertionError),
    *(csv.Error, struct.error, zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)


def suffix_of(name: str) -> str:
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix


def _content(file: File) -> bytes:
    """The file, decompressed. Reading stops as soon as it is known to be too large."""
    pieces: list[bytes] = []
    size, stored = 0, file.stat().st_size if isinstance(file, Path) else 0
    with file.open("rb") as raw:
        stream = _COMPRESSED.get(file.suffix.lower(), lambda same: same)(raw)
        while max(size, stored) <= MOST_BYTES:
            if not (piece := stream.read(_PIECE)):
                return b"".join(pieces)
            pieces.append(piece)
            size += len(piece)
    raise InputError(f"{file} is over the limit of {MOST_BYTES / 1e9:g} GB. Split it.")


def read_file(file: File, layout: Layout) -> tuple[Tables, list[str]]:
    """The tables that have the needed columns, or else the likeliest; and the others' names."""
    try:
        tables = READERS.get(suffix_of(file.name), _text)(str(file), _content(file), layout)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"Cannot read {file}: {str(error).strip() or 'it is damaged'}") from None
    lacks = {name: len(layout.lacking([*table.columns])) for name, table in tables.items()}
    kept = [name for name in tables if not lacks[name]] or [min(tables, key=lacks.__getitem__)]
    if len(kept) > 1 and READERS[suffix_of(file.name)] is not _workbook:
        raise InputError(f"{file} has several tables of trials: {listing(kept)}. Save one alone.")
    others = [name for name in tables if name and name not in kept]
    return {name: tables[name] for name in kept}, others
