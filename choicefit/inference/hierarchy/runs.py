"""When the chains of a hierarchical fit are done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from choicefit.compiled import Array
from choicefit.inference.chains import History
from choicefit.inference.hierarchy.moments import Moments

GROUP_ESS, PERSON_ESS = 400, 100
# Diagnostics are taken on at least this many draws, however few were asked for.
_JUDGED = 2000
# Once the group has converged, the run grows at most this much for the sake of single people.
_FOR_STRAGGLERS = 4
_FAR_SHORT = 2.5


class Limits(NamedTuple):
    rhat: float
    first: int
    """The steps before the first check."""
    most: int


@dataclass(frozen=True)
class Run:
    """Draws, one chain after another, and their diagnostics."""

    group: Array
    positions: Array
    ess: Array
    rhat: Array
    """``ess`` and ``rhat`` are those of each of the population's moments."""
    person_ess: Array
    chains: int
    steps: int
    converged: bool


def diagnose(values: Array, chains: int) -> tuple[Array, Array]:
    """Bulk effective size and rank-normalised R-hat of (draws, values), chain after chain."""
    by_value = np.ascontiguousarray(values.T).reshape(values.shape[1], chains, -1)
    with np.errstate(all="ignore"):
        ess, rhat = array_stats.ess(by_value), array_stats.rhat(by_value)
    return np.nan_to_num(ess, nan=1.0), np.nan_to_num(rhat, nan=np.inf)


def _person_ess(positions: Array, chains: int) -> Array:
    """That of each person's slowest coordinate. Chains that disagree lower it too."""
    with np.errstate(all="ignore"):
        each = [
            array_stats.ess(own.T.reshape(own.shape[1], chains, -1), method="mean").min()
            for own in positions.transpose(1, 0, 2)
        ]
    return np.nan_to_num(each, nan=1.0)


def run(
    step: Callable[[], tuple[Array, Array]],
    moments: Moments,
    count: int,
    limits: Limits,
    learn: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Call ``step``, which returns the group parameters and positions, until they converge.

    The sampler may ``learn`` from each check that fails by far. Checks grow ever further apart, so
    the adaptation dies out (Roberts & Rosenthal 2007).
    """
    first = step()
    (chains, size), shape = first[0].shape, first[1].shape[1:]
    rows, patience = -(-max(count, _JUDGED) // chains), limits.most

    def flat() -> Array:
        group, positions = step()
        return np.hstack([group, positions.reshape(chains, -1)])

    history = History(flat, least := rows + rows // 8 + 1)
    steps = max(limits.first, least)
    while True:
        kept = history.run_to(steps)
        chosen = np.linspace(0, len(kept) - 1, rows).round().astype(int)
        points = np.stack([kept[i] for i in chosen], axis=1).reshape(chains * rows, -1)
        group, positions = points[:, :size], points[:, size:].reshape(-1, *shape)
        ess, rhat = diagnose(moments.values(group), chains)
        # R-hat's excess falls in proportion to the length of the run.
        short = float(max(GROUP_ESS / ess.min(), (rhat.max() - 1) / (limits.rhat - 1)))
        person_ess = _person_ess(positions, chains)
        result = Run(group, positions, ess, rhat, person_ess, chains, steps, short < 1)
        patience = min(patience, _FOR_STRAGGLERS * steps) if result.converged else patience
        most = patience if result.converged else limits.most
        if (short := max(short, PERSON_ESS / person_ess.min())) < 1 or steps >= most:
            return result
        if short > _FAR_SHORT:
            learn(result)
        # The worst of many noisy diagnostics overstates what is lacking.
        steps = min(int(steps * np.clip(short**0.6, 1.15, 2.0)), most)
