"""The linear ballistic accumulator (Brown & Heathcote 2008), with drifts truncated at zero."""

import math

from choicefit.compiled import Array, routine
from choicefit.likelihoods.accumulators import crossing, log_race
from choicefit.likelihoods.normal import NARROWEST, interval, scaled_cdf
from choicefit.likelihoods.vector_math import log
from choicefit.simulators.accumulators import accumulator, accumulators


@routine
def _winner(p: Array, which: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    v, start_range, gap, sv = accumulator(p, which)
    scale, positive = scaled_cdf(v / sv)
    scale += math.log(positive)
    for i in range(n):
        exponent, factor = crossing(t[i], v, start_range, gap, sv)
        out[i] = exponent - scale + log(factor)


@routine
def _loser(p: Array, which: int, t: Array, n: int, out: Array, scratch: Array) -> None:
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
def log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    log_race(_winner, _loser, p, response, t, n, out, scratch)


@routine
def span(p: Array, response: int) -> tuple[float, float, float]:
    """No drift is 6 SDs high. Survivors fall as 1 / t, and a peak is sv / v wide in log time."""
    latest, sharpest = 0.0, 0.0
    for i in range(accumulators(p)):
        v, start_range, gap, sv = accumulator(p, i)
        latest = max(latest, 1e4 * (start_range + gap) / sv * (1 - min(v / sv, 0.0)))
        sharpest = max(sharpest, v / sv)
    v, _, gap, sv = accumulator(p, response)
    return gap / (max(v, 0.0) + 6 * sv), latest, 0.55 / math.sqrt(1 + sharpest**2 / 14)
