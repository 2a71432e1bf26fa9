"""Differential evolution MCMC (ter Braak 2006; Turner, Sederberg, Brown & Steyvers 2013)."""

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


class Population:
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

    def _try(self, chains: Array, proposals: Array) -> None:
        self.offer(chains, proposals + self.rng.uniform(-_NOISE, _NOISE, proposals.shape))

    def cross_over(self) -> Array:
        """Move each chain along the difference of two others.

        A random half moves at once, using only the other half. That keeps detailed balance, and
        lets the density be evaluated in batches.
        """
        count, dimension = self.points.shape
        gamma, halves = 2.38 / np.sqrt(2 * dimension), self.rng.permutation(count).reshape(2, -1)
        for moving, others in (halves, halves[::-1]):
            # Each chain draws its own pair. Pairs that depend on one another widen the result.
            first, gap = self.rng.integers([[0], [1]], others.size, (2, moving.size))
            differences = self.points[others[first]] - self.points[others[first - gap]]
            self._try(moving, self.points[moving] + gamma * differences)
        return self.points

    def migrate(self) -> None:
        """Offer each of a random circle of chains its neighbour's place, to free stuck chains.

        This does not keep the target distribution, so it is for burn-in only.
        """
        circle = self.rng.permutation(len(self.points))[: self.rng.integers(2, 11)]
        self._try(circle, self.points[np.roll(circle, 1)])


def sample(
    f: LogDensity, starts: Array, count: int, rng: np.random.Generator, most_steps: int = 60_000
) -> Chains:
    """Burn in until the density stops rising, then run until ``count`` draws have converged."""
    population, level = Population(f, starts, rng), -np.inf
    for _ in range(_MOST_BURN_IN_ROUNDS):
        before, level = level, 0.0
        for _ in range(_BURN_IN_ROUND):
            if rng.random() < _MIGRATION:
                population.migrate()
            population.cross_over()
            level += population.heights.mean() / _BURN_IN_ROUND
        if level < before + 0.5:
            break
    return run_chains(population.cross_over, count, 50 * starts.shape[1] + 500, most_steps)
