"""Point estimates: the best of several climbs."""

from functools import partial

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import modes
from choicefit.inference.posterior import Posterior
from choicefit.inference.search import search_for
from choicefit.model.outputs import Label
from choicefit.samplers import optimise
from choicefit.samplers.optimise import Mode
from choicefit.samplers.protocols import LogDensity
from choicefit.samplers.tuning import TUNING

# A direction is flat if a step of one score along it costs less than this many nats.
_FLAT = 0.05
# The scores by which a flat direction is followed, and the nats that a level path may lose.
_FAR, _LEVEL = 3.0, 0.01


def _statistic(name: str, posterior: Posterior, start: Array) -> Mode:
    """Far from the data, G² is a gentler guide than chi-square."""
    for statistic, prior, tolerance in (("g2", True, 1e-3), (name, False, 1e-6)):
        errors = partial(posterior.bins.residuals, statistic, posterior.distribution)
        mode = optimise.least_squares(posterior.residuals(errors, prior), start, tolerance)[0]
        start = mode.point
    return mode


def _objective(posterior: Posterior, method: str, soft: bool) -> LogDensity:
    """The log-likelihood, or minus half of the statistic."""
    return (posterior if method == "ml" else posterior.by_statistic(method)).density(False, soft)


def unbounded(posterior: Posterior, method: str, point: Array) -> list[Label]:
    """The values that can grow without end at no cost, as d prime can without false alarms.

    A value that only nears the end of its range, such as an SD of zero, has a proper estimate.
    """
    f, report = _objective(posterior, method, soft=True), posterior.design.report
    mode = Mode(point, float(f(point[None])[0]), True)
    strengths, axes = np.linalg.eigh(optimise.curvature(f, mode))
    flat, found = axes.T[strengths < 2 * _FLAT], np.zeros(len(posterior.design.labels), bool)

    bar = mode.log_prob - _LEVEL

    def grown(other: Array) -> Array:
        before, after = np.abs(report(np.array([point, other])))
        return np.asarray(after > before + 1)

    for start in point + _FAR * np.r_[flat, -flat]:
        if (grown(start) & ~found).any() and np.isfinite(f(start[None])[0]):
            end = optimise.maximise(f, start, 0.1 * _LEVEL, 50, lambda x: f(x[None])[0] > bar)
            found |= grown(end.point) & (end.log_prob > bar)
    return [label for label, free in zip(posterior.design.labels, found, strict=True) if free]


def best(posterior: Posterior, method: str, rng: np.random.Generator) -> Mode:
    """The highest likelihood (``"ml"``), or the lowest ``"g2"`` or ``"chi2"``."""
    search = search_for(posterior.family)
    one = search.maximum_likelihood if method == "ml" else partial(_statistic, method)
    climb = partial(one, posterior)
    starts = modes.random_starts(posterior, TUNING.climbs, rng, prior=False)
    found = [climb(x) for x in starts]
    found += map(climb, modes.initial_guesses(posterior, optimise.highest(found).point))
    rugged = any(1 < optimise.highest(found).log_prob - x.log_prob < TUNING.rugged for x in found)
    if rugged and not search.costly:
        found += map(climb, modes.survey(modes.thinned(posterior), rng))
    mode = optimise.highest(found)
    # A maximum on a constraint ends just outside it: step back toward a point that is inside.
    inward = mode.point + np.r_[0, np.geomspace(1e-8, 1, 40)][:, None] * (starts[0] - mode.point)
    return mode._replace(point=inward[_objective(posterior, method, soft=False)(inward).argmax()])
