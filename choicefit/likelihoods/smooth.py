"""Integrals of a smooth decision-time density, over panels of Gauss-Legendre nodes in log time.

A family supplies one routine or two, as ``likelihoods.ddm`` does. ``p`` has the decision
parameters.

- ``log_density(p, response, t, n, out, scratch)`` writes the log density at the positive times
  ``t[:n]`` into ``out``. It may use the three rows of ``scratch``.
- ``span(p, response)`` gives two times between which all the mass lies, and a step in log time over
  which the density is smooth. It is optional, and makes the integrals faster.

On each panel the density is a polynomial through its nodes, whose highest Legendre coefficients
measure how well it fits.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.observation import Decisions
from choicefit.likelihoods.vector_math import exp, log

Pair = tuple[float, float]
LogDensity = Callable[[Array, int, Array, int, Array, Array], None]
Span = Callable[[Array, int], tuple[float, float, float]]

_ORDER = 8
_MOST_PANELS = 128
BLOCK = _ORDER * _MOST_PANELS
"""The most times that one call handles."""

_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
_TO_LEGENDRE = np.ascontiguousarray(np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1)))

# Quadrature is exact to twice the degree of the fit, so its error is about the square of this.
_MISFIT = 3e-4
_REFINEMENTS = 12
# Where an absolute error will do, panels start so much wider, and that square has this margin.
_COARSER, _SAFETY = 3.0, 1.0

# Row j: the power-series coefficients, on (-1, 1), of the integral of node j's Lagrange polynomial.
_TO_INTEGRAL = np.array([legendre.leg2poly(legendre.legint(c, lbnd=-1)) for c in _TO_LEGENDRE.T])
_ERROR = _ORDER + 1

INSIDE = 1 - 1e-13
"""A factor that keeps a position on the table's last edge inside the last panel."""


class Work(NamedTuple):
    """Memory that the routines reuse, so that inner loops allocate nothing."""

    times: Array
    values: Array
    scratch: Array
    table: Array


@routine
def workspace() -> Work:
    table = np.empty((_MOST_PANELS, _ORDER + 2))
    return Work(np.empty(BLOCK), np.empty(BLOCK), np.empty((3, BLOCK)), table)


@inline
def panel_count(length: float, step: float) -> int:
    count = length / step
    return int(count) + 1 if 0 <= count < _MOST_PANELS else _MOST_PANELS


@inline
def _place_nodes(times: Array, start: float, width: float, panels: int) -> None:
    """Fill ``times`` with the nodes of ``panels`` panels of this width, from log time ``start``."""
    for panel in range(panels):
        for j in range(_ORDER):
            times[panel * _ORDER + j] = start + width * (panel + 0.5 + 0.5 * _NODES[j])
    for i in range(panels * _ORDER):
        times[i] = exp(times[i])


@inline
def _misfit(values: Array, panel: int) -> float:
    """The size of a panel's two highest Legendre coefficients, the lower one discounted."""
    last, before = 0.0, 0.0
    for j in range(_ORDER):
        last += _TO_LEGENDRE[_ORDER - 1, j] * values[panel * _ORDER + j]
        before += _TO_LEGENDRE[_ORDER - 2, j] * values[panel * _ORDER + j]
    return abs(last) + 0.2 * abs(before)


