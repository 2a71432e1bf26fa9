"""What a recovery study found."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from choicefit.compiled import Array
from choicefit.errors import listing
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.trials import Trials

KEYS = ["trials", "parameter", "condition"]
POOR, GOOD = 0.7, 0.9
"""Correlations of truth and estimate under which a value is not, or only roughly, recovered."""

# The chance that a calibrated estimator fails a study's checks.
_FALSE_ALARMS = 0.01
_TRADE_OFF = 0.7
# With fewer people, even a badly wrong posterior would usually pass.
_FEWEST = 30


class Trial(NamedTuple):
    """One simulated person. ``figures`` has a row for each label.

    Its columns are the mean, SD, interval and rank, and then the posterior's correlations.
    """

    ok: bool
    note: str
    truths: list[tuple[Label, float]]
    labels: list[Label]
    figures: Array

    @classmethod
    def restored(cls, record: list[Any], figures: Array) -> "Trial":
        ok, note, truths, labels = record
        truths = [(Label(*label), value) for label, value in truths]
        return cls(ok, note, truths, [Label(*label) for label in labels], figures)


def uniformity(ranks: Array) -> float:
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
class Findings:
    estimates: pd.DataFrame
    """A row for each size, person and value: ``truth``, its estimate, and the truth's ``rank``."""
    truths: pd.DataFrame
    """The generating values, as ``simulate`` takes them."""
    checks: pd.DataFrame
    correlations: pd.DataFrame
    """The mean posterior correlations, at the largest size."""
    prior_sds: dict[Label, float]
    from_prior: bool
    """Whether the truths came from the fitted model's priors, as calibration requires."""
    model: Model
    generator: Model
    design: Trials
    method: str
    seed: int
    inputs: tuple[Path, ...] = ()
    """The files that it was made from, which its report may not replace."""

    @classmethod
    def of(cls, results: list[Trial], sizes: list[int], *rest: Any) -> Self:
        """``results`` has each person's sizes in turn."""
        rows, checks, truths, labels = [], [], [], max((x.labels for x in results), key=len)
        sums, count = np.zeros((len(labels),) * 2), 0
        for i, trial in enumerate(results):
            (person, place), true = divmod(i, len(sizes)), dict(trial.truths)
            checks.append((sizes[place], person + 1, trial.ok, trial.note))
            for label, figures in zip(trial.labels, trial.figures[:, :5], strict=True):
                rows.append((sizes[place], *label, person + 1, true.get(label, np.nan), *figures))
            if place == len(sizes) - 1:
                truths.append({"participant": person + 1} | {str(k): x for k, x in true.items()})
                if trial.labels == labels and np.isfinite(trial.figures[:, 5:]).all():
                    sums, count = sums + trial.figures[:, 5:], count + 1
        names = [*KEYS, "participant", "truth", "mean", "sd", "lower", "upper", "rank"]
        shown = list(map(str, labels))
        return cls(
            pd.DataFrame(rows, columns=names),
            pd.DataFrame(truths),
            pd.DataFrame(checks, columns=["trials", "participant", "ok", "note"]),
            pd.DataFrame(sums / (count or np.nan), shown, shown),
            *rest,
        )

    def summary(self) -> pd.DataFrame:
        """A row for each value, and each number of ``trials`` in a cell.

        ``contraction`` is the share of the prior's variance that the data remove. ``calibration``
        is the p-value of simulation-based calibration (Talts et al. 2018).
        """
        rows = []
        for keys, own in self.estimates.groupby(KEYS, sort=False):
            known, errors = own.dropna(subset=["truth", "sd"]), own["mean"] - own["truth"]
            prior_sd = self.prior_sds.get(Label(*keys[1:]), np.nan)
            figures = {
                "correlation": _correlation(own["truth"], own["mean"]),
                "bias": errors.mean(),
                "rmse": np.sqrt((errors**2).mean()),
                "coverage": known["truth"].between(known["lower"], known["upper"]).mean(),
                "contraction": 1 - ((own["sd"] / prior_sd) ** 2).mean(),
                "calibration": uniformity(known["rank"].to_numpy())
                if self.from_prior and len(known)
                else np.nan,
            }
            rows.append({"parameter": keys[1], "condition": keys[2], "trials": keys[0]} | figures)
        return pd.DataFrame(rows).sort_values("trials", kind="stable", ignore_index=True)

    def trade_offs(self, least: float = _TRADE_OFF) -> pd.DataFrame:
        """The pairs of values whose posteriors usually correlate at least this strongly."""
        names, (first, second) = self.correlations.index, np.triu_indices(len(self.correlations), 1)
        pairs = {"first": names[first], "second": names[second]}
        table = pd.DataFrame(pairs | {"correlation": self.correlations.to_numpy()[first, second]})
        table = table[table["correlation"].abs() >= least]
        return table.sort_values("correlation", key=abs, ascending=False, ignore_index=True)

    def cross(self) -> pd.DataFrame:
        """How each generating value (a row) correlates with each estimate, at the largest size."""
        own = self.estimates[self.estimates["trials"] == self.estimates["trials"].max()]
        means = own.assign(name=_names(own)).pivot_table("mean", "participant", "name", sort=False)
        truths = self.truths.set_index("participant")
        table = {b: {a: _correlation(truths[a], means[b]) for a in truths} for b in means}
        return pd.DataFrame(table)

    def reliability(self) -> pd.DataFrame:
        """The summary, with the correlation that contraction implies where truths are all alike."""
        table = self.summary()
        implied = np.sqrt(table["contraction"].clip(0)).where(table["bias"].notna())
        return table.assign(r=table["correlation"].fillna(implied))

    def trials_needed(self, correlation: float = GOOD) -> pd.DataFrame:
        """For each value, the fewest trials a cell that reached it, between the sizes tried."""
        rows = []
        for label, own in self.reliability().groupby(KEYS[1:], sort=False):
            best, needed = own["r"].cummax().to_numpy(), math.nan
            if best[-1] >= correlation:
                upto = np.argmax(best >= correlation) + 1
                logs = np.log(own["trials"].to_numpy()[:upto])
                needed = round(np.exp(np.interp(correlation, best[:upto][-2:], logs[-2:])))
            rows.append((*label, needed))
        return pd.DataFrame(rows, columns=[*KEYS[1:], "trials"])

    @property
    def miscalibrated(self) -> list[str]:
        """The values whose ranks are not uniform, allowing for how many there are."""
        table = self.summary().dropna(subset="calibration")
        return list(dict.fromkeys(_names(table[table["calibration"] * len(table) < _FALSE_ALARMS])))

    @property
    def verdict(self) -> str:
        """In words: whether the intervals can be trusted, and what this design cannot recover."""
        table, words = self.reliability(), []
        if wrong := self.miscalibrated:
            words.append(f"Calibration FAILED for {listing(wrong)}: do not trust their intervals.")
        elif table["calibration"].notna().any():
            enough = len(self.truths) >= _FEWEST
            words.append(
                "Calibration passed." if enough else "Too few people to judge calibration."
            )
        if table["coverage"].notna().any():
            words.append(f"The 95% intervals cover {table['coverage'].mean():.1%} of true values.")
        if failed := (~self.checks["ok"]).sum():
            words.append(f"{failed} of {len(self.checks)} fits failed their checks.")
        table = table[table["trials"] == (most := table["trials"].max())]
        poor, rough = table["r"] < POOR, table["r"].between(POOR, GOOD, "left")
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

    def __repr__(self) -> str:
        return f"<Recovery of {len(self.truths)} people. {self.verdict}>"
