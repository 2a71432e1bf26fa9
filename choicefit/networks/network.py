"""A residual MLP from a cell's features to a full-covariance Gaussian mixture."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from choicefit.compiled import Array


@dataclass(frozen=True)
class Sizes:
    """How large a network is."""

    features: int
    targets: int
    width: int
    blocks: int
    components: int


class CellNetwork(nn.Module):
    """q(target | features), where component k whitens a standardised target y as

        (I + N_k) (exp(d_k) (y - m) - δ_k),   N_k strictly upper triangular.

    The shared location m carries all the precision that a large cell needs, and N and δ are
    free of units, so every output is of order one whatever the trial count.
    """

    feature_mean: Tensor
    feature_sd: Tensor
    target_mean: Tensor
    target_sd: Tensor
    pairs: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        width, targets = sizes.width, sizes.targets
        self.register_buffer("feature_mean", torch.zeros(sizes.features))
        self.register_buffer("feature_sd", torch.ones(sizes.features))
        self.register_buffer("target_mean", torch.zeros(targets))
        self.register_buffer("target_sd", torch.ones(targets))
        self.register_buffer("pairs", torch.triu_indices(targets, targets, 1), persistent=False)
        self.entry = nn.Linear(sizes.features, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(sizes.blocks)
        )
        self._parts = [1, targets, targets, self.pairs.shape[1]]
        self.location = nn.Linear(width, targets)
        self.head = nn.Linear(width, sum(self._parts) * sizes.components)
        with torch.no_grad():
            for layer in (self.location, self.head):
                layer.weight.mul_(0.05)
                layer.bias.zero_()
            # Components start apart, or they would all learn the same thing.
            self.head.bias[sizes.components : (1 + targets) * sizes.components].normal_(0, 0.5)

    def standardise(self, features: Tensor, targets: Tensor) -> None:
        """Take the units of inputs and outputs from a sample of training cells."""
        self.feature_mean.copy_(features.mean(0))
        self.feature_sd.copy_(features.std(0) + 0.01)  # some histogram knots are nearly never hit
        self.target_mean.copy_(targets.mean(0))
        self.target_sd.copy_(targets.std(0))

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """m, log weights, δ, d and N. Cells are on the last axis, where CPUs vectorise best."""
        hidden = self.entry((features - self.feature_mean) / self.feature_sd).float()
        for block in self.blocks:
            hidden = hidden + block(hidden)
        outputs = torch.addmm(self.head.bias[:, None], self.head.weight, hidden.T).float()
        with torch.autocast(features.device.type, enabled=False):
            location = self.location(hidden).T.contiguous()
        logits, *rest = outputs.view(-1, self.sizes.components, len(features)).split(self._parts)
        return location, logits[0].log_softmax(0), *rest

    def log_prob(self, targets: Tensor, features: Tensor) -> Tensor:
        """log q for targets (cells, targets) and features (cells, features)."""
        location, log_weights, shift, log_scale, shear = self(features)
        centred = ((targets - self.target_mean) / self.target_sd).T.contiguous() - location
        scaled = log_scale.exp() * centred[:, None] - shift
        white = scaled.index_add(0, self.pairs[0], shear * scaled.index_select(0, self.pairs[1]))
        constant = self.target_sd.log().sum() + 0.5 * self.sizes.targets * math.log(2 * math.pi)
        return (log_weights + (log_scale - 0.5 * white * white).sum(0)).logsumexp(0) - constant

    def mixture(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights (cells, K), means (cells, K, T) and U (cells, K, T, T); precision is UᵀU."""
        location, log_weights, *rest = self(features)
        shift, log_scale, shear = (part.permute(2, 1, 0) for part in rest)
        means = location.T[:, None] + shift * (-log_scale).exp()
        factors = torch.diag_embed(torch.ones_like(shift))
        factors[..., self.pairs[0], self.pairs[1]] = shear
        factors = factors * (log_scale.exp() / self.target_sd)[..., None, :]
        return log_weights.T, self.target_mean + self.target_sd * means, factors

    def mixture_of(self, features: Array) -> list[Array]:
        """``mixture`` from and to numpy."""
        with torch.no_grad():
            return [part.double().numpy() for part in self.mixture(torch.from_numpy(features))]
