"""Fitting the sites: first to each person's peak, and then to the exact likelihood around it."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from choicefit.compiled import Array
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.sites import Frame, Sites, warped
from choicefit.inference.importance import flattened
from choicefit.inference.latent import Noise
from choicefit.inference.proposal import Proposal
from choicefit.model.pooling import GroupModel, Pooling

# Errors are clipped, so that a cliff pushes the site away without ruining the fit.
# Being too thin somewhere is worse than being too thick, so it counts for longer.
_TOO_THICK, _TOO_THIN = 2.5, 5.0
# In one round, in units of the present normal: the least precision that is left, and the longest
# move of the mean.
_WIDEST, _FARTHEST = 0.3, 3.0
# The prior SD of a change in a warp's rate, and the strongest warp, both per SD of its coordinate.
_BEND, _MOST_BEND = 0.1, 0.5
# With this share of draws past a constraint, a site is matched to it, at this many cheap draws.
_WALLED, _SPARE = 0.01, 6000
_BATCH, _FRAMES = 1_000_000, 25
# Draws that vet a site, and how far past the largest variance of so much noise counts as spilling.
_VETTED, _SPILL = 600, 1.15


def first_sites(pooling: Pooling, proposals: Sequence[Proposal]) -> Sites:
    """The likelihoods that normals over the priors' scores imply."""
    size, parts = pooling.design.dimension, []
    for proposal in proposals:
        centre, *beside = pooling.place(proposal.mean + 1e-3 * np.eye(size + 1, size, -1))
        back = np.linalg.pinv((beside - centre) / 1e-3)
        precision = np.linalg.inv(proposal.linear @ proposal.linear.T) - np.eye(size)
        parts.append((centre, back @ precision @ back.T, back @ proposal.mean))
    centre, precision, pull = map(np.array, zip(*parts, strict=True))
    return Sites(centre, np.full(centre.shape, 1e-9), precision, pull, 0 * centre + 1e9, 0 * centre)


def _centred(sites: Sites, means: Array, sds: Array) -> Sites:
    """The same sites, written around each person's mean under this prior."""
    frame = Frame.at(sites, means[None], sds[None])
    centre = frame.push(np.zeros((1, *means.shape)))[0]
    shift, slope = (x[0] for x in warped(centre, sites.centre, sites.rate))
    pull = slope * (sites.pull - np.einsum("pjk,pk->pj", sites.precision, shift))
    precision = slope[..., None] * sites.precision * slope[:, None]
    variances = np.einsum("pjj->pj", np.linalg.inv(precision + np.diag(sds**-2)))
    alone = np.maximum(1 / variances - sds**-2, 0)
    return Sites(centre[0], sites.rate, precision, pull, alone, (means - centre[0]) / sds**2)


def _proper(precision: Array, sds: Array) -> Array:
    """A site may not widen the prior, or some group SD would leave no normal at all."""
    strengths, axes = np.linalg.eigh(sds[:, None] * precision * sds)
    return np.asarray((axes * strengths.clip(0)[:, None]) @ axes.mT / np.outer(sds, sds))


