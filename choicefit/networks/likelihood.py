"""The likelihood network: an MLP from a cell's parameters to the distribution of its decisions.

Each response has a chance, and a distribution function whose logit is a rising quadratic spline in
log time. The density integrates to one, so its errors cancel over trials instead of adding up.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from choicefit.networks.neural_likelihood import LEVEL, Weights

# The knots span about this many logits: a chance of 1e-4 in each tail. Beyond them it is a line.
_SPAN = 18.0


@dataclass(frozen=True)
class LikelihoodSizes:
    """How large a likelihood network is."""

    inputs: int
    responses: int
    width: int
    layers: int = 3
    intervals: int = 24


class LikelihoodNetwork(nn.Module):
    """p(response, decision time | ``Family.decision_coordinates``)."""

    input_mean: Tensor
    input_sd: Tensor

    def __init__(self, sizes: LikelihoodSizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.register_buffer("input_mean", torch.zeros(sizes.inputs))
        self.register_buffer("input_sd", torch.ones(sizes.inputs))
        self.entry = nn.Linear(sizes.inputs, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(sizes.layers))
        self.head = nn.Linear(width, sizes.responses * (sizes.intervals + 4))
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias.zero_()

    def hidden_matrices(self) -> list[Tensor]:
        return [p for p in self.layers.parameters() if p.ndim == 2]

    def last_layer(self) -> tuple[Tensor, Tensor]:
        """The weights and bias that give each response's outputs.

        These are its logit, its median log time, the log of the knots in a unit of log time, and
        the spline's log slope at each knot. Those slopes have a fixed mean, which spaces the knots.
        """
        sizes = self.sizes
        both = torch.cat([self.head.weight, self.head.bias[:, None]], 1)
        frame, slopes = both.view(sizes.responses, -1, sizes.width + 1).tensor_split([3], 1)
        both = torch.cat([frame, 0.5 * (slopes - slopes.mean(1, keepdim=True))], 1)
        step = math.log(_SPAN / sizes.intervals)
        # Untrained, the median is 0.37 s and the SD of log time 0.5.
        start = both.new_full(both.shape[:2], step)
        start[:, 1], start[:, 2] = -1.0, 1.3 - step
        return both[..., :-1].flatten(0, 1), (both[..., -1] + start).flatten()

    @cached_property
    def weights(self) -> Weights:
        """Those of a frozen network. Each spline's level is zero at its middle knot."""
        entry, *middle = (layer.weight for layer in (self.entry, *self.layers))
        biases = torch.stack([layer.bias for layer in (self.entry, *self.layers)])
        head = torch.column_stack(self.last_layer()).unflatten(0, (self.sizes.responses, -1))
        prior = torch.stack([self.input_mean, self.input_sd]).double()
        layers = prior.numpy(), entry.numpy(), torch.stack(middle).numpy(), biases.numpy()
        return Weights(*layers, np.insert(head.numpy(), LEVEL, 0, axis=1))

    def log_prob(self, inputs: Tensor, response: Tensor, log_time: Tensor) -> Tensor:
        """The log density of trials (cells, trials) over log time, for inputs (cells, axes)."""
        hidden = functional.hardswish(self.entry((inputs - self.input_mean) / self.input_sd))
        for layer in self.layers:
            hidden = hidden + functional.hardswish(layer(hidden))
        out = functional.linear(hidden, *self.last_layer())
        out, intervals = out.view(len(out), self.sizes.responses, -1), self.sizes.intervals
        frame = out[..., 0].log_softmax(1), out[..., 1], out[..., 2]
        log_share, median, log_rate = (x.gather(1, response) for x in frame)
        slopes = out[..., 3:].exp()
        levels = functional.pad(0.5 * (slopes[..., 1:] + slopes[..., :-1]).cumsum(-1), (1, 0))
        levels = levels - levels[..., intervals // 2, None]
        position = (log_time - median) * log_rate.exp() + intervals // 2
        knot = position.detach().nan_to_num().floor().clamp(0, intervals - 1)
        at, past = response * (intervals + 1) + knot.long(), position - knot
        first, inside = slopes.flatten(1).gather(1, at), past.clamp(0, 1)
        bend = slopes.flatten(1).gather(1, at + 1) - first
        slope = first + bend * inside
        logit = levels.flatten(1).gather(1, at) + slope * past - 0.5 * bend * inside * inside
        return log_share + log_rate + slope.log() + logit - 2 * functional.softplus(logit)
