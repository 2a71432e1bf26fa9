"""Posteriors of contrasts and other values that are computed from a fit's draws."""

import contextlib
import copy
from dataclasses import replace

import numpy as np

from choicefit.data.expressions import Reference
from choicefit.data.labels import key, pairs_of
from choicefit.errors import InputError, listing, unknown
from choicefit.hierarchy import identification
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.moments import MEAN, Moment
from choicefit.hierarchy.summary import GroupFit, over_people
from choicefit.inference.person import PersonFit
from choicefit.model.checks import check_comparisons, check_elements, check_factors
from choicefit.model.design import Design, Designs
from choicefit.model.formulas import Formula, parse
from choicefit.model.model import Model
from choicefit.model.population import Population
from choicefit.model.trials import Trials, elements_of
from choicefit.results.estimates import Estimates


def _with_formula(model: Model, trials: Trials, formula: Formula) -> tuple[Model, Trials]:
    """The model and its data, with one more defined name."""
    assert formula.expression
    wider, factors = copy.copy(model), trials.factors
    wider.names, wider.formulas = [*model.names, formula.name], [formula]
    if formula.name in (*model.names, *factors.columns):
        raise InputError(f"In {formula.source!r}: {formula.name} is taken. Choose a new name.")
    for name in wider.columns([formula]):
        if name not in factors:
            error = unknown("parameter or factor", name, [*model.names, *factors.columns])
            raise InputError(f"In {formula.source!r}: {error}")
    check_factors([formula], factors)
    check_comparisons([formula], {name: factors[name] for name in factors})
    check_elements(wider, elements_of(model.family, trials.responses), factors)
    return wider, replace(trials, rules=[*trials.rules, formula])


def _with_values(person: PersonFit, design: Design, name: str) -> PersonFit:
    """The person's fit with the values of `name`, unless those need a cell that they lack."""
    if not {output.label for output in design.outputs.free} <= {*person.labels}:
        return person
    new = design.outputs.only(np.array([label.parameter == name for label in design.labels]))
    if taken := {*new.labels} & {*person.labels}:
        raise InputError(f"{listing(taken)} has been derived already. Choose a new name.")
    values = new.values(design.outputs.coefficients(person.labels, person.values))
    return replace(person, labels=person.labels + new.labels, values=np.c_[person.values, values])


def _within_people[AnyFit: Estimates](fit: AnyFit, formula: Formula) -> AnyFit:
    """The formula at each person's draws, and in a hierarchical fit its mean and SD over people."""
    model, trials = _with_formula(fit.model, fit.trials, formula)
    people, group = list(fit.people), fit.group
    hierarchy = HierarchicalDesign(model, trials, group.choices or Population()) if group else None
    designs = Designs(model, trials.rules, trials.responses)
    for place, i in enumerate(fit._fitted):
        design = hierarchy.person_designs[place] if hierarchy else None
        with contextlib.suppress(InputError):  # it names a cell without trials
            design = design or designs(trials.people[i].factors)
        people[i] = _with_values(people[i], design, formula.name) if design else people[i]
    added = (new.labels[len(old.labels) :] for new, old in zip(people, fit.people, strict=True))
    if not (labels := list(dict.fromkeys(label for new in added for label in new))):
        raise InputError(
            f"{formula.source!r} gives nobody a value: it is a constant, differs in every trial, "
            "or needs cells that nobody has. Groups are compared in a hierarchical fit."
        )
    if hierarchy and group:
        rng = np.random.default_rng([fit.seed, *formula.source.encode()])
        fitted = [people[i] for i in fit._fitted]
        group = group.extended(over_people(hierarchy, fitted, labels, rng))
        if group.ok and group.priors is not None:
            more = identification.by_curvature(hierarchy, trials.window, fitted, group, labels)
            group = replace(group, undetermined=[*group.undetermined, *more])
    return replace(fit, people=people, group=group)


def _means_of(group: GroupFit, reference: Reference, source: str) -> dict[tuple[str, ...], Moment]:
    """The population means that a reference picks, by the rest of their conditions."""
    wanted, found = {(key(c), key(label)) for c, label in reference.selector}, {}
    for name in group.names:
        parts = {
            f"{c}={x}".removesuffix("="): (key(c), key(x))
            for c, x in pairs_of(name.condition).items()
        }
        is_mean = (name.parameter, name.statistic) == (reference.name, MEAN)
        if is_mean and wanted <= {*parts.values()}:
            found[tuple(part for part, pair in parts.items() if pair not in wanted)] = name
    if not found:
        known = listing((name for name in group.names if name.statistic == MEAN), 30)
        raise InputError(f"In {source!r}: no group has that {reference.name}. There are: {known}.")
    return found


def _between_groups(group: GroupFit, formula: Formula) -> GroupFit:
    """The formula over population means, once for each condition that its selectors leave open."""
    assert formula.expression
    means = [
        _means_of(group, reference, formula.source) for reference in formula.expression.references
    ]
    draws, decided = {}, []
    for condition in max(means, key=len):
        inputs = [[x for rest, x in found.items() if {*rest} <= {*condition}] for found in means]
        if all(len(options) == 1 for options in inputs):
            name = Moment(formula.name, ", ".join(condition), MEAN)
            used = [group.names.index(options[0]) for options in inputs]
            draws[name] = formula.expression.evaluate(list(group.values.T[used]))
            if any(str(group.names[j]) in group.undetermined for j in used):
                decided.append(str(name))
    if not draws or any(name.parameter == formula.name for name in group.names):
        raise InputError(f"{formula.source!r} needs a new name, and values in like conditions.")
    return replace(group.extended(draws), undetermined=[*group.undetermined, *decided])


def derive[AnyFit: Estimates](fit: AnyFit, source: str) -> AnyFit:
    """The fit with the values of ``name = expression`` added."""
    if not (formula := parse(source)).expression:
        raise InputError(f"Write a derived value as name = expression, not {source!r}.")
    selected = {column for selector in formula.selectors for column, _ in selector}
    if fit.group and selected & {*fit._hierarchical_design.traits.columns}:
        fit = replace(fit, group=_between_groups(fit.group, formula))
    else:
        fit = _within_people(fit, formula)
    return replace(
        fit, group=fit.group and replace(fit.group, derived=[*fit.group.derived, source])
    )
