"""Collapsing bounds for monkey 1 of Roitman & Shadlen (2002), beside the fit in PyDDM's manual.

Usage: python examples/roitman_2002.py roitman2002.csv.gz

The file has the columns id, coh, correct and rt, as in PyDDM's tutorial.
"""

import sys

import pandas as pd

import choicefit as cf

PYDDM = {"gain": 9.649, "a": 4.54, "collapse": 2.125, "leak": 0.253, "t0": 0.171}
MODEL = cf.Model("gddm", "v = gain * coh", "leak ~ 1", "st = 0", priors={"gain": "norm(0, 10)"})


def read(path: str) -> pd.DataFrame:
    return pd.read_csv(path).query("id == 1 and 0.1 < rt < 1.65").drop(columns="id")


def fit(trials: pd.DataFrame, **options: object) -> cf.Fit:
    return cf.fit(MODEL, trials, response="correct", accuracy_coded=True, seed=1, **options)


if __name__ == "__main__":
    table = fit(read(sys.argv[1])).summary().query("parameter in @PYDDM")
    print(table.assign(pyddm=table.parameter.map(PYDDM)).round(3).to_string(index=False))
