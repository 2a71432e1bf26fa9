"""``choicefit.fit``: read the data, then fit each person in parallel."""

import os
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import joblib
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from choicefit.errors import FailedChecks, InputError, unknown, whole_number
from choicefit.families.family import Family
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.methods import METHODS, NEURAL
from choicefit.inference.person import fit_person, on_one_scale
from choicefit.inference.result import Fit
from choicefit.model.model import Model
from choicefit.model.options import Options
from choicefit.model.trials import Trials, prepare

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

_DRAWS = (10, 1_000_000)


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


def fit(
    model: Model,
    data: Any,
    *,
    rt: str = "rt",
    response: str = "response",
    participant: str | Sequence[str] | None = None,
    stimulus: str | None = None,
    count: str | Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    quantiles: Sequence[str] | None = None,
    where: str | None = None,
    missing: Any = None,
    accuracy_coded: bool = False,
    rt_unit: str | None = None,
    rt_range: tuple[float | None, float | None] | None = None,
    deadline: float | None = None,
    method: str = "auto",
    hierarchical: bool = False,
    network: str | os.PathLike[str] | None = None,
    draws: int = 2000,
    seed: int | None = None,
    jobs: int | None = None,
    quiet: bool = False,
) -> Fit:
    """Fit ``model`` to each participant in ``data`` separately.

    Args:
        data: A data frame, a path or a glob, with a row for each trial.
        rt: The column of response times. Models of ratings alone need none.
        response: The column of responses.
        participant: The column, or columns, that identify a person.
        stimulus: The stimulus column. Drift or strength varies by it, unless a formula differs.
        count: A column of frequencies, or one such column for each response in order. If a row
            has several stimuli, a dict of such lists: ``{"new": [...], "old": [...]}``.
        quantiles: For a table with a row for each condition and response: its columns of RT
            quantiles, such as ``["q10", "q50", "q90"]``. For ``"chi2"`` and ``"g2"``.
        where: A row filter, such as ``"response != 'error' and block > 0"``.
        missing: Codes for no response, besides an empty cell. Such trials are censored if there is
            a ``deadline``, and otherwise dropped and counted.
        accuracy_coded: The response is wrong or right, so there is no bias.
        rt_unit: ``"s"`` or ``"ms"``. Without it, the median RT decides.
        rt_range: ``(low, high)`` in seconds. Drops trials outside it and renormalises.
        deadline: The time in seconds after which no response was recorded.
        method: ``"auto"`` (the network, corrected with the exact likelihood), ``"npe"`` (the
            network alone), ``"demcmc"`` (the reference), ``"ml"`` (maximum likelihood), or
            ``"chi2"`` or ``"g2"`` (the minimum of that statistic over quantile bins).
        hierarchical: Must be false: participants are not pooled.
        network: A file from ``train``, to use instead of the shipped network.
        draws: Posterior draws for each participant.
        seed: One seed gives one result, whatever ``jobs`` is.
        jobs: How many participants to fit at once. By default, one for each core.
        quiet: Print neither notes on the data nor a progress bar. Failed checks still warn.
    """
    if not isinstance(model, Model):
        raise InputError(
            "The first argument must be a Model, such as Model('ddm', 'v ~ stimulus')."
        )
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if hierarchical:
        raise InputError("Hierarchical fits are not available. Participants are fitted separately.")
    draws = whole_number("draws", draws, *_DRAWS)
    seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
    jobs = joblib.cpu_count() if jobs is None else whole_number("jobs", jobs, 1)
    options = Options(
        rt=rt,
        response=response,
        participant=participant,
        stimulus=stimulus,
        count=count,
        quantiles=quantiles,
        where=where,
        missing=missing,
        accuracy_coded=accuracy_coded,
        rt_unit=rt_unit,
        rt_range=rt_range,
        deadline=deadline,
    )
    trials = prepare(model, data, options)
    if not quiet:
        print(*trials.notes, sep="\n", flush=True)
    return fit_trials(model, trials, method, network, draws, seed, jobs, quiet)


def fit_trials(
    model: Model,
    trials: Trials,
    method: str,
    network: Any,
    draws: int,
    seed: int,
    jobs: int,
    quiet: bool,
) -> Fit:
    """``fit``, for data and arguments that have been checked."""
    if trials.people[0].table and method not in STATISTICS:
        raise InputError("A table of quantiles is fitted by method='chi2' or 'g2' (--method).")
    family, total = model.family.sized(len(trials.responses)), len(trials.people)
    # People are spread over the cores, so each one's linear algebra stays on one.
    with _network(family, method, network) as trained, threadpool_limits(1, "blas"):
        pool = joblib.Parallel(min(jobs, total), prefer="threads", return_as="generator")
        task = joblib.delayed(fit_person)
        results = pool(
            task(model, trials.only(i), method, trained, draws, seed) for i in range(total)
        )
        people = list(tqdm(results, "Fitting", total, unit="person", disable=quiet, leave=False))

    errors = [person.error for person in people if person.error]
    if len(errors) == total:
        raise errors[0]
    result = Fit(model, trials, on_one_scale(people), seed)
    if not all(person.ok for person in result.people):
        warnings.warn(result.verdict, FailedChecks, stacklevel=3)
    return result
