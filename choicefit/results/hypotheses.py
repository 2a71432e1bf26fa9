"""Hypotheses about the population, with Bayes factors by the Savage-Dickey ratio."""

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
from choicefit.results.estimates import TESTED, Estimates, summarised

# The width of the local fit, in normal scores, is this over the fifth root of the effective size.
_WIDTH = 2.0
# The fit is centred no further out than where this many effective draws lie beyond it.
_BEYOND = 50
# A prior with less than this share on one side of zero has no density there to speak of.
_LEAST_SHARE = 0.002
# The degrees of freedom of a t distribution that is as good as normal.
_NORMAL = 1e6

_PRIOR_DRAWS, _FEWEST_PRIOR_DRAWS = 40_000, 4000
# The most numbers that people who are drawn from the priors may take.
_MOST_NUMBERS = 30_000_000


def log_density_at_zero(draws: Array, effective: float, freedom: float) -> float:
    """From the slope of the draws against the quantiles of Student's t, near zero.

    That is exact for a t distribution with this ``freedom``, as the posterior of a mean nearly is.
    It follows any other shape as far as the draws reach, and goes on from there with a t's tail.
    """
    ordered = np.sort(draws[np.isfinite(draws)])
    levels = (np.arange(ordered.size) + 0.5) / ordered.size
    edge = min(_BEYOND / effective, 0.5)
    centre = stats.norm.ppf(np.clip((ordered < 0).mean(), edge, 1 - edge))
    roots = np.exp(-0.25 * ((stats.norm.ppf(levels) - centre) * effective**0.2 / _WIDTH) ** 2)
    near = roots > 0.1  # a heavy tail would outweigh any weight
    slope, intercept = np.polyfit(
        stats.t.ppf(levels[near], freedom), ordered[near], 1, w=roots[near]
    )
    return (
        float(stats.t.logpdf(-intercept / slope, freedom) - math.log(slope))
        if slope > 0
        else math.nan
    )


def bayes_factor(prior: Array, posterior: Array, effective: float, freedom: float) -> float:
    """The prior's density at zero over the posterior's. NaN if the prior rules zero out."""
    if min((prior < 0).mean(), (prior > 0).mean()) < _LEAST_SHARE:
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


