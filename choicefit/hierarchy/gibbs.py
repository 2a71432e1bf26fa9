"""Gibbs steps for a correlated population, given people's contrasts or normal sites for them.

The covariance has the prior of ``GroupModel``. With one auxiliary number ψ for each term, as in
Huang and Wand (2013), that is an inverse Wishart with scale diag(ψ), times the prior density of
each term's log scale. Every conditional is then a normal vector times tabulated priors, which
elliptical slice sampling draws without any tuning (Murray, Adams & MacKay 2010).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel, routine
from choicefit.hierarchy.design import GroupModel
from choicefit.hierarchy.linalg import cholesky, dot, inverse, log_prior, solve_lower, solve_upper
from choicefit.model.priors import SCORES

Generator = np.random.Generator

# A slice's bracket has shrunk to nothing long before this.
_MOST_SHRINKS = 60
# A turn on the ellipse keeps half of a sum of squares, on average.
_COVARIANCE_STEPS = 3


class Priors(NamedTuple):
    """A ``GroupModel`` over contrasts. ``centres`` and ``weights`` are a normal like each table."""

    tables: Array
    centres: Array
    weights: Array
    loadings: Array
    directions: Array
    term: Array
    sizes: Array
    freedom: int

    @classmethod
    def of(cls, model: GroupModel) -> "Priors":
        low, high = np.array([np.interp([-1, 1], SCORES, table) for table in model.tables]).T
        is_mean = np.arange(low.size) < len(model.loadings)
        centres, sds = (low + high) / 2 * is_mean, np.where(is_mean, (high - low) / 2, high)
        directions = np.linalg.solve(model.basis, model.directions.T).T.copy()
        sizes = np.bincount(model.term)
        parts = model.loadings, directions, model.term, sizes, model.freedom
        return cls(model.tables, centres, sds**-2, *parts)


class Likelihoods(NamedTuple):
    """A normal likelihood of each person's contrasts, with what the steps need of it."""

    precision: Array
    information: Array
    """The precision of the centres and effects, if everyone moves with them."""
    axes: Array
    """(axes, dimension): directions along which the people are moved."""
    along: Array
    """(axes, people, dimension): each precision times each axis."""
    ridged: Array
    """The contrasts that trade off with others. The last axes are their ridges, in this order."""


class _Chain(NamedTuple):
    """One chain's state, which the steps change in place."""

    means: Array
    covariance: Array
    psi: Array
    deviations: Array
    gradients: Array
    """Of each person's normal log-likelihood."""


@routine
def _elliptical(
    log_weight: Callable[[Array, Any], float],
    given: Any,
    now: Array,
    mean: Array,
    noise: Array,
    rng: Generator,
) -> Array:
    """The next point, for a normal with this ``mean`` and one draw of ``noise``, times a weight."""
    bar = log_weight(now, given) - rng.standard_exponential()
    angle, point = 2 * math.pi * rng.random(), np.empty(now.size)
    low, high = angle - 2 * math.pi, angle
    for _ in range(_MOST_SHRINKS):
        cosine, sine = math.cos(angle), math.sin(angle)
        for j in range(now.size):
            point[j] = mean[j] + cosine * (now[j] - mean[j]) + sine * noise[j]
        if log_weight(point, given) > bar:
            return point
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return now.copy()


@routine
def _normal(precision: Array, gradient: Array, rng: Generator) -> tuple[Array, Array]:
    """The Newton step and a draw of noise. ``precision`` becomes its Cholesky factor."""
    step, noise = gradient.copy(), rng.standard_normal(gradient.size)
    cholesky(precision)
    solve_lower(precision, step)
    solve_upper(precision, step)
    solve_upper(precision, noise)
    return step, noise


@routine
def _prior_over_normal(values: Array, given: tuple[Priors, int]) -> float:
    priors, first = given
    total = 0.0
    for j in range(values.size):
        k, value = first + j, abs(values[j]) if first else values[j]
        total += log_prior(priors.tables[k], value)
        total += 0.5 * priors.weights[k] * (value - priors.centres[k]) ** 2
    return total


@routine
def _regress(
    priors: Priors, first: int, now: Array, precision: Array, gradient: Array, rng: Generator
) -> Array:
    """New means, or from ``first`` on new scales of either sign, given a normal likelihood."""
    for j in range(now.size):
        precision[j, j] += priors.weights[first + j]
        gradient[j] -= priors.weights[first + j] * (now[j] - priors.centres[first + j])
    step, noise = _normal(precision, gradient, rng)
    return _elliptical(_prior_over_normal, (priors, first), now, now + step, noise, rng)


@routine
def _scales(priors: Priors, variances: Array) -> Array:
    result = np.zeros(priors.sizes.size)
    for j in range(variances.size):
        result[priors.term[j]] += variances[j] / priors.sizes[priors.term[j]]
    return np.sqrt(result)


