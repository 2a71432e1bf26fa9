"""Gibbs steps for a correlated population, given people's contrasts or Gaussian likelihoods.

The covariance has the prior of `GroupModel`. With one auxiliary number ψ for each term, as in
Huang and Wand (2013), that is an inverse Wishart with scale diag(ψ), times the prior density of
each term's log scale. Every conditional is then a normal vector times tabulated priors, which
elliptical slice sampling draws without any tuning (Murray, Adams & MacKay 2010).

A *centred* step changes the population while everyone stays in place. It mixes well where the
trials say much. A *non-centred* step moves everyone along, and mixes well where they say little.
Below, `x` is everyone's deviation from their expected contrasts, and `omega` the inverse of the
covariance. Loops stand in for array expressions where those take numba much longer to compile.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array, kernel, routine
from choicefit.hierarchy.design import GroupModel
from choicefit.hierarchy.linalg import cholesky, dot, inverse, log_prior, solve, solve_upper
from choicefit.model.priors import SCORES

# A slice's bracket has shrunk to nothing long before this.
_MOST_SHRINKS = 60
# One elliptical step keeps half of a sum of squares, on average, so the covariance takes several.
_COVARIANCE_STEPS = 3


class Priors(NamedTuple):
    """A `GroupModel` over contrasts, in the form that the kernels take."""

    tables: Array
    centres: Array
    precisions: Array
    """With `centres`, a normal that resembles each tabulated prior. A scale's is around zero."""
    loadings: Array
    directions: Array
    term: Array
    sizes: Array
    """The number of contrasts in each term."""
    freedom: int

    @classmethod
    def of(cls, model: GroupModel) -> "Priors":
        low, high = np.array([np.interp([-1, 1], SCORES, table) for table in model.tables]).T
        is_mean = np.arange(low.size) < len(model.loadings)
        centres, sds = (low + high) / 2 * is_mean, np.where(is_mean, (high - low) / 2, high)
        directions = np.linalg.solve(model.basis, model.directions.T).T.copy()
        parts = model.loadings, directions, model.term, np.bincount(model.term), model.freedom
        return cls(model.tables, centres, sds**-2, *parts)


class Likelihoods(NamedTuple):
    """A Gaussian likelihood of each person's contrasts, with what the steps need of it."""

    precision: Array
    """(people, dimension, dimension)."""
    information: Array
    """The precision of the centres and effects, if everyone moves with them."""
    axes: Array
    """(axes, dimension): the directions along which non-centred steps move the people."""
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
    """The gradient of each person's Gaussian log-likelihood."""


@routine
def _elliptical_slice(
    log_weight: Callable[[Array, Any], float],
    given: Any,
    now: Array,
    mean: Array,
    noise: Array,
    rng: Generator,
) -> Array:
    """One step of elliptical slice sampling on a normal density times a weight.

    Args:
        log_weight: The log of that weight, as a function of a point and `given`.
        given: Whatever else the weight depends on.
        now: The current point.
        mean: The normal's mean.
        noise: One draw of the normal, less its mean.
        rng: The source of random numbers.
    """
    threshold = log_weight(now, given) - rng.standard_exponential()
    angle, point = 2 * math.pi * rng.random(), np.empty(now.size)
    low, high = angle - 2 * math.pi, angle
    for _ in range(_MOST_SHRINKS):
        cosine, sine = math.cos(angle), math.sin(angle)
        for j in range(now.size):
            point[j] = mean[j] + cosine * (now[j] - mean[j]) + sine * noise[j]
        if log_weight(point, given) > threshold:
            return point
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return now.copy()


@routine
def _normal(precision: Array, gradient: Array, rng: Generator) -> Array:
    """A draw, less the mean, of the normal whose log density has this `gradient` at zero.

    `precision` becomes its Cholesky factor, and `gradient` becomes the mean.
    """
    noise = rng.standard_normal(gradient.size)
    cholesky(precision)
    solve(precision, gradient)
    solve_upper(precision, noise)
    return noise


@routine
def _prior_over_normal(values: Array, given: tuple[Priors, int]) -> float:
    """The log of the tabulated priors over the normals that resemble them."""
    priors, first = given
    total = 0.0
    for j in range(values.size):
        k, value = first + j, abs(values[j]) if first else values[j]
        total += log_prior(priors.tables[k], value)
        total += 0.5 * priors.precisions[k] * (value - priors.centres[k]) ** 2
    return total


@routine
def _regress(
    priors: Priors, first: int, now: Array, precision: Array, gradient: Array, rng: Generator
) -> Array:
    """Draw the means, or the scales, given a Gaussian likelihood with this `gradient` at `now`.

    `first` is their place among the group parameters. Scales may change their sign.
    """
    for j in range(now.size):
        precision[j, j] += priors.precisions[first + j]
        gradient[j] -= priors.precisions[first + j] * (now[j] - priors.centres[first + j])
    noise = _normal(precision, gradient, rng)
    return _elliptical_slice(_prior_over_normal, (priors, first), now, now + gradient, noise, rng)


