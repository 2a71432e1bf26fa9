"""The population's density, and the update of its parameters given everyone's position."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array, inline, kernel, routine
from choicefit.hierarchy import gibbs
from choicefit.hierarchy.design import NO_SPREAD, GroupModel
from choicefit.hierarchy.linalg import cholesky, dot, log_prior, solve_lower
from choicefit.hierarchy.reparameterisation import Normals

# The width of a slice sampler's bracket, in the SDs that its parameter would have without any
# truncation. Too wide a bracket costs only the logarithm of its excess.
_BRACKET = 12.0


@inline
def _log_mass(mean: float, sd: float, low: float, high: float) -> float:
    """The log of a normal's mass between two bounds, plus a constant."""
    if low == -math.inf and high == math.inf:
        return 0.0
    a, b = (low - mean) / (sd * math.sqrt(2)), (high - mean) / (sd * math.sqrt(2))
    a, b = (a, b) if a + b > 0 else (-b, -a)
    mass = math.erfc(a) - math.erfc(b)
    return math.log(mass) if mass > 0 else math.inf


@kernel
def log_densities(positions: Array, means: Array, sds: Array, bounds: Array) -> Array:
    """An independent population's density at each coordinate of each position, up to a constant."""
    result = np.empty(positions.shape)
    for draw, j in np.ndindex(sds.shape):
        sd, (low, high), before, scale = sds[draw, j], bounds[:, j], math.nan, 0.0
        for i in range(positions.shape[1]):
            x, mean = positions[draw, i, j], means[draw, i, j]
            if i == 0 or (mean != before and (low > -math.inf or high < math.inf)):
                before, scale = mean, math.log(sd) + _log_mass(mean, sd, low, high)
            inside = sd > 0 and low < x < high
            result[draw, i, j] = -0.5 * ((x - mean) / sd) ** 2 - scale if inside else -math.inf
    return result


@inline
def _of_coordinate(x: Array, means: Array, shifts: Array, sd: float, ends: Array) -> float:
    """The log density of everyone's `x`, in a truncated normal around `means` plus `shifts`."""
    total, before, mass = -x.size * math.log(sd), math.nan, 0.0
    for i in range(x.size):
        mean = means[i] + shifts[i]
        if mean != before:
            before, mass = mean, _log_mass(mean, sd, ends[0], ends[1])
        total -= 0.5 * ((x[i] - mean) / sd) ** 2 + mass
    return total


@routine
def _log_conditional(
    model: GroupModel, row: Array, x: Array, means: Array, k: int, change: float
) -> float:
    """The log density of group parameter k, after a `change` in a mean or in the log of an SD.

    `x` is everyone's position and `means` their expected one, both (dimension, people).
    """
    (first, people), bounds = model.loadings.shape, model.bounds
    if k >= first:  # the last term is the Jacobian of the log
        j, sd = k - first, row[k] * math.exp(change)
        total = _of_coordinate(x[j], means[j], np.zeros(people), sd, bounds[:, j])
        return total + log_prior(model.tables[k], sd) + change
    total = log_prior(model.tables[k], row[k] + change)
    for j in range(len(x)):
        if model.directions[k, j]:
            shifts = change * model.directions[k, j] * model.loadings[k]
            total += _of_coordinate(x[j], means[j], shifts, row[first + j], bounds[:, j])
    return total


@kernel
def update_independent(
    model: GroupModel, group: Array, positions: Array, means: Array, rng: Generator
) -> None:
    """Move an independent population's `group` parameters in place, one at a time.

    Each takes a step of slice sampling, with a bracket that only shrinks (Neal 2003).
    """
    first, people = model.loadings.shape
    for chain in range(len(group)):
        row, x, expected = group[chain], positions[chain].T.copy(), means[chain].T.copy()
        for k in range(row.size):
            precision = 2.0 * people  # that of the log of an SD
            if k < first:
                scaled, loadings = model.directions[k] / row[first:], model.loadings[k]
                precision = dot(scaled, scaled, len(x)) * dot(loadings, loadings, people)
            width = _BRACKET / math.sqrt(precision)
            low = -width * rng.random()
            high, change = low + width, 0.0
            level = _log_conditional(model, row, x, expected, k, 0.0) - rng.standard_exponential()
            while high - low > 1e-12 * width:
                change = low + (high - low) * rng.random()
                if _log_conditional(model, row, x, expected, k, change) > level:
                    break
                low, high = (change, high) if change < 0 else (low, change)
            row[k] = row[k] + change if k < first else row[k] * math.exp(change)
            for j in range(len(x) if k < first else 0):
                for i in range(people):
                    expected[j, i] += change * model.directions[k, j] * model.loadings[k, i]