@routine
def _log_prior_of_scales(priors: Priors, variances: Array) -> float:
    total, scales = 0.0, _scales(priors, variances)
    for t in range(scales.size):
        total += log_prior(priors.tables[len(priors.loadings) + t], scales[t]) + math.log(scales[t])
    return total


@routine
def _draw_psi(priors: Priors, chain: _Chain, rng: Generator) -> None:
    precision, traces = inverse(chain.covariance), np.zeros(priors.sizes.size)
    for j in range(len(precision)):
        traces[priors.term[j]] += precision[j, j]
    for t in range(traces.size):
        chain.psi[t] = rng.chisquare(float(priors.freedom * priors.sizes[t])) / traces[t]


@routine
def _gradient_of_means(priors: Priors, each: Array) -> Array:
    """From each person's gradient over their contrasts."""
    summed, result = priors.loadings @ each, np.empty(len(priors.loadings))
    for k in range(result.size):
        result[k] = dot(summed[k], priors.directions[k], each.shape[1])
    return result


@routine
def _move_means(
    priors: Priors, chain: _Chain, precision: Array, each: Array, rng: Generator
) -> Array:
    """Draw the centres and effects. Returns how far that moves each person's expected contrasts."""
    new = _regress(priors, 0, chain.means, precision, _gradient_of_means(priors, each), rng)
    shifts = priors.directions.copy()
    for k in range(new.size):
        for j in range(shifts.shape[1]):
            shifts[k, j] *= new[k] - chain.means[k]
        chain.means[k] = new[k]
    return np.asarray(priors.loadings.T @ shifts)


@routine
def _add(target: Array, change: Array, sign: float) -> None:
    for i in range(len(target)):
        for j in range(target.shape[1]):
            target[i, j] += sign * change[i, j]


@routine
def _centred_means(priors: Priors, chain: _Chain, rng: Generator) -> None:
    """The centres and effects, while everyone stays where they are."""
    precision = inverse(chain.covariance)
    joint = (priors.loadings @ priors.loadings.T) * (
        priors.directions @ precision @ priors.directions.T
    )
    _add(
        chain.deviations, _move_means(priors, chain, joint, chain.deviations @ precision, rng), -1.0
    )


@routine
def _covariance_of(normals: Array, root: Array) -> Array:
    rows = normals.reshape(len(root), -1)
    return np.asarray(root @ inverse(rows @ rows.T) @ root.T)


@routine
def _weight_of_normals(normals: Array, given: tuple[Priors, Array]) -> float:
    return _log_prior_of_scales(given[0], np.diag(_covariance_of(normals, given[1])))


@routine
def _centred_covariance(priors: Priors, chain: _Chain, rng: Generator) -> None:
    """The covariance, while everyone stays. Its whitened inverse is a sum of squared normals."""
    (people, size), root = chain.deviations.shape, chain.deviations.T @ chain.deviations
    for j in range(size):
        root[j, j] += chain.psi[priors.term[j]]
    cholesky(root)
    whitened, now = (
        root.T @ inverse(chain.covariance) @ root,
        np.zeros((size, priors.freedom + people)),
    )
    cholesky(whitened)
    for j, k in np.ndindex(size, size):
        now[j, k] = whitened[j, k]
    zero, noise = np.zeros(now.size), rng.standard_normal(now.size)
    new = _covariance_of(
        _elliptical(_weight_of_normals, (priors, root), now.ravel(), zero, noise, rng), root
    )
    for j, k in np.ndindex(size, size):
        chain.covariance[j, k] = new[j, k]


@routine
def _follow(data: Likelihoods, chain: _Chain, moves: Array) -> None:
    """Keep the gradients right while each person ``moves``."""
    for i, j in np.ndindex(moves.shape):
        chain.gradients[i, j] -= dot(data.precision[i, j], moves[i], moves.shape[1])


@routine
def _stretch(priors: Priors, data: Likelihoods, chain: _Chain, rng: Generator) -> None:
    """Each term's scale, with everyone's contrasts in proportion."""
    (people, size), term, x = chain.deviations.shape, priors.term, chain.deviations
    scales, products = _scales(priors, np.diag(chain.covariance)), np.zeros((size, size))
    precision, gradient = np.zeros((scales.size, scales.size)), np.zeros(scales.size)
    for i, j in np.ndindex(people, size):
        gradient[term[j]] += chain.gradients[i, j] * x[i, j] / scales[term[j]]
        for k in range(size):
            products[j, k] += x[i, j] * data.precision[i, j, k] * x[i, k]
    for j, k in np.ndindex(size, size):
        precision[term[j], term[k]] += products[j, k] / (scales[term[j]] * scales[term[k]])
    ratios = _regress(priors, len(priors.loadings), scales, precision, gradient, rng) / scales
    moves = np.empty((people, size))
    for i, j in np.ndindex(people, size):
        moves[i, j] = (ratios[term[j]] - 1) * x[i, j]
    for j, k in np.ndindex(size, size):
        chain.covariance[j, k] *= ratios[term[j]] * ratios[term[k]]
    for t in range(scales.size):
        chain.psi[t] *= ratios[t] ** 2
    _add(x, moves, 1.0)
    _follow(data, chain, moves)


