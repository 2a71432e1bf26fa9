"""Importance sampling: weights, their diagnostics, and proposals adapted to a log density."""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from choicefit.compiled import Array
from choicefit.inference.posterior import LogDensity
from choicefit.samplers.proposals import Latent, Mixture, Proposal

PARETO_LIMIT = 0.7
"""Above this shape, the weights' tail is too heavy to trust (Vehtari et al. 2024)."""

# Sampling goes on until resampling would repeat no more than this share of the draws.
_REPEATS = 0.025
# Fewer draws than this would say too little about the tail of the weights.
_FEWEST = 500
# Evaluations for each draw, beyond which tempering is cheaper.
_BUDGET = 20
# What proposing and screening a point costs, in evaluations.
_SCREENING = 0.3


@dataclass(frozen=True)
class Draws:
    """Equally weighted points. ``trouble`` says why they cannot be trusted, if they cannot."""

    points: Array
    ess: float
    trouble: str = ""
    notes: tuple[str, ...] = ()


def normalised(log_weights: Array) -> Array:
    """Weights that sum to one, or all zeros if every one is zero."""
    top = log_weights.max(initial=-np.inf)
    if top == -np.inf:
        return np.zeros(log_weights.size)
    weights = np.exp(log_weights - top)
    return weights / weights.sum()


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size."""
    weights = normalised(log_weights)
    return float(1 / (weights @ weights)) if weights.any() else 0.0


def log_mean(log_values: Array) -> float:
    return float(special.logsumexp(log_values) - np.log(log_values.size))


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, shuffled. No index repeats unless its weight exceeds 1 / count."""
    edges = np.cumsum(weights)
    marks = (rng.random() + np.arange(count)) / count * edges[-1]
    return rng.permutation(np.searchsorted(edges, marks))


def largest_power(log_weights: Array, size: float, most: float = 1.0) -> float:
    """The largest power up to ``most`` at which the weights keep an effective ``size``."""
    if effective_size(most * log_weights) >= size:
        return most
    low, high = -30.0, 0.0
    for _ in range(12):
        middle = (low + high) / 2
        enough = effective_size(most * np.exp(middle) * log_weights) >= size
        low, high = (middle, high) if enough else (low, middle)
    return float(most * np.exp(low))


def flattened(log_weights: Array, size: float) -> Array:
    """Weights made even enough for an effective ``size``, so that a fit to them goes part way."""
    usable = np.isfinite(log_weights)
    power = largest_power(log_weights[usable], min(size, usable.sum() / 3))
    # The square root of the sample size caps a weight at little cost in bias (Ionides 2008).
    weights = usable * np.clip(normalised(power * log_weights), 1e-100, usable.sum() ** -0.5)
    return weights / weights.sum()


def refit(points: Array, log_weights: Array, fallback: Proposal) -> Proposal:
    """A proposal for weighted points."""
    usable, size = np.isfinite(log_weights), points.shape[1]
    if usable.sum() < 4 * size + 20:
        return fallback
    return Proposal.fit(points[usable], flattened(log_weights[usable], 15 * size + 50))


def batch_size(dimension: int) -> int:
    """Enough points to fit a proposal's dimension² coefficients."""
    return 600 + 110 * dimension


def adapt(
    f: LogDensity, proposal: Proposal, rounds: int, rng: np.random.Generator
) -> tuple[Proposal, Array, Array]:
    """Refit ``proposal`` to ``f`` while that helps. Also returns the last points and weights."""
    count, before = batch_size(proposal.mean.size), 0.0
    for _ in range(rounds):
        points, log_q = proposal.sample(count, rng)
        log_weights = f(points) - log_q
        proposal, share = refit(points, log_weights, proposal), effective_size(log_weights) / count
        if share > 0.3 or 0.1 < share < 1.3 * before:
            break
        before = share
    return proposal, points, log_weights


def adapt_each(f: LogDensity, starts: list[Proposal], rng: np.random.Generator) -> Mixture:
    """A mixture with one part adapted from each start, and shares that follow their mass."""
    adapted = [adapt(f, start, 6, rng) for start in starts]
    masses = normalised(np.array([log_mean(log_weights) for _, _, log_weights in adapted]))
    kept = np.flatnonzero(masses >= 1e-4 * masses.max())
    shares = masses[kept] + 0.1  # the masses are rough, so no part is starved
    return Mixture([adapted[i][0] for i in kept], shares / shares.sum())


def draw(
    f: LogDensity,
    proposal: Latent | Mixture,
    count: int,
    rng: np.random.Generator,
    screen: LogDensity | None = None,
    budget: int = _BUDGET,
) -> Draws:
    """``count`` nearly independent draws from ``f``.

    A cheap ``screen`` that resembles ``f`` turns most proposals away before ``f`` sees them. The
    survivors' weights allow for that (rejection control: Liu, Chen & Wong 1998), so a poor screen
    costs time but not accuracy. Gives up once ``f`` needs over ``budget`` points for each draw.
    """
    wanted, proposed, bar = max(count, _FEWEST), 0, None
    size, kept, logs = 2 * wanted, [], []
    for _ in range(40):
        points, log_q = proposal.sample(size, rng)
        proposed += size
        if screen:
            promise = screen(points) - log_q
            if bar is None:  # above the weights of all but the top tenth of the mass
                order = np.sort(promise)
                bar = order[
                    np.searchsorted(np.cumsum(normalised(order)), 0.9).clip(0, order.size - 1)
                ]
            # Every point keeps some chance, or mass that the screen misses could never be seen.
            chance = np.exp(np.fmax(np.minimum(promise - bar, 0.0), np.log(0.03)))
            passed = rng.random(len(points)) < chance
            points, log_q = points[passed], log_q[passed] + np.log(chance[passed])
        kept.append(points)
        logs.append(f(points) - log_q)
        log_weights = np.concatenate(logs)
        weights = normalised(log_weights)
        if not weights.any():
            return Draws(points[:0], 0.0, "no proposal had a positive density")
        possible = _distinct_draws(weights)
        cost = max(weights.size, _SCREENING * proposed)
        hopeless = cost > wanted and cost > budget * possible
        if possible >= wanted or hopeless:
            break
        size = int(proposed * min(1.03 * wanted / possible - 1, 1.5)) + 200
    chosen = resample(weights, count, rng)
    ess = min(count**2 / (np.bincount(chosen) ** 2).sum(), effective_size(log_weights))
    trouble = ""
    if possible < wanted:
        trouble = f"the weights are uneven (effective size {effective_size(log_weights):.0f})"
    elif (shape := pareto_shape(log_weights)) > PARETO_LIMIT:
        trouble = f"the weights have a heavy tail (Pareto k {shape:.2f})"
    return Draws(np.concatenate(kept)[chosen], ess, trouble)


def _distinct_draws(weights: Array) -> float:
    """How many draws the weights can give before resampling repeats ``_REPEATS`` of them."""
    ordered = np.sort(weights)[::-1]
    total, rank = np.cumsum(ordered), np.arange(1, ordered.size + 1)
    above = max(int(np.searchsorted(total - rank * ordered, _REPEATS)), 1)
    return float(above / (total[above - 1] - _REPEATS))


def pareto_shape(log_weights: Array) -> float:
    # psislw takes the negatives of log weights.
    return float(array_stats.psislw(-log_weights[np.isfinite(log_weights)])[1])
