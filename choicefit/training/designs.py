"""Training the network of one design: what it covers, its simulations, and its accuracy."""

import time
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from choicefit.compiled import Array
from choicefit.data.options import Options, as_list
from choicefit.errors import InputError, whole_number
from choicefit.inference.batch import Batch
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.coding import group
from choicefit.model.model import Model
from choicefit.model.plans import plan
from choicefit.networks.designs import MOST_CELLS, Layout
from choicefit.networks.storage import Trained
from choicefit.networks.views import view_of
from choicefit.simulators.streams import key_from
from choicefit.training import stream

Generator = np.random.Generator

# The most trials in a cell, and the most free values.
_MOST_TRIALS, _MOST_VALUES = 10_000, 100
# Without a stated range, people may have lost this share of a cell's trials.
_LOST = 0.2
# The shares of people whose RT window has a random low end, and a random high end or deadline. So
# one network serves any rt_range, and those whose misses end their window at their slowest RT.
_OTHER_WINDOWS = 0.15, 0.35
# The share of the priors' people who must be usable.
_LEAST_KEPT = 0.02
_MEASURED_DRAWS, _MEASURED_AT_ONCE = 1000, 32


def _trial_ranges(counts: Array, trials: Any, fewest: int) -> Array:
    """(cells, 2), from ``trials``, or else from the design's ``counts`` (people, cells)."""
    if trials is None:
        low = np.floor((1 - _LOST) * np.where(counts, counts, counts.max()).min(axis=0))
        ranges = np.column_stack([low.clip(fewest), counts.max(axis=0)]).astype(int)
        whole_number("The design's fewest trials a cell", int(counts.max(axis=0).min()), fewest)
        whole_number("The design's most trials a cell", int(counts.max()), fewest, _MOST_TRIALS)
        return ranges
    ends = [trials] * 2 if isinstance(trials, Integral) else as_list(trials)
    if len(ends) not in (1, 2):
        raise InputError(f"trials must be (fewest, most) in a cell, not {trials!r}.")
    low = whole_number("The fewest trials", ends[0], fewest, _MOST_TRIALS)
    high = whole_number("The most trials", ends[-1], low, _MOST_TRIALS)
    return np.tile([low, high], (counts.shape[1], 1))


