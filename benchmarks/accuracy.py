"""Each method's accuracy and speed on one core, against DE-MCMC in the same run.

Usage: python benchmarks/accuracy.py [--data FOLDER] [--people N] [STUDY ...]

"laplace" is the correction of "auto" started without the network. Speed is the effective draws of
the worst parameter per CPU-second, counting DE-MCMC's whole chains and not only the kept draws.
"""

import argparse
import re
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sbi.utils.metrics import c2st

import choicefit as cf

import studies


def run(study: studies.Study, person: object, method: str) -> tuple[cf.Fit, float]:
    data, start = study.data[study.data["id"] == person], time.process_time()
    options = {"participant": "id", "seed": 1, "quiet": True, **study.options}
    if method == "laplace":
        with mock.patch("choicefit.networks.storage.shipped", return_value=None):
            fit = cf.fit(study.model, data, **options)
    else:
        fit = cf.fit(study.model, data, method=method, **options)
    return fit, time.process_time() - start


def compare(study: studies.Study, person: object) -> list[dict[str, object]]:
    rows, exact = [], None
    for method in ("demcmc", "auto", "laplace", "npe"):
        fit, seconds = run(study, person, method)
        x, checks = fit.draws().iloc[:, 2:].to_numpy(), fit.checks.iloc[0]
        chains = re.search(r"effective size (\d+)", checks.note)
        ess = float(chains[1]) if chains and method == "demcmc" else fit.summary()["ess"].min()
        row = {"person": person, "method": method, "ok": checks.ok, "seconds": seconds}
        row |= {"ess/s": ess / seconds, "efficiency": checks.efficiency}
        if exact is None:
            exact = x
        else:
            row["shift"] = np.abs((x.mean(0) - exact.mean(0)) / exact.std(0)).max()
            row["sd error"] = np.abs(x.std(0) / exact.std(0) - 1).max()
        if method in ("auto", "npe"):
            pair = (torch.tensor(y, dtype=torch.float32) for y in (exact, x))
            row["c2st"] = c2st(*pair, n_folds=3).item()
        rows.append(row | {"× demcmc": row["ess/s"] / (rows[0] if rows else row)["ess/s"]})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["simulated"], help="or speed_acc, forstmann")
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    parser.add_argument("--people", type=int, default=17)
    arguments = parser.parse_args()
    for method in ("auto", "laplace", "ml"):  # compile and import before timing
        run(studies.simulated(1, 200), 1, method)
    for name in arguments.studies:
        study = getattr(studies, name)(arguments.people if name == "simulated" else arguments.data)
        people = study.data["id"].unique()[: arguments.people]
        table = pd.DataFrame([row for person in people for row in compare(study, person)])
        groups = table.drop(columns="person").groupby("method", sort=False)
        print(f"\n{name}", table.round(3).to_string(index=False), sep="\n")
        for statistic in ("median", "min", "max"):
            print(
                f"\n{statistic}", groups.agg(statistic).round(3).to_string(), sep="\n", flush=True
            )


if __name__ == "__main__":
    main()
