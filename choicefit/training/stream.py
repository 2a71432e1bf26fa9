"""Endless simulations from a family's training prior, made and described on the training device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from choicefit.compiled import Array, on_all_cores
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Window
from choicefit.networks.features import describe
from choicefit.networks.neural_likelihood import FARTHEST
from choicefit.networks.views import view_of
from choicefit.simulators.streams import key_from
from choicefit.simulators.trials import Simulator

Generator = np.random.Generator

WINDOWS = {
    "low": "0 for half the cells, otherwise uniform on 0.05 to 0.35 s",
    "high": "none for half the cells, otherwise log-uniform on 0.8 to 10 s; a third are deadlines",
}

# Cells are simulated in groups of one size: few enough for a CPU's cache, or enough to fill a GPU.
_GROUP = {"cpu": 256, "cuda": 16_384}
# The decisions that share parameters, and the range of factors on the prior's SDs for them.
_DECISIONS, _SPREADS = 32, (0.8, 1.25)
# The correlation of one parameter's axes, in the half of the draws that are like usual models.
_ALIKE = 0.7
# The share with one axis anywhere in reach, as when a rating is unused or the model misfits.
_STRAYING = 0.25
# The cells that are tried before training, and the share of them that must be quick enough to keep.
_TRIED, _LEAST_KEPT = 2048, 0.25


def draw_sizes(family: Family, rng: Generator, count: int | None = None) -> Array:
    """Log size is beta-distributed, to favour the 30 to 500 trials of most real cells."""
    fewest, most = view_of(family).trials
    return np.round(fewest * (most / fewest) ** rng.beta(1.4, 1.4, count)).astype(int)


def draw_windows(count: int, rng: Generator) -> Array:
    """Windows as in ``WINDOWS``. They must not depend on the parameters, or they would inform."""
    low = np.where(rng.random(count) < 0.5, 0.0, rng.uniform(0.05, 0.35, count))
    end, kind = np.exp(rng.uniform(np.log(0.8), np.log(10), count)), rng.integers(6, size=count)
    return np.stack([low, np.where(kind < 2, end, np.inf), np.where(kind == 2, end, np.inf)], 1)


def simulate(
    family: Family, values: Array, windows: Tensor, size: int, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Responses and RTs (cells, size) for parameters (slots, cells), on the windows' device."""
    if not isinstance(family.simulator, Simulator):  # ratings are drawn on the CPU
        rows = np.arange(len(windows)).repeat(size)
        made = family.simulator.trials(values.T, rows, family.responses, key_from(rng))
        response, rt = (torch.from_numpy(x).view(-1, size).to(windows.device) for x in made)
        return response, rt
    p, rt = windows.new_tensor(values.T.copy()), windows.new_zeros(len(windows), size)
    response = torch.zeros_like(rt, dtype=torch.int64)
    family.simulator.cells(p, windows, family.responses, key_from(rng), response, rt)
    return response, rt


def is_usable(family: Family, rt: Tensor) -> Tensor:
    """Which simulated cells were not given up, and have enough responses to be described."""
    return ~rt[:, -1].isnan() & (rt.isfinite().sum(1) >= view_of(family).trials[0])


def described_cells(family: Family, count: int, rng: Generator, device: str) -> list[Tensor]:
    """Features and true targets of cells of one size. Those with too few responses are left out."""
    mean, sd = family.training_prior
    coordinates = rng.normal(mean, sd, (count, mean.size))
    values, size = family.from_coordinates(coordinates.T), int(draw_sizes(family, rng))
    windows = torch.from_numpy(draw_windows(count, rng)).to(device)
    response, rt = simulate(family, values, windows, size, rng)
    usable = is_usable(family, rt)
    described = describe(family, response[usable], rt[usable], windows[usable])
    targets = described.to_targets(coordinates[usable.cpu().numpy()])
    return [described.features, described.features.new_tensor(targets)]


def _decision_parameters(family: Family, count: int, rng: Generator) -> Array:
    """From the training prior, with more weight where users' models put their cells."""
    (mean, sd), usual = family.training_prior, rng.random(count) < 0.5
    kinds = np.unique([axis.name for _, axis in family.axes], return_inverse=True)[1]
    separate, common = rng.standard_normal((2, mean.size, count))
    scores = np.where(usual, (1 - _ALIKE) ** 0.5 * separate + _ALIKE**0.5 * common[kinds], separate)
    scores *= rng.uniform(*_SPREADS, count)
    stray = np.flatnonzero(rng.random(count) < _STRAYING)
    far = rng.uniform(-1, 1, stray.size) * FARTHEST
    scores[rng.integers(family.decision_prior.shape[1], size=stray.size), stray] = far
    values = family.from_coordinates((mean + sd * scores.T).T)
    for slot, parameter in enumerate(family.slots):
        if parameter.fixed is not None:
            values[slot, usual] = parameter.fixed
    return family.clip(family.decisions_only(values))


def decisions(family: Family, count: int, rng: Generator, device: str) -> list[Tensor]:
    """The likelihood network's inputs, and responses and log decision times for each row."""
    values = _decision_parameters(family, count, rng)
    windows = torch.tensor(Window().times, dtype=torch.float64).to(device).repeat(count, 1)
    response, time = simulate(family, values, windows, _DECISIONS, rng)
    inputs, usable = time.new_tensor(family.decision_coordinates(values).T), ~time[:, -1].isnan()
    # Times that no experiment could show need only be extreme.
    return [inputs[usable].float(), response[usable], time[usable].log().clamp(-9, 6).float()]


def check(family: Family) -> None:
    """Try the simulator as training will, before any time is spent on it."""
    kept = len(decisions(family, _TRIED, np.random.default_rng(0), "cpu")[0])
    if kept < _LEAST_KEPT * _TRIED:
        raise InputError(
            f"Over its priors, most decisions of the {family.title} are too slow to train on. "
            "Times must be in seconds, and typically under ten."
        )


def gather(
    make: Callable[[int, Generator], list[Tensor]], count: int, rng: Generator, device: str
) -> list[Tensor]:
    """About ``count`` examples, made in groups on all cores."""
    groups = -(-count // _GROUP[device])
    streams, made = rng.spawn(groups), {}

    def work(start: int, stop: int) -> None:
        made.update({i: make(-(-count // groups), streams[i]) for i in range(start, stop)})

    on_all_cores(work, groups, 2)
    return [torch.cat(column) for column in zip(*(made[i] for i in range(groups)), strict=True)]
