"""Hamiltonian trajectories of everyone's position, with or without the population.

They need the gradient of each person's likelihood, which an emulator gives. The coordinates are

    θ = (means, roots of the scales)    and    y = each person's deviations, over the scales,

so that a scale can near zero (Papaspiliopoulos, Roberts & Sköld 2007).

With few people for their dimension, the covariance and the deviations hold each other in place. So
in a trajectory of everyone, the covariance follows the deviations E. Given them, and but for the
priors of the scales, it is C M C', where C C' = diag(ψ) + E'E and M is inverse Wishart (see
`gibbs`). M and ψ stay as they are, in units of θ's scales, and E then has a matrix t distribution.
Those scales are auxiliary variables, drawn at random near the covariance's own.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from choicefit.compiled import Array, kernel, routine
from choicefit.hierarchy.design import GroupModel
from choicefit.hierarchy.gibbs import Priors
from choicefit.hierarchy.limits import Limits, pull_back, soften
from choicefit.hierarchy.linalg import cholesky, dot, log_prior, solve_lower, solve_upper
from choicefit.hierarchy.population import Group, log_priors
from choicefit.hierarchy.target import Chains
from choicefit.hierarchy.tuning import TUNING
from choicefit.samplers.hamiltonian import mass_root, trajectory

# The steps of the finite differences of the tabulated priors, and of the gradient.
_PRIOR_STEP, _GRADIENT_STEP = 0.01, 0.003


Pair = tuple[Array, Array]
_Pull = Callable[[Array, Array], Pair]
"""From θ and E to the last two arguments of `_backward`."""


def _plain(x: Array) -> Array:
    return np.asarray(x, float, "C")


class Metric(NamedTuple):
    """What trajectories have learnt from the chains' draws."""

    softness: Array
    """(people, limits): see `limits`."""
    of_people: Array
    """(people, dimension, dimension): a root of the inverse mass of each y."""
    of_all: Array
    """That of θ and every y, in which y follows θ as far as the person's trials demand."""


class _Frame(NamedTuple):
    """A `GroupModel` in the form that the kernels take."""

    model: GroupModel
    to_contrasts: Array
    units: Array
    """Each scale is this times the square of its entry in θ."""
    limits: Limits


@routine
def _log_slope(table: Array, scale: float) -> float:
    """The derivative of the log prior density of a scale's log."""
    up, down = (1 + _PRIOR_STEP) * scale, (1 - _PRIOR_STEP) * scale
    return float((log_prior(table, up) - log_prior(table, down)) / (2 * _PRIOR_STEP) + 1)


@routine
def _moments(frame: _Frame, theta: Array) -> tuple[Array, Array]:
    """Everyone's expected position, and each contrast's scale."""
    model, first = frame.model, len(frame.model.loadings)
    scales, directions = np.empty(model.term.size), np.empty(model.directions.shape)
    for j, term in enumerate(model.term):
        scales[j] = frame.units[term] * theta[first + term] ** 2
    for k in range(first):
        for j in range(scales.size):
            directions[k, j] = theta[k] * model.directions[k, j]
    return model.loadings.T @ directions, scales


@kernel
def _forward(frame: _Frame, softness: Array, theta: Array, y: Array) -> tuple[Array, ...]:
    """The positions, their deviations E over the scales, and what `soften` says of each."""
    positions, standard = np.empty(y.shape), np.empty(y.shape)
    shape, (people, size) = (len(y), y.shape[1], softness.shape[1]), y.shape[1:]
    slacks, nearest, work = np.empty(shape), np.empty(shape, np.int64), np.empty((people, size))
    for c in range(len(y)):
        (means, scales), x = _moments(frame, theta[c]), positions[c]
        for i in range(people):
            for j in range(size):
                work[i, j] = y[c, i, j] * scales[j]
        np.dot(work, frame.model.basis.T, x)
        for i in range(people):
            for j in range(size):
                x[i, j] += means[i, j]
            soften(frame.limits, softness[i], x[i], slacks[c, i], nearest[c, i])
            for j in range(size):
                work[i, j] = x[i, j] - means[i, j]
        np.dot(work, frame.to_contrasts.T, standard[c])
        for i in range(people):
            for j in range(size):
                standard[c, i, j] /= scales[j]
    return positions, standard, slacks, nearest