@kernel
def log_priors(tables: Array, group: Array) -> Array:
    """The prior density (draws, tables) of each mean and scale, up to a constant."""
    result = np.empty((len(group), len(tables)))
    for draw, k in np.ndindex(result.shape):
        result[draw, k] = log_prior(tables[k], group[draw, k])
    return result


@kernel
def _precisions(to_contrasts: Array, sds: Array, shapes: Array) -> tuple[Array, Array]:
    """The precision of a position in each chain, and half its log determinant up to a constant."""
    precisions, log_det = np.empty(shapes.shape), np.zeros(len(shapes))
    for chain in range(len(shapes)):
        root, whitened = shapes[chain].copy(), to_contrasts.T.copy()
        cholesky(root)
        for j in range(len(root)):
            for k in range(len(root)):
                whitened[j, k] /= sds[chain, k]
            solve_lower(root, whitened[j])
            log_det[chain] -= math.log(sds[chain, j] * root[j, j])
        np.dot(whitened, whitened.T, precisions[chain])
    return precisions, log_det


class Density(NamedTuple):
    """The population's density at each chain's group parameters."""

    model: GroupModel
    normals: Normals
    scales: Array
    log_det: Array
    """Half the log determinant of each precision, up to a constant."""

    def only(self, people: Array) -> "Density":
        means, precisions = self.normals
        return self._replace(normals=Normals(means.take(people, axis=1), precisions))

    def __call__(self, positions: Array) -> Array:
        """The log density (chains, people), up to a constant."""
        means, precisions = self.normals
        if not self.model.correlated:
            return log_densities(positions, means, self.scales, self.model.bounds).sum(2)
        gaps = positions - means
        return self.log_det[:, None] - 0.5 * np.vecdot(gaps @ precisions, gaps)


class Group:
    """The group level of the posterior: what the samplers do with a `GroupModel`."""

    def __init__(self, model: GroupModel) -> None:
        self.model, self.priors = model, gibbs.Priors.of(model)
        self.to_contrasts = np.linalg.inv(model.basis)

    def density(self, group: Array) -> Density:
        model = self.model
        scales, shapes = model.scales(group).copy(), np.array(model.shapes(group), order="C")
        sds = scales.take(model.term, axis=1)
        precisions, log_det = _precisions(self.to_contrasts, sds, shapes)
        return Density(model, Normals(model.means(group), precisions), scales, log_det)

    def update(self, group: Array, positions: Array, rng: Generator) -> None:
        """A Gibbs step on each chain's `group` parameters, in place, given the `positions`."""
        means = self.model.means(group)
        if self.model.correlated:
            gibbs.update(self.priors, group, (positions - means) @ self.to_contrasts.T, rng)
        else:
            update_independent(self.model, group, positions, means, rng)

    def start(self, positions: Array, rng: Generator) -> Array:
        """Group parameters for each chain that suit its `positions`."""
        model, (chains, _, size) = self.model, positions.shape
        variances = (positions @ self.to_contrasts.T).var(axis=1)
        scales = np.sqrt(variances @ np.eye(model.term[-1] + 1)[model.term] / self.priors.sizes)
        effects = np.zeros((chains, len(model.loadings) - size))
        group = np.hstack([positions.mean(axis=1), effects, scales + NO_SPREAD])
        group = group.clip(model.tables[:, 1], model.tables[:, -2])
        if model.correlated:
            group = np.hstack([group, np.tile(np.eye(size).ravel(), (chains, 1))])
        for _ in range(20):
            self.update(group, positions, rng)
        return group
