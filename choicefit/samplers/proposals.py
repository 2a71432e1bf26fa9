"""Proposals that can follow a skewed, curved posterior, and are fitted by least squares."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array

# The strongest warp, per SD of its axis.
_MOST = 0.6

NOWHERE = 100.0
"""Where a point goes that has no inverse: so far out in the prior that nothing accepts it."""

# E √(1 + z²) for a standard normal z.
_MEAN_BEND = 1.3545
# The skewness of z + s bend(z) is about this times s.
_SKEWNESS_PER_BEND = 1.85
_MOST_SKEW = 0.6
# An axis that the data leave this wide tends to end in a plateau where only the prior falls off,
# as when a variability nears zero. It is stretched by z -> core sinh(tail z) / tail.
_LOOSE_SD, _MOST_LOOSE = 0.15, 6
_CORE, _TAIL = 0.96, 0.3


@dataclass(frozen=True)
class Warp:
    """y = (exp(rate (x - centre)) - 1) / rate, on some ``axes``."""

    axes: Array
    centre: Array
    rate: Array

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Warp":
        """Rates that remove the skewness of each axis on which it stands out from the noise."""
        centre, sd, skewness = _moments(points, weights)
        axes = np.flatnonzero(skewness**2 > 20 * (weights @ weights))
        u, rate = (points[:, axes] - centre[axes]) / sd[axes], np.zeros(axes.size)
        skewness = skewness[axes]
        for _ in range(4):  # near a normal, the skewness grows by three times the rate
            rate = np.clip(rate - skewness / 4, -_MOST, _MOST) + 1e-9
            skewness = _moments(np.expm1(np.minimum(rate * u, 10)) / rate, weights)[2]
        return cls(axes, centre[axes], rate / sd[axes])

    def forward(self, points: Array) -> Array:
        warped = points.copy()
        exponent = np.minimum(self.rate * (points[:, self.axes] - self.centre), 10)
        warped[:, self.axes] = np.expm1(exponent) / self.rate
        return warped

    def inverse(self, warped: Array, log_density: Array) -> tuple[Array, Array]:
        """The points, and their log density given that of the warped ones."""
        change = self.rate * warped[:, self.axes]
        exponent, points = np.log1p(np.maximum(change, 1e-12 - 1)), warped.copy()
        points[:, self.axes] = self.centre + exponent / self.rate
        points[(change <= -1).any(axis=1)] = NOWHERE
        return points, log_density + exponent.sum(axis=1)


def _moments(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each axis's mean, SD and skewness."""
    centre = weights @ points
    centred = points - centre
    squares = centred * centred
    sd = np.sqrt(weights @ squares) + 1e-12
    return centre, sd, weights @ (squares * centred) / sd**3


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


def _bend(z: Array) -> Array:
    """Quadratic near zero but linear in the tails, so that extrapolation stays tame."""
    return np.sqrt(1 + z * z) - _MEAN_BEND


def _unskew(y: Array, skew: float) -> Array:
    """The z with z + skew bend(z) = y."""
    y = y + skew * _MEAN_BEND
    return (y - skew * np.sqrt(y * y + 1 - skew * skew)) / (1 - skew * skew)


def _regress(gram: Array, moments: Array, total: float, noise: float) -> Array:
    """Least squares on (1, z, bend, z, bend, ...), without the bends within their noise."""
    gram = gram + 1e-9 * np.eye(moments.size)
    inverse = np.linalg.inv(gram)
    fitted = inverse @ moments
    kept = fitted**2 > 6 * noise**2 * np.abs(total - fitted @ moments) * np.diag(inverse)
    kept[0] = kept[1::2] = True
    coefficients = np.zeros(moments.size)
    coefficients[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], moments[kept])
    return coefficients


def _scale_and_skew(
    residual: Array, weights: Array, terms: int, noise: float
) -> tuple[float, float]:
    # A regression fits its own points too well, by about one degree of freedom a term.
    sd = np.sqrt(weights @ residual**2 / max(1 - terms * noise**2, 0.2)) + 1e-12
    skewness = weights @ (residual * residual * residual) / sd**3
    skewness *= skewness**2 > 12 * noise**2
    skew = float(np.clip(skewness / _SKEWNESS_PER_BEND, -_MOST_SKEW, _MOST_SKEW))
    return sd / np.sqrt(1 + (2 - _MEAN_BEND**2) * skew**2), skew


