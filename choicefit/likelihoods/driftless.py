"""Brownian motion between absorbing bounds at 0 and 1, from a fixed start or a beta distribution.

Its density q(x, u) at time u is a sum of images early, and of sine modes late (Cox & Miller 1965,
5.7). Both keep their relative accuracy however small q is. ``fokker_planck`` solves for the ratio
of another diffusion's density to this one.
"""

import math
from typing import Any

import numpy as np
from numba import float64, from_dtype, int64, void

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.collocation import NODES, SIZES, WIDTH, from_series, to_series
from choicefit.likelihoods.ddm import unit_density
from choicefit.likelihoods.linking import VECTOR, separate
from choicefit.likelihoods.quadrature import MOST_NODES, RULES
from choicefit.likelihoods.short_rows import weighted_sum
from choicefit.likelihoods.smooth import BLOCK
from choicefit.likelihoods.vector_math import SIMD_WIDTH, exp, log
from choicefit.simulators.diffusions import start_shapes, varies

# Until this time, the images that are left out are under exp(-32) of the first.
_LAST_IMAGES = 1 / 16
# From this time on, the modes that are left out are under exp(-37) of the first.
_MODES, _FIRST_MODES, _DEPTH = 32, 1 / 128, 37.0
# The modes are not used while their sum at a bound is under this share of their sizes.
_CANCELLED = 1e-7
_DECAY = math.pi**2 / 2
_FLUX_GRIDS = 4

_WAVES = math.pi * np.arange(1, _MODES + 1)[:, None]
_SINES = np.sin(_WAVES * NODES[:, None])
_SLOPES = _WAVES * np.cos(_WAVES * NODES[:, None])

START = np.dtype(
    [
        ("z", float),
        ("varies", np.int64),
        # The start's density is x^lower (1 - x)^upper exp(log_scale - tilt (x - z)).
        *((name, float) for name in ("lower", "upper", "tilt", "log_scale")),
        ("order", np.int64),
        ("reach", float),
        # From the time ``switch``, q = exp(log_gain) Σ modes[k - 1] sin(kπx) exp(-k²π²u / 2).
        ("switch", float),
        ("log_gain", float),
        ("modes", float, _MODES),
        # Before it, each bound's log flux is a series with this many terms, or else 0.
        ("terms", np.int64, 2),
        ("series", float, (2, WIDTH)),
        *((name, float, BLOCK) for name in ("x", "u", "log_q", "slope", "first", "length", "sum")),
    ]
)
"""A start, and memory for the routines here."""
_START = from_dtype(START)


@inline
def _image_terms(x: float, y: float, rate: float) -> tuple[float, float]:
    """(f, f') such that f(x) times the normal density of x - y is q from y, at time 1 / rate."""
    lower, upper = exp(-2 * x * y * rate), exp(-2 * (1 - x) * (1 - y) * rate)
    both = exp(-2 * (1 - abs(x - y)) * rate)
    slope = y * lower - (1 - y) * upper + (both if x > y else -both)
    return 1 - lower - upper + both, 2 * rate * slope


@inline
def _beta(start: Any) -> tuple[float, float, float, float]:
    """A loop that read these from the record would not be vectorised."""
    return start.z, start.lower, start.upper, start.tilt


@inline
def _log_weight(beta: tuple[float, float, float, float], y: float) -> float:
    """The log of the start's density, relative to its mode's, which keeps large shapes exact."""
    z, lower, upper, tilt = beta
    return lower * log(y * (1 / z)) + upper * log((1 - y) * (1 / (1 - z))) - tilt * (y - z)


@separate(void, _START, int64)
def _place_windows(start: Any, n: int) -> None:
    """For each point, the interval of starts y that matter, and in ``log_q`` the peak's height.

    The integrand is near y^a (1 - y)^b exp(-tilt y - (x - y)² / 2u), whose logarithm is concave.
    """
    a, b, tilt, reach = start.lower + 0.5, start.upper + 0.5, start.tilt, start.reach
    z, _, _, _ = beta = _beta(start)
    for i in range(n):
        start.first[i] = min(z, 1 - z)
    for iteration in range(4):
        for i in range(n):
            # The peak's distance from its nearer bound solves a quadratic, once the farther
            # bound's term in the derivative is replaced by its tangent.
            near, x, rate = start.first[i], start.x[i], 1 / start.u[i]
            low = (x - 0.5) * rate - tilt + 2 * (a - b) < 0
            here, there, pull = (a, b, x * rate - tilt) if low else (b, a, (1 - x) * rate + tilt)
            far = 1 / (1 - near)
            bend, line = rate + there * far * far, pull + there * far * (near * far - 1)
            root = math.sqrt(line * line + 4 * bend * here)
            near = min((line + root) / (2 * bend) if line > 0 else 2 * here / (root - line), 0.5)
            start.first[i] = near if low or iteration < 3 else 1 - near
    for i in range(n):
        y, rate = start.first[i], 1 / start.u[i]
        below, above = a / (y * y), b / ((1 - y) * (1 - y))
        left = max(y - _extent(rate + below, b, 1 - y, reach), 0.0)
        right = min(y + _extent(rate + above, a, y, reach), 1.0)
        start.first[i], start.length[i] = left, right - left
        start.log_q[i] = _log_weight(beta, y) - 0.5 * (start.x[i] - y) ** 2 * rate


