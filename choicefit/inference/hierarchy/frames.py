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
from choicefit.inference.hierarchy.routines import cholesky, dot, solve_lower, solve_upper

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


@routine
def _match_rates(
    rate: Array,
    own: Array,
    slope: Array,
    bends: Array,
    root: Array,
    whole: Array,
    columns: Array,
    out: Array,
) -> None:
    """The warp that best gives a person's normal the third derivatives that their site has.

    With covariance C, precision ``whole`` and the site's part P of that, least squares gives
    (C² ∘ whole) out = (C² ∘ P) rate. So the warp fades where the prior outweighs the trials.
    """
    size = rate.size
    for j in range(size):  # the columns of the root's inverse
        column = columns[j]
        for k in range(size):
            column[k] = ((k == j) - dot(root[k], column, k)) / root[k, k] if k >= j else 0.0
    for j in range(size):
        for k in range(j + 1):
            square = dot(columns[j], columns[k], size) ** 2
            part = square * slope[j] * own[j, k] * slope[k]
            whole[j, k] *= square
            out[j] += part * rate[k]
            out[k] += part * rate[j] if k < j else square * bends[j] * rate[j] / 3
        whole[j, j] *= 1 + _RIDGE
    cholesky(whole)
    solve_lower(whole, out)
    solve_upper(whole, out)


@kernel
def _factor(sites: Sites, prior: Normals, extra: Auxiliary, steps: int) -> tuple[Array, ...]:
    """The parts of a ``Frame``, after some Newton steps from each site's centre."""
    shape = chains, people, size = prior.means.shape
    modes, rates, offsets = np.empty(shape), np.empty(shape), np.empty(shape)
    roots, log_masses = np.empty((chains, people, size, size)), np.zeros((chains, people))
    place, gap, slope, y, tangent, bends = np.empty((6, size))
    whole, columns = np.empty((2, size, size))
    for chain, i in np.ndindex(chains, people):
        root, rate, own = roots[chain, i], rates[chain, i], sites.precision[i]
        precision, shift = prior.precisions[chain], offsets[chain, i]
        for j in range(size):  # all is relative to the prior's mean, which may be very precise
            gap[j], place[j] = prior.means[chain, i, j] - sites.centre[i, j], 0.0
        for step in range(steps):
            for j in range(size):
                y[j], slope[j] = _warp(place[j], sites.rate[i, j]) if step else (0.0, 1.0)
                tangent[j] = slope[j] * (gap[j] - place[j])
            for j in range(size):
                for k in range(j + 1):
                    root[j, k] = slope[j] * own[j, k] * slope[k] + precision[j, k]
                gradient = slope[j] * (sites.pull[i, j] - dot(own[j], y, size))
                # The warp's own curvature counts where it narrows the normal.
                bend = max(-sites.rate[i, j] * gradient, 0.0)
                root[j, j] += bend
                shift[j] = (
                    gradient - slope[j] * dot(own[j], tangent, size) - bend * (gap[j] - place[j])
                )
                total = gradient + shift[j]
                if len(extra.precision):
                    more = extra.pull[chain, i, j] - dot(extra.precision[i, j], gap, size)
                    shift[j], total = shift[j] + more, total + more + extra.pull[chain, i, j]
                    for k in range(j + 1):
                        root[j, k] += extra.precision[i, j, k]
                log_masses[chain, i] += 0.5 * total * gap[j]
                bends[j] = bend
            for j in range(size):
                for k in range(j + 1):
                    whole[j, k] = root[j, k]
            cholesky(root)
            solve_lower(root, shift)
            for j in range(size if steps == 1 else 0):
                log_masses[chain, i] += 0.5 * shift[j] ** 2 - math.log(root[j, j])
            solve_upper(root, shift)
            turn = 0.0
            for j in range(size):
                turn = max(turn, abs(sites.rate[i, j] * (gap[j] + shift[j] - place[j])))
                place[j], modes[chain, i, j] = (
                    gap[j] + shift[j],
                    prior.means[chain, i, j] + shift[j],
                )
            if turn < _SETTLED:
                break
        for j in range(size):
            rate[j] = 0.0
        if steps > 1:
            _match_rates(sites.rate[i], own, slope, bends, root, whole, columns, rate)
        for j in range(size):
            rate[j] += _NO_RATE
            shift[j] = -rate[j]
        solve_lower(root, shift)  # this cancels the pull of the warp's Jacobian at the mode
        most = _MOST_SHIFT / max(math.sqrt(dot(shift, shift, size)), _MOST_SHIFT)
        for j in range(size):
            shift[j] *= most
    return modes, rates, roots, offsets, log_masses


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
    log_masses: Array
    """For sites without a warp, and one step: the log of the integral of site times prior, less
    that of the prior's normalising constant."""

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
