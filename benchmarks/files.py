"""Reading, saving, plotting and reporting, from one person to 5,000."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

import choicefit as cf
from choicefit.data.options import Options
from choicefit.model.trials import prepare

from clock import Row, once, seconds

MODEL = cf.Model("ddm", "v ~ stimulus", "a ~ emphasis", responses=["new", "old"])
DESIGN = {"stimulus": ["new", "old"], "emphasis": ["speed", "accuracy"]}
VALUES = {"v": -1.5, "v[stimulus=old]": 1.2, "a": 1.3, "t0": 0.35, "st": 0.1, "lapse": 0.02}
OPTIONS = Options(participant="participant")
FORMATS = {
    "csv": (partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
}


def reading(folder: Path, data: pd.DataFrame) -> Iterator[Row]:
    """The baseline only parses the file, and checks nothing."""
    for suffix, (write, baseline) in FORMATS.items():
        write(data, path := folder / f"trials.{suffix}")
        ours, bare = partial(prepare, MODEL, path, OPTIONS), partial(baseline, path)
        work = f"read and check {len(data):,} rows of {suffix}"
        yield Row(work, seconds(ours, 1), "pandas, unchecked", seconds(bare, 1))


def results(folder: Path, data: pd.DataFrame, one: cf.Fit) -> Iterator[Row]:
    """One person's fit stands for them all."""
    trials = prepare(MODEL, data, OPTIONS)
    people = [replace(one.people[0], participant=person.identifier) for person in trials.people]
    fit, path = replace(one, trials=trials, people=people), folder / "fit.nc"
    works = {
        "save": partial(fit.save, path, True),
        "load": partial(cf.load, path),
        "plot": lambda: fit.plot().savefig(folder / "fit.png"),
        "report": partial(fit.report, folder / "fit.html", True),
    }
    for name, work in works.items():
        time = seconds(work, 1) if len(people) == 1 else once(work)
        yield Row(f"{name} a fit of {len(people):,}", time)


def rows(folder: Path | None) -> Iterator[Row]:
    everyone = cf.simulate(MODEL, VALUES, DESIGN, people=5000, trials=50, seed=1)
    parts = [everyone[everyone["participant"] <= count] for count in (1, 500, 5000)]
    one = cf.fit(MODEL, parts[0], seed=1, quiet=True)
    with tempfile.TemporaryDirectory() as name:
        for data in parts:
            yield from reading(Path(name), data)
            yield from results(Path(name), data, one)
