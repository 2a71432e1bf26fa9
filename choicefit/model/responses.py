"""Response labels as numbers, and RTs as seconds."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.model.columns import levels_of, rows_of
from choicefit.model.expressions import quoted
from choicefit.model.labels import key, matches, text
from choicefit.simulators.trials import NO_RESPONSE

_RIGHT = {"1", "correct", "right", "corr", "yes"}
WRONG = {"0", "-1", "incorrect", "wrong", "error", "err", "no"}
# A label this rare is more likely a stray key than a response with its own accumulator.
_RARE = 0.02
# Ratings that span more of their smallest step than this include a stray code, such as 99.
_WIDEST_SCALE = 22
# An outer rating that is this rare beside the next one is more likely a slip.
_STRAY = 0.01
# What labs write for no response, where responses are numbers.
_CODES = re.compile(r"-?9{1,4}")


def _check_ends(found: list[Any], places: Array, suspect: Callable[[Any], Any]) -> None:
    """Refuse a ``suspect`` number that stands apart from evenly spaced others, as 9 from 1 to 6."""
    steps = np.diff(places)
    for label, gap, others in ((found[-1], steps[-1], steps[:-1]), (found[0], steps[0], steps[1:])):
        step, symmetric = others.min(), np.allclose(steps, steps[::-1])
        apart = gap >= step * (2 if step == 1 else 3) and gap > others.max() and not symmetric
        if apart and suspect(label):
            raise stray_code(label, f"is apart from the rest of {listing(map(text, found))}")


def stray_code(label: Any, why: str) -> InputError:
    return InputError(
        f"The response {text(label)} {why}. If it means that no response was given, pass "
        f"missing={text(label)!r} (--missing). If not, list all responses in order with "
        "responses=[...] (--responses)."
    )


def infer_responses(given: pd.Series, counts: range, accuracy_coded: bool) -> list[Any]:
    """The most frequent labels, as many as ``counts`` allows: sorted, or wrong before right."""
    shares = given.value_counts(normalize=True)
    count = 2 if accuracy_coded else int(np.clip((shares >= _RARE).sum(), counts[0], counts[-1]))
    usual = sorted(shares.index, key=lambda x: count == 2 and bool(_CODES.fullmatch(text(x))))
    found = levels_of(given[given.isin(usual[:count])])
    if len(found) > 2 and not any(isinstance(label, str) for label in found):
        _check_ends(found, np.array(found, float), lambda label: _CODES.fullmatch(text(label)))
    if accuracy_coded and len(found) == 1:  # as when nobody made an error
        pair = ("wrong", "right") if isinstance(found[0], str) else (0, 1)
        found.append(pair[key(found[0]) not in _RIGHT])
    if len(found) < count:
        raise InputError(
            f"The data have only the response {listing(map(text, found))}. Name all {count} in "
            "order with responses=[...] (--responses on the command line)."
        )
    if accuracy_coded:
        found.sort(key=lambda label: key(label) in _RIGHT)
        if key(found[0]) not in WRONG or key(found[-1]) not in _RIGHT:
            raise InputError(
                f"Cannot tell which of {listing(map(text, found))} is correct. Name them with "
                "responses=[wrong, right] (--responses on the command line)."
            )
    return found


def infer_scale(given: pd.Series, counts: range) -> list[Any]:
    """Every label, in order, where sorting can show that order."""
    found = levels_of(given)
    advice = "List them from lowest to highest with responses=[...] (--responses)."
    if len(found) not in counts:
        raise InputError(
            f"A scale has {counts[0]} to {counts[-1]} ratings, and the data have {len(found)}: "
            f"{listing(map(text, found))}. {advice} Name codes for no response with missing=."
        )
    if len(found) == 2:
        return found
    # Labels such as "r1" or "1 sure new" are ordered by their numbers.
    numbers = [
        [label] if not isinstance(label, str) else re.findall(r"(?:^-)?\d+", label)
        for label in found
    ]
    places = np.array([float(number[0]) for number in numbers if len(number) == 1])
    if np.unique(places).size < len(found):
        raise InputError(f"Cannot tell the order of {listing(map(text, found))}. {advice}")
    if np.ptp(places) > _WIDEST_SCALE * np.diff(np.sort(places)).min():
        raise InputError(
            f"The ratings {listing(map(text, found))} are unevenly spaced. If one means that no "
            f"response was given, name it with missing= (--missing). Otherwise: {advice}"
        )
    found = [found[i] for i in np.argsort(places)]
    _check_ends(found, np.sort(places), lambda label: True)
    used = given.value_counts()
    for end, inner in (found[:2], found[:-3:-1]):
        if used[end] < _STRAY * used[inner] and used[end] < _STRAY**1.5 * used.sum():
            raise stray_code(end, f"has only {used[end]} of {used.sum()} trials")
    return found


def infer_confidence(given: pd.Series, most: int) -> list[Any]:
    """The levels of confidence, from least sure to surest."""
    found = levels_of(given)
    advice = (
        "List them from least sure to surest with confidence_levels=[...] (--confidence-levels)."
    )
    if len(found) > most or any(isinstance(level, str) for level in found):
        raise InputError(
            f"Confidence must have up to {most} levels, as numbers that rise with it, but has "
            f"{listing(map(text, found))}. Name codes for no response with missing= (--missing). "
            + ("Group the levels into fewer." if len(found) > most else advice)
        )
    try:
        return infer_scale(given, range(2, most + 1))
    except InputError as error:
        words = str(error).replace("responses=", "confidence_levels=")
        raise InputError(
            f"In confidence: {words.replace('--responses', '--confidence-levels')}"
        ) from None


def number_responses(given: pd.Series, responses: list[Any], name: str) -> Array:
    """Each label's place in ``responses``; ``NO_RESPONSE`` for an empty cell."""
    codes = np.full(len(given), NO_RESPONSE)
    for i, label in enumerate(responses):
        codes[matches(given.to_numpy(), [label])] = i
    surplus = given[(codes == NO_RESPONSE) & given.notna().to_numpy()]
    if len(surplus):
        extra = levels_of(surplus)
        found = [
            f"{text(label)!r} in {len(rows)} trial{'s' * (len(rows) > 1)} ({rows_of(rows)})"
            for label in extra[:5]
            for rows in [surplus[surplus == label]]
        ]
        keep = " and ".join(f"{quoted(name)} != {text(label)!r}" for label in extra[:5])
        raise InputError(
            f"The model's responses are {listing(map(text, responses))}, but column {name!r} also "
            f"has {'; '.join(found)}{' and more' * (len(extra) > 5)}. To leave those trials out, "
            f'pass where="{keep}" (--where on the command line). If they mean that no response '
            f"was given, pass missing={[text(label) for label in extra[:5]]} (--missing)."
        )
    return codes
