"""Differential evolution MCMC (ter Braak 2006; Turner, Sederberg, Brown & Steyvers 2013)."""

from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.chains import Chains, run_chains
from choicefit.inference.posterior import LogDensity

# Half the range of the uniform noise on each proposal, and the chance of a migration step.
_NOISE, _MIGRATION = 0.001, 0.1
_BURN_IN_ROUND, _MOST_BURN_IN_ROUNDS = 200, 25


def chain_count(dimension: int) -> int:
    """Three chains for each parameter, as in Osth et al. (2017), rounded up to an even number."""
    return 2 * max(-(-3 * dimension // 2), 6)


def jittered(points: Array, rng: np.random.Generator) -> Array:
    return points + rng.uniform(-_NOISE, _NOISE, points.shape)


def crossed(points: Array, moving: Array, others: Array, rng: np.random.Generator) -> Array:
    """Proposals for the ``moving`` chains of ``points`` (chains, blocks, dimension).

    Each block of each chain draws its own pair. Pairs that depend on one another widen the result.
    """
    blocks, gamma = np.arange(points.shape[1]), 2.38 / np.sqrt(2 * points.shape[2])
    first, gap = rng.integers([[[0]], [[1]]], others.size, (2, moving.size, blocks.size))
    differences = points[others[first], blocks] - points[others[first - gap], blocks]
    return jittered(points[moving] + gamma * differences, rng)


def circle(chains: int, rng: np.random.Generator) -> Array:
    """The chains that take part in a migration."""
    return rng.permutation(chains)[: rng.integers(2, 11)]


class Ensemble:
    """Chains that propose moves to one another."""

    def __init__(self, f: LogDensity, points: Array, rng: np.random.Generator) -> None:
        self.f, self.points, self.heights, self.rng = f, points.copy(), f(points), rng

    def offer(self, chains: Array, proposals: Array, log_hastings: Array | float = 0.0) -> float:
        """A Metropolis-Hastings step for these chains. Returns the share accepted."""
        heights = self.f(proposals)
        bar = self.heights[chains] - self.rng.standard_exponential(chains.size)
        accepted = heights + log_hastings > bar
        self.points[chains[accepted]] = proposals[accepted]
        self.heights[chains[accepted]] = heights[accepted]
        return float(accepted.mean())

    def cross_over(self) -> Array:
        """Move each chain along the difference of two others.

        A random half moves at once, using only the other half. That keeps detailed balance, and
        lets the density be evaluated in batches.
        """
        halves = self.rng.permutation(len(self.points)).reshape(2, -1)
        for moving, others in (halves, halves[::-1]):
            self.offer(moving, crossed(self.points[:, None], moving, others, self.rng)[:, 0])
        return self.points

    def migrate(self) -> None:
        """Offer each of a random circle of chains its neighbour's place, to free stuck chains.

        This does not keep the target distribution, so it is for burn-in only.
        """
        chains = circle(len(self.points), self.rng)
        self.offer(chains, jittered(self.points[np.roll(chains, 1)], self.rng))


@dataclass
class BurnIn:
    """It lasts until the chains' mean density is level from one round of steps to the next."""

    steps: int = 0
    total: float = 0.0
    level: float = -np.inf
    done: bool = False

    @property
    def share(self) -> float:
        """How much of it is over, at least."""
        return 1.0 if self.done else self.steps / (_BURN_IN_ROUND * _MOST_BURN_IN_ROUNDS)

    def migrates(self, rng: np.random.Generator) -> bool:
        return not self.done and rng.random() < _MIGRATION

    def add(self, mean_density: float) -> None:
        self.steps, self.total = self.steps + 1, self.total + mean_density
        if not self.done and self.steps % _BURN_IN_ROUND == 0:
            before, self.level, self.total = self.level, self.total / _BURN_IN_ROUND, 0.0
            self.done = self.level < before + 0.5 or self.share == 1


def sample(
    f: LogDensity, starts: Array, count: int, rng: np.random.Generator, most_steps: int = 60_000
) -> Chains:
    """Burn in until the density stops rising, then run until ``count`` draws have converged."""
    ensemble, burn_in = Ensemble(f, starts, rng), BurnIn()
    while not burn_in.done:
        if burn_in.migrates(rng):
            ensemble.migrate()
        ensemble.cross_over()
        burn_in.add(float(ensemble.heights.mean()))
    return run_chains(ensemble.cross_over, count, 50 * starts.shape[1] + 500, most_steps)
