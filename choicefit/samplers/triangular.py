"""A proposal that can follow a skewed, curved posterior, and is fitted by least squares.

It is a triangular transport map (Parno & Marzouk 2018): each axis depends on those before it.
"""

from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers.protocols import Generator
from choicefit.samplers.transport import NOWHERE, Transport, unskew
from choicefit.samplers.weights import flattened

# The strongest warp, per SD of its axis.
_MOST_WARP = 0.6
# The earlier axes change the log of an axis's scale by at most this.
_MOST_SPREAD = 2.0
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
            rate = np.clip(rate - skewness / 4, -_MOST_WARP, _MOST_WARP) + 1e-9
            skewness = _moments(np.expm1(np.minimum(rate * u, 10)) / rate, weights)[2]
        return cls(axes, centre[axes], rate / sd[axes])

    def apply(self, points: Array) -> tuple[Array, Array]:
        """The warped points, and the log of the Jacobian."""
        warped = points.copy()
        exponent = np.minimum(self.rate * (points[:, self.axes] - self.centre), 10)
        warped[:, self.axes] = np.expm1(exponent) / self.rate
        return warped, exponent.sum(axis=1)

    def undo(self, warped: Array) -> tuple[Array, Array]:
        """The points, and the log of the Jacobian that ``apply`` has there."""
        change = self.rate * warped[:, self.axes]
        exponent, points = np.log1p(np.maximum(change, 1e-12 - 1)), warped.copy()
        points[:, self.axes] = self.centre + exponent / self.rate
        points[(change <= -1).any(axis=1)] = NOWHERE
        return points, exponent.sum(axis=1)


_NO_WARP = Warp(np.empty(0, int), np.empty(0), np.empty(0))


