"""Response labels as numbers, and RTs as seconds."""

import re
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing, unknown
from choicefit.model.columns import levels_of, rows_of
from choicefit.model.labels import key, matches, text
from choicefit.simulators.trials import NO_RESPONSE

_RIGHT = {"1", "correct", "right", "corr", "yes"}
_WRONG = {"0", "-1", "incorrect", "wrong", "error", "err", "no"}
# A label this rare is more likely a stray key than a response with its own accumulator.
_RARE = 0.02
# Ratings that span more of their smallest step than this include a stray code, such as 99.
_WIDEST_SCALE = 11
_PER_SECOND = {"s": 1.0, "ms": 1000.0}
# A median RT up to the first is in seconds, and from the second in milliseconds.
_SECONDS, _MILLISECONDS = 20, 100


def infer_responses(given: pd.Series, counts: range, accuracy_coded: bool) -> list[Any]:
    """The most frequent labels, as many as ``counts`` allows: sorted, or wrong before right."""
    shares = given.value_counts(normalize=True)
    count = 2 if accuracy_coded else int(np.clip((shares >= _RARE).sum(), counts[0], counts[-1]))
    found = levels_of(given[given.isin(shares.index[:count])])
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
        if key(found[0]) not in _WRONG or key(found[-1]) not in _RIGHT:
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
    return [found[i] for i in np.argsort(places)]


def infer_confidence(given: pd.Series, most: int) -> list[Any]:
    """The levels of confidence, from least sure to surest."""
    found = levels_of(given)
    if len(found) > most or any(isinstance(level, str) for level in found):
        raise InputError(
            f"Confidence must have up to {most} levels, as numbers that rise with it, but has "
            f"{listing(map(text, found))}. Recode it, or leave stray codes out with where."
        )
    return infer_scale(given, range(2, most + 1))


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
        column = name if name.isidentifier() else f"`{name}`"
        keep = " and ".join(f"{column} != {text(label)!r}" for label in extra[:5])
        raise InputError(
            f"The model's responses are {listing(map(text, responses))}, but column {name!r} also "
            f"has {'; '.join(found)}{' and more' * (len(extra) > 5)}. To leave those trials out, "
            f'pass where="{keep}" (--where on the command line). If they mean that no response '
            f"was given, pass missing={[text(label) for label in extra[:5]]} (--missing)."
        )
    return codes


def rt_scale(rt: pd.Series, person: Array, unit: str | None) -> tuple[float, str]:
    """How many of the column's units make a second, and a sentence that says so."""
    if unit is not None:
        if unit not in _PER_SECOND:
            raise unknown("rt_unit", unit, _PER_SECOND)
        return _PER_SECOND[unit], f"RTs are read in {unit}, as asked."
    median, medians = rt.median(), rt.groupby(person).median()
    if medians.min() <= _SECONDS / 4 and medians.max() >= _MILLISECONDS:
        raise InputError(
            f"RTs seem to be in mixed units: participant {medians.idxmin()} has a median of "
            f"{medians.min():g} and participant {medians.idxmax()} of {medians.max():g}. Convert "
            "them to one unit, or state it with rt_unit (--rt-unit)."
        )
    if _SECONDS < median < _MILLISECONDS:
        raise InputError(
            f"The median RT is {median:g}, which could be seconds or milliseconds. Say which with "
            "rt_unit='s' or rt_unit='ms' (--rt-unit on the command line)."
        )
    unit, word = ("s", "seconds") if median <= _SECONDS else ("ms", "milliseconds")
    return _PER_SECOND[unit], f"RTs are read as {word} (median {median:g} {unit})."
