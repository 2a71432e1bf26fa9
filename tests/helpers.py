import ast
import re
from functools import partial

import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.data.options import Options
from choicefit.families import FAMILIES
from choicefit.inference.person import posterior_of
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.trials import prepare

TYPICAL = {"v": 1.5, "a": 1.3, "z": 0.5, "t0": 0.35, "sv": 0.8, "st": 0.12, "lapse": 0.02}

EXPERIMENT_1 = {"t0": 0.543, "st": 0.248, "sigma": 0.186, "k": 0.29, "scale": 0.1, "d_range": 1.13}
EXPERIMENT_1 |= {"c": [-1.01, -0.19, 0.44, 1.41, 2.30], "d": [2.44, 2.32, 2.35, 2.77, 2.25, 2.34]}
"""RTCON's values in Ratcliff and Starns (2009), Tables 1 and 2."""


def simulate(cells, n, seed=0, **shared):
    """Trials for a list of (factor levels, parameters that differ from ``TYPICAL``)."""
    rng, frames = np.random.default_rng(seed), []
    for levels, own in cells:
        sample = cf.DDM(**{**TYPICAL, **shared, **own}).sample(n, rng)
        frames.append(pd.DataFrame({**levels, "response": sample.response, "rt": sample.rt}))
    return pd.concat(frames, ignore_index=True)


def two_stimuli(n=150, seed=0, **shared):
    cells = [({"stimulus": "new"}, {"v": -1.5}), ({"stimulus": "old"}, {"v": 1.2})]
    return simulate(cells, n, seed, **shared)


def posterior(model, data, **options):
    trials = prepare(model, data, Options(**options))
    return posterior_of(model, trials, trials.people[0])


def estimates(fit):
    """The summary, indexed by the names of the draws' columns."""
    table = fit.summary()
    names = [f"{p}[{c}]" if c else p for p, c in zip(table.parameter, table.condition, strict=True)]
    return table.set_axis(names)


def random_ddm(seed):
    rng = np.random.default_rng(seed)
    z, t0 = rng.uniform(0.05, 0.95), rng.uniform(0.1, 0.6)
    sv, sz, st, lapse = rng.random(4) * (rng.random(4) < 0.6) * [3, 2 * min(z, 1 - z), 2 * t0, 0.3]
    return cf.DDM(
        rng.normal(0, 4) * (seed % 7 > 0), 0.3 * 20 ** rng.random(), z, t0, sv, sz, st, lapse
    )


def random_accumulators(kind, seed):
    rng, count = np.random.default_rng(seed), 2 + seed % 2
    sv = rng.uniform(0.1, 2, count) * (kind is cf.LBA or seed % 3 > 0)
    v = rng.normal(2, 2.5, count)
    start_range, st, lapse = rng.random(3) * (rng.random(3) < 0.6) * [2, 0.6, 0.3]
    gap = rng.uniform(0.03, 2, count)
    return kind(np.where(sv > 0, v, abs(v)), start_range, gap, 0.3, sv, st, lapse)


def random_rtcon(seed):
    """From practised people to slow ones, on 2 to 10 ratings."""
    rng, count = np.random.default_rng(seed), 2 + seed % 9
    d = 2 * 8 ** rng.random() * rng.lognormal(0, 0.15, count)
    d_range, st, lapse = rng.random(3) * (rng.random(3) < 0.7) * [1.5 * d.min(), 0.6, 0.3]
    c, sigma = np.sort(rng.normal(0.5, 1.2, count - 1)), rng.uniform(0.15, 0.35)
    k = rng.uniform(0.05, 0.7) / d.mean()
    return cf.RTCON(
        rng.normal(), rng.uniform(0.2, 1.5), c, d, d_range, sigma, k, 0.1, 0.4, st, lapse
    )


def random_rtcon2(seed):
    rng, count = np.random.default_rng(seed), 2 + seed % 9
    c, d = np.sort(rng.normal(0.5, 1.2, count - 1)), rng.uniform(1, 3, count)
    race = rng.uniform([0, 0.07, 0.03], [2, 0.15, 0.15])
    return cf.RTCON2(rng.normal(), rng.uniform(0.2, 1.5), c, d, *race, 0.4, 0.1, 0.02)


def random_lca(seed):
    rng, count = np.random.default_rng(seed), 2 + seed % 3
    thresholds, (leak, inhibition) = rng.uniform(0.6, 1.5, count), rng.uniform(0, 6, 2)
    v = leak * thresholds + rng.uniform(0, 4, count)
    return cf.LCA(v, thresholds, leak, inhibition, 0.3, 0.1, 0.02)


def random_levy(seed):
    rng = np.random.default_rng(seed)
    return cf.Levy(*rng.uniform([-4, 0.5, 0.2, 1], [4, 3, 0.8, 2]), 0.3, 0.1, 0.02)


