"""Fitting a Gaussian approximation of each person's likelihood to the exact one.

An approximation need only be good where the person's posterior lies. So all functions here take a
`Predictive` prior, and work with the product of the two.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg

from choicefit.compiled import Array
from choicefit.hierarchy.reparameterisation import (
    Approximations,
    Normals,
    Reparameterisation,
    warped,
)
from choicefit.hierarchy.target import Chains, PooledLikelihood
from choicefit.hierarchy.tuning import TUNING
from choicefit.inference.budget import Budget
from choicefit.samplers.optimise import Normal
from choicefit.samplers.weights import flattened

# A warp's rate that is as good as none. Zero would be divided by.
_NO_RATE = 1e-12
# The numbers in one call of the likelihood, between two looks at the clock.
_BATCH = 100_000


class Predictive(NamedTuple):
    """Each person's prior, as one normal that covers it at all likely group parameters."""

    means: Array
    covariance: Array

    def only(self, person: int) -> "Predictive":
        return Predictive(self.means[person : person + 1], self.covariance)

    @property
    def sds(self) -> Array:
        return np.sqrt(np.diag(self.covariance))

    @property
    def precision(self) -> Array:
        return np.linalg.inv(self.covariance)

    def reparameterised(self, likelihoods: Approximations, steps: int = 3) -> Reparameterisation:
        """The coordinates of the posteriors that this prior and these `likelihoods` give."""
        normals = Normals(self.means[None], self.precision[None])
        return Reparameterisation.at(likelihoods, normals, steps=steps)

    def log_density(self, positions: Array) -> Array:
        gaps = positions - self.means
        return np.asarray(-0.5 * np.vecdot(gaps @ self.precision, gaps))


def _covariance(points: Array, **how: Any) -> Array:
    return np.atleast_2d(np.cov(points, rowvar=False, **how))


def from_proposal(proposal: Normal, place: Callable[[Array], Array]) -> Approximations:
    """One person's likelihood: a normal posterior over scores, divided by their standard normal.

    `place` maps scores to positions, and is taken to be linear near the posterior's mean.
    """
    size = proposal.mean.size
    centre, *beside = place(proposal.mean + 1e-3 * np.eye(size + 1, size, -1))
    back = np.linalg.pinv((beside - centre) / 1e-3)
    precision = back @ (np.linalg.inv(proposal.covariance) - np.eye(size)) @ back.T
    return Approximations(centre, np.full(size, 1e-9), precision, back @ proposal.mean)


def _recentred(approximations: Approximations, prior: Predictive) -> Approximations:
    """The same functions, written around each person's posterior mode."""
    centre, rate, precision, gradient = approximations
    modes = prior.reparameterised(approximations, steps=5).modes
    shift, slope = (x[0] for x in warped(modes - centre, rate[None]))
    gradient = slope * (gradient - np.matvec(precision, shift))
    return Approximations(modes[0], rate, slope[..., None] * precision * slope[:, None], gradient)


def _semidefinite(precision: Array, sds: Array) -> Array:
    """A likelihood may not widen the prior, or some group SD would leave no normal at all."""
    eigenvalues, axes = np.linalg.eigh(sds[:, None] * precision * sds)
    return np.asarray((axes * eigenvalues.clip(0)[:, None]) @ axes.mT / np.outer(sds, sds))


def _from_moments(means: Array, covariances: Array, prior: Predictive) -> Approximations:
    """The approximations without a warp that turn `prior` into these normal posteriors."""
    precision = _semidefinite(np.linalg.inv(covariances) - prior.precision, prior.sds)
    gradient = (means - prior.means) @ prior.precision
    return Approximations(means, np.full(means.shape, _NO_RATE), precision, gradient)


def distances(approximations: Approximations, prior: Predictive, positions: Array) -> Array:
    """The mean square of the latent noise (draws, people), which is near 1 for a good fit."""
    latent = prior.reparameterised(approximations).inverse(positions)[0]
    return np.asarray(np.mean(latent**2, axis=2))


def from_draws(positions: Array, prior: Predictive) -> Approximations:
    """The approximation for one person whose posterior has these few draws."""
    covariance = _covariance(positions)
    covariance += TUNING.variance_floor * np.diag(np.diag(covariance)) + 1e-6 * prior.covariance
    return _from_moments(positions.mean(axis=0)[None], covariance[None], prior)


