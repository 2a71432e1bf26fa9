"""A fit's predictions over its data: proportions, RTs, accuracy by RT, and ROCs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from choicefit.analysis.plots import style
from choicefit.analysis.plots.style import BLUE, DASHES, MARKERS, Figure, interval, wrap
from choicefit.analysis.predictive import PredictiveCheck
from choicefit.compiled import Array

_THREE_QUANTILES = [0, 2, 4]
_QUANTILES = "RT (s): .1, .5 and .9 quantiles"
_DATA: dict[str, Any] = {"color": "black", "linestyle": "", "markersize": 4, "label": "Data"}
_MODEL: dict[str, Any] = {"color": BLUE, "label": "Model, 95%"}


def _title(people: int) -> str:
    return f"Mean of {people} participants" if people > 1 else ""


def distributions(check: PredictiveCheck) -> Figure:
    """Each response's RTs, with areas in proportion to how often it is given."""
    figure, grid = style.panels(check.cells, _title(check.people), sharex=True, sharey=True)
    edges, (low, middle, high) = check.edges, interval(check.densities[1:])
    x, colours = (edges[1:] + edges[:-1]) / 2, style.colours(len(check.responses))
    names = list(map(wrap, check.responses))
    for c, axes in enumerate(grid):
        for r in check.timed:
            name, colour = names[r], colours[r]
            marks = {"color": colour, "marker": MARKERS[r % 8], "markersize": 2.5, "linestyle": ""}
            axes.fill_between(x, low[c, r], high[c, r], color=colour, alpha=0.25, linewidth=0)
            axes.plot(x, middle[c, r], DASHES[r % 4], color=colour, lw=1, label=f"Model: {name}")
            axes.plot(x, check.densities[0, c, r], **marks, label=f"Data: {name}")
    return style.finish(figure, "RT (s)", "Density (1/s)")


def quantiles(check: PredictiveCheck) -> Figure:
    """The quantile-probability plot. A thin line joins each observation to its prediction."""
    titles = [f"Response {check.responses[r]}" for r in check.timed]
    figure, grid = style.panels(titles, _title(check.people), (3.6, 3.2), sharey=True)
    proportions, times = interval(check.proportions[1:])[1], interval(check.quantiles[1:])
    for r, axes in zip(check.timed, grid, strict=True):
        x_data = check.proportions[0, :, r].repeat(times.shape[-1])
        x_model = proportions[:, r].repeat(times.shape[-1])
        observed = check.quantiles[0, :, r].ravel()
        low, middle, high = times[:, :, r].reshape(3, -1)
        axes.plot([x_data, x_model], [observed, middle], color="0.75", linewidth=0.6)
        axes.errorbar(x_model, middle, (middle - low, high - middle), fmt="x", lw=1, ms=4, **_MODEL)
        axes.plot(x_data, observed, marker="o", **_DATA)
    return style.finish(figure, "Proportion of trials", "RT (s): .1, .3, .5, .7 and .9 quantiles")


def _rows(axes: Axes, values: Array) -> None:
    """A row for each cell, for values (1 + replications, cells, marks)."""
    rows = np.arange(values.shape[1]).repeat(values.shape[2])
    low, middle, high = interval(values[1:]).reshape(3, -1)
    axes.errorbar(
        middle, rows + 0.13, None, (middle - low, high - middle), "x", ms=4, lw=1, **_MODEL
    )
    axes.plot(values[0].ravel(), rows - 0.13, marker="o", **_DATA)
    style.tidy(axes).grid(axis="y", color="0.92")


def rates(check: PredictiveCheck) -> Figure:
    """For two responses: the second one's rate (hits, or false alarms), and both ones' RTs."""
    names = list(map(wrap, check.responses))
    timed = check.timed[::-1] if np.isfinite(check.quantiles).any() else []
    figure = style.blank(
        4.5 + 2.75 * len(timed), 0.7 + 0.36 * len(check.cells), _title(check.people)
    )
    first, *rest = figure.subplots(1, 1 + len(timed), sharey=True, squeeze=False)[0]
    _rows(first, check.proportions[:, :, 1:])
    first.set_xlabel(f"Proportion of {names[1]} responses", fontsize=9)
    for axes, r in zip(rest, timed, strict=True):
        _rows(axes, check.quantiles[:, :, r, _THREE_QUANTILES])
        axes.set_title(f"Response {names[r]}", fontsize=9)
        axes.set_xlabel(_QUANTILES, fontsize=9)
    first.set_yticks(range(len(check.cells)), [wrap(cell, 44) for cell in check.cells])
    first.set_ylim(len(check.cells) - 0.5, -0.5)
    return style.finish(figure)


