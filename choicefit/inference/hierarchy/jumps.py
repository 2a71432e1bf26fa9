"""Sites for the second mode of a person's posterior, to which their chains can then jump."""

import copy

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import peaks
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.frames import Sites
from choicefit.inference.hierarchy.moves import Chains
from choicefit.inference.hierarchy.sites import Predictive, around, distances, site_of, stacked
from choicefit.inference.proposal import Proposal
from choicefit.model.priors import SCORES, Scoring

# A site has lost a person whose draws mostly have latent noise with this mean square.
_LOST = 4.0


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
    known = Proposal.around(scores.mean(axis=0), spread)
    if not (rivals := peaks.rivals(posterior, known, doubtful, rng)):
        return None
    log_probs = posterior.density(posterior.exact, soft=True)(np.array([x.mean for x in rivals]))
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
