"""Timing for the benchmarks."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    """The seconds that some work took, and those of a baseline in the same run."""

    work: str
    seconds: float
    baseline: str = ""
    theirs: float = np.nan


def once(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The least CPU time of one call, after a call to warm up."""
    work()
    return min(once(work) for _ in range(repeats))
