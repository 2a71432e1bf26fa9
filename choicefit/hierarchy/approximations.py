"""Gaussian approximations of each person's likelihood, and fitting them to the exact one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from choicefit.compiled import Array
from choicefit.hierarchy.likelihood import Experiment
from choicefit.hierarchy.moves import Chains
from choicefit.hierarchy.reparameterisation import Frame, Normals, Sites, warped
from choicefit.inference.budget import Budget
from choicefit.samplers.optimise import Normal
from choicefit.samplers.weights import flattened

Generator = np.random.Generator

# Antithetic pairs of draws for a site's moments.
_MATCHED = 400
FLOOR = 0.02
"""The share of a variance that is added to it, where few draws could leave a matrix singular."""

# Beyond these errors the loss grows only linearly, so that a cliff does not ruin the fit.
# Being too thin somewhere is worse than being too thick, so it counts for longer.
_TOO_THICK, _TOO_THIN = 1.0, 4.0
# In one step, in units of the present normal: the least precision that is left, and the longest
# move of the mean.
_ITERATIONS, _WIDEST, _FARTHEST = 2, 0.3, 3.0
# The prior SD of a change in a warp's rate, and the strongest warp, both per SD of its coordinate.
_BEND, _MOST_BEND = 0.1, 0.6
# A position past a constraint counts as this many nats under the site. That bends the site away
# from there, and leaves its other side, which is often a plateau, as it is.
_PAST_A_CONSTRAINT = 2.5
# With less than this share inside the constraints, a site is matched to them, in some rounds of so
# many cheap draws.
_LEAST_VALID, _ROUNDS, _SPARE = 0.05, 6, 3000
# The step of a finite difference, and the slope that a constraint counts as, in units of the noise.
_DIFFERENCE, _STEEPEST = 0.3, 5.0
_BATCH = 100_000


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


def site_of(proposal: Normal, place: Callable[[Array], Array]) -> Sites:
    """The likelihood that a normal over standard normal scores implies. ``place`` maps those."""
    size = proposal.mean.size
    centre, *beside = place(proposal.mean + 1e-3 * np.eye(size + 1, size, -1))
    back = np.linalg.pinv((beside - centre) / 1e-3)
    precision = np.linalg.inv(proposal.covariance) - np.eye(size)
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


class Refiner:
    """Regresses each site's error, at draws of its own, on the changes that it could make."""

    def __init__(self, experiment: Experiment, budget: Budget) -> None:
        self._budget = budget
        self._experiment, involved = experiment, experiment.pooling.design.involved().astype(float)
        # The likelihood is a sum over cells, so coordinates that share none cannot interact.
        self._pairs = np.triu(involved.T @ involved).nonzero()
        self._terms = self._pairs[0].size + 2 * experiment.dimension

    def __call__(self, sites: Sites, prior: Predictive, seen: Chains, rng: Generator) -> Sites:
        """Better sites for the posteriors under ``prior``, of which ``seen`` has some draws.

        Those show the tails that a site misses, and its own draws show where it is too wide.
        Draws whose log-likelihood is NaN are left out.
        """
        sites, count = centred(sites, prior), 100 + 3 * self._terms
        some = np.linspace(0, len(seen.group) - 1, min(count, len(seen.group))).astype(int)
        latent = rng.normal(size=(count - some.size // 2, 1, prior.sds.size))
        fresh = Frame.at(sites, prior.normals).push(latent.repeat(len(prior.means), axis=1))[0]
        positions = np.vstack([fresh, seen.positions[some]])
        logliks = np.vstack([self._logliks(fresh), seen.logliks[some]])

        def of_person(i: int, rng: Generator) -> Sites:
            self._budget.check()
            own, site, used = prior.only(i), sites.only(slice(i, i + 1)), ~np.isnan(logliks[:, i])
            points, targets = positions[used, i], logliks[used, i]
            if (possible := np.isfinite(targets)).sum() > 1.2 * self._terms + 20:
                now = site(points[:, None])[:, 0]
                lowered = now + np.median((targets - now)[possible]) - _PAST_A_CONSTRAINT
                for _ in range(_ITERATIONS):
                    site = self._regress(site, own, points, np.where(possible, targets, lowered))
            if not possible.all():
                site = self._inside(i, site, own, points[possible], rng)
            return site.only(0)

        return stacked(self._experiment.for_each(of_person, self._experiment.chosen, rng))

    def _inside(
        self, person: int, site: Sites, prior: Predictive, known: Array, rng: Generator
    ) -> Sites:
        """A site that mostly lies past the constraints is matched to the part that they allow.

        That part is found by adaptive importance sampling, from the ``known`` positions in it.
        """
        size, frame = prior.sds.size, Frame.at(site, prior.normals)
        noise = rng.normal(size=(_SPARE, size))
        if (
            self._experiment.allows(person, frame.push(noise[:, None])[0][:, 0]).mean()
            > _LEAST_VALID
        ):
            return site
        (precision,), mean = prior.normals.precisions, known.mean(axis=0)
        floor = FLOOR * np.linalg.inv(frame.roots[0, 0] @ frame.roots[0, 0].T)
        covariance = np.atleast_2d(np.cov(known, rowvar=False, ddof=0)) + floor
        for _ in range(_ROUNDS):
            noise = rng.normal(size=(_SPARE, size))
            points = mean + noise @ np.linalg.cholesky(covariance).T
            valid = self._experiment.allows(person, points)
            if valid.sum() < 10 * size:
                covariance /= 4
                continue
            points, gaps = points[valid], points[valid] - prior.means
            squares = np.vecdot(noise, noise)[valid] - np.vecdot(gaps @ precision, gaps)
            weights = flattened(site(points[:, None])[:, 0] + 0.5 * squares, 20 * size)
            mean, covariance = (
                weights @ points,
                np.atleast_2d(np.cov(points, rowvar=False, aweights=weights)),
            )
        return with_moments(mean[None], covariance[None], prior)

    def _logliks(self, positions: Array) -> Array:
        parts = []
        for some in np.array_split(positions, min(1 + positions.size // _BATCH, len(positions))):
            self._budget.check()
            parts.append(self._experiment(some))
        return np.vstack(parts)

    def _errors(self, frame: Frame, prior: Predictive, latent: Array) -> Array:
        """Each person's log density over that of their noise (draws, people, dimension)."""
        positions, volumes = frame.push(latent)
        gaps = positions - prior.means
        squares = np.vecdot(latent, latent) - np.vecdot(gaps @ prior.normals.precisions[0], gaps)
        return np.asarray(self._logliks(positions) + volumes + 0.5 * squares)

    def error_gradients(
        self, sites: Sites, prior: Predictive, positions: Array, rng: Generator
    ) -> Array:
        """A root of the second moment of the gradient of each site's error, at ``positions``.

        Each direction is weighted by the trials' share of its precision. Where that is small, even
        a weak auxiliary variable would outweigh the trials, and hold the population's SD still.
        """
        frame, (count, people, size) = Frame.at(sites, prior.normals), positions.shape
        steps = _DIFFERENCE * rng.choice([-1, 1], (count, size))
        offsets = np.eye(size + 1, size, -1) * steps[:, None]
        latent = (frame.pull(positions)[0][:, None] + offsets[:, :, None]).reshape(-1, people, size)
        errors = self._errors(frame, prior, latent).reshape(count, size + 1, people)
        with np.errstate(invalid="ignore"):
            slopes = np.nan_to_num((errors[:, 1:] - errors[:, :1]) / steps[..., None])
        slopes, roots = slopes.clip(-_STEEPEST, _STEEPEST).transpose(2, 1, 0), frame.roots[0]
        whiteners = np.linalg.inv(roots)
        shares, axes = np.linalg.eigh(whiteners @ sites.precision @ whiteners.mT)
        slopes = (axes * np.sqrt(shares.clip(0, 1))[:, None]) @ axes.mT @ slopes
        return np.asarray(
            roots @ np.linalg.cholesky(slopes @ slopes.mT / count + 1e-9 * np.eye(size))
        )

    def _regress(self, site: Sites, prior: Predictive, positions: Array, logliks: Array) -> Sites:
        """One Gauss-Newton step toward one person's best site."""
        size, (rows, columns) = prior.sds.size, self._pairs

        def misfit(site: Sites) -> tuple[Array, Array]:
            """The errors, and each one's pseudo-Huber loss."""
            errors = logliks - site(positions[:, None])[:, 0]
            errors -= np.median(errors)
            scales = np.where(errors > 0, _TOO_THIN, _TOO_THICK)
            return errors, np.hypot(1, errors / scales)

        (errors, loss), u = misfit(site), positions - site.centre
        y, slopes = (x[:, 0] for x in warped(u[:, None], site.rate[None]))
        sd, weights = y.std(axis=0), loss**-0.5
        by_rate = (site.pull - y @ site.precision[0]) * 0.5 * u * u * slopes ** (2 / 3)
        terms = np.hstack([(y / sd)[:, rows] * (y / sd)[:, columns], y / sd, by_rate / sd])
        terms = (terms - np.average(terms, 0, weights**2)) * weights[:, None]
        noise = np.mean((weights * errors) ** 2)
        penalty = 1e-7 + np.r_[np.zeros(rows.size + size), np.full(size, noise)] / _BEND**2
        fitted = linalg.cho_solve(
            linalg.cho_factor(terms.T @ terms + np.diag(penalty)), terms.T @ (weights * errors)
        )
        frame = Frame.at(site, prior.normals)
        curvature, whitener = np.zeros((size, size)), np.linalg.inv(frame.roots[0, 0])
        curvature[rows, columns] = -fitted[: rows.size] / (sd[rows] * sd[columns])
        strengths, axes = np.linalg.eigh(whitener @ (curvature + curvature.T) @ whitener.T)
        pull, rate = fitted[rows.size :].reshape(2, size) / sd
        for share in (1.0, 0.4, 0.1):
            precision = (axes * np.maximum(1 + share * strengths, _WIDEST)) @ axes.T
            distance = np.linalg.norm(np.linalg.solve(precision, whitener @ pull))
            step = whitener @ pull * min(share, _FARTHEST / (distance + 1e-300))
            new = _changed(site, prior, frame, precision, step, share * rate)
            if _total(*misfit(new)) < _total(errors, loss):
                return new
        return site


def _total(errors: Array, loss: Array) -> float:
    return float((np.where(errors > 0, _TOO_THIN, _TOO_THICK) ** 2 * (loss - 1)).sum())


def _changed(
    site: Sites, prior: Predictive, frame: Frame, precision: Array, pull: Array, rate: Array
) -> Sites:
    """The site whose normal has this precision and pull over the noise, and ``rate`` more."""
    root = frame.roots[0, 0]
    precision = proper(site.precision + root @ (precision - np.eye(len(root))) @ root.T, prior.sds)
    most = _MOST_BEND / np.linalg.norm(np.linalg.inv(root), axis=0)
    rate = np.clip(site.rate + rate, -most, most) + 1e-12
    return centred(Sites(site.centre, rate, precision, site.pull + root @ pull), prior)
