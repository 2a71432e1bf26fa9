"""Draws from a posterior that is costly to evaluate and lies along thin, curved ridges.

Most of such a posterior can be far from its peak, where the ridge is lower but wider, and a sampler
that grows outward from the peak looks converged long before it gets there. So least squares first
finds points all along the ridge, and scouts keep looking wherever the flow is too thin.
"""

from dataclasses import replace

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import modes
from choicefit.inference.posterior import CellLikelihood, LogDensity, Posterior
from choicefit.samplers import importance, optimise
from choicefit.samplers.flow import Flow
from choicefit.samplers.importance import Draws, flattened, resample
from choicefit.samplers.mcmc import Ensemble, run_chains
from choicefit.samplers.smc import guided_move

Generator = np.random.Generator

# Fits with the prior's centre moved at random, and the SD of those moves.
_MEMBERS, _SCATTER = 24, 2.0
# Precision added to a local normal approximation, which keeps its draws from leaving a bend.
_LOCAL = 8.0
# Each stage's power of the likelihood, its fewest and most rounds, and any greater effort.
_STAGES = [(0.6, 2, 2), (0.6, 3, 12), (1.0, 5, 16)]
_SECOND_TRY = [(0.85, 30, 30, 2)]
_POINTS_PER_AXIS, _REMEMBERED, _KEPT, _SCOUTS, _EVEN_ENOUGH = 40, 12, 30, 5, 0.23
# Attempts by weighting, each learning from the last, and their evaluations for each draw.
_ATTEMPTS, _BUDGET = 4, 100
_CHAINS, _JUMPS, _MOST_STEPS = 64, 4, 6000


def _along(posterior: Posterior, rng: Generator) -> Array:
    """Points on every ridge that the family's readings lead to, and far along each."""
    centre = np.zeros(posterior.dimension)
    starts = [centre, *modes.rival_starts(posterior, posterior.exact, centre)]
    found = [optimise.least_squares(posterior.guide, x, 1e-3)[0].point for x in starts]
    target = 0 * posterior.guide(centre[None])[0]
    for i in range(_MEMBERS):
        target[-centre.size :] = rng.normal(0, _SCATTER, centre.size)
        start = found[i % len(starts)]
        found.append(optimise.least_squares(posterior.guide, start, 1e-2, target)[0].point)
    return np.array(found)


