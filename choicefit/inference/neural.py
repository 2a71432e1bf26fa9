"""What a family's networks make of one person."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.families.family import Distribution, Family
from choicefit.inference import modes
from choicefit.inference.posterior import LogLikelihood, Posterior
from choicefit.networks.evaluation import Density
from choicefit.networks.features import Description
from choicefit.networks.neural_likelihood import GROUPINGS, NeuralLikelihood
from choicefit.networks.views import view_of
from choicefit.samplers import optimise, smc
from choicefit.samplers.optimise import Normal, Residuals
from choicefit.samplers.protocols import Proposal
from choicefit.samplers.triangular import TriangularMap

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# Dividing by the training prior magnifies whatever lies far out in it, once for every cell, so the
# division stops growing at this many SDs.
_REACH = 4.0

Generator = np.random.Generator

_DRAWS = 128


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
) -> LogLikelihood:
    """A cell's likelihood is the product of its pieces'. Cells without a piece are exact."""
    family, training_family = posterior.family, posterior.family.training_family
    priors = [
        trained.card["prior"][training_family.slots[slot].name] for slot, _ in training_family.axes
    ]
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


@dataclass(frozen=True)
class Neural:
    """A person's posterior with the neural likelihood, and what the posterior network saw."""

    posterior: Posterior
    cell: Array | None = None
    """The cell of each piece of the trials that the posterior network saw."""
    separate: Array | None = None
    """Coordinates (pieces, axes, draws) from the posterior of each piece by itself."""

    @property
    def likelihood(self) -> NeuralLikelihood:
        """That of the likelihood network, for a family that has one."""
        assert isinstance(self.posterior.distribution, NeuralLikelihood)
        return self.posterior.distribution

    def mode(self, rng: Generator, nats: float = 0.1) -> Normal:
        """The Laplace approximation, climbed from where the pieces' posteriors agree best."""
        posterior, f = self.posterior, self.posterior.density(soft=True)
        if self.separate is not None:
            centre = np.zeros(posterior.dimension)
            start, precision = optimise.least_squares(self._disagreement(), centre, 1e-2)
            if np.isfinite(f(start.point[None])).all():
                return optimise.laplace(f, optimise.maximise_along(f, start.point, precision, nats))
        return modes.laplace(posterior, modes.random_starts(posterior, 1, rng), nats)

    def adapted(self, rng: Generator) -> tuple[Proposal, smc.Weighted]:
        """A proposal that is fitted to the posterior around its mode, and some weighted draws."""
        return smc.adapt(self.posterior.density(), TriangularMap.around(*self.mode(rng)), rng)

    def _disagreement(self) -> Residuals:
        """How far scores put each piece from a normal fitted to its separate posterior."""
        assert self.separate is not None
        mean = self.separate.mean(axis=2, keepdims=True)
        covariance = (self.separate - mean) @ (self.separate - mean).mT / _DRAWS
        whitener = np.linalg.inv(np.linalg.cholesky(covariance + 1e-9 * np.eye(mean.shape[1])))

        def errors(values: Array) -> Array:
            coordinates = self.posterior.family.to_coordinates(values).swapaxes(0, 1)[self.cell]
            return (whitener @ (coordinates - mean)).reshape(-1, values.shape[2])

        return self.posterior.residuals(errors, True)


def _separate(trained: "Trained", pieces: Description, rng: Generator) -> Array:
    import torch  # the networks have loaded it by now

    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    targets = trained.network.sample(_DRAWS, torch.from_numpy(pieces.features), generator)
    return pieces.to_coordinates(targets.nan_to_num().double().numpy()).transpose(1, 2, 0)


def distribution_of(family: Family, trained: "Trained | None") -> Distribution:
    """The family's exact likelihood, or if it has none, that of its likelihood network."""
    if family.likelihood or not (trained and trained.decisions):
        return family.exact
    return NeuralLikelihood(family, trained.decisions.weights)


def neural(trained: "Trained | None", posterior: Posterior, rng: Generator) -> Neural | None:
    """None if there is a likelihood, and under half of the cells are large enough for a network."""
    if trained is None:
        return None
    family, cells = posterior.family, posterior.cells
    pieces = view_of(family).pieces(family, cells, trained.card["trials"][1], rng)
    seen = pieces if pieces and np.unique(pieces[0]).size >= len(cells.edges) / 2 else None
    if not trained.decisions:
        return Neural(posterior.using(composed(trained, posterior, *seen))) if seen else None
    if family.likelihood and not (seen or cells.window.go_no_go):
        return None
    posterior = posterior.under(NeuralLikelihood(family, trained.decisions.weights, GROUPINGS[0]))
    if not seen or posterior.tabulated:
        return Neural(posterior)
    return Neural(posterior, seen[0], _separate(trained, seen[1], rng))
