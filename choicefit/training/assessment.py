"""How close the networks come to the true posterior, on designs that they were never trained on."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from choicefit.compiled import Array
from choicefit.data.options import Options
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.inference import methods
from choicefit.inference.neural import distribution_of, neural
from choicefit.inference.posterior import Posterior
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.plans import plan
from choicefit.model.true_values import draw_scores, draw_trials
from choicefit.networks.storage import Trained
from choicefit.samplers import smc
from choicefit.samplers.protocols import Target
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import effective_size, largest_shift, normalised

Generator = np.random.Generator

# Levels of a task factor, which any parameter may follow, and of the stimulus.
_LAYOUTS = [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (2, 4), (2, 5), (3, 4)]
_TRIALS_PER_CELL = (40, 400)
_WINDOW = Window(0.15, 4.0)
_DRAWS, _RANKED, _TRIES = 2000, 500, 100


def _random_design(family: Family, layout: tuple[int, int], rng: Generator) -> Design:
    """Random formulas, and a random length for a rating scale, redrawn until identified."""
    table = pd.DataFrame(list(np.ndindex(layout)), columns=["task", "stimulus"])
    for _ in range(_TRIES):
        formulas = []
        for p in family.parameters:
            if p.by_stimulus:
                formulas.append(f"{p.name} ~ C(task) * C(stimulus)")
            elif rng.random() < 0.3 and (p.reference is None or family.ordinal):
                by = "C(task)" if p.fixed is None else 1 if p.reference is None else "C(stimulus)"
                formulas.append(f"{p.name} ~ {by}")
        responses = family.responses if family.timed else rng.choice(family.response_counts)
        with suppress(InputError):
            model = Model(family, *formulas, responses=range(responses))
            return plan([model], table, Options(stimulus="stimulus"))[0].design(0)
    raise InputError(f"No model of the {family.title} could be identified from {layout} cells.")


def _simulated_people(
    trained: Trained, family: Family, rng: Generator
) -> Iterator[tuple[Posterior, Array]]:
    """People with random designs of 1 to 12 cells, and their true scores from the priors."""
    failures = 0
    while failures < _TRIES:
        for layout in _LAYOUTS:
            failures += 1
            design = _random_design(family, layout, rng)
            cell = np.arange(design.cells).repeat(np.exp(rng.uniform(*np.log(_TRIALS_PER_CELL))))
            window = _WINDOW if rng.random() < 0.5 and family.timed else Window()
            with suppress(InputError):  # the window shuts this person out
                truth, sized = draw_scores(design, rng), design.family
                (response,), (rt,) = draw_trials(sized, design.values(truth), cell, window, rng)
                cells = Cells.from_trials(cell, response, rt, sized.responses, window)
                failures = 0
                yield Posterior(design, cells, distribution_of(sized, trained)), truth[0]
    raise InputError(f"The priors of the {family.title} hardly ever give plausible RTs.")


def _measure(
    trained: Trained, posterior: Posterior, truth: Array, rng: Generator
) -> dict[str, Any]:
    network = neural(trained, posterior, rng)
    assert network
    if not posterior.family.likelihood:
        draws = methods.npe(posterior, network, _RANKED, rng).draws
        inside = np.abs((draws.points < truth).mean(axis=0) - 0.5) < 0.475
        return {"covered": inside.sum(), "values": inside.size, "flagged": bool(draws.failure)}
    # As method="npe" draws, but without its tempering, which a weak network makes very slow.
    f, proposal = network.posterior.density(), network.adapted(rng)[0]
    weighted = smc.importance(Target(f), proposal, _DRAWS, TUNING.budgets[-1], rng)[0]
    points = weighted.resampled(_DRAWS, rng).points
    errors = methods.network_errors(posterior, network, points)
    return {
        "cells": posterior.design.cells,
        "shift": largest_shift(normalised(errors) @ points, points),
        "efficiency": effective_size(errors) / _DRAWS,
    }


def assess(
    trained: Trained,
    family: Family,
    designs: int,
    seed: int,
    budget: float = math.inf,
    quiet: bool = True,
) -> dict[str, Any]:
    """The raw posteriors' efficiency and largest shift, or without a likelihood their coverage.

    Once every layout has had a design, it stops after ``budget`` seconds.
    """
    rng, rows, end = np.random.default_rng(seed), [], time.monotonic() + budget
    people = _simulated_people(trained, family, rng.spawn(1)[0])
    for _ in tqdm(range(designs), "Measuring", unit="design", disable=quiet, leave=False):
        rows.append(_measure(trained, *next(people), rng))
        if time.monotonic() > end and len(rows) >= len(_LAYOUTS):
            break
    table = pd.DataFrame(rows)
    method = (
        f"{len(rows)} simulated designs (seed {seed}) with {_TRIALS_PER_CELL[0]} to "
        f"{_TRIALS_PER_CELL[1]} trials a cell and true values from the default priors"
    )
    if not family.likelihood:
        coverage = round(float(table["covered"].sum() / table["values"].sum()), 3)
        flagged = int(table["flagged"].sum())
        return {"method": method, "coverage_of_95%_intervals": coverage, "flagged": flagged}
    by_cells = table.groupby("cells")["efficiency"].median().round(2)
    return {
        "method": f"{method}; {_DRAWS} raw draws each",
        "median_efficiency": round(float(table["efficiency"].median()), 2),
        "lower_quartile_efficiency": round(float(table["efficiency"].quantile(0.25)), 2),
        "median_efficiency_by_cells": {str(cells): float(x) for cells, x in by_cells.items()},
        "median_largest_shift_in_sd": round(float(table["shift"].median()), 2),
    }
