"""An endless supply of simulated cells from a family's training prior."""

import numpy as np

from choicefit.compiled import Array, on_all_cores
from choicefit.families.family import Family
from choicefit.networks import features
from choicefit.simulators.streams import key_from

TRIALS = (8, 2000)
"""The smallest and largest training cell."""

WINDOWS = {
    "low": "0 for half the cells, otherwise uniform on 0.05 to 0.35 s",
    "high": "none for half the cells, otherwise log-uniform on 0.8 to 10 s; a third are deadlines",
}

# Cells are simulated in groups of one size, which sort and describe fastest.
_GROUP = 256


def _windows(rng: np.random.Generator, count: int) -> Array:
    """Windows as in ``WINDOWS``. They must not depend on the parameters, or they would inform."""
    low = np.where(rng.random(count) < 0.5, 0.0, rng.uniform(0.05, 0.35, count))
    end, kind = np.exp(rng.uniform(np.log(0.8), np.log(10), count)), rng.integers(6, size=count)
    return np.stack([low, np.where(kind < 2, end, np.inf), np.where(kind == 2, end, np.inf)], 1)


def _group(family: Family, rng: np.random.Generator) -> tuple[Array, Array]:
    mean, sd = np.array([(axis.mean, axis.sd) for _, axis in family.axes]).T
    coordinates = rng.normal(mean, sd, (_GROUP, mean.size))
    parameters = np.ascontiguousarray(family.from_coordinates(coordinates.T).T)
    # Log size is beta-distributed, to favour the 30 to 500 trials of most real cells.
    size = round(TRIALS[0] * (TRIALS[1] / TRIALS[0]) ** rng.beta(1.4, 1.4))
    windows = _windows(rng, _GROUP)
    response, rt = family.simulator.cells(
        parameters, windows, size, family.responses, key_from(rng)
    )
    usable = ~np.isnan(rt[:, -1]) & (np.isfinite(rt).sum(1) >= features.FEWEST_RESPONSES)
    cells = features.describe(family, response[usable], rt[usable], windows[usable])
    ordered = np.take_along_axis(coordinates[usable], cells.order, axis=1)
    return cells.features, (cells.gain * ordered + cells.offset).astype(np.float32)


def simulate_cells(family: Family, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Features and targets of about ``count`` cells; those with too few responses are left out."""
    streams = rng.spawn(-(-count // _GROUP))
    groups: dict[int, tuple[Array, Array]] = {}

    def work(start: int, stop: int) -> None:
        groups.update({i: _group(family, streams[i]) for i in range(start, stop)})

    on_all_cores(work, len(streams), 2)
    inputs, targets = zip(*(groups[i] for i in range(len(streams))), strict=True)
    return np.concatenate(inputs), np.concatenate(targets)
