"""Lévy flights between two boundaries (Voss et al. 2019), from one large jump to the next.

Stable noise is a sum of jumps, of which those larger than y come at the rate
intensity / (alpha y^alpha). Jumps above a cutoff are drawn one by one, and a Brownian motion with
the same variance stands for all the rest (Asmussen & Rosiński 2001). Between two large jumps the
path is then a diffusion, whose crossings ``bridges`` supplies. At alpha = 2 there are no jumps.

Lengths are in units of the separation a, and times in seconds.
"""

import math

from choicefit.compiled import Array, inline, routine
from choicefit.simulators.bridges import crossing
from choicefit.simulators.streams import State, normal, uniform

V, A, Z, ALPHA = range(4)
"""The place of each decision parameter. ``families.levy`` declares their meanings."""

# The next four constants are tuned to keep the error given in docs/levy.md. The cutoff is at most
# this share of the distance to the nearer boundary,
_OF_DISTANCE = 0.15
# and cutoff^alpha is at most this share of the noise in the time that the drift takes to finish.
_OF_NOISE = 0.12
# A step's variance, and its drift, are too small to reach both boundaries.
_MOST_VARIANCE, _MOST_DRIFT = 0.06, 0.5
# The Brownian part finds a boundary sooner than the small jumps would. Moving the boundary out by
# this many times (2 - alpha) cutoffs undoes that, as in Siegmund's (1979) corrected diffusion. It
# is ∫ log(ψ(u) / u^alpha) / (π u²) du, for the characteristic exponent ψ of what is simulated,
# and lies between 0.12 and 0.17 for all alpha.
_SHIFT = 0.14
# A drift carries either kind of path across, so the shift fades at this rate in Péclet number.
_FADING = 0.4
# The cutoff is set again once the path is this many times as far from a boundary as it was.
_FARTHER = 4.0
# A trial takes about ten steps, so only non-finite input gets this far.
_LAST_STEP = 100_000


@routine
def decide_finely(state: State, p: Array, fineness: float) -> tuple[State, int, float]:
    """One trial's response and decision time, with ``fineness`` times the usual rate of jumps."""
    x, drift, alpha = p[Z], p[V] / p[A], p[ALPHA]
    below_two, speed = max(2 - alpha, 1e-12), max(abs(drift), 1e-300)
    intensity = 2 / math.pi * math.gamma(1 + alpha) * math.sin(0.5 * math.pi * below_two)
    intensity *= (math.sqrt(2) * p[A]) ** -alpha
    time = near = cutoff = wait = diffusion = shift = longest = 0.0
    for _ in range(int(_LAST_STEP * fineness)):
        if min(x, 1 - x) > _FARTHER * near:
            near, ahead = min(x, 1 - x), 1 - x if drift > 0 else x
            by_drift = _OF_NOISE * intensity / below_two * ahead / speed
            power = min((_OF_DISTANCE * near) ** alpha, by_drift) / fineness
            cutoff, wait = power ** (1 / alpha), alpha * power / intensity
            diffusion = intensity * cutoff * cutoff / (power * below_two)
            shift = _SHIFT * below_two * cutoff / (1 + _FADING * speed * cutoff / diffusion)
            longest = min(_MOST_VARIANCE / diffusion, _MOST_DRIFT / speed)
        state, u = uniform(state)
        state, z = normal(state)
        step = min(-math.log(u) * wait, longest)
        variance = diffusion * step
        end = x + drift * step + math.sqrt(variance) * z
        state, lower = crossing(state, x + shift, end + shift, variance)
        state, upper = crossing(state, 1 + shift - x, 1 + shift - end, variance)
        if min(lower, upper) < math.inf:
            return state, int(upper < lower), time + step * min(lower, upper)
        x, time = end, time + step
        if step < longest:  # it ended in a jump, whose size is Pareto
            state, u = uniform(state)
            x += math.copysign(cutoff * math.exp(-math.log(abs(2 * u - 1)) / alpha), u - 0.5)
            if abs(x - 0.5) >= 0.5 + shift:
                return state, int(x > 0.5), time
    return state, 0, math.nan


@inline
def decide(state: State, p: Array) -> tuple[State, int, float]:
    return decide_finely(state, p, 1.0)
