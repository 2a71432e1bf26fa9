"""What a network is trained toward: first the true parameters, then the exact posterior's shape."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.networks.estimator import CellEstimator
from choicefit.training import stream

# Points for each cell, and cells that share a size and a window.
_POINTS, _GROUP = 12, 64
# Draws are widened, since other cells pull a shared parameter away from this cell's centre.
_SPREAD = 1.15
# A rarely used component can be very wide, so draws are kept within this many prior SDs.
_REACH = 6.0
# A point this many nats under a cell's best counts as just that far.
_DEPTH = 30.0
# Keeps q near a calibrated posterior, also past the bounds where no point falls.
_TRUTH_WEIGHT = 0.05


@dataclass(frozen=True)
class Truth:
    """Neural posterior estimation: maximise q at the parameters that made each cell."""

    family: Family
    estimator: CellEstimator

    def examples(self, count: int, rng: np.random.Generator) -> list[Array]:
        return stream.simulate_cells(self.family, count, rng)

    def loss(self, batch: list[Tensor]) -> Tensor:
        features, targets = batch
        return self.estimator.loss(targets, features)


class Shape(Truth):
    """Make log q differ from the exact log posterior by a constant, at draws from q.

    The variance of that difference is what a fit loses in efficiency, summed over its cells. Its
    gradient is far less noisy than that of one true value. Draws are moved to the nearest valid
    parameters, the only ones that a fit ever asks about.
    """

    def examples(self, count: int, rng: np.random.Generator) -> list[Array]:
        return stream.gather(self._group, -(-count // _GROUP), rng)

    def _group(self, rng: np.random.Generator) -> tuple[Array, ...]:
        family, window = self.family, stream.draw_windows(1, rng)
        response, rt, described, targets = stream.simulate_group(
            family, window.repeat(_GROUP, 0), rng
        )
        cells, size = rt.shape
        if not cells:
            return (
                described.features,
                targets,
                np.empty((0, _POINTS, targets.shape[1])),
                np.empty((0, _POINTS)),
            )
        device = self.estimator.net.target_sd.device
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        with torch.no_grad():
            features = torch.from_numpy(described.features).to(device)
            draws = self.estimator.sample(
                torch.Size([_POINTS]), features, generator=generator, spread=_SPREAD
            )
        mean, sd = stream.training_prior(family)
        drawn = described.to_coordinates(draws.cpu().numpy())
        values = family.from_coordinates(drawn.clip(mean - _REACH * sd, mean + _REACH * sd).T)
        cell = np.arange(cells).repeat(size)
        trials = Cells.from_trials(cell, response.ravel(), rt.ravel(), 2, Window(*window[0]))
        coordinates = family.to_coordinates(values).T
        exact = family.likelihood.of_cells(values, trials).clip(-1e30)
        exact -= 0.5 * (((coordinates - mean) / sd) ** 2).sum(axis=-1).T
        exact = np.maximum(exact - exact.max(axis=1, keepdims=True), -_DEPTH)
        return described.features, targets, described.to_targets(coordinates).swapaxes(0, 1), exact

    def loss(self, batch: list[Tensor]) -> Tensor:
        features, targets, points, exact = batch
        log_q = self.estimator.log_prob(torch.cat([targets[None], points.swapaxes(0, 1)]), features)
        # log mean(w) - mean(log w) for w = exact / q. Where it is small it is half the variance of
        # log w. Its gradient is bounded, and falls hardest on the points where q is too low.
        log_w = exact.T - log_q[1:]
        return log_w.logsumexp(0) - math.log(_POINTS) - log_w.mean(0) - _TRUTH_WEIGHT * log_q[0]
