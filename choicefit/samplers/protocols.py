"""What the samplers are made of. They know log densities, and nothing of any model.

Points are arrays of shape (n, dimension), and log densities have the shape (n,).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from choicefit.compiled import Array

Generator = np.random.Generator

LogDensity = Callable[[Array], Array]
"""From points to their log densities, up to a constant. It may be minus infinity."""


class Target(NamedTuple):
    """The distribution to sample."""

    log_prob: LogDensity
    surrogate: LogDensity | None = None
    """A cheaper density that resembles it. A poor one costs time, but never accuracy."""


class Proposal(Protocol):
    """A distribution that is easy to sample, and that can learn to resemble a target."""

    @property
    def dimension(self) -> int: ...

    def sample(self, count: int, rng: Generator) -> tuple[Array, Array]:
        """About ``count`` points, and their log densities."""

    def log_prob(self, points: Array) -> Array:
        """The normalised log density."""

    def perturb(self, points: Array, step: Array, rng: Generator) -> tuple[Array, Array]:
        """A random step from each point that is reversible under this distribution.

        ``step`` (n, 1) runs from 0, which stays, to 1, which forgets the point. Returns the new
        points, and the log density at the old ones less that at the new.
        """

    def fit(self, points: Array, log_weights: Array, rng: Generator) -> "Proposal":
        """A new proposal that is nearer to the weighted points."""


class State(NamedTuple):
    """Where some Markov chains are, and the target's log density there."""

    points: Array
    log_prob: Array


class Move(Protocol):
    """A step of Markov chains that leaves the target as it is."""

    def __call__(self, rng: Generator, state: State, target: Target) -> tuple[State, float]:
        """The next state, and the share of chains that moved."""


@dataclass(frozen=True)
class Draws:
    """Equally weighted points. ``failure`` says why they cannot be trusted, if they cannot."""

    points: Array
    ess: float
    failure: str = ""
    notes: tuple[str, ...] = ()

    def noting(self, note: str) -> "Draws":
        return replace(self, notes=(note, *self.notes))

    def first(self, count: int) -> "Draws":
        """Some of the draws, whose order must be random."""
        return replace(self, points=self.points[:count], ess=min(self.ess, count))
