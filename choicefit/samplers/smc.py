"""Sequential Monte Carlo from a proposal to a log density (Del Moral, Doucet & Jasra 2006)."""

from functools import partial

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.posterior import LogDensity
from choicefit.samplers.importance import (
    Draws,
    batch_size,
    largest_power,
    normalised,
    refit,
    resample,
)
from choicefit.samplers.mcmc import Ensemble, crossed, run_chains
from choicefit.samplers.proposals import Latent, Mixture, Proposal

Generator = np.random.Generator

_MOST_STAGES, _MOST_MOVES = 60, 12
_CHAINS, _MOST_STEPS = 48, 20_000
# Steps on a screen for each exact one, and the most exact ones.
_CHEAP_STEPS, _MOST_SCREENED = 10, 1500


def guided_move(ensemble: Ensemble, guide: Latent, scale: float) -> float:
    """Move every point by a step shaped like ``guide``, and return the share that moved."""
    rng, count = ensemble.rng, len(ensemble.points)
    step = np.minimum(scale * np.exp(rng.uniform(-1.5, 1, (count, 1))), 1.0)
    latent = guide.pull(ensemble.points)
    points, log_q = guide.push(guide.noise.nudge(latent, step, rng))
    return ensemble.offer(np.arange(count), points, guide.push(latent)[1] - log_q)


def _mix(ensemble: Ensemble, guide: Proposal, scale: float) -> float:
    """Move until the points have mostly forgotten their start. Returns the tuned scale."""
    start = guide.pull(ensemble.points)
    for _ in range(_MOST_MOVES):
        scale = min(scale * np.exp(2 * (guided_move(ensemble, guide, scale) - 0.35)), 3.0)
        if np.mean(start * guide.pull(ensemble.points)) < 0.3 * np.mean(start * start):
            break
    return scale


def anneal(
    f: LogDensity, base: Mixture, size: int, rng: Generator
) -> tuple[Array, Proposal, float]:
    """Carry ``size`` particles through base^(1 - β) f^β. Also returns the last guide and scale."""

    def bridge(points: Array) -> Array:
        return beta * f(points) + (1 - beta) * base.log_density(points)

    beta, guide, scale = 0.0, base.parts[0], 1.0
    points = base.sample(size, rng)[0]
    for _ in range(_MOST_STAGES):
        log_ratio = f(points) - base.log_density(points)
        if not (usable := np.isfinite(log_ratio).sum()):
            return points[:0], guide, scale
        rise = largest_power(log_ratio, 0.4 * usable, 1 - beta)
        beta += rise
        guide = refit(points, rise * log_ratio, guide)
        points = points[resample(normalised(rise * log_ratio), len(points), rng)]
        particles = Ensemble(bridge, points, rng)
        scale, points = _mix(particles, guide, scale), particles.points
        if beta > 1 - 1e-12:
            break
    return points, refit(points, np.zeros(len(points)), guide), scale


def _screened_step(
    chains: Ensemble, screen: LogDensity, guide: Proposal, scale: float, particles: Array
) -> Array:
    """Take many cheap steps on ``screen``, then accept or refuse them all by the chains' density.

    This is the surrogate transition method (Liu 2001, section 9.4.3). The cheap steps must be
    reversible as a whole, so each one's kind is random, and no chain looks at another.
    """
    rng, everyone = chains.rng, np.arange(len(chains.points))
    inner = Ensemble(screen, chains.points, rng)
    before = inner.heights.copy()
    for is_guided in rng.random(_CHEAP_STEPS) < 0.4:
        if is_guided:
            guided_move(inner, guide, scale)
        else:
            both = np.concatenate([inner.points, particles])[:, None]
            others = np.arange(everyone.size, len(both))
            inner.offer(everyone, crossed(both, everyone, others, rng)[:, 0])
    chains.offer(everyone, inner.points, before - inner.heights)
    return chains.cross_over()  # frees a chain from where the screen fits badly


def temper(
    f: LogDensity, base: Mixture, count: int, rng: Generator, screen: LogDensity | None = None
) -> Draws:
    """``count`` draws from ``f``: annealed particles start chains, which R-hat then judges.

    A cheap ``screen`` that is close to ``f`` does most of the work.
    """
    points, guide, scale = anneal(screen or f, base, batch_size(base.parts[0].mean.size), rng)
    if not len(points):
        return Draws(points, 0.0, "no proposal had a positive density")
    chains = Ensemble(f, points[:_CHAINS], rng)
    if screen:
        cheap = partial(_screened_step, chains, screen, guide, scale, points)
        return run_chains(cheap, count, 100, _MOST_SCREENED).draws(count, rng)

    def step() -> Array:
        guided_move(chains, guide, scale)
        return chains.cross_over()  # frees a chain from where the guide fits badly

    return run_chains(step, count, 400, _MOST_STEPS).draws(count, rng)
