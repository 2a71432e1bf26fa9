"""Exact decisions of the diffusion model, with no time step.

A path that ends at one boundary is a path to that boundary alone that never touched the other.
So propose a one-boundary passage (an inverse Gaussian time), and keep it with the probability that
its bridge stayed clear, which does not depend on the drift. The boundary ahead of the drift is
reached with probability 1 and the one behind with exp(-2 |v| distance), so a trial takes fewer
than two proposals on average, whatever the parameters.
"""

import math

from choicefit.compiled import Array, inline
from choicefit.simulators.streams import State, normals, passage_time, uniform

V, A, Z, SV, SZ = range(5)
"""The place of each decision parameter. ``families.ddm`` declares their meanings."""

# Past this time, in units of a², a bridge stays clear with probability under 1e-18.
_LONGEST = 10.0
# Each proposal is kept with probability 1/2 or more, so only non-finite input gets this far.
_PROPOSALS = 200


@inline
def _stays_clear(time: float, near: float, u: float) -> bool:
    """Whether the uniform ``u`` falls under the chance that the bridge avoids the far boundary.

    With unit separation, that chance is the sum over the images x = w, 2 - w, 2 + w, 4 - w, ... of
    ±(x / w) exp((w² - x²) / 2t). Once x² > t the terms shrink, so the partial sums bracket it and
    the comparison is usually settled by the first (the series method of Devroye 1986, IV.5).
    """
    if not time < _LONGEST:
        return False
    rate = 0.5 / time
    gap = near * (1 - u)
    for k in range(1, 20):
        x = 2 * k - near
        gap -= x * math.exp((near * near - x * x) * rate)
        if gap > 0 and x * x > time:
            return True
        x = 2 * k + near
        gap += x * math.exp((near * near - x * x) * rate)
        if gap <= 0 and x * x > time:
            return False
    return False


@inline
def decide(state: State, p: Array) -> tuple[State, int, float]:
    """One trial's response and decision time."""
    v, a, z, sv, sz = p[V], p[A], p[Z], p[SV], p[SZ]
    state, across, normal = normals(state)
    state, u = uniform(state)
    drift = (v + sv * across) * a
    start = z + sz * (u - 0.5)
    ahead = int(drift > 0)
    behind = start if ahead else 1 - start
    odds = math.exp(-2 * abs(drift) * behind)
    for _ in range(_PROPOSALS):
        state, u = uniform(state)
        forward = u * (1 + odds) < 1
        near = 1 - behind if forward else behind
        state, time = passage_time(state, near, abs(drift), normal)
        state, u = uniform(state)
        if _stays_clear(time, near, u):
            return state, ahead if forward else 1 - ahead, time * a * a
        state, normal, _ = normals(state)
    return state, ahead, math.nan
