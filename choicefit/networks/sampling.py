"""Draws from a posterior network with their log densities, compiled for many people at once.

This is ``PosteriorNetwork.sample`` and ``log_prob`` in one pass, several times as fast. Each person
has their own random stream, and every inner loop runs over draws, so that it vectorises.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel, routine
from choicefit.likelihoods.vector_math import exp, log
from choicefit.networks.neural_likelihood import hardswish
from choicefit.simulators.streams import State, normal, stream, uniform

if TYPE_CHECKING:  # importing torch takes a second
    from choicefit.networks.posterior import PosteriorNetwork

# Draws in one pass, few enough to stay in the first cache.
_BATCH = 128
# The factor on the noise of a widened draw.
_WIDE = 1.6


class Mixtures(NamedTuple):
    """Each person's ``Conditions``, with people on the first axis and components on the second."""

    context: Array
    weights: Array
    means: Array
    whiteners: Array
    """Upper triangular. They take a straightened target, less its mean, to normal noise."""
    keys: Array
    """The key of each person's random streams."""

    @classmethod
    def of(cls, network: "PosteriorNetwork", features: Array, keys: Array) -> "Mixtures":
        given = network(network.feature_mean.new_tensor(features))
        location, log_weights, shift, log_scale, shear = (x.double().numpy().T for x in given[1:])
        scale, size = np.exp(log_scale), network.sizes.targets
        upper = np.tile(np.eye(size), (*log_weights.shape, 1, 1))
        upper[..., *network.pairs.numpy()] = shear
        context = given.context.numpy().transpose(2, 0, 1)
        means, whiteners = location[:, None] + shift / scale, upper * scale[..., None, :]
        parts = context, np.exp(log_weights), means, whiteners, keys
        return cls(*map(np.ascontiguousarray, parts))

    def only(self, people: Array) -> "Mixtures":
        return Mixtures(*(x[people] for x in self))


def draw(
    network: "PosteriorNetwork", mixtures: Mixtures, first: int, count: int, widening: float = 0.0
) -> tuple[Array, Array]:
    """Targets (people, draws, axes) and their log densities, for ``count`` draws or a few more.

    Args:
        first: How many draws these people have had, which chooses the stream.
        widening: The share of draws whose noise is widened. That bounds importance weights
            where the network's tails are too short (a defensive mixture; Hesterberg 1995).
    """
    mean, sd = network.target_mean.double().numpy(), network.target_sd.double().numpy()
    return _draw(mixtures, network.couplings.arrays, mean, sd, first, count, widening)


@routine
def _from_mixture(
    state: State, weights: Array, means: Array, whiteners: Array, widening: float, y: Array
) -> State:
    """Fill ``y`` (axes, draws), one component after another, by systematic sampling of them."""
    size, n = y.shape
    for i in range(n):
        state, u = uniform(state)
        spread = _WIDE if u < widening else 1.0
        for j in range(size):
            state, z = normal(state)
            y[j, i] = spread * z
    state, total = uniform(state)
    end = 0
    for k in range(weights.size):
        total += n * weights[k]
        start, end = end, min(int(total), n) if k < weights.size - 1 else n
        for j in range(size - 1, -1, -1):
            row = y[j, start:end]
            for later in range(j + 1, size):
                other, entry = y[later, start:end], whiteners[k, j, later]
                for i in range(row.size):
                    row[i] -= entry * other[i]
            row *= 1 / whiteners[k, j, j]
        for j in range(size):
            row = y[j, start:end]
            row += means[k, j]
    return state


@routine
def _log_mixture(
    weights: Array, means: Array, whiteners: Array, widening: float, y: Array, work: Array
) -> None:
    """Write the mixture's log density at ``y`` into ``work[0]``."""
    (size, n), total, squares, white = y.shape, work[0], work[1], work[2]
    total[:] = 0.0
    for k in range(weights.size):
        squares[:], peak = 0.0, weights[k]
        for j in range(size):
            white[:], peak = 0.0, peak * whiteners[k, j, j] / math.sqrt(2 * math.pi)
            for later in range(j, size):
                entry, mean = whiteners[k, j, later], means[k, later]
                for i in range(n):
                    white[i] += entry * (y[later, i] - mean)
            for i in range(n):
                squares[i] += white[i] * white[i]
        narrow, wide = peak * (1 - widening), peak * widening / _WIDE**size
        for i in range(n):
            total[i] += narrow * exp(-0.5 * squares[i]) + wide * exp(-0.5 / _WIDE**2 * squares[i])
    for i in range(n):
        total[i] = log(total[i])


@routine
def _uncouple(
    layers: tuple[Any, ...], context: Array, y: Array, log_q: Array, work: tuple[Array, ...]
) -> None:
    """Take ``y`` back through the couplings, and add the log of their stretch to ``log_q``."""
    (moved, firsts, seconds, biases, lasts, longest), (x, hidden, inner, out) = layers, work
    size, n = y.shape
    for layer in range(len(moved) - 1, -1, -1):
        for j in range(size):
            for i in range(n):
                x[j, i] = y[j, i]
        np.dot(firsts[layer], x, hidden)
        for j in range(len(hidden)):
            offset = context[layer, j]
            for i in range(n):
                hidden[j, i] = hardswish(hidden[j, i] + offset)
        np.dot(seconds[layer], hidden, inner)
        for j in range(len(hidden)):
            bias = biases[layer, j]
            for i in range(n):
                hidden[j, i] += hardswish(inner[j, i] + bias)
        np.dot(lasts[layer], hidden, out)
        for j in range(size):
            for i in range(n if moved[layer, j] else 0):
                tanh = 1 - 2 / (1 + exp(float(out[size + j, i]) * (2 / longest)))
                y[j, i] = (y[j, i] - out[j, i]) * exp(-longest * tanh)
                log_q[i] += longest * tanh


@kernel
def _draw(
    mixtures: Mixtures,
    layers: tuple[Any, ...],
    mean: Array,
    sd: Array,
    first: int,
    count: int,
    widening: float,
) -> tuple[Array, Array]:
    context, weights, means, whiteners, keys = mixtures
    size, width, passes = mean.size, context.shape[2], math.ceil(count / _BATCH)
    n = math.ceil(count / passes)
    targets, log_q = np.empty((keys.size, passes * n, size)), np.empty((keys.size, passes * n))
    y, work, log_sd = np.empty((size, n)), np.empty((3, n)), np.log(sd).sum()
    x, hidden = np.empty((3 * size, n), np.float32), np.empty((2, width, n), np.float32)
    for person in range(keys.size):
        state, parts = stream(keys[person], first), (weights[person], means[person])
        for start in range(0, passes * n, n):
            state = _from_mixture(state, *parts, whiteners[person], widening, y)
            _log_mixture(*parts, whiteners[person], widening, y, work)
            _uncouple(
                layers, context[person], y, work[0], (x[:size], hidden[0], hidden[1], x[size:])
            )
            for i in range(n):
                log_q[person, start + i] = work[0, i] - log_sd
                for j in range(size):
                    targets[person, start + i, j] = mean[j] + sd[j] * y[j, i]
    return targets, log_q
