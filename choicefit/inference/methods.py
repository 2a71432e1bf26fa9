"""The four ways to fit one person."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.inference import demcmc, importance, optimise
from choicefit.inference.compose import NeuralLikelihood
from choicefit.inference.correct import Correction
from choicefit.inference.importance import Draws, effective_size, normalised, resample
from choicefit.inference.posterior import CellLikelihood, LogDensity, Posterior
from choicefit.inference.proposal import Proposal
from choicefit.inference.tempering import temper

Generator = np.random.Generator

# Exact evaluations in a round of correction, and the efficiency at which rounds stop.
_PROBES, _ROUNDS, _GOOD_ENOUGH = 160, 5, 0.6
# The spot check fails under this efficiency, or over this shift of a mean in posterior SDs.
_SPOT_DRAWS, _SPOT_EFFICIENCY, _SPOT_SHIFT = 400, 0.2, 0.5
# Under this efficiency the network may have found the wrong peak altogether.
_LOST = 0.02
_STARTS = 4


@dataclass(frozen=True)
class Outcome:
    """Scores drawn for one person, and how."""

    draws: Draws
    method: str
    efficiency: float = math.nan
    notes: list[str] = field(default_factory=list)


def _starts(posterior: Posterior, f: LogDensity, count: int, rng: Generator) -> Array:
    starts = optimise.best_starts(f, posterior.dimension, count, rng)
    if not len(starts):
        posterior.family.check(posterior.design.values(np.zeros((1, posterior.dimension))))
        raise InputError(
            "No parameter values were found under which these trials are possible. If the fastest "
            "RTs come before the non-decision time, leave lapse free or set rt_range."
        )
    return starts


def _laplace(
    posterior: Posterior, likelihood: CellLikelihood, climbs: int, rng: Generator
) -> Proposal:
    """The normal approximation at the highest peak that some climbs reach."""
    starts = _starts(posterior, posterior.density(likelihood), climbs, rng)
    f = posterior.density(likelihood, soft=True)
    peak = max((optimise.maximise(f, x, 0.1) for x in starts), key=lambda peak: peak.height)
    return Proposal.around(peak.point, optimise.laplace(f, peak))


def _settle(
    f: LogDensity, proposal: Proposal, count: int, rng: Generator
) -> tuple[Draws, list[str]]:
    """Draws from ``f`` by importance sampling if its weights are good, or else by tempering."""
    proposal = importance.adapt(f, proposal, 6, rng)[0]
    draws = importance.draw(f, proposal, count, rng)
    if not draws.trouble:
        return draws, []
    return temper(f, proposal, count, rng), ["reached by tempering"]


def network_errors(posterior: Posterior, network: NeuralLikelihood, points: Array) -> Array:
    """Exact minus neural log-likelihood at each point."""
    raw = posterior.neural(network)
    return posterior.density(lambda values: posterior.exact(values) - raw(values), False)(points)


def _corrected(
    posterior: Posterior, network: NeuralLikelihood, rng: Generator
) -> tuple[Proposal, LogDensity | None, Array]:
    """The best corrected density with its proposal, and the raw network's errors at its draws."""
    raw = posterior.neural(network)
    proposal = _laplace(posterior, raw, 1, rng)
    likelihood, seen, raw_errors = raw, [], np.array([-np.inf])
    best: tuple[float, Proposal, LogDensity | None] = (0.0, proposal, None)
    for _ in range(_ROUNDS):
        density = posterior.density(likelihood)
        proposal, points, log_weights = importance.adapt(density, proposal, 5, rng)
        if effective_size(log_weights) < 10:
            break
        values = posterior.design.values(points[resample(normalised(log_weights), _PROBES, rng)])
        exact = posterior.exact(values)
        errors = (exact - likelihood(values)).sum(axis=0)
        raw_errors = errors if likelihood is raw else raw_errors
        efficiency, possible = effective_size(errors) / _PROBES, np.isfinite(errors)
        best = max(best, (efficiency, proposal, density), key=lambda option: option[0])
        if efficiency > _GOOD_ENOUGH or possible.sum() < _PROBES / 2:
            break
        values = values.compress(possible, axis=-1)
        seen.append((posterior.family.to_coordinates(values), exact[:, possible] - raw(values)))
        coordinates, misses = (np.concatenate(x, axis=-1) for x in zip(*seen[-2:], strict=True))
        likelihood = posterior.neural(network, Correction.fit(coordinates, misses))
    return best[1], best[2] if best[0] > 0.2 else None, raw_errors


def _from_laplace(posterior: Posterior, count: int, rng: Generator, why: str) -> Outcome:
    proposal = _laplace(posterior, posterior.exact, _STARTS, rng)
    draws, notes = _settle(posterior.density(posterior.exact), proposal, count, rng)
    return Outcome(draws, "auto", notes=[f"started from a Laplace approximation: {why}", *notes])


