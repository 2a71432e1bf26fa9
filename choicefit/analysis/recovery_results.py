"""The result of a recovery study: its summaries, its verdict and its report."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from choicefit.analysis.reports import methods
from choicefit.analysis.reports.page import Page, written_by
from choicefit.compiled import Array
from choicefit.errors import InputError, listing, unknown
from choicefit.files import File
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.trials import Trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEYS = ["trials", "parameter", "condition"]
# Correlations of truth and estimate under which a value is not, or only roughly, recovered.
_POOR, _GOOD = 0.7, 0.9
# The chance that a calibrated estimator fails a study's checks.
_FALSE_ALARMS = 0.01
# With fewer people, even a badly wrong posterior would usually pass the test of calibration.
_MIN_PEOPLE = 30


def _uniformity(ranks: Array) -> float:
    """A p-value for uniform ranks. They show a wrong centre, and once folded a wrong width."""
    both = (stats.kstest(x, "uniform").pvalue for x in (ranks, np.abs(2 * ranks - 1)))
    return min(2 * float(min(both)), 1.0)


def _correlation(a: pd.Series, b: pd.Series) -> float:
    return float(a.corr(b)) if min(a.nunique(), b.nunique()) > 1 else math.nan


def _names(table: pd.DataFrame) -> list[str]:
    return [
        str(Label(*label)) for label in zip(table["parameter"], table["condition"], strict=True)
    ]


@dataclass(frozen=True, repr=False, eq=False)
class Recovery:
    """The result of `recover`. Fits that failed their checks are included.

    Examples:
        >>> from choicefit import demo
        >>> demo.recovery().truths.columns.tolist()
        ['participant', 'mu[stimulus=old]', 'c']
    """

    estimates: pd.DataFrame
    """A row for each trial count, person and value: `truth`, estimate, and the truth's `rank`."""
    truths: pd.DataFrame
    """The generating values, as `simulate` takes them."""
    checks: pd.DataFrame
    """Whether each fit was `ok`, with a `note`."""
    correlations: pd.DataFrame
    """The mean posterior correlations, at the largest trial count."""
    prior_sds: dict[Label, float]
    from_prior: bool
    """Whether the truths came from the fitted model's priors, as calibration requires."""
    model: Model
    generator: Model
    design: Trials
    method: str
    seed: int
    """The seed that repeats this study, also when none was given."""
    inputs: tuple[Path, ...] = ()

    def summary(self) -> pd.DataFrame:
        """How well each value is recovered.

        Returns:
            A row for each value and number of `trials` in a cell. It has the posterior mean's
                `correlation` with the truth, `bias` and `rmse`, and the `coverage` of the 95%
                intervals. `contraction` is the share of the prior's variance that the data remove.
                `calibration` is the p-value of simulation-based calibration (Talts et al. 2018).

        Examples:
            >>> from choicefit import demo
            >>> rmse = demo.recovery().summary().groupby("trials").rmse.mean()
            >>> rmse.idxmin().item()
            200
        """
        rows = []
        for (trials, *label), part in self.estimates.groupby(KEYS, sort=False):
            known, errors = part.dropna(subset=["truth", "sd"]), part["mean"] - part["truth"]
            prior_sd, ranks = self.prior_sds.get(Label(*label), np.nan), known["rank"].to_numpy()
            statistics = {
                "correlation": _correlation(part["truth"], part["mean"]),
                "bias": errors.mean(),
                "rmse": np.sqrt((errors**2).mean()),
                "coverage": known["truth"].between(known["lower"], known["upper"]).mean(),
                "contraction": 1 - ((part["sd"] / prior_sd) ** 2).mean(),
                "calibration": _uniformity(ranks) if self.from_prior and ranks.size else np.nan,
            }
            rows.append(Label(*label)._asdict() | {"trials": trials} | statistics)
        return pd.DataFrame(rows).sort_values("trials", kind="stable", ignore_index=True)

    @property
    def verdict(self) -> str:
        """The findings, in words.

        Returns:
            Whether the intervals can be trusted, what this design cannot recover, and which values
                trade off.

        Examples:
            >>> from choicefit import demo
            >>> demo.recovery().verdict.startswith("Too few people to judge calibration.")
            True
        """
        table, words = self._reliability(), []
        if wrong := self.miscalibrated:
            words.append(f"Calibration FAILED for {listing(wrong)}: do not trust their intervals.")
        elif table["calibration"].notna().any():
            enough = len(self.truths) >= _MIN_PEOPLE
            words.append(
                "Calibration passed." if enough else "Too few people to judge calibration."
            )
        if table["coverage"].notna().any():
            words.append(f"The 95% intervals cover {table['coverage'].mean():.1%} of true values.")
        if failed := (~self.checks["ok"]).sum():
            words.append(f"{failed} of {len(self.checks)} fits failed their checks.")
        table = table[table["trials"] == (most := table["trials"].max())]
        poor, rough = table["r"] < _POOR, table["r"].between(_POOR, _GOOD, "left")
        for chosen, finding in ((poor, "cannot recover"), (rough, "only roughly recovers")):
            if chosen.any():
                names = listing(_names(table[chosen]))
                words.append(f"With {most} trials a cell, this design {finding} {names}.")
        if unmeasured := _names(table[table["r"].isna()]):
            words.append(f"No recovery is measured for {listing(unmeasured)}.")
        elif not (poor | rough).any():
            words.append(f"With {most} trials a cell, this design recovers every value well.")
        if pairs := [f"{a} with {b}" for a, b, _ in self.trade_offs().itertuples(index=False)]:
            words.append(f"These trade off: {listing(pairs, 5)}.")
        return " ".join(words)

    @property
    def miscalibrated(self) -> list[str]:
        """The values that fail simulation-based calibration.

        Returns:
            The names of those whose ranks are not uniform, after a Bonferroni correction.

        Examples:
            >>> from choicefit import demo
            >>> demo.recovery().miscalibrated
            []
        """
        table = self.summary().dropna(subset="calibration")
        return list(dict.fromkeys(_names(table[table["calibration"] * len(table) < _FALSE_ALARMS])))

    def trials_needed(self, correlation: float = _GOOD) -> pd.DataFrame:
        """How many trials each value needs.

        Args:
            correlation: The correlation of estimate and truth to reach.

        Returns:
            A row for each value, with the fewest `trials` in a cell that reach it, interpolated
                between the numbers that were tried. It is NaN if none of those did.

        Examples:
            >>> from choicefit import demo
            >>> demo.recovery().trials_needed(0.7).trials.between(10, 200).tolist()
            [True, True]
        """
        rows = []
        for label, part in self._reliability().groupby(KEYS[1:], sort=False):
            best, needed = part["r"].cummax().to_numpy(), math.nan
            if best[-1] >= correlation:
                upto = np.argmax(best >= correlation) + 1
                logs = np.log(part["trials"].to_numpy()[:upto])
                needed = round(np.exp(np.interp(correlation, best[:upto][-2:], logs[-2:])))
            rows.append((*label, needed))
        return pd.DataFrame(rows, columns=[*KEYS[1:], "trials"])

    def trade_offs(self, least: float = 0.7) -> pd.DataFrame:
        """The pairs of values that the data cannot tell apart well.

        Args:
            least: The smallest absolute posterior correlation to list, on average over people.

        Returns:
            A row for each `first` and `second` value with their `correlation`, strongest first.

        Examples:
            >>> from choicefit import demo
            >>> demo.recovery().trade_offs(0.0)[["first", "second"]].values.tolist()
            [['mu[stimulus=old]', 'c']]
        """
        names, (first, second) = self.correlations.index, np.triu_indices(len(self.correlations), 1)
        pairs = {"first": names[first], "second": names[second]}
        table = pd.DataFrame(pairs | {"correlation": self.correlations.to_numpy()[first, second]})
        table = table[table["correlation"].abs() >= least]
        return table.sort_values("correlation", key=abs, ascending=False, ignore_index=True)

    def cross(self) -> pd.DataFrame:
        """Correlate every generating value with every estimate, as when the two models differ.

        Returns:
            A row for each generating value and a column for each estimate, at the largest trial
                count.

        Examples:
            >>> from choicefit import demo
            >>> demo.recovery().cross().index.tolist()
            ['mu[stimulus=old]', 'c']
        """
        last = self._at_most_trials
        means = last.assign(name=_names(last)).pivot_table(
            "mean", "participant", "name", sort=False
        )
        truths = self.truths.set_index("participant")
        table = {b: {a: _correlation(truths[a], means[b]) for a in truths} for b in means}
        return pd.DataFrame(table)

    def plot(self, kind: str = "recovery", parameters: Any = None) -> "Figure":
        """Plot the study, with a panel for each value.

        Args:
            kind: `"recovery"` for estimates against the truth, `"calibration"` for the
                distribution of the truths' ranks, or `"trials"` for recovery by trial count.
            parameters: The names of the values to show. By default, all.

        Returns:
            A matplotlib figure.

        Examples:
            >>> from choicefit import demo
            >>> [axes.get_title() for axes in demo.recovery().plot("trials", "c").axes]
            ['c']
        """
        from choicefit.analysis.plots import diagnostics, style

        if kind not in (kinds := ("recovery", "calibration", "trials")):
            raise unknown("plot", kind, kinds)
        last = self._at_most_trials
        table = self._reliability() if kind == "trials" else last.dropna(subset="truth")
        parts = {Label(*label): part for label, part in table.groupby(KEYS[1:], sort=False)}
        if not parts:
            raise InputError("The two models have no value in common to plot. See cross().")
        labels = style.select_labels(list(parts), parameters)[: style.MAX_PANELS]
        panels = {self.model.family.with_unit(*label): parts[label] for label in labels}
        if kind == "trials":
            return diagnostics.trials(panels, _GOOD)
        title = f"{len(self.truths)} people, {last['trials'].max()} trials a cell"
        return getattr(diagnostics, kind)(panels, title)

    def report(self, path: File, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page.

        Args:
            path: The file to write.
            overwrite: Replace it if it exists. A file that the study read is never replaced.

        Returns:
            The file's path.

        Examples:
            >>> import tempfile
            >>> from choicefit import demo
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     demo.recovery().report(f"{folder}/recovery.html").exists()
            True
        """
        return _report(self).write(path, overwrite, self.inputs)

    def __repr__(self) -> str:
        return f"<Recovery of {len(self.truths)} people. {self.verdict}>"

    def _repr_html_(self) -> str:
        return _page(self).table(self.summary(), max_rows=60).html()

    @property
    def _at_most_trials(self) -> pd.DataFrame:
        return self.estimates[self.estimates["trials"] == self.estimates["trials"].max()]

    def _reliability(self) -> pd.DataFrame:
        """The summary with `r`: the correlation, or where truths are alike, contraction's root."""
        table = self.summary()
        implied = np.sqrt(table["contraction"].clip(0)).where(table["bias"].notna())
        return table.assign(r=table["correlation"].fillna(implied))


def _page(study: Recovery) -> Page:
    title = f"Recovery of the {study.model.family.title}"
    return Page(title, study.verdict, not study.miscalibrated and bool(study.checks["ok"].all()))


def _report(study: Recovery) -> Page:
    page, table = _page(study), study.summary()
    page.heading("Estimates against the truth")
    page.table(table)
    if study.estimates["truth"].notna().any():
        page.figure(study.plot(), "Each simulated person's estimate and true value.")
    if study.generator is not study.model:
        page.paragraph("How each generating value correlates with each estimate:")
        page.table(study.cross().rename_axis("generating value").reset_index())
    if table["trials"].nunique() > 1:
        page.heading("How many trials are needed")
        page.paragraph(
            f"Trials in each cell for a correlation of {_GOOD}; blank if none tried reached it."
        )
        page.table(study.trials_needed())
        page.figure(study.plot("trials"), "Recovery by the number of trials.")
    if table["calibration"].notna().any():
        page.heading("Calibration")
        page.figure(
            study.plot("calibration"), "A calibrated posterior mostly keeps inside the band."
        )
    if len(pairs := study.trade_offs()):
        page.heading("Trade-offs")
        page.table(pairs)
    if len(failed := study.checks[~study.checks["ok"]]):
        page.heading("Fits that failed their checks")
        page.paragraph("Those that gave estimates are included above.")
        page.table(failed, max_rows=30)
    page.heading("Methods")
    source = "the priors" if study.from_prior else "a table, a fit or another model's priors"
    page.paragraph(
        methods.describe_model(study.model, study.design),
        f"{len(study.truths)} people were simulated with true values from {source}, and fitted.",
        *methods.describe_methods([study.method], not study.model.family.likelihood),
        f"A value counts as not recovered if its correlation is under {_POOR}, and as rough under",
        f"{_GOOD}. Calibration follows Talts, Betancourt, Simpson, Vehtari and Gelman (2018).",
        f"The seed was {study.seed}. {written_by()}",
    )
    page.listing("The fitted model in full", study.model.describe(study.design.rules))
    if study.generator is not study.model:
        page.listing("The generating model", repr(study.generator))
    return page
