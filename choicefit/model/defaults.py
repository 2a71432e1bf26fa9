"""The rules that a model follows where its formulas are silent."""

from dataclasses import replace
from typing import Any

import pandas as pd

from choicefit.errors import InputError
from choicefit.families.family import Parameter
from choicefit.model.coding import group
from choicefit.model.formulas import Formula, Variable, parse
from choicefit.model.labels import text

ACCUMULATOR, MATCH = "accumulator", "match"
DRIFT, DRIFT_SD, DRIFT_SUM = "v", "sv", "drift_sum"


def general(name: str, parameter: Parameter | None, stimulus: str | None, free: bool) -> Formula:
    """The formula for a parameter that has none. ``free`` overrides the family's fixed value."""
    if parameter and parameter.fixed is not None and not free:
        return parse(f"{name} = {parameter.fixed:g}")
    if parameter and parameter.by_stimulus and stimulus:
        return Formula(f"{name} ~ {stimulus}", name, terms=((), (Variable(stimulus, "C"),)))
    return Formula(f"{name} ~ 1", name, terms=((),))


def unbiased(parameter: Parameter, own: list[Formula]) -> Formula:
    """The formula for a bias parameter when responses are coded as wrong or right."""
    rule = f"{parameter.name} = {parameter.unbiased:g}"
    for f in own:
        constant = f.expression and not f.expression.references and f.expression.evaluate([])
        if constant != parameter.unbiased:
            raise InputError(f"accuracy_coded means {rule}, which {f.source!r} contradicts.")
    return parse(rule)


def _names_accumulators(formula: Formula) -> bool:
    named = {v.name for v in formula.variables} | dict(formula.selector).keys()
    return bool(named & {ACCUMULATOR, MATCH})


def crossed(formula: Formula) -> Formula:
    """The formula with separate values for each accumulator, unless it says how they differ."""
    if formula.expression or _names_accumulators(formula):
        return formula
    terms = tuple((*term, Variable(ACCUMULATOR, "C")) for term in formula.terms)
    return replace(formula, source=f"{formula.source}, for each accumulator", terms=terms)


def unidimensional(own: list[Formula], total: float | str, responses: list[Any]) -> list[Formula]:
    """The drift's formulas for response 1 alone, and the rest of ``total`` for response 0."""
    for formula in own:
        if _names_accumulators(formula):
            raise InputError(f"drift_sum sets how the drifts differ, unlike {formula.source!r}.")
    if len(responses) != 2:
        raise InputError(f"drift_sum needs two responses, and there are {len(responses)}.")
    first, second = (f"{DRIFT}[{ACCUMULATOR}={text(label)!r}]" for label in responses)
    rest = parse(f"{first} = {DRIFT_SUM if total == 'free' else total} - {second}")
    pair = (ACCUMULATOR, text(responses[1]))
    return [*(replace(f, selector=(pair, *f.selector)) for f in own), rest]


def anchor(
    parameter: Parameter, rules: list[Formula], factors: pd.DataFrame, responses: list[Any]
) -> list[Formula]:
    """A rule that holds a parameter's first level at its usual value, if no rule holds any."""
    own = [rule for rule in rules if rule.name == parameter.name]
    variables = next(rule for rule in own if not rule.selector).variables
    if (
        not variables
        or any(r.expression for r in own)
        or any(v.kind == "linear" for v in variables)
    ):
        return []
    columns = [v.name for v in variables if v.name in factors]
    first = {ACCUMULATOR: responses[0], MATCH: False}
    first |= {column: factors[column].iloc[group(factors, columns)[1][0]] for column in columns}
    selector = tuple((v.name, text(first[v.name])) for v in variables)
    source = f"{parameter.name}[{', '.join(map('='.join, selector))}] = {parameter.fixed:g}"
    return [
        replace(parse(f"{parameter.name} = {parameter.fixed:g}"), source=source, selector=selector)
    ]
