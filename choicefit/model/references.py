"""Reference cells, which set the origin and the unit of a latent scale.

Cells that share criteria, or a value of the parameter, are on one scale. Each scale needs one cell
in which the parameter has its reference value, unless a formula already fixes or defines one.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.families.parameter import CRITERION, MATCH
from choicefit.model.coding import Coding, group
from choicefit.model.model import Model
from choicefit.model.steps import Defined, Free, Step


def _values_of(steps: list[Step], table: pd.DataFrame) -> Array:
    """A number for each row, the same where the row's cell takes the same values from ``steps``."""
    columns = [c for step in steps for c in (*step.varies_by, *dict(step.rule.selector))]
    return group(table, [c for c in dict.fromkeys(columns) if c != CRITERION])[0]


def _scales(criteria: Array, own: list[Step]) -> Array:
    """Number the rows by scale: the connected parts of the graph of criteria and free values."""
    size, value = criteria.size, np.arange(criteria.size)
    for step in own:
        if isinstance(step, Free):
            value[step.rows] = step.rows[np.unique(step.coding.index, True)[1]][step.coding.index]
    links = sparse.coo_array((np.ones(size), (criteria, size + value)), (2 * size, 2 * size))
    return sparse.csgraph.connected_components(links, directed=False)[1][criteria]


def _named_rows(model: Model, steps: list[Step], size: int) -> Array:
    """The rows in which a selector gives some parameter its reference value."""
    named = np.zeros(size, dtype=bool)
    for p in model.family.parameters:
        for step in steps:
            if (
                step.rule.name == p.name
                and step.rule.selector
                and p.marks_lures(step.rule.constant)
            ):
                named[step.rows] = True
    return named


def _all_but(coding: Coding, pinned: Array) -> Coding:
    """A single value, for every row but the ``pinned`` ones."""
    return replace(coding, matrix=np.array([[1.0], [0.0]]), index=pinned.astype(int))


def _reference_rows(
    own: list[Step], criteria: Array, named: Array, table: pd.DataFrame
) -> list[int]:
    scale = _scales(criteria, own)
    settled = {s for step in own if isinstance(step, Defined) for s in scale[step.rows]}
    matching = (
        table[MATCH].to_numpy(bool) if any(MATCH in s.varies_by for s in own) else named & False
    )
    order = np.lexsort((matching, ~named))
    first = order[np.unique(scale[order], return_index=True)[1]]
    return [row for row in first.tolist() if scale[row] not in settled]


def pin(
    model: Model, steps: list[Step], table: pd.DataFrame
) -> tuple[list[Step], list[tuple[Free, int]]]:
    """The steps with each reference cell held at zero on the link scale, and those cells' rows."""
    ordered = [p.name for p in model.family.parameters if p.order]
    criteria = _values_of([step for step in steps if step.rule.name in ordered], table)
    named, held = _named_rows(model, steps, len(table)), np.zeros(len(table), dtype=bool)
    changed: dict[int, Step] = {}
    references = []
    for p in model.anchored:
        own = [step for step in steps if step.rule.name == p.name]
        rows = _reference_rows(own, criteria, named, table)
        for step in own:
            if isinstance(step, Free) and (pinned := np.isin(step.rows, rows)).any():
                if step.varies_by or p.fixed is None:
                    coding = step.coding.zero_at(step.coding.index[pinned])
                    if not coding.names and len(step.coding.names) > 1:
                        raise InputError(
                            f"The model is not identified: each value of {step.rule.source!r} has "
                            f"its own {listing(ordered)}, with which it trades off. Share them."
                        )
                    held[step.rows] |= np.isin(coding.index, coding.index[pinned])
                else:  # "sd ~ 1" frees it wherever the mean is not at its reference
                    coding = _all_but(step.coding, (held | named)[step.rows])
                references += [(step, row) for row in step.rows[pinned].tolist()]
                changed[id(step)] = replace(step, coding=coding)
    return [changed.get(id(step), step) for step in steps], references
