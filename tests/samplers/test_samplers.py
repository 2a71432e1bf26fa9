"""Each sampler on a target whose answer is known."""

import numpy as np
import pytest
from scipy import optimize, stats

from choicefit.inference.correct import Correction
from choicefit.samplers import importance, mcmc, optimise
from choicefit.samplers.flow import Flow
from choicefit.samplers.proposals import Mixture, Proposal
from choicefit.samplers.smc import temper

WIDE = Proposal.around(np.zeros(4), 4 * np.eye(4))


def alone(proposal):
    return Mixture([proposal], np.ones(1))


def straighten(x):
    return np.stack(
        [x[:, 0], (x[:, 1] - 0.4 * x[:, 0] ** 2) / 0.5, (x[:, 2] - x[:, 0]) / 0.2, x[:, 3]], 1
    )


def curved(x):
    """Standard normal once straightened, with the last axis cut at zero."""
    return np.where(x[:, 3] > 0, -0.5 * (straighten(x) ** 2).sum(axis=1), -np.inf)


def two_peaks(x):
    near = [-0.5 * (((x - centre) / 0.4) ** 2).sum(axis=1) for centre in (-1, 1)]
    return np.logaddexp(near[0], near[1] + np.log(3))


def assert_curved(draws):
    assert not draws.trouble and draws.ess > 1400
    for axis, name in zip(straighten(draws.points).T, ["norm"] * 3 + ["halfnorm"], strict=True):
        assert stats.kstest(axis, name).statistic < 0.045


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_demcmc(rng):
    run = mcmc.sample(curved, np.abs(rng.normal(size=(12, 4))) * 3, 2000, rng)
    assert_curved(run.draws(2000, rng))


def test_demcmc_says_when_it_has_not_converged(rng):
    run = mcmc.sample(curved, np.abs(rng.normal(size=(12, 4))), 2000, rng, most_steps=100)
    assert "not converged" in run.draws(2000, rng).trouble


@pytest.mark.parametrize("sampler", ["demcmc", "importance", "tempering"])
def test_spread_is_right_in_many_dimensions(rng, sampler):
    def normal(x):
        return -50 * (x * x).sum(axis=1)

    start = Proposal.around(np.zeros(24), 0.012 * np.eye(24))
    if sampler == "demcmc":
        draws = mcmc.sample(normal, rng.normal(size=(72, 24)), 2000, rng).draws(2000, rng)
    else:
        draws = (temper if sampler == "tempering" else importance.draw)(
            normal, alone(start), 2000, rng
        )
    assert draws.points.std() == pytest.approx(0.1, rel=0.012)


def test_tempering(rng):
    assert_curved(temper(curved, alone(WIDE), 2000, rng))


def test_tempering_weighs_two_peaks(rng):
    draws = temper(two_peaks, alone(WIDE), 2000, rng)
    assert (draws.points.sum(axis=1) > 0).mean() == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("screen", [None, curved, lambda x: curved(x) + 0.5 * x[:, 0]])
def test_importance_sampling_is_right_whatever_the_screen(rng, screen):
    proposal = importance.adapt(curved, WIDE, 6, rng)[0]
    draws = importance.draw(curved, proposal, 2000, rng, screen)
    assert_curved(draws)
    assert len(np.unique(draws.points, axis=0)) > 0.96 * 2000


def test_importance_sampling_weighs_two_peaks(rng):
    starts = [Proposal.around(np.full(4, m), 0.1 * np.eye(4)) for m in (-1.0, 1.0)]
    draws = importance.draw(two_peaks, importance.adapt_each(two_peaks, starts, rng), 2000, rng)
    assert (draws.points.sum(axis=1) > 0).mean() == pytest.approx(0.75, abs=0.03)


def test_importance_sampling_flags_a_proposal_that_misses(rng):
    narrow = Proposal.around(np.full(4, 2.0), 0.01 * np.eye(4))
    assert importance.draw(curved, narrow, 2000, rng).trouble


def test_pareto_shape_tells_heavy_tails_from_light(rng):
    assert importance.pareto_shape(np.log(rng.pareto(1.0, 5000))) > 0.8
    assert importance.pareto_shape(np.log(rng.random(5000))) < 0.1


def test_a_fitted_proposal_is_a_density_and_inverts(rng):
    x = rng.gamma(3, size=(5000, 2))
    x[:, 1] += 0.3 * x[:, 0] ** 2
    proposal = Proposal.fit(x, np.ones(5000))
    assert np.count_nonzero(proposal.bent) and proposal.warp.axes.size == 2
    assert proposal.push(proposal.pull(x))[0] == pytest.approx(x)
    points, log_q = proposal.sample(200_000, rng)
    inside = ((points > [2, 4]) & (points < [4, 7])).all(axis=1)
    assert (inside / np.exp(log_q)).sum() / 200_000 == pytest.approx(6, rel=0.02)


def test_the_optimiser_climbs_a_curved_valley():
    peak = optimise.maximise(lambda x: -optimize.rosen(x.T), np.zeros(5), 1e-6, 2000)
    assert peak.converged and peak.point == pytest.approx(1, abs=0.01)


def test_laplace_recovers_a_normal():
    covariance = np.array([[0.04, 0.015, 0], [0.015, 0.01, 0], [0, 0, 0.5]])
    f = stats.multivariate_normal([1, 2, 3], covariance).logpdf
    peak = optimise.maximise(lambda x: np.atleast_1d(f(x)), np.zeros(3), 1e-6)
    assert optimise.laplace(f, peak) == pytest.approx(covariance, abs=1e-6)


def test_the_correction_recovers_a_quadratic_with_a_fixed_parameter(rng):
    u = rng.uniform(-0.2, 0.2, (3, 2, 400))
    u[2] = 0.5
    errors = 3 * u[0] - 40 * u[0] * u[1] + 7
    assert (errors - Correction.fit(u, errors)(u)).std(axis=1).max() < 0.05 * errors.std()


def test_a_flow_learns_a_banana_from_its_heights_and_knows_its_own_density():
    def banana(x):
        bent = np.column_stack([x[:, 0], (x[:, 1] - 0.5 * x[:, 0] ** 2) / 0.2])
        return -0.5 * (bent**2).sum(axis=1) - np.log(2 * np.pi * 0.2)

    rng = np.random.default_rng(0)
    points = rng.normal([0, 1], 1.5, (3000, 2))
    flow = Flow(points, importance.normalised(banana(points)), rng)
    for first in (True, False, False):
        flow.fit(points, banana(points), rng, first)
        points = flow.sample(3000, rng)[0]
    points, log_q = flow.sample(20_000, rng)
    assert importance.log_mean(banana(points) - log_q) == pytest.approx(0, abs=0.02)
    assert importance.effective_size(banana(points) - log_q) > 0.7 * 20_000
    assert flow.push(flow.pull(points[:100]))[0] == pytest.approx(points[:100], abs=1e-3)
