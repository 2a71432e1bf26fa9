"""A normal stand-in for each person's likelihood, and the coordinates that follow from it.

Times the population's normal, a site gives a normal for the person. A position is then written as
that normal's mean plus its scale times latent noise. Where the trials say much, the noise is the
position itself, and where they say little it is the distance from the centre in group SDs. Either
way it hardly depends on the group parameters, which can therefore move freely beside it. This is
the partial non-centring of Papaspiliopoulos, Roberts and Sköld (2007).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel

# The warp is exponential up to this exponent, and straight beyond, so that it has an inverse.
_BEND = 2.3
_LOW, _HIGH = math.expm1(-_BEND), math.expm1(_BEND)


class Sites(NamedTuple):
    """Each site is exp(pull · y - y' precision y / 2), where y is the warped position."""

    centre: Array
    rate: Array
    precision: Array
    pull: Array
    alone: Array
    """Each coordinate's own precision, once the others are integrated out."""
    prior_pull: Array
    """What the population's pull was on that coordinate, at ``centre``."""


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
def warped(positions: Array, centre: Array, rate: Array) -> tuple[Array, Array]:
    """The warped positions (draws, people, dimension), and the warp's slopes."""
    result, slopes = np.empty(positions.shape), np.empty(positions.shape)
    for draw, i, j in np.ndindex(positions.shape):
        at = draw, i, j
        result[at], slopes[at] = _warp(positions[at] - centre[i, j], rate[i, j])
    return result, slopes


@kernel
def _factor(sites: Sites, means: Array, sds: Array) -> tuple[Array, Array]:
    """The Cholesky factor L of each person's precision, and L' times their mean."""
    chains, people, size = means.shape
    roots, offsets = np.zeros((chains, people, size, size)), np.empty(means.shape)
    for chain, i in np.ndindex(chains, people):
        root, offset = roots[chain, i], offsets[chain, i]
        for j in range(size):
            # The population's normal is carried through the warp's tangent at the likeliest place.
            mean, weight = means[chain, i, j] - sites.centre[i, j], 1 / sds[chain, j] ** 2
            place = (mean * weight - sites.prior_pull[i, j]) / (weight + sites.alone[i, j])
            y, slope = _warp(place, sites.rate[i, j])
            weight /= slope * slope
            pull = sites.pull[i, j] + weight * (y + slope * (mean - place))
            left = sites.precision[i, j, j] + weight
            for k in range(j):
                entry = sites.precision[i, j, k]
                for m in range(k):
                    entry -= root[j, m] * root[k, m]
                root[j, k] = entry = entry / root[k, k]
                left, pull = left - entry * entry, pull - entry * offset[k]
            root[j, j] = math.sqrt(max(left, weight))
            offset[j] = pull / root[j, j]
    return roots, offsets


@kernel
def _push(sites: Sites, roots: Array, offsets: Array, latent: Array) -> tuple[Array, Array]:
    positions, log_volume = latent + offsets, np.empty(latent.shape[:2])
    for chain, i in np.ndindex(log_volume.shape):
        own, y, shrinkage = chain % len(roots), positions[chain, i], 0.0
        root = roots[own, i]
        for j in range(y.size - 1, -1, -1):
            solved = y[j] / root[j, j]
            for k in range(j):
                y[k] -= root[j, k] * solved
            u, slope = _unwarp(solved, sites.rate[i, j])
            y[j], shrinkage = sites.centre[i, j] + u, shrinkage + math.log(slope * root[j, j])
        log_volume[chain, i] = -shrinkage
    return positions, log_volume


@dataclass(frozen=True)
class Frame:
    """Every person's coordinates at the group parameters of each chain, or at one set for all."""

    sites: Sites
    roots: Array
    offsets: Array

    @classmethod
    def at(cls, sites: Sites, means: Array, sds: Array) -> "Frame":
        return cls(sites, *_factor(sites, means, np.ascontiguousarray(sds)))

    def only(self, people: Array | slice) -> "Frame":
        parts = (np.ascontiguousarray(x[:, people]) for x in (self.roots, self.offsets))
        return Frame(Sites(*(x[people] for x in self.sites)), *parts)

    def push(self, latent: Array) -> tuple[Array, Array]:
        """The positions (chains, people, dimension), and the log of the map's Jacobian."""
        return _push(self.sites, self.roots, self.offsets, latent)

    def pull(self, positions: Array) -> Array:
        y = warped(positions, self.sites.centre, self.sites.rate)[0]
        return (y[..., None, :] @ self.roots)[..., 0, :] - self.offsets
