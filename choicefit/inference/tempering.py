"""Sequential Monte Carlo from a proposal to a log density (Del Moral, Doucet & Jasra 2006)."""

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.chains import run_chains
from choicefit.inference.importance import (
    Draws,
    batch_size,
    largest_power,
    normalised,
    refit,
    resample,
)
from choicefit.inference.posterior import LogDensity
from choicefit.inference.proposal import Proposal

_MOST_STAGES, _MOST_MOVES = 60, 12
_CHAINS, _MOST_STEPS = 32, 20_000


class _Particles:
    """Points that move by Metropolis-Hastings, with steps shaped by a fitted proposal."""

    def __init__(self, f: LogDensity, points: Array, guide: Proposal, rng: np.random.Generator):
        self.f, self.guide, self.rng = f, guide, rng
        self.latent = guide.pull(points)
        self.points, log_q = guide.push(self.latent)
        self.excess = f(self.points) - log_q
        self.accepted = 0.0

    def move(self, scale: float) -> Array:
        # A spread of step sizes lets a point leave a corner where the guide fits badly.
        step = np.minimum(scale * np.exp(self.rng.uniform(-1.5, 1, len(self.points))), 1.0)
        latent = self.guide.nudge(self.latent, step, self.rng)
        points, log_q = self.guide.push(latent)
        excess = self.f(points) - log_q
        moved = excess > self.excess - self.rng.standard_exponential(excess.size)
        self.latent[moved], self.points[moved] = latent[moved], points[moved]
        self.excess[moved], self.accepted = excess[moved], float(moved.mean())
        return self.points

    def mix(self, scale: float) -> float:
        """Move until the points have mostly forgotten their start. Returns the tuned scale."""
        start = self.latent.copy()
        for _ in range(_MOST_MOVES):
            self.move(scale)
            scale = min(scale * np.exp(2 * (self.accepted - 0.35)), 3.0)
            if np.mean(start * self.latent) < 0.3 * np.mean(start * start):
                break
        return scale


def temper(f: LogDensity, base: Proposal, count: int, rng: np.random.Generator) -> Draws:
    """``count`` draws from ``f``.

    Particles pass through base^(1 - β) f^β. Some then start Markov chains on ``f`` itself, so that
    the result is judged by R-hat like any other run.
    """

    def log_base(points: Array) -> Array:
        return base.push(base.pull(points))[1]

    def bridge(points: Array) -> Array:
        return beta * f(points) + (1 - beta) * log_base(points)

    points = base.sample(batch_size(base.mean.size), rng)[0]
    beta, guide, scale = 0.0, base, 1.0
    for _ in range(_MOST_STAGES):
        log_ratio = f(points) - log_base(points)
        if not (usable := np.isfinite(log_ratio).sum()):
            return Draws(points[:0], 0.0, "no proposal had a positive density")
        rise = largest_power(log_ratio, 0.4 * usable, 1 - beta)
        beta += rise
        guide = refit(points, rise * log_ratio, guide)
        points = points[resample(normalised(rise * log_ratio), len(points), rng)]
        particles = _Particles(bridge, points, guide, rng)
        scale, points = particles.mix(scale), particles.points
        if beta > 1 - 1e-12:
            break
    walkers = _Particles(f, points[:_CHAINS], refit(points, np.zeros(len(points)), guide), rng)
    chains = run_chains(lambda: walkers.move(scale), count, 600, _MOST_STEPS)
    return chains.draws(count, rng)