@routine
def log_integral(
    log_density: LogDensity,
    span: Span,
    p: Array,
    response: int,
    limits: Pair,
    line: Pair,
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
        width, n = length / panels, panels * _ORDER
        _place_nodes(times, start, width, panels)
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
            for j in range(_ORDER):
                mass += _WEIGHTS[j] * values[panel * _ORDER + j]
            masses[panel, 0] = mass
            total += mass
            error += _misfit(values, panel)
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
        panels = min(max(2 * (last + 1 - first), 8), _MOST_PANELS)
    return result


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
    """Fill ``work.table`` with the mass accumulated from log time ``start``.

    A row holds the CDF on one panel as a polynomial, and then that polynomial's estimated error.
    """
    times, values, scratch, table = work
    _place_nodes(times, start, width, panels)
    log_density(p, response, times, panels * _ORDER, values, scratch)
    for i in range(panels * _ORDER):
        values[i] = exp(values[i]) * times[i] * (0.5 * width)
    before = 0.0
    for panel in range(panels):
        for power in range(_ORDER + 1):
            coefficient = 0.0
            for j in range(_ORDER):
                coefficient += _TO_INTEGRAL[j, power] * values[panel * _ORDER + j]
            table[panel, power] = coefficient
        table[panel, 0] += before
        table[panel, _ERROR] = _misfit(values, panel)
        for j in range(_ORDER):
            before += _WEIGHTS[j] * values[panel * _ORDER + j]


@inline
def _read(table: Array, position: float) -> tuple[float, float]:
    panel = np.uint32(position)
    x = 2 * (position - panel) - 1
    value = table[panel, _ORDER]
    for power in range(_ORDER - 1, -1, -1):
        value = value * x + table[panel, power]
    return value, table[panel, _ERROR]


@inline
def mass_between(table: Array, first: float, second: float) -> tuple[float, float]:
    """The mass between two positions, counted in panels, and an estimate of its error."""
    low, low_error = _read(table, first)
    high, high_error = _read(table, second)
    # The misfit oscillates, so its integral stops growing after a fraction of a panel.
    return high - low, (low_error + high_error) * min(0.3 * (second - first), 0.03) + 1e-14 * high


@routine
def _any_time(p: Array, response: int) -> tuple[float, float, float]:
    """All the times that an experiment could show. Panels are refined where these are too wide."""
    return 1e-4, 1e3, 0.4


@inline
def _nothing_to_prepare(p: Array, latest: float, tolerance: float, work: Work) -> None:
    return


def smooth(log_density: LogDensity, span: Span = _any_time) -> Decisions:
    """The distribution of decisions that has this smooth density. See the module's docstring."""

    @inline
    def at_times(p: Array, response: int, t: Array, n: int, out: Array, work: Work) -> None:
        log_density(p, response, t, n, out, work.scratch)

    @routine
    def masses(
        p: Array, response: int, first: Array, last: Array, tolerance: float, work: Work
    ) -> bool:
        """Each mass is the difference of two values in one table of the CDF."""
        (earliest, latest, step), n = span(p, response), first.size
        scratch, table, fastest, slowest = work.scratch, work.table, first[0], last[0]
        for i in range(n):
            fastest, slowest = min(fastest, first[i]), max(slowest, last[i])
        low = max(earliest, min(fastest, 0.5 * latest))
        start, length = math.log(low), math.log(max(min(slowest, latest), 1.01 * low) / low)
        if not length < math.inf:
            return False
        # The family's step is for a tolerance of 1e-3, and the error goes as its eighth power.
        panels = panel_count(length, step * math.sqrt(math.sqrt(math.sqrt(1e3 * tolerance))))
        tabulate(log_density, p, response, start, length / panels, panels, work)
        per_log, end = panels / length, panels * INSIDE
        for i in range(n):
            scratch[0, i] = min(max((log(first[i]) - start) * per_log, 0.0), end)
            scratch[1, i] = min(max((log(last[i]) - start) * per_log, 0.0), end)
        for i in range(n):
            scratch[0, i], scratch[1, i] = mass_between(table, scratch[0, i], scratch[1, i])
        for i in range(n):
            # The error includes what a trial could have beyond the span's ends.
            outside = ((first[i] < earliest) | (last[i] > latest)) & (last[i] > 0)
            first[i], last[i] = scratch[0, i], scratch[1, i] + (1e-8 if outside else 0.0)
        return True

    @inline
    def integral(
        p: Array, response: int, limits: Pair, line: Pair, negligible: float, work: Work
    ) -> float:
        return log_integral(log_density, span, p, response, limits, line, negligible, work)

    return Decisions(workspace, _nothing_to_prepare, at_times, masses, integral)
