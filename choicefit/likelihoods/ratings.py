"""Models of a rating alone, whose likelihood is multinomial.

A model supplies its cumulative rates: for parameters on the first axis, criteria last, the chance
of a rating below each criterion (``side`` 1) or above it (-1). Each tail is then exact on its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from choicefit.compiled import Array
from choicefit.likelihoods.likelihood import Cells, Window

Rates = Callable[[Array, int], Array]


def _places(criteria: Array) -> Array:
    """Each criterion's signed distance from the middle of the scale, in criteria."""
    return (np.arange(len(criteria)) - (len(criteria) - 1) / 2).reshape(
        -1, *[1] * (criteria.ndim - 1)
    )


def _normal(mu: Array, sd: Array, sc: Array, c: Array, side: int) -> Array:
    """Equation 1 of Osth et al. (2017): noise on all but the middle criterion."""
    return special.ndtr(side * (c - mu) / np.sqrt(sd * sd + sc * sc * (_places(c) != 0)))


def detection(values: Array, side: int) -> Array:
    mu, sd, sc = values[:3]
    return _normal(mu, sd, sc, values[3:], side)


def dual_process(values: Array, side: int) -> Array:
    """Recollection gives the highest rating, and familiarity decides the rest (Yonelinas 1994)."""
    mu, sd, sc, recollected = values[:4]
    return (1 - recollected) * _normal(mu, sd, sc, values[4:], side) + recollected * (side < 0)


def mixture(values: Array, side: int) -> Array:
    """Attended items have the full mean, and the others a part of it (DeCarlo 2002)."""
    mu, sd, sc, attended, residual = values[:5]
    full, part = (_normal(mean, sd, sc, values[5:], side) for mean in (mu, residual * mu))
    return attended * full + (1 - attended) * part


def two_high_threshold(values: Array, side: int) -> Array:
    """A detected item is rated on its own half of the scale. Any other is a guess.

    Its surest rating has weight 1, and each step inward ``spill`` times the weight of the last.
    """
    (detected, spill, target), guessed = values[:3], values[3:]
    half, places = (len(guessed) + 1) // 2, _places(guessed)
    steps = np.arange(half).reshape(-1, *places.shape[1:])
    surer = np.cumsum(spill**steps, axis=0)
    # The share of a detected lure's ratings below each criterion, and so of a target's above.
    lure = np.concatenate([surer / surer[-1], np.ones_like(guessed[half:])])
    lure, old = (lure, 1 - lure[::-1]) if side > 0 else (1 - lure, lure[::-1])
    sure = target * old + (1 - target) * lure
    return detected * sure + (1 - detected) * (1 - guessed if side > 0 else guessed)


def single_step(values: Array, side: int) -> Array:
    """Two responses, with the first one's chance as the only parameter."""
    return values if side > 0 else 1 - values


@dataclass(frozen=True)
class RatingLikelihood:
    rates: Rates

    def probabilities(self, values: Array) -> Array:
        """The chance of each rating, on the first axis.

        Criterion noise can carry an outer rate past an inner one, so rates are clamped outward.
        """
        below, above = (self.rates(values, side) for side in (1, -1))
        middle = len(below) // 2
        for k in (*range(middle + 1, len(below)), *range(middle - 1, -1, -1)):
            inner = k - 1 if k > middle else k + 1
            lower, upper = (below, above) if k < middle else (above, below)
            lower[k], upper[k] = (
                np.minimum(lower[k], lower[inner]),
                np.maximum(upper[k], upper[inner]),
            )
        inside = np.where(below[1:] < 0.5, below[1:] - below[:-1], above[:-1] - above[1:])
        return np.concatenate([below[:1], inside, above[-1:]])

    def of_cells(self, values: Array, cells: Cells) -> Array:
        """Log-likelihoods (cells, draws) for valid parameters (slots, cells, draws)."""
        return special.xlogy(cells.counts.T[..., None], self.probabilities(values)).sum(axis=0)

    def pointwise(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int, window: Window
    ) -> tuple[Array, Array]:
        """Log-likelihoods (draws, points), and the point that stands for each of these trials."""
        pairs, point = np.unique(cell * responses + response, return_inverse=True)
        chances = self.probabilities(values)[pairs % responses, pairs // responses]
        return special.xlogy(1, chances.T), point
