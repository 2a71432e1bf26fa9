"""Receiver operating characteristics of data and of fits: their points, slopes and areas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from choicefit.analysis.predictive import factor_table
from choicefit.compiled import Array
from choicefit.data.columns import levels_of
from choicefit.data.labels import find_column, key, matches, text
from choicefit.data.options import Options, as_list
from choicefit.errors import InputError, listing, unknown
from choicefit.model.coding import conditions, group
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.stimuli import are_reversed, usual_lures
from choicefit.model.trials import Trials, prepare
from choicefit.model.true_values import draw_trials
from choicefit.results.estimates import INTERVAL, Estimates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DATA, MODEL = "data", "model"
# Posterior or bootstrap draws, and the trials in each cell that stand in for a missing likelihood.
_DRAWS, _SIMULATED = 200, 2000
# A factor with more levels than this is not taken for a manipulation of bias.
_MAX_BIASES = 12
_KEYS = ["source", "participant", "condition"]


class Curve(NamedTuple):
    """One person's ROC in one condition.

    `rates` is (1 + draws, points, 2): an estimate, and then draws, of false alarms and hits.
    """

    source: str
    participant: Any
    condition: str
    points: list[str]
    rates: Array
    corrected: Array


def _z_line(rates: Array) -> tuple[Array, Array]:
    """The least-squares slope and intercept of z(hits) on z(false alarms), for each draw."""
    x, y = np.moveaxis(special.ndtri(rates), -1, 0)
    spread = x - x.mean(axis=1, keepdims=True)
    squares = (spread**2).sum(axis=1)
    slope = (spread * y).sum(axis=1) / np.where(squares > 1e-20, squares, np.nan)
    return slope, y.mean(axis=1) - slope * x.mean(axis=1)


def _mean_rates(curves: list[Curve], on_z: bool) -> Array:
    """Each point's mean over the people who have it, (1 + draws, points, 2)."""
    found: dict[str, list[Array]] = {}
    for curve in sorted(curves, key=lambda x: -len(x.points)):
        rates = special.ndtri(curve.rates) if on_z else curve.rates
        for i, point in enumerate(curve.points):
            found.setdefault(point, []).append(rates[:, i])
    means = np.stack([np.mean(rates, axis=0) for rates in found.values()], axis=1)
    return means[:, np.argsort(means[0].sum(axis=1))]


