"""What a network is trained toward: first the true parameters, then the exact posterior's shape."""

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
_POINTS, _GROUP = 8, 128
# Draws are widened by this range of factors, since other cells pull a shared parameter away.
_SPREADS = (0.9, 2.0)
# The share of cells that the model does not quite fit, and their most jitter in prior SDs.
_MISFITS, _JITTER = 0.6, 0.5
# A rarely used component can be very wide, so draws are kept within this many prior SDs.
_REACH = 5.0
# A point this many nats under a cell's best counts half, and one is never put deeper than this.
_HALF_WEIGHT, _DEEPEST = 8.0, 200.0
# Keeps q near a calibrated posterior, also past the bounds where no point falls.
_TRUTH_WEIGHT = 0.2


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

    The variance of that difference is what a fit loses in efficiency, summed over its cells. It
    needs no true value, so it can teach cells that the model does not quite fit, as real ones are.
    Draws are moved to the nearest valid parameters, the only ones that a fit ever asks about.
    """

    def examples(self, count: int, rng: np.random.Generator) -> list[Array]:
        return stream.gather(self._group, -(-count // _GROUP), rng)

    def _group(self, rng: np.random.Generator) -> tuple[Array, ...]:
        family, window = self.family, stream.draw_windows(1, rng)
        jitter = _JITTER * (rng.random() < _MISFITS)
        response, rt, described, targets = stream.simulate_group(
            family, window.repeat(_GROUP, 0), rng, jitter
        )
        cells, size = rt.shape
        if not cells:
            return self._group(rng)
        mean, sd = stream.training_prior(family)
        drawn = described.to_coordinates(self._draws(described.features, rng))
        values = family.from_coordinates(drawn.clip(mean - _REACH * sd, mean + _REACH * sd).T)
        cell = np.arange(cells).repeat(size)
        trials = Cells.from_trials(
            cell, response.ravel(), rt.ravel(), family.responses, Window(*window[0])
        )
        coordinates = family.to_coordinates(values).T
        exact = family.likelihood.of_cells(values, trials).clip(-1e30)
        exact -= 0.5 * (((coordinates - mean) / sd) ** 2).sum(axis=-1).T
        exact = np.maximum(exact - exact.max(axis=1, keepdims=True), -_DEEPEST)
        points = described.to_targets(coordinates).swapaxes(0, 1)
        return described.features, targets, np.full(cells, not jitter), points, exact

    @torch.no_grad()
    def _draws(self, features: Array, rng: np.random.Generator) -> Array:
        device = self.estimator.net.target_sd.device
        draws = self.estimator.sample(
            torch.Size([_POINTS]),
            torch.from_numpy(features).to(device),
            generator=torch.Generator(device).manual_seed(int(rng.integers(2**63))),
            spread=torch.linspace(*_SPREADS, _POINTS, device=device)[:, None],
        )
        return draws.nan_to_num().cpu().numpy()

    def loss(self, batch: list[Tensor]) -> Tensor:
        features, targets, is_true, points, exact = batch
        log_q = self.estimator.log_prob(torch.cat([targets[None], points.swapaxes(0, 1)]), features)
        at_truth, log_q, exact = log_q[0], log_q[1:], exact.T
        with torch.no_grad():  # a point matters if either density is high there
            height = torch.maximum(exact, log_q - log_q.gather(0, exact.argmax(0)[None]))
            weights = 1 / (1 + (height.clamp(max=0) / _HALF_WEIGHT) ** 2)
            weights /= weights.sum(0)
        # The variance as a mean over pairs, with a square that turns linear for large errors.
        gaps = (exact - log_q)[:, None] - (exact - log_q)
        spread = (weights[:, None] * weights * ((0.25 + gaps * gaps).sqrt() - 0.5)).sum((0, 1))
        return spread - _TRUTH_WEIGHT * is_true * at_truth