def _slopes(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    return {pair for pair in pairs if pair[0].startswith("linear(")}


def _matching(means: list[Moment], wanted: set[tuple[str, str]]) -> list[Moment]:
    own = [_pairs(pairs_of(name.condition).items()) for name in means]
    return [
        name for name, x in zip(means, own, strict=True) if wanted <= x and _slopes(x) <= wanted
    ]


def _by_cells(
    pooling: HierarchicalDesign, means: list[Moment], reference: Reference
) -> _Operand | None:
    """For a selector that picks cells whose value is fixed, or is named for fewer columns."""
    design, traits = pooling.design, {*pooling.traits.columns}
    within = tuple(pair for pair in reference.selector if pair[0] in design.table)
    rest = _pairs(pair for pair in reference.selector if pair not in within)
    rows, every = (
        np.flatnonzero(selected(design.table, within)),
        Outputs.every(design.wiring, design.table, design.dimension),
    )
    found = every.only(
        np.array(
            [
                o.label.parameter == reference.name
                and np.isin(design.steps[o.step].rows[o.applies], rows).any()
                for o in every.each
            ]
        )
    )
    if own := [name for name in means if any(name.is_of(label, traits) for label in found.labels)]:
        return _Operand(own) if (own := _matching(own, rest)) else None
    if rest or not found.labels or {*found.labels} & {*design.labels}:
        return None
    return _Operand([], float(found.values(np.zeros((design.dimension, 1))).mean()))


def _operand(fit: Estimates, group: GroupFit, reference: Reference) -> _Operand:
    figures = [name for name in group.names if name.statistic in (MEAN, SLOPE)]
    if reference.name not in (
        names := [*dict.fromkeys(x.parameter for x in figures), *fit.model.names]
    ):
        raise unknown("parameter or derived value", reference.name, dict.fromkeys(names))
    means = [name for name in figures if name.parameter == reference.name]
    if own := _matching(means, _pairs(reference.selector)):
        return _Operand(own)
    if not (found := _by_cells(fit.pooling, means, reference)):
        raise InputError(
            f"The population has no such {reference.name}. It has: {listing(means or figures, 30)}."
        )
    return found


def _prior_people(
    fit: Estimates, pooling: HierarchicalDesign, parameters: Array, rng: np.random.Generator
) -> Estimates:
    """The fit with its people drawn from the population at these group parameters."""
    model, people = pooling.group, list(fit.people)
    scaled = model.basis * model.scales(parameters)[:, None, model.term]
    roots, means = scaled @ np.linalg.cholesky(model.shapes(parameters)), model.means(parameters)
    for place, (i, design) in enumerate(zip(fit.fitted, pooling.own, strict=True)):
        noise = rng.standard_normal(means[:, place].shape)
        if not model.correlated:
            ends = (model.bounds[:, None] - means[:, place]) / model.scales(parameters)
            noise = stats.truncnorm.rvs(*ends, random_state=rng)
        positions = means[:, place] + np.matvec(roots, noise)
        values = design.outputs.values(pooling.coefficients(positions.T))
        people[i] = replace(people[i], labels=design.labels, values=values)
    return replace(fit, people=people)


def _prior(fit: Estimates, group: GroupFit, needed: set[Moment]) -> GroupFit:
    """The population's figures before any trials. Computed ones are found as in the fit."""
    assert group.priors is not None and group.choices
    pooling, rng = (
        HierarchicalDesign(fit.model, fit.trials, group.choices),
        np.random.default_rng(fit.seed),
    )
    pooling.group = pooling.group._replace(tables=group.priors)
    moments = Moments(pooling)
    nothing = np.full(len(moments.names), np.nan)
    blank = GroupFit(moments.names, np.empty(0), nothing, nothing, False, "", [])
    if needed <= {*moments.names}:
        return replace(blank, values=moments.prior(_PRIOR_DRAWS, rng))
    each = pooling.design.dimension * (len(pooling.people) + pooling.design.dimension)
    parameters = pooling.group.draw_prior(
        int(np.clip(_MOST_NUMBERS / each, _FEWEST_PRIOR_DRAWS, _PRIOR_DRAWS)), rng
    )
    with np.errstate(all="ignore"):
        prior = _prior_people(fit, pooling, parameters, rng)
        computed = over_people(
            pooling, [prior.people[i] for i in fit.fitted], pooling.design.outputs.computed, rng
        )
        prior = replace(
            prior, group=replace(blank, values=moments.values(parameters)).extended(computed)
        )
        return reduce(derived.derive, group.derived, prior).population


def _note(group: GroupFit, operands: list[_Operand]) -> str:
    averaged = [listing(x.means, 4) for x in operands if len(x.means) > 1]
    decided = [name for x in operands for name in x.means if str(name) in group.undetermined]
    notes = [f"averages {names}" for names in averaged]
    notes += [f"the priors decide {listing(dict.fromkeys(decided), 4)}"] * bool(decided)
    return "; ".join(["the population's checks FAILED"] * (not group.ok) + notes)


def evaluate(fit: Estimates, statement: str) -> tuple[dict[str, Any], bool]:
    """A row of ``Fit.hypotheses``, and whether it can be trusted."""
    group, comparison = fit.population, Comparison(statement)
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
        factor = bayes_factor(prior, draws, effective, max(len(fit.fitted) - 1, 2))
    figures = [*summarised(draws[:, None])[0], (comparison.sign * draws > 0).mean(), factor]
    row = {"hypothesis": comparison.source} | dict(zip(TESTED, map(float, figures), strict=True))
    trusted = group.ok and not any(str(name) in group.undetermined for name in needed)
    return row | {"note": _note(group, operands)}, trusted