def random_diffusion(kind, seed):
    """About half lack each optional part. A leak with ``sv`` is slow, and tested apart."""
    rng = np.random.default_rng(seed)
    sv, st, lapse, leak = rng.random(4) * (rng.random(4) < 0.5) * [2, 0.6, 0.3, 1 + seed % 2 * -4]
    usual = {"v": rng.normal(2, 2), "z": rng.uniform(0.1, 0.9), "t0": 0.3, "st": st, "lapse": lapse}
    a, collapse, shape, speed, size, start = rng.uniform([1, 0, 0.7, 0, 0, 1], [4, 2, 2, 1, 1, 6])
    conflict = {"a": a / 2, "congruency": seed % 3 - 1}
    pulse = {"amplitude": 0.3 * size, "tau": 0.02 * 10**speed, "shape": 1.1 + shape}
    own = {
        cf.GDDM: {
            "a": a,
            "collapse": collapse,
            "shape": shape,
            "leak": leak,
            "sv": sv * (not leak),
        },
        cf.Angle: {"a": a, "collapse": collapse, "sv": sv},
        cf.DMC: conflict | pulse | {"start_shape": start if seed % 2 else None},
        cf.SSP: conflict | {"width": 0.5 + 2.5 * size, "shrink": 3 * 10**speed},
    }
    return kind(**usual, **own[kind])


def random_ratings(kind, seed):
    rng = np.random.default_rng(seed)
    cuts, (first, second) = np.sort(rng.random(1 + seed % 9)), rng.random(2)
    if kind is cf.TwoHighThreshold:
        return kind(first, cuts[::-1], seed % 2, second)
    own = {cf.DualProcess: {"R": first}, cf.MixtureSDT: {"attention": first, "residual": second}}
    evidence = {"mu": rng.normal(0, 2), "sd": rng.lognormal(0, 0.5), "sc": seed % 3 * rng.random()}
    return kind(c=6 * cuts - 3, **evidence, **own.get(kind, {}))


DIFFUSIONS = {"gddm": cf.GDDM, "angle": cf.Angle, "dmc": cf.DMC, "ssp": cf.SSP}
"""The families that share the Fokker-Planck solver."""

RANDOM = {
    "ddm": random_ddm,
    **{name: partial(random_diffusion, kind) for name, kind in DIFFUSIONS.items()},
    "lba": partial(random_accumulators, cf.LBA),
    "race": partial(random_accumulators, cf.Race),
    "rtcon": random_rtcon,
    "rtcon2": random_rtcon2,
    "lca": random_lca,
    "levy": random_levy,
    "sdt": partial(random_ratings, cf.SDT),
    "dpsd": partial(random_ratings, cf.DualProcess),
    "mixture-sdt": partial(random_ratings, cf.MixtureSDT),
    "2ht": partial(random_ratings, cf.TwoHighThreshold),
}
"""For each family, a function from a seed to a distribution anywhere in its range."""

EXACT = [name for name, family in FAMILIES.items() if family.likelihood]
SIMULATED = [name for name in FAMILIES if name not in EXACT]
TIMED = [name for name in EXACT if FAMILIES[name].timed]
"""The families with RTs and a likelihood."""


def rated(cells, n=400, seed=0):
    """Trials for a list of (factor levels, distribution), with ratings from 1."""
    rng = np.random.default_rng(seed)
    frames = [pd.DataFrame({**at, "response": d.sample(n, rng).response + 1}) for at, d in cells]
    return pd.concat(frames, ignore_index=True)


def timed(cells, n, seed=0):
    """Trials for a list of (factor levels, distribution)."""
    rng = np.random.default_rng(seed)
    frames = [pd.DataFrame({**at, **vars(d.sample(n, rng))}) for at, d in cells]
    return pd.concat(frames, ignore_index=True)


def sampling_loglik(model, response, rt, window=None):
    cell, window = np.zeros(rt.size, int), window or Window()
    cells = Cells.from_trials(cell, response, rt, model.family.responses, window)
    return model.family.likelihood.of_cells(model.values[:, None, None], cells).item()


def total_cdf(distribution, rt):
    return distribution.cdf(np.arange(distribution.family.responses), rt).sum()


def fit_of_counts(data, folder):
    """The command that fits SDT to counts of hits and false alarms, and its output folder."""
    data.to_csv(folder / "counts.csv", index=False)
    words = ["fit", str(folder / "counts.csv"), "--family", "sdt", "--participant", "id"]
    words += ["--count", "new=cr,fa", "--count", "old=miss,hit", "--out", str(folder / "out")]
    return words, folder / "out"


def read_trials(model, data, **options):
    return prepare(model, data, Options(**options))


def advised(error, which=0):
    """One of the arguments that an error's message advises, as a user would type it."""
    values = r"""\[[^\]]*\]|\([^)]*\)|"[^"]*"|'[^']*'|-?[\d.]*\d|False"""
    name, value = re.findall(rf"\b(\w+)=((?!\[\.\.\.\]){values})", str(error))[which]
    return {name: ast.literal_eval(value)}
