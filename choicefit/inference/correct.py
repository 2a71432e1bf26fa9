"""A quadratic for each cell that repairs the network's log-likelihood where the posterior lies."""

from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.inference.posterior import CellLikelihood

# Directions in which a cell's parameters vary less than this are fixed, or tied to others.
_STILL = 1e-7
_RIDGE = 0.3


@dataclass(frozen=True)
class Correction:
    """bᵀx + xᵀAx for each cell, where x is its whitened coordinates.

    Beyond ``reach`` the quadratic grows only linearly, so it cannot outweigh the network's own
    normal tails where it was never fitted.
    """

    centre: Array
    whitener: Array
    slope: Array
    curvature: Array
    reach: float

    @classmethod
    def fit(cls, coordinates: Array, errors: Array) -> "Correction":
        """Ridge regression of errors (cells, draws) on coordinates (slots, cells, draws)."""
        u = coordinates.transpose(1, 0, 2)
        (cells, slots, draws), centre = u.shape, u.mean(axis=-1, keepdims=True)
        variances, axes = np.linalg.eigh((u - centre) @ (u - centre).mT / draws)
        moving = variances > _STILL**2
        rank = max(int(moving.sum(axis=1).max()), 1)
        inverse_sd = moving / np.sqrt(np.where(moving, variances, 1.0))
        whitener = (inverse_sd[..., None] * axes.mT)[:, slots - rank :]
        x = whitener @ (u - centre)
        rows, columns = np.triu_indices(rank)
        terms = np.concatenate([x, x[:, rows] * x[:, columns]], axis=1)
        terms -= terms.mean(axis=-1, keepdims=True)
        penalty = _RIDGE * np.diag(np.r_[np.ones(rank), np.full(rows.size, 10.0)])
        fitted = np.linalg.solve(terms @ terms.mT + penalty, terms @ errors[..., None])
        curvature = np.zeros((cells, rank, rank))
        curvature[:, rows, columns] = fitted[:, rank:, 0]
        return cls(centre, whitener, fitted[:, :rank].mT, curvature, np.sqrt(rank) + 2)

    def added_to(self, raw: CellLikelihood, family: Family) -> CellLikelihood:
        return lambda values: raw(values) + self(family.to_coordinates(values))

    def __call__(self, coordinates: Array) -> Array:
        x = self.whitener @ (coordinates.transpose(1, 0, 2) - self.centre)
        radius = np.sqrt(np.einsum("csn,csn->cn", x, x))
        quadratic = np.einsum("csn,csn->cn", x, self.curvature @ x)
        return (self.slope @ x)[:, 0] + quadratic * (self.reach / np.maximum(radius, self.reach))
