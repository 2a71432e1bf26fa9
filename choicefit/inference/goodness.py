"""How far counts lie from a model's predictions: G² and Pearson's chi-square.

With RTs, each response's trials are counted in bins between their own quantiles, as in Ratcliff and
Starns (2009). The bins' probabilities come from the exact CDF.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from choicefit.compiled import Array
from choicefit.data.aggregated import Quantiles
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Cells, Likelihood, Window

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
STATISTICS = ("g2", "chi2")
# A response needs a trial in its smallest bin to be split at its quantiles.
_FEWEST = 10
# Keeps both statistics finite where a bin with trials is impossible, so a search can leave.
_LEAST_CHANCE = 1e-12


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
            own = cells.rt[cells.edges[cell[i], response[i]] :][: count[i]]
            times[i] = np.quantile(own, levels, method="median_unbiased")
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
        points: list[tuple[int, int, float]] = []
        bins: list[tuple[float, int]] = []
        entries: list[tuple[float, int, int]] = []

        def add(c: int, r: int, edges: Array, share: float, into: Array) -> None:
            for i, row in enumerate(into, len(points)):
                entries.extend([(share, row, i), (-share, row, i + 1)])
            points.extend((c, r, edge) for edge in edges)

        rows: dict[tuple[int, int], list[int]] = {}
        for i in np.flatnonzero(table.trials > 0).tolist():
            rows.setdefault((cell[i], response[i]), []).append(i)
        end = min(window.high, window.deadline)
        for c, r in np.ndindex(censored.size, responses):
            parts = [(table.trials[i], table.times[i]) for i in rows.get((c, r), [])]
            for count, times in parts or [(0.0, np.full(table.levels.size, np.nan))]:
                # Missing and tied quantiles join their bins.
                inside = np.flatnonzero((times > window.low) & (times < end))
                edges, first = np.unique(times[inside], return_index=True)
                shares = np.diff(np.r_[0, table.levels[inside[first]], 1])
                share = count / sum(n for n, _ in parts) if parts else 1.0
                add(c, r, np.r_[window.low, edges, end], share, len(bins) + np.arange(shares.size))
                bins += [(count * x, c) for x in shares]
            if end < window.high and r == responses - 1:
                for each in range(responses):
                    add(c, each, np.array([end, window.high]), 1.0, np.array([len(bins)]))
                bins.append((float(censored[c]), c))
        weight, *places = zip(*entries, strict=True)
        observed, owner = map(np.array, zip(*bins, strict=True))
        at = map(np.array, zip(*points, strict=True))
        pooled = sum(len(own) - 1 for own in rows.values())
        return cls(observed, owner, tuple(at), sparse.csr_array((weight, places)), pooled)  # type: ignore[arg-type]

    def freedom(self, free: int) -> int:
        """The degrees of freedom, after ``free`` values were estimated."""
        return self.observed.size - np.unique(self.cell).size - self.pooled - free

    def residuals(self, name: str, family: Family, values: Array) -> Array:
        """(bins, draws), for valid parameters (slots, cells, draws). Squares add up to ``name``."""
        cell, response, time = self.points
        if isinstance(likelihood := family.exact, Likelihood):
            later = likelihood.later_than(values, cell, response, time, family.responses)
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
