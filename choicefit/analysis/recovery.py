"""Running a recovery study: simulating people, fitting them, and keeping their estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from choicefit.analysis.recovery_results import KEYS, Recovery
from choicefit.analysis.simulate import TrueValues
from choicefit.compiled import Array
from choicefit.data.options import Options, as_list
from choicefit.data.reading import inputs_of
from choicefit.errors import InputError, whole_number
from choicefit.estimation import by_design_network
from choicefit.files import File
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.parallel import design_network, network_for, share_out
from choicefit.inference.person import PersonFit, fit_person
from choicefit.inference.search import search_for
from choicefit.inference.settings import Settings
from choicefit.model.design import Design
from choicefit.model.model import Model, check_model
from choicefit.model.outputs import Label
from choicefit.model.plans import Plan, plan
from choicefit.model.true_values import draw_trials
from choicefit.results.estimates import SUMMARY_COLUMNS, summarise
from choicefit.results.records import fingerprint

# The fewest and most people in one task, and the fewest fits for which starting processes pays.
_BATCH, _FOR_PROCESSES = (10, 30), 80
# A design's network fits so many times as many people in the same time.
_QUICKER = 15
# The priors' SDs come from this many draws, checked against the constraints in so many cells.
_PRIOR_DRAWS, _CELLS = 5000, 50
# How often true values are drawn from the priors, if they give no RTs inside rt_range.
_TRIES = 20
_STATISTICS = [*SUMMARY_COLUMNS, "rank"]


class _Outcome(NamedTuple):
    """What is kept of one simulated person's fit.

    `statistics` has a row for each of `labels`. Its columns are `_STATISTICS`, and then the
    posterior's correlation matrix.
    """

    ok: bool
    note: str
    truths: list[tuple[Label, float]]
    labels: list[Label]
    statistics: Array

    @classmethod
    def from_checkpoint(cls, record: list[Any], statistics: Array) -> "_Outcome":
        ok, note, truths, labels = record
        truths = [(Label(*label), value) for label, value in truths]
        return cls(ok, note, truths, [Label(*label) for label in labels], statistics)


@dataclass(frozen=True)
class _Experiment:
    """The design at one number of trials, bound to the generating and to the fitted model."""

    generating: Plan
    fitted: Plan
    truths: TrueValues
    settings: Settings

    def _simulate(self, run: int, design: Design) -> tuple[Array, Array, Array]:
        """True coefficients, responses and RTs. A run has one truth, whatever its trial count."""
        trials, rng = self.generating.trials, np.random.default_rng([self.settings.seed, run])
        for attempt in range(_TRIES):
            truth = self.truths.coefficients(run, design, trials.responses, rng)
            values = design.family.clip(design.parameter_map.values(truth))
            try:
                response, rt = draw_trials(design.family, values, design.cell, trials.window, rng)
                break
            except InputError:  # a truth from the prior that rt_range shuts out is drawn again
                if self.truths.sets or attempt == _TRIES - 1:
                    raise
        if self.fitted.model.family.timed:
            return truth, response[0], rt[0]
        if ((response := trials.window.outcomes(response)) < 0).any():
            raise InputError("A model without response times cannot use a deadline.")
        return truth, response[0], np.zeros(rt[0].size)

    def _outcome(self, run: int, generating: Design, truth: Array, fit: PersonFit) -> _Outcome:
        truths = dict(zip(generating.labels, generating.outputs.values(truth)[0], strict=True))
        if fit.error:
            return _Outcome(False, fit.note, [*truths.items()], [], np.empty((0, len(_STATISTICS))))
        true, draws = np.array([truths.get(label, np.nan) for label in fit.labels]), fit.values
        # The rank of Talts et al. (2018), with jitter that makes it uniform on (0, 1).
        jitter = np.random.default_rng([self.settings.seed, run, 1]).random(true.size)
        rank = ((draws < true).sum(axis=0) + jitter) / (len(draws) + 1)
        rank[np.isnan(true)] = np.nan
        with np.errstate(all="ignore"):
            scores = (draws - draws.mean(axis=0)) / draws.std(axis=0)
        statistics = np.column_stack([summarise(draws), rank, scores.T @ scores / len(draws)])
        return _Outcome(fit.ok, fit.note, [*truths.items()], fit.labels, statistics)

    def run(self, runs: list[int]) -> list[_Outcome]:
        """Simulate and fit these people. They take the design's participants in turn."""
        model, trials, settings = self.fitted.model, self.fitted.trials, self.settings
        places = [run % len(trials.people) for run in runs]
        fitted = {i: self.fitted.design(i) for i in {*places}}
        same = self.generating.model is model
        generating = fitted if same else {i: self.generating.design(i) for i in fitted}
        made = [self._simulate(run, generating[i]) for run, i in zip(runs, places, strict=True)]
        people = [
            replace(trials.people[i], identifier=run + 1, response=response, rt=rt)
            for run, i, (_, response, rt) in zip(runs, places, made, strict=True)
        ]
        quietly, outcomes = replace(settings, jobs=1, quiet=True), []
        fits = by_design_network(model, replace(trials, people=people), quietly)
        with network_for(model.family.sized(len(trials.responses)), settings) as network:
            how = settings.method, network, settings.draws, settings.seed
            for run, i, (truth, *_), person, fit in zip(
                runs, places, made, people, fits, strict=True
            ):
                if isinstance(fit, str):
                    fit = fit_person(model, replace(trials, people=[person]), *how, fitted[i], fit)
                outcomes.append(self._outcome(run, generating[i], truth, fit))
        return outcomes


