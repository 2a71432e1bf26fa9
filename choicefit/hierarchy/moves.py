"""Metropolis-Hastings moves in the coordinates of `reparameterisation`.

Each keeps the exact posterior, however it is tuned. A proposal is made for the latent noise or for
the group parameters, so each acceptance ratio has the Jacobian of the map from noise to positions.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array
from choicefit.hierarchy.population import Density, Group, log_priors
from choicefit.hierarchy.reparameterisation import Approximations, Reparameterisation
from choicefit.hierarchy.target import Chains, PooledLikelihood, Target
from choicefit.hierarchy.tuning import TUNING
from choicefit.samplers.moves import accept
from choicefit.samplers.transport import StudentT


def _chance_of_walk(latent: Array) -> Array:
    size = latent.shape[1]
    distance = (np.vecdot(latent, latent) - size) / (2 * size) ** 0.5
    return np.interp(distance, TUNING.walk_distances, TUNING.walk_chances)


def propose_latent(latent: Array, step_sizes: Array, rng: Generator) -> tuple[Array, Array]:
    """A proposal for vectors that are roughly standard normal.

    It is mostly a Crank-Nicolson step that is reversible for a Student t distribution (Grumitt,
    Karamanis & Seljak 2024). In the tails it is mostly a random walk, of the vector or of the log
    of its norm. Since that choice depends on the state, its chances enter the Hastings ratio.

    Args:
        latent: The current vectors (..., dimension).
        step_sizes: Sizes that broadcast with them. At 1, a step forgets its start.
        rng: The source of random numbers.

    Returns:
        The proposed vectors, and the log Hastings ratio of each.
    """
    shape, size = latent.shape[:-1], latent.shape[-1]
    jitter = np.exp(rng.uniform(-1, 1, (*shape, 1)))
    old, noise = latent.reshape(-1, size), StudentT(size)
    steps = np.minimum(step_sizes * jitter, 1).reshape(len(old), -1)
    new, chance = noise.perturb(old, steps, rng), _chance_of_walk(old)
    hastings = noise.log_prob(old) - noise.log_prob(new)
    lots = rng.random(len(old))
    if (walks := lots < chance).any():
        z, step, radial = old[walks], steps[walks], (lots < TUNING.radial_share * chance)[walks]
        normal = rng.standard_normal(z.shape)
        log_stretch = radial * TUNING.radial_sd * step.max(axis=1) * normal[:, 0]
        shift = ~radial[:, None] * 2 / size**0.5 * step * normal
        new[walks], hastings[walks] = z * np.exp(log_stretch)[:, None] + shift, size * log_stretch
    back = _chance_of_walk(new)
    hastings += np.log(np.where(walks, back / chance, (1 - back) / (1 - chance)))
    return new.reshape(latent.shape), hastings.reshape(shape)


class JointProposal(NamedTuple):
    """A proposal for the means and scales, along the directions in which Gibbs steps mix slowly.

    Those are the principal components whose posterior variance far exceeds their variance given the
    people. They are taken over the means and the scales' roots, which are nearly normal even when
    a scale is near zero.
    """

    first_scale: int
    """The place of the first scale among the group parameters."""
    centre: Array
    to_latent: Array
    from_latent: Array
    relative_steps: Array
    """Each direction's step size, relative to the slowest one's."""
    variance_ratio: float
    """The largest ratio of a direction's posterior variance to its variance given the people."""

    @classmethod
    def fit(cls, group: Group, draws: Array, unseen: Array, widen: float) -> "JointProposal":
        """The proposal for a posterior with these `draws` of the group parameters.

        Args:
            group: The population's model.
            draws: (draws, group parameters).
            unseen: A covariance of the means that the chains may not have shown yet.
            widen: A factor for the proposal's SDs.
        """
        model, (slow, very_slow, slowest) = group.model, TUNING.variance_ratios
        (first, people), scales = model.loadings.shape, model.scales(draws)
        points, variances = np.hstack([draws[:, :first], np.sqrt(scales)]), (scales**2).mean(0)
        of_one = group.priors.directions**2 @ (1 / variances[model.term])
        of_means = 1 / ((model.loadings**2).sum(1) * of_one)
        conditional = np.r_[of_means, scales.mean(axis=0) / (8 * people * group.priors.sizes)]
        covariance = np.cov(points, rowvar=False)
        covariance[:first, :first] += unseen
        sds = np.sqrt(np.maximum(conditional, np.diag(covariance) / slowest))
        ratios, axes = np.linalg.eigh(covariance / np.outer(sds, sds))
        axes, widths = axes[:, ratios > slow], widen * np.sqrt(ratios[ratios > slow])
        steps = np.sqrt(np.minimum((ratios[ratios > slow] - 1) / very_slow, 1))
        maps = axes / sds[:, None] / widths, (axes * widths).T * sds
        return cls(first, points.mean(0), *maps, steps / steps.max(initial=0), float(ratios.max()))

    def latent(self, parameters: Array) -> Array:
        """Group parameters along the directions, standardised: (draws, directions)."""
        means, scales = np.hsplit(parameters[:, : self.centre.size], [self.first_scale])
        return np.asarray((np.hstack([means, np.sqrt(scales)]) - self.centre) @ self.to_latent)

    def propose(self, parameters: Array, step_size: float, rng: Generator) -> tuple[Array, Array]:
        """New group parameters, and the log Hastings ratio with the Jacobian of the roots."""
        proposed = parameters.copy()
        points, scales = proposed[:, : self.centre.size], np.s_[:, self.first_scale :]
        points[scales] = roots = np.sqrt(points[scales])
        latent = self.latent(parameters)
        moved, hastings = propose_latent(latent, step_size * self.relative_steps, rng)
        points += (moved - latent) @ self.from_latent
        possible, jacobians = (points[scales] > 0).all(axis=1), np.abs(points[scales]) / roots
        points[scales] **= 2
        return proposed, np.where(possible, hastings + np.log(jacobians).sum(axis=1), -np.inf)


