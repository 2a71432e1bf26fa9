"""Markov chains: running them until they converge, and DE-MCMC."""

from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats

from choicefit.compiled import Array
from choicefit.samplers.moves import crossover, migrate
from choicefit.samplers.protocols import Draws, Generator, LogDensity, State, Target

# Converged chains have an R-hat near 1 + chains / effective size, so the usual 1.01 asks 400
# effective draws of four chains. With dozens of chains, these two limits together ask for more.
RHAT_LIMIT, LEAST_ESS = 1.05, 2000
_KEPT = 500

# The chance of a migration step during burn-in.
_MIGRATION = 0.1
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

    def draws(self, count: int, rng: Generator) -> Draws:
        """``count`` points spread evenly over the steps and chains."""
        points = rng.permutation(np.concatenate(self._thinned(count)))[:count]
        failure = (
            f"the chains had not converged after {self.steps} steps "
            f"(R-hat {self.rhat:.3f}, effective size {self.ess:.0f})"
        )
        # Thinning to spacing d leaves an autocorrelation of about exp(-2 d / τ).
        ess = count * float(np.tanh(self.ess / count))
        return Draws(points, ess, "" if self.converged else failure)


def chain_count(dimension: int) -> int:
    """Three chains for each parameter, as in Osth et al. (2017), rounded up to an even number."""
    return 2 * max(-(-3 * dimension // 2), 6)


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

    def migrates(self, rng: Generator) -> bool:
        return not self.done and rng.random() < _MIGRATION

    def add(self, mean_density: float) -> None:
        self.steps, self.total = self.steps + 1, self.total + mean_density
        if not self.done and self.steps % _BURN_IN_ROUND == 0:
            before, self.level, self.total = self.level, self.total / _BURN_IN_ROUND, 0.0
            self.done = self.level < before + 0.5 or self.share == 1


def sample(
    f: LogDensity, starts: Array, count: int, rng: Generator, most_steps: int = 60_000
) -> Chains:
    """DE-MCMC (Turner, Sederberg, Brown & Steyvers 2013) from ``starts``, one for each chain.

    It burns in until the density stops rising. Then it runs until there are ``count`` effective
    draws and R-hat is low, or for ``most_steps``. A check leaves out the first tenth of the run,
    and uses the rank-normalised split R-hat and bulk effective size of Vehtari et al. (2021).
    """
    target, state, burn_in = Target(f), State(starts, f(starts)), BurnIn()
    while not burn_in.done:
        if burn_in.migrates(rng):
            state = migrate(rng, state, target)
        state = crossover(rng, state, target)[0]
        burn_in.add(float(state.log_prob.mean()))
    history, wanted = History(max(_KEPT, 2 * count // len(starts))), max(count, LEAST_ESS)
    steps = min(50 * starts.shape[1] + 500, most_steps)
    while True:
        while history.steps < steps:
            state = crossover(rng, state, target)[0]
            history.add(state.points)
        kept = np.array(history.kept)
        by_value = np.ascontiguousarray(kept.T)
        with np.errstate(all="ignore"):
            ess = float(np.nan_to_num(np.min(array_stats.ess(by_value)), nan=1.0))
            if ess >= wanted or steps >= most_steps:
                rhat = float(np.max(array_stats.rhat(by_value)))
                converged = ess >= wanted and rhat < RHAT_LIMIT
                if converged or steps >= most_steps:
                    return Chains(kept, rhat, ess, steps, converged)
        steps = min(int(steps * np.clip(1.1 * wanted / ess, 1.25, 2.5)), most_steps)
