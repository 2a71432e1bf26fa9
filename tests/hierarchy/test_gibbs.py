"""The steps that propose a correlated population, against the closed form that they sample."""

import numpy as np
import pytest
from scipy import stats

from choicefit.families.parameter import POSITIVE
from choicefit.hierarchy import gibbs
from choicefit.hierarchy.design import GroupModel
from choicefit.model.priors import Prior
from choicefit.samplers.weights import normalised

PEOPLE, SIZE = 4, 3


def table(distribution, support=None):
    prior = Prior.of("x", distribution, support)
    return prior.link.inverse(prior.table)


@pytest.mark.parametrize("terms", [[0, 1, 2], [0, 1, 1]])
def test_marginal_sweeps_keep_the_posterior_of_gaussian_likelihoods(terms):
    rng, term = np.random.default_rng(0), np.array(terms)
    scales = [stats.halfnorm(scale=0.8), stats.t(3, scale=0.5), stats.lognorm(0.4)][: term[-1] + 1]
    tables = [
        table(stats.norm(0, 0.4)),
        table(stats.skewnorm(4, 0, 0.5)),
        table(stats.norm(0, 0.3)),
    ]
    model = GroupModel(
        np.array(tables + [table(x, POSITIVE) for x in scales]),
        np.ones((SIZE, PEOPLE)), np.eye(SIZE), np.empty((2, 0)), np.eye(SIZE), term, True,
    )  # fmt: skip
    roots, observed = rng.normal(0, 0.8, (PEOPLE, SIZE, SIZE)), rng.normal(size=(PEOPLE, SIZE))
    precision = roots @ roots.mT + 0.1 * np.eye(SIZE)

    def figures(group):
        covariances = model.covariances(group)
        sds = np.sqrt(np.einsum("njj->nj", covariances))
        correlations = (covariances / sds[:, None] / sds[..., None])[:, [0, 0, 1], [1, 2, 2]]
        return np.hstack([group[:, :SIZE], np.sqrt(sds), correlations, correlations**2])

    prior = model.draw_prior(150_000, rng)
    spreads = model.covariances(prior)[:, None] + np.linalg.inv(precision)
    gaps = observed - model.means(prior)
    squares = np.vecdot(gaps, np.linalg.solve(spreads, gaps[..., None])[..., 0])
    weights = normalised(-0.5 * (squares + np.linalg.slogdet(spreads)[1]).sum(axis=1))
    expected = weights @ figures(prior)

    axes = np.vstack([rng.normal(size=(2, SIZE)), [1, -0.8, 0.5]])  # the last is the first's ridge
    along = np.ascontiguousarray((precision @ axes.T).transpose(2, 0, 1))
    data = gibbs.Likelihoods(precision, precision.sum(axis=0), axes, along, np.array([0]))
    group = model.draw_prior(6000, rng)
    pulls = np.tile(np.matvec(precision, observed), (len(group), 1, 1))
    gibbs.update_marginally(gibbs.Priors.of(model), data, group, pulls, 12, rng)
    found = figures(group)
    assert (np.abs(found.mean(axis=0) - expected) < 0.06 * found.std(axis=0)).all()
