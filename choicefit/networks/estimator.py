"""The cell network as an sbi estimator. Fitting uses the bare network, to spare sbi's import."""

import math
from typing import Any

import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator
from torch import Tensor

from choicefit.networks.network import CellNetwork


class CellEstimator(ConditionalDensityEstimator):
    """q(a cell's parameters | its features), both in the units of ``features.describe``."""

    net: CellNetwork

    def __init__(self, network: CellNetwork) -> None:
        sizes = network.sizes
        super().__init__(network, torch.Size([sizes.targets]), torch.Size([sizes.features]))

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """log q for inputs (samples, cells, targets) and conditions (cells, features)."""
        log_weights, means, factors = self.net.mixture(condition)
        with torch.autocast(condition.device.type, enabled=False):
            # Relative to one mean, so that single precision holds for a narrow posterior.
            centre = means[:, :1].detach()
            points = (input.swapaxes(0, 1) - centre).mT
            white = (factors.flatten(1, 2) @ points).unflatten(1, means.shape[1:])
            white = white - (factors * (means - centre)[:, :, None]).sum(-1, keepdim=True)
        heights = log_weights + factors.diagonal(0, -2, -1).log().sum(-1)
        constant = 0.5 * means.shape[-1] * math.log(2 * math.pi)
        return (heights[..., None] - 0.5 * (white * white).sum(2)).logsumexp(1).T - constant

    def loss(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """The negative log density of each cell's true parameters."""
        return -self.net.log_prob(input, condition)

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: Any) -> Tensor:
        """Draws (*sample_shape, cells, targets), from a ``generator`` and widened by ``spread``."""
        log_weights, means, factors = self.net.mixture(condition)
        generator, count = kwargs.get("generator"), math.prod(sample_shape)
        component = torch.multinomial(log_weights.exp(), count, True, generator=generator).T
        cell = torch.arange(len(condition), device=condition.device)
        mean, factor = means[cell, component], factors[cell, component]
        noise = torch.randn((*mean.shape, 1), generator=generator, device=mean.device)
        noise *= kwargs.get("spread", 1.0)
        draws = mean + torch.linalg.solve_triangular(factor, noise, upper=True)[..., 0]
        return draws.reshape(*sample_shape, *mean.shape[1:])
