"""The likelihood that a likelihood network gives, compiled for the samplers.

The network gives the distribution of decisions, as the splines of ``LikelihoodNetwork.log_prob``,
and ``likelihoods.observation`` adds the rest. Every inner loop runs over draws, so that it
vectorises.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel, routine
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import NO_TERMS, Cells, TimedLikelihood, Window, sorted_places
from choicefit.likelihoods.observation import (
    decision_times,
    guess_density,
    guesses_after,
    log_window_term,
    with_lapses,
)
from choicefit.likelihoods.vector_math import exp, log
from choicefit.simulators.trials import NO_RESPONSE, observation_part

FARTHEST = 5.0
"""Inputs stop at this many SDs of the training prior."""

# Draws in one pass, few enough that every layer's activations stay in the first cache.
_BATCH = 64
# A narrower non-decision range is widened to this. If a pass has no wider one, it counts as none.
_NO_RANGE = 1e-4
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)

SHARE, MEDIAN, RATE, LEVEL, SLOPES = range(5)
"""A response's outputs: its logit, the log time at the middle knot, the log of the knots in a unit
of log time, the spline's level at the middle knot, and from there on its log slope at each knot."""
_POSITION = LEVEL

# A group's width in spreads at the leading edge, and its growth with the distance from there.
_NARROWEST, _GROWTH = 0.15, 0.8

GROUPINGS = (150.0, 10.0, 0.6, 0.0)
"""Values of ``few`` for ``quadrature_nodes``. Each halves the widths, and the last groups none."""


class Spline(NamedTuple):
    """The logit of one response's CDF over log decision time, with draws on the last axis."""

    frame: Array
    """The response's chance, the middle knot's log time, the knots in a unit of it, and scratch."""
    levels: Array
    slopes: Array


class Weights(NamedTuple):
    """A likelihood network as plain arrays, which need no torch."""

    prior: Array
    """The means and SDs of the inputs in training."""
    entry: Array
    middle: Array
    biases: Array
    head: Array
    """(responses, outputs, units + 1): the last layer, and its bias. A correction changes it."""


class NeuralLikelihood(TimedLikelihood):
    """The likelihood that a network gives to the trials of a family.

    Args:
        few: How coarsely ``given`` groups the trials: one of ``GROUPINGS``. Groups are far off
            where a wide non-decision range and quick decisions give the density a sharp end.
    """

    def __init__(self, family: Family, weights: Weights, few: float = 0.0) -> None:
        self.family, self.weights, self.few, (_, *hidden, head) = family, weights, few, weights
        last = np.ascontiguousarray(head[..., :-1]).reshape(-1, head.shape[-1] - 1)
        self._layers, self._bias = (*hidden, last), head[..., -1].astype(float)

    def grouped(self, few: float) -> "NeuralLikelihood":
        return NeuralLikelihood(self.family, self.weights, few)

    def _run(self, values: Array, data: tuple[Any, ...], each: Array, later: bool) -> Array:
        inputs = np.ascontiguousarray(self.family.decision_coordinates(values))
        network = self.weights.prior, self._layers, self._bias
        return _of_cells(inputs, np.ascontiguousarray(values), data, *network, each, later)

    def of_cells(self, values: Array, cells: Cells, each: Array = NO_TERMS) -> Array:
        return self._run(values, _every_trial(cells), each, False)

    def given(self, cells: Cells) -> Callable[[Array], Array]:
        data = *quadrature_nodes(cells.rt, cells.edges, self.few), *_censoring(cells)
        return partial(self._run, data=data, each=NO_TERMS, later=False)

    def later_than(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int
    ) -> Array:
        points = Cells.from_trials(cell, response, rt, responses, Window())
        each = np.empty((values.shape[2], rt.size))
        self._run(values, _every_trial(points), each, True)
        return each.T[sorted_places(cell, response, rt)]

    def scores(self, values: Array) -> Array:
        """The inputs (..., axes) in SDs of the training prior, for values (slots, ...)."""
        (mean, sd), inputs = self.weights.prior, self.family.decision_coordinates(values)
        return np.asarray((np.moveaxis(inputs, 0, -1) - mean) / sd)

    def features(self, scores: Array) -> Array:
        """The last layer's inputs (rows, units + 1) for ``scores`` (rows, axes). They end in 1."""
        x = np.ascontiguousarray(scores.clip(-FARTHEST, FARTHEST).T, np.float32)
        hidden = np.ones((len(self.weights.entry) + 1, len(scores)), np.float32)
        _last_hidden(x, self._layers, hidden[:-1], hidden[:-1].copy())
        return hidden.T


