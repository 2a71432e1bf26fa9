"""Whether statements about the population hold, on people whom choicefit did not make.

Usage: python benchmarks/groups.py PART ... [--data FOLDER]
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import choicefit as cf

import outside

HOW = {"jobs": 1, "quiet": True}
MINUTES = 1
"""For each try with real people. A fit that runs out of time fails its checks, and still counts."""


def show(name: str, rows: list[dict]) -> None:
    print(name, f"({len(rows)} fits)", pd.DataFrame(rows).mean().round(3).to_dict(), flush=True)


def together(model: cf.Model, data: pd.DataFrame, seed: int, **how: Any) -> cf.Fit:
    return cf.fit(model, data, hierarchical=True, seed=seed, **HOW, **how)


class Real(NamedTuple):
    """``formula`` is the tested parameter's, and ``plant`` changes it in some trials."""

    family: str
    formula: str
    others: list[str]
    data: pd.DataFrame
    how: dict[str, Any]
    plant: Callable[[pd.DataFrame], pd.DataFrame]
    tries: tuple[int, int]

    def model(self, more: str = "") -> cf.Model:
        return cf.Model(self.family, self.formula + more, *self.others)


def _liberal(data: pd.DataFrame) -> pd.DataFrame:
    turned = np.random.default_rng(0).random(len(data)) < 0.1
    return data.assign(Response=data.Response.mask(turned, "old"))


def _slower(data: pd.DataFrame) -> pd.DataFrame:
    return data.assign(rt=1.5 * data.rt)


def _real(folder: Path) -> dict[str, Real]:
    read = {
        x: pd.read_csv(folder / f"{x}.csv.gz")
        for x in ("malejka2019_exp1", "forstmann2008", "hedge2018_flanker")
    }
    malejka, forstmann, hedge = read.values()
    hedge = hedge.query("session == 1 and block <= 2 and rt > 0.15 and id not in (225, 234, 238)")
    studies = [
        Real(
            "sdt",
            "c ~ C(BaseRate)",
            ["mu ~ Stimulus", "sd ~ Stimulus"],
            malejka.rename(columns={"Subject": "id"}),
            {},
            _liberal,
            (64, 16),
        ),
        Real(
            "ddm",
            "a ~ E",
            ["v ~ S", "t0 ~ E", "sv = 0", "st = 0"],
            forstmann.rename(columns={"subjects": "id"}),
            {"response": "R"},
            _slower,
            (18, 6),
        ),
        Real(
            "ddm",
            "v ~ C(condition)",
            ["sv = 0"],
            hedge,
            {"response": "correct", "accuracy_coded": True},
            _slower,
            (18, 6),
        ),
    ]
    return dict(zip(read, studies, strict=True))


def _try_groups(study: Real, planted: bool, seed: int) -> dict[str, float]:
    """Up to 24 people in two random groups, by the population and any t test of separate fits."""
    people = np.random.default_rng([seed, planted]).permutation(study.data.id.unique())[:24]
    first, second = (study.data[study.data.id.isin(x)] for x in np.array_split(people, 2))
    data = pd.concat(
        [first.assign(group="x"), (study.plant(second) if planted else second).assign(group="y")]
    )
    name, how = study.formula[0], study.how | {"participant": "id"}
    fit = together(study.model(f" {'+*'[seed % 2]} group"), data, seed, minutes=MINUTES, **how)
    gap = fit.hypothesis(f"{name}[group=x] > {name}[group=y]").iloc[0]
    row = {"found": gap.lower > 0 or gap.upper < 0, "bayes_factor_over_3": gap.bayes_factor > 3}
    if planted:
        apart = cf.fit(study.model(), data, draws=100, seed=seed, **HOW, **how).summary()
        means = apart[apart.parameter == name].groupby("participant")["mean"].mean()
        test = stats.ttest_ind(means[first.id.unique()], means[second.id.unique()])
        row["t_test"] = test.pvalue < 0.05
    return row | {"ok": fit.ok}


