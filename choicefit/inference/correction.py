"""Correcting a neural likelihood with the simulator, where there is no exact one to do it.

This is sequential neural likelihood estimation (Papamakarios, Sterratt & Murray 2019), in which
each round simulates around the latest posterior. The first round corrects the network. Each later
one has new simulations, and so shows how far the answer still moves.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError, clauses, listing
from choicefit.inference import diagnostics
from choicefit.inference.modes import Effort
from choicefit.inference.neural import Neural
from choicefit.inference.outline import Outline, coarsest
from choicefit.inference.posterior import Posterior
from choicefit.inference.search import ModeSearch, Start, search_for
from choicefit.networks import correction
from choicefit.networks.neural_likelihood import NeuralLikelihood
from choicefit.samplers import smc
from choicefit.samplers.optimise import Normal
from choicefit.samplers.protocols import Draws, Generator, Target
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import (
    effective_size,
    flattened,
    largest_shift,
    normalised,
    resample,
)

# The most cells of one person that are simulated.
_MOST_CELLS = 500
# The simulations reach about this many of their SDs.
_COVERED = 3.5


def _widening(sds: Array) -> Array:
    """The SDs of the noise that is added to draws with these SDs."""
    return np.asarray(np.minimum(math.sqrt(TUNING.widening**2 - 1) * sds, TUNING.most_widening))


def _around(network: NeuralLikelihood, person: Outline, rows: int, rng: Generator) -> Array:
    """Parameters (slots, rows) from the widened posterior of cells, by their shares of trials.

    A posterior is often much narrower than the network's errors are long, so its own draws would
    say little about their slope. In directions that are wide already, the widening is limited.
    """
    family, trials = network.family, person.posterior.trials
    chosen = resample(trials / trials.sum(), min(rows, _MOST_CELLS), rng)
    cells, cell = np.unique(np.resize(chosen, rows), return_inverse=True)
    values = person.values(cells)
    points = network.scores(values).swapaxes(0, 1)
    centred = points - points.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred.mT @ centred / values.shape[2])
    sds = _widening(np.sqrt(variances.clip(0)))
    steps = np.matvec(axes[cell], sds[cell] * rng.standard_normal(sds[cell].shape))
    result = values[:, cell, rng.integers(values.shape[2], size=rows)]
    centres, change = family.to_coordinates(result), (steps * network.weights.prior[1]).T
    # A step past the end of a range is taken the other way, since a simulator may fail at the end.
    for sign in (-1, 1):
        wanted = centres.copy()
        wanted[: len(change)] += sign * change
        moved = family.from_coordinates(wanted)
        inside = np.abs(family.to_coordinates(moved) - wanted).max(axis=0) < 1e-4
        result[:, inside] = moved[:, inside]
    return result


class Corrector:
    """Trains copies of a network on ever more simulations."""

    def __init__(self, network: NeuralLikelihood, mapper: correction.Mapper = map) -> None:
        self._simulate = partial(correction.simulate, network, mapper=mapper)
        self._first, self._rounds = network, list[correction.Simulated]()
        self._alternatives = list[NeuralLikelihood]()
        self.network = network
        """The latest copy."""
        self.decisions = 0
        """How many it was trained on."""

    def improve(self, people: Sequence[Outline], rng: Generator) -> None:
        """One more round, around each person's posterior."""
        trials = np.array([person.posterior.trials.sum() for person in people])
        rows = np.ceil(TUNING.simulated_rows(len(people)) * trials / trials.sum()).astype(int)
        values = [_around(self._first, *x, rng) for x in zip(people, rows.tolist(), strict=True)]
        # With as many again, the move that a round causes is as large as the error that is left.
        each = math.ceil(max(TUNING.decisions(trials.sum()), self.decisions) / rows.sum())
        self._rounds.append(self._simulate(np.hstack(values), each, rng))
        self.decisions += each * int(rows.sum())
        simulated = correction.Simulated.joined(self._rounds)
        best, *others = correction.trained(self._first, simulated, rng)
        self.network = coarsest(best, people)
        self._alternatives = [x.grouped(self.network.few) for x in others]

    def error(self, person: Outline) -> float:
        """The largest standard error that the simulations leave in a mean, in posterior SDs.

        Two rounds can agree by chance. This asks many networks that the simulations would allow.
        """
        return person.shift(self.network, self._alternatives)

    def outside(self, person: Outline) -> list[str]:
        """The parameters whose draws pass the end of the network's range."""
        return diagnostics.outside_range(self.network, person.values())


