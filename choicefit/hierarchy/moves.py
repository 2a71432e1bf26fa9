"""The moves of the hierarchical sampler. Each keeps the exact posterior, however it is tuned."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel
from choicefit.hierarchy.likelihood import Experiment
from choicefit.hierarchy.linalg import dot
from choicefit.hierarchy.population import Density, Group, log_priors
from choicefit.hierarchy.reparameterisation import Frame, Sites
from choicefit.samplers.transport import StudentT

Generator = np.random.Generator

# A direction is slow if its variance is this many times what it would be with everyone held still.
_SLOW, _VERY_SLOW, _MOST_SLOW = 1.7, 30.0, 1e4
# The share of moves that are a plain random walk, in the middle and far out. Walking frees a chain
# from a tail that is heavier than the noise's, where every move toward the middle is refused.
_WALKS, _FAR = (0.05, 0.85), (1.5, 4.0)
# The share of walks that only stretch the noise, and the SD of the log of that stretch. Far out, a
# curved ridge runs nearly along the radius, where an undirected walk would take hundreds of steps.
_RADIAL, _STRETCH = 0.6, 0.25
_SCREENED = 2.5


@inline
def _chance_of_walking(square: float, size: int) -> float:
    far = ((square - size) / math.sqrt(2 * size) - _FAR[0]) / (_FAR[1] - _FAR[0])
    return _WALKS[0] + (_WALKS[1] - _WALKS[0]) * min(max(far, 0.0), 1.0)


@kernel
def _moved(latent: Array, scales: Array, freedom: float, rng: Generator) -> tuple[Array, Array]:
    """New rows of Student t noise, with a row of step sizes for each; and log Hastings ratios."""
    (count, size), after, hastings = latent.shape, np.empty(latent.shape), np.zeros(len(latent))
    for i in range(count):
        z, new, jitter = latent[i], after[i], math.exp(2 * rng.random() - 1)
        square = dot(z, z, size)
        chance = _chance_of_walking(square, size)
        walks, radial = rng.random() < chance, rng.random() < _RADIAL
        spread = math.sqrt((freedom + square) / rng.chisquare(freedom + size))
        stretch = _STRETCH * min(scales[i].max() * jitter, 1.0) * rng.standard_normal()
        for j in range(size):
            step, noise = min(scales[i, j] * jitter, 1.0), rng.standard_normal()
            if not walks:  # as ``Noise.nudge``
                new[j] = math.sqrt(1 - step * step) * z[j] + step * spread * noise
            else:
                new[j] = z[j] * math.exp(stretch) if radial else z[j] + 2 * step * noise / size**0.5
        moved = dot(new, new, size)
        back = _chance_of_walking(moved, size)
        if walks:
            hastings[i] = math.log(back / chance) + radial * size * stretch
        else:
            hastings[i] = math.log((1 - back) / (1 - chance))
            hastings[i] += 0.5 * (freedom + size) * math.log((freedom + moved) / (freedom + square))
    return after, hastings


def _move(latent: Array, scales: Array, rng: Generator) -> tuple[Array, Array]:
    """New latent vectors (..., dimension), with which ``scales`` broadcast; and Hastings ratios."""
    size = latent.shape[-1]
    steps = (scales + np.zeros(latent.shape)).reshape(-1, size)
    after, hastings = _moved(latent.reshape(-1, size), steps, StudentT(size).freedom, rng)
    return after.reshape(latent.shape), hastings.reshape(latent.shape[:-1])


class Target(NamedTuple):
    """The two halves of the posterior."""

    experiment: Experiment
    group: Group


def metropolis(log_ratio: Array, rng: Generator) -> Array:
    """Which proposals are accepted."""
    return np.asarray(log_ratio > -rng.standard_exponential(log_ratio.shape))


class Chains(NamedTuple):
    """Each chain's group parameters, with every person's position and log-likelihood."""

    group: Array
    positions: Array
    logliks: Array

    def accept(self, proposed: "Chains", log_ratio: Array, rng: Generator) -> Array:
        """A Metropolis-Hastings step for each chain as a whole. Returns which of them moved."""
        accepted = metropolis(log_ratio, rng)
        for own, new in zip(self, proposed, strict=True):
            own[accepted] = new[accepted]
        return accepted

    def accept_each(
        self, who: Array, positions: Array, logliks: Array, log_ratio: Array, rng: Generator
    ) -> Array:
        """One for each of the people ``who``, in each chain. Returns which of them moved."""
        accepted = metropolis(log_ratio, rng)
        chain, place = accepted.nonzero()
        self.positions[chain, who[place]] = positions[accepted]
        self.logliks[chain, who[place]] = logliks[accepted]
        return accepted


def accept_in_stages(
    experiment: Experiment,
    sites: Sites,
    chains: Chains,
    proposed: tuple[Array, Array],
    rest: Array,
    rng: Generator,
) -> Array:
    """Offer each chain new group parameters and positions. Returns which of them moved.

    ``rest`` is the log acceptance ratio without the likelihood. The sites refuse most proposals
    before the exact likelihood is spent on them (delayed acceptance; Christen & Fox 2005).
    """
    group, positions = proposed
    rough = rest + (sites(positions) - sites(chains.positions)).sum(axis=1)
    # Bounding it keeps a site that is far off from holding a chain (Banterle et al. 2019).
    rough, logliks = rough.clip(-_SCREENED, _SCREENED), np.full(chains.logliks.shape, -np.inf)
    if (passed := metropolis(rough, rng) & (rest > -np.inf)).any():
        logliks[passed] = experiment(positions[passed])
    with np.errstate(invalid="ignore"):
        exact = rest + (logliks - chains.logliks).sum(axis=1)
    return chains.accept(Chains(group, positions, logliks), exact - rough, rng)


@dataclass(frozen=True)
class Slow:
    """The directions in which the means and scales cannot move far unless people move too.

    They are taken over the means and the scales' roots, which are nearly normal even near zero.
    """

    first_scale: int
    centre: Array
    to_latent: Array
    from_latent: Array
    needs: Array
    """Each direction's step, relative to the slowest one's."""
    slowness: float
    """The most times that a direction's variance exceeds what it is with everyone held still."""

    @classmethod
    def fit(cls, group: Group, history: Array, unseen: Array, widen: float) -> "Slow":
        """``unseen`` is a covariance of the means that the chains may not have shown yet."""
        model, directions = group.model, group.priors.directions
        (first, people), scales = model.loadings.shape, model.scales(history)
        points, variances = np.hstack([history[:, :first], np.sqrt(scales)]), (scales**2).mean(0)
        precisions = (model.loadings**2).sum(1) * (directions**2 @ (1 / variances[model.term]))
        held = np.r_[1 / precisions, scales.mean(axis=0) / (8 * people * group.priors.sizes)]
        covariance = np.cov(points, rowvar=False)
        covariance[:first, :first] += unseen
        held = np.sqrt(np.maximum(held, np.diag(covariance) / _MOST_SLOW))
        variances, axes = np.linalg.eigh(covariance / np.outer(held, held))
        slow = variances > _SLOW
        axes, widths = axes[:, slow], widen * np.sqrt(variances[slow])
        needs = np.sqrt(np.minimum((variances[slow] - 1) / _VERY_SLOW, 1))
        there, back = axes / held[:, None] / widths, (axes * widths).T * held
        return cls(
            first,
            points.mean(axis=0),
            there,
            back,
            needs / needs.max(initial=0),
            float(variances.max()),
        )

    def latent(self, parameters: Array) -> Array:
        """Group parameters along the directions, (draws, directions)."""
        means, scales = np.hsplit(parameters[:, : self.centre.size], [self.first_scale])
        return np.asarray((np.hstack([means, np.sqrt(scales)]) - self.centre) @ self.to_latent)

    def propose(self, parameters: Array, scale: float, rng: Generator) -> tuple[Array, Array]:
        """New group parameters, and the log Hastings ratio."""
        proposed = parameters.copy()
        points, scales = proposed[:, : self.centre.size], np.s_[:, self.first_scale :]
        points[scales] = roots = np.sqrt(points[scales])
        latent = self.latent(parameters)
        moved, hastings = _move(latent, scale * self.needs, rng)
        points += (moved - latent) @ self.from_latent
        possible, ratio = (points[scales] > 0).all(axis=1), np.abs(points[scales]) / roots
        points[scales] **= 2
        return proposed, np.where(possible, hastings + np.log(ratio).sum(axis=1), -np.inf)


