"""The population's density, and the update of its parameters given everyone's position."""

import math
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array, inline, kernel
from choicefit.hierarchy import gibbs
from choicefit.hierarchy.design import NO_SPREAD, GroupModel
from choicefit.hierarchy.linalg import cholesky, log_prior, solve_lower
from choicefit.hierarchy.reparameterisation import Normals

# Random-walk steps for each parameter in an update. Four leave little memory of the start.
_STEPS = 4

Generator = np.random.Generator

_ALL = slice(None)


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
    """The population's density at each coordinate of each position, up to a constant."""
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
def _of_coordinate(
    x: Array, means: Array, shifts: Array, by: float, sd: float, ends: Array
) -> float:
    """The log density of everyone's ``x``, with their means moved ``by`` times their shifts."""
    squares, masses, before, mass = 0.0, 0.0, math.nan, 0.0
    for i in range(x.size):
        mean = means[i] + by * shifts[i]
        if mean != before:
            before, mass = mean, _log_mass(mean, sd, ends[0], ends[1])
        squares, masses = squares + (x[i] - mean) ** 2, masses + mass
    return -0.5 * squares / (sd * sd) - x.size * math.log(sd) - masses


@kernel
def _update(
    model: GroupModel, group: Array, positions: Array, means: Array, noise: Array, bars: Array
) -> None:
    tables, loadings, directions, bounds = model[:4]
    first, people = loadings.shape
    for chain in range(len(group)):
        own, x, expected = group[chain], positions[chain].T.copy(), means[chain].T.copy()
        sds = own[first:]
        for k in range(first):
            shifts, moved = loadings[k], np.flatnonzero(directions[k])
            width = 2.4 / math.sqrt((shifts**2).sum() * ((directions[k] / sds) ** 2).sum())
            total, height = 0.0, -math.inf
            for step in range(-1, _STEPS):
                by = total + width * noise[chain, k, step] if step >= 0 else 0.0
                new = log_prior(tables[k], own[k] + by)
                for j in moved:
                    far = by * directions[k, j]
                    new += _of_coordinate(x[j], expected[j], shifts, far, sds[j], bounds[:, j])
                if new > height - bars[chain, k, step]:
                    total, height = by, new
            own[k] += total
            for j in moved:
                expected[j] += total * directions[k, j] * shifts
        for m in range(sds.size):
            k, height = first + m, -math.inf
            for step in range(-1, _STEPS):
                sd = sds[m] * math.exp(
                    1.7 * noise[chain, k, step] / math.sqrt(people) * (step >= 0)
                )
                new = log_prior(tables[k], sd) + math.log(sd)
                new += _of_coordinate(x[m], expected[m], x[m], 0.0, sd, bounds[:, m])
                if new > height - bars[chain, k, step]:
                    sds[m], height = sd, new


def update(model: GroupModel, group: Array, positions: Array, rng: np.random.Generator) -> None:
    """Move each chain's ``group`` parameters in place, by Metropolis steps on one at a time."""
    shape = (*group.shape, _STEPS)
    noise, bars = rng.standard_normal(shape), rng.standard_exponential(shape)
    _update(model, group, positions, model.means(group), noise, bars)


@kernel
def log_priors(tables: Array, group: Array) -> Array:
    """(draws, tables), each up to a constant."""
    result = np.empty((len(group), len(tables)))
    for draw, k in np.ndindex(result.shape):
        result[draw, k] = log_prior(tables[k], group[draw, k])
    return result


@kernel
def _precisions(to_contrasts: Array, sds: Array, shapes: Array) -> tuple[Array, Array]:
    """Those of the positions, and half of each one's log determinant, up to a constant."""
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


@dataclass(frozen=True)
class Density:
    """The population at each chain's group parameters."""

    model: GroupModel
    normals: Normals
    scales: Array
    log_det: Array
    """Half that of each precision, up to a constant."""

    def only(self, people: Array, chains: Array | slice = _ALL) -> "Density":
        normals = Normals(
            self.normals.means[chains].take(people, axis=1), self.normals.precisions[chains]
        )
        return Density(self.model, normals, self.scales[chains], self.log_det[chains])

    def __call__(self, positions: Array) -> Array:
        """The log density (chains, people), up to a constant."""
        means, precisions = self.normals
        if not self.model.correlated:
            return log_densities(positions, means, self.scales, self.model.bounds).sum(2)
        gaps = positions - means
        return self.log_det[:, None] - 0.5 * np.vecdot(gaps @ precisions, gaps)


class Group:
    """What the samplers do with a ``GroupModel``."""

    def __init__(self, model: GroupModel) -> None:
        self.model, self.priors = model, gibbs.Priors.of(model)
        self._to_contrasts = np.linalg.inv(model.basis)

    def density(self, group: Array) -> Density:
        model = self.model
        scales, shapes = model.scales(group).copy(), np.array(model.shapes(group), order="C")
        precisions, log_det = _precisions(
            self._to_contrasts, scales.take(model.term, axis=1), shapes
        )
        return Density(model, Normals(model.means(group), precisions), scales, log_det)

    def update(self, group: Array, positions: Array, rng: Generator) -> None:
        """Move each chain's ``group`` parameters in place."""
        if self.model.correlated:
            deviations = (positions - self.model.means(group)) @ self._to_contrasts.T
            gibbs.update(self.priors, group, deviations, rng)
        else:
            update(self.model, group, positions, rng)

    def start(self, positions: Array, rng: Generator) -> Array:
        """Group parameters for each chain that suit its ``positions``."""
        model, (chains, _, size) = self.model, positions.shape
        variances = (positions @ self._to_contrasts.T).var(axis=1)
        scales = np.sqrt(variances @ np.eye(model.term[-1] + 1)[model.term] / self.priors.sizes)
        effects = np.zeros((chains, len(model.loadings) - size))
        group = np.hstack([positions.mean(axis=1), effects, scales + NO_SPREAD])
        group = group.clip(model.tables[:, 1], model.tables[:, -2])
        if model.correlated:
            group = np.hstack([group, np.tile(np.eye(size).ravel(), (chains, 1))])
        for _ in range(20):
            self.update(group, positions, rng)
        return group
