"""``choicefit.roc``: tracing each person's curves, from data or from a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis.patterns import shown_factors
from choicefit.analysis.rocs import DATA, MODEL, ROC, Curve
from choicefit.compiled import Array
from choicefit.data.columns import levels_of
from choicefit.data.labels import find_column, key, matches, text
from choicefit.data.options import Options, as_list
from choicefit.errors import InputError, listing, unknown
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.model.coding import conditions, group
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.stimuli import are_reversed, usual_lures
from choicefit.model.trials import Trials, prepare
from choicefit.model.true_values import draw_trials
from choicefit.results.estimates import Estimates

# Posterior draws, and the trials in each cell that stand in for a missing likelihood.
_DRAWS, _SIMULATED = 200, 2000


@dataclass(frozen=True)
class _Layout:
    stimulus: str
    lures: list[Any]
    bias: str | None
    by: list[str]

    def curves(
        self, source: str, who: Any, cells: pd.DataFrame, counts: Array, responses: list[Any]
    ) -> Iterator[Curve]:
        """From counts (1 + draws, cells, responses)."""
        is_lure = matches(cells[self.stimulus].to_numpy(), self.lures)
        targets, columns = cells[~is_lure], [self.stimulus, *self.by]
        first = group(targets, columns)[1][: len(targets)]
        for row, name in zip(first, conditions(targets, columns, first), strict=True):
            alike = (cells[columns] == targets[columns].iloc[row]).to_numpy()
            # A factor of the targets alone, such as their strength, does not split the lures.
            shared = [i for i in range(1, len(columns)) if (alike[:, i] & is_lure).any()]
            sides = np.array([is_lure & alike[:, shared].all(axis=1), alike.all(axis=1)])
            if self.bias:
                levels = levels_of(cells[self.bias])
                masks = sides & (
                    cells[self.bias].to_numpy() == np.array(levels, object)[:, None, None]
                )
                sums = np.einsum("psc,dcr->dpsr", masks, counts)
                points, above, total = list(map(text, levels)), sums[..., 1], sums.sum(axis=-1)
            else:
                sums = np.einsum("sc,dcr->drs", sides, counts)[:, ::-1].cumsum(axis=1)
                points, above, total = list(map(text, responses[:0:-1])), sums[:, :-1], sums[:, -1:]
            total = np.broadcast_to(total, above.shape)
            kept, least = (total[0] > 0).all(axis=1), 0.5 if source == DATA else 1e-9
            above, total = above[:, kept], total[:, kept]
            inside = np.clip(above, least, total - least)
            rates = inside / total
            if source == MODEL:  # the median, which is the same point on both scales
                rates[0] = np.median(rates[1:], axis=0)
            if kept.any():
                shown = [point for point, keep in zip(points, kept, strict=True) if keep]
                moved = (inside != above)[0].any(axis=1) & (source == DATA)
                yield Curve(source, who, ", ".join(name), shown, rates, moved)


def stimulus_of(fit: Estimates) -> str:
    """The fit's stimulus column, or else its first factor with a usual label for lures."""
    factors = fit.trials.factors
    labelled = [name for name in factors if factors[name].dtype.kind not in "fib"]
    marked = [x for x in labelled if usual_lures(factors[x])]
    return fit.trials.stimulus or next(iter(marked), "stimulus")


def _lures(trials: Trials, places: list[int], stimuli: pd.Series, given: Any) -> list[Any]:
    levels = levels_of(stimuli)
    first = [x for x in levels if len(trials.responses) == 2 and key(x) == key(trials.responses[0])]
    lures = as_list(given) or usual_lures(stimuli) or first
    is_lure = matches(stimuli.to_numpy(), lures)
    if is_lure.all() or not is_lure.any():
        raise InputError(f"Say which of {listing(map(text, levels))} are the lures, with lure=.")
    response = np.concatenate([trials.people[i].response for i in places])
    if are_reversed(is_lure, response):
        raise InputError(
            f"The lures, {listing(map(text, lures))}, get the higher responses. List responses= "
            "from surest lure to surest target, or name the lures with lure=."
        )
    return lures


