"""Each move must leave a known posterior as it is.

Thousands of chains start from exact draws, made by rejection sampling. The approximations are poor
and strongly warped on purpose, so that every term of an acceptance ratio matters.
"""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from choicefit.families.parameter import POSITIVE
from choicefit.hierarchy.design import GroupModel
from choicefit.hierarchy.limits import Limits
from choicefit.hierarchy.marginal import MarginalMove, Surrogate
from choicefit.hierarchy.moves import JointProposal, NonCentredMoves, propose_latent
from choicefit.hierarchy.population import Group
from choicefit.hierarchy.reparameterisation import Approximations, Normals, Reparameterisation
from choicefit.hierarchy.target import Chains, Target
from choicefit.hierarchy.trajectories import Trajectories
from choicefit.model.priors import Prior

PEOPLE, SIZE, CHAINS = 2, 2, 4000
CENTRES = np.array([[0.5, -0.3], [-0.2, 0.4]])
PRECISION = np.tile([[3.0, 1.0], [1.0, 2.0]], (PEOPLE, 1, 1))
MAIN = Approximations(CENTRES + 0.1, np.array([[0.9, -0.7], [0.8, 0.9]]), PRECISION, 0.3 * CENTRES)
SECOND = Approximations(-CENTRES, -0.5 * MAIN.rate, 2.5 * PRECISION, CENTRES)


class Likelihood:
    """It is at most 1, and has a curved ridge."""

    chosen, people = np.arange(PEOPLE), PEOPLE

    def __call__(self, positions):
        x, y = np.moveaxis(positions - CENTRES, -1, 0)
        return -1.2 * x**2 - 0.8 * (y + 0.5 * x * np.abs(x)) ** 2


def table(distribution, support=None):
    prior = Prior.of("x", distribution, support)
    return prior.link.inverse(prior.table)


@cache
def known_posterior(correlated):
    """A target and exact draws of it. The independent population is cut, and has a covariate."""
    rng, tables = np.random.default_rng(0), [table(stats.norm(0.1, 0.4))] * (SIZE + 1)
    tables += [
        table(stats.halfnorm(scale=0.8), POSITIVE),
        table(stats.lognorm(0.5, 0, 0.6), POSITIVE),
    ]
    loadings, directions = np.array([[1, 1], [1, 1], [1, -0.5]]), np.eye(SIZE)[[0, 1, 0]]
    bounds = np.array([[-np.inf if correlated else -0.3, -np.inf], [np.inf, np.inf]])
    basis = np.array([[1, -0.5], [1, 0.5]]) if correlated else np.eye(SIZE)
    parts = loadings, directions, bounds, basis, np.arange(SIZE), correlated
    model = GroupModel(np.array(tables), *parts)
    group = model.draw_prior(150_000, rng)
    means, covariances = model.means(group), model.covariances(group)
    if correlated:
        positions = means + rng.normal(size=means.shape) @ np.linalg.cholesky(covariances).mT
    else:
        sds = model.scales(group)[:, None]
        tails = stats.norm.sf(bounds[0], means, sds) * rng.random(means.shape)
        positions = stats.norm.isf(tails, means, sds)
    logliks = Likelihood()(positions)
    kept = rng.random(len(group)) < np.exp(logliks.sum(axis=1))
    return Target(Likelihood(), Group(model)), Chains(group[kept], positions[kept], logliks[kept])


def figures(model, chains):
    covariances, x = model.covariances(chains.group), chains.positions.reshape(-1, PEOPLE * SIZE)
    means, scales = chains.group[:, : SIZE + 1], model.scales(chains.group)
    gaps = (chains.positions - model.means(chains.group)).reshape(x.shape)
    shapes = model.shapes(chains.group)[:, 0, 1:] if model.correlated else covariances[:, 0, :1]
    parts = [means, np.sqrt(scales), x, gaps, gaps[:, :SIZE] * gaps[:, SIZE:], np.arctan(shapes)]
    return np.hstack([*parts, *map(np.abs, parts)])


def gibbs(target, chains, rng):
    target.group.update(chains.group, chains.positions, rng)


def people(target, chains, rng):
    moves = NonCentredMoves(target, chains, MAIN, rng)
    moves.move_people(target.likelihood, np.full(PEOPLE, 0.7), 2)


def joint(target, chains, rng):
    """It alternates with small moves of the people, since the two share cached densities."""
    count, moves = len(target.group.model.tables), NonCentredMoves(target, chains, MAIN, rng)
    proposal = JointProposal(
        SIZE + 1,
        np.r_[[0.1] * 3, 0.6, 0.7],
        3 * np.eye(count),
        np.eye(count) / 3,
        np.ones(count),
        9.0,
    )
    for _ in range(2):
        moves.move_jointly(proposal, 0.6)
        moves.move_people(target.likelihood, np.full(PEOPLE, 0.1))