@dataclass(frozen=True)
class Proposal(Latent):
    """warp(x)[order] = mean + A z + B bend(z), with A and B lower triangular.

    B's diagonal skews each axis, and the rest of it lets later axes curve with earlier ones. z is a
    latent Student t vector whose first ``loose`` axes have been given longer tails.
    """

    mean: Array
    linear: Array
    bent: Array
    order: Array
    loose: int = 0
    warp: Warp | None = None

    @classmethod
    def around(cls, mean: Array, covariance: Array) -> "Proposal":
        factor = np.linalg.cholesky(covariance)
        return cls(mean, factor, np.zeros_like(factor), np.arange(mean.size))

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Proposal":
        """Match weighted points by regressing each axis on those before it."""
        size, weights = points.shape[1], weights / weights.sum()
        variances, warp = weights @ (points - weights @ points) ** 2, Warp.fit(points, weights)
        points = warp.forward(points)
        noise, centre = float(np.sqrt(weights @ weights)), weights @ points
        # The widest axes feel the prior's nonlinear map the most, so the others depend on them.
        order, root = np.argsort(-variances), np.sqrt(weights)
        coefficients = np.zeros((size, 2 * size + 1))
        # Rows: a constant, then z and bend(z) of each axis in turn; all times root weights.
        basis, gram = np.empty((2 * size + 1, len(points))), np.zeros((2 * size + 1,) * 2)
        basis[0], gram[0, 0] = root, 1.0
        for j, axis in enumerate(order):
            known, new = slice(2 * j + 1), slice(2 * j + 1, 2 * j + 3)
            target = (points[:, axis] - centre[axis]) * root
            row = _regress(gram[known, known], basis[known] @ target, target @ target, noise)
            residual = (target - row @ basis[known]) / root
            scale, skew = _scale_and_skew(residual, weights, int(np.count_nonzero(row)), noise)
            coefficients[j, known], coefficients[j, new] = row, (scale, scale * skew)
            z = _unskew(residual / scale, skew)
            basis[new] = z * root, _bend(z) * root
            gram[new, : new.stop] = basis[new] @ basis[: new.stop].T
            gram[: new.stop, new] = gram[new, : new.stop].T
        linear, bent = coefficients[:, 1::2].copy(), coefficients[:, 2::2].copy()
        loose = min(int((variances > _LOOSE_SD**2).sum()), _MOST_LOOSE)
        return cls(centre[order] + coefficients[:, 0], linear, bent, order, loose, warp)

    @property
    def dimension(self) -> int:
        return self.mean.size

    def push(self, latent: Array) -> tuple[Array, Array]:
        z = latent.copy()
        grown = np.exp(np.clip(_TAIL * latent[:, : self.loose], -30, 30))
        z[:, : self.loose] = 0.5 * _CORE / _TAIL * (grown - 1 / grown)
        root, back = np.sqrt(1 + z * z), np.argsort(self.order)
        points = z @ self.linear[back].T + (root - _MEAN_BEND) @ self.bent[back].T + self.mean[back]
        scale = np.diag(self.linear)
        stretch = 1 + np.diag(self.bent) / scale * z / root
        stretch[:, : self.loose] *= 0.5 * _CORE * (grown + 1 / grown)
        log_q = self.noise.log_density(latent) - np.log(scale).sum() - np.log(stretch.prod(1))
        return self.warp.inverse(points, log_q) if self.warp else (points, log_q)

    def pull(self, points: Array) -> Array:
        points = self.warp.forward(points) if self.warp else points
        rest = points.T[self.order] - self.mean[:, None]
        z, bends = np.empty_like(rest), np.empty_like(rest)
        for j, scale in enumerate(np.diag(self.linear)):
            own = rest[j] - self.linear[j, :j] @ z[:j] - self.bent[j, :j] @ bends[:j]
            z[j] = _unskew(own / scale, self.bent[j, j] / scale)
            bends[j] = _bend(z[j])
        z[: self.loose] = np.arcsinh(z[: self.loose] * (_TAIL / _CORE)) / _TAIL
        return z.T


@dataclass(frozen=True)
class Mixture:
    """A proposal for each of several peaks."""

    parts: list[Proposal]
    shares: Array

    def log_density(self, points: Array) -> Array:
        each = np.array([part.log_density(points) for part in self.parts])
        return np.logaddexp.reduce(each + np.log(self.shares)[:, None])

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if len(self.parts) == 1:
            return self.parts[0].sample(count, rng)
        counts = rng.multinomial(count, self.shares)
        points = np.concatenate(
            [p.sample(n, rng)[0] for p, n in zip(self.parts, counts, strict=True) if n]
        )
        return points, self.log_density(points)
