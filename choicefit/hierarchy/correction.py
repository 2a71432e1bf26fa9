"""Correcting a neural likelihood once for everyone. See ``inference.correction``."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from choicefit.errors import clauses
from choicefit.hierarchy.runs import Run
from choicefit.hierarchy.starts import FirstProposals
from choicefit.hierarchy.target import PooledLikelihood
from choicefit.inference.correction import Corrector, failure, note
from choicefit.inference.outline import Outline
from choicefit.inference.person import PersonFit
from choicefit.inference.search import search_for
from choicefit.networks.neural_likelihood import NeuralLikelihood, Weights
from choicefit.samplers.optimise import Normal
from choicefit.samplers.triangular import TriangularMap
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import linear_shifts

# The draws at which a further round is compared with the network that made them.
_DRAWS = 1000


class Check(NamedTuple):
    """What a further round of simulations makes of a finished run."""

    network: Weights
    """The network that the run was made with."""
    failure: str
    note: str
    """These two are about the population's figures."""
    people_moved: list[float]
    people_failures: list[str]
    improvable: bool
    """Whether anything failed that more simulations could mend."""

    def applied(self, people: list[PersonFit]) -> list[PersonFit]:
        """Everyone's fits, with the network and with what this check found."""
        checked = []
        for person, moved, why in zip(people, self.people_moved, self.people_failures, strict=True):
            words = clauses(why or self.failure, person.note)
            person = replace(person, network=self.network, moved=moved)
            checked.append(replace(person, ok=not words, note=words))
        return checked


class PooledCorrector:
    """Corrects the network of a pooled likelihood, around everyone's posteriors at once."""

    def __init__(self, likelihood: PooledLikelihood, rng: Generator) -> None:
        assert isinstance(likelihood.distribution, NeuralLikelihood)
        self._corrector, self._rng = Corrector(likelihood.distribution, likelihood.mapper), rng
        self.likelihood = likelihood
        """That after the latest round."""

    def _improve(self, people: list[Outline]) -> None:
        self._corrector.improve(people, self._rng)
        self.likelihood = self.likelihood.under(self._corrector.network)

    def prepare(self, first: FirstProposals) -> FirstProposals:
        """Rounds around people's separate posteriors, which hold their hierarchical ones.

        They go on until the check after the chains is likely to pass, since chains cost far more.
        """

        def climb(person: int, rng: Generator) -> Normal:
            posterior = self.likelihood.posterior(person)
            if not (known := first.known.get(person)):
                return first(person, posterior, rng)
            return search_for(posterior.family).approximate(posterior, known.mean[None], 0.3)

        for done in range(TUNING.rounds - 2):  # each run of the chains is followed by one more
            normals = self.likelihood.for_each(climb, self.likelihood.chosen, self._rng)
            first = replace(first, known=dict(enumerate(normals)))
            draws = (TriangularMap.around(*x).sample(Outline.DRAWS, self._rng)[0] for x in normals)
            people = [
                Outline.of_scores(self.likelihood.posterior(i), x) for i, x in enumerate(draws)
            ]
            before = self._corrector.network
            self._improve(people)
            after = [self._corrector.network]
            if done and all(x.shift(before, after) <= TUNING.most_move for x in people):
                break
        return first

    def check(self, run: Run) -> Check:
        """One more round, around the run's draws.

        Too many values change at once for importance weights, so a move is found to first order:
        as the covariance of a figure with the change in the log-likelihood.
        """
        likelihood, corrector = self.likelihood, self._corrector
        weights, decisions = corrector.network.weights, corrector.decisions
        some = self._rng.permutation(len(run.moments))[:_DRAWS]
        positions = run.draws.positions[some]
        outlined = positions[: Outline.DRAWS]
        coefficients = likelihood.hierarchy.coefficients(outlined.T).swapaxes(0, 1)
        people = [Outline(likelihood.posterior(i), x) for i, x in enumerate(coefficients)]
        errors = [*likelihood.mapper(corrector.error, people)]
        self._improve(people)
        after = self.likelihood(positions)
        change = np.nan_to_num(after - run.draws.logliks[some], posinf=0, neginf=0)
        total = change.sum(axis=1)
        moved = float(np.nanmax(np.abs(linear_shifts(run.moments[some], total))))
        # Each person's change adds noise to every covariance, which must not count as a move.
        noise = 2 * total.std() / np.sqrt(min(run.ess.min(), len(some)))
        shifts = map(linear_shifts, positions.swapaxes(0, 1), change.T)
        of_people = [float(np.abs(x).max()) for x in shifts]
        failures = [*map(failure, of_people, map(corrector.outside, people), errors)]
        improvable = bool(failure(max(moved - noise, *of_people), [], max(errors)))
        of_population = failure(moved - noise, []), note(decisions, moved)
        return Check(weights, *of_population, of_people, failures, improvable)
