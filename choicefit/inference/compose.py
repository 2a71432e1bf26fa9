"""Each cell's likelihood as a network sees it: q(φ | trials) divided by the training prior."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Cells
from choicefit.networks.evaluation import Density
from choicefit.networks.features import Description
from choicefit.networks.views import view_of

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# Dividing by the training prior magnifies whatever lies far out in it, once for every cell, so the
# division stops growing at this many SDs.
_REACH = 4.0


@kernel
def _targets(
    coordinates: Array, cell: Array, gain: Array, offset: Array, order: Array, prior: Array
) -> tuple[Array, Array]:
    """Each piece's targets (pieces, axes, draws), and minus the log of the training prior."""
    (pieces, axes), draws = order.shape, coordinates.shape[2]
    targets, surprise = np.empty((pieces, axes, draws)), np.zeros((pieces, draws))
    for piece, j in np.ndindex(pieces, axes):
        u, slope, intercept = (
            coordinates[order[piece, j], cell[piece]],
            gain[piece, j],
            offset[piece, j],
        )
        mean, per_sd = prior[0, j], 1 / prior[1, j]
        for i in range(draws):
            targets[piece, j, i] = slope * u[i] + intercept
            surprise[piece, i] += 0.5 * min(((u[i] - mean) * per_sd) ** 2, _REACH**2)
    return targets, surprise


@dataclass(frozen=True)
class NeuralLikelihood:
    """Log-likelihoods, each up to a constant, of the cells that the network covers.

    The network sees pieces, and a cell's likelihood is the product of its pieces'.
    """

    covered: Array
    """For each cell, whether it is covered."""
    cell: Array
    """Each piece's cell, in order."""
    pieces: Description
    density: Density
    prior: Array
    """The training prior's means and SDs."""

    def __call__(self, coordinates: Array) -> Array:
        """(cells, draws) for coordinates (axes, cells, draws); zero for other cells."""
        targets, terms = _targets(coordinates, self.cell, *self.pieces[1:], self.prior)
        terms += self.density(targets)
        result, starts = np.zeros(coordinates.shape[1:]), np.flatnonzero(self.covered)
        result[starts] = np.add.reduceat(terms, self.cell.searchsorted(starts))
        return result


def neural_likelihood(
    trained: "Trained", family: Family, cells: Cells, rng: np.random.Generator
) -> NeuralLikelihood | None:
    """Run the network on every cell with enough responses. None if fewer than half have."""
    if not (pieces := view_of(family).pieces(family, cells, trained.card["trials"][1], rng)):
        return None
    (cell, described), taught = pieces, family.taught
    covered = np.isin(np.arange(len(cells.edges)), cell)
    if covered.mean() < 0.5:
        return None
    priors = [trained.card["prior"][taught.slots[slot].name] for slot, _ in taught.axes]
    prior = np.array([[axis[name] for axis in priors] for name in ("mean", "sd")])
    density = Density.of(trained.network, described.features)
    return NeuralLikelihood(covered, cell, described, density, prior)
