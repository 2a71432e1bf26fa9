"""Finding a posterior's peaks.

There can be several. A cluster of fast trials may be guesses, or the first of the real responses,
and a sampler that starts near one reading never learns of the other.
"""

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.inference.posterior import CellLikelihood, Posterior
from choicefit.likelihoods.likelihood import Cells
from choicefit.samplers import optimise
from choicefit.samplers.proposals import Mixture, Proposal
from choicefit.samplers.smc import anneal

Generator = np.random.Generator

STARTS = 4
"""Climbs from random starts, where no network shows the way."""

# A climb has joined a known peak once it is within this many SDs of it on every axis.
_SAME_PEAK = 3.0
# A peak this many nats lower could not matter, even if it were much wider.
_NEGLIGIBLE = 10.0
RUGGED = 25.0
"""A second peak within this many nats of the first suggests that there are more."""

# Climbs after a survey; its particles × trials × dimension, if affordable; and its most trials.
_SURVEYED, _SURVEY_WORK, _SURVEYED_TRIALS = 6, 1e7, 6000
# The relative tolerance with which a start is drawn to the family's suggested values.
_PULL = 0.05


def random_starts(
    posterior: Posterior, likelihood: CellLikelihood, count: int, rng: Generator, prior: bool = True
) -> Array:
    """Up to ``count`` good points from around the prior's centre, and at least one."""
    f = posterior.density(likelihood, prior)
    starts = optimise.best_starts(f, posterior.dimension, count, rng)
    if not len(starts):  # many constraints at once, as on criteria, leave little room to hit
        soft = posterior.density(likelihood, soft=True)
        climbs = [
            optimise.maximise(soft, x, 0.1)
            for x in optimise.best_starts(soft, posterior.dimension, 1, rng)
        ]
        near = np.array(
            [rng.normal(peak.point, 0.01) for peak in climbs for _ in range(20 * count)]
        )
        starts = near[np.isfinite(f(near))][:count]
    if not len(starts):
        posterior.family.check(posterior.design.values(np.zeros((1, posterior.dimension))))
        raise InputError(
            "No parameter values were found under which these trials are possible. If the fastest "
            "RTs come before the non-decision time, leave lapse free or set rt_range."
        )
    return starts


def rival_starts(posterior: Posterior, likelihood: CellLikelihood, centre: Array) -> Array:
    """``centre``, moved as near as the formulas allow to each reading that the family suggests."""
    names, starts = [p.name for p in posterior.family.slots], []
    for reading in posterior.family.readings(posterior.cells.rt) if posterior.cells.rt.size else []:
        slots = [names.index(name) for name in reading]
        wanted = np.array(list(reading.values()))[:, None, None]

        def nearness(values: Array, slots: list[int] = slots, wanted: Array = wanted) -> Array:
            miss = np.log(values[slots] / wanted + 1e-9) / _PULL
            return -0.5 * (miss * miss).sum(axis=0) / values.shape[1]

        pull = posterior.density(nearness, prior=False, soft=True)
        starts.append(optimise.maximise(pull, centre, 1.0, 12).point)
    points = np.reshape(starts, (-1, centre.size))
    return points[np.isfinite(posterior.density(likelihood, soft=True)(points))]


def laplace(
    posterior: Posterior,
    likelihood: CellLikelihood,
    climbs: int,
    rng: Generator,
    nats: float = 0.1,
) -> Proposal:
    """The normal approximation at the highest peak that some climbs from random starts reach.

    A climb ends when it gains under so many ``nats``.
    """
    starts = random_starts(posterior, likelihood, climbs, rng)
    f = posterior.density(likelihood, soft=True)
    peak = optimise.highest([optimise.maximise(f, x, nats) for x in starts])
    return Proposal.around(peak.point, optimise.laplace(f, peak))


def _thinned(cells: Cells) -> Cells:
    """Every so many of each response's sorted trials. The peaks stay about where they are."""
    step = 1 + cells.rt.size // _SURVEYED_TRIALS
    edges, censored = (cells.edges + (step - 1) // 2) // step, cells.censored // step
    return cells._replace(rt=cells.rt[step // 2 :: step].copy(), edges=edges, censored=censored)


def survey(posterior: Posterior, likelihood: CellLikelihood, rng: Generator) -> Array:
    """Starts from a population annealed from the prior: slow, but blind to no kind of peak."""
    if likelihood == posterior.exact:
        posterior = Posterior(posterior.design, _thinned(posterior.cells))
        likelihood = posterior.exact
    size, f = posterior.dimension, posterior.density(likelihood)
    prior = Mixture([Proposal.around(np.zeros(size), np.eye(size))], np.ones(1))
    particles = int(
        np.clip(_SURVEY_WORK / (size * posterior.cells.rt.size + 1), 500 + 10 * size, 3500)
    )
    points = anneal(f, prior, particles, rng)[0]
    return points[np.argsort(-f(points))[:: max(len(points) // _SURVEYED, 1)]]


def rivals(
    posterior: Posterior,
    known: Proposal,
    doubtful: bool,
    rng: Generator,
    scout: CellLikelihood | None = None,
) -> list[Proposal]:
    """Normal approximations at other peaks of the posterior that may hold real mass.

    The family's readings are always climbed. If one of them shows the posterior to be rugged, or
    ``known`` is ``doubtful``, a survey follows, unless the family is too costly for one. A cheap
    ``scout`` may search in place of the exact likelihood, which then finishes what it finds.
    """
    likelihood = posterior.exact if posterior.family.likelihood or not scout else scout
    scout, points = scout or likelihood, known.sample(300, rng)[0]
    f, rough = (posterior.density(x, soft=True) for x in (likelihood, scout))
    regions, found = [(points.mean(axis=0), points.std(axis=0))], []
    heights = [f(regions[0][0][None])[0]]

    def is_known(x: Array) -> bool:
        return any(np.all(np.abs(x - mean) < _SAME_PEAK * sd) for mean, sd in regions)

    def climb(starts: Array) -> None:
        for start in starts:
            peak = optimise.maximise(rough, start, 0.1, until=is_known)
            if scout != likelihood and f(peak.point[None])[0] > max(heights) - 2 * RUGGED:
                peak = optimise.maximise(f, peak.point, 0.1, until=is_known)
            if is_known(peak.point):
                continue
            heights.append(f(peak.point[None])[0])
            if heights[-1] > max(heights) - _NEGLIGIBLE:
                covariance = optimise.laplace(f, peak)
                regions.append((peak.point, np.sqrt(np.diag(covariance))))
                found.append(Proposal.around(peak.point, covariance))

    climb(rival_starts(posterior, scout, regions[0][0]))
    rugged = max(heights[1:], default=-np.inf) > heights[0] - RUGGED
    if (doubtful or rugged) and not posterior.family.ridged:
        climb(survey(posterior, scout, rng))
    return found
