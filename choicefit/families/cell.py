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
        """Draw trials, on all cores. A seed gives one result at any thread count.

        Args:
            n: The number of trials.
            seed: A whole number, or a numpy generator. By default, the trials differ each time.

        Returns:
            The trials. Their `response` is an array of responses, counted from 0.

        Examples:
            >>> import choicefit as cf
            >>> cf.SDT(mu=1, c=[0, 1]).sample(5, seed=1).response
            array([2, 0, 2, 2, 0])
        """
        return Choices(self._simulate(n, seed, self.family.simulator, self.values)[0])

    def probabilities(self) -> Array:
        """Give the probability of each response.

        Returns:
            An array with an element for each response, which sums to 1.

        Examples:
            >>> import choicefit as cf
            >>> cf.SDT(mu=1, c=[0, 1]).probabilities().round(3)
            array([0.159, 0.341, 0.5  ])
        """
        assert isinstance(self.family.likelihood, RatingLikelihood)
        return self.family.likelihood.probabilities(self.values)

    def logpdf(self, response: ArrayLike) -> Array:
        """Give the log of the probability of a response.

        Args:
            response: One response or an array of them, counted from 0.

        Returns:
            The log probabilities, in the shape of `response`.

        Raises:
            InputError: If a response is not one of the model's.

        Examples:
            >>> import choicefit as cf
            >>> cf.SDT(mu=1, c=[0, 1]).logpdf([0, 2]).round(3)
            array([-1.841, -0.693])
        """
        return self._at(special.xlogy(1, self.probabilities()), response)

    def cdf(self, response: ArrayLike) -> Array:
        """Give the probability of a response or any lower one.

        Args:
            response: One response or an array of them, counted from 0.

        Returns:
            The cumulative probabilities, in the shape of `response`.

        Raises:
            InputError: If a response is not one of the model's.

        Examples:
            >>> import choicefit as cf
            >>> cf.SDT(mu=1, c=[0, 1]).cdf([0, 1, 2]).round(3)
            array([0.159, 0.5  , 1.   ])
        """
        return self._at(self.probabilities().cumsum(), response)

    def _at(self, table: Array, response: ArrayLike) -> Array:
        self._rows_of_each(np.asarray(response))
        return table[np.asarray(response, dtype=int)]


class Distribution(Cell):
    """The joint distribution of response and RT."""

    def sample(self, n: int, seed: Seed = None) -> Sample:
        """Draw trials, on all cores. A seed gives one result at any thread count.

        Args:
            n: The number of trials.
            seed: A whole number, or a numpy generator. By default, the trials differ each time.

        Returns:
            The trials, with the arrays `response`, counted from 0, and `rt` in seconds.

        Examples:
            >>> import choicefit as cf
            >>> trials = cf.DDM(v=1, a=1.5, t0=0.3).sample(3, seed=1)
            >>> trials.response, trials.rt.round(2)
            (array([0, 1, 1]), array([0.59, 0.65, 0.39]))
        """
        return Sample(*self._simulate(n, seed, self.family.simulator, self.values))

    def logpdf(self, response: ArrayLike, rt: ArrayLike) -> Array:
        """Give the log of the joint density of a response and its RT.

        Args:
            response: One response or an array of them, counted from 0.
            rt: Response times in seconds, which are broadcast against `response`.

        Returns:
            The log densities. A trial that is impossible has minus infinity.

        Raises:
            InputError: If a response is not one of the model's, an RT is NaN, or the model has only
                a simulator.

        Examples:
            >>> import choicefit as cf
            >>> cf.DDM(v=1, a=1.5, t0=0.3).logpdf(1, [0.2, 0.6]).round(3)
            array([-inf, 0.26])
        """
        return self._evaluate("logpdf", response, rt)

    def cdf(self, response: ArrayLike, rt: ArrayLike) -> Array:
        """Give the probability of making a response by a time.

        Args:
            response: One response or an array of them, counted from 0.
            rt: Response times in seconds, which are broadcast against `response`.

        Returns:
            The probabilities. At an infinite `rt`, they are those of the responses.

        Raises:
            InputError: If a response is not one of the model's, an RT is NaN, or the model has only
                a simulator.

        Examples:
            >>> import choicefit as cf
            >>> cf.DDM(v=1, a=2, t0=0.3).cdf([0, 1], float("inf")).round(3)
            array([0.119, 0.881])
        """
        return self._evaluate("cdf", response, rt)

    def _evaluate(self, kind: str, response: ArrayLike, rt: ArrayLike) -> Array:
        family, likelihood = self.family, self.family.exact
        try:
            response, rt = np.broadcast_arrays(response, np.asarray(rt, dtype=float))
        except ValueError as error:
            raise InputError(
                f"response and rt must be numbers of matching shapes: {error}"
            ) from None
        if np.isnan(rt).any():
            raise InputError("rt contains NaN.")
        assert isinstance(likelihood, Likelihood)
        out = np.empty(rt.shape)
        for r, rows in enumerate(self._rows_of_each(response)):
            out[rows] = likelihood.of_trials(kind, self.values, r, family.responses, rt[rows])
        if kind == "logpdf":
            out[np.isinf(rt)] = -np.inf
        return out[()]
