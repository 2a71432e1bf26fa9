"""From a user's table to each person's trials, with an account of every row that is left out."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.likelihoods.likelihood import Window
from choicefit.model import columns, reading
from choicefit.model.defaults import MATCH, anchor
from choicefit.model.design import CORRECT
from choicefit.model.expressions import Expression
from choicefit.model.factors import check_factors
from choicefit.model.formulas import Formula
from choicefit.model.labels import key, matches, text
from choicefit.model.model import Model
from choicefit.model.options import Options, as_list
from choicefit.model.responses import infer_responses, number_responses, rt_scale
from choicefit.model.sheet import Sheet
from choicefit.simulators.trials import NO_RESPONSE

MOST_COUNTED = 20_000_000
"""The most trials that columns of counts may add up to."""


@dataclass(frozen=True)
class Person:
    """One participant's trials. A censored trial has the response ``NO_RESPONSE``."""

    identifier: Any
    factors: pd.DataFrame
    response: Array
    rt: Array


@dataclass(frozen=True)
class Trials:
    """Data ready to fit."""

    people: list[Person]
    rules: list[Formula]
    responses: list[Any]
    window: Window
    excluded: pd.DataFrame
    """``participant``, ``reason`` and the number of ``trials``."""
    notes: list[str]

    def only(self, person: int) -> "Trials":
        return replace(self, people=[self.people[person]])


def _filter(sheet: Sheet, options: Options) -> None:
    if not isinstance(options.where, str):
        raise InputError("where must be text, such as \"block > 0 and response != 'error'\".")
    expression = Expression(options.where)
    if any(reference.selector for reference in expression.references):
        raise InputError(
            f"where takes no selectors: write column == 'label', not {options.where!r}."
        )
    names = [reference.name for reference in expression.references]
    inputs = [columns.typed(sheet.column(n, "Labels need quotes."), n).to_numpy() for n in names]
    keep = np.asarray(expression.evaluate(inputs))
    if keep.dtype.kind not in "bf" or not np.isin(keep, (0, 1)).all():
        raise InputError(f"where must be true or false for each row, and {options.where!r} is not.")
    if key(options.rt) in map(key, names):
        sheet.notes.append("where does not renormalise the likelihood: trim RTs with rt_range.")
    if keep.all():
        sheet.notes.append("The where filter keeps every row.")
    sheet.drop(np.broadcast_to(keep == 0, len(sheet.table)), "that fail the where filter")


def _count(sheet: Sheet, names: list[str]) -> None:
    """Repeat each row by its count. Several columns of counts stand for the responses, in order."""
    counts = np.stack([columns.numbers(sheet.column(name), name) for name in names], axis=1)
    wrong = ~((counts >= 0) & (counts % 1 == 0)).all(axis=1)
    sheet.refuse(wrong, "A count is not a whole number of 0 or more", "Correct it.")
    if not 0 < counts.sum() <= MOST_COUNTED:
        raise InputError(
            f"The counts add up to {counts.sum():g}; the limits are 1 and {MOST_COUNTED}."
        )
    row, column = np.divmod(np.arange(counts.size).repeat(counts.ravel().astype(int)), len(names))
    sheet.take(row)
    sheet.data["response"] = column


def _respond(sheet: Sheet, model: Model, options: Options) -> list[Any]:
    """Number the responses, and return their labels."""
    wide, counts = as_list(options.count), model.family.response_counts
    if len(wide) > 1:
        if len(wide) not in counts or len(wide) != len(model.responses or wide):
            raise InputError("count must name one column, or one for each response.")
        return model.responses or wide
    absent = matches(sheet.column(options.response).to_numpy(), as_list(options.missing))
    given = columns.typed(sheet.column(options.response).mask(absent), options.response)
    if given.dtype == object:
        given = sheet.merged(columns.labels(given), options.response)
    if given.isna().all():
        raise InputError(f"Column {options.response!r} has no responses.")
    responses = model.responses or infer_responses(given, counts, options.accuracy_coded)
    sheet.data["response"] = number_responses(given, responses, options.response)
    sheet.notes.append(
        f"Responses: {listing(f'{i} = {text(r)}' for i, r in enumerate(responses))}."
    )
    return responses


