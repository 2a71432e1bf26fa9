"""A family's likelihood: of single trials, and of whole cells with truncation and censoring."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel, on_all_cores
from choicefit.likelihoods.observation import Decisions, add_observation, log_window_term
from choicefit.likelihoods.smooth import BLOCK
from choicefit.simulators.trials import NO_RESPONSE, decision_part

# Bounds on one trial's relative error. Typical errors are a hundred times smaller, of either sign.
SAMPLING, PUBLIC = 1e-3, 1e-6
_GRAIN = 16 * BLOCK
# How many times later than the last quantile a family must still tell its responses apart.
_BEYOND = 4.0

NO_TERMS = np.empty((0, 0))
"""The ``each`` of a caller who wants only the cells' sums."""

LIMIT = -2
"""The response code of a trial that marks the end of its window, and has no likelihood term."""


class Window(NamedTuple):
    """Trials outside (low, high) were dropped; those past the deadline have no response."""

    low: float = 0.0
    high: float = math.inf
    deadline: float = math.inf
    withheld: int = NO_RESPONSE
    """In a go/no-go task, the response that is given by doing nothing. Its trials are censored."""

    @property
    def times(self) -> tuple[float, float, float]:
        return self.low, self.high, self.deadline

    @property
    def go_no_go(self) -> bool:
        return self.withheld != NO_RESPONSE

    @property
    def censors(self) -> bool:
        """Whether trials without a response are kept."""
        return self.deadline < self.high or self.go_no_go

    def outcomes(self, response: Array) -> Array:
        """The responses as they are reported: in a go/no-go task, no response is one of them."""
        return np.where(response == NO_RESPONSE, self.withheld, response)


class Cells(NamedTuple):
    """One person's trials, grouped by cell and response.

    Cell c's RTs for response r are ``rt[edges[c, r] : edges[c, r + 1]]``.
    """

    rt: Array
    edges: Array
    censored: Array
    window: Window
    highs: Array | None = None
    """If the cells are those of several people, whose windows end apart, the end for each cell."""

    @classmethod
    def from_trials(
        cls, cell: Array, response: Array, rt: Array, responses: int, window: Window
    ) -> "Cells":
        """Group trials by their cell number. ``NO_RESPONSE`` marks a censored trial."""
        count, given = int(cell.max()) + 1, response >= 0
        group, rt = (cell * responses + response)[given], rt[given]
        order = np.lexsort((rt, group))
        bounds = np.arange(count)[:, None] * responses + np.arange(responses + 1)
        edges = np.searchsorted(group[order], bounds)
        censored = np.bincount(cell[response == NO_RESPONSE], minlength=count)
        return cls(rt[order], edges, censored, window)

    @property
    def counts(self) -> Array:
        """How often each cell has each response."""
        return self.edges[:, 1:] - self.edges[:, :-1]

    @property
    def answered(self) -> Array:
        """How many trials with a response each cell has."""
        return self.edges[:, -1] - self.edges[:, 0]

    @property
    def windows(self) -> Array:
        """The window (low, high, deadline) of each cell, which is the form that kernels take."""
        windows = np.full((len(self.edges), 3), self.window.times, dtype=float)
        if self.highs is not None:
            windows[:, Window._fields.index("high")] = self.highs
        return windows

    def select(self, cells: Array) -> "Cells":
        highs = None if self.highs is None else self.highs[cells]
        return self._replace(edges=self.edges[cells], censored=self.censored[cells], highs=highs)


def sorted_places(cell: Array, response: Array, rt: Array) -> Array:
    """The place of each of these answered trials in ``Cells.rt``."""
    places = np.empty(rt.size, np.int64)
    places[np.lexsort((rt, response, cell))] = np.arange(rt.size)
    return places


class TimedLikelihood(ABC):
    """The likelihood of responses and their times, whether exact or neural."""

    @abstractmethod
    def of_cells(self, values: Array, cells: Cells, each: Array = NO_TERMS) -> Array:
        """Log-likelihoods (cells, draws) for valid parameters (slots, cells, draws).

        If ``each`` is given, it is filled with the terms that ``pointwise`` returns.
        """

    @abstractmethod
    def later_than(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int
    ) -> Array:
        """(points, draws): the chance of each point's response after its RT, in order of cell."""

    def given(self, cells: Cells) -> Callable[[Array], Array]:
        """``of_cells`` for a sampler, which calls it many times with the same trials."""
        return partial(self.of_cells, cells=cells)

    def pointwise(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int, window: Window
    ) -> tuple[Array, Array]:
        """Log-likelihoods (draws, points), and the point that stands for each of these trials."""
        cells = Cells.from_trials(cell, response, rt, responses, window)
        each = np.zeros((values.shape[2], cells.rt.size + len(cells.edges) + 1))
        self.of_cells(values, cells, each)
        point, given = cells.rt.size + cell, response >= 0
        point[given] = sorted_places(cell[given], response[given], rt[given])
        point[response == LIMIT] = each.shape[1] - 1
        return each, point


