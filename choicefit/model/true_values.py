"""True values for a simulation, given or drawn from the priors, and the trials they make."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.data.labels import key, pairs_of, text
from choicefit.errors import InputError, listing, unknown
from choicefit.families.family import Family
from choicefit.families.parameter import ACCUMULATOR, CRITERION
from choicefit.likelihoods.likelihood import Window
from choicefit.model.binding import selected
from choicefit.model.design import Design
from choicefit.model.outputs import Label
from choicefit.simulators.streams import key_from
from choicefit.simulators.trials import NO_RESPONSE

TrueValues = dict[Label, float]

_TRIES, _PROBES, _SLOWEST = 10_000, 9, 10.0
# How often a trial outside the window is drawn again.
_REDRAWS = 400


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


def flatten(family: Family, responses: list[Any], values: Mapping[Any, Any]) -> TrueValues:
    """One number for each label. A list stands for a parameter's accumulators or criteria."""
    kinds = {p.name: p.elements for p in family.parameters}
    truths: TrueValues = {}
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
        truths |= each
    return truths


def _best_match(label: Label, truths: TrueValues) -> Label | None:
    """The given label that covers this one most narrowly. A slope is covered only by name."""
    pairs = _pairs(label)
    slopes = {pair for pair in pairs if pair[0].startswith("linear(")}
    options = [g for g in truths if g.parameter == label.parameter and slopes <= _pairs(g) <= pairs]
    best = max(options, key=lambda option: len(_pairs(option)), default=None)
    if best and (competing := [x for x in options if not _pairs(x) <= _pairs(best)]):
        raise InputError(f"{best} and {competing[0]} both apply to {label}. Give its value too.")
    return best


def _check_unused(design: Design, coefficients: Array, label: Label, value: float) -> None:
    """A value that sets nothing must at least agree with what the model makes of it."""
    if label.parameter not in design.parameter_map.names:
        raise unknown("parameter", label.parameter, design.parameter_map.names)
    names = {key(column): column for column in design.table}
    selector = tuple((names.get(column, column), level) for column, level in _pairs(label))
    rows = all(c in design.table for c, _ in selector) and selected(design.table, selector)
    actual = design.parameter_map.named(coefficients)[label.parameter][rows]
    if not actual.size or not np.allclose(actual, value, 1e-3, 1e-6):
        free = listing(output.label for output in design.outputs.free)
        raise InputError(
            f"{label} = {value:g} is no value of this model, whose free ones are {free}."
        )


def coefficients_for(design: Design, truths: TrueValues, strict: bool = True) -> Array:
    """The coefficients (dimension, 1) that have these values. `strict` checks any surplus."""
    defaults = {Label(p.name, ""): p.unnamed for p in design.family.parameters}
    free = design.outputs.free
    sources = [_best_match(output.label, truths) for output in free]
    values = [
        truths[source] if source else defaults.get(Label(o.label.parameter, ""))
        for o, source in zip(free, sources, strict=True)
    ]
    named = {label.parameter for label in truths}
    lacking = [
        o.label
        for o, source, value in zip(free, sources, values, strict=True)
        if value is None or (not source and o.label.parameter in named)
    ]
    if lacking:
        raise InputError(f"No value is given for {listing(lacking)}. Given: {listing(truths)}.")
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
    for label in (label for label in truths if strict and label not in sources):
        _check_unused(design, coefficients, label, truths[label])
    return coefficients


def _in_time(family: Family, truth: Array) -> bool:
    rows = np.arange(len(truth)).repeat(_PROBES)
    rt = family.simulator.trials(truth, rows, family.responses, key_from(0))[1]
    return bool(np.median(rt.reshape(-1, _PROBES), axis=1).max() < _SLOWEST)


def draw_scores(design: Design, rng: np.random.Generator, spread: float = 1.0) -> Array:
    """Scores (1, dimension) from the priors, scaled by `spread`, that keep to the constraints.

    Values at which the usual response would take implausibly long are redrawn.
    """
    for _ in range(_TRIES):
        truth = design.values(scores := rng.normal(0, spread, (1, design.dimension)))[..., 0]
        if design.family.nearest(truth)[1].all() and _in_time(design.family, truth.T.copy()):
            return scores
    raise InputError("The priors hardly ever give values that keep to the family's constraints.")


def draw_truth(design: Design, rng: np.random.Generator, spread: float = 1.0) -> Array:
    """Parameters (cells, slots) at `draw_scores`."""
    return design.values(draw_scores(design, rng, spread))[..., 0].T.copy()


def draw_trials(
    family: Family, values: Array, cell: Array, window: Window, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Responses and RTs (draws, trials), for parameters (slots, cells, draws) and trials' cells.

    As in data, trials outside the window are absent, and those past its deadline have no response.
    Nor have those with a withheld response.
    """
    slots, cells, draws = values.shape
    rows = (np.arange(draws)[:, None] * cells + cell).ravel()
    p = np.ascontiguousarray(values.T.reshape(-1, slots))
    response, rt = family.simulator.trials(p, rows, family.responses, key_from(rng))

    def censored(response: Array, rt: Array) -> Array:
        return np.asarray(((rt > window.deadline) | (response == window.withheld)) & window.censors)

    def dropped(response: Array, rt: Array) -> Array:
        at = np.flatnonzero((rt < window.low) | (rt > window.high))
        return np.asarray(at[~censored(response[at], rt[at])])

    outside = dropped(response, rt)
    for _ in range(_REDRAWS):
        if not outside.size:
            late = censored(response, rt)
            response[late], rt[late] = NO_RESPONSE, np.nan
            return response.reshape(draws, -1), rt.reshape(draws, -1)
        again = family.simulator.trials(p, rows[outside], family.responses, key_from(rng))
        response[outside], rt[outside] = again
        outside = outside[dropped(*again)]
    raise InputError("These parameters hardly ever give an RT inside rt_range.")
