"""A table of the decision-time CDF, built once for a cell and read twice for each trial.

A row holds the CDF on one panel as a polynomial, and then that polynomial's estimated error.
"""

import numpy as np
from numpy.polynomial import legendre

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.panels import (
    ORDER,
    TO_LEGENDRE,
    WEIGHTS,
    LogDensity,
    Work,
    misfit,
    place_nodes,
)
from choicefit.likelihoods.vector_math import exp

# Row j: the power-series coefficients, on (-1, 1), of the integral of node j's Lagrange polynomial.
_TO_INTEGRAL = np.array([legendre.leg2poly(legendre.legint(c, lbnd=-1)) for c in TO_LEGENDRE.T])
_ERROR = ORDER + 1

INSIDE = 1 - 1e-13
"""A factor that keeps a position on the table's last edge inside the last panel."""


@routine
def tabulate(
    log_density: LogDensity,
    p: Array,
    response: int,
    start: float,
    width: float,
    panels: int,
    work: Work,
) -> None:
    """Fill ``work.table`` with the mass accumulated from log time ``start``."""
    times, values, scratch, table = work
    place_nodes(times, start, width, panels)
    log_density(p, response, times, panels * ORDER, values, scratch)
    for i in range(panels * ORDER):
        values[i] = exp(values[i]) * times[i] * (0.5 * width)
    before = 0.0
    for panel in range(panels):
        for power in range(ORDER + 1):
            coefficient = 0.0
            for j in range(ORDER):
                coefficient += _TO_INTEGRAL[j, power] * values[panel * ORDER + j]
            table[panel, power] = coefficient
        table[panel, 0] += before
        table[panel, _ERROR] = misfit(values, panel)
        for j in range(ORDER):
            before += WEIGHTS[j] * values[panel * ORDER + j]


@inline
def _read(table: Array, position: float) -> tuple[float, float]:
    panel = np.uint32(position)
    x = 2 * (position - panel) - 1
    value = table[panel, ORDER]
    for power in range(ORDER - 1, -1, -1):
        value = value * x + table[panel, power]
    return value, table[panel, _ERROR]


@inline
def mass_between(table: Array, first: float, second: float) -> tuple[float, float]:
    """The mass between two positions, counted in panels, and an estimate of its error."""
    low, low_error = _read(table, first)
    high, high_error = _read(table, second)
    # The misfit oscillates, so its integral stops growing after a fraction of a panel.
    return high - low, (low_error + high_error) * min(0.3 * (second - first), 0.03) + 1e-14 * high
