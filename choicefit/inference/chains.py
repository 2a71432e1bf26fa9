"""Running Markov chains until R-hat and the effective size say that they are done."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats

from choicefit.compiled import Array
from choicefit.inference.importance import Draws

# Converged chains have an R-hat near 1 + chains / effective size, so the usual 1.01 asks 400
# effective draws of four chains. With dozens of chains, these two limits together ask for more.
RHAT_LIMIT, LEAST_ESS = 1.05, 2000
_KEPT = 500


@dataclass
class History:
    """The points of each step, thinned to stay between ``rows`` and twice as many."""

    rows: int
    steps: int = 0
    thin: int = 1
    points: list[Array] = field(default_factory=list)

    def add(self, points: Array) -> None:
        self.steps += 1
        if self.steps % self.thin == 0:
            self.points.append(points.copy())
        if len(self.points) >= 2 * self.rows:
            self.points, self.thin = self.points[1::2], 2 * self.thin

    @property
    def kept(self) -> list[Array]:
        """Those of the last nine tenths."""
        return self.points[len(self.points) // 10 :]


@dataclass(frozen=True)
class Chains:
    """The kept part of a run, (steps, chains, dimension), with its worst diagnostics."""

    history: Array
    rhat: float
    ess: float
    steps: int
    converged: bool

    def _thinned(self, count: int) -> Array:
        """The fewest evenly spaced steps that hold ``count`` points."""
        steps, chains, _ = self.history.shape
        return self.history[np.linspace(0, steps - 1, -(-count // chains)).round().astype(int)]

    def by_chain(self, count: int) -> Array:
        """``count`` points in the order of their steps, one chain after another."""
        points = np.concatenate(self._thinned(count).swapaxes(0, 1))
        return points[np.arange(count) * len(points) // count]

    def draws(self, count: int, rng: np.random.Generator) -> Draws:
        """``count`` points spread evenly over the steps and chains."""
        points = rng.permutation(np.concatenate(self._thinned(count)))[:count]
        trouble = (
            f"the chains had not converged after {self.steps} steps "
            f"(R-hat {self.rhat:.3f}, effective size {self.ess:.0f})"
        )
        # Thinning to spacing d leaves an autocorrelation of about exp(-2 d / τ).
        ess = count * float(np.tanh(self.ess / count))
        return Draws(points, ess, "" if self.converged else trouble)


def run_chains(step: Callable[[], Array], count: int, first: int, most: int) -> Chains:
    """Call ``step`` until there are ``count`` effective draws and R-hat is low, or ``most`` times.

    ``step`` advances every chain and returns their points. The first check comes after ``first``
    steps. A check leaves out the first tenth of the run, and uses the rank-normalised split R-hat
    and bulk effective size of Vehtari et al. (2021).
    """
    history = History(max(_KEPT, 2 * count // len(step())))
    steps, wanted = min(first, most), max(count, LEAST_ESS)
    while True:
        while history.steps < steps:
            history.add(step())
        kept = np.array(history.kept)
        by_value = np.ascontiguousarray(kept.T)
        with np.errstate(all="ignore"):
            ess = float(np.nan_to_num(np.min(array_stats.ess(by_value)), nan=1.0))
            if ess >= wanted or steps >= most:
                rhat = float(np.max(array_stats.rhat(by_value)))
                converged = ess >= wanted and rhat < RHAT_LIMIT
                if converged or steps >= most:
                    return Chains(kept, rhat, ess, steps, converged)
        steps = min(int(steps * np.clip(1.1 * wanted / ess, 1.25, 2.5)), most)
