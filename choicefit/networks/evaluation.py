"""A network's density at many points, compiled for the samplers.

It equals ``PosteriorNetwork.log_prob``, whose overhead and rounding would swamp a numerical
gradient. Only the couplings' small moves are in single precision here.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel, routine
from choicefit.likelihoods.vector_math import exp, log

if TYPE_CHECKING:
    from choicefit.networks.posterior import PosteriorNetwork

LONGEST_STRETCH = 3.0
"""One coupling stretches or shrinks an axis by at most this many nats."""

# Points in one pass, few enough that every layer's activations stay in the first cache.
_LANES = 64


class Density(NamedTuple):
    """q for some cells: the couplings' matrices, and ``Conditions`` with cells first."""

    matrices: tuple[Array, ...]
    context: Array
    log_weights: Array
    shift: Array
    scale: Array
    shear: Array
    target_mean: Array
    target_sd: Array

    @classmethod
    def of(cls, network: "PosteriorNetwork", features: Array) -> "Density":
        """For a network that needs no gradients."""
        conditions = network(network.feature_mean.new_tensor(features))
        context, location, log_weights, shift, log_scale, shear = (
            np.ascontiguousarray(np.moveaxis(x.double().numpy(), -1, 0)) for x in conditions
        )
        mean, sd, *matrices = (
            x.double().numpy()
            for x in (network.target_mean, network.target_sd, *network.couplings.matrices())
        )
        log_weights += log_scale.sum(axis=1) - np.log(math.sqrt(2 * math.pi) * sd).sum()
        scale = np.exp(log_scale)
        shift += scale * location[..., None]
        # The layers are most of the work, and their weights are stored in half precision anyway.
        context, *matrices = (x.astype(np.float32) for x in (context, *matrices))
        return cls(tuple(matrices), context, log_weights, shift, scale, shear, mean, sd)

    def __call__(self, targets: Array) -> Array:
        """log q (cells, points) for targets (cells, axes, points)."""
        return _log_density(targets, *self)


@inline
def lanes_for(points: int) -> int:
    """The points in each of some equal passes."""
    return max(math.ceil(points / max(math.ceil(points / _LANES), 1)), 1)


@inline
def hardswish(x: Any) -> Any:
    return x * min(max(x * np.float32(1 / 6) + np.float32(0.5), np.float32(0)), np.float32(1))


@routine
def _couple(
    y: Array, total: Array, matrices: tuple[Array, ...], context: Array, work: tuple[Array, ...]
) -> None:
    """Straighten ``y`` in place, and add the log determinant to ``total``."""
    (first, second, bias, last), (single, hidden, inner, moves), (axes, n) = matrices, work, y.shape
    for layer in range(len(first)):
        for j, i in np.ndindex(axes, n):
            single[j, i] = y[j, i]
        np.dot(first[layer], single, hidden)
        for j in range(len(hidden)):
            own = context[layer, j]
            for i in range(n):
                hidden[j, i] = hardswish(hidden[j, i] + own)
        np.dot(second[layer], hidden, inner)
        for j in range(len(hidden)):
            own = bias[layer, j, 0]
            for i in range(n):
                hidden[j, i] += hardswish(inner[j, i] + own)
        np.dot(last[layer], hidden, moves)
        for j in range(axes):
            if last[layer, j, 0] == 0 and not last[layer, j].any():
                continue
            for i in range(n):
                grown = exp(moves[axes + j, i] * (2 / LONGEST_STRETCH))
                stretch = LONGEST_STRETCH * (1 - 2 / (grown + 1))
                y[j, i] = y[j, i] * exp(stretch) + moves[j, i]
                total[i] += stretch


@routine
def _add_mixture(
    y: Array, total: Array, log_weights: Array, parts: tuple[Array, ...], work: tuple[Array, ...]
) -> None:
    (shift, scale, shear), (white, terms, sums), (axes, n) = parts, work, y.shape
    for k in range(log_weights.size):
        for j in range(axes):
            factor, centre = scale[j, k], shift[j, k]
            for i in range(n):
                white[j, i] = factor * y[j, i] - centre
        terms[k], pair = log_weights[k], 0
        for row in range(axes):
            sums[1] = 0.0
            for j in range(row + 1, axes):
                entry, pair = shear[pair, k], pair + 1
                for i in range(n):
                    sums[1, i] += entry * white[j, i]
            for i in range(n):
                terms[k, i] -= 0.5 * (white[row, i] + sums[1, i]) ** 2
    sums[0], sums[1] = -math.inf, 0.0
    for k in range(log_weights.size):
        for i in range(n):
            sums[0, i] = max(sums[0, i], terms[k, i])
    for k in range(log_weights.size):
        for i in range(n):
            sums[1, i] += exp(terms[k, i] - sums[0, i])
    for i in range(n):
        total[i] += sums[0, i] + log(sums[1, i])


@kernel
def _log_density(
    targets: Array,
    matrices: tuple[Array, ...],
    context: Array,
    log_weights: Array,
    shift: Array,
    scale: Array,
    shear: Array,
    mean: Array,
    sd: Array,
) -> Array:
    (cells, axes, points), width = targets.shape, context.shape[2]
    n = lanes_for(points)
    out, y, total = np.empty((cells, points)), np.empty((axes, n)), np.empty(n)
    ends, middle = np.empty((3 * axes, n), np.float32), np.empty((2, width, n), np.float32)
    layers = ends[:axes], middle[0], middle[1], ends[axes:]
    mixing = np.empty((axes, n)), np.empty((log_weights.shape[1], n)), np.empty((2, n))
    for cell in range(cells):
        for start in range(0, points, n):
            first = min(start, points - n)  # the last pass overlaps, to stay full
            for j in range(axes):
                row, centre, per_sd = targets[cell, j, first:], mean[j], 1 / sd[j]
                for i in range(n):
                    y[j, i] = (row[i] - centre) * per_sd
            total[:] = 0.0
            _couple(y, total, matrices, context[cell], layers)
            parts = shift[cell], scale[cell], shear[cell]
            _add_mixture(y, total, log_weights[cell], parts, mixing)
            for i in range(n):
                out[cell, first + i] = total[i]
    return out
