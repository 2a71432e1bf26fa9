"""One person's posterior, as log densities over scores (see ``model.priors``)."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.goodness import Bins
from choicefit.likelihoods.likelihood import Cells
from choicefit.model.design import Design

LogDensity = Callable[[Array], Array]
"""From points (n, dimension) to their log densities (n,), up to a constant."""

Residuals = Callable[[Array], Array]
"""From points (n, dimension) to (n, terms), whose squares add up to minus twice a log density."""

CellLikelihood = Callable[[Array], Array]
"""From valid parameters (slots, cells, draws) to log-likelihoods (cells, draws)."""

# Cells times draws in one batch: small enough to stay in the cache, and to bound memory.
_BATCH = 8192
# Nats per squared unit past a constraint. Steep enough to stop an optimiser within about 1e-3.
_WALL = 1e4
# The outer quantiles hold the non-decision time and the lapses near their exact estimates.
_GUIDE_LEVELS = np.array([0.02, 0.1, 0.3, 0.6, 0.85, 0.97])


class Posterior:
    """The prior times a likelihood for each cell: the exact one, or a stand-in."""

    def __init__(self, design: Design, cells: Cells) -> None:
        self.design, self.cells, self.family = design, cells, design.family
        self.dimension = design.dimension

    def exact(self, values: Array) -> Array:
        return self.family.exact.of_cells(values, self.cells)

    @cached_property
    def bins(self) -> Bins:
        return Bins.of_trials(self.cells, self.family.timed)

    def residuals(self, misses: Callable[[Array], Array], prior: bool) -> Residuals:
        """The ``misses`` (terms, draws) at valid parameters, the walls and the prior."""

        def of_scores(scores: Array) -> Array:
            values = self.design.values(scores)
            nearest = self.family.clip(values)
            beyond = np.sqrt(2 * _WALL) * (values - nearest).reshape(-1, len(scores))
            return np.concatenate([misses(nearest), beyond, *[scores.T] * prior]).T

        return of_scores

    @cached_property
    def guide(self) -> Residuals:
        """A stand-in for the posterior that least squares can climb. The scores come last."""
        bins = Bins.of_trials(self.cells, True, _GUIDE_LEVELS)
        return self.residuals(partial(bins.residuals, "g2", self.family), True)

    def density(
        self, likelihood: CellLikelihood, prior: bool = True, soft: bool = False
    ) -> LogDensity:
        """The log density. It is -inf past a constraint, or a steep slope if ``soft``."""

        def of_batch(scores: Array) -> Array:
            values = self.design.values(scores)
            with np.errstate(invalid="ignore", over="ignore"):
                nearest = self.family.clip(values)
                values -= nearest
                beyond = np.einsum("scn,scn->n", values, values)
                allowed = beyond < (np.inf if soft else 1e-24)
                result = np.full(len(scores), -np.inf)
                chosen = nearest if allowed.all() else nearest.compress(allowed, axis=-1)
                result[allowed] = likelihood(chosen).sum(axis=0) - _WALL * beyond[allowed]
            if prior:
                result -= 0.5 * np.einsum("nd,nd->n", scores, scores)
            return np.where(result < np.inf, result, -np.inf)

        def log_density(scores: Array) -> Array:
            size = max(_BATCH // self.design.cells, 8)
            batches = [of_batch(scores[i : i + size]) for i in range(0, len(scores), size)]
            return np.concatenate(batches) if batches else np.empty(0)

        return log_density
