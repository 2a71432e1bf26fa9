"""From a user's table to each person's trials, with an account of every row that is left out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import aggregated, columns, reading, repeats, rows, times
from choicefit.data.delimited import Layout
from choicefit.data.expressions import Expression
from choicefit.data.labels import key, text
from choicefit.data.options import Expected, Options, as_list, count_columns
from choicefit.data.responses import number_responses, respond
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError, listing
from choicefit.families.family import Family
from choicefit.families.parameter import ACCUMULATOR, CRITERION, MATCH
from choicefit.likelihoods.likelihood import LIMIT, Window
from choicefit.model import checks, stimuli
from choicefit.model.design import CORRECT
from choicefit.model.formulas import Formula
from choicefit.model.model import Model
from choicefit.simulators.trials import NO_RESPONSE


@dataclass(frozen=True)
class Person:
    """One participant's trials. A censored trial has the response `NO_RESPONSE`.

    In a family without response times, every RT is zero. With a `table`, each entry stands for
    one of its rows.
    """

    identifier: Any
    all_factors: pd.DataFrame
    """The formulas' columns, in one table for everyone: a frame for each would be slow to make."""
    rows: Array
    """Where their trials are in that table."""
    response: Array
    rt: Array
    table: aggregated.Quantiles | None = None
    slowest: float = math.inf
    """Their slowest RT, if they had misses that no deadline explains."""

    @property
    def factors(self) -> pd.DataFrame:
        """The formulas' columns for their trials."""
        return self.all_factors.iloc[self.rows]

    def within(self, window: Window) -> Window:
        """The window of this person's trials.

        Given the slowest RT, the others are a sample that is truncated there. That holds whether or
        not the misses were too slow, so it needs no deadline.
        """
        return window._replace(high=min(window.high, self.slowest))

    @property
    def coded(self) -> Array:
        """The responses for a likelihood, in which the trial that sets `slowest` only does that.

        As one of the truncated sample too, it would bias `a` by 2% with 100 trials.
        """
        return np.where(self.rt >= self.slowest, LIMIT, self.response)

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
    """`participant`, `reason` and the number of `trials`."""
    notes: list[str]
    stimulus: str | None = None
    accuracy_coded: bool = False

    @property
    def factors(self) -> pd.DataFrame:
        """The formulas' columns for everyone's trials, one person after another."""
        rows = np.concatenate([person.rows for person in self.people])
        return self.people[0].all_factors.iloc[rows].reset_index(drop=True)

    def only(self, person: int) -> "Trials":
        """One person's trials without the others' rows, so that they are small enough to send."""
        who = self.people[person]
        alone = replace(who, all_factors=who.factors, rows=np.arange(who.rows.size))
        return replace(self, people=[alone])


def _for_filter(sheet: Sheet, name: str, expression: Expression, options: Options) -> Array:
    """A column's values. Identifiers keep their spelling, and so do numbers that need it."""
    column = sheet.column(name, "Labels need quotes.")
    if key(name) in map(key, as_list(options.participant or None)):
        expression.check_labels(name, column, numbers_too=True)
        return np.asarray(column)
    expression.check_labels(name, column, numbers_too=not columns.has_numbers(column))
    if pair := columns.twins(column):
        if any(not isinstance(x, str) and key(x) == key(pair[0]) for x in expression.labels(name)):
            raise InputError(
                f"Column {name!r} has both {pair[0]} and {pair[1]}. In where, put quotes around "
                "each one that you mean."
            )
        return np.asarray(column)
    column = columns.typed(column, name)
    mixed = column.dtype == object and key(name) != key(options.rt)
    return np.asarray(columns.labels(column)[0] if mixed else column)


