"""Where each person's chains begin."""

from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import optimise, peaks
from choicefit.inference.neural import neural
from choicefit.inference.posterior import Posterior
from choicefit.inference.proposal import Proposal

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator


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
