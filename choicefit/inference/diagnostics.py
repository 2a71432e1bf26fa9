"""Checks of a fit that no exact likelihood can correct. Each returns why it fails, if it does."""

import numpy as np
from scipy import special, stats

from choicefit.compiled import Array
from choicefit.errors import listing
from choicefit.families.family import Family
from choicefit.inference.neural import Neural
from choicefit.inference.posterior import Posterior
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.true_values import draw_trials
from choicefit.networks.neural_likelihood import FARTHEST, NeuralLikelihood
from choicefit.networks.views import padded

Generator = np.random.Generator

NOTE = "neural likelihood, uncorrected"
DESIGN_NOTE = "uncorrected: the family has no likelihood"

ALARM = 1e-3
"""The chance of each test's false alarm, for a whole person."""
REACH = 3.5
"""Beyond this many prior SDs, a network has had little training."""

# This share of a posterior may lie beyond a network's range: about one tail of an interval.
_BEYOND = 0.05
# An uncorrected network's errors grow with the trials, and it is measured on half of these.
_MOST_TRIALS = 10_000
# Bins between a cell's quantiles, and the trials simulated for each real one.
_LEVELS, _SIMULATED = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95]), 20
# A misfit of this G² a trial is like noise in the smaller cells of training, so it is let pass.
_USUAL_MISFIT = 0.04


def _distances(family: Family, scores: Array) -> Array:
    """How far a network's inputs (..., axes) are from the middle of their training.

    The non-decision time and lapses are no inputs of the network, so they may be anywhere.
    """
    flat = np.array([axis.flat_below for _, axis in family.axes])[: scores.shape[-1]]
    return np.where(flat, scores, np.abs(scores))


def _names(family: Family, axes: Array) -> list[str]:
    return [*dict.fromkeys(family.slots[family.axes[j][0]].name for j in np.flatnonzero(axes))]


def outside_range(network: NeuralLikelihood, values: Array) -> list[str]:
    """The parameters whose draws pass the end of the network's range, where it is flat."""
    beyond = (_distances(network.family, network.scores(values)) > FARTHEST).mean(axis=1)
    return _names(network.family, beyond.max(axis=0) > _BEYOND)


def misfit_p_values(family: Family, values: Array, cells: Cells, rng: Generator) -> Array:
    """The p-value of each cell's trials, against simulations from ``values`` (slots, cells, draws).

    Unlike ``goodness.Bins``, all responses share the same edges, so a rare one has few filled bins.
    """
    (low, high, deadline), (response, rt) = cells.windows.T, padded(cells)
    places = (_LEVELS * (cells.answered[:, None] - 1)).astype(int)
    quantiles = np.take_along_axis(np.sort(rt), places, axis=1)
    edges = np.column_stack([low, quantiles, np.minimum(high, deadline)])

    def counts(response: Array, rt: Array) -> Array:
        """(cells, bins): each response between each two edges, and then the misses."""
        between = sum(rt > edge[:, None] for edge in edges.T) - 1
        size = (edges.shape[1] - 1) * family.responses
        bins = np.minimum(between * family.responses + np.maximum(response, 0), size)
        bins += (size + 1) * np.arange(len(rt))[:, None]
        kept = (rt > low[:, None]) & (rt <= high[:, None]) | (rt == np.inf)
        return np.bincount(bins[kept], minlength=(size + 1) * len(rt)).reshape(len(rt), -1)

    each = -(-_SIMULATED * max(rt.shape[1], 100) // values.shape[2])
    simulated = draw_trials(family, values, np.arange(len(rt)).repeat(each), Window(), rng)
    by_cell = (x.reshape(len(x), len(rt), each).swapaxes(0, 1) for x in simulated)
    made, observed = counts(*(x.reshape(len(rt), -1) for x in by_cell)), counts(response, rt)
    size, total = observed.sum(axis=1), made.sum(axis=1).clip(1)
    g2 = 2 * special.kl_div(observed, (made + 0.5) * (size / total)[:, None]).sum(axis=1)
    freedom = (np.diff(edges) > 0).sum(axis=1) * family.responses
    return np.asarray(stats.chi2.sf(g2 / (1 + 1 / _SIMULATED) - _USUAL_MISFIT * size, freedom))


def _of_cells(posterior: Posterior, network: Neural, values: Array, rng: Generator) -> list[str]:
    """Each cell's best parameters come from its separate posterior, or else from the joint one."""
    assert network.separate is not None and network.cell is not None
    family, cells = posterior.family, np.unique(network.cell)
    separate = np.repeat(values[..., :1], network.separate.shape[2], axis=2)
    separate[:, network.cell] = family.from_coordinates(network.separate.swapaxes(0, 1))
    options = np.concatenate([values, separate], axis=2)
    logliks, level = posterior.likelihood(options), ALARM / cells.size
    best = options[:, np.arange(len(logliks)), logliks.argmax(axis=1)]
    deviances = 2 * (logliks.max(axis=1) - logliks[:, : values.shape[2]].mean(axis=1))
    misfits = misfit_p_values(family, best[:, cells, None], posterior.cells.select(cells), rng)
    conflicts = stats.chi2.sf(deviances[cells], len(family.axes))
    findings = {
        "data unlike anything in training": cells[misfits < level],
        "cells conflict over shared or fixed values": cells[conflicts < level],
    }
    return [
        f"{finding} ({listing(posterior.design.cell_names(which), 3)})"
        for finding, which in findings.items()
        if which.size
    ]


def failure(network: Neural, scores: Array, rng: Generator) -> str:
    """Why draws of ``scores`` from the networks' posterior cannot be trusted, if they cannot."""
    posterior = network.posterior
    values = posterior.family.clip(posterior.design.values(scores[:100]))
    found = _of_cells(posterior, network, values, rng) if network.separate is not None else []
    means = network.likelihood.scores(values).mean(axis=1)
    farthest = _distances(posterior.family, means).max(axis=0)
    if names := _names(posterior.family, farthest > REACH):
        found.append(f"values unlike anything in training ({listing(names)})")
    if posterior.cells.rt.size > _MOST_TRIALS:
        found.append(f"with over {_MOST_TRIALS:,} trials, the network needs method='auto'")
    return "; ".join(found)
