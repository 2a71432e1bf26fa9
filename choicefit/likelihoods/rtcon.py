"""The chance that RTCON gives each rating at a step.

Given the trial's match, the accumulators are independent, so their hazards combine as in any race.
"""

import math

import numpy as np

from choicefit.compiled import Array, routine
from choicefit.likelihoods.hazards import Hazards, blurred, count_of, sharpness
from choicefit.likelihoods.normal import upper_tail
from choicefit.likelihoods.quadrature import RULES
from choicefit.likelihoods.vector_math import exp, expm1

_MOST_MATCHES = 400


@routine
def _matches(p: Array, fineness: float) -> tuple[Array, Array]:
    """Nodes and weights of the trapezoid rule for the match."""
    mu, sd, reach = p[0], p[1], 3.6 + 0.8 * fineness
    # Nodes in an SD, enough for the normal's detail and the race's together.
    density = fineness * math.hypot(0.85, 0.6 * sd * math.sqrt(4 + blurred(sharpness(p), p) / 3))
    z = np.linspace(-reach, reach, count_of(2 + 2 * reach * density, _MOST_MATCHES))
    weights = np.exp(-0.5 * z * z)
    return mu + sd * z, weights / weights.sum()


@routine
def _given_matches(p: Array, hazards: Hazards, matches: Array) -> Array:
    """H for (ratings, a step before or at the knot, knots × matches)."""
    (knots, series, axes), size = hazards, matches.size
    count, below = len(axes), np.empty((len(axes) + 1, size))
    for r in range(1, count):
        for i in range(size):
            below[r, i] = matches[i] - p[1 + r]
    inner = below[1:count].ravel()
    for i in range(inner.size):
        inner[i] = upper_tail(inner[i])
    below[0], below[count] = 0.0, 1.0
    out, basis = np.empty((count, 2 * knots.size, size)), np.ones((int(axes[:, 0].max()), size))
    for r in range(count):
        degree, offset, middle, half = int(axes[r, 0]), axes[r, 1], axes[r, 2], axes[r, 3]
        for i in range(size):
            basis[1, i] = (math.sqrt(below[r + 1, i] - below[r, i] + offset) - middle) / half
        for k in range(2, degree):
            for i in range(size):
                basis[k, i] = 2 * basis[1, i] * basis[k - 1, i] - basis[k - 2, i]
        np.dot(series[r, :degree].T, basis[:degree], out[r])
    flat = out.ravel()
    for i in range(flat.size):
        flat[i] = exp(flat[i])
    out[:, 0] = 0.0
    return out.reshape(count, 2, -1)


@routine
def chances_at_knots(p: Array, hazards: Hazards, fineness: float) -> tuple[Array, float]:
    """The chance of each rating at each knot, and of none by the last.

    Ties are broken at random, as if each finisher drew a uniform u. So rating r wins a step with
    chance q_r ∫ ∏ (1 - u q_j) du over the others, where q is the chance of finishing in that step.
    """
    matches, weights = _matches(p, fineness)
    given = _given_matches(p, hazards, matches)
    count, _, size = given.shape
    reached, products, q = np.zeros(size), np.ones((3, size)), np.empty((count, size))
    u, w = RULES[3, 0], RULES[3, 1]
    for r in range(count):
        for i in range(size):
            own = -expm1(min(given[r, 0, i] - given[r, 1, i], 0.0))
            reached[i], q[r, i] = reached[i] - given[r, 0, i], own
            for k in range(3):
                products[k, i] *= 1 - u[k] * own
    for i in range(size):
        reached[i] = exp(reached[i])
    undecided = 0.0
    for i in range(size - weights.size, size):
        survivors = weights[i - size] * reached[i]
        for r in range(count):
            survivors *= 1 - q[r, i]
        undecided += survivors
    for r in range(count):
        for i in range(size):
            own, share = q[r, i], 0.0
            for k in range(3):
                share += w[k] * products[k, i] / (1 - u[k] * own)
            q[r, i] = reached[i] * own * share
    return (q.reshape(-1, weights.size) @ weights).reshape(count, -1), undecided
