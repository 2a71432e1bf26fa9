"""Whole trials from a family's decisions: non-decision time, lapses and the RT window.

A row of parameters ends with (t0, st, lapse); what comes before belongs to the family.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from choicefit.compiled import Array, RowKernel, inline, kernel, on_all_cores
from choicefit.simulators.streams import State, normals, stream, uniform

Decide = Callable[[State, Array], tuple[State, int, float]]

NO_RESPONSE = -1
"""The response code of a trial that passed its deadline."""
INVALID = -2
"""The last response code of a cell that was given up because a time was NaN."""

# A cell is given up when its window keeps under about a fifth of its trials.
_TRIES_PER_TRIAL = 5
# The first trials may be slow by chance, so the allowance starts this many trials ahead.
_FREE_TRIALS = 8
# Starting a thread costs about as much as this many trials.
_GRAIN = 20_000


@inline
def _trial(decide: Decide, state: State, p: Array, responses: int) -> tuple[State, int, float]:
    t0, st, lapse = p[-3], p[-2], p[-1]
    state, guess = uniform(state)
    state, u = uniform(state)
    if guess < lapse:
        state, top, x = normals(state)
        state, y, z = normals(state)
        return state, int(u * responses), abs(top) * math.sqrt(3 / (x * x + y * y + z * z))
    state, response, time = decide(state, p)
    return state, response, time + t0 + st * (u - 0.5)


class Simulator:
    """The trial simulator of a family, built from its ``decide(state, parameters)`` routine.

    Where slow trials take long to simulate, ``slowest`` gives up cells whose mean RT exceeds it.
    """

    def __init__(self, decide: Decide, slowest: float = math.inf, cache: bool = True) -> None:
        def fill_trials(
            p: Array, row: Array, responses: int, key: State, first: int, response: Array, rt: Array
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

    def cells(
        self, p: Any, windows: Any, responses: int, key: State, response: Any, rt: Any
    ) -> None:
        """Run ``fill_cells`` on torch tensors. ``rt`` starts as zeros."""
        self.fill_cells(p, windows, responses, key, response, rt)

    def _fill(
        self,
        p: Array,
        row: Array,
        responses: int,
        key: State,
        first: int,
        response: Array,
        rt: Array,
    ) -> None:
        self._fill_trials(p, row, responses, key, first, response, rt)

    def trials(self, p: Array, row: Array, responses: int, key: State) -> tuple[Array, Array]:
        """Response and RT of one trial for each entry of ``row``, an index into ``p``."""
        response, rt = np.empty(row.size, np.int64), np.empty(row.size)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            self._fill(p, row[part], responses, key, start, response[part], rt[part])

        on_all_cores(work, row.size, _GRAIN)
        return response, rt