@routine
def _scales(priors: Priors, variances: Array) -> Array:
    """The root of each term's mean variance."""
    return np.sqrt(np.bincount(priors.term, variances) / priors.sizes)


@routine
def _log_prior_of_scales(priors: Priors, variances: Array) -> float:
    """The prior density of the scales' logs, which includes the Jacobian of that change."""
    total, scales = 0.0, _scales(priors, variances)
    for t in range(scales.size):
        total += log_prior(priors.tables[len(priors.loadings) + t], scales[t]) + math.log(scales[t])
    return total


@routine
def _draw_psi(priors: Priors, chain: _Chain, rng: Generator) -> None:
    """Each term's ψ is a χ² variable over its part of the trace of the inverse covariance."""
    traces = np.bincount(priors.term, np.diag(inverse(chain.covariance)))
    for t in range(traces.size):
        chain.psi[t] = rng.chisquare(float(priors.freedom * priors.sizes[t])) / traces[t]


@routine
def _expected(priors: Priors, means: Array) -> Array:
    """Everyone's expected contrasts (people, dimension) for these centres and effects."""
    return np.asarray(priors.loadings.T @ (means.reshape(-1, 1) * priors.directions))


@routine
def _draw_means(
    priors: Priors, chain: _Chain, precision: Array, gradients: Array, rng: Generator
) -> Array:
    """Draw the centres and effects, given their `precision` and each person's `gradients`.

    Returns how far that moves everyone's expected contrasts.
    """
    summed, gradient, means = priors.loadings @ gradients, np.empty(len(precision)), chain.means
    for k in range(gradient.size):
        gradient[k] = dot(summed[k], priors.directions[k], gradients.shape[1])
    change = _regress(priors, 0, means, precision, gradient, rng) - means
    means += change
    return _expected(priors, change)


@routine
def _centred_means(priors: Priors, chain: _Chain, rng: Generator) -> None:
    """The centres and effects, by a regression of everyone's contrasts on their loadings."""
    x, omega = chain.deviations, inverse(chain.covariance)
    between = priors.loadings @ priors.loadings.T
    precision = between * (priors.directions @ omega @ priors.directions.T)
    x -= _draw_means(priors, chain, precision, x @ omega, rng)


@routine
def _covariance_of(normals: Array, root: Array) -> Array:
    """The inverse Wishart matrix, with the scale `root root'`, that these standard normals give."""
    rows = normals.reshape(len(root), -1)
    return np.asarray(root @ inverse(rows @ rows.T) @ root.T)


@routine
def _weight_of_normals(normals: Array, given: tuple[Priors, Array]) -> float:
    return _log_prior_of_scales(given[0], np.diag(_covariance_of(normals, given[1])))


@routine
def _centred_covariance(priors: Priors, chain: _Chain, rng: Generator) -> None:
    """The covariance, given everyone's deviations.

    But for the priors of the scales it is inverse Wishart, with the scale diag(ψ) + x'x and one
    more degree of freedom for each person. So its whitened inverse is the square of a matrix of
    standard normals with that many columns, and the slice sampler moves those.
    """
    (people, size), root = chain.deviations.shape, chain.deviations.T @ chain.deviations
    for j in range(size):
        root[j, j] += chain.psi[priors.term[j]]
    cholesky(root)
    whitened = root.T @ inverse(chain.covariance) @ root
    cholesky(whitened)
    now = np.zeros((size, priors.freedom + people))
    for j, k in np.ndindex(size, size):
        now[j, k] = whitened[j, k]
    zero, noise = np.zeros(now.size), rng.standard_normal(now.size)
    normals = _elliptical_slice(_weight_of_normals, (priors, root), now.ravel(), zero, noise, rng)
    new = _covariance_of(normals, root)
    for j, k in np.ndindex(size, size):
        chain.covariance[j, k] = new[j, k]


@routine
def _update_gradients(data: Likelihoods, chain: _Chain, moves: Array) -> None:
    """Keep the likelihoods' gradients right after everyone's contrasts have made these `moves`."""
    for i, j in np.ndindex(moves.shape):
        chain.gradients[i, j] -= dot(data.precision[i, j], moves[i], moves.shape[1])


@routine
def _noncentred_scales(priors: Priors, data: Likelihoods, chain: _Chain, rng: Generator) -> None:
    """Each term's scale, with everyone's deviations in proportion: a regression on those."""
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
    for j, k in np.ndindex(size, size):
        chain.covariance[j, k] *= ratios[term[j]] * ratios[term[k]]
    for t in range(scales.size):
        chain.psi[t] *= ratios[t] ** 2
    moves = x * (ratios[term] - 1)
    x += moves
    _update_gradients(data, chain, moves)


