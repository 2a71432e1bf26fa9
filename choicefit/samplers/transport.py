"""Distributions that are an invertible map of Student t noise."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers.protocols import Generator

NOWHERE = 100.0
"""Where noise goes that maps to no point: so far out in the prior that nothing accepts it."""


def unskew(y: Any, skew: Any) -> Any:
    """The z with z + skew √(1 + z²) = y. ``skew`` lies inside ±1."""
    rest = 1 - skew * skew
    return (y - skew * (y * y + rest) ** 0.5) / rest


@dataclass(frozen=True)
class StudentT:
    """The standard multivariate t distribution."""

    dimension: int

    @property
    def freedom(self) -> float:
        """Degrees of freedom. Growing with the dimension keeps the cost of heavy tails constant."""
        return 6.0 + 1.5 * self.dimension

    def log_prob(self, z: Array) -> Array:
        size, nu = self.dimension, self.freedom
        constant = math.lgamma((nu + size) / 2) - math.lgamma(nu / 2)
        constant -= 0.5 * size * math.log(nu * math.pi)
        return constant - 0.5 * (nu + size) * np.log1p(np.einsum("nd,nd->n", z, z) / nu)

    def sample(self, count: int, rng: Generator) -> Array:
        spread = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        return spread * rng.standard_normal((count, self.dimension))

    def perturb(self, z: Array, step: Array, rng: Generator) -> Array:
        """√(1 - step²) z + step × noise, which is reversible under this distribution.

        This is the t-preconditioned Crank-Nicolson step (Grumitt, Karamanis & Seljak 2024): the
        noise has the scale that the t, as a mixture of normals, may have given z. ``step`` has a
        row for each vector, of one column or all.
        """
        radius, nu = np.einsum("nd,nd->n", z, z), self.freedom
        spread = np.sqrt((nu + radius) / rng.chisquare(nu + z.shape[1], len(z)))[:, None]
        return np.sqrt(1 - step**2) * z + step * spread * rng.standard_normal(z.shape)


class Transport(ABC):
    """All of a ``Proposal`` but its fitting follows from the map and its inverse."""

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def forward(self, noise: Array) -> tuple[Array, Array]:
        """The points for vectors of noise, and their log densities."""

    @abstractmethod
    def inverse(self, points: Array) -> tuple[Array, Array]:
        """The noise for points, and the points' log densities."""

    @property
    def base(self) -> StudentT:
        return StudentT(self.dimension)

    def sample(self, count: int, rng: Generator) -> tuple[Array, Array]:
        points, log_q = self.forward(self.base.sample(count, rng))
        somewhere = points[:, 0] != NOWHERE
        return (points, log_q) if somewhere.all() else (points[somewhere], log_q[somewhere])

    def log_prob(self, points: Array) -> Array:
        return self.inverse(points)[1]

    def perturb(self, points: Array, step: Array, rng: Generator) -> tuple[Array, Array]:
        (noise, before), full = self.inverse(points), step[:, 0] >= 1
        noise[~full] = self.base.perturb(noise[~full], step[~full], rng)
        noise[full] = self.base.sample(int(full.sum()), rng)
        moved, after = self.forward(noise)
        return moved, before - after