class Likelihood(TimedLikelihood):
    """The kernels of a family with response times: its decisions under the observation layer.

    Args:
        decisions: The distribution of the family's responses and decision times.
        cache: Whether to keep the compiled kernels on disk.
    """

    def __init__(self, decisions: Decisions, cache: bool = True) -> None:
        workspace, prepare, *_, shares_work = decisions
        log_densities, probability, window_chances = add_observation(decisions)
        self._shares_work, compiled = shares_work, partial(kernel, cache=cache)

        @compiled
        def fill(p: Array, r: int, responses: int, rt: Array, cdf: bool, result: Array) -> None:
            work, out = workspace(), np.empty((2, BLOCK))
            prepare(decision_part(p), math.inf, PUBLIC, work)
            if cdf:
                for i in range(rt.size):
                    result[i] = probability(p, r, responses, rt[i], False, 0.0, work)
                return
            for i in range(0, rt.size, BLOCK):
                times = rt[i : i + BLOCK]
                log_densities(p, r, responses, times, PUBLIC, out, work)
                for j in range(times.size):
                    result[i + j] = out[0, j]

        @compiled
        def of_cells(values: Array, data: tuple[Any, ...], order: Array, each: Array) -> Array:
            (slots, cells, draws), (rt, edges, censored, windows, withheld) = values.shape, data
            result, p, out = np.empty((cells, draws)), np.empty(slots), np.empty((2, BLOCK))
            responses, work, latest = edges.shape[1] - 1, workspace(), np.empty(cells)
            for cell in range(cells):
                low, high, deadline = windows[cell]
                needed = censored[cell] or withheld != NO_RESPONSE
                latest[cell] = max(high if high < math.inf else low, deadline if needed else 0.0)
                for i in range(edges[cell, 0], edges[cell, -1]):
                    latest[cell] = max(latest[cell], rt[i])
            if shares_work:
                latest[:] = latest.max()
            for draw, place in np.ndindex(draws, cells):
                cell, total = int(order[place]), 0.0
                for slot in range(slots):
                    p[slot] = values[slot, cell, draw]
                prepare(decision_part(p), latest[cell], SAMPLING, work)
                kept, late = window_chances(
                    p, responses, windows[cell], withheld, censored[cell], work
                )
                for r in range(responses):
                    for i in range(edges[cell, r], edges[cell, r + 1], BLOCK):
                        times = rt[i : min(i + BLOCK, edges[cell, r + 1])]
                        log_densities(p, r, responses, times, SAMPLING, out, work)
                        for j in range(times.size):
                            total += out[0, j]
                        for j in range(times.size if each.size else 0):
                            each[draw, i + j] = out[0, j] + log_window_term(kept, late, 1.0, 0.0)
                if censored[cell] and each.size:
                    each[draw, rt.size + cell] = log_window_term(kept, late, 0.0, 1.0)
                answered = edges[cell, -1] - edges[cell, 0]
                total += log_window_term(kept, late, answered, censored[cell])
                result[cell, draw] = total if total < math.inf else -math.inf
            return result

        @compiled
        def later_than(
            values: Array, owner: Array, response: Array, rt: Array, responses: int
        ) -> Array:
            result, work = np.empty((rt.size, values.shape[2])), workspace()
            latest = _BEYOND * np.where(rt < math.inf, rt, 0.0).max()
            for draw, i in np.ndindex(values.shape[2], rt.size):
                if i == 0 or owner[i] != owner[i - 1]:
                    p = values[:, owner[i], draw].copy()
                    prepare(decision_part(p), latest if latest else math.inf, SAMPLING, work)
                result[i, draw] = probability(p, response[i], responses, rt[i], True, 0.0, work)
            return result

        self._fill, self._of_cells, self._later_than = fill, of_cells, later_than

    def later_than(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int
    ) -> Array:
        return self._later_than(values, cell, response, rt, responses)

    def of_trials(self, kind: str, p: Array, response: int, responses: int, rt: Array) -> Array:
        """The ``"logpdf"`` or ``"cdf"`` of one response at finite RTs."""
        out = np.empty(rt.size)

        def work(start: int, stop: int) -> None:
            part = slice(start * BLOCK, stop * BLOCK)  # whole blocks, so threads change nothing
            self._fill(p, response, responses, rt[part], kind == "cdf", out[part])

        on_all_cores(work, -(-rt.size // BLOCK), _GRAIN // BLOCK)
        return out

    def of_cells(self, values: Array, cells: Cells, each: Array = NO_TERMS) -> Array:
        order = np.arange(values.shape[1])
        if self._shares_work and values.size:
            order = np.lexsort(decision_part(values)[..., 0])
        data = cells.rt, cells.edges, cells.censored, cells.windows, cells.window.withheld
        return self._of_cells(np.ascontiguousarray(values), data, order, each)
