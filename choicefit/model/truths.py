"""True values to simulate from, and the trials that they give."""

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Window
from choicefit.model.design import Design
from choicefit.simulators.streams import key_from
from choicefit.simulators.trials import NO_RESPONSE

_TRIES, _PROBES, _SLOWEST = 10_000, 9, 10.0
# How often a trial outside the window is drawn again.
_REDRAWS = 400


def _in_time(family: Family, truth: Array) -> bool:
    rows = np.arange(len(truth)).repeat(_PROBES)
    rt = family.simulator.trials(truth, rows, family.responses, key_from(0))[1]
    return bool(np.median(rt.reshape(-1, _PROBES), axis=1).max() < _SLOWEST)


def draw_scores(design: Design, rng: np.random.Generator, spread: float = 1.0) -> Array:
    """Scores (1, dimension) from the priors, scaled by ``spread``, that keep to the constraints.

    Values at which the usual response would take implausibly long are redrawn.
    """
    for _ in range(_TRIES):
        truth = design.values(scores := rng.normal(0, spread, (1, design.dimension)))[..., 0]
        if design.family.nearest(truth)[1].all() and _in_time(design.family, truth.T.copy()):
            return scores
    raise InputError("The priors hardly ever give values that keep to the family's constraints.")


def draw_truth(design: Design, rng: np.random.Generator, spread: float = 1.0) -> Array:
    """Parameters (cells, slots) at ``draw_scores``."""
    return design.values(draw_scores(design, rng, spread))[..., 0].T.copy()


def draw_trials(
    family: Family, values: Array, cell: Array, window: Window, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Responses and RTs (draws, trials), for parameters (slots, cells, draws) and trials' cells.

    As in data, trials outside the window are absent, and those past its deadline have no response.
    """
    slots, cells, draws = values.shape
    rows = (np.arange(draws)[:, None] * cells + cell).ravel()
    p = np.ascontiguousarray(values.T.reshape(-1, slots))
    response, rt = family.simulator.trials(p, rows, family.responses, key_from(rng))
    outside = np.flatnonzero((rt < window.low) | (rt > window.high))
    for _ in range(_REDRAWS):
        if not outside.size:
            late = rt > window.deadline
            response[late], rt[late] = NO_RESPONSE, np.nan
            return response.reshape(draws, -1), rt.reshape(draws, -1)
        again = family.simulator.trials(p, rows[outside], family.responses, key_from(rng))
        response[outside], rt[outside] = again
        outside = outside[(again[1] < window.low) | (again[1] > window.high)]
    raise InputError("These parameters hardly ever give an RT inside rt_range.")