def jump(target, chains, rng):
    NonCentredMoves(target, chains, MAIN, rng).jump_between_modes(target.likelihood, SECOND)


def marginal(target, chains, rng):
    gaussians = MAIN._replace(rate=np.full((PEOPLE, SIZE), 1e-12))
    surrogate = Surrogate(gaussians, np.linalg.cholesky(PRECISION), 0.4 * np.eye(SIZE), 9.0)
    MarginalMove(target, MAIN, surrogate, 0.8)(chains, rng)


@pytest.mark.parametrize(
    ("move", "correlated"),
    [(move, True) for move in (gibbs, people, joint, jump, marginal)]
    + [(move, False) for move in (gibbs, people, joint)],
)
def test_a_move_keeps_the_posterior(move, correlated):
    (target, exact), rng = known_posterior(correlated), np.random.default_rng(1)
    chains, model = Chains(*(x[:CHAINS].copy() for x in exact)), target.group.model
    before = figures(model, chains)
    for _ in range(3 if move in (joint, marginal) else 8):
        move(target, chains, rng)
    changes = figures(model, chains) - before
    assert (np.abs(changes.mean(axis=0)) <= 4 * changes.std(axis=0) / CHAINS**0.5).all()
    moved = changes[:, : SIZE + 1] if move is joint else changes
    assert moved.any(axis=1).mean() > 0.4
    assert np.allclose(chains.logliks, target.likelihood(chains.positions))


@pytest.mark.parametrize("everyone", [False, True], ids=["people", "with the population"])
def test_a_trajectory_keeps_a_posterior_that_presses_against_limits(everyone):
    """The second coordinate must lie under two planes, and the gradient is a normal's."""
    ((likelihood, group), exact), rng = known_posterior(True), np.random.default_rng(1)
    planes = np.array([[0.5, -1.0], [-1.0, -1.0]]), np.array([0.6, 0.9])
    limits = Limits(np.array([1]), np.array([0, 2]), *planes)
    inside = (limits.slacks(exact.positions) > 0).all(axis=(1, 2))
    chains = Chains(*(x[inside][:CHAINS] for x in exact))
    trajectories = Trajectories(group, limits, lambda positions: -2 * (positions - CENTRES))
    before, metric = figures(group.model, chains), trajectories.metric(chains)
    for _ in range(2 if everyone else 4):
        if everyone:
            parameters, positions, ratios = trajectories.of_all(chains, metric, 0.1, rng)
            with np.errstate(over="ignore"):  # a trajectory can diverge
                new = Chains(parameters, positions, likelihood(positions))
            chains.metropolis(new, ratios + (new.logliks - chains.logliks).sum(axis=1), rng)
        else:
            positions, ratios = trajectories.of_people(
                chains, metric, np.full((1, PEOPLE), 0.2), rng
            )
            logliks = likelihood(positions)
            ratios += logliks - chains.logliks
            chains.metropolis_by_person(likelihood.chosen, positions, logliks, ratios, rng)
    changes = figures(group.model, chains) - before
    assert (np.abs(changes.mean(axis=0)) <= 4 * changes.std(axis=0) / CHAINS**0.5).all()
    assert changes.any(axis=1).mean() > 0.7 and (limits.slacks(chains.positions) > 0).all()


@pytest.mark.parametrize("sd", [1.0, 2.5])
def test_latent_proposals_keep_a_normal(sd):
    """The wide one lies where the proposals are mostly random walks."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, sd, (8000, 3))
    for _ in range(10):
        new, hastings = propose_latent(x, np.array([1, 0.8, 0.5]), rng)
        log_ratio = hastings - 0.5 * (np.vecdot(new, new) - np.vecdot(x, x)) / sd**2
        x = np.where((np.log(rng.random(len(x))) < log_ratio)[:, None], new, x)
    assert stats.kstest(np.vecdot(x, x) / sd**2, stats.chi2(3).cdf).pvalue > 1e-3


def test_the_reparameterisation_has_the_jacobian_that_it_reports():
    """The draws reach the straight parts of the warps too."""
    rng, step = np.random.default_rng(0), 1e-6
    prior = Normals(rng.normal(size=(1, PEOPLE, SIZE)), 0.3 * PRECISION[:1])
    reparameterisation = Reparameterisation.at(MAIN, prior)
    latent = rng.normal(0, 5, (200, PEOPLE, SIZE))
    positions, log_jacobians = reparameterisation.forward(latent)
    moved = [reparameterisation.forward(latent + step * axis)[0] for axis in np.eye(SIZE)]
    jacobians = (np.stack(moved, axis=-1) - positions[..., None]) / step
    np.testing.assert_allclose(log_jacobians, np.linalg.slogdet(jacobians)[1], atol=1e-4)
    again, of_inverse = reparameterisation.inverse(positions)
    np.testing.assert_allclose(again, latent, atol=1e-8)
    np.testing.assert_allclose(of_inverse, log_jacobians, atol=1e-8)
