"""A proposal for a long, curved ridge: a small autoregressive flow, fitted to one log density.

It is fitted by regression on the density's values, which say far more than draws do, so a few
thousand evaluations are enough. That pays where evaluations are costly.
"""

from typing import Any

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor
from torch.nn import functional

from choicefit.compiled import Array

_HIDDEN, _BATCH, _STEPS, _RATE = 64, 256, 350, 0.01
# Where a residual's log density may step up or down, and the grid on which it is integrated.
_STEPS_AT, _GRID = torch.linspace(-3.6, 3.6, 7), np.linspace(-12, 12, 241)
_FAR = 1e6


class Flow:
    """u = shift(u) + scale(u) e, where each axis of u depends on the earlier ones alone.

    u is the point in the units of a normal approximation, loosest axis first. Each residual e has
    a learned shape, and their normal scores are drawn from a Student t.
    """

    def __init__(self, points: Array, weights: Array, rng: np.random.Generator) -> None:
        self.mean, covariance = weights @ points, np.cov(points.T, aweights=weights)
        size, order = self.mean.size, np.argsort(-np.diag(covariance))
        self._root = np.linalg.cholesky(covariance[np.ix_(order, order)])[np.argsort(order)]
        self._noise = stats.multivariate_t(np.zeros(size), df=6 + 1.5 * size)
        # Most hidden units see only the first few axes, along which the ridge runs.
        axis, sees = torch.arange(size), (torch.linspace(0, 0.99, _HIDDEN) ** 2 * size).floor()
        masks = [axis[:, None] <= sees, sees[:, None] <= sees]
        masks += [(x[:, None] < axis).repeat(1, 2) for x in (sees, axis)]
        self._masks = [mask.float() for mask in masks]
        shapes: list[Any] = [*(mask.shape for mask in masks), _HIDDEN, _HIDDEN, 2 * size, (size, 7)]
        sds = [0.6 / np.sqrt(sees.numpy() + 1), 0.1, 0, 0, 0.7, 0.3, 0, 0]
        self._weights = [
            torch.tensor(sd * rng.standard_normal(shape), dtype=torch.float32, requires_grad=True)
            for sd, shape in zip(sds, shapes, strict=True)
        ]
        self._tabulate()

    def _conditionals(self, u: Tensor) -> tuple[Tensor, Tensor]:
        first, second, last, direct = map(torch.mul, self._weights, self._masks)
        hidden = functional.silu(torch.addmm(self._weights[4], u, first))
        hidden = hidden + functional.silu(torch.addmm(self._weights[5], hidden, second))
        shift, raw = (torch.addmm(self._weights[6], hidden, last) + u @ direct).chunk(2, 1)
        return shift, 1.5 * torch.tanh(0.2 * raw)

    def _residuals(self, u: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = self._conditionals(u)
        return (u - shift) * (-log_scale).exp(), log_scale.sum(1)

    def _shape(self, e: Tensor) -> Tensor:
        """Each residual's log density, up to a constant."""
        return 2 * (self._weights[7] * (e[..., None] - _STEPS_AT).tanh()).sum(-1) - 0.5 * e * e

    @torch.no_grad()
    def _tabulate(self) -> None:
        """The map between residuals and their normal scores, continued as a line at both ends."""
        logs = self._shape(torch.from_numpy(_GRID[:, None])).numpy().T
        below, above = (np.logaddexp.accumulate(x, axis=1) for x in (logs, logs[:, ::-1]))
        odds = below[:, :-1] - above[:, -2::-1]
        scores = -np.sign(odds) * special.ndtri_exp(-np.logaddexp(0, np.abs(odds)))
        self._scores = np.pad(scores, ((0, 0), (1, 1)), constant_values=(-_FAR, _FAR))
        self._edges = np.r_[-_FAR, (_GRID[1:] + _GRID[:-1]) / 2, _FAR]

    def _whitened(self, points: Array) -> Tensor:
        return torch.from_numpy(np.linalg.solve(self._root, (points - self.mean).T).T).float()

    def fit(self, points: Array, heights: Array, rng: np.random.Generator) -> None:
        """Make the log density, before the t widens it, differ from ``heights`` by a constant."""
        usable, half_weight = np.isfinite(heights), 0.6 * self.mean.size
        u, heights = self._whitened(points[usable]), heights[usable]
        depths = torch.from_numpy((heights - np.quantile(heights, 0.98)).clip(-200)).float()
        optimiser = torch.optim.Adam(self._weights, betas=(0.9, 0.98), fused=True)
        for step, rows in enumerate(torch.from_numpy(rng.integers(len(u), size=(_STEPS, _BATCH)))):
            optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 20, 1, 2 - 2 * step / _STEPS)
            (e, log_stretch), depth = self._residuals(u[rows]), depths[rows]
            errors = depth - self._shape(e).sum(1) + log_stretch
            with torch.no_grad():  # a point matters if either density is high there
                height = depth + (errors.median() - errors).clamp(min=0)
                weights = 1 / (1 + (height.clamp(max=0) / half_weight) ** 2)
            errors = errors - (weights**2 @ errors) / (weights @ weights)
            optimiser.zero_grad()
            (weights @ (1 + errors * errors).sqrt() / weights.sum()).backward()
            optimiser.step()
        self._tabulate()

    @torch.no_grad()
    def log_density(self, points: Array, spread: float = 1.0) -> Array:
        e, log_stretch = (x.double().numpy() for x in self._residuals(self._whitened(points)))
        part, axes = self._edges.searchsorted(e).clip(1, _GRID.size) - 1, np.arange(self.mean.size)
        slopes = (np.diff(self._scores) / np.diff(self._edges))[axes, part]
        scores = self._scores[axes, part] + slopes * (e - self._edges[part])
        volume = log_stretch + np.linalg.slogdet(self._root)[1] - np.log(slopes / spread).sum(1)
        return self._noise.logpdf(scores / spread) - volume

    @torch.no_grad()
    def sample(
        self, count: int, rng: np.random.Generator, spread: float = 1.0
    ) -> tuple[Array, Array]:
        """Points, and their log densities. ``spread`` widens the normal scores."""
        noise = spread * self._noise.rvs(count, rng).reshape(count, self.mean.size)
        u = torch.zeros(noise.shape)
        for j, scores in enumerate(self._scores):
            shift, log_scale = self._conditionals(u)
            e = torch.from_numpy(np.interp(noise[:, j], scores, self._edges))
            u[:, j] = shift[:, j] + log_scale[:, j].exp() * e
        points = self.mean + u.double().numpy() @ self._root.T
        return points, self.log_density(points, spread)
