"""The rules that a model follows where its formulas are silent."""

from dataclasses import replace
from typing import Any

from choicefit.data.expressions import Selector
from choicefit.data.labels import text
from choicefit.errors import InputError
from choicefit.families.parameter import ACCUMULATOR, CRITERION, MATCH, Parameter
from choicefit.model.formulas import Formula, Variable, parse

DRIFT, DRIFT_SD, DRIFT_SUM = "v", "sv", "drift_sum"


def fixed(name: str, value: float, selector: Selector = ()) -> Formula:
    """The formula that fixes a value. Its selector may have any text."""
    where = f"[{', '.join(map('='.join, selector))}]" if selector else ""
    return replace(
        parse(f"{name} = {value:g}"), source=f"{name}{where} = {value:g}", selector=selector
    )


def general(name: str, parameter: Parameter | None, stimulus: str | None, free: bool) -> Formula:
    """The formula for a parameter that has none. `free` overrides the family's fixed value."""
    if parameter and parameter.fixed is not None and not free:
        return fixed(name, parameter.fixed)
    if parameter and parameter.by_stimulus and stimulus:
        return Formula(f"{name} ~ {stimulus}", name, terms=((), (Variable(stimulus, "C"),)))
    return Formula(f"{name} ~ 1", name, terms=((),))


def unbiased(parameter: Parameter, written: list[Formula]) -> Formula:
    """The formula for a bias parameter when responses are coded as wrong or right."""
    rule = f"{parameter.name} = {parameter.unbiased:g}"
    for f in written:
        if f.constant != parameter.unbiased:
            raise InputError(f"accuracy_coded means {rule}, which {f.source!r} contradicts.")
    return parse(rule)


def _names_elements(formula: Formula) -> bool:
    named = {v.name for v in formula.variables} | dict(formula.selector).keys()
    return bool(named & {ACCUMULATOR, MATCH, CRITERION})


def crossed(formula: Formula, element: str) -> Formula:
    """The formula with separate values for each element, unless it says how they differ."""
    if formula.expression or _names_elements(formula):
        return formula
    terms = tuple((*term, Variable(element, "C")) for term in formula.terms)
    return replace(formula, source=f"{formula.source}, for each {element}", terms=terms)


def unidimensional(
    written: list[Formula], total: float | str, responses: list[Any]
) -> list[Formula]:
    """The drift's formulas for response 1 alone, and the rest of `total` for response 0."""
    for formula in written:
        if _names_elements(formula):
            raise InputError(f"drift_sum sets how the drifts differ, unlike {formula.source!r}.")
    if len(responses) != 2:
        raise InputError(f"drift_sum needs two responses, and there are {len(responses)}.")
    first, second = (f"{DRIFT}[{ACCUMULATOR}={text(label)!r}]" for label in responses)
    rest = parse(f"{first} = {DRIFT_SUM if total == 'free' else total} - {second}")
    pair = (ACCUMULATOR, text(responses[1]))
    return [*(replace(f, selector=(pair, *f.selector)) for f in written), rest]