def moment_matched(
    approximations: Approximations, prior: Predictive, rng: Generator
) -> Approximations:
    """Approximations without a warp that give each person the same mean and covariance."""
    reparameterisation, size = prior.reparameterised(approximations), prior.sds.size
    half = rng.normal(size=(TUNING.moment_draws + size, size))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    moments, latent = [], np.r_[half, -half][:, None]
    for i in range(len(prior.means)):
        draws = reparameterisation.only(slice(i, i + 1)).forward(latent)[0][:, 0]
        moments.append((draws.mean(axis=0), _covariance(draws, ddof=0)))
    means, covariances = map(np.array, zip(*moments, strict=True))
    return _from_moments(means, covariances, prior)


def _pseudo_huber(errors: Array) -> tuple[Array, Array, float]:
    """The errors about their median, their weights in reweighted least squares, and the loss."""
    errors = errors - np.median(errors)
    scales = np.where(errors > 0, TUNING.huber_scales[1], TUNING.huber_scales[0])
    roots = np.hypot(1, errors / scales)
    return errors, roots**-0.5, float(scales**2 @ (roots - 1))


class Fitter:
    """Improves the approximations by robust regression on the exact log-likelihood."""

    def __init__(self, likelihood: PooledLikelihood, budget: Budget) -> None:
        self._likelihood, self._budget = likelihood, budget
        # The likelihood is a sum over cells, so coordinates that share none cannot interact.
        involved = likelihood.hierarchy.design.involved().astype(float)
        self._pairs = np.triu(involved.T @ involved).nonzero()
        self._terms = self._pairs[0].size + 2 * likelihood.dimension

    def refit(
        self, approximations: Approximations, prior: Predictive, draws: Chains, rng: Generator
    ) -> Approximations:
        """Better approximations for the posteriors under `prior`.

        The chains' `draws` show the tails that an approximation misses, and fresh draws from it
        show where it is too wide. Draws whose log-likelihood is NaN are left out.
        """
        approximations, count = _recentred(approximations, prior), 100 + 3 * self._terms
        some = np.linspace(0, len(draws.group) - 1, min(count, len(draws.group))).astype(int)
        latent = rng.normal(size=(count - some.size // 2, 1, prior.sds.size))
        fresh = prior.reparameterised(approximations).forward(latent.repeat(len(prior.means), 1))[0]
        positions = np.vstack([fresh, draws.positions[some]])
        logliks = np.vstack([self._logliks(fresh), draws.logliks[some]])

        def of_person(i: int, rng: Generator) -> Approximations:
            self._budget.check()
            fitted, used = approximations.only(slice(i, i + 1)), ~np.isnan(logliks[:, i])
            points, targets = positions[used, i], logliks[used, i]
            if (possible := np.isfinite(targets)).sum() > 1.2 * self._terms + 20:
                now = fitted(points[:, None])[:, 0]
                lowered = now + np.median((targets - now)[possible]) - TUNING.constraint_penalty
                targets = np.where(possible, targets, lowered)
                for _ in range(2):
                    fitted = self._gauss_newton(fitted, prior.only(i), points, targets)
            if not possible.all():
                fitted = self._within_constraints(i, fitted, prior.only(i), points[possible], rng)
            return fitted.only(0)

        everyone = self._likelihood.chosen
        return Approximations.stack(self._likelihood.for_each(of_person, everyone, rng))

    def _within_constraints(
        self, person: int, fitted: Approximations, prior: Predictive, known: Array, rng: Generator
    ) -> Approximations:
        """If `fitted` lies mostly past the constraints, match it to the part that they allow.

        That part is found by adaptive importance sampling, from the `known` positions in it.
        """
        hierarchy, reparameterisation = self._likelihood.hierarchy, prior.reparameterised(fitted)
        size, root = prior.sds.size, reparameterisation.roots[0, 0]
        noise = rng.normal(size=(TUNING.importance_draws, 1, size))
        points = reparameterisation.forward(noise)[0][:, 0]
        if hierarchy.allows(person, points).mean() > TUNING.least_valid:
            return fitted
        floor = TUNING.variance_floor * np.linalg.inv(root @ root.T)
        mean, covariance = known.mean(axis=0), _covariance(known, ddof=0) + floor
        for _ in range(TUNING.importance_rounds):
            noise = rng.normal(size=points.shape)
            points = mean + noise @ np.linalg.cholesky(covariance).T
            if (valid := hierarchy.allows(person, points)).sum() < 10 * size:
                covariance /= 4
                continue
            kept, log_proposal = points[valid], -0.5 * np.vecdot(noise, noise)[valid]
            log_target = fitted(kept[:, None])[:, 0] + prior.log_density(kept)
            weights = flattened(log_target - log_proposal, 20 * size)
            mean, covariance = weights @ kept, _covariance(kept, aweights=weights)
        return _from_moments(mean[None], covariance[None], prior)

    def _logliks(self, positions: Array) -> Array:
        parts = []
        for some in np.array_split(positions, min(1 + positions.size // _BATCH, len(positions))):
            self._budget.check()
            parts.append(self._likelihood(some))
        return np.vstack(parts)

    def error_gradients(
        self, approximations: Approximations, prior: Predictive, positions: Array, rng: Generator
    ) -> Array:
        """A root of the second moment of the gradient of each person's error, at `positions`.

        The error is the log of the exact posterior over the approximate one. Each direction is
        weighted by the trials' share of its precision. Where that is small, even a weak auxiliary
        variable would outweigh the trials, and hold the population's SD still.
        """
        reparameterisation = prior.reparameterised(approximations)
        (count, people, size), roots = positions.shape, reparameterisation.roots[0]
        steps = TUNING.difference_step * rng.choice([-1, 1], (count, size))
        offsets = (np.eye(size + 1, size, -1) * steps[:, None])[:, :, None]
        latent = reparameterisation.inverse(positions)[0][:, None] + offsets
        points, log_jacobians = reparameterisation.forward(latent.reshape(-1, people, size))
        exact = self._logliks(points) + prior.log_density(points) + log_jacobians
        errors = exact.reshape(latent.shape[:3]) + 0.5 * np.vecdot(latent, latent)
        with np.errstate(invalid="ignore"):
            slopes = np.nan_to_num((errors[:, 1:] - errors[:, :1]) / steps[..., None])
        slopes = slopes.T.clip(-TUNING.steepest_slope, TUNING.steepest_slope)
        whiteners = np.linalg.inv(roots)
        shares, axes = np.linalg.eigh(whiteners @ approximations.precision @ whiteners.mT)
        slopes = (axes * np.sqrt(shares.clip(0, 1))[:, None]) @ axes.mT @ slopes
        second_moments = slopes @ slopes.mT / count + 1e-9 * np.eye(size)
        return np.asarray(roots @ np.linalg.cholesky(second_moments))

    def _gauss_newton(
        self, old: Approximations, prior: Predictive, positions: Array, logliks: Array
    ) -> Approximations:
        """One step toward the approximation that best fits one person's `logliks`.

        Its errors are regressed on its derivatives by each entry of its precision, gradient and
        rates. That step is shortened until it lowers the loss, or else is not taken.
        """
        size, (rows, columns) = prior.sds.size, self._pairs
        errors, weights, loss = _pseudo_huber(logliks - old(positions[:, None])[:, 0])
        u = positions - old.centre
        y, slopes = (x[:, 0] for x in warped(u[:, None], old.rate[None]))
        by_rate = (old.gradient - y @ old.precision[0]) * 0.5 * u * u * slopes ** (2 / 3)
        sd = y.std(axis=0)
        terms = np.hstack([(y / sd)[:, rows] * (y / sd)[:, columns], y / sd, by_rate / sd])
        terms = (terms - np.average(terms, 0, weights**2)) * weights[:, None]
        noise = np.mean((weights * errors) ** 2)
        penalty = 1e-7 + np.r_[np.zeros(rows.size + size), np.full(size, noise)] / TUNING.rate_sd**2
        gram = linalg.cho_factor(terms.T @ terms + np.diag(penalty))
        changes = linalg.cho_solve(gram, terms.T @ (weights * errors))

        # The trust region is taken over the latent noise, where the posterior's precision is I.
        root, curvature = prior.reparameterised(old).roots[0, 0], np.zeros((size, size))
        curvature[rows, columns] = -changes[: rows.size] / (sd[rows] * sd[columns])
        whitener = np.linalg.inv(root)
        eigenvalues, axes = np.linalg.eigh(whitener @ (curvature + curvature.T) @ whitener.T)
        by_gradient, by_rate = changes[rows.size :].reshape(2, size) / sd
        most_rate = TUNING.most_rate / np.linalg.norm(whitener, axis=0)
        for share in (1.0, 0.4, 0.1):
            whitened = (axes * np.maximum(1 + share * eigenvalues, TUNING.least_precision)) @ axes.T
            distance = np.linalg.norm(np.linalg.solve(whitened, whitener @ by_gradient)) + 1e-300
            gradient = old.gradient + by_gradient * min(share, TUNING.longest_step / distance)
            precision = old.precision + root @ (whitened - np.eye(size)) @ root.T
            rate = np.clip(old.rate + share * by_rate, -most_rate, most_rate) + _NO_RATE
            new = Approximations(old.centre, rate, _semidefinite(precision, prior.sds), gradient)
            new = _recentred(new, prior)
            if _pseudo_huber(logliks - new(positions[:, None])[:, 0])[2] < loss:
                return new
        return old
