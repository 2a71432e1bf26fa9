"""Training a likelihood network's last layer further, on simulations from a small region.

The knots of each spline stay where the network put them. Simulated decisions are counted in bins
between those knots, so a step of training costs the same however many there are. The counts are
multinomial, and their Fisher information is nearly a Kronecker product (Martens & Grosse 2015),
with which L-BFGS converges in about ten steps.
"""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from choicefit.compiled import Array, kernel
from choicefit.likelihoods.vector_math import exp, log
from choicefit.networks.neural_likelihood import (
    LEVEL,
    MEDIAN,
    RATE,
    SHARE,
    SLOPES,
    NeuralLikelihood,
)
from choicefit.simulators.streams import State, key_from

type Mapper = Callable[..., Iterable[Any]]
"""``map``, or that of a pool of threads."""

# The bins between two knots. With two, the density's slope was fitted visibly worse.
_SPLIT = 4
# The network as it was counts like so many decisions, spread over its training prior. A stronger
# hold needs fewer rounds, but keeps errors that no check can see: at 50,000, real people whose
# decisions start at once were 0.8 SD off, with a standard error of 0.1.
_PRIOR_DECISIONS = 2e3
# Far tails have hardly any information, so there the change is held small and smooth.
_RIDGE, _SMOOTHING = 1e-3, 0.1
# Training ends after so many steps, or once a step gains under a tenth of a nat.
_STEPS, _GAIN = 10, 0.1
# Within these limits, single precision tells neighbouring edges apart, and no bin is impossible.
_LOG_SLOPES, _LEAST_CHANCE = (-6, 4), 1e-100
# Enough to give an SD to within a fifth.
_ALTERNATIVES = 12
# The decisions in one thread's task, and the points that stand for the training prior.
_TASK, _PRIOR_POINTS = 32_768, 4000


class Simulated(NamedTuple):
    """Simulated decisions, with a row for each set of parameters."""

    features: Array
    """(rows, units + 1): the inputs of the last layer."""
    counts: Array
    """(responses, bins, rows)."""

    @classmethod
    def joined(cls, parts: list["Simulated"]) -> "Simulated":
        return cls(np.vstack([x.features for x in parts]), np.dstack([x.counts for x in parts]))