@kernel
def _collapsed(
    priors: Priors, scales: Array, psi: Array, whitened: Array, standard: Array, tether: float
) -> tuple[Array, ...]:
    """The population when its covariance follows the deviations E, for each chain.

    Args:
        priors: The population's model.
        scales: Those of θ, which are the units of all else.
        psi: ψ of each contrast.
        whitened: M.
        standard: E.
        tether: The SD of the log of each of `scales` around that of the covariance's own.

    Returns:
        The log density, but for the priors of the scales; minus its gradient by E, with them; the
        covariance; and its scales.
    """
    (chains, people, size), first = standard.shape, len(priors.loadings)
    log_prob, pulls = np.zeros(chains), standard.copy()
    covariances, ratios = np.empty((chains, size, size)), np.zeros(scales.shape)
    for c in range(chains):
        root, slopes = standard[c].T @ standard[c], np.empty(scales.shape[1])
        for j in range(size):
            root[j, j] += psi[c, j]
        cholesky(root)
        by_root = root @ whitened[c]
        np.dot(by_root, root.T, covariances[c])
        for j, term in enumerate(priors.term):
            log_prob[c] -= (priors.freedom + people) * math.log(root[j, j])
            ratios[c, term] += covariances[c, j, j] / priors.sizes[term]
        for term, variance in enumerate(ratios[c]):
            table, gap = priors.tables[first + term], 0.5 * math.log(variance) / tether
            log_prob[c], ratios[c, term] = log_prob[c] - 0.5 * gap * gap, math.sqrt(variance)
            slope = _log_slope(table, scales[c, term] * ratios[c, term]) - gap / tether
            slopes[term] = slope / (priors.sizes[term] * variance)
        # From the gradient by a Cholesky factor to that by its square (Murray 2016).
        for j, term in enumerate(priors.term):
            for k in range(size):
                by_root[j, k] *= slopes[term]
        middle = root.T @ by_root
        for j in range(size):
            middle[j, j] = priors.freedom + people - middle[j, j]
            for k in range(j):
                middle[j, k] = middle[k, j] = -middle[j, k]
        for i in range(people):
            solve_lower(root, pulls[c, i])
        np.dot(pulls[c].copy(), middle, pulls[c])
        for i in range(people):
            solve_upper(root, pulls[c, i])
    return log_prob, pulls, covariances, ratios


@kernel
def _backward(
    frame: _Frame,
    softness: Array,
    theta: Array,
    y: Array,
    placed: tuple[Array, ...],
    of_likelihood: Array,
    pulls: Array,
    ratios: Array,
) -> tuple[Array, Array]:
    """The gradients of the log posterior by θ and by y.

    They follow from the likelihood's by the positions, and the population's `pulls` on E. The
    covariance's scales are `ratios` times those of θ.
    """
    (_, standard, slacks, nearest), model, (people, size) = placed, frame.model, y.shape[1:]
    by_theta, by_y, first = np.zeros(theta.shape), np.empty(y.shape), len(model.loadings)
    by_free, by_mean = np.empty((people, size)), np.empty((people, size))
    for c in range(len(y)):
        scales = _moments(frame, theta[c])[1]
        for i in range(people):
            for j in range(size):
                by_free[i, j] = pulls[c, i, j] / scales[j]
        np.dot(by_free, frame.to_contrasts, by_mean)
        for i in range(people):
            for j in range(size):
                by_free[i, j] = of_likelihood[c, i, j] - by_mean[i, j]
            pull_back(frame.limits, softness[i], by_free[i], slacks[c, i], nearest[c, i])
            for j in range(size):
                by_mean[i, j] += by_free[i, j]
        np.dot(by_free, model.basis, by_y[c])
        summed = model.loadings @ by_mean
        for j, term in enumerate(model.term):
            for i in range(people):
                by_y[c, i, j] *= scales[j]
                by_log = by_y[c, i, j] * y[c, i, j] + pulls[c, i, j] * standard[c, i, j]
                by_theta[c, first + term] += by_log
        for k, value in enumerate(theta[c]):
            table = model.tables[k]
            if k < first:
                rise = log_prior(table, value + _PRIOR_STEP) - log_prior(table, value - _PRIOR_STEP)
                by_theta[c, k] = dot(summed[k], model.directions[k], size) + rise / (
                    2 * _PRIOR_STEP
                )
            else:
                scale = ratios[c, k - first] * frame.units[k - first] * value * value
                by_theta[c, k] = (2 * (by_theta[c, k] + _log_slope(table, scale)) - 1) / value
    return by_theta, by_y


