"""A model bound to a whole experiment: one design for everyone, and the population above it.

Every person has all of the design's coefficients. Those that their trials do not touch simply
follow the population. A *position* is a person's coefficients on the scale on which people are
normal. The *group parameters* are the centres, the effects of traits, and the SDs, in that order.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError, unknown
from choicefit.families.parameter import POSITIVE, REAL
from choicefit.model import between
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.population import Population
from choicefit.model.priors import SCORES, Link, Prior
from choicefit.model.trials import Trials

_FEWEST = 2


class GroupModel(NamedTuple):
    """Person i's expected position is the sum of parameter k × loadings[k, i] × directions[k]."""

    tables: Array
    """Each group parameter's prior, as its value at each score."""
    loadings: Array
    directions: Array
    bounds: Array
    """(2, dimension): where each coordinate's normal is cut."""

    def means(self, group: Array) -> Array:
        """(draws, people, dimension) for group parameters (draws, parameters)."""
        return (group[:, None, : len(self.loadings)] * self.loadings.T) @ self.directions

    def sds(self, group: Array) -> Array:
        return group[:, len(self.loadings) :]


class Pooling:
    """``people`` are those with trials, and ``person`` numbers each trial by its place there."""

    def __init__(self, model: Model, trials: Trials, population: Population) -> None:
        self.people = [person for person in trials.people if person.rt.size]
        if len(self.people) < _FEWEST:
            raise InputError(
                "A hierarchical fit needs two or more participants. Name their column with "
                "participant= (--participant)."
            )
        sizes = [person.rt.size for person in self.people]
        self.person, self._edges = np.arange(len(sizes)).repeat(sizes), np.cumsum([0, *sizes])
        factors = trials.factors
        self.traits = between.traits_of(trials.rules, factors, self.person)
        rules = {between.within(rule, self.traits): rule for rule in trials.rules}
        unused = [name for name in self.traits if name not in model.columns([*rules])]
        self.design = Design(model, [*rules], factors.drop(columns=unused), trials.responses)
        self.effects = [
            effect
            for step in self.design.free_steps
            for effect in between.effects_on(step, rules[step.rule], self.design, self.traits)
        ]
        self.natural = [
            step
            for step in self.design.free_steps
            if population.is_truncated and not any(step.coding.is_effect)
        ]
        """The steps whose positions are on the natural scale."""
        self.group = self._group_model(model, population, trials.responses)

    @cached_property
    def own(self) -> list[Design]:
        """The design of each person's cells."""
        return [self.design.only(slice(*ends)) for ends in pairwise(self._edges)]

    def coefficients(self, positions: Array) -> Array:
        """Link-scale values for positions (dimension, ...)."""
        result = positions.copy()
        with np.errstate(all="ignore"):
            for step in self.natural:
                result[step.place] = step.link.forward(positions[step.place])
        return result

    def place(self, scores: Array) -> Array:
        """The positions (draws, dimension) that the model's priors give these scores."""
        return self.positions(self.design.scoring.coefficients(scores)).T

    def positions(self, coefficients: Array) -> Array:
        result = coefficients.copy()
        for step in self.natural:
            result[step.place] = step.link.inverse(coefficients[step.place])
        return result

    def _group_model(
        self, model: Model, population: Population, responses: list[Any]
    ) -> GroupModel:
        design, size = self.design, self.design.dimension
        for name in population.sds:
            if name not in (names := dict.fromkeys(label.parameter for label in design.free)):
                raise unknown("free parameter", name, names)
        links: list[Link | None] = [None] * size
        for step in self.natural:
            links[step.place] = [step.link] * len(step.coding.names)
        centres, sds = self.positions(design.scoring.tables), np.empty_like(design.scoring.tables)
        self.assumptions: list[str] = []
        """Each coefficient's distribution and priors, in words."""
        for j, (label, link) in enumerate(zip(design.free, links, strict=True)):
            centre, sd = population.priors(model, design, label, link is not None, responses)
            name, said = label.parameter, "its prior"
            if centre is not None and link:
                prior = Prior.of(name, centre, (link.low, link.high))
                centres[j], said = link.inverse(prior.table), str(prior)
            sds[j] = np.exp((spread := Prior.of(f"the SD of {name}", sd, POSITIVE)).table)
            scale = "truncated normal" if link else f"normal ({model.priors[name].link.name} link)"
            self.assumptions.append(f"{label}: {scale}; centre from {said}, SD from {spread}")

        loadings, directions, effects = [np.ones((size, len(self.people)))], [np.eye(size)], []
        for effect in self.effects:
            place = effect.step.place
            loadings.append(effect.loadings(self.traits))
            directions.append(np.zeros((effect.size, size)))
            directions[-1][:, place] = np.tile(effect.directions, (effect.contrasts.shape[1], 1))
            width = np.mean([np.ptp(np.interp([-1, 1], SCORES, t)) / 2 for t in centres[place]])
            effects += [width * SCORES] * effect.size
        bounds = np.array([(link.low, link.high) if link else REAL for link in links]).T.copy()
        tables = np.array([*centres, *effects, *sds])
        return GroupModel(tables, np.vstack(loadings), np.vstack(directions), bounds)
