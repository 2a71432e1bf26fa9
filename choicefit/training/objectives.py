"""What each network is trained toward: its examples, and their losses."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from choicefit.families.family import Family
from choicefit.networks.estimator import CellEstimator
from choicefit.networks.likelihood import LikelihoodNetwork
from choicefit.networks.posterior import PosteriorNetwork
from choicefit.networks.views import binomials
from choicefit.training import stream
from choicefit.training.designs import Experiment

Generator = np.random.Generator

# A binomial's points; how much they are widened, as other cells pull; their reach in prior SDs.
_POINTS, _SPREADS, _REACH = 8, (0.9, 2.0), 5.0
# A point this many nats under a cell's best counts half, and none is put deeper than this.
_HALF_WEIGHT, _DEEPEST = 8.0, 200.0
# Keeps q a calibrated posterior while its shape is trained.
_TRUTH_WEIGHT = 0.2


@dataclass(frozen=True)
class NPELoss:
    """Neural posterior estimation: maximise q at the parameters that made each cell.

    This is the loss of Papamakarios & Murray (2016), with the prior as the only proposal.
    """

    half_precision: ClassVar[bool] = True
    """Whether its network may multiply in bfloat16."""
    family: Family
    network: PosteriorNetwork

    def examples(self, count: int, rng: Generator, device: str) -> list[Tensor]:
        make = partial(stream.described_cells, self.family, device=device)
        return stream.gather(make, count, rng, device)

    def loss(self, batch: list[Tensor]) -> Tensor:
        features, targets = batch
        return CellEstimator(self.network).loss(targets, features)


@dataclass(frozen=True)
class DesignLoss(NPELoss):
    """The same for whole people, and the scores of all of a design's free values."""

    experiment: Experiment

    def examples(self, count: int, rng: Generator, device: str) -> list[Tensor]:
        return stream.gather(partial(self.experiment.described, device=device), count, rng, device)


class BinomialLoss(NPELoss):
    """For a binomial, also make log q differ from the exact log posterior by a constant.

    The variance of that difference is what a fit loses in efficiency, summed over its cells.
    """

    half_precision: ClassVar[bool] = False

    def examples(self, count: int, rng: Generator, device: str) -> list[Tensor]:
        family, (mean, sd) = self.family, self.family.training_prior
        truth, size = rng.normal(mean, sd, (count, 1)), stream.draw_sizes(family, rng, count)
        stopped = rng.binomial(size, family.from_coordinates(truth.T)[0])
        described = binomials(stopped, size - stopped, np.zeros_like(size))
        cells = np.column_stack([stopped, size, described.gain, described.offset])
        columns = described.features, described.to_targets(truth), cells
        return [torch.tensor(x, dtype=torch.float32, device=device) for x in columns]

    @cached_property
    def _generator(self) -> torch.Generator:
        return torch.Generator(self.network.target_sd.device).manual_seed(0)

    @torch.no_grad()
    def _points(self, features: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Widened draws from q, and the exact log posterior there, less its highest."""
        (stopped, size, gain, offset), (mean, sd) = cells.T, self.family.training_prior[:, 0]
        draws = self.network.sample(_POINTS, features, self._generator)[..., 0].nan_to_num()
        centre, spreads = draws.median(0).values, torch.linspace(*_SPREADS, _POINTS).to(draws)
        odds = (centre + spreads[:, None] * (draws - centre) - offset) / gain
        odds = odds.clamp(mean - _REACH * sd, mean + _REACH * sd).double()
        exact = stopped * odds - size * functional.softplus(odds) - 0.5 * ((odds - mean) / sd) ** 2
        points = (gain * odds + offset).float()[..., None]
        return points, (exact - exact.amax(0)).clamp(min=-_DEEPEST).float()

    def loss(self, batch: list[Tensor]) -> Tensor:
        features, targets, cells = batch
        points, exact = self._points(features, cells)
        log_q = self.network.log_prob(points, features)
        with torch.no_grad():  # a point matters if either density is high there
            log_prob = torch.maximum(exact, log_q - log_q.gather(0, exact.argmax(0)[None]))
            weights = 1 / (1 + (log_prob.clamp(max=0) / _HALF_WEIGHT) ** 2)
            weights /= weights.sum(0)
        # The variance as a mean over pairs, with a square that turns linear for large errors.
        gaps = (exact - log_q)[:, None] - (exact - log_q)
        spread = (weights[:, None] * weights * ((0.25 + gaps * gaps).sqrt() - 0.5)).sum((0, 1))
        return spread + _TRUTH_WEIGHT * super().loss([features, targets])


@dataclass(frozen=True)
class NLELoss:
    """Neural likelihood estimation (Papamakarios, Sterratt & Murray 2019), of decisions."""

    half_precision: ClassVar[bool] = False
    family: Family
    network: LikelihoodNetwork

    def examples(self, count: int, rng: Generator, device: str) -> list[Tensor]:
        # These cells are small, so a CPU takes them in one group.
        return stream.decisions(self.family, count, rng, device)

    def loss(self, batch: list[Tensor]) -> Tensor:
        return -self.network.log_prob(*batch).mean(1)


type Objective = NPELoss | NLELoss
