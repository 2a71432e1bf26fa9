"""The exact likelihood of every person at once."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.inference.posterior import Posterior
from choicefit.likelihoods.likelihood import Cells, Window

Generator = np.random.Generator
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""``map``, or a pool's."""

# The trials in one thread's task. Tasks do not depend on the threads, so neither do results.
_TASK = 6000
# Cells times draws in one call, which bounds memory.
_BATCH = 200_000


class Experiment:
    """Each person's log-likelihood, or each ``chosen`` one's, as a function of their position."""

    def __init__(
        self,
        pooling: HierarchicalDesign,
        window: Window,
        each: Map = map,
        chosen: Array | None = None,
    ) -> None:
        self.pooling, self.each, design = pooling, each, pooling.design
        self.chosen = np.arange(len(pooling.people)) if chosen is None else chosen
        self.people, self.dimension = self.chosen.size, design.dimension
        own = np.isin(pooling.person, self.chosen)
        keys = self.chosen.searchsorted(pooling.person[own]) * design.cells + design.cell[own]
        pairs, cell = np.unique(keys, return_inverse=True)
        owner, people = pairs // design.cells, [pooling.people[i] for i in self.chosen]
        self._wiring = design.wiring.stacked(pairs % design.cells, owner, self.people)
        self._firsts = owner.searchsorted(np.arange(self.people + 1))
        response = np.concatenate([person.coded for person in people])
        rt = np.concatenate([person.rt for person in people])
        self._windows = [person.within(window) for person in people]
        cells = Cells.from_trials(cell, response, rt, design.family.responses, window)
        self._cells = cells._replace(highs=np.array([own.high for own in self._windows])[owner])
        work = self._cells.edges[self._firsts[:-1], 0] * design.family.timed
        cuts = [*self._firsts[np.unique(work // _TASK, return_index=True)[1]], pairs.size]
        self._tasks = [np.arange(*ends) for ends in pairwise(cuts)]
        self._harmless = design.family.clip(design.values(np.zeros((1, self.dimension))))[:, :1]

    def only(self, chosen: Array) -> "Experiment":
        return Experiment(self.pooling, self._cells.window, self.each, chosen)

    def for_each(
        self, work: Callable[[int, Generator], Any], people: Array, rng: Generator
    ) -> list[Any]:
        """``work`` for each of these people, with random numbers that threads do not affect."""
        seed = int(rng.integers(2**63))
        return list(self.each(lambda i: work(i, np.random.default_rng([seed, i])), people.tolist()))

    def allows(self, person: int, positions: Array) -> Array:
        """Whether each of one person's positions (draws, dimension) keeps to the constraints."""
        wiring = self.pooling.own[person].wiring
        values = wiring.values(self.pooling.coefficients(positions.T))
        return np.asarray(wiring.family.nearest(values)[1].all(axis=0))

    def posterior(self, person: int) -> Posterior:
        """One person's, under the model's priors."""
        cells = self._cells.select(np.arange(*self._firsts[person : person + 2]))
        own = cells.rt[cells.edges[0, 0] : cells.edges[-1, -1]]
        cells = Cells(own, cells.edges - cells.edges[0, 0], cells.censored, self._windows[person])
        return Posterior(self.pooling.own[person], cells)

    def __call__(self, positions: Array) -> Array:
        """(draws, people) for positions (draws, people, dimension); -inf past a constraint."""
        size = max(_BATCH // self._wiring.cells, 4)
        return np.concatenate(
            [self._of_batch(positions[i : i + size]) for i in range(0, len(positions), size)]
        )

    def _of_batch(self, positions: Array) -> Array:
        family = self._wiring.family
        coefficients = self.pooling.coefficients(positions.T).reshape(-1, len(positions))
        nearest, valid = family.nearest(self._wiring.values(coefficients))
        nearest = nearest if valid.all() else np.where(valid, nearest, self._harmless)

        def of_task(task: Array) -> Array:
            return family.exact.of_cells(nearest.take(task, axis=1), self._cells.select(task))

        parts = (self.each if len(self._tasks) > 1 else map)(of_task, self._tasks)
        logliks = np.where(valid, np.concatenate(list(parts)), -np.inf)
        totals = np.add.reduceat(logliks, self._firsts[:-1]).T
        return np.where(totals < np.inf, totals, -np.inf)
