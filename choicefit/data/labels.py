"""Names and labels as people type them: letter case, stray spaces and 1 against 1.0 don't count."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, unknown

EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]
"""The ways to write an empty cell."""


def text(label: Any) -> str:
    """A label as it is shown.

    >>> text(2.0), text(0.25), text("007"), text(20240115093002.0)
    ('2', '0.25', '007', '20240115093002')
    """
    if isinstance(label, float | np.floating):
        whole = float(label).is_integer() and abs(float(label)) < 1e20
        return format(label, ".0f" if whole else ".12g")
    return unicodedata.normalize("NFC", str(label).strip())


def key(label: Any) -> str:
    """What two spellings of one label share.

    >>> key(" Old") == key("old"), key("1.0") == key(1) == key("TRUE")
    (True, True)
    """
    return _key(text(label))


@lru_cache(maxsize=4096)
def _key(shown: str) -> str:
    folded = shown.casefold()
    if whole := re.fullmatch(r"([-+]?\d{1,99})(\.0*)?", folded):  # a float would lose digits
        return str(int(whole[1]))
    try:
        return text(float({"true": "1", "false": "0"}.get(folded, folded)) + 0.0)
    except ValueError:
        return folded


def spelling(label: Any) -> str:
    """A label as it is written, but for what programs do to a number when they save it.

    >>> spelling("7.0"), spelling("0,5"), spelling("007"), spelling("1.10")
    ('7', '0.5', '007', '1.10')
    """
    written = text(label)
    if re.fullmatch(r"-?\d+[.,]\d+", written):
        return re.sub(r"\.0+$", "", written.replace(",", "."))
    return written


def pairs_of(condition: str) -> dict[str, str]:
    """A condition's level of each column. A comma that starts no new pair is part of a level.

    >>> pairs_of("word=low, long, task=b, linear(age)")
    {'word': 'low, long', 'task': 'b', 'linear(age)': ''}
    """
    parts = re.split(r",\s*(?=[^,=]+=|linear\()", condition)
    return dict(part.partition("=")[::2] for part in parts if part.strip())


def matches(values: Any, labels: Iterable[Any], exact: bool = False) -> Array:
    """Which of `values` are among `labels`. An empty cell is never.

    With `exact`, a label that is there as it is spelled matches no other spelling.

    >>> matches(["7", "007"], [7]), matches(["7", "007"], [7], exact=True)
    (array([ True,  True]), array([ True, False]))
    """
    codes, levels = pd.factorize(np.ravel(values))
    labels = list(labels)
    wanted = {key(label) for label in labels}
    found = [key(level) in wanted for level in levels]
    if exact and sum(found) > 1:
        spelled = {spelling(label) for label in labels} & {*map(spelling, levels[found])}
        taken = {*map(key, spelled)}
        found = [
            chosen and (spelling(level) in spelled or key(level) not in taken)
            for level, chosen in zip(levels, found, strict=True)
        ]
    return np.array([*found, False])[codes].reshape(np.shape(values))


def sort_key(label: Any) -> tuple[bool, Any]:
    """Numbers by value, then text without regard to case."""
    return (True, label.casefold()) if isinstance(label, str) else (False, label)


def find_column(columns: Iterable[Any], name: str, advice: str = "") -> Any:
    """The one column that `name` refers to."""
    names = list(columns)
    found = [c for c in names if c == name] or [c for c in names if key(c) == key(name)]
    if not found:
        raise InputError(f"{unknown('column', name, names)} {advice}".strip())
    if len(found) > 1:
        raise InputError(f"The data have {len(found)} columns named {name!r}. Rename all but one.")
    return found[0]
