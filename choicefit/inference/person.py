"""Fitting one person, in such a way that a failure stays that person's."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from choicefit.compiled import Array
from choicefit.data.labels import pairs_of
from choicefit.errors import InputError, listing
from choicefit.families.parameter import CRITERION
from choicefit.inference.goodness import Bins
from choicefit.inference.methods import METHODS
from choicefit.inference.neural import neural
from choicefit.inference.posterior import Posterior
from choicefit.likelihoods.likelihood import Cells
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.trials import Person, Trials

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# In units of the prior's SD: a posterior this wide has learnt little, and one this far out clashes.
UNINFORMED, FAR_OUT = 0.85, 4.0
LOGLIK_DRAWS = 100
NO_TRIALS = "No trials are left to fit."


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


def unfitted(person: Person, method: str, error: Exception) -> PersonFit:
    note = f"not fitted: {error if isinstance(error, InputError) else repr(error)}"
    return PersonFit(person.identifier, person.trials, method, False, note, error=error)


def posterior_of(
    model: Model, trials: Trials, person: Person, design: Design | None = None
) -> Posterior:
    """A person's posterior, ready for any method."""
    if not person.rt.size:
        raise InputError(NO_TRIALS)
    design = design or Design(model, trials.rules, person.factors, trials.responses)
    responses = design.family.responses
    window = person.within(trials.window)
    cells = Cells.from_trials(design.cell, person.coded, person.rt, responses, window)
    posterior = Posterior(design, cells)
    if table := person.table:
        missed = np.bincount(design.cell, table.trials * (person.response < 0))
        rows = (
            design.cell,
            person.response,
            table._replace(trials=table.trials * (person.response >= 0)),
        )
        posterior.bins = Bins.of_rows(*rows, missed, responses, window)
    return posterior


def _unbounded_criteria(posterior: Posterior) -> Array:
    """For each score, whether it is a criterion with all of the person's responses on one side."""
    counts = posterior.cells.counts.sum(axis=0)
    unused = np.flatnonzero(np.isin(counts.cumsum()[:-1], (0, counts.sum()))) + 1
    ordered = [p.name for p in posterior.family.parameters if p.order]
    marks, all_of_them = set(map(str, unused)), unused.size == counts.size - 1
    return np.array(
        [
            name in ordered and (all_of_them or pairs_of(where).get(CRITERION) in marks)
            for name, where in posterior.design.free
        ]
    )


def _about_priors(posterior: Posterior, scores: Array) -> list[str]:
    design = posterior.design
    far_out = np.abs(scores.mean(axis=0)) > FAR_OUT
    findings = {
        "the prior decides": (scores.std(axis=0) > UNINFORMED) | _unbounded_criteria(posterior),
        "far outside the prior, so check the data or widen it": far_out,
    }
    if len(scores) == 1:  # a maximum, which no prior holds back
        findings = {"at a bound or extreme": far_out}
    return [
        f"{finding}: {listing(dict.fromkeys(design.free[i] for i in np.flatnonzero(which)), 6)}"
        for finding, which in findings.items()
        if which.any()
    ]


def fit_person(
    model: Model,
    trials: Trials,
    method: str,
    trained: "Trained | None",
    count: int,
    seed: int,
    design: Design | None = None,
) -> PersonFit:
    """Fit the one person in ``trials``. Their result does not depend on who else is fitted."""
    (person,) = trials.people
    rng = np.random.default_rng([seed, *str(person.identifier).encode()])
    try:
        posterior = posterior_of(model, trials, person, design)
        network = neural(trained, posterior, rng)
        if network and not posterior.family.likelihood:
            posterior, method = network.posterior, "npe"
        outcome = METHODS[method](posterior, network, count, rng)
        scores, failure = outcome.draws.points, outcome.draws.failure
        if not len(scores):
            raise InputError(f"Sampling failed: {failure}.")
        notes = [failure, *outcome.draws.notes, *_about_priors(posterior, scores)]
        logliks = posterior.density(prior=False)(scores[:LOGLIK_DRAWS])
        return PersonFit(
            person.identifier,
            person.trials,
            outcome.method,
            not failure,
            "; ".join(filter(None, notes)),
            outcome.efficiency,
            math.nan if person.table else float(logliks.mean()),
            outcome.draws.ess,
            outcome.made or outcome.draws.ess,
            posterior.design.labels,
            posterior.design.report(scores),
            posterior.design.references,
            int(logliks.argmax()),
            chains=outcome.chains,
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
            person = replace(person, ok=False, note="; ".join(filter(None, [note, person.note])))
        checked.append(person)
    return checked
