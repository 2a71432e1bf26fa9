"""Sampling a posterior whose likelihood is costly, and which lies along thin, curved ridges.

Most of such a posterior can be far from its mode, where the ridge is lower but wider, and a sampler
that grows outward from the mode looks converged long before it gets there. So this one works inward
from the prior, which must be standard normal. Each round draws from a tempered posterior under an
``Emulator``, evaluates the likelihood there, and trains the emulator further. In the end those
draws serve for importance sampling, so the emulator's errors cost time and not accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers import smc
from choicefit.samplers.emulator import Emulator, Evaluations
from choicefit.samplers.hamiltonian import Hamiltonian
from choicefit.samplers.protocols import Draws, Generator, State, Target
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import (
    PARETO_LIMIT,
    clustered_size,
    largest_power,
    normalised,
    pareto_shape,
    resample,
)


class Costly(NamedTuple):
    """A likelihood, in the form that an emulator learns from."""

    evaluate: Callable[[Array], Evaluations]
    counts: Array
    """The observations in each group."""
    allows: Callable[[Array], Array]
    """Whether each point keeps to the constraints, which is cheap to say."""


class _Chains(NamedTuple):
    state: State
    move: Hamiltonian
    ancestors: Array
    """Chains with the same ancestor may have been together since the modes came apart."""


def _prior_draws(allows: Callable[[Array], Array], start: Array, rng: Generator) -> Array:
    """Crank-Nicolson steps from ``start``, since fresh draws may seldom keep to the constraints."""
    points = np.tile(start, (TUNING.chains(start.size) // 2, 1))
    for _ in range(TUNING.prior_moves):
        step = np.exp(rng.uniform(-3, 1.5, (len(points), 1))).clip(max=1)
        moved = np.sqrt(1 - step**2) * points + step * rng.standard_normal(points.shape)
        points = np.where(allows(moved)[:, None], moved, points)
    return points


@dataclass
class Emulated:
    """The prior times the emulated likelihood to a ``power``, and what it has been learnt from."""

    likelihood: Costly
    prior_draws: Array
    known: list[Evaluations]
    emulator: Emulator
    power: float

    def learn(self, new: Evaluations, steps: int, rng: Generator) -> None:
        """Train the emulator further, with a ``new`` batch of evaluations."""
        self.known.append(new)
        counts = self.likelihood.counts
        self.emulator = self.emulator.fit(self.known, counts, self.power, steps, rng)

    def _log_prob(self, power: float, points: Array) -> Array:
        log_prob = power * self.emulator(points) - 0.5 * np.vecdot(points, points)
        return np.where(self.likelihood.allows(points), log_prob, -np.inf)

    def _gradient(self, power: float, points: Array) -> Array:
        return np.asarray(power * self.emulator.gradient(points) - points)

    def _moved(self, chains: _Chains, power: float, count: int, rng: Generator) -> _Chains:
        state, move, ancestors = chains
        for _ in range(count):
            state, share = move(rng, state, Target(partial(self._log_prob, power)))
            factor = np.exp(1.5 * (share - TUNING.hamiltonian_acceptance))
            move = replace(move, step_size=float(factor * move.step_size))
        return _Chains(state, move, ancestors)

    def annealed(self, count: int, rng: Generator) -> _Chains:
        """Sequential Monte Carlo from the prior, so that no earlier error can have lost a mode."""
        points, power, step_size = self.prior_draws, 0.0, 0.5
        ancestors = np.arange(len(points))
        for stages_left in reversed(range(TUNING.stages)):
            logliks, rest = self.emulator(points), self.power - power
            if power < TUNING.connected_power:
                ancestors = np.arange(len(points))
            kept = TUNING.kept_share * len(points) * (stages_left > 0)
            rise = largest_power(logliks, kept, rest)
            power = self.power if rise == rest else power + rise
            size = count if power > TUNING.connected_power else len(self.prior_draws)
            chosen = resample(normalised(rise * logliks), size, rng)
            points, gradient = points[chosen], partial(self._gradient, power)
            move = Hamiltonian.fit(gradient, points, step_size, TUNING.leapfrog_steps)
            chains = _Chains(State(points, self._log_prob(power, points)), move, ancestors[chosen])
            chains = self._moved(chains, power, 1 + (power > TUNING.connected_power), rng)
            (points, _), step_size, ancestors = (
                chains.state,
                chains.move.step_size,
                chains.ancestors,
            )
            if rise == rest:
                break
        return chains

    def advanced(self, chains: _Chains, rng: Generator) -> _Chains:
        """The chains after enough long trajectories for a further draw."""
        points, step_size = chains.state.points, chains.move.step_size
        move = Hamiltonian.fit(chains.move.gradient, points, step_size, 2 * TUNING.leapfrog_steps)
        return self._moved(chains._replace(move=move), self.power, TUNING.trajectories, rng)


def explored(likelihood: Costly, start: Array, top: float, rng: Generator) -> Emulated:
    """Raise the power whenever the emulator is good enough, and stop at ``top``."""
    size, draws = start.size, _prior_draws(likelihood.allows, start, rng)
    new = likelihood.evaluate(draws)
    emulator = Emulator.untrained(size, rng)
    power = largest_power(new.finite(likelihood.counts).logliks, 0.3 * len(draws), top)
    emulated = Emulated(likelihood, draws, [], emulator, power)
    emulated.learn(new, TUNING.early_steps, rng)
    error = 0.0
    for _ in range(TUNING.stages):
        if error < TUNING.emulator_error:
            if emulated.power == top:
                break
            power = TUNING.power_growth * emulated.power
            emulated.power = top if power > 0.8 * top else power
        late = emulated.power >= TUNING.exploring_power
        points = emulated.annealed(len(draws) * (1 + late), rng).state.points
        new = likelihood.evaluate(points).finite(likelihood.counts)
        errors = emulated.power * (new.logliks - emulated.emulator(points))
        error = np.subtract(*np.quantile(errors, [0.84, 0.16])) / 2
        emulated.learn(new, TUNING.late_steps if late else TUNING.early_steps, rng)
    return emulated


def _importance(
    emulated: Emulated, wanted: int, affordable: float, rng: Generator
) -> tuple[Evaluations, Array, float]:
    """Weighted draws, until there are enough or the missing ones would be too many.

    Returns:
        Their evaluations, their log weights, and their effective size, or 0 if they fall short.
    """
    size = TUNING.chains(emulated.prior_draws.shape[1])
    chains, parts = emulated.annealed(size, rng), []
    while True:
        chains = emulated.advanced(chains, rng)
        new = emulated.likelihood.evaluate(points := chains.state.points)
        parts.append(
            (new, new.logliks - emulated.power * emulated.emulator(points), chains.ancestors)
        )
        evaluations, *rest = zip(*parts, strict=True)
        known, (log_weights, ancestors) = Evaluations.joined(evaluations), map(np.concatenate, rest)
        shortfall = smc.shortfall(log_weights, wanted)
        ess = clustered_size(known.points, log_weights, ancestors)
        if shortfall <= 0:
            if ess >= TUNING.effective_share * wanted:
                return known, log_weights, ess * (pareto_shape(log_weights) <= PARETO_LIMIT)
            # The chains mix slowly between arms, whose masses only further annealing can settle.
            chains = emulated.annealed(size, rng)
            chains.ancestors[:] += ancestors.max() + 1
        if log_weights.size * shortfall > affordable or log_weights.size > 3 * affordable:
            return known, log_weights, 0.0


def _by_metropolis(
    likelihood: Costly, points: Array, log_weights: Array, count: int, rng: Generator
) -> Draws:
    """Resample, and move on the likelihood itself until the particles converge."""

    def log_prob(points: Array) -> Array:
        result, allowed = np.full(len(points), -np.inf), likelihood.allows(points)
        result[allowed] = likelihood.evaluate(points[allowed]).logliks
        return np.asarray(result - 0.5 * np.vecdot(points, points))

    if not np.isfinite(log_weights).any():
        return Draws(points[:0], 0.0, "no proposal had a positive density")
    size = max(count, TUNING.batch(points.shape[1]))
    proposal = TriangularMap.matching(points, np.ones(len(points)))
    points = smc.Weighted(points, log_weights).resampled(size, rng).points
    particles = smc.Particles(State(points, log_prob(points)), proposal)
    draws = smc.converge(particles, Target(log_prob), rng)
    return draws.first(count).noting("reached by Metropolis steps")


def sample(
    likelihood: Costly,
    start: Array,
    count: int,
    rng: Generator,
    budgets: tuple[float, ...] = TUNING.emulator_budgets,
) -> Draws:
    """``count`` draws from the posterior.

    Args:
        likelihood: The prior is standard normal.
        start: Any point that keeps to the constraints.
        count: How many draws to return.
        rng: The source of random numbers.
        budgets: Each try at importance sampling gives up once the proposals still missing are this
            many times the draws. The emulator then learns from those that it made.
    """
    emulated = explored(likelihood, start, TUNING.exploring_power, rng)
    wanted = max(count, TUNING.emulated_draws)
    emulated.power = TUNING.proposal_power
    for budget in budgets:
        new, log_weights, ess = _importance(emulated, wanted, budget * wanted, rng)
        if ess:
            draws = smc.Weighted(new.points, log_weights).resampled(count, rng)
            return replace(draws, ess=min(draws.ess, ess))
        emulated.learn(new, TUNING.late_steps, rng)
    return _by_metropolis(likelihood, new.points, log_weights, count, rng)
