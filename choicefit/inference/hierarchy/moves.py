"""The moves of the hierarchical sampler. Each keeps the exact posterior, however it is tuned."""

import copy
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.hierarchy import group
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.sites import Frame, Sites
from choicefit.inference.latent import Noise
from choicefit.model.pooling import GroupModel

Generator = np.random.Generator

# A direction is slow if its variance is this many times what it would be with everyone held still.
_SLOW, _VERY_SLOW = 1.7, 30.0
# The share of moves that are a plain random walk, in the middle and far out. Walking frees a chain
# from a tail that is heavier than the noise's, where every move toward the middle is refused.
_WALKS = 0.08, 0.85
_OWN = ("latent", "positions", "logliks", "heights")


def _chance_of_walking(latent: Array) -> Array:
    size = latent.shape[1]
    far = (np.einsum("nd,nd->n", latent, latent) - size) / np.sqrt(2 * size)
    return np.interp(far, (1.5, 4.0), _WALKS)


def _move(latent: Array, scales: Array, rng: Generator) -> tuple[Array, Array]:
    """New latent vectors (..., dimension), with which ``scales`` broadcast; and Hastings ratios."""
    shape, noise = latent.shape[:-1], Noise(latent.shape[-1])
    before = latent.reshape(-1, noise.dimension)
    steps = np.minimum(scales * np.exp(rng.uniform(-1, 1, (*shape, 1))), 1).reshape(len(before), -1)
    walks = rng.random(len(before)) < (chance := _chance_of_walking(before))
    walked = before + steps * 2 / np.sqrt(noise.dimension) * rng.normal(size=before.shape)
    after = np.where(walks[:, None], walked, noise.nudge(before, steps, rng))
    back, nudged = _chance_of_walking(after), noise.log_density(before) - noise.log_density(after)
    hastings = np.where(walks, np.log(back / chance), np.log((1 - back) / (1 - chance)) + nudged)
    return after.reshape(latent.shape), hastings.reshape(shape)


@dataclass(frozen=True)
class Slow:
    """The directions in which the group parameters cannot move far unless people move too.

    They are taken over the means and the roots of the SDs, which are nearly normal even near zero.
    """

    first_sd: int
    centre: Array
    to_latent: Array
    from_latent: Array
    needs: Array
    """Each direction's step, relative to the slowest one's."""

    @classmethod
    def fit(cls, model: GroupModel, history: Array, widen: float) -> "Slow":
        (first, people), sds = model.loadings.shape, model.sds(history)
        points = np.hstack([history[:, :first], np.sqrt(sds)])
        precisions = (model.loadings**2).sum(1) * (model.directions**2 @ (1 / (sds**2).mean(0)))
        held = np.sqrt(np.r_[1 / precisions, sds.mean(axis=0) / (8 * people)])
        variances, axes = np.linalg.eigh(np.cov(points / held, rowvar=False))
        slow = variances > _SLOW
        axes, widths = axes[:, slow], widen * np.sqrt(variances[slow])
        needs = np.sqrt(np.minimum((variances[slow] - 1) / _VERY_SLOW, 1))
        there, back = axes / held[:, None] / widths, (axes * widths).T * held
        return cls(first, points.mean(axis=0), there, back, needs / needs.max(initial=0))

    def propose(self, parameters: Array, scale: float, rng: Generator) -> tuple[Array, Array]:
        """New group parameters, and the log Hastings ratio."""
        points, sds = parameters.copy(), np.s_[:, self.first_sd :]
        points[sds] = roots = np.sqrt(parameters[sds])
        latent = (points - self.centre) @ self.to_latent
        moved, hastings = _move(latent, scale * self.needs, rng)
        points += (moved - latent) @ self.from_latent
        possible, ratio = (points[sds] > 0).all(axis=1), np.abs(points[sds]) / roots
        points[sds] **= 2
        return points, np.where(possible, hastings + np.log(ratio).sum(axis=1), -np.inf)


class State:
    """Chains over the group parameters and every person's position."""

    def __init__(
        self, experiment: Experiment, positions: Array, sites: Sites, rng: Generator
    ) -> None:
        self.experiment, self.model, self.rng = experiment, experiment.pooling.group, rng
        self.positions, self.logliks, self.sites = positions, experiment(positions), sites
        self.group = group.start(self.model, positions, rng)
        self._reframe()

    def _frame(self, parameters: Array) -> Frame:
        return Frame.at(self.sites, self.model.means(parameters), self.model.sds(parameters))

    def _rest(self, parameters: Array, positions: Array) -> Array:
        return group.of_people(self.model, parameters, positions).sum(axis=2)

    def _reframe(self) -> None:
        self.frame = self._frame(self.group)
        self.latent = self.frame.pull(self.positions)
        # A height is a person's log density over their latent noise.
        volumes = self.frame.push(self.latent)[1]
        self.heights = self.logliks + self._rest(self.group, self.positions) + volumes

    def _evaluate(self, parameters: Array, frame: Frame, latent: Array) -> dict[str, Array]:
        positions, volumes = frame.push(latent)
        logliks = self.experiment(positions)
        heights = logliks + self._rest(parameters, positions) + volumes
        return dict(zip(_OWN, (latent, positions, logliks, heights), strict=True))

    def _accept(self, log_ratio: Array, proposed: dict[str, Array]) -> Array:
        accepted = log_ratio > -self.rng.standard_exponential(log_ratio.shape)
        for name, values in proposed.items():
            getattr(self, name)[accepted] = values[accepted]
        return accepted

    def move_group_alone(self) -> None:
        group.update(self.model, self.group, self.positions, self.rng)
        self._reframe()

    def move_people(self, scales: Array) -> Array:
        """Renew some of each person's noise. Returns each one's share of accepted moves."""
        latent, hastings = _move(self.latent, scales[:, None], self.rng)
        proposed = self._evaluate(self.group, self.frame, latent)
        return self._accept(proposed["heights"] - self.heights + hastings, proposed).mean(axis=0)

    def move_some(self, few: Experiment, scales: Array, moves: int) -> None:
        """More moves for the people of ``few``."""
        part, chosen = copy.copy(self), few.chosen
        part.experiment, part.frame = few, self.frame.only(chosen)
        part.model = self.model._replace(loadings=self.model.loadings[:, chosen])
        for name in _OWN:
            setattr(part, name, getattr(self, name).take(chosen, axis=1))
        for _ in range(moves):
            part.move_people(scales[chosen])
        for name in _OWN:
            getattr(self, name)[:, chosen] = getattr(part, name)

    def move_together(self, slow: Slow, scale: float) -> float:
        """Move the group parameters, and everyone with them. Returns the share accepted."""
        parameters, hastings = slow.propose(self.group, scale, self.rng)
        frame, tables = self._frame(parameters), self.model.tables
        proposed = self._evaluate(parameters, frame, self.latent)
        prior = group.log_priors(tables, parameters) - group.log_priors(tables, self.group)
        gain = (proposed["heights"] - self.heights).sum(axis=1) + prior.sum(axis=1)
        accepted = self._accept(gain + hastings, proposed | {"group": parameters})
        self.frame.roots[accepted] = frame.roots[accepted]
        self.frame.offsets[accepted] = frame.offsets[accepted]
        return float(accepted.mean())
