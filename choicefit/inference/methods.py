"""The ways to fit one person.

Those that draw from a posterior with a network's help share one pipeline: an initial guess, a
search for other modes, a proposal, adaptive SMC, and diagnostics.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import clauses, listing
from choicefit.inference import diagnostics, modes, point_estimates
from choicefit.inference.correction import correct
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.modes import Effort
from choicefit.inference.neural import Neural
from choicefit.inference.outline import Outline, coarsest
from choicefit.inference.posterior import Posterior
from choicefit.inference.search import Start, other_modes, search_for
from choicefit.samplers import mcmc, smc
from choicefit.samplers.optimise import Normal
from choicefit.samplers.protocols import Draws, Generator, LogDensity, Target
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import (
    effective_size,
    flattened,
    largest_shift,
    log_mean,
    normalised,
    resample,
)

SPOT_FAILURE = "the spot check finds the network off for these data; use method='auto'"
_NOT_COVERED = "the estimate lies where the network was not corrected; use method='auto'"
_LAPLACE = "started from a Laplace approximation"


@dataclass(frozen=True)
class Outcome:
    """Scores drawn for one person, and how."""

    draws: Draws
    method: str
    efficiency: float = math.nan
    made: float | None = None
    """The effective size before thinning, if that is more than the draws'."""
    chains: int = 1
    moved: float = math.nan
    """How far the last round of a correction by simulation moved a mean, in posterior SDs."""


def sample(posterior: Posterior, start: Start, count: int, rng: Generator) -> Draws:
    """``count`` draws from ``posterior``, whichever likelihood it carries."""
    return search_for(posterior.family).sample(posterior, start, count, rng)


def network_errors(posterior: Posterior, network: Neural, points: Array) -> Array:
    """Exact minus neural log-likelihood at each point."""
    exact, neural = posterior.likelihood, network.posterior.likelihood
    return posterior.using(lambda values: exact(values) - neural(values)).density(False)(points)


def _laplace_start(posterior: Posterior, effort: Effort, rng: Generator) -> Start:
    starts = modes.random_starts(posterior, TUNING.climbs, rng)
    return Start.at(search_for(posterior.family).approximate(posterior, starts), effort)


def _is_close(errors: Array) -> bool:
    return effective_size(errors) > TUNING.trusted * errors.size


def _tilted(neural: Posterior, points: Array, errors: Array) -> LogDensity | None:
    """The density plus the linear trend of its ``errors`` at ``points``, if that makes it close.

    With thousands of trials a posterior is narrow, and a network's error is nearly linear over it.
    """
    f, terms = neural.density(), np.column_stack([points, np.ones(len(points))])
    if len(points) < 2 * terms.shape[1] or not np.isfinite(errors).all():
        return f if _is_close(errors) else None
    trend = np.linalg.lstsq(terms, errors)[0]
    # New points have larger errors than those that were fitted, by about this factor.
    residuals = (errors - terms @ trend) / (1 - terms.shape[1] / len(points))
    return (lambda x: f(x) + x @ trend[:-1]) if _is_close(residuals) else None


def _network_start(
    posterior: Posterior, network: Neural, rng: Generator
) -> tuple[Start | None, Array]:
    """As much as the networks can be trusted to say, if anything; and their errors."""
    neural, effort = network.posterior, Effort.SURVEY_IF_RUGGED
    proposal, weighted = network.adapted(rng)
    if np.isfinite(weighted.log_weights).sum() < TUNING.probes:
        return None, np.array([-np.inf])
    chosen = resample(flattened(weighted.log_weights, TUNING.probes / 2), TUNING.probes, rng)
    errors = network_errors(posterior, network, points := weighted.points[chosen])
    low, high = np.quantile(errors, [0.16, 0.84], method="nearest")
    sd = (high - low) / 2 if low > -np.inf else np.inf
    mode = Normal.of(proposal.sample(300, rng)[0])
    if sd < TUNING.useful_error:
        start = Start(mode, proposal, effort)
        if not posterior.family.timed:  # ratings, whose exact likelihood is the cheaper one
            return start, errors
        searched, tilted = neural if _is_close(errors) else None, _tilted(neural, points, errors)
        return start._replace(searched=searched, surrogate=tilted), errors
    if sd < TUNING.usual_error * math.sqrt(posterior.cells.answered.sum()):
        exact_mode = search_for(posterior.family).approximate(posterior, mode.mean[None])
        return Start.at(exact_mode, effort), errors
    return None, errors


def _prior_start(posterior: Posterior) -> Start:
    size = posterior.dimension
    return Start.at(Normal(np.zeros(size), np.eye(size)), Effort.NONE)


def _emulated(posterior: Posterior, network: Neural | None, count: int, rng: Generator) -> Outcome:
    """An emulator works inward from the prior, so the networks are only assessed."""
    draws = sample(posterior, _prior_start(posterior), count, rng)
    if network is None or not len(draws.points):
        return Outcome(draws, "auto")
    # As in ``auto``, with E_raw[w] = 1 / E_exact[1 / w].
    errors = network_errors(posterior, network, draws.points[: TUNING.probes])
    return Outcome(draws, "auto", math.exp(-log_mean(-errors) - log_mean(errors)))


