"""Fitting data that have been read and checked: each person on their own, or all together."""

from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.hierarchy.joint_fit import fit_together
from choicefit.hierarchy.summary import GroupFit
from choicefit.inference import batch
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.parallel import design_network, network_for, share_out
from choicefit.inference.person import OUT_OF_TIME, PersonFit, fit_person, on_one_scale, unfitted
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.trials import Trials
from choicefit.networks import designs
from choicefit.results import records

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained


def _fit_alone(
    model: Model, trials: Trials, settings: Settings, first: bool, reason: str
) -> PersonFit:
    """Nobody but the ``first`` is begun once the time is up."""
    if settings.budget.spent and not first:
        return unfitted(trials.people[0], settings.method, InputError(OUT_OF_TIME))
    with network_for(model.family.sized(len(trials.responses)), settings) as trained:
        how = settings.method, trained, settings.draws, settings.seed
        return fit_person(model, trials, *how, None, reason)


def by_design_network(model: Model, trials: Trials, settings: Settings) -> list[PersonFit | str]:
    """Each person's fit by the network of their design, or why they have none.

    Without such a network, everyone has an empty reason.
    """
    trained = design_network(model.family.sized(len(trials.responses)), settings)
    if not trained or not trained.design:
        return [""] * len(trials.people)
    found = designs.match(trained.design, model, trials.rules, trials.factors, trials.responses)
    return batch.fit_at_once(trained, *found, trials, settings)


def _resumed(trained: "Trained | None", record: records.Record, values: Array) -> PersonFit:
    """A checkpoint has only the layer of a likelihood network that a correction changes."""
    if not (record.get("head") and trained and trained.decisions):
        return records.to_person(record, values)
    network = trained.decisions.weights._replace(head=np.array(record["head"], np.float32))
    return records.to_person(record, values, network)


def _fit_apart(
    model: Model,
    trials: Trials,
    trained: "Trained | None",
    settings: Settings,
    checkpoint: Checkpoint | None,
    cluster: Any,
) -> list[PersonFit]:
    kept, total = checkpoint.finished() if checkpoint else {}, len(trials.people)
    done = {i: _resumed(trained, *entry) for i, entry in kept.items()}
    if done and not settings.quiet:
        print(f"Going on from an earlier run, which finished {len(done)} of {total}.", flush=True)
    at_once = dict(enumerate(by_design_network(model, trials, settings)))
    fitted = {i: x for i, x in at_once.items() if isinstance(x, PersonFit)}
    done |= fitted
    left = [i for i in range(total) if i not in done]
    first = None if fitted else next((i for i in left if trials.people[i].rt.size), None)
    tasks = [(i, (model, trials.only(i), settings, i == first, at_once[i])) for i in left]
    results = share_out(_fit_alone, tasks, min(settings.jobs, total), cluster)
    for i, person in tqdm(
        results, "Fitting", len(tasks), False, unit="person", disable=settings.quiet
    ):
        done[i] = person
        if checkpoint and person.error is None:
            head = person.network and person.network.head
            checkpoint.add(i, records.of_person(person) | {"head": head}, person.values)
    people = [done[i] for i in range(total)]
    errors = [person.error for person in people if person.error]
    if len(errors) == total:
        raise errors[0]
    return on_one_scale(people)


def fit_trials(
    model: Model,
    trials: Trials,
    settings: Settings,
    checkpoint: Checkpoint | None = None,
    cluster: Any = None,
) -> tuple[list[PersonFit], GroupFit | None]:
    """Each person's fit, and the population's if there is one."""
    if trials.people[0].table and settings.method not in STATISTICS:
        raise InputError("A table of quantiles is fitted by method='chi2' or 'g2' (--method).")
    if settings.population and cluster is not None:
        raise InputError("A hierarchical fit runs on one machine, so leave cluster out.")
    with network_for(model.family.sized(len(trials.responses)), settings) as trained:
        if settings.population:
            return fit_together(model, trials, trained, settings, checkpoint)
        return _fit_apart(model, trials, trained, settings, checkpoint, cluster), None
