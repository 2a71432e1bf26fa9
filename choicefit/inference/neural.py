"""What a family's networks make of one person, in two passes.

First, the posterior network looks at each cell alone, and the fit starts where the cells best
agree. Second, the decision network reads the trials at those shared values, however far the other
cells have pulled them from this one's own posterior.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array
from choicefit.inference import optimise, peaks
from choicefit.inference.compose import composed
from choicefit.inference.posterior import CellLikelihood, Posterior, Residuals
from choicefit.inference.proposal import Proposal
from choicefit.networks.features import Description
from choicefit.networks.learned import Learned
from choicefit.networks.views import view_of

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator

_DRAWS = 128


@dataclass(frozen=True)
class Neural:
    """A stand-in for the exact likelihood, and any first pass."""

    likelihood: CellLikelihood
    cell: Array | None = None
    """The cell of each piece that the posterior network saw."""
    alone: Array | None = None
    """Coordinates (pieces, axes, draws) from each piece's own posterior."""

    def peak(self, posterior: Posterior, rng: Generator, nats: float = 0.1) -> Proposal:
        """The normal approximation at the stand-in's peak."""
        f = posterior.density(self.likelihood, soft=True)
        if self.alone is not None:
            centre = np.zeros(posterior.dimension)
            start, precision = optimise.least_squares(self._disagreement(posterior), centre, 1e-2)
            if np.isfinite(f(start.point[None])).all():
                peak = optimise.maximise_along(f, start.point, precision, nats)
                return Proposal.around(peak.point, optimise.laplace(f, peak))
        return peaks.laplace(posterior, self.likelihood, 1, rng, nats)

    def _disagreement(self, posterior: Posterior) -> Residuals:
        """How far scores put each piece from a normal fitted to its own posterior."""
        assert self.alone is not None
        mean = self.alone.mean(axis=2, keepdims=True)
        covariance = (self.alone - mean) @ (self.alone - mean).mT / _DRAWS
        whitener = np.linalg.inv(np.linalg.cholesky(covariance + 1e-9 * np.eye(mean.shape[1])))

        def misses(values: Array) -> Array:
            coordinates = posterior.family.to_coordinates(values).swapaxes(0, 1)[self.cell]
            return (whitener @ (coordinates - mean)).reshape(-1, values.shape[2])

        return posterior.residuals(misses, True)


def _alone(trained: "Trained", pieces: Description, rng: Generator) -> Array:
    import torch  # the networks have loaded it by now

    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    targets = trained.network.sample(_DRAWS, torch.from_numpy(pieces.features), generator)
    return pieces.to_coordinates(targets.nan_to_num().double().numpy()).transpose(1, 2, 0)


def neural(trained: "Trained | None", posterior: Posterior, rng: Generator) -> Neural | None:
    """None if there is a likelihood, and the posterior network can see under half of the cells."""
    if trained is None:
        return None
    family, cells = posterior.family, posterior.cells
    pieces = view_of(family).pieces(family, cells, trained.card["trials"][1], rng)
    if pieces and np.unique(pieces[0]).size >= len(cells.edges) / 2:
        if not trained.decisions:
            return Neural(composed(trained, posterior, *pieces))
        first = pieces[0], _alone(trained, pieces[1], rng)
        return Neural(Learned(trained.decisions, family, cells), *first)
    if family.likelihood or not trained.decisions:
        return None
    return Neural(Learned(trained.decisions, family, cells))
