"""Running a recovery study: simulate a person, fit them, and keep a few figures."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from choicefit.analysis.findings import Trial
from choicefit.analysis.sources import Truths
from choicefit.errors import InputError
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.parallel import network_for, share_out
from choicefit.inference.person import fit_person
from choicefit.inference.settings import Settings
from choicefit.model.design import Design
from choicefit.model.outputs import Label
from choicefit.model.plans import Plan
from choicefit.model.true_values import draw_trials
from choicefit.results.estimates import summarised

# People in one task, and the fewest for whom starting processes pays.
_BATCH, _FOR_PROCESSES = (10, 30), 80
_PRIOR_DRAWS, _CELLS, _TRIES = 5000, 50, 20


@dataclass(frozen=True)
class Study:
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
        with network_for(family, self.settings) as trained:
            return [self._one(run, designs[run % len(self.target.rows)], trained) for run in runs]


def prior_sds(design: Design) -> dict[Label, float]:
    scores = np.random.default_rng(0).normal(size=(_PRIOR_DRAWS, design.dimension))
    values = design.only(np.unique(design.cell, return_index=True)[1][:_CELLS]).values(scores)
    valid = design.family.nearest(values)[1].all(axis=0)
    sds = design.report(scores[valid] if valid.sum() > 50 else scores).std(axis=0)
    return dict(zip(design.labels, sds, strict=True))


def run_all(
    studies: list[Study], n: int, settings: Settings, journal: Checkpoint | None, cluster: Any
) -> list[Trial]:
    kept = journal.finished() if journal else {}
    done, tasks = {item: Trial.restored(*entry) for item, entry in kept.items()}, []
    size = 1 if studies[0].target.model.family.ridged else int(np.clip(n // 40, *_BATCH))
    for place in range(len(studies)):
        todo = [run for run in range(n) if run * len(studies) + place not in done]
        tasks += [(place, todo[i : i + size]) for i in range(0, len(todo), size)]
    # Short fits are mostly Python, which threads cannot share out.
    many = sum(len(runs) for _, runs in tasks) >= _FOR_PROCESSES
    calls = [(i, (studies[place], runs)) for i, (place, runs) in enumerate(tasks)]
    total = n * len(studies)
    with tqdm(None, "Recovering", total, False, unit="person", disable=settings.quiet) as bar:
        bar.update(sum(item < total for item in done))
        for i, trials in share_out(Study.run, calls, settings.jobs, cluster, many):
            place, runs = tasks[i]
            for run, trial in zip(runs, trials, strict=True):
                done[item := run * len(studies) + place] = trial
                if journal:
                    journal.add(item, trial[:-1], trial.figures)
            bar.update(len(runs))
    return [done[item] for item in range(total)]