def _censoring(cells: Cells) -> tuple[Array, Array, int]:
    return cells.censored, cells.windows, cells.window.withheld


def _every_trial(cells: Cells) -> tuple[Any, ...]:
    return cells.rt, np.ones(cells.rt.size), cells.edges, *_censoring(cells)


@inline
def hardswish(x: Any) -> Any:
    return x * min(max(x * np.float32(1 / 6) + np.float32(0.5), np.float32(0)), np.float32(1))


@kernel
def _last_hidden(x: Array, layers: tuple[Array, ...], hidden: Array, inner: Array) -> None:
    entry, middle, biases, _ = layers
    hidden[:] = 0.0
    for layer in range(len(biases)):
        np.dot(middle[layer - 1] if layer else entry, hidden if layer else x, inner)
        for j in range(len(hidden)):
            bias = biases[layer, j]
            for i in range(x.shape[1]):
                hidden[j, i] += hardswish(inner[j, i] + bias)


@routine
def _tabulate(out: Array, bias: Array, norm: Array, spline: Spline) -> None:
    """Fill ``spline`` from one response's outputs."""
    (frame, levels, slopes), n, middle = spline, out.shape[1], len(spline.slopes) // 2
    for i in range(n):
        frame[SHARE, i] = exp(float(out[SHARE, i]) + bias[SHARE]) * norm[i]
        frame[RATE, i] = exp(float(out[RATE, i]) + bias[RATE])
        frame[MEDIAN, i] = float(out[MEDIAN, i]) + bias[MEDIAN]
        levels[middle, i] = float(out[LEVEL, i]) + bias[LEVEL]
    for k in range(len(slopes)):
        offset = bias[SLOPES + k]
        for i in range(n):
            slopes[k, i] = exp(float(out[SLOPES + k, i]) + offset)
    for k in range(middle):
        up, down = middle + k, middle - k
        for i in range(n):
            levels[up + 1, i] = levels[up, i] + 0.5 * (slopes[up, i] + slopes[up + 1, i])
        for i in range(n):
            levels[down - 1, i] = levels[down, i] - 0.5 * (slopes[down, i] + slopes[down - 1, i])


@routine
def _odds(spline: Spline, times: Array, odds: Array, slope: Array) -> None:
    """The odds of a decision by each draw's time, and the slope of their log at its knots.

    A posterior's draws fall on few knots, and a pass over each of those beats looking them up.
    """
    (frame, levels, slopes), n = spline, times.size
    end, position = len(slopes) - 1, frame[_POSITION]
    lowest, highest = end - 1, 0
    for i in range(n):
        at = (log(max(times[i], 1e-9)) - frame[MEDIAN, i]) * frame[RATE, i] + 0.5 * end
        knot = int(min(at, end - 1.0) if at > 0 else 0.0)
        position[i], lowest, highest = at, min(lowest, knot), max(highest, knot)
    for i in range(n):
        beyond = slopes[0, i] * min(position[i], 0.0) + slopes[end, i] * max(position[i] - end, 0.0)
        odds[i], slope[i] = levels[lowest, i] + beyond, slopes[lowest, i]
    for k in range(lowest, highest + 1):
        first, second = slopes[k], slopes[k + 1]
        for i in range(n):
            inside = min(max(position[i] - k, 0.0), 1.0)
            bend = (second[i] - first[i]) * inside
            odds[i] += (first[i] + 0.5 * bend) * inside
            slope[i] += bend
    for i in range(n):
        odds[i] = exp(min(odds[i], 300.0)) if times[i] > 0 else 0.0


