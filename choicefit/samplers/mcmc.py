"""Markov chains: running them until they converge, and DE-MCMC."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats

from choicefit.compiled import Array
from choicefit.inference.posterior import LogDensity
from choicefit.samplers.importance import Draws

# Converged chains have an R-hat near 1 + chains / effective size, so the usual 1.01 asks 400
# effective draws of four chains. With dozens of chains, these two limits together ask for more.
RHAT_LIMIT, LEAST_ESS = 1.05, 2000
_KEPT = 500

# Half the range of the uniform noise on each proposal, and the chance of a migration step.
_NOISE, _MIGRATION = 0.001, 0.1
_BURN_IN_ROUND, _MOST_BURN_IN_ROUNDS = 200, 25


@dataclass
class History:
    """The points of each step, thinned to stay between ``rows`` and twice as many."""

    rows: int
    steps: int = 0
    thin: int = 1
    points: list[Array] = field(default_factory=list)

    def add(self, points: Array) -> None:
        self.steps += 1
        if self.steps % self.thin == 0:
            self.points.append(points.copy())
        if len(self.points) >= 2 * self.rows:
            self.points, self.thin = self.points[1::2], 2 * self.thin

    @property
    def kept(self) -> list[Array]:
        """Those of the last nine tenths."""
        return self.points[len(self.points) // 10 :]


@dataclass(frozen=True)
class Chains:
    """The kept part of a run, (steps, chains, dimension), with its worst diagnostics."""

    history: Array
    rhat: float
    ess: float
    steps: int
    converged: bool

    def _thinned(self, count: int) -> Array:
        """The fewest evenly spaced steps that hold ``count`` points."""
        steps, chains, _ = self.history.shape
        return self.history[np.linspace(0, steps - 1, -(-count // chains)).round().astype(int)]

    def by_chain(self, count: int) -> Array:
        """``count`` points in the order of their steps, one chain after another."""
        points = np.concatenate(self._thinned(count).swapaxes(0, 1))
        return points[np.arange(count) * len(points) // count]

    def draws(self, count: int, rng: np.random.Generator) -> Draws:
        """``count`` points spread evenly over the steps and chains."""
        points = rng.permutation(np.concatenate(self._thinned(count)))[:count]
        trouble = (
            f"the chains had not converged after {self.steps} steps "
            f"(R-hat {self.rhat:.3f}, effective size {self.ess:.0f})"
        )
        # Thinning to spacing d leaves an autocorrelation of about exp(-2 d / τ).
        ess = count * float(np.tanh(self.ess / count))
        return Draws(points, ess, "" if self.converged else trouble)


def run_chains(step: Callable[[], Array], count: int, first: int, most: int) -> Chains:
    """Call ``step`` until there are ``count`` effective draws and R-hat is low, or ``most`` times.

    ``step`` advances every chain and returns their points. The first check comes after ``first``
    steps. A check leaves out the first tenth of the run, and uses the rank-normalised split R-hat
    and bulk effective size of Vehtari et al. (2021).
    """
    history = History(max(_KEPT, 2 * count // len(step())))
    steps, wanted = min(first, most), max(count, LEAST_ESS)
    while True:
        while history.steps < steps:
            history.add(step())
        kept = np.array(history.kept)
        by_value = np.ascontiguousarray(kept.T)
        with np.errstate(all="ignore"):
            ess = float(np.nan_to_num(np.min(array_stats.ess(by_value)), nan=1.0))
            if ess >= wanted or steps >= most:
                rhat = float(np.max(array_stats.rhat(by_value)))
                converged = ess >= wanted and rhat < RHAT_LIMIT
                if converged or steps >= most:
                    return Chains(kept, rhat, ess, steps, converged)
        steps = min(int(steps * np.clip(1.1 * wanted / ess, 1.25, 2.5)), most)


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
