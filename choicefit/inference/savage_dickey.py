"""The Bayes factor for a difference against none, from draws (Dickey & Lientz 1970)."""

import math

import numpy as np
from scipy import stats

from choicefit.compiled import Array

# The width of the local fit, in normal scores, is this over the fifth root of the effective size.
_WIDTH = 2.0
# The fit is centred no further out than where this many effective draws lie beyond it.
_BEYOND = 50
# A prior with less than this share on one side of zero has no density there to speak of.
_LEAST_SHARE = 0.002
# The degrees of freedom of a t distribution that is as good as normal.
_NORMAL = 1e6


def log_density_at_zero(draws: Array, effective: float, freedom: float) -> float:
    """From the slope of the draws against the quantiles of Student's t, near zero.

    That is exact for a t distribution with this ``freedom``, as the posterior of a mean nearly is.
    It follows any other shape as far as the draws reach, and goes on from there with a t's tail.
    """
    ordered = np.sort(draws[np.isfinite(draws)])
    levels = (np.arange(ordered.size) + 0.5) / ordered.size
    edge = min(_BEYOND / effective, 0.5)
    centre = stats.norm.ppf(np.clip((ordered < 0).mean(), edge, 1 - edge))
    roots = np.exp(-0.25 * ((stats.norm.ppf(levels) - centre) * effective**0.2 / _WIDTH) ** 2)
    near = roots > 0.1  # a heavy tail would outweigh any weight
    slope, intercept = np.polyfit(
        stats.t.ppf(levels[near], freedom), ordered[near], 1, w=roots[near]
    )
    return (
        float(stats.t.logpdf(-intercept / slope, freedom) - math.log(slope))
        if slope > 0
        else math.nan
    )


def bayes_factor(prior: Array, posterior: Array, effective: float, freedom: float) -> float:
    """The prior's density at zero over the posterior's. NaN if the prior rules zero out."""
    if min((prior < 0).mean(), (prior > 0).mean()) < _LEAST_SHARE:
        return math.nan
    # A prior on the natural scale can have a cusp at zero, so its fit is kept very narrow.
    before = log_density_at_zero(prior, float(prior.size) ** 1.5, _NORMAL)
    with np.errstate(over="ignore"):
        return float(np.exp(before - log_density_at_zero(posterior, effective, freedom)))
