"""Hierarchical DE-MCMC in blocks (Turner, Sederberg, Brown & Steyvers 2013): the reference.

Each person is one block, and so is each coefficient's centre with its SD, and each effect.
"""

from collections.abc import Callable

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import demcmc, peaks
from choicefit.inference.chains import RHAT_LIMIT
from choicefit.inference.hierarchy import group, runs
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.moments import Moments

Generator = np.random.Generator

MOST_STEPS = 100_000
# This share of steps is shortened, by up to a hundred times. Otherwise a chain whose SD comes near
# zero refuses every proposal, since the other chains' differences are far too wide for it.
_SHORT = 0.3


class Blocks:
    """Three chains for each of a person's coefficients."""

    def __init__(self, experiment: Experiment, rng: Generator) -> None:
        self._experiment, self._model, self._rng = experiment, experiment.pooling.group, rng
        size, first = experiment.dimension, len(self._model.loadings)
        chains, starts = demcmc.chain_count(size), []
        for posterior in map(experiment.posterior, range(experiment.people)):
            scores = peaks.random_starts(posterior, posterior.exact, chains, rng)
            starts.append(experiment.pooling.place(np.resize(scores, (chains, size))))
        self.positions = np.stack(starts, axis=1)
        self.logliks = experiment(self.positions)
        self.group = group.start(self._model, self.positions, rng)
        # Blocks in one array are independent of one another, so they move at once.
        self._blocks: list[Array] = [np.arange(size)[:, None] + [0, first]]
        self._blocks += [np.array([[effect]]) for effect in range(size, first)]

    def _offer_people(self, chains: Array, positions: Array) -> None:
        logliks, own = self._experiment(positions), self.group[chains]
        new, old = (
            group.of_people(self._model, own, x).sum(2) for x in (positions, self.positions[chains])
        )
        bars = self._rng.standard_exponential(logliks.shape)
        chain, person = np.nonzero(logliks + new > self.logliks[chains] + old - bars)
        self.positions[chains[chain], person] = positions[chain, person]
        self.logliks[chains[chain], person] = logliks[chain, person]

    def _heights(self, chains: Array, parameters: Array, blocks: Array) -> Array:
        people = group.of_people(self._model, parameters, self.positions[chains]).sum(axis=1)
        priors = group.log_priors(self._model.tables, parameters)[:, blocks].sum(axis=2)
        return priors + (people if blocks.shape[1] == 2 else people.sum(axis=1, keepdims=True))

    def _offer_group(self, chains: Array, blocks: Array, values: Array) -> None:
        old, new = self.group[chains], self.group[chains]
        new[:, blocks] = values
        bars = self._heights(chains, old, blocks) - self._rng.standard_exponential(values.shape[:2])
        accepted = self._heights(chains, new, blocks) > bars
        old[:, blocks] = np.where(accepted[..., None], values, old[:, blocks])
        self.group[chains] = old

    def _crossed(self, points: Array, moving: Array, others: Array) -> Array:
        own, lots = points[moving], self._rng.random((moving.size, points.shape[1], 1))
        steps = demcmc.crossed(points, moving, others, self._rng) - own
        return np.asarray(own + steps * 0.01 ** np.maximum(1 - lots / _SHORT, 0))

    def cross_over(self) -> tuple[Array, Array]:
        halves = self._rng.permutation(len(self.group)).reshape(2, -1)
        for moving, others in (halves, halves[::-1]):
            for blocks in self._blocks:
                values = self._crossed(self.group[:, blocks], moving, others)
                self._offer_group(moving, blocks, values)
            self._offer_people(moving, self._crossed(self.positions, moving, others))
        return self.group, self.positions

    def migrate(self) -> None:
        chains = demcmc.circle(len(self.group), self._rng)
        self._offer_people(chains, demcmc.jittered(self.positions[np.roll(chains, 1)], self._rng))


def sample(
    experiment: Experiment, moments: Moments, count: int, rng: Generator, tick: Callable[[], object]
) -> runs.Run:
    """Burn in until the likelihood stops rising, then run until the chains converge."""
    chains = Blocks(experiment, rng)

    def step() -> tuple[Array, Array]:
        tick()
        return chains.cross_over()

    def early_step(migrate: bool) -> float:
        if migrate:
            chains.migrate()
        step()
        return float(chains.logliks.sum(axis=1).mean())

    demcmc.burn_in(early_step, rng)
    limits = runs.Limits(RHAT_LIMIT, 100 * experiment.dimension, MOST_STEPS)
    return runs.run(step, moments, count, limits)
