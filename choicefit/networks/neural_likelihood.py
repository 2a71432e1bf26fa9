"""Cells' log-likelihoods by a decision network, compiled for the samplers.

The splines are those of ``LikelihoodNetwork.log_prob``. The non-decision time, lapses and the RT
window are added in closed form. Every loop runs over draws, so that it vectorises.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from choicefit.compiled import Array, inline, kernel, routine
from choicefit.families.family import Family
from choicefit.likelihoods.guesses import guess_density, guesses_after
from choicefit.likelihoods.likelihood import Cells
from choicefit.likelihoods.vector_math import exp, log
from choicefit.networks.evaluation import hardswish, lanes_for
from choicefit.networks.nodes import Nodes

if TYPE_CHECKING:
    from choicefit.networks.likelihood import LikelihoodNetwork

FARTHEST = 5.0
"""Inputs stop at this many SDs of the training prior."""

# A narrower non-decision range counts as none.
_NO_RANGE = 1e-4
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_MEDIAN, _RATE, _SHARE, _POSITION = range(4)


class Spline(NamedTuple):
    """One response's, with draws on the last axis."""

    frame: Array
    levels: Array
    slopes: Array


class NeuralLikelihood:
    """From valid parameters (slots, cells, draws) to log-likelihoods (cells, draws)."""

    def __init__(self, network: "LikelihoodNetwork", family: Family, cells: Cells) -> None:
        self._family, self._data = family, (*Nodes.of(cells), cells.censored)
        self._window, self._weights = np.array(cells.window), network.arrays
        self.prior: Array = self._weights[0]
        """The means and SDs of the inputs in training."""

    def __call__(self, values: Array) -> Array:
        coordinates = np.ascontiguousarray(self._family.to_coordinates(values))
        timing = np.ascontiguousarray(values[-3:])
        return _of_cells(coordinates, timing, self._window, *self._data, *self._weights)


@routine
def _forward(x: Array, layers: tuple[Array, ...], hidden: Array, inner: Array, out: Array) -> None:
    entry, middle, biases, last = layers
    hidden[:] = 0.0
    for layer in range(len(biases)):
        np.dot(middle[layer - 1] if layer else entry, hidden if layer else x, inner)
        for j in range(len(hidden)):
            own = biases[layer, j]
            for i in range(x.shape[1]):
                hidden[j, i] += hardswish(inner[j, i] + own)
    np.dot(last, hidden, out)


@routine
def _tabulate(out: Array, bias: Array, norm: Array, spline: Spline) -> None:
    (frame, levels, slopes), n = spline, out.shape[1]
    for i in range(n):
        frame[_SHARE, i] = exp(float(out[0, i]) + bias[0]) * norm[i]
        frame[_RATE, i] = exp(float(out[2, i]) + bias[2])
        frame[_MEDIAN, i] = float(out[1, i]) + bias[1]
    for k in range(len(slopes)):
        own = bias[3 + k]
        for i in range(n):
            slopes[k, i] = exp(float(out[3 + k, i]) + own)
    middle = len(slopes) // 2
    levels[middle] = 0.0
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
        own = (log(max(times[i], 1e-9)) - frame[_MEDIAN, i]) * frame[_RATE, i] + 0.5 * end
        knot = int(min(own, end - 1.0) if own > 0 else 0.0)
        position[i], lowest, highest = own, min(lowest, knot), max(highest, knot)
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


@inline
def _range(st: float) -> float:
    return max(st, _NO_RANGE)


@routine
def _densities(spline: Spline, rt: float, timing: Array, ranged: bool, work: Array) -> None:
    """Write the density of ``rt``, given the response and no lapse, into ``work[0]``."""
    t0, st, late, early, times, slope = timing[0], timing[1], work[0], work[1], work[2], work[3]
    for i in range(t0.size):
        times[i] = rt - t0[i] + (0.5 * _range(st[i]) if ranged else 0.0)
    _odds(spline, times, late, slope)
    if not ranged:
        rate = spline.frame[_RATE]
        for i in range(t0.size):
            late[i] *= slope[i] * rate[i] / ((1 + late[i]) ** 2 * max(times[i], 1e-9))
        return
    for i in range(t0.size):
        times[i] -= _range(st[i])
    _odds(spline, times, early, slope)
    for i in range(t0.size):
        late[i] = (late[i] - early[i]) / ((1 + late[i]) * (1 + early[i]) * _range(st[i]))


