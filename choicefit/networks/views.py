"""How a network sees cells: by their response times, or by their counts alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Cells
from choicefit.networks import features
from choicefit.networks.features import Description
from choicefit.simulators.trials import NO_RESPONSE

Pieces = tuple[Array, Description] | None
"""Each piece's cell, in order, and its description. None if there is no piece."""


@dataclass(frozen=True)
class View:
    size: Callable[[int], int]
    """How many features there are, for a number of responses."""
    trials: tuple[int, int]
    """The fewest responses that can be described, and the largest training cell."""
    pieces: Callable[[Family, Cells, int, np.random.Generator], Pieces]
    """For a person's cells, in pieces of at most some size."""


def _split(cells: Cells, cell: int, largest: int, rng: np.random.Generator) -> list[Array]:
    """A cell's (response, rt) rows, split at random into pieces of at most ``largest`` trials."""
    edges, censored = cells.edges[cell], cells.censored[cell]
    response = np.repeat([*range(edges.size - 1), NO_RESPONSE], [*np.diff(edges), censored])
    trials = np.stack([response, np.r_[cells.rt[edges[0] : edges[-1]], np.full(censored, np.inf)]])
    if response.size <= largest:
        return [trials]
    return np.array_split(rng.permutation(trials, axis=1), -(-response.size // largest), axis=1)


def _timed_pieces(family: Family, cells: Cells, largest: int, rng: np.random.Generator) -> Pieces:
    window, owners, described = np.array([cells.window]), [], []
    for cell in np.flatnonzero(cells.answered >= features.FEWEST_RESPONSES).tolist():
        parts = _split(cells, cell, largest, rng)
        if all(np.isfinite(rt).sum() >= features.FEWEST_RESPONSES for _, rt in parts):
            owners += [cell] * len(parts)
            described += [
                features.describe(family, response[None].astype(np.int64), rt[None].copy(), window)
                for response, rt in parts
            ]
    if not owners:
        return None
    return np.array(owners), Description(*map(np.concatenate, zip(*described, strict=True)))


def binomials(stopped: Array, higher: Array, axis: Array) -> Description:
    """The target is the log odds less their estimate, in standard errors, with the rarer first."""
    rare, common = np.minimum(stopped, higher) + 0.5, np.maximum(stopped, higher) + 0.5
    inputs = np.stack([f for x in (rare, common) for f in (np.log(x), x**-0.5, 1 / x)], axis=1)
    gain = np.where(stopped > higher, -1, 1) / np.sqrt(1 / rare + 1 / common)
    offset = -np.abs(gain) * np.log(rare / common)
    return Description(inputs.astype(np.float32), gain[:, None], offset[:, None], axis[:, None])


def _step_pieces(family: Family, cells: Cells, largest: int, rng: np.random.Generator) -> Pieces:
    """A binomial for each rating but the last, among the trials that got that far."""
    stopped, higher = cells.counts[:, :-1], cells.edges[:, -1:] - cells.edges[:, 1:-1]
    parts = -(-(stopped + higher).ravel() // largest)
    source = np.arange(parts.size).repeat(parts)
    part, among = np.arange(source.size) - (parts.cumsum() - parts)[source], parts[source]
    cell, step = np.divmod(source, stopped.shape[1])
    stopped, higher = ((x[cell, step] + part) // among for x in (stopped, higher))
    return cell, binomials(stopped, higher, step)


_TIMES = View(features.feature_count, (features.FEWEST_RESPONSES, 2000), _timed_pieces)
_COUNTS = View(lambda responses: 6, (1, 10_000), _step_pieces)


def view_of(family: Family) -> View:
    return _TIMES if family.timed else _COUNTS
