"""A Gaussian approximation of each person's likelihood, and the coordinates that follow from it.

Times the population's normal, such an approximation gives a normal posterior for the person. A
position is then written as that normal's mean plus its scale times *latent noise*. Where the trials
say much, the noise is the position itself, and where they say little it is the distance from the
centre in group SDs. Either way it hardly depends on the group parameters, which can therefore move
freely beside it. This is the partial non-centring of Papaspiliopoulos, Roberts and Sköld (2007).

A likelihood that is skewed, or has a curved ridge, is nearly Gaussian after a *warp* of each
coordinate u, which is y = (exp(rate u) - 1) / rate (Manly 1976).
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel, routine
from choicefit.hierarchy.linalg import cholesky, dot, solve, solve_lower, solve_upper

# The warp is exponential up to this exponent, and straight beyond, so that it has an inverse.
_MOST_EXPONENT = 2.3
_LOW, _HIGH = math.expm1(-_MOST_EXPONENT), math.expm1(_MOST_EXPONENT)
# Newton steps toward a mode, which end early once no warp's slope changes by this share.
_STEPS, _TOLERANCE = 3, 0.05
# A rate that is as good as none, a ridge for the rates' equations, and the longest offset.
_NO_RATE, _RIDGE, _MOST_SHIFT = 1e-12, 1e-3, 1.0


class Approximations(NamedTuple):
    """Each person's likelihood as exp(gradient · y - y' precision y / 2).

    y is the position's distance from `centre`, warped at this `rate`. Every array has a row for
    each person, except after `only` with a single number.
    """

    centre: Array
    rate: Array
    precision: Array
    gradient: Array

    @classmethod
    def stack(cls, each: Iterable["Approximations"]) -> "Approximations":
        return cls(*map(np.array, zip(*each, strict=True)))

    def only(self, people: Array | slice | int) -> "Approximations":
        return Approximations(*(x[people] for x in self))

    def __call__(self, positions: Array) -> Array:
        """The approximate log-likelihoods (draws, people), each up to a constant."""
        y = warped(positions - self.centre, self.rate[None])[0].swapaxes(0, 1)
        return np.asarray(np.vecdot(self.gradient[:, None] - 0.5 * y @ self.precision, y).T)


class Normals(NamedTuple):
    """Each person's prior in each chain."""

    means: Array
    """(chains, people, dimension)."""
    precisions: Array
    """(chains, dimension, dimension)."""


class Auxiliary(NamedTuple):
    """The likelihood of a noisy observation of x, the position less the approximation's centre."""

    precision: Array
    """(people, dimension, dimension)."""
    gradient: Array
    """(chains, people, dimension), at x = 0."""

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.vecdot(self.gradient - 0.5 * np.matvec(self.precision, x), x))


_NO_AUXILIARY = Auxiliary(np.empty((0, 0, 0)), np.empty((0, 0, 0)))


@inline
def _warp(u: float, rate: float) -> tuple[float, float]:
    """The warped distance from the centre, and its slope."""
    exponent = min(max(rate * u, -_MOST_EXPONENT), _MOST_EXPONENT)
    grown = math.expm1(exponent)
    return (grown + (grown + 1) * (rate * u - exponent)) / rate, grown + 1


@inline
def _unwarp(y: float, rate: float) -> tuple[float, float]:
    """The inverse of `_warp`, and the slope of `_warp` there."""
    grown = min(max(rate * y, _LOW), _HIGH)
    return (math.log1p(grown) + (rate * y - grown) / (grown + 1)) / rate, grown + 1


@kernel
def warped(distances: Array, rate: Array) -> tuple[Array, Array]:
    """The warped distances (draws, people, dimension), and the warp's slopes."""
    result, slopes, n = np.empty(distances.shape), np.empty(distances.shape), len(rate)
    for draw, i, j in np.ndindex(distances.shape):
        result[draw, i, j], slopes[draw, i, j] = _warp(distances[draw, i, j], rate[draw % n, i, j])
    return result, slopes


