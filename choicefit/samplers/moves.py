"""Steps of Markov chains. Each ``Move`` is a function of randomness, a state and a target."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers.protocols import Generator, Proposal, State, Target

# Half the range of the uniform noise on a crossover or migration (Turner et al. 2013).
_JITTER = 0.001


def accept(rng: Generator, log_ratio: Array) -> Array:
    """Metropolis's rule: true with probability min(1, exp(log_ratio)), and false for NaN."""
    return np.asarray(log_ratio > -rng.standard_exponential(np.shape(log_ratio)))


def metropolis(
    rng: Generator, state: State, target: Target, proposed: Array, log_hastings: Array | float = 0.0
) -> tuple[State, float]:
    """Accept or refuse a ``proposed`` point for each chain.

    Args:
        log_hastings: The log density of proposing the way back, less that of the way there.

    Returns:
        The next state, and the share of chains that moved.
    """
    log_prob = target.log_prob(proposed)
    with np.errstate(invalid="ignore"):
        moved = accept(rng, log_prob - state.log_prob + log_hastings)
    points = np.where(moved[:, None], proposed, state.points)
    return State(points, np.where(moved, log_prob, state.log_prob)), moved.sum() / moved.size


@dataclass(frozen=True)
class CrankNicolson:
    """A step that leaves ``proposal`` as it is, so that only its errors lead to refusals.

    Each chain's step size is within a factor of a few of ``scale``. At 1 or more, the step is a
    fresh draw, as in an independence sampler.
    """

    LARGEST: ClassVar[float] = 4.5
    """The scale at which every step is a fresh draw."""

    proposal: Proposal
    scale: float

    def __call__(self, rng: Generator, state: State, target: Target) -> tuple[State, float]:
        step = self.scale * np.exp(rng.uniform(-1.5, 1, (len(state.points), 1)))
        proposed = self.proposal.perturb(state.points, np.minimum(step, 1.0), rng)
        return metropolis(rng, state, target, *proposed)


def jittered(points: Array, rng: Generator) -> Array:
    return points + rng.uniform(-_JITTER, _JITTER, points.shape)


def crossed(points: Array, moving: Array, others: Array, rng: Generator) -> Array:
    """x + gamma (a - b) for the ``moving`` chains of ``points`` (chains, blocks, dimension).

    Each block of each chain draws its pair a, b from the ``others``. Pairs that depended on one
    another would widen the result.
    """
    blocks, gamma = np.arange(points.shape[1]), 2.38 / np.sqrt(2 * points.shape[2])
    first, gap = rng.integers([[[0]], [[1]]], others.size, (2, moving.size, blocks.size))
    differences = points[others[first], blocks] - points[others[first - gap], blocks]
    return jittered(points[moving] + gamma * differences, rng)


def crossover(rng: Generator, state: State, target: Target) -> tuple[State, float]:
    """Differential evolution: move each chain along the difference of two others (ter Braak 2006).

    A random half moves at once, using only the other half. That keeps detailed balance, and lets
    the density be evaluated in batches.
    """
    points, log_prob, share = state.points.copy(), state.log_prob.copy(), 0.0
    order, middle = rng.permutation(len(points)), len(points) // 2
    for moving, others in (order[:middle], order[middle:]), (order[middle:], order[:middle]):
        proposed = crossed(points[:, None], moving, others, rng)[:, 0]
        half, moved = metropolis(rng, State(points[moving], log_prob[moving]), target, proposed)
        (points[moving], log_prob[moving]), share = half, share + moved / 2
    return State(points, log_prob), share


def migrants(chains: int, rng: Generator) -> Array:
    """The chains that take part in a migration."""
    return rng.permutation(chains)[: rng.integers(2, 11)]


def migrate(rng: Generator, state: State, target: Target) -> State:
    """Propose to each of a random circle of chains its neighbour's place, to free stuck chains.

    This does not keep the target distribution, so it is no ``Move``, and serves burn-in only.
    """
    points, log_prob = state.points.copy(), state.log_prob.copy()
    chains = migrants(len(points), rng)
    proposed = jittered(points[np.roll(chains, 1)], rng)
    before = State(points[chains], log_prob[chains])
    points[chains], log_prob[chains] = metropolis(rng, before, target, proposed)[0]
    return State(points, log_prob)
