"""Checks of a fit that no exact likelihood can correct. Each returns why it fails, if it does."""

import numpy as np
from scipy import special, stats

from choicefit.compiled import Array
from choicefit.errors import listing
from choicefit.inference.neural import Neural
from choicefit.inference.posterior import Posterior
from choicefit.model.true_values import draw_trials
from choicefit.networks.neural_likelihood import NeuralLikelihood

Generator = np.random.Generator

NOTE = "uncorrected: the family has no likelihood"

# The chance of each test's false alarm, for a whole person.
_ALARM = 1e-3
# Beyond this many prior SDs, the likelihood network has had little training.
_REACH = 3.5
# The network's errors grow with the trials, and it is not measured on more than half of these.
_MOST_TRIALS = 10_000
# Bins between a cell's quantiles, and the trials simulated for each real one.
_LEVELS, _SIMULATED = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95]), 20
# A misfit of this G² a trial is like noise in the smaller cells of training, so it is let pass.
_USUAL_MISFIT = 0.04


def _outside_training(posterior: Posterior, values: Array, prior: Array) -> list[str]:
    """The non-decision time and lapses are no inputs of the network, so they may be anywhere."""
    family, (mean, sd) = posterior.family, prior
    distances = np.abs(family.decision_coordinates(values).mean(axis=2).T - mean) / sd
    return [family.slots[j].name for j in np.flatnonzero(distances.max(axis=0) > _REACH)]


def _misfit_p_value(posterior: Posterior, cell: int, values: Array, rng: Generator) -> float:
    """The p-value of a cell's trials, against simulations from the parameters that suit it best.

    Unlike ``goodness.Bins``, all responses share the same edges, so a rare one has few filled bins.
    """
    cells, responses = posterior.cells, posterior.family.responses
    rt = cells.rt[cells.edges[cell, 0] : cells.edges[cell, -1]]
    edges = np.arange(responses + 1), np.r_[0, np.unique(np.quantile(rt, _LEVELS)), np.inf]

    def counts(response: Array, rt: Array, misses: int) -> Array:
        return np.r_[np.histogram2d(response, rt, edges)[0].ravel(), misses]

    size = cells.answered[cell] + cells.censored[cell]
    rows = np.zeros(_SIMULATED * max(size, 100), int)
    (given,), (times,) = draw_trials(
        posterior.family, values[:, None, None], rows, cells.window, rng
    )
    made = counts(given, times, (given < 0).sum())
    observed = counts(np.arange(responses).repeat(cells.counts[cell]), rt, cells.censored[cell])
    g2 = 2 * special.kl_div(observed, (made + 0.5) * size / rows.size).sum()
    return float(stats.chi2.sf(g2 / (1 + 1 / _SIMULATED) - _USUAL_MISFIT * size, observed.size - 1))


def _of_cells(posterior: Posterior, network: Neural, values: Array, rng: Generator) -> list[str]:
    """Each cell's best parameters come from its separate posterior, or else from the joint one."""
    assert network.separate is not None and network.cell is not None
    family, cells = posterior.family, np.unique(network.cell)
    separate = np.repeat(values[..., :1], network.separate.shape[2], axis=2)
    separate[:, network.cell] = family.from_coordinates(network.separate.swapaxes(0, 1))
    options = np.concatenate([values, separate], axis=2)
    logliks, level = posterior.likelihood(options), _ALARM / cells.size
    best = options[:, np.arange(len(logliks)), logliks.argmax(axis=1)]
    deviances = 2 * (logliks.max(axis=1) - logliks[:, : values.shape[2]].mean(axis=1))
    findings = {
        "data unlike anything in training": [
            cell for cell in cells if _misfit_p_value(posterior, cell, best[:, cell], rng) < level
        ],
        "cells conflict over shared or fixed values": [
            cell for cell in cells if stats.chi2.sf(deviances[cell], len(family.axes)) < level
        ],
    }
    return [
        f"{finding} ({listing(posterior.design.cell_names(np.array(which)), 3)})"
        for finding, which in findings.items()
        if which
    ]


def failure(network: Neural, scores: Array, rng: Generator) -> str:
    """Why draws of ``scores`` from the networks' posterior cannot be trusted, if they cannot."""
    posterior = network.posterior
    values = posterior.family.clip(posterior.design.values(scores[:100]))
    found = _of_cells(posterior, network, values, rng) if network.separate is not None else []
    assert isinstance(posterior.likelihood, NeuralLikelihood)
    if names := _outside_training(posterior, values, posterior.likelihood.prior):
        found.append(f"values unlike anything in training ({listing(names)})")
    if posterior.cells.rt.size > _MOST_TRIALS:
        found.append(f"with over {_MOST_TRIALS:,} trials, the network's own error may show")
    return "; ".join(found)