@dataclass(frozen=True, repr=False)
class ROC:
    """Each person's ROCs, as `roc` returns them.

    In its tables, `source` is `"data"` or `"model"`, and `condition` names the targets.

    Examples:
        >>> import choicefit as cf
        >>> from choicefit import demo
        >>> cf.roc(demo.fit()).points.source.unique().tolist()
        ['data', 'model']
    """

    curves: list[Curve]

    @property
    def points(self) -> pd.DataFrame:
        """The points of each curve.

        Returns:
            A row for each `point`, which is the lowest rating that counts as a yes, or a level of
                the bias. It has the rates of `false_alarms` and `hits`, and their z-scores. An
                observed rate of 0 or 1 is moved inward by half a trial, and marked `corrected`.

        Examples:
            >>> import choicefit as cf
            >>> from choicefit import demo
            >>> cf.roc(demo.rating_counts(), count=["r1", "r2", "r3", "r4"]).points.hits.tolist()
            [0.5, 0.8, 0.9]
        """
        rows = [
            (*curve[:3], point, *rates, *special.ndtri(rates), corrected)
            for curve in self.curves
            for point, rates, corrected in zip(
                curve.points, curve.rates[0], curve.corrected, strict=True
            )
        ]
        columns = ["false_alarms", "hits", "z_false_alarms", "z_hits", "corrected"]
        return pd.DataFrame(rows, columns=[*_KEYS, "point", *columns])

    def summary(self) -> pd.DataFrame:
        """The shape of each curve.

        Returns:
            A row for each curve, with the least-squares `slope` of the zROC, its 95% interval from
                `lower` to `upper`, the `intercept`, and the trapezoid `area` under the ROC.

        Examples:
            >>> import choicefit as cf
            >>> from choicefit import demo
            >>> roc = cf.roc(demo.rating_counts(), count=["r1", "r2", "r3", "r4"])
            >>> roc.summary()[["slope", "area"]].round(2)
               slope  area
            0   0.78  0.84
        """
        rows = []
        for curve in self.curves:
            (slope, intercept), rates = _z_line(curve.rates), curve.rates[0]
            x, y = np.vstack([[0, 0], rates[np.lexsort(rates.T[::-1])], [1, 1]]).T
            interval = pd.Series(slope[1:]).quantile(INTERVAL)
            rows.append((*curve[:3], slope[0], *interval, intercept[0], np.trapezoid(y, x)))
        return pd.DataFrame(rows, columns=[*_KEYS, "slope", "lower", "upper", "intercept", "area"])

    def plot(self, kind: str = "both", participant: Any = None) -> "Figure":
        """Plot the data's points with 95% intervals, and any model's 95% band.

        Args:
            kind: `"roc"`, `"zroc"` or `"both"`.
            participant: One participant. By default, the points are averaged over people.

        Returns:
            A matplotlib figure.

        Examples:
            >>> import choicefit as cf
            >>> from choicefit import demo
            >>> roc = cf.roc(demo.rating_counts(), count=["r1", "r2", "r3", "r4"])
            >>> [axes.get_title() for axes in roc.plot().axes]
            ['ROC', 'zROC']
        """
        from choicefit.analysis.plots import predictions

        if kind not in (kinds := ("roc", "zroc", "both")):
            raise unknown("plot", kind, kinds)
        people = dict.fromkeys(text(x.participant) for x in self.curves)
        if participant is not None and text(participant) not in people:
            raise unknown("participant", participant, people)
        shown = people.keys() if participant is None else {text(participant)}
        grouped: dict[tuple[str, str], list[Curve]] = {}
        for curve in self.curves:
            if text(curve.participant) in shown:
                grouped.setdefault((curve.source, curve.condition), []).append(curve)
        panels = {
            title: {name: _mean_rates(x, title == "zROC") for name, x in grouped.items()}
            for title in ("ROC", "zROC")
            if kind in ("both", title.lower())
        }
        return predictions.roc(panels, len(shown))

    def __repr__(self) -> str:
        return self.summary().to_string(index=False, float_format="{:.3f}".format)

    def _repr_html_(self) -> str:
        return self.summary().to_html(index=False, float_format="{:.3f}".format)


@dataclass(frozen=True)
class _Columns:
    """The role of each column in the ROCs."""

    stimulus: str
    lures: list[Any]
    bias: str | None
    by: list[str]

    def curves(
        self, source: str, who: Any, cells: pd.DataFrame, counts: Array, responses: list[Any]
    ) -> Iterator[Curve]:
        """One person's curves, from the counts (1 + draws, cells, responses) in their `cells`."""
        is_lure = matches(cells[self.stimulus].to_numpy(), self.lures)
        targets, columns = cells[~is_lure], [self.stimulus, *self.by]
        first = group(targets, columns)[1][: len(targets)]
        for row, name in zip(first, conditions(targets, columns, first), strict=True):
            alike = (cells[columns] == targets[columns].iloc[row]).to_numpy()
            # A factor of the targets alone, such as their strength, does not split the lures.
            shared = [i for i in range(1, len(columns)) if (alike[:, i] & is_lure).any()]
            sides = np.array([is_lure & alike[:, shared].all(axis=1), alike.all(axis=1)])
            if self.bias:
                levels = levels_of(cells[self.bias])
                masks = sides & (
                    cells[self.bias].to_numpy() == np.array(levels, object)[:, None, None]
                )
                sums = np.einsum("psc,dcr->dpsr", masks, counts)
                points, above, total = list(map(text, levels)), sums[..., 1], sums.sum(axis=-1)
            else:
                sums = np.einsum("sc,dcr->drs", sides, counts)[:, ::-1].cumsum(axis=1)
                points, above, total = list(map(text, responses[:0:-1])), sums[:, :-1], sums[:, -1:]
            total = np.broadcast_to(total, above.shape)
            kept, least = (total[0] > 0).all(axis=1), 0.5 if source == DATA else 1e-9
            above, total = above[:, kept], total[:, kept]
            inside = np.clip(above, least, total - least)
            rates = inside / total
            if source == MODEL:  # the median, which is the same point on both scales
                rates[0] = np.median(rates[1:], axis=0)
            if kept.any():
                shown = [point for point, keep in zip(points, kept, strict=True) if keep]
                moved = (inside != above)[0].any(axis=1) & (source == DATA)
                yield Curve(source, who, ", ".join(name), shown, rates, moved)


