"""A vector with an element for each response, as its mean and its trends over the responses."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from choicefit.compiled import Array
from choicefit.families.parameter import Coordinate


@cache
def trends(responses: int) -> Array:
    """Orthonormal polynomials over the responses, from the linear one up."""
    basis, upper = np.linalg.qr(legendre.legvander(np.linspace(-1, 1, responses), responses - 1))
    return (basis * np.sign(np.diag(upper))).T[1:]


def trend_axes(name: str, responses: int, sd: float) -> list[Coordinate]:
    """An axis for each of those. Reversing the responses changes the sign of the odd ones."""
    return [
        Coordinate(f"trend {i} of {name}", 0.0, sd, mirrored=i % 2 == 1)
        for i in range(1, responses)
    ]
