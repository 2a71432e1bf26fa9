"""What all plots share: colours, grids of panels, and users' labels as plain text."""

import textwrap
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from choicefit.analysis.reports.page import as_png
from choicefit.compiled import Array
from choicefit.data.options import as_list
from choicefit.errors import unknown
from choicefit.model.outputs import Label
from choicefit.results.estimates import INTERVAL

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ with them.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#555555"
_COLOURS = [BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
MARKERS = "os^Dv<>P"
DASHES = ["-", "--", "-.", ":"]
MAX_PANELS = 36


class Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show it even where pyplot was never imported."""
        return as_png(self, dpi=100)


def colours(count: int) -> list[Any]:
    """Distinct ones for a few things, and a ramp of lightness for many."""
    ramp = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count))
    return _COLOURS[:count] if count <= len(_COLOURS) else list(ramp)


def wrap(label: object, width: int = 30) -> str:
    """A label wrapped at its commas where it is long, and never read as mathematics."""
    parts = (
        str(label)[:150].replace(", ", ",\0").replace(" ", "\N{NO-BREAK SPACE}").replace("\0", " ")
    )
    return textwrap.fill(
        parts, width, max_lines=4, placeholder="…", break_long_words=False
    ).replace("$", r"\$")


def tidy(axes: Axes) -> Axes:
    """Drop the top and right spines, and use few small ticks."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def blank(width: float, height: float, title: str = "") -> Figure:
    """An empty figure whose panels take about this many inches."""
    figure = Figure((max(width, 5.5), height + 0.9), layout="constrained")
    if title:
        figure.suptitle(wrap(title, 90), fontsize=11)
    return figure


def panels(
    titles: list[str], title: str, size: tuple[float, float] = (2.4, 2.0), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A grid with a panel for each title, up to six across."""
    across = len(titles) if len(titles) <= 4 else min((4, 3, 5), key=lambda n: -len(titles) % n)
    across = 6 if len(titles) > 20 else across
    down = -(-len(titles) // across)
    figure = blank(across * size[0], down * size[1], title)
    grid = figure.subplots(down, across, squeeze=False, **shared).ravel().tolist()
    for axes, name in zip(grid, titles, strict=False):
        tidy(axes).set_title(wrap(name), fontsize=9)
    for i in range(len(titles), len(grid)):
        grid[i].remove()
        grid[i - across].tick_params(labelbottom=True)
    return figure, grid[: len(titles)]


def finish(figure: Figure, x: str = "", y: str = "") -> Figure:
    """Label the axes that all panels share, and gather the legend beside them."""
    for label, setter in ((x, figure.supxlabel), (y, figure.supylabel)):
        if label:
            setter(label, fontsize=10)
    found = [zip(*axes.get_legend_handles_labels()[::-1], strict=True) for axes in figure.axes]
    if entries := {label: handle for pairs in found for label, handle in pairs}:
        figure.legend(
            entries.values(), entries, loc="outside right center", fontsize=8, frameon=False
        )
        figure.set_figwidth(figure.get_figwidth() + 1.3)
    return figure


def interval(draws: Array) -> Array:
    """The 2.5%, 50% and 97.5% points along the first axis, ignoring what is missing."""
    some = np.isfinite(draws).any(axis=0)
    levels = INTERVAL[0], 0.5, INTERVAL[1]
    return np.where(some, np.nanquantile(np.where(some, draws, 0), levels, axis=0), np.nan)


def select_labels(labels: list[Label], parameters: Any) -> list[Label]:
    """The labels that `parameters` names, whole or by parameter. Without any, all of them."""
    known = dict.fromkeys(name for label in labels for name in (label.parameter, str(label)))
    for name in as_list(parameters):
        if name not in known:
            raise unknown("value", name, known)
    names = as_list(parameters) or known
    return [label for label in labels if label.parameter in names or str(label) in names]
