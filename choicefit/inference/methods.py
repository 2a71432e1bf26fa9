"""The ways to fit one person."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import listing
from choicefit.inference import diagnostics, modes, point_estimates
from choicefit.inference.correct import Correction
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.neural import Neural
from choicefit.inference.posterior import CellLikelihood, LogDensity, Posterior
from choicefit.samplers import importance, mcmc
from choicefit.samplers.importance import Draws, effective_size, normalised, resample
from choicefit.samplers.mcmc import LEAST_ESS
from choicefit.samplers.proposals import Proposal
from choicefit.samplers.smc import temper

Generator = np.random.Generator

# Exact evaluations in a round of correction, and the efficiency at which rounds stop.
_PROBES, _ROUNDS, _GOOD_ENOUGH = 160, 5, 0.6
# The spot check fails under this efficiency, or over this shift of a mean in posterior SDs.
_SPOT_DRAWS, _SPOT_EFFICIENCY, _SPOT_SHIFT = 400, 0.2, 0.5
# Under this efficiency, even corrected, the network is a worse start than none.
_LOST = 0.2
# Over this raw efficiency, the network may do the searching and the tempering.
_TRUSTED = 0.4
# With fewer trials, chains on the exact likelihood are as fast as on the network.
_COSTLY = 1200
_HINTS = 20


@dataclass(frozen=True)
class Outcome:
    """Scores drawn for one person, and how."""

    draws: Draws
    method: str
    efficiency: float = math.nan
    made: float | None = None
    """The effective size before thinning, if that is more than the draws'."""
    chains: int = 1


def _settle(
    f: LogDensity,
    starts: list[Proposal],
    count: int,
    rng: Generator,
    tries: int = 1,
    screen: LogDensity | None = None,
) -> Draws:
    """Draws from ``f`` by importance sampling if its weights are good, or else by tempering."""
    for _ in range(tries):
        proposal = importance.adapt_each(screen or f, starts, rng)
        starts, draws = proposal.parts, importance.draw(f, proposal, count, rng, screen)
        if not draws.trouble:
            break
    else:
        draws = replace(temper(f, proposal, count, rng, screen), notes=("reached by tempering",))
    if len(proposal.parts) > 1:
        return replace(draws, notes=(*draws.notes, "the posterior may have more than one peak"))
    return draws


def largest_shift(means: Array, points: Array) -> float:
    """The largest distance of ``means`` from those of ``points``, in their SDs."""
    return float(np.abs((means - points.mean(axis=0)) / points.std(axis=0)).max())


def network_errors(posterior: Posterior, network: Neural, points: Array) -> Array:
    """Exact minus neural log-likelihood at each point."""
    raw = network.likelihood
    return posterior.density(lambda values: posterior.exact(values) - raw(values), False)(points)


def _corrected(
    posterior: Posterior, network: Neural, rounds: int, rng: Generator
) -> tuple[Proposal, LogDensity | None, Array]:
    """The best corrected density with its proposal, and the raw network's errors at its draws."""
    raw = network.likelihood
    proposal = network.peak(posterior, rng)
    likelihood, seen, raw_errors = raw, [], np.array([-np.inf])
    best: tuple[float, Proposal, LogDensity | None] = (0.0, proposal, None)
    for _ in range(rounds):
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
        likelihood = Correction.fit(coordinates, misses).added_to(raw, posterior.family)
    return best[1], best[2] if best[0] > _LOST else None, raw_errors


def _ridge_draws(
    posterior: Posterior,
    likelihood: CellLikelihood,
    near: Proposal | None,
    count: int,
    rng: Generator,
) -> Draws:
    from choicefit.inference import ridges  # needs torch, which "demcmc" and "ml" do without

    hints = near.sample(_HINTS, rng)[0] if near else np.empty((0, posterior.dimension))
    return ridges.draw(posterior, likelihood, hints, count, rng)


def _along_ridges(
    posterior: Posterior, network: Neural | None, count: int, rng: Generator
) -> tuple[Draws, Array | None]:
    """Exact draws for a family whose posterior no quadratic repairs, and the network's errors."""
    if not network:
        draws = _ridge_draws(posterior, posterior.exact, None, count, rng)
        return replace(draws, notes=("no network applies", *draws.notes)), None
    proposal, _, raw_errors = _corrected(posterior, network, 1, rng)
    return _ridge_draws(posterior, posterior.exact, proposal, count, rng), raw_errors


def _screened(
    posterior: Posterior, network: Neural | None, count: int, rng: Generator
) -> tuple[Draws, Array | None]:
    """Exact draws that the corrected network proposes and screens, and the raw one's errors."""
    exact, proposal, screen, raw_errors = posterior.density(posterior.exact), None, None, None
    if network:
        proposal, screen, raw_errors = _corrected(posterior, network, _ROUNDS, rng)
    if not (proposal and screen):
        proposal = modes.laplace(posterior, posterior.exact, modes.STARTS, rng)
    # A decision network that is right here can be trusted to search elsewhere too.
    trusted = raw_errors is not None and effective_size(raw_errors) > _TRUSTED * _PROBES
    scout = network.likelihood if network and network.alone is not None and trusted else None
    rivals = modes.rivals(posterior, proposal, bool(network and not screen), rng, scout)
    draws = importance.draw(exact, proposal, count, rng, screen) if screen and not rivals else None
    if scout and posterior.cells.rt.size > _COSTLY and (draws is None or draws.trouble):
        draws = _settle(exact, [proposal, *rivals], count, rng, 2, posterior.density(scout))
    if draws is None or draws.trouble:
        draws = _settle(exact, [proposal, *rivals], count, rng)
    if not screen:
        why = "the network was too far off" if network else "no network applies"
        draws = replace(draws, notes=(f"started from a Laplace approximation: {why}", *draws.notes))
    return draws, raw_errors


