"""What the group parameters say about the population: means, SDs and slopes, by name."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from choicefit.compiled import Array
from choicefit.data.labels import pairs_of
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.effects import slope
from choicefit.model.coding import conditions, group
from choicefit.model.formulas import covariates_in, factors_in
from choicefit.model.outputs import Label, Output
from choicefit.model.priors import Link

NODES, WEIGHTS = hermite_e.hermegauss(40)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
# The SDs beyond which a normal's tail would underflow, and the numbers in one batch.
_FAR, _BATCH = 35.0, 10_000_000

MEAN, SD, SLOPE, LINK_MEAN, LINK_SD = "mean", "sd", "slope", "link_mean", "link_sd"


class Moment(NamedTuple):
    """The name of one figure of the population."""

    parameter: str
    condition: str
    statistic: str

    def __str__(self) -> str:
        return f"{self.statistic}({Label(self.parameter, self.condition)})"

    @property
    def natural(self) -> "Moment":
        """The same figure on the natural scale."""
        return self._replace(statistic=self.statistic.removeprefix("link_"))

    def is_of(self, label: Label, traits: Container[str]) -> bool:
        """Whether it describes this value, in any of the groups that the `traits` form."""
        within = {c: x for c, x in pairs_of(self.condition).items() if c not in traits}
        return self.parameter == label.parameter and within == pairs_of(label.condition)

    @classmethod
    def of(cls, label: Label, more: list[str], statistic: str) -> "Moment":
        return cls(label.parameter, ", ".join(filter(None, [label.condition, *more])), statistic)


def groups(
    hierarchy: HierarchicalDesign, factors: list[str], has: Array
) -> list[tuple[list[str], Array]]:
    """The condition and members of each group, among the people whom `has` marks."""
    index, first = group(hierarchy.traits, factors)
    members = [np.flatnonzero(has & (index == i)) for i in range(first.size)]
    names = conditions(hierarchy.traits, factors, first)
    return [(name, who) for name, who in zip(names, members, strict=True) if who.size]


def _through_link(mean: Array, sd: Array, link: Link) -> tuple[Array, Array]:
    """The natural mean and SD of a normal on the link scale, by Gauss-Hermite quadrature."""
    values = link.inverse(mean[:, None] + sd[:, None] * NODES)
    centre = values @ WEIGHTS
    return centre, np.sqrt((values - centre[:, None]) ** 2 @ WEIGHTS)


def _truncated(mean: Array, sd: Array, link: Link) -> tuple[Array, Array]:
    """The mean and SD of a normal that is cut to the link's range (Johnson & Kotz 1970)."""
    a, b = (np.clip((end - mean) / sd, -_FAR, _FAR) for end in (link.low, link.high))
    mass = np.where(a > 0, special.ndtr(-a) - special.ndtr(-b), special.ndtr(b) - special.ndtr(a))
    at_a, at_b = (np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) / mass for x in (a, b))
    return mean + sd * (at_a - at_b), sd * np.sqrt(1 + a * at_a - b * at_b - (at_a - at_b) ** 2)


class Moments:
    """For every free value and group: its mean and SD on both scales, and its slopes."""

    def __init__(self, hierarchy: HierarchicalDesign) -> None:
        self._hierarchy = hierarchy
        self.names: list[Moment] = []
        self._parts: list[tuple[Output, Array, list[str]]] = []
        self.varying = [x for x in hierarchy.design.outputs.free if not self._is_shared(x)]
        """The free values in which people differ."""
        for output in hierarchy.design.outputs.free:
            step = hierarchy.design.steps[output.step]
            terms = [effect.term for effect in hierarchy.effects if effect.step is step]
            for covariates in dict.fromkeys([(), *(tuple(covariates_in(term)) for term in terms)]):
                alike = (term for term in terms if tuple(covariates_in(term)) == covariates)
                self._add(output, factors_in(*alike), covariates)

    def _is_shared(self, output: Output) -> bool:
        assert output.weights is not None
        return bool(self._hierarchy.shared[np.flatnonzero(output.weights)].all())

    def _add(self, output: Output, factors: list[str], covariates: tuple[str, ...]) -> None:
        """Add a value's figures in each group of `factors`, or its slopes on the `covariates`."""
        hierarchy, suffix = self._hierarchy, [f"linear({name})" for name in covariates]
        centres = hierarchy.group.loadings[: hierarchy.design.dimension] * (not covariates)
        effects = [slope(effect, hierarchy.traits, covariates) for effect in hierarchy.effects]
        loadings = np.vstack([centres, *effects]).T * (hierarchy.group.directions @ output.weights)
        has = np.array([output.label in design.labels for design in hierarchy.person_designs])
        shared = self._is_shared(output)
        statistics = [MEAN, LINK_MEAN] if shared else [MEAN, SD, LINK_MEAN, LINK_SD]
        statistics = [SLOPE] if covariates else statistics
        for condition, members in groups(hierarchy, factors, has):
            self.names += [Moment.of(output.label, condition + suffix, s) for s in statistics]
            self._parts.append((output, loadings[members[0]], statistics))

    def values(self, parameters: Array) -> Array:
        """(draws, names) for group parameters (draws, parameters)."""
        hierarchy, columns = self._hierarchy, []
        covariances = hierarchy.group.covariances(parameters)
        for output, loadings, statistics in self._parts:
            assert output.weights is not None
            mean, used = parameters[:, : loadings.size] @ loadings, np.flatnonzero(output.weights)
            weights = output.weights[used]
            sd = np.sqrt(covariances[:, used[:, None], used] @ weights @ weights)
            figures = {SLOPE: mean, LINK_MEAN: mean, LINK_SD: sd}
            if MEAN in statistics:
                cut = any(hierarchy.design.steps[output.step] is step for step in hierarchy.natural)
                natural = _truncated if cut else _through_link
                figures[MEAN], figures[SD] = natural(mean, sd, output.link)
            columns += [figures[name] for name in statistics]
        return np.column_stack(columns)

    @np.errstate(all="ignore")
    def prior(self, count: int, rng: np.random.Generator) -> Array:
        """`values` at draws from the priors."""
        size = max(_BATCH // (4 * self._hierarchy.design.dimension**2), 1)
        counts = np.diff([*range(0, count, size), count])
        return np.vstack([self.values(self._hierarchy.group.draw_prior(n, rng)) for n in counts])

    def correlations(self, parameters: Array) -> Array:
        """(draws, pairs) on the link scale, for the upper triangle of the `varying` values."""
        if not self._hierarchy.group.correlated:
            return np.empty((len(parameters), 0))
        weights = np.array([output.weights for output in self.varying])
        first, second = np.triu_indices(len(weights), 1)
        parts = []
        for some in np.array_split(parameters, 1 + len(parameters) * len(weights) ** 2 // _BATCH):
            covariances = weights @ self._hierarchy.group.covariances(some) @ weights.T
            sds = np.sqrt(np.einsum("nvv->nv", covariances))
            parts.append(covariances[:, first, second] / (sds[:, first] * sds[:, second]))
        return np.vstack(parts).clip(-1, 1).astype(np.float32)