def _moments(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each axis's mean, SD and skewness."""
    centre = weights @ points
    centred = points - centre
    squares = centred * centred
    sd = np.sqrt(weights @ squares) + 1e-12
    return centre, sd, weights @ (squares * centred) / sd**3


def _bend(z: Array) -> Array:
    """Quadratic near zero but linear in the tails, so that extrapolation stays tame."""
    return np.sqrt(1 + z * z) - _MEAN_BEND


def _fit_axis(
    gram: Array, basis: Array, target: Array, noise: float
) -> tuple[Array, Array, float, Array]:
    """One axis's shift, log scale and skew, and its z at each point.

    Args:
        gram: ``basis @ basis.T``.
        basis: The earlier axes' terms, times the root of each point's weight.
        target: This axis's values, times the same.
        noise: The standard error of a weighted mean, in SDs.
    """
    root, term = basis[0], np.arange(len(basis))
    inverse = np.linalg.inv(gram + 1e-9 * np.eye(term.size))

    def regress(y: Array, kept: Array, least_t: float) -> Array:
        """Least squares with the ``kept`` terms, and others of ``least_t`` standard errors."""
        fitted = inverse @ (moments := basis @ y)
        variances = noise**2 * abs(y @ y - fitted @ moments) * inverse.diagonal()
        kept = np.flatnonzero(kept | (fitted**2 > least_t**2 * variances))
        fitted[:] = 0.0
        fitted[kept] = np.linalg.solve(
            gram[kept][:, kept] + 1e-9 * np.eye(kept.size), moments[kept]
        )
        return np.asarray(fitted)

    shift = regress(target, (term == 0) | (term % 2 == 1), 2.45)
    residual, log_scale, kept = target - shift @ basis, np.zeros(term.size), term == 0
    used = shift != 0
    for _ in range(2):
        # If E|residual| = exp(c z), regressing it on z gives c. Bends make that approximate.
        sizes = np.abs(residual)
        step = regress(sizes / (sizes @ root + 1e-300), kept, 2.95)
        kept, step[0] = step != 0, 0.0
        if np.abs(step).max() < 0.05:
            break
        log_scale += step
        per_scale = np.exp(-np.clip(log_scale @ basis / root, -_MOST_SPREAD, _MOST_SPREAD))
        terms, scaled = basis[used] * per_scale, target * per_scale
        shift[used] = np.linalg.solve(terms @ terms.T + 1e-9 * np.eye(len(terms)), terms @ scaled)
        residual = scaled - shift[used] @ terms
    residual, weights = residual / root, root * root
    # A regression fits its own points too well, by about one degree of freedom a term.
    sd = np.sqrt(weights @ residual**2 / max(1 - used.sum() * noise**2, 0.2)) + 1e-12
    skewness = weights @ (residual * residual * residual) / sd**3
    skewness *= skewness**2 > 12 * noise**2
    skew = float(np.clip(skewness / _SKEWNESS_PER_BEND, -_MOST_SKEW, _MOST_SKEW))
    scale = sd / np.sqrt(1 + (2 - _MEAN_BEND**2) * skew**2)
    log_scale[0] = np.log(scale)
    return shift, log_scale, skew, unskew(residual / scale + skew * _MEAN_BEND, skew)


@dataclass(frozen=True)
class TriangularMap(Transport):
    """warp(x)[order] = shift b + exp(log_scale b) (z + skew bend(z)), for Student t noise z.

    b has a constant, and then z and bend(z) of each axis in turn. Each row of ``shift`` and
    ``log_scale`` uses only the axes before its own, so that later axes curve, widen and narrow with
    earlier ones. The first ``loose`` axes of the noise are given longer tails.
    """

    shift: Array
    log_scale: Array
    skew: Array
    order: Array
    loose: int = 0
    warp: Warp = _NO_WARP

    @classmethod
    def around(cls, mean: Array, covariance: Array) -> "TriangularMap":
        """The t distribution with this centre and scale."""
        size, factor = mean.size, np.linalg.cholesky(covariance)
        shift, log_scale = np.zeros((2, size, 2 * size + 1))
        shift[:, 0], shift[:, 1::2] = mean, np.tril(factor, -1)
        log_scale[:, 0] = np.log(np.diag(factor))
        return cls(shift, log_scale, np.zeros(size), np.arange(size))

    @classmethod
    def matching(cls, points: Array, weights: Array) -> "TriangularMap":
        """Match weighted points by regressing each axis on those before it."""
        size, weights = points.shape[1], weights / weights.sum()
        variances, warp = weights @ (points - weights @ points) ** 2, Warp.fit(points, weights)
        points = warp.apply(points)[0]
        noise, centre = float(np.sqrt(weights @ weights)), weights @ points
        # The widest axes feel the prior's nonlinear map the most, so the others depend on them.
        order, root = np.argsort(-variances), np.sqrt(weights)
        (shift, log_scale), skew = np.zeros((2, size, 2 * size + 1)), np.zeros(size)
        basis, gram = np.empty((2 * size + 1, len(points))), np.zeros((2 * size + 1,) * 2)
        basis[0], gram[0, 0] = root, 1.0
        for j, axis in enumerate(order):
            known, new = slice(2 * j + 1), slice(2 * j + 1, 2 * j + 3)
            target = (points[:, axis] - centre[axis]) * root
            fitted = _fit_axis(gram[known, known], basis[known], target, noise)
            shift[j, known], log_scale[j, known], skew[j], z = fitted
            basis[new] = z * root, _bend(z) * root
            gram[new, : new.stop] = basis[new] @ basis[: new.stop].T
            gram[: new.stop, new] = gram[new, : new.stop].T
        shift[:, 0] += centre[order]
        loose = min(int((variances > _LOOSE_SD**2).sum()), _MOST_LOOSE)
        return cls(shift, log_scale, skew, order, loose, warp)

    @property
    def dimension(self) -> int:
        return self.skew.size

    def fit(self, points: Array, log_weights: Array, rng: Generator) -> "TriangularMap":
        """Where the weights are uneven it goes part of the way, and with few points it stays."""
        usable = np.isfinite(log_weights)
        if usable.sum() < 4 * self.dimension + 20:
            return self
        # A few stray weights would otherwise have all the others flattened with them.
        capped = np.minimum(log_weights[usable], np.partition(log_weights, -8)[-8])
        weights = flattened(capped, 15 * self.dimension + 50)
        return self.matching(points[usable], weights)

    def _log_scales(self, axes: int | slice, basis: Array) -> Array:
        changes = self.log_scale[axes, 1 : len(basis)] @ basis[1:]
        return np.asarray(self.log_scale[axes, :1] + changes.clip(-_MOST_SPREAD, _MOST_SPREAD))

    def _log_prob(self, noise: Array, basis: Array, log_scales: Array) -> Array:
        """The density of the warped points, by the change of variables."""
        z = basis[1::2]
        slopes = 1 + self.skew[:, None] * z / (basis[2::2] + _MEAN_BEND)
        slopes[: self.loose] *= np.sqrt(_CORE**2 + (_TAIL * z[: self.loose]) ** 2)
        return self.base.log_prob(noise) - log_scales.sum(axis=0) - np.log(slopes.prod(axis=0))

    def forward(self, noise: Array) -> tuple[Array, Array]:
        basis = np.ones((2 * self.dimension + 1, len(noise)))
        z, bends = basis[1::2], basis[2::2]
        z[:] = noise.T
        z[: self.loose] = _CORE / _TAIL * np.sinh(np.clip(_TAIL * z[: self.loose], -30, 30))
        bends[:] = _bend(z)
        log_scales = self._log_scales(slice(None), basis)
        warped = self.shift @ basis + np.exp(log_scales) * (z + self.skew[:, None] * bends)
        points, log_jacobian = self.warp.undo(warped[np.argsort(self.order)].T)
        return points, self._log_prob(noise, basis, log_scales) + log_jacobian

    def inverse(self, points: Array) -> tuple[Array, Array]:
        warped, log_jacobian = self.warp.apply(points)
        basis = np.ones((2 * self.dimension + 1, len(points)))
        z, bends, log_scales = basis[1::2], basis[2::2], np.empty(points.shape[::-1])
        for j, (values, skew) in enumerate(zip(warped.T[self.order], self.skew, strict=True)):
            known = basis[: 2 * j + 1]
            log_scales[j] = self._log_scales(j, known)
            residual = (values - self.shift[j, : len(known)] @ known) * np.exp(-log_scales[j])
            z[j] = unskew(residual + skew * _MEAN_BEND, skew)
            bends[j] = _bend(z[j])
        noise = z.copy()
        noise[: self.loose] = np.arcsinh(z[: self.loose] * (_TAIL / _CORE)) / _TAIL
        return noise.T, self._log_prob(noise.T, basis, log_scales) + log_jacobian