class _Expansion(NamedTuple):
    """The quadratic expansion of one person's log posterior. Everyone uses this memory in turn."""

    mean: Array
    point: Array
    """The prior's mean and the point of expansion, both less the approximation's centre."""
    slope: Array
    curvature: Array
    """The warp's slope at that point, and the precision that its second derivative adds."""
    gradient: Array
    """The expansion's gradient at the prior's mean. The prior may be very precise, so working
    relative to its mean avoids cancellation."""
    precision: Array
    scratch: Array


@routine
def _expand(likelihoods: Approximations, i: int, prior_precision: Array, work: _Expansion) -> None:
    """Expand person i's likelihood times their prior. Only the precision's lower half is filled."""
    size, precision, rate = work.mean.size, likelihoods.precision[i], likelihoods.rate[i]
    y, tangent = work.scratch[0, 0], work.scratch[1, 0]
    for j in range(size):
        y[j], work.slope[j] = _warp(work.point[j], rate[j])
        tangent[j] = work.slope[j] * (work.mean[j] - work.point[j])
    for j in range(size):
        slope = work.slope[j]
        gradient = slope * (likelihoods.gradient[i, j] - dot(precision[j], y, size))
        work.curvature[j] = max(-rate[j] * gradient, 0.0)  # only where it narrows the normal
        gradient -= slope * dot(precision[j], tangent, size)
        work.gradient[j] = gradient - work.curvature[j] * (work.mean[j] - work.point[j])
        for k in range(j + 1):
            work.precision[j, k] = slope * precision[j, k] * work.slope[k] + prior_precision[j, k]
        work.precision[j, j] += work.curvature[j]


@routine
def _match_rates(rate: Array, precision: Array, root: Array, work: _Expansion, out: Array) -> None:
    """The rates that best give a person's posterior the third derivatives of their likelihood.

    With covariance C, precision Λ and the likelihood's part P of that, least squares gives
    (C² ∘ Λ) out = (C² ∘ P) rate. So the warp fades where the prior outweighs the trials.
    """
    size, columns, matrix = rate.size, work.scratch[0], work.scratch[1]
    for j in range(size):  # the columns of the root's inverse
        column, out[j] = columns[j], 0.0
        for k in range(size):
            column[k] = ((k == j) - dot(root[k], column, k)) / root[k, k] if k >= j else 0.0
    for j in range(size):
        for k in range(j + 1):
            square = dot(columns[j], columns[k], size) ** 2
            part = square * work.slope[j] * precision[j, k] * work.slope[k]
            matrix[j, k] = square * work.precision[j, k]
            out[j] += part * rate[k]
            out[k] += part * rate[j] if k < j else square * work.curvature[j] * rate[j] / 3
        matrix[j, j] *= 1 + _RIDGE
    cholesky(matrix)
    solve(matrix, out)


@routine
def _cancel_jacobian(root: Array, rate: Array, offset: Array) -> None:
    """The offset of the noise at which the warp's Jacobian leaves the mode where it is."""
    for j in range(rate.size):
        rate[j] += _NO_RATE
        offset[j] = -rate[j]
    solve_lower(root, offset)
    share = _MOST_SHIFT / max(math.sqrt(dot(offset, offset, rate.size)), _MOST_SHIFT)
    for j in range(rate.size):
        offset[j] *= share


