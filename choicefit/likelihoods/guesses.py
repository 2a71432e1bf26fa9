"""Lapses and RT windows, for every family with response times.

A row of parameters ``p`` ends with (t0, st, lapse).
"""

import math
from collections.abc import Callable
from typing import Any

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.vector_math import exp, log

Tail = Callable[[Array, int, float, bool, float, Any], float]
"""From (p, response, rt, after, negligible, work) to that decision's chance by ``rt``, or after."""


@inline
def guess_density(rt: float) -> float:
    """The half-t density with 3 degrees of freedom and scale 1."""
    return 4 / (math.pi * math.sqrt(3)) / (1 + rt * rt / 3) ** 2 if rt >= 0 else 0.0


@inline
def guesses_after(rt: float) -> float:
    angle = 2 * math.atan2(math.sqrt(3), max(rt, 0.0))
    return (angle - math.sin(angle)) / math.pi


@inline
def log_mixture(log_decided: float, log_share: float, guessed: float) -> float:
    """log(exp(log_share + log_decided) + guessed), keeping tails that would underflow."""
    decided = log_share + log_decided
    return log(exp(decided) + guessed) if guessed > 0 else decided


@routine
def probability(
    tail: Tail,
    p: Array,
    response: int,
    responses: int,
    rt: float,
    after: bool,
    negligible: float,
    work: Any,
) -> float:
    """The probability of giving ``response`` by ``rt``, or ``after`` it, guesses included."""
    guessed = guesses_after(rt) if after else 1 - guesses_after(rt)
    decided = tail(p, response, rt, after, negligible, work)
    return (1 - p[-1]) * decided + p[-1] / responses * guessed


@routine
def probability_between(
    tail: Tail, p: Array, responses: int, low: float, high: float, work: Any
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
            at_low += probability(tail, p, r, responses, low, sides[0], negligible, work)
            at_high += probability(tail, p, r, responses, high, sides[1], negligible, work)
        if sides[0] == sides[1]:
            return abs(at_high - at_low)
        before = at_low
        if 1 - before - at_high > 0.1:
            break
        sides, negligible = (before > at_high, before > at_high), 0.0
    return 1 - before - at_high
