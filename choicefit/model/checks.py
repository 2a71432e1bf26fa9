"""Checks of formulas against everyone's data together, and the origins of covariates."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.columns import has_numbers, levels_of
from choicefit.data.expressions import Selector
from choicefit.data.labels import key, text
from choicefit.data.limits import MOST_CELLS, MOST_PEOPLE, MOST_VALUES
from choicefit.errors import InputError, listing, unknown
from choicefit.model.binding import selected
from choicefit.model.coding import group
from choicefit.model.formulas import Formula, Variable, covariates_in, factors_in
from choicefit.model.model import Model

# A column with this many levels, nearly one for each trial, numbers the trials.
_NUMBERED = 40

# In SDs of a covariate: zero is too far away for an intercept, and so is any origin for a person.
_FAR, _TOO_FAR = 10.0, 30.0


def _check_variable(rule: Formula, variable: Variable, column: pd.Series) -> None:
    name, numeric = variable.name, pd.api.types.is_numeric_dtype(column.dtype)
    if variable.kind == "linear" and not (numeric and np.isfinite(column).all()):
        found = listing(map(text, levels_of(column)[::-1]), 4)
        raise InputError(f"In {rule.source!r}: linear needs numbers, but {name!r} has {found}.")
    if not variable.kind and numeric and column.nunique() > 2:
        raise InputError(
            f"In {rule.source!r}: {name!r} is a number with {column.nunique()} values. Write "
            f"C({name}) for a separate value at each, or linear({name}) for a slope."
        )


def _check_selector(rule: Formula, selector: Selector, factors: pd.DataFrame) -> None:
    selector = tuple(pair for pair in selector if pair[0] in factors)
    for column, label in selector:
        if not selected(factors, ((column, label),)).any():
            error = unknown(column, label, map(text, levels_of(factors[column])))
            raise InputError(f"In {rule.source!r}: {error}")
    if not selected(factors, selector).any():
        raise InputError(f"In {rule.source!r}: no trial has all that the selector names.")


def check_factors(rules: list[Formula], factors: pd.DataFrame) -> None:
    """Refuse an ambiguous or unusable column, and a selector that picks nothing."""
    for rule in rules:
        for variable in rule.variables:
            if variable.name in factors:
                _check_variable(rule, variable, factors[variable.name])
        for selector in rule.selectors:
            _check_selector(rule, selector, factors)


def check_comparisons(rules: list[Formula], labels: Mapping[str, Iterable[Any]]) -> None:
    """Refuse an expression that compares a column with a label that it does not have."""
    for expression in (rule.expression for rule in rules if rule.expression):
        for name in (x.name for x in expression.references if x.name in labels):
            column = pd.Series(labels[name], dtype=object)
            expression.check_labels(name, column, not has_numbers(column))


def check_sizes(rules: list[Formula], factors: pd.DataFrame, person: Array) -> None:
    """Refuse at once what would fail, or take for ever, for one person after another."""
    who, people = pd.factorize(person)
    if len(people) > MOST_PEOPLE:
        raise InputError(
            f"There are {len(people):,} participants, and the limit is {MOST_PEOPLE:,}. Does that "
            "column number the trials?"
        )

    codes = pd.DataFrame({x: pd.factorize(factors[x])[0] for x in factors} | {" who": who})
    codes = codes.iloc[group(codes, list(codes))[1]]
    if np.bincount(codes[" who"]).max() < _NUMBERED:
        return

    def levels(columns: list[str]) -> Array:
        return np.bincount(codes[" who"].to_numpy()[group(codes, [*columns, " who"])[1]])

    for rule in rules:
        for term in rule.terms:
            if names := [name for name in factors_in(term) if name in factors]:
                found = levels(names)
                numbered = found.max() >= _NUMBERED and found.sum() > 0.9 * who.size
                if found.max() > MOST_VALUES or (numbered and len(names) == 1):
                    raise InputError(
                        f"In {rule.source!r}: {' * '.join(names)} has {found.max()} levels for one "
                        f"person. A factor needs several trials at each, and the limit is "
                        f"{MOST_VALUES} free values. If it numbers the trials, use linear(...)."
                    )
    if who.size > MOST_CELLS and (cells := levels(list(factors)).max()) > MOST_CELLS:
        raise InputError(
            f"{listing(factors)} give one person {cells:,} different cells, and the limit is "
            f"{MOST_CELLS:,}. Round any covariate."
        )


def check_elements(model: Model, elements: dict[str, Iterable[Any]], table: pd.DataFrame) -> None:
    """Refuse an element that does not exist, and a name that is also one of the data's columns."""
    for rule in model.formulas:
        for name, label in (pair for selector in rule.selectors for pair in selector):
            if name in elements and key(label) not in map(key, elements[name]):
                error = unknown(name, label, map(text, elements[name]))
                raise InputError(f"In {rule.source!r}: {error}")
        for name in model.columns_of(rule):
            if name in elements and key(name) in map(key, table.columns):
                raise InputError(
                    f"In {rule.source!r}: {name} picks elements of a parameter, but the data also "
                    "have a column of that name. Rename the column."
                )


def _may_shift(rule: Formula, name: str) -> bool:
    """Whether the formula's other terms make up for a shift, so that the model stays the same."""
    terms = [({*covariates_in(term)}, {*factors_in(term)}) for term in rule.terms]
    return name in covariates_in(*rule.terms) and all(
        any(covariates - {name} == others and factors <= more for others, more in terms)
        for covariates, factors in terms
        if name in covariates
    )


def _origin(x: Array) -> float:
    """A round number near the mean, if zero is far away."""
    if not 0 < _FAR * x.std() < abs(x.mean()):
        return 0.0
    return round(float(x.mean()), -round(math.log10(x.std())))


def _check_people(name: str, x: Array, person: Array) -> None:
    people = pd.Series(x).groupby(person).agg(["mean", "std"])
    for who in people.index[
        (people["std"] > 0) & (people["mean"].abs() > _TOO_FAR * people["std"])
    ]:
        raise InputError(
            f"{name} differs far more between participants than within participant {who}, whose "
            f"intercept could not be estimated. Subtract each participant's mean from {name}."
        )


def with_origins(
    rules: list[Formula], factors: pd.DataFrame, person: Array, given: dict[str, float] | None
) -> list[Formula]:
    """The rules with the origins of their covariates: those `given`, or else the data's."""
    origins = {}
    for name in (x for x in factors if any(_may_shift(rule, x) for rule in rules)):
        x = factors[name].to_numpy(float)
        origins[name] = _origin(x) if given is None else given.get(name, 0.0)
        if given is None and np.ptp(x):
            _check_people(name, x - origins[name], person)
    shifts = [tuple((x, at) for x, at in origins.items() if at and _may_shift(r, x)) for r in rules]
    return [replace(r, origins=x) if x else r for r, x in zip(rules, shifts, strict=True)]
