"""An endless supply of simulated cells from a family's training prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, on_all_cores
from choicefit.families.family import Family
from choicefit.networks.features import Description
from choicefit.networks.views import view_of
from choicefit.simulators.streams import key_from

WINDOWS = {
    "low": "0 for half the cells, otherwise uniform on 0.05 to 0.35 s",
    "high": "none for half the cells, otherwise log-uniform on 0.8 to 10 s; a third are deadlines",
}

GROUP = 256
"""Cells are simulated in groups of one size, which sort and describe fastest."""


class Group(NamedTuple):
    """Simulated cells: their trials, what the network sees, and their true targets."""

    response: Array
    rt: Array
    description: Description
    targets: Array


def training_prior(family: Family) -> Array:
    """The means and SDs of the network's axes."""
    return np.array([(axis.mean, axis.sd) for _, axis in family.axes]).T


def draw_windows(count: int, rng: np.random.Generator) -> Array:
    """Windows as in ``WINDOWS``. They must not depend on the parameters, or they would inform."""
    low = np.where(rng.random(count) < 0.5, 0.0, rng.uniform(0.05, 0.35, count))
    end, kind = np.exp(rng.uniform(np.log(0.8), np.log(10), count)), rng.integers(6, size=count)
    return np.stack([low, np.where(kind < 2, end, np.inf), np.where(kind == 2, end, np.inf)], 1)


def simulate_group(
    family: Family, windows: Array, rng: np.random.Generator, jitter: float = 0.0
) -> Group:
    """A cell for each window. Those with too few responses are left out.

    With ``jitter``, each third of a cell has its own parameters, up to that many prior SDs away.
    """
    (mean, sd), view = training_prior(family), view_of(family)
    coordinates = rng.normal(mean, sd, (len(windows), mean.size))
    # Log size is beta-distributed, to favour the 30 to 500 trials of most real cells.
    fewest, most = view.trials
    size = round(fewest * (most / fewest) ** rng.beta(1.4, 1.4))
    parts, reach = 3 if jitter else 1, jitter * rng.random((len(windows), 1)) * sd
    own = rng.normal(coordinates, reach, (parts, *coordinates.shape)).swapaxes(0, 1)
    parameters = family.from_coordinates(own.reshape(-1, mean.size).T).T.copy()
    made = family.simulator.cells(
        parameters, windows.repeat(parts, 0), -(-size // parts), family.responses, key_from(rng)
    )
    response, rt = (x.reshape(len(windows), -1) for x in made)
    usable = ~np.isnan(rt).any(axis=1) & (np.isfinite(rt).sum(1) >= fewest)
    response, rt = response[usable], rt[usable]
    description = view.describe(family, response, rt, windows[usable])
    return Group(response, rt, description, description.to_targets(coordinates[usable]))


def gather(
    make: Callable[[np.random.Generator], tuple[Array, ...]], groups: int, rng: np.random.Generator
) -> list[Array]:
    """The arrays of several groups, made on all cores and joined in single precision."""
    streams = rng.spawn(groups)
    made: dict[int, tuple[Array, ...]] = {}

    def work(start: int, stop: int) -> None:
        made.update({i: make(streams[i]) for i in range(start, stop)})

    on_all_cores(work, groups, 2)
    columns = zip(*(made[i] for i in range(groups)), strict=True)
    return [np.concatenate(column, dtype=np.float32) for column in columns]


def simulate_cells(family: Family, count: int, rng: np.random.Generator) -> list[Array]:
    """Features and true targets of about ``count`` cells."""

    def make(rng: np.random.Generator) -> tuple[Array, ...]:
        group = simulate_group(family, draw_windows(GROUP, rng), rng)
        return group.description.features, group.targets

    return gather(make, -(-count // GROUP), rng)
