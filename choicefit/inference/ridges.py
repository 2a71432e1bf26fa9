"""Draws from a posterior that is costly to evaluate and lies along curved ridges."""

from dataclasses import replace

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import importance, peaks
from choicefit.inference.chains import run_chains
from choicefit.inference.demcmc import Population
from choicefit.inference.flow import Flow
from choicefit.inference.importance import Draws, effective_size, log_mean
from choicefit.inference.posterior import LogDensity, Posterior
from choicefit.inference.proposal import Mixture, Proposal

_POINTS_PER_AXIS, _ROUNDS, _REMEMBERED, _GOOD_ENOUGH = 100, 10, 4, 0.2
# While it learns, a flow draws this much wider than it is, to see where the ridge goes on.
_EXPLORING = 1.15
# Attempts by importance sampling, with more learning between them, before chains take over.
_ATTEMPTS, _CHAINS, _MOST_STEPS = 3, 64, 4000


class _Ridge:
    """A flow, the evaluations that it learns from, and the log of the mass that it has found."""

    def __init__(self, f: LogDensity, start: Proposal, rng: np.random.Generator) -> None:
        self._f, self._rng, self._count = f, rng, _POINTS_PER_AXIS * start.mean.size
        points, log_q = start.sample(self._count, rng)
        self._seen, self.mass = [(points, f(points))], -np.inf
        weights = importance.flattened(self._seen[0][1] - log_q, self._count / 6)
        self.flow = Flow(points, weights, rng)
        self.learn(_ROUNDS)

    def _fit(self) -> None:
        points, heights = map(np.concatenate, zip(*self._seen[-_REMEMBERED:], strict=True))
        self.flow.fit(points, heights, self._rng)

    def learn(self, rounds: int) -> None:
        self._fit()
        for _ in range(rounds):
            points, log_q = self.flow.sample(self._count, self._rng, _EXPLORING)
            self._seen.append((points, self._f(points)))
            log_weights = self._seen[-1][1] - log_q
            self.mass = log_mean(log_weights)
            self._fit()
            if effective_size(log_weights) > _GOOD_ENOUGH * self._count:
                break

    def remember(self, points: Array) -> None:
        self._seen.append((points, self._f(points)))


def _mixture(ridges: list[_Ridge]) -> Mixture[Flow]:
    return Mixture.of([ridge.flow for ridge in ridges], np.array([ridge.mass for ridge in ridges]))


def _by_chains(
    f: LogDensity, proposal: Mixture[Flow], starts: Array, count: int, rng: np.random.Generator
) -> Draws:
    chains = Population(f, np.resize(starts, (_CHAINS, starts.shape[1])), rng)

    def step() -> Array:
        points, log_q = proposal.sample(_CHAINS, rng)
        order = rng.permutation(_CHAINS)
        chains.offer(order, points, proposal.log_density(chains.points[order]) - log_q)
        return chains.cross_over()  # frees a chain from where the flow is too thin

    return run_chains(step, count, 200, _MOST_STEPS).draws(count, rng)


def draw(posterior: Posterior, start: Proposal, count: int, rng: np.random.Generator) -> Draws:
    """``count`` exact draws, from a flow for the ridge at ``start`` and one for each rival."""
    exact = posterior.density(posterior.exact)
    ridges = [_Ridge(exact, start, rng)]
    for rival in peaks.rivals(posterior, ridges[0].flow, False, rng):
        ridges.append(_Ridge(exact, rival, rng))
    for attempt in range(_ATTEMPTS):
        draws = importance.draw(exact, _mixture(ridges), count, rng)
        if not draws.trouble or not len(draws.points):
            return draws
        if attempt + 1 < _ATTEMPTS:
            # Resampled points crowd where the flows were too thin.
            nearest = np.argmax([ridge.flow.log_density(draws.points) for ridge in ridges], axis=0)
            for i in np.unique(nearest):
                ridges[i].remember(draws.points[nearest == i])
                ridges[i].learn(3)
    draws = _by_chains(exact, _mixture(ridges), draws.points, count, rng)
    return replace(draws, notes=("reached by Markov chains",))
