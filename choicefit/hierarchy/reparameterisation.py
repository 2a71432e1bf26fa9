"""A normal approximation of each person's likelihood, and the coordinates that follow from it.

Times the population's normal, such a site gives a normal for the person. A position is then written
as that normal's mean plus its scale times latent noise. Where the trials say much, the noise is the
position itself, and where they say little it is the distance from the centre in group SDs. Either
way it hardly depends on the group parameters, which can therefore move freely beside it. This is
the partial non-centring of Papaspiliopoulos, Roberts and Sköld (2007).
"""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel, routine
from choicefit.hierarchy.linalg import cholesky, dot, solve_lower, solve_upper

# The warp is exponential up to this exponent, and straight beyond, so that it has an inverse.
_BEND = 2.3
_LOW, _HIGH = math.expm1(-_BEND), math.expm1(_BEND)
# Newton steps toward a mode, which end early once no warp's slope changes by this share.
_STEPS, _SETTLED = 3, 0.05
# A rate that is as good as none, a ridge for the rates' equations, and the longest offset.
_NO_RATE, _RIDGE, _MOST_SHIFT = 1e-12, 1e-3, 1.0


class Sites(NamedTuple):
    """Each site is exp(pull · y - y' precision y / 2), where y is the warped position."""

    centre: Array
    rate: Array
    precision: Array
    pull: Array

    def only(self, people: Array | slice | int) -> "Sites":
        return Sites(*(x[people] for x in self))

    def __call__(self, positions: Array) -> Array:
        """The log of each site (draws, people)."""
        y = warped(positions - self.centre, self.rate[None])[0].swapaxes(0, 1)
        return np.asarray(np.vecdot(self.pull[:, None] - 0.5 * y @ self.precision, y).T)


class Normals(NamedTuple):
    """Each chain's normal for each person: their prior, before their site."""

    means: Array
    """(chains, people, dimension)."""
    precisions: Array
    """(chains, dimension, dimension)."""


class Auxiliary(NamedTuple):
    """A further factor exp(pull · x - x' precision x / 2), where x is the position less the centre.

    ``precision`` is (people, dimension, dimension), and ``pull`` (chains, people, dimension).
    """

    precision: Array
    pull: Array


_NO_AUXILIARY = Auxiliary(np.empty((0, 0, 0)), np.empty((0, 0, 0)))


@inline
def _warp(u: float, rate: float) -> tuple[float, float]:
    """The warped distance from the centre, and its slope."""
    bent = min(max(rate * u, -_BEND), _BEND)
    grown = math.expm1(bent)
    return (grown + (grown + 1) * (rate * u - bent)) / rate, grown + 1


@inline
def _unwarp(y: float, rate: float) -> tuple[float, float]:
    grown = min(max(rate * y, _LOW), _HIGH)
    return (math.log1p(grown) + (rate * y - grown) / (grown + 1)) / rate, grown + 1


@kernel
def warped(distances: Array, rate: Array) -> tuple[Array, Array]:
    """The warped distances (draws, people, dimension), and the warp's slopes."""
    result, slopes = np.empty(distances.shape), np.empty(distances.shape)
    for draw, i, j in np.ndindex(distances.shape):
        result[draw, i, j], slopes[draw, i, j] = _warp(
            distances[draw, i, j], rate[draw % len(rate), i, j]
        )
    return result, slopes


class _Work(NamedTuple):
    """One person's quadratic expansion, in memory that all of them use in turn."""

    gap: Array
    place: Array
    """The prior's mean and the point of expansion, both less the site's centre."""
    slope: Array
    bend: Array
    """The warp's slope there, and the precision that its curvature adds."""
    gradient: Array
    """Of the expansion, at the prior's mean. That may be very precise, so all is relative to it."""
    precision: Array
    scratch: Array


@routine
def _expand(sites: Sites, i: int, prior_precision: Array, work: _Work) -> None:
    """Expand a person's site times their prior. Only the precision's lower half is filled."""
    size, own = work.gap.size, sites.precision[i]
    y, tangent = work.scratch[0, 0], work.scratch[1, 0]
    for j in range(size):
        y[j], work.slope[j] = _warp(work.place[j], sites.rate[i, j])
        tangent[j] = work.slope[j] * (work.gap[j] - work.place[j])
    for j in range(size):
        slope = work.slope[j]
        gradient = slope * (sites.pull[i, j] - dot(own[j], y, size))
        work.bend[j] = max(-sites.rate[i, j] * gradient, 0.0)  # only where it narrows the normal
        gradient -= slope * dot(own[j], tangent, size)
        work.gradient[j] = gradient - work.bend[j] * (work.gap[j] - work.place[j])
        for k in range(j + 1):
            work.precision[j, k] = slope * own[j, k] * work.slope[k] + prior_precision[j, k]
        work.precision[j, j] += work.bend[j]