@kernel
def _laplace(
    likelihoods: Approximations, prior: Normals, extra: Auxiliary, steps: int
) -> tuple[Array, ...]:
    """The parts of a `Reparameterisation`, after some Newton steps from each person's centre."""
    shape = chains, people, size = prior.means.shape
    modes, rates, offsets = np.empty(shape), np.empty(shape), np.empty(shape)
    roots, rows = np.empty((chains, people, size, size)), np.empty((5, size))
    mean, point, shift, precision = rows[0], rows[1], rows[2], np.empty((size, size))
    work = _Expansion(mean, point, rows[3], rows[4], shift, precision, np.empty((2, size, size)))
    for chain, i in np.ndindex(chains, people):
        root, rate = roots[chain, i], likelihoods.rate[i]
        for j in range(size):
            mean[j], point[j] = prior.means[chain, i, j] - likelihoods.centre[i, j], 0.0
        for _ in range(steps):
            _expand(likelihoods, i, prior.precisions[chain], work)
            for j in range(size if len(extra.precision) else 0):
                shift[j] += extra.gradient[chain, i, j] - dot(extra.precision[i, j], mean, size)
                for k in range(j + 1):
                    precision[j, k] += extra.precision[i, j, k]
            for j in range(size):
                for k in range(j + 1):
                    root[j, k] = precision[j, k]
            cholesky(root)
            solve(root, shift)
            change = 0.0
            for j in range(size):
                change = max(change, abs(rate[j] * (mean[j] + shift[j] - point[j])))
                point[j] = mean[j] + shift[j]
                modes[chain, i, j] = prior.means[chain, i, j] + shift[j]
            if change < _TOLERANCE:
                break
        _match_rates(rate, likelihoods.precision[i], root, work, rates[chain, i])
        _cancel_jacobian(root, rates[chain, i], offsets[chain, i])
    return modes, rates, roots, offsets


@kernel
def _forward(modes: Array, rates: Array, roots: Array, latent: Array) -> tuple[Array, Array]:
    """`Reparameterisation.forward`, which overwrites `latent`."""
    log_jacobians = np.zeros(latent.shape[:2])
    for draw, i in np.ndindex(log_jacobians.shape):
        chain, y = draw % len(roots), latent[draw, i]
        solve_upper(roots[chain, i], y)
        for j in range(y.size):
            u, slope = _unwarp(y[j], rates[chain, i, j])
            y[j] = modes[chain, i, j] + u
            log_jacobians[draw, i] -= math.log(slope * roots[chain, i, j, j])
    return latent, log_jacobians


class Reparameterisation(NamedTuple):
    """The map from everyone's latent noise to their position.

    There is one for the group parameters of each chain, or a single one for any number of draws:

        noise + offsets = roots' warp(position - modes, rates),

    where `roots` are the Cholesky factors of the approximate posteriors' precisions.
    """

    modes: Array
    rates: Array
    roots: Array
    offsets: Array

    @classmethod
    def at(
        cls,
        likelihoods: Approximations,
        prior: Normals,
        extra: Auxiliary = _NO_AUXILIARY,
        steps: int = _STEPS,
    ) -> "Reparameterisation":
        """The map for `likelihoods` times `prior` times `extra`, after at most so many `steps`."""
        return cls(*_laplace(likelihoods, prior, extra, steps))

    def only(self, people: Array | slice) -> "Reparameterisation":
        return Reparameterisation(*(np.ascontiguousarray(x[:, people]) for x in self))

    def where(self, chosen: Array, other: "Reparameterisation") -> "Reparameterisation":
        """This map where `chosen` (chains, people) is true, and the `other` elsewhere."""
        parts = (np.where(chosen.T, a.T, b.T).T.copy() for a, b in zip(self, other, strict=True))
        return Reparameterisation(*parts)

    def forward(self, latent: Array) -> tuple[Array, Array]:
        """The positions (chains, people, dimension), and log |∂ position / ∂ noise| of each."""
        return _forward(self.modes, self.rates, self.roots, latent + self.offsets)

    def inverse(self, positions: Array) -> tuple[Array, Array]:
        """The latent noise, and the log Jacobian that `forward` has there."""
        y, slopes = warped(positions - self.modes, self.rates)
        log_jacobians = -np.log(slopes * np.einsum("cpjj->cpj", self.roots)).sum(axis=2)
        return np.vecmat(y, self.roots) - self.offsets, log_jacobians