@routine
def _weight_of_shear(slopes: Array, given: tuple[Priors, Array, Array]) -> float:
    """The prior density of the scales that `_shear` would leave."""
    priors, covariance, axis = given
    variances = covariance @ slopes
    added = dot(variances, slopes, axis.size)
    for j in range(axis.size):
        variances[j] = covariance[j, j] + axis[j] * (2 * variances[j] + axis[j] * added)
    return _log_prior_of_scales(priors, variances)


@routine
def _shear(chain: _Chain, omega: Array, axis: Array, along: Array, slopes: Array) -> None:
    """Apply the map I + axis slopes' to everyone's deviations, and to their covariance.

    `omega` follows by the Sherman-Morrison formula: the map's inverse is I - axis back'.
    """
    (people, size), x = chain.deviations.shape, chain.deviations
    cross, omega_axis = chain.covariance @ slopes, omega @ axis
    back = slopes / (1 + dot(slopes, axis, size))
    variance, precision = dot(cross, slopes, size), dot(omega_axis, axis, size)
    for j in range(size):
        for k in range(size):
            chain.covariance[j, k] += axis[j] * cross[k] + (cross[j] + variance * axis[j]) * axis[k]
            omega[j, k] -= back[j] * omega_axis[k] + (omega_axis[j] - precision * back[j]) * back[k]
    for i in range(people):
        distance = dot(slopes, x[i], size)
        for j in range(size):
            x[i, j] += distance * axis[j]
            chain.gradients[i, j] -= distance * along[i, j]


@routine
def _noncentred_correlations(
    priors: Priors, data: Likelihoods, chain: _Chain, backward: bool, rng: Generator
) -> None:
    """Along each axis in turn, everyone moves by a regression on their other contrasts.

    Such shears form a group and have a Jacobian of 1, so their slopes have a conditional
    distribution like any other parameter (generalised Gibbs sampling; Liu & Sabatti 2000).
    """
    (people, size), x, covariance = chain.deviations.shape, chain.deviations, chain.covariance
    omega, weighted, gradient = inverse(covariance), np.empty((people, size)), np.empty(size)
    count = len(data.axes) - data.ridged.size
    for turn in range(count):
        which = count - 1 - turn if backward else turn
        axis, along = data.axes[which], data.along[which]
        omega_axis = omega @ axis
        for j in range(size):
            gradient[j] = chain.psi[priors.term[j]] * omega_axis[j]
        for i in range(people):
            curvature, slope = dot(along[i], axis, size), dot(chain.gradients[i], axis, size)
            for j in range(size):
                weighted[i, j] = curvature * x[i, j]
                gradient[j] += slope * x[i, j]
        precision, of_axis = weighted.T @ x, dot(omega_axis, axis, size)
        for j in range(size):
            precision[j, j] += of_axis * chain.psi[priors.term[j]]
        # Condition the normal on slopes · axis = 0, which is what keeps the Jacobian at 1.
        noise, mean, cross = _normal(precision, gradient, rng), gradient, axis.copy()
        solve(precision, cross)
        for vector in (mean, noise):
            share = dot(vector, axis, size) / dot(cross, axis, size)
            for j in range(size):
                vector[j] -= share * cross[j]
        given = priors, covariance, axis
        slopes = _elliptical_slice(_weight_of_shear, given, np.zeros(size), mean, noise, rng)
        _shear(chain, omega, axis, along, slopes)


@routine
def _weight_of_stretch(change: Array, given: tuple[Priors, Array, Array, int, float]) -> float:
    """For contrast k stretched by 1 + `change`: the scales' prior over its normal stand-in.

    The last term is the invariant (Haar) measure of the group of stretches.
    """
    priors, covariance, axis, k, prior_precision = given
    slopes, ratio = np.zeros(axis.size), 1 + change[0]
    slopes[k] = change[0]
    of_scales = _weight_of_shear(slopes, (priors, covariance, axis))
    return of_scales + 0.5 * prior_precision * ratio * ratio - math.log(abs(ratio))


