"""What a column of text holds: numbers, truth values or labels."""

import re
from typing import Any

import numpy as np
import pandas as pd

from choicefit.errors import InputError, listing
from choicefit.model.labels import sort_key, text

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = r"[1-9]\d{0,2}[.,]\d{3}"


def rows_of(chosen: pd.Series | pd.DataFrame) -> str:
    """Where rows came from: a file's line numbers, or a data frame's index."""
    places = [":".join(map(str, i)) if isinstance(i, tuple) else i for i in chosen.index[:8]]
    more = f" and {len(chosen) - 8} more" if len(chosen) > 8 else ""
    return f"row{'s' * (len(chosen) > 1)} {listing(places)}{more}"


def _expand(column: pd.Series, codes: Any, levels: list[Any], dtype: type) -> pd.Series:
    return pd.Series(np.array([*levels, np.nan], dtype=dtype)[codes], column.index, dtype=dtype)


def numbers(column: pd.Series, name: str) -> pd.Series:
    """A column as floats, with decimal commas read as points."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    codes, levels = pd.factorize(column)
    texts = pd.Series(levels).astype("string[pyarrow]")
    for i in np.flatnonzero(~texts.str.fullmatch(_NUMBER.pattern))[:1]:
        raise InputError(
            f"Column {name!r} must hold plain numbers, but has {texts[i]!r} in "
            f"{rows_of(column[codes == i])}. Correct that, or leave it out with where."
        )
    values = texts.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float)
    is_whole = texts.str.fullmatch(r"-?\d+").to_numpy(bool)
    marked, whole = texts[~is_whole], np.abs(values[is_whole]).max(initial=0)
    if 100 <= whole < 1000 and len(marked) and marked.str.fullmatch(_GROUPED).all():
        raise InputError(
            f"In column {name!r}, {marked.iloc[0]!r} may have a decimal mark or a thousands "
            f"separator, since there is also {whole:g}. Save the numbers without such separators."
        )
    return pd.Series(np.append(values, np.nan)[codes], column.index)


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
    if pd.api.types.is_numeric_dtype(column.dtype):
        return numbers(column, name)
    codes, levels = pd.factorize(column)
    texts = [str(level).casefold() for level in levels]
    if texts and set(texts) <= {"true", "false"}:
        truth = _expand(column, codes, [value == "true" for value in texts], float)
        return truth if column.hasnans else truth.astype(bool)
    return numbers(column, name) if all(map(_NUMBER.fullmatch, texts)) else column


def identifiers(column: pd.Series) -> tuple[pd.Series, list[str]]:
    """Participants' identifiers: whole numbers if that changes no spelling, otherwise labels."""
    spelled, changes = labels(column)
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in spelled.dropna().unique()):
        codes, levels = pd.factorize(spelled)
        return _expand(column, codes, [int(level) for level in levels], object), changes
    return spelled, changes


def levels_of(column: pd.Series) -> list[Any]:
    """The different values of a column, sorted."""
    return sorted(column.dropna().unique().tolist(), key=sort_key)
