"""A cheap, differentiable stand-in for a costly log-likelihood, learnt from its evaluations.

Beside a thin, curved ridge the log-likelihood is hard to learn. But the log densities of single
observations are smooth, and one evaluation gives them all. With w the ratio of each one's density
to that under the best fits, the log-likelihood is, up to a constant,

    Σ log w = Σ (w - 1) - |r|² / 2,    where    r = sign(w - 1) √(2 (w - 1 - log w))

are deviance residuals (McCullagh & Nelder 1989). A small network learns the main principal
components of r, and the remainder. The square then makes the ridge, even some way beyond the
points that the network has seen.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel, routine
from choicefit.samplers.protocols import Generator
from choicefit.samplers.soap import Soap
from choicefit.samplers.weights import resample

_LAYERS, _UNITS_PER_AXIS, _WIDTHS = 4, 1.6, (16, 48)
# Principal components beyond the dimension, for the bends of the model's manifold.
_SPARE_COMPONENTS = 12
# A likelihood starts to bend over about half of the prior's SD.
_GAIN = 2.0
_BATCH, _RATE, _RIDGE = 192, 0.02, 0.1
# In nats. Larger errors count only by their size, so that wild points do not steer the fit.
_SMALL_ERROR = 0.3
# The fits whose mixture is the reference for w, and the limits of log w.
_BEST, _LOG_RATIOS = 20, (-50, 3)
# The remainder is capped this many nats above its usual values, or it would grow without end.
_HEADROOM = 3.0


class Evaluations(NamedTuple):
    """Points, their log-likelihoods, and the mean log density in each group of observations.

    The terms have a floor, so they are finite even where the log-likelihood is not.
    """

    points: Array
    logliks: Array
    terms: Array

    @classmethod
    def joined(cls, parts: Iterable["Evaluations"]) -> "Evaluations":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def finite(self, counts: Array) -> "Evaluations":
        """With the terms' sum where an observation is impossible, so that this can be learnt."""
        possible = np.isfinite(self.logliks)
        return self._replace(logliks=np.where(possible, self.logliks, self.terms @ counts))


def _principal_residuals(known: Evaluations, counts: Array, typical: Array, size: int) -> Array:
    """The first components of the deviance residuals, as they vary over the ``typical`` rows."""
    best = known.terms[np.argsort(known.logliks)[-_BEST:]]
    reference = np.logaddexp.reduce(best) - np.log(len(best))
    log_ratios = (known.terms - reference).clip(*_LOG_RATIOS).astype(np.float32)
    deviances = (2 * counts).astype(np.float32) * (np.expm1(log_ratios) - log_ratios)
    residuals = np.copysign(np.sqrt(deviances.clip(0)), log_ratios)
    residuals -= residuals[typical].mean(axis=0)
    some = residuals[typical].astype(float)
    variances, axes = np.linalg.eigh(some @ some.T)
    axes = some.T @ axes[:, -size:] / np.sqrt(variances[-size:].clip(1e-6))
    return np.asarray(residuals @ axes.astype(np.float32))


