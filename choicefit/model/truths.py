"""Designs without data, and true values to simulate from."""

from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.model import lures
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.simulators.streams import key_from

_TRIES, _PROBES, _SLOWEST = 10_000, 9, 10.0


def planned(model: Model, cells: pd.DataFrame, responses: list[Any], stimulus: str) -> Design:
    """A model bound to a table with a row for each cell."""
    rules = model.rules(stimulus, responses=responses)
    if lures.stimulus_column(model, rules, stimulus):
        rules += lures.lure_rules(model, stimulus, lures.lure_labels(model, stimulus, cells))
    return Design(model, rules, cells, responses)


def _in_time(family: Family, truth: Array) -> bool:
    rows = np.arange(len(truth)).repeat(_PROBES)
    rt = family.simulator.trials(truth, rows, family.responses, key_from(0))[1]
    return bool(np.median(rt.reshape(-1, _PROBES), axis=1).max() < _SLOWEST)


def draw_truth(design: Design, rng: np.random.Generator, spread: float = 1.0) -> Array:
    """Valid parameters (cells, slots) from the priors, whose scores are scaled by ``spread``.

    Values at which the usual response would take implausibly long are redrawn.
    """
    for _ in range(_TRIES):
        truth = design.values(rng.normal(0, spread, (1, design.dimension)))[..., 0]
        if np.allclose(design.family.clip(truth), truth, rtol=0, atol=1e-12) and _in_time(
            design.family, truth.T.copy()
        ):
            return truth.T.copy()
    raise InputError("The priors hardly ever give values that keep to the family's constraints.")
