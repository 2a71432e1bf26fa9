"""The population's density, and the update of its parameters given everyone's position."""

import math
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.inference.hierarchy import gibbs, independent
from choicefit.inference.hierarchy.frames import Normals
from choicefit.inference.hierarchy.routines import cholesky, log_prior, solve_lower
from choicefit.model.pooling import NO_SPREAD, GroupModel

Generator = np.random.Generator

_ALL = slice(None)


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
            return independent.log_densities(positions, means, self.scales, self.model.bounds).sum(
                2
            )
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
            independent.update(self.model, group, positions, rng)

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
