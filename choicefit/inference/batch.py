"""Many people's posteriors at once, from one pass of the network for their design.

``"npe"`` takes the network's draws, and ``"auto"`` weights them by the exact likelihood. Arrays
have people on their first axis. Whoever is left over needs the general pipeline of ``methods``.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from choicefit.compiled import Array
from choicefit.errors import clauses
from choicefit.inference import diagnostics
from choicefit.inference.methods import SPOT_FAILURE
from choicefit.inference.parallel import one_core, share_out
from choicefit.inference.person import LOGLIK_DRAWS, OUT_OF_TIME, PersonFit, about_priors
from choicefit.inference.settings import Settings
from choicefit.likelihoods.likelihood import LIMIT, Cells
from choicefit.model.trials import Person, Trials
from choicefit.networks import sampling
from choicefit.networks.designs import Layout
from choicefit.networks.views import padded, view_of
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import (
    PARETO_LIMIT,
    effective_size,
    largest_shift,
    normalised,
    pareto_shape,
    resample,
)
from choicefit.simulators.streams import key_from

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

OUT_OF_RANGE = "a cell's trial count is outside the range of the design's network"
_WITHHELD = "the design's network was not trained with a withheld response"
TOO_FAR_OFF = "the design's network was too far off"

# A batch's people times their draws, and times their trials. More would only fill the memory.
_DRAWS, _TRIALS = 2**16, 2**17
# Cells times draws in one evaluation, which should stay in the cache.
_POINTS = 2**14
# The share of widened draws under "auto", and the most draws for each effective one. Beyond that,
# the general pipeline is the quicker.
_WIDENING, _MOST_DRAWS = 0.1, 25
# Each further round adds this share to the draws.
_GROWTH = 0.2
# Each spot check's draws, and the least efficiency and largest shift that pass it. Whoever fails
# the first gets the second. Few draws overstate a shift, so its limit is wider than in ``TUNING``.
_SPOT_CHECKS = (32, 0.45, 0.6), (128, 0.2, 0.7)


class Sample(NamedTuple):
    """Scores (people, draws, dimension), and two terms (people, draws) of their log weights."""

    scores: Array
    log_ratio: Array
    """The log of the prior's density over the network's."""
    loglik: Array
    """Past a constraint it is -inf."""

    def only(self, *index: Array | slice) -> "Sample":
        return Sample(*(x[index] for x in self))


@dataclass(frozen=True)
class Batch:
    """Some people, all of whom have the network's cells and numbers of trials."""

    trained: "Trained"
    layout: Layout
    cells: Cells
    """Each person's cells in turn, in the network's order."""
    keys: Array
    """The key of each person's random streams."""

    def _values(self, scores: Array) -> tuple[Array, Array]:
        """The nearest valid parameters (slots, cells × people, draws), and which draws were."""
        design, (people, draws, _) = self.layout.design, scores.shape
        values, valid = design.family.nearest(design.values(scores.reshape(people * draws, -1)))
        return values.reshape(len(values), -1, draws), valid.all(axis=0).reshape(people, draws)

    def _cells_of(self, people: Array) -> Cells:
        """In the order of ``_values``."""
        first = people * self.layout.cells.size
        return self.cells.select((self.layout.cells.argsort()[:, None] + first).ravel())

    def _loglik(self, people: Array, scores: Array, exact: bool = True) -> Array:
        """(people, draws), and -inf past a constraint. Elsewhere it is zero, unless ``exact``."""
        family, (_, draws, _) = self.layout.design.family, scores.shape
        result, points = np.zeros(scores.shape[:2]), max(_POINTS // self.layout.cells.size, 1)
        for i in range(0, people.size, step := max(points // draws, 1)):
            cells = self._cells_of(people[i : i + step]) if exact else None
            for j in range(0, draws, points):
                part = np.s_[i : i + step, j : j + points]
                values, valid = self._values(scores[part])
                if cells:
                    each = family.exact.of_cells(values, cells)
                    result[part] = each.reshape(-1, *valid.shape).sum(axis=0)
                result[part][~valid] = -np.inf
        return result

    def _mixtures(self) -> sampling.Mixtures:
        family = self.layout.design.family
        features = view_of(family).whole(*padded(self.cells), self.cells.windows, family.responses)
        features = features.reshape(self.keys.size, -1).numpy()
        return sampling.Mixtures.of(self.trained.network, features, self.keys)

    def _rounds(self, wanted: int, exact: bool) -> Iterator[tuple[Array, Sample, Array]]:
        """Draw in ever larger rounds. After each, yield those who are ready, and their log weights.

        They are ready when their weights are worth ``wanted`` draws. Those whose weights are too
        uneven for that are never yielded. Unless the weights are ``exact``, they are one or zero.
        """
        mixtures, people, held = self._mixtures(), np.arange(self.keys.size), list[Sample]()
        size, drawn = math.ceil(wanted * (1.4 if exact else 1.05)), 0
        while people.size:
            targets, log_q = sampling.draw(
                self.trained.network, mixtures.only(people), drawn, size, _WIDENING * exact
            )
            scores = np.nan_to_num(targets, copy=False).take(self.layout.axes, axis=2)
            log_ratio = np.where(log_q > -np.inf, -0.5 * np.vecdot(scores, scores) - log_q, -np.inf)
            sample = Sample(scores, log_ratio, self._loglik(people, scores, exact))
            if held:
                sample = Sample(*(np.hstack(x) for x in zip(*held, sample, strict=True)))
            log_weights = sample.loglik + sample.log_ratio if exact else sample.loglik
            ess, drawn = effective_size(log_weights), log_weights.shape[1]
            ready = ess > wanted - 0.5
            if exact and ready.any():
                ready[ready] = pareto_shape(log_weights[ready]) <= PARETO_LIMIT
            if ready.any():
                yield people[ready], sample.only(ready), log_weights[ready]
            hopeful = ~ready & (drawn < _MOST_DRAWS * np.minimum(2 * ess, wanted))
            people, held, size = people[hopeful], [sample.only(hopeful)], math.ceil(_GROWTH * drawn)

    def sample(self, count: int, exact: bool, seed: int) -> Iterator[tuple[Array, Sample, Array]]:
        """Groups of people, with ``count`` equally weighted draws, and their ESS and efficiency."""
        for people, sample, log_weights in self._rounds(count, exact):
            rng = np.random.default_rng([seed, log_weights.shape[1]])
            chosen = resample(normalised(log_weights), count, rng)
            rows, valid = np.arange(people.size)[:, None], np.isfinite(sample.loglik).sum(axis=1)
            repeats = np.zeros(log_weights.shape, int)
            np.add.at(repeats, (rows, chosen), 1)
            ess = count**2 / np.vecdot(repeats, repeats)
            figures = np.column_stack([ess, effective_size(log_weights) / valid])
            yield people, sample.only(rows, chosen), figures

    def spot_check(self, people: Array, sample: Sample, count: int) -> tuple[Array, Array, Array]:
        """The efficiency and largest shift of the first ``count`` raw draws, and their logliks."""
        scores, log_ratio, _ = sample.only(slice(None), slice(count))
        loglik = self._loglik(people, scores)
        means = (normalised(loglik + log_ratio)[:, None] @ scores)[:, 0]
        return effective_size(loglik + log_ratio) / count, largest_shift(means, scores), loglik

    def spot_checked(self, people: Array, sample: Sample) -> tuple[Array, Array, Array]:
        """Failures, efficiencies and logliks. Most people pass on few draws; others get more."""
        failed, efficiency = np.ones(people.size, bool), np.empty(people.size)
        logliks: list[Array] = []
        for count, least, most in _SPOT_CHECKS:
            if failed.any():
                share, shift, loglik = self.spot_check(people[failed], sample.only(failed), count)
                efficiency[failed], logliks = share, [*logliks, loglik]
                failed[failed] = ~((share >= least) & (shift <= most))
        return np.where(failed, SPOT_FAILURE, ""), efficiency, logliks[0]

    def _misfits(self, people: Array, scores: Array, seed: int) -> Array:
        """Each person's failure of the checks that need no likelihood."""
        values, family = self._values(scores[:, :LOGLIK_DRAWS])[0], self.layout.design.family
        rng = np.random.default_rng(seed)
        p = diagnostics.misfit_p_values(family, values, self._cells_of(people), rng)
        misfit = p.reshape(-1, people.size).min(axis=0) < diagnostics.ALARM / self.layout.cells.size
        far_out = np.abs(scores.mean(axis=1)).max(axis=1) > diagnostics.REACH
        findings = "data unlike anything in training", "values unlike anything in training"
        return np.select([misfit, far_out], findings, "")

    def fit(self, method: str, count: int, seed: int, who: list[Person]) -> list[PersonFit | str]:
        """The fit of each of these people, or why they have none."""
        design, results = self.layout.design, list[PersonFit | str]([TOO_FAR_OFF] * self.keys.size)
        exact = method == "auto" and design.family.likelihood is not None
        counts = self.cells.counts.reshape(self.keys.size, -1, design.family.responses).sum(axis=1)
        wanted = max(count, TUNING.fewest_draws if exact else _SPOT_CHECKS[-1][0])
        for people, sample, figures in self.sample(wanted, exact, seed):
            (ess, efficiency), note = figures.T, ""
            failures, loglik = np.full(people.size, ""), sample.loglik[:, :LOGLIK_DRAWS]
            if not design.family.likelihood:
                failures, note = self._misfits(people, sample.scores, seed), diagnostics.DESIGN_NOTE
                efficiency, loglik = np.nan * efficiency, np.nan * loglik
            elif not exact:
                failures, efficiency, loglik = self.spot_checked(people, sample)
            scores, loglik = sample.scores[:, :count], loglik[:, :count]
            values = design.report(scores.reshape(-1, design.dimension))
            values = values.reshape(people.size, count, -1)
            priors, means = about_priors(design, counts[people], scores), loglik.mean(axis=1)
            sizes, best = np.minimum(ess, count).tolist(), loglik.argmax(axis=1).tolist()
            for row, i in enumerate(people.tolist()):
                results[i] = PersonFit(
                    who[i].identifier,
                    who[i].trials,
                    "auto" if exact else "npe",
                    ok=not failures[row],
                    note=clauses(str(failures[row]), note, priors[row]),
                    efficiency=float(efficiency[row]),
                    loglik=float(means[row]),
                    ess=sizes[row],
                    made=sizes[row],
                    labels=design.labels,
                    values=values[row],
                    references=design.references,
                    best=best[row],
                )
        return results


def batches(
    trained: "Trained", layout: Layout, trials: Trials, cell: Array, count: int, seed: int
) -> Iterator[tuple[Array, Batch]]:
    """The people whom the network was trained for, in batches, with their places in ``trials``.

    Args:
        cell: The network's cell for each of everyone's trials.
        count: The draws that each person is to get.
    """
    if trials.window.go_no_go:
        return
    people, size, family = trials.people, layout.cells.size, layout.design.family
    person = np.arange(len(people)).repeat([x.rt.size for x in people])
    response, rt = (np.concatenate(x) for x in zip(*((x.coded, x.rt) for x in people), strict=True))
    # A last trial that counts for nothing gives everyone all of the cells.
    cell, response = np.r_[person * size + cell, len(people) * size - 1], np.r_[response, LIMIT]
    cells = Cells.from_trials(cell, response, np.r_[rt, 0], family.responses, trials.window)
    highs = np.minimum([x.slowest for x in people], trials.window.high)
    cells = cells._replace(highs=highs.repeat(size))
    sizes = np.bincount(cell[:-1], minlength=len(people) * size)
    too_few = cells.answered.reshape(-1, size) < view_of(family).trials[0]
    suited = np.flatnonzero(~(layout.outside(sizes.reshape(-1, size)) | too_few).any(axis=1))
    names = np.array([zlib.crc32(str(x.identifier).encode()) for x in people], np.uint64)
    keys = key_from(seed) ^ (names << np.uint64(16))
    step = max(min(_DRAWS // max(count, TUNING.fewest_draws), _TRIALS // layout.trials.sum()), 1)
    for chosen in (suited[i : i + step] for i in range(0, suited.size, step)):
        theirs = cells.select((chosen[:, None] * size + np.arange(size)).ravel())
        yield chosen, Batch(trained, layout, theirs, keys[chosen])


def fit_at_once(
    trained: "Trained", layout: Layout, cell: Array, trials: Trials, settings: Settings
) -> list[PersonFit | str]:
    """Each person's fit by a design's network, or why they need the general pipeline.

    ``layout`` and ``cell`` are from ``designs.match``.
    """

    def work(batch: Batch, who: list[Person], first: bool) -> list[PersonFit | str]:
        if settings.budget.spent and not first:
            return [OUT_OF_TIME] * len(who)
        # Far from its training data, a network can give absurd draws. They get no weight.
        with one_core(True), np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            return batch.fit(settings.method, settings.draws, settings.seed, who)

    reason = _WITHHELD if trials.window.go_no_go else OUT_OF_RANGE
    results = list[PersonFit | str]([reason] * len(trials.people))
    found = [*batches(trained, layout, trials, cell, settings.draws, settings.seed)]
    tasks = [(batch, [trials.people[i] for i in at], at is found[0][0]) for at, batch in found]
    with tqdm(None, "Fitting", len(results), False, unit="person", disable=settings.quiet) as bar:
        for task, fits in share_out(work, enumerate(tasks), settings.jobs):
            for i, fit in zip(found[task][0].tolist(), fits, strict=True):
                results[i] = fit
            bar.update(len(fits))
    return results