def _time(sheet: Sheet, options: Options) -> Window:
    """Put RTs in seconds, and drop or censor the trials outside the window."""
    answered = sheet.data["response"].to_numpy() != NO_RESPONSE
    rt = columns.numbers(sheet.column(options.rt).where(answered), options.rt)
    timed = (rt > 0).to_numpy()
    if not timed.any():
        raise InputError(f"Column {options.rt!r} has no positive response times.")
    per_second, note = rt_scale(rt[timed], sheet.data["person"].to_numpy()[timed], options.rt_unit)
    sheet.notes.append(note)
    window = options.window(rt[timed].median() / per_second)
    sheet.data["rt"] = rt.to_numpy() / per_second
    sheet.drop(answered & rt.isna().to_numpy(), "with a response but no RT")
    if not window.deadline < window.high:
        sheet.drop(sheet.data["response"] == NO_RESPONSE, "with no response")
    sheet.drop((sheet.data["rt"] > window.high), "slower than rt_range")
    if options.rt_range is not None:
        sheet.drop(
            (sheet.data["rt"] < window.low) | (sheet.data["rt"] <= 0), "faster than rt_range"
        )
    sheet.data.loc[(sheet.data["rt"] > window.deadline).to_numpy(), ["response", "rt"]] = (
        NO_RESPONSE,
        np.nan,
    )
    impossible = (sheet.data["rt"] <= 0) | (sheet.data["rt"] == math.inf)
    advice = "Leave such trials out with rt_range, such as (0.15, 5) (--rt-range 0.15,5)."
    sheet.refuse(impossible, "A response has an RT that is zero, negative or infinite", advice)
    return window


def _factors(sheet: Sheet, names: list[str]) -> pd.DataFrame:
    """The columns that the formulas need. A row that lacks one must not be a trial."""
    advice = "If it is a new parameter, give it an entry in priors."
    for name in [None, *names]:
        empty = (sheet.data["person"] if name is None else sheet.column(name, advice)).isna()
        what = "participant" if name is None else repr(name)
        answered = sheet.data["response"].to_numpy() != NO_RESPONSE
        sheet.refuse(empty & answered, f"There is no {what}", "Fill it in, or filter with where.")
        sheet.drop(empty, f"with no response and no {what}")
    return pd.DataFrame({n: sheet.values(n).to_numpy() for n in names}, range(len(sheet.data)))


def _correct_responses(sheet: Sheet, responses: list[Any], options: Options) -> Array | int:
    if options.accuracy_coded:
        return 1
    if options.stimulus is None:
        raise InputError(f"A formula uses {MATCH}, so name the correct responses with stimulus=.")
    return number_responses(sheet.values(options.stimulus), responses, options.stimulus)


def prepare(model: Model, data: Any, options: Options) -> Trials:
    """Read, filter and check ``data`` for ``model``."""
    counts = as_list(options.count)
    needed = [options.rt, *(counts if len(counts) > 1 else [options.response])]
    sheet = Sheet(reading.read(data, needed), options)
    if counts:
        _count(sheet, counts)
    if options.where is not None:
        _filter(sheet, options)
    everyone = columns.levels_of(sheet.data["person"])
    responses = _respond(sheet, model, options)
    window = _time(sheet, options)
    if options.stimulus is not None:
        sheet.column(options.stimulus)
    rules = model.rules(options.stimulus, options.accuracy_coded, responses)
    factors = _factors(sheet, model.columns(rules))
    if model.family.has_accumulators and any(MATCH in model.columns_of(rule) for rule in rules):
        factors[CORRECT] = _correct_responses(sheet, responses, options)
    check_factors(rules, factors)
    for parameter in model.anchored:
        rules += anchor(parameter, rules, factors, responses)

    response, rt = sheet.data["response"].to_numpy(), sheet.data["rt"].to_numpy()
    if window.deadline < window.high:
        censored = int((response == NO_RESPONSE).sum())
        note = f"Trials censored for no response by {window.deadline:g} s: {censored}."
        advice = "" if censored else " If such trials were deleted, use rt_range and no deadline."
        sheet.notes.append(note + advice)
    rows = sheet.data.reset_index(drop=True).groupby("person", sort=False).indices
    people = []
    for who in everyone:
        own = rows.get(who, np.arange(0))
        people.append(Person(who, factors.iloc[own], response[own], rt[own]))
    return Trials(people, rules, responses, window, sheet.excluded, sheet.notes)