def shuffled(folder: Path) -> None:
    for name, study in _real(folder).items():
        show(
            f"{name}, no difference", [_try_groups(study, False, i) for i in range(study.tries[0])]
        )


def planted(folder: Path) -> None:
    for name, study in _real(folder).items():
        show(f"{name}, planted", [_try_groups(study, True, i) for i in range(study.tries[1])])


def _judged(row: pd.Series, truth: float, fit: cf.Fit) -> dict[str, float]:
    return {"estimate": row["mean"], "covers": row.lower <= truth <= row.upper, "ok": fit.ok}


def roc(folder: Path) -> None:
    """The population's mean ``sd`` is 1. With a reach of 0.02 there is no ROC to show it."""
    for reach, count in ((0.3, 40), (0.02, 10)):
        rows = []
        for seed in range(count):
            fit = together(
                outside.ROC,
                outside.binary_roc(np.random.default_rng(seed), reach),
                seed,
                **outside.COUNTS,
            )
            row = fit.group_summary().query("parameter == 'sd' and statistic == 'mean'").iloc[0]
            rows.append(
                _judged(row, 1, fit) | {"named": "mean(sd[stimulus=old])" in fit.decided_by_priors}
            )
        show(f"criteria within {reach}", rows)


def _between_sessions(fit: cf.Fit) -> pd.DataFrame:
    table = fit.correlations()
    return table[table["first"].str.replace("session=1", "session=2") == table["second"]]


def retest(folder: Path) -> None:
    model = cf.Model("ddm", "v ~ session", "a ~ session", "t0 ~ session", "sv = 0", "st = 0")
    cases = {
        "SDT": (outside.TWO_SESSIONS, outside.retest, outside.COUNTS, 50),
        "DDM": (model, outside.retest_with_rts, {"participant": "id", "accuracy_coded": True}, 6),
    }
    for name, (model, make, how, count) in cases.items():
        fits = (together(model, make(np.random.default_rng(i)), i, **how) for i in range(count))
        show(
            f"{name}, correlation 0.85",
            [_judged(_between_sessions(x).iloc[0], 0.85, x) for x in fits],
        )


def flanker(folder: Path) -> None:
    """The reliability of the flanker task (Hedge, Powell & Sumner 2018)."""
    data = pd.read_csv(folder / "hedge2018_flanker.csv.gz").query(
        "condition != 1 and id not in (225, 234, 238)"
    )
    formulas = (
        "v ~ condition * session",
        "t0 ~ condition * session",
        "a ~ session",
        "sv = 0",
    )
    how = {"participant": "id", "response": "correct", "accuracy_coded": True}
    fit = together(cf.Model("ddm", *formulas), data.query("rt > 0.15"), 1, **how)
    fit = fit.derive(
        "v_cost = v[condition=0] - v[condition=2]", "t0_cost = t0[condition=2] - t0[condition=0]"
    )
    print(_between_sessions(fit).round(2).to_string(index=False), fit.verdict, sep="\n")


def odd(folder: Path) -> None:
    """Intervals for a mean of 1.4 and a gain of 0.2, where people are skewed or outlying."""
    for kind in ("skewed", "outlying"):
        rows = []
        for seed in range(30):
            fit = together(
                outside.TWO_SESSIONS,
                outside.odd_people(np.random.default_rng(seed), kind),
                seed,
                **outside.COUNTS,
            )
            mean, gain = (
                fit.hypothesis(x).iloc[0]
                for x in ("mu[session=1] > 1.4", "mu[session=2] - mu[session=1] > 0.2")
            )
            rows.append(
                {
                    "mean": mean.lower < 0 < mean.upper,
                    "gain": gain.lower < 0 < gain.upper,
                    "ok": fit.ok,
                }
            )
        show(f"{kind} people, intervals that cover", rows)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (shuffled, planted, roc, retest, flanker, odd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        parts[part](arguments.data)
