"""Sharing people out among threads, processes or a Dask cluster."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import joblib
from threadpoolctl import ThreadpoolController

from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.inference.methods import NEURAL
from choicefit.inference.settings import Settings

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


class _OneCore:
    """Holds torch and BLAS to one thread, from any thread's first entry until the last exit."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self, with_torch: bool) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(
                    _libraries(len(sys.modules)).limit(limits=1, user_api="blas")
                )
            if with_torch:
                import torch  # it takes a second, which the other methods need not wait for

                self._undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


one_core = _OneCore()


def _given(family: Family, settings: Settings) -> tuple["Trained | None", "Trained | None"]:
    """The networks for cells, and the user's network of a design. Either may be missing."""
    from choicefit.networks import storage

    given = None if settings.network is None else storage.cached(settings.network, family)
    return (given, None) if given and not given.design else (storage.shipped(family), given)


def design_network(family: Family, settings: Settings) -> "Trained | None":
    """The user's network, if it is that of a design and the method has a use for it.

    Without an exact likelihood, only the networks for cells can be corrected.
    """
    if settings.method not in NEURAL or settings.network is None:
        return None
    for_cells, for_design = _given(family, settings)
    return None if for_cells and settings.method == "auto" and not family.likelihood else for_design


@contextmanager
def network_for(family: Family, settings: Settings) -> Iterator["Trained | None"]:
    """The networks for cells, if any. People are spread over the cores, so each keeps to one."""
    needed = settings.method in NEURAL or not family.likelihood
    with one_core(needed):
        trained = _given(family, settings)[0] if needed else None
        usable = family.likelihood or trained
        if not usable and (settings.population or not design_network(family, settings)):
            raise InputError(
                f"The {family.title} has no likelihood, so it needs the family's networks for "
                f"{family.responses} responses. Make them with train, and give their file as "
                "network= (--network)."
            )
        yield trained


@contextmanager
def _client(cluster: Any) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask: pip install 'choicefit[cluster]'.") from None
    if isinstance(cluster, Client):
        yield cluster
        return
    try:
        client = Client(cluster, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot reach the cluster {cluster!r}: {error}") from None
    with client:
        yield client


def _numbered[Result](
    i: int, work: Callable[..., Result], arguments: tuple[Any, ...]
) -> tuple[int, Result]:
    return i, work(*arguments)


def share_out[Result](
    work: Callable[..., Result],
    tasks: Iterable[tuple[int, tuple[Any, ...]]],
    jobs: int,
    cluster: Any = None,
    processes: bool = False,
) -> Iterator[tuple[int, Result]]:
    """Each task's number with ``work(*arguments)``, as soon as it is finished."""
    with ExitStack() as stack:
        if cluster is not None:
            stack.enter_context(
                joblib.parallel_config("dask", client=stack.enter_context(_client(cluster)))
            )
            jobs = -1
        kind = "processes" if processes else "threads"
        # Arrays are sent and not mapped to files, so the folder is never used. Without one, joblib
        # would look for a writable one.
        no_files = {"max_nbytes": None, "temp_folder": os.curdir}
        pool = joblib.Parallel(
            jobs, prefer=kind, return_as="generator_unordered", batch_size=1, **no_files
        )
        yield from pool(joblib.delayed(_numbered)(i, work, arguments) for i, arguments in tasks)
