"""Quantile statistics, and fits to tables of quantiles."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.cli import main
from choicefit.inference.goodness import LEVELS, Bins
from choicefit.likelihoods.likelihood import Cells, Window

from helpers import RANDOM, TIMED, TYPICAL, estimates, two_stimuli

NAMES = ["q10", "q30", "q50", "q70", "q90"]
MODEL = cf.Model("ddm", "v ~ stimulus", "sv = 0.8", "lapse = 0.02")
TABLE = {"count": "n", "quantiles": NAMES, "method": "chi2", "seed": 1}


def summarised(trials, by=("stimulus", "response")):
    groups = trials.groupby(list(by)).rt
    times = groups.apply(lambda rt: pd.Series(np.quantile(rt, LEVELS, method="median_unbiased")))
    return times.unstack().set_axis(NAMES, axis=1).assign(n=groups.size()).reset_index()


@pytest.fixture(scope="module")
def table():
    return summarised(two_stimuli(1000))


@pytest.fixture(scope="module")
def clean(table):
    return cf.fit(MODEL, table, **TABLE)


@pytest.mark.parametrize("family", TIMED)
@pytest.mark.parametrize("limit", ["none", "range", "deadline"])
def test_both_statistics_are_chi_square_distributed_at_the_truth(family, limit):
    cell, p_values = RANDOM[family](10), []
    for seed in range(40):
        trials, window = cell.sample(3000, seed), Window()
        low, high = np.quantile(cell.sample(1000, 0).rt, [0.1, 0.8])
        response, rt = trials.response, trials.rt
        if limit == "range":
            window, kept = Window(low, high), (low < rt) & (rt < high)
            response, rt = response[kept], rt[kept]
        if limit == "deadline":
            window, response = Window(deadline=high), np.where(rt > high, -1, response)
        cells = Cells.from_trials(0 * response, response, rt, cell.family.responses, window)
        bins, values = Bins.of_trials(cells, True), cell.values[:, None, None]
        exact = cell.family.exact
        sums = [np.sum(bins.residuals(name, exact, values) ** 2) for name in ("g2", "chi2")]
        p_values.append(stats.chi2.sf(sums, bins.freedom(0)))
    assert stats.kstest(p_values, "uniform").pvalue.min() > 0.003


def test_chi_square_is_the_papers_sum(table, clean):
    found, total = estimates(clean)["mean"], 0
    for row in table.itertuples():
        own = {name: found[name] for name in ("a", "z", "t0", "st")}
        cell = cf.DDM(**TYPICAL | own | {"v": found[f"v[stimulus={row.stimulus}]"]})
        edges = [0, *(getattr(row, name) for name in NAMES), np.inf]
        expected = 1000 * np.diff(cell.cdf(row.response, edges))
        total += ((row.n * np.diff([0, *LEVELS, 1]) - expected) ** 2 / expected).sum()
    result = clean.goodness_of_fit().iloc[0]
    assert result.chi2 == pytest.approx(total, abs=1e-3) and result.df == 2 * 11 - 6
    assert clean.checks.trials[0] == 2000 and clean.checks.ok.all()


def test_each_method_minimises_its_own_statistic_and_recovers_the_truth(table, clean):
    other = cf.fit(MODEL, table, **TABLE | {"method": "g2"})
    by_chi2, by_g2 = (fit.goodness_of_fit().iloc[0] for fit in (clean, other))
    assert by_chi2.chi2 < by_g2.chi2 and by_g2.g2 < by_chi2.g2
    for fit in (clean, other):
        found = estimates(fit)["mean"]
        assert found[["a", "z", "t0"]].tolist() == pytest.approx([1.3, 0.5, 0.35], rel=0.05)


def test_trials_milliseconds_and_proportions_give_the_same_fit(table, clean):
    published = table.assign(n=table.n / 1000, **{q: 1000 * table[q] for q in NAMES})
    published = published.set_axis(["stimulus", "response", *map(str, LEVELS), "n"], axis=1)
    fits = [
        cf.fit(MODEL, two_stimuli(1000), method="chi2", seed=1),
        cf.fit(MODEL, published[::-1], **TABLE | {"quantiles": list(published.columns[6:1:-1])}),
    ]
    for fit in fits:
        assert fit.summary()["mean"].tolist() == pytest.approx(clean.summary()["mean"], abs=0.01)


def test_conditions_that_the_model_ignores_keep_their_own_bins(table, clean):
    fit = cf.fit(MODEL, pd.concat([table, table]), **TABLE)
    assert fit.goodness_of_fit().chi2[0] == pytest.approx(
        2 * clean.goodness_of_fit().chi2[0], abs=0.01
    )


def test_empty_quantiles_join_their_bins(table):
    sparse = table.copy()
    sparse.loc[1, NAMES] = np.nan
    sparse.loc[2, ["q10", "q90"]] = np.nan
    assert cf.fit(MODEL, sparse, **TABLE).goodness_of_fit().df[0] == 16 - 5 - 2


def test_the_command_fits_a_table_with_decimal_commas(table, clean, tmp_path):
    table.to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    words = ["fit", str(tmp_path / "table.csv"), "--count", "n", "--quantiles", ",".join(NAMES)]
    words += [f"--formula={f.source}" for f in MODEL.formulas] + ["--out", str(tmp_path)]
    assert main(words) == 2
    assert main([*words, "--method", "chi2"]) == 0
    written = pd.read_csv(tmp_path / "goodness.csv").chi2[0]
    assert written == pytest.approx(clean.goodness_of_fit().chi2[0], abs=0.01)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"q50": 0.1}, {}, "quantiles fall"),
        ({"q10": -1}, {}, "not a possible RT"),
        ({}, {"deadline": 0.5}, "not a possible RT"),
        ({"n": -1}, {}, "count"),
        ({}, {"count": None}, "count must name"),
        ({"q1": 0.4}, {"quantiles": ["q1"]}, "which quantile"),
        ({}, {"method": "auto"}, "chi2"),
    ],
)
def test_a_bad_table_is_explained(table, change, options, message):
    with pytest.raises(cf.InputError, match=message):
        cf.fit(MODEL, table.assign(**change), **TABLE | options)


def test_least_g2_is_maximum_likelihood_for_ratings():
    counts = pd.DataFrame({"stimulus": ["new", "old"], "1": [62, 17], "2": [76, 41], "3": [48, 99]})
    fits = [
        cf.fit(cf.Model("sdt", "mu ~ stimulus"), counts, count=[*"123"], method=method, seed=1)
        for method in ("ml", "g2")
    ]
    assert fits[0].summary()["mean"].tolist() == pytest.approx(fits[1].summary()["mean"], abs=0.003)
