"""Finding each row's response in a sheet: in one column, in two, or by its column of counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from choicefit.errors import InputError, listing
from choicefit.model.counts import count_columns
from choicefit.model.labels import key, matches, text
from choicefit.model.model import Model
from choicefit.model.options import Options, as_list
from choicefit.model.responses import (
    infer_confidence,
    infer_responses,
    infer_scale,
    number_responses,
)
from choicefit.model.rows import first_key, means_no_response
from choicefit.model.sheet import Sheet
from choicefit.simulators.trials import NO_RESPONSE


def given(sheet: Sheet, model: Model, options: Options) -> pd.Series:
    """Each row's response as it is written. With a column of counts for each, that is its name."""
    if len(labels := _count_labels(model, options)) > 1:
        return pd.Series(np.array(labels, object)[sheet.data["response"]], sheet.table.index)
    return sheet.column(options.response)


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


def _join_confidence(sheet: Sheet, model: Model, choices: list[Any], options: Options) -> list[Any]:
    """One scale for a choice and its confidence, from surest response 0 to surest response 1."""
    if not model.family.ordinal or len(choices) != 2 or not options.confidence:
        raise InputError("confidence needs a model of ratings, and two responses such as new, old.")
    column, levels = first_key(sheet.column(options.confidence)), as_list(options.confidence_levels)
    absent = matches(column.to_numpy(), as_list(options.missing)) | means_no_response(
        column, levels
    )
    choice, most = sheet.data["response"].to_numpy(), model.family.most_responses // 2
    column = sheet.understood(column.mask(absent | (choice < 0)), options.confidence)
    if column.isna().all():
        raise InputError(f"Column {options.confidence!r} has no responses.")
    if levels and not 2 <= len({*map(key, levels)}) == len(levels) <= most:
        raise InputError(f"confidence_levels must list 2 to {most} different levels.")
    levels = levels or infer_confidence(column, most)
    sure = number_responses(column, levels, options.confidence)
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
