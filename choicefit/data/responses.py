"""Each row's response: how software writes it, the labels' order, and its number."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns
from choicefit.data.columns import levels_of, rows_of
from choicefit.data.expressions import quoted
from choicefit.data.labels import key, matches, text
from choicefit.data.options import Expected, Options, as_list, count_columns
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError, listing
from choicefit.simulators.trials import NO_RESPONSE

SEVERAL = 5
"""So many rows with one mark are no accident."""

# Labels for no response, without their spaces and punctuation.
_NO_RESPONSE = re.compile(
    r"|none|null|undefined|nan?|nr|no(resp|response|answer|key|rt)|timed?out|miss(ed|ing)?|omission"
    r"|(too)?late|tooslow"
)
_ABOUT_A_MISS = re.compile(
    r"timed?.?(out|limit|s?.?up)|miss(?!ion)|too.?(slow|late)|no.?(resp|answer|go)|omi[st]|deadline"
)
_LIST = re.compile(r"""\[\s*(?:np\.\w+\(|u(?=['"]))?('[^']*'|"[^"]*"|[^,\s)]*)\)?(,.*)?\s*\]""")

_RIGHT = {"1", "correct", "right", "corr", "yes"}
WRONG = {"0", "-1", "incorrect", "wrong", "error", "err", "no"}
# A label this rare is more likely a stray key than a response that needs an accumulator.
_RARE = 0.02
# Ratings that span more of their smallest step than this include a stray code, such as 99.
_WIDEST_SCALE = 22
# An outer rating that is this rare beside the next one is more likely a slip.
_STRAY = 0.01
# What labs write for no response, where responses are numbers.
_CODES = re.compile(r"-?9{1,4}")

# Few people give a choice and then no confidence more often than this.
_CODED = 0.1


class _Wording(NamedTuple):
    """How a message about a scale begins, and the argument that would state that scale."""

    start: str
    argument: str


_OF_RESPONSES = _Wording("", "responses=[...] (--responses)")
_OF_CONFIDENCE = _Wording("In confidence: ", "confidence_levels=[...] (--confidence-levels)")


def first_key(column: pd.Series) -> pd.Series:
    """PsychoPy may store all of a trial's keys as a list. The first is its response.

    >>> cells = ["['f', 'j']", "[0.6, 0.9]", "[np.float64(0.7)]", "[]", "old"]
    >>> first_key(pd.Series(cells, dtype=object)).tolist()
    ['f', '0.6', '0.7', nan, 'old']
    """
    if column.dtype != object:
        return column
    lists = {
        level: found[1].strip("'\"") or np.nan
        for level in columns.distinct(column)
        if (found := _LIST.fullmatch(str(level)))
    }
    return column.map(lambda cell: lists.get(cell, cell)).astype(object) if lists else column


def means_no_response(column: pd.Series, responses: list[Any] | None = None) -> Array:
    """Which cells have a usual word for no response, unless it is among `responses`."""
    words = [
        level
        for level in columns.distinct(column)
        if isinstance(level, str)
        and _NO_RESPONSE.fullmatch(re.sub(r"[\s_./-]", "", level.casefold()))
        and key(level) not in map(key, responses or ())
    ]
    return np.asarray(column.isin(words)) if words else np.zeros(len(column), bool)


def is_about_a_miss(name: Any) -> bool:
    """Whether a column's name or a label speaks of one, as `tooSlow.started` does."""
    return bool(_ABOUT_A_MISS.search(key(name)))


def _outlying_ends(found: list[Any], places: Array) -> Iterator[tuple[Any, str]]:
    """Each end that stands apart from evenly spaced others, as 9 from 1 to 6, and that in words."""
    steps = np.diff(places)
    for label, gap, others in ((found[-1], steps[-1], steps[:-1]), (found[0], steps[0], steps[1:])):
        step, symmetric = others.min(), np.allclose(steps, steps[::-1])
        if gap >= step * (2 if step == 1 else 3) and gap > others.max() and not symmetric:
            yield label, f"is apart from the rest of {listing(map(text, found))}"


def stray_code(label: Any, why: str, wording: _Wording = _OF_RESPONSES) -> InputError:
    """The error for a response that may be a code for none."""
    shown = repr(label) if isinstance(label, str) else text(label)
    return InputError(
        f"{wording.start}The response {shown} {why}. If it means no response, pass "
        f"missing={text(label)!r} (--missing). If it is a response, list them all in order with "
        f"{wording.argument}."
    )


def infer_responses(given: pd.Series, counts: range, accuracy_coded: bool = False) -> list[Any]:
    """The most frequent labels, as many as `counts` allows: sorted, or wrong before right."""
    shares = given.value_counts(normalize=True)
    count = 2 if accuracy_coded else int(np.clip((shares >= _RARE).sum(), counts[0], counts[-1]))
    usual = sorted(shares.index, key=lambda x: count == 2 and bool(_CODES.fullmatch(text(x))))
    found = levels_of(given[given.isin(usual[:count])])
    if len(found) > 2 and not any(isinstance(label, str) for label in found):
        for label, why in _outlying_ends(found, np.array(found, float)):
            if _CODES.fullmatch(text(label)):
                raise stray_code(label, why)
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


def infer_scale(given: pd.Series, counts: range, wording: _Wording = _OF_RESPONSES) -> list[Any]:
    """Every label, in order, where sorting can show that order."""
    found = levels_of(given)
    shown = listing(map(text, found))
    advice = f"List them from lowest to highest with {wording.argument}."
    if len(found) not in counts:
        raise InputError(
            f"{wording.start}A scale has {counts[0]} to {counts[-1]} ratings, and the data have "
            f"{len(found)}: {shown}. {advice} Name codes for no response with missing=."
        )
    if len(found) == 2:
        return found
    # Labels such as "r1" or "1 sure new" are ordered by their numbers.
    numbers = [re.findall(r"(?:^-)?\d+", x) if isinstance(x, str) else [x] for x in found]
    places = np.array([float(number[0]) for number in numbers if len(number) == 1])
    if np.unique(places).size < len(found):
        raise InputError(f"{wording.start}Cannot tell the order of {shown}. {advice}")
    if np.ptp(places) > _WIDEST_SCALE * np.diff(np.sort(places)).min():
        raise InputError(
            f"{wording.start}The ratings {shown} are unevenly spaced. If one means that no "
            f"response was given, name it with missing= (--missing). Otherwise: {advice}"
        )
    found, used = [found[i] for i in np.argsort(places)], given.value_counts()
    for label, why in _outlying_ends(found, np.sort(places)):
        raise stray_code(label, why, wording)
    for end, inner in (found[:2], found[:-3:-1]):
        if used[end] < _STRAY * used[inner] and used[end] < _STRAY**1.5 * used.sum():
            raise stray_code(end, f"has only {used[end]} of {used.sum()} trials", wording)
    return found


def infer_confidence(given: pd.Series, most: int) -> list[Any]:
    """The levels of confidence, from least sure to surest."""
    found = levels_of(given)
    advice = f"List them from least sure to surest with {_OF_CONFIDENCE.argument}."
    if len(found) > most or any(isinstance(level, str) for level in found):
        raise InputError(
            f"Confidence must have up to {most} levels, as numbers that rise with it, but has "
            f"{listing(map(text, found))}. Name codes for no response with missing= (--missing). "
            + ("Group the levels into fewer." if len(found) > most else advice)
        )
    return infer_scale(given, range(2, most + 1), _OF_CONFIDENCE)


def number_responses(given: pd.Series, responses: list[Any], name: str) -> Array:
    """Each label's place in `responses`; `NO_RESPONSE` for an empty cell."""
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


def as_written(
    sheet: Sheet, model: Expected, options: Options
) -> tuple[pd.Series, list[Any] | None]:
    """Each row's response as it is written, and the responses that the user has named."""
    if labels := _count_labels(model, options):
        written = np.array(labels, object)[sheet.data["response"]]
        return pd.Series(written, sheet.table.index), labels
    return sheet.column(options.response), model.responses


def _count_labels(model: Expected, options: Options) -> list[Any]:
    """The responses that several columns of counts stand for. Any other table has none."""
    wide = next(iter(count_columns(options)), [])
    if len(wide) <= 1:
        return []
    if len(wide) not in model.family.response_counts or len(wide) != len(model.responses or wide):
        raise InputError(
            "count must name one column, or one for each response. If a row has the counts of "
            "several stimuli, pass {'new': [...], 'old': [...]} (--count new=... --count old=...)."
        )
    shared = isinstance(options.count, Mapping)
    return model.responses or (list(range(1, len(wide) + 1)) if shared else wide)


def _check_code(code: Any, others: pd.Series, name: str) -> None:
    """A frequent code for no response that continues the scale may be one of its levels."""
    value, rest = (columns.parse(x)[0] for x in (pd.Series([code]), others.dropna()))
    if np.abs(rest - value).min(initial=np.inf) == 1:
        raise InputError(
            f"{text(code)} is a missing code, but many responses have it in column {name!r}. List "
            f"the real levels from least sure to surest with {_OF_CONFIDENCE.argument}."
        )


def _join_confidence(
    sheet: Sheet, model: Expected, choices: list[Any], options: Options
) -> list[Any]:
    """One scale for a choice and its confidence, from surest response 0 to surest response 1."""
    if not model.family.ordinal or len(choices) != 2 or not options.confidence:
        raise InputError("confidence needs a model of ratings, and two responses such as new, old.")
    column, levels = first_key(sheet.column(options.confidence)), as_list(options.confidence_levels)
    choice, most = sheet.data["response"].to_numpy(), model.family.most_responses // 2
    codes = [code for code in as_list(options.missing) if key(code) not in map(key, levels)]
    coded = matches(column.to_numpy(), codes) & (choice >= 0)
    if not levels and coded.sum() > max(_CODED * (choice >= 0).sum(), SEVERAL) and coded.mean() < 1:
        _check_code(column[coded].iloc[0], column[~coded & (choice >= 0)], options.confidence)
    absent = coded | means_no_response(column, levels)
    column = sheet.understood(column.mask(absent | (choice < 0)), options.confidence)
    if column.isna().all():
        raise InputError(f"Column {options.confidence!r} has no responses.")
    if levels and not 2 <= len({*map(key, levels)}) == len(levels) <= most:
        raise InputError(f"confidence_levels must list 2 to {most} different levels.")
    levels = levels or infer_confidence(column, most)
    sure = number_responses(column, levels, options.confidence)
    first, second = ({*sure[(choice == side) & (sure >= 0)]} for side in (0, 1))
    if min(len(first), len(second)) > 1 and not first & second:
        raise InputError(
            f"Column {options.confidence!r} already tells the two responses apart, so it is the "
            f"whole scale. Leave confidence out, and pass response={options.confidence!r}."
        )
    rating = np.where(choice == 1, len(levels) + sure, len(levels) - 1 - sure)
    sheet.data["response"] = np.where(choice < 0, NO_RESPONSE, rating)
    sheet.drop((sure < 0) & (choice >= 0), "with a response but no confidence")
    halves = zip(choices, (levels[::-1], levels), strict=True)
    return [f"{text(label)} {text(level)}" for label, half in halves for level in half]


def with_misses_as(label: pd.Series, missed: Array, options: Options) -> pd.Series:
    """The labels, with that of any withheld response for each miss. Otherwise a miss has none."""
    if options.withheld is None:
        return label.mask(missed)
    written = label[matches(label.to_numpy(), [options.withheld])]
    if len(written):
        return label.mask(missed, written.iloc[0])
    return label.astype(object).mask(missed, options.withheld)


def withheld_first(responses: list[Any], options: Options) -> list[Any]:
    """Of two inferred responses, a withheld one is the lower boundary, so that drift favours go."""
    if len(responses) > 2 or options.withheld is None:
        return responses
    return sorted(responses, key=lambda label: key(label) != key(options.withheld))


def respond(sheet: Sheet, model: Expected, options: Options) -> list[Any]:
    """Number the responses of rows that `rows.classify` has seen, and return their labels."""
    missed = sheet.data["miss"].to_numpy()
    if labels := _count_labels(model, options):
        sheet.data["response"] = np.where(missed, NO_RESPONSE, sheet.data["response"])
        return labels
    if missed.all():
        raise InputError(f"Column {options.response!r} has no responses, but only misses.")
    if options.withheld is not None and not missed.any():
        raise InputError(
            f"No trial has the withheld response {options.withheld!r}, or lacks a response. A "
            "go/no-go fit needs those trials, so keep their rows."
        )
    column = sheet.understood(
        with_misses_as(sheet.data["label"], missed, options), options.response
    )
    counts = range(2, 3) if options.confidence else model.family.response_counts
    responses = model.responses or (
        infer_scale(column, counts)
        if model.family.ordinal and not options.confidence
        else infer_responses(column, counts, options.accuracy_coded)
    )
    responses = model.responses or withheld_first(responses, options)
    options.withheld_among(responses)
    numbers = number_responses(column, responses, options.response)
    sheet.data["response"] = np.where(missed, NO_RESPONSE, numbers)
    if options.confidence:
        responses = _join_confidence(sheet, model, responses, options)
    sheet.notes.append(
        f"Responses: {listing(f'{i} = {text(r)}' for i, r in enumerate(responses))}."
    )
    return responses
