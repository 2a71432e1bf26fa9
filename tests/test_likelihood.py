"""The likelihood that samplers use, against the public density and CDF."""

import numpy as np
import pytest

import choicefit as cf
from choicefit.families import get_family
from choicefit.likelihoods.likelihood import Cells, Window

from helpers import TYPICAL, random_ddm

FAMILY = get_family("ddm")


def sampling_loglik(ddm, response, rt, window):
    cells = Cells.from_trials(np.zeros(rt.size, int), response, rt, 2, window)
    values = np.array([ddm.parameters[p.name] for p in FAMILY.slots], dtype=float)
    return FAMILY.likelihood.of_cells(values[:, None, None], cells).item()


@pytest.mark.parametrize("seed", range(40))
def test_sum_is_exact_across_the_parameter_range(seed):
    ddm = random_ddm(seed)
    sample = ddm.sample(1500, seed)
    exact = ddm.logpdf(sample.response, sample.rt).sum()
    assert sampling_loglik(ddm, sample.response, sample.rt, Window()) == pytest.approx(
        exact, abs=0.01
    )


@pytest.mark.parametrize("lapse", [0, 1e-6, 0.02])
def test_sum_is_exact_with_outliers_on_both_sides(lapse):
    ddm = cf.DDM(**{**TYPICAL, "lapse": lapse})
    sample = ddm.sample(500, 0)
    response, rt = np.r_[sample.response, 0, 1, 1, 0], np.r_[sample.rt, 0.291, 0.3, 9.0, 1175.0]
    exact = ddm.logpdf(response, rt).sum()
    assert sampling_loglik(ddm, response, rt, Window()) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("shares", [(0.02, 0.98), (0.3, 0.35), (0.9, 0.95), (0.01, 0.04)])
def test_truncation_renormalises(seed, shares):
    ddm = random_ddm(seed)
    sample = ddm.sample(1500, seed)
    low, high = np.quantile(sample.rt, shares)
    kept = (sample.rt > low) & (sample.rt < high)
    response, rt = sample.response[kept], sample.rt[kept]
    mass = ddm.cdf([0, 1], high).sum() - ddm.cdf([0, 1], low).sum()
    exact = ddm.logpdf(response, rt).sum() - rt.size * np.log(mass)
    assert sampling_loglik(ddm, response, rt, Window(low, high)) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_censoring_adds_the_chance_of_no_response(seed):
    ddm = random_ddm(seed)
    sample = ddm.sample(1500, seed)
    low, deadline = np.quantile(sample.rt, [0.05, 0.8 if seed % 2 else 0.995])
    response, rt = sample.response[sample.rt > low], sample.rt[sample.rt > low]
    late = rt > deadline
    after_low, after_deadline = (1 - ddm.cdf([0, 1], t).sum() for t in (low, deadline))
    exact = ddm.logpdf(response[~late], rt[~late]).sum() + late.sum() * np.log(after_deadline)
    found = sampling_loglik(ddm, np.where(late, -1, response), rt, Window(low, np.inf, deadline))
    assert found == pytest.approx(exact - rt.size * np.log(after_low), abs=0.02)


def test_impossible_trials_have_no_likelihood():
    ddm = cf.DDM(1, 1, 0.5, 0.5, st=0.1)
    assert sampling_loglik(ddm, np.array([1]), np.array([0.3]), Window()) == -np.inf
    assert sampling_loglik(ddm, np.array([1]), np.array([0.3]), Window(0.2, 0.4)) == -np.inf
