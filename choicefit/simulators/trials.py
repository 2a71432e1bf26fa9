"""The observation layer in simulation: from a family's decisions to the trials of an experiment.

It adds the non-decision time and lapses, drops RTs outside the window, and censors those past the
deadline. ``likelihoods.observation`` has the density of the result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, RowKernel, inline, kernel, on_all_cores
from choicefit.simulators.streams import State, normals, stream, uniform

Decide = Callable[[State, Array], tuple[State, int, float]]
"""From a random state and the decision parameters to the next state, a response and its time."""

NO_RESPONSE = -1
"""The response code of a trial that passed its deadline."""
INVALID = -2
"""The last response code of a cell that was given up because a time was NaN."""

# A cell is given up when its window keeps under about a fifth of its trials.
_TRIES_PER_TRIAL = 5
# The first trials may be slow by chance, so the allowance starts this many trials ahead.
_FREE_TRIALS = 8
# Starting a thread costs about as much as this many trials, with RTs and without.
_GRAIN, _RATINGS_GRAIN = 20_000, 200_000


class Observation[T](NamedTuple):
    """The parameters that follow the decision parameters in every family with response times."""

    t0: T
    st: T
    lapse: T


_T0, _ST, _LAPSE = range(-len(Observation._fields), 0)


@inline
def decision_part(values: Array) -> Array:
    """A view of the decision parameters, for values or coordinates on the first axis."""
    return values[:_T0]


@inline
def observation_part(values: Array) -> Observation[Any]:
    """The rest of ``values``, by name."""
    return Observation(values[_T0], values[_ST], values[_LAPSE])


@inline
def non_decision_time(t0: float, st: float, quantile: float) -> float:
    """A quantile of the non-decision time, which is uniform with mean ``t0`` and range ``st``."""
    return t0 + st * (quantile - 0.5)


@inline
def _trial(decide: Decide, state: State, p: Array, responses: int) -> tuple[State, int, float]:
    t0, st, lapse = observation_part(p)
    state, guess = uniform(state)
    state, u = uniform(state)
    if guess < lapse:
        # A half-t with 3 degrees of freedom is |normal| / √(χ²₃ / 3).
        state, top, x = normals(state)
        state, y, z = normals(state)
        return state, int(u * responses), abs(top) * math.sqrt(3 / (x * x + y * y + z * z))
    # This is ``decision_part``. On a GPU, a function may not return a view.
    state, response, time = decide(state, p[:_T0])
    return state, response, time + non_decision_time(t0, st, u)


class Simulator:
    """The trial simulator of a family, built from its ``decide(state, parameters)`` routine.

    Args:
        decide: Draws one decision.
        slowest: Training gives up cells whose mean RT exceeds this many seconds. It is for
            families whose slow trials take long to simulate.
        cache: Whether to keep the compiled kernels on disk.
    """

    def __init__(self, decide: Decide, slowest: float = math.inf, cache: bool = True) -> None:
        def fill_trials(
            p: Array, row: Array, response: Array, rt: Array, responses: int, key: State, first: int
        ) -> None:
            for i in range(rt.size):
                _, response[i], rt[i] = _trial(decide, stream(key, first + i), p[row[i]], responses)

        def fill_cell(
            cell: int,
            p: Array,
            windows: Array,
            responses: int,
            key: State,
            response: Array,
            rt: Array,
        ) -> None:
            state, kept, row, size = stream(key, cell), 0, p[cell], rt.shape[1]
            (low, high, deadline), allowance = windows[cell], _FREE_TRIALS * slowest
            for _ in range(_TRIES_PER_TRIAL * size):
                state, choice, time = _trial(decide, state, row, responses)
                allowance += slowest - time
                if not allowance >= 0:
                    break
                if low < time < high:
                    late = time > deadline
                    response[cell, kept] = NO_RESPONSE if late else choice
                    rt[cell, kept] = math.inf if late else time
                    kept += 1
                    if kept == size:
                        return
            rt[cell, size - 1] = math.nan
            if math.isnan(allowance):
                response[cell, size - 1] = INVALID

        self._fill_trials = kernel(fill_trials, cache)
        self.fill_cells = RowKernel(fill_cell, cache)
        """Fills ``response`` and ``rt`` (cells, trials) inside each window (low, high, deadline).

        A trial past the deadline has an infinite RT. A cell that is too slow, or whose window keeps
        too few trials, ends in NaN.
        """

    def cells(self, *arguments: Any) -> None:
        """Run ``fill_cells`` on torch tensors. Its ``rt`` must start as zeros."""
        self.fill_cells(*arguments)

    def _fill(self, *arguments: Any) -> None:
        self._fill_trials(*arguments)

    def trials(self, p: Array, row: Array, responses: int, key: State) -> tuple[Array, Array]:
        """Response and RT of one trial for each entry of ``row``, an index into ``p``."""
        response, rt = np.empty(row.size, np.int64), np.empty(row.size)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            self._fill(p, row[part], response[part], rt[part], responses, key, start)

        on_all_cores(work, row.size, _GRAIN)
        return response, rt


@kernel
def _fill_ratings(cumulative: Array, row: Array, key: State, first: int, response: Array) -> None:
    for i in range(response.size):
        u, rating = uniform(stream(key, first + i))[1], 0
        for k in range(cumulative.shape[1] - 1):
            rating += u > cumulative[row[i], k]
        response[i] = rating


@dataclass(frozen=True)
class RatingSimulator:
    """Draws ratings from their probabilities, with the interface of ``Simulator``. RTs are zero."""

    probabilities: Callable[[Array], Array]

    def trials(self, p: Array, row: Array, responses: int, key: State) -> tuple[Array, Array]:
        cumulative = np.ascontiguousarray(self.probabilities(p.T).cumsum(axis=0).T)
        response = np.empty(row.size, np.int64)

        def work(start: int, stop: int) -> None:
            _fill_ratings(cumulative, row[start:stop], key, start, response[start:stop])

        on_all_cores(work, row.size, _RATINGS_GRAIN)
        return response, np.zeros(row.size)
