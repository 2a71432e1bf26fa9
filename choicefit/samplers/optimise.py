"""Maximising a log density that is cheap in batches, and may be minus infinity in places.

scipy's optimisers ask for one point at a time and stop at an infinity. Here a whole gradient, or a
whole line search, is one call.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from choicefit.compiled import Array
from choicefit.inference.posterior import LogDensity, Residuals

_LENGTHS = np.array([4, 2, 1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4])
_LONGEST_STEP = 1.0


@dataclass(frozen=True)
class Mode:
    point: Array
    height: float
    converged: bool


def _slopes(f: LogDensity, x: Array, height: float, h: Array) -> tuple[Array, Array]:
    """The gradient and the negative curvature on each axis, one-sided beside an infinity."""
    up, down = f(x + np.concatenate([np.diag(h), -np.diag(h)])).reshape(2, -1) - height
    both = np.isfinite(up) & np.isfinite(down)
    up, down = (np.where(np.isfinite(side), side, 0.0) for side in (up, down))
    return (up - down) / np.where(both, 2 * h, h), np.where(both, -(up + down) / h**2, 1 / h)


def highest(peaks: list[Mode]) -> Mode:
    return max(peaks, key=lambda peak: peak.height)


def maximise(
    f: LogDensity,
    start: Array,
    tolerance: float,
    iterations: int = 300,
    until: Callable[[Array], bool] | None = None,
) -> Mode:
    """BFGS from ``start``, until a restart gains under ``tolerance`` or a point meets ``until``."""
    x, height = start, float(f(start[None])[0])
    gradient, curvature = _slopes(f, x, height, np.full(x.size, 1e-3))
    inverse, gained_since_reset = None, 0.0
    for _ in range(iterations):
        if until and until(x):
            break
        stiffness = np.maximum(np.abs(curvature), 1.0)
        if inverse is None:
            inverse, gained_since_reset = np.diag(1 / stiffness), 0.0
        direction = inverse @ gradient
        direction /= max(np.abs(direction).max() / _LONGEST_STEP, 1.0)
        heights = f(x + _LENGTHS[:, None] * direction)
        gain = max(heights.max() - height, 0.0)
        if gain > 0:
            step = _LENGTHS[heights.argmax()] * direction
            x, height, before = x + step, float(heights.max()), gradient
            gradient, curvature = _slopes(f, x, height, 0.01 / np.sqrt(stiffness))
            if (bend := step @ (before - gradient)) > 1e-12:
                update = np.eye(x.size) - np.outer(step, before - gradient) / bend
                inverse = update @ inverse @ update.T + np.outer(step, step) / bend
        gained_since_reset += gain
        if gain < 0.1 * tolerance:
            if gained_since_reset < tolerance:
                return Mode(x, height, True)
            inverse = None
    return Mode(x, height, False)


def maximise_along(
    f: LogDensity, start: Array, precision: Array, tolerance: float, iterations: int = 300
) -> Mode:
    """``maximise`` on the axes of ``precision``. On others, a thin ridge's walls hide its slope."""
    root = np.linalg.inv(np.linalg.cholesky(precision))
    peak = maximise(lambda y: f(start + y @ root), 0 * start, tolerance, iterations)
    return replace(peak, point=start + peak.point @ root)


def curvature(f: LogDensity, peak: Mode) -> Array:
    """Minus the Hessian at ``peak``, by central differences."""
    x, size = peak.point, peak.point.size
    on_axes = _slopes(f, x, peak.height, np.full(size, 1e-3))[1]
    h = 0.2 / np.sqrt(np.maximum(np.abs(on_axes), 1.0))
    rows, columns = np.triu_indices(size)
    steps = np.diag(h)[rows] + np.diag(h)[columns] * (rows != columns)[:, None]
    drops = np.zeros((size, size))
    drops[rows, columns] = drops[columns, rows] = 2 * peak.height - f(x + steps) - f(x - steps)
    alone = np.diag(drops)
    with np.errstate(invalid="ignore"):
        hessian = 0.5 * (drops - alone - alone[:, None]) + np.diag(1.5 * alone)
    return np.where(np.isfinite(hessian), hessian, 0.04 * np.eye(size)) / np.outer(h, h)


def laplace(f: LogDensity, peak: Mode) -> Array:
    """The covariance that the curvature at ``peak`` implies, at most the identity."""
    strengths, axes = np.linalg.eigh(curvature(f, peak))
    return (axes / np.maximum(np.abs(strengths), 1.0)) @ axes.T


def least_squares(
    f: Residuals, start: Array, tolerance: float, target: Array | float = 0.0
) -> tuple[Mode, Array]:
    """Where ``f`` comes nearest to ``target``, and the precision that its slopes imply there.

    This needs first differences only, so a slightly rough ``f`` does not mislead it.
    """
    steps = 1e-3 * np.eye(start.size)

    def slopes(x: Array) -> Array:
        up, down = np.split(f(x + np.concatenate([steps, -steps])), 2)
        return np.nan_to_num((up - down).T / 2e-3)

    found = optimize.least_squares(
        lambda x: f(x[None])[0] - target, start, slopes, ftol=tolerance, xtol=1e-6, max_nfev=400
    )
    return Mode(found.x, -found.cost, found.success), found.jac.T @ found.jac


def best_starts(f: LogDensity, dimension: int, count: int, rng: np.random.Generator) -> Array:
    """The best ``count`` of some random points, which spread wider until enough are possible."""
    found = np.empty((0, dimension))
    for spread in (0.7, 1.5, 3.0, 6.0):
        size = max(100, 4 * count) * (1 if spread < 1 else 10)
        points = rng.normal(size=(size, dimension)) * rng.uniform(0.3, 1, (size, 1)) * spread
        heights = f(points)
        order = np.argsort(-heights)[: np.isfinite(heights).sum()]
        found = np.concatenate([found, points[order]])[:count]
        if len(found) == count:
            break
    return found
