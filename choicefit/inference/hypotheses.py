"""Statements about the population's means: their posterior, and their Bayes factor."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.errors import InputError, listing, unknown
from choicefit.inference import derived, savage_dickey
from choicefit.inference.hierarchy.moments import MEAN, SLOPE, Moment, Moments
from choicefit.inference.hierarchy.result import GroupFit, chains_of, over_people
from choicefit.inference.hierarchy.runs import diagnose
from choicefit.inference.result import TESTED, Estimates, summarised
from choicefit.model.binding import selected
from choicefit.model.expressions import Comparison, Reference
from choicefit.model.labels import key, pairs_of
from choicefit.model.outputs import Outputs
from choicefit.model.pooling import Pooling

_PRIOR_DRAWS, _FEWEST_PRIOR_DRAWS = 40_000, 4000
# The most numbers that people who are drawn from the priors may take.
_MOST_NUMBERS = 30_000_000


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


def _by_cells(pooling: Pooling, means: list[Moment], reference: Reference) -> _Operand | None:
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
    fit: Estimates, pooling: Pooling, parameters: Array, rng: np.random.Generator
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
    pooling, rng = Pooling(fit.model, fit.trials, group.choices), np.random.default_rng(fit.seed)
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
        factor = savage_dickey.bayes_factor(prior, draws, effective, max(len(fit.fitted) - 1, 2))
    figures = [*summarised(draws[:, None])[0], (comparison.sign * draws > 0).mean(), factor]
    row = {"hypothesis": comparison.source} | dict(zip(TESTED, map(float, figures), strict=True))
    trusted = group.ok and not any(str(name) in group.undetermined for name in needed)
    return row | {"note": _note(group, operands)}, trusted
