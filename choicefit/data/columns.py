"""What a column of text holds: numbers, truth values or labels."""

import re
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.labels import key, sort_key, spelling, text
from choicefit.data.limits import MOST_VALUES
from choicefit.errors import InputError, listing

NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = r"[1-9]\d{0,2}[.,]\d{3}"
# A float holds whole numbers of up to this many digits exactly.
_DIGITS = 15


def rows_of(chosen: pd.Series | pd.DataFrame) -> str:
    """Where rows came from: a file's line numbers, or a data frame's index."""
    places = [
        ":".join(filter(None, map(str, i))) if isinstance(i, tuple) else i for i in chosen.index[:8]
    ]
    more = f" and {len(chosen) - 8} more" if len(chosen) > 8 else ""
    return f"row{'s' * (len(chosen) > 1)} {listing(places)}{more}"


def distinct(column: pd.Series) -> Any:
    """A column's different values, without the empty one. Dropping that first is far slower."""
    levels = column.unique()
    return levels[pd.notna(levels)]


def _expand(column: pd.Series, codes: Any, levels: list[Any], dtype: type) -> pd.Series:
    return pd.Series(np.array([*levels, np.nan], dtype=dtype)[codes], column.index, dtype=dtype)


def parse(column: pd.Series, name: str = "") -> tuple[Array, Array]:
    """A column as floats, with decimal commas read as points; and which cells have other text.

    With the column's `name`, marks that may separate thousands are refused.
    """
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(float, na_value=np.nan, copy=True), np.zeros(len(column), bool)
    codes, levels = pd.factorize(column)
    texts = pd.Series(levels).astype("string[pyarrow]")
    is_number = np.append(texts.str.fullmatch(NUMBER.pattern).to_numpy(bool), False)
    texts = texts[is_number[:-1]]
    values = texts.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float)
    is_whole = texts.str.fullmatch(r"-?\d+").to_numpy(bool)
    marked, whole = texts[~is_whole], np.abs(values[is_whole]).max(initial=0)
    if name and 100 <= whole < 1000 and len(marked) and marked.str.fullmatch(_GROUPED).all():
        raise InputError(
            f"In column {name!r}, {marked.iloc[0]!r} may have a decimal mark or a thousands "
            f"separator, since there is also {whole:g}. Save the numbers without such separators."
        )
    result = np.full(is_number.size, np.nan)
    result[is_number] = values
    return result[codes], (codes >= 0) & ~is_number[codes]


def numbers(column: pd.Series, name: str, advice: str = "") -> pd.Series:
    """A column that must hold numbers, as floats."""
    values, is_text = parse(column, name)
    for word in column[is_text].iloc[:1]:
        raise InputError(
            f"Column {name!r} must hold plain numbers, but has {text(word)!r} in "
            f"{rows_of(column[is_text & (column == word).to_numpy()])}. Correct that, or leave it "
            f"out with where.{advice}"
        )
    return pd.Series(values, column.index)


def labels(column: pd.Series) -> tuple[pd.Series, list[str]]:
    """A column as labels, and any spellings that were merged into a more frequent one."""
    codes, levels = pd.factorize(column)
    texts = [text(level) for level in levels]
    usual: dict[str, str] = {}
    for i in np.argsort(-np.bincount(codes[codes >= 0], minlength=len(texts)), kind="stable"):
        usual.setdefault(texts[i].casefold(), texts[i])
    merged = [usual[value.casefold()] for value in texts]
    changes = [f"{old!r} as {new!r}" for old, new in zip(texts, merged, strict=True) if old != new]
    return _expand(column, codes, merged, object), changes


def typed(column: pd.Series, name: str) -> pd.Series:
    """Numbers or truth values if every cell is one, and otherwise the column as it is."""
    if pd.api.types.is_bool_dtype(column.dtype) and not column.hasnans:
        return column.astype(bool)
    if pd.api.types.is_integer_dtype(column.dtype) and (column.abs() >= 10**_DIGITS).any():
        return column.astype(object).map(str, na_action="ignore")
    if pd.api.types.is_numeric_dtype(column.dtype):
        return numbers(column, name)
    codes, levels = pd.factorize(column)
    texts = [str(level).casefold() for level in levels]
    if texts and set(texts) <= {"true", "false"}:
        truth = _expand(column, codes, [value == "true" for value in texts], float)
        return truth if column.hasnans else truth.astype(bool)
    if any(len(value) > _DIGITS and value.isdigit() for value in texts):
        return column
    return numbers(column, name) if all(map(NUMBER.fullmatch, texts)) else column


def has_numbers(column: pd.Series) -> bool:
    """Whether any cell is a number or a truth value."""
    return any(NUMBER.fullmatch(key(level)) for level in distinct(column))


def twins(column: pd.Series) -> tuple[str, str] | None:
    """Two levels that may be different labels, but are the same number, such as 1.1 and 1.10.

    A column with very many levels is no factor, and so has none.
    """
    levels = distinct(column) if column.dtype == object else ()
    first: dict[str, str] = {}
    for written in map(spelling, levels if len(levels) <= MOST_VALUES else ()):
        if NUMBER.fullmatch(written) and first.setdefault(key(written), written) != written:
            return first[key(written)], written
    return None


def identifiers(column: pd.Series, name: str) -> pd.Series:
    """Participants' identifiers, exactly: whole numbers if that changes no spelling."""
    codes, levels = pd.factorize(column)
    written = [spelling(level) for level in levels]
    for value in filter(re.compile(r"\d\.\d+E\+\d\d").fullmatch, written):
        raise InputError(
            f"Column {name!r} has {value}, which a spreadsheet has rounded, so different people "
            "may have it. Use the original file, or format that column as text."
        )
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in written)
    if whole and codes.min(initial=0) >= 0:  # pandas groups these far faster than objects
        return pd.Series(np.array([*map(int, written)], np.int64)[codes], column.index)
    return _expand(column, codes, [*map(int, written)] if whole else written, object)


def levels_of(column: pd.Series) -> list[Any]:
    """The different values of a column, sorted."""
    return sorted(distinct(column).tolist(), key=sort_key)