@routine
def _densities(spline: Spline, rt: float, t0: Array, st: Array, ranged: bool, work: Array) -> None:
    """Write the density of ``rt``, given the response and no lapse, into ``work[0]``."""
    late, early, first, last, slope = work[0], work[1], work[2], work[3], work[4]
    for i in range(t0.size):
        first[i], last[i] = decision_times(rt, t0[i], st[i] if ranged else 0.0)
    _odds(spline, last, late, slope)
    if not ranged:
        rate = spline.frame[RATE]
        for i in range(t0.size):
            late[i] *= slope[i] * rate[i] / ((1 + late[i]) ** 2 * max(last[i], 1e-9))
        return
    _odds(spline, first, early, slope)
    for i in range(t0.size):
        late[i] = (late[i] - early[i]) / ((1 + late[i]) * (1 + early[i]) * st[i])


@routine
def _add_before(
    spline: Spline, rt: float, t0: Array, st: Array, ranged: bool, work: Array, chance: Array
) -> None:
    """Add the chance of this response by ``rt``: the mean of its CDF over the decision times."""
    odds, length, times, last, share = work[0], work[1], work[2], work[3], spline.frame[SHARE]
    for i in range(t0.size):
        last[i] = decision_times(rt, t0[i], st[i])[1]
        length[i] = min(max(last[i], 0.0), st[i])
    if rt == math.inf or not length.any():
        chance += share * (rt == math.inf)
        return
    for k in range(_POINTS.size if ranged else 1):
        point, weight = (0.5 + 0.5 * _POINTS[k], 0.5 * _WEIGHTS[k]) if ranged else (0.5, 1.0)
        for i in range(t0.size):
            times[i] = last[i] - point * length[i]
        _odds(spline, times, odds, work[4])
        for i in range(t0.size):
            chance[i] += share[i] * weight * length[i] * odds[i] / (st[i] * (1 + odds[i]))


@kernel
def _of_cells(
    inputs: Array,
    values: Array,
    data: tuple[Any, ...],
    units: Array,
    layers: tuple[Array, ...],
    bias: Array,
    each: Array,
    later: bool,
) -> Array:
    """As ``TimedLikelihood.of_cells``. With ``later``, ``each`` gets those of ``later_than``."""
    (rt, weight, edges, censored, windows, withheld), observed = data, observation_part(values)
    (_, cells, draws), (responses, size) = inputs.shape, bias.shape
    n, width = max(math.ceil(draws / max(math.ceil(draws / _BATCH), 1)), 1), len(layers[0])
    x, hidden = np.empty((len(inputs), n), np.float32), np.empty((2, width, n), np.float32)
    out, result = np.empty((bias.size, n), np.float32), np.empty((cells, draws))
    spline = Spline(np.empty((4, n)), np.empty((size - SLOPES, n)), np.empty((size - SLOPES, n)))
    # ``before`` has the chance of a response by the window's low end, high end and deadline.
    before, work, share = np.empty((3, n)), np.empty((5, n)), spline.frame[SHARE]
    norm, total, t0, st, lapse = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    go_no_go = withheld != NO_RESPONSE
    for cell in range(cells):
        low, high, deadline = windows[cell]
        ends = low, min(high, deadline) if go_no_go else high, deadline
        answered, missed = weight[edges[cell, 0] : edges[cell, -1]].sum(), censored[cell]
        for start in range(0, draws, n):
            first = min(start, draws - n)  # the last pass overlaps, to stay full
            for j in range(len(x)):
                row, mean, per_sd = inputs[j, cell, first:], units[0, j], 1 / units[1, j]
                for i in range(n):
                    x[j, i] = min(max((row[i] - mean) * per_sd, -FARTHEST), FARTHEST)
            for i in range(n):
                t0[i], lapse[i] = observed.t0[cell, first + i], observed.lapse[cell, first + i]
                st[i] = max(observed.st[cell, first + i], _NO_RANGE)
            _last_hidden(x, layers, hidden[0], hidden[1])
            np.dot(layers[3], hidden[0], out)
            norm[:], total[:], before[:], ranged = 0.0, 0.0, 0.0, st.max() > _NO_RANGE
            for r in range(responses):
                for i in range(n):
                    norm[i] += exp(float(out[r * size, i]) + bias[r, 0])
            for i in range(n):
                norm[i] = 1 / norm[i]
            for r in range(responses):
                _tabulate(out[r * size :], bias[r], norm, spline)
                for node in range(edges[cell, r], edges[cell, r + 1]):
                    if later:
                        total[:] = 0.0
                        _add_before(spline, rt[node], t0, st, ranged, work, total)
                        guessed = guesses_after(rt[node]) / responses
                        for i in range(n):
                            decided = share[i] - total[i]
                            each[first + i, node] = with_lapses(decided, guessed, lapse[i])
                        continue
                    _densities(spline, rt[node], t0, st, ranged, work)
                    guessed, count = guess_density(rt[node], responses), weight[node]
                    for i in range(n):
                        work[0, i] = log(with_lapses(share[i] * work[0, i], guessed, lapse[i]))
                        total[i] += count * work[0, i]
                    for i in range(n if each.size else 0):
                        each[first + i, node] = work[0, i]
                for end in range(0 if r == withheld else 3 if missed or go_no_go else 2):
                    _add_before(spline, ends[end], t0, st, ranged, work, before[end])
            for end in range(3):
                guessed = (1 - guesses_after(ends[end])) * (1 - go_no_go / responses)
                for i in range(n):
                    before[end, i] = with_lapses(before[end, i], guessed, lapse[i])
            for i in range(n):
                late = (1.0 if go_no_go else before[1, i]) - before[2, i]
                kept = before[1, i] - before[0, i] + go_no_go * late
                total[i] += log_window_term(kept, late, answered, missed)
                before[0, i], before[2, i] = kept, late
            for i in range(n if each.size and not later else 0):
                kept, late, terms = before[0, i], before[2, i], each[first + i]
                terms[edges[cell, 0] : edges[cell, -1]] += log_window_term(kept, late, 1.0, 0.0)
                if missed:
                    terms[rt.size + cell] = log_window_term(kept, late, 0.0, 1.0)
            for i in range(n):
                result[cell, first + i] = total[i] if total[i] < math.inf else -math.inf
    return result


