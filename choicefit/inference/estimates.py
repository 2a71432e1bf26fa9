"""Point estimates: the best of several climbs."""

from dataclasses import replace
from functools import partial

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import optimise, peaks
from choicefit.inference.optimise import Peak
from choicefit.inference.posterior import Posterior

# Each climb first follows the prior, which keeps it off the edges.


def _likelihood(posterior: Posterior, start: Array) -> Peak:
    guided, soft = (posterior.density(posterior.exact, prior, soft=True) for prior in (True, False))
    if not posterior.family.ridged:
        return optimise.maximise(soft, optimise.maximise(guided, start, 0.1).point, 1e-4, 2000)
    # Slopes are lost in a thin ridge's walls, unless the axes run along it.
    peak, precision = optimise.least_squares(posterior.guide, start, 1e-3)
    root, origin = np.linalg.inv(np.linalg.cholesky(precision)), peak.point
    peak = optimise.maximise(lambda y: soft(origin + y @ root), 0 * origin, 1e-2, 2000)
    return replace(peak, point=origin + peak.point @ root)


def _statistic(name: str, posterior: Posterior, start: Array) -> Peak:
    """Far from the data, G² is a gentler guide than chi-square."""
    guided = optimise.least_squares(posterior.residuals(posterior.bins, "g2", True), start, 1e-3)[0]
    goal = posterior.residuals(posterior.bins, name, False)
    return optimise.least_squares(goal, guided.point, 1e-6)[0]


def best(posterior: Posterior, method: str, rng: np.random.Generator) -> Peak:
    """The highest likelihood (``"ml"``), or the lowest ``"g2"`` or ``"chi2"``."""
    climb = (
        partial(_likelihood, posterior)
        if method == "ml"
        else partial(_statistic, method, posterior)
    )
    hard = posterior.density(posterior.exact, prior=False)
    starts = peaks.random_starts(posterior, hard, peaks.STARTS, rng)
    found = [climb(x) for x in starts]
    found += map(climb, peaks.rival_starts(posterior, optimise.highest(found).point))
    rugged = any(1 < optimise.highest(found).height - x.height < peaks.RUGGED for x in found)
    if rugged and not posterior.family.ridged:
        found += map(climb, peaks.survey(posterior, rng))
    peak = optimise.highest(found)
    if method != "ml":
        misses = partial(posterior.bins.residuals, method, posterior.family)
        hard = posterior.density(lambda values: -(misses(values) ** 2), prior=False)
    # A maximum on a constraint ends just outside it: step back toward a point that is inside.
    inward = peak.point + np.r_[0, np.geomspace(1e-8, 1, 40)][:, None] * (starts[0] - peak.point)
    return replace(peak, point=inward[hard(inward).argmax()])
