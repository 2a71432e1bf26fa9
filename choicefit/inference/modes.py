"""Finding a posterior's modes.

There can be several. A cluster of fast trials may be guesses, or the first of the real responses,
and a sampler that starts near one of these explanations never learns of the other.
"""

from enum import IntEnum

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.inference.posterior import Posterior
from choicefit.samplers import optimise, smc
from choicefit.samplers.optimise import Normal
from choicefit.samplers.protocols import Generator
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.tuning import TUNING

# The relative tolerance with which a start is drawn to one of the family's initial guesses.
_TOLERANCE = 0.05


class Effort(IntEnum):
    """How hard to look for other modes. Each level includes those before it."""

    NONE = 0
    GUESSES = 1
    """Climb from the family's initial guesses."""
    SURVEY_IF_RUGGED = 2
    """If they lead to a second mode that is not far lower, also climb from a ``survey``."""
    SURVEY = 3


def random_starts(posterior: Posterior, count: int, rng: Generator, prior: bool = True) -> Array:
    """Up to ``count`` good points from around the prior's centre, and at least one."""
    f = posterior.density(prior)
    starts = optimise.best_starts(f, posterior.dimension, count, rng)
    if not len(starts):  # many constraints at once, as on criteria, leave little room to hit
        soft = posterior.density(soft=True)
        climbs = [
            optimise.maximise(soft, x, 0.1)
            for x in optimise.best_starts(soft, posterior.dimension, 1, rng)
        ]
        near = np.array(
            [rng.normal(mode.point, 0.01) for mode in climbs for _ in range(20 * count)]
        )
        starts = near[np.isfinite(f(near))][:count]
    if not len(starts):
        posterior.family.check(posterior.design.values(np.zeros((1, posterior.dimension))))
        raise InputError(
            "No parameter values were found under which these trials are possible. If the fastest "
            "RTs come before the non-decision time, leave lapse free or set rt_range."
        )
    return starts


def initial_guesses(posterior: Posterior, centre: Array) -> Array:
    """``centre``, moved as near as the formulas allow to each of the family's initial guesses."""
    names, starts = [p.name for p in posterior.family.slots], []
    for guess in (
        posterior.family.initial_guesses(posterior.cells.rt) if posterior.cells.rt.size else []
    ):
        slots = [names.index(name) for name in guess]
        wanted = np.array(list(guess.values()))[:, None, None]

        def nearness(values: Array, slots: list[int] = slots, wanted: Array = wanted) -> Array:
            miss = np.log(values[slots] / wanted + 1e-9) / _TOLERANCE
            return -0.5 * (miss * miss).sum(axis=0) / values.shape[1]

        f = posterior.using(nearness).density(prior=False, soft=True)
        starts.append(optimise.maximise(f, centre, 1.0, 12).point)
    points = np.reshape(starts, (-1, centre.size))
    return points[np.isfinite(posterior.density(soft=True)(points))]


def laplace(posterior: Posterior, starts: Array, nats: float = 0.1) -> Normal:
    """The Laplace approximation at the highest mode that climbs from ``starts`` reach.

    A climb ends when it gains under so many ``nats``.
    """
    f = posterior.density(soft=True)
    return optimise.laplace(f, optimise.highest([optimise.maximise(f, x, nats) for x in starts]))


def thinned(posterior: Posterior) -> Posterior:
    """A cheaper posterior with about the same modes: every so many of the sorted trials."""
    cells = posterior.cells
    if (step := 1 + cells.rt.size // TUNING.survey_trials) == 1:
        return posterior
    edges, censored = (cells.edges + (step - 1) // 2) // step, cells.censored // step
    rt = cells.rt[step // 2 :: step].copy()
    fewer = cells._replace(rt=rt, edges=edges, censored=censored)
    return Posterior(posterior.design, fewer, posterior.distribution)


def survey(posterior: Posterior, rng: Generator) -> Array:
    """Starts from particles annealed from the prior: slow, but blind to no kind of mode."""
    size, f = posterior.dimension, posterior.density()
    prior = TriangularMap.around(np.zeros(size), np.eye(size))
    affordable = TUNING.survey_work / (size * posterior.cells.rt.size + 1)
    count = int(np.clip(affordable, 500 + 10 * size, 3500))
    weighted = smc.weigh(f, prior, count, rng)
    if not np.isfinite(weighted.log_weights).any():
        return weighted.points[:0]
    points, log_prob = smc.anneal(f, prior, weighted, count, rng).state
    return points[np.argsort(-log_prob)[:: count // TUNING.survey_climbs]]


def other_modes(
    posterior: Posterior,
    known: Normal,
    effort: Effort,
    rng: Generator,
    surrogate: Posterior | None = None,
) -> list[Normal]:
    """Laplace approximations at the modes besides ``known`` that may hold real mass.

    A cheaper ``surrogate`` can do the searching. ``posterior`` then finishes what it finds.
    """
    if effort == Effort.NONE:
        return []
    searched = surrogate or posterior
    f, rough = posterior.density(soft=True), searched.density(soft=True)
    modes, log_probs = [known], [f(known.mean[None])[0]]

    def is_known(x: Array) -> bool:
        return any(np.all(np.abs(x - mode.mean) < TUNING.same_mode * mode.sd) for mode in modes)

    def climb(starts: Array) -> None:
        for start in starts:
            mode = optimise.maximise(rough, start, 0.1, until=is_known)
            if searched is not posterior:
                mode = mode._replace(log_prob=f(mode.point[None])[0])
                if mode.log_prob > max(log_probs) - 2 * TUNING.rugged:
                    mode = optimise.maximise(f, mode.point, 0.1, until=is_known)
            if not is_known(mode.point):
                log_probs.append(mode.log_prob)
                if mode.log_prob > max(log_probs) - TUNING.negligible:
                    modes.append(optimise.laplace(f, mode))

    climb(initial_guesses(searched, known.mean))
    rugged = max(log_probs[1:], default=-np.inf) > log_probs[0] - TUNING.rugged
    if effort >= (Effort.SURVEY_IF_RUGGED if rugged else Effort.SURVEY):
        climb(survey(surrogate or thinned(posterior), rng))
    return modes[1:]
