"""The posterior network as an sbi estimator. Fits use the bare network, to spare sbi's import."""

import math
from typing import Any

import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator
from torch import Tensor

from choicefit.networks.posterior import PosteriorNetwork


class CellEstimator(ConditionalDensityEstimator):
    """q(a cell's parameters | its features), both in the units of ``features.describe``."""

    net: PosteriorNetwork

    def __init__(self, network: PosteriorNetwork) -> None:
        sizes = network.sizes
        super().__init__(network, torch.Size([sizes.targets]), torch.Size([sizes.features]))

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """log q for inputs (samples, cells, targets) and conditions (cells, features)."""
        return self.net.log_prob(input, condition)

    def loss(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """The negative log density of each cell's true parameters."""
        return -self.log_prob(input[None], condition)[0]

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: Any) -> Tensor:
        """Draws (*sample_shape, cells, targets)."""
        draws = self.net.sample(math.prod(sample_shape), condition, **kwargs)
        return draws.reshape(*sample_shape, *draws.shape[1:])
