"""Statements about the population, in Python, the command, the report and the saved fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.cli import main

import outside
from helpers import fit_of_counts

GAIN = "mu[session=2] > mu[session=1]"
FORMULAS = ["mu ~ stimulus * session + group + linear(age)", "mu[stimulus=new] = 0", "sd ~ 1"]


@pytest.fixture(scope="module")
def data():
    rng, age = np.random.default_rng(0), np.tile(np.linspace(20, 60, 12), 2)
    level = rng.normal(0.4 + 0.02 * age, 0.15)[:, None]
    table = outside.detections("session", level + np.array([0, 0.4]), 0.7, 150, rng)
    return table.assign(age=age[table.id - 1], group=np.where(table.id > 12, "y", "x"))


@pytest.fixture(scope="module")
def fit(data):
    model = cf.Model("sdt", *FORMULAS[:2])
    how = {"hierarchical": cf.Population(shared="c"), "seed": 1, "quiet": True}
    return cf.fit(model, data, **outside.COUNTS, **how).derive(
        "gain = mu[session=2] - mu[session=1]"
    )


def test_a_hypothesis_is_the_difference_of_the_populations_means(fit):
    draws = fit.group_draws()
    left, right = (draws[f"mean(mu[stimulus=old, session={i}, group=x])"] for i in (2, 1))
    row = fit.hypothesis("mu[session=2, group=x] < mu[session=1, group=x] + 0.4")
    assert list(row.columns) == ["mean", "sd", "lower", "upper", "probability", "bayes_factor"]
    assert row["mean"].item() == pytest.approx((left - right).mean() - 0.4)
    assert row.probability.item() == (left < right + 0.4).mean()


def test_the_bayes_factor_tells_an_effect_from_none(fit):
    assert fit.hypothesis(GAIN).bayes_factor.item() > 100
    groups = fit.hypothesis("mu[group=x] > mu[group=y]").iloc[0]
    # Each group's effect has an SD of 2 on an orthonormal contrast.
    expected = stats.norm.pdf(0, 0, 2 * 2**0.5) / stats.norm.pdf(0, groups["mean"], groups.sd)
    assert groups.bayes_factor == pytest.approx(expected, rel=0.2) and expected < 1 / 3


def test_a_derived_value_gives_what_its_formula_gives(fit):
    direct, derived = (fit.hypothesis(x).iloc[0] for x in (f"{GAIN} + 0.35", "gain > 0.35"))
    assert derived["mean"] == pytest.approx(direct["mean"], abs=0.3 * direct.sd)
    assert derived.bayes_factor == pytest.approx(direct.bayes_factor, rel=0.4)


def test_slopes_fixed_and_shared_values_can_be_tested(fit):
    slope = fit.hypothesis("mu[session=1, linear(age)] > 0").iloc[0]
    assert slope.lower < 0.02 < slope.upper and slope.probability == 1 and slope.bayes_factor > 100
    pd.testing.assert_frame_equal(fit.hypothesis("mu > mu[stimulus=new]"), fit.hypothesis("mu > 0"))
    assert fit.hypothesis("c[session=1] > sd")["mean"].item() == pytest.approx(-0.3, abs=0.05)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("mu[session=1] = mu[session=2]", "one > or <"),
        ("mu[session=1] == mu[session=2]", "one > or <"),
        ("0 < c < 1", "one > or <"),
        ("mu", "one > or <"),
        ("gian > 0", "Did you mean 'gain'"),
        ("mu[session=3] > 0", "no such mu"),
        ("mu[task=1] > 0", "no such mu"),
        ("c[group=x] > c[group=y]", "no such c"),
        ("c[linear(age)] > 0", "no such c"),
        ("c[session=1] > c[session=2]", "differ by a constant"),
        ("__import__('os') > 0", "only arithmetic"),
    ],
)
def test_mistakes_are_explained(fit, statement, message):
    with pytest.raises(cf.InputError, match=message):
        fit.hypothesis(statement)


def test_all_of_it_is_saved_and_reported(fit, tmp_path):
    (kept := fit.with_hypotheses(GAIN, "gain > 0")).save(tmp_path / "fit.nc")
    again = cf.load(tmp_path / "fit.nc")
    for table in (cf.Fit.correlations, cf.Fit.hypotheses, lambda x: x.hypothesis("gain < 1")):
        pd.testing.assert_frame_equal(table(kept), table(again), check_exact=True)
    assert (again.verdict, again.assumptions) == (kept.verdict, kept.assumptions)
    assert "averages" in again.hypotheses().note[0] and fit.hypotheses().empty
    page = again.report(tmp_path / "fit.html").read_text("utf-8")
    assert all(x in page for x in ("gain &gt; 0", "correlations", "Shared by everyone", "Savage"))


def test_the_command_shows_and_writes_them(data, tmp_path, capsys):
    words, out = fit_of_counts(data, tmp_path)
    words += ["-f", "mu ~ stimulus * session", "-f", "mu[stimulus=new] = 0", "--hypothesis", GAIN]
    assert main(words) == 2 and "needs --hierarchical" in capsys.readouterr().err
    # A mistake in the second must cost neither the fit nor the first.
    assert main([*words, "--shared", "c", "--hypothesis", "mu[session=9] > 0"]) == 2
    shown = capsys.readouterr().out
    assert all(x in shown for x in (GAIN, "bayes_factor", "Correlations", "Shared by everyone: c"))
    assert pd.read_csv(out / "hypotheses.csv").probability.tolist() == [1]
    assert pd.read_csv(out / "correlations.csv")["mean"].item() > 0.8


def test_a_fit_of_format_1_keeps_its_independent_population():
    fit = cf.load(Path(__file__).parents[1] / "saved" / "fit-1.nc")
    row = fit.hypothesis("t0 > 0.1").iloc[0]
    assert row["mean"] == pytest.approx(fit.group_draws()["mean(t0)"].mean() - 0.1)
    assert np.isnan(row.bayes_factor) and "Fit it again" in fit.verdict
    with pytest.raises(cf.InputError, match="independent"):
        fit.correlations()
