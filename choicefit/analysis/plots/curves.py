"""ROCs and zROCs."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from choicefit.analysis.plots import style
from choicefit.analysis.plots.style import DASHES, MARKERS, Figure, interval, plain
from choicefit.compiled import Array

if TYPE_CHECKING:
    from choicefit.analysis.rocs import Curve


def _mean(curves: list["Curve"], on_z: bool) -> Array:
    """Each point's mean over the people who have it, (1 + draws, points, 2)."""
    found: dict[str, list[Array]] = {}
    for curve in sorted(curves, key=lambda own: -len(own.points)):
        rates = special.ndtri(curve.rates) if on_z else curve.rates
        for i, point in enumerate(curve.points):
            found.setdefault(point, []).append(rates[:, i])
    means = np.stack([np.mean(own, axis=0) for own in found.values()], axis=1)
    return means[:, np.argsort(means[0].sum(axis=1))]


def _draw(axes: Axes, curves: list["Curve"], on_z: bool) -> None:
    names = list(dict.fromkeys(curve.condition for curve in curves))
    modelled = any(curve.source == "model" for curve in curves)
    for i, (name, colour) in enumerate(zip(names, style.colours(len(names)), strict=True)):
        for source in ("model", "data") if modelled else ("data",):
            means = _mean([x for x in curves if (x.source, x.condition) == (source, name)], on_z)
            (x, y), (low, _, high) = means[0].T, interval(means[1:])
            label = f"{source.capitalize()}: {plain(name)}" if modelled else plain(name)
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


def figure(curves: list["Curve"], kind: str) -> Figure:
    """Bars are the data's 95% intervals, and bands the model's."""
    people = len({curve.participant for curve in curves})
    titles = [title for title in ("ROC", "zROC") if kind in ("both", title.lower())]
    result, grid = style.panels(titles, f"Mean of {people} participants" * (people > 1), (4.2, 3.6))
    for axes, title in zip(grid, titles, strict=True):
        _draw(axes, curves, title == "zROC")
    return style.finish(result)
