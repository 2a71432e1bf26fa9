"""Hierarchical DMC fits of the flanker and Simon tasks of Ulrich et al. (2015).

Usage: python examples/ulrich_2015.py FILE [TASK ...]

FILE has the data sets flankerData and simonData of the R package DMCfun as one table, with the
columns task, id, condition (comp or incomp), correct, rt and outlier.
"""

import sys

import pandas as pd

import choicefit as cf

MODEL = cf.Model("dmc", "congruency = 2 * (condition == 'comp') - 1")

if __name__ == "__main__":
    trials = pd.read_csv(sys.argv[1]).query("outlier == 0")
    for task in sys.argv[2:] or trials.task.unique():
        how = {"response": "correct", "accuracy_coded": True, "participant": "id", "seed": 1}
        fit = cf.fit(MODEL, trials[trials.task == task], hierarchical=True, **how)
        print(task, fit.verdict, fit.group_summary().round(3).to_string(), sep="\n")
