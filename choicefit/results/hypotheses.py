"""Hypotheses about the population's means.

The Bayes factor is the Savage-Dickey density ratio (Dickey & Lientz 1970): the prior's density of
the difference at zero, over the posterior's.
"""

import math
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.data.expressions import Comparison, Reference
from choicefit.data.labels import key, pairs_of
from choicefit.errors import InputError, listing, unknown
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.moments import MEAN, SLOPE, Moment, Moments
from choicefit.hierarchy.runs import diagnose
from choicefit.hierarchy.summary import GroupFit, chains_of, over_people
from choicefit.model.binding import selected
from choicefit.model.outputs import Outputs
from choicefit.results import derived
from choicefit.results.estimates import HYPOTHESIS_COLUMNS, Estimates, summarise

# The width of the local fit, in normal scores, is this over the fifth root of the effective size.
_WIDTH = 2.0
# The fit is centred no further out than where this many effective draws lie beyond it.
_BEYOND = 50
# A prior with less than this share on one side of zero has no density there to speak of.
_MIN_SHARE = 0.002
# The degrees of freedom of a t distribution that is as good as normal.
_NORMAL = 1e6

_PRIOR_DRAWS, _MIN_PRIOR_DRAWS = 40_000, 4000
# The most numbers that people who are drawn from the priors may take.
_MAX_NUMBERS = 30_000_000


def log_density_at_zero(draws: Array, effective: float, freedom: float) -> float:
    """The log density at zero, from a local line through the draws' Q-Q plot against Student's t.

    That is exact for a t distribution, as the posterior of a mean nearly is. It follows any other
    shape as far as the draws reach, and goes on from there with a t's tail.

    Args:
        draws: Draws from the distribution.
        effective: Their effective sample size, which sets the width of the local fit.
        freedom: The degrees of freedom of the t distribution.
    """
    ordered = np.sort(draws[np.isfinite(draws)])
    levels = (np.arange(ordered.size) + 0.5) / ordered.size
    edge = min(_BEYOND / effective, 0.5)
    centre = stats.norm.ppf(np.clip((ordered < 0).mean(), edge, 1 - edge))
    roots = np.exp(-0.25 * ((stats.norm.ppf(levels) - centre) * effective**0.2 / _WIDTH) ** 2)
    near = roots > 0.1  # a heavy tail would outweigh any weight
    quantiles = stats.t.ppf(levels[near], freedom)
    slope, intercept = np.polyfit(quantiles, ordered[near], 1, w=roots[near])
    if not slope > 0:
        return math.nan
    return float(stats.t.logpdf(-intercept / slope, freedom) - math.log(slope))


def bayes_factor(prior: Array, posterior: Array, effective: float, freedom: float) -> float:
    """The prior's density at zero over the posterior's. NaN if the prior rules zero out."""
    if min((prior < 0).mean(), (prior > 0).mean()) < _MIN_SHARE:
        return math.nan
    # A prior on the natural scale can have a cusp at zero, so its fit is kept very narrow.
    before = log_density_at_zero(prior, float(prior.size) ** 1.5, _NORMAL)
    with np.errstate(over="ignore"):
        return float(np.exp(before - log_density_at_zero(posterior, effective, freedom)))


class _Operand(NamedTuple):
    """What a name in a statement stands for: the average of some means, or else a constant."""

    means: list[Moment]
    constant: float = math.nan

    def draws(self, group: GroupFit) -> Array | float:
        places = [group.names.index(name) for name in self.means]
        return group.values[:, places].mean(axis=1) if places else self.constant


def _pairs(pairs: Any) -> set[tuple[str, str]]:
    return {(key(column), key(label)) for column, label in pairs}


def _matching(means: list[Moment], wanted: set[tuple[str, str]]) -> list[Moment]:
    """The means whose condition has all the `wanted` levels. A slope matches only if named."""
    found = []
    for name in means:
        levels = _pairs(pairs_of(name.condition).items())
        if wanted <= levels and not any(x.startswith("linear(") for x, _ in levels - wanted):
            found.append(name)
    return found


def _by_cells(
    hierarchy: HierarchicalDesign, means: list[Moment], reference: Reference
) -> _Operand | None:
    """For a selector that picks cells whose value is fixed, or is named for fewer columns."""
    design, traits = hierarchy.design, {*hierarchy.traits.columns}
    within = tuple(pair for pair in reference.selector if pair[0] in design.table)
    rest = _pairs(pair for pair in reference.selector if pair not in within)
    is_selected = selected(design.table, within)
    every = Outputs.every(design.parameter_map, design.table, design.dimension)
    applies = [is_selected[design.steps[x.step].rows[x.applies]].any() for x in every.each]
    named = [x.label.parameter == reference.name for x in every.each]
    found = every.only(np.logical_and(named, applies))
    if means := [x for x in means if any(x.is_of(label, traits) for label in found.labels)]:
        return _Operand(means) if (means := _matching(means, rest)) else None
    if rest or not found.labels or {*found.labels} & {*design.labels}:
        return None
    return _Operand([], float(found.values(np.zeros((design.dimension, 1))).mean()))


