"""Binding a model's formulas to the cells that one person has."""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.model.coding import code, group
from choicefit.model.expressions import Reference, Selector
from choicefit.model.formulas import Formula
from choicefit.model.labels import key, matches
from choicefit.model.model import Model
from choicefit.model.references import pin
from choicefit.model.steps import Defined, Free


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
    rivals = [(a, b) for a in rules for b in rules if a.name == b.name and a is not b]
    own = dict(masks)
    for wide, narrow in rivals:
        if pairs[wide] < pairs[narrow]:
            own[wide] = own[wide] & ~masks[narrow]
    for a, b in rivals:
        if (own[a] & own[b]).any():
            raise InputError(
                f"{a.source!r} and {b.source!r} both apply to some cells. Add a formula whose "
                "selector names both conditions, to say which value those cells get."
            )
    return {rule: np.flatnonzero(mask) for rule, mask in own.items() if mask.any()}


class _Binder:
    def __init__(self, model: Model, rules: list[Formula], table: pd.DataFrame) -> None:
        self.model, self.table = model, table
        self.rows = _governed_rows(rules, table)
        self.steps: dict[Formula, Free | Defined] = {}

    def candidates(self, rule: Formula, reference: Reference) -> Array:
        """The rows from which ``rule`` may read a referenced parameter."""
        if reference.selector:
            return np.flatnonzero(selected(self.table, reference.selector))
        return self.rows[rule]

    def sources(self, rule: Formula, reference: Reference) -> list[Formula]:
        rows = self.candidates(rule, reference)
        owners = [other for other in self.rows if other.name == reference.name]
        return [other for other in owners if np.isin(self.rows[other], rows).any()]

    def in_order(self) -> list[Formula]:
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
        """For each of a rule's rows, a selected row that agrees with it on ``columns``."""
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
) -> tuple[list[Free | Defined], list[tuple[Free, int]]]:
    """The steps for the rows of ``table``, each after those that it reads, and reference rows."""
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
