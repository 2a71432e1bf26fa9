"""The population's draws, and the means, SDs and correlations that follow from them."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from scipy import linalg, special

from choicefit.compiled import Array
from choicefit.errors import listing
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.effects import Effect
from choicefit.hierarchy.moments import LINK_MEAN, LINK_SD, MEAN, NODES, SD, WEIGHTS, Moment, groups
from choicefit.hierarchy.runs import diagnose
from choicefit.inference.person import PersonFit
from choicefit.model.formulas import factors_in
from choicefit.model.outputs import Label
from choicefit.model.parameter_map import Defined
from choicefit.model.population import Population

CORRELATION = "correlation"
_QUARTERS = 4
_INDEPENDENT = (
    "This fit is from an earlier version, which took a person's values to be independent, so its "
    "population's intervals may be too narrow. Fit it again."
)

# Enough terms of Mehler's series for a lognormal value whose log has an SD of 3.
_DEGREE = 24
_NORMS = np.sqrt(special.factorial(range(1, _DEGREE + 1)))
_HERMITE = hermite_e.hermevander(NODES, _DEGREE)[:, 1:] / _NORMS


def chains_of(draws: int) -> int:
    """Draws lie one chain after another. Where there are dozens, a quarter of them count as one."""
    return 1 if draws % _QUARTERS else _QUARTERS


@dataclass(frozen=True)
class GroupFit:
    """Draws (draws, names) of the population's figures, in step with each person's draws."""

    names: list[Moment]
    values: Array
    ess: Array
    rhat: Array
    ok: bool
    note: str
    assumptions: list[str]
    correlated: list[Label] = field(default_factory=list)
    correlations: Array | None = None
    """Draws, on the link scale, of the upper triangle for the `correlated` values. An independent
    population has none."""
    choices: Population | None = None
    priors: Array | None = None
    """These two give the priors back, as `GroupModel.tables`. Files of format 1 lack them."""
    undetermined: list[str] = field(default_factory=list)
    """The figures that the priors decide."""
    derived: list[str] = field(default_factory=list)
    """The formulas that were given to `derive`."""
    hypotheses: list[dict[str, Any]] = field(default_factory=list)
    """The rows of `Fit.hypotheses`."""

    @property
    def cautions(self) -> list[str]:
        """Sentences on what the population's figures rest on, if not on the trials."""
        pairs = [x for x in self.undetermined if x.startswith(f"{CORRELATION}(")]
        others = [x for x in self.undetermined if x not in pairs]
        named = [listing(others)] * bool(others)
        named += [listing(pairs) if len(pairs) < 3 else f"{len(pairs)} correlations"] * bool(pairs)
        words = [f"The priors, more than the trials, decide {', and '.join(named)}."] * bool(named)
        return words + [_INDEPENDENT] * (self.priors is None)

    def of(self, label: Label, statistic: str, traits: Container[str]) -> Array:
        """The draws (draws, groups) of one statistic of a value, in each group of the `traits`."""
        chosen = [x.statistic == statistic and x.is_of(label, traits) for x in self.names]
        return self.values[:, chosen]

    def extended(self, figures: dict[Moment, Array]) -> "GroupFit":
        """The fit with the draws of more figures, and their diagnostics."""
        if not figures:
            return self
        values = np.column_stack(list(figures.values()))
        ess, rhat = diagnose(values[: len(values) // _QUARTERS * _QUARTERS], _QUARTERS)
        return replace(
            self,
            names=[*self.names, *figures],
            values=np.hstack([self.values, values]),
            ess=np.r_[self.ess, ess],
            rhat=np.r_[self.rhat, rhat],
        )


def effects_behind(hierarchy: HierarchicalDesign, names: set[str]) -> list[Effect]:
    """The traits' effects on these parameters, or on any that they are computed from."""
    for step in reversed(hierarchy.design.steps):
        if isinstance(step, Defined) and step.rule.name in names:
            names = names | {source for source, _ in step.inputs if source}
    return [effect for effect in hierarchy.effects if effect.step.rule.name in names]


def draws_of(people: list[PersonFit], label: Label, members: Array) -> Array:
    """(members, draws)."""
    return np.array([people[i].values[:, people[i].labels.index(label)] for i in members])


def over_people(
    hierarchy: HierarchicalDesign,
    people: list[PersonFit],
    labels: list[Label],
    rng: np.random.Generator,
) -> dict[Moment, Array]:
    """The population's mean and SD of computed values, which have no group parameters.

    Each draw of the people's values is taken as a normal sample, and gives one draw of its mean and
    SD. So a difference between conditions is paired, however its parts correlate across people.
    """
    figures = {}
    for label in labels:
        has = np.array([label in person.labels for person in people])
        terms = [effect.term for effect in effects_behind(hierarchy, {label.parameter})]
        for condition, members in groups(hierarchy, factors_in(*terms), has):
            if (size := members.size) > 1:
                x = draws_of(people, label, members)
                sd = x.std(axis=0) * np.sqrt(size / rng.chisquare(size - 1, x.shape[1]))
                figures[Moment.of(label, condition, MEAN)] = rng.normal(x.mean(0), sd / size**0.5)
                if not np.allclose(x, x[:1], rtol=1e-10, atol=0):  # unless everyone shares it
                    figures[Moment.of(label, condition, SD)] = sd
    return figures


def _series(hierarchy: HierarchicalDesign, group: GroupFit, label: Label) -> Array:
    """A free value as Hermite polynomials (degree, draws) of its normal score, scaled to SD 1.

    Where there are groups, it is taken at the average of their means.
    """
    link = hierarchy.design.outputs.each[hierarchy.design.labels.index(label)].link
    mean, sd = (group.of(label, x, hierarchy.traits).mean(axis=1) for x in (LINK_MEAN, LINK_SD))
    with np.errstate(over="ignore"):
        terms = (link.inverse(mean[:, None] + sd[:, None] * NODES) * WEIGHTS) @ _HERMITE
    return np.asarray(terms.T / np.linalg.norm(terms, axis=1))


def _of_sample(first: Array, second: Array, freedom: int, rng: np.random.Generator) -> Array:
    """For each draw of people's residuals (people, draws), one draw of their correlation.

    This is Fisher's (1930) fiducial distribution, whose intervals are exact for a normal sample.
    """
    r = (first * second).sum(axis=0) / np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    chi = np.sqrt(rng.chisquare([[freedom - 1], [freedom]], (2, r.size)))
    spread = np.sqrt(np.maximum(1 - r * r, 0))
    slope = r * chi[0] + spread * rng.standard_normal(r.size)
    return np.asarray(slope / np.hypot(slope, spread * chi[1]))


def correlations(
    hierarchy: HierarchicalDesign, people: list[PersonFit], group: GroupFit, link: bool, seed: int
) -> Iterator[tuple[Label, Label, Array]]:
    """Each pair of values in which people differ, with the draws of its correlation.

    That of two free values follows from the group parameters. Mehler's formula takes it from the
    link scale to the natural one, unless `link`. Any other is estimated from the people's draws.
    """
    assert group.correlations is not None
    column = {frozenset(pair): j for j, pair in enumerate(combinations(group.correlated, 2))}
    labels = dict.fromkeys(label for person in people for label in person.labels)
    has = {label: np.array([label in person.labels for person in people]) for label in labels}
    series = cache(lambda label: _series(hierarchy, group, label))

    def residuals(*pair: Label) -> tuple[list[Array], int]:
        """What groups and covariates leave of these values, and the degrees of freedom."""
        members = np.flatnonzero(np.all([has[label] for label in pair], axis=0))
        if not members.size:
            return [], 0
        effects = effects_behind(hierarchy, {label.parameter for label in pair})
        traits = np.vstack([np.ones(len(people)), *(x.loadings(hierarchy.traits) for x in effects)])
        basis = linalg.orth(traits[:, members].T)
        values = (draws_of(people, label, members) for label in pair)
        return [x - basis @ (basis.T @ x) for x in values], members.size - basis.shape[1]

    # A value that follows from shared ones has no SD.
    for pair in combinations([x for x in labels if group.of(x, SD, hierarchy.traits).size], 2):
        if (j := column.get(frozenset(pair))) is not None:
            linked = group.correlations[:, j].astype(float)
            if not link:
                terms = series(pair[0]) * series(pair[1])
                linked = (linked * polynomial.polyval(linked, terms, tensor=False)).clip(-1, 1)
            yield *pair, linked
        elif (found := residuals(*pair))[1] > 1:
            rng = np.random.default_rng([seed, *f"{pair[0]} {pair[1]}".encode()])
            yield *pair, _of_sample(found[0][0], found[0][1], found[1], rng)
