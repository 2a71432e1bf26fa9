"""Fitting data that have been read and checked: each person on their own, or all together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import joblib
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.hierarchy.fitting import fit_together
from choicefit.inference.hierarchy.result import GroupFit
from choicefit.inference.methods import NEURAL
from choicefit.inference.person import PersonFit, fit_person, on_one_scale
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.trials import Trials

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained


@contextmanager
def _network(family: Family, method: str, path: Any) -> Iterator["Trained | None"]:
    """The network to use, if any, with torch on one thread while it is in use."""
    if method not in NEURAL:
        yield None
        return
    # Imported here because torch takes a second, which the other methods need not wait for.
    import torch

    from choicefit.networks import storage

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield storage.shipped(family) if path is None else storage.load(path, family)
    finally:
        torch.set_num_threads(threads)


def _fit_apart(
    model: Model, trials: Trials, trained: "Trained | None", settings: Settings
) -> list[PersonFit]:
    total, task = len(trials.people), joblib.delayed(fit_person)
    pool = joblib.Parallel(min(settings.jobs, total), prefer="threads", return_as="generator")
    how = settings.method, trained, settings.draws, settings.seed
    results = pool(task(model, trials.only(i), *how) for i in range(total))
    people = list(
        tqdm(results, "Fitting", total, unit="person", disable=settings.quiet, leave=False)
    )
    errors = [person.error for person in people if person.error]
    if len(errors) == total:
        raise errors[0]
    return on_one_scale(people)


def fit_trials(
    model: Model, trials: Trials, settings: Settings
) -> tuple[list[PersonFit], GroupFit | None]:
    """Each person's fit, and the population's if there is one."""
    if trials.people[0].table and settings.method not in STATISTICS:
        raise InputError("A table of quantiles is fitted by method='chi2' or 'g2' (--method).")
    family = model.family.sized(len(trials.responses))
    # People are spread over the cores, so each one's linear algebra stays on one.
    with _network(family, settings.method, settings.network) as net, threadpool_limits(1, "blas"):
        if settings.population:
            return fit_together(model, trials, net, settings)
        return _fit_apart(model, trials, net, settings), None
