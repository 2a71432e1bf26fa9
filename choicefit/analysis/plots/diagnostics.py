"""Plots of recovery studies, comparisons, validations and training runs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from choicefit.analysis.plots import style
from choicefit.analysis.plots.style import BLUE, ORANGE, Figure, wrap
from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.files import File
from choicefit.model.outputs import Label

# Intervals are drawn for no more people than this.
_MAX_BARS = 150
_LOSSES = (("Training", ".-", BLUE), ("Held out", "x--", ORANGE))
_METHODS: dict[str, dict[str, Any]] = {
    "demcmc": {"color": "0.8"},
    "npe": {"color": ORANGE, "histtype": "step", "linestyle": "--"},
    "auto": {"color": BLUE, "histtype": "step"},
}


def recovery(parts: dict[str, pd.DataFrame], title: str) -> Figure:
    """Estimates against the truth, from each value's rows of `Recovery.estimates`."""
    figure, grid = style.panels(list(parts), title, (2.3, 2.2))
    for axes, part in zip(grid, parts.values(), strict=True):
        some, size = part[:_MAX_BARS], 3.0 if len(part) < 300 else 1.8
        missed = (part["truth"] < part["lower"]) | (part["truth"] > part["upper"])
        axes.vlines(some["truth"], some["lower"], some["upper"], "0.82", linewidth=0.6)
        axes.plot("truth", "mean", "o", data=part[~missed], color=BLUE, ms=size, label="Estimate")
        axes.plot(
            "truth", "mean", "x", data=part[missed], color=ORANGE, ms=size, label="Interval misses"
        )
        axes.axline((part["truth"].mean(),) * 2, slope=1, color="black", linewidth=0.7)
    return style.finish(figure, "True value", "Estimate, with 95% intervals")


def calibration(parts: dict[str, pd.DataFrame], title: str) -> Figure:
    """The ranks' distribution function minus the uniform's, in Kolmogorov's 95% band."""
    figure, grid = style.panels(list(parts), title, sharex=True, sharey=True)
    for axes, part in zip(grid, parts.values(), strict=True):
        x, reach = np.linspace(0, 1, 101), stats.kstwo.ppf(0.95, len(part))
        ecdf = (part["rank"].to_numpy() <= x[:, None]).mean(axis=1)
        axes.axhspan(-reach, reach, color="0.9", label="95% band")
        axes.plot(x, ecdf - x, color=BLUE, label="Ranks")
    return style.finish(
        figure, "Rank of the true value among the draws", "Cumulative share, less the expected"
    )


def trials(parts: dict[str, pd.DataFrame], target: float) -> Figure:
    """Each value's correlation `r` with the truth by the number of `trials`, beside a target."""
    figure, grid = style.panels(list(parts), "", sharex=True, sharey=True)
    for axes, part in zip(grid, parts.values(), strict=True):
        axes.axhline(target, color="0.7", linestyle="--", linewidth=0.8)
        axes.semilogx(part["trials"], part["r"], "o-", color=BLUE, markersize=4)
        axes.set_xticks(part["trials"], part["trials"])
        axes.set_xticks([], minor=True)
    return style.finish(figure, "Trials in each cell", "Correlation of estimate and truth")


def comparison(table: pd.DataFrame, margin: str) -> Figure:
    """Each criterion's `_diff` with its `_margin`. `margin` says in words what that is."""
    figure = style.blank(7, 0.4 + 0.34 * len(table))
    axes, rows = style.tidy(figure.add_subplot()), np.arange(len(table))
    for name, title, form, colour, shift in (
        ("waic", "WAIC", "o", BLUE, -0.12),
        ("looic", "PSIS-LOO", "s", ORANGE, 0.12),
    ):
        gap, error = table[f"{name}_diff"], table[f"{name}_margin"]
        axes.errorbar(gap, rows + shift, None, error, form, color=colour, ms=4, lw=1, label=title)
    axes.axvline(0, color="0.7", linewidth=0.8)
    axes.set_yticks(rows, map(wrap, table["model"]))
    axes.set_ylim(len(table) - 0.5, -0.5)
    return style.finish(figure, f"Deviance above the best model's, ± {margin}")


def overlaid_posteriors(draws: dict[str, Array], labels: list[Label], title: str) -> Figure:
    """A histogram of each value, from each method's draws (draws, labels)."""
    figure, grid = style.panels(list(map(str, labels)), title, (3, 2))
    for i, axes in enumerate(grid):
        low, high = np.quantile(np.concatenate([x[:, i] for x in draws.values()]), [0.001, 0.999])
        for method, x in draws.items():
            axes.hist(x[:, i], 29, range=(low, high), label=method, **_METHODS[method])
        axes.set_yticks([])
    return style.finish(figure)


def plot_training(network: File | dict[str, Any]) -> Figure:
    """Plot a network's loss in each stage of its training.

    Args:
        network: A file that `train` wrote, with its card beside it. Or the card that it returned.

    Returns:
        A matplotlib figure with a panel for each stage.

    Examples:
        A card's `losses` have rows of a step, the training loss and the held-out loss.

        >>> import choicefit as cf
        >>> card = {"family": "sdt", "losses": {"posterior": [[100, 2.1, 2.2], [200, 1.4, 1.6]]}}
        >>> len(cf.plot_training(card).axes)
        1
    """
    try:
        file = None if isinstance(network, dict) else Path(network).with_suffix(".json")
        card: Any = json.loads(file.read_text("utf-8")) if file else network
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the card beside {network}: {error}") from None
    if not (losses := card.get("losses")):
        raise InputError("This network's card has no losses. One that train() writes has them.")
    figure, grid = style.panels([f"Stage: {name}" for name in losses], card["family"], (3.6, 2.6))
    for axes, curve in zip(grid, losses.values(), strict=True):
        steps, *both = np.transpose(curve)
        for loss, (name, form, colour) in zip(both, _LOSSES, strict=False):
            axes.plot(steps, loss, form, color=colour, label=name)
    return style.finish(figure, "Training step", "Loss (nats)")
