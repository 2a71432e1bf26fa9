"""Races: the winner's density times every other accumulator's chance of still running.

The linear ballistic accumulator (Brown & Heathcote 2008) has drifts that are truncated at zero. The
race of noisy accumulators has the same starts and drifts, with within-trial noise 1. Without
``sv``, its density and survivor have closed forms (Tillman, Van Zandt & Logan 2020). With it,
the density has one for each start point, and the rest is quadrature.
"""

import math
from collections.abc import Callable

import numpy as np

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.normal import NARROWEST, PEAK, both_mills, interval, scaled_cdf
from choicefit.likelihoods.quadrature import earliest_passage, log_mean_over_starts
from choicefit.likelihoods.smooth import (
    INSIDE,
    log_integral,
    mass_between,
    panel_count,
    tabulate,
    workspace,
)
from choicefit.likelihoods.vector_math import log
from choicefit.simulators.accumulators import accumulator, accumulators

Part = Callable[[Array, int, Array, int, Array, Array], None]

# A smaller sv counts as none, and a slower fixed drift as this one, at which nothing cancels yet.
_NO_SV, _SLOWEST = 1e-5, 1e-5


@routine
def _log_race(
    winner: Part, loser: Part, p: Array, response: int, t: Array, n: int, out: Array, scratch: Array
) -> None:
    """``winner`` writes one accumulator's log density, and ``loser`` adds one's log survivor."""
    winner(p, response, t, n, out, scratch)
    for other in range(accumulators(p)):
        if other != response:
            loser(p, other, t, n, out, scratch)


@inline
def _crossing(t: float, v: float, start_range: float, gap: float, sd: float) -> tuple[float, float]:
    """(e, f): the density f exp(e) of finishing at ``t``, when the mean speed so far has this SD.

    With z = (distance / t - v) / sd, it is the mean over starts of (v + sd z) φ(z) / (t sd). That
    holds for a ballistic accumulator, and with sd = 1 / √t for a diffusing one.
    """
    per_sd = 1 / (t * sd)
    width = max(start_range * per_sd, NARROWEST)
    middle = (gap + 0.5 * start_range - v * t) * per_sd
    depth = 0.5 * max(abs(middle) - 0.5 * width, 0.0) ** 2
    mass, first, last, _ = interval(middle, width, depth)
    return -depth, (v * mass + sd * (first - last)) * per_sd / width


