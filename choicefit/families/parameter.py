"""What a family declares about one parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError

REAL = (-math.inf, math.inf)
POSITIVE = (0.0, math.inf)
FRACTION = (0.0, 1.0)

ACCUMULATOR, MATCH, CRITERION = "accumulator", "match", "criterion"
"""The names by which formulas tell the elements of a vector apart."""

# How near a value may come to an end of its support that it may not reach.
OPEN_END = 1e-9
# Criteria that were out of order end this far apart, so that no rating becomes impossible.
_LEAST_GAP = 1e-13


@dataclass(frozen=True)
class Coordinate:
    """One axis on which a network sees a cell, with its normal training prior.

    ``time_power`` is the power of seconds in the axis's unit. The network predicts the axis in
    units of the cell's RT spread, and relative to the cell's fast RTs if it is a ``latency``.
    """

    name: str
    mean: float
    sd: float
    forward: Callable[[Array], Array] = np.asarray
    inverse: Callable[[Array], Array] = np.asarray
    time_power: float = 0.0
    logarithmic: bool = False
    latency: bool = False
    mirrored: bool = False
    """Whether swapping the two responses changes the axis's sign."""
    flat_below: bool = False
    """Whether trials no longer depend on the axis at its low end, where a network's range ends."""


@dataclass(frozen=True)
class Parameter:
    """The declaration of one parameter, from which help, checks and defaults all derive.

    Attributes:
        name: Its name in formulas and results.
        meaning: A few words for help and reports.
        unit: Its unit, or an empty string.
        support: Its lowest and highest value, which set its link.
        prior: Its default prior, as a frozen `scipy.stats` distribution.
    """

    name: str
    meaning: str
    unit: str
    support: tuple[float, float]
    prior: Any
    coordinate: Coordinate | None = None
    """None if it is no axis of the network, as when ``Family.normalise`` removes it."""
    closed: bool = True
    """Whether it may sit on the ends of its support."""
    fixed: float | None = None
    """Its value unless a formula says otherwise."""
    fewest_responses: int = 2
    """With fewer responses it has no effect, and is zero unless a formula says otherwise."""
    reference: float | None = None
    """Its value in a reference cell, which sets the scale. It must be zero on the link scale."""
    for_lures: float | None = None
    """Its value for stimuli that were not studied."""
    unbiased: float | None = None
    """Its value when responses are coded as wrong or right."""
    unnamed: float | None = None
    """Its value in a simulation that gives it none."""
    by_stimulus: bool = False
    """Whether it varies by the stimulus column unless a formula says otherwise."""
    elements: str = ""
    """``ACCUMULATOR`` for an element for each response, or ``CRITERION`` for one fewer."""
    order: int = 0
    """1 if those elements must rise, and -1 if they must fall."""
    crossed: bool = False
    """Whether those elements differ even where its formula does not say so."""
    correlation: float = 0.0
    """Between the normal scores of its free values, under its default prior."""
    inset: float = OPEN_END
    """How far it stays from the ends of its support, unless that is ``closed``."""

    def size(self, responses: int) -> int:
        return {ACCUMULATOR: responses, CRITERION: responses - 1}.get(self.elements, 1)

    def marks_lures(self, value: float | None) -> bool:
        """Whether giving some cells this value names them as the reference, or as lures."""
        return value is not None and value in (self.reference, self.for_lures)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest value allowed."""
        inset = 0.0 if self.closed else self.inset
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
class Constraint:
    """``parameter`` must stay under ("<=") or over a ``limit`` that depends on other values."""

    parameter: str
    sign: str
    text: str
    limit: Callable[[dict[str, Array]], Array]

    def __str__(self) -> str:
        return f"{self.parameter} {self.sign} {self.text}"

    def nearest(self, named: dict[str, Array]) -> Array:
        bound = np.minimum if self.sign == "<=" else np.maximum
        return bound(named[self.parameter], self.limit(named))


def in_order(parameter: Parameter) -> Constraint:
    """The constraint that a vector's elements rise, or fall."""
    sign = parameter.order

    def limit(named: dict[str, Array]) -> Array:
        x = sign * named[parameter.name]
        gaps = _LEAST_GAP * np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
        return sign * (np.maximum.accumulate(x - gaps) + gaps)

    return Constraint(parameter.name, ">=" if sign > 0 else "<=", "the one before it", limit)
