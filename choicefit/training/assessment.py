"""How close a network comes to the exact posterior, on designs that it was never trained on."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.inference import methods, peaks
from choicefit.inference.compose import neural_likelihood
from choicefit.inference.importance import adapt_each, draw, effective_size, normalised
from choicefit.inference.posterior import Posterior
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.options import Options
from choicefit.model.plans import plan
from choicefit.model.truths import draw_truth
from choicefit.networks.storage import Trained
from choicefit.simulators.streams import key_from

# Levels of a task factor, which any parameter may follow, and of the stimulus.
_LAYOUTS = [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (2, 4), (2, 5), (3, 4)]
_TRIALS_PER_CELL = (40, 400)
_WINDOW = Window(0.15, 4.0)
_DRAWS, _TRIES = 2000, 100


def _random_design(family: Family, layout: tuple[int, int], rng: np.random.Generator) -> Design:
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


def simulated_people(family: Family, count: int, seed: int) -> Iterator[Posterior]:
    """People with random designs of 1 to 12 cells, and true values from the default priors."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        design = _random_design(family, _LAYOUTS[i % len(_LAYOUTS)], rng)
        size = round(np.exp(rng.uniform(*np.log(_TRIALS_PER_CELL))))
        window = _WINDOW if rng.random() < 0.5 and family.timed else Window()
        windows, responses = np.tile(window, (design.cells, 1)), design.family.responses
        rt = np.array([np.nan])
        while not np.isfinite(rt).all():
            truth = draw_truth(design, rng)
            response, rt = family.simulator.cells(truth, windows, size, responses, key_from(rng))
        cell = np.arange(design.cells).repeat(size)
        yield Posterior(
            design, Cells.from_trials(cell, response.ravel(), rt.ravel(), responses, window)
        )


def assess(trained: Trained, family: Family, designs: int, seed: int) -> dict[str, Any]:
    """The raw network's efficiency, and its largest error of a mean in posterior SDs."""
    rng, rows = np.random.default_rng(seed), []
    for posterior in simulated_people(family, designs, seed):
        network = neural_likelihood(trained, posterior.family, posterior.cells, rng)
        assert network
        # As method="npe" draws, but without its tempering, which a weak network makes very slow.
        raw = posterior.neural(network)
        density, start = posterior.density(raw), peaks.laplace(posterior, raw, 1, rng)
        points = draw(density, adapt_each(density, [start], rng), _DRAWS, rng).points
        errors = methods.network_errors(posterior, network, points)
        shift = methods.largest_shift(normalised(errors) @ points, points)
        rows.append((posterior.design.cells, effective_size(errors) / _DRAWS, shift))
    table = pd.DataFrame(rows, columns=["cells", "efficiency", "shift"])
    by_cells = table.groupby("cells")["efficiency"].median().round(2)
    return {
        "method": (
            f"{designs} simulated designs (seed {seed}) with {_TRIALS_PER_CELL[0]} to "
            f"{_TRIALS_PER_CELL[1]} trials a cell and true values from the default priors; "
            f"{_DRAWS} raw draws each, weighted by the exact likelihood"
        ),
        "median_efficiency": round(float(table["efficiency"].median()), 2),
        "lower_quartile_efficiency": round(float(table["efficiency"].quantile(0.25)), 2),
        "median_efficiency_by_cells": {str(cells): float(x) for cells, x in by_cells.items()},
        "median_largest_shift_in_sd": round(float(table["shift"].median()), 2),
    }
