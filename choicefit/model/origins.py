"""Where a covariate is measured from. An intercept at the year zero would overflow."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.model.formulas import Formula, Term

# In SDs of a covariate: zero is too far away for an intercept, and so is any origin for a person.
_FAR, _TOO_FAR = 10.0, 30.0


def _parts(term: Term, without: str = "") -> tuple[set[str], set[str]]:
    """Its covariates and its factors."""
    covariates = {v.name for v in term if v.kind == "linear"}
    return covariates - {without}, {v.name for v in term} - covariates


def _may_shift(rule: Formula, name: str) -> bool:
    """Whether the formula's other terms make up for a shift, so that the model stays the same."""
    reduced = [_parts(term, name) for term in rule.terms if name in _parts(term)[0]]
    return bool(reduced) and all(
        any(covariates == own[0] and factors <= own[1] for own in map(_parts, rule.terms))
        for covariates, factors in reduced
    )


def _origin(x: Array) -> float:
    """A round number near the mean, if zero is far away."""
    if not 0 < _FAR * x.std() < abs(x.mean()):
        return 0.0
    return round(float(x.mean()), -round(math.log10(x.std())))


def _check_people(name: str, x: Array, person: Array) -> None:
    own = pd.Series(x).groupby(person).agg(["mean", "std"])
    for who in own.index[(own["std"] > 0) & (own["mean"].abs() > _TOO_FAR * own["std"])]:
        raise InputError(
            f"{name} differs far more between participants than within participant {who}, whose "
            f"intercept could not be estimated. Subtract each participant's mean from {name}."
        )


def with_origins(
    rules: list[Formula], factors: pd.DataFrame, person: Array, given: dict[str, float] | None
) -> list[Formula]:
    """The rules with the origins of their covariates: those ``given``, or else the data's."""
    origins = {}
    for name in (x for x in factors if any(_may_shift(rule, x) for rule in rules)):
        x = factors[name].to_numpy(float)
        origins[name] = _origin(x) if given is None else given.get(name, 0.0)
        if given is None and np.ptp(x):
            _check_people(name, x - origins[name], person)
    return [
        replace(rule, origins=own) if own else rule
        for rule in rules
        for own in [tuple((x, at) for x, at in origins.items() if at and _may_shift(rule, x))]
    ]
