"""A fit's plots by name, and those of its estimates: by condition, by person, and in pairs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from choicefit.analysis import distributional
from choicefit.analysis.plots import predictions, style
from choicefit.analysis.plots.style import BLUE, GREY, ORANGE, select_labels, wrap
from choicefit.analysis.predictive import PredictiveCheck
from choicefit.analysis.roc import default_roc
from choicefit.data.labels import text
from choicefit.errors import InputError, unknown
from choicefit.model.outputs import Label
from choicefit.results.estimates import Estimates

# The most values in a plot of pairs, and the most people whose names fit along an axis.
_MAX_PAIRED, _MAX_NAMED = 7, 24
_GROUPS = [
    {"color": c, "fmt": m} for c, m in zip([ORANGE, "k", "#009E73"] * 2, "Ds^vP<", strict=True)
]


def _rows(fit: Estimates, participant: Any, parameters: Any) -> pd.DataFrame:
    """The summary's rows to show, with each person's `position` on an axis."""
    table = fit.summary()
    people = [fit.people[i].participant for i in fit._select(participant)]
    labels = pd.Series(map(Label, table["parameter"], table["condition"]))
    chosen = {*select_labels(list(dict.fromkeys(labels)), parameters)}
    table = table[table["participant"].isin(people) & labels.map(chosen.__contains__)]
    return table.assign(position=table["participant"].map({who: i for i, who in enumerate(people)}))


def by_condition(fit: Estimates, participant: Any = None, parameters: Any = None) -> Figure:
    """A panel for each parameter, with each person's mean and 95% interval in each condition."""
    table = _rows(fit, participant, parameters)
    people, parts = table["position"].max() + 1, dict(list(table.groupby("parameter", sort=False)))
    heights = [
        0.55 + min(part["condition"].nunique(), style.MAX_PANELS) * 0.34 for part in parts.values()
    ]
    figure = style.blank(8, sum(heights))
    grid = figure.subplots(len(parts), height_ratios=np.array(heights) - 0.45, squeeze=False)[:, 0]
    means = fit.group_summary().query("statistic == 'mean'") if fit.group else table[:0]
    groups: dict[str, dict[str, Any]] = {}
    thin = min(1.2, 2 / people**0.5)
    for axes, (name, part) in zip(grid, parts.items(), strict=True):
        row, names = pd.factorize(part["condition"])
        y = row + 0.7 * ((part["position"] + 0.5) / people - 0.5)
        axes.hlines(y, part["lower"], part["upper"], BLUE, linewidth=thin, alpha=0.55)
        axes.plot(part["mean"], y, "o", color=BLUE, ms=1 + 2.5 * thin, label="Participant, 95%")
        for at, condition in enumerate(names):
            alike = (means["condition"] + ", ").str.startswith(f"{condition}, " * bool(condition))
            group_means = means[(means["parameter"] == name) & alike]
            for i, x in enumerate(group_means.itertuples()):
                errors = [[max(x.mean - x.lower, 0)], [max(x.upper - x.mean, 0)]]
                label = wrap(x.condition.removeprefix(condition).strip(", ") or "Population")
                look = groups.setdefault(label, _GROUPS[len(groups) % len(_GROUPS)])
                place = at + 0.7 * ((i + 0.5) / len(group_means) - 0.5)
                axes.errorbar(x.mean, place, None, errors, **look, ms=4, label=f"{label}, mean")
        style.tidy(axes).set_yticks(range(len(names)), [wrap(x, 48) for x in names])
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_xlabel(wrap(fit.model.family.with_unit(str(name), "")), fontsize=9, labelpad=1)
    return style.finish(figure)


