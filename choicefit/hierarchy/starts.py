"""Where the chains begin, and the second modes to which they can jump."""

import copy
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.hierarchy.approximations import Predictive, around, distances, site_of, stacked
from choicefit.hierarchy.design import NO_SPREAD
from choicefit.hierarchy.likelihood import Experiment
from choicefit.hierarchy.moves import Chains, Target
from choicefit.hierarchy.reparameterisation import Sites
from choicefit.inference import modes
from choicefit.inference.neural import neural
from choicefit.inference.posterior import Posterior
from choicefit.inference.search import other_modes, search_for
from choicefit.model.priors import SCORES, Scoring
from choicefit.samplers.optimise import Normal
from choicefit.samplers.triangular import TriangularMap

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator

# A shared value starts at the best of these quantiles of the people's own.
_LEVELS = (0.5, 0.25, 0.75, 0.1, 0.9, 0.0, 1.0)

# A site has lost a person whose draws mostly have latent noise with this mean square.
_LOST = 4.0


def first_proposal(posterior: Posterior, trained: "Trained | None", rng: Generator) -> Normal:
    """A normal over one person's scores: the network's peak, moved up the exact likelihood."""
    if network := neural(trained, posterior, rng):
        start = network.mode(rng).mean
    else:
        start = modes.random_starts(posterior, 1, rng)[0]
    return search_for(posterior).approximate(posterior, start[None], 0.3)


def valid_scores(posterior: Posterior, proposal: Normal, count: int, rng: Generator) -> Array:
    """``count`` draws at which the person's trials are possible, from the better half."""
    f, points = posterior.density(), TriangularMap.around(*proposal).sample(8 * count, rng)[0]
    heights = f(points)
    points = points[np.argsort(-heights)[: np.isfinite(heights).sum()]]
    points = points if len(points) else modes.random_starts(posterior, count, rng)
    return np.resize(points, (count, posterior.dimension))


def chains_at(target: Target, positions: Array, rng: Generator) -> Chains:
    """Chains from each person's own ``positions``, with one value for whatever is shared."""
    pooling = target.experiment.pooling
    for step in pooling.design.free_steps:
        if pooling.shared[step.place].any():
            options = np.repeat(positions[None], len(_LEVELS), axis=0)
            options[..., step.place] = np.quantile(positions[..., step.place], _LEVELS, 1)[
                :, :, None
            ]
            logliks = np.array([target.experiment(x).sum(axis=1) for x in options])
            if not (possible := np.flatnonzero(np.isfinite(logliks).any(axis=0))).size:
                raise InputError(
                    f"No one value of {step.rule.name} was found under which everyone's trials are "
                    "possible. Leave it out of shared."
                )
            possible = np.resize(possible, len(positions))
            positions = options[logliks.argmax(axis=0)[possible], possible]
    positions = positions + rng.normal(0, NO_SPREAD, positions.shape) * pooling.shared
    return Chains(target.group.start(positions, rng), positions, target.experiment(positions))


def rival_site(
    experiment: Experiment,
    person: int,
    prior: Predictive,
    draws: Array,
    doubtful: bool,
    rng: np.random.Generator,
) -> Sites | None:
    """The site of the highest mode that the person's ``draws`` are not on, if there is one.

    The search is wider for a ``doubtful`` person. It leaves out the prior's correlations.
    """
    pooling, posterior = experiment.pooling, experiment.posterior(person)
    mean, sd, (low, high) = prior.means[person], prior.sds, pooling.group.bounds[..., None]
    tables = np.clip(mean[:, None] + sd[:, None] * SCORES, low + 1e-9, high - 1e-9)
    posterior.design = copy.copy(posterior.design)
    posterior.design.scoring = Scoring(pooling.coefficients(tables))
    scores = (draws - mean) / sd
    spread = np.atleast_2d(np.cov(scores, rowvar=False)) + 1e-3 * np.eye(mean.size)
    known = Normal(scores.mean(axis=0), spread)
    if not (
        rivals := other_modes(
            posterior,
            known,
            modes.Effort.SURVEY if doubtful else modes.Effort.SURVEY_IF_RUGGED,
            rng,
        )
    ):
        return None
    log_probs = posterior.density(soft=True)(np.array([x.mean for x in rivals]))
    return site_of(rivals[log_probs.argmax()], lambda scores: mean + sd * scores)


def follow(
    sites: Sites, rivals: dict[int, Sites], prior: Predictive, seen: Chains
) -> tuple[Sites, dict[int, Sites], Chains]:
    """Give each person's first site to the mode that most of their draws are on.

    A site that the chains have left becomes the second. Also returns the draws, with those that
    are on a second mode marked by NaN, so that the first site is not fitted to them.
    """
    first, rivals, logliks = (
        [sites.only(i) for i in range(len(prior.means))],
        dict(rivals),
        seen.logliks.copy(),
    )
    far = distances(sites, prior, seen.positions)
    for i in sorted({*rivals, *np.flatnonzero(np.median(far, axis=0) > _LOST).tolist()}):
        own, draws = prior.only(i), seen.positions[:, i : i + 1]
        near = distances(stacked([rivals[i]]), own, draws)[:, 0] if i in rivals else np.inf
        nearer = near < far[:, i]
        if np.median(np.minimum(near, far[:, i])) > _LOST:
            first[i], rivals[i] = around(draws[:, 0], own).only(0), first[i]
            continue
        if nearer.mean() > 0.5:
            first[i], rivals[i], nearer, far[:, i] = rivals[i], first[i], ~nearer, near
        logliks[nearer & (far[:, i] > _LOST), i] = np.nan
    return stacked(first), rivals, seen._replace(logliks=logliks)
