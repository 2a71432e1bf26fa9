"""The correction by simulation, judged where the truth is known.

Usage: python benchmarks/correction.py people|hierarchy|recovery FAMILY [...] [--data FOLDER]

For `people` and `hierarchy`, a family's likelihood is hidden, and the fits of real people are
compared with their exact fits. `recovery` is for the families that have no likelihood.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.families import get_family
from choicefit.samplers.weights import largest_shift

import studies
from clock import Row, once

STUDIES = ("forstmann", "speed_acc", "med_dec", "kim", "malejka")
OFF = 0.5


@cache
def hidden(family: str) -> object:
    """The family without its likelihood. It keeps its name, and so its networks."""
    return replace(get_family(family), likelihood=None)


def fitted(study: studies.Study, people: list[object], **how: object) -> tuple[cf.Fit, float]:
    data, start = study.data[study.data["id"].isin(people)], time.process_time()
    how |= {"participant": "id", "seed": 0, "quiet": True, "jobs": 1}
    return cf.fit(study.model, data, **study.options, **how), time.process_time() - start


def of_people(family: str, given: argparse.Namespace) -> None:
    rows = []
    for name in given.studies or STUDIES:
        study = getattr(studies, name)(given.data, family)
        without = study._replace(family=hidden(family))
        for who in study.data["id"].unique()[given.skip :][: given.people or 4]:
            (exact, theirs), (neural, ours) = (fitted(x, [who]) for x in (study, without))
            (truth,), (found,) = exact.people, neural.people
            shift = largest_shift(found.values.mean(axis=0), truth.values)
            rows.append({"shift": shift, "flagged": not found.ok, "ratio": ours / theirs})
            print(f"{family} {name} {who}: {shift:.2f} SD, {ours:.1f} s, exact {theirs:.1f} s")
            print(f"    ok {found.ok}, exact ok {truth.ok}: {found.note}", flush=True)
    table = pd.DataFrame(rows)
    off = table["shift"] > OFF
    print(
        f"{family}: {len(table)} people, median shift {table['shift'].median():.2f} SD, "
        f"{table['flagged'].sum()} flagged; {off.sum()} over {OFF} SD, of whom "
        f"{table['flagged'][off].sum()} flagged; {table['ratio'].median():.1f} times the exact time"
    )


def of_population(family: str, given: argparse.Namespace) -> None:
    for name in given.studies or STUDIES[:1]:
        study = getattr(studies, name)(given.data, family)
        people = study.data["id"].unique()[: given.people]
        (exact, theirs), (neural, ours) = (
            fitted(x, people, hierarchical=True)
            for x in (study, study._replace(family=hidden(family)))
        )
        truth, found = exact.group_summary(), neural.group_summary()
        shifts = (abs(found["mean"] - truth["mean"]) / truth["sd"]).groupby(truth["statistic"])
        waic = cf.compare({"exact": exact, "neural": neural}).set_index("model")["waic"]
        print(
            f"{family} {name}, {len(people)} people: worst {shifts.max().round(2).to_dict()} SD, "
            f"WAIC {waic['neural'] - waic['exact']:+.1f}, {ours:.0f} s, exact {theirs:.0f} s",
            f"    exact: {exact.verdict}",
            f"    neural: {neural.verdict}",
            sep="\n",
            flush=True,
        )


def two_stimuli(family: str, ratings: int = 6) -> tuple[cf.Model, dict[str, list[str]]]:
    """The model in which drift, or the match, depends on the stimulus."""
    sized, stimuli = get_family(family), ["new", "old"]
    formulas = [f"{p.name} ~ stimulus" for p in sized.parameters if p.by_stimulus]
    responses = [*range(ratings)] if sized.ordinal else stimuli
    return cf.Model(family, *formulas, responses=responses), {"stimulus": stimuli}


def recovery(family: str, given: argparse.Namespace) -> None:
    how = {"n": given.people or 200, "trials": 100, "draws": 500, "seed": 1, "jobs": given.jobs}
    model, design = two_stimuli(family, given.ratings)
    how |= {"withheld": "new", "deadline": 1.5} if given.go_no_go else {}
    study = cf.recover(model, design, stimulus="stimulus", progress=given.progress, **how)
    print(family, study.summary().round(3).to_string(), study.verdict, sep="\n")
    print(f"Mean coverage {study.summary()['coverage'].mean():.3f}", flush=True)
    print(study.checks.loc[~study.checks["ok"], "note"].str[:40].value_counts().to_string())


def rows(folder: Path | None) -> Iterator[Row]:
    """A corrected fit of 1,000 trials, beside an exact fit of the DDM to as many."""

    def timed(family: str, fitted_as: object) -> float:
        model, design = two_stimuli(family)
        formulas, times = [x.source for x in model.formulas], []
        fitting = cf.Model(fitted_as, *formulas, responses=model.responses)
        for seed in range(3):
            data = cf.simulate(model, "prior", design, stimulus="stimulus", trials=500, seed=seed)
            how = {"stimulus": "stimulus", "seed": seed, "jobs": 1, "quiet": True}
            if not seed:  # compiling and loading are not timed
                cf.fit(fitting, data[::50], **how)
            times.append(once(lambda x=data, how=how: cf.fit(fitting, x, **how)))
        return float(np.median(times))

    exact = timed("ddm", "ddm")
    for family in ("ddm", "levy", "lca", "rtcon2"):
        ours = timed(family, hidden(family) if family == "ddm" else family)
        yield Row(f"corrected fit of 1,000 trials, {family}", ours, "30 exact DDM fits", 30 * exact)


def main() -> None:
    parts = {"people": of_people, "hierarchy": of_population, "recovery": recovery}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("families", nargs="+")
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    parser.add_argument("--studies", nargs="+")
    parser.add_argument("--people", type=int, help="from each study, or to recover")
    parser.add_argument("--skip", type=int, default=0, help="people at the start of each study")
    parser.add_argument("--ratings", type=int, default=6)
    parser.add_argument("--go-no-go", action="store_true", help="withhold the first response")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--progress", type=Path, help="a file in which a recovery keeps its work")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for family in given.families:
        parts[given.part](family, given)


if __name__ == "__main__":
    main()
