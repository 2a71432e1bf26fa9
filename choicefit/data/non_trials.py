"""Rows of instructions, fixations and other routines, which must not count as misses."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns
from choicefit.data.expressions import quoted
from choicefit.data.labels import key, text
from choicefit.data.options import Options
from choicefit.data.responses import SEVERAL, is_about_a_miss, means_no_response

# Columns that a response fills, and a miss may leave empty.
_OF_A_RESPONSE = re.compile(
    r"(?<![a-z])(rt|acc)|key|resp|corr|conf|rating|duration|latency|time|button|click|choice|chosen"
    r"|feedback|reward|outcome|points|score|stopped|error|answer|press"
)
# Columns in which jsPsych, lab.js, Inquisit, E-Prime and Gorilla say what kind of row it is.
_OF_A_KIND = re.compile(
    r"(trial|test|zone|screen|event).?(type|part|code|name)|task|sender|procedure"
)
# A column with more labels than this names no kinds.
_MOST_KINDS = 20


class Unclear(NamedTuple):
    """Rows that may be misses or not trials, why, and the filter that leaves them out."""

    rows: Array
    reason: str
    keep: str


def _by_columns(table: pd.DataFrame, silent: Array, options: Options) -> tuple[Array, Array]:
    """Which `silent` rows fill other columns than trials do, and which only lack some."""
    named = [key(x) for x in (options.rt, options.response, options.confidence) if x]
    names = [key(name) for name in table.columns]
    filled = table.notna().to_numpy() & ~np.isin(names, named)
    general = np.array([not _OF_A_RESPONSE.search(name) for name in names])
    counters = np.array([name.endswith(".thisn") for name in names])  # of PsychoPy's loops
    of_a_miss = np.array([is_about_a_miss(name) for name in names])
    usual = pd.DataFrame(filled[~silent]).drop_duplicates().to_numpy()
    other, unclear = np.zeros((2, len(filled)), bool)
    patterns, which = np.unique(filled[silent], axis=0, return_inverse=True)
    for i, pattern in enumerate(patterns):
        lacks, foreign = usual & ~pattern & general, pattern & ~usual.any(axis=0)
        if lacks.any(axis=1).all() and not (foreign & of_a_miss).any():
            outside = (lacks & counters).any(axis=1).all()
            surely = outside or (foreign.any() and not (usual & counters).any())
            (other if surely else unclear)[np.flatnonzero(silent)[which == i]] = True
    return other, unclear


def _exclusive_labels(column: pd.Series, rows: Array) -> Array:
    """Which of these rows have a label that no other row has, and that says nothing of a miss."""
    if column.dtype != object or (others := column[~rows].dropna()).empty:
        return np.zeros(len(column), bool)
    unique = column[rows].dropna().drop_duplicates()
    unique = unique[~unique.isin(others) & ~means_no_response(unique)]
    # A number or a truth value may flag timeouts.
    unique = [x for x in unique if not (columns.NUMBER.fullmatch(key(x)) or is_about_a_miss(x))]
    return np.asarray(rows & column.isin(unique).to_numpy())


def singled_out(table: pd.DataFrame, rows: Array) -> Unclear | None:
    """A label that several of these rows have, and no others."""
    for place, name in enumerate(table.columns):
        if _OF_A_RESPONSE.search(key(name)):
            continue
        column = table.iloc[:, place]
        counts = column[_exclusive_labels(column, rows)].value_counts()
        if len(counts) and counts.iloc[0] >= SEVERAL:
            label = text(counts.index[0])
            reason, keep = f"{name} is {label!r}", f"{quoted(name)} != {label!r}"
            return Unclear((column == counts.index[0]).to_numpy(), reason, keep)
    return None


def _lacking(table: pd.DataFrame, unclear: Array, silent: Array, options: Options) -> Unclear:
    lacking = table[unclear].isna().all() & table[~silent].notna().any()
    names: list[Any] = [
        x for x in lacking.index[lacking] if x and not _OF_A_RESPONSE.search(key(x))
    ]
    keep = " or ".join(f"{quoted(x)} != ''" for x in names[:SEVERAL] or [options.response])
    return Unclear(unclear, f"{names[0] if names else 'a usual column'} is empty", keep)


def find(table: pd.DataFrame, silent: Array, options: Options) -> tuple[Array, list[Unclear]]:
    """Which of the rows without a response are surely not trials, and which may not be."""
    if not silent.any() or silent.all():
        return np.zeros(len(silent), bool), []
    other, unclear = _by_columns(table, silent, options)
    for place, name in enumerate(table.columns):
        if _OF_A_KIND.fullmatch(key(name)) and table.iloc[~silent, place].nunique() <= _MOST_KINDS:
            other |= _exclusive_labels(table.iloc[:, place], silent)
    unclear &= ~other
    cases = [_lacking(table, unclear, silent, options)] if unclear.any() else []
    if case := singled_out(table[~other], silent[~other]):
        rows = ~other
        rows[~other] = case.rows
        cases.append(case._replace(rows=rows))
    return other, cases