def filter_rows(sheet: Sheet, options: Options) -> None:
    """Drop the rows that fail `where`, and note whose slowest trials that takes."""
    if not isinstance(options.where, str):
        raise InputError("where must be text, such as \"block > 0 and response != 'error'\".")
    expression = Expression(options.where)
    if any(reference.selector for reference in expression.references):
        raise InputError(
            f"where takes no selectors: write column == 'label', not {options.where!r}."
        )
    names = [reference.name for reference in expression.references]
    if options.withheld is not None and key(options.rt) in map(key, names):
        raise InputError(
            "With a withheld response, a filter on RTs would bias the fit. Trim them with rt_range "
            "(--rt-range), which keeps the trials without a response."
        )
    inputs = [_for_filter(sheet, name, expression, options) for name in names]
    keep = np.asarray(expression.evaluate(inputs))
    if keep.dtype.kind not in "bf" or not np.isin(keep, (0, 1)).all():
        raise InputError(f"where must be true or false for each row, and {options.where!r} is not.")
    if key(options.rt) in map(key, names):
        sheet.notes.append("where does not renormalise for fast RTs: trim those with rt_range.")
    if keep.all():
        sheet.notes.append("The where filter keeps every row.")
        return
    sheet.cut_short.update(rows.filtered_out(sheet, [*expression.conditions(inputs)], options))
    sheet.drop(np.broadcast_to(keep == 0, len(sheet.table)), "that fail the where filter")


def _factors(sheet: Sheet, names: list[str]) -> pd.DataFrame:
    """The columns that the formulas need. A row that lacks one must not be a trial."""
    advice = "If it is a new parameter, give it an entry in priors."
    for name in [None, *names]:
        empty = (sheet.data["person"] if name is None else sheet.column(name, advice)).isna()
        what = "participant" if name is None else repr(name)
        answered = sheet.data["response"].to_numpy() != NO_RESPONSE
        sheet.refuse(empty & answered, f"There is no {what}", "Fill it in, or filter with where.")
        sheet.cut_short.update(sheet.data["person"][empty.to_numpy()])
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
    sheet: Sheet,
    model: Model,
    responses: list[Any],
    options: Options,
    origins: dict[str, float] | None = None,
) -> tuple[pd.DataFrame, list[Formula], str | None]:
    """The columns that the model needs, its rules, and any column that marks lures."""
    if options.stimulus is not None:
        sheet.column(options.stimulus)
    rules = model.rules(options.stimulus, options.accuracy_coded, responses)
    stimulus = stimuli.stimulus_column(model, rules, options.stimulus)
    factors = _factors(sheet, list(dict.fromkeys(model.columns(rules) + as_list(stimulus))))
    elements = elements_of(model.family, responses)
    if MATCH in elements and any(MATCH in model.columns_of(rule) for rule in rules):
        factors[CORRECT] = _correct_responses(sheet, responses, options)
    checks.check_factors(rules, factors)
    checks.check_elements(model, elements, sheet.table)
    labels = {name: sheet.unfiltered(name) for name in factors if name != CORRECT}
    checks.check_comparisons(rules, {**elements, **labels})
    rules = checks.with_origins(rules, factors, sheet.data["person"].to_numpy(), origins)
    for name, value in dict(pair for rule in rules for pair in rule.origins).items():
        sheet.notes.append(f"Intercepts are reported at {name} = {text(value)}.")
    if stimulus:
        rules += stimuli.lure_rules(model, stimulus, stimuli.lure_labels(model, stimulus, factors))
    return factors, rules, stimulus


def _layout(model: Model, options: Options) -> Layout:
    """The columns by which a file's header is found."""
    counts = [name for names in count_columns(options) for name in names]
    timed = model.family.timed or options.selects_by_rt
    needed = aggregated.quantile_columns(options) or [options.rt] * timed
    stages = [options.response, *as_list(options.confidence)]
    needed += counts if len(counts) > 1 else [*stages, *counts]
    names = None if options.columns is None else [*map(str, as_list(options.columns))]
    return Layout(needed, names)


def _checked(model: Model, options: Options) -> Options:
    options.check_withheld(family := model.family)
    if options.accuracy_coded and family.ordinal:
        raise InputError(f"The {family.title} needs the responses given, not accuracy_coded.")
    if aggregated.quantile_columns(options) and not family.timed:
        raise InputError(f"The {family.title} has no response times: leave quantiles out.")
    if options.confidence_levels and not options.confidence:
        raise InputError("confidence_levels needs the column of confidence, as confidence=.")
    if isinstance(options.count, Mapping):
        return replace(options, stimulus=options.stimulus or "stimulus")
    return options