@inline
def _extent(bend: float, power: float, distance: float, reach: float) -> float:
    """A d at which bend d² / 2 + power (d / distance - log(1 + d / distance)) passes reach² / 2.

    The second term is at least power d² / (2 distance (distance + d)).
    """
    d = reach / math.sqrt(bend)
    for _ in range(3):
        d = reach / math.sqrt(bend + power / (distance * (distance + d)))
    return d


@separate(void, _START, int64, int64)
def _by_images(start: Any, n: int, order: int) -> None:
    """Fill ``log_q`` and ``slope``, which is its derivative, at the first ``n`` of x and u."""
    beta, log_scale = _beta(start), start.log_scale
    if not start.varies:
        for i in range(n):
            x, rate, y = start.x[i], 1 / start.u[i], beta[0]
            factor, slope = _image_terms(x, y, rate)
            start.log_q[i] = log(factor * math.sqrt(rate / (2 * math.pi)))
            start.log_q[i] -= 0.5 * (x - y) ** 2 * rate
            start.slope[i] = slope / factor - (x - y) * rate
        return
    _place_windows(start, n)
    for i in range(n):
        start.sum[i] = start.slope[i] = 0.0
    for k in range(order):
        node, weight = RULES[order, 0, k], RULES[order, 1, k]
        for i in range(n):
            x, rate, y = start.x[i], 1 / start.u[i], start.first[i] + start.length[i] * node
            factor, slope = _image_terms(x, y, rate)
            share = exp(_log_weight(beta, y) - 0.5 * (x - y) ** 2 * rate - start.log_q[i]) * weight
            start.sum[i] += share * factor
            start.slope[i] += share * (slope - factor * (x - y) * rate)
    for i in range(n):
        mass = start.sum[i] * start.length[i] / math.sqrt(2 * math.pi * start.u[i])
        start.log_q[i] += log_scale + log(mass)
        start.slope[i] /= start.sum[i]


@inline
def _modes_needed(u: float) -> int:
    return min(int(math.sqrt(1 + _DEPTH / (_DECAY * u))), _MODES)


@routine
def _add_modes(start: Any, y: float, weight: float, count: int) -> None:
    sine, before, twice_cosine = 2 * weight * math.sin(math.pi * y), 0.0, 2 * math.cos(math.pi * y)
    for k in range(count):
        start.modes[k] += sine
        before, sine = sine, twice_cosine * sine - before


@routine
def _flux_by_images(start: Any, response: int, n: int) -> None:
    """Fill ``log_q`` with the log flux at the first ``n`` of u. It is half of q's slope there."""
    for i in range(n):
        inside = 1e-5 * max(start.u[i], 1e-5)
        start.x[i] = 1 - inside if response else inside
    _by_images(start, n, start.order)
    for i in range(n):
        start.log_q[i] -= log(2 * (1 - start.x[i] if response else start.x[i]))


@inline
def _flux_power(start: Any, response: int) -> float:
    """The power of u with which the flux starts."""
    return 0.5 * float((start.upper if response else start.lower) - 1)


@routine
def _tabulate_flux(start: Any, response: int, tolerance: float) -> None:
    """Less its power of u, the early flux is smooth in √u, unless the start hardly varies."""
    series, power, switch = start.series[response], _flux_power(start, response), start.switch
    start.terms[response] = 0
    for grid in range(_FLUX_GRIDS):
        n = SIZES[grid]
        for i in range(n + 1):
            start.u[i] = switch * NODES[grid, i] ** 2
        _flux_by_images(start, response, n + 1)
        for i in range(n + 1):
            start.log_q[i] -= power * log(start.u[i])
        to_series(grid, start.log_q, series)
        if abs(series[n - 1]) + abs(series[n - 2]) < tolerance:
            start.terms[response] = n
            return


