"""Reading, saving and reporting, at the usual size and at ten times that, on one core.

Usage: python benchmarks/files.py
"""

import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

import choicefit as cf
from choicefit.model.options import Options
from choicefit.model.trials import prepare

from clock import seconds

MODEL = cf.Model("ddm", "v ~ stimulus", "a ~ emphasis", responses=["new", "old"])
DESIGN = {"stimulus": ["new", "old"], "emphasis": ["speed", "accuracy"]}
VALUES = {"v": -1.5, "v[stimulus=old]": 1.2, "a": 1.3, "t0": 0.35, "st": 0.1, "lapse": 0.02}
OPTIONS = Options(participant="participant")
FORMATS = {
    "csv": (partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
}


def reading(folder: Path, data: pd.DataFrame) -> None:
    """The baseline only parses the file, and checks nothing."""
    for suffix, (write, baseline) in FORMATS.items():
        write(data, path := folder / f"trials.{suffix}")
        ours, bare = (
            seconds(work, 1)
            for work in (partial(prepare, MODEL, path, OPTIONS), partial(baseline, path))
        )
        tracemalloc.start()
        prepare(MODEL, path, OPTIONS)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(
            f"read {len(data):,} rows of {suffix}: {ours:.2f} s, {peak:.0f} MB; pandas {bare:.2f} s"
        )


def results(folder: Path, data: pd.DataFrame) -> None:
    """One person is fitted, and stands for them all."""
    trials = prepare(MODEL, data, OPTIONS)
    start = time.process_time()
    one = cf.fit(MODEL, data.query("participant == 1"), seed=1, quiet=True)
    people = [replace(one.people[0], participant=person.identifier) for person in trials.people]
    fit, path = replace(one, trials=trials, people=people), folder / "fit.nc"
    works = {"save": partial(fit.save, path, True), "load": partial(cf.load, path)}
    times = {"fit of one": time.process_time() - start}
    for name, work in (works | {"report": partial(fit.report, folder / "fit.html", True)}).items():
        start, _ = time.process_time(), work()
        times[name] = time.process_time() - start
    print(
        f"{len(people)} people:",
        ", ".join(f"{name} {x:.2f} s" for name, x in times.items()),
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        everyone = cf.simulate(MODEL, VALUES, DESIGN, people=5000, trials=50, seed=1)
        for count in (500, 5000):
            reading(Path(name), everyone.query(f"participant <= {count}"))
        for count in (1, 1, 50, 500, 5000):
            results(Path(name), everyone.query(f"participant <= {count}"))
