"""The data sets and models that the fitting benchmarks share."""

from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import choicefit as cf

BY_EMPHASIS = ("a", "z", "t0", "st")


class Study(NamedTuple):
    formulas: list[str]
    responses: list[str]
    data: pd.DataFrame
    options: dict[str, Any]
    family: str = "ddm"

    @property
    def model(self) -> cf.Model:
        return cf.Model(self.family, *self.formulas, responses=self.responses)


def simulated(people: int, trials: int = 1500, seed: int = 0) -> Study:
    """Recognition in 8 cells with 19 parameters, and different true values for each person."""
    rng, frames = np.random.default_rng(seed), []
    for person in range(1, people + 1):
        sv = {"new": rng.uniform(0.5, 1.2), "old": rng.uniform(0.8, 1.8)}
        for emphasis, a in (("speed", 1.0), ("accuracy", 1.6)):
            ranges = [(0.8 * a, 1.25 * a), (0.42, 0.58), (0.3, 0.55), (0.05, 0.25)]
            shared = {n: rng.uniform(*r) for n, r in zip(BY_EMPHASIS, ranges, strict=True)}
            for stimulus, frequency in product(sv, ("high", "low")):
                v = rng.uniform(0.8, 3) * (1 if stimulus == "old" else -1)
                sample = cf.DDM(v, sv=sv[stimulus], lapse=0.02, **shared).sample(
                    -(-trials // 8), rng
                )
                cell = {
                    "id": person,
                    "stimulus": stimulus,
                    "emphasis": emphasis,
                    "frequency": frequency,
                }
                response = np.take(list(sv), sample.response)
                frames.append(pd.DataFrame({**cell, "response": response, "rt": sample.rt}))
    formulas = ["v ~ stimulus * frequency * emphasis", "sv ~ stimulus"]
    formulas += [f"{name} ~ emphasis" for name in BY_EMPHASIS]
    return Study(formulas, ["new", "old"], pd.concat(frames, ignore_index=True), {})


def speed_acc(folder: Path) -> Study:
    """Lexical decision (Wagenmakers, Ratcliff, Gomez & McKoon 2008): 12 cells, 23 parameters."""
    formulas = ["v ~ stim_cat * frequency * condition", "sv ~ stim_cat"]
    formulas += [f"{name} ~ condition" for name in BY_EMPHASIS]
    options = {"where": "response != 'error'", "rt_range": (0.18, 3)}
    return Study(formulas, ["nonword", "word"], pd.read_csv(folder / "speed_acc.csv.gz"), options)


def forstmann(folder: Path, family: str = "ddm") -> Study:
    """Random dots (Forstmann et al. 2008): 6 cells, with the threshold set by the emphasis."""
    data = pd.read_csv(folder / "forstmann2008.csv.gz").rename(columns={"subjects": "id"})
    formulas = ["v ~ S", "a ~ E"] if family == "ddm" else ["v ~ match", "B ~ E"]
    return Study(formulas, ["left", "right"], data, {"response": "R", "stimulus": "S"}, family)
