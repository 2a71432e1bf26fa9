"""Importance weights: resampling by them, evening them out, and judging them."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from choicefit.compiled import Array

PARETO_LIMIT = 0.7
"""Above this shape, the weights' tail is too heavy to trust (Vehtari et al. 2024)."""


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


def clustered_size(points: Array, log_weights: Array, clusters: Array) -> float:
    """The least effective size of any axis's weighted mean, if only ``clusters`` are independent.

    With particles' ancestors as the clusters, this is the estimate of Olsson and Douc (2019).
    """
    weights, sums = normalised(log_weights), np.zeros((clusters.max() + 1, points.shape[1]))
    gaps = points - weights @ points
    np.add.at(sums, clusters, weights[:, None] * gaps)
    shares = np.bincount(clusters, weights)
    # Deviations are taken from the clusters' own mean, which hides some of their scatter.
    scatter = (sums**2).sum(axis=0) + 1e-300
    return float((1 - shares @ shares) * (weights @ gaps**2 / scatter).min())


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


def distinct_draws(weights: Array, repeats: float) -> float:
    """How many draws normalised weights can give before resampling repeats this share of them."""
    ordered = np.sort(weights)[::-1]
    total, rank = np.cumsum(ordered), np.arange(1, ordered.size + 1)
    above = max(int(np.searchsorted(total - rank * ordered, repeats)), 1)
    return float(above / (total[above - 1] - repeats))


def pareto_shape(log_weights: Array) -> float:
    # psislw takes the negatives of log weights.
    return float(array_stats.psislw(-log_weights[np.isfinite(log_weights)])[1])
