"""Posteriors: by condition, by person, and in pairs."""

from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis.patterns import chosen_people
from choicefit.analysis.plots import style
from choicefit.analysis.plots.style import BLUE, GREY, ORANGE, Figure, plain
from choicefit.data.labels import text
from choicefit.data.options import as_list
from choicefit.errors import InputError, unknown
from choicefit.model.outputs import Label
from choicefit.results.estimates import Estimates

_MOST_PANELS, _MOST_PAIRED, _MOST_NAMED = 36, 7, 24
_GROUPS = [
    {"color": c, "fmt": m} for c, m in zip([ORANGE, "k", "#009E73"] * 2, "Ds^vP<", strict=True)
]


def wanted(labels: list[Label], parameters: Any) -> list[Label]:
    """The labels that ``parameters`` names, whole or by parameter. Without any, all of them."""
    known = dict.fromkeys(name for label in labels for name in (label.parameter, str(label)))
    for name in as_list(parameters):
        if name not in known:
            raise unknown("value", name, known)
    names = as_list(parameters) or known
    return [label for label in labels if label.parameter in names or str(label) in names]


def _rows(fit: Estimates, participant: Any, parameters: Any) -> pd.DataFrame:
    table = fit.summary()
    people = [fit.people[i].participant for i in chosen_people(fit, participant)]
    labels = pd.Series(map(Label, table["parameter"], table["condition"]))
    chosen = {*wanted(list(dict.fromkeys(labels)), parameters)}
    table = table[table["participant"].isin(people) & labels.map(chosen.__contains__)]
    return table.assign(place=table["participant"].map({who: i for i, who in enumerate(people)}))


def by_condition(fit: Estimates, participant: Any = None, parameters: Any = None) -> Figure:
    """A panel for each parameter, with each person's mean and 95% interval in each condition."""
    table = _rows(fit, participant, parameters)
    people, parts = table["place"].max() + 1, dict(list(table.groupby("parameter", sort=False)))
    heights = [
        0.55 + min(own["condition"].nunique(), _MOST_PANELS) * 0.34 for own in parts.values()
    ]
    result = style.blank(8, sum(heights))
    grid = result.subplots(len(parts), height_ratios=np.array(heights) - 0.45, squeeze=False)[:, 0]
    means = fit.group_summary().query("statistic == 'mean'") if fit.group else table[:0]
    groups: dict[str, dict[str, Any]] = {}
    for axes, (name, own) in zip(grid, parts.items(), strict=True):
        row, names = pd.factorize(own["condition"])
        y, thin = row + 0.7 * ((own["place"] + 0.5) / people - 0.5), min(1.2, 4 / people**0.5 / 2)
        axes.hlines(y, own["lower"], own["upper"], BLUE, linewidth=thin, alpha=0.55)
        axes.plot(own["mean"], y, "o", color=BLUE, ms=1 + 2.5 * thin, label="Participant, 95%")
        for at, condition in enumerate(names):
            alike = (means["condition"] + ", ").str.startswith(f"{condition}, " * bool(condition))
            own_means = means[(means["parameter"] == name) & alike]
            for i, x in enumerate(own_means.itertuples()):
                errors = [[max(x.mean - x.lower, 0)], [max(x.upper - x.mean, 0)]]
                label = plain(x.condition.removeprefix(condition).strip(", ") or "Population")
                look = groups.setdefault(label, _GROUPS[len(groups) % len(_GROUPS)])
                place = at + 0.7 * ((i + 0.5) / len(own_means) - 0.5)
                axes.errorbar(x.mean, place, None, errors, **look, ms=4, label=f"{label}, mean")
        style.tidy(axes).set_yticks(range(len(names)), [plain(x, 48) for x in names])
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_xlabel(plain(fit.model.family.with_unit(str(name), "")), fontsize=9, labelpad=1)
    return style.finish(result)


def by_person(fit: Estimates, participant: Any = None, parameters: Any = None) -> Figure:
    """A panel for each value, with people along it."""
    table = _rows(fit, participant, parameters)
    parts = list(table.groupby(["parameter", "condition"], sort=False))[:_MOST_PANELS]
    people = list(map(text, dict.fromkeys(table.sort_values("place")["participant"])))
    titles = [fit.model.family.with_unit(*keys) for keys, _ in parts]
    result, grid = style.panels(titles, "Posterior means and 95% intervals", (2.8, 2), sharex=True)
    for axes, (_, own) in zip(grid, parts, strict=True):
        axes.vlines(own["place"] + 1, own["lower"], own["upper"], BLUE, linewidth=0.7)
        axes.plot(own["place"] + 1, own["mean"], "o", color=BLUE, markersize=2.5)
        if len(people) <= _MOST_NAMED:
            axes.set_xticks(
                range(1, len(people) + 1), map(plain, people), rotation=90, fontsize=6.5
            )
    return style.finish(result, "Participant" + ", in order" * (len(people) > _MOST_NAMED))


def pairs(fit: Estimates, participant: Any = None, parameters: Any = None) -> Figure:
    """One person's joint posterior: by default the first's, in the values that trade off most."""
    person = fit.people[chosen_people(fit, participant)[0]]
    if len(person.values) == 1:
        raise InputError("A point estimate has no posterior to plot.")
    places = np.array([person.labels.index(x) for x in wanted(person.labels, parameters)])
    if parameters is None and places.size > _MOST_PAIRED:
        strength = np.sort(np.abs(np.corrcoef(person.values.T)), axis=1)[:, -2]
        places = np.sort(np.argsort(-strength)[:_MOST_PAIRED])
    draws, size = person.values[:1000, places], len(places)
    result = style.blank(1.6 * size, 1.5 * size, f"Participant {text(person.participant)}")
    for row, column in np.transpose(np.tril_indices(size)).tolist():
        axes = style.tidy(result.add_subplot(size, size, row * size + column + 1))
        if row == column:
            axes.hist(draws[:, row], 25, histtype="stepfilled", color=GREY)
            axes.set_yticks([])
        else:
            axes.plot(draws[:, column], draws[:, row], ".", color=BLUE, ms=2, alpha=0.35, mew=0)
        x, y = (
            plain(fit.model.family.with_unit(*person.labels[places[i]]), 20) for i in (column, row)
        )
        axes.tick_params(labelbottom=row == size - 1, labelleft=not column, labelsize=7)
        axes.set_xlabel(x * (row == size - 1), fontsize=8)
        axes.set_ylabel(y * (not column and bool(row)), fontsize=8)
    return result
