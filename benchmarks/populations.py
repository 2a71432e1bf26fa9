"""Simulated experiments whose people come from a known population."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import choicefit as cf

ITEMS = {"stimulus": ["new", "old"]}


class Setup(NamedTuple):
    """``values`` has each free value's median, and its SD between people on the link scale."""

    model: cf.Model
    design: dict[str, list[str]]
    trials: int
    values: dict[str, tuple[float, float]]

    def people(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        columns = {}
        for name, (median, sd) in self.values.items():
            link = self.model.priors[name.partition("[")[0]].link
            columns[name] = link.inverse(rng.normal(link.forward(np.array(median)), sd, count))
        return pd.DataFrame(columns)

    def data(self, people: int, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        while True:
            try:
                truths = self.people(people, rng)
                how = {"trials": self.trials, "stimulus": "stimulus", "seed": seed}
                return cf.simulate(self.model, truths, self.design, **how)
            except cf.InputError:  # someone broke a constraint, which few of these people do
                continue

    def fit(self, data: pd.DataFrame, **options: Any) -> cf.Fit:
        fixed = {"participant": "participant", "stimulus": "stimulus", "quiet": True, "jobs": 1}
        return cf.fit(self.model, data, hierarchical=True, **fixed | options)


def sdt(unequal: bool = True) -> Setup:
    formulas = ["sd ~ stimulus"] * unequal
    values = {"mu": (1.5, 0.4), "c[criterion=1]": (-0.5, 0.2), "c[criterion=2]": (0.6, 0.2)}
    values |= {"c[criterion=3]": (1.7, 0.25)} | ({"sd": (1.3, 0.15)} if unequal else {})
    return Setup(cf.Model("sdt", *formulas, responses=[1, 2, 3, 4]), ITEMS, 300, values)


def lba() -> Setup:
    model = cf.Model("lba", "v ~ match", "lapse = 0.02", responses=ITEMS["stimulus"])
    values = {"v[match=False]": (1.0, 0.5), "v[match=True]": (2.8, 0.5), "A": (0.9, 0.4)}
    values |= {f"B[accumulator={x}]": (0.6, 0.3) for x in ITEMS["stimulus"]} | {"t0": (0.3, 0.25)}
    return Setup(model, ITEMS, 200, values)


def ddm(sv: tuple[float, float] | None = None) -> Setup:
    formulas = ["st = 0.1", "lapse = 0.02"] + ["sv = 0.8"] * (sv is None)
    values = {"v[stimulus=new]": (-1.5, 0.6), "v[stimulus=old]": (1.3, 0.6), "a": (1.4, 0.25)}
    values |= {"z": (0.5, 0.3), "t0": (0.4, 0.2)} | ({"sv": sv} if sv else {})
    return Setup(cf.Model("ddm", *formulas, responses=ITEMS["stimulus"]), ITEMS, 150, values)


def experiment_1(unequal: bool = True) -> Setup:
    """The design of Osth et al.'s Experiment 1, with their DDM. The values are not theirs."""
    design = ITEMS | {"emphasis": ["speed", "accuracy"], "frequency": ["high", "low"]}
    formulas = ["v ~ stimulus * emphasis * frequency"]
    formulas += [f"{name} ~ emphasis" for name in ("a", "z", "t0", "st")]
    values = {"lapse": (0.011, 0.7)}
    priors = {"sv_lure": stats.halfnorm(scale=1.5), "tau": stats.lognorm(0.5)} if unequal else {}
    formulas += ["sv = sv_lure * tau", "tau[stimulus=new] = 1"] * unequal
    values |= {"sv_lure": (0.8, 0.1), "tau": (1.7, 0.05)} if unequal else {"sv": (1.0, 0.1)}
    drifts = zip(
        product(*(design[x] for x in ("stimulus", "frequency"))), (-1.2, -1.9, 1, 1.9), strict=True
    )
    for ((item, often), v), (emphasis, a, t0) in product(
        drifts, [("speed", 1.0, 0.45), ("accuracy", 1.6, 0.55)]
    ):
        values[f"v[stimulus={item}, emphasis={emphasis}, frequency={often}]"] = v, 0.5
        for name, own in {
            "a": (a, 0.2),
            "t0": (t0, 0.12),
            "z": (0.5, 0.2),
            "st": (0.2, 0.25),
        }.items():
            values[f"{name}[emphasis={emphasis}]"] = own
    model = cf.Model("ddm", *formulas, responses=ITEMS["stimulus"], priors=priors)
    return Setup(model, design, 188, values)