class Trajectories:
    """Proposals for a correlated population.

    Args:
        group: The population's model.
        limits: The linear constraints on a position.
        gradient: From positions (chains, people, dimension) to that of each log-likelihood.
    """

    def __init__(self, group: Group, limits: Limits, gradient: Callable[[Array], Array]) -> None:
        self._group, self._model, self._gradient = group, group.model, gradient
        self._first, self._size = len(self._model.loadings), len(self._model.tables)
        self._terms = self._size - self._first
        medians = np.median(self._model.tables[self._first :], axis=1)
        model = GroupModel._make([*map(np.ascontiguousarray, self._model[:-1]), True])
        self._frame = _Frame(model, np.ascontiguousarray(group.to_contrasts), medians, limits)

    def _inverse(self, chains: Chains, softness: Array, scales: Array) -> tuple[Array, Array]:
        """θ and y."""
        theta = np.hstack([chains.group[:, : self._first], np.sqrt(scales / self._frame.units)])
        deviations = self._frame.limits.freed(chains.positions, softness) - self._model.means(theta)
        return theta, deviations @ self._group.to_contrasts.T / scales[:, None, self._model.term]

    def _scales(self, theta: Array) -> Array:
        return np.asarray(self._frame.units * theta[:, self._first :] ** 2)

    def _placed(self, theta: Array, y: Array, softness: Array) -> tuple[Array, Array, Array]:
        """The positions, their E, and the log Jacobian of each one's limits."""
        positions, standard, slacks, _ = _forward(self._frame, softness, _plain(theta), _plain(y))
        return positions, standard, special.log_expit(slacks).sum(axis=2)

    def _forces(self, theta: Array, y: Array, softness: Array, population: _Pull) -> Pair:
        given = self._frame, softness, _plain(theta), _plain(y)
        placed = _forward(*given)
        of_likelihood = _plain(self._gradient(placed[0]))
        return _backward(*given, placed, of_likelihood, *population(given[2], placed[1]))

    def _fixed_shape(self, group: Array) -> _Pull:
        inverse, ones = np.linalg.inv(self._model.shapes(group)), np.ones((len(group), self._terms))
        return lambda theta, standard: (standard @ inverse, ones)

    def metric(self, draws: Chains) -> Metric:
        """The metric from the covariance of these `draws`, and the mean curvature at some of them.

        People do not interact given θ, so one difference serves the same axis of all of them.
        """
        softness = TUNING.softness * self._frame.limits.slacks(draws.positions).std(axis=0) + 0.01
        theta, y = self._inverse(draws, softness, self._model.scales(draws.group))
        (_, people, size), first = y.shape, self._size
        some = np.linspace(0, len(y) - 1, TUNING.curvature_draws).astype(int)
        given = softness, self._fixed_shape(draws.group[some])
        columns = []
        for step in _GRADIENT_STEP * np.eye(first + size):
            down, up = (
                self._forces(theta[some] + x[:first], y[some] + x[first:], *given)
                for x in (-step, step)
            )
            columns.append(
                [(a - b).mean(axis=0) / (2 * _GRADIENT_STEP) for a, b in zip(down, up, strict=True)]
            )
        of_theta, of_y = (np.nan_to_num(np.stack(x, axis=-1)) for x in zip(*columns, strict=True))
        across, within = of_y[..., :first], 0.5 * (of_y[..., first:] + of_y[..., first:].mT)
        narrow = mass_root(0 * within, within)
        slopes = -narrow @ narrow.mT @ across
        schur = of_theta[:, :first] + (across.mT @ slopes).sum(axis=0)
        of_theta = mass_root(np.cov(theta, rowvar=False), 0.5 * (schur + schur.T))
        residuals = y.swapaxes(0, 1) - theta @ slopes.mT
        residuals -= residuals.mean(axis=1, keepdims=True)
        of_people = mass_root(residuals.mT @ residuals / len(y), within)
        of_all = linalg.block_diag(of_theta, *of_people)
        of_all[first:, :first] = slopes.reshape(people * size, first) @ of_theta
        return Metric(softness, of_people, of_all.astype(np.float32))

    @np.errstate(all="ignore")
    def of_people(self, chains: Chains, metric: Metric, step_sizes: Array, rng: Generator) -> Pair:
        """New positions, and each one's log acceptance ratio but for the likelihoods."""
        softness, population = metric.softness, self._fixed_shape(chains.group)
        theta, y = self._inverse(chains, softness, self._model.scales(chains.group))

        def force(y: Array) -> Array:
            return self._forces(theta, y.swapaxes(0, 1), softness, population)[1].swapaxes(0, 1)

        def placed(y: Array) -> Pair:
            positions, standard, jacobians = self._placed(theta, y, softness)
            return positions, jacobians - 0.5 * np.vecdot(population(theta, standard)[0], standard)

        how = metric.of_people, step_sizes.T[..., None], TUNING.leapfrog_steps[0], rng
        end, hastings = trajectory(force, y.swapaxes(0, 1), *how)
        positions, log_prob = placed(end.swapaxes(0, 1))
        return positions, log_prob - placed(y)[1] + hastings.T

    def _auxiliaries(self, chains: Chains, rng: Generator) -> tuple[Array, Array, Array]:
        """Draw θ's scales and ψ. Returns them, and M."""
        model, priors, term = self._model, self._group.priors, self._model.term
        ratios = np.exp(rng.normal(0, TUNING.tether, (len(chains.group), self._terms)))
        covariances = model.shapes(chains.group) * ratios[:, None, term] * ratios[:, term, None]
        traces = np.einsum("cjj->cj", np.linalg.inv(covariances)) @ np.eye(self._terms)[term]
        psi = (rng.chisquare(priors.freedom * priors.sizes, traces.shape) / traces).take(term, 1)
        scales, deviations = (
            model.scales(chains.group) / ratios,
            chains.positions - model.means(chains.group),
        )
        standard = deviations @ self._group.to_contrasts.T / scales[:, None, term]
        squares = standard.mT @ standard + psi[:, None] * np.eye(term.size)
        whitener = np.linalg.inv(np.linalg.cholesky(squares))
        return scales, psi, whitener @ covariances @ whitener.mT

    @np.errstate(all="ignore")
    def of_all(
        self, chains: Chains, metric: Metric, step_size: float, rng: Generator
    ) -> tuple[Array, Array, Array]:
        """New group parameters and positions, and each chain's ratio but for the likelihoods."""
        (scales, *held), softness, term = (
            self._auxiliaries(chains, rng),
            metric.softness,
            self._model.term,
        )
        theta, y = self._inverse(chains, softness, scales)

        def collapsed(theta: Array, standard: Array) -> tuple[Array, ...]:
            given = self._group.priors, self._scales(theta), *held, standard, TUNING.tether
            return _collapsed(*given)

        def population(theta: Array, standard: Array) -> Pair:
            _, pulls, _, ratios = collapsed(theta, standard)
            return pulls, ratios

        def split(points: Array) -> Pair:
            return points[:, : self._size], points[:, self._size :].reshape(y.shape)

        def joined(theta: Array, y: Array) -> Array:
            return np.concatenate([theta, y.reshape(len(y), -1)], axis=1, dtype=np.float32)

        def force(points: Array) -> Array:
            return joined(*self._forces(*split(points), softness, population))

        def placed(theta: Array, y: Array) -> tuple[Array, Array, Array]:
            positions, standard, jacobians = self._placed(theta, y, softness)
            log_prob, _, covariances, ratios = collapsed(theta, standard)
            shapes = covariances / ratios[:, None, term] / ratios[:, term, None]
            (means, roots), scales = np.hsplit(theta, [self._first]), ratios * self._scales(theta)
            group = np.hstack([means, scales, (0.5 * (shapes + shapes.mT)).reshape(len(y), -1)])
            log_prob += log_priors(self._model.tables, group).sum(axis=1) + jacobians.sum(axis=1)
            return group, positions, log_prob + np.log(scales / roots).sum(axis=1)

        how = metric.of_all, step_size, TUNING.leapfrog_steps[1], rng
        end, hastings = trajectory(force, joined(theta, y), *how)
        group, positions, log_prob = placed(*split(end))
        return group, positions, log_prob - placed(theta, y)[2] + hastings
