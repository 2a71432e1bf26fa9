"""Making sites: from a person's mode, from their draws, or from other sites."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.hierarchy.frames import Frame, Normals, Sites, warped
from choicefit.inference.proposal import Proposal

Generator = np.random.Generator

# Antithetic pairs of draws for a site's moments.
_MATCHED = 400
FLOOR = 0.02
"""The share of a variance that is added to it, where few draws could leave a matrix singular."""


class Predictive(NamedTuple):
    """One normal for each person that covers their prior at all likely group parameters."""

    means: Array
    covariance: Array

    def only(self, person: int) -> "Predictive":
        return Predictive(self.means[person : person + 1], self.covariance)

    @property
    def sds(self) -> Array:
        return np.sqrt(np.diag(self.covariance))

    @property
    def normals(self) -> Normals:
        return Normals(self.means[None], np.linalg.inv(self.covariance)[None])


def site_of(proposal: Proposal, place: Callable[[Array], Array]) -> Sites:
    """The likelihood that a normal over standard normal scores implies. ``place`` maps those."""
    size = proposal.dimension
    centre, *beside = place(proposal.mean + 1e-3 * np.eye(size + 1, size, -1))
    back = np.linalg.pinv((beside - centre) / 1e-3)
    precision = np.linalg.inv(proposal.linear @ proposal.linear.T) - np.eye(size)
    return Sites(centre, np.full(size, 1e-9), back @ precision @ back.T, back @ proposal.mean)


def stacked(sites: Iterable[Sites]) -> Sites:
    return Sites(*map(np.array, zip(*sites, strict=True)))


def centred(sites: Sites, prior: Predictive) -> Sites:
    """The same sites, written around each person's mode under this prior."""
    centre = Frame.at(sites, prior.normals, steps=5).modes
    shift, slope = (x[0] for x in warped(centre - sites.centre, sites.rate[None]))
    pull = slope * (sites.pull - np.matvec(sites.precision, shift))
    return Sites(centre[0], sites.rate, slope[..., None] * sites.precision * slope[:, None], pull)


def proper(precision: Array, sds: Array) -> Array:
    """A site may not widen the prior, or some group SD would leave no normal at all."""
    strengths, axes = np.linalg.eigh(sds[:, None] * precision * sds)
    return np.asarray((axes * strengths.clip(0)[:, None]) @ axes.mT / np.outer(sds, sds))


def with_moments(means: Array, covariances: Array, prior: Predictive) -> Sites:
    """The sites without a warp that turn ``prior`` into these normals."""
    (precision,) = prior.normals.precisions
    own = proper(np.linalg.inv(covariances) - precision, prior.sds)
    return Sites(means, np.full(means.shape, 1e-12), own, (means - prior.means) @ precision)


def distances(sites: Sites, prior: Predictive, positions: Array) -> Array:
    """The mean square of the latent noise (draws, people), which is near 1 where a site fits."""
    return np.asarray(np.mean(Frame.at(sites, prior.normals).pull(positions)[0] ** 2, axis=2))


def around(positions: Array, prior: Predictive) -> Sites:
    """The site of a person whose posterior has these few draws."""
    covariance = np.atleast_2d(np.cov(positions, rowvar=False))
    covariance += FLOOR * np.diag(np.diag(covariance)) + 1e-6 * prior.covariance
    return with_moments(positions.mean(axis=0)[None], covariance[None], prior)


def moment_matched(sites: Sites, prior: Predictive, rng: Generator) -> Sites:
    """Sites without a warp that give each person the same mean and covariance under this prior."""
    frame, size = Frame.at(sites, prior.normals), prior.sds.size
    half = rng.normal(size=(_MATCHED + size, size))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    moments = []
    for i in range(len(prior.means)):
        draws = frame.only(slice(i, i + 1)).push(np.r_[half, -half][:, None])[0][:, 0]
        moments.append((draws.mean(axis=0), np.atleast_2d(np.cov(draws, rowvar=False, ddof=0))))
    means, covariances = map(np.array, zip(*moments, strict=True))
    return with_moments(means, covariances, prior)
