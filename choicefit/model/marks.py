"""How experiment software writes a response, and the lack of one, in a cell."""

import re
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.model.labels import key

SEVERAL = 5
"""So many rows with one mark are no accident."""

# Labels for no response, without their spaces and punctuation.
_NO_RESPONSE = re.compile(
    r"|none|null|undefined|nan?|nr|no(resp|response|answer|key|rt)|timed?out|miss(ed|ing)?|omission"
    r"|(too)?late|tooslow"
)
_ABOUT_A_MISS = re.compile(
    r"timed?.?(out|limit|s?.?up)|miss(?!ion)|too.?(slow|late)|no.?(resp|answer|go)|omi[st]|deadline"
)
_LIST = re.compile(r"""\[\s*(?:np\.\w+\(|u(?=['"]))?('[^']*'|"[^"]*"|[^,\s)]*)\)?(,.*)?\s*\]""")


def first_key(column: pd.Series) -> pd.Series:
    """PsychoPy may store all of a trial's keys as a list. The first is its response.

    >>> cells = ["['f', 'j']", "[0.6, 0.9]", "[np.float64(0.7)]", "[]", "old"]
    >>> first_key(pd.Series(cells, dtype=object)).tolist()
    ['f', '0.6', '0.7', nan, 'old']
    """
    if column.dtype != object:
        return column
    lists = {
        level: found[1].strip("'\"") or np.nan
        for level in column.dropna().unique()
        if (found := _LIST.fullmatch(str(level)))
    }
    return column.map(lambda cell: lists.get(cell, cell)).astype(object) if lists else column


def means_no_response(column: pd.Series, responses: list[Any] | None = None) -> Array:
    """Which cells have a usual word for no response, unless it is among ``responses``."""
    words = [
        level
        for level in column.dropna().unique()
        if isinstance(level, str)
        and _NO_RESPONSE.fullmatch(re.sub(r"[\s_./-]", "", level.casefold()))
        and key(level) not in map(key, responses or ())
    ]
    return np.asarray(column.isin(words))


def is_about_a_miss(name: Any) -> bool:
    """Whether a column's name or a label speaks of one, as ``tooSlow.started`` does."""
    return bool(_ABOUT_A_MISS.search(key(name)))
