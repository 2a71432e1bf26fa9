"""How well a fit would predict each trial if it had not seen it: WAIC and PSIS-LOO.

Both follow Vehtari, Gelman and Gabry (2017).
"""

from collections.abc import Iterator

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from choicefit.compiled import Array
from choicefit.results.estimates import Estimates

COLUMNS = ("lpd", "p_waic", "loo", "k")
_MOST_DRAWS = 2000
# The trials whose log-likelihoods are held at once.
_CHUNK = 1000
# Weights that all stay under this many times their mean have no tail to smooth.
_EVEN = 4.0


def _of_points(logliks: Array) -> Array:
    """``COLUMNS`` for log-likelihoods (draws, points). Pareto k is zero where weights are even."""
    middle = logliks.mean(axis=0)
    centred = logliks - middle
    ratios = np.exp(centred.clip(-700, 700))
    weights = 1 / ratios
    usual, shapes = weights.mean(axis=0), np.zeros(middle.size)
    loo = middle - np.log(usual)
    if (uneven := weights.max(axis=0) > _EVEN * usual).any():
        own = np.ascontiguousarray(logliks[:, uneven].T)
        log_weights, shapes[uneven] = array_stats.psislw(own)  # it negates its input
        loo[uneven] = special.logsumexp(log_weights + own, axis=1)
    variances = np.einsum("dp,dp->p", centred, centred) / (len(logliks) - 1)
    return np.array([middle + np.log(ratios.mean(axis=0)), variances, loo, shapes])


def log_likelihoods(
    fit: Estimates, person: int, count: int
) -> Iterator[tuple[Array, Array, Array]]:
    """One person's trials in parts, at ``count`` of their draws.

    Each part has its trials' places, log-likelihoods (draws, points), and each trial's point.
    """
    design, own = fit.posterior(person).design, fit.trials.people[person]
    family, order = design.family, np.argsort(design.cell, kind="stable")
    estimates = fit.people[person]
    draws = estimates.values[fit.spread(count)]
    coefficients = design.outputs.coefficients(estimates.labels, draws)
    for part in np.array_split(order, -(-order.size // _CHUNK)):
        cells, cell = np.unique(design.cell[part], return_inverse=True)
        values = family.clip(design.wiring.stacked(cells).values(coefficients))
        trials = (
            cell,
            own.coded[part],
            own.rt[part],
            family.responses,
            own.within(fit.trials.window),
        )
        logliks, point = family.exact.pointwise(values, *trials)
        yield part, logliks, point


def of_trials(fit: Estimates, person: int) -> Array:
    """``COLUMNS`` for each of one person's trials, in their order."""
    result = np.empty((len(COLUMNS), fit.trials.people[person].rt.size))
    count = min(len(fit.people[person].values), _MOST_DRAWS)
    for part, logliks, point in log_likelihoods(fit, person, count):
        result[:, part] = _of_points(logliks)[:, point]
    return result
