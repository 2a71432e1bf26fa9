"""Point estimates: the best of several climbs."""

from dataclasses import replace
from functools import partial

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import modes
from choicefit.inference.posterior import LogDensity, Posterior
from choicefit.model.outputs import Label
from choicefit.samplers import optimise
from choicefit.samplers.optimise import Mode

# A direction is flat if a step of one score along it costs less than this many nats.
_FLAT = 0.05
# The scores by which a flat direction is followed, and the nats that a level path may lose.
_FAR, _LEVEL = 3.0, 0.01

# Each climb first follows the prior, which keeps it off the edges.


def _likelihood(posterior: Posterior, start: Array) -> Mode:
    guided, soft = (posterior.density(posterior.exact, prior, soft=True) for prior in (True, False))
    if not posterior.family.ridged:
        return optimise.maximise(soft, optimise.maximise(guided, start, 0.1).point, 1e-4, 2000)
    peak, precision = optimise.least_squares(posterior.guide, start, 1e-3)
    return optimise.maximise_along(soft, peak.point, precision, 1e-2, 2000)


def _statistic(name: str, posterior: Posterior, start: Array) -> Mode:
    """Far from the data, G² is a gentler guide than chi-square."""
    for statistic, prior, tolerance in (("g2", True, 1e-3), (name, False, 1e-6)):
        misses = partial(posterior.bins.residuals, statistic, posterior.family)
        peak = optimise.least_squares(posterior.residuals(misses, prior), start, tolerance)[0]
        start = peak.point
    return peak


def _objective(posterior: Posterior, method: str, soft: bool) -> LogDensity:
    """The log-likelihood, or minus half of the statistic."""
    if method == "ml":
        return posterior.density(posterior.exact, prior=False, soft=soft)
    misses = partial(posterior.bins.residuals, method, posterior.family)
    return posterior.density(lambda values: -0.5 * misses(values) ** 2, prior=False, soft=soft)


def unbounded(posterior: Posterior, method: str, point: Array) -> list[Label]:
    """The values that can grow without end at no cost, as d prime can without false alarms.

    A value that only nears the end of its range, such as an SD of zero, has a proper estimate.
    """
    f, report = _objective(posterior, method, soft=True), posterior.design.report
    peak = Mode(point, float(f(point[None])[0]), True)
    strengths, axes = np.linalg.eigh(optimise.curvature(f, peak))
    flat, found = axes.T[strengths < 2 * _FLAT], np.zeros(len(posterior.design.labels), bool)

    bar = peak.height - _LEVEL

    def grown(other: Array) -> Array:
        before, after = np.abs(report(np.array([point, other])))
        return np.asarray(after > before + 1)

    for start in point + _FAR * np.r_[flat, -flat]:
        if (grown(start) & ~found).any() and np.isfinite(f(start[None])[0]):
            end = optimise.maximise(f, start, 0.1 * _LEVEL, 50, lambda x: f(x[None])[0] > bar)
            found |= grown(end.point) & (end.height > bar)
    return [label for label, free in zip(posterior.design.labels, found, strict=True) if free]


def best(posterior: Posterior, method: str, rng: np.random.Generator) -> Mode:
    """The highest likelihood (``"ml"``), or the lowest ``"g2"`` or ``"chi2"``."""
    climb = (
        partial(_likelihood, posterior)
        if method == "ml"
        else partial(_statistic, method, posterior)
    )
    starts = modes.random_starts(posterior, posterior.exact, modes.STARTS, rng, prior=False)
    found = [climb(x) for x in starts]
    found += map(
        climb, modes.rival_starts(posterior, posterior.exact, optimise.highest(found).point)
    )
    rugged = any(1 < optimise.highest(found).height - x.height < modes.RUGGED for x in found)
    if rugged and not posterior.family.ridged:
        found += map(climb, modes.survey(posterior, posterior.exact, rng))
    peak = optimise.highest(found)
    # A maximum on a constraint ends just outside it: step back toward a point that is inside.
    inward = peak.point + np.r_[0, np.geomspace(1e-8, 1, 40)][:, None] * (starts[0] - peak.point)
    return replace(peak, point=inward[_objective(posterior, method, soft=False)(inward).argmax()])
