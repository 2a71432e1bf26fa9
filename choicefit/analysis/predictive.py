"""The posterior predictive distribution of a fit's trials.

It gives replications of the data, each trial's log-likelihood, and posterior predictive checks
(Gelman, Meng & Stern 1996) of response proportions, RT quantiles and RT histograms.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis.simulate import response_columns
from choicefit.compiled import Array
from choicefit.data.labels import find_column, text
from choicefit.data.options import as_list
from choicefit.errors import InputError, whole_number
from choicefit.inference.goodness import LEVELS
from choicefit.model.coding import conditions, group
from choicefit.model.design import CORRECT
from choicefit.model.trials import Trials
from choicefit.model.true_values import draw_trials
from choicefit.results.estimates import INTERVAL, Estimates

# Unless it is told how many draws to use, `predict` keeps under both of these.
_PREDICTED_ROWS, _PREDICTED_DRAWS = 2_000_000, 100
# The trials whose log-likelihoods are held at once.
_CHUNK = 1000
# A number with more levels is cut into quarters, and factors are pooled to keep to so many cells.
_MAX_LEVELS, _MAX_CELLS = 12, 36
# A check simulates about this many trials, in a number of replications within this range.
_SIMULATED_TRIALS, _REPLICATIONS = 6_000_000, (30, 200)
# A person's quantiles count where they gave a response at least this often.
_MIN_RESPONSES = 5
_BINS = 30


def replicate(fit: Estimates, person: int, draws: int) -> tuple[Array, Array]:
    """A person's responses and RTs (draws, trials), simulated from that many posterior draws."""
    observed = fit.trials.people[person]
    if observed.table:
        raise InputError(
            "A table of quantiles has no trials to predict. Use simulate with the fit."
        )
    design, rng = fit._design(person), np.random.default_rng([fit.seed, person])
    values = fit._cell_parameters(person, design, fit._thinned(draws))
    return draw_trials(design.family, values, design.cell, observed.within(fit.trials.window), rng)


