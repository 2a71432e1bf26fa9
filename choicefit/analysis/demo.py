"""A small simulated recognition experiment, fitted and set beside its true values."""

from itertools import product

import numpy as np
import pandas as pd

from choicefit.data.options import Options
from choicefit.estimation import fit_trials
from choicefit.families.distributions import DDM
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.trials import prepare
from choicefit.results.estimates import Estimates

FORMULAS = ("v ~ stimulus", "a ~ emphasis")
RESPONSES = ("new", "old")
TRIALS_PER_CELL = 200
TRUTH = {
    ("v", "stimulus=new"): -1.8,
    ("v", "stimulus=old"): 1.4,
    ("a", "emphasis=accuracy"): 1.8,
    ("a", "emphasis=speed"): 1.1,
    ("z", ""): 0.52,
    ("sv", ""): 1.0,
    ("t0", ""): 0.42,
    ("st", ""): 0.15,
    ("lapse", ""): 0.02,
}


def experiment(seed: int) -> pd.DataFrame:
    """One person's old and new judgements, under speed and accuracy instructions."""
    rng, cells = np.random.default_rng(seed), []
    for stimulus, emphasis in product(RESPONSES, ("speed", "accuracy")):
        applies = ("", f"stimulus={stimulus}", f"emphasis={emphasis}")
        values = {name: x for (name, condition), x in TRUTH.items() if condition in applies}
        sample = DDM(**values).sample(TRIALS_PER_CELL, rng)
        trials = {"response": np.take(RESPONSES, sample.response), "rt": sample.rt}
        cells.append(pd.DataFrame({"stimulus": stimulus, "emphasis": emphasis, **trials}))
    return pd.concat(cells, ignore_index=True)


def demo(seed: int) -> tuple[Estimates, pd.DataFrame]:
    """The fit, and its summary with a ``truth`` column."""
    model = Model("ddm", *FORMULAS, responses=RESPONSES)
    trials = prepare(model, experiment(seed), Options())
    result = Estimates(model, trials, *fit_trials(model, trials, Settings(seed=seed)), seed)
    table = result.summary().drop(columns="participant")
    table.insert(2, "truth", [TRUTH[k] for k in zip(table.parameter, table.condition, strict=True)])
    return result, table
