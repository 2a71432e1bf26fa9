"""What any proposal and any move must do, on targets whose answers are known."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

from choicefit.samplers import smc
from choicefit.samplers.hamiltonian import Hamiltonian
from choicefit.samplers.mixture import Mixture
from choicefit.samplers.moves import CrankNicolson, crossover
from choicefit.samplers.protocols import State, Target
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.weights import effective_size, log_mean

SIZE = 4
ROOT = np.linalg.cholesky(0.05 * np.eye(SIZE) + 0.95 * np.outer(*[[1, -1, 1, 1]] * 2))


class Known(NamedTuple):
    """A normalised density, a map of it to standard normals, a sampler, and its modes."""

    log_prob: object
    to_normal: object
    sample: object
    modes: list


def mapped(to_normal, from_normal, log_jacobian):
    def log_prob(x):
        return stats.norm.logpdf(to_normal(x)).sum(axis=1) + log_jacobian(x)

    def sample(count, rng):
        return from_normal(rng.standard_normal((count, SIZE)))

    return Known(log_prob, to_normal, sample, [np.zeros(SIZE)])


def straighten(x):
    """The second axis bends with the first, and the last one widens with it."""
    a, b, c, d = x.T
    return np.column_stack([a, (b - 0.4 * a * a) / 0.5, (c - a) / 0.2, d * np.exp(-0.4 * a) / 0.3])


def bend(z):
    a, b, c, d = z.T
    return np.column_stack([a, 0.5 * b + 0.4 * a * a, 0.2 * c + a, 0.3 * d * np.exp(0.4 * a)])


def bimodal():
    """The modes lie ten SDs apart, and the second has three times the mass."""
    centres, sds, shares = np.array([-1.0, 1.0]), np.array([0.3, 0.4]), np.array([0.25, 0.75])

    def log_prob(x):
        each = stats.norm.logpdf(x[..., None], centres, sds).sum(axis=1)
        return special.logsumexp(each, axis=1, b=shares)

    def to_normal(x):
        return stats.norm.ppf(stats.norm.cdf(x[..., None], centres, sds) @ shares)

    def sample(count, rng):
        which = rng.choice(2, (count, 1), p=shares)
        return rng.normal(centres[which], sds[which], (count, SIZE))

    return Known(log_prob, to_normal, sample, [np.full(SIZE, x) for x in centres])


TARGETS = {
    "correlated": mapped(
        lambda x: np.linalg.solve(ROOT, x.T).T,
        lambda z: z @ ROOT.T,
        lambda x: -np.log(np.diag(ROOT)).sum(),
    ),
    "curved": mapped(straighten, bend, lambda x: -np.log(0.5 * 0.2 * 0.3) - 0.4 * x[:, 0]),
    "bimodal": bimodal(),
}


def triangular(known, rng):
    return TriangularMap.around(np.zeros(SIZE), 2 * np.eye(SIZE))


def mixture(known, rng):
    centres = (known.modes * 2)[:2]
    return Mixture.of([TriangularMap.around(x + 0.1, 0.3 * np.eye(SIZE)) for x in centres])


CASES = [(kind, name) for kind in (triangular, mixture) for name in TARGETS]
each_proposal = pytest.mark.parametrize(("kind", "name"), CASES)


@cache
def fitted(kind, name):
    rng = np.random.default_rng(0)
    return smc.adapt(TARGETS[name].log_prob, kind(TARGETS[name], rng), rng)[0]


def assert_follows(known, points):
    """The limits are about four standard errors."""
    z = known.to_normal(points)
    error = len(z) ** -0.5
    assert max(stats.kstest(axis, "norm").statistic for axis in z.T) < 2.2 * error
    assert np.abs(z.std(axis=0) - 1).max() < 3 * error


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@each_proposal
def test_a_proposal_knows_its_density_and_learns_the_target(kind, name, rng):
    proposal = fitted(kind, name)
    points, log_q = proposal.sample(40_000, rng)
    assert proposal.log_prob(points[:500]) == pytest.approx(log_q[:500], abs=1e-3)
    log_weights = TARGETS[name].log_prob(points) - log_q
    assert log_mean(log_weights) + np.log(len(points) / 40_000) == pytest.approx(0, abs=0.03)
    least = 0.1 if (kind, name) == (triangular, "bimodal") else 0.5
    assert effective_size(log_weights) > least * 40_000


MOVES = {
    "crossover": lambda proposal: crossover,
    "short steps": lambda proposal: CrankNicolson(proposal, 0.4),
    "fresh draws": lambda proposal: CrankNicolson(proposal, CrankNicolson.LARGEST),
}


@each_proposal
@pytest.mark.parametrize("move", MOVES)
def test_a_move_moves_and_keeps_the_target(move, kind, name, rng):
    """The proposal is off on purpose, so that only a right acceptance ratio passes."""
    known = TARGETS[name]
    start = known.sample(4000, rng)
    proposal = fitted(kind, name).fit(1.3 * start + 0.1, np.zeros(4000), rng)
    state, step = State(start, known.log_prob(start)), MOVES[move](proposal)
    for _ in range(12):
        before, (state, share) = state, step(rng, state, Target(known.log_prob))
    assert share == pytest.approx((state.points != before.points).any(axis=1).mean())
    assert (state.points != start).any(axis=1).mean() > 0.5
    assert state.log_prob == pytest.approx(known.log_prob(state.points))
    assert_follows(known, state.points)


@pytest.mark.parametrize("name", TARGETS)
def test_trajectories_keep_the_target_even_with_a_wrong_gradient_and_skew(name, rng):
    known, steps = TARGETS[name], 1e-3 * np.eye(SIZE)

    def gradient(x):
        return np.transpose([known.log_prob(x + h) - known.log_prob(x - h) for h in steps]) / 2.5e-3

    start = known.sample(2000, rng)
    move = replace(Hamiltonian.fit(gradient, start, 0.3, 4), skew=np.full(SIZE, 0.5))
    state = State(start, known.log_prob(start))
    for _ in range(4):
        state = move(rng, state, Target(known.log_prob))[0]
    assert (state.points != start).any(axis=1).mean() > 0.5
    assert_follows(known, state.points)


@each_proposal
def test_smc_reaches_the_target(kind, name, rng):
    draws = smc.sample(Target(TARGETS[name].log_prob), fitted(kind, name), 2000, rng)
    assert not draws.failure and draws.ess > 1700
    assert len(np.unique(draws.points, axis=0)) > 0.96 * 2000
    assert_follows(TARGETS[name], draws.points)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("kind", [triangular, mixture])
def test_tempering_reaches_the_target_from_afar(kind, name, rng):
    known = TARGETS[name]
    draws = smc.sample(Target(known.log_prob), kind(known, rng), 2000, rng, budgets=(0,))
    assert not draws.failure and draws.notes == ("reached by tempering",)
    assert_follows(known, draws.points)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("error", [0, 0.7, np.nan])
def test_a_wrong_surrogate_costs_no_accuracy(name, error, rng):
    known, calls = TARGETS[name], []

    def counted(x):
        calls.append(len(x))
        return known.log_prob(x)

    def surrogate(x):
        return np.nan_to_num(known.log_prob(x) + error * x[:, 0], nan=-np.inf)

    draws = smc.sample(Target(counted, surrogate), fitted(mixture, name), 4000, rng)
    assert not draws.failure and (error or sum(calls) < 1.5 * 4000)
    assert_follows(known, draws.points)
