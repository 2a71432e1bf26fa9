"""RTCON's simulator and likelihood, beside a plain numba loop, and its fits of real people.

Usage, for the fits alone: python benchmarks/rtcon.py FOLDER [--steps N]

With --steps, DE-MCMC runs on from each fit's draws, and shows whether it drifts away from them.
"""

# ruff: noqa: NPY002
import argparse
import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.data.options import Options
from choicefit.inference.person import posterior_of
from choicefit.inference.posterior import Posterior
from choicefit.model.trials import prepare
from choicefit.samplers import mcmc, optimise
from choicefit.samplers.weights import largest_shift

import studies
from clock import Row, seconds

TRIALS, DRAWS, PEOPLE = 20_000, 40, 91
# The places, among the sorted identifiers, of people on whom the sampler was not tuned.
HELD_OUT = [10, 20, 30, 40]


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


def plain(cell: cf.RTCON, n: int) -> None:
    values = {
        name: np.array(x, float)[()] for name, x in cell.parameters.items() if name != "lapse"
    }
    plain_loop(n, **values)


def posteriors(study: studies.Study, people: int) -> list[Posterior]:
    trials = prepare(study.model, study.data, Options(participant="id", **study.options))
    return [posterior_of(study.model, trials, person) for person in trials.people[:people]]


def cost(posterior: Posterior, values: np.ndarray) -> float:
    """Seconds for one evaluation. Each has its own thresholds, so none reuses another's tables."""
    batch = values * np.linspace(1, 1.001, DRAWS)
    return seconds(partial(posterior.likelihood, batch)) / DRAWS


def rows(folder: Path | None) -> Iterator[Row]:
    cells, name = studies.EXPERIMENT_1.values(), "plain numba loop"
    for n in (50, TRIALS):
        loop = seconds(lambda n=n: [plain(cell, n) for cell in cells], 3)
        ours = seconds(lambda n=n: [cell.sample(n, 1) for cell in cells])
        yield Row(f"simulate RTCON, {4 * n:,} trials", ours, name, loop)
    (paper,) = posteriors(studies.ratcliff_starns(1), 1)
    base = cost(paper, np.array([cell.values for cell in cells]).T[..., None])
    yield Row("RTCON's likelihood, 3,600 trials", base, f"{name}, 80,000 trials", loop)
    costs = []
    for person in posteriors(studies.schwartz(folder), PEOPLE) if folder else []:
        peak = optimise.least_squares(person.quantile_residuals, np.zeros(person.dimension), 1e-3)[
            0
        ]
        costs.append(cost(person, person.family.clip(person.design.values(peak.point[None]))))
    for which, figure in (("median", np.median), ("slowest", max)) if costs else ():
        yield Row(f"RTCON's likelihood, {which} of {PEOPLE} real people", figure(costs))


def fits(folder: Path, steps: int) -> Iterator[dict[str, object]]:
    """Each person's default fit. The first is made twice, so that no compilation is timed."""
    people = [
        study._replace(data=study.data[study.data["id"] == who])
        for study in (studies.schwartz(folder), studies.kantner(folder))
        for who in np.unique(study.data["id"])[HELD_OUT]
    ]
    for turn, study in enumerate(people[:1] + people):
        start, options = time.process_time(), {"participant": "id", **study.options}
        (fit,) = cf.fit(study.model, study.data, seed=0, quiet=True, jobs=1, **options).people
        if not turn:
            continue
        row = {"person": fit.participant, "trials": fit.trials, "ok": fit.ok, "ess": fit.ess}
        row["seconds"] = time.process_time() - start
        if steps:
            (posterior,), rng = posteriors(study, 1), np.random.default_rng(0)
            coefficients = posterior.design.outputs.coefficients(fit.labels, fit.values)
            scores = posterior.design.scoring.scores(coefficients)
            starts = scores[: mcmc.chain_count(posterior.dimension)]
            run = mcmc.sample(posterior.density(), starts, len(scores), rng, steps)
            points = np.concatenate(run.history)
            ratios = scores.std(axis=0) / points.std(axis=0)
            row |= {"shift": largest_shift(scores.mean(axis=0), points), "demcmc_ess": run.ess}
            row |= {"narrowest": ratios.min(), "widest": ratios.max()}
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="that of the real data sets")
    parser.add_argument("--steps", type=int, default=0, help="of DE-MCMC, after its burn-in")
    print(pd.DataFrame(fits(**vars(parser.parse_args()))).round(2).to_string(index=False))