def ratings(check: PredictiveCheck) -> Figure:
    """Each response's proportion, over its RT quantiles."""
    cells, x = check.cells, np.arange(len(check.responses))
    parts = [("Proportion", check.proportions[..., None])]
    if np.isfinite(check.quantiles).any():
        parts.append((_QUANTILES.replace(": ", ":\n"), check.quantiles[..., _THREE_QUANTILES]))
    across = min(len(cells), 4 if len(cells) <= 12 else 6)
    down = len(parts) * -(-len(cells) // across)
    figure = style.blank(2.6 * across, 2.0 * down, _title(check.people))
    grid = figure.subplots(down, across, squeeze=False, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        if (c := row // len(parts) * across + column) >= len(cells):
            axes.remove()
            continue
        name, values = parts[row % len(parts)]
        for low, middle, high in interval(values[1:, c]).transpose(2, 0, 1):
            axes.vlines(x, low, high, BLUE, alpha=0.35, linewidth=5)
            axes.plot(x, middle, marker="x", markersize=4, linewidth=1, **_MODEL)
        axes.plot(x, values[0, c], marker="o", **_DATA)
        long = sum(map(len, check.responses)) > 24
        style.tidy(axes).set_xticks(x, map(wrap, check.responses), rotation=90 * long)
        axes.set_xlim(-0.4, x.size - 0.6)
        axes.set_title("" if row % len(parts) else wrap(cells[c]), fontsize=9)
        axes.set_ylabel("" if column else name, fontsize=9)
    return style.finish(figure, "Response")


def _over_rts(table: pd.DataFrame, people: int, name: str) -> Figure:
    """Each condition's observed points, and the model's line with its 95% band."""
    figure, (axes,) = style.panels([""], _title(people), (4.6, 3.4))
    parts = [*table.groupby("condition", sort=False)]
    for i, ((cell, part), colour) in enumerate(zip(parts, style.colours(len(parts)), strict=True)):
        x, label = part["predicted_rt"], f": {wrap(cell)}" * bool(cell)
        axes.fill_between(x, part["lower"], part["upper"], color=colour, alpha=0.22, linewidth=0)
        axes.plot(x, part["predicted"], DASHES[i % 4], color=colour, lw=1, label=f"Model{label}")
        marks = {"color": colour, "markersize": 4, "label": f"Data{label}"}
        axes.plot(part["observed_rt"], part["observed"], MARKERS[i % 8], **marks)
    return style.finish(figure, "RT (s)", name)


def delta(table: pd.DataFrame, people: int) -> Figure:
    """The delta plot, of the table from `Fit.delta_function`."""
    figure = _over_rts(table, people, f"Difference in RT (s)\n{wrap(table['contrast'][0], 60)}")
    figure.axes[0].axhline(0, color="0.8", linewidth=0.8, zorder=0)
    return figure


def caf(table: pd.DataFrame, people: int) -> Figure:
    """The conditional accuracy functions, of the table from `Fit.conditional_accuracy`."""
    return _over_rts(table, people, "Proportion correct")


def _draw_rocs(axes: Axes, curves: dict[tuple[str, str], Array], on_z: bool) -> None:
    names = list(dict.fromkeys(condition for _, condition in curves))
    modelled = any(source == "model" for source, _ in curves)
    for i, (name, colour) in enumerate(zip(names, style.colours(len(names)), strict=True)):
        for source in ("model", "data") if modelled else ("data",):
            means = curves[source, name]
            (x, y), (low, _, high) = means[0].T, interval(means[1:])
            label = f"{source.capitalize()}: {wrap(name)}" if modelled else wrap(name)
            if source == "model":
                # The band's edges run through the corners that are worst and best for accuracy.
                edge = np.r_[np.c_[low[:, 0], high[:, 1]], np.c_[high[:, 0], low[:, 1]][::-1]]
                axes.fill(*edge.T, color=colour, alpha=0.22, linewidth=0)
                axes.plot(x, y, DASHES[i % 4], marker="x", markersize=4, color=colour, label=label)
                continue
            errors = np.abs([means[0] - low, high - means[0]])
            form = MARKERS[i % 8] + ("" if modelled else DASHES[i % 4])
            axes.errorbar(
                x, y, errors[..., 1], errors[..., 0], form, color=colour, ms=4, lw=0.8, label=label
            )
    axes.axline((0.5, 0.5) if not on_z else (0, 0), slope=1, color="0.8", linewidth=0.8, zorder=0)
    names = ["False-alarm rate", "Hit rate"]
    x_name, y_name = (f"z({name.lower()})" if on_z else name for name in names)
    axes.set(xlabel=x_name, ylabel=y_name, **{} if on_z else {"xlim": (0, 1), "ylim": (0, 1.01)})


def roc(panels: dict[str, dict[tuple[str, str], Array]], people: int) -> Figure:
    """ROCs, with bars for the data's 95% intervals and bands for the model's.

    Args:
        panels: For `"ROC"`, `"zROC"` or both, the points (1 + draws, points, 2) of each source and
            condition.
        people: How many people were averaged.
    """
    figure, grid = style.panels(list(panels), _title(people), (4.2, 3.6))
    for axes, (title, curves) in zip(grid, panels.items(), strict=True):
        _draw_rocs(axes, curves, title == "zROC")
    return style.finish(figure)
