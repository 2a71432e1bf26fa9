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
    peak, precision = optimise.least_squares(posterior.guide, start, 1e-3)
    return optimise.maximise_along(soft, peak.point, precision, 1e-2, 2000)


def _statistic(name: str, posterior: Posterior, start: Array) -> Peak:
    """Far from the data, G² is a gentler guide than chi-square."""
    for statistic, prior, tolerance in (("g2", True, 1e-3), (name, False, 1e-6)):
        misses = partial(posterior.bins.residuals, statistic, posterior.family)
        peak = optimise.least_squares(posterior.residuals(misses, prior), start, tolerance)[0]
        start = peak.point
    return peak


def best(posterior: Posterior, method: str, rng: np.random.Generator) -> Peak:
    """The highest likelihood (``"ml"``), or the lowest ``"g2"`` or ``"chi2"``."""
    climb = (
        partial(_likelihood, posterior)
        if method == "ml"
        else partial(_statistic, method, posterior)
    )
    hard = posterior.density(posterior.exact, prior=False)
    starts = peaks.random_starts(posterior, posterior.exact, peaks.STARTS, rng, prior=False)
    found = [climb(x) for x in starts]
    found += map(
        climb, peaks.rival_starts(posterior, posterior.exact, optimise.highest(found).point)
    )
    rugged = any(1 < optimise.highest(found).height - x.height < peaks.RUGGED for x in found)
    if rugged and not posterior.family.ridged:
        found += map(climb, peaks.survey(posterior, posterior.exact, rng))
    peak = optimise.highest(found)
    if method != "ml":
        misses = partial(posterior.bins.residuals, method, posterior.family)
        hard = posterior.density(lambda values: -(misses(values) ** 2), prior=False)
    # A maximum on a constraint ends just outside it: step back toward a point that is inside.
    inward = peak.point + np.r_[0, np.geomspace(1e-8, 1, 40)][:, None] * (starts[0] - peak.point)
    return replace(peak, point=inward[hard(inward).argmax()])
