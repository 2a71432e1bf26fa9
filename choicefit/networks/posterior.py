"""The posterior network: a residual MLP from a cell's features to a density of its parameters.

The density is affine couplings and then a Gaussian mixture (a mixture density network; Bishop
1994).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# One coupling stretches or shrinks an axis by at most this many nats.
_LONGEST_STRETCH = 3.0


class Couplings(nn.Module):
    """Affine couplings (Dinh, Sohl-Dickstein & Bengio 2017), which straighten curved posteriors.

    A cell pins down only a few functions of its parameters, so its posterior is a thin, curved
    sheet, which normal components cannot follow. Each layer shifts and stretches half of the axes,
    by an MLP of the others and a context. Points are (axes, points, cells) and contexts (layers,
    hidden, cells).
    """

    moved: Tensor

    def __init__(self, axes: int, layers: int, hidden: int) -> None:
        super().__init__()
        # A random half of the axes, then the other half.
        halves = torch.rand(layers, axes).argsort() < axes // 2
        halves[1::2] = ~halves[: layers - 1 : 2]
        self.register_buffer("moved", halves.float())
        self.first = nn.Parameter(torch.randn(layers, hidden, axes) / axes**0.5)
        self.second = nn.Parameter(torch.randn(layers, hidden, hidden) / (3 * hidden) ** 0.5)
        self.second_bias = nn.Parameter(torch.zeros(layers, hidden, 1))
        self.last = nn.Parameter(torch.randn(layers, 2 * axes, hidden) * 0.005)

    def _layers(self) -> tuple[Tensor, ...]:
        # Zeros in the weights keep the moved axes from seeing themselves, and the others in place.
        firsts = self.first * (1 - self.moved[:, None])
        lasts = self.last * self.moved.repeat(1, 2)[..., None]
        return firsts, self.second, self.second_bias, lasts

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """The weights of frozen couplings and their longest stretch, as ``sampling`` takes them."""
        first, second, bias, last = self._layers()
        weights = self.moved, first, second, bias[..., 0], last
        return *(x.contiguous().numpy() for x in weights), _LONGEST_STRETCH

    def forward(self, y: Tensor, context: Tensor, inverse: bool = False) -> tuple[Tensor, Tensor]:
        """The mapped points, and the log determinant of the forward map."""
        layers = list(zip(context, *self._layers(), strict=True))
        total = torch.zeros_like(y)
        for offset, first, second, bias, last in layers[:: -1 if inverse else 1]:
            hidden = (first @ y.flatten(1)).view(-1, *y.shape[1:]) + offset[:, None]
            hidden = functional.hardswish(hidden).flatten(1)
            hidden = hidden + functional.hardswish(torch.addmm(bias, second, hidden))
            shift, raw = (last @ hidden).view(2, *y.shape)
            stretch = _LONGEST_STRETCH * torch.tanh(raw / _LONGEST_STRETCH)
            y = (y - shift) / stretch.exp() if inverse else torch.addcmul(shift, y, stretch.exp())
            total = total + stretch
        return y, total.sum(0)


@dataclass(frozen=True)
class Sizes:
    """How large a network is."""

    features: int
    targets: int
    width: int
    blocks: int
    components: int
    couplings: int
    coupling_width: int = 32


class Conditions(NamedTuple):
    """What the MLP says about each cell. Cells are on the last axis, where CPUs vectorise best.

    Component k whitens a straightened target y as

        (I + N_k) (exp(d_k) (y - m) - δ_k),   N_k strictly upper triangular.

    The shared location m carries all the precision that a large cell needs, and N and δ are free
    of units, so every output is of order one whatever the trial count.
    """

    context: Any
    location: Any
    log_weights: Any
    shift: Any
    log_scale: Any
    shear: Any


class PosteriorNetwork(nn.Module):
    """q(target | features)."""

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
        self.couplings = Couplings(targets, sizes.couplings, sizes.coupling_width)
        self._parts = [1, targets, targets, self.pairs.shape[1]]
        self._split = [sum(self._parts) * sizes.components, sizes.couplings * sizes.coupling_width]
        self.location = nn.Linear(width, targets)
        self.head = nn.Linear(width, sum(self._split))
        with torch.no_grad():
            for layer in (self.location, self.head):
                layer.weight.mul_(0.05)
                layer.bias.zero_()
            # Components and hidden units start apart, or they would all learn the same thing.
            self.head.bias[sizes.components : (1 + targets) * sizes.components].normal_(0, 0.5)
            self.head.bias[self._split[0] :].normal_(0, 0.5)

    def standardise(self, features: Tensor, targets: Tensor) -> None:
        """Take the units of inputs and outputs from a sample of training cells."""
        self.feature_mean.copy_(features.mean(0))
        self.feature_sd.copy_(features.std(0) + 0.01)  # some histogram knots are nearly never hit
        self.target_mean.copy_(targets.mean(0))
        self.target_sd.copy_(targets.std(0))

    def hidden_matrices(self) -> list[Tensor]:
        return [p for p in (*self.entry.parameters(), *self.blocks.parameters()) if p.ndim == 2]

    def forward(self, features: Tensor) -> Conditions:
        sizes, cells = self.sizes, len(features)
        hidden = self.entry((features - self.feature_mean) / self.feature_sd).float()
        for block in self.blocks:
            hidden = hidden + block(hidden)
        outputs = torch.addmm(self.head.bias[:, None], self.head.weight, hidden.T).float()
        with torch.autocast(features.device.type, enabled=False):
            location = self.location(hidden).T.contiguous()
        mixture, context = outputs.split(self._split)
        logits, *rest = mixture.view(-1, sizes.components, cells).split(self._parts)
        context = context.view(sizes.couplings, sizes.coupling_width, cells)
        return Conditions(context, location, logits[0].log_softmax(0), *rest)

    def log_prob(self, targets: Tensor, features: Tensor) -> Tensor:
        """log q (points, cells) for targets (points, cells, targets) and features (cells, ...)."""
        context, *mixture = self(features)
        location, log_weights, shift, log_scale, shear = (x[..., None, :] for x in mixture)
        standard = ((targets - self.target_mean) / self.target_sd).permute(2, 0, 1).contiguous()
        with torch.autocast(features.device.type, enabled=False):
            y, log_stretch = self.couplings(standard, context)
        scaled = log_scale.exp() * (y - location)[:, None] - shift
        white = scaled.index_add(0, self.pairs[0], shear * scaled.index_select(0, self.pairs[1]))
        terms = log_weights + log_scale.sum(0) - 0.5 * (white * white).sum(0)
        constant = self.target_sd.log().sum() + 0.5 * self.sizes.targets * math.log(2 * math.pi)
        return terms.logsumexp(0) + log_stretch - constant

    def sample(self, count: int, features: Tensor, generator: Any = None) -> Tensor:
        """Draws (count, cells, targets)."""
        context, location, log_weights, *parts = self(features)
        chosen = torch.multinomial(log_weights.exp().T, count, True, generator=generator).T
        shift, log_scale, shear = (x.gather(1, chosen.expand(len(x), -1, -1)) for x in parts)
        scaled = torch.randn(shift.shape, generator=generator, device=shift.device)
        for row in reversed(range(len(scaled))):
            scaled[row] -= (shear[self.pairs[0] == row] * scaled[row + 1 :]).sum(0)
        y = location[:, None] + (scaled + shift) / log_scale.exp()
        standard = self.couplings(y, context, inverse=True)[0]
        return self.target_mean + self.target_sd * standard.permute(1, 2, 0)
