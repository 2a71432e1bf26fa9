"""From link-scale coefficients to the parameters of cells, for one person or many at once.

Each formula is one step, which is bound to the rows that it governs.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.model.coding import Coding
from choicefit.model.formulas import Formula
from choicefit.model.priors import Link


@dataclass(frozen=True)
class Free:
    """Values made from the coefficients at `place`."""

    rule: Formula
    rows: Array
    varies_by: list[str]
    coding: Coding
    link: Link
    place: slice = field(default_factory=lambda: slice(0))

    def compute(self, coefficients: Array, values: dict[str, Array]) -> Array:
        distinct = self.link.inverse(self.coding.matrix @ coefficients[self.place])
        return distinct if len(distinct) == 1 else distinct[self.coding.index]


@dataclass(frozen=True)
class Defined:
    """Values computed by an expression. An input is a column, or a parameter and rows of it."""

    rule: Formula
    rows: Array
    varies_by: list[str]
    inputs: list[tuple[str | None, Array]]

    def compute(self, coefficients: Array, values: dict[str, Array]) -> Any:
        assert self.rule.expression
        return self.rule.expression.evaluate(
            [source if name is None else values[name][source] for name, source in self.inputs]
        )


Step = Free | Defined


@dataclass(frozen=True)
class ParameterMap:
    """Steps over `rows`. Each cell has `elements` of them; any further ones are only read."""

    family: Family
    names: list[str]
    steps: list[Step]
    cells: int
    elements: int
    rows: int

    def named(self, coefficients: Array) -> dict[str, Array]:
        """Each name's values (rows, draws) for coefficients (dimension, draws)."""
        blank = np.empty((len(self.names), self.rows, coefficients.shape[1]))
        values = dict(zip(self.names, blank, strict=True))
        with np.errstate(all="ignore"):
            for step in self.steps:
                values[step.rule.name][step.rows] = step.compute(coefficients, values)
        return values

    def values(self, coefficients: Array) -> Array:
        """Parameters (slots, cells, draws), valid or not."""
        values, end = self.named(coefficients), self.cells * self.elements
        return np.stack(
            [
                values[p.name][element : end : self.elements]
                for p in self.family.parameters
                for element in range(p.size(self.family.responses))
            ]
        )

    def _rows_of_cells(self, cell: Array, person: Array | int) -> Array:
        """The rows of these cells, numbered through everyone's rows in turn."""
        first = person * self.rows + cell * self.elements
        return (first[:, None] + np.arange(self.elements)).ravel()

    def needed(self, cell: Array, person: Array | int = 0) -> list[tuple[Array, Array]]:
        """For each step, the people and the places in its rows that these cells depend on.

        A selector can read a value from a cell in which its person has no trials.
        """
        wanted, found = dict.fromkeys(self.names, self._rows_of_cells(cell, person)), []
        for step in reversed(self.steps):
            who, row = np.divmod(wanted[step.rule.name], self.rows)
            governed = np.isin(row, step.rows)
            who, place = who[governed], step.rows.searchsorted(row[governed])
            found.append((who, place))
            for name, source in step.inputs if isinstance(step, Defined) else []:
                if name is not None:
                    wanted[name] = np.union1d(wanted[name], who * self.rows + source[place])
        return found[::-1]

    def stacked(self, cell: Array, person: Array | int = 0, people: int = 1) -> "ParameterMap":
        """The map of these cells alone, each with its `person`'s coefficients.

        Its coefficients are (dimension × people, draws), with the person changing fastest.
        """
        needed, direct = self.needed(cell, person), self._rows_of_cells(cell, person)
        keys = [
            who * self.rows + s.rows[at] for s, (who, at) in zip(self.steps, needed, strict=True)
        ]
        everything = np.r_[direct, np.setdiff1d(np.concatenate(keys), direct)]
        order = np.argsort(everything)

        def rows_of(keys: Array) -> Array:
            return order[everything.searchsorted(keys, sorter=order)]

        steps: list[Step] = []
        for step, (who, place), key in zip(self.steps, needed, keys, strict=True):
            if not key.size:
                continue
            if isinstance(step, Free):
                steps.append(replace(_for_each(step, who, place, people), rows=rows_of(key)))
                continue
            inputs = [
                (name, source[place] if name is None else rows_of(who * self.rows + source[place]))
                for name, source in step.inputs
            ]
            steps.append(replace(step, rows=rows_of(key), inputs=inputs))
        return replace(self, steps=steps, cells=cell.size, rows=everything.size)


def _for_each(step: Free, who: Array, place: Array, people: int) -> Free:
    """The step at these places in its rows, each reading the coefficients of its person."""
    pairs, index = np.unique(step.coding.index[place] * people + who, return_inverse=True)
    matrix = step.coding.matrix[pairs // people]
    if people > 1:
        row, column = matrix.nonzero()
        entries = matrix[row, column], (row, column * people + pairs[row] % people)
        matrix = sparse.csr_array(entries, (pairs.size, matrix.shape[1] * people))
    wide = slice(step.place.start * people, step.place.stop * people)
    return replace(step, coding=replace(step.coding, matrix=matrix, index=index), place=wide)
