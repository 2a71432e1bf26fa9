"""Each cell's likelihood as a network sees it: q(φ | trials) divided by the training prior."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Cells
from choicefit.likelihoods.vector_math import exp, log
from choicefit.networks import features
from choicefit.simulators.trials import NO_RESPONSE

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# Dividing by the training prior magnifies whatever lies far out in it, once for every cell. So a
# component wider than this (as a precision, in units of that prior) is narrowed, or dropped if it
# is also this light, and the division stops growing at this many SDs.
_LEAST_PRECISION, _LIGHT, _REACH = 0.6, 0.05, 4.0
_LANES = 128


@kernel
def _log_mixtures(
    u: Array, cell: Array, constants: Array, factors: Array, shifts: Array, prior: Array
) -> Array:
    """log Σ_k exp(constant - |U u - shift|² / 2) - log prior, summed over each cell's pieces."""
    slots, cells, draws = u.shape
    components = constants.shape[1]
    out = np.zeros((cells, draws))
    x, terms = np.zeros((slots, _LANES)), np.empty((components, _LANES))
    white, peak, total = np.empty(_LANES), np.empty(_LANES), np.empty(_LANES)
    for piece in range(cell.size):
        for first in range(0, draws, _LANES):
            n = min(_LANES, draws - first)
            for j in range(slots):
                for i in range(n):
                    x[j, i] = (u[j, cell[piece], first + i] - prior[0, j]) * (1 / prior[1, j])
            peak[:], total[:] = -math.inf, 0.0
            for k in range(components):
                terms[k, :n] = constants[piece, k]
                for row in range(slots):
                    white[:n] = -shifts[piece, k, row]
                    for j in range(row, slots):
                        entry = factors[piece, k, row, j]
                        for i in range(n):
                            white[i] += entry * x[j, i]
                    for i in range(n):
                        terms[k, i] -= 0.5 * white[i] * white[i]
                for i in range(n):
                    peak[i] = max(peak[i], terms[k, i])
            for k in range(components):
                for i in range(n):
                    total[i] += exp(terms[k, i] - peak[i])
            for i in range(n):
                total[i] = peak[i] + log(total[i])
            for j in range(slots):
                for i in range(n):
                    total[i] += 0.5 * min(x[j, i] * x[j, i], _REACH**2)
            for i in range(n):
                out[cell[piece], first + i] += total[i]
    return out


@dataclass(frozen=True)
class NeuralLikelihood:
    """Log-likelihoods, each up to a constant, of the cells that the network covers.

    The mixtures are in units of the training prior, and an oversized cell has several.
    """

    covered: Array
    """For each cell, whether it is covered."""
    cell: Array
    constants: Array
    factors: Array
    shifts: Array
    prior: Array
    """The training prior's means and SDs."""

    def __call__(self, coordinates: Array) -> Array:
        """(cells, draws) for coordinates (slots, cells, draws); zero for other cells."""
        return _log_mixtures(
            coordinates, self.cell, self.constants, self.factors, self.shifts, self.prior
        )


def _pieces(cells: Cells, cell: int, largest: int, rng: np.random.Generator) -> list[Array]:
    """A cell's (response, rt) rows, split at random into pieces of at most ``largest`` trials."""
    edges, censored = cells.edges[cell], cells.censored[cell]
    response = np.repeat([*range(edges.size - 1), NO_RESPONSE], [*np.diff(edges), censored])
    trials = np.stack([response, np.r_[cells.rt[edges[0] : edges[-1]], np.full(censored, np.inf)]])
    if response.size <= largest:
        return [trials]
    return np.array_split(rng.permutation(trials, axis=1), -(-response.size // largest), axis=1)


def neural_likelihood(
    trained: "Trained", family: Family, cells: Cells, rng: np.random.Generator
) -> NeuralLikelihood | None:
    """Run the network on every cell with enough responses. None if fewer than half have."""
    pieces = {}
    for cell in np.flatnonzero(cells.answered >= features.FEWEST_RESPONSES).tolist():
        parts = _pieces(cells, cell, trained.card["trials"][1], rng)
        if all(np.isfinite(rt).sum() >= features.FEWEST_RESPONSES for _, rt in parts):
            pieces[cell] = parts
    covered = np.isin(np.arange(len(cells.edges)), list(pieces))
    if covered.mean() < 0.5:
        return None
    window = np.array([cells.window])
    described = [
        features.describe(family, response[None].astype(np.int64), rt[None].copy(), window)
        for parts in pieces.values()
        for response, rt in parts
    ]
    inputs, gain, offset, order = (np.concatenate(part) for part in zip(*described, strict=True))
    log_weights, means, factors = trained.network.mixture_of(inputs)

    priors = [trained.card["prior"][family.slots[slot].name] for slot, _ in family.axes]
    prior = np.array([[axis["mean"], axis["sd"]] for axis in priors]).T
    means = ((means - offset[:, None]) / gain[:, None] - prior[0]) / prior[1]
    factors = factors * (gain * prior[1])[:, None, None]
    # Swapping the responses twice changes nothing, so the order is its own inverse.
    means = np.take_along_axis(means, order[:, None], axis=-1)
    factors = np.take_along_axis(factors, order[:, None, None], axis=-1)
    precision = factors.mT @ factors
    if not np.isfinite(precision).all():
        return None
    strengths, axes = np.linalg.eigh(precision)
    heights = log_weights + 0.5 * np.log(np.maximum(strengths, 1e-30)).sum(-1)
    heights[(strengths[..., 0] < _LEAST_PRECISION) & (log_weights < math.log(_LIGHT))] = -1e30
    strengths = np.maximum(strengths, _LEAST_PRECISION)
    factors = np.linalg.qr(np.sqrt(strengths)[..., None] * axes.mT).R
    return NeuralLikelihood(
        covered,
        np.repeat(list(pieces), [len(parts) for parts in pieces.values()]),
        np.ascontiguousarray(heights),
        np.ascontiguousarray(factors),
        (factors @ means[..., None])[..., 0].copy(),
        prior.copy(),
    )
