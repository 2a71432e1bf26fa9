"""Binding a model's formulas to the cells that one person has, and holding the reference cells."""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd
from scipy import sparse

from choicefit.compiled import Array
from choicefit.data.expressions import Reference, Selector
from choicefit.data.labels import key, matches
from choicefit.errors import InputError, listing
from choicefit.families.parameter import CRITERION, MATCH
from choicefit.model.coding import Coding, code, group
from choicefit.model.formulas import Formula
from choicefit.model.model import Model
from choicefit.model.parameter_map import Defined, Free, Step


def _values_of(steps: list[Step], table: pd.DataFrame) -> Array:
    """A number for each row, the same where the row's cell takes the same values from `steps`."""
    columns = [c for step in steps for c in (*step.varies_by, *dict(step.rule.selector))]
    return group(table, [c for c in dict.fromkeys(columns) if c != CRITERION])[0]


def _scales(criteria: Array, steps: list[Step]) -> Array:
    """Number the rows by scale: the connected parts of the graph of criteria and free values."""
    size, value = criteria.size, np.arange(criteria.size)
    for step in steps:
        if isinstance(step, Free):
            value[step.rows] = step.rows[np.unique(step.coding.index, True)[1]][step.coding.index]
    links = sparse.coo_array((np.ones(size), (criteria, size + value)), (2 * size, 2 * size))
    return sparse.csgraph.connected_components(links, directed=False)[1][criteria]


def _named_rows(model: Model, steps: list[Step], size: int) -> Array:
    """The rows in which a selector gives some parameter its reference value."""
    named = np.zeros(size, dtype=bool)
    for p in model.family.parameters:
        for step in steps:
            rule = step.rule
            if rule.name == p.name and rule.selector and p.marks_lures(rule.constant):
                named[step.rows] = True
    return named


def _all_but(coding: Coding, pinned: Array) -> Coding:
    """A single value, for every row but the `pinned` ones."""
    return replace(coding, matrix=np.array([[1.0], [0.0]]), index=pinned.astype(int))


def _reference_rows(
    steps: list[Step], criteria: Array, named: Array, table: pd.DataFrame
) -> list[int]:
    """One row for each scale that no formula fixes: one that is `named`, or else the first."""
    scale = _scales(criteria, steps)
    settled = {s for step in steps if isinstance(step, Defined) for s in scale[step.rows]}
    by_match = any(MATCH in step.varies_by for step in steps)
    matching = table[MATCH].to_numpy(bool) if by_match else np.zeros_like(named)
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
        of_parameter = [step for step in steps if step.rule.name == p.name]
        rows = _reference_rows(of_parameter, criteria, named, table)
        for step in of_parameter:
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


def selected(table: pd.DataFrame, selector: Selector) -> Array:
    """Which rows a selector picks."""
    chosen = np.ones(len(table), dtype=bool)
    for column, label in selector:
        chosen &= matches(table[column].to_numpy(), [label])
    return chosen


def _governed_rows(rules: list[Formula], table: pd.DataFrame) -> dict[Formula, Array]:
    """The rows of each rule that has any. A narrower selector overrides a wider one."""
    masks = {rule: selected(table, rule.selector) for rule in rules}
    pairs = {rule: {(key(c), key(label)) for c, label in rule.selector} for rule in rules}
    competing = [(a, b) for a in rules for b in rules if a.name == b.name and a is not b]
    governed = dict(masks)
    for wide, narrow in competing:
        if pairs[wide] < pairs[narrow]:
            governed[wide] = governed[wide] & ~masks[narrow]
    for a, b in competing:
        if (governed[a] & governed[b]).any():
            raise InputError(
                f"{a.source!r} and {b.source!r} both apply to some cells. Add a formula whose "
                "selector names both conditions, to say which value those cells get."
            )
    return {rule: np.flatnonzero(mask) for rule, mask in governed.items() if mask.any()}


class _Binder:
    """Finds the rows that each rule governs, and those from which its expression reads."""

    def __init__(self, model: Model, rules: list[Formula], table: pd.DataFrame) -> None:
        self.model, self.table = model, table
        self.rows = _governed_rows(rules, table)
        self.steps: dict[Formula, Step] = {}

    def candidates(self, rule: Formula, reference: Reference) -> Array:
        """The rows from which `rule` may read a referenced parameter."""
        if reference.selector:
            return np.flatnonzero(selected(self.table, reference.selector))
        return self.rows[rule]

    def sources(self, rule: Formula, reference: Reference) -> list[Formula]:
        rows = self.candidates(rule, reference)
        owners = [other for other in self.rows if other.name == reference.name]
        return [other for other in owners if np.isin(self.rows[other], rows).any()]

    def in_order(self) -> list[Formula]:
        """The rules, each after those whose values it reads."""
        graph = {
            rule: [s for r in rule.expression.references for s in self.sources(rule, r)]
            if rule.expression
            else []
            for rule in self.rows
        }
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = listing(repr(rule.source) for rule in error.args[1][1:])
            raise InputError(f"These formulas define a value by itself: {circle}.") from None

    def define(self, rule: Formula) -> Defined:
        assert rule.expression
        rows = self.rows[rule]
        inputs: list[tuple[str | None, Array]] = []
        varies_by: list[str] = []
        for reference in rule.expression.references:
            if reference.name not in self.model.names:
                if reference.selector:
                    raise InputError(f"In {rule.source!r}: only a parameter takes a selector.")
                inputs.append((None, self.table[reference.name].to_numpy()[rows, None]))
                varies_by.append(reference.name)
                continue
            columns = [c for s in self.sources(rule, reference) for c in self.steps[s].varies_by]
            columns += [c for r in self.rows if r.name == reference.name for c, _ in r.selector]
            columns = [c for c in columns if c not in dict(reference.selector)]
            inputs.append((reference.name, self.counterparts(rule, reference, columns)))
            varies_by += columns
        varies_by = [c for c in dict.fromkeys(varies_by) if c not in dict(rule.selector)]
        return Defined(rule, rows, varies_by, inputs)

    def counterparts(self, rule: Formula, reference: Reference, columns: list[str]) -> Array:
        """For each of a rule's rows, a selected row that agrees with it on `columns`."""
        index, first = group(self.table, columns)
        candidates = self.candidates(rule, reference)
        lookup = np.full(first.size, -1)
        lookup[index[candidates]] = candidates
        found = lookup[index[self.rows[rule]]]
        if (found < 0).any():
            raise InputError(
                f"{rule.source!r} refers to a value of {reference.name} in a cell without trials."
            )
        return found


def bind(
    model: Model, rules: list[Formula], table: pd.DataFrame, weights: Array
) -> tuple[list[Step], list[tuple[Free, int]]]:
    """The steps for the rows of `table`, each after those that it reads, and reference rows."""
    binder, used = _Binder(model, rules, table), 0
    for rule in binder.in_order():
        if rule.expression:
            binder.steps[rule] = binder.define(rule)
            continue
        rows, varies_by = binder.rows[rule], [v.name for v in rule.variables]
        shifted = {name: table[name] - x for name, x in rule.origins if name in varies_by}
        coding = code(rule.terms, table.iloc[rows].assign(**shifted), weights[rows])
        binder.steps[rule] = Free(rule, rows, varies_by, coding, model.priors[rule.name].link)
    steps, references = pin(model, list(binder.steps.values()), table)
    for i, step in enumerate(steps):
        if isinstance(step, Free):
            steps[i] = replace(step, place=slice(used, used := used + len(step.coding.names)))
    return steps, references
