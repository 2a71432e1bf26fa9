"""Adaptive sequential Monte Carlo from a proposal to a target (Del Moral, Doucet & Jasra 2006).

If the weights are even enough to reach the target in one step, this is importance sampling. So
``sample`` first tries that, fitting the proposal again after each try, and only then tempers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers.moves import CrankNicolson, accept, crossover
from choicefit.samplers.protocols import Draws, Generator, LogDensity, Proposal, State, Target
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import (
    PARETO_LIMIT,
    distinct_draws,
    effective_size,
    largest_power,
    normalised,
    pareto_shape,
    resample,
)


class Weighted(NamedTuple):
    """Draws from a proposal, with the log of a target's density over the proposal's."""

    points: Array
    log_weights: Array

    def resampled(self, count: int, rng: Generator) -> Draws:
        chosen = resample(normalised(self.log_weights), count, rng)
        ess = count**2 / (np.bincount(chosen) ** 2).sum()
        return Draws(self.points[chosen], min(ess, effective_size(self.log_weights)))


def weigh(f: LogDensity, proposal: Proposal, count: int, rng: Generator) -> Weighted:
    points, log_q = proposal.sample(count, rng)
    return Weighted(points, f(points) - log_q)


def adapt(f: LogDensity, proposal: Proposal, rng: Generator) -> tuple[Proposal, Weighted]:
    """Fit ``proposal`` to weighted draws while that helps. Also returns the last of those draws."""
    size, before = TUNING.batch(proposal.dimension), 0.0
    for _ in TUNING.budgets:
        weighted = weigh(f, proposal, size, rng)
        proposal, share = proposal.fit(*weighted, rng), effective_size(weighted.log_weights) / size
        if share > TUNING.efficient or TUNING.efficient / 3 < share < 1.3 * before:
            break
        before = share
    return proposal, weighted


def shortfall(log_weights: Array, wanted: int) -> float:
    """By what share the proposals must grow to give so many nearly distinct draws."""
    weights = normalised(log_weights)
    return wanted / distinct_draws(weights, TUNING.repeats) - 1 if weights.any() else np.inf


def _rejection_bar(log_weights: Array) -> float:
    """The log weight above which lies a tenth of the mass."""
    ordered = np.sort(log_weights)
    return float(ordered[np.searchsorted(np.cumsum(normalised(ordered)), 0.9)])


def importance(
    target: Target, proposal: Proposal, count: int, budget: float, rng: Generator
) -> tuple[Weighted, bool]:
    """Weighted draws, and whether they can give ``count`` nearly independent ones.

    The target's surrogate turns away many light proposals before the target sees them, and the
    survivors' weights allow for that (rejection control: Liu, Chen & Wong 1998).

    Args:
        budget: It gives up once the draws still missing would need this many times its first batch.
            It then returns the surrogate's weights if the target has seen too few points for a fit.
    """
    wanted, proposed, rough = max(count, TUNING.fewest_draws), 0, None
    size, batches = max(TUNING.batch(proposal.dimension), wanted), []
    affordable = budget * size
    while True:
        (points, log_q), proposed = proposal.sample(size, rng), proposed + size
        if target.surrogate:
            promise = target.surrogate(points) - log_q
            if rough is None:
                rough = Weighted(points, promise)
                if proposed * shortfall(promise, wanted) > affordable:
                    return rough, False
                bar, affordable = _rejection_bar(promise), TUNING.surrogate_saving * affordable
            log_chance = np.clip(promise - bar, np.log(TUNING.least_chance), 0.0)
            passed = accept(rng, log_chance)
            points, log_q = points[passed], (log_q + log_chance)[passed]
        batches.append((points, target.log_prob(points) - log_q))
        weighted = Weighted(*map(np.concatenate, zip(*batches, strict=True)))
        if (lacking := shortfall(weighted.log_weights, wanted)) <= 0:
            return weighted, pareto_shape(weighted.log_weights) <= PARETO_LIMIT
        if proposed * lacking > affordable or proposed > 2 * affordable + wanted:
            return rough if rough and len(rough.points) > len(weighted.points) else weighted, False
        size = int(proposed * min(1.03 * lacking + 0.03, 1.5)) + 200


class _Change(NamedTuple):
    """How particles compare with their start, in each value and in its distance from the mean."""

    correlation: float
    """The highest correlation."""
    drift: float
    """The largest change of a mean, in standard errors."""

    @classmethod
    def between(cls, start: Array, now: Array) -> "_Change":
        centre = now.mean(axis=0)
        a, b = (np.vstack([x, np.abs(x)]) for x in ((start - centre).T, (now - centre).T))
        drift = np.sqrt(len(now)) * np.abs((b - a).mean(axis=1)) / ((b - a).std(axis=1) + 1e-100)
        a, b = (x - x.mean(axis=1, keepdims=True) for x in (a, b))
        # Particles that all sit on one point have not mixed.
        correlation = (np.vecdot(a, b) + 1e-12) / (
            np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)) + 1e-12
        )
        return cls(float(correlation.max()), float(drift.max()))


class Particles(NamedTuple):
    """Equally weighted points, with the proposal and step size that shape their moves."""

    state: State
    proposal: Proposal
    scale: float = 1.0


def _mix(
    particles: Particles, target: Target, most: int, limit: float, rng: Generator
) -> tuple[Particles, _Change]:
    """Move ``most`` times, or until the correlation with the start is under ``limit``."""
    state, proposal, scale = particles
    for step in range(1, most + 1):
        state, share = CrankNicolson(proposal, scale)(rng, state, target)
        scale = min(scale * np.exp(2 * (share - TUNING.acceptance)), CrankNicolson.LARGEST)
        if step % TUNING.moves_per_crossover == 0:
            state = crossover(rng, state, target)[0]
        if (change := _Change.between(particles.state.points, state.points)).correlation < limit:
            break
    return Particles(state, proposal, scale), change


def anneal(
    f: LogDensity, base: Proposal, weighted: Weighted, size: int, rng: Generator
) -> Particles:
    """Carry ``size`` particles through base^(1 - β) f^β, from ``weighted`` draws of ``base``.

    β rises as far at a time as the weights allow, and at the last of the stages it goes to 1.
    """

    def bridge(points: Array) -> Array:
        return beta * f(points) + ((1 - beta) * base.log_prob(points) if beta < 1 else 0.0)

    (points, log_ratio), log_q = weighted, base.log_prob(weighted.points)
    beta, proposal, scale = 0.0, base, 1.0
    for stages_left in reversed(range(TUNING.stages)):
        kept = TUNING.kept_share * min(np.isfinite(log_ratio).sum(), size) * (stages_left > 0)
        rise = largest_power(log_ratio, kept, 1 - beta)
        beta = 1.0 if rise == 1 - beta else beta + rise
        proposal = proposal.fit(points, rise * log_ratio, rng)
        chosen = resample(normalised(rise * log_ratio), size, rng)
        particles = Particles(
            State(points[chosen], (log_q + beta * log_ratio)[chosen]), proposal, scale
        )
        particles = _mix(particles, Target(bridge), TUNING.moves, TUNING.rough_correlation, rng)[0]
        if beta == 1:
            break
        (points, log_prob), _, scale = particles
        log_q = base.log_prob(points)
        log_ratio = (log_prob - log_q) / beta
    return particles


def converge(particles: Particles, target: Target, rng: Generator) -> Draws:
    """Move in ever longer stages, until the particles forget one's start and have stopped drifting.

    Particles that lack a far tail can forget their start long before they fill it. So the proposal
    is fitted to them again before each stage, and several stages in a row must show no drift.
    """
    length, steps, steady, size = TUNING.moves, 0, 0, len(particles.state.points)
    while steps < TUNING.most_moves:
        proposal = particles.proposal.fit(particles.state.points, np.zeros(size), rng)
        particles = particles._replace(proposal=proposal)
        limit = TUNING.correlation if length < TUNING.long_stage else 2 * TUNING.correlation
        particles, (correlation, drift) = _mix(particles, target, length, limit, rng)
        steps, steady = steps + length, (steady + 1) * (drift < TUNING.drift)
        if correlation >= limit:
            length = int(1.5 * length)
        elif steady >= TUNING.steady_stages:
            return Draws(particles.state.points, size)
    failure = f"the particles had not converged (correlation with their start {correlation:.2f})"
    return Draws(particles.state.points, size * (1 - correlation) / (1 + correlation), failure)


def reweighted(draws: Draws, log_weights: Array, target: Target, rng: Generator) -> Draws:
    """Draws from a nearby ``target``: resampled by their weights, and then moved apart again."""
    chosen = resample(weights := normalised(log_weights), len(draws.points), rng)
    points, proposal = draws.points[chosen], TriangularMap.matching(draws.points, weights)
    particles = Particles(State(points, target.log_prob(points)), proposal)
    particles, change = _mix(particles, target, TUNING.moves, TUNING.rough_correlation, rng)
    # Moves win back some of what uneven weights lost.
    loss = change.correlation**2 * (len(points) / effective_size(log_weights) - 1)
    return replace(draws, points=particles.state.points, ess=draws.ess / (1 + loss))


def sample(
    target: Target,
    proposal: Proposal,
    count: int,
    rng: Generator,
    budgets: tuple[float, ...] = TUNING.budgets,
) -> Draws:
    """``count`` nearly independent draws from ``target``, starting from ``proposal``.

    Args:
        budgets: The budget of each try at ``importance``, after the last of which it tempers.
    """
    for attempt, budget in enumerate(budgets, 1):
        weighted, enough = importance(target, proposal, count, budget, rng)
        if enough:
            return weighted.resampled(count, rng)
        if attempt < len(budgets):
            proposal = proposal.fit(*weighted, rng)
    if target.surrogate:  # tempering needs the plain weights
        weighted = weigh(target.log_prob, proposal, TUNING.batch(proposal.dimension), rng)
    if not np.isfinite(weighted.log_weights).any():
        return Draws(weighted.points[:0], 0.0, "no proposal had a positive density")
    size = max(count, TUNING.batch(proposal.dimension))
    draws = converge(anneal(target.log_prob, proposal, weighted, size, rng), target, rng)
    return draws.first(count).noting("reached by tempering")