@routine
def _gauss(times: Array, rt: Array, weight: Array) -> int:
    """Write up to two nodes with the first three moments of ``times``. Returns how many."""
    mean, second, third = times.sum() / times.size, 0.0, 0.0
    for time in times:
        second, third = second + (time - mean) ** 2, third + (time - mean) ** 3
    sd = math.sqrt(second / times.size)
    if sd < 1e-9:
        rt[0], weight[0] = mean, times.size
        return 1
    half_skew = 0.5 * third / (second * sd)
    root = math.sqrt(1 + half_skew * half_skew)
    for i, side in enumerate((-1, 1)):
        rt[i] = mean + sd * (half_skew + side * root)
        weight[i] = 0.5 * times.size * (1 - side * half_skew / root)
    return 2


@kernel
def quadrature_nodes(times: Array, edges: Array, few: float) -> tuple[Array, Array, Array]:
    """A few weighted RTs that stand for all of a cell's trials in a sum of log densities.

    Neighbouring trials form groups, and each group is replaced by its two-point Gauss rule.

    Args:
        times: The RTs of ``Cells``.
        edges: Their edges.
        few: The groups of a cell with more trials than this are narrower, since a group's error
            goes as its width to the fourth.

    Returns:
        The nodes' RTs, their weights, and their edges by cell and response.
    """
    rt, weight, bounds, count = np.empty(times.size), np.empty(times.size), np.empty_like(edges), 0
    for cell in range(len(edges)):
        bounds[cell] = count
        pooled = np.sort(times[edges[cell, 0] : edges[cell, -1]])
        n = pooled.size
        if n == 0:
            continue
        bulk, spread = pooled[35 * n // 100], pooled[7 * n // 10] - pooled[n // 10]
        fineness = min(few / n, 1.0) ** 0.25
        for r in range(edges.shape[1] - 1):
            first, last = edges[cell, r], edges[cell, r + 1]
            while first < last:
                width = fineness * (_NARROWEST * spread + _GROWTH * max(times[first] - bulk, 0.0))
                end = first + np.searchsorted(times[first:last], times[first] + width, "right")
                count += _gauss(times[first:end], rt[count:], weight[count:])
                first = end
            bounds[cell, r + 1] = count
    return rt[:count], weight[:count], bounds