def _stimulus_column(fit: Estimates) -> str:
    """The fit's stimulus column, or else its first factor with a usual label for lures."""
    factors = fit.trials.factors
    labelled = [name for name in factors if factors[name].dtype.kind not in "fib"]
    marked = [x for x in labelled if usual_lures(factors[x])]
    return fit.trials.stimulus or next(iter(marked), "stimulus")


def _lures(trials: Trials, people: list[int], stimuli: pd.Series, given: Any) -> list[Any]:
    """The stimuli that are lures: those given, or a usual label, or else response 0's label."""
    levels = levels_of(stimuli)
    first = [x for x in levels if len(trials.responses) == 2 and key(x) == key(trials.responses[0])]
    lures = as_list(given) or usual_lures(stimuli) or first
    is_lure = matches(stimuli.to_numpy(), lures)
    if is_lure.all() or not is_lure.any():
        raise InputError(f"Say which of {listing(map(text, levels))} are the lures, with lure=.")
    response = trials.window.outcomes(np.concatenate([trials.people[i].response for i in people]))
    if are_reversed(is_lure, response):
        raise InputError(
            f"The lures, {listing(map(text, lures))}, get the higher responses. List responses= "
            "from surest lure to surest target, or name the lures with lure=."
        )
    return lures


def _response_probabilities(fit: Estimates, person: int, design: Design) -> Array:
    """An array (1 + draws, cells, responses). The first row is a placeholder for the estimate."""
    window = fit.trials.people[person].within(fit.trials.window)
    values, family = fit._cell_parameters(person, design, fit._thinned(_DRAWS)), design.family
    likelihood: Any = family.likelihood
    if likelihood is None or window.go_no_go:
        rows = np.arange(design.cells).repeat(_SIMULATED)
        response = draw_trials(family, values, rows, window, np.random.default_rng(0))[0]
        each = window.outcomes(response).reshape(_DRAWS, design.cells, -1, 1) == np.arange(
            family.responses
        )
        chances = each.sum(axis=2) / each.sum(axis=(2, 3))[..., None].clip(1)
    elif family.timed:
        cell, response, end = np.indices((design.cells, family.responses, 2)).reshape(3, -1)
        times = np.array([window.low, min(window.high, window.deadline)])[end]
        later = likelihood.later_than(values, cell, response, times, family.responses)
        chances = (later[::2] - later[1::2]).T.reshape(_DRAWS, design.cells, -1)
        chances = chances / chances.sum(axis=2, keepdims=True)
    else:
        chances = likelihood.probabilities(values).T
    return np.concatenate([chances[:1], chances])


def _read(data: Any, columns: list[str], responses: Any, options: dict[str, Any]) -> Trials:
    """The data as a fit of ratings would read them, with a model that needs these columns."""
    for name in options.keys() - Options.__dataclass_fields__.keys():
        raise unknown("argument", name, Options.__dataclass_fields__)
    terms = ":".join(f"C(`{name}`)" for name in columns)
    model = Model("sdt", f"mu ~ {terms}", responses=responses)
    return prepare(model, data, Options(stimulus=columns[0], **options))


