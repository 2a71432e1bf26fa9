"""What a family declares. Everything else in the package derives from this."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.simulators.trials import Simulator

# How near a value may come to an end of its support that it may not reach.
_OPEN_END = 1e-9
_MOST_ACCUMULATORS = 32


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
    coordinate: Coordinate | None
    """None if ``Family.normalise`` always turns it into its ``fixed`` value."""
    closed: bool = True
    """Whether it may sit on the ends of its support."""
    fixed: float | None = None
    """Its value unless a formula says otherwise."""
    anchored: bool = False
    """Whether one of its values stays at ``fixed`` when a formula frees it, to set the scale."""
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
class Constraint:
    """``parameter`` must be "<=" or ">" a ``limit`` that depends on the other parameters."""

    parameter: str
    sign: str
    text: str
    limit: Callable[[dict[str, Array]], Array]

    def __str__(self) -> str:
        return f"{self.parameter} {self.sign} {self.text}"

    def nearest(self, named: dict[str, Array]) -> Array:
        bound = np.minimum if self.sign == "<=" else np.maximum
        return bound(named[self.parameter], self.limit(named))


@dataclass(frozen=True, repr=False, eq=False)
class Family:
    """A model of one cell. Arrays of its parameters have them on the first axis, in order."""

    name: str
    title: str
    convention: str
    responses: int
    parameters: tuple[Parameter, ...]
    constraints: tuple[Constraint, ...]
    simulator: Simulator
    likelihood: Likelihood
    readings: Callable[[Array], list[dict[str, float]]]
    """From a person's RTs to positive values from which to search for rival posterior peaks."""
    normalise: Callable[[Array], Array] = np.asarray
    """Removes from a cell's parameters what no data from that cell could show."""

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

    @property
    def response_counts(self) -> range:
        """The numbers of responses that the family can have."""
        return (
            range(2, _MOST_ACCUMULATORS + 1)
            if self.has_accumulators
            else range(self.responses, self.responses + 1)
        )

    @cache  # noqa: B019 (families live as long as the program)
    def sized(self, responses: int) -> "Family":
        """The family with this many responses."""
        return self if responses == self.responses else replace(self, responses=responses)

    @cached_property
    def axes(self) -> list[tuple[int, Coordinate]]:
        """The slots that a network sees, each with its coordinate."""
        return [(i, p.coordinate) for i, p in enumerate(self.slots) if p.coordinate]

    @cached_property
    def swapped_axes(self) -> Array:
        """Where each axis comes from when the order of the responses is reversed."""
        names = np.array([axis.name for _, axis in self.axes])
        return np.concatenate(
            [np.flatnonzero(names == name)[::-1] for name in dict.fromkeys(names)]
        )

    def named(self, values: Array) -> dict[str, Array]:
        """Views of ``values`` by parameter. Each keeps the first axis, for its elements."""
        return {name: values[part] for name, part in self._parts.items()}

    @cached_property
    def _parts(self) -> dict[str, slice]:
        names = [p.name for p in self.slots]
        return {
            name: slice(names.index(name), names.index(name) + names.count(name)) for name in names
        }

    @cached_property
    def _bounds(self) -> Array:
        return np.array([p.bounds for p in self.slots]).T

    def check(self, values: Array) -> None:
        """Raise an error that names the first parameter outside its support or constraint."""
        for p, given in zip(self.slots, values, strict=True):
            p.check(given)
        named = self.named(values)
        for rule in self.constraints:
            given = named[rule.parameter]
            broken = np.abs(given - rule.nearest(named)) > 1e-12  # typed values may be rounded
            if broken.any():
                value = f"{rule.parameter} = {given[broken][0]:g}"
                raise InputError(f"{value} is not allowed: it must keep to {rule}.")

    def clip(self, values: Array) -> Array:
        """The nearest values that keep to every support and constraint."""
        low, high = self._bounds.reshape(2, -1, *[1] * (values.ndim - 1))
        clipped = np.minimum(np.maximum(values, low), high)
        named = self.named(clipped)
        for rule in self.constraints:
            named[rule.parameter][...] = rule.nearest(named)
        return clipped

    def to_coordinates(self, values: Array) -> Array:
        """Parameters on the axes that a network sees."""
        values = self.normalise(values)
        return np.stack([axis.forward(values[slot]) for slot, axis in self.axes])

    def from_coordinates(self, coordinates: Array) -> Array:
        """The inverse of ``to_coordinates``, flat beyond each bound so that zero is interior."""
        values = np.array([np.full(coordinates.shape[1:], p.fixed or 0.0) for p in self.slots])
        for (slot, axis), u in zip(self.axes, coordinates, strict=True):
            values[slot] = axis.inverse(u)
        return self.clip(values)


REAL = (-math.inf, math.inf)
POSITIVE = (0.0, math.inf)
FRACTION = (0.0, 1.0)
