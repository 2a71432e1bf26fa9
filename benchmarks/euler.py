"""RTCON2, the LCA and Lévy flights as their definitions read, sharing no code with the package.

They are slow, and serve to check the fast simulators.
"""

import math

import numba
import numpy as np
from scipy import special

from choicefit.families.cell import Cell, Sample


@numba.njit
def _lca(rng, n, v, threshold, leak, inhibition, dt):
    # A path that is looked at only once a step acts as if both its limits were this much farther
    # out (Broadie, Glasserman & Kou 1997), so they are moved in.
    inset = 0.5826 * math.sqrt(dt)
    response, rt, x = np.full(n, -1), np.zeros(n), np.empty(v.size)
    for trial in range(n):
        x[:] = inset
        while response[trial] < 0:
            total, farthest = x.sum(), 0.0
            rt[trial] += dt
            for i in range(v.size):
                drift = v[i] - leak * x[i] - inhibition * (total - x[i])
                x[i] = max(x[i] + drift * dt + math.sqrt(dt) * rng.standard_normal(), inset)
                if x[i] - threshold[i] + inset > farthest:
                    response[trial], farthest = i, x[i] - threshold[i] + inset
    return response, rt


@numba.njit
def _levy(rng, n, v, a, z, alpha, longest):
    response, rt = np.empty(n, np.int64), np.zeros(n)
    for trial in range(n):
        x = z * a
        while 0 < x < a:
            # Steps shrink near a boundary, to miss few crossings.
            dt = min((0.25 * min(x, a - x) + 0.001 * a) ** alpha, longest)
            # Chambers, Mallows & Stuck (1976)
            angle, w = math.pi * (rng.random() - 0.5), rng.standard_exponential()
            stable = math.sin(alpha * angle) / math.cos(angle) ** (1 / alpha)
            stable *= (math.cos((1 - alpha) * angle) / w) ** ((1 - alpha) / alpha)
            x += v * dt + dt ** (1 / alpha) * stable / math.sqrt(2)
            rt[trial] += dt
        response[trial], rt[trial] = x >= a, rt[trial] - dt * rng.random()
    return response, rt


@numba.njit
def _rtcon2(rng, gains, thresholds, sigma):
    n, count = gains.shape
    response, rt, x = np.full(n, -1), np.zeros(n), np.empty(count)
    for trial in range(n):
        x[:], rt[trial] = 0.0, 0.001 * (rng.random() - 0.5)
        while response[trial] < 0:
            picked, farthest = int(count * rng.random()), 0.0
            gain = gains[trial, picked] + sigma * rng.standard_normal()
            rt[trial] += 0.001
            for i in range(count):
                x[i] += gain if i == picked else -gain / (count - 1)
                if x[i] - thresholds[trial, i] > farthest:
                    response[trial], farthest = i, x[i] - thresholds[trial, i]
    return response, rt


def sample(cell: Cell, n: int, seed: int, dt: float = 0.0005) -> Sample:
    """Decisions in steps of at most ``dt`` seconds. RTCON2 has its own step."""
    rng, p = np.random.default_rng(seed), cell.family.named(cell.values)
    if cell.family.name == "lca":
        return Sample(*_lca(rng, n, p["v"], p["B"], *p["leak"], *p["inhibition"], dt))
    if cell.family.name == "levy":
        return Sample(*_levy(rng, n, *p["v"], *p["a"], *p["z"], *p["alpha"], dt))
    match = rng.normal(p["mu"], p["sd"], (n, 1))
    drifts = np.diff(special.ndtr(p["c"] - match), prepend=0, append=1)
    thresholds = p["d"] + p["d_range"] * rng.uniform(-0.5, 0.5, drifts.shape)
    return Sample(*_rtcon2(rng, p["scale"] * drifts, thresholds, *p["sigma"]))
