"""Which of the population's figures the priors decide.

A posterior as wide as its prior has learnt nothing. But a narrow one need not have learnt anything
either: where values trade off, the population's priors can pick one end of the ridge. So each mean
is also compared with the standard error that the likelihood's own curvature gives it.
"""

from itertools import combinations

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


def _information(design: Design, person: Person, window: Window, points: Array) -> Array:
    """The Fisher information, as the sum of squares of the trials' gradients (Berndt et al. 1974).

    ``points`` are coefficients: a centre, and then a step from it along each axis.
    """
    family, values = design.family, design.family.clip(design.wiring.values(points))
    each, point = family.exact.pointwise(
        values, design.cell, person.coded, person.rt, family.responses, person.within(window)
    )
    with np.errstate(invalid="ignore"):
        slopes = np.nan_to_num((each[1:] - each[0]) / _DIFFERENCE, posinf=0, neginf=0)
    return np.asarray(slopes * np.bincount(point, minlength=each.shape[1]) @ slopes.T)


def _gradients(outputs: Outputs, points: Array) -> Array:
    """(labels, dimension): of free values on their link scales, and of computed ones."""
    values = outputs.values(points)
    slopes = np.nan_to_num((values[1:] - values[0]).T / _DIFFERENCE, posinf=0, neginf=0)
    return np.array(
        [x if o.weights is None else o.weights for o, x in zip(outputs.each, slopes, strict=True)]
    )


def _standard_errors(
    pooling: HierarchicalDesign, window: Window, people: list[PersonFit], sds: dict[Label, float]
) -> Array:
    """Of the mean of each value with these ``sds``, if nobody's other values were pooled."""
    shared, own = pooling.shared, ~pooling.shared
    place, ridge = {label: i for i, label in enumerate(sds)}, _RIDGE * np.eye(shared.size)
    weights, carried = np.zeros(len(sds)), np.zeros((len(sds), shared.sum()))
    common = np.zeros((shared.sum(),) * 2)
    for person, design, fit in zip(pooling.people, pooling.own, people, strict=True):
        outputs = design.outputs.only(
            np.array([x in place and x in fit.labels for x in design.labels])
        )
        centre = design.outputs.coefficients(fit.labels, fit.values).mean(axis=1, keepdims=True)
        points = centre + _DIFFERENCE * np.eye(centre.size, centre.size + 1, 1)
        information = _information(design, person, window, points) + ridge
        covariance, cross = (
            np.linalg.inv(information[np.ix_(own, own)]),
            information[np.ix_(own, shared)],
        )
        common += information[np.ix_(shared, shared)] - cross.T @ covariance @ cross
        if rows := [place[label] for label in outputs.labels]:
            slopes = _gradients(outputs, points)
            between = np.array([sds[label] for label in outputs.labels]) ** 2
            weight = 1 / (
                np.abs(np.vecdot(slopes[:, own] @ covariance, slopes[:, own])) + between + 1e-30
            )
            weights[rows] += weight
            carried[rows] += weight[:, None] * (
                slopes[:, shared] - slopes[:, own] @ covariance @ cross
            )
    # An error in a shared value is everyone's, and does not average out.
    carried /= weights[:, None]
    return np.sqrt(1 / weights + np.abs(np.vecdot(carried @ np.linalg.pinv(common), carried)))


def by_curvature(
    pooling: HierarchicalDesign,
    window: Window,
    people: list[PersonFit],
    group: GroupFit,
    labels: list[Label],
) -> list[str]:
    """The means and SDs of those ``labels`` whose means are more precise than the trials allow."""
    free, traits = (
        {output.label for output in pooling.design.outputs.free},
        {*pooling.traits.columns},
    )
    spreads, sds, figures = {}, {}, {}
    for label in labels:
        own = [j for j, name in enumerate(group.names) if name.is_of(label, traits)]
        means, between = (
            group.values[:, [j for j in own if group.names[j].statistic == statistic]]
            for statistic in ((LINK_MEAN, LINK_SD) if label in free else (MEAN, SD))
        )
        if means.size:
            spreads[label] = float(_spread(means.mean(axis=1)))
            sds[label] = float(np.median(between)) if between.size else 0.0
            figures[label] = [group.names[j] for j in own if group.names[j].statistic in (MEAN, SD)]
    if not sds:
        return []
    shares = (np.array([*spreads.values()]) / _standard_errors(pooling, window, people, sds)) ** 2
    return [
        str(x)
        for label, share in zip(sds, shares, strict=True)
        if share < _LEAST_SHARE
        for x in figures[label]
    ]


def by_contraction(moments: Moments, group: GroupFit, rng: np.random.Generator) -> list[str]:
    """The means, SDs, slopes and correlations that are about as uncertain as under the priors."""
    posterior, prior = (
        _spread(group.values[:, : len(moments.names)]),
        _spread(moments.prior(_PRIOR_DRAWS, rng)),
    )
    found = [
        str(name.natural)
        for name, wide in zip(moments.names, posterior > UNINFORMED * prior, strict=True)
        if wide and name.statistic in (LINK_MEAN, LINK_SD, SLOPE)
    ]
    if group.correlations is None:
        return found
    pairs = zip(combinations(group.correlated, 2), group.correlations.std(axis=0), strict=True)
    return found + [
        f"{CORRELATION}({a}, {b})" for (a, b), sd in pairs if sd > UNINFORMED * _UNIFORM_SD
    ]
