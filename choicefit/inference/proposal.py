"""A proposal that can follow a skewed, curved posterior, and is fitted by least squares."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from choicefit.compiled import Array

# E √(1 + z²) for a standard normal z.
_MEAN_BEND = 1.3545
# The skewness of z + s bend(z) is about this times s.
_SKEWNESS_PER_BEND = 1.85
_MOST_SKEW = 0.6


def _bend(z: Array) -> Array:
    """Quadratic near zero but linear in the tails, so that extrapolation stays tame."""
    return np.sqrt(1 + z * z) - _MEAN_BEND


def _unskew(y: Array, skew: float) -> Array:
    """The z with z + skew bend(z) = y."""
    y = y + skew * _MEAN_BEND
    return (y - skew * np.sqrt(y * y + 1 - skew * skew)) / (1 - skew * skew)


@dataclass(frozen=True)
class Proposal:
    """x[order] = mean + A z + B bend(z), for a Student t vector z and lower triangular A and B.

    B's diagonal skews each axis, and the rest of it lets later axes curve with earlier ones.
    """

    mean: Array
    linear: Array
    bent: Array
    order: Array

    @classmethod
    def around(cls, mean: Array, covariance: Array) -> "Proposal":
        factor = np.linalg.cholesky(covariance)
        return cls(mean, factor, np.zeros_like(factor), np.arange(mean.size))

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Proposal":
        """Match weighted points, one axis at a time. Bends within their noise are left out."""
        size, weights = points.shape[1], weights / weights.sum()
        noise = float(np.sqrt(weights @ weights))
        centred = points - weights @ points
        # The widest axes feel the prior's nonlinear map the most, so the others depend on them.
        order = np.argsort(-(weights @ centred**2))
        root, x = np.sqrt(weights), np.ascontiguousarray(centred.T[order])
        mean, coefficients = (weights @ points)[order], np.zeros((size, 2 * size + 1))
        # Rows: a constant, then z and bend(z) of each axis in turn; all times root weights.
        basis, gram = np.empty((2 * size + 1, len(points))), np.zeros((2 * size + 1,) * 2)
        basis[0], gram[0, 0] = root, 1.0
        for j in range(size):
            known, target = 2 * j + 1, x[j] * root
            moments = basis[:known] @ target
            inverse = np.linalg.inv(gram[:known, :known] + 1e-9 * np.eye(known))
            fitted = inverse @ moments
            error = noise**2 * max(target @ target - fitted @ moments, 0.0) * np.diag(inverse)
            kept = np.flatnonzero(
                (fitted**2 > 6 * error) | (np.arange(known) % 2 == 1) | (np.arange(known) == 0)
            )
            row = coefficients[j]
            row[kept] = np.linalg.solve(
                gram[np.ix_(kept, kept)] + 1e-9 * np.eye(kept.size), moments[kept]
            )
            residual = (target - row[:known] @ basis[:known]) / root
            # A regression fits its own points too well, by about one degree of freedom a term.
            sd = np.sqrt(weights @ residual**2 / max(1 - kept.size * noise**2, 0.2)) + 1e-12
            skewness = weights @ (residual * residual * residual) / sd**3
            skewness *= skewness**2 > 12 * noise**2
            skew = float(np.clip(skewness / _SKEWNESS_PER_BEND, -_MOST_SKEW, _MOST_SKEW))
            scale = sd / np.sqrt(1 + (2 - _MEAN_BEND**2) * skew**2)
            row[known : known + 2] = scale, scale * skew
            z = _unskew(residual / scale, skew)
            basis[known], basis[known + 1] = z * root, _bend(z) * root
            gram[known : known + 2, : known + 2] = basis[known : known + 2] @ basis[: known + 2].T
            gram[: known + 2, known : known + 2] = gram[known : known + 2, : known + 2].T
        return cls(
            mean + coefficients[:, 0],
            coefficients[:, 1::2].copy(),
            coefficients[:, 2::2].copy(),
            order,
        )

    @property
    def freedom(self) -> float:
        """Degrees of freedom. Growing with the dimension keeps the cost of heavy tails constant."""
        return 6.0 + 1.5 * self.mean.size

    def push(self, z: Array) -> tuple[Array, Array]:
        """The points for latent vectors, and their log densities."""
        size, nu, root = self.mean.size, self.freedom, np.sqrt(1 + z * z)
        back = np.argsort(self.order)
        points = z @ self.linear[back].T + (root - _MEAN_BEND) @ self.bent[back].T + self.mean[back]
        scale, skewed = np.diag(self.linear), np.flatnonzero(np.diag(self.bent))
        stretch = 1 + (np.diag(self.bent) / scale)[skewed] * z[:, skewed] / root[:, skewed]
        constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        constant -= 0.5 * size * np.log(nu * np.pi) + np.log(scale).sum()
        radius = np.einsum("nd,nd->n", z, z)
        return points, constant - 0.5 * (nu + size) * np.log1p(radius / nu) - np.log(stretch).sum(1)

    def pull(self, points: Array) -> Array:
        """The latent vectors of points."""
        rest = points.T[self.order] - self.mean[:, None]
        z, bends = np.empty_like(rest), np.empty_like(rest)
        for j, scale in enumerate(np.diag(self.linear)):
            own = rest[j] - self.linear[j, :j] @ z[:j] - self.bent[j, :j] @ bends[:j]
            z[j] = _unskew(own / scale, self.bent[j, j] / scale)
            bends[j] = _bend(z[j])
        return z.T

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points and their log densities."""
        spread = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        return self.push(spread * rng.standard_normal((count, self.mean.size)))

    def nudge(self, z: Array, step: Array, rng: np.random.Generator) -> Array:
        """A Crank-Nicolson move that leaves the t distribution as it is.

        A ``step`` of 1 forgets the direction of ``z`` altogether.
        """
        radius, nu = np.einsum("nd,nd->n", z, z), self.freedom
        spread = step * np.sqrt((nu + radius) / rng.chisquare(nu + z.shape[1], len(z)))
        return np.sqrt(1 - step**2)[:, None] * z + spread[:, None] * rng.standard_normal(z.shape)


@dataclass(frozen=True)
class Mixture:
    """A proposal for each of several peaks."""

    parts: list[Proposal]
    shares: Array

    def log_density(self, points: Array) -> Array:
        each = np.array([part.push(part.pull(points))[1] for part in self.parts])
        return np.logaddexp.reduce(each + np.log(self.shares)[:, None])

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if len(self.parts) == 1:
            return self.parts[0].sample(count, rng)
        counts = rng.multinomial(count, self.shares)
        points = np.concatenate(
            [p.sample(n, rng)[0] for p, n in zip(self.parts, counts, strict=True)]
        )
        return points, self.log_density(points)