@routine
def _layer(hidden: Array, first: int, width: int, k: int) -> Array:
    """A view of layer k's weights, after ``first`` features that are no units."""
    start, inputs = width * (k * first + width * (k * (k - 1) // 2)), first + k * width
    return hidden[start : start + width * inputs].reshape(width, inputs)


@kernel
def _forward(hidden: Array, last: Array, inputs: Array) -> tuple[Array, Array, Array]:
    """The outputs, the features, and the slopes of the units, which are √(1 + z²) - 1.

    Each has a column for each row of ``inputs``.
    """
    (count, size), features = inputs.shape, np.empty((last.shape[1], len(inputs)), np.float32)
    slopes, one = np.empty((len(features) - 1 - size, count), np.float32), np.float32(1)
    width = len(slopes) // _LAYERS
    for i in range(count):
        features[0, i] = one
        for j in range(size):
            features[1 + j, i] = inputs[i, j]
    for k in range(_LAYERS):
        end, sums = 1 + size + k * width, slopes[k * width : (k + 1) * width]
        np.dot(_layer(hidden, 1 + size, width, k), features[:end], sums)
        z, units = sums.ravel(), features[end : end + width].ravel()
        for i in range(z.size):
            root = math.sqrt(one + z[i] * z[i])
            units[i], z[i] = root - one, z[i] / root
    return last @ features, features, slopes


@kernel
def _backward(hidden: Array, last: Array, by_output: Array, slopes: Array) -> Array:
    """Derivatives by the inputs. Those by each unit's sum take the place of its ``slopes``."""
    by_feature, first, width = (
        last.T @ by_output,
        last.shape[1] - len(slopes),
        len(slopes) // _LAYERS,
    )
    for k in range(_LAYERS - 1, -1, -1):
        sums, flat = slopes[k * width : (k + 1) * width], by_feature.ravel()
        by_sum, by_unit = sums.ravel(), by_feature[first + k * width :].ravel()
        for i in range(by_sum.size):
            by_sum[i] *= by_unit[i]
        more = (_layer(hidden, first, width, k).T @ sums).ravel()
        for i in range(more.size):
            flat[i] += more[i]
    return by_feature[1:first]


@kernel
def _evaluate(hidden: Array, last: Array, inputs: Array, slope: bool) -> tuple[Array, Array]:
    """For several networks, the capped remainder less half the squares; or else its ``slope``."""
    values, gradients = np.empty(inputs.shape[:2]), np.empty(inputs.shape, np.float32)
    for n in range(len(inputs)):
        outputs, _, slopes = _forward(hidden[n], last[n], inputs[n])
        for i in range(outputs.shape[1]):
            values[n, i] = min(outputs[0, i], 0.0)
            outputs[0, i] = -1.0 if outputs[0, i] < 0 else 0.0
        if slope:  # the outputs are now minus the derivatives by themselves
            by_input = _backward(hidden[n], last[n], outputs, slopes)
            for i in range(inputs.shape[1]):
                for j in range(inputs.shape[2]):
                    gradients[n, i, j] = -by_input[j, i]
        else:
            for k, i in np.ndindex(len(outputs) - 1, outputs.shape[1]):
                values[n, i] -= 0.5 * outputs[1 + k, i] ** 2
    return values, gradients


class Emulator(NamedTuple):
    """A network in which each layer sees a constant, the point, and all layers before it.

    To evaluate several at once, give every array a further first axis, and the points too.
    """

    centre: Array
    """(1, dimension): the network sees a point's distance from here."""
    hidden: Array
    """The weights of one layer after another."""
    last: Array
    """From the features to the remainder, and then the residuals."""
    ceiling: Array
    """(1,): the most that the remainder may be. It is counted from there."""

    @classmethod
    def untrained(cls, size: int, rng: Generator) -> "Emulator":
        """One for points of this dimension, in units of their prior's SD."""
        width = int(np.clip(_UNITS_PER_AXIS * size, *_WIDTHS))
        *inputs, features = 1 + size + width * np.arange(_LAYERS + 1)
        layers = [rng.normal(0, 0.5, (width, n)) / np.r_[1, [n**0.5] * (n - 1)] for n in inputs]
        hidden = np.concatenate(layers, axis=None, dtype=np.float32)
        last = np.zeros((1 + size + _SPARE_COMPONENTS, features), np.float32)
        return cls(np.zeros((1, size), np.float32), hidden, last, np.zeros(1))

    @property
    def _layers(self) -> list[Array]:
        first = 1 + self.centre.size
        width = (self.last.shape[1] - first) // _LAYERS
        return [_layer(self.hidden, first, width, k) for k in range(_LAYERS)]

    def _inputs(self, points: Array) -> Array:
        return np.asarray(_GAIN * (points - self.centre), np.float32, "C")

    def _evaluated(self, points: Array, slope: bool) -> tuple[Array, Array]:
        parts = self.hidden, self.last, self._inputs(points)
        if points.ndim == 3:
            return _evaluate(*parts, slope)
        values, gradients = _evaluate(*(x[None] for x in parts), slope)
        return values[0], gradients[0]

    def __call__(self, points: Array) -> Array:
        """The log-likelihood at each point."""
        return np.asarray(self.ceiling + self._evaluated(points, False)[0])

    def gradient(self, points: Array) -> Array:
        return _GAIN * self._evaluated(points, True)[1]

    def fit(
        self, batches: list[Evaluations], counts: Array, power: float, steps: int, rng: Generator
    ) -> "Emulator":
        """A new emulator, trained on from this one.

        An evaluation matters if its log-likelihood is about as high as those of the last batch, or
        if this emulator wrongly says so.

        Args:
            batches: All evaluations so far.
            counts: The observations in each group.
            power: That of the likelihood in the distribution that the emulator is to serve.
            steps: The steps of stochastic gradient descent.
            rng: The source of random numbers.
        """
        known, size = Evaluations.joined(batches).finite(counts), len(self.last) - 1
        claimed = self(known.points) if self.last.any() else -np.inf
        usual = np.median(known.logliks[-len(batches[-1].points) :])
        depths = power * (usual - np.fmax(known.logliks, claimed)).clip(0)
        weights = 1 / (1 + (depths / (0.5 * self.centre.size + 2)) ** 4)
        typical = resample(weights**2, 150 + 2 * size, rng)
        residuals = _principal_residuals(known, counts, typical, size)
        remainder = known.logliks + 0.5 * np.vecdot(residuals, residuals)
        level, top = np.quantile(remainder[typical], [0.5, 0.98])
        units = np.r_[power, np.full(size, power**0.5)][:, None]
        targets = (np.vstack([remainder - level, residuals.T]) * units).astype(np.float32)

        centre = known.points[typical].mean(axis=0, keepdims=True, dtype=np.float32)
        ceiling = top + _HEADROOM / power
        new = Emulator(centre, self.hidden.copy(), self.last.copy(), np.array([ceiling]))
        for layer in new._layers:
            layer[:, 0] += layer[:, 1 : 1 + centre.size] @ self._inputs(centre)[0]
        inputs = new._inputs(known.points)
        new._regress(inputs, targets, weights)
        new._descend(inputs, targets, resample(weights, steps * _BATCH, rng))
        new.last[:] /= units
        new.last[0, 0] -= ceiling - level
        return new

    def _regress(self, inputs: Array, targets: Array, weights: Array) -> None:
        """Set the last layer by reweighted least squares, since the components have changed."""
        features, robust = _forward(self.hidden, self.last, inputs)[1].astype(float), weights
        for _ in range(2):
            weighted = features * robust
            gram = weighted @ features.T + _RIDGE * np.eye(len(features))
            self.last[:] = np.linalg.solve(gram, weighted @ targets.T).T
            robust = weights / np.sqrt(1 + ((self.last @ features - targets) ** 2).sum(axis=0))

    def _descend(self, inputs: Array, targets: Array, rows: Array) -> None:
        """Lower a pseudo-Huber loss, in batches of these ``rows``."""
        layers, batches = [*self._layers, self.last], rows.reshape(-1, _BATCH)
        optimisers = [Soap(layer.shape) for layer in layers]
        for step, batch in enumerate(batches):
            errors, features, slopes = _forward(self.hidden, self.last, inputs[batch])
            errors -= targets[:, batch]
            errors /= np.sqrt(_SMALL_ERROR**2 + (errors * errors).sum(axis=0))
            rate = _RATE * min((step + 1) / 20, 1, 1.5 * (1 - step / len(batches)))
            _backward(self.hidden, self.last, errors, slopes)
            by_layer = *slopes.reshape(_LAYERS, -1, _BATCH), errors
            for layer, by, optimiser in zip(layers, by_layer, optimisers, strict=True):
                layer -= rate * optimiser.direction(by @ features[: layer.shape[1]].T)
