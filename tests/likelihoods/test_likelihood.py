"""The likelihood that samplers use, against the public density and CDF."""

import numpy as np
import pytest

import choicefit as cf
from choicefit.likelihoods.likelihood import Window

from helpers import DIFFUSIONS, RANDOM, TIMED, TYPICAL, sampling_loglik, total_cdf

each_family = pytest.mark.parametrize("family", TIMED)


def close(family, exact, tolerance):
    """RTCON has no closed form, and samples on grids that are good to 0.001 a trial.

    The diffusions with a solver have none either. Their bar is 0.05 for 400 trials, and errors
    of either sign grow as the root of the trials.
    """
    tolerance = 0.05 * np.sqrt(1500 / 400) if family in DIFFUSIONS else tolerance
    return pytest.approx(exact, abs=1.5 if family == "rtcon" else tolerance)


@each_family
@pytest.mark.parametrize("seed", range(40))
def test_sum_is_exact_across_the_parameter_range(family, seed):
    model = RANDOM[family](seed)
    sample = model.sample(1500, seed)
    exact = model.logpdf(sample.response, sample.rt).sum()
    assert sampling_loglik(model, sample.response, sample.rt, Window()) == close(
        family, exact, 0.01
    )


@pytest.mark.parametrize("lapse", [0, 1e-6, 0.02])
def test_sum_is_exact_with_outliers_on_both_sides(lapse):
    model = cf.DDM(**{**TYPICAL, "lapse": lapse})
    sample = model.sample(500, 0)
    response, rt = np.r_[sample.response, 0, 1, 1, 0], np.r_[sample.rt, 0.291, 0.3, 9.0, 1175.0]
    exact = model.logpdf(response, rt).sum()
    assert sampling_loglik(model, response, rt, Window()) == pytest.approx(exact, abs=0.01)


@each_family
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("shares", [(0.02, 0.98), (0.3, 0.35), (0.9, 0.95), (0.01, 0.04)])
def test_truncation_renormalises(family, seed, shares):
    model = RANDOM[family](seed)
    sample = model.sample(1500, seed)
    low, high = np.quantile(sample.rt, shares)
    kept = (sample.rt > low) & (sample.rt < high)
    response, rt = sample.response[kept], sample.rt[kept]
    mass = total_cdf(model, high) - total_cdf(model, low)
    exact = model.logpdf(response, rt).sum() - rt.size * np.log(mass)
    assert sampling_loglik(model, response, rt, Window(low, high)) == close(family, exact, 0.02)


@each_family
@pytest.mark.parametrize("seed", range(20))
def test_censoring_adds_the_chance_of_no_response(family, seed):
    model = RANDOM[family](seed)
    sample = model.sample(1500, seed)
    low, deadline = np.quantile(sample.rt, [0.05, 0.8 if seed % 2 else 0.995])
    response, rt = sample.response[sample.rt > low], sample.rt[sample.rt > low]
    late = rt > deadline
    after_low, after_deadline = (1 - total_cdf(model, t) for t in (low, deadline))
    exact = model.logpdf(response[~late], rt[~late]).sum() + late.sum() * np.log(after_deadline)
    found = sampling_loglik(model, np.where(late, -1, response), rt, Window(low, np.inf, deadline))
    assert found == close(family, exact - rt.size * np.log(after_low), 0.02)


def test_impossible_trials_have_no_likelihood():
    model = cf.DDM(1, 1, 0.5, 0.5, st=0.1)
    assert sampling_loglik(model, np.array([1]), np.array([0.3]), Window()) == -np.inf
    assert sampling_loglik(model, np.array([1]), np.array([0.3]), Window(0.2, 0.4)) == -np.inf
