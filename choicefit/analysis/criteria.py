"""One person's part of the criteria by which models are compared.

WAIC and PSIS-LOO follow Vehtari, Gelman and Gabry (2017). The marginal likelihood comes from bridge
sampling (Meng & Wong 1996).
"""

import math

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, special

from choicefit.analysis.predictive import pointwise_log_likelihoods
from choicefit.compiled import Array
from choicefit.inference.posterior import Posterior
from choicefit.results.estimates import Estimates
from choicefit.samplers.triangular import TriangularMap

_POINTWISE_DRAWS = 2000
# Importance weights that all stay under this many times their mean have no tail to smooth.
_EVEN_WEIGHTS = 4.0
# Bridge sampling uses this many draws from the proposal, and at most as many from the posterior.
_BRIDGE_DRAWS = 4000
# Prior draws are made until this many keep to the constraints, or there have been so many rounds.
_VALID, _ROUNDS = 4000, 50


def _criteria(logliks: Array) -> Array:
    """The rows of `pointwise_criteria`, from log-likelihoods (draws, points)."""
    mean = logliks.mean(axis=0)
    centred = logliks - mean
    ratios = np.exp(centred.clip(-700, 700))
    weights = 1 / ratios
    mean_weight, pareto_k = weights.mean(axis=0), np.zeros(mean.size)
    loo = mean - np.log(mean_weight)
    if (uneven := weights.max(axis=0) > _EVEN_WEIGHTS * mean_weight).any():
        rough = np.ascontiguousarray(logliks[:, uneven].T)
        log_weights, pareto_k[uneven] = array_stats.psislw(rough)  # it negates its input
        loo[uneven] = special.logsumexp(log_weights + rough, axis=1)
    variances = np.einsum("dp,dp->p", centred, centred) / (len(logliks) - 1)
    return np.array([mean + np.log(ratios.mean(axis=0)), variances, loo, pareto_k])


def pointwise_criteria(fit: Estimates, person: int) -> Array:
    """Four rows, with a column for each of a person's trials.

    They are the log pointwise predictive density, WAIC's penalty (the posterior variance of the
    log-likelihood), the leave-one-out log predictive density, and Pareto k. That is zero where the
    weights are even.
    """
    result = np.empty((4, fit.trials.people[person].rt.size))
    draws = min(fit._draw_count, _POINTWISE_DRAWS)
    for trials, logliks, point in pointwise_log_likelihoods(fit, person, draws):
        result[:, trials] = _criteria(logliks)[:, point]
    return result


def _log_valid_mass(posterior: Posterior, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the prior's mass inside the constraints, and its variance."""
    inside = posterior.using(lambda values: np.zeros(values.shape[1:])).density(prior=False)
    valid = tried = 0
    while valid < _VALID and tried < _ROUNDS * _VALID:
        valid += np.isfinite(inside(rng.normal(size=(_VALID, posterior.dimension)))).sum()
        tried += _VALID
    return (math.log(valid / tried), 1 / valid - 1 / tried) if valid else (math.nan, math.nan)


def _bridge(at_draws: Array, at_proposals: Array, effective: float) -> tuple[float, float]:
    """The log normalising constant by Meng and Wong's optimal bridge, and its variance.

    Their fixed-point equation is solved as a root, in logistic form so that nothing overflows.

    Args:
        at_draws: The log of the unnormalised density over the proposal's, at posterior draws.
        at_proposals: The same at draws from the proposal.
        effective: The effective sample size of the posterior draws.
    """
    offset = math.log(effective / at_proposals.size)

    def terms(log_z: float) -> tuple[Array, Array]:
        shift = log_z - offset
        return special.expit(shift - at_draws), special.expit(at_proposals - shift)

    def excess(log_z: float) -> float:
        of_draws, of_proposals = terms(log_z)
        return float(effective * of_draws.mean() - of_proposals.sum())

    middle = float(np.median(at_draws))
    log_z = optimize.brentq(excess, middle - 500, middle + 500)
    parts = zip(terms(log_z), (effective, at_proposals.size), strict=True)
    return log_z, sum(x.var() / x.mean() ** 2 / size for x, size in parts)


def log_marginal_likelihood(fit: Estimates, person: int) -> tuple[float, float]:
    """The log marginal likelihood and its Monte Carlo variance. NaN if the draws are too few."""
    posterior, estimates = fit._posterior(person), fit.people[person]
    design, rng = posterior.design, np.random.default_rng([fit.seed, person])
    if fit._draw_count < 20 * design.dimension:
        return math.nan, math.nan
    coefficients = design.outputs.coefficients(estimates.labels, estimates.values[:_BRIDGE_DRAWS])
    # A proposal is too high at the draws that it was fitted to, so the other half is used.
    seen, unseen = np.array_split(design.scoring.scores(coefficients), 2)
    log_prob, proposal = posterior.density(), TriangularMap.matching(seen, np.ones(len(seen)))
    points, log_q = proposal.sample(_BRIDGE_DRAWS, rng)
    at_proposals = np.r_[log_prob(points) - log_q, np.full(_BRIDGE_DRAWS - len(points), -np.inf)]
    at_draws = log_prob(unseen) - proposal.log_prob(unseen)
    effective = len(unseen) * min(estimates.ess / fit._draw_count, 1.0)
    log_z, variance = _bridge(at_draws, at_proposals, effective)
    log_mass, more = _log_valid_mass(posterior, rng)
    return log_z - 0.5 * design.dimension * math.log(2 * math.pi) - log_mass, variance + more
