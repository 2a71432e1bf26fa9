"""Checks that a meaning which was taken from the order of labels is one that the data bear out.

Each is skipped where the user has stated that meaning.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.model.coding import group
from choicefit.model.counts import count_columns
from choicefit.model.formulas import Formula
from choicefit.model.labels import key, text
from choicefit.model.model import Model
from choicefit.model.options import Options
from choicefit.model.responses import stray_code

# In standard errors: the data surely contradict the meaning.
SURELY = 3.0
# The same, where that meaning was doubtful to begin with.
_LIKELY = 1.7
_RESAMPLES = 200
_OF_ERRORS = re.compile(r"(?<![a-z])(is)?(err|errors?|incorrect|wrong)(?![a-z])")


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
    by_rating, doubts = pd.Series(strength).groupby(response).agg(["mean", "size"]), []
    for end, inner in ((0, 1), (len(responses) - 1, len(responses) - 2)):
        if not {end, inner} <= {*by_rating.index}:
            continue
        # A rating at the wrong end can make the rest of the scale seem reversed.
        outward = (end - inner) * (
            -1 if _falls(*(x[response != end] for x in (response, strength))) else 1
        )
        (own, other), sizes = by_rating.loc[[end, inner]].to_numpy().T * [[outward], [1]]
        errors = strength.std() / np.sqrt(sizes)
        if other > 0 and own < -SURELY * errors[0]:
            raise InputError(
                f"The rating {text(responses[end])} goes with other stimuli than its neighbour "
                f"{text(responses[inner])} does. List the ratings in their real order with "
                "responses=[...] (--responses)."
            )
        # An odd number of ratings from 0 is more often an even number and a code.
        bar = _LIKELY if key(responses[end]) == "0" and len(responses) % 2 else SURELY
        if other > 0 and own < other / 3 and other - own > bar * np.hypot(*errors):
            doubts.append(responses[end])
    if doubts:
        raise stray_code(doubts[0], "is given to all stimuli alike, unlike a sure rating")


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
    again = np.array([rng.dirichlet(own, _RESAMPLES) for own in counts])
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
