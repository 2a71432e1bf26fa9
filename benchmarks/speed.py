"""Time everything, on small and large inputs, beside the peers that are installed.

Usage: python benchmarks/speed.py [PART ...] [--data FOLDER]

Times are CPU time on one core, but wall time for the command and the GPU. A ratio is the baseline's
time over ours, so higher is better. The lowest ratios are repeated at the end.
"""

import argparse
import warnings
from importlib import import_module
from pathlib import Path

import numba
import numpy as np

from clock import Row

PARTS = (
    "kernels",
    "simulators",
    "rtcon",
    "diffusions",
    "gpu",
    "methods",
    "design",
    "correction",
    "hierarchy",
    "recovery",
    "files",
    "command",
)
WORST = 10


def duration(seconds: float) -> str:
    unit, size = next((x for x in (("s", 1), ("ms", 1e-3)) if seconds >= x[1]), ("µs", 1e-6))
    return f"{seconds / size:.3g} {unit}"


def line(row: Row) -> str:
    ours = f"{row.work:62}{duration(row.seconds):>10}"
    if not row.baseline:
        return ours
    return f"{ours}{row.theirs / row.seconds:9.2f}×  {row.baseline}: {duration(row.theirs)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    given, rows = parser.parse_args(), []
    if unknown := {*given.parts} - {*PARTS}:
        parser.error(f"there is no part {unknown.pop()}")
    numba.config.NUMBA_NUM_THREADS = 1
    warnings.simplefilter("ignore")
    for part in given.parts or PARTS:
        print(f"\n# {part}")
        for row in import_module(part).rows(given.data):
            print(line(row), flush=True)
            rows.append(row)
    compared = [row for row in rows if np.isfinite(row.theirs)]
    worst = sorted(compared, key=lambda row: row.theirs / row.seconds)[:WORST]
    print("\n# lowest ratios", *map(line, worst), sep="\n")


if __name__ == "__main__":
    main()