@routine
def _add_before(
    spline: Spline, rt: float, timing: Array, ranged: bool, work: Array, chance: Array
) -> None:
    """Add the chance of this response by ``rt``, by quadrature over the times that allow it."""
    t0, st, odds, length, times = timing[0], timing[1], work[0], work[1], work[2]
    if rt == math.inf or rt <= (t0 - 0.5 * st).min():
        chance += spline.frame[_SHARE] * (rt == math.inf)
        return
    for k in range(_POINTS.size if ranged else 1):
        point, weight = (0.5 + 0.5 * _POINTS[k], 0.5 * _WEIGHTS[k]) if ranged else (0.5, 1.0)
        for i in range(t0.size):
            longest = rt - t0[i] + 0.5 * _range(st[i])
            length[i] = min(max(longest, 0.0), _range(st[i]))
            times[i] = longest - point * length[i]
        _odds(spline, times, odds, work[3])
        for i in range(t0.size):
            share = spline.frame[_SHARE, i] * weight * length[i] / _range(st[i])
            chance[i] += share * odds[i] / (1 + odds[i])


@routine
def _add_window(
    window: Array, before: Array, lapse: Array, trials: float, censored: int, total: Array
) -> None:
    """``before`` has the chance of a decision by the window's low, high and deadline."""
    low, high, deadline = (
        guesses_after(window[0]),
        guesses_after(window[1]),
        guesses_after(window[2]),
    )
    for i in range(total.size):
        kept = (1 - lapse[i]) * (before[1, i] - before[0, i]) + lapse[i] * (low - high)
        late = (1 - lapse[i]) * (before[1, i] - before[2, i]) + lapse[i] * (deadline - high)
        total[i] += (censored * log(late) if censored else 0.0) - (trials + censored) * log(kept)


@kernel
def _of_cells(
    coordinates: Array,
    timings: Array,
    window: Array,
    rt: Array,
    weight: Array,
    edges: Array,
    censored: Array,
    units: Array,
    layers: tuple[Array, ...],
    bias: Array,
) -> Array:
    (_, cells, draws), (responses, size) = coordinates.shape, bias.shape
    n, width = lanes_for(draws), len(layers[0])
    x, hidden = np.empty((units.shape[1], n), np.float32), np.empty((2, width, n), np.float32)
    out, result = np.empty((bias.size, n), np.float32), np.empty((cells, draws))
    spline = Spline(np.empty((4, n)), np.empty((size - 3, n)), np.empty((size - 3, n)))
    timing, before, work = np.empty((3, n)), np.empty((3, n)), np.empty((4, n))
    norm, total, lapse, share = np.empty(n), np.empty(n), timing[2], spline.frame[_SHARE]
    for cell in range(cells):
        for start in range(0, draws, n):
            first = min(start, draws - n)  # the last pass overlaps, to stay full
            for j in range(len(x)):
                row, mean, per_sd = coordinates[j, cell, first:], units[0, j], 1 / units[1, j]
                for i in range(n):
                    x[j, i] = min(max((row[i] - mean) * per_sd, -FARTHEST), FARTHEST)
            for j, i in np.ndindex(3, n):
                timing[j, i] = timings[j, cell, first + i]
            _forward(x, layers, hidden[0], hidden[1], out)
            norm[:], total[:], before[:], ranged = 0.0, 0.0, 0.0, timing[1].max() > _NO_RANGE
            for r in range(responses):
                for i in range(n):
                    norm[i] += exp(float(out[r * size, i]) + bias[r, 0])
            for i in range(n):
                norm[i] = 1 / norm[i]
            for r in range(responses):
                _tabulate(out[r * size :], bias[r], norm, spline)
                for node in range(edges[cell, r], edges[cell, r + 1]):
                    _densities(spline, rt[node], timing, ranged, work)
                    guessed, count = guess_density(rt[node]) / responses, weight[node]
                    for i in range(n):
                        decided = (1 - lapse[i]) * share[i] * work[0, i]
                        total[i] += count * log(decided + lapse[i] * guessed)
                for end in range(3 if censored[cell] else 2):
                    _add_before(spline, window[end], timing, ranged, work, before[end])
            trials = weight[edges[cell, 0] : edges[cell, -1]].sum()
            _add_window(window, before, lapse, trials, censored[cell], total)
            for i in range(n):
                result[cell, first + i] = total[i] if total[i] < math.inf else -math.inf
    return result