def auto(posterior: Posterior, network: Neural | None, count: int, rng: Generator) -> Outcome:
    """The exact posterior, starting from the networks'."""
    if search_for(posterior.family).costly:
        return _emulated(posterior, network, count, rng)
    if network is None:
        draws = sample(
            posterior, _laplace_start(posterior, Effort.SURVEY_IF_RUGGED, rng), count, rng
        )
        return Outcome(draws.noting(f"{_LAPLACE}: no network applies"), "auto")
    start, raw_errors = _network_start(posterior, network, rng)
    draws = sample(posterior, start or _laplace_start(posterior, Effort.SURVEY, rng), count, rng)
    if not start:
        draws = draws.noting(f"{_LAPLACE}: the network was too far off")
    if not len(draws.points):
        return Outcome(draws, "auto")
    # With w the exact over the raw density, E_raw[w]² / E_raw[w²] = E_raw[w] / E_exact[w].
    errors = network_errors(posterior, network, draws.points[: TUNING.probes])
    return Outcome(draws, "auto", math.exp(min(log_mean(raw_errors) - log_mean(errors), 0.0)))


def npe(posterior: Posterior, network: Neural | None, count: int, rng: Generator) -> Outcome:
    """The networks' posterior as it is, with a spot check against the exact likelihood."""
    if network is None:
        return auto(posterior, network, count, rng)
    if not posterior.family.likelihood:
        return _uncorrected(network, count, rng)
    costly = search_for(posterior.family).costly
    start = _prior_start(posterior) if costly else Start.at(network.mode(rng, 1.0), Effort.NONE)
    draws = sample(network.posterior, start, max(count, TUNING.spot_draws), rng)
    for size, least, most in TUNING.spot_checks:
        errors = network_errors(posterior, network, some := draws.points[:size])
        efficiency = effective_size(errors) / size
        if efficiency >= least and largest_shift(normalised(errors) @ some, some) <= most:
            break
    else:
        draws = replace(draws, failure=SPOT_FAILURE)
    return Outcome(draws.first(count), "npe", efficiency)


def _uncorrected(network: Neural, count: int, rng: Generator) -> Outcome:
    """The networks' posterior for a family without a likelihood, with the checks that remain."""
    start = Start.at(network.mode(rng), Effort.SURVEY_IF_RUGGED, network.posterior)
    near = Outline.of_scores(network.posterior, start.proposal.sample(Outline.DRAWS, rng)[0])
    posterior = network.posterior.under(coarsest(network.likelihood, [near]))
    network, draws = replace(network, posterior=posterior), sample(posterior, start, count, rng)
    failure = draws.failure or diagnostics.failure(network, draws.points, rng)
    return Outcome(replace(draws, failure=failure).noting(diagnostics.NOTE), "npe")


def reference(posterior: Posterior, network: None, count: int, rng: Generator) -> Outcome:
    """DE-MCMC on the exact likelihood."""
    chains = mcmc.chain_count(posterior.dimension)
    starts = np.resize(modes.random_starts(posterior, chains, rng), (chains, posterior.dimension))
    run = mcmc.sample(posterior.density(), starts, count, rng)
    note = f"{chains} chains of {run.steps} steps; R-hat {run.rhat:.3f}"
    notes = note, f"effective size {run.ess:.0f}"
    draws = replace(run.draws(count, rng), points=run.by_chain(count), notes=notes)
    if not draws.failure and _missed_a_mode(posterior, run.draws(mcmc.LEAST_ESS, rng).points, rng):
        draws = replace(draws, failure="the chains missed a mode; use method='auto'")
    return Outcome(draws, "demcmc", made=run.ess, chains=chains)


def _missed_a_mode(posterior: Posterior, points: Array, rng: Generator) -> bool:
    """Chains that all sit on one mode agree with each other, so R-hat cannot see a second."""
    known, f = Normal.of(points), posterior.density()
    if not (others := other_modes(posterior, known, Effort.SURVEY_IF_RUGGED, rng)):
        return False
    visited = Start(known, TriangularMap.matching(points, np.ones(len(points))), Effort.NONE)
    proposal = smc.adapt(f, visited.with_modes(others).proposal, rng)[0]
    weighted = smc.importance(Target(f), proposal, TUNING.spot_draws, TUNING.budgets[-1], rng)[0]
    means = normalised(weighted.log_weights) @ weighted.points
    return largest_shift(means, points) > TUNING.spot_shift


def estimate(
    method: str, posterior: Posterior, network: None, count: int, rng: Generator
) -> Outcome:
    """The point of maximum likelihood, or of least G² or chi-square."""
    mode = point_estimates.best(posterior, method, rng)
    failure = "" if mode.converged else "the optimiser had not converged"
    if names := point_estimates.unbounded(posterior, method, mode.point):
        failure = (
            f"the best fit is at infinity, or is not unique, for {listing(names, 6)}; use "
            "method='auto', whose priors keep it finite"
        )
    return Outcome(Draws(mode.point[None], math.nan, failure), method)


METHODS: dict[str, Callable[..., Outcome]] = {
    "auto": auto,
    "npe": npe,
    "demcmc": reference,
    **{name: partial(estimate, name) for name in ("ml", *STATISTICS)},
}
NEURAL = ("auto", "npe")


def run(
    method: str, posterior: Posterior, network: Neural | None, count: int, rng: Generator
) -> tuple[Posterior, Outcome]:
    """One of ``METHODS``, and the posterior that it was run on.

    Without an exact likelihood, every method but ``"npe"`` first corrects the network's.
    """
    if posterior.family.likelihood or method == "npe":
        return posterior, METHODS[method](posterior, network, count, rng)
    assert network
    wanted = count if method == "auto" else TUNING.fewest_draws
    posterior, _, draws, moved = corrected = correct(network, wanted, rng)
    if method == "auto":
        return posterior, Outcome(draws, method, moved=moved)
    outcome = METHODS[method](posterior, None, count, rng)
    astray = "" if corrected.covers(outcome.draws.points) else _NOT_COVERED
    failure = clauses(outcome.draws.failure, draws.failure, astray)
    found = replace(outcome.draws, failure=failure).noting(draws.notes[0])
    return posterior, replace(outcome, draws=found, moved=moved)
