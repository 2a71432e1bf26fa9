"""The data beside the fit's predictions: response proportions, RT quantiles and histograms.

Each figure is taken for every person and then averaged, in the data and in each simulated copy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis.replicas import replicate
from choicefit.compiled import Array
from choicefit.data.labels import find_column, text
from choicefit.data.options import as_list
from choicefit.errors import unknown
from choicefit.inference.goodness import LEVELS
from choicefit.model.coding import conditions, group
from choicefit.model.design import CORRECT
from choicefit.model.trials import Trials
from choicefit.results.estimates import Estimates

# A number with more levels is cut into quarters, and factors are pooled to keep to so many cells.
_MOST_LEVELS, _MOST_CELLS = 12, 36
_COPIES, _SIMULATED = (30, 200), 6_000_000
# A person's quantiles count where they gave a response at least this often.
_FEWEST, _BINS = 5, 30
MISS = 3.0
"""An observation this many predictive SDs out is a miss."""


def chosen_people(fit: Estimates, participant: Any) -> list[int]:
    """The places of everyone with estimates, or of one participant."""
    if participant is None:
        return fit.fitted
    places = {text(fit.people[i].participant): i for i in fit.fitted}
    if text(participant) not in places:
        raise unknown("participant", text(participant), places)
    return [places[text(participant)]]


def shown_factors(trials: Trials, people: list[int]) -> pd.DataFrame:
    """These people's factors. The correct response stands in for a stimulus in no formula."""
    factors = pd.concat([trials.people[i].factors for i in people], ignore_index=True)
    if CORRECT in factors:
        correct, name = factors.pop(CORRECT).to_numpy(), trials.stimulus
        if name and name not in factors:
            factors.insert(0, name, np.array(trials.responses, dtype=object)[correct])
    return factors


def _cells(factors: pd.DataFrame, by: Sequence[str] | str | None) -> tuple[Array, list[str]]:
    names = list(factors) if by is None else [find_column(factors, name) for name in as_list(by)]
    for name in names:
        if factors[name].dtype.kind == "f" and factors[name].nunique() > _MOST_LEVELS:
            factors[name] = pd.qcut(factors[name], 4, duplicates="drop")
    while by is None and group(factors, names)[1].size > _MOST_CELLS:
        names.pop()
    index, first = group(factors, names)
    return index, [", ".join(parts) for parts in conditions(factors, names, first)]


def _quantiles(bucket: Array, rt: Array, counts: Array) -> Array:
    """(copies, buckets, levels) of each bucket's RTs, for trials (copies, trials)."""
    span = 2 * np.nanmax(rt, initial=1.0)
    ordered = np.sort(bucket * span + np.nan_to_num(rt), axis=1) % span
    places = (counts.cumsum(axis=1) - counts)[..., None] + (counts[..., None] - 1) * LEVELS
    rows, places = np.arange(len(rt))[:, None, None], places.clip(0, rt.shape[1] - 1)
    low, high = (ordered[rows, rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    return np.asarray(low + (high - low) * (places % 1))


def _figures(
    cell: Array, response: Array, rt: Array, shape: tuple[int, int], edges: Array | None
) -> Array:
    """One person's (copies, cells, responses, figures): a share, the quantiles, and densities."""
    full = len(rt), shape[0], shape[1] + 1
    bucket = cell * full[2] + response % full[2]  # the last of a cell's is for no response
    every = bucket + full[1] * full[2] * np.arange(len(rt))[:, None]
    counts = np.bincount(every.ravel(), minlength=math.prod(full)).reshape(*full, 1)
    trials = counts[0].sum(axis=1, keepdims=True)
    trials = np.where(trials, trials, np.nan)
    quantiles, densities = np.full((*full, LEVELS.size), np.nan), np.empty((*full, 0))
    if edges is not None:
        found = _quantiles(bucket, rt, counts.reshape(len(rt), -1)).reshape(quantiles.shape)
        quantiles = np.where((counts > 0) & (counts[0] >= _FEWEST), found, np.nan)
        inside = (edges[0] <= rt) & (rt < edges[-1])
        bins = every[inside] * _BINS + edges.searchsorted(rt[inside], "right") - 1
        found = np.bincount(bins, minlength=math.prod(full) * _BINS).reshape(*full, _BINS)
        densities = found / (trials * (edges[1] - edges[0]))
    return np.concatenate([counts / trials, quantiles, densities], axis=-1)[:, :, :-1]


@dataclass(frozen=True)
class Patterns:
    """Arrays are (copies, cells, responses, ...). Copy 0 is the data."""

    cells: list[str]
    responses: list[str]
    people: int
    shares: Array
    quantiles: Array
    densities: Array
    edges: Array

    @classmethod
    def of(cls, fit: Estimates, participant: Any = None, by: Any = None) -> "Patterns":
        places = chosen_people(fit, participant)
        people = [fit.trials.people[i] for i in places]
        index, cells = _cells(shown_factors(fit.trials, places), by)
        copies = int(np.clip(_SIMULATED // index.size, *_COPIES))
        low, high = np.nanquantile(np.concatenate([person.rt for person in people]), [0.002, 0.99])
        edges = np.linspace(0.8 * low, high + 1e-3, _BINS + 1)
        shape, ends = (
            (len(cells), len(fit.trials.responses)),
            np.cumsum([p.rt.size for p in people]),
        )
        totals: Any = 0
        counted: Any = 0
        for i, person, cell in zip(places, people, np.split(index, ends[:-1]), strict=True):
            response, rt = replicate(fit, i, copies)
            trials = cell, np.vstack([person.response, response]), np.vstack([person.rt, rt])
            own = _figures(*trials, shape, edges if fit.model.family.timed else None)
            totals, counted = totals + np.nan_to_num(own), counted + np.isfinite(own)
        shares, quantiles, densities = np.split(
            totals / np.where(counted, counted, np.nan), [1, 1 + LEVELS.size], axis=-1
        )
        labels = list(map(text, fit.trials.responses))
        return cls(cells, labels, len(people), shares[..., 0], quantiles, densities, edges)

    def table(self) -> pd.DataFrame:
        """Each observed proportion and quantile, its 95% predictive interval, and its ``z``."""
        values = np.concatenate([self.shares[..., None], self.quantiles], axis=-1)
        names = ["proportion", *(f"RT quantile {level:g}" for level in LEVELS)]
        index = pd.MultiIndex.from_product([self.cells, self.responses, names])
        copies = pd.DataFrame(values[1:].reshape(len(values) - 1, -1))
        table = index.to_frame(False, ["condition", "response", "statistic"])
        table["observed"], table["predicted"] = values[0].ravel(), copies.mean()
        table["lower"], table["upper"] = copies.quantile([0.025, 0.975]).to_numpy()
        table["z"] = (table["observed"] - table["predicted"]) / copies.std().clip(lower=1e-3)
        return table.dropna(subset="observed").reset_index(drop=True)