@routine
def _weight_of_shear(slopes: Array, given: tuple[Priors, Array, Array]) -> float:
    priors, covariance, axis = given
    variances = covariance @ slopes
    spread = dot(variances, slopes, axis.size)
    for j in range(axis.size):
        variances[j] = covariance[j, j] + axis[j] * (2 * variances[j] + axis[j] * spread)
    return _log_prior_of_scales(priors, variances)


@routine
def _transform(chain: _Chain, omega: Array, axis: Array, along: Array, slopes: Array) -> None:
    """Move everyone along ``axis`` by ``slopes`` times their contrasts, and ``omega`` too."""
    (people, size), x = chain.deviations.shape, chain.deviations
    moved, tension, back = (
        chain.covariance @ slopes,
        omega @ axis,
        slopes / (1 + dot(slopes, axis, size)),
    )
    spread, stiffness = dot(moved, slopes, size), dot(tension, axis, size)
    for j in range(size):
        for k in range(size):
            chain.covariance[j, k] += axis[j] * moved[k] + (moved[j] + spread * axis[j]) * axis[k]
            omega[j, k] -= back[j] * tension[k] + (tension[j] - stiffness * back[j]) * back[k]
    for i in range(people):
        far = dot(slopes, x[i], size)
        for j in range(size):
            x[i, j] += far * axis[j]
            chain.gradients[i, j] -= far * along[i, j]


@routine
def _shear(
    priors: Priors, data: Likelihoods, chain: _Chain, backward: bool, rng: Generator
) -> None:
    """Correlations: along each axis, everyone moves by a regression on their other contrasts.

    Such maps form a group and keep volumes, so their slopes have a conditional distribution like
    any other parameter (Liu & Sabatti 2000).
    """
    (people, size), x, covariance = chain.deviations.shape, chain.deviations, chain.covariance
    omega, weighted, gradient = inverse(covariance), np.empty((people, size)), np.empty(size)
    count = len(data.axes) - data.ridged.size
    for turn in range(count):
        which = count - 1 - turn if backward else turn
        axis, along = data.axes[which], data.along[which]
        tension = omega @ axis
        stiffness = dot(tension, axis, size)
        for j in range(size):
            gradient[j] = chain.psi[priors.term[j]] * tension[j]
        for i in range(people):
            curvature, slope = dot(along[i], axis, size), dot(chain.gradients[i], axis, size)
            for j in range(size):
                weighted[i, j] = curvature * x[i, j]
                gradient[j] += slope * x[i, j]
        precision = weighted.T @ x
        for j in range(size):
            precision[j, j] += stiffness * chain.psi[priors.term[j]]
        mean, noise = _normal(precision, gradient, rng)
        back = axis.copy()  # the slopes may have no part along the axis itself
        solve_lower(precision, back)
        solve_upper(precision, back)
        for vector in (mean, noise):
            share = dot(vector, axis, size) / dot(back, axis, size)
            for j in range(size):
                vector[j] -= share * back[j]
        slopes = _elliptical(
            _weight_of_shear, (priors, covariance, axis), np.zeros(size), mean, noise, rng
        )
        _transform(chain, omega, axis, along, slopes)


@routine
def _weight_of_stretch(change: Array, given: tuple[Priors, Array, Array, int, float]) -> float:
    priors, covariance, axis, k, pull = given
    slopes, ratio = np.zeros(axis.size), 1 + change[0]
    slopes[k] = change[0]
    own = 0.5 * pull * ratio * ratio - math.log(abs(ratio))
    return own + _weight_of_shear(slopes, (priors, covariance, axis))


