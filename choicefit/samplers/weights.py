"""Importance weights: resampling by them, evening them out, and judging them.

Where a function takes weights of shape (..., n), each row is a sample of its own.
"""

from typing import Any

import numpy as np
from scipy import special

from choicefit.compiled import Array

PARETO_LIMIT = 0.7
"""Above this shape, the weights' tail is too heavy to trust (Vehtari et al. 2024)."""


def normalised(log_weights: Array) -> Array:
    """Weights (..., n) that sum to one, or all zeros if every one is zero."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, initial=-1e300, keepdims=True))
    return np.asarray(weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300))


def effective_size(log_weights: Array) -> Any:
    """Kish's effective sample size, for log weights (..., n)."""
    weights = normalised(log_weights)
    squares = np.vecdot(weights, weights)
    return (squares > 0) / np.maximum(squares, 1e-300)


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


def largest_shift(means: Array, points: Array) -> Any:
    """The largest distance of ``means`` from those of ``points`` (..., n, axes), in their SDs."""
    gaps = np.asarray(means) - points.mean(axis=-2)
    return np.abs(gaps / points.std(axis=-2)).max(axis=-1)


def linear_shifts(points: Array, changes: Array) -> Array:
    """How far small ``changes`` (..., n) of the log density move the points' means, in SDs."""
    scores = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    return np.asarray(np.nan_to_num(changes, posinf=0, neginf=0) @ scores / len(points))


def log_mean(log_values: Array) -> float:
    return float(special.logsumexp(log_values) - np.log(log_values.size))


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling by weights (..., n), shuffled.

    No index repeats unless its weight exceeds 1 / count.
    """
    edges = np.cumsum(weights, axis=-1)
    # How many of the marks (u + 0, ..., u + count - 1) / count lie at or under each edge.
    passed = (edges / edges[..., -1:] * count + (1 - rng.random())).astype(int).clip(max=count)
    repeats = np.diff(passed, prepend=0)
    chosen = np.broadcast_to(np.arange(edges.shape[-1]), edges.shape).repeat(repeats.ravel())
    return chosen.reshape(*edges.shape[:-1], count)[..., rng.permutation(count)]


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


def pareto_shape(log_weights: Array) -> Any:
    """The shape k of a generalised Pareto distribution for the largest log weights (..., n).

    This is the estimate of Zhang & Stephens (2009), with the tail's length and the weak prior of
    Vehtari et al. (2024). ArviZ has it too, but loops over the rows.
    """
    size = int(min(0.2 * log_weights.shape[-1], 3 * log_weights.shape[-1] ** 0.5))
    top = np.sort(np.partition(log_weights, -size - 1)[..., -size - 1 :])
    top = np.exp(top - top[..., -1:])
    excess, points = top[..., 1:] - top[..., :1], 30 + int(size**0.5)
    quartile = np.maximum(excess[..., int(size / 4 + 0.5) - 1, None], 1e-12)
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / np.maximum(excess[..., -1:], 1e-12) + steps / (3 * quartile)
    shapes = np.log1p(-rates[..., None] * excess[..., None, :]).mean(axis=-1)
    with np.errstate(all="ignore"):  # if the weights are all equal
        profile = np.nan_to_num(size * (np.log(-rates / shapes) - shapes - 1))
    rate = np.vecdot(normalised(profile), rates)
    return (np.log1p(-rate[..., None] * excess).sum(axis=-1) + 10 * 0.5) / (size + 10)
