"""Simulators and likelihoods, beside any of the ``peers`` extra that is installed, and scipy."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from scipy import special, stats

import choicefit as cf
from choicefit.families.cell import Cell
from choicefit.likelihoods.likelihood import Cells, Window

from clock import Row, seconds

FULL = {"v": 1.5, "a": 1.3, "z": 0.5, "t0": 0.4, "sv": 1.0, "sz": 0.2, "st": 0.15}
VARIANTS = {"sv": FULL | {"sz": 0, "st": 0}, "sv, st": FULL | {"sz": 0}, "sv, sz, st": FULL}
SIZES = (200, 100_000)
BATCH = 32
"""Parameter sets in one call of the sampling likelihood: about half of DE-MCMC's chains."""

LBA, RACE = cf.LBA([1, 3], 0.5, 0.8, 0.3), cf.Race([1, 3], 0, 0.8, 0.3)
SIMULATED = {
    "the full DDM": (cf.DDM(**FULL), "full_ddm", [1.5, 0.65, 0.5, 0.4, 0.13, 1.0, 0.075]),
    "the LBA": (LBA, "lba2", [0.5, 1.3, 1.0, 3.0]),
    "a race of 3": (
        cf.Race([1, 2, 2.5], 0.5, 0.8, 0.3),
        "racing_diffusion_3",
        [1, 2, 2.5, 0.5, 1.3, 0.3],
    ),
}
CRITERIA = [-0.8, -0.2, 0.4, 1.0, 1.7]
RATINGS = {
    "SDT": cf.SDT(1.2, 1.25, CRITERIA),
    "dual-process": cf.DualProcess(mu=0.8, R=0.3, c=CRITERIA),
    "mixture": cf.MixtureSDT(mu=1.8, attention=0.7, c=CRITERIA),
    "2HT": cf.TwoHighThreshold(0.5, [0.9, 0.7, 0.5, 0.3, 0.1], 1, 0.3),
}


def sampling(cell: Cell, n: int) -> float:
    """Seconds for the log-likelihood of one cell of ``n`` trials, as the samplers ask for it."""
    trials, family = vars(cell.sample(n, seed=1)), cell.family
    rt = trials.get("rt", np.zeros(n))
    data = Cells.from_trials(np.zeros(n, int), trials["response"], rt, family.responses, Window())
    values = np.tile(cell.values[:, None, None], BATCH)
    return seconds(partial(family.exact.of_cells, values, data), 20) / BATCH


def simulators() -> Iterator[Row]:
    for (name, (cell, model, theta)), n in product(SIMULATED.items(), SIZES):
        row = Row(f"simulate {name}, {n:,} trials", seconds(partial(cell.sample, n, 1)))
        if find_spec("ssms"):
            from ssms.basic_simulators.simulator import simulator

            theirs = seconds(partial(simulator, theta, model, n, random_state=1), 1)
            row = row._replace(baseline="ssm-simulators", theirs=theirs)
        yield row
    for (name, cell), n in product(RATINGS.items(), SIZES):
        chosen = seconds(
            lambda c=cell, n=n: np.random.default_rng(1).choice(6, n, p=c.probabilities())
        )
        ours = seconds(partial(cell.sample, n, 1))
        yield Row(f"simulate {name}, {n:,} trials", ours, "numpy's choice", chosen)


def plain_lba(response: np.ndarray, rt: np.ndarray) -> np.ndarray:
    v, start, threshold, t = np.array([[1.0], [3.0]]), 0.5, 1.3, rt - 0.3
    low, high = (threshold - start) / t - v, threshold / t - v
    (p_low, p_high), (d_low, d_high) = special.ndtr([low, high]), stats.norm.pdf([low, high])
    density = (v * (p_high - p_low) + d_low - d_high) / (start * special.ndtr(v))
    ended = (1 + t * (low * p_low - high * p_high + d_low - d_high) / start) / special.ndtr(v)
    return np.log(np.choose(response, density * (1 - ended[::-1])))


def plain_race(response: np.ndarray, rt: np.ndarray) -> np.ndarray:
    shapes, t = 1 / (0.8 * np.array([1.0, 3.0])), rt - 0.3
    winner = stats.invgauss.logpdf(t, shapes[response], scale=0.64)
    return winner + stats.invgauss.logsf(t, shapes[1 - response], scale=0.64)


def peer_density(p: dict[str, float]) -> Callable[..., np.ndarray] | None:
    if not find_spec("hddm_wfpt"):
        return None
    from hddm_wfpt import wfpt

    values = [p[name] for name in ("v", "sv", "a", "z", "sz", "t0", "st")]
    return lambda response, rt: wfpt.pdf_array(rt * (2 * response - 1), *values, 1e-4, True)


def likelihoods() -> Iterator[Row]:
    cases = {
        f"the DDM with {x}": (cf.DDM(**p), "hddm-wfpt", peer_density(p))
        for x, p in VARIANTS.items()
    }
    cases |= {"the LBA": (LBA, "scipy", plain_lba), "the race": (RACE, "scipy", plain_race)}
    for (name, (cell, peer, density)), n in product(cases.items(), SIZES):
        trials, beside = vars(cell.sample(n, seed=1)).values(), ()
        if density:
            assert np.median(np.abs(density(*trials) - cell.logpdf(*trials))) < 0.01
            beside = peer, seconds(partial(density, *trials), 3)
        yield Row(
            f"logpdf of {name}, {n:,} trials", seconds(partial(cell.logpdf, *trials)), *beside
        )
        yield Row(f"likelihood of {name}, {n:,} trials", sampling(cell, n), *beside)
    for (name, cell), n in product(RATINGS.items(), SIZES):
        counts = np.bincount(cell.sample(n, seed=1).response, minlength=6)
        theirs = seconds(partial(stats.multinomial.logpmf, counts, n, cell.probabilities()))
        work = f"likelihood of {name}, {n:,} trials"
        yield Row(work, sampling(cell, n), "scipy's multinomial", theirs)


def rows(folder: Path | None) -> Iterator[Row]:
    yield from simulators()
    yield from likelihoods()
    accumulators = {"the LBA": cf.LBA, "the race": cf.Race}
    for (name, kind), more in product(accumulators.items(), ({}, {"st": 0.15}, {"sv": 1})):
        cell = kind([1, 3], 0.5, 0.8, 0.3, lapse=0.02, **more)
        yield Row(
            f"likelihood of {name} with {', '.join(['A', *more])}, 200 trials", sampling(cell, 200)
        )
