"""Fitting data that have been read and checked: each person on their own, or all together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import joblib
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.inference import records
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.hierarchy.fitting import fit_together
from choicefit.inference.hierarchy.result import GroupFit
from choicefit.inference.journal import Journal
from choicefit.inference.methods import NEURAL
from choicefit.inference.person import PersonFit, fit_person, on_one_scale
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.trials import Trials

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained


@contextmanager
def network_for(family: Family, settings: Settings) -> Iterator["Trained | None"]:
    """The network to use, if any, with torch on one thread while it is in use."""
    if settings.method not in NEURAL:
        yield None
        return
    # Imported here because torch takes a second, which the other methods need not wait for.
    import torch

    from choicefit.networks import storage

    threads, path = torch.get_num_threads(), settings.network
    torch.set_num_threads(1)
    try:
        yield storage.shipped(family) if path is None else storage.load(path, family)
    finally:
        torch.set_num_threads(threads)


def _fit_apart(
    model: Model,
    trials: Trials,
    trained: "Trained | None",
    settings: Settings,
    journal: Journal | None,
) -> list[PersonFit]:
    total, done = len(trials.people), journal.finished() if journal else {}

    def fit_one(i: int) -> PersonFit:
        if i in done:
            return records.to_person(*done[i])
        how = settings.method, trained, settings.draws, settings.seed
        person = fit_person(model, trials.only(i), *how)
        if journal and person.error is None:
            journal.add(i, records.of_person(person), person.values)
        return person

    if done and not settings.quiet:
        print(f"Going on from an earlier run, which finished {len(done)} of {total}.", flush=True)
    pool = joblib.Parallel(min(settings.jobs, total), prefer="threads", return_as="generator")
    results = pool(joblib.delayed(fit_one)(i) for i in range(total))
    people = list(tqdm(results, "Fitting", total, False, unit="person", disable=settings.quiet))
    errors = [person.error for person in people if person.error]
    if len(errors) == total:
        raise errors[0]
    return on_one_scale(people)


def fit_trials(
    model: Model, trials: Trials, settings: Settings, journal: Journal | None = None
) -> tuple[list[PersonFit], GroupFit | None]:
    """Each person's fit, and the population's if there is one."""
    if trials.people[0].table and settings.method not in STATISTICS:
        raise InputError("A table of quantiles is fitted by method='chi2' or 'g2' (--method).")
    family = model.family.sized(len(trials.responses))
    # People are spread over the cores, so each one's linear algebra stays on one.
    with network_for(family, settings) as trained, threadpool_limits(1, "blas"):
        if settings.population:
            return fit_together(model, trials, trained, settings)
        return _fit_apart(model, trials, trained, settings, journal), None
