"""RTCON's simulator and likelihood on one core, beside a plain numba loop.

Usage: python benchmarks/rtcon.py [--data FOLDER]
"""

# ruff: noqa: NPY002
import argparse
import math
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.inference import optimise
from choicefit.inference.person import posterior_of
from choicefit.inference.posterior import Posterior
from choicefit.model.options import Options
from choicefit.model.trials import prepare

import studies
from clock import seconds

TRIALS, DRAWS, PEOPLE = 20_000, 40, 91


@numba.njit
def plain_loop(n, mu, sd, c, d, d_range, sigma, k, scale, t0, st):
    """The model as the paper describes it, with numba's own random numbers."""
    response, rt = np.empty(n, np.int64), np.empty(n)
    x, drift, threshold = np.empty((3, d.size))
    for trial in range(n):
        match, below = np.random.normal(mu, sd), 0.0
        for i in range(d.size):
            through = 0.5 * math.erfc((match - c[i]) / math.sqrt(2)) if i < c.size else 1.0
            x[i], drift[i], below = 0.0, through - below, through
            threshold[i] = d[i] + d_range * (np.random.random() - 0.5)
        steps = finished = 0
        while not finished:
            steps += 1
            for i in range(d.size):
                noise = sigma * math.sqrt(10) * np.random.normal()
                x[i] = max(0.0, x[i] + scale * (drift[i] - k * x[i]) * 10 + noise)
                if x[i] >= threshold[i]:
                    finished += 1
                    if np.random.random() * finished < 1:
                        response[trial] = i
        rt[trial] = 0.01 * steps + t0 + st * (np.random.random() - 0.5)
    return response, rt


def plain(cell: cf.RTCON) -> None:
    values = {
        name: np.array(x, float)[()] for name, x in cell.parameters.items() if name != "lapse"
    }
    plain_loop(TRIALS, **values)


def posteriors(study: studies.Study, people: int) -> list[Posterior]:
    trials = prepare(study.model, study.data, Options(participant="id", **study.options))
    return [posterior_of(study.model, trials, person) for person in trials.people[:people]]


def cost(posterior: Posterior, values: np.ndarray) -> float:
    """Seconds for one evaluation. Each has its own thresholds, so none reuses another's tables."""
    batch = values * np.linspace(1, 1.001, DRAWS)
    return seconds(partial(posterior.exact, batch)) / DRAWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    folder, cells = parser.parse_args().data, studies.EXPERIMENT_1.values()
    numba.set_num_threads(1)
    loop = seconds(lambda: [plain(cell) for cell in cells], 3)
    ours = seconds(lambda: [cell.sample(TRIALS, 1) for cell in cells])
    print(f"Simulating 80,000 trials: {1e3 * ours:.0f} ms, plain loop {1e3 * loop:.0f} ms")
    print(f"  ratio {loop / ours:.1f}")
    (paper,) = posteriors(studies.ratcliff_starns(1), 1)
    base = cost(paper, np.array([cell.values for cell in cells]).T[..., None])
    print(f"Likelihood of Experiment 1: {1e6 * base:.0f} µs, ratio {loop / base:.0f}")
    ratios = []
    for person in posteriors(studies.schwartz(folder), PEOPLE) if folder else []:
        peak = optimise.least_squares(person.guide, np.zeros(person.dimension), 1e-3)[0]
        ratios.append(
            cost(person, person.family.clip(person.design.values(peak.point[None]))) / base
        )
    print(
        "Real people at their estimates, over that:",
        pd.Series(ratios).describe().round(1),
        sep="\n",
    )


if __name__ == "__main__":
    main()
