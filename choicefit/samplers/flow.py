"""A proposal for a long, curved ridge: a small autoregressive flow, fitted to one log density.

It is fitted by regression on the density's values, which say far more than draws do, so some ten
thousand evaluations are enough. That pays where evaluations are costly.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from choicefit.compiled import Array
from choicefit.samplers.transport import Transport, unskew

_UNITS_PER_AXIS, _BATCH, _RATE = 5, 256, 0.007
_FIRST_STEPS, _LATER_STEPS = 400, 110
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.98, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"amsgrad": False, "maximize": False, "fused": True}
# Limits how far the last layer moves along directions in which the features hardly vary.
_DAMPING = 0.03
# In SDs. A draw that has left the ridge would otherwise run on to infinity, axis by axis.
_FARTHEST = 50.0
# Errors beyond this many nats count by their logarithm, or a few wild points would steer the fit.
_GROSS = 100.0


def _misfit(log_q: Tensor, depths: Tensor, half_weight: float, attract: bool) -> Tensor:
    """How far ``depths - log_q`` is from constant, at the points where either density is high."""
    errors = depths - log_q
    with torch.no_grad():
        errors_about_median = errors - errors[depths >= depths.median()].median()
        higher = depths + (-errors_about_median).clamp(min=0)
        weights = 1 / (1 + (higher.clamp(max=0) / half_weight) ** 2)
        central = weights**2 / (1 + (errors_about_median / 4) ** 2)
    level = central @ errors / central.sum()
    sizes = (1 + (errors - level) ** 2).sqrt()
    return _GROSS * weights @ (sizes / _GROSS).log1p() / weights.sum() + attract * level


class Flow(Transport):
    """z = e + skew (√(1 + e²) - 1), with e = (u - shift) / scale, is drawn from a Student t.

    u is the point in the units of a normal approximation, loosest axis first. An axis's shift,
    scale and skew depend on the earlier axes alone.
    """

    def __init__(self, points: Array, weights: Array, rng: np.random.Generator) -> None:
        self._mean, covariance = weights @ points, np.cov(points.T, aweights=weights)
        size, order = self._mean.size, np.argsort(-np.diag(covariance))
        self._root = np.linalg.cholesky(covariance[np.ix_(order, order)])[np.argsort(order)]
        width = _UNITS_PER_AXIS * int(np.clip(size, 12, 40))
        # Most hidden units see only the first few axes, along which the ridge runs.
        axis, sees = torch.arange(size), (torch.linspace(0, 0.99, width) ** 1.7 * size).floor()
        reach, self._order = torch.cat([torch.tensor([-1]), axis, sees]).sort(stable=True)
        masks = axis[:, None] <= sees, sees[:, None] <= sees, (reach[:, None] < axis).repeat(1, 3)
        self._masks = [mask.float() for mask in masks]
        shapes = [(size, width), (width, width), (width,), (width,)]
        sds = [0.6 / np.sqrt(sees.numpy() + 1), 0.1, 0.7, 0.3]
        self._hidden = [
            torch.tensor(sd * rng.standard_normal(shape)).float().requires_grad_()
            for sd, shape in zip(sds, shapes, strict=True)
        ]
        self._last = torch.zeros(self._masks[2].shape)

    @property
    def dimension(self) -> int:
        return self._mean.size

    def _features(self, u: Tensor) -> Tensor:
        """A constant, u and the hidden units."""
        first, second, *biases = self._hidden
        linear = torch.addmm(biases[0], u, first * self._masks[0])
        hidden = functional.silu(linear)
        gates = torch.addmm(biases[1], hidden, second * self._masks[1])
        hidden = hidden + 2 * torch.tanh(0.3 * gates) * linear
        return torch.cat([torch.ones(len(u), 1), u, hidden], 1)

    def _conditionals(self, u: Tensor, last: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shift, scale, skew = (self._features(u) @ last).chunk(3, 1)
        return shift, 3 * torch.tanh(0.1 * scale), 0.8 * torch.tanh(0.2 * skew)

    def _noise(self, u: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """z, and the log determinant of the map to it."""
        shift, log_scale, skew = self._conditionals(u, last)
        e = (u - shift) * (-log_scale).exp()
        root = (1 + e * e).sqrt()
        return e + skew * (root - 1), ((1 + skew * e / root).log() - log_scale).sum(1)

    def _whitened(self, points: Array) -> Tensor:
        return torch.from_numpy(np.linalg.solve(self._root, (points - self._mean).T).T).float()

    @torch.no_grad()
    def _units(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The features are nearly collinear, so the last layer learns in an orthonormal basis.

        It is built in the order of the last axis that each feature sees, which keeps the masks.
        """
        features = self._features(u).double()[:, self._order]
        gram = features.T @ features / len(u) + _DAMPING * torch.eye(features.shape[1])
        scales = self._conditionals(u, self._last)[1].mean(0).exp()
        basis = torch.linalg.cholesky(gram).inverse().tril().T.float()[self._order.argsort()]
        return basis, self._masks[2] * torch.cat([scales, torch.ones(2 * len(scales))])

    @torch.enable_grad()
    def regress(
        self, points: Array, log_probs: Array, rng: np.random.Generator, first: bool = False
    ) -> None:
        """Make the log density, before the t widens it, differ from ``log_probs`` by a constant.

        The ``first`` fit is longer, and also draws the flow's mass to the points.
        """
        steps = _FIRST_STEPS if first else _LATER_STEPS
        usable, half_weight = np.isfinite(log_probs), 0.6 * self._mean.size
        u, log_probs = self._whitened(points[usable]), log_probs[usable]
        depths = torch.from_numpy((log_probs - np.quantile(log_probs, 0.98)).clip(-1e4)).float()
        basis, units = self._units(u[depths >= depths.median()])
        change = torch.zeros_like(self._last, requires_grad=True)
        # Adam's class, unlike its function, loads torch's compiler, which needs a writable folder.
        weights = [change, *self._hidden]
        means, squares = ([torch.zeros_like(x) for x in weights] for _ in range(2))
        counts = [torch.zeros(()) for _ in weights]
        batches = torch.from_numpy(rng.integers(len(u), size=(steps, _BATCH)))
        for step, rows in enumerate(batches):
            pace = min((step + 1) / 20, 1, 2 - 2 * step / steps)
            z, gain = self._noise(u[rows], torch.addmm(self._last, basis, change * units))
            misfit = _misfit(gain - 0.5 * (z * z).sum(1), depths[rows], half_weight, first)
            gradients = list(torch.autograd.grad(misfit, weights))
            if gradients[0].sum().isfinite():
                with torch.no_grad():
                    rate = _RATE * pace
                    adam(weights, gradients, means, squares, [], counts, lr=rate, **_ADAM)
        self._last += basis @ (change.detach() * units)

    @torch.no_grad()
    def inverse(self, points: Array) -> tuple[Array, Array]:
        z, gain = (x.double().numpy() for x in self._noise(self._whitened(points), self._last))
        return z, self.base.log_prob(z) + gain - np.linalg.slogdet(self._root)[1]

    @torch.no_grad()
    def forward(self, noise: Array) -> tuple[Array, Array]:
        z, u = torch.from_numpy(noise).float(), torch.zeros(noise.shape)
        for j in range(self.dimension):
            of_axis = self._conditionals(u, self._last[:, j :: self.dimension])
            shift, log_scale, skew = (x[:, 0] for x in of_axis)
            e = unskew(z[:, j] + skew, skew)
            u[:, j] = (shift + log_scale.exp() * e).clamp(-_FARTHEST, _FARTHEST)
        points = self._mean + u.double().numpy() @ self._root.T
        return points, self.log_prob(points)