def auto(
    posterior: Posterior, network: NeuralLikelihood | None, count: int, rng: Generator
) -> Outcome:
    """The network's posterior, corrected with the exact likelihood."""
    if network is None:
        return _from_laplace(posterior, count, rng, "no network applies to these cells")
    exact = posterior.density(posterior.exact)
    proposal, screen, raw_errors = _corrected(posterior, network, rng)
    draws = importance.draw(exact, proposal, count, rng, screen) if screen else None
    notes: list[str] = []
    if draws is None or draws.trouble:
        draws, notes = _settle(exact, proposal, count, rng)
    if not len(draws.points):
        return _from_laplace(posterior, count, rng, "the network missed the posterior")
    # With w the exact over the raw density, E_raw[w]² / E_raw[w²] = E_raw[w] / E_exact[w].
    some = draws.points[:_SPOT_DRAWS]
    ratio = importance.log_mean(raw_errors) - importance.log_mean(
        network_errors(posterior, network, some)
    )
    efficiency = math.exp(min(ratio, 0.0))
    if draws.trouble or (efficiency < _LOST and _has_rival(posterior, some, rng)):
        prior = Proposal.around(np.zeros(posterior.dimension), np.eye(posterior.dimension))
        draws, notes = temper(exact, prior, count, rng), ["reached by tempering from the prior"]
    return Outcome(draws, "auto", efficiency, notes)


def _has_rival(posterior: Posterior, points: Array, rng: Generator) -> bool:
    """Whether a climb without the network ends outside ``points``, and high enough to count."""
    exact = posterior.density(posterior.exact)
    start = _starts(posterior, exact, 1, rng)[0]
    peak = optimise.maximise(posterior.density(posterior.exact, soft=True), start, 0.5)
    distance = np.abs(peak.point - points.mean(axis=0)) / points.std(axis=0)
    return bool(distance.max() > 4 and peak.height > np.median(exact(points)))


def npe(
    posterior: Posterior, network: NeuralLikelihood | None, count: int, rng: Generator
) -> Outcome:
    """The network's posterior as it is, with a spot check against the exact likelihood."""
    if network is None:
        return auto(posterior, network, count, rng)
    raw = posterior.neural(network)
    proposal = _laplace(posterior, raw, 1, rng)
    draws, notes = _settle(posterior.density(raw), proposal, max(count, _SPOT_DRAWS), rng)
    some = draws.points[:_SPOT_DRAWS]
    errors = network_errors(posterior, network, some)
    efficiency = effective_size(errors) / _SPOT_DRAWS
    shift = np.abs((normalised(errors) @ some - some.mean(axis=0)) / some.std(axis=0)).max()
    trouble = draws.trouble
    if efficiency < _SPOT_EFFICIENCY or shift > _SPOT_SHIFT:
        trouble = "the spot check finds the network off for these data; use method='auto'"
    kept = Draws(draws.points[:count], min(draws.ess, count), trouble)
    return Outcome(kept, "npe", efficiency, notes)


def reference(posterior: Posterior, network: None, count: int, rng: Generator) -> Outcome:
    """DE-MCMC on the exact likelihood."""
    exact, chains = posterior.density(posterior.exact), demcmc.chain_count(posterior.dimension)
    starts = np.resize(_starts(posterior, exact, chains, rng), (chains, posterior.dimension))
    run = demcmc.sample(exact, starts, count, rng)
    note = (
        f"{chains} chains of {run.steps} steps; R-hat {run.rhat:.3f}; effective size {run.ess:.0f}"
    )
    return Outcome(run.draws(count, rng), "demcmc", notes=[note])


def maximum_likelihood(posterior: Posterior, network: None, count: int, rng: Generator) -> Outcome:
    """The best of several climbs. Each first follows the prior, which keeps it off the edges."""
    hard = posterior.density(posterior.exact, prior=False)
    guided, soft = (posterior.density(posterior.exact, prior, soft=True) for prior in (True, False))
    starts = _starts(posterior, hard, _STARTS, rng)
    peaks = [
        optimise.maximise(soft, optimise.maximise(guided, x, 0.1).point, 1e-4, 2000) for x in starts
    ]
    peak = max(peaks, key=lambda peak: peak.height)
    # A maximum on a constraint ends just outside it: step back toward a point that is inside.
    inward = peak.point + np.r_[0, np.geomspace(1e-8, 1, 40)][:, None] * (starts[0] - peak.point)
    trouble = "" if peak.converged else "the optimiser had not converged"
    return Outcome(Draws(inward[[hard(inward).argmax()]], math.nan, trouble), "ml")


METHODS: dict[str, Callable[..., Outcome]] = {
    "auto": auto,
    "npe": npe,
    "demcmc": reference,
    "ml": maximum_likelihood,
}
NEURAL = ("auto", "npe")