class _Learner:
    """A flow, and the evaluations of the likelihood that it learns from."""

    def __init__(
        self, posterior: Posterior, likelihood: CellLikelihood, centres: Array, rng: Generator
    ) -> None:
        self._posterior, self._rng = posterior, rng
        self._likelihood = posterior.density(likelihood, prior=False)
        self._count = _POINTS_PER_AXIS * max(posterior.dimension, 10)
        first = self._evaluated(self._around(centres, 2 * self._count // len(centres) + 1))
        self._recent: list[tuple[Array, Array]] = []
        self._kept = [first]
        self.flow = Flow(first[0], flattened(self._heights(*first, 1.0), self._count), rng)

    def _evaluated(self, points: Array) -> tuple[Array, Array]:
        return points, self._likelihood(points)

    @staticmethod
    def _heights(points: Array, logliks: Array, power: float) -> Array:
        return power * logliks - 0.5 * (points * points).sum(axis=1)

    def _around(self, centres: Array, count: int) -> Array:
        """Draws near each centre, half a Gauss-Newton step toward the ridge."""
        size, draws = self._posterior.dimension, []
        for centre in centres:
            misses = np.nan_to_num(
                self._posterior.guide(centre + 1e-3 * np.eye(size + 1, size, -1))
            )
            slopes = (misses[1:] - misses[0]) / 1e-3
            strengths, axes = np.linalg.eigh(slopes @ slopes.T)
            root = axes / np.sqrt(strengths.clip(0) + _LOCAL)
            z = self._rng.normal(-0.5 * root.T @ slopes @ misses[0], 0.85, (count, size))
            draws.append(centre + z @ root.T)
        return np.concatenate(draws)

    def _thin_places(self, heights: Array, log_weights: Array) -> Array:
        """Some points that are as high as typical draws, and that the flow hardly reaches."""
        points, logliks = map(np.concatenate, zip(*self._recent[-3:], *self._kept, strict=True))
        typical = heights[resample(flattened(log_weights, heights.size / 5), 200, self._rng)]
        seen = self._heights(points, logliks, 1.0)
        high = seen >= np.quantile(typical, 0.02)
        thinness = seen[high] - self.flow.log_density(points[high])
        thinness = np.fmin(thinness - np.quantile(log_weights.clip(-1e30), 0.9), 6.0)
        return points[high][np.argsort(-thinness - self._rng.gumbel(size=thinness.size))[:_SCOUTS]]

    def _fit(self, power: float, first: bool) -> None:
        points, logliks = map(np.concatenate, zip(*self._recent, *self._kept, strict=True))
        self.flow.fit(points, self._heights(points, logliks, power), self._rng, first)

    def stage(self, power: float, fewest: int, most: int, effort: int = 1) -> None:
        """Learn the posterior with the likelihood to this power, in axes from the last stage."""
        self._count = effort * _POINTS_PER_AXIS * max(self._posterior.dimension, 10)
        if self._recent:
            points, log_q = self.flow.sample(3 * self._count, self._rng)
            self._recent.append(self._evaluated(points))
            weights = flattened(self._heights(*self._recent[-1], power) - log_q, self._count / 2)
            self.flow = Flow(points, weights, self._rng, effort)
        self._fit(power, True)
        self.learn(power, fewest, most)

    def remember(self, points: Array) -> None:
        self._kept.append(self._evaluated(points))

    def learn(self, power: float, fewest: int, most: int) -> None:
        for done in range(1, most + 1):
            if self._round(power) > _EVEN_ENOUGH and done >= fewest:
                break

    def _round(self, power: float) -> float:
        """Returns how even the weights were: their mean, with the top 3% counted as one."""
        points, log_q = self.flow.sample(self._count, self._rng)
        logliks = self._likelihood(points)
        heights = self._heights(points, logliks, 1.0)
        heaviest = np.argsort(log_q - heights)[:_KEPT]
        self._kept.append((points[heaviest], logliks[heaviest]))
        self._recent = [*self._recent[1 - 2 * _REMEMBERED :], (points, logliks)]
        scouted = self._around(self._thin_places(heights, heights - log_q), _KEPT)
        self._recent.append(self._evaluated(scouted))
        self._fit(power, False)
        # Points past a constraint cost nothing, so they do not count.
        log_weights = (self._heights(points, logliks, power) - log_q)[np.isfinite(logliks)]
        return float(np.exp((log_weights - np.quantile(log_weights, 0.97)).clip(max=0)).mean())


def _by_chains(f: LogDensity, flow: Flow, count: int, rng: Generator) -> Draws:
    """Chains that jump to draws of the flow. They can also walk where it is too thin."""
    everyone = np.arange(_CHAINS)
    points, log_q = flow.sample(20 * _CHAINS, rng)
    starts = points[resample(flattened(f(points) - log_q, _CHAINS), _CHAINS, rng)]
    chains = Ensemble(f, starts, rng)

    def step() -> Array:
        points, log_q = flow.sample(_JUMPS * _CHAINS, rng)
        for jumps, there in zip(np.split(points, _JUMPS), np.split(log_q, _JUMPS), strict=True):
            chains.offer(everyone, jumps, flow.log_density(chains.points) - there)
        guided_move(chains, flow, 0.25)
        return chains.points

    return run_chains(step, count, 60, _MOST_STEPS + count // 8).draws(count, rng)


def draw(
    posterior: Posterior, likelihood: CellLikelihood, hints: Array, count: int, rng: Generator
) -> Draws:
    """``count`` draws. ``hints`` are points thought to be near the posterior."""
    learner = _Learner(posterior, likelihood, np.concatenate([_along(posterior, rng), hints]), rng)
    f = posterior.density(likelihood)
    for stages in (_STAGES, _SECOND_TRY):
        for stage in stages:
            learner.stage(*stage)
        for _ in range(_ATTEMPTS):
            draws = importance.draw(f, learner.flow, count, rng, budget=_BUDGET)
            if not draws.trouble:
                return draws
            # The draws that repeat most are where the flow was too thin.
            points, repeats = np.unique(draws.points, axis=0, return_counts=True)
            learner.remember(points[np.argsort(-repeats)[:_KEPT]])
            learner.learn(1.0, 6, 10)
        if likelihood != posterior.exact:  # a stand-in is not worth minutes more
            return draws
    draws = _by_chains(f, learner.flow, count, rng)
    return replace(draws, notes=("reached by Markov chains",))
