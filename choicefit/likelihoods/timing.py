"""From smooth decision-time densities to RTs, through the uniform non-decision time.

A row of parameters ``p`` ends with (t0, st, lapse).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.guesses import Tail, guess_density, log_mixture
from choicefit.likelihoods.panels import (
    ORDER,
    LogDensity,
    Span,
    Work,
    log_integral,
    panel_count,
    workspace,
)
from choicefit.likelihoods.table import INSIDE, mass_between, tabulate
from choicefit.likelihoods.vector_math import log

NO_RANGE = 1e-7
"""A narrower non-decision range is as good as none: its effect is of order st²."""


class Timing(NamedTuple):
    """The routines from which a family's likelihood is built."""

    workspace: Callable[[], Any]
    prepare: Callable[[Array, float, float, Any], None]
    """(p, the latest RT that will be asked about, tolerance, work), before the next two."""
    log_densities: Callable[[Array, int, int, Array, float, Array, Any], None]
    tail: Tail
    shares_work: bool = False
    """Whether a cell costs less after one with the same last parameters."""


@routine
def _log_densities(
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
    times, values, scratch, table = work
    guessing, log_share = lapse / responses, log(1 - lapse)
    if st < NO_RANGE:
        for i in range(n):
            times[i] = rt[i] - t0 if rt[i] > t0 else 1.0
        # Whole vectors only: a loop's remainder runs one trial at a time, and costs as much again.
        padded = -(-n // ORDER) * ORDER
        times[n:padded] = times[0]
        log_density(p, response, times, padded, values, scratch)
        for i in range(n):
            decided = values[i] if rt[i] > t0 else -math.inf
            out[i] = log_mixture(decided, log_share, guessing * guess_density(rt[i]))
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
        density = share * scratch[0, i] + guessing * guess_density(rt[i])
        trusted = share * error <= tolerance * density
        out[i] = log(density) if trusted else math.nan
        doubtful += not trusted
    for i in range(n if doubtful else 0):
        if math.isnan(out[i]):
            limits = (rt[i] - longest, rt[i] - shortest)
            decided = log_integral(log_density, span, p, response, limits, (1 / st, 0.0), 0.0, work)
            out[i] = log_mixture(decided, log_share, guessing * guess_density(rt[i]))


@routine
def _tail(
    log_density: LogDensity,
    span: Span,
    p: Array,
    response: int,
    rt: float,
    after: bool,
    negligible: float,
    work: Work,
) -> float:
    t0, st = p[-3], 0.0 if p[-2] < NO_RANGE else p[-2]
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
    return decided


@inline
def _nothing_to_prepare(p: Array, latest: float, tolerance: float, work: Work) -> None:
    return


def smooth(log_density: LogDensity, span: Span) -> Timing:
    """The timing of a family with these two routines (see ``likelihoods.panels``)."""

    @inline
    def log_densities(
        p: Array, response: int, responses: int, rt: Array, tolerance: float, out: Array, work: Work
    ) -> None:
        _log_densities(log_density, span, p, response, responses, rt, tolerance, out, work)

    @inline
    def tail(
        p: Array, response: int, rt: float, after: bool, negligible: float, work: Work
    ) -> float:
        return _tail(log_density, span, p, response, rt, after, negligible, work)

    return Timing(workspace, _nothing_to_prepare, log_densities, tail)
