"""A limit on a fit's time."""

import math
import time
from dataclasses import dataclass
from numbers import Real
from typing import Any

from choicefit.errors import InputError


class OutOfTime(Exception):
    """Work was given up, since the budget is spent."""


@dataclass(frozen=True)
class Budget:
    """It ends at this time of day, which also holds on a cluster's other machines."""

    end: float = math.inf

    @classmethod
    def of(cls, minutes: Any) -> "Budget":
        """So many minutes from now, or without a limit for None."""
        if minutes is None:
            return cls()
        if isinstance(minutes, bool) or not isinstance(minutes, Real) or not float(minutes) > 0:
            raise InputError(f"minutes must be a positive number, not {minutes!r}.")
        return cls(time.time() + 60 * float(minutes))

    @property
    def spent(self) -> bool:
        return time.time() >= self.end

    def check(self) -> None:
        if self.spent:
            raise OutOfTime
