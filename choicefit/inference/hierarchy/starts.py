"""Where the chains begin."""

from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.inference import optimise, peaks
from choicefit.inference.hierarchy.moves import Chains, Target
from choicefit.inference.neural import neural
from choicefit.inference.posterior import Posterior
from choicefit.inference.proposal import Proposal
from choicefit.model.pooling import NO_SPREAD

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator

# A shared value starts at the best of these quantiles of the people's own.
_LEVELS = (0.5, 0.25, 0.75, 0.1, 0.9, 0.0, 1.0)


def first_proposal(posterior: Posterior, trained: "Trained | None", rng: Generator) -> Proposal:
    """A normal over one person's scores: the network's peak, moved up the exact likelihood."""
    if network := neural(trained, posterior, rng):
        start = network.peak(posterior, rng).mean
    else:
        start = peaks.random_starts(posterior, posterior.exact, 1, rng)[0]
    if posterior.family.ridged:
        peak, precision = optimise.least_squares(posterior.guide, start, 1e-3)
        return Proposal.around(peak.point, np.linalg.inv(precision))
    f = posterior.density(posterior.exact, soft=True)
    peak = optimise.maximise(f, start, 0.3)
    return Proposal.around(peak.point, optimise.laplace(f, peak))


def valid_scores(posterior: Posterior, proposal: Proposal, count: int, rng: Generator) -> Array:
    """``count`` draws at which the person's trials are possible, from the better half."""
    f, points = posterior.density(posterior.exact), proposal.sample(8 * count, rng)[0]
    heights = f(points)
    points = points[np.argsort(-heights)[: np.isfinite(heights).sum()]]
    points = points if len(points) else peaks.random_starts(posterior, posterior.exact, count, rng)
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