def predict(fit: Estimates, draws: int | None) -> pd.DataFrame:
    """Everyone's replicated trials as a table. See `Fit.predict`."""
    people = [fit.trials.people[i] for i in fit._fitted]
    if draws is None:
        draws = int(np.clip(_PREDICTED_ROWS // sum(p.rt.size for p in people), 1, _PREDICTED_DRAWS))
    draws, frames = whole_number("draws", draws, 1), []
    for i, person in zip(fit._fitted, people, strict=True):
        factors = person.factors.drop(columns=CORRECT, errors="ignore")
        rows = factors.iloc[np.tile(np.arange(len(factors)), draws)].reset_index(drop=True)
        keys = {"participant": person.identifier, "draw": np.arange(draws).repeat(len(factors))}
        columns = response_columns(fit.model, fit.trials, *replicate(fit, i, draws))
        frames.append(pd.concat([pd.DataFrame(keys), rows.assign(**columns)], axis=1))
    return pd.concat(frames, ignore_index=True)


def pointwise_log_likelihoods(
    fit: Estimates, person: int, draws: int
) -> Iterator[tuple[Array, Array, Array]]:
    """The log-likelihood of each of a person's trials at that many draws, in chunks of trials.

    Yields:
        The indices of the chunk's trials, log-likelihoods (draws, points), and each trial's point.
            Trials with the same likelihood, such as equal ratings in a cell, share a point.
    """
    design, observed, estimates = fit._design(person), fit.trials.people[person], fit.people[person]
    family, order = design.family, np.argsort(design.cell, kind="stable")
    window, thinned = observed.within(fit.trials.window), estimates.values[fit._thinned(draws)]
    coefficients = design.outputs.coefficients(estimates.labels, thinned)
    likelihood = estimates.distribution(family)
    for chunk in np.array_split(order, math.ceil(order.size / _CHUNK)):
        cells, cell = np.unique(design.cell[chunk], return_inverse=True)
        values = family.clip(design.parameter_map.stacked(cells).values(coefficients))
        response, rt = observed.coded[chunk], observed.rt[chunk]
        yield chunk, *likelihood.pointwise(values, cell, response, rt, family.responses, window)


def factor_table(trials: Trials, people: list[int]) -> pd.DataFrame:
    """These people's factors. The correct response stands in for a stimulus in no formula."""
    factors = pd.concat([trials.people[i].factors for i in people], ignore_index=True)
    if CORRECT in factors:
        correct, name = factors.pop(CORRECT).to_numpy(), trials.stimulus
        if name and name not in factors:
            factors.insert(0, name, np.array(trials.responses, dtype=object)[correct])
    return factors


def cells_by(factors: pd.DataFrame, by: Sequence[str] | str | None) -> tuple[Array, list[str]]:
    """The index of each trial's cell, and the cells' names."""
    names = list(factors) if by is None else [find_column(factors, name) for name in as_list(by)]
    for name in names:
        if factors[name].dtype.kind == "f" and factors[name].nunique() > _MAX_LEVELS:
            factors[name] = pd.qcut(factors[name], 4, duplicates="drop")
    while by is None and group(factors, names)[1].size > _MAX_CELLS:
        names.pop()
    index, first = group(factors, names)
    return index, [", ".join(parts) for parts in conditions(factors, names, first)]


def rt_quantiles(bucket: Array, rt: Array, counts: Array, levels: Array = LEVELS) -> Array:
    """The RT quantiles (data sets, buckets, levels) of trials (data sets, trials).

    Adding a multiple of the bucket's number to each RT lets one sort order all buckets at once.
    """
    span = 2 * np.nanmax(rt, initial=1.0)
    ordered = np.sort(bucket * span + np.nan_to_num(rt), axis=1) % span
    ranks = (counts.cumsum(axis=1) - counts)[..., None] + (counts[..., None] - 1) * levels
    rows, ranks = np.arange(len(rt))[:, None, None], ranks.clip(0, rt.shape[1] - 1)
    low, high = (ordered[rows, rounded(ranks).astype(int)] for rounded in (np.floor, np.ceil))
    return np.asarray(low + (high - low) * (ranks % 1))


def _statistics(
    cell: Array, response: Array, rt: Array, shape: tuple[int, int], edges: Array | None
) -> Array:
    """One person's proportions, RT quantiles and RT densities, joined along the last axis.

    Args:
        cell: Each trial's cell.
        response: (data sets, trials). The first data set is the observed one.
        rt: (data sets, trials).
        shape: The numbers of cells and of responses.
        edges: Those of the histogram's bins, if there are RTs.

    Returns:
        An array (data sets, cells, responses, statistics).
    """
    full = len(rt), shape[0], shape[1] + 1
    bucket = cell * full[2] + response % full[2]  # the last of a cell's is for no response
    every = bucket + full[1] * full[2] * np.arange(len(rt))[:, None]
    counts = np.bincount(every.ravel(), minlength=math.prod(full)).reshape(*full, 1)
    trials = counts[0].sum(axis=1, keepdims=True)
    trials = np.where(trials, trials, np.nan)
    quantiles, densities = np.full((*full, LEVELS.size), np.nan), np.empty((*full, 0))
    if edges is not None:
        found = rt_quantiles(bucket, rt, counts.reshape(len(rt), -1)).reshape(quantiles.shape)
        quantiles = np.where((counts > 0) & (counts[0] >= _MIN_RESPONSES), found, np.nan)
        inside = (edges[0] <= rt) & (rt < edges[-1])
        bins = every[inside] * _BINS + edges.searchsorted(rt[inside], "right") - 1
        found = np.bincount(bins, minlength=math.prod(full) * _BINS).reshape(*full, _BINS)
        densities = found / (trials * (edges[1] - edges[0]))
    return np.concatenate([counts / trials, quantiles, densities], axis=-1)[:, :, :-1]


def mean_over_people(
    fit: Estimates, people: list[int], statistics: Callable[[slice, Array, Array], Array]
) -> Array:
    """Statistics of each person's data and of its replications, averaged over those who have them.

    Args:
        statistics: It gets a person's rows in `factor_table`, and their responses and RTs
            (1 + replications, trials) with the observed ones first.
    """
    ends = np.cumsum([0, *(fit.trials.people[i].rt.size for i in people)]).tolist()
    replications = int(np.clip(_SIMULATED_TRIALS // ends[-1], *_REPLICATIONS))
    totals: Any = 0
    counted: Any = 0
    for i, rows in zip(people, starmap(slice, pairwise(ends)), strict=True):
        person, (response, rt) = fit.trials.people[i], replicate(fit, i, replications)
        response = fit.trials.window.outcomes(np.vstack([person.response, response]))
        found = statistics(rows, response, np.vstack([person.rt, rt]))
        totals, counted = totals + np.nan_to_num(found), counted + np.isfinite(found)
    return np.asarray(totals / np.where(counted, counted, np.nan))


def beside_predictions(table: pd.DataFrame, values: Array) -> pd.DataFrame:
    """A row for each of `values` (1 + replications, ...) that was observed, with its prediction."""
    predicted = pd.DataFrame(values[1:].reshape(len(values) - 1, -1))
    table = table.assign(observed=values[0].ravel(), predicted=predicted.mean())
    table["lower"], table["upper"] = predicted.quantile(INTERVAL).to_numpy()
    table["z"] = (table["observed"] - table["predicted"]) / predicted.std().clip(lower=1e-3)
    return table.dropna(subset="observed").reset_index(drop=True)


@dataclass(frozen=True)
class PredictiveCheck:
    """Statistics of the data and of its replications, each computed by person and then averaged.

    The arrays are (1 + replications, cells, responses, ...), with the observed data first.
    """

    cells: list[str]
    responses: list[str]
    timed: list[int]
    """The numbers of the responses that have RTs."""
    people: int
    proportions: Array
    quantiles: Array
    densities: Array
    edges: Array

    @classmethod
    def of(cls, fit: Estimates, participant: Any = None, by: Any = None) -> "PredictiveCheck":
        indices = fit._select(participant)
        people = [fit.trials.people[i] for i in indices]
        index, cells = cells_by(factor_table(fit.trials, indices), by)
        low, high = np.nanquantile(np.concatenate([person.rt for person in people]), [0.002, 0.99])
        edges = np.linspace(0.8 * low, high + 1e-3, _BINS + 1)
        shape = len(cells), len(fit.trials.responses)
        bins = edges if fit.model.family.timed else None
        means = mean_over_people(
            fit,
            indices,
            lambda rows, response, rt: _statistics(index[rows], response, rt, shape, bins),
        )
        proportions, quantiles, densities = np.split(means, [1, 1 + LEVELS.size], axis=-1)
        numbers = range(shape[1] * fit.model.family.timed)
        timed = [r for r in numbers if r != fit.trials.window.withheld]
        if fit.trials.window.go_no_go:
            quantiles[:, :, fit.trials.window.withheld] = np.nan
        labels = list(map(text, fit.trials.responses))
        statistics = proportions[..., 0], quantiles, densities
        return cls(cells, labels, timed, len(people), *statistics, edges)

    def table(self) -> pd.DataFrame:
        """Each observed proportion and quantile, its 95% predictive interval, and its `z`."""
        values = np.concatenate([self.proportions[..., None], self.quantiles], axis=-1)
        names = ["proportion", *(f"RT quantile {level:g}" for level in LEVELS)]
        index = pd.MultiIndex.from_product([self.cells, self.responses, names])
        table = index.to_frame(False, ["condition", "response", "statistic"])
        return beside_predictions(table, values)
