"""Recovery studies: every family's calibration, and their speed and memory, on one core.

Usage: python benchmarks/recovery.py calibration FAMILY=PEOPLE ... | speed
"""

import resource
import sys
import time

import choicefit as cf

DESIGN = {"stimulus": ["new", "old"], "emphasis": ["speed", "accuracy"]}
FORMULAS = {"ddm": ["a ~ emphasis"], "lba": ["B ~ emphasis"], "race": ["B ~ emphasis"]}
FORMULAS |= {"sdt": ["sd ~ stimulus", "c ~ emphasis"]}


def study(family: str, people: int, **options: object) -> tuple[object, float]:
    """Four cells of 100 trials, with true values from the default priors."""
    responses = DESIGN["stimulus"] if family in ("ddm", "lba", "race") else [1, 2, 3, 4]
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


def speed() -> None:
    """DE-MCMC fits the first 20 of the same people."""
    study("ddm", 2)
    reference = study("ddm", 20, method="demcmc")[1]
    print(f"demcmc: {reference:.3f} s a person")
    for method, people in (("npe", 100), ("npe", 1000), ("auto", 1000)):
        result, seconds = study("ddm", people, method=method)
        peak, coverage = resource.getrusage(0).ru_maxrss / 1024, result.summary().coverage.mean()
        print(
            f"{method}, {people} people: {seconds:.3f} s a person, {reference / seconds:.0f}x; "
            f"peak {peak:.0f} MB; coverage {coverage:.1%}; failed: {result.miscalibrated}",
            flush=True,
        )


if __name__ == "__main__":
    {"calibration": calibration, "speed": speed}[sys.argv[1]](*sys.argv[2:])
