"""A diffusion model of a go/no-go task, for the first session of Hedge, Powell and Sumner (2018).

Usage: python examples/go_no_go.py FILE PICTURE [--people N]

FILE has a row for each trial, with the columns id, session, stimulus (go or nogo), pressed (0 or 1)
and rt, which is in seconds and empty without a press.
"""

import argparse

import pandas as pd

import choicefit as cf

MODEL = cf.Model("ddm", "v ~ stimulus", "sv = 0")
TASK = {"response": "pressed", "withheld": 0, "deadline": 1.25}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("picture")
    parser.add_argument("--people", type=int, help="from the start of the file; default: all")
    given = parser.parse_args()
    data = pd.read_csv(given.file).query("session == 1")
    data = data[data["id"].isin(data["id"].unique()[: given.people])]
    fit = cf.fit(MODEL, data, participant="id", seed=1, **TASK)
    means = fit.summary().groupby(["parameter", "condition"], sort=False)[["mean", "sd"]].median()
    print(fit.verdict, means.round(3), fit.misfits().round(3).to_string(), sep="\n")
    fit.plot("distributions").savefig(given.picture, dpi=70)


if __name__ == "__main__":
    main()
