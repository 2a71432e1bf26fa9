"""Fitting one person, in such a way that a failure stays that person's."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from choicefit.compiled import Array
from choicefit.data.labels import pairs_of
from choicefit.errors import InputError, clauses, listing
from choicefit.families.family import Distribution, Family
from choicefit.families.parameter import CRITERION
from choicefit.inference import methods
from choicefit.inference.goodness import Bins
from choicefit.inference.neural import distribution_of, neural
from choicefit.inference.posterior import Posterior
from choicefit.likelihoods.likelihood import Cells
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.trials import Person, Trials
from choicefit.networks.neural_likelihood import NeuralLikelihood, Weights

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# In units of the prior's SD: a posterior this wide has learnt little, and one this far out clashes.
UNINFORMED, FAR_OUT = 0.85, 4.0
LOGLIK_DRAWS = 100
NO_TRIALS = "No trials are left to fit."
OUT_OF_TIME = "The time ran out."


@dataclass(frozen=True)
class PersonFit:
    """One person's draws on the natural scale, (draws, labels), and their checks."""

    participant: Any
    trials: int
    method: str
    ok: bool
    note: str
    efficiency: float = math.nan
    loglik: float = math.nan
    ess: float = math.nan
    made: float = math.nan
    """The effective draws that were made, before any were thinned away."""
    labels: list[Label] = field(default_factory=list)
    values: Array = field(default_factory=lambda: np.empty((0, 0)))
    references: list[Label] = field(default_factory=list)
    best: int = 0
    """The likeliest of the draws that gave ``loglik``."""
    error: Exception | None = None
    chains: int = 1
    """The Markov chains whose draws lie in ``values``, one chain after another."""
    network: Weights | None = None
    """The likelihood network that they were fitted with, if the family has no exact likelihood."""
    moved: float = math.nan
    """How far the last round of its correction moved a mean, in posterior SDs."""

    def distribution(self, family: Family) -> Distribution:
        """The likelihood that they were fitted with."""
        return NeuralLikelihood(family, self.network) if self.network else family.exact


def unfitted(person: Person, method: str, error: Exception) -> PersonFit:
    note = f"not fitted: {error if isinstance(error, InputError) else repr(error)}"
    return PersonFit(person.identifier, person.trials, method, False, note, error=error)


def posterior_of(
    model: Model,
    trials: Trials,
    person: Person,
    design: Design | None = None,
    distribution: Distribution | None = None,
) -> Posterior:
    """A person's posterior, ready for any method."""
    if not person.rt.size:
        raise InputError(NO_TRIALS)
    design = design or Design(model, trials.rules, person.factors, trials.responses)
    responses = design.family.responses
    window = person.within(trials.window)
    cells = Cells.from_trials(design.cell, person.coded, person.rt, responses, window)
    posterior = Posterior(design, cells, distribution)
    if table := person.table:
        missed = np.bincount(design.cell, table.trials * (person.response < 0))
        rows = (
            design.cell,
            person.response,
            table._replace(trials=table.trials * (person.response >= 0)),
        )
        posterior.bins = Bins.of_rows(*rows, missed, responses, window)
        posterior.tabulated = True
    return posterior


def _unbounded_criteria(design: Design, counts: Array) -> Array:
    """(people, scores): whether it is a criterion with all of the responses on one side."""
    below = counts.cumsum(axis=1)
    unused = (below[:, :-1] == 0) | (below[:, :-1] == below[:, -1:])
    ordered = [p.name for p in design.family.parameters if p.order]
    marks = np.array([pairs_of(where).get(CRITERION) for _, where in design.free])
    named = np.arange(1, counts.shape[1]).astype(str)[:, None] == marks
    is_ordered = np.array([name in ordered for name, _ in design.free])
    return np.asarray((unused @ named | unused.all(axis=1, keepdims=True)) & is_ordered)


def about_priors(design: Design, counts: Array, scores: Array) -> list[str]:
    """For each person, a note on the values that their priors decide, or that clash with them.

    Args:
        counts: (people, responses): how often each was given.
        scores: (people, draws, dimension).
    """
    share = np.full(scores.shape[1], 1 / scores.shape[1])
    far_out = np.abs(mean := share @ scores) > FAR_OUT
    uninformed = share @ scores**2 - mean**2 > UNINFORMED**2
    findings = {
        "the prior decides": uninformed | _unbounded_criteria(design, counts),
        "far outside the prior, so check the data or widen it": far_out,
    }
    if scores.shape[1] == 1:  # a maximum, which no prior holds back
        findings = {"at a bound or extreme": far_out}
    patterns, pattern = np.unique(np.stack([*findings.values()], 1), axis=0, return_inverse=True)
    notes = [
        "; ".join(
            f"{finding}: {listing(dict.fromkeys(design.free[i] for i in np.flatnonzero(which)), 6)}"
            for finding, which in zip(findings, each, strict=True)
            if which.any()
        )
        for each in patterns
    ]
    return np.take(notes, pattern.ravel()).tolist()


def fit_person(
    model: Model,
    trials: Trials,
    method: str,
    trained: "Trained | None",
    count: int,
    seed: int,
    design: Design | None = None,
    reason: str = "",
) -> PersonFit:
    """Fit the one person in ``trials``. Their result does not depend on who else is fitted.

    Args:
        reason: Why a design's network did not fit them, if there is such a network.
    """
    (person,) = trials.people
    if reason and not (trained or model.family.likelihood):
        return unfitted(person, "npe", InputError(f"There is no likelihood, and {reason}."))
    rng = np.random.default_rng([seed, *str(person.identifier).encode()])
    try:
        distribution = distribution_of(model.family.sized(len(trials.responses)), trained)
        posterior = posterior_of(model, trials, person, design, distribution)
        network = neural(trained, posterior, rng)
        posterior, outcome = methods.run(method, posterior, network, count, rng)
        scores, failure = outcome.draws.points, outcome.draws.failure
        if not len(scores):
            raise InputError(f"Sampling failed: {failure}.")
        given = trials.window.outcomes(person.coded)
        counts = np.bincount(given[given >= 0], minlength=posterior.family.responses)[None]
        general = reason and f"took the general route: {reason}"
        notes = [
            failure,
            general,
            *outcome.draws.notes,
            *about_priors(posterior.design, counts, scores[None]),
        ]
        logliks = posterior.density(prior=False)(scores[:LOGLIK_DRAWS])
        used = posterior.distribution
        return PersonFit(
            person.identifier,
            person.trials,
            outcome.method,
            not failure,
            clauses(*notes),
            outcome.efficiency,
            math.nan if person.table else float(logliks.mean()),
            outcome.draws.ess,
            outcome.made or outcome.draws.ess,
            posterior.design.labels,
            posterior.design.report(scores),
            posterior.design.references,
            int(logliks.argmax()),
            chains=outcome.chains,
            network=used.weights if isinstance(used, NeuralLikelihood) else None,
            moved=outcome.moved,
        )
    except Exception as error:  # whatever it is, the other people's results must survive it
        return unfitted(person, method, error)


def on_one_scale(people: list[PersonFit]) -> list[PersonFit]:
    """Fail whoever lacks the others' reference cell, and so has another value held in its place."""
    estimated = {label for person in people for label in person.labels}
    checked = []
    for person in people:
        if held := [label for label in person.references if label in estimated]:
            note = f"no trials in the others' reference cell, so {listing(held)} sets the scale"
            person = replace(person, ok=False, note=clauses(note, person.note))
        checked.append(person)
    return checked
