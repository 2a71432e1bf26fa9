"""Hierarchical DE-MCMC in blocks (Turner, Sederberg, Brown & Steyvers 2013): the reference.

Each person is one block, and so is each shared value. In an independent population, so is each
coefficient's centre with its SD, and each effect. A correlated one has too many parameters for
differences between chains, and is drawn from its conditional distribution instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array
from choicefit.hierarchy import runs, starts
from choicefit.hierarchy.population import log_densities, log_priors
from choicefit.hierarchy.target import Chains, Target
from choicefit.hierarchy.tuning import TUNING
from choicefit.inference import modes
from choicefit.inference.budget import Budget
from choicefit.samplers import mcmc
from choicefit.samplers.mcmc import RHAT_LIMIT
from choicefit.samplers.moves import accept, crossed, jittered, migrants

MOST_STEPS = 100_000


@dataclass
class State:
    chains: Chains
    burn_in: mcmc.BurnIn


class Sampler:
    """Runs three chains for each of a person's coefficients. See `runs.Sampler`."""

    def __init__(self, target: Target, state: State, budget: Budget, rng: Generator) -> None:
        (self._likelihood, self._group), self.state, self._rng = target, state, rng
        self._model, self._shared = target.group.model, target.likelihood.hierarchy.shared
        size, first = self._likelihood.dimension, len(self._model.loadings)
        self.limits = runs.Limits(RHAT_LIMIT, 100 * size, MOST_STEPS)
        # Blocks in one array are independent of one another, so they move at once.
        self._blocks: list[Array] = [np.arange(size)[:, None] + [0, first]]
        self._blocks += [np.array([[effect]]) for effect in range(size, first)]
        self._common = np.flatnonzero(self._model.directions[:, self._shared].any(axis=1))

    @staticmethod
    def start(
        target: Target, first: starts.FirstProposals, budget: Budget, rng: Generator
    ) -> State:
        """Chains from around the centre of the priors."""
        likelihood, positions = target.likelihood, []
        shape = mcmc.chain_count(likelihood.dimension), likelihood.dimension
        for posterior in map(likelihood.posterior, range(likelihood.people)):
            scores = modes.random_starts(posterior, shape[0], rng)
            positions.append(likelihood.hierarchy.place(np.resize(scores, shape)))
        return State(starts.chains_at(target, np.stack(positions, axis=1), rng), mcmc.BurnIn())

    @property
    def chains(self) -> Chains:
        return self.state.chains

    @property
    def warmed(self) -> float:
        return self.state.burn_in.share

    def _move_people(self, chains: Chains, steps: Array) -> None:
        """A Metropolis step for each person, with these proposed changes."""
        density, shared = self._group.density(chains.group), self._shared
        if shared.any():  # their tiny deviations follow the population's regression, with noise
            rows = density.normals.precisions[:, shared]
            noise = self._rng.normal(0, TUNING.shared_noise, steps[..., shared].shape)
            gradients = noise @ np.linalg.cholesky(rows[..., shared]).mT - steps * ~shared @ rows.mT
            steps[..., shared] = np.linalg.solve(rows[..., shared], gradients.mT).mT
        logliks = self._likelihood(positions := chains.positions + steps)
        gain = logliks + density(positions) - chains.logliks - density(chains.positions)
        chains.metropolis_by_person(self._likelihood.chosen, positions, logliks, gain, self._rng)

    def _move_shared(self, chains: Chains, values: Array) -> None:
        """A Metropolis step to new means of the shared values, which everyone follows."""
        group, model = chains.group.copy(), self._model
        group[:, self._common] = values
        positions = chains.positions + (model.means(group) - model.means(chains.group))
        proposed = Chains(group, positions, self._likelihood(positions))
        new, old = (
            (x.logliks + self._group.density(x.group)(x.positions)).sum(axis=1)
            + log_priors(model.tables, x.group).sum(axis=1)
            for x in (proposed, chains)
        )
        chains.metropolis(proposed, new - old, self._rng)

    def _log_probs(self, positions: Array, group: Array, blocks: Array) -> Array:
        """The conditional log density (chains, blocks) in an independent population."""
        model = self._model
        means, sds = model.means(group), model.scales(group).copy()
        people = log_densities(positions, means, sds, model.bounds).sum(axis=1)
        priors = log_priors(model.tables, group)[:, blocks].sum(axis=2)
        return priors + (people if blocks.shape[1] == 2 else people.sum(axis=1, keepdims=True))

    def _move_group(self, chains: Chains, blocks: Array, values: Array) -> None:
        """A Metropolis step for each block of group parameters, to these `values`."""
        proposed = chains.group.copy()
        proposed[:, blocks] = values
        new, old = (self._log_probs(chains.positions, x, blocks) for x in (proposed, chains.group))
        accepted = accept(self._rng, new - old)
        chains.group[:, blocks] = np.where(accepted[..., None], values, chains.group[:, blocks])

    def _steps(self, points: Array, moving: Array, others: Array) -> Array:
        """Differential-evolution steps for the `moving` chains, some of them shortened."""
        lots = self._rng.random((moving.size, points.shape[1], 1))
        steps = crossed(points, moving, others, self._rng) - points[moving]
        return np.asarray(steps * 0.01 ** np.maximum(1 - lots / TUNING.short_steps, 0))

    @contextmanager
    def _subset(self, chosen: Array) -> Iterator[Chains]:
        """A copy of the `chosen` chains, which is written back afterwards."""
        yield (chains := Chains(*(x[chosen] for x in self.chains)))
        for whole, part in zip(self.chains, chains, strict=True):
            whole[chosen] = part

    def _cross_over(self) -> None:
        """Move one random half of the chains by differences of the other, and then the reverse."""
        (group, positions, _), rng = self.chains, self._rng
        halves = rng.permutation(len(group)).reshape(2, -1)
        if self._model.correlated:
            self._group.update(group, positions, rng)
        for moving, others in (halves, halves[::-1]):
            with self._subset(moving) as half:
                for blocks in [] if self._model.correlated else self._blocks:
                    values = half.group[:, blocks] + self._steps(group[:, blocks], moving, others)
                    self._move_group(half, blocks, values)
                self._move_people(half, self._steps(positions, moving, others))
                if self._common.size:
                    steps = self._steps(group[:, None, self._common], moving, others)[:, 0]
                    self._move_shared(half, half.group[:, self._common] + steps)

    def step(self) -> None:
        burn_in, rng = self.state.burn_in, self._rng
        if burn_in.migrates(rng):
            circle = migrants(len(self.chains.group), rng)
            with self._subset(circle) as chains:
                moved = jittered(np.roll(chains.positions, 1, axis=0), rng)
                self._move_people(chains, moved - chains.positions)
        self._cross_over()
        burn_in.add(float(self.chains.logliks.sum(axis=1).mean()))

    def adapt(self, run: runs.Run, thorough: bool) -> None:
        """The chains' differences adapt by themselves."""
