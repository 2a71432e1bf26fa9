"""What proposals share: heavy-tailed latent noise, and moves that keep it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.warp import NOWHERE


@dataclass(frozen=True)
class Noise:
    """A Student t vector."""

    dimension: int

    @property
    def freedom(self) -> float:
        """Degrees of freedom. Growing with the dimension keeps the cost of heavy tails constant."""
        return 6.0 + 1.5 * self.dimension

    def log_density(self, z: Array) -> Array:
        size, nu = self.dimension, self.freedom
        constant = math.lgamma((nu + size) / 2) - math.lgamma(nu / 2)
        constant -= 0.5 * size * math.log(nu * math.pi)
        return constant - 0.5 * (nu + size) * np.log1p(np.einsum("nd,nd->n", z, z) / nu)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        spread = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        return spread * rng.standard_normal((count, self.dimension))

    def nudge(self, z: Array, step: Array, rng: np.random.Generator) -> Array:
        """A Crank-Nicolson move that leaves the distribution as it is.

        ``step`` has a row for each vector, of one column or all. At 1 the direction is forgotten.
        """
        radius, nu = np.einsum("nd,nd->n", z, z), self.freedom
        spread = np.sqrt((nu + radius) / rng.chisquare(nu + z.shape[1], len(z)))[:, None]
        return np.sqrt(1 - step**2) * z + step * spread * rng.standard_normal(z.shape)


class Latent(ABC):
    """A distribution that is an invertible map of ``Noise``."""

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def push(self, latent: Array) -> tuple[Array, Array]:
        """The points for latent vectors, and their log densities."""

    @abstractmethod
    def pull(self, points: Array) -> Array:
        """The latent vectors of points."""

    @property
    def noise(self) -> Noise:
        return Noise(self.dimension)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Up to ``count`` points, and their log densities. The few with no inverse are left out."""
        points, log_q = self.push(self.noise.sample(count, rng))
        somewhere = points[:, 0] != NOWHERE
        return (points, log_q) if somewhere.all() else (points[somewhere], log_q[somewhere])

    def log_density(self, points: Array) -> Array:
        return self.push(self.pull(points))[1]
