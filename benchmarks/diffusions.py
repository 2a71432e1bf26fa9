"""The diffusions with moving bounds or drift: their errors, and their speed beside PyDDM.

Usage: python benchmarks/diffusions.py [CELLS]

That prints the errors over so many cells from each family's priors. speed.py has the speed.
"""

import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.families import FAMILIES
from choicefit.families.cell import Distribution
from choicefit.likelihoods.likelihood import Cells, Window

from clock import Row, once, seconds

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import roitman_2002 as roitman

BATCH, SIMULATED_CELLS, SIMULATED_TRIALS = 32, 4, 2_000_000
BOTH = np.array([[0], [1]])


def from_priors(name: str, rng: np.random.Generator) -> Distribution:
    """A parameter that is fixed by default is freed in two of five cells."""
    p = {
        x.name: x.prior.rvs(random_state=rng) if x.fixed is None or rng.random() < 0.4 else x.fixed
        for x in FAMILIES[name].parameters
    }
    p |= {"congruency": rng.choice([-1, 1])} if "congruency" in p else {}
    return Distribution(FAMILIES[name], **p | {"st": min(p["st"], 2 * p["t0"]) * rng.integers(2)})


def likelihood_error(cell: Distribution) -> float:
    """How far the samplers' log-likelihood of 400 trials is from the sum of ``logpdf``."""
    trials = vars(cell.sample(400, seed=1)).values()
    cells = Cells.from_trials(np.zeros(400, int), *trials, 2, Window())
    sampled = cell.family.exact.of_cells(cell.values[:, None, None], cells).item()
    return abs(sampled - cell.logpdf(*trials).sum())


def simulator_error(cell: Distribution) -> float:
    """The largest gap between the simulated and the exact CDF, without a non-decision time."""
    cell.values = cell.family.decisions_only(cell.values)
    trials = cell.sample(SIMULATED_TRIALS, seed=1)
    marks = np.quantile(trials.rt, np.arange(1, 41) / 40)
    seen = [np.sort(trials.rt[trials.response == r]).searchsorted(marks, "right") for r in (0, 1)]
    return np.abs(np.divide(seen, SIMULATED_TRIALS) - cell.cdf(BOTH, marks)).max()


def errors(count: int) -> None:
    for name in ("gddm", "angle", "dmc", "ssp"):
        rng = np.random.default_rng(0)
        cells = [from_priors(name, rng) for _ in range(count)]
        found = np.quantile([*map(likelihood_error, cells)], [0.5, 0.99, 1], method="nearest")
        gaps = [*map(simulator_error, cells[:SIMULATED_CELLS])]
        speed = np.median([once(partial(x.sample, 10_000, 1)) for x in cells[:20]]) * 100
        print(
            f"{name}: likelihood {found.round(3)} (median, 99%, largest); simulator's largest gap "
            f"{max(gaps):.4f}, and {speed:.1f} µs a trial",
            flush=True,
        )


def in_pyddm(trials: pd.DataFrame, values: dict[str, Any]) -> tuple[Any, Any]:
    """PyDDM's model and sample. A value that is a pair is the range of a free parameter."""
    import pyddm

    model = pyddm.gddm(
        drift=lambda x, coh, gain, leak: gain * coh - leak * x,
        bound=lambda t, a, collapse: a / 2 * np.exp(-collapse * t),
        nondecision="t0",
        parameters=values,
        conditions=["coh"],
    )
    table = trials[["rt", "coh", "correct"]]
    return model, pyddm.Sample.from_pandas_dataframe(table, "rt", "correct")


def likelihood_row(trials: pd.DataFrame) -> Row:
    """Ours and PyDDM's take turns, so that both meet the same load on the machine."""
    p = dict(roitman.PYDDM)
    gain, (coherences, cell) = p.pop("gain"), np.unique(trials.coh, return_inverse=True)
    each = [cf.GDDM(gain * x, **p, lapse=0.02) for x in coherences]
    values = np.array([x.values for x in each]).T[..., None].repeat(BATCH, axis=2)
    cells = Cells.from_trials(cell, trials.correct.to_numpy(), trials.rt.to_numpy(), 2, Window())
    ours = partial(each[0].family.exact.of_cells, values, cells)
    exact = sum(
        x.logpdf(*trials[cell == i][["correct", "rt"]].T.values).sum() for i, x in enumerate(each)
    )
    work = f"likelihood of 6 cells, off by {abs(ours()[:, 0].sum() - exact):.3f}"
    if not find_spec("pyddm"):
        return Row(work, seconds(ours) / BATCH)
    import pyddm

    model, sample = in_pyddm(trials, roitman.PYDDM)
    theirs = partial(pyddm.LossLikelihood(sample, ["coh"], dt=model.dt, T_dur=2).loss, model)
    times = np.median([(once(ours) / BATCH, once(theirs)) for _ in range(31)], axis=0)
    return Row(work, times[0], "PyDDM", times[1])


def rows(folder: Path | None) -> Iterator[Row]:
    if folder is None:
        return
    trials = roitman.read(folder / "roitman2002.csv.gz")
    yield likelihood_row(trials)
    beside = ()
    if find_spec("pyddm"):
        ranges = {"gain": (0, 20), "leak": (-10, 10), "a": (1, 6), "collapse": (0.1, 5)}
        model, sample = in_pyddm(trials, ranges | {"t0": (0, 0.4)})
        beside = "PyDDM's point estimate", once(partial(model.fit, sample, verbose=False))
    yield Row("the posterior of monkey 1", once(partial(roitman.fit, trials, quiet=True)), *beside)


if __name__ == "__main__":
    errors(int(sys.argv[1]) if sys.argv[1:] else 200)
