"""Affine couplings (Dinh, Sohl-Dickstein & Bengio 2017), which straighten a posterior's ridges.

A cell pins down only a few functions of its parameters, so its posterior is a thin, curved sheet.
Normal components cannot follow that sheet, and other cells decide where on it a fit ends up.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from choicefit.networks.evaluation import LONGEST_STRETCH


class Couplings(nn.Module):
    """Each layer shifts and stretches half of the axes, by an MLP of the others and a context.

    Points are (axes, points, cells) and contexts (layers, hidden, cells).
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

    def matrices(self) -> list[Tensor]:
        """Each layer's weights, with zeros that keep the moved axes from seeing themselves."""
        first = self.first * (1 - self.moved[:, None])
        return [
            first,
            self.second,
            self.second_bias,
            self.last * self.moved.repeat(1, 2)[..., None],
        ]

    def forward(self, y: Tensor, context: Tensor, inverse: bool = False) -> tuple[Tensor, Tensor]:
        """The mapped points, and the log determinant of the forward map."""
        layers, total = list(zip(context, *self.matrices(), strict=True)), torch.zeros_like(y)
        for own, first, second, bias, last in layers[:: -1 if inverse else 1]:
            hidden = (first @ y.flatten(1)).view(-1, *y.shape[1:]) + own[:, None]
            hidden = functional.hardswish(hidden).flatten(1)
            hidden = hidden + functional.hardswish(torch.addmm(bias, second, hidden))
            shift, raw = (last @ hidden).view(2, *y.shape)
            stretch = LONGEST_STRETCH * torch.tanh(raw / LONGEST_STRETCH)
            y = (y - shift) / stretch.exp() if inverse else torch.addcmul(shift, y, stretch.exp())
            total = total + stretch
        return y, total.sum(0)
