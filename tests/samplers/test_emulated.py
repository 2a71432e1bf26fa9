"""Sampling through an emulator, on a posterior that brute force can give."""

import numpy as np
import pytest

from choicefit.samplers import emulated
from choicefit.samplers.emulator import Emulator, Evaluations
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import clustered_size, normalised

COUNT = 30
NOISE = np.random.default_rng(0).normal(size=(2, COUNT))


def evaluate(x):
    """A curved ridge with two modes on it, and a region in which the data are impossible."""
    means = np.array([x[:, 1] - 0.6 * x[:, 0] ** 2 + 0.5, 0.3 * (x[:, 0] - 0.2) ** 2 - 0.3])
    terms = (-0.5 * (NOISE[..., None] - means[:, None]) ** 2).reshape(2 * COUNT, -1).T
    logliks = np.where(x[:, 2] > -1.5, terms.sum(axis=1), -np.inf)
    terms[x[:, 2] <= -1.5, 0] = -20
    return Evaluations(x, logliks, terms)


def allows(x):
    return x[:, 2] < x[:, 0] + 1


LIKELIHOOD = emulated.Costly(evaluate, np.ones(2 * COUNT), allows)


@pytest.mark.parametrize(
    "budgets", [TUNING.emulator_budgets, (1e-9,)], ids=["weights", "Metropolis"]
)
def test_the_draws_follow_a_posterior_with_two_modes_and_a_constraint(budgets):
    rng = np.random.default_rng(1)
    prior = rng.normal(size=(150_000, 3))
    weights = normalised(np.where(allows(prior), evaluate(prior).logliks, -np.inf))
    draws = emulated.sample(LIKELIHOOD, np.zeros(3), 1000, rng, budgets)
    assert not draws.failure and bool(draws.notes) == (len(budgets) == 1)
    assert allows(draws.points).all() and np.isfinite(evaluate(draws.points).logliks).all()
    mean, sd = weights @ prior, np.sqrt(np.diag(np.cov(prior.T, aweights=weights)))
    assert (np.abs(draws.points.mean(axis=0) - mean) < 0.15 * sd).all()
    assert draws.points.std(axis=0) == pytest.approx(sd, rel=0.1)


def test_an_emulator_learns_the_likelihood_and_knows_its_own_gradient():
    rng = np.random.default_rng(0)
    known, new = (evaluate(rng.uniform(-1.4, 1.4, (500, 3))) for _ in range(2))
    emulator = Emulator.untrained(3, rng).fit([known], LIKELIHOOD.counts, 0.5, 200, rng)
    high = new.logliks > np.median(new.logliks)
    assert (emulator(new.points) - new.logliks)[high].std() < 0.05 * new.logliks[high].std()
    x = new.points[high][:20]
    slopes = [(emulator(x + h) - emulator(x - h)) / 0.01 for h in 0.005 * np.eye(3)]
    assert emulator.gradient(x) == pytest.approx(np.transpose(slopes), abs=0.05)


def test_copies_of_a_draw_count_once_in_the_effective_size():
    points, clusters = np.random.default_rng(0).normal(size=(400, 1)), np.arange(400)
    size = clustered_size(points.repeat(5, axis=0), np.zeros(2000), clusters.repeat(5))
    assert size == pytest.approx(399)
