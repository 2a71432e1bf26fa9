"""What the group parameters say about the population: means, SDs and slopes, by name."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from choicefit.compiled import Array
from choicefit.model import between
from choicefit.model.coding import conditions, group
from choicefit.model.outputs import Label, Output
from choicefit.model.pooling import Pooling
from choicefit.model.priors import Link

_NODES, _WEIGHTS = hermite_e.hermegauss(40)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_FAR = 35.0

MEAN, SD, SLOPE, LINK_MEAN, LINK_SD = "mean", "sd", "slope", "link_mean", "link_sd"


class Moment(NamedTuple):
    """The name of one figure of the population."""

    parameter: str
    condition: str
    statistic: str

    def __str__(self) -> str:
        return f"{self.statistic}({Label(self.parameter, self.condition)})"

    @classmethod
    def of(cls, label: Label, more: list[str], statistic: str) -> "Moment":
        return cls(label.parameter, ", ".join(filter(None, [label.condition, *more])), statistic)


def groups(pooling: Pooling, factors: list[str], has: Array) -> list[tuple[list[str], Array]]:
    """The condition and members of each group, among the people whom ``has`` marks."""
    index, first = group(pooling.traits, factors)
    members = [np.flatnonzero(has & (index == i)) for i in range(first.size)]
    names = conditions(pooling.traits, factors, first)
    return [(name, own) for name, own in zip(names, members, strict=True) if own.size]


def _through_link(mean: Array, sd: Array, link: Link) -> tuple[Array, Array]:
    values = link.inverse(mean[:, None] + sd[:, None] * _NODES)
    centre = values @ _WEIGHTS
    return centre, np.sqrt((values - centre[:, None]) ** 2 @ _WEIGHTS)


def _truncated(mean: Array, sd: Array, link: Link) -> tuple[Array, Array]:
    a, b = (np.clip((end - mean) / sd, -_FAR, _FAR) for end in (link.low, link.high))
    mass = np.where(a > 0, special.ndtr(-a) - special.ndtr(-b), special.ndtr(b) - special.ndtr(a))
    at_a, at_b = (np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) / mass for x in (a, b))
    return mean + sd * (at_a - at_b), sd * np.sqrt(1 + a * at_a - b * at_b - (at_a - at_b) ** 2)


class Moments:
    """For every free value and group: its mean and SD on both scales, and its slopes."""

    def __init__(self, pooling: Pooling) -> None:
        self._pooling = pooling
        self.names: list[Moment] = []
        self._parts: list[tuple[Output, Array, bool]] = []
        for output in pooling.design.outputs.free:
            step = pooling.design.steps[output.step]
            terms = [effect.term for effect in pooling.effects if effect.step is step]
            slopes = [tuple(v.name for v in term if v.kind == "linear") for term in terms]
            for covariates in dict.fromkeys([(), *slopes]):
                alike = [t for t, s in zip(terms, slopes, strict=True) if s == covariates]
                factors = [v.name for term in alike for v in term if v.kind != "linear"]
                self._add(output, list(dict.fromkeys(factors)), covariates)

    def _add(self, output: Output, factors: list[str], covariates: tuple[str, ...]) -> None:
        pooling, suffix = self._pooling, [f"linear({name})" for name in covariates]
        centres = np.full((pooling.design.dimension, len(pooling.people)), float(not covariates))
        effects = [between.slope(effect, pooling.traits, covariates) for effect in pooling.effects]
        loadings = np.vstack([centres, *effects]).T * (pooling.group.directions @ output.weights)
        has = np.array([output.label in own.labels for own in pooling.own])
        for condition, members in groups(pooling, factors, has):
            statistics = (SLOPE,) if covariates else (MEAN, SD, LINK_MEAN, LINK_SD)
            self.names += [Moment.of(output.label, condition + suffix, s) for s in statistics]
            self._parts.append((output, loadings[members[0]], bool(covariates)))

    def values(self, parameters: Array) -> Array:
        """(draws, names) for group parameters (draws, parameters)."""
        pooling, columns = self._pooling, []
        for output, loadings, is_slope in self._parts:
            mean = parameters[:, : loadings.size] @ loadings
            if is_slope:
                columns.append(mean)
                continue
            sd = np.sqrt(pooling.group.sds(parameters) ** 2 @ np.asarray(output.weights) ** 2)
            cut = any(pooling.design.steps[output.step] is step for step in pooling.natural)
            columns += [*(_truncated if cut else _through_link)(mean, sd, output.link), mean, sd]
        return np.column_stack(columns)
