"""From decision times to RTs, for every family: non-decision time, lapses and RT windows.

A row of parameters ``p`` ends with (t0, st, lapse).
"""

import math

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.panels import (
    LogDensity,
    Span,
    Work,
    log_integral,
    panel_count,
)
from choicefit.likelihoods.table import INSIDE, mass_between, tabulate
from choicefit.likelihoods.vector_math import exp, log

# A narrower non-decision range is treated as none: its effect is of order st².
_NO_RANGE = 1e-7


@inline
def _guess_density(rt: float) -> float:
    """The half-t density with 3 degrees of freedom and scale 1."""
    return 4 / (math.pi * math.sqrt(3)) / (1 + rt * rt / 3) ** 2 if rt >= 0 else 0.0


@inline
def _guesses_after(rt: float) -> float:
    angle = 2 * math.atan2(math.sqrt(3), max(rt, 0.0))
    return (angle - math.sin(angle)) / math.pi


@inline
def _log_mixture(log_decided: float, log_share: float, guessed: float) -> float:
    """log(exp(log_share + log_decided) + guessed), keeping tails that would underflow."""
    decided = log_share + log_decided
    return log(exp(decided) + guessed) if guessed > 0 else decided


@routine
def log_densities(
    log_density: LogDensity,
    span: Span,
    p: Array,
    response: int,
    responses: int,
    rt: Array,
    tolerance: float,
    out: Array,
    work: Work,
) -> None:
    """Write the log density of ``response`` at each of up to ``BLOCK`` finite RTs into ``out``.

    With a non-decision range, a density is a difference of two tabulated CDF values. A trial for
    which the table's error could exceed the relative ``tolerance`` is integrated on its own.
    """
    t0, st, lapse, n = p[-3], p[-2], p[-1], rt.size
    times, _, scratch, table = work
    guessing, log_share = lapse / responses, log(1 - lapse)
    if st < _NO_RANGE:
        for i in range(n):
            times[i] = rt[i] - t0 if rt[i] > t0 else 1.0
        log_density(p, response, times, n, out, scratch)
        for i in range(n):
            decided = out[i] if rt[i] > t0 else -math.inf
            out[i] = _log_mixture(decided, log_share, guessing * _guess_density(rt[i]))
        return

    shortest, longest = t0 - 0.5 * st, t0 + 0.5 * st
    fastest, slowest = rt[0], rt[0]
    for i in range(n):
        fastest, slowest = min(fastest, rt[i]), max(slowest, rt[i])
    earliest, latest, step = span(p, response)
    low = max(earliest, min(fastest - longest, 0.5 * latest))
    high = max(min(slowest - shortest, latest), 1.01 * low)
    start, length = math.log(low), math.log(high / low)
    if not length < math.inf:
        out[:n] = -math.inf
        return
    # The family's step is for a tolerance of 1e-3, and the error goes as its eighth power.
    panels = panel_count(length, step * math.sqrt(math.sqrt(math.sqrt(1e3 * tolerance))))
    tabulate(log_density, p, response, start, length / panels, panels, work)
    per_log, end = panels / length, panels * INSIDE
    for i in range(n):
        scratch[0, i] = min(max((log(rt[i] - longest) - start) * per_log, 0.0), end)
        scratch[1, i] = min(max((log(rt[i] - shortest) - start) * per_log, 0.0), end)
    for i in range(n):
        scratch[0, i], scratch[1, i] = mass_between(table, scratch[0, i], scratch[1, i])
    share, doubtful = (1 - lapse) / st, 0
    for i in range(n):
        # What a trial could have beyond the span's ends.
        outside = (rt[i] - longest < earliest) | (rt[i] - shortest > latest)
        error = scratch[1, i] + (1e-8 if outside & (rt[i] > shortest) else 0.0)
        density = share * scratch[0, i] + guessing * _guess_density(rt[i])
        trusted = share * error <= tolerance * density
        out[i] = log(density) if trusted else math.nan
        doubtful += not trusted
    for i in range(n if doubtful else 0):
        if math.isnan(out[i]):
            limits = (rt[i] - longest, rt[i] - shortest)
            decided = log_integral(log_density, span, p, response, limits, (1 / st, 0.0), 0.0, work)
            out[i] = _log_mixture(decided, log_share, guessing * _guess_density(rt[i]))


@routine
def tail(
    log_density: LogDensity,
    span: Span,
    p: Array,
    response: int,
    responses: int,
    rt: float,
    after: bool,
    negligible: float,
    work: Work,
) -> float:
    """The probability of giving ``response`` by ``rt``, or ``after`` it."""
    t0, st, lapse = p[-3], p[-2], p[-1]
    st = 0.0 if st < _NO_RANGE else st
    first, second = rt - t0 - 0.5 * st, rt - t0 + 0.5 * st
    decided = 0.0
    for certain in (True, False):
        if certain:
            limits, line = ((second, math.inf) if after else (0.0, first)), (1.0, 0.0)
        else:  # between the two, the non-decision time settles it
            limits, line = (
                (first, second),
                ((-first / st, 1 / st) if after else (second / st, -1 / st)),
            )
        if limits[0] < limits[1]:
            part = log_integral(log_density, span, p, response, limits, line, negligible, work)
            decided += math.exp(part)
    guessed = _guesses_after(rt) if after else 1 - _guesses_after(rt)
    return (1 - lapse) * decided + lapse / responses * guessed


@routine
def probability_between(
    log_density: LogDensity,
    span: Span,
    p: Array,
    responses: int,
    low: float,
    high: float,
    work: Work,
) -> float:
    """The probability of an RT between ``low`` and ``high``, whatever the response."""
    if low <= 0 and high == math.inf:
        return 1.0
    # One minus both tails is the cheapest form. If that cancels, subtract on the emptier side.
    sides, negligible, before = (False, True), 1e-6, 0.0
    if high == math.inf and low > p[-3] + p[-2]:
        sides, negligible = (True, True), 0.0
    for _ in range(2):
        at_low, at_high = 0.0, 0.0
        for r in range(responses):
            at_low += tail(log_density, span, p, r, responses, low, sides[0], negligible, work)
            at_high += tail(log_density, span, p, r, responses, high, sides[1], negligible, work)
        if sides[0] == sides[1]:
            return abs(at_high - at_low)
        before = at_low
        if 1 - before - at_high > 0.1:
            break
        sides, negligible = (before > at_high, before > at_high), 0.0
    return 1 - before - at_high