@dataclass(frozen=True)
class Experiment:
    """A model with the cells, the numbers of trials and the RT window of its network."""

    model: Model
    layout: Layout
    window: Window

    @classmethod
    def of(
        cls, model: Model, design: Any, trials: Any, options: Options, responses: int | None
    ) -> "Experiment":
        given = plan([model], design, options, responses=responses)[0].trials
        factors, people = given.factors, given.people
        cell, first = group(factors, list(factors.columns))
        if first.size > MOST_CELLS:
            raise InputError(
                f"The design has {first.size:,} cells, and a network can take {MOST_CELLS}. A "
                "covariate that changes on every trial needs no network: leave it out of the fit."
            )
        person = np.arange(len(people)).repeat([x.rt.size for x in people])
        counts = np.bincount(person * first.size + cell, minlength=len(people) * first.size)
        fewest = view_of(model.family).trials[0]
        ranges = _trial_ranges(counts.reshape(len(people), -1), trials, fewest)
        layout = Layout.of(model, given.rules, factors.iloc[first], given.responses, ranges)
        whole_number("The number of free values", layout.design.dimension, 1, _MOST_VALUES)
        return cls(model, layout, given.window)

    def _sizes(self, rng: Generator) -> Array:
        """Log-uniform trial counts. Half the time they are alike, as real people's cells are."""
        low, high = np.log(self.layout.trials + np.array([-0.5, 0.5])).T
        place = rng.random(low.size if rng.random() < 0.5 else 1)
        return np.exp(low + place * (high - low)).round().astype(int)

    def simulate(
        self, count: int, rng: Generator, device: str, other_windows: tuple[float, float] = (0, 0)
    ) -> tuple[Array, Tensor, list[tuple[Tensor, Tensor]]]:
        """Up to ``count`` people from the priors: scores, windows, and each cell's trials.

        Those past a constraint are left out, as are those with too few responses in a cell.
        """
        design, family = self.layout.design, self.layout.design.family
        scores = rng.standard_normal((count, design.dimension))
        values, valid = family.nearest(design.values(scores))
        scores, values = scores[valid.all(axis=0)], values[..., valid.all(axis=0)]
        other = (rng.random((len(scores), 2)) < other_windows).repeat([1, 2], axis=1)
        windows = np.where(other, stream.draw_windows(len(scores), rng), self.window.times)
        on_device = torch.from_numpy(windows).to(device)
        cells = [
            stream.simulate(family, values[:, cell], on_device, size, rng)
            for cell, size in zip(self.layout.cells, self._sizes(rng).tolist(), strict=True)
        ]
        usable = torch.stack([stream.is_usable(family, rt) for _, rt in cells]).all(0)
        kept = [(response[usable], rt[usable]) for response, rt in cells]
        return scores[usable.cpu().numpy()], on_device[usable], kept

    def described(self, count: int, rng: Generator, device: str) -> list[Tensor]:
        """Features and true scores of up to ``count`` people."""
        scores, windows, cells = self.simulate(count, rng, device, _OTHER_WINDOWS)
        family = self.layout.design.family
        each = [view_of(family).whole(*trials, windows, family.responses) for trials in cells]
        return [features := torch.cat(each, 1), features.new_tensor(scores)]

    def check(self) -> None:
        """Try the simulations, before any time is spent on training."""
        if len(self.simulate(1000, np.random.default_rng(0), "cpu")[0]) < _LEAST_KEPT * 1000:
            raise InputError(
                "The priors hardly ever give values that keep to the family's constraints and give "
                "RTs inside the window. Times must be in seconds."
            )

    def _people(self, trained: Trained, count: int, rng: Generator) -> tuple[Batch, Array] | None:
        """Simulated people as a fit would see them, and their true scores."""
        scores, _, cells = self.simulate(count, rng, "cpu")
        if not len(scores):
            return None
        response, rt = (torch.cat(x, 1).numpy().ravel() for x in zip(*cells, strict=True))
        sizes = np.tile([x.shape[1] for x, _ in cells], len(scores))
        trials = np.arange(sizes.size).repeat(sizes), response, rt
        everyone = Cells.from_trials(*trials, self.layout.design.family.responses, self.window)
        keys = key_from(rng) + np.arange(len(scores), dtype=np.uint64)
        return Batch(trained, self.layout, everyone, keys), scores

    def assess(self, trained: Trained, people: int, seed: int, budget: float) -> dict[str, Any]:
        """The raw draws' coverage, and with a likelihood their efficiency and largest shift.

        It stops early after ``budget`` seconds.
        """
        rng, end, rows = np.random.default_rng([seed, 2]), time.monotonic() + budget, list[Array]()
        for _ in range(int(people / _LEAST_KEPT)):
            if rows and (sum(map(len, rows)) >= people or time.monotonic() > end):
                break
            if not (found := self._people(trained, _MEASURED_AT_ONCE, rng)):
                continue
            batch, truths = found
            for chosen, sample, _ in batch.sample(_MEASURED_DRAWS, False, seed):
                ranks = (sample.scores < truths[chosen, None]).mean(axis=1)
                figures = [(np.abs(ranks - 0.5) < 0.475).mean(axis=1)]
                if self.model.family.likelihood:
                    figures += batch.spot_check(chosen, sample, _MEASURED_DRAWS)[:2]
                rows.append(np.column_stack(figures))
        covered, *exact = np.concatenate(rows).T
        accuracy = {"coverage_of_95%_intervals": covered.mean()}
        if exact:
            accuracy["median_efficiency"] = np.median(exact[0])
            accuracy["lower_quartile_efficiency"] = np.quantile(exact[0], 0.25)
            accuracy["median_largest_shift_in_sd"] = np.median(exact[1])
        method = (
            f"{covered.size} simulated people (seed {seed}) with true values from the model's "
            f"priors; {_MEASURED_DRAWS} raw draws each"
        )
        return {"method": method} | {name: round(float(x), 3) for name, x in accuracy.items()}
