"""A proposal with a component for each mode."""

from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers.protocols import Generator, Proposal
from choicefit.samplers.weights import normalised


def _choose(log_odds: Array, rng: Generator) -> Array:
    """A row for each column, with these odds."""
    return (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=0)


@dataclass(frozen=True)
class Mixture:
    """The ``components``, each drawn with the probability in ``shares``."""

    components: list[Proposal]
    shares: Array

    @classmethod
    def of(cls, components: list[Proposal]) -> "Mixture":
        return cls(components, np.full(len(components), 1 / len(components)))

    @property
    def dimension(self) -> int:
        return self.components[0].dimension

    def _joint(self, points: Array) -> Array:
        """(components, n): the log density of each point together with each component."""
        return np.log(self.shares)[:, None] + [x.log_prob(points) for x in self.components]

    def log_prob(self, points: Array) -> Array:
        return np.logaddexp.reduce(self._joint(points))

    def sample(self, count: int, rng: Generator) -> tuple[Array, Array]:
        if len(self.components) == 1:
            return self.components[0].sample(count, rng)
        counts = zip(self.components, rng.multinomial(count, self.shares), strict=True)
        points = rng.permutation(np.concatenate([x.sample(n, rng)[0] for x, n in counts]))
        return points, self.log_prob(points)

    def perturb(self, points: Array, step: Array, rng: Generator) -> tuple[Array, Array]:
        """Each point steps in a component that may have made it, or at a full step, in any."""
        joint, moved = self._joint(points), np.empty(points.shape)
        label = _choose(np.where(step.T < 1, joint, np.log(self.shares)[:, None]), rng)
        for k, component in enumerate(self.components):
            rows = label == k
            moved[rows] = component.perturb(points[rows], step[rows], rng)[0]
        return moved, np.logaddexp.reduce(joint) - self.log_prob(moved)

    def fit(self, points: Array, log_weights: Array, rng: Generator) -> "Mixture":
        """A stochastic EM step, as in mixture population Monte Carlo (Cappé et al. 2008)."""
        label = _choose(self._joint(points), rng)
        fitted = [
            x.fit(points[label == k], log_weights[label == k], rng)
            for k, x in enumerate(self.components)
        ]
        # The masses are rough, so no component is starved.
        masses = np.bincount(label, normalised(log_weights), len(fitted)) + 0.1
        return Mixture(fitted, masses / masses.sum())
