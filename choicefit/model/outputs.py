"""The values that a fit reports, by name, and the way back from them to coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.families.parameter import REAL
from choicefit.model.coding import conditions, group
from choicefit.model.formulas import Formula
from choicefit.model.parameter_map import Free, ParameterMap
from choicefit.model.priors import Link

# A value computed from a covariate differs in every trial, and listing those helps nobody.
_MOST_REPORTED = 64
# A value on the end of its range is taken to be this far out on the link scale.
_FARTHEST = 700.0


class Label(NamedTuple):
    """The name of one value."""

    parameter: str
    condition: str

    def __str__(self) -> str:
        return f"{self.parameter}[{self.condition}]" if self.condition else self.parameter

    @classmethod
    def of(cls, rule: Formula, condition: list[str]) -> "Label":
        pinned = dict(rule.selector)
        rest = [part for part in condition if part.partition("=")[0] not in pinned]
        return cls(rule.name, ", ".join([*(f"{c}={x}" for c, x in pinned.items()), *rest]))


@dataclass(frozen=True)
class Output:
    """One value. It is `link.inverse(weights @ coefficients)`, or else is read from `row`."""

    label: Label
    step: int
    applies: Array
    """The places in its step's rows that have this value."""
    link: Link
    weights: Array | None = None
    row: int = 0


def _every_output(mapping: ParameterMap, table: pd.DataFrame, dimension: int) -> list[Output]:
    outputs, identity = [], Link(*REAL)
    for i, step in enumerate(mapping.steps):
        rows = table.iloc[step.rows]
        if isinstance(step, Free):
            for block in step.coding.blocks:
                weights = np.zeros((len(block.matrix), dimension))
                weights[:, step.place], index = block.matrix, group(rows, block.columns)[0]
                link = identity if block.is_slope else step.link
                for j, name in enumerate(block.conditions):
                    applies = np.flatnonzero(index == j)
                    outputs.append(Output(Label.of(step.rule, name), i, applies, link, weights[j]))
            continue
        index, first = group(rows, step.varies_by)
        if first.size <= _MOST_REPORTED:
            for j, name in enumerate(conditions(rows, step.varies_by, first)):
                label, applies = Label.of(step.rule, name), np.flatnonzero(index == j)
                outputs.append(Output(label, i, applies, identity, row=step.rows[first[j]]))
    return sorted(outputs, key=lambda output: mapping.names.index(output.label.parameter))


class Outputs:
    """Values that a parameter map's coefficients stand for, on the natural scale."""

    def __init__(self, mapping: ParameterMap, each: list[Output], dimension: int) -> None:
        self._map, self.each, self._dimension = mapping, each, dimension
        self.labels = [output.label for output in each]
        self._cells = np.unique([o.row // mapping.elements for o in each if o.weights is None])
        self._reader = mapping.stacked(self._cells) if self._cells.size else None

    @classmethod
    def every(cls, mapping: ParameterMap, table: pd.DataFrame, dimension: int) -> "Outputs":
        """All values, the fixed ones included."""
        return cls(mapping, _every_output(mapping, table, dimension), dimension)

    @classmethod
    def varying(cls, mapping: ParameterMap, table: pd.DataFrame, probes: Array) -> "Outputs":
        """All that differ between the `probes`, which are coefficients: those not fixed."""
        every = cls.every(mapping, table, len(probes))
        values = every.values(probes)
        return every.only(~(values == values[:1]).all(axis=0))

    def only(self, chosen: Array) -> "Outputs":
        return Outputs(self._map, [self.each[i] for i in np.flatnonzero(chosen)], self._dimension)

    def present(self, cells: Array) -> Array:
        """Which values these cells depend on."""
        needed = self._map.needed(cells)
        return np.array([np.isin(o.applies, needed[o.step][1]).any() for o in self.each])

    def values(self, coefficients: Array) -> Array:
        """(draws, labels) for coefficients (dimension, draws)."""
        named = self._reader.named(coefficients) if self._reader else {}
        result, size = np.empty((coefficients.shape[1], len(self.each))), self._map.elements
        for i, output in enumerate(self.each):
            if output.weights is None:
                row = self._cells.searchsorted(output.row // size) * size + output.row % size
                result[:, i] = named[output.label.parameter][row]
            else:
                with np.errstate(over="ignore"):
                    result[:, i] = output.link.inverse(output.weights @ coefficients)
        return result

    @property
    def free(self) -> list[Output]:
        """Those that no expression defines."""
        return [output for output in self.each if output.weights is not None]

    @property
    def computed(self) -> list[Label]:
        """Those that an expression defines."""
        return [output.label for output in self.each if output.weights is None]

    @property
    def rank(self) -> int:
        """How many free numbers the values stand for."""
        return int(np.linalg.matrix_rank(np.array([output.weights for output in self.free])))

    def coefficients(self, labels: list[Label], values: Array) -> Array:
        """The coefficients (dimension, draws) that give `values` (draws, labels).

        `labels` must include all that are `free`.
        """
        column = {label: i for i, label in enumerate(labels)}
        with np.errstate(divide="ignore"):
            linked = [o.link.forward(values[:, column[o.label]]) for o in self.free]
        weights = np.array([output.weights for output in self.free])
        return np.linalg.pinv(weights, 1e-13) @ np.clip(linked, -_FARTHEST, _FARTHEST)