def _select(
    sheet: Sheet, model: Expected, options: Options, window: Window | None, withheld: int
) -> Window:
    """Keep the trials that the model is to explain."""
    if options.quantiles:
        return aggregated.time_rows(sheet, options, withheld)
    window = window and window._replace(withheld=withheld)
    if window and model.family.timed:
        times.check_deadline(sheet, window, model.factors)
    if window:
        times.select(sheet, window, options)
    if window and model.family.timed:
        return window
    # Without a model of RTs, a window only selects trials.
    sheet.data["response"] = Window(withheld=withheld).outcomes(sheet.data["response"].to_numpy())
    sheet.drop(sheet.data["response"] == NO_RESPONSE, "with no response")
    sheet.data["rt"] = 0.0
    return Window()


def _people(
    sheet: Sheet, everyone: list[Any], factors: pd.DataFrame, options: Options
) -> list[Person]:
    response, rt = sheet.data["response"].to_numpy(), sheet.data["rt"].to_numpy()
    places, people, nowhere = sheet.people(), [], np.arange(0)
    cut_short = sheet.cut_short if options.withheld is None else ()
    for who in everyone:
        at = places.get(who, nowhere)
        table = aggregated.table_of(sheet, at, options) if options.quantiles else None
        # A censored trial has no RT, so this leaves out whoever has one.
        cut = who in cut_short and not table and at.size and np.ptp(rt[at]) > 0
        slowest = float(rt[at].max()) if cut else math.inf
        people.append(Person(who, factors, at, response[at], rt[at], table, slowest))
    return people


def _note_misses(sheet: Sheet, people: list[Person], window: Window, options: Options) -> None:
    censored = round(sheet.data["trials"][sheet.data["response"] == NO_RESPONSE].sum())
    if window.go_no_go:
        sheet.notes.append(
            f"Trials read as {text(options.withheld)!r}, with no response by "
            f"{window.deadline:g} s: {censored}."
        )
    elif window.censors:
        note = f"Trials censored for no response by {window.deadline:g} s: {censored}."
        advice = "" if censored else " If such trials were deleted, use rt_range and no deadline."
        sheet.notes.append(note + advice)
    if count := sum(person.slowest < math.inf for person in people):
        sheet.notes.append(
            f"The likelihood is renormalised at the slowest RT of {count} participant"
            f"{'s' * (count > 1)} whose misses or slowest trials were dropped. If there was a "
            "deadline, stating it and keeping the misses is much more precise."
        )


def prepare(model: Model, data: Any, options: Options) -> Trials:
    """Read, filter and check `data` for `model`."""
    options = _checked(model, options)
    sheet = Sheet(reading.read(data, _layout(model, options)), options)
    if count_columns(options):
        (aggregated.weigh if options.quantiles else aggregated.unfold)(sheet, options)
    if options.where is not None:
        filter_rows(sheet, options)
    everyone = columns.levels_of(sheet.data["person"])
    expected = Expected(model.family, model.responses, model.columns(model.rules(options.stimulus)))
    window = rows.classify(sheet, expected, options)
    responses = respond(sheet, expected, options)
    repeats.check_trials(sheet, options)
    window = _select(sheet, expected, options, window, options.withheld_among(responses))
    factors, rules, stimulus = bind_columns(sheet, model, responses, options)
    checks.check_sizes(rules, factors, sheet.data["person"].to_numpy())
    repeats.check_people(sheet, options, [*factors])
    repeats.check_tasks(sheet, options, [*factors])
    if model.family.timed and options.count is None:
        times.check_spread(sheet, options.rt)
    response = window.outcomes(sheet.data["response"].to_numpy())
    stimuli.check(model, rules, factors, response, responses, options)
    if stimulus:
        labels = stimuli.lure_labels(model, stimulus, factors)
        stimuli.check_direction(model, factors[stimulus], labels, response)
        sheet.notes.append(f"Lures: {stimulus} = {listing(labels)}.")
    people = _people(sheet, everyone, factors, options)
    _note_misses(sheet, people, window, options)
    stimulus = stimulus or options.stimulus
    rest = sheet.excluded, sheet.notes, stimulus, bool(options.accuracy_coded)
    return Trials(people, rules, responses, window, *rest)
