"""One cell of any family, with known parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from choicefit.compiled import Array
from choicefit.errors import InputError, whole_number
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.ratings import RatingLikelihood
from choicefit.simulators.streams import key_from

Seed = int | np.random.Generator | None


@dataclass(frozen=True)
class Choices:
    """Simulated trials: 0-based responses."""

    response: Array


@dataclass(frozen=True)
class Sample(Choices):
    """Simulated trials: 0-based responses, and RTs in seconds."""

    rt: Array


class Cell:
    """One cell of a family. Its longest list sets the number of responses."""

    def __init__(self, family: Family, **parameters: Any) -> None:
        self.parameters = parameters
        arrays = {name: np.asarray(value) for name, value in parameters.items()}
        needed = [arrays[p.name].size - p.size(2) + 2 for p in family.parameters if p.elements]
        self.family = family.sized(max([2, *needed]))
        if self.family.responses not in family.response_counts:
            raise InputError(f"The {family.title} has at most {family.most_responses} responses.")
        values: list[float] = []
        for p in family.parameters:
            given, size = arrays[p.name], p.size(self.family.responses)
            if given.dtype.kind not in "iuf" or given.shape not in ((), (size,)):
                options = f", or {size}: one for each {p.elements}" if p.elements else ""
                raise InputError(
                    f"{p.name} must be one number{options}, not {parameters[p.name]!r}."
                )
            values += given.tolist() if given.ndim else [given.item()] * size
        self.family.check(np.array(values, dtype=float))
        self.values = self.family.clip(np.array(values, dtype=float))
        """The parameters in the order of the family's slots."""

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({values})"

    def _simulate(self, n: int, seed: Seed, simulator: Any, values: Array) -> tuple[Array, Array]:
        rows = np.broadcast_to(np.int64(0), whole_number("n", n, 0))
        return simulator.trials(values[None], rows, self.family.responses, key_from(seed))

    def _rows_of_each(self, response: Array) -> list[Array]:
        chosen = [response == r for r in range(self.family.responses)]
        if sum(np.count_nonzero(rows) for rows in chosen) != response.size:
            raise InputError(f"A response must be a whole number from 0 to {len(chosen) - 1}.")
        return chosen


class Ratings(Cell):
    """The distribution of a response that has no RT."""

    def sample(self, n: int, seed: Seed = None) -> Choices:
        """Draw ``n`` trials, on all cores. A seed gives one result at any thread count."""
        return Choices(self._simulate(n, seed, self.family.simulator, self.values)[0])

    def probabilities(self) -> Array:
        """The chance of each response."""
        assert isinstance(self.family.likelihood, RatingLikelihood)
        return self.family.likelihood.probabilities(self.values)

    def logpdf(self, response: ArrayLike) -> Array:
        """The log of the chance of ``response``."""
        return self._at(special.xlogy(1, self.probabilities()), response)

    def cdf(self, response: ArrayLike) -> Array:
        """The chance of ``response`` or a lower one."""
        return self._at(self.probabilities().cumsum(), response)

    def _at(self, table: Array, response: ArrayLike) -> Array:
        self._rows_of_each(np.asarray(response))
        return table[np.asarray(response, dtype=int)]


class Distribution(Cell):
    """The joint distribution of response and RT."""

    def sample(self, n: int, seed: Seed = None) -> Sample:
        """Draw ``n`` trials, on all cores. A seed gives one result at any thread count."""
        return Sample(*self._simulate(n, seed, self.family.simulator, self.values))

    def logpdf(self, response: ArrayLike, rt: ArrayLike) -> Array:
        """The log of the joint density of ``response`` and ``rt``, which are broadcast."""
        return self._evaluate("logpdf", response, rt)

    def cdf(self, response: ArrayLike, rt: ArrayLike) -> Array:
        """The probability of giving ``response`` by ``rt``. At infinity, that of the response."""
        return self._evaluate("cdf", response, rt)

    def _evaluate(self, kind: str, response: ArrayLike, rt: ArrayLike) -> Array:
        family = self.family
        try:
            response, rt = np.broadcast_arrays(response, np.asarray(rt, dtype=float))
        except ValueError as error:
            raise InputError(
                f"response and rt must be numbers of matching shapes: {error}"
            ) from None
        if np.isnan(rt).any():
            raise InputError("rt contains NaN.")
        assert isinstance(family.likelihood, Likelihood)
        out = np.empty(rt.shape)
        for r, rows in enumerate(self._rows_of_each(response)):
            out[rows] = family.likelihood.of_trials(
                kind, self.values, r, family.responses, rt[rows]
            )
        if kind == "logpdf":
            out[np.isinf(rt)] = -np.inf
        return out[()]
