"""The simulators of the families that have no likelihood: their error, and their speed.

Usage: python benchmarks/simulators.py [FAMILY ...] [--cells 30] [--trials 400000] [--euler]

This prints the error over cells from the default priors, against the same method at a much finer
step, or against euler.py. ``speed.py simulators`` times them, beside ssm-simulators if it is there.
"""

import argparse
import math
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import euler
import numpy as np

import choicefit as cf
from choicefit.compiled import inline
from choicefit.families import FAMILIES
from choicefit.families.cell import Distribution, Sample
from choicefit.simulators.streams import key_from
from choicefit.simulators.trials import Observation, Simulator

from clock import Row, once, seconds

FINENESS = {"rtcon2": math.inf, "lca": 8.0, "levy": 16.0}
"""How many times as many steps the reference takes. RTCON2's takes every millisecond singly."""

RESPONSES = {"rtcon2": (6, 4, 6, 2, 10), "lca": (2, 2, 2, 3, 4), "levy": (2,)}
TRIALS, PEER_TRIALS = 100_000, 20_000
BAR = 0.005

RTCON2 = cf.RTCON2(
    mu=1,
    sd=1.2,
    c=[-0.96, -0.06, 0.67, 1.56, 2.44],
    d=[1.64, 1.71, 2.41, 2.53, 1.92, 1.75],
    d_range=0.78,
    scale=0.038,
)
"""The criteria and the race of Ratcliff and Starns (2013), Table 1."""

# Each has ssm-simulators' model and parameters. Its stable noise is √2 times ours.
ROOT_2 = math.sqrt(2)
TIMED = {
    "the LCA of 3": (
        cf.LCA([1.5, 1.5, 2.5], 1.5, 1, 1),
        "lca_no_bias_3",
        [1.5, 1.5, 2.5, 1.5, 0, 1, 1, 0],
    ),
    "the LCA of 3 with strong competition": (
        cf.LCA([4, 4, 5], 1.2, 4, 4),
        "lca_no_bias_3",
        [4, 4, 5, 1.2, 0, 4, 4, 0],
    ),
    **{
        f"Lévy flights with alpha {alpha}": (
            cf.Levy(1.5, 1.5, 0.5, alpha),
            "levy",
            [1.5 * ROOT_2, 0.75 * ROOT_2, 0.5, alpha, 0],
        )
        for alpha in (1.2, 1.8)
    },
}


def distance(first: Sample, second: Sample) -> float:
    """The largest difference between two samples' chances of giving one response by one time."""
    times = np.r_[np.quantile(second.rt[:20_000], np.arange(0.005, 1, 0.01)), np.inf]

    def cdf(trials: Sample, response: int) -> np.ndarray:
        own = np.sort(trials.rt[trials.response == response])
        return own.searchsorted(times) / trials.rt.size

    each = range(max(first.response.max(), second.response.max()) + 1)
    return max(np.abs(cdf(first, r) - cdf(second, r)).max() for r in each)


@cache
def _finer(name: str) -> Simulator:
    decide, fineness = import_module(f"choicefit.simulators.{name}").decide_finely, FINENESS[name]
    return Simulator(inline(lambda state, p: decide(state, p, fineness)), cache=False)


def finely(cell: Distribution, n: int, seed: int) -> Sample:
    """Trials by the package's own method, at a much finer step."""
    simulator, rows = _finer(cell.family.name), np.zeros(n, np.int64)
    return Sample(*simulator.trials(cell.values[None], rows, cell.family.responses, key_from(seed)))


def from_priors(name: str, rng: np.random.Generator) -> Iterator[Distribution]:
    """Cells from the default priors, whose decisions take 0.1 to 1.5 s on average."""
    while True:
        family = FAMILIES[name].sized(int(rng.choice(RESPONSES[name])))
        drawn = {p.name: p.prior.rvs(p.size(family.responses), rng) for p in family.parameters}
        for p in family.parameters:
            if p.name in Observation._fields or p.fixed is not None:
                drawn[p.name][:] = p.fixed or 0
            elif p.order:
                drawn[p.name].sort()
            elif p.elements and not p.crossed:
                drawn[p.name][:] = drawn[p.name][0]
        values = family.named(family.clip(np.concatenate(list(drawn.values()))))
        cell = Distribution(family, **{name: x.squeeze() for name, x in values.items()})
        if 0.1 < cell.sample(100, rng).rt.mean() < 1.5:
            yield cell


def peer(model: str, theta: list[float], n: int) -> Sample:
    from ssms.basic_simulators.simulator import simulator

    made = simulator(theta, model, n, random_state=1)
    return Sample(made["choices"].ravel().clip(0).astype(int), made["rts"].ravel())


def rows(folder: Path | None) -> Iterator[Row]:
    ours = seconds(partial(RTCON2.sample, TRIALS, 1), 3)
    theirs = seconds(partial(finely, RTCON2, TRIALS, 1), 1)
    yield Row(f"simulate RTCON2, {TRIALS:,} trials", ours, "single steps", theirs)
    for name, (cell, model, theta) in TIMED.items():
        row = Row(
            f"simulate {name}, {TRIALS:,} trials", seconds(partial(cell.sample, TRIALS, 1), 3)
        )
        if not find_spec("ssms"):
            yield row
            continue
        # Its default step has the larger error, so the ratio at equal error would be higher.
        reference, made = finely(cell, TRIALS, 2), [peer(model, theta, 10)]
        theirs = once(lambda: made.append(peer(model, theta, PEER_TRIALS)))  # noqa: B023
        errors = [distance(x, reference) for x in (cell.sample(PEER_TRIALS, 1), made[-1])]
        about = "ssm-simulators (error {1:.3f}, and ours {0:.3f})".format(*errors)
        yield row._replace(baseline=about, theirs=theirs * TRIALS / PEER_TRIALS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FINENESS)}; default: all")
    parser.add_argument("--cells", type=int, default=30)
    parser.add_argument("--trials", type=int, default=400_000)
    parser.add_argument("--euler", action="store_true")
    given = parser.parse_args()
    reference, n = euler.sample if given.euler else finely, given.trials
    for name in given.families or FINENESS:
        found = []
        for cell in islice(from_priors(name, np.random.default_rng(0)), given.cells):
            ours, cost = cell.sample(n, 1), once(partial(cell.sample, n // 10, 2)) / (n // 10)
            error, noise = (distance(ours, x) for x in (reference(cell, n, 3), cell.sample(n, 4)))
            found.append((error, noise, 1e6 * cost))
            if error > 0.8 * BAR:
                print(f"  {error:.4f} at {cell.values.round(2).tolist()}", flush=True)
        for label, column in zip(
            ("error", "error of a repeat", "µs a trial"), np.transpose(found), strict=True
        ):
            print(
                f"{name}, {label}: median {np.median(column):.4f}, largest {column.max():.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