def note(decisions: int, moved: float) -> str:
    return (
        f"neural likelihood, corrected with {decisions / 1e6:.1f} million simulated decisions; "
        f"the last round moved a mean by {moved:.2f} SD"
    )


def failure(moved: float, outside: list[str], error: float = 0.0) -> str:
    """Why a corrected fit cannot be trusted, if it cannot."""
    found = {
        "the answer still moves when the network is corrected again": moved > TUNING.most_move,
        f"the simulations leave a mean uncertain by {error:.2f} SD": error > TUNING.most_error,
        f"values beyond the network's range ({listing(outside)})": bool(outside),
    }
    return "; ".join(finding for finding, holds in found.items() if holds)


class Corrected(NamedTuple):
    """A posterior under a corrected network, and its draws."""

    posterior: Posterior
    network: NeuralLikelihood
    draws: Draws
    moved: float
    """The largest change of a mean in the last round, in posterior SDs."""

    def covers(self, points: Array) -> bool:
        """Whether the mean of ``points`` lies where the simulations were, as a maximum need not."""
        known, found = (
            self.network.scores(Outline.of_scores(self.posterior, x).values())
            for x in (self.draws.points, points)
        )
        sds = np.hypot(sds := known.std(axis=1), _widening(sds))
        return bool(
            (np.abs(found.mean(axis=1) - known.mean(axis=1)) <= _COVERED * sds + 1e-6).all()
        )


def _sample(posterior: Posterior, near: Array, count: int, rng: Generator) -> Draws:
    # An emulator learns from single trials, which a table of quantiles does not have.
    search = ModeSearch() if posterior.tabulated else search_for(posterior.family)
    mode = Normal.of(near) if search.costly else search.approximate(posterior, near[:1])
    draws = search.sample(posterior, Start.at(mode, Effort.SURVEY_IF_RUGGED), count, rng)
    if not len(draws.points):
        raise InputError(f"Sampling failed: {draws.failure}.")
    return draws


def correct(network: Neural, count: int, rng: Generator) -> Corrected:
    """Correct a person's network until their posterior stops moving, or the rounds run out."""
    posterior, corrector = network.posterior, Corrector(network.likelihood)

    def improved(points: Array) -> Posterior:
        corrector.improve([Outline.of_scores(posterior, points)], rng)
        return posterior.under(corrector.network)

    # The first round needs only to know roughly where the posterior is.
    points, log_weights = network.adapted(rng)[1]
    rough = points[resample(flattened(log_weights, Outline.DRAWS / 4), Outline.DRAWS, rng)]
    posterior = improved(rough)
    size, likeliest = max(count, TUNING.fewest_draws), np.argsort(-posterior.density()(rough))
    draws = _sample(posterior, rough[likeliest], size, rng)
    for _ in range(TUNING.rounds - 1):
        before = posterior.density()(points := draws.points)
        posterior = improved(points)
        log_weights = (target := Target(posterior.density())).log_prob(points) - before
        if effective_size(log_weights) > TUNING.efficient * size:
            moved = largest_shift(normalised(log_weights) @ points, points)
            draws = smc.reweighted(draws, log_weights, target, rng)
        else:
            draws = _sample(posterior, points[np.argsort(-log_weights - before)], size, rng)
            moved = largest_shift(draws.points.mean(axis=0), points)
        error = corrector.error(person := Outline.of_scores(posterior, draws.points))
        if moved <= TUNING.settled_move and error <= TUNING.settled_error:
            break
    reasons = clauses(draws.failure, failure(moved, corrector.outside(person), error))
    said = f"{note(corrector.decisions, moved)}, and left a standard error of {error:.2f} SD"
    draws = replace(draws.first(count), failure=reasons).noting(said)
    return Corrected(posterior, corrector.network, draws, float(moved))
