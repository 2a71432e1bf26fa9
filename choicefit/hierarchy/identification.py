"""Which of the population's figures the priors decide.

A posterior as wide as its prior has learnt nothing. But a narrow one need not have learnt anything
either: where values trade off, the population's priors can pick one end of the ridge. So each mean
is also compared with the standard error that the curvature of the likelihood alone gives it.
"""

from itertools import combinations, compress

import numpy as np

from choicefit.compiled import Array
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.moments import LINK_MEAN, LINK_SD, MEAN, SD, SLOPE, Moments
from choicefit.hierarchy.summary import CORRELATION, GroupFit
from choicefit.inference.person import UNINFORMED, PersonFit
from choicefit.likelihoods.likelihood import Window
from choicefit.model.design import Design
from choicefit.model.outputs import Label, Outputs
from choicefit.model.trials import Person

# The priors decide a mean if the trials give it less than this share of its posterior precision.
_LEAST_SHARE = 0.25
_DIFFERENCE, _RIDGE, _PRIOR_DRAWS = 1e-3, 1e-7, 2000
_UNIFORM_SD = 3**-0.5


def _spread(draws: Array) -> Array:
    """Half the central 68%, which heavy tails leave alone."""
    return np.asarray(np.diff(np.nanquantile(draws, [0.1587, 0.8413], axis=0), axis=0)[0] / 2)


def _information(
    design: Design, person: Person, fit: PersonFit, window: Window, points: Array
) -> Array:
    """The Fisher information, as the sum of squares of the trials' gradients (Berndt et al. 1974).

    `points` are coefficients: a centre, and then a step from it along each axis.
    """
    family, values = design.family, design.family.clip(design.parameter_map.values(points))
    each, point = fit.distribution(family).pointwise(
        values, design.cell, person.coded, person.rt, family.responses, person.within(window)
    )
    with np.errstate(invalid="ignore"):
        slopes = np.nan_to_num((each[1:] - each[0]) / _DIFFERENCE, posinf=0, neginf=0)
    return np.asarray(slopes * np.bincount(point, minlength=each.shape[1]) @ slopes.T)


def _gradients(outputs: Outputs, points: Array) -> Array:
    """(labels, dimension): of free values on their link scales, and of computed ones."""
    values = outputs.values(points)
    slopes = np.nan_to_num((values[1:] - values[0]).T / _DIFFERENCE, posinf=0, neginf=0)
    each = zip(outputs.each, slopes, strict=True)
    return np.array([slope if x.weights is None else x.weights for x, slope in each])


def _standard_errors(
    hierarchy: HierarchicalDesign, window: Window, people: list[PersonFit], sds: dict[Label, float]
) -> Array:
    """The standard error of the mean of each value, if nobody's other values were pooled.

    As in a random-effects meta-analysis, each person is weighted by the inverse of their sampling
    variance, from the delta method, plus the variance between people, from `sds`.
    """
    shared, varying = hierarchy.shared, ~hierarchy.shared
    place, ridge = {label: i for i, label in enumerate(sds)}, _RIDGE * np.eye(shared.size)
    weights, carried = np.zeros(len(sds)), np.zeros((len(sds), shared.sum()))
    common = np.zeros((shared.sum(),) * 2)
    for person, design, fit in zip(hierarchy.people, hierarchy.person_designs, people, strict=True):
        wanted = np.array([x in place and x in fit.labels for x in design.labels])
        outputs = design.outputs.only(wanted)
        centre = design.outputs.coefficients(fit.labels, fit.values).mean(axis=1, keepdims=True)
        points = centre + _DIFFERENCE * np.eye(centre.size, centre.size + 1, 1)
        information = _information(design, person, fit, window, points) + ridge
        covariance = np.linalg.inv(information[np.ix_(varying, varying)])
        cross = information[np.ix_(varying, shared)]
        common += information[np.ix_(shared, shared)] - cross.T @ covariance @ cross
        if rows := [place[label] for label in outputs.labels]:
            slopes = _gradients(outputs, points)
            projected = slopes[:, varying] @ covariance
            within = np.abs(np.vecdot(projected, slopes[:, varying]))
            weight = 1 / (within + np.array([sds[x] for x in outputs.labels]) ** 2 + 1e-30)
            weights[rows] += weight
            carried[rows] += weight[:, None] * (slopes[:, shared] - projected @ cross)
    # An error in a shared value is everyone's, and does not average out.
    carried /= weights[:, None]
    return np.sqrt(1 / weights + np.abs(np.vecdot(carried @ np.linalg.pinv(common), carried)))


def by_curvature(
    hierarchy: HierarchicalDesign,
    window: Window,
    people: list[PersonFit],
    group: GroupFit,
    labels: list[Label],
) -> list[str]:
    """The means and SDs of those `labels` whose means are more precise than the trials allow."""
    free, traits = {output.label for output in hierarchy.design.outputs.free}, hierarchy.traits
    spreads, sds = [], {}
    for label in labels:
        statistics = (LINK_MEAN, LINK_SD) if label in free else (MEAN, SD)
        means, between = (group.of(label, statistic, traits) for statistic in statistics)
        if means.size:
            spreads.append(_spread(means.mean(axis=1)))
            sds[label] = float(np.median(between)) if between.size else 0.0
    if not sds:
        return []
    shares = (np.array(spreads) / _standard_errors(hierarchy, window, people, sds)) ** 2
    figures = [name for name in group.names if name.statistic in (MEAN, SD)]
    decided = compress(sds, shares < _LEAST_SHARE)
    return [str(name) for label in decided for name in figures if name.is_of(label, traits)]


def by_contraction(moments: Moments, group: GroupFit, rng: np.random.Generator) -> list[str]:
    """The means, SDs, slopes and correlations that are about as uncertain as under the priors."""
    posterior = _spread(group.values[:, : len(moments.names)])
    prior = _spread(moments.prior(_PRIOR_DRAWS, rng))
    wide = compress(moments.names, posterior > UNINFORMED * prior)
    found = [str(name.natural) for name in wide if name.statistic in (LINK_MEAN, LINK_SD, SLOPE)]
    if group.correlations is None:
        return found
    uncertain = group.correlations.std(axis=0) > UNINFORMED * _UNIFORM_SD
    pairs = compress(combinations(group.correlated, 2), uncertain)
    return found + [f"{CORRELATION}({a}, {b})" for a, b in pairs]
