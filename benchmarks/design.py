"""The network of a design, after four minutes of training on one core, beside the general route.

Usage: python benchmarks/design.py FAMILY [...] --networks FOLDER [--data FOLDER]

The model has a drift for each of two stimuli, with 80 to 120 trials of each. A network that is not
in the folder yet is trained. Times are CPU time on one core, through ``cf.fit``, for 500 draws.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pandas as pd
import torch

import choicefit as cf

import studies
from clock import Row

STIMULI = ["new", "old"]
# The ranges of simulated people's values. They are like real people's, and unlike the priors.
SHARED = {"t0": (0.25, 0.5), "lapse": (0, 0.03)}
RANGES = {
    "ddm": {"a": (0.8, 2), "z": (0.4, 0.6), "sv": (0, 1.5), "st": (0, 0.25)},
    "lba": {"A": (0.3, 1), "B": (0.4, 1.2)},
    "race": {"B": (0.9, 2)},
}
COMPARED = 50


def model_of(family: str) -> cf.Model:
    return cf.Model(family, "v ~ stimulus", responses=STIMULI)


def network(family: str, folder: Path) -> Path:
    if not (path := folder / f"{family}.safetensors").exists():
        design = {"stimulus": STIMULI}
        how = {"minutes": 4, "device": "cpu", "designs": 300, "quiet": True}
        print(cf.train(model_of(family), path, design=design, trials=(80, 120), **how)["accuracy"])
    return path


def simulated(family: str, people: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    values = {name: rng.uniform(*x, people) for name, x in (RANGES[family] | SHARED).items()}
    for stimulus, sign in zip(STIMULI, (-1, 1), strict=True):
        strength = rng.normal(1.3, 0.7, people)
        if family == "ddm":
            values[f"v[stimulus={stimulus}]"] = sign * strength
        for name, side in zip(STIMULI * (family != "ddm"), (-1, 1), strict=False):
            drift = (2 + 0.6 * sign * side * strength).clip(0.1)
            values[f"v[stimulus={stimulus}, accumulator={name}]"] = drift
    data = cf.simulate(model_of(family), pd.DataFrame(values), {"stimulus": STIMULI}, seed=1)
    return data.rename(columns={"participant": "id"})


def contaminated(family: str, people: int = 120) -> pd.DataFrame:
    """People with 2% to 35% of their trials replaced, in ways that no family of ours expects."""
    rng, data = np.random.default_rng(0), simulated(family, people)
    for person, at in data.groupby("id").indices.items():
        rows = at[rng.random(at.size) < rng.choice([0.02, 0.05, 0.1, 0.2, 0.35])]
        edge = data["rt"][at].quantile(0.02)
        if person % 3 == 0:  # a tight cluster of guesses
            times = rng.normal(edge * rng.uniform(0.4, 0.85), rng.uniform(0.01, 0.05), rows.size)
            data.loc[rows, "rt"] = times.clip(0.02)
            data.loc[rows, "response"] = rng.choice(STIMULI, rows.size)
        elif person % 3 == 1:  # early presses of one key
            data.loc[rows, "rt"] = rng.uniform(0.05, edge, rows.size)
            data.loc[rows, "response"] = "old"
        else:  # distractions
            data.loc[rows, "rt"] += rng.exponential(2, rows.size)
    return data


def real(folder: Path) -> dict[str, pd.DataFrame]:
    """The 55 people of ``med_dec``, and the first 100 trials of each kind in ``speed_acc``."""
    cells, words = studies.med_dec(folder, "ddm").data, studies.speed_acc(folder).data
    words = words[words["rt"] > 0.1].groupby(["id", "condition", "stim_cat"]).head(100)
    tables = {
        "med_dec": cells.assign(stimulus=cells["classification"]),
        "speed_acc": words.assign(stimulus=words["stim_cat"]),
    }
    tables["speed_acc"]["id"] = words["condition"] + words["id"].astype(str)
    labels = {"non-blast": "new", "blast": "old", "nonword": "new", "word": "old"}
    return {
        name: x[["id", "stimulus", "response", "rt"]].replace(labels) for name, x in tables.items()
    }


def timed(family: str, data: pd.DataFrame, **how: Any) -> tuple[cf.Fit, float]:
    """A fit, and its seconds for each person."""
    how = {"participant": "id", "draws": 500, "seed": 1, "jobs": 1, "quiet": True} | how
    cf.fit(model_of(family), data[data["id"] == data["id"].iloc[0]], **how)  # compiles
    start, fit = time.process_time(), cf.fit(model_of(family), data, **how)
    return fit, (time.process_time() - start) / len(fit.people)


def shifts(fit: cf.Fit, reference: cf.Fit) -> pd.Series:
    """The largest distance of each person's means from the reference's, in its SDs."""
    both = reference.summary().merge(fit.summary(), on=["participant", "parameter", "condition"])
    distances = (both["mean_x"] - both["mean_y"]).abs() / both["sd_x"]
    return distances.groupby(both["participant"]).max()


def compared(family: str, data: pd.DataFrame, path: Path) -> dict[str, float]:
    some = data[data["id"].isin(data["id"].unique()[:COMPARED])]
    (raw, npe), (exact, auto) = (
        timed(family, data, network=path, method=x) for x in ("npe", "auto")
    )
    reference, general = timed(family, some)
    off, raw_off = shifts(exact, reference), shifts(raw, exact)
    at_once = ~exact.checks["note"].str.contains("general route")
    flagged = ~raw.checks.set_index("participant")["ok"]
    return {
        "people": len(exact.people),
        "npe, ms": 1e3 * npe,
        "auto, ms": 1e3 * auto,
        "general route, ms": 1e3 * general,
        "auto ok": exact.checks["ok"].mean(),
        "took the general route": 1 - at_once.mean(),
        "median efficiency": exact.checks["efficiency"].where(at_once, 0).median(),
        "auto, median shift": off.median(),
        "auto, largest shift": off.max(),
        "npe, median shift": raw_off.median(),
        "npe ok": 1 - flagged.mean(),
        "npe over 1 SD off": (raw_off > 1).sum(),
        "of those flagged": flagged[raw_off > 1].sum(),
    }


def rows(folder: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as networks:
        path, data = network("ddm", Path(networks)), simulated("ddm", 2000)
        general = timed("ddm", data[data["id"] <= COMPARED])[1]
        for people, method in ((20, "npe"), (20, "auto"), (2000, "npe"), (2000, "auto")):
            each = timed("ddm", data[data["id"] <= people], network=path, method=method)[1]
            work = f"one of {people:,} people by a design's network, {method}"
            yield Row(work, each, "auto by the general route", general)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", choices=RANGES)
    parser.add_argument("--networks", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    parser.add_argument("--people", type=int, default=2000, help="how many to simulate")
    parser.add_argument("--contaminated", action="store_true", help="add people with outliers")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    numba.config.NUMBA_NUM_THREADS = 1
    torch.set_num_threads(1)
    for family in given.families:
        path = network(family, given.networks)
        tables = {"simulated": simulated(family, given.people)}
        tables |= {"contaminated": contaminated(family)} if given.contaminated else {}
        tables |= real(given.data) if given.data else {}
        figures = {name: compared(family, data, path) for name, data in tables.items()}
        print(family, pd.DataFrame(figures).round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
