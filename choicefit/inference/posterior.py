"""One person's posterior, as log densities over scores (see ``model.priors``)."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from choicefit.compiled import Array
from choicefit.families.family import Distribution
from choicefit.inference.goodness import Bins
from choicefit.likelihoods.likelihood import Cells, TimedLikelihood
from choicefit.model.design import Design
from choicefit.samplers.emulated import Costly
from choicefit.samplers.emulator import Evaluations
from choicefit.samplers.optimise import Residuals
from choicefit.samplers.protocols import LogDensity

# Cells times draws in one batch: small enough to stay in the cache, and to bound memory.
_BATCH = 8192
# Nats per squared unit past a constraint. Steep enough to stop an optimiser within about 1e-3.
_WALL = 1e4
# The outer quantiles hold the non-decision time and the lapses near their exact estimates.
_QUANTILE_LEVELS = np.array([0.02, 0.1, 0.3, 0.6, 0.85, 0.97])
# An emulator sees neighbouring trials in about so many groups, each with at least this log density.
_GROUPS, _LEAST_TERM = 160, -50.0
# Trials times draws in one call for those, which bounds memory.
_MOST_TERMS = 2_000_000


class LogLikelihood(Protocol):
    """The log-likelihood of each of a person's cells, whether exact or neural."""

    def __call__(self, values: Array, /) -> Array:
        """From valid parameters (slots, cells, draws) to log-likelihoods (cells, draws)."""


class Posterior:
    """The prior times a likelihood.

    Args:
        design: The map from scores to each cell's parameters.
        cells: The person's trials.
        distribution: That of the trials, if it is a network's and not the family's exact one.
    """

    def __init__(
        self, design: Design, cells: Cells, distribution: Distribution | None = None
    ) -> None:
        self.design, self.cells, self.family = design, cells, design.family
        self.dimension, self.distribution = design.dimension, distribution or design.family.exact
        self.likelihood: LogLikelihood = self.distribution.given(cells)
        self.tabulated = False
        """Whether the data are a table of quantiles, of which only ``bins`` tell."""

    def under(self, distribution: Distribution) -> "Posterior":
        """The same prior and trials with another distribution of trials."""
        other = self.using(distribution.given(self.cells))
        other.distribution = distribution
        return other.by_statistic("g2") if self.tabulated else other

    def by_statistic(self, name: str) -> "Posterior":
        """With minus half of ``"g2"`` or ``"chi2"`` as the log-likelihood."""
        errors = partial(self.bins.residuals, name, self.distribution)
        return self.using(lambda values: -0.5 * errors(values) ** 2)

    @property
    def trials(self) -> Array:
        """How many each cell has."""
        if self.tabulated:
            return np.bincount(self.bins.cell, self.bins.observed)
        return np.asarray(self.cells.answered + self.cells.censored)

    def using(self, likelihood: LogLikelihood) -> "Posterior":
        """The same prior with any function of the parameters in place of the likelihood."""
        other = copy.copy(self)
        other.likelihood = likelihood
        return other

    @cached_property
    def bins(self) -> Bins:
        return Bins.of_trials(self.cells, self.family.timed)

    def residuals(self, errors: Callable[[Array], Array], prior: bool) -> Residuals:
        """The ``errors`` (terms, draws) at valid parameters, then the constraints and the prior."""

        def of_scores(scores: Array) -> Array:
            values = self.design.values(scores)
            nearest = self.family.clip(values)
            beyond = np.sqrt(2 * _WALL) * (values - nearest).reshape(-1, len(scores))
            return np.concatenate([errors(nearest), beyond, *[scores.T] * prior]).T

        return of_scores

    @cached_property
    def quantile_residuals(self) -> Residuals:
        """G² and the prior: a rough posterior for least squares. The scores come last."""
        bins = Bins.of_trials(self.cells, True, _QUANTILE_LEVELS)
        return self.residuals(partial(bins.residuals, "g2", self.distribution), True)

    @cached_property
    def _groups(self) -> tuple[Array, Array]:
        """Where each group starts among the trials and then the cells' misses, and its size."""
        trials, missed = self.cells.rt.size, self.cells.censored
        edges = np.union1d(self.cells.edges, np.arange(0, trials, 1 + trials // _GROUPS))
        return np.r_[edges[:-1], trials + np.arange(missed.size)], np.r_[np.diff(edges), missed]

    def _with_terms(self, values: Array) -> tuple[Array, Array]:
        """Log-likelihoods, and the mean log density in each group of trials."""
        firsts, logliks, terms = self._groups[0], [], []
        size, distribution = firsts[-1] + 1, self.distribution
        assert isinstance(distribution, TimedLikelihood)
        for some in np.array_split(values, 1 + values.shape[2] * size // _MOST_TERMS, axis=2):
            each = np.zeros((some.shape[2], size))
            logliks.append(distribution.of_cells(some, self.cells, each))
            sums = np.add.reduceat(np.fmax(each, _LEAST_TERM), firsts, axis=1)
            terms.append((sums / np.diff(firsts, append=size)).astype(np.float32))
        return np.hstack(logliks).sum(axis=0), np.concatenate(terms)

    def costly(self, values: Callable[[Array], Array] | None = None) -> Costly:
        """The likelihood for an emulator, over scores or any points that have these ``values``."""
        values = values or self.design.values

        def evaluate(points: Array) -> Evaluations:
            return Evaluations(points, *self._with_terms(self.family.clip(values(points))))

        def allows(points: Array) -> Array:
            return np.asarray(self.family.nearest(values(points))[1].all(axis=0))

        return Costly(evaluate, self._groups[1], allows)

    def density(self, prior: bool = True, soft: bool = False) -> LogDensity:
        """The log density over scores.

        Args:
            prior: Without it, this is the log-likelihood.
            soft: Past a constraint, fall steeply for an optimiser, and not to minus infinity.
        """

        def of_batch(scores: Array) -> Array:
            values = self.design.values(scores)
            with np.errstate(invalid="ignore", over="ignore"):
                nearest = self.family.clip(values)
                values -= nearest
                beyond = np.einsum("scn,scn->n", values, values)
                allowed = beyond < (np.inf if soft else 1e-24)
                result = np.full(len(scores), -np.inf)
                chosen = nearest if allowed.all() else nearest.compress(allowed, axis=-1)
                result[allowed] = self.likelihood(chosen).sum(axis=0) - _WALL * beyond[allowed]
            if prior:
                result -= 0.5 * np.einsum("nd,nd->n", scores, scores)
            return np.where(result < np.inf, result, -np.inf)

        def log_density(scores: Array) -> Array:
            size = max(_BATCH // self.design.cells, 8)
            batches = [of_batch(scores[i : i + size]) for i in range(0, len(scores), size)]
            return np.concatenate(batches) if batches else np.empty(0)

        return log_density
