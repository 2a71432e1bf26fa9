"""A few draws of a person's posterior, at which neural likelihoods are compared."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.posterior import Posterior
from choicefit.networks.neural_likelihood import GROUPINGS, NeuralLikelihood
from choicefit.samplers.tuning import TUNING
from choicefit.samplers.weights import linear_shifts

# Cells times draws, which bounds memory, and the fewest draws that it may leave.
_MOST_VALUES, _FEWEST = 1_000_000, 64


class Outline:
    """A posterior, and the first of some draws of its ``coefficients`` (dimension, draws)."""

    DRAWS: ClassVar[int] = 256
    """The most that it keeps."""

    def __init__(self, posterior: Posterior, coefficients: Array) -> None:
        count = np.clip(_MOST_VALUES // posterior.design.cells, _FEWEST, self.DRAWS)
        self.posterior, self.coefficients = posterior, coefficients[:, :count]

    @classmethod
    def of_scores(cls, posterior: Posterior, scores: Array) -> "Outline":
        return cls(posterior, posterior.design.scoring.coefficients(scores[: cls.DRAWS]))

    def values(self, cells: Array | None = None) -> Array:
        """The parameters (slots, cells, draws) of these cells, or of all."""
        parameter_map = self.posterior.design.parameter_map
        chosen = parameter_map if cells is None else parameter_map.stacked(cells)
        return self.posterior.family.clip(chosen.values(self.coefficients))

    def changes(self, before: NeuralLikelihood, others: Iterable[NeuralLikelihood]) -> Array:
        """(others, draws): each one's log-likelihood less that of ``before``."""
        values = self.values()
        first, *rest = (self.posterior.under(x).likelihood(values) for x in (before, *others))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.array(rest) - first, posinf=0, neginf=0).sum(axis=1)

    def shift(self, before: NeuralLikelihood, others: Iterable[NeuralLikelihood]) -> float:
        """How far the ``others`` move the worst mean: their root mean square, in posterior SDs."""
        shifts = linear_shifts(self.coefficients.T, self.changes(before, others))
        return float(np.sqrt((shifts**2).mean(axis=0)).max())


def coarsest(network: NeuralLikelihood, people: Sequence[Outline]) -> NeuralLikelihood:
    """The network with the widest groups of trials that change nobody's log-likelihood."""
    *grouped, ungrouped = map(network.grouped, GROUPINGS)
    errors = [np.sqrt((x.changes(ungrouped, grouped) ** 2).mean(axis=1)) for x in people]
    close = np.max(errors, axis=0) < TUNING.grouping_error
    return next((x for x, good in zip(grouped, close, strict=True) if good), ungrouped)
