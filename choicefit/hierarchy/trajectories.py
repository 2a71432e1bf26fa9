"""Hamiltonian trajectories of everyone's position, with or without the means and scales.

They need the gradient of each person's likelihood, which an emulator gives. The coordinates are

    θ = (means, roots of the scales)    and    y = each person's deviations over the scales,

so that a scale can near zero (Betancourt & Girolami 2015). The covariance's shape stays as it is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from choicefit.compiled import Array, kernel, routine
from choicefit.hierarchy.design import GroupModel
from choicefit.hierarchy.limits import Limits, pull_back, soften
from choicefit.hierarchy.linalg import log_prior
from choicefit.hierarchy.population import Group, log_priors
from choicefit.hierarchy.target import Chains
from choicefit.hierarchy.tuning import TUNING
from choicefit.samplers.hamiltonian import mass_root, trajectory

# The steps of the finite differences of the tabulated priors, and of the gradient.
_PRIOR_STEP, _GRADIENT_STEP = 0.01, 0.003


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
def _parameter(frame: _Frame, k: int, value: float) -> float:
    """Group parameter k, for this value of its entry in θ."""
    scale = k - len(frame.model.loadings)
    return value if scale < 0 else frame.units[scale] * value * value


@routine
def _moments(frame: _Frame, theta: Array) -> tuple[Array, Array]:
    """Everyone's expected position, and each contrast's scale."""
    model, first = frame.model, len(frame.model.loadings)
    scales, directions = np.empty(model.term.size), model.directions.copy()
    for j, term in enumerate(model.term):
        scales[j] = _parameter(frame, first + term, theta[first + term])
        for k in range(first):
            directions[k, j] *= theta[k]
    return model.loadings.T @ directions, scales


@kernel
def _forward(frame: _Frame, softness: Array, theta: Array, y: Array) -> tuple[Array, Array, Array]:
    """The positions, and what `soften` says of each."""
    positions, shape = np.empty(y.shape), (len(y), y.shape[1], softness.shape[1])
    slacks, nearest = np.empty(shape), np.empty(shape, np.int64)
    for c in range(len(y)):
        means, scales = _moments(frame, theta[c])
        np.dot(y[c] * scales, frame.model.basis.T, positions[c])
        for i in range(y.shape[1]):
            for j in range(y.shape[2]):
                positions[c, i, j] += means[i, j]
            soften(frame.limits, softness[i], positions[c, i], slacks[c, i], nearest[c, i])
    return positions, slacks, nearest


@kernel
def _backward(
    frame: _Frame,
    softness: Array,
    theta: Array,
    y: Array,
    inverse_shapes: Array,
    placed: tuple[Array, Array, Array],
    of_likelihood: Array,
) -> tuple[Array, Array]:
    """The gradients of the log posterior by θ and by y, from the likelihood's by the positions."""
    (positions, slacks, nearest), model = placed, frame.model
    by_theta, by_y, first = np.zeros(theta.shape), np.empty(y.shape), len(model.loadings)
    for c in range(len(y)):
        means, scales = _moments(frame, theta[c])
        standard = (positions[c] - means) @ frame.to_contrasts.T / scales
        pull = standard @ inverse_shapes[c]
        of_mean = pull / scales @ frame.to_contrasts
        by_free = of_likelihood[c] - of_mean
        for i in range(len(by_free)):
            pull_back(frame.limits, softness[i], by_free[i], slacks[c, i], nearest[c, i])
        np.dot(by_free, model.basis, by_y[c])
        summed = model.loadings @ (by_free + of_mean)
        for j, term in enumerate(model.term):
            by_log_scale = 0.0
            for i in range(len(by_free)):
                by_y[c, i, j] *= scales[j]
                by_log_scale += by_y[c, i, j] * y[c, i, j] + pull[i, j] * standard[i, j]
            by_theta[c, first + term] += 2 * by_log_scale / theta[c, first + term]
            for k in range(first):
                by_theta[c, k] += summed[k, j] * model.directions[k, j]
        for k, value in enumerate(theta[c]):
            up = log_prior(model.tables[k], _parameter(frame, k, value + _PRIOR_STEP))
            down = log_prior(model.tables[k], _parameter(frame, k, value - _PRIOR_STEP))
            by_theta[c, k] += (up - down) / (2 * _PRIOR_STEP) + (0.0 if k < first else 1 / value)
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
        medians = np.median(self._model.tables[self._first :], axis=1)
        model = GroupModel(*map(np.ascontiguousarray, self._model[:-1]), True)  # type: ignore[call-arg]
        self._frame = _Frame(model, np.ascontiguousarray(group.to_contrasts), medians, limits)

    def _inverse(self, chains: Chains, softness: Array) -> tuple[Array, Array]:
        """θ and y."""
        model, scales = self._model, self._model.scales(chains.group)
        theta = np.hstack([chains.group[:, : self._first], np.sqrt(scales / self._frame.units)])
        deviations = self._frame.limits.freed(chains.positions, softness) - model.means(theta)
        return theta, deviations @ self._group.to_contrasts.T / scales[:, None, model.term]

    def _placed(self, group: Array, theta: Array, y: Array, softness: Array) -> tuple[Array, Array]:
        """The positions, and the population's log density of each y."""
        positions, slacks, _ = _forward(self._frame, softness, *map(np.ascontiguousarray, (theta, y)))
        of_scales = np.log(self._model.scales(group))[:, self._model.term].sum(axis=1)[:, None]
        jacobians = special.log_expit(slacks).sum(axis=2) + of_scales
        return positions, self._group.density(group)(positions) + jacobians

    def _forces(
        self, theta: Array, y: Array, inverse_shapes: Array, softness: Array
    ) -> tuple[Array, Array]:
        given = self._frame, softness, np.asarray(theta, float, "C"), np.asarray(y, float, "C")
        placed = _forward(*given)
        of_likelihood = np.asarray(self._gradient(placed[0]), float, "C")
        return _backward(*given, inverse_shapes, placed, of_likelihood)  # type: ignore[no-any-return]

    def metric(self, draws: Chains) -> Metric:
        """The metric from the covariance of these `draws`, and the mean curvature at some of them.

        People do not interact given θ, so one difference serves the same axis of all of them.
        """
        softness = TUNING.softness * self._frame.limits.slacks(draws.positions).std(axis=0) + 0.01
        theta, y = self._inverse(draws, softness)
        (_, people, size), first = y.shape, self._size
        some = np.linspace(0, len(y) - 1, TUNING.curvature_draws).astype(int)
        given = np.linalg.inv(self._model.shapes(draws.group[some])), softness
        columns = []
        for step in _GRADIENT_STEP * np.eye(first + size):
            down, up = (
                self._forces(theta[some] + x[:first], y[some] + x[first:], *given)
                for x in (-step, step)
            )
            columns.append([(a - b).mean(axis=0) / (2 * _GRADIENT_STEP) for a, b in zip(down, up, strict=True)])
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
    def of_people(
        self, chains: Chains, metric: Metric, step_sizes: Array, rng: Generator
    ) -> tuple[Array, Array]:
        """New positions, and each one's log acceptance ratio but for the likelihoods."""
        softness = metric.softness
        theta, y = self._inverse(chains, softness)
        inverse_shapes = np.linalg.inv(self._model.shapes(chains.group))

        def force(y: Array) -> Array:
            return self._forces(theta, y.swapaxes(0, 1), inverse_shapes, softness)[1].swapaxes(0, 1)

        how = metric.of_people, step_sizes[:, None, None], TUNING.leapfrog_steps[0], rng
        end, hastings = trajectory(force, y.swapaxes(0, 1), *how)
        positions, after = self._placed(chains.group, theta, end.swapaxes(0, 1), softness)
        return positions, after - self._placed(chains.group, theta, y, softness)[1] + hastings.T

    @np.errstate(all="ignore")
    def of_all(
        self, chains: Chains, metric: Metric, step_size: float, rng: Generator
    ) -> tuple[Array, Array, Array]:
        """New group parameters and positions, and each chain's log ratio but for the likelihoods."""
        softness, (theta, y) = metric.softness, self._inverse(chains, metric.softness)
        inverse_shapes = np.linalg.inv(self._model.shapes(chains.group))

        def split(points: Array) -> tuple[Array, Array]:
            return points[:, : self._size], points[:, self._size :].reshape(y.shape)

        def joined(theta: Array, y: Array) -> Array:
            return np.hstack([theta, y.reshape(len(y), -1)])

        def force(points: Array) -> Array:
            return joined(*self._forces(*split(points), inverse_shapes, softness)).astype(np.float32)

        def placed(theta: Array, y: Array) -> tuple[Array, Array, Array]:
            means, roots = np.hsplit(theta, [self._first])
            group = np.hstack([means, self._frame.units * roots**2, chains.group[:, self._size :]])
            positions, of_people = self._placed(group, theta, y, softness)
            of_theta = log_priors(self._model.tables, group).sum(axis=1) + np.log(roots).sum(axis=1)
            return group, positions, of_people.sum(axis=1) + of_theta

        how = metric.of_all, step_size, TUNING.leapfrog_steps[1], rng
        end, hastings = trajectory(force, joined(theta, y), *how)
        group, positions, log_prob = placed(*split(end))
        return group, positions, log_prob - placed(theta, y)[2] + hastings
