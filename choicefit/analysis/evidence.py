"""One person's marginal likelihood, by bridge sampling (Meng & Wong 1996)."""

import math

import numpy as np
from scipy import optimize, special

from choicefit.compiled import Array
from choicefit.inference.posterior import Posterior
from choicefit.results.estimates import Estimates
from choicefit.samplers.triangular import TriangularMap

_PROPOSED, _MOST_DRAWS = 4000, 4000
# Prior draws are made until this many keep to the constraints, or there have been so many rounds.
_VALID, _ROUNDS = 4000, 50


def _log_valid_share(posterior: Posterior, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the prior's mass inside the constraints, and its variance."""
    inside = posterior.using(lambda values: np.zeros(values.shape[1:])).density(prior=False)
    valid = tried = 0
    while valid < _VALID and tried < _ROUNDS * _VALID:
        valid += np.isfinite(inside(rng.normal(size=(_VALID, posterior.dimension)))).sum()
        tried += _VALID
    return (math.log(valid / tried), 1 / valid - 1 / tried) if valid else (math.nan, math.nan)


def _bridge(at_draws: Array, at_proposals: Array, effective: float) -> tuple[float, float]:
    """From log(density / proposal) at both kinds of point, the log normaliser and its variance."""
    offset = math.log(effective / at_proposals.size)

    def shares(log_z: float) -> tuple[Array, Array]:
        return special.expit(log_z - offset - at_draws), special.expit(
            at_proposals + offset - log_z
        )

    def excess(log_z: float) -> float:
        first, second = shares(log_z)
        return float(effective * first.mean() - second.sum())

    middle = float(np.median(at_draws))
    log_z = optimize.brentq(excess, middle - 500, middle + 500)
    parts = zip(shares(log_z), (effective, at_proposals.size), strict=True)
    return log_z, sum(x.var() / x.mean() ** 2 / size for x, size in parts)


def of_person(fit: Estimates, person: int) -> tuple[float, float]:
    """The log marginal likelihood and its Monte Carlo variance. NaN if the draws are too few."""
    posterior, own = fit.posterior(person), fit.people[person]
    design, rng = posterior.design, np.random.default_rng([fit.seed, person])
    if len(own.values) < 20 * design.dimension:
        return math.nan, math.nan
    scores = design.scoring.scores(
        design.outputs.coefficients(own.labels, own.values[:_MOST_DRAWS])
    )
    # A proposal flatters the draws that it was fitted to, so the other half is used.
    seen, unseen = np.array_split(scores, 2)
    f, proposal = posterior.density(), TriangularMap.matching(seen, np.ones(len(seen)))
    points, log_q = proposal.sample(_PROPOSED, rng)
    at_proposals = np.r_[f(points) - log_q, np.full(_PROPOSED - len(points), -np.inf)]
    effective = len(unseen) * min(own.ess / len(own.values), 1.0)
    log_z, variance = _bridge(f(unseen) - proposal.log_prob(unseen), at_proposals, effective)
    log_share, more = _log_valid_share(posterior, rng)
    return log_z - 0.5 * design.dimension * math.log(2 * math.pi) - log_share, variance + more