@routine
def _stretch_along_ridges(
    priors: Priors, data: Likelihoods, chain: _Chain, backward: bool, rng: Generator
) -> None:
    """The SD of a contrast that trades off with others, while those make up for its change."""
    (people, size), x, omega = chain.deviations.shape, chain.deviations, inverse(chain.covariance)
    for turn in range(data.ridged.size):
        which = data.ridged.size - 1 - turn if backward else turn
        k, place = data.ridged[which], len(data.axes) - data.ridged.size + which
        axis, along, term = data.axes[place], data.along[place], priors.term[k]
        tension, psi = omega @ axis, chain.psi[term]
        pull = priors.weights[len(priors.loadings) + term] * chain.covariance[k, k]
        precision = pull + psi * (dot(tension, axis, size) - 2 * tension[k] + omega[k, k])
        gradient = psi * (tension[k] - omega[k, k]) - pull
        for i in range(people):
            precision += dot(along[i], axis, size) * x[i, k] ** 2
            gradient += dot(chain.gradients[i], axis, size) * x[i, k]
        mean, noise = (
            np.full(1, gradient / precision),
            rng.standard_normal(1) / math.sqrt(precision),
        )
        given, slopes = (priors, chain.covariance, axis, k, pull), np.zeros(size)
        slopes[k] = _elliptical(_weight_of_stretch, given, np.zeros(1), mean, noise, rng)[0]
        chain.psi[term] *= (1 + slopes[k]) ** 2
        _transform(chain, omega, axis, along, slopes)


@routine
def _draw_people(
    priors: Priors, data: Likelihoods, chain: _Chain, pull: Array, rng: Generator
) -> None:
    """Everyone's contrasts, whose log-likelihood has the gradient ``pull`` at zero."""
    (people, size), omega = pull.shape, inverse(chain.covariance)
    root, centres = np.empty((size, size)), priors.directions.copy()
    for k, j in np.ndindex(centres.shape):
        centres[k, j] *= chain.means[k]
    for i, j in np.ndindex(people, size):
        chain.gradients[i, j] = pull[i, j]
    _follow(data, chain, priors.loadings.T @ centres)
    for i in range(people):
        x = chain.deviations[i]
        for j in range(size):
            x[j] = chain.gradients[i, j]
            for k in range(j + 1):
                root[j, k] = data.precision[i, j, k] + omega[j, k]
        cholesky(root)
        solve_lower(root, x)
        for j in range(size):
            x[j] += rng.standard_normal()
        solve_upper(root, x)
    _follow(data, chain, chain.deviations)


@routine
def _open(priors: Priors, row: Array, deviations: Array) -> _Chain:
    first, last, size = len(priors.loadings), len(priors.tables), priors.term.size
    covariance = row[last:].copy().reshape(size, size)
    for j, k in np.ndindex(size, size):
        covariance[j, k] *= row[first + priors.term[j]] * row[first + priors.term[k]]
    return _Chain(
        row[:first], covariance, np.empty(last - first), deviations, np.empty(deviations.shape)
    )


@routine
def _close(priors: Priors, row: Array, chain: _Chain) -> None:
    first, last, size = len(priors.loadings), len(priors.tables), priors.term.size
    scales = _scales(priors, np.diag(chain.covariance))
    for j, k in np.ndindex(size, size):
        row[first + priors.term[j]] = scale = scales[priors.term[j]]
        entry = chain.covariance[max(j, k), min(j, k)]
        row[last + j * size + k] = entry / (scale * scales[priors.term[k]])


@kernel
def update(priors: Priors, group: Array, deviations: Array, rng: Generator) -> None:
    """Move each chain's ``group`` parameters in place, given everyone's centred contrasts."""
    for c in range(len(group)):
        chain = _open(priors, group[c], deviations[c])
        for _ in range(_COVARIANCE_STEPS):
            _draw_psi(priors, chain, rng)
            _centred_covariance(priors, chain, rng)
        _centred_means(priors, chain, rng)
        _close(priors, group[c], chain)


@kernel
def update_marginally(
    priors: Priors, data: Likelihoods, group: Array, pulls: Array, sweeps: int, rng: Generator
) -> None:
    """Move each chain's ``group`` parameters in place, with the people integrated out.

    A sweep draws people and interweaves centred and non-centred steps (Yu & Meng 2011). It runs
    forward or backward at random, which makes it reversible, and so fit to be a proposal.
    """
    for c in range(len(group)):
        chain = _open(priors, group[c], np.empty(pulls[c].shape))
        for _ in range(sweeps):
            _draw_people(priors, data, chain, pulls[c], rng)
            _draw_psi(priors, chain, rng)
            backward = rng.random() < 0.5
            for turn in range(6):
                step = 5 - turn if backward else turn
                if step == 0:
                    _centred_means(priors, chain, rng)
                elif step == 1:
                    _centred_covariance(priors, chain, rng)
                elif step == 2:
                    _shear(priors, data, chain, backward, rng)
                elif step == 3:
                    _stretch(priors, data, chain, rng)
                elif step == 4:
                    _stretch_along_ridges(priors, data, chain, backward, rng)
                else:
                    joint = data.information.copy()
                    _follow(data, chain, _move_means(priors, chain, joint, chain.gradients, rng))
        _close(priors, group[c], chain)
