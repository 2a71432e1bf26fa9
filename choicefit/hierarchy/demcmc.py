"""Hierarchical DE-MCMC in blocks (Turner, Sederberg, Brown & Steyvers 2013): the reference.

Each person is one block, and so is each shared value. In an independent population, so is each
coefficient's centre with its SD, and each effect. A correlated one has too many parameters for
differences between chains, and is drawn from its conditional distribution instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array
from choicefit.hierarchy import population, runs, starts
from choicefit.hierarchy.moves import Chains, Target, metropolis
from choicefit.hierarchy.population import log_priors
from choicefit.inference import modes
from choicefit.inference.budget import Budget
from choicefit.samplers import mcmc
from choicefit.samplers.mcmc import RHAT_LIMIT
from choicefit.samplers.moves import circle, crossed, jittered

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator

MOST_STEPS = 100_000
# This share of steps is shortened, by up to a hundred times. Otherwise a chain whose SD comes near
# zero refuses every proposal, since the other chains' differences are far too wide for it.
_SHORT = 0.3
_SHARED_NOISE = 0.5


@dataclass
class State:
    chains: Chains
    burn_in: mcmc.BurnIn


class Sampler:
    """Three chains for each of a person's coefficients."""

    def __init__(self, target: Target, state: State, budget: Budget, rng: Generator) -> None:
        (self._experiment, self._group), self.state, self._rng = target, state, rng
        self._model, self._shared = target.group.model, target.experiment.pooling.shared
        size, first = self._experiment.dimension, len(self._model.loadings)
        self.limits = runs.Limits(RHAT_LIMIT, 100 * size, MOST_STEPS)
        # Blocks in one array are independent of one another, so they move at once.
        self._blocks: list[Array] = [np.arange(size)[:, None] + [0, first]]
        self._blocks += [np.array([[effect]]) for effect in range(size, first)]
        self._common = np.flatnonzero(self._model.directions[:, self._shared].any(axis=1))

    @staticmethod
    def start(target: Target, trained: "Trained | None", budget: Budget, rng: Generator) -> State:
        """Chains from around the centre of the priors."""
        experiment, positions = target.experiment, []
        shape = mcmc.chain_count(experiment.dimension), experiment.dimension
        for posterior in map(experiment.posterior, range(experiment.people)):
            scores = modes.random_starts(posterior, shape[0], rng)
            positions.append(experiment.pooling.place(np.resize(scores, shape)))
        return State(starts.chains_at(target, np.stack(positions, axis=1), rng), mcmc.BurnIn())

    @property
    def chains(self) -> Chains:
        return self.state.chains

    @property
    def warmed(self) -> float:
        return self.state.burn_in.share

    def _offer_people(self, own: Chains, steps: Array) -> None:
        density, shared = self._group.density(own.group), self._shared
        if shared.any():  # their tiny deviations follow the population's regression, with noise
            rows = density.normals.precisions[:, shared]
            noise = self._rng.normal(0, _SHARED_NOISE, steps[..., shared].shape)
            pulls = noise @ np.linalg.cholesky(rows[..., shared]).mT - steps * ~shared @ rows.mT
            steps[..., shared] = np.linalg.solve(rows[..., shared], pulls.mT).mT
        logliks = self._experiment(positions := own.positions + steps)
        gain = logliks + density(positions) - own.logliks - density(own.positions)
        own.accept_each(self._experiment.chosen, positions, logliks, gain, self._rng)

    def _offer_shared(self, own: Chains, values: Array) -> None:
        """New means of the shared values, which everyone follows."""
        group, model = own.group.copy(), self._model
        group[:, self._common] = values
        positions = own.positions + (model.means(group) - model.means(own.group))
        proposed = Chains(group, positions, self._experiment(positions))
        new, old = (
            (x.logliks + self._group.density(x.group)(x.positions)).sum(axis=1)
            + log_priors(model.tables, x.group).sum(axis=1)
            for x in (proposed, own)
        )
        own.accept(proposed, new - old, self._rng)

    def _log_probs(self, positions: Array, group: Array, blocks: Array) -> Array:
        model = self._model
        people = population.log_densities(
            positions, model.means(group), model.scales(group).copy(), model.bounds
        ).sum(axis=1)
        priors = log_priors(model.tables, group)[:, blocks].sum(axis=2)
        return priors + (people if blocks.shape[1] == 2 else people.sum(axis=1, keepdims=True))

    def _offer_group(self, own: Chains, blocks: Array, values: Array) -> None:
        proposed = own.group.copy()
        proposed[:, blocks] = values
        new, old = (self._log_probs(own.positions, x, blocks) for x in (proposed, own.group))
        accepted = metropolis(new - old, self._rng)
        own.group[:, blocks] = np.where(accepted[..., None], values, own.group[:, blocks])

    def _steps(self, points: Array, moving: Array, others: Array) -> Array:
        own, lots = points[moving], self._rng.random((moving.size, points.shape[1], 1))
        steps = crossed(points, moving, others, self._rng) - own
        return np.asarray(steps * 0.01 ** np.maximum(1 - lots / _SHORT, 0))

    @contextmanager
    def _some(self, chosen: Array) -> Iterator[Chains]:
        yield (own := Chains(*(x[chosen] for x in self.chains)))
        for whole, part in zip(self.chains, own, strict=True):
            whole[chosen] = part

    def _cross_over(self) -> None:
        (group, positions, _), rng = self.chains, self._rng
        halves = rng.permutation(len(group)).reshape(2, -1)
        if self._model.correlated:
            self._group.update(group, positions, rng)
        for moving, others in (halves, halves[::-1]):
            with self._some(moving) as own:
                for blocks in [] if self._model.correlated else self._blocks:
                    values = own.group[:, blocks] + self._steps(group[:, blocks], moving, others)
                    self._offer_group(own, blocks, values)
                self._offer_people(own, self._steps(positions, moving, others))
                if self._common.size:
                    steps = self._steps(group[:, None, self._common], moving, others)[:, 0]
                    self._offer_shared(own, own.group[:, self._common] + steps)

    def step(self) -> None:
        burn_in, rng = self.state.burn_in, self._rng
        if burn_in.migrates(rng):
            circle = circle(len(self.chains.group), rng)
            with self._some(circle) as own:
                moved = jittered(np.roll(own.positions, 1, axis=0), rng)
                self._offer_people(own, moved - own.positions)
        self._cross_over()
        burn_in.add(float(self.chains.logliks.sum(axis=1).mean()))

    def adapt(self, run: runs.Run, thorough: bool) -> None:
        """The chains' differences adapt by themselves."""
