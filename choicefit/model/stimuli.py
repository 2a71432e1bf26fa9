"""Which stimuli are lures, and whether the data bear out meanings that were taken from sorting.

A check is skipped where the user has stated that meaning.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from choicefit.compiled import Array
from choicefit.data.columns import levels_of
from choicefit.data.labels import key, matches, text
from choicefit.data.options import Options, count_columns
from choicefit.data.responses import stray_code
from choicefit.errors import InputError, listing
from choicefit.model import defaults
from choicefit.model.coding import group
from choicefit.model.formulas import Formula
from choicefit.model.model import Model

# In standard errors: the data surely contradict the meaning.
SURELY = 3.0
# The same, where that meaning was doubtful to begin with.
_LIKELY = 1.7
_RESAMPLES = 200
_OF_ERRORS = re.compile(r"(?<![a-z])(is)?(err|errors?|incorrect|wrong)(?![a-z])")

_LURE = re.compile(
    r"new|novel|lure|foil|noise|distract[eo]r|(un|non|not)(studied|seen|target)|absent"
    r"|rearranged|recombined|neu"
)
_TARGET = re.compile(r"old|target|studied|seen|signal|present|intact|alt")


def _check_accuracy(response: Array, responses: list[Any], name: str) -> None:
    wrong, right = map(text, responses)
    below = (0.5 - response.mean()) * 2 * np.sqrt(response.size) > SURELY
    if key(right) == "1" and (below or _OF_ERRORS.search(key(name))):
        raise InputError(
            f"With {right} as correct in column {name!r}, {1 - response.mean():.0%} of the "
            f"responses are wrong. If {right} marks an error, give the model "
            f"responses=[{right!r}, {wrong!r}] (--responses {right},{wrong}). If it is correct, "
            "list them the other way round."
        )


def _strengths(model: Model, rules: list[Formula], factors: pd.DataFrame, response: Array) -> Array:
    """For each trial, how far its stimulus's mean rating lies from the average."""
    strength = [p.name for p in model.family.parameters if p.by_stimulus]
    names = model.columns([rule for rule in rules if rule.name in strength])
    cell = group(factors, [x for x in names if factors[x].nunique() ** 2 < len(factors)])[0]
    return np.asarray((np.bincount(cell, response) / np.bincount(cell))[cell] - response.mean())


def _falls(x: Array, y: Array) -> bool:
    """Whether the correlation is surely negative."""
    return bool(np.mean((x - x.mean()) * y) < -SURELY * x.std() * y.std() / x.size**0.5 - 1e-12)


def _check_ends(strength: Array, response: Array, responses: list[Any]) -> None:
    """The last rating should go with the most extreme stimuli. A code goes with all alike."""
    by_rating, suspects = pd.Series(strength).groupby(response).agg(["mean", "size"]), []
    for end, inner in ((0, 1), (len(responses) - 1, len(responses) - 2)):
        if not {end, inner} <= {*by_rating.index}:
            continue
        # A rating at the wrong end can make the rest of the scale seem reversed.
        falls = _falls(response[response != end], strength[response != end])
        outward = inner - end if falls else end - inner
        (outer, other), sizes = by_rating.loc[[end, inner]].to_numpy().T * [[outward], [1]]
        errors = strength.std() / np.sqrt(sizes)
        if other > 0 and outer < -SURELY * errors[0]:
            raise InputError(
                f"The rating {text(responses[end])} goes with other stimuli than its neighbour "
                f"{text(responses[inner])} does. List the ratings in their real order with "
                "responses=[...] (--responses)."
            )
        # An odd number of ratings from 0 is more often an even number and a code.
        bar = _LIKELY if key(responses[end]) == "0" and len(responses) % 2 else SURELY
        if other > 0 and outer < other / 3 and other - outer > bar * np.hypot(*errors):
            suspects.append(responses[end])
    if suspects:
        raise stray_code(suspects[0], "is given to all stimuli alike, unlike a sure rating")


def _check_confidence(strength: Array, response: Array, responses: list[Any]) -> None:
    """Surer responses should agree more with the stimulus."""
    half = len(responses) // 2
    side = np.where(response >= half, 1, -1)
    sure, agreement = np.abs(response - (half - 0.5)), side * strength
    if _falls(sure, agreement):
        levels = [label.rpartition(" ")[2] for label in responses[half:]][::-1]
        raise InputError(
            f"Responses are less accurate at higher confidence. If {levels[-1]} is the surest, "
            f"pass confidence_levels=[{', '.join(levels)}] (--confidence-levels "
            f"{','.join(levels)}). If not, list them the other way round."
        )


def lures_vary_more(is_lure: Array, response: Array) -> bool:
    """Whether the zROC's slope is clearly over 1, as when both stimuli and scale are reversed."""
    kinds, rng = int(response.max()) + 1, np.random.default_rng(0)
    counts = [np.bincount(response[side], minlength=kinds) + 0.5 for side in (is_lure, ~is_lure)]
    again = np.array([rng.dirichlet(row, _RESAMPLES) for row in counts])
    z = special.ndtri(again.cumsum(axis=2)[..., :-1].clip(1e-9, 1 - 1e-9))
    slopes = np.log(z[1].std(axis=1) / z[0].std(axis=1)) if kinds > 2 else np.zeros(1)
    return bool(slopes.mean() > _LIKELY * slopes.std())


def check(
    model: Model,
    rules: list[Formula],
    factors: pd.DataFrame,
    response: Array,
    responses: list[Any],
    options: Options,
) -> None:
    """Refuse responses whose order, as it was inferred, the data contradict."""
    factors, response = factors[response >= 0], response[response >= 0]
    if options.quantiles or not response.size:
        return
    stated = model.responses or any(len(names) > 1 for names in count_columns(options))
    if options.accuracy_coded and not stated:
        _check_accuracy(response, responses, options.response)
    if options.confidence and not options.confidence_levels:
        choice = (response >= len(responses) // 2).astype(float)
        _check_confidence(_strengths(model, rules, factors, choice), response, responses)
    if model.family.ordinal and not (stated or options.confidence) and len(responses) > 3:
        _check_ends(_strengths(model, rules, factors, response), response, responses)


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
