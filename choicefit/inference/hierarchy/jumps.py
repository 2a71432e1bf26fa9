"""Jumps for a person whose posterior no single normal describes, as when it has two peaks."""

import copy

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import importance, peaks
from choicefit.inference.hierarchy import group
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.moves import State
from choicefit.inference.proposal import Mixture, Proposal
from choicefit.model.priors import SCORES, Scoring

Generator = np.random.Generator

_TRIES, _STOCK = 12, 2400


class Jumps:
    """Chooses among a chain's position and fresh draws of a fixed ``mixture``, by their weights.

    This is iterated sampling importance resampling (Andrieu, Lee & Vihola 2018). The mixture is
    over scores, which are positions in units of ``mean`` and ``sd``.
    """

    def __init__(self, alone: Experiment, mixture: Mixture, mean: Array, sd: Array) -> None:
        self._alone, self._mixture, self._mean, self._sd = alone, mixture, mean, sd
        self._stock = np.empty((0, mean.size + 2))

    @classmethod
    def search(
        cls,
        experiment: Experiment,
        person: int,
        prior: tuple[Array, Array],
        draws: Array,
        doubtful: bool,
        rng: Generator,
    ) -> "Jumps | None":
        """Jumps, if the person is ``doubtful`` or has a peak that their ``draws`` are not on."""
        pooling, posterior, (mean, sd) = experiment.pooling, experiment.posterior(person), prior
        low, high = pooling.group.bounds[..., None]
        tables = np.clip(mean[:, None] + sd[:, None] * SCORES, low + 1e-9, high - 1e-9)
        posterior.design = copy.copy(posterior.design)
        posterior.design.scoring = Scoring(pooling.coefficients(tables))
        scores = (draws - mean) / sd
        spread = np.atleast_2d(np.cov(scores, rowvar=False)) + 1e-6 * np.eye(mean.size)
        known = Proposal.around(scores.mean(axis=0), spread)
        if not (rivals := peaks.rivals(posterior, known, doubtful, rng)) and not doubtful:
            return None
        mixture = importance.adapt_each(posterior.density(posterior.exact), [known, *rivals], rng)
        return cls(experiment.only(np.array([person])), mixture, mean, sd)

    def _fresh(self, count: int, rng: Generator) -> Array:
        """Rows of a position, its log-likelihood and its log proposal density."""
        if len(self._stock) < count:
            scores, log_q = self._mixture.sample(_STOCK, rng)
            positions = self._mean + self._sd * scores
            logliks = self._alone(positions[:, None])[:, 0]
            self._stock = rng.permutation(np.column_stack([positions, logliks, log_q]))
        taken, self._stock = np.split(self._stock, [count])
        return taken

    def move(self, state: State) -> None:
        """``state.move_group_alone`` must come next."""
        (i,), chains, rng = self._alone.chosen, len(state.group), state.rng
        log_q = self._mixture.log_density((state.positions[:, i] - self._mean) / self._sd)
        own = np.column_stack([state.positions[:, i], state.logliks[:, i], log_q])
        fresh = self._fresh(chains * _TRIES, rng).reshape(chains, _TRIES, -1)
        options = np.concatenate([own[:, None], fresh], axis=1)
        model = state.model._replace(loadings=state.model.loadings[:, [i] * (_TRIES + 1)])
        prior = group.of_people(model, state.group, options[..., :-2].copy()).sum(axis=2)
        log_weights = prior + options[..., -2] - options[..., -1] + rng.gumbel(size=prior.shape)
        chosen = options[np.arange(chains), log_weights.argmax(axis=1)]
        state.positions[:, i], state.logliks[:, i] = chosen[:, :-2], chosen[:, -2]