def simulate(
    likelihood: NeuralLikelihood,
    values: Array,
    each: int,
    rng: np.random.Generator,
    mapper: Mapper = map,
) -> Simulated:
    """``each`` decisions for every column of ``values`` (slots, rows)."""
    family, head = likelihood.family, likelihood.weights.head
    bins = _SPLIT * (head.shape[1] - SLOPES - 1) + 2

    def some(values: Array, key: State) -> Simulated:
        features, rows = likelihood.features(likelihood.scores(values)), values.shape[1]
        p, row = family.decisions_only(values).T.copy(), np.arange(rows).repeat(each)
        response, time = family.simulator.trials(p, row, family.responses, key)
        median, rate = head[:, MEDIAN] @ features.T, _SPLIT * np.exp(head[:, RATE] @ features.T)
        at, log_time = response * rows + row, np.log(np.fmax(time, 1e-9), dtype=np.float32)
        place = ((log_time - median.take(at)) * rate.take(at) + bins // 2).clip(0, bins - 1)
        index = (response * bins + place.astype(int)) * rows + row
        counts = np.bincount(index, minlength=family.responses * bins * rows)
        return Simulated(features, counts.reshape(-1, bins, rows).astype(np.float32))

    tasks = [values[:, rows] for rows in batched(range(values.shape[1]), max(_TASK // each, 1))]
    return Simulated.joined([*mapper(some, tasks, [key_from(rng) for _ in tasks])])


@cache
def _integrals(knots: int) -> Array:
    """(edges, knots): a spline's rise from its middle to each edge, per unit of a slope."""
    past = (np.arange(_SPLIT * (knots - 1) + 1)[:, None] / _SPLIT - np.arange(knots)).clip(-1, 1)
    rise = past - 0.5 * past * np.abs(past)
    return np.asarray(rise - rise[len(rise) // 2], np.float32)


@kernel
def _of_bins(logits: Array, counts: Array) -> float:
    """The log-likelihood of ``counts`` between these ``logits``, which become its gradient."""
    (responses, bins, rows), total = counts.shape, np.zeros(counts.shape[2])
    # At the last edge: the CDF, its complement, and the count over the chance of the bin before.
    below, above, pull, gradient = np.empty(rows), np.empty(rows), np.empty(rows), np.empty(rows)
    for r in range(responses):
        below[:], above[:], pull[:] = 0.0, 1.0, 0.0
        for k in range(bins):
            edge, earlier = logits[r, min(k, bins - 2)], logits[r, max(k - 1, 0)]
            end, count = (np.inf if k == bins - 1 else -np.inf), counts[r, k]
            for i in range(rows):
                odds = exp(min(max(float(edge[i]), end, -300.0), 300.0))
                after = 1 / (1 + odds)
                # This form of the difference of two CDFs is exact in both tails.
                chance = max((odds * above[i] - below[i]) * after, _LEAST_CHANCE)
                total[i] += count[i] * log(chance)
                now = count[i] / chance
                gradient[i] = below[i] * above[i] * (pull[i] - now)
                below[i], above[i], pull[i] = odds * after, after, now
            if k:
                for i in range(rows):
                    earlier[i] = gradient[i]
    return float(total.sum())


def log_likelihood(out: Array, counts: Array) -> tuple[float, Array]:
    """That of ``Simulated.counts``, and its gradient, for outputs (responses, outputs, rows)."""
    slopes = np.exp(out[:, SLOPES:].clip(*_LOG_SLOPES))
    integrals, totals = _integrals(slopes.shape[1]), counts.sum(axis=1)
    logits, log_shares = integrals @ slopes, special.log_softmax(out[:, SHARE], axis=0)
    logits += out[:, LEVEL, None]
    value = _of_bins(logits, counts) + float((totals * log_shares).sum(dtype=float))
    gradient = np.zeros_like(out)
    gradient[:, SHARE] = totals - totals.sum(axis=0) * np.exp(log_shares)
    gradient[:, LEVEL], gradient[:, SLOPES:] = logits.sum(axis=1), slopes * (integrals.T @ logits)
    return value, gradient


def _information(out: Array) -> Array:
    """The Fisher information (responses, outputs, outputs) of one decision of each response."""
    slopes = np.exp(out[:, SLOPES:].astype(float))
    integrals = _integrals(slopes.shape[1])
    cdf = special.expit(out[:, LEVEL, None] + slopes @ integrals.T)
    of_logits = np.zeros((*cdf.shape, out.shape[1]))
    of_logits[..., LEVEL], of_logits[..., SLOPES:] = 1, integrals * slopes[:, None]
    chances = np.diff(cdf, axis=1, prepend=0, append=1).clip(1e-12)
    of_chances = np.diff((cdf * (1 - cdf))[..., None] * of_logits, axis=1, prepend=0, append=0)
    information = of_chances.mT @ (of_chances / chances[..., None])
    information[:, SHARE, SHARE] = 1 - special.softmax(out[:, SHARE])
    return np.asarray(information)


def _whitener(matrices: Array) -> Array:
    return np.linalg.inv(np.linalg.cholesky(matrices))


def trained(
    likelihood: NeuralLikelihood, simulated: Simulated, rng: np.random.Generator
) -> list[NeuralLikelihood]:
    """A copy whose last layer is fitted to these decisions, then others that they would allow.

    The others are draws from a Laplace approximation of that layer's posterior (Ritter, Botev &
    Barber 2018).
    The change has a normal prior, in which outputs count by their information, and features by
    their size over the training prior.
    """
    (features, counts), (prior, *_, head) = simulated, likelihood.weights
    start, totals = head @ features.T, counts.sum(axis=1) + 1e-3
    typical = np.vecdot(start, totals[:, None]) / totals.sum(axis=1, keepdims=True)
    bends = np.diff((unit := np.eye(head.shape[1]))[SLOPES:], 2, axis=0)
    left = _whitener(_information(typical) + _RIDGE * unit + _SMOOTHING * bends.T @ bends).mT
    left[:, [MEDIAN, RATE]] = 0
    everywhere = np.random.default_rng(0).standard_normal((_PRIOR_POINTS, prior.shape[1]))
    usual = likelihood.features(everywhere).astype(float)
    hold = _PRIOR_DECISIONS * (usual.T @ usual / len(usual) + 1e-6 * np.eye(head.shape[2]))
    right = _whitener(features.T.astype(float) * totals[:, None] @ features + hold)
    whitened, penalty = (right @ features.T).astype(np.float32), right @ hold @ right.mT

    def loss(x: Array) -> tuple[float, Array]:
        change = x.reshape(head.shape)
        out = start + (left @ change).astype(np.float32) @ whitened
        (value, gradient), pull = log_likelihood(out, counts), change @ penalty
        slope = pull - left.mT @ (gradient @ whitened.mT)
        return float(0.5 * np.vdot(change, pull) - value), slope.ravel()

    # The tolerance is relative, and the loss is about four nats a decision.
    options = {"maxiter": _STEPS, "ftol": _GAIN / (4 * totals.sum())}
    best = optimize.minimize(loss, np.zeros(head.size), (), "L-BFGS-B", True, options=options).x
    noise = np.insert(rng.standard_normal((_ALTERNATIVES, *head.shape)), 0, 0, axis=0)
    heads = (head + left @ (best.reshape(head.shape) + noise) @ right).astype(np.float32)
    return [NeuralLikelihood(likelihood.family, likelihood.weights._replace(head=x)) for x in heads]
