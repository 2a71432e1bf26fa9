"""Running the chains of a hierarchical fit until they converge, or the time is up."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from arviz_stats.base import array_stats

from choicefit.compiled import Array
from choicefit.hierarchy.moments import Moments
from choicefit.hierarchy.target import Chains
from choicefit.hierarchy.tuning import TUNING
from choicefit.inference.budget import Budget, OutOfTime
from choicefit.samplers.mcmc import History

GROUP_ESS = 400
OTHER_ESS = 100
"""What each correlation needs, and each value of each person."""

# Diagnostics are taken on at least this many draws, however few were asked for; and on no fewer
# steps than this, which a run that is out of time makes up by repeating its last.
_FEWEST_DRAWS, _FEWEST_STEPS = 2000, 8


class Limits(NamedTuple):
    """The R-hat that a sampler must reach, its steps before the first check, and its most steps."""

    rhat: float
    first: int
    most: int


@dataclass(frozen=True)
class Run:
    """Draws, one chain after another, and their diagnostics."""

    draws: Chains
    moments: Array
    correlations: Array
    """Those of the population at each draw, as `Moments` gives them."""
    ess: Array
    rhat: Array
    """`ess` and `rhat` are those of each of the population's moments."""
    correlation_ess: float
    person_ess: Array
    chains: int
    steps: int
    shortfall: float
    """How many times as long the run must be for the population to converge."""

    @property
    def converged(self) -> bool:
        return self.shortfall < 1

    @property
    def figures(self) -> str:
        return f"R-hat {self.rhat.max():.3f}, effective size {self.ess.min():.0f}"


class Sampler(Protocol):
    """What `run` needs of a sampler."""

    limits: Limits

    @property
    def chains(self) -> Chains: ...

    @property
    def warmed(self) -> float:
        """The share of the warm-up that is done."""

    def step(self) -> None: ...

    def adapt(self, run: Run, thorough: bool) -> None:
        """Learn from a run that has not converged, which `thorough` says is far from it."""


@dataclass
class Progress:
    """The steps so far, and the number at which they will next be checked."""

    history: History
    check: int
    patience: int
    """The most steps, once the population has converged."""
    figures: str = ""
    expected: float = 0.0
    """The steps that convergence will take, going by the last check."""

    @classmethod
    def at_start(cls, sampler: Sampler, count: int) -> "Progress":
        rows = _rows(count, len(sampler.chains.group))
        history = History(rows + rows // 8 + 1)
        return cls(history, max(sampler.limits.first, history.rows), sampler.limits.most)


def _rows(count: int, chains: int) -> int:
    return max(-(-max(count, _FEWEST_DRAWS) // chains), _FEWEST_STEPS)


def _by_chain(values: Array, chains: int) -> Array:
    return np.ascontiguousarray(values.T).reshape(values.shape[1], chains, -1)


@np.errstate(all="ignore")
def diagnose(values: Array, chains: int) -> tuple[Array, Array]:
    """Bulk effective size and rank-normalised R-hat (Vehtari et al. 2021) of each column.

    `values` has a row for each draw, one chain after another.
    """
    by_value = _by_chain(values, chains)
    ess, rhat = array_stats.ess(by_value), array_stats.rhat(by_value)
    return np.nan_to_num(ess, nan=1.0), np.nan_to_num(rhat, nan=np.inf, posinf=np.inf)


@np.errstate(all="ignore")
def _least_ess(values: Array, chains: int) -> float:
    """The least effective size of any column's mean. Chains that disagree lower it too."""
    ess = array_stats.ess(_by_chain(values, chains), method="mean").min() if values.size else np.inf
    return 1.0 if np.isnan(ess) else float(ess)


def _flat(chains: Chains) -> Array:
    return np.hstack([x.reshape(len(x), -1) for x in chains])


def _diagnose_run(sampler: Sampler, history: History, moments: Moments, count: int) -> Run:
    (chains, size), kept = sampler.chains.group.shape, history.kept
    people = sampler.chains.logliks.shape[1]
    kept = kept + [_flat(sampler.chains)] * (_FEWEST_STEPS - len(kept))
    rows = min(_rows(count, chains), len(kept))
    chosen = np.linspace(0, len(kept) - 1, rows).round().astype(int)
    points = np.stack([kept[i] for i in chosen], axis=1).reshape(chains * rows, -1)
    group, positions, logliks = np.hsplit(points, [size, -people])
    draws = Chains(group, positions.reshape(len(points), people, -1), logliks)
    values, correlations = moments.values(group), moments.correlations(group)
    (ess, rhat), of_correlations = diagnose(values, chains), _least_ess(correlations, chains)
    of_people = np.array([_least_ess(draws.positions[:, i], chains) for i in range(people)])
    # R-hat's excess falls in proportion to the length of the run.
    by_rhat = (rhat.max() - 1) / (sampler.limits.rhat - 1)
    shortfall = float(max(GROUP_ESS / ess.min(), OTHER_ESS / of_correlations, by_rhat))
    shortfall = shortfall if sampler.warmed == 1 else np.inf
    diagnostics = ess, rhat, of_correlations, of_people, chains, history.steps
    return Run(draws, values, correlations, *diagnostics, shortfall)


def run(
    sampler: Sampler,
    progress: Progress,
    moments: Moments,
    count: int,
    budget: Budget,
    tick: Callable[[], None],
) -> Run:
    """Warm up, then step until the chains converge.

    The sampler adapts after each check that fails. Checks grow ever further apart, so the
    adaptation dies out (Roberts & Rosenthal 2007).

    Args:
        sampler: Either of the two samplers.
        progress: The steps so far, which this updates in place.
        moments: The population's figures, on which convergence is judged.
        count: The number of draws that the user asked for.
        budget: When it is spent, the run returns what it has.
        tick: Called after each step.
    """
    limits = sampler.limits
    with contextlib.suppress(OutOfTime):
        while True:
            while sampler.warmed < 1 or progress.history.steps < progress.check:
                budget.check()
                warming = sampler.warmed < 1
                sampler.step()
                progress.history.add(_flat(sampler.chains))
                if warming and sampler.warmed == 1:
                    progress.history = History(progress.history.rows)
                tick()
            result = _diagnose_run(sampler, progress.history, moments, count)
            if result.converged:
                extended = TUNING.extension_for_people * result.steps
                progress.patience = min(progress.patience, extended)
            most = progress.patience if result.converged else limits.most
            wished = TUNING.effective_share * count / result.ess.min()
            short = max(result.shortfall, OTHER_ESS / result.person_ess.min(), wished)
            if short < 1 or result.steps >= most:
                return result
            sampler.adapt(result, thorough=short > TUNING.refit_shortfall)
            # The worst of many noisy diagnostics overstates what is lacking.
            progress.check = min(int(result.steps * np.clip(short**0.6, 1.15, 2.0)), most)
            progress.figures, progress.expected = result.figures, min(result.steps * short, most)
    return _diagnose_run(sampler, progress.history, moments, count)
