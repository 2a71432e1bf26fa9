"""Each cell's likelihood by the posterior network alone: q(φ | trials) over the training prior."""

from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.inference.posterior import CellLikelihood, Posterior
from choicefit.networks.evaluation import Density
from choicefit.networks.features import Description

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


def composed(
    trained: "Trained", posterior: Posterior, cell: Array, pieces: Description
) -> CellLikelihood:
    """A cell's likelihood is the product of its pieces'. Cells without a piece are exact."""
    family, taught = posterior.family, posterior.family.taught
    priors = [trained.card["prior"][taught.slots[slot].name] for slot, _ in taught.axes]
    prior = np.array([[axis[name] for axis in priors] for name in ("mean", "sd")])
    density, (covered, firsts) = Density.of(trained.network, pieces.features), np.unique(cell, True)
    rest = np.setdiff1d(np.arange(posterior.design.cells), covered)
    others = posterior.cells.select(rest)

    def likelihood(values: Array) -> Array:
        targets, terms = _targets(family.to_coordinates(values), cell, *pieces[1:], prior)
        result = np.empty(values.shape[1:])
        result[covered] = np.add.reduceat(terms + density(targets), firsts)
        if rest.size:
            result[rest] = family.exact.of_cells(values[:, rest], others)
        return result

    return likelihood
