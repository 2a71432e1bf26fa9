"""Signal detection and its rivals: their equations, and their fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.model.priors import sorted_scores

from helpers import estimates, rated

C = [-0.6, 0.0, 0.5, 1.0, 1.7]
NEW, OLD = {"stimulus": "new"}, {"stimulus": "old"}


def shares(ratings, count=6):
    return np.bincount(ratings, minlength=count) / ratings.size


def test_probabilities_are_those_of_the_processes():
    rng = np.random.default_rng(0)
    noise, (u, other) = rng.normal(size=200_000), rng.random((2, 200_000))
    detected = 5 - np.searchsorted(np.array([1, 1.5]) / 1.75, other)
    processes = [
        (cf.SDT(1, 1.3, C), np.digitize(1 + 1.3 * noise, C)),
        (cf.DualProcess(0.8, 0.3, C), np.where(u < 0.3, 5, np.digitize(0.8 + noise, C))),
        (cf.MixtureSDT(2, 0.6, C, 0.25), np.digitize(np.where(u < 0.6, 2, 0.5) + noise, C)),
        (
            cf.TwoHighThreshold(0.4, stats.norm.sf(C), spill=0.5),
            np.where(u < 0.4, detected, np.digitize(noise, C)),
        ),
        (
            cf.TwoHighThreshold(0.4, stats.norm.sf(C), target=False, spill=0.5),
            np.where(u < 0.4, 5 - detected, np.digitize(noise, C)),
        ),
    ]
    for distribution, ratings in processes:
        assert distribution.probabilities() == pytest.approx(shares(ratings), abs=0.004)


def test_criterion_noise_spares_the_middle_and_is_clamped_outward():
    found = cf.SDT(0.3, 1.2, [-1, 0, 1], sc=0.5).cdf([0, 1, 2])
    assert found == pytest.approx(stats.norm.cdf([-1.3 / 1.3, -0.3 / 1.2, 0.7 / 1.3]))
    for sign in (1, -1):
        chances = cf.SDT(2 * sign, 1, [-0.2, 0, 0.2], sc=2).probabilities()[::sign]
        assert chances[:2] == pytest.approx([stats.norm.cdf(-2), 0])
        assert chances.sum() == pytest.approx(1)


def test_both_tails_keep_their_relative_accuracy():
    expected = np.log(stats.norm.sf(10) - stats.norm.sf(12))
    assert cf.SDT(0, 1, [-12, -10, 10, 12]).logpdf([1, 3]) == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    "wrong", [{"c": [1, 0]}, {"c": list(range(22))}, {"sd": 0}, {"sc": -1}, {"mu": [0, 1]}]
)
def test_impossible_parameters_are_refused(wrong):
    with pytest.raises(cf.InputError, match=rf"^{next(iter(wrong))} |at most 22"):
        cf.SDT(**{"mu": 0, "sd": 1, "c": [0, 1], **wrong})


def test_the_prior_of_criteria_is_that_of_sorted_draws():
    scores, other = np.random.default_rng(0).normal(size=(2, 20_000, 5))
    for mapped, expected in zip(sorted_scores(scores).T, np.sort(other).T, strict=True):
        assert stats.ks_2samp(mapped, expected).pvalue > 0.002


TRUTHS = {
    "sdt": (cf.SDT(0, 1, C), cf.SDT(1.2, 1.4, C), {"mu": 1.2, "sd": 1.4}),
    "dpsd": (cf.SDT(0, 1, C), cf.DualProcess(0.8, 0.3, C), {"mu": 0.8, "R": 0.3}),
    "mixture-sdt": (cf.SDT(0, 1, C), cf.MixtureSDT(2, 0.6, C, 0.2), {"mu": 2, "attention": 0.6}),
    "2ht": (
        cf.TwoHighThreshold(0.3, stats.norm.sf(C), False, 0.3),
        cf.TwoHighThreshold(0.6, stats.norm.sf(C), True, 0.3),
        {"D": 0.6},
    ),
}


@pytest.mark.parametrize("family", TRUTHS)
@pytest.mark.parametrize("method", ["auto", "npe"])
def test_true_values_are_recovered(family, method):
    new, old, truth = TRUTHS[family]
    model = cf.Model(family, *["sd ~ stimulus"] * (family == "sdt"))
    data = rated([(NEW, new), (OLD, old)], 3000)
    fit = cf.fit(model, data, stimulus="stimulus", method=method, seed=1)
    assert fit.checks.ok.all() and fit.checks.efficiency[0] > 0.6
    for name, value in truth.items():
        found = estimates(fit).loc[f"{name}[stimulus=old]"]
        assert abs(found["mean"] - value) < 3 * found["sd"] < 0.7 * value


def test_ml_gives_the_textbook_d_prime_and_criterion():
    table = pd.DataFrame({"hit": [80], "miss": [20], "fa": [30], "cr": [70]})
    count = {"noise": ["cr", "fa"], "signal": ["miss", "hit"]}
    fit = cf.fit(cf.Model("sdt"), table, count=count, method="ml")
    z_hit, z_fa = stats.norm.ppf([0.8, 0.3])
    expected = {"mu[stimulus=signal]": z_hit - z_fa, "c": -z_fa}
    assert estimates(fit)["mean"].to_dict() == pytest.approx(expected, abs=1e-3)
    assert fit.goodness_of_fit().iloc[0, 1:].tolist() == pytest.approx([0, 0, 0], abs=1e-3)


def test_intervals_cover_at_their_rate():
    rng, frames, truths = np.random.default_rng(0), [], []
    for person in range(150):
        mu, sd, c = rng.normal(0, 2), rng.lognormal(0, 0.5), np.sort(rng.normal(0, 2, 3))
        cells = [(NEW, cf.SDT(0, 1, c)), (OLD, cf.SDT(mu, sd, c))]
        frames.append(rated(cells, 60, person).assign(id=person))
        truths += [mu, sd, *c]
    model = cf.Model("sdt", "mu ~ stimulus", "sd ~ stimulus", responses=[1, 2, 3, 4])
    fit = cf.fit(model, pd.concat(frames), participant="id", draws=500, seed=1)
    table = fit.summary()
    assert fit.checks.ok.all()
    assert 0.92 < ((table.lower < truths) & (truths < table.upper)).mean() < 0.98


@pytest.mark.parametrize("ratings", [2, 3, 10])
@pytest.mark.parametrize("formula", ["c ~ task", "c ~ criterion + task", "c = base"])
def test_criteria_stay_in_order(ratings, formula):
    c = np.linspace(-1, 2, ratings - 1)
    cells = [
        ({**at, "task": t}, cf.SDT(mu, 1, c + t / 3))
        for at, mu in ((NEW, 0), (OLD, 1))
        for t in (0, 1)
    ]
    extra = formula == "c = base"
    priors = {"base": stats.norm(0, 2)} if extra else None
    model = cf.Model("sdt", formula, *["base ~ criterion * task"] * extra, priors=priors)
    fit = cf.fit(model, rated(cells, 300), stimulus="stimulus", draws=500, seed=1)
    draws = fit.draws().filter(regex=r"^c\[.*task=1").to_numpy()
    assert fit.checks.ok.all() and (np.diff(draws) >= 0).all()
    assert draws.mean(axis=0) == pytest.approx(c + 1 / 3, abs=0.25)


def test_unused_ratings_are_fitted_and_their_criteria_named():
    data = rated([(NEW, cf.SDT(0, 1, C)), (OLD, cf.SDT(1, 1, C))]).query("response not in (1, 4)")
    model = cf.Model("sdt", "mu ~ stimulus", responses=range(1, 7))
    checks = cf.fit(model, data, seed=1).checks
    assert checks.ok.all() and checks.note[0] == "the prior decides: c[criterion=1]"
    assert "c[criterion=5]" in cf.fit(model, data.assign(response=3), seed=1).checks.note[0]


def test_a_cell_larger_than_any_in_training_is_split():
    data = rated([(NEW, cf.SDT(0, 1, C)), (OLD, cf.SDT(1, 1, C))], 45_000)
    fit = cf.fit(cf.Model("sdt", "mu ~ stimulus"), data, method="npe", seed=1)
    assert fit.checks.ok.all() and estimates(fit)["mean"].tolist() == pytest.approx(
        [1, *C], abs=0.03
    )
