"""The observation layer: from any distribution of decisions to the likelihood of observed trials.

A decision has a response r and a time t, with the density f(r, t). Five things stand between it and
the data:

- The non-decision time, uniform from t0 - st / 2 to t0 + st / 2 (Ratcliff & Tuerlinckx 2002).
  The density of an RT is the mean of f over the decision times that could have led to it.
- Lapses. A share ``lapse`` of trials are guesses, with any response and a half-t RT.
- The RT window. Trials outside it were dropped, so the others are renormalised (truncation).
- The deadline. A later trial has no response, and counts by the chance of being late (censoring).
- A withheld response, in a go/no-go task. It is never seen, so a trial without a response counts by
  the chance of no other response by the deadline (Gomez, Ratcliff & Perea 2007).

The first functions below state each of these for one number. ``add_observation`` applies them to an
exact distribution, and ``networks.neural_likelihood`` to a network's. The counterpart in simulation
is ``simulators.trials``.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.vector_math import SIMD_WIDTH, exp, log
from choicefit.simulators.trials import (
    NO_RESPONSE,
    decision_part,
    non_decision_time,
    observation_part,
)

# A narrower non-decision range is as good as none: its effect is of order st².
_NO_RANGE = 1e-7


@inline
def decision_times(rt: float, t0: float, st: float) -> tuple[float, float]:
    """The first and the last decision time that could have led to ``rt``."""
    return rt - non_decision_time(t0, st, 1.0), rt - non_decision_time(t0, st, 0.0)


@inline
def guess_density(rt: float, responses: int) -> float:
    """The density of a guess: any of the responses, at a half-t time with 3 df and scale 1 s."""
    peak = 4 / (math.pi * math.sqrt(3) * responses)
    return peak / (1 + rt * rt / 3) ** 2 if rt >= 0 else 0.0


@inline
def guesses_after(rt: float) -> float:
    """The share of guesses that are slower than ``rt``."""
    angle = 2 * math.atan2(math.sqrt(3), max(rt, 0.0))
    return (angle - math.sin(angle)) / math.pi


@inline
def with_lapses(decided: float, guessed: float, lapse: float) -> float:
    """A density or a chance over all trials, from that among decisions and that among guesses."""
    return (1 - lapse) * decided + lapse * guessed


@inline
def _log_with_lapses(log_decided: float, guessed: float, lapse: float) -> float:
    """The log of ``with_lapses``. Without guesses, it keeps tails that would underflow."""
    mixed = log(with_lapses(exp(log_decided), guessed, lapse))
    return mixed if lapse * guessed > 0 else log(1 - lapse) + log_decided


@inline
def log_window_term(kept: float, late: float, answered: float, censored: float) -> float:
    """What the window and the deadline add to the sum of a cell's log densities.

    Args:
        kept: The chance that a trial is not dropped.
        late: The chance that it is kept, but has no response.
        answered: The number of trials with a response.
        censored: The number of trials without one.
    """
    return (censored * log(late) if censored else 0.0) - (answered + censored) * log(kept)


class Decisions(NamedTuple):
    """The routines of an exact distribution f(response, t), for decision parameters ``p``.

    ``smooth.smooth`` builds them from a density. ``rtcon`` supplies them for discrete time steps.

    Attributes:
        workspace: ``()`` makes ``work``, the memory that the other routines reuse.
        prepare: ``(p, latest, tolerance, work)`` runs first, with the latest time that will be
            asked about and the relative error that is allowed.
        log_density: ``(p, response, t, n, out, work)`` writes log f at ``t[:n]`` into ``out``.
        masses: ``(p, response, first, last, tolerance, work)`` overwrites the array ``first`` with
            the integrals of f from ``first`` to ``last``, and ``last`` with their errors. It
            returns False if the parameters are too extreme for that.
        log_integral: ``(p, response, limits, line, negligible, work)`` is the log of one integral
            of (line[0] + line[1] t) f(t), accurate unless its error is under ``negligible``.
        shares_work: Whether a cell costs less after one with the same last parameters.
    """

    workspace: Callable[[], Any]
    prepare: Callable[[Array, float, float, Any], None]
    log_density: Callable[[Array, int, Array, int, Array, Any], None]
    masses: Callable[[Array, int, Array, Array, float, Any], bool]
    log_integral: Callable[..., float]
    shares_work: bool = False


def add_observation(decisions: Decisions) -> tuple[Any, Any, Any]:
    """The routines ``log_densities``, ``probability`` and ``window_chances`` of observed RTs.

    Each takes a whole row of parameters, with the non-decision time and lapses.
    """
    _, _, log_density, masses, log_integral, _ = decisions

    @routine
    def log_densities(
        row: Array,
        response: int,
        responses: int,
        rt: Array,
        tolerance: float,
        out: Array,
        work: Any,
    ) -> None:
        """Write the log density of ``response`` at each RT into ``out[0]``, using ``out[1]`` too.

        A trial whose error could exceed the relative ``tolerance`` is integrated again, alone.
        """
        p, (t0, st, lapse) = decision_part(row), observation_part(row)
        n, result, spare = rt.size, out[0], out[1]
        if st < _NO_RANGE:
            for i in range(n):
                spare[i] = rt[i] - t0 if rt[i] > t0 else 1.0
            # Whole vectors only: a loop's remainder runs a trial at a time, and costs as much
            # again.
            padded = -(-n // SIMD_WIDTH) * SIMD_WIDTH
            spare[n:padded] = spare[0]
            log_density(p, response, spare, padded, result, work)
            for i in range(n):
                decided = result[i] if rt[i] > t0 else -math.inf
                result[i] = _log_with_lapses(decided, guess_density(rt[i], responses), lapse)
            return
        for i in range(n):
            result[i], spare[i] = decision_times(rt[i], t0, st)
        if not masses(p, response, result[:n], spare[:n], tolerance, work):
            result[:n] = -math.inf
            return
        per_st, inaccurate = 1 / st, 0
        for i in range(n):
            density = with_lapses(result[i] * per_st, guess_density(rt[i], responses), lapse)
            accurate = with_lapses(spare[i] * per_st, 0.0, lapse) <= tolerance * density
            result[i] = log(density) if accurate else math.nan
            inaccurate += not accurate
        for i in range(n if inaccurate else 0):
            if math.isnan(result[i]):
                limits = decision_times(rt[i], t0, st)
                decided = log_integral(p, response, limits, (per_st, 0.0), 0.0, work)
                result[i] = _log_with_lapses(decided, guess_density(rt[i], responses), lapse)

    @routine
    def probability(
        row: Array,
        response: int,
        responses: int,
        rt: float,
        after: bool,
        negligible: float,
        work: Any,
    ) -> float:
        """The chance of giving ``response`` by ``rt``, or else ``after`` it."""
        p, (t0, st, lapse) = decision_part(row), observation_part(row)
        (first, last), decided = decision_times(rt, t0, 0.0 if st < _NO_RANGE else st), 0.0
        # Decisions outside (first, last) count in full or not at all. Between the two, the chance
        # that the non-decision time puts them on the wanted side of the RT is linear in their time.
        certain = (last, math.inf) if after else (0.0, first)
        ramp = (-first / st, 1 / st) if after else (last / st, -1 / st)
        for limits, line in ((certain, (1.0, 0.0)), ((first, last), ramp)):
            if limits[0] < limits[1]:
                decided += math.exp(log_integral(p, response, limits, line, negligible, work))
        guessed = guesses_after(rt) if after else 1 - guesses_after(rt)
        return with_lapses(decided, guessed / responses, lapse)

    @routine
    def probability_between(
        row: Array, responses: int, low: float, high: float, work: Any
    ) -> float:
        """The chance of an RT between ``low`` and ``high``, whatever the response."""
        if low <= 0 and high == math.inf:
            return 1.0
        # One minus both tails is the cheapest form. If that cancels, subtract on the emptier side.
        (t0, st, _), after, negligible = observation_part(row), (False, True), 1e-6
        if high == math.inf and low > t0 + st:
            after, negligible = (True, True), 0.0
        while True:
            at_low, at_high = 0.0, 0.0
            for r in range(responses):
                at_low += probability(row, r, responses, low, after[0], negligible, work)
                at_high += probability(row, r, responses, high, after[1], negligible, work)
            if after[0] == after[1]:
                return abs(at_high - at_low)
            if 1 - at_low - at_high > 0.1:
                return 1 - at_low - at_high
            after, negligible = (at_low > at_high, at_low > at_high), 0.0

    @routine
    def no_response_by(row: Array, responses: int, withheld: int, rt: float, work: Any) -> float:
        """The chance of no response but the ``withheld`` one by ``rt``."""
        chance = 1.0
        for r in range(responses if rt > 0 else 0):
            chance -= (
                probability(row, r, responses, rt, False, 1e-6, work) if r != withheld else 0.0
            )
        if chance > 0.1:  # otherwise the difference has lost too many digits
            return chance
        chance = probability(row, withheld, responses, rt, False, 0.0, work)
        return chance + float(probability_between(row, responses, rt, math.inf, work))

    @routine
    def window_chances(
        row: Array, responses: int, window: Array, withheld: int, censored: int, work: Any
    ) -> tuple[float, float]:
        """The ``kept`` of ``log_window_term``, and its ``late`` if any trial is ``censored``."""
        (low, high, deadline), late = window, 0.0
        if withheld == NO_RESPONSE:
            if censored:
                late = probability_between(row, responses, deadline, high, work)
            return probability_between(row, responses, low, high, work), late
        kept = no_response_by(row, responses, withheld, low, work)
        if censored or high < deadline:
            late = no_response_by(row, responses, withheld, deadline, work)
        if high < deadline:
            kept -= no_response_by(row, responses, withheld, high, work) - late
        return kept, late

    return log_densities, probability, window_chances
