"""How a network sees cells: by their response times, or by their counts alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    whole: Callable[[Any, Any, Any, int], Any]
    """For a design's network: from ``padded`` trials, their windows and the number of responses to
    a tensor of features (cells, features)."""


def padded(cells: Cells) -> tuple[Array, Array]:
    """Responses and RTs (cells, trials). A miss has an infinite RT, and NaN fills a short cell."""
    sizes = cells.answered + cells.censored
    at = cells.edges[:, :1] + np.arange(sizes.max())
    response = sum(at >= edge[:, None] for edge in cells.edges.T[1:-1])
    given, rest = (
        at < cells.edges[:, -1:],
        np.where(at < (at[:, 0] + sizes)[:, None], np.inf, np.nan),
    )
    rt = np.where(given, cells.rt.take(at, mode="clip"), rest)
    return np.where(given, response, NO_RESPONSE), rt


def _timed_pieces(family: Family, cells: Cells, largest: int, rng: np.random.Generator) -> Pieces:
    """Each cell's trials, split at random into pieces of at most ``largest``."""
    if cells.window.go_no_go:  # it was trained on trials in which every response is seen
        return None
    owners, pieces = list[int](), list[Array]()
    for cell in np.flatnonzero(cells.answered >= features.FEWEST_RESPONSES).tolist():
        parts = [trials := np.concatenate(padded(cells.select(np.array([cell]))))]
        if (size := trials.shape[1]) > largest:
            parts = np.array_split(rng.permutation(trials, axis=1), -(-size // largest), axis=1)
        if all(np.isfinite(rt).sum() >= features.FEWEST_RESPONSES for _, rt in parts):
            owners, pieces = owners + [cell] * len(parts), pieces + parts
    if not owners:
        return None
    response, rt = both = np.full((2, len(pieces), max(x.shape[1] for x in pieces)), np.nan)
    for i, piece in enumerate(pieces):
        both[:, i, : piece.shape[1]] = piece
    response = np.nan_to_num(response).astype(np.int64)
    described = features.describe(family, response, rt, cells.windows[owners])
    return np.array(owners), described._replace(features=described.features.numpy())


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


def _whole_counts(response: Any, rt: Any, windows: Any, responses: int) -> Any:
    """Each rating's share, the normal scores of the cumulative shares, and the trial count."""
    import torch  # the networks have loaded it by now

    counts = torch.stack([(torch.as_tensor(response) == r).sum(1) for r in range(responses)], 1)
    size = counts.sum(1, keepdim=True)
    scores = torch.special.ndtri((counts.cumsum(1)[:, :-1] + 0.5) / (size + 1))
    shares = (counts / size).sqrt(), ((counts + 0.5) / size).log()
    return torch.cat([scores, *shares, size.log(), size**-0.5], 1)


_TIMES = View(
    features.feature_count, (features.FEWEST_RESPONSES, 2000), _timed_pieces, features.unswapped
)
_COUNTS = View(lambda responses: 6, (1, 10_000), _step_pieces, _whole_counts)


def view_of(family: Family) -> View:
    return _TIMES if family.timed else _COUNTS
