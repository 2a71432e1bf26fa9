"""Designs without data: the trials that each person is to be given."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns, reading, repeats
from choicefit.data.delimited import Layout
from choicefit.data.limits import MOST_CELLS, MOST_ROWS
from choicefit.data.options import Options, as_list
from choicefit.data.responses import infer_responses, infer_scale, with_misses_as, withheld_first
from choicefit.data.rows import mark, not_trials
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError, listing, whole_number
from choicefit.families.parameter import MATCH
from choicefit.likelihoods.likelihood import Window
from choicefit.model.coding import group
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.trials import Person, Trials, bind_columns, filter_rows

_USUAL_TRIALS = 100


@dataclass(frozen=True)
class Plan:
    """`trials` has no responses yet. `rows` has each person's rows of the design as given."""

    model: Model
    trials: Trials
    rows: list[pd.DataFrame]

    def design(self, person: int) -> Design:
        trials = self.trials
        return Design(self.model, trials.rules, trials.people[person].factors, trials.responses)


def _table(model: Model, design: Any, options: Options) -> pd.DataFrame:
    if design is None or isinstance(design, Mapping):
        factors = {name: as_list(levels) for name, levels in (design or {}).items()}
        whole_number("The number of cells", prod(map(len, factors.values())), 1, MOST_CELLS)
        return pd.DataFrame(list(product(*factors.values())), columns=list(factors))
    if isinstance(design, pd.DataFrame) and not design.shape[1] and len(design):
        return design
    needed = model.columns(model.rules(options.stimulus)) + as_list(options.participant or None)
    return reading.read(design, Layout(needed))


def _responses(sheet: Sheet, model: Model, options: Options, count: int | None) -> list[Any]:
    """Those in the design, or else numbers."""
    family, counts = model.family, model.family.response_counts
    if sheet.has(options.response):
        labels = with_misses_as(sheet.data["label"], sheet.data["silent"].to_numpy(), options)
        given = sheet.understood(labels, options.response)
        return infer_scale(given, counts) if family.ordinal else infer_responses(given, counts)
    rules = model.rules(options.stimulus)
    if options.stimulus and any(MATCH in model.columns_of(rule) for rule in rules):
        return columns.levels_of(sheet.values(options.stimulus))
    if family.ordinal and not count:
        raise InputError("Name the ratings in the model, such as responses=[1, 2, 3, 4, 5, 6].")
    return [i + family.ordinal for i in range(count or counts[0])]


def _resized(cell: Array, trials: Any) -> Array:
    """Rows that give every cell this many trials, by repeating its rows in turn."""
    whole_number("trials", trials, 1, MOST_ROWS // (int(cell.max()) + 1))
    order, sizes = np.argsort(cell, kind="stable"), np.bincount(cell)
    return order[(sizes.cumsum() - sizes)[:, None] + np.arange(trials) % sizes[:, None]].ravel()


def plan(
    models: list[Model],
    design: Any,
    options: Options,
    trials: int | None = None,
    responses: int | None = None,
    origins: dict[str, float] | None = None,
) -> list[Plan]:
    """The same trials for each model. The first is the one to simulate from.

    `design` is a row for each trial, or each factor's levels. `trials` resizes each cell.
    `origins` are those of the fit whose values are simulated, if there is one.
    """
    sheet = Sheet(_table(models[0], design, options), options)
    if options.where is not None:
        filter_rows(sheet, options)
    if sheet.has(options.response):  # the design is a file of data
        mark(sheet, None, options, sheet.column(options.response))
        named_columns = models[0].columns(models[0].rules(options.stimulus))
        sheet.drop(not_trials(sheet, options, named_columns)[0], "without a trial", "row")
    sheet.data["response"] = 0
    if options.selects_by_rt and not models[0].family.timed:
        raise InputError(f"The {models[0].family.title} has no RTs for a range or a deadline.")
    options.check_withheld(models[0].family)
    named = next((model for model in models if model.responses), models[0])
    labels = named.responses or withheld_first(
        _responses(sheet, named, options, responses), options
    )
    withheld = options.withheld_among(labels)
    for model in models:
        if len(labels) not in model.family.response_counts or (model.responses or labels) != labels:
            raise InputError(f"Both models must have the responses {listing(labels)}, in order.")
    bound = [bind_columns(sheet, model, labels, options, origins) for model in models]
    if len(models) > 1:  # pooled people would make a recovery study far too hopeful
        repeats.check_people(sheet, options, [x for factors, _, _ in bound for x in factors])
    cells = pd.concat([factors for factors, _, _ in bound], axis=1, ignore_index=True)
    if design is None or isinstance(design, Mapping):
        cells, trials = pd.DataFrame({0: cells.index}), _USUAL_TRIALS if trials is None else trials
    places = sheet.people()
    chosen = {who: places[who] for who in columns.levels_of(sheet.data["person"])}
    for who, at in chosen.items() if trials is not None else []:
        chosen[who] = at[_resized(group(cells.iloc[at], list(cells))[0], trials)]
    rows = [sheet.table.iloc[at].reset_index(drop=True) for at in chosen.values()]
    window = Window()
    if models[0].family.timed:
        window = options.window(1.0)._replace(withheld=withheld)
    plans = []
    for model, (factors, rules, stimulus) in zip(models, bound, strict=True):
        blank = [Person(who, factors, x, 0 * x, 0.0 * x) for who, x in chosen.items()]
        stimulus = stimulus or options.stimulus
        seen = window if model.family.timed else Window()
        plans.append(
            Plan(model, Trials(blank, rules, labels, seen, sheet.excluded, [], stimulus), rows)
        )
    return plans
