"""Names and labels as people type them: letter case, stray spaces and 1 against 1.0 don't count."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, unknown


def text(label: Any) -> str:
    """A label as it is shown.

    >>> text(2.0), text(0.25), text("007")
    ('2', '0.25', '007')
    """
    if isinstance(label, float | np.floating):
        return f"{label:.12g}"
    return unicodedata.normalize("NFC", str(label).strip())


def key(label: Any) -> str:
    """What two spellings of one label share.

    >>> key(" Old") == key("old"), key("1.0") == key(1) == key("TRUE")
    (True, True)
    """
    folded = text(label).casefold()
    try:
        return text(float({"true": "1", "false": "0"}.get(folded, folded)) + 0.0)
    except ValueError:
        return folded


def pairs_of(condition: str) -> dict[str, str]:
    """A condition's level of each column. A comma that starts no new pair is part of a level.

    >>> pairs_of("word=low, long, task=b, linear(age)")
    {'word': 'low, long', 'task': 'b', 'linear(age)': ''}
    """
    parts = re.split(r",\s*(?=[^,=]+=|linear\()", condition)
    return dict(part.partition("=")[::2] for part in parts if part.strip())


def matches(values: Any, labels: Iterable[Any]) -> Array:
    """Which of ``values`` are among ``labels``. An empty cell is never."""
    codes, levels = pd.factorize(np.ravel(values))
    wanted = {key(label) for label in labels}
    found = np.array([key(level) in wanted for level in levels] + [False])
    return found[codes].reshape(np.shape(values))


def sort_key(label: Any) -> tuple[bool, Any]:
    """Numbers by value, then text without regard to case."""
    return (True, label.casefold()) if isinstance(label, str) else (False, label)


def find_column(columns: Iterable[Any], name: str, advice: str = "") -> Any:
    """The one column that ``name`` refers to."""
    names = list(columns)
    found = [c for c in names if c == name] or [c for c in names if key(c) == key(name)]
    if not found:
        raise InputError(f"{unknown('column', name, names)} {advice}".strip())
    if len(found) > 1:
        raise InputError(f"The data have {len(found)} columns named {name!r}. Rename all but one.")
    return found[0]
