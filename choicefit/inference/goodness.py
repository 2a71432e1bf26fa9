"""How far counts lie from a model's predictions: G² and Pearson's chi-square.

With RTs, each response's trials are counted in bins between their own quantiles, as in Ratcliff and
Starns (2009). The bins' probabilities come from the likelihood's CDF.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from choicefit.compiled import Array
from choicefit.data.aggregated import Quantiles
from choicefit.families.family import Distribution
from choicefit.likelihoods.likelihood import Cells, TimedLikelihood, Window

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
STATISTICS = ("g2", "chi2")
# A response needs a trial in its smallest bin to be split at its quantiles.
_FEWEST = 10
# Keeps both statistics finite where a bin with trials is impossible, so a search can leave.
_LEAST_CHANCE = 1e-12


class _Bin(NamedTuple):
    observed: float
    cell: int
    share: float
    """Of its response's chance, where several rows of a table have the same cell and response."""
    ranges: list[tuple[int, float, float]]
    """Each response that it counts, with the RTs between which it does."""


def _between_quantiles(
    table: Quantiles, rows: list[int], cell: int, response: int, low: float, end: float
) -> Iterator[_Bin]:
    """The bins of one cell and response. Missing and tied quantiles join their bins."""
    if not rows:
        yield _Bin(0.0, cell, 1.0, [(response, low, end)])
    for count, times in zip(table.trials[rows], table.times[rows], strict=True):
        inside = np.flatnonzero((times > low) & (times < end))
        edges, first = np.unique(times[inside], return_index=True)
        counts, share = (
            count * np.diff([0, *table.levels[inside[first]], 1]),
            count / table.trials[rows].sum(),
        )
        for observed, (start, stop) in zip(counts, pairwise([low, *edges, end]), strict=True):
            yield _Bin(observed, cell, share, [(response, start, stop)])


@dataclass(frozen=True)
class Bins:
    """Counts in bins. A bin's chance is a weighted sum of chances of "this response, later"."""

    observed: Array
    cell: Array
    points: tuple[Array, Array, Array]
    """The cell, response and time of each such chance, in order of cell."""
    weights: sparse.csr_array
    """(bins, points)."""
    pooled: int
    """How many rows shared their cell and response with an earlier row."""

    @classmethod
    def of_trials(cls, cells: Cells, timed: bool, levels: Array = LEVELS) -> "Bins":
        cell, response = np.indices(cells.counts.shape).reshape(2, -1)
        count, times = cells.counts.ravel(), np.full((cell.size, levels.size), np.nan)
        for i in np.flatnonzero((count >= _FEWEST) & timed):
            rt = cells.rt[cells.edges[cell[i], response[i]] :][: count[i]]
            times[i] = np.quantile(rt, levels, method="median_unbiased")
        table = Quantiles(count, times, levels)
        return cls.of_rows(
            cell, response, table, cells.censored, cells.counts.shape[1], cells.window
        )

    @classmethod
    def of_rows(
        cls,
        cell: Array,
        response: Array,
        table: Quantiles,
        censored: Array,
        responses: int,
        window: Window,
    ) -> "Bins":
        """Rows of one cell and response keep their own bins, and share that response's chance."""
        rows: dict[tuple[int, int], list[int]] = {}
        for i in np.flatnonzero(table.trials > 0).tolist():
            rows.setdefault((cell[i], response[i]), []).append(i)
        end = min(window.high, window.deadline)
        found: list[_Bin] = []
        for c in range(censored.size):
            for r in (r for r in range(responses) if r != window.withheld):
                found += _between_quantiles(table, rows.get((c, r), []), c, r, window.low, end)
            if window.censors:
                starts = [
                    0.0 if r == window.withheld else window.deadline for r in range(responses)
                ]
                late = [(r, start, np.inf) for r, start in enumerate(starts)]
                found.append(_Bin(float(censored[c]), c, 1.0, late))
        # A range's chance is that of a response after its start, less that of one after its end.
        points: dict[tuple[int, int, float], int] = {}
        terms = [
            (sign * x.share, row, points.setdefault((x.cell, r, time), len(points)))
            for row, x in enumerate(found)
            for r, *times in x.ranges
            for sign, time in zip((1, -1), times, strict=True)
        ]
        weight, *places = zip(*terms, strict=True)
        of_cell, of_response, time = map(np.array, zip(*points, strict=True))
        return cls(
            np.array([x.observed for x in found]),
            np.array([x.cell for x in found]),
            (of_cell, of_response, time),
            sparse.csr_array((weight, places)),
            sum(len(same) - 1 for same in rows.values()),
        )

    def freedom(self, free: int) -> int:
        """The degrees of freedom, after ``free`` values were estimated."""
        return self.observed.size - np.unique(self.cell).size - self.pooled - free

    def residuals(self, name: str, likelihood: Distribution, values: Array) -> Array:
        """(bins, draws), for valid parameters (slots, cells, draws). Squares add up to ``name``."""
        cell, response, time = self.points
        if isinstance(likelihood, TimedLikelihood):
            later = likelihood.later_than(values, cell, response, time, int(response.max()) + 1)
        else:
            later = likelihood.probabilities(values)[response, cell] * (time == 0)[:, None]
        chances, observed = np.maximum(self.weights @ later, _LEAST_CHANCE), self.observed[:, None]
        firsts = np.unique(self.cell, return_index=True)[1]
        trials, kept = (np.add.reduceat(x, firsts) for x in (observed, chances))
        expected = chances * (trials / kept)[self.cell]
        if name == "g2":
            deviance = 2 * special.kl_div(observed, expected).clip(0)
            return np.sign(observed - expected) * np.sqrt(deviance)
        return (observed - expected) / np.sqrt(np.maximum(expected, 1e-300))
