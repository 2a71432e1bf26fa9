"""What is particular to each sampler. The rest is in test_contract.py."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import optimize, stats

from choicefit.samplers import mcmc, optimise, smc, weights
from choicefit.samplers.protocols import State, Target
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.tuning import TUNING

WIDE = TriangularMap.around(np.zeros(4), 4 * np.eye(4))
BY_WEIGHTS, BY_TEMPERING = TUNING.budgets, (0,)


def straighten(x):
    return np.stack(
        [x[:, 0], (x[:, 1] - 0.4 * x[:, 0] ** 2) / 0.5, (x[:, 2] - x[:, 0]) / 0.2, x[:, 3]], 1
    )


def curved(x):
    """Standard normal once straightened, with the last axis cut at zero."""
    return np.where(x[:, 3] > 0, -0.5 * (straighten(x) ** 2).sum(axis=1), -np.inf)


def assert_curved(draws):
    assert not draws.failure and draws.ess > 1400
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
    assert "not converged" in run.draws(2000, rng).failure


@pytest.mark.parametrize("budgets", [BY_WEIGHTS, BY_TEMPERING], ids=["weights", "tempering"])
def test_smc_keeps_to_a_constraint(rng, budgets):
    assert_curved(smc.sample(Target(curved), WIDE, 2000, rng, budgets))


@pytest.mark.parametrize("budgets", [None, BY_WEIGHTS, BY_TEMPERING], ids=["de", "is", "smc"])
def test_spread_is_right_in_many_dimensions(rng, budgets):
    def normal(x):
        return -50 * (x * x).sum(axis=1)

    if budgets:
        start = TriangularMap.around(np.zeros(24), 0.012 * np.eye(24))
        draws = smc.sample(Target(normal), start, 2000, rng, budgets)
    else:
        draws = mcmc.sample(normal, rng.normal(size=(72, 24)), 2000, rng).draws(2000, rng)
    assert draws.points.std() == pytest.approx(0.1, rel=0.012)


def test_tempering_fills_the_mouth_of_a_funnel_that_it_starts_without(rng):
    def funnel(x):
        log_sd = 1.2 * x[:, 0] - 2
        return -0.5 * x[:, 0] ** 2 - 3 * log_sd - 0.5 * (x[:, 1:] ** 2).sum(1) * np.exp(-2 * log_sd)

    neck = TriangularMap.around(np.array([-1.0, 0, 0, 0]), np.diag([0.2, 1e-3, 1e-3, 1e-3]))
    draws = smc.sample(Target(funnel), neck, 2000, rng, BY_TEMPERING)
    assert not draws.failure and stats.kstest(draws.points[:, 0], "norm").statistic < 0.045


def test_annealing_weighs_modes_between_which_no_move_can_cross(rng, monkeypatch):
    def two_modes(x):
        each = [-0.5 * (((x - centre) / 0.3) ** 2).sum(axis=1) for centre in (-1, 1)]
        return np.logaddexp(each[0], each[1] + np.log(3))

    def stay(rng, state, target):
        return state, 0.35

    monkeypatch.setattr(smc, "CrankNicolson", Mock(return_value=stay, LARGEST=1))
    weighted = smc.weigh(two_modes, WIDE, 20_000, rng)
    points = smc.anneal(two_modes, WIDE, weighted, 20_000, rng).state.points
    assert (points.sum(axis=1) > 0).mean() == pytest.approx(0.75, abs=0.07)
    assert np.abs(points).std() == pytest.approx(0.3, rel=0.05)


def test_particles_go_on_while_they_drift(rng, monkeypatch):
    """Each move forgets its start, but the particles have only slowly come to their full spread."""
    sds = iter(np.minimum(0.2 * 1.3 ** np.arange(100), 1))

    def widen(rng, state, target):
        return state._replace(points=rng.normal(0, next(sds), state.points.shape)), 0.35

    monkeypatch.setattr(smc, "CrankNicolson", Mock(return_value=widen, LARGEST=1))
    start = smc.Particles(State(rng.normal(0, 0.15, (2000, 4)), np.zeros(2000)), WIDE)
    assert smc.converge(start, Target(curved), rng).points.std() == pytest.approx(1, abs=0.03)


def test_particles_that_cannot_cross_between_modes_are_flagged(rng, monkeypatch):
    def two_modes(x):
        return -0.5 * ((np.abs(x.sum(axis=1)) - 4) / 1e-4) ** 2 - 0.5 * (x * x).sum(axis=1)

    points = rng.normal(size=(500, 4))
    points += rng.choice([-1, 1], (500, 1)) - points.mean(axis=1, keepdims=True)
    particles = smc.Particles(State(points, two_modes(points)), WIDE)
    monkeypatch.setattr(smc, "TUNING", replace(TUNING, most_moves=40))
    draws = smc.converge(particles, Target(two_modes), rng)
    assert "not converged" in draws.failure and draws.ess < 100


def test_importance_sampling_flags_a_proposal_that_misses(rng):
    narrow = TriangularMap.around(np.full(4, 2.0), 0.01 * np.eye(4))
    assert not smc.importance(Target(curved), narrow, 2000, 20, rng)[1]


def test_a_target_that_is_nowhere_positive_fails(rng):
    draws = smc.sample(Target(lambda x: np.full(len(x), -np.inf)), WIDE, 100, rng)
    assert "positive density" in draws.failure and not len(draws.points)


def test_pareto_shape_tells_heavy_tails_from_light(rng):
    assert weights.pareto_shape(np.log(rng.pareto(1.0, 5000))) > 0.8
    assert weights.pareto_shape(np.log(rng.random(5000))) < 0.1


def test_a_fitted_proposal_is_a_density_and_inverts(rng):
    x = rng.gamma(3, size=(5000, 2))
    x[:, 1] += 0.3 * x[:, 0] ** 2
    proposal = TriangularMap.matching(x, np.ones(5000))
    assert np.count_nonzero(proposal.shift[:, 2::2]) and proposal.warp.axes.size == 2
    assert proposal.forward(proposal.inverse(x)[0])[0] == pytest.approx(x)
    points, log_q = proposal.sample(200_000, rng)
    inside = ((points > [2, 4]) & (points < [4, 7])).all(axis=1)
    assert (inside / np.exp(log_q)).sum() / 200_000 == pytest.approx(6, rel=0.02)


def test_the_optimiser_climbs_a_curved_valley():
    mode = optimise.maximise(lambda x: -optimize.rosen(x.T), np.zeros(5), 1e-6, 2000)
    assert mode.converged and mode.point == pytest.approx(1, abs=0.01)


def test_laplace_recovers_a_normal():
    covariance = np.array([[0.04, 0.015, 0], [0.015, 0.01, 0], [0, 0, 0.5]])
    f = stats.multivariate_normal([1, 2, 3], covariance).logpdf
    mode = optimise.maximise(lambda x: np.atleast_1d(f(x)), np.zeros(3), 1e-6)
    assert optimise.laplace(f, mode).covariance == pytest.approx(covariance, abs=1e-6)


def test_each_rows_pareto_shape_is_that_of_arviz(rng):
    log_weights = rng.normal(size=(3, 900)) * np.array([[0.3], [1], [3]])
    expected = [float(array_stats.psislw(-x)[1]) for x in log_weights]  # it takes the negatives
    assert weights.pareto_shape(log_weights) == pytest.approx(expected, abs=1e-6)


def test_each_row_is_resampled_by_its_own_weights(rng):
    shares = np.array([[0.5, 0, 0.25, 0.25], [0, 0.1, 0, 0.9]])
    counts = [np.bincount(row, minlength=4) for row in weights.resample(shares, 20, rng)]
    assert np.array_equal(counts, 20 * shares)