def auto(posterior: Posterior, network: Neural | None, count: int, rng: Generator) -> Outcome:
    """The network's posterior, corrected with the exact likelihood."""
    route = _along_ridges if posterior.family.ridged else _screened
    draws, raw_errors = route(posterior, network, count, rng)
    if network is None or raw_errors is None or not len(draws.points):
        return Outcome(draws, "auto")
    # With w the exact over the raw density, E_raw[w]² / E_raw[w²] = E_raw[w] / E_exact[w].
    errors = network_errors(posterior, network, draws.points[:_PROBES])
    ratio = importance.log_mean(raw_errors) - importance.log_mean(errors)
    return Outcome(draws, "auto", math.exp(min(ratio, 0.0)))


def npe(posterior: Posterior, network: Neural | None, count: int, rng: Generator) -> Outcome:
    """The network's posterior as it is, with a spot check against the exact likelihood."""
    if network is None:
        return auto(posterior, network, count, rng)
    raw, proposal = network.likelihood, network.peak(posterior, rng, nats=1.0)
    if posterior.family.ridged:
        draws = _ridge_draws(posterior, raw, proposal, max(count, _SPOT_DRAWS), rng)
    else:
        draws = _settle(posterior.density(raw), [proposal], max(count, _SPOT_DRAWS), rng, tries=3)
    some = draws.points[:_SPOT_DRAWS]
    errors = network_errors(posterior, network, some)
    efficiency = effective_size(errors) / _SPOT_DRAWS
    shift = largest_shift(normalised(errors) @ some, some)
    trouble = draws.trouble
    if efficiency < _SPOT_EFFICIENCY or shift > _SPOT_SHIFT:
        trouble = "the spot check finds the network off for these data; use method='auto'"
    kept = Draws(draws.points[:count], min(draws.ess, count), trouble, draws.notes)
    return Outcome(kept, "npe", efficiency)


def uncorrected(
    posterior: Posterior, network: Neural | None, count: int, rng: Generator
) -> Outcome:
    """The networks' posterior for a family without a likelihood, with the checks that remain."""
    assert network
    proposal = network.peak(posterior, rng)
    starts = [proposal, *modes.rivals(posterior, proposal, False, rng, network.likelihood)]
    draws = _settle(posterior.density(network.likelihood), starts, count, rng, tries=3)
    trouble = draws.trouble or diagnostics.trouble(posterior, network, draws.points, rng)
    return Outcome(replace(draws, trouble=trouble, notes=(diagnostics.NOTE, *draws.notes)), "npe")


def reference(posterior: Posterior, network: None, count: int, rng: Generator) -> Outcome:
    """DE-MCMC on the exact likelihood."""
    exact, chains = posterior.density(posterior.exact), mcmc.chain_count(posterior.dimension)
    starts = modes.random_starts(posterior, posterior.exact, chains, rng)
    run = mcmc.sample(exact, np.resize(starts, (chains, posterior.dimension)), count, rng)
    note = f"{chains} chains of {run.steps} steps; R-hat {run.rhat:.3f}"
    notes = note, f"effective size {run.ess:.0f}"
    draws = replace(run.draws(count, rng), points=run.by_chain(count), notes=notes)
    if not draws.trouble and _missed_a_peak(posterior, run.draws(LEAST_ESS, rng).points, rng):
        draws = replace(draws, trouble="the chains missed a peak; use method='auto'")
    return Outcome(draws, "demcmc", made=run.ess, chains=chains)


def _missed_a_peak(posterior: Posterior, points: Array, rng: Generator) -> bool:
    """Chains that all sit on one peak agree with each other, so R-hat cannot see a second."""
    exact, visited = posterior.density(posterior.exact), Proposal.fit(points, np.ones(len(points)))
    if not (rivals := modes.rivals(posterior, visited, False, rng)):
        return False
    mixture = importance.adapt_each(exact, [visited, *rivals], rng)
    everywhere = importance.draw(exact, mixture, _SPOT_DRAWS, rng).points
    return largest_shift(everywhere.mean(axis=0), points) > _SPOT_SHIFT


def estimate(
    method: str, posterior: Posterior, network: None, count: int, rng: Generator
) -> Outcome:
    """The point of maximum likelihood, or of least G² or chi-square."""
    peak = point_estimates.best(posterior, method, rng)
    trouble = "" if peak.converged else "the optimiser had not converged"
    if names := point_estimates.unbounded(posterior, method, peak.point):
        trouble = (
            f"the best fit is at infinity, or is not unique, for {listing(names, 6)}; use "
            "method='auto', whose priors keep it finite"
        )
    return Outcome(Draws(peak.point[None], math.nan, trouble), method)


METHODS: dict[str, Callable[..., Outcome]] = {
    "auto": auto,
    "npe": npe,
    "demcmc": reference,
    **{name: partial(estimate, name) for name in ("ml", *STATISTICS)},
}
NEURAL = ("auto", "npe")
