"""Which stimuli are lures, for the families that treat lures and targets differently."""

import re
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.model import defaults
from choicefit.model.columns import levels_of
from choicefit.model.formulas import Formula
from choicefit.model.labels import key, matches, text
from choicefit.model.model import Model
from choicefit.model.order import SURELY, lures_vary_more

_LURE = re.compile(
    r"new|novel|lure|foil|noise|distract[eo]r|(un|non|not)(studied|seen|target)|absent"
    r"|rearranged|recombined|neu"
)
_TARGET = re.compile(r"old|target|studied|seen|signal|present|intact|alt")


def stimulus_column(model: Model, rules: list[Formula], given: str | None) -> str | None:
    """The column that tells lures from targets, if the family needs one."""
    parameters = model.family.parameters
    if all(p.for_lures is None for p in parameters):
        return None
    strength = next(p.name for p in parameters if p.by_stimulus)
    columns = [given] if given else model.columns([r for r in rules if r.name == strength])
    if len(columns) != 1:
        raise InputError(
            f"The {model.family.title} treats lures and targets differently. Name the column that "
            "tells them apart with stimulus= (--stimulus on the command line)."
        )
    return columns[0]


def _says(pattern: re.Pattern[str], label: Any) -> bool:
    """Whether a label, or one of its words, has this meaning."""
    words = re.findall(r"[^\W_]+", key(label))
    return any(map(pattern.fullmatch, [*words, "".join(words)]))


def usual_lures(column: pd.Series) -> list[Any]:
    """The labels that are usual for lures, or else all but those that are usual for targets.

    >>> usual_lures(pd.Series(["studied", "not studied", "related lure"]))
    ['not studied', 'related lure']
    >>> usual_lures(pd.Series(["old", "x"])), usual_lures(pd.Series([0, 1], name="is_new"))
    (['x'], [1])
    """
    levels = levels_of(column)
    number = "1" if _says(_LURE, column.name) and not _says(_TARGET, column.name) else "0"
    lures = [level for level in levels if key(level) == number or _says(_LURE, level)]
    others = [level for level in levels if not _says(_TARGET, level)]
    lures = lures or (others if len(others) == 1 else [])
    return lures if len(lures) < len(levels) else []


def _named(model: Model, column: str) -> list[str]:
    """The labels that a selector gives a lure's value."""
    named = [
        label
        for p in model.family.parameters
        for rule in model.formulas
        if rule.name == p.name and p.marks_lures(rule.constant)
        for name, label in rule.selector
        if key(name) == key(column)
    ]
    return list(dict.fromkeys(named))


def lure_labels(model: Model, column: str, factors: pd.DataFrame) -> list[str]:
    """Those that the formulas name, or else those with a usual label, or else the first."""
    levels = levels_of(factors[column])
    return _named(model, column) or [
        text(level) for level in usual_lures(factors[column]) or levels[:1]
    ]


def lure_rules(model: Model, column: str, labels: list[str]) -> list[Formula]:
    """The rules that give lures their values, except those that the user wrote."""
    written = {(r.name, *(tuple(map(key, pair)) for pair in r.selector)) for r in model.formulas}
    return [
        defaults.fixed(p.name, p.for_lures, ((column, label),))
        for p in model.family.parameters
        for label in labels
        if p.for_lures is not None and (p.name, (key(column), key(label))) not in written
    ]


def are_reversed(is_lure: Array, response: Array) -> bool:
    """Whether the lures surely get the higher responses."""
    lures, targets = (response[side & (response >= 0)] for side in (is_lure, ~is_lure))
    error = response.std() * np.sqrt(1 / lures.size + 1 / targets.size)
    return bool(lures.mean() - targets.mean() > SURELY * error)


def check_direction(model: Model, stimuli: pd.Series, labels: list[str], response: Array) -> None:
    """Refuse data in which the supposed lures get the higher responses."""
    is_lure = matches(stimuli.to_numpy(), labels)
    if is_lure.all():
        raise InputError(f"Every {stimuli.name} is a lure ({listing(labels)}): there is no target.")
    p = next(p for p in model.family.parameters if p.for_lures is not None)
    name_it = (
        f"name the lure with a formula such as '{p.name}[{stimuli.name}=...] = {p.for_lures:g}'"
    )
    order = "list responses= from surest lure to surest target"
    guessed = not (_named(model, str(stimuli.name)) or usual_lures(stimuli))
    if are_reversed(is_lure, response):
        advice = (
            f"If it is not the lure, {name_it}. If it is, {order}" if guessed else f"So {order}"
        )
        raise InputError(
            f"{listing(labels)} was taken as the lure, but gets the higher responses. {advice} "
            "(--responses)."
        )
    given = response >= 0
    if guessed and not model.responses and lures_vary_more(is_lure[given], response[given]):
        raise InputError(
            f"{listing(labels)} was taken as the lure since it comes first, but its ratings vary "
            f"more than the others', as targets' do. So {name_it}, and {order} (--responses)."
        )
