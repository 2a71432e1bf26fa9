"""How far counts lie from a model's predictions: G² and Pearson's chi-square."""

from typing import NamedTuple

import numpy as np
from scipy import special

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Cells
from choicefit.likelihoods.ratings import RatingLikelihood


class Goodness(NamedTuple):
    g2: float
    chi2: float
    df: int


def goodness(family: Family, cells: Cells, values: Array, free: int) -> Goodness:
    """For parameters (slots, cells), of which ``free`` values were estimated."""
    assert isinstance(family.likelihood, RatingLikelihood)
    observed = cells.counts
    expected = family.likelihood.probabilities(values).T * cells.answered[:, None]
    pearson = np.sum((observed - expected) ** 2 / np.maximum(expected, 1e-300))
    df = observed.size - len(observed) - free
    return Goodness(2 * special.rel_entr(observed, expected).sum(), float(pearson), df)