def _operand(fit: Estimates, group: GroupFit, reference: Reference) -> _Operand:
    statistics = [name for name in group.names if name.statistic in (MEAN, SLOPE)]
    names = dict.fromkeys([*(x.parameter for x in statistics), *fit.model.names])
    if reference.name not in names:
        raise unknown("parameter or derived value", reference.name, names)
    means = [name for name in statistics if name.parameter == reference.name]
    if matching := _matching(means, _pairs(reference.selector)):
        return _Operand(matching)
    if not (found := _by_cells(fit._hierarchical_design, means, reference)):
        known = listing(means or statistics, 30)
        raise InputError(f"The population has no such {reference.name}. It has: {known}.")
    return found


def _prior_people(
    fit: Estimates, hierarchy: HierarchicalDesign, parameters: Array, rng: np.random.Generator
) -> Estimates:
    """The fit with its people drawn from the population at these group parameters."""
    model, people = hierarchy.group, list(fit.people)
    scaled = model.basis * model.scales(parameters)[:, None, model.term]
    roots, means = scaled @ np.linalg.cholesky(model.shapes(parameters)), model.means(parameters)
    for place, (i, design) in enumerate(zip(fit._fitted, hierarchy.person_designs, strict=True)):
        noise = rng.standard_normal(means[:, place].shape)
        if not model.correlated:
            ends = (model.bounds[:, None] - means[:, place]) / model.scales(parameters)
            noise = stats.truncnorm.rvs(*ends, random_state=rng)
        positions = means[:, place] + np.matvec(roots, noise)
        values = design.outputs.values(hierarchy.coefficients(positions.T))
        people[i] = replace(people[i], labels=design.labels, values=values)
    return replace(fit, people=people)


def _prior(fit: Estimates, group: GroupFit, needed: set[Moment]) -> GroupFit:
    """Prior draws of the population's statistics. Computed ones are found as in the fit."""
    assert group.priors is not None and group.choices
    hierarchy = HierarchicalDesign(fit.model, fit.trials, group.choices)
    rng = np.random.default_rng(fit.seed)
    hierarchy.group = hierarchy.group._replace(tables=group.priors)
    moments = Moments(hierarchy)
    nothing = np.full(len(moments.names), np.nan)
    blank = GroupFit(moments.names, np.empty(0), nothing, nothing, False, "", [])
    if needed <= {*moments.names}:
        return replace(blank, values=moments.prior(_PRIOR_DRAWS, rng))
    each = hierarchy.design.dimension * (len(hierarchy.people) + hierarchy.design.dimension)
    count = int(np.clip(_MAX_NUMBERS / each, _MIN_PRIOR_DRAWS, _PRIOR_DRAWS))
    parameters = hierarchy.group.draw_prior(count, rng)
    with np.errstate(all="ignore"):
        prior = _prior_people(fit, hierarchy, parameters, rng)
        computed = over_people(
            hierarchy, prior._fitted_people, hierarchy.design.outputs.computed, rng
        )
        population = replace(blank, values=moments.values(parameters)).extended(computed)
        return reduce(derived.derive, group.derived, replace(prior, group=population))._population


def _note(group: GroupFit, operands: list[_Operand]) -> str:
    averaged = [listing(x.means, 4) for x in operands if len(x.means) > 1]
    decided = [name for x in operands for name in x.means if str(name) in group.undetermined]
    notes = [f"averages {names}" for names in averaged]
    notes += [f"the priors decide {listing(dict.fromkeys(decided), 4)}"] * bool(decided)
    return "; ".join(["the population's checks FAILED"] * (not group.ok) + notes)


def evaluate(fit: Estimates, statement: str) -> tuple[dict[str, Any], bool]:
    """A row of ``Fit.hypotheses``, and whether it can be trusted."""
    group, comparison = fit._population, Comparison(statement)
    try:
        operands = [_operand(fit, group, reference) for reference in comparison.references]
    except InputError as error:
        raise InputError(f"In {statement!r}: {error}") from None

    def difference(group: GroupFit) -> Array:
        return np.atleast_1d(comparison.difference([x.draws(group) for x in operands]))

    if not np.isfinite(draws := difference(group)).all() or not np.ptp(draws):
        raise InputError(
            f"{statement!r} cannot be tested: its sides differ by a constant, or by no finite "
            "number. Do the formulas let these values differ?"
        )
    needed, factor = {name for x in operands for name in x.means}, math.nan
    if group.priors is not None:
        effective = diagnose(draws[:, None], chains_of(draws.size))[0][0]
        prior = difference(_prior(fit, group, needed))
        factor = bayes_factor(prior, draws, effective, max(len(fit._fitted) - 1, 2))
    statistics = [*summarise(draws[:, None])[0], (comparison.sign * draws > 0).mean(), factor]
    row = dict(zip(HYPOTHESIS_COLUMNS, map(float, statistics), strict=True))
    trusted = group.ok and not any(str(name) in group.undetermined for name in needed)
    return {"hypothesis": comparison.source, **row, "note": _note(group, operands)}, trusted
