"""The networks on real people: raw accuracy, the spot check, and what they save "auto".

Usage: python benchmarks/real.py FAMILY [...] --data FOLDER [--people N] [--studies NAME ...]

Each person is fitted on one core by "npe", by "auto", and by "auto" without a network (Laplace).
Shifts are measured from "auto", which accuracy.py holds to DE-MCMC.
"""

import argparse
import time
import warnings
from pathlib import Path
from unittest import mock

import pandas as pd

import choicefit as cf
from choicefit.samplers.weights import largest_shift

import studies

TWO_CHOICES = ("speed_acc", "forstmann", "malejka", "rr98", "med_dec", "kim")
STUDIES = {"sdt": ("roc6", "broeder", "malejka"), "rtcon": ("schwartz",)}


def timed(study: studies.Study, who: object, **how: object) -> tuple[object, float]:
    data, start = study.data[study.data["id"] == who], time.process_time()
    fit = cf.fit(study.model, data, seed=0, quiet=True, jobs=1, **study.options, **how)
    return fit.people[0], time.process_time() - start


def measure(study: studies.Study, who: object, network: Path | None) -> dict[str, object]:
    (raw, npe), (exact, auto) = (
        timed(study, who, method=x, network=network) for x in ("npe", "auto")
    )
    with mock.patch("choicefit.networks.storage.shipped", return_value=None):
        laplace = timed(study, who)[1]
    shift = largest_shift(raw.values.mean(axis=0), exact.values)
    accuracy = {"efficiency": exact.efficiency, "shift": shift, "flagged": not raw.ok}
    times = {"npe": npe, "auto": auto, "laplace": laplace, "laplace / auto": laplace / auto}
    return accuracy | times | {"auto passed": exact.ok}


def summarised(people: pd.DataFrame) -> pd.Series:
    off = people["shift"] > 1
    counts = {"people": len(people), "flagged": people["flagged"].sum(), "over 1 SD": off.sum()}
    counts |= {"of those flagged": people["flagged"][off].sum()}
    counts |= {"auto passed": people["auto passed"].sum(), "worst shift": people["shift"].max()}
    return pd.Series({**people.median(numeric_only=True), **counts})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--people", type=int, default=8, help="from the start of each study")
    parser.add_argument("--studies", nargs="+")
    parser.add_argument("--network", type=Path, help="in place of the shipped one")
    parser.add_argument("--each", action="store_true", help="also print every person")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for family in given.families:
        rows = []
        for name in given.studies or STUDIES.get(family, TWO_CHOICES):
            study = getattr(studies, name)(given.data, family)
            everyone = sorted(study.data["id"].unique())[: given.people]
            timed(study, everyone[0], network=given.network, method="npe", draws=10)  # compiles
            for who in everyone:
                rows.append({"study": name, **measure(study, who, given.network)})
                if given.each:
                    print(who, pd.DataFrame(rows[-1:]).round(2).to_string(header=False), flush=True)
        table = pd.DataFrame(rows)
        parts = {**dict(list(table.groupby("study", sort=False))), "all": table}
        result = pd.DataFrame({name: summarised(part) for name, part in parts.items()}).T
        print(family, result.round(2).to_string(float_format="{:g}".format), sep="\n", flush=True)


if __name__ == "__main__":
    main()
