"""The posterior network's density for families of ratings, compiled for the samplers.

That network has one target and no couplings, so its density is a mixture of univariate normals.
This equals ``PosteriorNetwork.log_prob``, whose overhead and rounding would swamp a numerical
gradient.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.likelihoods.vector_math import exp, log

if TYPE_CHECKING:  # importing torch takes a second
    from choicefit.networks.posterior import PosteriorNetwork


class Density(NamedTuple):
    """q(y) = Σ exp(log_peak - (scale y - shift)² / 2), with each field (cells, components)."""

    log_peak: Array
    scale: Array
    shift: Array

    @classmethod
    def of(cls, network: "PosteriorNetwork", features: Array) -> "Density":
        """The density that a frozen network gives to cells with these features."""
        assert network.sizes.targets == 1 and not network.sizes.couplings
        given = network(network.feature_mean.new_tensor(features))
        parts = given.log_weights, given.log_scale[0], given.shift[0], given.location
        log_weights, log_scale, shift, location = (x.double().numpy().T for x in parts)
        mean, sd = network.target_mean.item(), network.target_sd.item()
        scale = np.exp(log_scale) / sd
        log_peak = log_weights + np.log(scale / math.sqrt(2 * math.pi))
        return cls(log_peak, scale, shift + scale * (mean + sd * location))

    def __call__(self, targets: Array) -> Array:
        """log q (cells, points) for targets (cells, 1, points)."""
        return _log_mixture(np.ascontiguousarray(targets[:, 0]), *self)


@kernel
def _log_mixture(y: Array, log_peak: Array, scale: Array, shift: Array) -> Array:
    (cells, components), n = scale.shape, y.shape[1]
    out, terms, total = np.full((cells, n), -math.inf), np.empty((components, n)), np.empty(n)
    for cell in range(cells):
        highest, total[:] = out[cell], 0.0
        for k in range(components):
            peak, slope, centre = log_peak[cell, k], scale[cell, k], shift[cell, k]
            for i in range(n):
                terms[k, i] = peak - 0.5 * (slope * y[cell, i] - centre) ** 2
                highest[i] = max(highest[i], terms[k, i])
        for k in range(components):
            for i in range(n):
                total[i] += exp(terms[k, i] - highest[i])
        for i in range(n):
            highest[i] += log(total[i])
    return out
