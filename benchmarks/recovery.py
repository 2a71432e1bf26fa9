"""Recovery studies: every family's calibration, and their speed, on one core.

Usage: python benchmarks/recovery.py FAMILY=PEOPLE ...
"""

import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import choicefit as cf

from clock import Row

DESIGN = {"stimulus": ["new", "old"], "emphasis": ["speed", "accuracy"]}
FORMULAS = {"ddm": ["a ~ emphasis"], "lba": ["B ~ emphasis"], "race": ["B ~ emphasis"]}
FORMULAS |= {"sdt": ["sd ~ stimulus", "c ~ emphasis"]}
FORMULAS |= dict.fromkeys(("dmc", "ssp"), ("congruency = 2 * (stimulus == 'old') - 1", "v ~ 1"))


def study(family: str, people: int, **options: object) -> tuple[object, float]:
    """Four cells of 100 trials, with true values from the default priors."""
    binary = family in ("ddm", "lba", "race", "gddm", "angle", "dmc", "ssp")
    responses = DESIGN["stimulus"] if binary else [1, 2, 3, 4]
    model = cf.Model(family, *FORMULAS.get(family, []), responses=responses)
    how = {"stimulus": "stimulus", "seed": 1, "jobs": 1, "quiet": True} | options
    start, result = time.process_time(), cf.recover(model, DESIGN, n=people, **how)
    return result, (time.process_time() - start) / people


def calibration(*cases: str) -> None:
    for family, people in (case.split("=") for case in cases):
        result, seconds = study(family, int(people))
        table, ok = result.summary(), result.checks.ok.mean()
        print(
            f"{family}: {people} people, {seconds:.2f} s each, {ok:.1%} ok; coverage "
            f"{table.coverage.mean():.1%}; least p {table.calibration.min():.3f} of {len(table)}; "
            f"failed: {result.miscalibrated}",
            flush=True,
        )


def rows(folder: Path | None) -> Iterator[Row]:
    """DE-MCMC fits the first 20 of the same people."""
    study("ddm", 2)
    reference = study("ddm", 20, method="demcmc")[1]
    for method, people in product(("npe", "auto"), (20, 500)):
        each = study("ddm", people, method=method)[1]
        yield Row(f"recovery by {method}, each of {people} people", each, "demcmc", reference)


if __name__ == "__main__":
    calibration(*sys.argv[1:])
