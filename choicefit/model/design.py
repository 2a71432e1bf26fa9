"""A design: the map from standard normal scores to the parameters of every cell."""

import copy
from functools import partial

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.limits import MOST_VALUES
from choicefit.errors import InputError, listing
from choicefit.families.parameter import ACCUMULATOR, CRITERION, MATCH
from choicefit.model.binding import bind
from choicefit.model.coding import conditions, group
from choicefit.model.formulas import Formula, covariates_in
from choicefit.model.model import Model
from choicefit.model.outputs import Label, Outputs
from choicefit.model.parameter_map import Free, ParameterMap
from choicefit.model.priors import SCORES, Scoring

CORRECT = " correct"
"""The column of each trial's correct response number. No formula can spell its name."""


class Design:
    """A model bound to `trials`, a frame of the columns that its `rules` need.

    A cell is a combination of those columns. Formulas see one row for each cell, or one for each
    cell and element if the family has vectors.
    """

    def __init__(
        self, model: Model, rules: list[Formula], trials: pd.DataFrame, responses: list[object]
    ) -> None:
        self.family = model.family.sized(len(responses))
        self.cell, first = group(trials, list(trials.columns))
        """Each trial's cell."""
        self._elements = max(p.size(len(responses)) for p in self.family.parameters)
        self.table = self._rows(trials.iloc[first], responses)
        weights = np.bincount(self.cell).repeat(self._elements)
        self.steps, pinned = bind(model, rules, self.table, weights)
        self._check_elements()
        self.parameter_map = ParameterMap(
            self.family, model.names, self.steps, first.size, self._elements, len(self.table)
        )
        self.references = [
            Label.of(step.rule, conditions(self.table, step.varies_by, np.array([row]))[0])
            for step, row in pinned
            if step.varies_by
        ]
        """The values that are held to set the scale."""
        self.free_steps = [step for step in self.steps if isinstance(step, Free)]
        self.free = [Label.of(s.rule, name) for s in self.free_steps for name in s.coding.names]
        """What each score stands for."""
        self.dimension = len(self.free)
        if not 0 < self.dimension <= MOST_VALUES:
            raise InputError(
                f"The model has {self.dimension} free values; it needs 1 to {MOST_VALUES}."
            )
        self.scoring = self._scoring(model)
        self._probes = probes = np.random.default_rng(0).normal(0, 0.7, (4, self.dimension))
        self._check_identified(probes)
        self.outputs = Outputs.varying(
            self.parameter_map, self.table, self.scoring.coefficients(probes)
        )
        """The values that a fit reports."""

    @property
    def cells(self) -> int:
        return self.parameter_map.cells

    @property
    def labels(self) -> list[Label]:
        return self.outputs.labels

    def cell_names(self, cells: Array) -> list[str]:
        """The conditions of these cells, such as "stimulus=old & emphasis=speed"."""
        columns = [x for x in self.table if x not in (*self.family.element_names, CORRECT)]
        return [
            " & ".join(x) or "all" for x in conditions(self.table, columns, cells * self._elements)
        ]

    def only(self, trials: slice | Array) -> "Design":
        """The design of some trials' cells, with all of the scores."""
        part = copy.copy(self)
        cells, part.cell = np.unique(self.cell[trials], return_inverse=True)
        if cells.size == self.cells:
            return part
        part.parameter_map = self.parameter_map.stacked(cells)
        part.outputs = self.outputs.only(self.outputs.present(cells))
        return part

    def _scoring(self, model: Model) -> Scoring:
        orders = {p.name: p.order for p in self.family.parameters}
        ordered = [
            (orders[step.rule.name], step.place.start + np.array(members))
            for step in self.free_steps
            if orders.get(step.rule.name)
            for members in step.coding.criterion_sets()
        ]
        correlated = [
            (prior.correlation, np.array(members))
            for name, prior in model.priors.items()
            if prior.correlation and len(members := self._value_scores(name)) > 1
        ]
        tables = [
            prior.spread * SCORES if is_effect else prior.table
            for step in self.free_steps
            for prior in [model.priors[step.rule.name]]
            for is_effect in step.coding.is_effect
        ]
        return Scoring(np.array(tables), ordered, correlated)

    def _value_scores(self, name: str) -> list[int]:
        """The scores that have this parameter's prior, unlike its effects and slopes."""
        steps = [step for step in self.free_steps if step.rule.name == name]
        return [s.place.start + i for s in steps for i, e in enumerate(s.coding.is_effect) if not e]

    def _rows(self, cells: pd.DataFrame, responses: list[object]) -> pd.DataFrame:
        # On a few rows, pandas handles text far faster as objects.
        cells = cells.astype({x: object for x in cells if cells[x].dtype.kind == "O"})
        table = cells.iloc[np.arange(len(cells)).repeat(self._elements)].reset_index(drop=True)
        element = np.tile(np.arange(self._elements), len(cells))
        if ACCUMULATOR in self.family.element_names:
            table[ACCUMULATOR] = pd.Categorical.from_codes(element, pd.Index(responses))
            if CORRECT in table:
                table[MATCH] = table[CORRECT] == element
        if self.family.ordinal:  # beside accumulators, the last criterion has a spare row
            table[CRITERION] = np.minimum(element + 1, len(responses) - 1)
        return table

    def _check_elements(self) -> None:
        kinds = {p.name: p.elements for p in self.family.parameters}
        for step in (step for step in self.steps if step.rule.name in kinds):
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

    def values(self, scores: Array) -> Array:
        """Parameters (slots, cells, draws) for scores (draws, dimension), valid or not."""
        return self.parameter_map.values(self.scoring.coefficients(scores))

    def involved(self) -> Array:
        """(cells, dimension): whether a cell's parameters may depend on a coefficient."""
        result = np.zeros((self.cells, self.dimension), dtype=bool)
        for probe in self.scoring.coefficients(self._probes).T:
            values = self.parameter_map.values(
                probe[:, None] + np.eye(self.dimension, self.dimension + 1)
            )
            result |= (values[..., :-1] != values[..., -1:]).any(axis=0)
        return result

    def report(self, scores: Array) -> Array:
        """The values (draws, labels) that scores stand for, on the natural scale."""
        return self.outputs.values(self.scoring.coefficients(scores))


class Designs:
    """Makes each person's design, and binds the model only once for people with the same cells."""

    def __init__(self, model: Model, rules: list[Formula], responses: list[object]) -> None:
        self._bind = partial(Design, model, rules, responses=responses)
        # A slope's centre and scale follow each person's trials.
        self._shared = not any(covariates_in(*rule.terms) for rule in rules)
        self._known: dict[str, Design] = {}

    def __call__(self, trials: pd.DataFrame) -> Design:
        cell, first = group(trials, list(trials.columns))
        if not self._shared or first.size > MOST_VALUES:
            return self._bind(trials)
        if (cells := repr(trials.iloc[first].to_numpy().tolist())) not in self._known:
            self._known[cells] = self._bind(trials)
        design = copy.copy(self._known[cells])
        design.cell = cell
        return design