def _prior_sds(design: Design) -> dict[Label, float]:
    """Each value's prior SD, within the family's constraints unless few draws keep to them."""
    scores = np.random.default_rng(0).normal(size=(_PRIOR_DRAWS, design.dimension))
    values = design.only(np.unique(design.cell, return_index=True)[1][:_CELLS]).values(scores)
    valid = design.family.nearest(values)[1].all(axis=0)
    sds = design.report(scores[valid] if valid.sum() > 50 else scores).std(axis=0)
    return dict(zip(design.labels, sds, strict=True))


def _run_all(
    experiments: list[_Experiment], n: int, checkpoint: Checkpoint | None, cluster: Any
) -> list[_Outcome]:
    """The first person's outcome in each experiment, then the second person's, and so on."""
    kept, settings = checkpoint.finished() if checkpoint else {}, experiments[0].settings
    done = {item: _Outcome.from_checkpoint(*entry) for item, entry in kept.items()}
    model, responses = experiments[0].fitted.model, experiments[0].fitted.trials.responses
    scale = _QUICKER if design_network(model.family.sized(len(responses)), settings) else 1
    size = scale * (1 if search_for(model.family).costly else int(np.clip(n // 40, *_BATCH)))
    count, batches = len(experiments), []
    for first in range(count):
        items = [item for item in range(first, n * count, count) if item not in done]
        batches += [items[i : i + size] for i in range(0, len(items), size)]
    tasks = [(experiments[x[0] % count], [item // count for item in x]) for x in batches]
    # Short fits are mostly Python, which threads cannot run in parallel.
    processes = sum(map(len, batches)) >= scale * _FOR_PROCESSES
    results = share_out(_Experiment.run, enumerate(tasks), settings.jobs, cluster, processes)
    with tqdm(None, "Recovering", n * count, False, unit="person", disable=settings.quiet) as bar:
        bar.update(sum(item < n * count for item in done))
        for i, outcomes in results:
            for item, outcome in zip(batches[i], outcomes, strict=True):
                done[item] = outcome
                if checkpoint:
                    checkpoint.add(item, outcome[:-1], outcome.statistics)
            bar.update(len(outcomes))
    return [done[item] for item in range(n * count)]


def _tables(
    outcomes: list[_Outcome], sizes: list[int]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The estimates, truths, checks and correlations of a `Recovery`."""
    estimates, truths, checks, matrices = [], [], [], []
    labels = max((outcome.labels for outcome in outcomes), key=len)
    for item, outcome in enumerate(outcomes):
        (run, i), true = divmod(item, len(sizes)), dict(outcome.truths)
        statistics, correlations = np.hsplit(outcome.statistics, [len(_STATISTICS)])
        checks.append((sizes[i], run + 1, outcome.ok, outcome.note))
        for label, row in zip(outcome.labels, statistics, strict=True):
            estimates.append((sizes[i], *label, run + 1, true.get(label, np.nan), *row))
        if i == len(sizes) - 1:
            truths.append({"participant": run + 1} | {str(k): x for k, x in true.items()})
            if outcome.labels == labels and np.isfinite(correlations).all():
                matrices.append(correlations)
    names = list(map(str, labels))
    return (
        pd.DataFrame(estimates, columns=[*KEYS, "participant", "truth", *_STATISTICS]),
        pd.DataFrame(truths),
        pd.DataFrame(checks, columns=["trials", "participant", "ok", "note"]),
        pd.DataFrame(np.mean(matrices, axis=0) if matrices else np.nan, names, names),
    )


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
    withheld: Any = None,
    method: str = "auto",
    network: File | None = None,
    draws: int = 500,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: File | None = None,
    quiet: bool = False,
) -> Recovery:
    """Simulate people in a design and fit each, to see how well their values are recovered.

    Args:
        model: The model to fit.
        design: A data frame or file with a row for each trial, or each factor's levels, such as
            `{"stimulus": ["new", "old"]}`.
        n: How many people to simulate.
        truths: True values, like the `parameters` of `simulate`. Their sets are used in turn. By
            default they are drawn from the priors.
        trials: How many each cell gets, or a list of such numbers to try one after another.
        generator: Another model, of any family, to simulate from.
        participant: The design's column of participants, whose trials are then used in turn.
        stimulus: The stimulus column. Drift or strength varies by it, unless a formula differs.
        where: A filter for the design's rows, as in `fit`.
        accuracy_coded: The response is wrong or right, so there is no bias.
        rt_range: `(low, high)` in seconds, for both the simulation and the fit.
        deadline: A time in seconds, after which a trial is censored.
        withheld: For a go/no-go task: the response that is given by not responding.
        method: As in `fit`.
        network: A file from `train`, to use instead of the shipped network.
        draws: Posterior draws for each person.
        seed: One seed gives one result, whatever `jobs` is.
        jobs: How many cores to use. By default, all.
        cluster: A Dask cluster, client or address, on which to fit the people instead.
        progress: A file in which finished people are kept. The same call goes on from there.
        quiet: Show no progress bar.

    Returns:
        Every estimate beside its true value, with summaries, plots and a verdict.

    Examples:
        >>> import choicefit as cf
        >>> model = cf.Model("sdt", "mu ~ stimulus", responses=["new", "old"])
        >>> study = cf.recover(model, {"stimulus": ["new", "old"]}, n=10, seed=1, quiet=True)
        >>> study.summary().query("correlation > 0.7").parameter.tolist()
        ['mu', 'c']
    """
    check_model(model)
    check_model(generator := generator or model)
    settings = Settings.checked(method, False, network, draws, seed, jobs, quiet)
    options, n, given = Options.of(locals()), whole_number("n", n, 2), TrueValues.of(truths)
    if model.family.timed and not generator.family.timed:
        raise InputError(f"The {generator.family.title} makes no response times to fit.")
    responses = given.response_count(generator)
    pairs = [
        plan([generator, model], design, options, size, responses, given.origins)
        for size in sorted({*as_list(trials)}) or [None]
    ]
    checkpoint = None
    if progress is not None:
        problems = [(x.model, x.trials) for pair in pairs for x in pair]
        task = fingerprint(problems, given.sets, settings.identity)
        checkpoint = Checkpoint(progress, task, seed)
        settings = replace(settings, seed=checkpoint.seed)
    experiments = [_Experiment(generating, fitted, given, settings) for generating, fitted in pairs]
    designs = [x.fitted.design(0) for x in experiments]
    sizes = [round(np.mean(np.bincount(x.cell))) for x in designs]
    return Recovery(
        *_tables(_run_all(experiments, n, checkpoint, cluster), sizes),
        prior_sds=_prior_sds(designs[0]),
        from_prior=not given.sets and generator is model,
        model=model,
        generator=generator,
        design=experiments[0].fitted.trials,
        method=method,
        seed=settings.seed,
        inputs=inputs_of(design, truths, network),
    )
