"""Finding each row's response in a sheet: in one column, in two, or by its column of counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from choicefit.errors import InputError, listing
from choicefit.model import columns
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
from choicefit.model.sheet import Sheet
from choicefit.simulators.trials import NO_RESPONSE


def _answers(sheet: Sheet, name: str, options: Options) -> pd.Series:
    """A column of responses, empty where there was none."""
    absent = matches(sheet.column(name).to_numpy(), as_list(options.missing))
    if key(options.rt) in map(key, sheet.table.columns):  # as PsychoPy writes a missed trial
        untimed = sheet.column(options.rt).isna().to_numpy()
        absent |= untimed & matches(sheet.column(name).to_numpy(), ["None"])
    given = columns.typed(sheet.column(name).mask(absent), name)
    if given.dtype == object:
        given = sheet.merged(columns.labels(given), name)
    if given.isna().all():
        raise InputError(f"Column {name!r} has no responses.")
    return given


def _join_confidence(sheet: Sheet, model: Model, choices: list[Any], options: Options) -> list[Any]:
    """One scale for a choice and its confidence, from surest response 0 to surest response 1."""
    if not model.family.ordinal or len(choices) != 2 or not options.confidence:
        raise InputError("confidence needs a model of ratings, and two responses such as new, old.")
    given = _answers(sheet, options.confidence, options)
    levels = infer_confidence(given, model.family.most_responses // 2)
    sure, choice = number_responses(given, levels, options.confidence), sheet.data["response"]
    rating = np.where(choice == 1, len(levels) + sure, len(levels) - 1 - sure)
    sheet.data["response"] = np.where((sure < 0) | (choice < 0), NO_RESPONSE, rating)
    halves = zip(choices, (levels[::-1], levels), strict=True)
    return [f"{text(label)} {text(level)}" for label, own in halves for level in own]


def respond(sheet: Sheet, model: Model, options: Options) -> list[Any]:
    """Number the responses, and return their labels."""
    wide, counts = next(iter(count_columns(options)), []), model.family.response_counts
    if len(wide) > 1:
        if len(wide) not in counts or len(wide) != len(model.responses or wide):
            raise InputError(
                "count must name one column, or one for each response. If a row has the counts of "
                "several stimuli, pass {'new': [...], 'old': [...]} "
                "(--count new=... --count old=...)."
            )
        shared = isinstance(options.count, Mapping)
        return model.responses or (list(range(1, len(wide) + 1)) if shared else wide)
    given = _answers(sheet, options.response, options)
    counts = range(2, 3) if options.confidence else counts
    responses = model.responses or (
        infer_scale(given, counts)
        if model.family.ordinal and not options.confidence
        else infer_responses(given, counts, options.accuracy_coded)
    )
    sheet.data["response"] = number_responses(given, responses, options.response)
    if options.confidence:
        responses = _join_confidence(sheet, model, responses, options)
    sheet.notes.append(
        f"Responses: {listing(f'{i} = {text(r)}' for i, r in enumerate(responses))}."
    )
    return responses
