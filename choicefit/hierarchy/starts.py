"""Where the chains begin, and the second modes to which they can jump."""

import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.hierarchy.approximations import Predictive, distances, from_draws, from_proposal
from choicefit.hierarchy.design import NO_SPREAD, HierarchicalDesign
from choicefit.hierarchy.reparameterisation import Approximations
from choicefit.hierarchy.target import Chains, PooledLikelihood, Target
from choicefit.hierarchy.tuning import TUNING
from choicefit.inference import modes
from choicefit.inference.batch import batches
from choicefit.inference.neural import neural
from choicefit.inference.parallel import design_network
from choicefit.inference.posterior import Posterior
from choicefit.inference.search import other_modes, search_for
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.priors import SCORES, Scoring
from choicefit.model.trials import Trials
from choicefit.networks import designs
from choicefit.samplers.optimise import Normal
from choicefit.samplers.triangular import TriangularMap

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# A shared value starts at the best of these quantiles of the people's separate estimates.
_LEVELS = (0.5, 0.25, 0.75, 0.1, 0.9, 0.0, 1.0)
_DRAWS = 400


def first_proposal(posterior: Posterior, trained: "Trained | None", rng: Generator) -> Normal:
    """The Laplace approximation of one person's posterior, searched from the network's mode."""
    if network := neural(trained, posterior, rng):
        start = network.mode(rng).mean
    else:
        start = modes.random_starts(posterior, 1, rng)[0]
    return search_for(posterior.family).approximate(posterior, start[None], 0.3)


@dataclass(frozen=True)
class FirstProposals:
    """A normal approximation of each person's posterior, from whichever networks there are."""

    trained: "Trained | None"
    """The networks for cells."""
    known: dict[int, Normal] = field(default_factory=dict)
    """Those that the network of the design has given."""

    @classmethod
    def of(
        cls,
        hierarchy: HierarchicalDesign,
        model: Model,
        trials: Trials,
        trained: "Trained | None",
        settings: Settings,
    ) -> "FirstProposals":
        """A design's network must be that of the model without its groups of people."""
        design = hierarchy.design
        if not (network := design_network(design.family, settings)) or not network.design:
            return cls(trained)
        rules, factors = [step.rule for step in design.steps], trials.factors
        factors = factors[[name for name in factors if name in design.table]]
        layout, cell = designs.match(network.design, model, rules, factors, trials.responses)
        everyone, known = replace(trials, people=hierarchy.people), dict[int, Normal]()
        for people, some in batches(network, layout, everyone, cell, _DRAWS, settings.seed):
            for chosen, sample, _ in some.sample(_DRAWS, False, settings.seed):
                passed = some.spot_checked(chosen, sample)[0] == ""
                known |= zip(
                    people[chosen][passed], map(Normal.of, sample.scores[passed]), strict=True
                )
        return cls(trained, known)

    def __call__(self, person: int, posterior: Posterior, rng: Generator) -> Normal:
        return self.known.get(person) or first_proposal(posterior, self.trained, rng)


def valid_scores(posterior: Posterior, proposal: Normal, count: int, rng: Generator) -> Array:
    """The most probable `count` of some draws, at all of which the person's trials are possible."""
    f, points = posterior.density(), TriangularMap.around(*proposal).sample(8 * count, rng)[0]
    log_probs = f(points)
    points = points[np.argsort(-log_probs)[: np.isfinite(log_probs).sum()]]
    points = points if len(points) else modes.random_starts(posterior, count, rng)
    return np.resize(points, (count, posterior.dimension))


def chains_at(target: Target, positions: Array, rng: Generator) -> Chains:
    """Chains from each person's separate `positions`, with one value for whatever is shared."""
    hierarchy = target.likelihood.hierarchy
    for step in hierarchy.design.free_steps:
        if hierarchy.shared[step.place].any():
            options = np.repeat(positions[None], len(_LEVELS), axis=0)
            quantiles = np.quantile(positions[..., step.place], _LEVELS, axis=1, keepdims=True)
            options[..., step.place] = quantiles
            logliks = np.array([target.likelihood(x).sum(axis=1) for x in options])
            if not (possible := np.flatnonzero(np.isfinite(logliks).any(axis=0))).size:
                raise InputError(
                    f"No one value of {step.rule.name} was found under which everyone's trials are "
                    "possible. Leave it out of shared."
                )
            possible = np.resize(possible, len(positions))
            positions = options[logliks.argmax(axis=0)[possible], possible]
    positions = positions + rng.normal(0, NO_SPREAD, positions.shape) * hierarchy.shared
    return Chains(target.group.start(positions, rng), positions, target.likelihood(positions))


def second_mode(
    likelihood: PooledLikelihood,
    person: int,
    prior: Predictive,
    draws: Array,
    thorough: bool,
    rng: Generator,
) -> Approximations | None:
    """The approximation at the highest mode that the person's `draws` are not on, if there is one.

    The search is that of a separate fit, under `prior` without its correlations.
    """
    hierarchy, posterior = likelihood.hierarchy, likelihood.posterior(person)
    mean, sd, (low, high) = prior.means[person], prior.sds, hierarchy.group.bounds[..., None]
    tables = np.clip(mean[:, None] + sd[:, None] * SCORES, low + 1e-9, high - 1e-9)
    posterior.design = copy.copy(posterior.design)
    posterior.design.scoring = Scoring(hierarchy.coefficients(tables))
    scores = (draws - mean) / sd
    spread = np.atleast_2d(np.cov(scores, rowvar=False)) + 1e-3 * np.eye(mean.size)
    known = Normal(scores.mean(axis=0), spread)
    effort = modes.Effort.SURVEY if thorough else modes.Effort.SURVEY_IF_RUGGED
    if not (others := other_modes(posterior, known, effort, rng)):
        return None
    log_probs = posterior.density(soft=True)(np.array([x.mean for x in others]))
    return from_proposal(others[log_probs.argmax()], lambda scores: mean + sd * scores)


def assign_modes(
    main: Approximations, second: dict[int, Approximations], prior: Predictive, draws: Chains
) -> tuple[Approximations, dict[int, Approximations], Chains]:
    """Give each person's `main` approximation to the mode that most of their draws are on.

    A mode that the chains have left becomes the person's `second`.

    Returns:
        Both sets of approximations, and the draws. Those that are on a second mode have NaN as
        their log-likelihood, so that the main approximation is not fitted to them.
    """
    first = [main.only(i) for i in range(len(prior.means))]
    second, logliks, lost = dict(second), draws.logliks.copy(), TUNING.lost_distance
    to_main = distances(main, prior, draws.positions)
    for i in sorted({*second, *np.flatnonzero(np.median(to_main, axis=0) > lost).tolist()}):
        positions, to_first = draws.positions[:, i : i + 1], to_main[:, i]
        to_second = np.full(len(positions), np.inf)
        if i in second:
            to_second = distances(Approximations.stack([second[i]]), prior.only(i), positions)[:, 0]
        if np.median(np.minimum(to_first, to_second)) > lost:
            first[i], second[i] = from_draws(positions[:, 0], prior.only(i)).only(0), first[i]
            continue
        if np.mean(to_second < to_first) > 0.5:
            first[i], second[i], to_first, to_second = second[i], first[i], to_second, to_first
        logliks[to_first > np.maximum(to_second, lost), i] = np.nan
    return Approximations.stack(first), second, draws._replace(logliks=logliks)