def roc(
    data: Any,
    *,
    stimulus: str | None = None,
    lure: Any = None,
    bias: str | None = None,
    by: str | Sequence[str] | None = None,
    responses: Sequence[Any] | None = None,
    **options: Any,
) -> ROC:
    """Compute each person's ROC and zROC, from data or from a fit.

    Args:
        data: Trials or counts, as for `fit`. Or a fit, which gives the model's curves beside those
            of its data.
        stimulus: The column that tells lures from targets. Each kind of target gets a curve.
        lure: The lures' label, unless it is a usual one such as "new".
        bias: For two responses: the column whose levels give the points.
        by: Columns whose levels get separate curves. Others are pooled.
        responses: The labels, from surest lure to surest target, if sorting does not give that.
        **options: Any of `fit`'s arguments about the data, such as `confidence` or `count`.

    Returns:
        The curves, with their points, slopes and plot.

    Examples:
        >>> import choicefit as cf
        >>> import pandas as pd
        >>> counts = pd.DataFrame(
        ...     {"stimulus": ["new", "old"], "no": [60, 10], "maybe": [30, 30], "yes": [10, 60]}
        ... )
        >>> cf.roc(counts, count=["no", "maybe", "yes"]).points[["point", "false_alarms", "hits"]]
           point  false_alarms  hits
        0    yes           0.1   0.6
        1  maybe           0.4   0.9
    """
    fit = data if isinstance(data, Estimates) else None
    if fit and (options or responses or fit.trials.people[0].table):
        raise InputError("A fit has its data already, and needs trials rather than quantiles.")
    stimulus = stimulus or (_stimulus_column(fit) if fit else "stimulus")
    named = [stimulus, *as_list(bias), *as_list(by)]
    trials = fit.trials if fit else _read(data, named, responses, options)
    people = fit._fitted if fit else [i for i, person in enumerate(trials.people) if person.rt.size]
    factors = factor_table(trials, people)
    named = [find_column(factors, name) for name in named]
    if bias and len(trials.responses) > 2:
        raise InputError(
            "bias is for two responses. Use by for a rating ROC at each of its levels."
        )
    lures = _lures(trials, people, factors[named[0]], lure)
    columns = _Columns(named[0], lures, named[1] if bias else None, named[1 + bool(bias) :])
    curves: list[Curve] = []
    rng, kinds = np.random.default_rng(0), len(trials.responses)
    for i in people:
        person, factors = trials.people[i], factor_table(trials, [i])
        response = trials.window.outcomes(person.response)
        (index, first), answered = group(factors, named), response >= 0
        flat = np.bincount((index * kinds + response)[answered], minlength=first.size * kinds)
        totals = (counts := flat.reshape(-1, kinds)).sum(axis=1)
        # The data's intervals come from a bootstrap of each cell's trials.
        resampled = rng.multinomial(totals, counts / totals.clip(1)[:, None], (_DRAWS, first.size))
        tables = {DATA: np.concatenate([counts[None], resampled])}
        if fit:
            design = fit._design(i)
            weights = np.zeros((first.size, design.cells))
            np.add.at(weights, (index[answered], design.cell[answered]), 1)
            tables[MODEL] = weights @ _response_probabilities(fit, i, design)
        cells = factors.iloc[first]
        for source, table in tables.items():
            curves += columns.curves(source, person.identifier, cells, table, trials.responses)
    return ROC(curves)


def default_roc(fit: Estimates, **options: Any) -> ROC:
    """A fit's ROC. For two responses, the factor with the most levels is taken to be the bias."""
    if len(fit.trials.responses) == 2 and "bias" not in options:
        stimulus = options.get("stimulus") or _stimulus_column(fit)
        factors = factor_table(fit.trials, fit._fitted)
        levels = factors[[x for x in factors if key(x) != key(stimulus)]].nunique()
        if len(levels := levels[levels <= _MAX_BIASES]):
            options["bias"] = levels.idxmax()
    return roc(fit, **options)
