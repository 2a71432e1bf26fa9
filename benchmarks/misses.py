"""What a deadline does to real people's estimates, when their misses are handled in each way.

Usage: python benchmarks/misses.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import pandas as pd

import choicefit as cf

import studies

SHARE = 0.15


def main(folder: Path) -> None:
    study = studies.med_dec(folder, "ddm")
    data = study.data[["id", "classification", "difficulty", "response", "rt"]]
    rows = []
    for who, own in data.groupby("id"):
        deadline = own["rt"].quantile(1 - SHARE)
        late = own["rt"] >= deadline
        missed = own.assign(response=own["response"].mask(late), rt=own["rt"].mask(late))
        ways = {
            "all trials": (own, None),
            "deadline given": (missed, deadline),
            "no deadline given": (missed, None),
            "misses deleted": (own[~late], None),
        }
        for way, (trials, limit) in ways.items():
            table = cf.fit(study.model, trials, deadline=limit, seed=1, quiet=True).summary()
            rows.append(table.query("parameter in ['a', 't0']").assign(id=who, way=way))
    table = pd.concat(rows).set_index(["way", "parameter", "id"])
    whole = table.loc["all trials", "mean"].reindex(table.index.droplevel("way")).to_numpy()
    table["holds"] = (table["lower"] <= whole) & (whole <= table["upper"])
    print(table.groupby(["way", "parameter"])[["mean", "sd", "holds"]].mean().round(2))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
