"""From a user's table to each person's trials, with an account of every row that is left out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.families.family import Family
from choicefit.families.parameter import ACCUMULATOR, CRITERION, MATCH
from choicefit.likelihoods.likelihood import Window
from choicefit.model import answers, columns, lures, quantiles, reading
from choicefit.model.counts import count_columns, unfold
from choicefit.model.design import CORRECT
from choicefit.model.expressions import Expression
from choicefit.model.factors import check_elements, check_factors, check_sizes
from choicefit.model.formulas import Formula
from choicefit.model.labels import key
from choicefit.model.model import Model
from choicefit.model.options import Options, as_list
from choicefit.model.responses import (
    number_responses,
    rt_scale,
)
from choicefit.model.sheet import Sheet
from choicefit.simulators.trials import NO_RESPONSE


@dataclass(frozen=True)
class Person:
    """One participant's trials. A censored trial has the response ``NO_RESPONSE``.

    In a family without response times, every RT is zero. With a ``table``, each entry stands for
    one of its rows.
    """

    identifier: Any
    factors: pd.DataFrame
    response: Array
    rt: Array
    table: quantiles.Quantiles | None = None

    @property
    def trials(self) -> int:
        return round(self.table.trials.sum()) if self.table else self.rt.size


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
    stimulus: str | None = None

    @property
    def factors(self) -> pd.DataFrame:
        """Everyone's, one after another."""
        return pd.concat([person.factors for person in self.people], ignore_index=True)

    def only(self, person: int) -> "Trials":
        return replace(self, people=[self.people[person]])


def filter_rows(sheet: Sheet, options: Options) -> None:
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


def _untimed(sheet: Sheet, options: Options) -> Window:
    """Without a model of RTs, a window only selects trials."""
    if options.selects_by_rt:
        _time(sheet, options)
    sheet.drop(sheet.data["response"] == NO_RESPONSE, "with no response")
    sheet.data["rt"] = 0.0
    return Window()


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


def elements_of(family: Family, responses: list[Any]) -> dict[str, Iterable[Any]]:
    """The labels of each name that picks elements of the family's vectors."""
    elements = {ACCUMULATOR: responses, MATCH: [False, True], CRITERION: range(1, len(responses))}
    return {name: elements[name] for name in family.element_names}


def bind_columns(
    sheet: Sheet, model: Model, responses: list[Any], options: Options
) -> tuple[pd.DataFrame, list[Formula], str | None]:
    """The columns that the model needs, its rules, and any column that marks lures."""
    if options.stimulus is not None:
        sheet.column(options.stimulus)
    rules = model.rules(options.stimulus, options.accuracy_coded, responses)
    stimulus = lures.stimulus_column(model, rules, options.stimulus)
    factors = _factors(sheet, list(dict.fromkeys(model.columns(rules) + as_list(stimulus))))
    elements = elements_of(model.family, responses)
    if MATCH in elements and any(MATCH in model.columns_of(rule) for rule in rules):
        factors[CORRECT] = _correct_responses(sheet, responses, options)
    check_factors(rules, factors)
    check_elements(model, elements, sheet.table)
    if stimulus:
        rules += lures.lure_rules(model, stimulus, lures.lure_labels(model, stimulus, factors))
    return factors, rules, stimulus


def prepare(model: Model, data: Any, options: Options) -> Trials:
    """Read, filter and check ``data`` for ``model``."""
    family, counts = model.family, [name for names in count_columns(options) for name in names]
    if options.accuracy_coded and family.ordinal:
        raise InputError(f"The {family.title} needs the responses given, not accuracy_coded.")
    if isinstance(options.count, Mapping):
        options = replace(options, stimulus=options.stimulus or "stimulus")
    if (tabled := quantiles.quantile_columns(options)) and not family.timed:
        raise InputError(f"The {family.title} has no response times: leave quantiles out.")
    needed = [*tabled] or ([options.rt] if family.timed or options.selects_by_rt else [])
    stages = [options.response, *as_list(options.confidence)]
    needed += counts if len(counts) > 1 else [*stages, *counts]
    sheet = Sheet(reading.read(data, needed), options)
    if counts:
        (quantiles.weigh if tabled else unfold)(sheet, options)
    if options.where is not None:
        filter_rows(sheet, options)
    everyone = columns.levels_of(sheet.data["person"])
    responses = answers.respond(sheet, model, options)
    window = (quantiles.time_rows if tabled else _time if family.timed else _untimed)(
        sheet, options
    )
    factors, rules, stimulus = bind_columns(sheet, model, responses, options)
    check_sizes(rules, factors, sheet.data["person"].to_numpy())
    response, rt = sheet.data["response"].to_numpy(), sheet.data["rt"].to_numpy()
    if stimulus:
        labels = lures.lure_labels(model, stimulus, factors)
        lures.check_direction(model, factors[stimulus], labels, response)
        sheet.notes.append(f"Lures: {stimulus} = {listing(labels)}.")
    if window.deadline < window.high:
        censored = round(sheet.data["trials"][response == NO_RESPONSE].sum())
        note = f"Trials censored for no response by {window.deadline:g} s: {censored}."
        advice = "" if censored else " If such trials were deleted, use rt_range and no deadline."
        sheet.notes.append(note + advice)
    rows = sheet.data.reset_index(drop=True).groupby("person", sort=False).indices
    people = []
    for who in everyone:
        own = rows.get(who, np.arange(0))
        table = quantiles.table_of(sheet, own, options)
        people.append(Person(who, factors.iloc[own], response[own], rt[own], table))
    return Trials(
        people, rules, responses, window, sheet.excluded, sheet.notes, stimulus or options.stimulus
    )
