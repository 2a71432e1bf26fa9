"""Parameter values as users give them, matched to the free values of a design."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError, listing, unknown
from choicefit.families.family import Family
from choicefit.families.parameter import ACCUMULATOR, CRITERION
from choicefit.model.binding import selected
from choicefit.model.design import Design
from choicefit.model.labels import key, pairs_of, text
from choicefit.model.outputs import Label

Givens = dict[Label, float]


def _pairs(label: Label) -> set[tuple[str, str]]:
    parts = pairs_of(label.condition).items()
    return {(key(column.strip(" `")), key(level.strip(" ='\""))) for column, level in parts}


def label_from(name: Any) -> Label:
    """
    >>> label_from("v[stimulus=old]")
    Label(parameter='v', condition='stimulus=old')
    """
    parts = re.fullmatch(r"(.*?)(?:\[(.*)\])?", str(name).strip(), re.DOTALL)
    assert parts
    return Label(parts[1].strip(), parts[2] or "")


def response_count(family: Family, values: Mapping[Any, Any]) -> int | None:
    """The number of responses that any list of elements implies."""
    sizes = {p.name: p.size(2) for p in family.parameters if p.elements}
    found = [
        len(value) - sizes[label_from(name).parameter] + 2
        for name, value in values.items()
        if label_from(name).parameter in sizes and np.ndim(value) == 1
    ]
    return max(found, default=None)


def flatten(family: Family, responses: list[Any], values: Mapping[Any, Any]) -> Givens:
    """One number for each label. A list stands for a parameter's accumulators or criteria."""
    kinds = {p.name: p.elements for p in family.parameters}
    givens: Givens = {}
    elements = {ACCUMULATOR: list(map(text, responses)), CRITERION: range(1, len(responses))}
    for name, value in values.items():
        label, kind = label_from(name), kinds.get(label_from(name).parameter)
        each = {label: value}
        if kind and np.ndim(value) == 1 and len(value) == len(elements[kind]):
            conditions = [f"{label.condition}, {kind}={x}".strip(", ") for x in elements[kind]]
            labels = [label._replace(condition=condition) for condition in conditions]
            each = dict(zip(labels if len(labels) > 1 else [label], value, strict=True))
        if not all(isinstance(x, Real) and math.isfinite(x) for x in each.values()):
            raise InputError(
                f"{name} must be a number, or a list with one for each accumulator or criterion, "
                f"not {value!r}. Name a condition as in 'v[stimulus=old]'."
            )
        givens |= each
    return givens


def _best_match(label: Label, givens: Givens) -> Label | None:
    """The given label that covers this one most narrowly. A slope is covered only by name."""
    own = _pairs(label)
    slopes = {pair for pair in own if pair[0].startswith("linear(")}
    options = [g for g in givens if g.parameter == label.parameter and slopes <= _pairs(g) <= own]
    best = max(options, key=lambda option: len(_pairs(option)), default=None)
    if best and (rivals := [x for x in options if not _pairs(x) <= _pairs(best)]):
        raise InputError(f"{best} and {rivals[0]} both apply to {label}. Give its value too.")
    return best


def _check_unused(design: Design, coefficients: Array, label: Label, value: float) -> None:
    """A value that sets nothing must at least agree with what the model makes of it."""
    if label.parameter not in design.wiring.names:
        raise unknown("parameter", label.parameter, design.wiring.names)
    names = {key(column): column for column in design.table}
    selector = tuple((names.get(column, column), level) for column, level in _pairs(label))
    rows = all(c in design.table for c, _ in selector) and selected(design.table, selector)
    actual = design.wiring.named(coefficients)[label.parameter][rows]
    if not actual.size or not np.allclose(actual, value, 1e-3, 1e-6):
        free = listing(output.label for output in design.outputs.free)
        raise InputError(
            f"{label} = {value:g} is no value of this model, whose free ones are {free}."
        )


def coefficients_for(design: Design, givens: Givens, strict: bool = True) -> Array:
    """The coefficients (dimension, 1) that have these values. ``strict`` checks any surplus."""
    defaults = {Label(p.name, ""): p.unnamed for p in design.family.parameters}
    free = design.outputs.free
    sources = [_best_match(output.label, givens) for output in free]
    values = [
        givens[source] if source else defaults.get(Label(o.label.parameter, ""))
        for o, source in zip(free, sources, strict=True)
    ]
    named = {label.parameter for label in givens}
    lacking = [
        o.label
        for o, source, value in zip(free, sources, values, strict=True)
        if value is None or (not source and o.label.parameter in named)
    ]
    if lacking:
        raise InputError(f"No value is given for {listing(lacking)}. Given: {listing(givens)}.")
    wanted, labels = np.array([values], dtype=float), [output.label for output in free]
    for output, value in zip(free, wanted[0], strict=True):
        if not output.link.low <= value <= output.link.high:
            limits = f"{output.link.low:g} to {output.link.high:g}"
            raise InputError(f"{output.label} = {value:g} is outside its range, {limits}.")
    coefficients = design.outputs.coefficients(labels, wanted)
    is_free = np.array([output.weights is not None for output in design.outputs.each])
    wrong = ~np.isclose(design.outputs.values(coefficients)[0, is_free], wanted[0], 1e-3, 1e-6)
    if wrong.any() and strict:
        names = listing(label for label, bad in zip(labels, wrong, strict=True) if bad)
        raise InputError(f"The formula is additive on the link scale, and these are not: {names}.")
    for label in (label for label in givens if strict and label not in sources):
        _check_unused(design, coefficients, label, givens[label])
    return coefficients
