"""Maximising a log density that is cheap in batches, and may be minus infinity in places.

scipy's optimisers ask for one point at a time and stop at an infinity. Here a whole gradient, or a
whole line search, is one call.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from choicefit.compiled import Array
from choicefit.samplers.protocols import LogDensity

Residuals = Callable[[Array], Array]
"""From points (n, dimension) to (n, terms), whose squares add up to minus twice a log density."""

_LENGTHS = np.array([4, 2, 1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4])
_LONGEST_STEP = 1.0


class Mode(NamedTuple):
    """Where a climb ended."""

    point: Array
    log_prob: float
    converged: bool


class Normal(NamedTuple):
    """A normal approximation of a density around one of its modes."""

    mean: Array
    covariance: Array

    @classmethod
    def of(cls, points: Array) -> "Normal":
        return cls(points.mean(axis=0), np.atleast_2d(np.cov(points, rowvar=False)))

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diag(self.covariance))


def _slopes(f: LogDensity, x: Array, log_prob: float, h: Array) -> tuple[Array, Array]:
    """The gradient and the negative curvature on each axis, one-sided beside an infinity."""
    up, down = f(x + np.concatenate([np.diag(h), -np.diag(h)])).reshape(2, -1) - log_prob
    both = np.isfinite(up) & np.isfinite(down)
    up, down = (np.where(np.isfinite(side), side, 0.0) for side in (up, down))
    return (up - down) / np.where(both, 2 * h, h), np.where(both, -(up + down) / h**2, 1 / h)


def highest(modes: list[Mode]) -> Mode:
    return max(modes, key=lambda mode: mode.log_prob)


def maximise(
    f: LogDensity,
    start: Array,
    tolerance: float,
    iterations: int = 300,
    until: Callable[[Array], bool] | None = None,
) -> Mode:
    """BFGS from ``start``, until a restart gains under ``tolerance`` or a point meets ``until``."""
    x, log_prob = start, float(f(start[None])[0])
    gradient, curvature = _slopes(f, x, log_prob, np.full(x.size, 1e-3))
    inverse, gained_since_reset = None, 0.0
    for _ in range(iterations):
        if until and until(x):
            break
        stiffness = np.maximum(np.abs(curvature), 1.0)
        if inverse is None:
            inverse, gained_since_reset = np.diag(1 / stiffness), 0.0
        direction = inverse @ gradient
        direction /= max(np.abs(direction).max() / _LONGEST_STEP, 1.0)
        log_probs = f(x + _LENGTHS[:, None] * direction)
        gain = max(log_probs.max() - log_prob, 0.0)
        if gain > 0:
            step = _LENGTHS[log_probs.argmax()] * direction
            x, log_prob, before = x + step, float(log_probs.max()), gradient
            gradient, curvature = _slopes(f, x, log_prob, 0.01 / np.sqrt(stiffness))
            if (bend := step @ (before - gradient)) > 1e-12:
                update = np.eye(x.size) - np.outer(step, before - gradient) / bend
                inverse = update @ inverse @ update.T + np.outer(step, step) / bend
        gained_since_reset += gain
        if gain < 0.1 * tolerance:
            if gained_since_reset < tolerance:
                return Mode(x, log_prob, True)
            inverse = None
    return Mode(x, log_prob, False)


def maximise_along(
    f: LogDensity, start: Array, precision: Array, tolerance: float, iterations: int = 300
) -> Mode:
    """``maximise`` on the axes of ``precision``. On others, a thin ridge's walls hide its slope."""
    root = np.linalg.inv(np.linalg.cholesky(precision))
    mode = maximise(lambda y: f(start + y @ root), 0 * start, tolerance, iterations)
    return mode._replace(point=start + mode.point @ root)


def curvature(f: LogDensity, mode: Mode) -> Array:
    """Minus the Hessian at ``mode``, by central differences."""
    x, size = mode.point, mode.point.size
    on_axes = _slopes(f, x, mode.log_prob, np.full(size, 1e-3))[1]
    h = 0.2 / np.sqrt(np.maximum(np.abs(on_axes), 1.0))
    rows, columns = np.triu_indices(size)
    steps = np.diag(h)[rows] + np.diag(h)[columns] * (rows != columns)[:, None]
    drops = np.zeros((size, size))
    drops[rows, columns] = drops[columns, rows] = 2 * mode.log_prob - f(x + steps) - f(x - steps)
    alone = np.diag(drops)
    with np.errstate(invalid="ignore"):
        hessian = 0.5 * (drops - alone - alone[:, None]) + np.diag(1.5 * alone)
    return np.where(np.isfinite(hessian), hessian, 0.04 * np.eye(size)) / np.outer(h, h)


def laplace(f: LogDensity, mode: Mode) -> Normal:
    """The normal with the curvature that ``f`` has at ``mode``, but no wider than the prior."""
    strengths, axes = np.linalg.eigh(curvature(f, mode))
    return Normal(mode.point, (axes / np.maximum(np.abs(strengths), 1.0)) @ axes.T)


def least_squares(f: Residuals, start: Array, tolerance: float) -> tuple[Mode, Array]:
    """Where ``f`` comes nearest to zero, and the precision that its slopes imply there.

    This needs first differences only, so a slightly rough ``f`` does not mislead it.
    """
    steps = 1e-3 * np.eye(start.size)

    def slopes(x: Array) -> Array:
        up, down = np.split(f(x + np.concatenate([steps, -steps])), 2)
        return np.nan_to_num((up - down).T / 2e-3)

    found = optimize.least_squares(
        lambda x: f(x[None])[0], start, slopes, ftol=tolerance, xtol=1e-6, max_nfev=400
    )
    return Mode(found.x, -found.cost, found.success), found.jac.T @ found.jac


def best_starts(f: LogDensity, dimension: int, count: int, rng: np.random.Generator) -> Array:
    """The best ``count`` of some random points, which spread wider until enough are possible."""
    found = np.empty((0, dimension))
    for spread in (0.7, 1.5, 3.0, 6.0):
        size = max(100, 4 * count) * (1 if spread < 1 else 10)
        points = rng.normal(size=(size, dimension)) * rng.uniform(0.3, 1, (size, 1)) * spread
        log_probs = f(points)
        order = np.argsort(-log_probs)[: np.isfinite(log_probs).sum()]
        found = np.concatenate([found, points[order]])[:count]
        if len(found) == count:
            break
    return found
