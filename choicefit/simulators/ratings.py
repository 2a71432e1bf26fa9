"""Ratings without response times, drawn from their probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array, kernel, on_all_cores
from choicefit.simulators.streams import State, stream, uniform

_GRAIN = 200_000


@kernel
def _fill(cumulative: Array, row: Array, key: State, first: int, response: Array) -> None:
    for i in range(response.size):
        u, rating = uniform(stream(key, first + i))[1], 0
        for k in range(cumulative.shape[1] - 1):
            rating += u > cumulative[row[i], k]
        response[i] = rating


@dataclass(frozen=True)
class RatingSimulator:
    """Draws as ``trials.Simulator`` does. Every RT is zero."""

    probabilities: Callable[[Array], Array]

    def trials(self, p: Array, row: Array, responses: int, key: State) -> tuple[Array, Array]:
        cumulative = np.ascontiguousarray(self.probabilities(p.T).cumsum(axis=0).T)
        response = np.empty(row.size, np.int64)

        def work(start: int, stop: int) -> None:
            _fill(cumulative, row[start:stop], key, start, response[start:stop])

        on_all_cores(work, row.size, _GRAIN)
        return response, np.zeros(row.size)
