"""What all pictures share: colours, grids of panels, and users' labels as plain text."""

import io
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from choicefit.compiled import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ with them.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#555555"
_COLOURS = [BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
MARKERS = "os^Dv<>P"
DASHES = ["-", "--", "-.", ":"]


class Figure(figure.Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show it even where pyplot was never imported."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def colours(count: int) -> list[Any]:
    """Distinct ones for a few things, and a ramp of lightness for many."""
    ramp = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count))
    return _COLOURS[:count] if count <= len(_COLOURS) else list(ramp)


def plain(label: object, width: int = 30) -> str:
    """A label wrapped at its commas where it is long, and never read as mathematics."""
    parts = (
        str(label)[:150].replace(", ", ",\0").replace(" ", "\N{NO-BREAK SPACE}").replace("\0", " ")
    )
    return textwrap.fill(
        parts, width, max_lines=4, placeholder="…", break_long_words=False
    ).replace("$", r"\$")


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def blank(width: float, height: float, title: str = "") -> Figure:
    result = Figure((max(width, 5.5), height + 0.9), layout="constrained")
    if title:
        result.suptitle(plain(title, 90), fontsize=11)
    return result


def panels(
    titles: list[str], title: str, size: tuple[float, float] = (2.4, 2.0), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A grid with a panel for each title, up to six across."""
    across = len(titles) if len(titles) <= 4 else min((4, 3, 5), key=lambda n: -len(titles) % n)
    across = 6 if len(titles) > 20 else across
    down = -(-len(titles) // across)
    result = blank(across * size[0], down * size[1], title)
    grid = result.subplots(down, across, squeeze=False, **shared).ravel().tolist()
    for axes, name in zip(grid, titles, strict=False):
        tidy(axes).set_title(plain(name), fontsize=9)
    for i in range(len(titles), len(grid)):
        grid[i].remove()
        grid[i - across].tick_params(labelbottom=True)
    return result, grid[: len(titles)]


def finish(result: Figure, x: str = "", y: str = "") -> Figure:
    """Label the axes that all panels share, and gather the legend beside them."""
    for label, setter in ((x, result.supxlabel), (y, result.supylabel)):
        if label:
            setter(label, fontsize=10)
    found = [zip(*axes.get_legend_handles_labels()[::-1], strict=True) for axes in result.axes]
    if entries := {label: handle for pairs in found for label, handle in pairs}:
        result.legend(
            entries.values(), entries, loc="outside right center", fontsize=8, frameon=False
        )
        result.set_figwidth(result.get_figwidth() + 1.3)
    return result


def interval(copies: Array) -> Array:
    """The 2.5%, 50% and 97.5% points along the first axis, ignoring what is missing."""
    some = np.isfinite(copies).any(axis=0)
    return np.where(
        some, np.nanquantile(np.where(some, copies, 0), [0.025, 0.5, 0.975], axis=0), np.nan
    )
