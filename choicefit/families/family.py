"""What a family declares. Everything else in the package derives from this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Literal, SupportsIndex

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families.parameter import (
    ACCUMULATOR,
    CRITERION,
    MATCH,
    Constraint,
    Coordinate,
    Parameter,
)
from choicefit.likelihoods.likelihood import Likelihood, TimedLikelihood
from choicefit.likelihoods.ratings import RatingLikelihood
from choicefit.simulators.trials import RatingSimulator, Simulator, decision_part

type Distribution = TimedLikelihood | RatingLikelihood
"""The distribution of a cell's trials: a family's exact likelihood, or a network's."""

FAMILIES: dict[str, "Family"] = {}
"""The built-in families by name. ``choicefit.families`` fills it."""


@dataclass(frozen=True, repr=False, eq=False)
class Family:
    """A model of one cell, which is a set of trials that share their parameters.

    Arrays of parameters have them on the first axis, in the order declared. Each position there is
    a slot, so a vector parameter has several. A network sees them on other axes, as coordinates.

    Attributes:
        name: The name by which `Model` and saved files know it.
        title: Its name in a sentence.
        convention: What a reader must know to compare its values with those of other programs.
        parameters: The declaration of each parameter.
        constraints: The limits on parameters that depend on other parameters.
        simulator: Draws trials.
        likelihood: The exact likelihood, if it has one.
        responses: How many responses it has.
        most_responses: How many it can be given.

    Examples:
        >>> import choicefit as cf
        >>> [p.name for p in cf.Model("lba").family.parameters]
        ['v', 'A', 'B', 'sv', 't0', 'st', 'lapse']
    """

    timed: ClassVar[bool] = True
    """Whether its trials have response times."""
    symmetric: ClassVar[bool] = True
    """Whether reversing the responses only reorders its axes, and changes their signs."""

    name: str
    title: str
    convention: str
    parameters: tuple[Parameter, ...]
    constraints: tuple[Constraint, ...]
    simulator: Simulator | RatingSimulator
    likelihood: Likelihood | RatingLikelihood | None
    source: str = "no citation given"
    """The paper to cite for it."""
    initial_guesses: Callable[[Array], list[dict[str, float]]] = lambda rt: []
    """From a person's RTs to initial guesses, all positive, in the search for posterior modes."""
    proposal: Literal["mixture", "emulator"] = "mixture"
    """The kind that suits its posteriors. An emulator is for a costly likelihood with ridges."""
    responses: int = 2
    most_responses: int = 2

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A built-in family reaches another process by name, and finds its kernels cached there."""
        known = FAMILIES.get(self.name)
        if known and known.sized(self.responses) is self:
            return _registered, (self.name, self.responses)
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<family {self.name}>"

    @cached_property
    def slots(self) -> list[Parameter]:
        """The parameter at each position of an array, repeated for each of its elements."""
        return [p for p in self.parameters for _ in range(p.size(self.responses))]

    @property
    def element_names(self) -> tuple[str, ...]:
        """What formulas may use, besides columns, to tell the elements of a vector apart."""
        kinds = {p.elements for p in self.parameters}
        return (ACCUMULATOR, MATCH) * (ACCUMULATOR in kinds) + (CRITERION,) * (CRITERION in kinds)

    @property
    def ordinal(self) -> bool:
        """Whether its responses form a scale."""
        return CRITERION in self.element_names

    @property
    def response_counts(self) -> range:
        """The numbers of responses that the family can have."""
        return range(2, self.most_responses + 1)

    @property
    def exact(self) -> Likelihood | RatingLikelihood:
        """The likelihood, for what cannot do without one."""
        if self.likelihood is None:
            raise InputError(
                f"This needs a likelihood, and the {self.title} has none. A fit with the family's "
                "networks has a neural one."
            )
        return self.likelihood

    @property
    def training_family(self) -> "Family":
        """The family whose cells its network is trained on."""
        return self

    @cached_property
    def declaration(self) -> dict[str, Any] | None:
        """What a file must hold, besides its name, for the family to be known again."""
        return None

    def mismatch(self, declaration: dict[str, Any] | None) -> str:
        """Why a file with this name and declaration is not of this family, if it is not."""
        return ""

    @cache  # noqa: B019 (families live as long as the program)
    def sized(self, responses: int) -> "Family":
        """The family with this many responses."""
        return self if responses == self.responses else replace(self, responses=responses)

    @cached_property
    def axes(self) -> list[tuple[int, Coordinate]]:
        """The slots that a network sees, each with its coordinate."""
        return [(i, p.coordinate) for i, p in enumerate(self.slots) if p.coordinate]

    @cached_property
    def training_prior(self) -> Array:
        """The means and SDs of those axes."""
        return np.array([(axis.mean, axis.sd) for _, axis in self.axes]).T

    @cached_property
    def swapped_axes(self) -> Array:
        """Where each axis comes from when the order of the responses is reversed."""
        names = np.array([axis.name for _, axis in self.axes])
        return np.concatenate(
            [np.flatnonzero(names == name)[::-1] for name in dict.fromkeys(names)]
        )

    def with_unit(self, name: str, condition: str) -> str:
        """A value's name for an axis. A slope is on the link scale, and has no unit."""
        units = {p.name: p.unit for p in self.parameters if "linear(" not in condition}
        label = f"{name}[{condition}]" if condition else name
        return f"{label} ({units[name]})" if units.get(name) else label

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

    def nearest(self, values: Array) -> tuple[Array, Array]:
        """``clip``, and for each column of ``values`` whether it was valid already."""
        with np.errstate(all="ignore"):
            clipped = self.clip(values)
            return clipped, (np.abs(values - clipped) < 1e-12).all(axis=0)

    def decision_coordinates(self, values: Array) -> Array:
        """A likelihood network's inputs: ``to_coordinates`` without t0, st and lapse."""
        return decision_part(self.to_coordinates(values))

    @property
    def decision_prior(self) -> Array:
        """``training_prior`` for those coordinates."""
        return decision_part(self.training_prior.T).T

    def decisions_only(self, values: Array) -> Array:
        """A copy of ``values`` with no non-decision time and no lapses."""
        result = np.zeros_like(values)
        decision_part(result)[...] = decision_part(values)
        return result

    def normalise(self, values: Array) -> Array:
        """A cell's parameters, without what no data from that cell could show."""
        return values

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


def _registered(name: str, responses: int) -> Family:
    return FAMILIES[name].sized(responses)
