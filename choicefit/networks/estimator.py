"""The cell network as an sbi estimator. Fitting uses the bare network, to spare sbi's import."""

from typing import Any

import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator
from torch import Tensor

from choicefit.networks.network import CellNetwork


class CellEstimator(ConditionalDensityEstimator):
    """q(a cell's parameters | its features), both in the units of ``features.describe``."""

    net: CellNetwork

    def __init__(self, network: CellNetwork) -> None:
        shape = network.shape
        super().__init__(network, torch.Size([shape.targets]), torch.Size([shape.features]))

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """log q for inputs (samples, cells, targets) and conditions (cells, features)."""
        features = condition.expand(*input.shape[:-1], -1)
        flat = self.net.log_prob(input.flatten(0, -2), features.flatten(0, -2))
        return flat.view(input.shape[:-1])

    def loss(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """The negative log density of each cell's true parameters."""
        return -self.net.log_prob(input, condition)

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: Any) -> Tensor:
        """Draws of shape (*sample_shape, cells, targets)."""
        log_weights, means, factors = self.net.mixture(condition)
        component = torch.distributions.Categorical(logits=log_weights).sample(sample_shape)
        cell = torch.arange(len(condition), device=condition.device)
        mean, factor = means[cell, component], factors[cell, component]
        noise = torch.randn_like(mean)[..., None]
        return mean + torch.linalg.solve_triangular(factor, noise, upper=True)[..., 0]
