"""A population of independent, truncated normals: its density, and the update of its parameters."""

import math

import numpy as np

from choicefit.compiled import Array, inline, kernel
from choicefit.inference.hierarchy.routines import log_prior
from choicefit.model.pooling import GroupModel

# Random-walk steps for each parameter in an update. Four leave little memory of the start.
_STEPS = 4


@inline
def _log_mass(mean: float, sd: float, low: float, high: float) -> float:
    """The log of a normal's mass between two bounds, plus a constant."""
    if low == -math.inf and high == math.inf:
        return 0.0
    a, b = (low - mean) / (sd * math.sqrt(2)), (high - mean) / (sd * math.sqrt(2))
    a, b = (a, b) if a + b > 0 else (-b, -a)
    mass = math.erfc(a) - math.erfc(b)
    return math.log(mass) if mass > 0 else math.inf


@kernel
def log_densities(positions: Array, means: Array, sds: Array, bounds: Array) -> Array:
    """The population's density at each coordinate of each position, up to a constant."""
    result = np.empty(positions.shape)
    for draw, j in np.ndindex(sds.shape):
        sd, (low, high), before, scale = sds[draw, j], bounds[:, j], math.nan, 0.0
        for i in range(positions.shape[1]):
            x, mean = positions[draw, i, j], means[draw, i, j]
            if i == 0 or (mean != before and (low > -math.inf or high < math.inf)):
                before, scale = mean, math.log(sd) + _log_mass(mean, sd, low, high)
            inside = sd > 0 and low < x < high
            result[draw, i, j] = -0.5 * ((x - mean) / sd) ** 2 - scale if inside else -math.inf
    return result


@inline
def _of_coordinate(
    x: Array, means: Array, shifts: Array, by: float, sd: float, ends: Array
) -> float:
    """The log density of everyone's ``x``, with their means moved ``by`` times their shifts."""
    squares, masses, before, mass = 0.0, 0.0, math.nan, 0.0
    for i in range(x.size):
        mean = means[i] + by * shifts[i]
        if mean != before:
            before, mass = mean, _log_mass(mean, sd, ends[0], ends[1])
        squares, masses = squares + (x[i] - mean) ** 2, masses + mass
    return -0.5 * squares / (sd * sd) - x.size * math.log(sd) - masses


@kernel
def _update(
    model: GroupModel, group: Array, positions: Array, means: Array, noise: Array, bars: Array
) -> None:
    tables, loadings, directions, bounds = model[:4]
    first, people = loadings.shape
    for chain in range(len(group)):
        own, x, expected = group[chain], positions[chain].T.copy(), means[chain].T.copy()
        sds = own[first:]
        for k in range(first):
            shifts, moved = loadings[k], np.flatnonzero(directions[k])
            width = 2.4 / math.sqrt((shifts**2).sum() * ((directions[k] / sds) ** 2).sum())
            total, height = 0.0, -math.inf
            for step in range(-1, _STEPS):
                by = total + width * noise[chain, k, step] if step >= 0 else 0.0
                new = log_prior(tables[k], own[k] + by)
                for j in moved:
                    far = by * directions[k, j]
                    new += _of_coordinate(x[j], expected[j], shifts, far, sds[j], bounds[:, j])
                if new > height - bars[chain, k, step]:
                    total, height = by, new
            own[k] += total
            for j in moved:
                expected[j] += total * directions[k, j] * shifts
        for m in range(sds.size):
            k, height = first + m, -math.inf
            for step in range(-1, _STEPS):
                sd = sds[m] * math.exp(
                    1.7 * noise[chain, k, step] / math.sqrt(people) * (step >= 0)
                )
                new = log_prior(tables[k], sd) + math.log(sd)
                new += _of_coordinate(x[m], expected[m], x[m], 0.0, sd, bounds[:, m])
                if new > height - bars[chain, k, step]:
                    sds[m], height = sd, new


def update(model: GroupModel, group: Array, positions: Array, rng: np.random.Generator) -> None:
    """Move each chain's ``group`` parameters in place, by Metropolis steps on one at a time."""
    shape = (*group.shape, _STEPS)
    noise, bars = rng.standard_normal(shape), rng.standard_exponential(shape)
    _update(model, group, positions, model.means(group), noise, bars)
