from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.samplers.weights import largest_shift

from helpers import EXPERIMENT_1, RANDOM, estimates, timed

SPEED = {"t0": 0.569, "st": 0.252, "sigma": 0.194, "k": 0.17, "scale": 0.061, "d_range": 0.11}
SPEED |= {"c": [-1.12, -0.16, 0.66, 1.54, 2.70], "d": [2.86, 1.95, 2.24, 2.66, 2.01, 2.65]}
MATCHES = {"LF new": (-0.47, 0.44), "HF new": (0, 0.62), "HF old": (1.08, 0.95)}
MATCHES |= {"LF old": (1.70, 1.13), "new": (0, 0.84), "old": (2.11, 1.12)}
REFERENCE = pd.read_csv(Path(__file__).parents[1] / "reference/rtcon_predictions.csv")
OLD = cf.RTCON(*MATCHES["HF old"], **EXPERIMENT_1)


@pytest.mark.parametrize("condition", REFERENCE.condition.unique())
def test_the_cdf_matches_the_reference_predictions(condition):
    rows = REFERENCE[REFERENCE.condition == condition]
    cell = cf.RTCON(*MATCHES[condition], **(EXPERIMENT_1 if "F" in condition else SPEED))
    for level, rt in ((0.1, rows.q10), (0.5, rows.q50), (0.9, rows.q90), (1, np.inf)):
        expected = level * rows.proportion.to_numpy()
        assert cell.cdf(rows.response, rt) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("seed", range(9))
def test_the_sampling_likelihood_matches_the_simulator_from_fast_to_slow_people(seed):
    cell = RANDOM["rtcon"](seed)
    trials, count = cell.sample(600_000, seed), cell.family.responses
    times = np.r_[0, np.quantile(trials.rt, [0.1, 0.3, 0.5, 0.7, 0.9, 0.99])]
    response, rt = np.arange(count).repeat(times.size), np.tile(times, count)
    later = cell.family.likelihood.later_than(
        cell.values[:, None, None], 0 * response, response, rt, count
    )
    seen = [(trials.rt[trials.response == r][:, None] > times).sum(0) for r in range(count)]
    assert later[:, 0] == pytest.approx(np.ravel(seen) / 600_000, abs=0.002)


def test_a_finer_step_misses_fewer_crossings():
    coarse, same, fine = (OLD.sample(40_000, 1, step=step) for step in (0.01, 0.00999, 0.001))
    assert stats.ks_2samp(coarse.rt, same.rt).pvalue > 0.01
    assert fine.rt.mean() == pytest.approx(coarse.rt.mean(), abs=0.04)
    assert stats.ttest_ind(fine.rt, coarse.rt).pvalue < 1e-6


def test_variable_confidence_criteria_are_a_mixture_over_sorted_criteria():
    criteria = np.sort(np.random.default_rng(0).normal(EXPERIMENT_1["c"], 1, (2000, 5)))
    cells = [cf.RTCON(1.08, 0.95, **EXPERIMENT_1 | {"c": c}) for c in criteria]
    mixed = np.mean([cell.sample(20, i).rt for i, cell in enumerate(cells)])
    assert OLD.sample(40_000, 1, c_sd=1).rt.mean() == pytest.approx(mixed, abs=0.003)
    assert OLD.sample(40_000, 1).rt.mean() > mixed + 0.006


def test_too_little_noise_can_be_simulated_but_has_no_likelihood():
    quiet = cf.RTCON(1, 1, **EXPERIMENT_1 | {"sigma": 0.01, "k": 0})
    assert np.isfinite(quiet.sample(10, 0).rt).all()
    with pytest.raises(cf.InputError, match="sigma"):
        quiet.cdf(0, 1.0)


def test_a_fit_recovers_criteria_that_follow_the_emphasis():
    shared = EXPERIMENT_1 | {"c": [-0.4, 0.5, 1.4]}
    cells = [
        ({"stimulus": stimulus, "emphasis": emphasis}, cf.RTCON(mu, sd, **shared | {"d": d}))
        for stimulus, mu, sd in (("new", 0, 0.6), ("old", 1.2, 1))
        for emphasis, d in (("speed", 2.2), ("accuracy", 3))
    ]
    model = cf.Model("rtcon", "d ~ accumulator + emphasis")
    fit = cf.fit(model, timed(cells, 300), stimulus="stimulus", draws=500, seed=1)
    assert fit.checks.ok.all() and fit.people[0].ess > 300
    found, draws = estimates(fit), fit.draws()
    for name, truth in {"mu[stimulus=old]": 1.2, "sd[stimulus=old]": 1, "t0": 0.543}.items():
        assert abs(found["mean"][name] - truth) < 3 * found.sd[name]
    assert (np.diff(draws.filter(regex=r"^c\[")) > 0).all()
    careful, hasty = (draws.filter(regex=f"^d.*{x}").to_numpy() for x in ("accuracy", "speed"))
    assert (careful / hasty).mean() == pytest.approx(3 / 2.2, abs=0.1)


@pytest.fixture(scope="module")
def unused_rating():
    """A fit of a person who never gave the last of three ratings, and DE-MCMC's draws."""
    cell = cf.RTCON(0, 0.6, **EXPERIMENT_1 | {"c": [0.2, 4], "d": [2.4, 2.4, 5]})
    data = timed([({}, cell)], 200).query("response < 2")
    fixed = "sd = 0.6", "k = 0.29", "d_range = 1.13", "sigma = 0.186", "lapse = 0"
    fit = partial(cf.fit, cf.Model("rtcon", *fixed, responses=[0, 1, 2]), data, seed=1)
    return fit, fit(method="demcmc").people[0]


def test_auto_matches_demcmc_with_a_rating_that_was_never_used(unused_rating):
    fit, reference = unused_rating
    (found,) = fit().people
    assert found.ok and reference.ok and "Metropolis" not in found.note
    assert largest_shift(found.values.mean(axis=0), reference.values) < 0.25
    assert found.values.std(axis=0) == pytest.approx(reference.values.std(axis=0), rel=0.2)


def test_ml_lies_a_little_above_the_posteriors_mean_likelihood(unused_rating):
    fit, reference = unused_rating
    (found,) = fit(method="ml").people
    assert found.ok and reference.loglik + 1 < found.loglik < reference.loglik + 10
