"""From a hierarchical sampler's run to everyone's estimates and checks."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from tqdm.auto import tqdm

from choicefit.errors import InputError, listing
from choicefit.inference.hierarchy import blocked, sampler
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.moments import Moments
from choicefit.inference.hierarchy.result import GroupFit, over_people
from choicefit.inference.hierarchy.runs import PERSON_ESS, Run
from choicefit.inference.person import FAR_OUT, LOGLIK_DRAWS, NO_TRIALS, PersonFit, unfitted
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.pooling import Pooling
from choicefit.model.priors import Scoring
from choicefit.model.trials import Trials

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained


def _note(pooling: Pooling, run: Run) -> str:
    size, figures = pooling.design.dimension, f"R-hat {run.rhat.max():.3f}"
    notes = [
        f"{run.chains} chains of {run.steps} steps; {figures}, effective size {run.ess.min():.0f}"
    ]
    scores = Scoring(pooling.group.tables).scores(run.group.T).mean(axis=0)
    far_out = (np.abs(scores[:size]) > FAR_OUT) | (scores[-size:] > FAR_OUT)
    if names := listing(dict.fromkeys(pooling.design.free[j] for j in np.flatnonzero(far_out))):
        notes.append(f"far outside the prior, so check the data or widen it: {names}")
    return "; ".join(notes if run.converged else ["the chains had not converged", *notes])


def _people(experiment: Experiment, run: Run, kept: np.ndarray, method: str) -> list[PersonFit]:
    pooling, people = experiment.pooling, []
    some = np.linspace(0, kept.size - 1, LOGLIK_DRAWS).astype(int)
    logliks = experiment(run.positions[kept[some]])
    for i, (person, design) in enumerate(zip(pooling.people, pooling.own, strict=True)):
        ess = min(float(run.person_ess[i]), kept.size)
        trouble = "" if run.converged else "the population's chains had not converged"
        if run.person_ess[i] < PERSON_ESS:
            trouble = f"this person's chains had not converged (effective size {ess:.0f})"
        people.append(
            PersonFit(
                person.identifier,
                person.trials,
                method,
                not trouble,
                trouble,
                loglik=float(logliks[:, i].mean()),
                ess=ess,
                labels=design.labels,
                values=design.outputs.values(pooling.coefficients(run.positions[kept, i].T)),
                best=int(some[logliks[:, i].argmax()]),
            )
        )
    return people


def fit_together(
    model: Model, trials: Trials, trained: "Trained | None", settings: Settings
) -> tuple[list[PersonFit], GroupFit]:
    """Everyone's fit, in the order of ``trials``, and the population's."""
    assert settings.population
    pooling, rng = Pooling(model, trials, settings.population), np.random.default_rng(settings.seed)
    moments, count = Moments(pooling), settings.draws
    with (
        ThreadPoolExecutor(settings.jobs) as pool,
        tqdm(desc="Sampling", unit=" steps", disable=settings.quiet, leave=False) as bar,
    ):
        experiment = Experiment(pooling, trials.window, pool.map if settings.jobs > 1 else map)
        if settings.method == "demcmc":
            run = blocked.sample(experiment, moments, count, rng, bar.update)
        else:
            run = sampler.sample(experiment, moments, trained, count, rng, bar.update)
        kept = np.arange(count) * len(run.group) // count
        people = _people(experiment, run, kept, settings.method)

    values, ess = moments.values(run.group[kept]), np.minimum(run.ess, count)
    note = _note(pooling, run)
    group = GroupFit(moments.names, values, ess, run.rhat, run.converged, note, pooling.assumptions)
    computed = [output.label for output in pooling.design.outputs.each if output.weights is None]
    fitted = iter(people)
    everyone = [
        next(fitted) if person.rt.size else unfitted(person, settings.method, InputError(NO_TRIALS))
        for person in trials.people
    ]
    return everyone, group.extended(over_people(pooling, people, computed, rng))
