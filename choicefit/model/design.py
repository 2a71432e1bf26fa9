"""One person's design: the map from standard normal scores to the parameters of every cell."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.families.parameter import ACCUMULATOR, CRITERION, MATCH
from choicefit.model.binding import bind
from choicefit.model.coding import MOST_VALUES, conditions, group
from choicefit.model.formulas import Formula
from choicefit.model.model import Model
from choicefit.model.priors import SCORES, correlated_scores, from_scores, sorted_scores
from choicefit.model.steps import Free

CORRECT = " correct"
"""The column of each trial's correct response number. No formula can spell its name."""


class Label(NamedTuple):
    """The name of one value."""

    parameter: str
    condition: str

    def __str__(self) -> str:
        return f"{self.parameter}[{self.condition}]" if self.condition else self.parameter


def _label(rule: Formula, condition: list[str]) -> Label:
    pinned = dict(rule.selector)
    rest = [part for part in condition if part.partition("=")[0] not in pinned]
    return Label(rule.name, ", ".join([*(f"{c}={x}" for c, x in pinned.items()), *rest]))


class Design:
    """A model bound to ``trials``, a frame of the columns that its ``rules`` need.

    A cell is a combination of those columns. Formulas see one row for each cell, or one for each
    cell and element if the family has vectors.
    """

    def __init__(
        self, model: Model, rules: list[Formula], trials: pd.DataFrame, responses: list[object]
    ) -> None:
        self.family, self._order = model.family.sized(len(responses)), model.names
        self.cell, first = group(trials, list(trials.columns))
        """Each trial's cell."""
        self.cells = first.size
        self._elements = max(p.size(len(responses)) for p in self.family.parameters)
        self._table = self._rows(trials.iloc[first], responses)
        weights = np.bincount(self.cell).repeat(self._elements)
        self._steps, pinned = bind(model, rules, self._table, weights)
        self._check_elements()
        self.references = [
            _label(step.rule, conditions(self._table, step.varies_by, np.array([row]))[0])
            for step, row in pinned
            if step.varies_by
        ]
        """The values that are held to set the scale."""
        orders = {p.name: p.order for p in self.family.parameters}
        self._ordered = [
            (orders[step.rule.name], step.place.start + np.array(members))
            for step in self._steps
            if isinstance(step, Free) and orders.get(step.rule.name)
            for members in step.coding.criterion_sets()
        ]

        self.free: list[Label] = []
        """What each score stands for."""
        tables = []
        for step in self._steps:
            if isinstance(step, Free):
                prior = model.priors[step.rule.name]
                self.free += [_label(step.rule, name) for name in step.coding.names]
                tables += [
                    prior.spread * SCORES if e else prior.table for e in step.coding.is_effect
                ]
        if not 0 < len(tables) <= MOST_VALUES:
            raise InputError(
                f"The model has {len(tables)} free values; it needs 1 to {MOST_VALUES}."
            )
        self._correlated = [
            (prior.correlation, members)
            for name, prior in model.priors.items()
            if prior.correlation and len(members := self._own_scores(name)) > 1
        ]
        self.dimension, self._tables = len(tables), np.array(tables)

        probes = np.random.default_rng(0).normal(0, 0.7, (4, self.dimension))
        self._check_identified(probes)
        labels, values = self._report(probes)
        self._varying = np.flatnonzero(~(values == values[:, :1]).all(axis=1))
        self.labels = [labels[i] for i in self._varying]
        """The values that a fit reports: all that are not fixed."""

    def _own_scores(self, name: str) -> list[int]:
        """The scores that have this parameter's own prior, unlike its effects and slopes."""
        steps = [step for step in self._steps if isinstance(step, Free) and step.rule.name == name]
        return [s.place.start + i for s in steps for i, e in enumerate(s.coding.is_effect) if not e]

    def _rows(self, cells: pd.DataFrame, responses: list[object]) -> pd.DataFrame:
        table = cells.iloc[np.arange(self.cells).repeat(self._elements)].reset_index(drop=True)
        element = np.tile(np.arange(self._elements), self.cells)
        if ACCUMULATOR in self.family.element_names:
            table[ACCUMULATOR] = pd.Categorical.from_codes(element, pd.Index(responses))
            if CORRECT in table:
                table[MATCH] = table[CORRECT] == element
        if self.family.ordinal:  # beside accumulators, the last criterion has a spare row
            table[CRITERION] = np.minimum(element + 1, len(responses) - 1)
        return table

    def _check_elements(self) -> None:
        kinds = {p.name: p.elements for p in self.family.parameters}
        for step in (step for step in self._steps if step.rule.name in kinds):
            for name in {*step.varies_by, *dict(step.rule.selector)} & {*self.family.element_names}:
                if (kind := ACCUMULATOR if name == MATCH else name) != kinds[step.rule.name]:
                    raise InputError(
                        f"In {step.rule.source!r}: {step.rule.name} is the same for every {kind}."
                    )

    def _check_identified(self, probes: Array) -> None:
        """Refuse a model in which some change of the free values changes no cell.

        The Jacobian has full rank almost everywhere or almost nowhere, but min and max can flatten
        it locally, so it is taken at several points.
        """
        step, involved = 1e-5 * np.eye(self.dimension), None
        for probe in probes:
            up, down = (self.family.normalise(self.values(probe + h)) for h in (step, -step))
            jacobian = (up - down).reshape(-1, self.dimension)
            if not np.isfinite(jacobian).all():
                continue
            jacobian = jacobian / np.maximum(np.linalg.norm(jacobian, axis=0), 1e-12)
            strengths, directions = np.linalg.eigh(jacobian.T @ jacobian)
            flat = directions[:, strengths < 1e-12]
            if not flat.size:
                return
            involved = np.flatnonzero(np.abs(flat).max(axis=1) > 1e-4)
        if involved is not None:
            names = listing(dict.fromkeys(self.free[i] for i in involved), 30)
            raise InputError(
                f"The model is not identified: the cells cannot tell apart {names}. These values "
                "trade off or have no effect. Fix one of them, or drop a term."
            )

    def _evaluate(self, scores: Array) -> tuple[Array, dict[str, Array]]:
        scores = np.array(scores, order="C")
        for sign, members in self._ordered:
            scores[:, members] = sign * sorted_scores(sign * scores[:, members])
        for correlation, members in self._correlated:
            scores[:, members] = correlated_scores(scores[:, members], correlation)
        coefficients = from_scores(self._tables, scores)
        values = dict(
            zip(
                self._order,
                np.empty((len(self._order), len(self._table), len(scores))),
                strict=True,
            )
        )
        with np.errstate(over="ignore"):
            for step in self._steps:
                values[step.rule.name][step.rows] = step.compute(coefficients, values)
        return coefficients, values

    def values(self, scores: Array) -> Array:
        """Parameters (slots, cells, draws) for scores (draws, dimension), valid or not."""
        values, stride = self._evaluate(scores)[1], self._elements
        return np.stack(
            [
                values[p.name][element::stride]
                for p in self.family.parameters
                for element in range(p.size(self.family.responses))
            ]
        )

    def _report(self, scores: Array) -> tuple[list[Label], Array]:
        coefficients, values = self._evaluate(scores)
        labels, parts = [], []
        for step in sorted(self._steps, key=lambda step: self._order.index(step.rule.name)):
            names, part = step.report(coefficients, values, self._table)
            labels += [_label(step.rule, condition) for condition in names]
            parts.append(part)
        return labels, np.concatenate(parts)

    def report(self, scores: Array) -> Array:
        """The values (draws, labels) that scores stand for, on the natural scale."""
        pieces = np.array_split(scores, 1 + len(scores) * len(self._table) // 500_000)
        return np.concatenate([self._report(piece)[1][self._varying].T for piece in pieces])