def by_person(fit: Estimates, participant: Any = None, parameters: Any = None) -> Figure:
    """A panel for each value, with people along it."""
    table = _rows(fit, participant, parameters)
    parts = list(table.groupby(["parameter", "condition"], sort=False))[: style.MAX_PANELS]
    people = list(map(text, dict.fromkeys(table.sort_values("position")["participant"])))
    titles = [fit.model.family.with_unit(*keys) for keys, _ in parts]
    figure, grid = style.panels(titles, "Posterior means and 95% intervals", (2.8, 2), sharex=True)
    for axes, (_, part) in zip(grid, parts, strict=True):
        axes.vlines(part["position"] + 1, part["lower"], part["upper"], BLUE, linewidth=0.7)
        axes.plot(part["position"] + 1, part["mean"], "o", color=BLUE, markersize=2.5)
        if len(people) <= _MAX_NAMED:
            axes.set_xticks(range(1, len(people) + 1), map(wrap, people), rotation=90, fontsize=6.5)
    return style.finish(figure, "Participant" + ", in order" * (len(people) > _MAX_NAMED))


def pairs(fit: Estimates, participant: Any = None, parameters: Any = None) -> Figure:
    """One person's joint posterior: by default the first's, in the values that trade off most."""
    person = fit.people[fit._select(participant)[0]]
    if len(person.values) == 1:
        raise InputError("A point estimate has no posterior to plot.")
    columns = np.array([person.labels.index(x) for x in select_labels(person.labels, parameters)])
    if parameters is None and columns.size > _MAX_PAIRED:
        strength = np.sort(np.abs(np.corrcoef(person.values.T)), axis=1)[:, -2]
        columns = np.sort(np.argsort(-strength)[:_MAX_PAIRED])
    draws, size = person.values[:1000, columns], len(columns)
    figure = style.blank(1.6 * size, 1.5 * size, f"Participant {text(person.participant)}")
    for row, column in np.transpose(np.tril_indices(size)).tolist():
        axes = style.tidy(figure.add_subplot(size, size, row * size + column + 1))
        if row == column:
            axes.hist(draws[:, row], 25, histtype="stepfilled", color=GREY)
            axes.set_yticks([])
        else:
            axes.plot(draws[:, column], draws[:, row], ".", color=BLUE, ms=2, alpha=0.35, mew=0)
        x, y = (
            wrap(fit.model.family.with_unit(*person.labels[columns[i]]), 20) for i in (column, row)
        )
        axes.tick_params(labelbottom=row == size - 1, labelleft=not column, labelsize=7)
        axes.set_xlabel(x * (row == size - 1), fontsize=8)
        axes.set_ylabel(y * (not column and bool(row)), fontsize=8)
    return figure


_ESTIMATES = {"estimates": by_condition, "people": by_person, "pairs": pairs}
_OVER_RTS: dict[str, Callable[..., pd.DataFrame]] = {
    "delta": distributional.delta_function,
    "caf": distributional.conditional_accuracy,
}
KINDS = ("distributions", "quantiles", "rates", "ratings", *_OVER_RTS, "roc", "zroc", *_ESTIMATES)


def predictive_kinds(fit: Estimates) -> list[str]:
    """The plots of predictions that suit a fit's data, the default first."""
    proportions = "rates" if len(fit.trials.responses) == 2 else "ratings"
    return [proportions, "distributions", "quantiles"] if fit.model.family.timed else [proportions]


def plot(fit: Estimates, kind: str | None, participant: Any = None, **options: Any) -> Figure:
    """See `Fit.plot`."""
    suitable = predictive_kinds(fit)
    if (kind := kind or suitable[0]) not in KINDS:
        raise unknown("plot", kind, KINDS)
    if kind in _ESTIMATES:
        return _ESTIMATES[kind](fit, participant, **options)
    if kind in _OVER_RTS:
        table = _OVER_RTS[kind](fit, participant=participant, **options)
        return getattr(predictions, kind)(table, len(fit._select(participant)))
    if kind in ("roc", "zroc"):
        return default_roc(fit, **options).plot(kind, participant)
    if kind not in (*suitable, "ratings"):
        raise InputError(f"{kind!r} does not suit these data. Try {suitable[0]!r}.")
    return getattr(predictions, kind)(PredictiveCheck.of(fit, participant, **options))
