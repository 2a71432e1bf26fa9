"""``choicefit.recover`` and the ``Recovery`` that it returns."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from choicefit.analysis.findings import Findings
from choicefit.analysis.reports import of_studies
from choicefit.analysis.sources import Truths
from choicefit.analysis.studies import Study, prior_sds, run_all
from choicefit.data.options import Options, as_list
from choicefit.data.reading import inputs_of
from choicefit.errors import InputError, unknown, whole_number
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.settings import Settings
from choicefit.model.model import Model, check_model
from choicefit.model.plans import plan
from choicefit.results.records import fingerprint

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Recovery(Findings):
    """A recovery study."""

    def plot(self, kind: str = "recovery", parameters: Any = None) -> "Figure":
        """``"recovery"``, ``"calibration"`` or ``"trials"``, for all values or some."""
        from choicefit.analysis.plots import studies

        if kind not in (kinds := ("recovery", "calibration", "trials")):
            raise unknown("plot", kind, kinds)
        return getattr(studies, kind)(self, parameters)

    def report(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write one self-contained HTML page."""
        return of_studies.of_recovery(self).write(path, overwrite, self.inputs)

    def _repr_html_(self) -> str:
        return of_studies.start_of_recovery(self).table(self.summary(), most=60).html()


def recover(
    model: Model,
    design: Any = None,
    *,
    n: int = 100,
    truths: Any = None,
    trials: int | Sequence[int] | None = None,
    generator: Model | None = None,
    participant: str | Sequence[str] | None = None,
    stimulus: str | None = None,
    where: str | None = None,
    accuracy_coded: bool = False,
    rt_range: tuple[float | None, float | None] | None = None,
    deadline: float | None = None,
    method: str = "auto",
    network: str | os.PathLike[str] | None = None,
    draws: int = 500,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Recovery:
    """Simulate ``n`` people in a design, fit each, and see what comes back.

    Args:
        design: A data frame or file with a row for each trial, or each factor's levels, such as
            ``{"stimulus": ["new", "old"]}``. With ``participant``, its people's trials take turns.
        truths: As ``simulate``'s parameters; they take turns. By default, from the priors.
        trials: How many each cell gets, or a list of such numbers to try one after another.
        generator: Another model, of any family, to simulate from.
        progress: A file in which finished people are kept. The same call goes on from there.

    The other arguments are those of ``fit``.
    """
    check_model(model)
    check_model(source := generator or model)
    settings = Settings.checked(method, False, network, draws, seed, jobs, quiet)
    n, given, sizes = (
        whole_number("n", n, 2),
        Truths.of(truths),
        sorted({*as_list(trials)}) or [None],
    )
    if model.family.timed and not source.family.timed:
        raise InputError(f"The {source.family.title} makes no response times to fit.")
    options = Options(
        participant=participant,
        stimulus=stimulus,
        where=where,
        accuracy_coded=accuracy_coded,
        rt_range=rt_range,
        deadline=deadline,
    )
    pairs = [
        plan([source, model], design, options, size, given.response_count(source), given.origins)
        for size in sizes
    ]
    journal = None
    if progress is not None:
        problems = [(own.model, own.trials) for pair in pairs for own in pair]
        journal = Checkpoint(progress, fingerprint(problems, given.sets, settings.identity), seed)
        settings = replace(settings, seed=journal.seed)
    studies = [Study(made, fitted, given, settings) for made, fitted in pairs]
    first = studies[0].target.design(0)
    counts = [round(np.mean(np.bincount(study.target.design(0).cell))) for study in studies]
    results, priors = run_all(studies, n, settings, journal, cluster), prior_sds(first)
    from_prior = not given.sets and source is model
    about = model, source, pairs[0][1].trials, method, settings.seed
    return Recovery.of(
        results, counts, priors, from_prior, *about, inputs_of(design, truths, network)
    )
