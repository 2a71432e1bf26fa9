"""A race: the winner's density times every other accumulator's chance of still running."""

from collections.abc import Callable

from choicefit.compiled import Array, inline, routine
from choicefit.likelihoods.normal import NARROWEST, interval
from choicefit.simulators.accumulators import accumulators

Part = Callable[[Array, int, Array, int, Array, Array], None]


@routine
def log_race(
    winner: Part, loser: Part, p: Array, response: int, t: Array, n: int, out: Array, scratch: Array
) -> None:
    """``winner`` writes one accumulator's log density, and ``loser`` adds one's log survivor."""
    winner(p, response, t, n, out, scratch)
    for other in range(accumulators(p)):
        if other != response:
            loser(p, other, t, n, out, scratch)


@inline
def crossing(t: float, v: float, start_range: float, gap: float, sd: float) -> tuple[float, float]:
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