@routine
def _match_rates(rate: Array, own: Array, root: Array, work: _Work, out: Array) -> None:
    """The warp that best gives a person's normal the third derivatives that their site has.

    With covariance C, precision Λ and the site's part P of that, least squares gives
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
            part = square * work.slope[j] * own[j, k] * work.slope[k]
            matrix[j, k] = square * work.precision[j, k]
            out[j] += part * rate[k]
            out[k] += part * rate[j] if k < j else square * work.bend[j] * rate[j] / 3
        matrix[j, j] *= 1 + _RIDGE
    cholesky(matrix)
    solve_lower(matrix, out)
    solve_upper(matrix, out)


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
def _factor(sites: Sites, prior: Normals, extra: Auxiliary, steps: int) -> tuple[Array, ...]:
    """The parts of a ``Frame``, after some Newton steps from each site's centre."""
    shape = chains, people, size = prior.means.shape
    modes, rates, offsets = np.empty(shape), np.empty(shape), np.empty(shape)
    roots, rows = np.empty((chains, people, size, size)), np.empty((5, size))
    gap, place, shift, precision = rows[0], rows[1], rows[2], np.empty((size, size))
    work = _Work(gap, place, rows[3], rows[4], shift, precision, np.empty((2, size, size)))
    for chain, i in np.ndindex(chains, people):
        root, mean = roots[chain, i], prior.means[chain, i]
        for j in range(size):
            gap[j], place[j] = mean[j] - sites.centre[i, j], 0.0
        for _ in range(steps):
            _expand(sites, i, prior.precisions[chain], work)
            for j in range(size if len(extra.precision) else 0):
                shift[j] += extra.pull[chain, i, j] - dot(extra.precision[i, j], gap, size)
                for k in range(j + 1):
                    precision[j, k] += extra.precision[i, j, k]
            for j in range(size):
                for k in range(j + 1):
                    root[j, k] = precision[j, k]
            cholesky(root)
            solve_lower(root, shift)
            solve_upper(root, shift)
            turn = 0.0
            for j in range(size):
                turn = max(turn, abs(sites.rate[i, j] * (gap[j] + shift[j] - place[j])))
                place[j], modes[chain, i, j] = gap[j] + shift[j], mean[j] + shift[j]
            if turn < _SETTLED:
                break
        _match_rates(sites.rate[i], sites.precision[i], root, work, rates[chain, i])
        _cancel_jacobian(root, rates[chain, i], offsets[chain, i])
    return modes, rates, roots, offsets


@kernel
def _push(modes: Array, rates: Array, roots: Array, latent: Array) -> tuple[Array, Array]:
    positions, log_volume = latent, np.empty(latent.shape[:2])
    for chain, i in np.ndindex(log_volume.shape):
        own, y, shrinkage = chain % len(roots), positions[chain, i], 0.0
        solve_upper(roots[own, i], y)
        for j in range(y.size):
            u, slope = _unwarp(y[j], rates[own, i, j])
            y[j], shrinkage = (
                modes[own, i, j] + u,
                shrinkage + math.log(slope * roots[own, i, j, j]),
            )
        log_volume[chain, i] = -shrinkage
    return positions, log_volume


class Frame(NamedTuple):
    """Every person's coordinates at the group parameters of each chain, or at one set for all.

    The warped distance from the mode, times the Cholesky factor of the precision, is the latent
    noise plus an offset.
    """

    modes: Array
    rates: Array
    roots: Array
    offsets: Array

    @classmethod
    def at(
        cls, sites: Sites, prior: Normals, extra: Auxiliary = _NO_AUXILIARY, steps: int = _STEPS
    ) -> "Frame":
        return cls(*_factor(sites, prior, extra, steps))

    def only(self, people: Array | slice) -> "Frame":
        return Frame(*(np.ascontiguousarray(x[:, people]) for x in self))

    def push(self, latent: Array) -> tuple[Array, Array]:
        """The positions (chains, people, dimension), and the log of the map's Jacobian."""
        return _push(self.modes, self.rates, self.roots, latent + self.offsets)

    def pull(self, positions: Array) -> tuple[Array, Array]:
        """The latent noise, and the log of the Jacobian that ``push`` has there."""
        y, slopes = warped(positions - self.modes, self.rates)
        log_volume = -np.log(slopes * np.einsum("cpjj->cpj", self.roots)).sum(axis=2)
        return np.vecmat(y, self.roots) - self.offsets, log_volume
