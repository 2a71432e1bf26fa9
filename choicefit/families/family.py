"""What a family declares. Everything else in the package derives from this."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.simulators.trials import Simulator

# How near a value may come to an end of its support that it may not reach.
_OPEN_END = 1e-9


@dataclass(frozen=True)
class Coordinate:
    """One axis on which a network sees a cell, with its normal training prior.

    ``time_power`` is the power of seconds in the axis's unit. The network predicts the axis in
    units of the cell's own RT spread, and relative to the cell's own RTs if it is ``a_latency``.
    """

    name: str
    mean: float
    sd: float
    forward: Callable[[Array], Array] = np.asarray
    inverse: Callable[[Array], Array] = np.asarray
    time_power: float = 0.0
    logarithmic: bool = False
    a_latency: bool = False
    mirrored: bool = False
    """Whether swapping the two responses changes the axis's sign."""


@dataclass(frozen=True)
class Parameter:
    """One parameter. Its ``support`` sets its link."""

    name: str
    meaning: str
    unit: str
    support: tuple[float, float]
    prior: Any
    coordinate: Coordinate
    closed: bool = True
    """Whether it may sit on the ends of its support."""
    fixed: float | None = None
    """Its value unless a formula says otherwise."""
    unbiased: float | None = None
    """Its value when responses are coded as wrong or right."""
    by_stimulus: bool = False
    """Whether it varies by the stimulus column unless a formula says otherwise."""
    per_accumulator: bool = False
    """Whether it has one element for each response."""
    crossed: bool = False
    """Whether those elements differ even where its formula does not say so."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest value allowed."""
        inset = 0.0 if self.closed else _OPEN_END
        return self.support[0] + inset, self.support[1] - inset

    def check(self, values: Any) -> None:
        """Raise an error unless all ``values`` are numbers within the support."""
        for value in np.ravel(values):
            if isinstance(value, str) or not (
                math.isfinite(value) and self.bounds[0] <= value <= self.bounds[1]
            ):
                low, high = self.support
                below, above = (
                    "<=" if self.closed and math.isfinite(x) else "<" for x in (low, high)
                )
                rule = f"{low:g} {below} {self.name} {above} {high:g}"
                raise InputError(f"{self.name} = {value} is not allowed: it must keep to {rule}.")


@dataclass(frozen=True)
class Ceiling:
    """A constraint: ``parameter`` may not exceed ``limit`` of the other parameters."""

    parameter: str
    text: str
    limit: Callable[[dict[str, Array]], Array]


@dataclass(frozen=True, repr=False, eq=False)
class Family:
    """A model of one cell. Arrays of its parameters have them on the first axis, in order."""

    name: str
    title: str
    convention: str
    responses: int
    parameters: tuple[Parameter, ...]
    ceilings: tuple[Ceiling, ...]
    simulator: Simulator
    likelihood: Likelihood
    readings: Callable[[Array], list[dict[str, float]]]
    """From a person's RTs to positive values from which to search for rival posterior peaks."""

    def __repr__(self) -> str:
        return f"<family {self.name}>"

    @cached_property
    def slots(self) -> list[Parameter]:
        """The parameter at each position of an array, repeated for each of its elements."""
        return [
            p for p in self.parameters for _ in range(self.responses if p.per_accumulator else 1)
        ]

    @property
    def has_accumulators(self) -> bool:
        return any(p.per_accumulator for p in self.parameters)

    @cached_property
    def _bounds(self) -> Array:
        return np.array([p.bounds for p in self.slots]).T

    def check(self, values: Array) -> None:
        """Raise an error that names the first parameter outside its support or constraint."""
        named = {}
        for p, given in zip(self.slots, values, strict=True):
            p.check(given)
            named[p.name] = given
        for c in self.ceilings:
            given, limit = np.ravel(named[c.parameter]), np.ravel(c.limit(named))
            if (over := given > limit + 1e-12).any():  # typed values may differ by rounding
                raise InputError(
                    f"{c.parameter} = {given[over][0]:g} is not allowed: it must keep to "
                    f"{c.parameter} <= {c.text}, which is {limit[over][0]:g}."
                )

    def clip(self, values: Array) -> Array:
        """The nearest values that keep to every support and constraint."""
        slots = self.slots
        low, high = self._bounds.reshape(2, -1, *[1] * (values.ndim - 1))
        clipped = np.minimum(np.maximum(values, low), high)
        named = {p.name: clipped[i, ...] for i, p in enumerate(slots)}
        for ceiling in self.ceilings:
            np.minimum(named[ceiling.parameter], ceiling.limit(named), out=named[ceiling.parameter])
        return clipped

    def to_coordinates(self, values: Array) -> Array:
        """Parameters on the axes that a network sees."""
        return np.stack([p.coordinate.forward(x) for p, x in zip(self.slots, values, strict=True)])

    def from_coordinates(self, coordinates: Array) -> Array:
        """The inverse of ``to_coordinates``, flat beyond each bound so that zero is interior."""
        pairs = zip(self.slots, coordinates, strict=True)
        return self.clip(np.stack([p.coordinate.inverse(u) for p, u in pairs]))


REAL = (-math.inf, math.inf)
POSITIVE = (0.0, math.inf)
FRACTION = (0.0, 1.0)

TIMING = (
    Parameter(
        "t0",
        "mean non-decision time",
        "s",
        POSITIVE,
        stats.lognorm(0.6, scale=0.3),
        Coordinate("t0", 0.45, 0.25, time_power=1, a_latency=True),
    ),
    Parameter(
        "st",
        "full range of the uniform non-decision time",
        "s",
        POSITIVE,
        stats.halfnorm(scale=0.25),
        Coordinate("st", 0.15, 0.16, time_power=1),
    ),
    Parameter(
        "lapse",
        "share of guesses (any response; RT half-t with 3 df and scale 1 s)",
        "",
        FRACTION,
        stats.johnsonsb(4.2, 1),  # normal on the logit scale, with median 1.5%
        # The root evens out the error of a small share.
        Coordinate("sqrt(lapse)", 0.1, 0.1, np.sqrt, lambda u: np.maximum(u, 0) ** 2),
    ),
)
"""The last three parameters of every family with response times."""

TIMING_CEILING = Ceiling("st", "2 t0", lambda p: 2 * p["t0"])


def timing_readings(rt: Array) -> list[dict[str, float]]:
    """The fastest trials as guesses, as a wide non-decision range, and as quick decisions."""
    early, late = 0.7 * rt.min(), float(np.quantile(rt, 0.45))
    return [
        {"t0": late, "st": 0.3 * late, "lapse": 0.2},
        {"t0": 0.8 * late, "st": 1.4 * late, "lapse": 0.05},
        {"t0": early, "st": 0.3 * early, "lapse": 0.003},
    ]