@separate(void, _START, float64, float64, float64, float64)
def prepare(start: Any, z: float, start_shape: float, tilt: float, tolerance: float) -> None:
    """Set up ``start``. A start that varies has its density multiplied by exp(-tilt (x - z))."""
    start.z, start.varies, start.tilt = z, varies(start_shape), tilt
    start.switch, start.log_gain = _LAST_IMAGES, 0.0
    for k in range(_MODES):
        start.modes[k] = 0.0
    if not start.varies:
        _add_modes(start, z, 1.0, _modes_needed(_LAST_IMAGES))
        return
    first, second = start_shapes(z, start_shape)
    start.lower, start.upper = first - 1, second - 1
    log_beta = math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)
    start.log_scale = (first - 1) * math.log(z) + (second - 1) * math.log1p(-z) - log_beta
    # The windows leave out a hundredth of the tolerance, and this many nodes resolve them.
    start.reach = math.sqrt(-2 * math.log(0.01 * tolerance))
    start.order = int(-1.7 * math.log(tolerance))
    start.x[0], start.u[0] = 0.5, math.inf
    _place_windows(start, 1)
    start.log_gain, order = start.log_q[0] + start.log_scale, min(start.order + 16, MOST_NODES)
    beta = _beta(start)
    for k in range(order):
        y = start.first[0] + start.length[0] * RULES[order, 0, k]
        weight = RULES[order, 1, k] * start.length[0] * exp(_log_weight(beta, y) - start.log_q[0])
        _add_modes(start, y, weight, _MODES)
    start.switch = _FIRST_MODES
    while start.switch < _LAST_IMAGES:
        lower, upper, size = 0.0, 0.0, 0.0
        for k in range(1, _MODES + 1):
            term = k * start.modes[k - 1] * exp(-_DECAY * k * k * start.switch)
            lower, upper, size = lower + term, upper + (term if k % 2 else -term), size + abs(term)
        if min(lower, upper) > _CANCELLED * size:
            break
        start.switch *= 2
    for response in range(2):
        _tabulate_flux(start, response, tolerance)


@separate(void, _START, int64, float64)
def at_nodes(start: Any, grid: int, u: float) -> None:
    """Fill ``log_q`` and ``slope``, which is its derivative, at the nodes of a grid."""
    n = SIZES[grid] + 1
    if u < start.switch:
        for i in range(n):
            start.x[i], start.u[i] = NODES[grid, i], u
        _by_images(start, n, start.order * 2 // 3)
        return
    first, count = exp(-_DECAY * u), _modes_needed(u)
    decay, ratio = 1.0, first**3
    for k in range(count):
        start.x[k], decay, ratio = start.modes[k] * decay, decay * ratio, ratio * first * first
    for block in range(0, n, SIMD_WIDTH):
        row = grid * _MODES * WIDTH + block
        weighted_sum(start.sum, block, start.x, count, _SINES, row, WIDTH)
        weighted_sum(start.slope, block, start.x, count, _SLOPES, row, WIDTH)
    log_gain = start.log_gain - _DECAY * u
    for i in range(n):
        start.log_q[i] = log(start.sum[i]) + log_gain
        start.slope[i] /= start.sum[i]


@separate(void, _START, int64, VECTOR, int64, VECTOR)
def add_log_flux(start: Any, response: int, u: Array, n: int, out: Array) -> None:
    """Add to ``out`` the log density of reaching a bound at each of the times ``u[:n]``."""
    if not start.varies:
        distance = 1 - start.z if response else start.z
        for i in range(n):
            exponent, factor = unit_density(u[i], 0.0, distance, 0.0)
            out[i] += exponent + log(factor)
        return
    early, soonest, switch, log_gain = 0, math.inf, start.switch, start.log_gain
    for i in range(n):
        if u[i] < switch:
            start.u[early] = u[i]
            early += 1
        else:
            soonest = min(soonest, u[i])
    padded = -(-early // SIMD_WIDTH) * SIMD_WIDTH
    for i in range(early, padded):
        start.u[i] = switch
    terms = start.terms[response]
    if terms > 0:
        power = _flux_power(start, response)
        for i in range(padded):
            start.x[i] = math.sqrt(start.u[i] / switch)
        from_series(start.series[response], terms, start.x, padded, start.log_q, start.sum)
        for i in range(padded):
            start.log_q[i] += power * log(start.u[i])
    else:
        _flux_by_images(start, response, padded)
    early = 0
    for i in range(n):
        if u[i] < switch:
            out[i] += start.log_q[early]
            early += 1
    # Each mode's decay follows from the one before, as k² does from (k - 1)².
    for i in range(n):
        first = exp(-_DECAY * u[i])
        start.x[i], start.first[i], start.length[i], start.sum[i] = first**2, 1.0, first**3, 0.0
    for k in range(1, _modes_needed(soonest) + 1):
        size = start.modes[k - 1] * (-k if response and k % 2 == 0 else k)
        for i in range(n):
            start.sum[i] += size * start.first[i]
            decay = start.first[i] * start.length[i]
            start.first[i] = decay if decay > 1e-30 else 0.0  # subnormal numbers are slow
            start.length[i] *= start.x[i] if decay > 1e-30 else 0.0
    for i in range(n):
        late = log(0.5 * math.pi * start.sum[i]) + log_gain - _DECAY * u[i]
        out[i] += 0.0 if u[i] < switch else late
