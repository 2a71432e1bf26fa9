"""A proposal for a target that is costly to evaluate and lies along thin, curved ridges.

Most of such a target can be far from its mode, where the ridge is lower but wider, and a sampler
that grows outward from the mode looks converged long before it gets there. So least squares first
finds points all along the ridge. A flow learns the target around them, and more points are
evaluated wherever the flow puts too little mass. The target's prior must be standard normal.
"""

import copy

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers import optimise
from choicefit.samplers.flow import Flow
from choicefit.samplers.optimise import Residuals
from choicefit.samplers.protocols import Generator, LogDensity, State
from choicefit.samplers.transport import Transport
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import flattened, normalised, resample


def along_ridges(residuals: Residuals, starts: list[Array], rng: Generator) -> Array:
    """Points on every ridge that the ``starts`` lead to, and far along each.

    Each is a least-squares fit with the prior's centre moved at random, as in randomised maximum
    likelihood (Oliver, He & Reynolds 1996). The prior's residuals must come last.
    """
    found = [optimise.least_squares(residuals, x, 1e-3)[0].point for x in starts]
    target, size = 0 * residuals(starts[0][None])[0], starts[0].size
    for i in range(TUNING.ridge_fits):
        target[-size:] = rng.normal(0, TUNING.ridge_scatter, size)
        found.append(
            optimise.least_squares(residuals, found[i % len(starts)], 1e-2, target)[0].point
        )
    return np.array(found)


def _tempered(points: Array, log_prob: Array, power: float) -> Array:
    """The log density with the likelihood raised to this power."""
    return power * log_prob - 0.5 * (1 - power) * np.vecdot(points, points)


def _joined(states: list[State]) -> State:
    return State(*map(np.concatenate, zip(*states, strict=True)))


class RidgeFlow(Transport):
    """A flow, with the evaluations of the target that it has learnt from.

    Args:
        log_prob: The target.
        residuals: A rough form of the target for least squares, which shows where a ridge runs.
        centres: Points along the ridges.
    """

    def __init__(
        self, log_prob: LogDensity, residuals: Residuals, centres: Array, rng: Generator
    ) -> None:
        self._target, self._residuals = log_prob, residuals
        self._batch = TUNING.flow_points_per_axis * max(centres.shape[1], 10)
        first = self._evaluated(self._around(centres, 2 * self._batch // len(centres) + 1, rng))
        self._recent: list[State] = []
        self._kept = [first]
        self._flow = Flow(first.points, flattened(first.log_prob, self._batch), rng)
        for power, fewest, most in TUNING.flow_stages:
            if self._recent:  # a new flow, in the axes that the last one has found
                points, log_q = self._flow.sample(3 * self._batch, rng)
                self._recent.append(self._evaluated(points))
                log_weights = _tempered(*self._recent[-1], power) - log_q
                self._flow = Flow(points, flattened(log_weights, self._batch / 2), rng)
            self._regress(power, rng, first=True)
            self._learn(power, fewest, most, rng)

    @property
    def dimension(self) -> int:
        return self._flow.dimension

    def forward(self, noise: Array) -> tuple[Array, Array]:
        return self._flow.forward(noise)

    def inverse(self, points: Array) -> tuple[Array, Array]:
        return self._flow.inverse(points)

    def fit(self, points: Array, log_weights: Array, rng: Generator) -> "RidgeFlow":
        """Learn for some more rounds, and first from a sample of the weighted points."""
        new = copy.copy(self)
        new._flow, new._kept = copy.deepcopy(self._flow), [*self._kept]
        points = points[np.unique(resample(normalised(log_weights), self._batch, rng))]
        new._remember(points, self.log_prob(points))
        new._learn(1.0, *TUNING.flow_later_rounds, rng)
        return new

    def _evaluated(self, points: Array) -> State:
        return State(points, self._target(points))

    def _remember(self, points: Array, log_q: Array) -> Array:
        """Evaluate points. Keep them for a while, and for good those with the heaviest weights."""
        log_prob = self._target(points)
        heaviest = np.argsort(log_q - log_prob)[: TUNING.flow_kept]
        self._kept.append(State(points[heaviest], log_prob[heaviest]))
        self._recent = [*self._recent[1 - 2 * TUNING.flow_memory :], State(points, log_prob)]
        return log_prob

    def _around(self, centres: Array, count: int, rng: Generator) -> Array:
        """Draws near each centre, half a Gauss-Newton step toward the ridge."""
        size, draws = centres.shape[1], []
        for centre in centres:
            errors = np.nan_to_num(self._residuals(centre + 1e-3 * np.eye(size + 1, size, -1)))
            slopes = (errors[1:] - errors[0]) / 1e-3
            strengths, axes = np.linalg.eigh(slopes @ slopes.T)
            root = axes / np.sqrt(strengths.clip(0) + TUNING.ridge_precision)
            z = rng.normal(-0.5 * root.T @ slopes @ errors[0], 0.85, (count, size))
            draws.append(centre + z @ root.T)
        return np.concatenate(draws)

    def _underweighted(self, log_prob: Array, log_weights: Array, rng: Generator) -> Array:
        """Some known points that are as probable as typical draws, but that the flow lacks."""
        known = _joined([*self._recent[-3:], *self._kept])
        typical = log_prob[resample(flattened(log_weights, log_prob.size / 5), 200, rng)]
        probable = known.log_prob >= np.quantile(typical, 0.02)
        lack = known.log_prob[probable] - self.log_prob(known.points[probable])
        lack = np.fmin(lack - np.quantile(log_weights.clip(-1e30), 0.9), 6.0)
        chosen = np.argsort(-lack - rng.gumbel(size=lack.size))[: TUNING.flow_searches]
        return known.points[probable][chosen]

    def _regress(self, power: float, rng: Generator, first: bool = False) -> None:
        known = _joined([*self._recent, *self._kept])
        self._flow.regress(known.points, _tempered(*known, power), rng, first)

    def _learn(self, power: float, fewest: int, most: int, rng: Generator) -> None:
        """Rounds of drawing and regressing, until the weights are even."""
        for done in range(1, most + 1):
            points, log_q = self._flow.sample(self._batch, rng)
            log_prob = self._remember(points, log_q)
            centres = self._underweighted(log_prob, log_prob - log_q, rng)
            self._recent.append(self._evaluated(self._around(centres, TUNING.flow_kept, rng)))
            self._regress(power, rng)
            # Points past a constraint cost nothing, so they do not count.
            log_weights = (_tempered(points, log_prob, power) - log_q)[np.isfinite(log_prob)]
            evenness = np.exp((log_weights - np.quantile(log_weights, 0.97)).clip(max=0)).mean()
            if evenness > TUNING.flow_evenness and done >= fewest:
                break
