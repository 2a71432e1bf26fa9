"""The arguments that say how to fit."""

import os
import secrets
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib

from choicefit.errors import InputError, unknown, whole_number
from choicefit.inference.budget import Budget
from choicefit.inference.methods import METHODS
from choicefit.model.population import Population

_DRAWS = (10, 1_000_000)
_HIERARCHICAL = ("auto", "demcmc")


def seed_from(seed: int | None) -> int:
    """The seed, or a fresh one that can be reported."""
    return secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)


def threads(jobs: int | None) -> int:
    return joblib.cpu_count() if jobs is None else whole_number("jobs", jobs, 1)


@dataclass(frozen=True)
class Settings:
    """See ``choicefit.fit`` for each field."""

    method: str = "auto"
    population: Population | None = None
    network: Any = None
    draws: int = 2000
    seed: int = 0
    jobs: int = 1
    quiet: bool = True
    budget: Budget = field(default_factory=Budget)

    @property
    def identity(self) -> list[Any]:
        """What a result depends on, besides the model, the data and the seed."""
        is_file = self.network is not None and os.path.isfile(self.network)
        found = [self.method, self.draws, is_file and zlib.crc32(Path(self.network).read_bytes())]
        return [*found, self.population.identity] if self.population else found

    @classmethod
    def checked(
        cls,
        method: str,
        hierarchical: Any,
        network: Any,
        draws: int,
        seed: int | None,
        jobs: int | None,
        quiet: bool,
        minutes: float | None = None,
    ) -> "Settings":
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if (population := Population.of(hierarchical)) and method not in _HIERARCHICAL:
            raise InputError(f"A hierarchical fit takes method='auto' or 'demcmc', not {method!r}.")
        draws = whole_number("draws", draws, *_DRAWS)
        rest = seed_from(seed), threads(jobs), quiet, Budget.of(minutes)
        network = None if network is None else os.path.expanduser(network)
        return cls(method, population, network, draws, *rest)
