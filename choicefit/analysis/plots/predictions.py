"""Predictions over data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from choicefit.analysis.patterns import Patterns
from choicefit.analysis.plots import style
from choicefit.analysis.plots.style import BLUE, DASHES, MARKERS, Figure, interval, plain
from choicefit.compiled import Array

_THREE = [0, 2, 4]
_QUANTILES = "RT (s): .1, .5 and .9 quantiles"
_DATA: dict[str, Any] = {"color": "black", "linestyle": "", "markersize": 4, "label": "Data"}
_MODEL: dict[str, Any] = {"color": BLUE, "label": "Model, 95%"}


def _title(patterns: Patterns) -> str:
    return f"Mean of {patterns.people} participants" if patterns.people > 1 else ""


def distributions(patterns: Patterns) -> Figure:
    """Each response's RTs, with areas in proportion to how often it is given."""
    result, grid = style.panels(patterns.cells, _title(patterns), sharex=True, sharey=True)
    edges, (low, middle, high) = patterns.edges, interval(patterns.densities[1:])
    x, colours = (edges[1:] + edges[:-1]) / 2, style.colours(len(patterns.responses))
    for c, axes in enumerate(grid):
        for r, (name, colour) in enumerate(
            zip(map(plain, patterns.responses), colours, strict=True)
        ):
            own = {"color": colour, "marker": MARKERS[r % 8], "markersize": 2.5, "linestyle": ""}
            axes.fill_between(x, low[c, r], high[c, r], color=colour, alpha=0.25, linewidth=0)
            axes.plot(x, middle[c, r], DASHES[r % 4], color=colour, lw=1, label=f"Model: {name}")
            axes.plot(x, patterns.densities[0, c, r], **own, label=f"Data: {name}")
    return style.finish(result, "RT (s)", "Density (1/s)")


def quantiles(patterns: Patterns) -> Figure:
    """The quantile-probability plot. A thin line joins each observation to its prediction."""
    titles = [f"Response {name}" for name in patterns.responses]
    result, grid = style.panels(titles, _title(patterns), (3.6, 3.2), sharey=True)
    shares, times = interval(patterns.shares[1:])[1], interval(patterns.quantiles[1:])
    for r, axes in enumerate(grid):
        seen, made = (x[:, r].repeat(times.shape[-1]) for x in (patterns.shares[0], shares))
        observed, (low, middle, high) = (
            patterns.quantiles[0, :, r].ravel(),
            times[:, :, r].reshape(3, -1),
        )
        axes.plot([seen, made], [observed, middle], color="0.75", linewidth=0.6)
        axes.errorbar(made, middle, (middle - low, high - middle), fmt="x", lw=1, ms=4, **_MODEL)
        axes.plot(seen, observed, marker="o", **_DATA)
    return style.finish(result, "Proportion of trials", "RT (s): .1, .3, .5, .7 and .9 quantiles")


def _across(axes: Axes, copies: Array) -> None:
    """A row for each cell, for values (copies, cells, marks)."""
    rows = np.arange(copies.shape[1]).repeat(copies.shape[2])
    low, middle, high = interval(copies[1:]).reshape(3, -1)
    axes.errorbar(
        middle, rows + 0.13, None, (middle - low, high - middle), "x", ms=4, lw=1, **_MODEL
    )
    axes.plot(copies[0].ravel(), rows - 0.13, marker="o", **_DATA)
    style.tidy(axes).grid(axis="y", color="0.92")


def rates(patterns: Patterns) -> Figure:
    """For two responses: the second one's rate (hits, or false alarms), and both ones' RTs."""
    names, timed = list(map(plain, patterns.responses)), bool(np.isfinite(patterns.quantiles).any())
    result = style.blank(4.5 + 5.5 * timed, 0.7 + 0.36 * len(patterns.cells), _title(patterns))
    first, *rest = result.subplots(1, 1 + 2 * timed, sharey=True, squeeze=False)[0]
    _across(first, patterns.shares[:, :, 1:])
    first.set_xlabel(f"Proportion of {names[1]} responses", fontsize=9)
    for axes, r in zip(rest, (1, 0), strict=False):
        _across(axes, patterns.quantiles[:, :, r, _THREE])
        axes.set_title(f"Response {names[r]}", fontsize=9)
        axes.set_xlabel(_QUANTILES, fontsize=9)
    first.set_yticks(range(len(patterns.cells)), [plain(cell, 44) for cell in patterns.cells])
    first.set_ylim(len(patterns.cells) - 0.5, -0.5)
    return style.finish(result)


def ratings(patterns: Patterns) -> Figure:
    """Each response's proportion, over its RT quantiles."""
    cells, x = patterns.cells, np.arange(len(patterns.responses))
    parts = [("Proportion", patterns.shares[..., None])]
    if np.isfinite(patterns.quantiles).any():
        parts.append((_QUANTILES.replace(": ", ":\n"), patterns.quantiles[..., _THREE]))
    across = min(len(cells), 4 if len(cells) <= 12 else 6)
    down = len(parts) * -(-len(cells) // across)
    result = style.blank(2.6 * across, 2.0 * down, _title(patterns))
    grid = result.subplots(down, across, squeeze=False, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        if (c := row // len(parts) * across + column) >= len(cells):
            axes.remove()
            continue
        name, copies = parts[row % len(parts)]
        for low, middle, high in interval(copies[1:, c]).transpose(2, 0, 1):
            axes.vlines(x, low, high, BLUE, alpha=0.35, linewidth=5)
            axes.plot(x, middle, marker="x", markersize=4, linewidth=1, **_MODEL)
        axes.plot(x, copies[0, c], marker="o", **_DATA)
        long = sum(map(len, patterns.responses)) > 24
        style.tidy(axes).set_xticks(x, map(plain, patterns.responses), rotation=90 * long)
        axes.set_xlim(-0.4, x.size - 0.6)
        axes.set_title("" if row % len(parts) else plain(cells[c]), fontsize=9)
        axes.set_ylabel("" if column else name, fontsize=9)
    return style.finish(result, "Response")
