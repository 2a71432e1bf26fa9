"""Running a recovery study: simulate a person, fit them, and keep a few figures."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from choicefit.analysis.recovery import Findings, Trial
from choicefit.analysis.reports import of_studies
from choicefit.analysis.simulation import Truths
from choicefit.errors import InputError, unknown, whole_number
from choicefit.inference.fitting import network_for
from choicefit.inference.journal import Journal, fingerprint
from choicefit.inference.person import fit_person
from choicefit.inference.result import summarised
from choicefit.inference.settings import Settings
from choicefit.model.design import Design
from choicefit.model.model import Model, check_model
from choicefit.model.options import Options, as_list
from choicefit.model.outputs import Label
from choicefit.model.plans import Plan, plan
from choicefit.model.truths import draw_trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# People in one task, and the fewest for whom starting processes pays.
_BATCH, _FOR_PROCESSES = 10, 80
_PRIOR_DRAWS, _CELLS, _TRIES = 5000, 50, 20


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
        return of_studies.of_recovery(self).write(path, overwrite)

    def _repr_html_(self) -> str:
        return of_studies.start_of_recovery(self).table(self.summary(), most=60).html()


@dataclass(frozen=True)
class _Study:
    """One design, as the model that makes the data and the one that is fitted see it."""

    source: Plan
    target: Plan
    truths: Truths
    settings: Settings

    def _simulated(self, run: int, design: Design) -> tuple[Any, Any, Any]:
        """True coefficients, and the trials that they give. A run's truth is that of every size."""
        trials, rng = self.source.trials, np.random.default_rng([self.settings.seed, run])
        for attempt in range(_TRIES):
            truth = self.truths.coefficients(run, design, trials.responses, rng)
            values = design.family.clip(design.wiring.values(truth))
            try:
                response, rt = draw_trials(design.family, values, design.cell, trials.window, rng)
                break
            except InputError:  # a truth from the prior that rt_range shuts out is drawn again
                if self.truths.sets or attempt == _TRIES - 1:
                    raise
        if not self.target.model.family.timed and (response < 0).any():
            raise InputError("A model without response times cannot use a deadline.")
        return truth, response[0], rt[0] * self.target.model.family.timed

    def _one(self, run: int, designs: tuple[Design, Design], trained: Any) -> Trial:
        (source, target), how, trials = designs, self.settings, self.target.trials
        truth, response, rt = self._simulated(run, source)
        person = trials.people[run % len(trials.people)]
        person = replace(person, identifier=run + 1, response=response, rt=rt)
        alone = replace(trials, people=[person])
        fit = fit_person(self.target.model, alone, how.method, trained, how.draws, how.seed, target)
        true = dict(zip(source.labels, source.outputs.values(truth)[0], strict=True))
        if fit.error:
            return Trial(False, fit.note, list(true.items()), [], np.empty((0, 5)))
        own, draws = np.array([true.get(label, np.nan) for label in fit.labels]), fit.values
        jitter = np.random.default_rng([how.seed, run, 1]).random(own.size)
        rank = ((draws < own).sum(axis=0) + jitter) / (len(draws) + 1) + 0 * own
        with np.errstate(all="ignore"):
            scores = (draws - draws.mean(axis=0)) / draws.std(axis=0)
        figures = np.column_stack([summarised(draws), rank, scores.T @ scores / len(draws)])
        return Trial(fit.ok, fit.note, list(true.items()), fit.labels, figures)

    def run(self, runs: list[int]) -> list[Trial]:
        family = self.target.model.family.sized(len(self.target.trials.responses))
        people = {run % len(self.target.rows) for run in runs}
        same = self.source.model is self.target.model
        targets = {i: self.target.design(i) for i in people}
        designs = {i: (x if same else self.source.design(i), x) for i, x in targets.items()}
        with network_for(family, self.settings) as trained, threadpool_limits(1, "blas"):
            return [self._one(run, designs[run % len(self.target.rows)], trained) for run in runs]


def _prior_sds(design: Design) -> dict[Label, float]:
    scores = np.random.default_rng(0).normal(size=(_PRIOR_DRAWS, design.dimension))
    values = design.only(np.unique(design.cell, return_index=True)[1][:_CELLS]).values(scores)
    valid = np.isclose(design.family.clip(values), values, 0, 1e-12).all(axis=(0, 1))
    sds = design.report(scores[valid] if valid.sum() > 50 else scores).std(axis=0)
    return dict(zip(design.labels, sds, strict=True))


def _run_all(
    studies: list[_Study], n: int, settings: Settings, journal: Journal | None
) -> list[Trial]:
    done = {
        i: Trial.restored(*entry) for i, entry in (journal.finished() if journal else {}).items()
    }
    tasks = [
        (place, todo[i : i + size])
        for place in range(len(studies))
        for todo in [[run for run in range(n) if run * len(studies) + place not in done]]
        for size in [
            1 if studies[0].target.model.family.ridged else max(_BATCH, min(n // 40, 3 * _BATCH))
        ]
        for i in range(0, len(todo), size)
    ]
    # Short fits are mostly Python, which threads cannot share out.
    many = sum(len(runs) for _, runs in tasks) >= _FOR_PROCESSES
    pool = joblib.Parallel(
        settings.jobs, prefer="processes" if many else "threads", return_as="generator"
    )
    results = pool(joblib.delayed(studies[place].run)(runs) for place, runs in tasks)
    total = n * len(studies)
    with tqdm(None, "Recovering", total, False, unit="person", disable=settings.quiet) as bar:
        bar.update(sum(item < total for item in done))
        for (place, runs), trials in zip(tasks, results, strict=True):
            for run, trial in zip(runs, trials, strict=True):
                done[item := run * len(studies) + place] = trial
                if journal:
                    journal.add(item, trial[:-1], trial.figures)
            bar.update(len(runs))
    return [done[item] for item in range(total)]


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
        plan([source, model], design, options, size, given.response_count(source)) for size in sizes
    ]
    journal = None
    if progress is not None:
        problems = [(own.model, own.trials) for pair in pairs for own in pair]
        journal = Journal(progress, fingerprint(problems, given.sets, method, network, draws), seed)
        settings = replace(settings, seed=journal.seed)
    studies = [_Study(*pair, given, settings) for pair in pairs]
    first = studies[0].target.design(0)
    counts = [round(np.mean(np.bincount(study.target.design(0).cell))) for study in studies]
    results, priors = _run_all(studies, n, settings, journal), _prior_sds(first)
    from_prior = not given.sets and source is model
    about = model, source, pairs[0][1].trials, method, settings.seed
    return Recovery.of(results, counts, priors, from_prior, *about)