def _seen_by(
    sites: Sites, model: GroupModel, groups: Array, positions: Array
) -> tuple[Array, Array]:
    """The latent noise of some draws, and each person's mean log density of proposing them."""
    noise, latent, total = Noise(positions.shape[2]), np.empty(positions.shape), 0.0
    for part in np.array_split(np.arange(len(groups)), -(-len(groups) // _FRAMES)):
        frame = Frame.at(sites, model.means(groups[part]), model.sds(groups[part]))
        latent[part] = frame.pull(positions[part])
        volumes = frame.push(latent[part])[1]
        heights = noise.log_density(latent[part].reshape(-1, noise.dimension))
        total += (heights.reshape(volumes.shape) - volumes).sum(axis=0)
    return latent, np.asarray(total) / len(groups)


def vetted(
    options: list[Sites],
    model: GroupModel,
    groups: Array,
    positions: Array,
    prior: tuple[Array, Array],
) -> Sites:
    """For each person, the site that suits the chains' draws best, widened where they spill over.

    A regression sees only where its site reaches, so it can miss a tail or overshoot a bend.
    """
    some = np.linspace(0, len(groups) - 1, _VETTED).astype(int)
    options = [_centred(sites, *prior) for sites in options]
    latents, scores = zip(
        *(_seen_by(x, model, groups[some], positions[some]) for x in options), strict=True
    )
    best = np.argmax(scores, axis=0), np.arange(positions.shape[1])
    sites = Sites(*(np.array(parts)[best] for parts in zip(*options, strict=True)))
    z = np.array(latents).transpose(0, 2, 1, 3)[best]
    variances, axes = np.linalg.eigh(z.mT @ z / _VETTED)
    chance = _SPILL * (1 + np.sqrt(z.shape[2] / _VETTED)) ** 2
    widths = np.where(variances > chance, np.minimum(variances, 1 / _WIDEST), 1.0)
    axes = Frame.at(sites, prior[0][None], prior[1][None]).roots[0] @ axes
    precision = _proper(sites.precision + (axes * (1 / widths - 1)[:, None]) @ axes.mT, prior[1])
    return _centred(sites._replace(precision=precision), *prior)


class Refiner:
    """Regresses each site's error, at draws of its own, on the changes that it could make."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, involved = experiment, experiment.pooling.design.involved().astype(float)
        # The likelihood is a sum over cells, so coordinates that share none cannot interact.
        self._pairs = np.triu(involved.T @ involved).nonzero()
        self._terms = self._pairs[0].size + 2 * experiment.dimension

    def __call__(
        self,
        sites: Sites,
        means: Array,
        sds: Array,
        anchors: Array,
        effort: int,
        rng: np.random.Generator,
    ) -> Sites:
        """Better sites under a prior with these ``means`` (people, dimension) and ``sds``.

        ``anchors`` has a possible position for each person. ``effort`` multiplies the draws.
        """
        sites = _centred(_centred(sites, means, sds), means, sds)
        frame = Frame.at(sites, means[None], sds[None])
        latent = rng.normal(size=(effort * (100 + 3 * self._terms), sds.size))
        spare, pieces = rng.normal(size=(_SPARE, sds.size)), 1 + len(latent) * means.size // _BATCH
        errors = np.vstack(
            [self._errors(frame, means, sds, z) for z in np.array_split(latent, pieces)]
        )

        def change(i: int) -> tuple[Array, Array, Array]:
            own = frame.only(slice(i, i + 1))
            root, possible = own.roots[0, 0], np.isfinite(errors[:, i])
            precision, pull, rate = self._regress(own, latent[possible], errors[possible, i])
            if possible.mean() < 1 - _WALLED:
                valid = spare[self._experiment.allows(i, own.push(spare[:, None])[0][:, 0])]
                anchor = own.pull(anchors[None, i : i + 1])[0, 0]
                precision, pull, rate = *_inside(valid, precision, pull, anchor), 0 * rate
            return root @ (precision - np.eye(sds.size)) @ root.T, root @ pull, rate

        each = self._experiment.each(change, range(len(means)))
        precision, pull, rate = map(np.array, zip(*each, strict=True))
        precision = _proper(sites.precision + precision, sds)
        most = _MOST_BEND * np.sqrt(sites.alone + sds**-2)
        rate = np.clip(sites.rate + rate, -most, most) + 1e-12
        sites = sites._replace(rate=rate, precision=precision, pull=sites.pull + pull)
        return _centred(sites, means, sds)

    def _errors(self, frame: Frame, means: Array, sds: Array, latent: Array) -> Array:
        """Each person's log density over that of the noise, (draws, people)."""
        positions, volumes = frame.push(latent[:, None].repeat(len(means), axis=1))
        squares = (latent**2).sum(axis=1)[:, None] - (((positions - means) / sds) ** 2).sum(axis=2)
        return np.asarray(self._experiment(positions) + volumes + 0.5 * squares)

    def _regress(self, frame: Frame, latent: Array, errors: Array) -> tuple[Array, Array, Array]:
        """One person's better normal, as its precision and pull over the noise; and new rates."""
        sites, root, (rows, columns) = frame.sites, frame.roots[0, 0], self._pairs
        size = len(root)
        if len(errors) < 1.2 * self._terms + 20:
            return np.eye(size), np.zeros(size), np.zeros(size)
        low, middle, high = np.quantile(errors, [0.3, 0.5, 0.7])
        reach = max(1.0, high - low)
        errors = np.clip(errors - middle, -_TOO_THICK * reach, _TOO_THIN * reach)
        positions = frame.push(latent[:, None])[0]
        y, slopes = (x[:, 0] for x in warped(positions, sites.centre, sites.rate))
        u, sd = positions[:, 0] - sites.centre, y.std(axis=0)
        by_rate = u - latent @ root.T * 0.5 * u * u * slopes ** (2 / 3)  # of the log density
        terms = np.hstack([(y / sd)[:, rows] * (y / sd)[:, columns], y / sd, by_rate / sd])
        terms -= terms.mean(axis=0)
        penalty = 1e-7 + np.r_[np.zeros(rows.size + size), np.full(size, errors.var())] / _BEND**2
        fitted = linalg.cho_solve(
            linalg.cho_factor(terms.T @ terms + np.diag(penalty)), terms.T @ errors
        )
        curvature, whitener = np.zeros((size, size)), np.linalg.inv(root)
        curvature[rows, columns] = -fitted[: rows.size] / (sd[rows] * sd[columns])
        strengths, axes = np.linalg.eigh(whitener @ (curvature + curvature.T) @ whitener.T)
        precision = (axes * np.maximum(1 + strengths, _WIDEST)) @ axes.T
        pull, rate = fitted[rows.size :].reshape(2, size) / sd
        distance = np.linalg.norm(np.linalg.solve(precision, whitener @ pull))
        return precision, whitener @ pull * _FARTHEST / max(distance, _FARTHEST), rate


def _inside(valid: Array, precision: Array, pull: Array, anchor: Array) -> tuple[Array, Array]:
    """The precision and pull that match a normal where the constraints allow it.

    ``valid`` is standard normal noise that they allowed. Too little of it means a lost site, which
    starts again around the ``anchor``.
    """
    size = pull.size
    if len(valid) < 10 * size:
        return 4 * np.eye(size), 4 * anchor
    squares = np.einsum("nd,nd->n", valid @ (precision - np.eye(size)), valid)
    weights = flattened(valid @ pull - 0.5 * squares, 30 * size)
    precision = np.linalg.inv(np.atleast_2d(np.cov(valid, rowvar=False, aweights=weights)))
    return precision, precision @ (weights @ valid)
