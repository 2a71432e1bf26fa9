"""Recovery, calibration, comparisons and training."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from choicefit.analysis.findings import GOOD, Findings
from choicefit.analysis.plots import style
from choicefit.analysis.plots.estimates import wanted
from choicefit.analysis.plots.style import BLUE, ORANGE, Figure, plain
from choicefit.errors import InputError
from choicefit.model.outputs import Label

if TYPE_CHECKING:
    from choicefit.analysis.comparison import Comparison

_MOST_PANELS, _MOST_BARS = 36, 150
_LOSSES = ("Training", "Held out")


def _by_value(study: Findings, table: pd.DataFrame, parameters: Any) -> dict[str, pd.DataFrame]:
    parts = {
        Label(*keys): own for keys, own in table.groupby(["parameter", "condition"], sort=False)
    }
    if not parts:
        raise InputError("The two models have no value in common to plot. See cross().")
    chosen = wanted(list(parts), parameters)[:_MOST_PANELS]
    return {study.model.family.with_unit(*label): parts[label] for label in chosen}


def _largest(study: Findings) -> tuple[pd.DataFrame, str]:
    table = study.estimates.dropna(subset="truth")
    most = study.estimates["trials"].max()
    return table[table["trials"] == most], f"{len(study.truths)} people, {most} trials a cell"


def recovery(study: Findings, parameters: Any = None) -> Figure:
    table, title = _largest(study)
    parts = _by_value(study, table, parameters)
    result, grid = style.panels(list(parts), title, (2.3, 2.2))
    for axes, own in zip(grid, parts.values(), strict=True):
        some, size = own[:_MOST_BARS], 3.0 if len(own) < 300 else 1.8
        missed = (own["truth"] < own["lower"]) | (own["truth"] > own["upper"])
        axes.vlines(some["truth"], some["lower"], some["upper"], "0.82", linewidth=0.6)
        for chosen, form, colour, name in (
            (~missed, "o", BLUE, "Estimate"),
            (missed, "x", ORANGE, "Interval misses"),
        ):
            axes.plot(
                own["truth"][chosen], own["mean"][chosen], form, color=colour, ms=size, label=name
            )
        axes.axline((own["truth"].mean(),) * 2, slope=1, color="black", linewidth=0.7)
    return style.finish(result, "True value", "Estimate, with 95% intervals")


def calibration(study: Findings, parameters: Any = None) -> Figure:
    """The ranks' distribution function minus the uniform's, in Kolmogorov's 95% band."""
    table, title = _largest(study)
    parts = _by_value(study, table, parameters)
    result, grid = style.panels(list(parts), title, sharex=True, sharey=True)
    for axes, own in zip(grid, parts.values(), strict=True):
        x, reach = np.linspace(0, 1, 101), stats.kstwo.ppf(0.95, len(own))
        axes.axhspan(-reach, reach, color="0.9", label="95% band")
        axes.plot(
            x, (own["rank"].to_numpy() <= x[:, None]).mean(axis=1) - x, color=BLUE, label="Ranks"
        )
    return style.finish(
        result, "Rank of the true value among the draws", "Cumulative share, less the expected"
    )


def trials(study: Findings, parameters: Any = None) -> Figure:
    parts = _by_value(study, study.reliability(), parameters)
    result, grid = style.panels(list(parts), "", sharex=True, sharey=True)
    for axes, own in zip(grid, parts.values(), strict=True):
        axes.axhline(GOOD, color="0.7", linestyle="--", linewidth=0.8)
        axes.semilogx(own["trials"], own["r"], "o-", color=BLUE, markersize=4)
        axes.set_xticks(own["trials"], own["trials"])
        axes.set_xticks([], minor=True)
    return style.finish(result, "Trials in each cell", "Correlation of estimate and truth")


def comparison(table: "Comparison") -> Figure:
    result = style.blank(7, 0.4 + 0.34 * len(table))
    axes, rows = style.tidy(result.add_subplot()), np.arange(len(table))
    for name, title, form, colour, shift in (
        ("waic", "WAIC", "o", BLUE, -0.12),
        ("looic", "PSIS-LOO", "s", ORANGE, 0.12),
    ):
        gap, error = table[f"{name}_diff"], table.margins(name)
        axes.errorbar(gap, rows + shift, None, error, form, color=colour, ms=4, lw=1, label=title)
    axes.axvline(0, color="0.7", linewidth=0.8)
    axes.set_yticks(rows, map(plain, table["model"]))
    axes.set_ylim(len(table) - 0.5, -0.5)
    return style.finish(result, f"Deviance above the best model's, ± {table.criterion}")


def training(card: dict[str, Any]) -> Figure:
    if not (losses := card.get("losses")):
        raise InputError("This network's card has no losses. One that train() writes has them.")
    result, grid = style.panels([f"Stage: {name}" for name in losses], card["family"], (3.6, 2.6))
    for axes, curve in zip(grid, losses.values(), strict=True):
        steps, *both = np.transpose(curve)
        for own, form, colour, name in zip(
            both, (".-", "x--"), (BLUE, ORANGE), _LOSSES, strict=False
        ):
            axes.plot(steps, own, form, color=colour, label=name)
    return style.finish(result, "Training step", "Loss (nats)")
