"""Integrals of a decision-time density over panels of Gauss-Legendre nodes in log time.

A family supplies ``log_density(p, response, t, n, out, scratch)`` and ``span(p, response)``; see
``likelihoods.ddm``. On each panel the density is a polynomial through its nodes, whose highest
Legendre coefficients measure how well it fits.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.vector_math import exp

LogDensity = Callable[[Array, int, Array, int, Array, Array], None]
Span = Callable[[Array, int], tuple[float, float, float]]

ORDER = 8
MOST_PANELS = 128
BLOCK = ORDER * MOST_PANELS
"""The most times that one call handles."""

NODES, WEIGHTS = legendre.leggauss(ORDER)
TO_LEGENDRE = np.ascontiguousarray(np.linalg.inv(legendre.legvander(NODES, ORDER - 1)))

# Quadrature is exact to twice the degree of the fit, so its error is about the square of this.
_MISFIT = 3e-4
_REFINEMENTS = 12
# Where an absolute error will do, panels start so much wider, and that square has this margin.
_COARSER, _SAFETY = 3.0, 1.0


class Work(NamedTuple):
    """Memory that the routines reuse, so that inner loops allocate nothing."""

    times: Array
    values: Array
    scratch: Array
    table: Array


@routine
def workspace() -> Work:
    table = np.empty((MOST_PANELS, ORDER + 2))
    return Work(np.empty(BLOCK), np.empty(BLOCK), np.empty((3, BLOCK)), table)


@inline
def panel_count(length: float, step: float) -> int:
    count = length / step
    return int(count) + 1 if 0 <= count < MOST_PANELS else MOST_PANELS


@inline
def place_nodes(times: Array, start: float, width: float, panels: int) -> None:
    """Fill ``times`` with the nodes of ``panels`` panels of this width, from log time ``start``."""
    for panel in range(panels):
        for j in range(ORDER):
            times[panel * ORDER + j] = start + width * (panel + 0.5 + 0.5 * NODES[j])
    for i in range(panels * ORDER):
        times[i] = exp(times[i])


@inline
def misfit(values: Array, panel: int) -> float:
    """The size of a panel's two highest Legendre coefficients, the lower one discounted."""
    last, before = 0.0, 0.0
    for j in range(ORDER):
        last += TO_LEGENDRE[ORDER - 1, j] * values[panel * ORDER + j]
        before += TO_LEGENDRE[ORDER - 2, j] * values[panel * ORDER + j]
    return abs(last) + 0.2 * abs(before)


@routine
def log_integral(
    log_density: LogDensity,
    span: Span,
    p: Array,
    response: int,
    limits: tuple[float, float],
    line: tuple[float, float],
    negligible: float,
    work: Work,
) -> float:
    """log ∫ (line[0] + line[1] t) f(t) dt between ``limits``, to a relative error near 1e-7.

    Panels are doubled, and empty ones dropped from the ends, until they fit. That zooms in on a
    far tail. An absolute error under ``negligible`` is accepted at once. That makes an RT window,
    whose tails are small, several times cheaper.
    """
    earliest, latest, step = span(p, response)
    # Outside its span the density falls so fast that these margins hold all that is left.
    high = min(limits[1], latest + max(limits[0], 0.0))
    low = max(limits[0], min(earliest, 0.25 * high))
    if not 0 < low < high:
        return -math.inf
    times, values, scratch, masses = work
    start, length = math.log(low), math.log1p((high - low) / low)
    panels, result = panel_count(length, step * (_COARSER if negligible else 1)), -math.inf
    for _ in range(_REFINEMENTS):
        width, n = length / panels, panels * ORDER
        place_nodes(times, start, width, panels)
        log_density(p, response, times, n, values, scratch)
        peak = -math.inf
        for i in range(n):
            peak = max(peak, values[i])
        if not peak > -math.inf:
            break
        for i in range(n):
            values[i] = exp(values[i] - peak) * times[i] * (line[0] + line[1] * times[i])
        total, error = 0.0, 0.0
        for panel in range(panels):
            mass = 0.0
            for j in range(ORDER):
                mass += WEIGHTS[j] * values[panel * ORDER + j]
            masses[panel, 0] = mass
            total += mass
            error += misfit(values, panel)
        result = peak + math.log(0.5 * width * total) if total > 0 else -math.inf
        likely = error * min(_SAFETY * error / total, 1.0) * width * math.exp(peak)
        if error <= _MISFIT * total or likely < negligible:
            break
        first, last = 0, panels - 1
        # One empty panel stays at each end: its neighbour's mass may sit against their border.
        while first + 1 < last and masses[first, 0] + masses[first + 1, 0] < 1e-12 * total:
            first += 1
        while first + 1 < last and masses[last, 0] + masses[last - 1, 0] < 1e-12 * total:
            last -= 1
        start, length = start + first * width, (last + 1 - first) * width
        panels = min(max(2 * (last + 1 - first), 8), MOST_PANELS)
    return result
