"""A fit of real data, and its predictive plot, for each family that has only a simulator.

Usage: python examples/without_a_likelihood.py levy|lca|rtcon2 FILE PICTURE [--people N]

For levy and lca, FILE is the data set forstmann of the R package EMC2, saved as a table (Forstmann
et al. 2008). For rtcon2, it is the file of schwartz_2005.py.
"""

import argparse

import pandas as pd

import choicefit as cf

DOTS = {"participant": "subjects", "response": "R", "stimulus": "S"}
RATINGS = {"participant": "subject", "response": "confidence", "stimulus": "category"}
RATINGS |= {"missing": 0, "deadline": 3}
SIDES = ["left", "right"]
STUDIES = {
    "levy": (cf.Model("levy", "v ~ S", "a ~ E", responses=SIDES), DOTS, "distributions"),
    "lca": (cf.Model("lca", "v ~ match", "B ~ E", responses=SIDES), DOTS, "distributions"),
    "rtcon2": (cf.Model("rtcon2", responses=[1, 2, 3, 4, 5, 6]), RATINGS, "ratings"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=STUDIES)
    parser.add_argument("file")
    parser.add_argument("picture")
    parser.add_argument("--people", type=int, default=8, help="from the start of the file")
    given = parser.parse_args()
    (model, columns, kind), data = STUDIES[given.family], pd.read_csv(given.file)
    who = data[columns["participant"]]
    fit = cf.fit(model, data[who.isin(who.unique()[: given.people])], seed=1, **columns)
    means = fit.summary().groupby(["parameter", "condition"], sort=False)["mean"]
    print(fit.verdict, *fit.checks.note, means.agg(["min", "median", "max"]).round(2), sep="\n")
    misfits = fit.misfits()
    print(f"{(misfits.z.abs() > 3).sum()} of {len(misfits)} statistics are missed by over 3 SDs.")
    fit.plot(kind).savefig(given.picture, dpi=70)


if __name__ == "__main__":
    main()
