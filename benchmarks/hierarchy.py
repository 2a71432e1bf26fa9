"""Hierarchical fits: their accuracy, speed and memory, on one core.

Usage: python benchmarks/hierarchy.py PART ... [--data FOLDER]
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.errors import FailedChecks
from choicefit.hierarchy import demcmc

import populations
import studies
from clock import Row

SMALL = {"SDT": populations.sdt, "LBA": populations.lba, "DDM": populations.ddm}


def timed(work: Callable[..., cf.Fit], *given: Any, **options: Any) -> tuple[cf.Fit, dict]:
    start, fit = time.process_time(), work(*given, **options)
    seconds, group = time.process_time() - start, fit.group_summary()
    figures = {"seconds": seconds, "ess": group.ess.min(), "rhat": group.rhat.max(), "ok": fit.ok}
    steps = int(fit.group.note.partition(" steps")[0].rpartition(" ")[2])
    return fit, figures | {"steps": steps, "ess_per_second": group.ess.min() / seconds}


def show(name: str, figures: dict) -> None:
    print(name, {k: round(float(x), 3) for k, x in figures.items()}, flush=True)


def agreement(folder: Path) -> None:
    """The group's means and SDs, against blocked DE-MCMC."""
    for name, make in SMALL.items():
        setup = make()
        data = setup.data(12, seed=1)
        runs = [timed(setup.fit, data, method=method, seed=1) for method in ("auto", "demcmc")]
        ours, reference = (fit.group_summary() for fit, _ in runs)
        shifts = (ours["mean"] - reference["mean"]).abs() / reference["sd"]
        ratios = ours["sd"] / reference["sd"]
        show(f"{name} auto", runs[0][1])
        show(f"{name} demcmc", runs[1][1])
        show(name, {"shift": shifts.max(), "narrowest": ratios.min(), "widest": ratios.max()})


def calibration(folder: Path) -> None:
    """How often 95% intervals hold the population's means and SDs, on the natural scale."""
    cases = {"SDT": (populations.sdt(), 100), "LBA": (populations.lba(), 25)}
    cases["DDM, SD of log sv 0.02"] = populations.ddm(sv=(1.0, 0.02)), 50
    for name, (setup, count) in cases.items():
        truth, rows = setup.people(1_000_000, np.random.default_rng(0)).agg(["mean", "std"]), []
        for seed in range(count):
            fit = setup.fit(setup.data(20, seed), seed=seed)
            for row in fit.group_summary().itertuples():
                label = f"{row.parameter}[{row.condition}]"
                label = label if label in truth else row.parameter
                value = truth.loc["mean" if row.statistic == "mean" else "std", label]
                rows.append((label, row.statistic, row.lower <= value <= row.upper, fit.ok))
        table = pd.DataFrame(rows, columns=["value", "statistic", "covered", "ok"])
        print(table.pivot_table("covered", "value", "statistic"))
        show(name, {**table.groupby("statistic").covered.mean(), "ok": table.ok.mean()})


def forstmann(folder: Path) -> None:
    study = studies.forstmann(folder, "lba")
    models = {"9": ["sv ~ match", "B ~ E + accumulator", "lapse = 0"]}
    models |= {"10": ["sv ~ match", "B ~ E + accumulator"], "11": ["B ~ E"]}
    for size, formulas in models.items():
        model = cf.Model("lba", "v ~ match", *formulas, responses=study.responses)
        how = study.options | {"participant": "id", "hierarchical": True, "jobs": 1, "quiet": True}
        for seed in (101, 102, 103):
            show(f"{size} parameters", timed(cf.fit, model, study.data, **how, seed=seed)[1])


def rtcon(folder: Path) -> None:
    """The first twelve people of two real studies, with all 20 values free."""
    for make in (studies.kantner, studies.schwartz):
        study = make(folder)
        data = study.data[study.data["id"].isin(np.unique(study.data["id"])[:12])]
        how = study.options | {"participant": "id", "hierarchical": True, "jobs": 1, "quiet": True}
        show(make.__name__, timed(cf.fit, study.model, data, **how, seed=1, minutes=10)[1])


def _experiment(people: int) -> None:
    setup = populations.experiment_1()
    fit, figures = timed(setup.fit, setup.data(people, seed=1), seed=1)
    start = time.process_time()
    cf.compare({"once": fit, "again": fit}, jobs=1)
    figures["waic_seconds"] = (time.process_time() - start) / 2
    show(f"{people} people", figures | {"peak_mb": resource.getrusage(0).ru_maxrss / 1024})


def size(folder: Path) -> None:
    """Run this alone, since the peak of memory is the whole process's."""
    for people in (36, 360):
        _experiment(people)


def reference(folder: Path) -> None:
    """DE-MCMC at the size of Experiment 1, cut short."""
    setup, demcmc.MOST_STEPS = populations.experiment_1(), 6000
    show("demcmc", timed(setup.fit, setup.data(36, seed=1), method="demcmc", seed=1)[1])


def selection(folder: Path) -> None:
    """Equal against unequal variance, on data from each."""
    for name, make, people, repeats in (
        ("SDT", populations.sdt, 20, 10),
        ("DDM", populations.experiment_1, 36, 1),
    ):
        for unequal, seed in np.ndindex(2, repeats):
            data = make(bool(unequal)).data(people, seed)
            table = cf.compare(
                {str(u): make(u).fit(data, seed=seed) for u in (False, True)}, jobs=1
            )
            gap = table.set_index("model").waic
            figures = {"unequal_gains": gap["False"] - gap["True"], "se": table.waic_diff_se.max()}
            show(f"{name}, {'unequal' if unequal else 'equal'}", figures | {"ok": table.ok.all()})


def rows(folder: Path | None) -> Iterator[Row]:
    """Each is timed to 400 effective draws of its slowest value."""

    def cost(setup: populations.Setup, people: int, method: str = "auto") -> float:
        figures = timed(setup.fit, setup.data(people, seed=1), method=method, seed=1)[1]
        return 400 / figures["ess_per_second"]

    for name, make in SMALL.items():
        cost(make(), 3)
        ours, theirs = (cost(make(), 12, method) for method in ("auto", "demcmc"))
        yield Row(f"hierarchical {name}, 12 people", ours, "demcmc", theirs)
    yield Row("hierarchical DDM, 36 people of 1,504 trials", cost(populations.experiment_1(), 36))


if __name__ == "__main__":
    each = agreement, calibration, forstmann, rtcon, size, reference, selection
    parts = {f.__name__: f for f in each}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FailedChecks)
    for make in SMALL.values():  # compiling and loading are not timed
        make().fit(make().data(3, seed=0), seed=0)
    for part in arguments.parts:
        parts[part](arguments.data)