class NonCentredMoves:
    """Moves of `chains`, in place, in the coordinates that the `approximations` give the people.

    They share the latent noise and its density. Any other change to the chains needs a new object.
    """

    def __init__(
        self, target: Target, chains: Chains, approximations: Approximations, rng: Generator
    ) -> None:
        self._target, self._chains, self._rng = target, chains, rng
        self._approximations, self._density = approximations, target.group.density(chains.group)
        self._map = Reparameterisation.at(approximations, self._density.normals)
        self._latent, log_jacobians = self._map.inverse(chains.positions)
        self._log_priors = self._density(chains.positions) + log_jacobians
        """The population's density over each person's latent noise."""

    def _restricted(self, likelihood: PooledLikelihood) -> tuple[Density, Reparameterisation]:
        if likelihood is self._target.likelihood:
            return self._density, self._map
        return self._density.only(likelihood.chosen), self._map.only(likelihood.chosen)

    def move_people(self, likelihood: PooledLikelihood, step_sizes: Array, count: int = 1) -> Array:
        """`count` steps on the noise of each person that `likelihood` has, given the population.

        Returns each one's acceptance rate.
        """
        chains, who, rng = self._chains, likelihood.chosen, self._rng
        (density, reparameterisation), total = self._restricted(likelihood), np.zeros(who.size)
        latent, old = self._latent.take(who, axis=1), self._log_priors[:, who]
        for _ in range(count):
            proposed, hastings = propose_latent(latent, step_sizes[who, None], rng)
            positions, log_jacobians = reparameterisation.forward(proposed)
            logliks, new = likelihood(positions), density(positions) + log_jacobians
            log_ratio = logliks - chains.logliks[:, who] + new - old + hastings
            accepted = chains.metropolis_by_person(who, positions, logliks, log_ratio, rng)
            latent[accepted], old[accepted] = proposed[accepted], new[accepted]
            total += accepted.mean(axis=0)
        self._latent[:, who], self._log_priors[:, who] = latent, old
        return total / count

    def move_jointly(self, proposal: JointProposal, step_size: float) -> float:
        """Move the means and scales, while everyone keeps their noise and so moves along.

        The approximations reject most proposals before the exact likelihood is spent on them
        (delayed acceptance; Christen & Fox 2005). Returns the acceptance rate.
        """
        (likelihood, group), chains, rng = self._target, self._chains, self._rng
        parameters, hastings = proposal.propose(chains.group, step_size, rng)
        density, tables = group.density(parameters), group.model.tables
        reparameterisation = Reparameterisation.at(self._approximations, density.normals)
        positions, log_jacobians = reparameterisation.forward(self._latent)
        new = density(positions) + log_jacobians
        of_group = log_priors(tables, parameters) - log_priors(tables, chains.group)
        of_priors = (new - self._log_priors).sum(axis=1) + of_group.sum(axis=1) + hastings

        gains = self._approximations(positions) - self._approximations(chains.positions)
        limit, logliks = TUNING.first_stage_limit, np.full(chains.logliks.shape, -np.inf)
        first_stage = (of_priors + gains.sum(axis=1)).clip(-limit, limit)
        if (passed := accept(rng, first_stage) & (of_priors > -np.inf)).any():
            logliks[passed] = likelihood(positions[passed])
        with np.errstate(invalid="ignore"):
            second_stage = of_priors + (logliks - chains.logliks).sum(axis=1) - first_stage
        accepted = chains.metropolis(Chains(parameters, positions, logliks), second_stage, rng)

        cached = _by_chain(self._density, self._map, self._log_priors)
        for old, other in zip(cached, _by_chain(density, reparameterisation, new), strict=True):
            old[accepted] = other[accepted]
        return float(accepted.mean())

    def jump_between_modes(self, likelihood: PooledLikelihood, second: Approximations) -> None:
        """Propose to each person of `likelihood` the same noise at their other mode.

        The map runs from the first mode to the `second` or back, at random, so it is reversible and
        its Jacobian enters the ratio (Green 1995). Each person needs a separate toss for that: a
        common one would correlate their modes. No other move of this object may follow.
        """
        chains, who = self._chains, likelihood.chosen
        density, first = self._restricted(likelihood)
        other, now = Reparameterisation.at(second, density.normals), chains.positions.take(who, 1)
        outward = self._rng.random(now.shape[:2]) < 0.5
        start, end = first.where(outward, other), other.where(outward, first)
        latent, old_jacobians = start.inverse(now)
        positions, new_jacobians = end.forward(latent)
        logliks = likelihood(positions)
        log_ratio = logliks + density(positions) - chains.logliks[:, who] - density(now)
        log_ratio += new_jacobians - old_jacobians
        chains.metropolis_by_person(who, positions, logliks, log_ratio, self._rng)


def _by_chain(density: Density, reparameterisation: Reparameterisation, more: Array) -> list[Array]:
    """All of their arrays, each of which has a row for each chain."""
    return [*density.normals, density.scales, density.log_det, *reparameterisation, more]
