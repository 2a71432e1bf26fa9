"""Priors and links.

Samplers work on standard normal scores. A prior is the map from a score to the value with the same
quantile, on the link scale. So every posterior has tails no heavier than a normal's, and a scipy
distribution is called once, to tabulate that map, and never while sampling.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import interpolate, special, stats

from choicefit.compiled import Array, kernel
from choicefit.errors import InputError, unknown
from choicefit.families.parameter import REAL

# Beyond a score of 7 (a tail of 1e-12) the map continues as a straight line.
_REACH, _KNOTS = 7.0, 897
SCORES = np.linspace(-_REACH, _REACH, _KNOTS)


@dataclass(frozen=True)
class Link:
    """The map from a support to the real line: identity, log or logit."""

    low: float
    high: float

    @property
    def name(self) -> str:
        return ("identity", "log", "logit")[math.isfinite(self.low) + math.isfinite(self.high)]

    def forward(self, x: Array) -> Array:
        above = np.log(x - self.low) if math.isfinite(self.low) else 0.0
        below = np.log(self.high - x) if math.isfinite(self.high) else 0.0
        return x if self.name == "identity" else np.asarray(above - below)

    def inverse(self, y: Array) -> Array:
        if self.name == "identity":
            return y
        if self.name == "logit":
            return self.low + (self.high - self.low) / (1 + np.exp(-y))
        return self.low + np.exp(y) if math.isfinite(self.low) else self.high - np.exp(-y)


def distribution_of(text: Any) -> Any:
    """Text such as `norm(0, 2)` is looked up in scipy.stats, and never evaluated."""
    if not isinstance(text, str):
        return text
    unreadable = f"Cannot read the prior {text!r}. Write it like 'norm(0, 2)'."
    if not (parts := re.fullmatch(r"\s*(\w+)\((.*)\)\s*", text)):
        raise InputError(unreadable)
    known = {name: x for name, x in vars(stats).items() if isinstance(x, stats.rv_continuous)}
    if parts[1] not in known:
        raise unknown("scipy.stats distribution", parts[1], known)
    words = [item.rpartition("=") for item in map(str.strip, parts[2].split(",")) if item]
    try:
        keywords = {name.strip(): float(value) for name, _, value in words if name}
        return known[parts[1]](*(float(x) for name, _, x in words if not name), **keywords)
    except (TypeError, ValueError):
        raise InputError(unreadable) from None


@dataclass(frozen=True, eq=False)
class Prior:
    """A distribution as its link-scale value at each of `SCORES`."""

    text: str
    link: Link
    table: Array
    correlation: float = 0.0

    @classmethod
    def of(
        cls,
        name: str,
        distribution: Any,
        support: tuple[float, float] | None,
        correlation: float = 0.0,
    ) -> "Prior":
        """A frozen scipy distribution or its text, cut to a parameter's `support`.

        A family's parameter has its link from that support, and a new name from the distribution's.
        """
        if isinstance(distribution, Prior):
            return distribution
        distribution = distribution_of(distribution)
        if not isinstance(getattr(distribution, "dist", None), stats.rv_continuous):
            raise InputError(
                f"The prior for {name} must be a continuous scipy.stats distribution with its "
                f"arguments filled in, such as scipy.stats.norm(0, 2), not {distribution!r}."
            )
        words = [*map(str, distribution.args), *(f"{k}={x}" for k, x in distribution.kwds.items())]
        text = f"{distribution.dist.name}({', '.join(words)})"
        ends = distribution.support()
        if np.ndim(ends[0]) or np.isnan(ends).any():
            raise InputError(f"The prior for {name}, {text}, has invalid arguments.")
        link = Link(*(support or ends))
        low, high = support or REAL
        below, above = distribution.cdf(low), distribution.sf(high)
        if not 1 - below - above > 1e-6:
            raise InputError(f"The prior for {name}, {text}, lies outside {low:g} to {high:g}.")
        tail = (1 - below - above) * special.ndtr(-np.abs(SCORES))
        with np.errstate(all="ignore"):
            lower = SCORES < 0
            values = [distribution.ppf(below + tail[lower]), distribution.isf(above + tail[~lower])]
            linked = link.forward(np.concatenate(values))
        # Extreme quantiles can round onto a bound; the last good one stands in for them.
        good = np.isfinite(linked)
        return cls(text, link, np.interp(SCORES, SCORES[good], linked[good]), correlation)

    def __str__(self) -> str:
        return self.text

    @property
    def spread(self) -> float:
        """Half the central 68% on the link scale: the prior SD of an effect or a slope."""
        return float(np.diff(np.interp([-1, 1], SCORES, self.table))[0] / 2)

    def quantiles(self, shares: list[float]) -> Array:
        return self.link.inverse(np.interp(special.ndtri(shares), SCORES, self.table))


@dataclass(frozen=True)
class Scoring:
    """The map from independent scores to link-scale coefficients, and back."""

    tables: Array
    ordered: list[tuple[int, Array]] = field(default_factory=list)
    """The members of each set that must rise (1) or fall (-1)."""
    correlated: list[tuple[float, Array]] = field(default_factory=list)

    def coefficients(self, scores: Array) -> Array:
        """(dimension, draws) for scores (draws, dimension)."""
        scores = np.array(scores, order="C")
        for sign, members in self.ordered:
            scores[:, members] = sign * sorted_scores(sign * scores[:, members])
        for correlation, members in self.correlated:
            scores[:, members] = correlated_scores(scores[:, members], correlation)
        return from_scores(self.tables, scores)

    def scores(self, coefficients: Array) -> Array:
        scores = np.empty(coefficients.shape[::-1])
        for j, table in enumerate(self.tables):
            knots, first = np.unique(table, return_index=True)
            scores[:, j] = interpolate.make_interp_spline(knots, SCORES[first], 1)(coefficients[j])
        for correlation, members in self.correlated:
            scores[:, members] = correlated_scores(scores[:, members], correlation, -1)
        for sign, members in self.ordered:
            scores[:, members] = sign * _unsorted_scores(sign * scores[:, members])
        return scores


def sorted_scores(scores: Array) -> Array:
    """Independent scores (draws, n) as the sorted values of n others, by a smooth map.

    The upper tails of sorted draws fall by independent exponential steps (Rényi 1953).
    """
    steps = special.log_ndtr(-scores) / np.arange(scores.shape[1], 0, -1)
    return -special.ndtri_exp(np.minimum(steps.cumsum(axis=1), -1e-300))


def _unsorted_scores(scores: Array) -> Array:
    steps = np.diff(special.log_ndtr(-scores), prepend=0) * np.arange(scores.shape[1], 0, -1)
    return -special.ndtri_exp(np.minimum(steps, -1e-300))


def correlated_scores(scores: Array, correlation: float, power: int = 1) -> Array:
    """Independent scores (draws, n) as standard normals with this correlation; or back, by -1."""
    mean, common = scores.mean(axis=1, keepdims=True), 1 + (scores.shape[1] - 1) * correlation
    return common ** (power / 2) * mean + (1 - correlation) ** (power / 2) * (scores - mean)


@kernel
def from_scores(tables: Array, scores: Array) -> Array:
    """Link-scale values (dimension, draws) for scores (draws, dimension), one table each."""
    draws, dimension = scores.shape
    out = np.empty((dimension, draws))
    for j in range(dimension):
        for i in range(draws):
            position = (scores[i, j] + _REACH) * ((_KNOTS - 1) / (2 * _REACH))
            knot = int(min(position, _KNOTS - 2.0)) if position > 0 else 0
            rise = tables[j, knot + 1] - tables[j, knot]
            out[j, i] = tables[j, knot] + (position - knot) * rise
    return out