@routine
def _lba_winner(p: Array, which: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    """The density of Brown & Heathcote (2008), given a positive drift (Heathcote & Love 2012)."""
    v, start_range, gap, sv = accumulator(p, which)
    scale, positive = scaled_cdf(v / sv)
    scale += math.log(positive)
    for i in range(n):
        exponent, factor = _crossing(t[i], v, start_range, gap, sv)
        out[i] = exponent - scale + log(factor)


@routine
def _lba_loser(p: Array, which: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    """The chance that the drift is positive, yet under distance / t, given that it is positive."""
    v, start_range, gap, sv = accumulator(p, which)
    scale, positive = scaled_cdf(v / sv)
    exponent, factor = scaled_cdf(-v / sv)
    negative = factor * math.exp(exponent) / positive
    for i in range(n):
        per_sd = 1 / (t[i] * sv)
        middle = (gap + 0.5 * start_range - v * t[i]) * per_sd
        width = max(start_range * per_sd, NARROWEST)
        tail = interval(middle, width, -scale)[3] / (width * positive)
        out[i] += log(1 - tail if middle >= 0 else tail - negative)


@routine
def lba_log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    _log_race(_lba_winner, _lba_loser, p, response, t, n, out, scratch)


@routine
def lba_span(p: Array, response: int) -> tuple[float, float, float]:
    """No drift is 6 SDs high. Survivors fall as 1 / t, and a peak is sv / v wide in log time."""
    latest, sharpest = 0.0, 0.0
    for i in range(accumulators(p)):
        v, start_range, gap, sv = accumulator(p, i)
        latest = max(latest, 1e4 * (start_range + gap) / sv * (1 - min(v / sv, 0.0)))
        sharpest = max(sharpest, v / sv)
    v, _, gap, sv = accumulator(p, response)
    return gap / (max(v, 0.0) + 6 * sv), latest, 0.55 / math.sqrt(1 + sharpest**2 / 14)


@inline
def _passage(t: float, away: float, distance: float, sv: float) -> tuple[float, float]:
    """(e, f): the density f exp(e) at ``t``, over normal drifts (mean -away) that are positive."""
    root, wider = math.sqrt(t), 1 + sv * sv * t
    per_sd = 1 / math.sqrt(t * wider)
    exponent, positive = scaled_cdf((sv * distance - away / sv) * per_sd * root)
    exponent -= 0.5 * ((distance + away * t) * per_sd) ** 2
    return exponent, PEAK * distance * per_sd**3 * wider * positive


@routine
def _race_winner(p: Array, which: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    v, start_range, gap, sv = accumulator(p, which)
    if sv < _NO_SV:
        for i in range(n):
            exponent, factor = _crossing(t[i], max(v, 0.0), start_range, gap, 1 / math.sqrt(t[i]))
            out[i] = exponent + log(factor)
        return
    process = (-v, gap + 0.5 * start_range, sv, start_range, -max(v, 0.0))
    log_mean_over_starts(_passage, process, 1.0, t, n, out, scratch)
    scale, positive = scaled_cdf(v / sv)
    scale += math.log(positive)
    for i in range(n):
        out[i] -= scale


@routine
def _accumulator_span(p: Array, which: int) -> tuple[float, float, float]:
    """The span of one accumulator. Drifts near zero give it a tail as heavy as 1 / √t."""
    v, start_range, gap, sv = accumulator(p, which)
    v, far = max(v, 0.0), start_range + gap
    latest = 1e9 * (far * far + far / (sv + _NO_SV))
    if sv < _NO_SV:
        latest = min(latest, 3 * far / v + 100 / (v * v))
    return earliest_passage(gap, v, sv), latest, 0.8 / math.sqrt(1 + far * (v + sv) / 6)


@inline
def _fixed_drift_survivor(t: float, v: float, start_range: float, gap: float) -> float:
    """The mean over starts x of Φ(z) - exp(2vx) Φ(-y), with z, y = (x ∓ vt) / √t."""
    per_sd = 1 / math.sqrt(t)
    width, pull = max(start_range * per_sd, NARROWEST), v * t * per_sd
    middle = (gap + 0.5 * start_range) * per_sd - pull
    mass, first, last, area = interval(middle, width, 0.0)
    ratios = both_mills(middle + 2 * pull - 0.5 * width, middle + 2 * pull + 0.5 * width)
    reflected, per_both = last * ratios[1] - first * ratios[0] + mass, 1 / (2 * pull * width)
    tail = 2 * pull * area
    return 1 - (tail + reflected) * per_both if middle >= 0 else (tail - reflected) * per_both


@routine
def _race_loser(p: Array, which: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    v, start_range, gap, sv = accumulator(p, which)
    if sv < _NO_SV:
        for i in range(n):
            out[i] += log(_fixed_drift_survivor(t[i], max(v, _SLOWEST), start_range, gap))
        return
    earliest, _, step = _accumulator_span(p, which)
    start, work = math.log(earliest), workspace()
    length = max(math.log(t[:n].max()) - start, 0.01)
    panels = panel_count(length, 0.7 * step)
    tabulate(_race_winner, p, which, start, length / panels, panels, work)
    for i in range(n):
        scratch[0, i] = min(max((log(t[i]) - start) * (panels / length), 0.0), panels * INSIDE)
    for i in range(n):
        scratch[0, i], scratch[1, i] = mass_between(work.table, 0.0, scratch[0, i])
    for i in range(n):
        survivor = 1 - scratch[0, i]
        scratch[0, i] = log(survivor) if scratch[1, i] + 1e-8 < 1e-4 * survivor else math.nan
    # Small survivors are integrals of the tail. Where times rise, each adds to the next one's.
    later, beyond = math.inf, -math.inf
    for i in range(n - 1, -1, -1):
        if math.isnan(scratch[0, i]):
            if t[i] >= later:
                later, beyond = math.inf, -math.inf
            part = log_integral(
                _race_winner, _accumulator_span, p, which, (t[i], later), (1.0, 0.0), 0.0, work
            )
            later, beyond = t[i], np.logaddexp(part, beyond)
            scratch[0, i] = beyond
        out[i] += scratch[0, i]


@routine
def race_log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    _log_race(_race_winner, _race_loser, p, response, t, n, out, scratch)


@routine
def race_span(p: Array, response: int) -> tuple[float, float, float]:
    earliest, latest, step = _accumulator_span(p, response)
    for i in range(accumulators(p)):
        _, other_latest, other_step = _accumulator_span(p, i)
        latest, step = min(latest, other_latest), min(step, other_step)
    return min(earliest, 0.01 * latest), latest, step
