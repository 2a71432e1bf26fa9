"""What proposals share: heavy-tailed latent noise, and moves that keep it."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from choicefit.compiled import Array
from choicefit.inference.warp import NOWHERE


class Latent(ABC):
    """A distribution that is an invertible map of a latent Student t vector."""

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
    def freedom(self) -> float:
        """Degrees of freedom. Growing with the dimension keeps the cost of heavy tails constant."""
        return 6.0 + 1.5 * self.dimension

    def log_latent(self, latent: Array) -> Array:
        size, nu = self.dimension, self.freedom
        constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        constant -= 0.5 * size * np.log(nu * np.pi)
        return constant - 0.5 * (nu + size) * np.log1p(np.einsum("nd,nd->n", latent, latent) / nu)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Up to ``count`` points, and their log densities. The few with no inverse are left out."""
        spread = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        points, log_q = self.push(spread * rng.standard_normal((count, self.dimension)))
        somewhere = points[:, 0] != NOWHERE
        return (points, log_q) if somewhere.all() else (points[somewhere], log_q[somewhere])

    def log_density(self, points: Array) -> Array:
        return self.push(self.pull(points))[1]

    def nudge(self, z: Array, step: Array, rng: np.random.Generator) -> Array:
        """A Crank-Nicolson move that leaves the t distribution as it is.

        A ``step`` of 1 forgets the direction of ``z`` altogether.
        """
        radius, nu = np.einsum("nd,nd->n", z, z), self.freedom
        spread = step * np.sqrt((nu + radius) / rng.chisquare(nu + z.shape[1], len(z)))
        return np.sqrt(1 - step**2)[:, None] * z + spread[:, None] * rng.standard_normal(z.shape)