def _chances(fit: Estimates, person: int, design: Design) -> Array:
    """The chance of each response, (1 + draws, cells, responses). The first row is spare."""
    window = fit.trials.people[person].within(fit.trials.window)
    values, family = fit.parameters(person, design, fit.spread(_DRAWS)), design.family
    if family.likelihood is None:
        rows = np.arange(design.cells).repeat(_SIMULATED)
        response = draw_trials(family, values, rows, window, np.random.default_rng(0))[0]
        each = response.reshape(_DRAWS, design.cells, -1, 1) == np.arange(family.responses)
        chances = each.sum(axis=2) / each.sum(axis=(2, 3))[..., None].clip(1)
    elif isinstance(family.likelihood, Likelihood):
        cell, response, end = np.indices((design.cells, family.responses, 2)).reshape(3, -1)
        times = np.array([window.low, min(window.high, window.deadline)])[end]
        later = family.likelihood.later_than(values, cell, response, times, family.responses)
        chances = (later[::2] - later[1::2]).T.reshape(_DRAWS, design.cells, -1)
        chances = chances / chances.sum(axis=2, keepdims=True)
    else:
        chances = family.likelihood.probabilities(values).T
    return np.concatenate([chances[:1], chances])


def _read(data: Any, columns: list[str], responses: Any, options: dict[str, Any]) -> Trials:
    for name in options.keys() - Options.__dataclass_fields__.keys():
        raise unknown("argument", name, Options.__dataclass_fields__)
    terms = ":".join(f"C(`{name}`)" for name in columns)
    model = Model("sdt", f"mu ~ {terms}", responses=responses)
    return prepare(model, data, Options(stimulus=columns[0], **options))


def roc(
    data: Any,
    *,
    stimulus: str | None = None,
    lure: Any = None,
    bias: str | None = None,
    by: str | Sequence[str] | None = None,
    responses: Sequence[Any] | None = None,
    **options: Any,
) -> ROC:
    """Each person's ROC and zROC, from data, or from a fit and its data.

    Args:
        stimulus: The column that tells lures from targets. Each kind of target gets a curve.
        lure: The lures' label, unless it is a usual one such as "new".
        bias: For two responses: the column whose levels give the points.
        by: Columns whose levels get curves of their own. Others are pooled.
        responses: The labels, from surest lure to surest target, if sorting does not give that.
        options: Any of ``fit``'s arguments about the data, such as ``confidence`` or ``count``.
    """
    fit = data if isinstance(data, Estimates) else None
    if fit and (options or responses or fit.trials.people[0].table):
        raise InputError("A fit has its data already, and needs trials rather than quantiles.")
    stimulus = stimulus or (stimulus_of(fit) if fit else "stimulus")
    named = [stimulus, *as_list(bias), *as_list(by)]
    trials = fit.trials if fit else _read(data, named, responses, options)
    places = fit.fitted if fit else [i for i, person in enumerate(trials.people) if person.rt.size]
    factors = shown_factors(trials, places)
    named = [find_column(factors, name) for name in named]
    if bias and len(trials.responses) > 2:
        raise InputError(
            "bias is for two responses. Use by for a rating ROC at each of its levels."
        )
    lures = _lures(trials, places, factors[named[0]], lure)
    layout = _Layout(named[0], lures, named[1] if bias else None, named[1 + bool(bias) :])
    curves: list[Curve] = []
    rng, kinds = np.random.default_rng(0), len(trials.responses)
    for i in places:
        person, own = trials.people[i], shown_factors(trials, [i])
        (index, first), given = group(own, named), person.response >= 0
        flat = np.bincount((index * kinds + person.response)[given], minlength=first.size * kinds)
        totals = (counts := flat.reshape(-1, kinds)).sum(axis=1)
        # The data's intervals come from resampling each cell's trials.
        again = rng.multinomial(totals, counts / totals.clip(1)[:, None], (_DRAWS, first.size))
        tables = {DATA: np.concatenate([counts[None], again])}
        if fit:
            design = fit.posterior(i).design
            weights = np.zeros((first.size, design.cells))
            np.add.at(weights, (index[given], design.cell[given]), 1)
            tables[MODEL] = weights @ _chances(fit, i, design)
        for source, table in tables.items():
            curves += layout.curves(
                source, person.identifier, own.iloc[first], table, trials.responses
            )
    return ROC(curves)
