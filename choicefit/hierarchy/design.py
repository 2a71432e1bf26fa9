"""A model bound to a whole experiment: one design for everyone, and the population above it.

Every person has all of the design's coefficients. Those that their trials do not touch simply
follow the population. A *position* is a person's coefficients on the scale on which people are
normal. The *group parameters* are the centres, the effects of *traits* (columns that differ only
between people), the scales of the covariance, and any shape of it, in that order.
"""

from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from choicefit.compiled import Array
from choicefit.errors import InputError, unknown
from choicefit.families.parameter import POSITIVE, REAL
from choicefit.hierarchy.effects import Contrasts, effects_on, level_and_effects, traits_of, within
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.parameter_map import Free
from choicefit.model.population import Population, group_priors
from choicefit.model.priors import SCORES, Prior, from_scores
from choicefit.model.trials import Trials

# Samplers treat a shared value as one whose SD between people is far too small for any trials to
# show. So it needs no special code there, and a fit reports its mean for everyone.
NO_SPREAD = 1e-7


class GroupModel(NamedTuple):
    """Person i's expected position is the sum of parameter k × loadings[k, i] × directions[k].

    Their deviation from it is `basis` times their contrasts, which are normal. The contrasts of
    one `term` share a scale, which is the root of their mean variance. Their covariance is that
    scale on either side of a *shape*: the identity, or a free matrix if they are `correlated`.
    Where every term has one contrast, the scales are SDs and the shape is the correlation matrix.
    """

    tables: Array
    """The prior of each centre, effect and scale, as its value at each score."""
    loadings: Array
    directions: Array
    bounds: Array
    """(2, dimension): where each coordinate's normal is cut."""
    basis: Array
    term: Array
    correlated: bool

    def means(self, group: Array) -> Array:
        """(draws, people, dimension) for group parameters (draws, parameters)."""
        return (group[:, None, : len(self.loadings)] * self.loadings.T) @ self.directions

    def scales(self, group: Array) -> Array:
        """(draws, terms)."""
        return group[:, len(self.loadings) : len(self.tables)]

    def shapes(self, group: Array) -> Array:
        """(draws, dimension, dimension), of the contrasts."""
        size = self.term.size
        if self.correlated:
            return group[:, len(self.tables) :].reshape(-1, size, size)
        return np.broadcast_to(np.eye(size), (len(group), size, size))

    def covariances(self, group: Array) -> Array:
        """(draws, dimension, dimension), of the positions."""
        scaled = self.basis * self.scales(group)[:, None, self.term]
        return np.asarray(scaled @ self.shapes(group) @ scaled.mT)

    @property
    def freedom(self) -> int:
        """The shape is an inverse Wishart matrix with these degrees of freedom, rescaled.

        Every correlation is then uniform (Barnard, McCulloch & Meng 2000), and turning a term's
        contrasts changes nothing, so the order of a factor's levels has no effect.
        """
        return self.term.size + 1

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Group parameters (count, parameters) from their priors."""
        group = from_scores(self.tables, rng.standard_normal((count, len(self.tables)))).T
        if not self.correlated:
            return group
        size, members = self.term.size, np.equal.outer(self.term, self.term)
        roots = rng.standard_normal((count, size, self.freedom))
        shapes = np.linalg.inv(roots @ roots.mT)
        sds = np.sqrt(np.einsum("ndd->nd", shapes) @ members / members.sum(axis=0))
        return np.hstack([group, (shapes / sds[:, None] / sds[..., None]).reshape(count, -1)])


class HierarchicalDesign:
    """A model bound to everyone's trials, with the population above it.

    Attributes:
        people: Those who have trials.
        person: For each trial, its person's place in `people`.
        traits: A row for each person, with the columns that differ only between people.
        design: The design of everyone's cells, without the traits.
        effects: The traits' effects on the design's coefficients.
        group: The population's model.
    """

    def __init__(self, model: Model, trials: Trials, population: Population) -> None:
        self.people = [person for person in trials.people if person.rt.size]
        if len(self.people) < 2:
            raise InputError(
                "A hierarchical fit needs two or more participants. Name their column with "
                "participant= (--participant)."
            )
        sizes = [person.rt.size for person in self.people]
        self.person, self._edges = np.arange(len(sizes)).repeat(sizes), np.cumsum([0, *sizes])
        factors = trials.factors
        self.traits = traits_of(trials.rules, factors, self.person)
        rules = {within(rule, self.traits): rule for rule in trials.rules}
        unused = [name for name in self.traits if name not in model.columns([*rules])]
        self.design = Design(model, [*rules], factors.drop(columns=unused), trials.responses)
        self.effects = [
            effect
            for step in self.design.free_steps
            for effect in effects_on(step, rules[step.rule], self.design, self.traits)
        ]
        self.natural = [
            step
            for step in self.design.free_steps
            if population.is_truncated and not any(step.coding.is_effect)
        ]
        """The steps whose positions are on the natural scale."""
        self._check(population)
        self.shared = np.array([label.parameter in population.shared for label in self.design.free])
        """Which coefficients have one value for everyone."""
        self.assumptions: list[str] = []
        """The distributions and priors, in words."""
        self.group = self._group_model(model, population, trials.responses)

    @cached_property
    def person_designs(self) -> list[Design]:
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
        """The inverse of `coefficients`."""
        result = coefficients.copy()
        for step in self.natural:
            result[step.place] = step.link.inverse(coefficients[step.place])
        return result

    def allows(self, person: int, positions: Array) -> Array:
        """Whether each of one person's positions (draws, dimension) keeps to the constraints."""
        values = self.person_designs[person].parameter_map.values(self.coefficients(positions.T))
        return np.asarray(self.design.family.nearest(values)[1].all(axis=0))

    def _check(self, population: Population) -> None:
        names = dict.fromkeys(label.parameter for label in self.design.free)
        for name in (*population.sds, *population.shared):
            if name not in names:
                raise unknown("free parameter", name, names)
        if names.keys() <= {*population.shared}:
            raise InputError(
                "Every free parameter is shared, which leaves no population. Share fewer, or fit "
                "everyone's trials as those of one person."
            )

    def _priors(
        self, step: Free, model: Model, population: Population, responses: list[Any]
    ) -> tuple[list[Array], list[Array], list[Contrasts]]:
        """The tables of a step's centres and of its scales, and the terms of those scales."""
        natural, labels = any(step is x for x in self.natural), self.design.free[step.place]
        name, link = step.rule.name, step.link
        centres = list(self.positions(self.design.scoring.tables)[step.place])
        terms = [Contrasts("", axis[:, None]) for axis in np.eye(len(labels))]
        if not population.is_truncated:
            terms, labels = level_and_effects(step), [Label.of(step.rule, [])] * len(labels)
        scales = []
        for j, (label, term) in enumerate(zip(labels, terms, strict=False)):
            centre, sd = group_priors(population, model, self.design, label, natural, responses)
            said = "its prior"
            if centre is not None:
                prior = Prior.of(name, centre, (link.low, link.high))
                centres[j], said = link.inverse(prior.table), str(prior)
            shared = name in population.shared
            sd = stats.halfnorm(scale=NO_SPREAD) if shared else sd
            spread = Prior.of(f"the SD of {name}", sd, POSITIVE)
            scales.append(np.exp(spread.table))
            kind = "truncated normal" if natural else f"normal ({link.name} link)"
            words = f"{kind}; centre from {said}, SD from {spread}"
            words = f"the same for everyone, from {said}" if shared else words
            self.assumptions.append(f"{', '.join(filter(None, [str(label), term.name]))}: {words}")
        return centres, scales, terms

    def _group_model(
        self, model: Model, population: Population, responses: list[Any]
    ) -> GroupModel:
        size, correlated = self.design.dimension, not population.is_truncated
        self.assumptions.append(
            "A person's levels and effects are jointly normal. Correlations have uniform priors."
            if correlated
            else "Each of a person's values is independent of their others."
        )
        steps = [step for step in self.design.free_steps if step.coding.names]
        parts = [self._priors(step, model, population, responses) for step in steps]
        centres, scales, terms = ([*chain(*kind)] for kind in zip(*parts, strict=True))
        loadings, directions, effects = [np.ones((size, len(self.people)))], [np.eye(size)], []
        for effect in self.effects:
            place = effect.step.place
            loadings.append(effect.loadings(self.traits))
            directions.append(np.zeros((effect.size, size)))
            directions[-1][:, place] = np.tile(effect.directions, (effect.contrasts.shape[1], 1))
            width = np.mean([np.ptp(np.interp([-1, 1], SCORES, t)) / 2 for t in centres[place]])
            effects += [width * SCORES] * effect.size
        bounds = np.tile(np.array(REAL)[:, None], size)
        for step in self.natural:
            bounds[:, step.place] = [[step.link.low], [step.link.high]]
        return GroupModel(
            np.array([*centres, *effects, *scales]),
            np.vstack(loadings),
            np.vstack(directions),
            bounds,
            linalg.block_diag(*(np.hstack([term.basis for term in each]) for *_, each in parts)),
            np.arange(len(terms)).repeat([term.basis.shape[1] for term in terms]),
            correlated,
        )
