"""What a hierarchical sampler targets, and the state of its chains."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array
from choicefit.families.family import Distribution
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.population import Group
from choicefit.inference.posterior import LogLikelihood, Posterior
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.networks.correction import Mapper
from choicefit.samplers.moves import accept

# The trials in one thread's task. Tasks do not depend on the threads, so neither do results.
_TASK = 6000
# Cells times draws in one call, which bounds memory.
_BATCH = 200_000


class PooledLikelihood:
    """The log-likelihood of many people in one call, as a function of their positions.

    Args:
        hierarchy: The model, bound to everyone's trials.
        window: The RT range and deadline. A person's misses may end their window earlier.
        mapper: `map`, or that of a pool of threads.
        chosen: The numbers of the people to include, in rising order. By default it is everyone.
        distribution: That of the trials, if it is a network's and not the family's exact one.
    """

    def __init__(
        self,
        hierarchy: HierarchicalDesign,
        window: Window,
        mapper: Mapper = map,
        chosen: Array | None = None,
        distribution: Distribution | None = None,
    ) -> None:
        self.hierarchy, self.mapper, design = hierarchy, mapper, hierarchy.design
        self.distribution = distribution or design.family.exact
        self.chosen = np.arange(len(hierarchy.people)) if chosen is None else chosen
        self.people, self.dimension = self.chosen.size, design.dimension
        # Each pair of a person and a cell in which they have trials becomes one cell.
        used = np.isin(hierarchy.person, self.chosen)
        keys = self.chosen.searchsorted(hierarchy.person[used]) * design.cells + design.cell[used]
        pairs, cell = np.unique(keys, return_inverse=True)
        owner, people = pairs // design.cells, [hierarchy.people[i] for i in self.chosen]
        self._parameter_map = design.parameter_map.stacked(pairs % design.cells, owner, self.people)
        self._first_cells = owner.searchsorted(np.arange(self.people + 1))
        response = np.concatenate([person.coded for person in people])
        rt = np.concatenate([person.rt for person in people])
        self._windows = [person.within(window) for person in people]
        cells = Cells.from_trials(cell, response, rt, design.family.responses, window)
        self._cells = cells._replace(highs=np.array([x.high for x in self._windows])[owner])
        work = self._cells.edges[self._first_cells[:-1], 0] * design.family.timed
        cuts = [*self._first_cells[np.unique(work // _TASK, return_index=True)[1]], pairs.size]
        tasks = [np.arange(*ends) for ends in pairwise(cuts)]
        self._tasks = [(x, self.distribution.given(self._cells.select(x))) for x in tasks]
        # Valid parameters, which the kernels are given in place of any that break a constraint.
        self._placeholder = design.family.clip(design.values(np.zeros((1, self.dimension))))[:, :1]

    def only(self, chosen: Array) -> "PooledLikelihood":
        return self.under(self.distribution, chosen)

    def under(self, distribution: Distribution, chosen: Array | None = None) -> "PooledLikelihood":
        window, chosen = self._cells.window, self.chosen if chosen is None else chosen
        return PooledLikelihood(self.hierarchy, window, self.mapper, chosen, distribution)

    def for_each(
        self, work: Callable[[int, Generator], Any], people: Array, rng: Generator
    ) -> list[Any]:
        """`work` for each of these people, with random numbers that threads do not affect."""
        seed = int(rng.integers(2**63))
        return list(
            self.mapper(lambda i: work(i, np.random.default_rng([seed, i])), people.tolist())
        )

    def posterior(self, person: int) -> Posterior:
        """One person's posterior under the model's priors, as in a separate fit."""
        cells = self._cells.select(np.arange(*self._first_cells[person : person + 2]))
        rt = cells.rt[cells.edges[0, 0] : cells.edges[-1, -1]]
        cells = Cells(rt, cells.edges - cells.edges[0, 0], cells.censored, self._windows[person])
        return Posterior(self.hierarchy.person_designs[person], cells, self.distribution)

    def __call__(self, positions: Array) -> Array:
        """(draws, people) for positions (draws, people, dimension); -inf past a constraint."""
        size = max(_BATCH // self._parameter_map.cells, 4)
        starts = range(0, len(positions), size)
        return np.concatenate([self._of_batch(positions[i : i + size]) for i in starts])

    def _nearest(self, positions: Array) -> tuple[Array, Array]:
        coefficients = self.hierarchy.coefficients(positions.T).reshape(-1, len(positions))
        return self._parameter_map.family.nearest(self._parameter_map.values(coefficients))

    def allows(self, positions: Array) -> Array:
        """(draws, people): whether each position keeps to the constraints."""
        return np.logical_and.reduceat(self._nearest(positions)[1], self._first_cells[:-1]).T

    def _of_batch(self, positions: Array) -> Array:
        nearest, valid = self._nearest(positions)
        nearest = nearest if valid.all() else np.where(valid, nearest, self._placeholder)

        def of_task(task: tuple[Array, LogLikelihood]) -> Array:
            cells, likelihood = task
            return likelihood(nearest.take(cells, axis=1))

        parts = (self.mapper if len(self._tasks) > 1 else map)(of_task, self._tasks)
        logliks = np.where(valid, np.concatenate(list(parts)), -np.inf)
        totals = np.add.reduceat(logliks, self._first_cells[:-1]).T
        return np.where(totals < np.inf, totals, -np.inf)


class Target(NamedTuple):
    """The two factors of the posterior: the likelihood, and the population with its priors."""

    likelihood: PooledLikelihood
    group: Group


class Chains(NamedTuple):
    """The state of each chain, or a set of draws. The steps below change it in place."""

    group: Array
    """(chains, group parameters)."""
    positions: Array
    """(chains, people, dimension)."""
    logliks: Array
    """(chains, people)."""

    def metropolis(self, proposed: "Chains", log_ratio: Array, rng: Generator) -> Array:
        """A Metropolis-Hastings step for each chain as a whole. Returns which of them moved."""
        accepted = accept(rng, log_ratio)
        for current, new in zip(self, proposed, strict=True):
            current[accepted] = new[accepted]
        return accepted

    def metropolis_by_person(
        self, people: Array, positions: Array, logliks: Array, log_ratio: Array, rng: Generator
    ) -> Array:
        """A separate step for each of these `people` in each chain. Returns which of them moved."""
        accepted = accept(rng, log_ratio)
        chain, place = accepted.nonzero()
        self.positions[chain, people[place]] = positions[accepted]
        self.logliks[chain, people[place]] = logliks[accepted]
        return accepted