def _place(
    experiment: Experiment, density: Density, frame: Frame, latent: Array
) -> tuple[Array, Array, Array]:
    """The positions, their log-likelihoods, and each person's log density over their noise."""
    positions, volumes = frame.push(latent)
    logliks = experiment(positions)
    return positions, logliks, logliks + density(positions) + volumes


class NonCentred:
    """Moves of ``chains`` in the coordinates that ``sites`` give the people."""

    def __init__(self, target: Target, chains: Chains, sites: Sites, rng: Generator) -> None:
        self._target, self._chains, self._sites, self._rng = target, chains, sites, rng
        self._density = target.group.density(chains.group)
        self._frame = Frame.at(sites, self._density.normals)
        self._latent, volumes = self._frame.pull(chains.positions)
        self._log_probs = chains.logliks + self._density(chains.positions) + volumes

    def _view(self, experiment: Experiment) -> tuple[Density, Frame]:
        if experiment is self._target.experiment:
            return self._density, self._frame
        return self._density.only(experiment.chosen), self._frame.only(experiment.chosen)

    def move_people(self, experiment: Experiment, scales: Array, moves: int) -> Array:
        """Renew some noise of each person of ``experiment``. Returns their shares of acceptance."""
        who, (density, frame), total = (
            experiment.chosen,
            self._view(experiment),
            np.zeros(experiment.people),
        )
        latent, log_probs = self._latent.take(who, axis=1), self._log_probs[:, who]
        for _ in range(moves):
            moved, hastings = _move(latent, scales[who, None], self._rng)
            positions, logliks, new = _place(experiment, density, frame, moved)
            accepted = self._chains.accept_each(
                who, positions, logliks, new - log_probs + hastings, self._rng
            )
            latent[accepted], log_probs[accepted] = moved[accepted], new[accepted]
            total += accepted.mean(axis=0)
        self._latent[:, who], self._log_probs[:, who] = latent, log_probs
        return total / moves

    def jump(self, experiment: Experiment, rivals: Sites) -> None:
        """Offer people with a second mode that noise there, or the way back. This comes last."""
        who, (density, first) = experiment.chosen, self._view(experiment)
        second, now = Frame.at(rivals, density.normals), self._chains.positions.take(who, axis=1)
        start, end = (first, second) if self._rng.random() < 0.5 else (second, first)
        latent, volumes = start.pull(now)
        positions, logliks, new = _place(experiment, density, end, latent)
        old = self._chains.logliks[:, who] + density(now) + volumes
        self._chains.accept_each(who, positions, logliks, new - old, self._rng)

    def move_together(self, slow: Slow, scale: float) -> float:
        """Move the means and scales, and everyone with them. Returns the share accepted."""
        (experiment, group), before = self._target, self._chains.group
        parameters, hastings = slow.propose(before, scale, self._rng)
        density, tables = group.density(parameters), group.model.tables
        frame = Frame.at(self._sites, density.normals)
        positions, volumes = frame.push(self._latent)
        new, old = density(positions) + volumes, self._log_probs - self._chains.logliks
        prior = log_priors(tables, parameters) - log_priors(tables, before)
        rest = (new - old).sum(axis=1) + prior.sum(axis=1) + hastings
        accepted = accept_in_stages(
            experiment, self._sites, self._chains, (parameters, positions), rest, self._rng
        )
        for own, other in zip(
            _by_chain(self._density, self._frame), _by_chain(density, frame), strict=True
        ):
            own[accepted] = other[accepted]
        self._log_probs[accepted] = (new + self._chains.logliks)[accepted]
        return float(accepted.mean())


def _by_chain(density: Density, frame: Frame) -> list[Array]:
    return [*density.normals, density.scales, density.log_det, *frame]