@routine
def _noncentred_ridges(
    priors: Priors, data: Likelihoods, chain: _Chain, backward: bool, rng: Generator
) -> None:
    """The SD of each contrast that trades off with others, while those make up for its change.

    This is a generalised Gibbs step too, over stretches along that contrast's ridge.
    """
    (people, size), x, omega = chain.deviations.shape, chain.deviations, inverse(chain.covariance)
    for turn in range(data.ridged.size):
        which = data.ridged.size - 1 - turn if backward else turn
        k, place = data.ridged[which], len(data.axes) - data.ridged.size + which
        axis, along, term = data.axes[place], data.along[place], priors.term[k]
        omega_axis, psi = omega @ axis, chain.psi[term]
        of_prior = priors.precisions[len(priors.loadings) + term] * chain.covariance[k, k]
        precision = of_prior + psi * (dot(omega_axis, axis, size) - 2 * omega_axis[k] + omega[k, k])
        gradient = psi * (omega_axis[k] - omega[k, k]) - of_prior
        for i in range(people):
            precision += dot(along[i], axis, size) * x[i, k] ** 2
            gradient += dot(chain.gradients[i], axis, size) * x[i, k]
        mean, noise = np.full(1, gradient / precision), rng.standard_normal(1) / precision**0.5
        given, slopes = (priors, chain.covariance, axis, k, of_prior), np.zeros(size)
        slopes[k] = _elliptical_slice(_weight_of_stretch, given, np.zeros(1), mean, noise, rng)[0]
        chain.psi[term] *= (1 + slopes[k]) ** 2
        _shear(chain, omega, axis, along, slopes)


@routine
def _draw_people(
    priors: Priors, data: Likelihoods, chain: _Chain, at_zero: Array, rng: Generator
) -> None:
    """Draw everyone's deviations from their conditional normal."""
    (people, size), omega = at_zero.shape, inverse(chain.covariance)
    for i, j in np.ndindex(people, size):
        chain.gradients[i, j] = at_zero[i, j]
    _update_gradients(data, chain, _expected(priors, chain.means))
    for i in range(people):
        mean = chain.gradients[i].copy()
        noise = _normal(data.precision[i] + omega, mean, rng)
        for j in range(size):
            chain.deviations[i, j] = mean[j] + noise[j]
    _update_gradients(data, chain, chain.deviations)


@routine
def _unpack(priors: Priors, row: Array, deviations: Array) -> _Chain:
    """The state that a `row` of group parameters stands for. Its means are a view of that row."""
    first, last, size = len(priors.loadings), len(priors.tables), priors.term.size
    covariance, psi = row[last:].copy().reshape(size, size), np.empty(last - first)
    for j, k in np.ndindex(size, size):
        covariance[j, k] *= row[first + priors.term[j]] * row[first + priors.term[k]]
    return _Chain(row[:first], covariance, psi, deviations, np.empty(deviations.shape))


@routine
def _pack(priors: Priors, row: Array, chain: _Chain) -> None:
    """Write the covariance back into `row`, as scales and a shape."""
    first, last, size = len(priors.loadings), len(priors.tables), priors.term.size
    scales = _scales(priors, np.diag(chain.covariance))
    for j, k in np.ndindex(size, size):
        row[first + priors.term[j]] = scale = scales[priors.term[j]]
        entry = chain.covariance[max(j, k), min(j, k)]
        row[last + j * size + k] = entry / (scale * scales[priors.term[k]])


@kernel
def update(priors: Priors, group: Array, deviations: Array, rng: Generator) -> None:
    """Centred steps on each chain's `group` parameters, in place.

    `deviations` (chains, people, dimension) are everyone's contrasts less their expected ones.
    """
    for c in range(len(group)):
        chain = _unpack(priors, group[c], deviations[c])
        for _ in range(_COVARIANCE_STEPS):
            _draw_psi(priors, chain, rng)
            _centred_covariance(priors, chain, rng)
        _centred_means(priors, chain, rng)
        _pack(priors, group[c], chain)


@kernel
def update_marginally(
    priors: Priors, data: Likelihoods, group: Array, at_zero: Array, sweeps: int, rng: Generator
) -> None:
    """Move each chain's `group` parameters in place, with the people integrated out.

    A sweep draws people and interweaves centred and non-centred steps (Yu & Meng 2011). It runs
    forward or backward at random, which makes it reversible, and so fit to be a proposal.
    `at_zero` (chains, people, dimension) has the log-likelihoods' gradients at contrasts of 0.
    """
    for c in range(len(group)):
        chain = _unpack(priors, group[c], np.empty(at_zero[c].shape))
        for _ in range(sweeps):
            _draw_people(priors, data, chain, at_zero[c], rng)
            _draw_psi(priors, chain, rng)
            backward = rng.random() < 0.5
            for turn in range(6):
                step = 5 - turn if backward else turn
                if step == 0:
                    _centred_means(priors, chain, rng)
                elif step == 1:
                    _centred_covariance(priors, chain, rng)
                elif step == 2:
                    _noncentred_correlations(priors, data, chain, backward, rng)
                elif step == 3:
                    _noncentred_scales(priors, data, chain, rng)
                elif step == 4:
                    _noncentred_ridges(priors, data, chain, backward, rng)
                else:  # the means, non-centred
                    precision = data.information.copy()
                    moves = _draw_means(priors, chain, precision, chain.gradients, rng)
                    _update_gradients(data, chain, moves)
        _pack(priors, group[c], chain)
