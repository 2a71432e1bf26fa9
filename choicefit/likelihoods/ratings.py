"""Models of a rating alone, whose likelihood is multinomial.

A model supplies its cumulative rates: the chance of a rating below each criterion (``side`` 1) or
above it (-1). Computing both keeps each tail exact. It takes its parameters by their declared
names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from choicefit.compiled import Array
from choicefit.likelihoods.likelihood import Cells, Window

Rates = Callable[..., Array]


def _places(criteria: Array) -> Array:
    """Each criterion's signed distance from the middle of the scale, in criteria."""
    places = np.arange(len(criteria)) - (len(criteria) - 1) / 2
    return places.reshape(-1, *[1] * (criteria.ndim - 1))


def detection(side: int, mu: Array, sd: Array, sc: Array, c: Array) -> Array:
    """Equation 1 of Osth et al. (2017): noise on all but the middle criterion."""
    return special.ndtr(side * (c - mu) / np.sqrt(sd * sd + sc * sc * (_places(c) != 0)))


def dual_process(side: int, R: Array, **familiarity: Array) -> Array:
    """Recollection gives the highest rating, and familiarity decides the rest (Yonelinas 1994)."""
    return (1 - R) * detection(side, **familiarity) + R * (side < 0)


def mixture(side: int, mu: Array, attention: Array, residual: Array, **rest: Array) -> Array:
    """Attended items have the full mean, and the others a part of it (DeCarlo 2002)."""
    full, part = (detection(side, mean, **rest) for mean in (mu, residual * mu))
    return attention * full + (1 - attention) * part


def two_high_threshold(side: int, D: Array, spill: Array, target: Array, g: Array) -> Array:
    """A detected item is rated on its half of the scale, and any other is a guess.

    With two responses, this is the model of Snodgrass & Corwin (1988). With more, a detection's
    surest rating has weight 1, and each step inward ``spill`` times the weight of the last.
    """
    half, places = (len(g) + 1) // 2, _places(g)
    steps = np.arange(half).reshape(-1, *places.shape[1:])
    surer = np.cumsum(spill**steps, axis=0)
    # The share of a detected lure's ratings below each criterion, and so of a target's above.
    lure = np.concatenate([surer / surer[-1], np.ones_like(g[half:])])
    lure, old = (lure, 1 - lure[::-1]) if side > 0 else (1 - lure, lure[::-1])
    sure = target * old + (1 - target) * lure
    return D * sure + (1 - D) * (1 - g if side > 0 else g)


@dataclass(frozen=True)
class RatingLikelihood:
    """The multinomial likelihood of a ``model`` whose parameters have these ``names``, in order."""

    model: Rates
    names: tuple[str, ...]

    def rates(self, values: Array, side: int) -> Array:
        """The cumulative rates. The last parameter is the one with a value for each criterion."""
        single = len(self.names) - 1
        named = zip(self.names, (*values[:single], values[single:]), strict=True)
        return self.model(side, **dict(named))

    def probabilities(self, values: Array) -> Array:
        """The chance of each rating, on the first axis.

        Criterion noise can carry an outer rate past an inner one, so rates are clamped outward.
        """
        below, above = (self.rates(values, side) for side in (1, -1))
        middle = len(below) // 2
        for k in (*range(middle + 1, len(below)), *range(middle - 1, -1, -1)):
            inner = k - 1 if k > middle else k + 1
            lower, upper = (below, above) if k < middle else (above, below)
            lower[k] = np.minimum(lower[k], lower[inner])
            upper[k] = np.maximum(upper[k], upper[inner])
        inside = np.where(below[1:] < 0.5, below[1:] - below[:-1], above[:-1] - above[1:])
        return np.concatenate([below[:1], inside, above[-1:]])

    def of_cells(self, values: Array, cells: Cells) -> Array:
        """Log-likelihoods (cells, draws) for valid parameters (slots, cells, draws)."""
        return special.xlogy(cells.counts.T[..., None], self.probabilities(values)).sum(axis=0)

    def given(self, cells: Cells) -> Callable[[Array], Array]:
        return partial(self.of_cells, cells=cells)

    def pointwise(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int, window: Window
    ) -> tuple[Array, Array]:
        """Log-likelihoods (draws, points), and the point that stands for each of these trials."""
        pairs, point = np.unique(cell * responses + response, return_inverse=True)
        chances = self.probabilities(values)[pairs % responses, pairs // responses]
        return special.xlogy(1, chances.T), point
