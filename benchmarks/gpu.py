"""The training stream's simulators on a GPU, beside the same kernels on one core."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from choicefit.families import FAMILIES
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Window
from choicefit.training import stream

from clock import Row

TRIALS = 256


def a_million(family: Family, cells: int, device: str) -> float:
    """Wall seconds for a million usable trials from the training prior."""
    rng, (mean, sd) = np.random.default_rng(0), family.training_prior
    values = family.from_coordinates(rng.normal(mean, sd, (cells, sd.size)).T)
    windows = torch.tensor([Window()] * cells, dtype=torch.float64, device=device)
    for _ in range(2):  # the first run compiles
        start = time.perf_counter()
        whole = int(
            stream.simulate(family, values, windows, TRIALS, rng)[1][:, -1].isfinite().sum()
        )
    return (time.perf_counter() - start) * 1e6 / (whole * TRIALS)


def rows(folder: Path | None) -> Iterator[Row]:
    for family in (family for family in FAMILIES.values() if family.timed):
        work, cpu = f"a million training trials of {family.name}", a_million(family, 2000, "cpu")
        if torch.cuda.is_available():
            yield Row(f"{work}, on the GPU", a_million(family, 2**20, "cuda"), "one core", cpu)
        else:
            yield Row(f"{work}, with no GPU", cpu)
