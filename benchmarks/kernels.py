"""Simulators and likelihoods on one core, beside ssm-simulators and hddm-wfpt.

Usage: python benchmarks/kernels.py   (needs the ``peers`` extra, on Python 3.12)
"""

from functools import partial

import numba
import numpy as np
import pandas as pd
from hddm_wfpt import wfpt
from ssms.basic_simulators.simulator import simulator

import choicefit as cf
from choicefit.families import get_family
from choicefit.families.distributions import Distribution
from choicefit.likelihoods.likelihood import Cells, Window

from clock import seconds

FULL = {"v": 1.5, "a": 1.3, "z": 0.5, "t0": 0.4, "sv": 1.0, "sz": 0.2, "st": 0.15, "lapse": 0.0}
SLOW = {**FULL, "v": 0.3, "a": 2.6, "z": 0.4}
BATCH = 32
"""Parameter sets in one call of the sampling likelihood: about half of DE-MCMC's chains."""

Row = tuple[str, float, float, float]


def simulation(name: str, p: dict[str, float], n: int) -> Row:
    theta = [p["v"], p["a"] / 2, p["z"], p["t0"], p["sz"] * p["a"] / 2, p["sv"], p["st"] / 2]
    ours = seconds(lambda: cf.DDM(**p).sample(n, seed=1))
    peer = seconds(lambda: simulator(theta, "full_ddm", n, random_state=1), 3)
    return f"simulate {name}, {n} trials", ours / n, peer / n, np.nan


def peer_loglik(p: dict[str, float], signed_rt: np.ndarray) -> np.ndarray:
    arguments = (p[name] for name in ("v", "sv", "a", "z", "sz", "t0", "st"))
    return wfpt.pdf_array(signed_rt, *arguments, 1e-4, True)


def density(name: str, p: dict[str, float], n: int) -> Row:
    ddm = cf.DDM(**p)
    trials = ddm.sample(n, seed=1)
    ours = seconds(partial(ddm.logpdf, trials.response, trials.rt))
    peer = seconds(partial(peer_loglik, p, trials.rt * (2 * trials.response - 1)), 3)
    return f"logpdf with {name}, {n} trials", ours / n, peer / n, np.nan


def sampling(name: str, p: dict[str, float], cells: int, n: int) -> Row:
    family, sets = get_family("ddm"), [{**p, "v": v} for v in np.linspace(-3, 3, cells)]
    samples = [cf.DDM(**q).sample(-(-n // cells), seed=i) for i, q in enumerate(sets)]
    response, rt = (np.concatenate([getattr(s, k) for s in samples]) for k in ("response", "rt"))
    cell = np.arange(cells).repeat(rt.size // cells)
    data = Cells.from_trials(cell, response, rt, 2, Window())
    values = np.array([[[q[slot.name]] * BATCH for q in sets] for slot in family.slots])
    signed = [s.rt * (2 * s.response - 1) for s in samples]
    ours = seconds(partial(family.likelihood.of_cells, values, data), 30) / BATCH
    peer = seconds(lambda: list(map(peer_loglik, sets, signed)))
    exact = sum(
        cf.DDM(**q).logpdf(s.response, s.rt).sum() for q, s in zip(sets, samples, strict=True)
    )
    error = abs(family.likelihood.of_cells(values, data)[:, 0].sum() - exact)
    title = f"sampling likelihood with {name}, {cells} cells, {n} trials"
    return title, ours / rt.size, peer / rt.size, error


def accumulators() -> list[Row]:
    """Simulation beside ssm-simulators, and the sampling likelihood beside our own DDM's."""
    n, rows = 100_000, []
    peers = {
        "LBA": (cf.LBA([1, 3], 0.5, 0.8, 0.3), "lba2", [0.5, 1.3, 1.0, 3.0]),
        "race of 3": (
            cf.Race([1, 2, 2.5], 0.5, 0.8, 0.3),
            "racing_diffusion_3",
            [1, 2, 2.5, 0.5, 1.3, 0.3],
        ),
    }
    for name, (ours, model, theta) in peers.items():
        peer = seconds(partial(simulator, theta, model, n // 10, random_state=1), 3) / (n // 10)
        rows.append((f"simulate {name}", seconds(partial(ours.sample, n, 1)) / n, peer, np.nan))
    ddm = partial(cf.DDM, 1.5, 1.3, 0.5, 0.4, sv=1, lapse=0.02)
    lba, race = (partial(kind, [1, 3], 0.5, 0.8, 0.3, lapse=0.02) for kind in (cf.LBA, cf.Race))
    pairs = {
        "default LBA, beside the default DDM": (lba(), ddm(st=0.15)),
        "default race, beside the default DDM": (race(), ddm(st=0.15)),
        "LBA, both without st": (lba(), ddm()),
        "race, both without st": (race(), ddm()),
        "LBA, both with st": (lba(st=0.15), ddm(st=0.15)),
        "race, both with st": (race(st=0.15), ddm(st=0.15)),
        "race with sv, beside the DDM with sz": (race(sv=1), ddm(sz=0.2)),
    }
    return rows + [(name, *map(one_cell, pair), np.nan) for name, pair in pairs.items()]


def one_cell(distribution: Distribution, n: int = 188) -> float:
    trials = distribution.sample(n, seed=1)
    data = Cells.from_trials(np.zeros(n, int), trials.response, trials.rt, 2, Window())
    values = np.tile(distribution.values[:, None, None], 8 * BATCH)
    return seconds(partial(distribution.family.likelihood.of_cells, values, data), 30) / (
        8 * BATCH * n
    )


def main() -> None:
    numba.set_num_threads(1)
    variants = {
        "sv": {**FULL, "sz": 0.0, "st": 0.0},
        "sv, st": {**FULL, "sz": 0.0},
        "sv, sz, st": FULL,
    }
    rows = [simulation("typical", FULL, n) for n in (200, 200_000)]
    rows += [simulation("slow", SLOW, 50_000)]
    rows += [sampling(name, p, 8, 1500) for name, p in variants.items()]
    rows += [sampling("sv, st", variants["sv, st"], *size) for size in ((2, 100), (12, 60_000))]
    rows += [density(name, p, n) for name, p in variants.items() for n in (200, 100_000)]
    rows += accumulators()
    table = pd.DataFrame(rows, columns=["work", "choicefit ns", "peer ns", "error of sum"])
    table[["choicefit ns", "peer ns"]] *= 1e9
    table.insert(3, "ratio", table["peer ns"] / table["choicefit ns"])
    print(
        table.to_string(
            index=False,
            float_format="{:.1f}".format,
            na_rep="",
            formatters={"error of sum": "{:.0e}".format},
        )
    )


if __name__ == "__main__":
    main()
