"""Finding each row's response in a sheet: in one column, in two, or by its column of counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from choicefit.errors import InputError, listing
from choicefit.model import columns
from choicefit.model.counts import count_columns
from choicefit.model.labels import key, matches, text
from choicefit.model.marks import SEVERAL, first_key, means_no_response
from choicefit.model.model import Model
from choicefit.model.options import Options, as_list
from choicefit.model.responses import (
    infer_confidence,
    infer_responses,
    infer_scale,
    number_responses,
)
from choicefit.model.sheet import Sheet
from choicefit.simulators.trials import NO_RESPONSE

# Few people give a choice and then no confidence more often than this.
_CODED = 0.1


def given(sheet: Sheet, model: Model, options: Options) -> tuple[pd.Series, list[Any] | None]:
    """Each row's response as it is written, and the responses that the user has named."""
    if labels := _count_labels(model, options):
        return pd.Series(
            np.array(labels, object)[sheet.data["response"]], sheet.table.index
        ), labels
    return sheet.column(options.response), model.responses


def _count_labels(model: Model, options: Options) -> list[Any]:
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
    own, rest = (columns.parse(x)[0] for x in (pd.Series([code]), others.dropna()))
    if np.abs(rest - own).min(initial=np.inf) == 1:
        raise InputError(
            f"{text(code)} is a missing code, but many responses have it in column {name!r}. List "
            "the real levels from least sure to surest with confidence_levels=[...] "
            "(--confidence-levels)."
        )


def _join_confidence(sheet: Sheet, model: Model, choices: list[Any], options: Options) -> list[Any]:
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
    return [f"{text(label)} {text(level)}" for label, own in halves for level in own]


def respond(sheet: Sheet, model: Model, options: Options) -> list[Any]:
    """Number the responses of rows that ``rows.classify`` has seen, and return their labels."""
    missed = sheet.data["miss"].to_numpy()
    if labels := _count_labels(model, options):
        sheet.data["response"] = np.where(missed, NO_RESPONSE, sheet.data["response"])
        return labels
    if missed.all():
        raise InputError(f"Column {options.response!r} has no responses, but only misses.")
    column = sheet.understood(sheet.data["label"].mask(missed), options.response)
    counts = range(2, 3) if options.confidence else model.family.response_counts
    responses = model.responses or (
        infer_scale(column, counts)
        if model.family.ordinal and not options.confidence
        else infer_responses(column, counts, options.accuracy_coded)
    )
    sheet.data["response"] = number_responses(column, responses, options.response)
    if options.confidence:
        responses = _join_confidence(sheet, model, responses, options)
    sheet.notes.append(
        f"Responses: {listing(f'{i} = {text(r)}' for i, r in enumerate(responses))}."
    )
    return responses
