"""A model: a family, its formulas and its priors, before it has seen any data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from choicefit.errors import InputError, listing, unknown
from choicefit.families import get_family
from choicefit.families.family import Family, Parameter
from choicefit.model.formulas import Formula, Variable, parse
from choicefit.model.labels import key
from choicefit.model.priors import Prior

ACCUMULATOR, MATCH = "accumulator", "match"


class Model:
    """Which parameters vary with what. ``print(model)`` shows all that it assumes.

    Args:
        family: A family's name, such as ``"ddm"``, or a family object.
        formulas: Such as ``"v ~ stimulus * emphasis"`` or ``"st = 0"``. A parameter that no formula
            names has one value for each participant, unless its family fixes it.
        responses: The response labels in the order 0, 1, ... Without it they are sorted.
        priors: Frozen ``scipy.stats`` distributions by parameter name, on the natural scale.
        drift_sum: Only for families with a drift for each accumulator.
    """

    def __init__(
        self,
        family: str | Family,
        *formulas: str,
        responses: Sequence[Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        drift_sum: float | str | None = None,
    ) -> None:
        self.family = get_family(family)
        if drift_sum is not None:
            raise InputError(f"drift_sum does not apply to the {self.family.title}.")
        self.responses = None if responses is None else self._checked_responses(responses)
        self.formulas = [parse(source) for source in formulas]
        self._declared = {p.name: p for p in self.family.parameters}
        if not isinstance(priors or {}, Mapping):
            raise InputError("priors must be a dict, such as {'v': scipy.stats.norm(0, 2)}.")
        given = dict(priors or {})
        used = [r.name for f in self.formulas if f.expression for r in f.expression.references]
        named = [f.name for f in self.formulas]
        self.names = list(
            dict.fromkeys([*self._declared, *(n for n in used if n in [*named, *given])])
        )
        """The family's parameters, then the new names."""
        for name in (*named, *given):
            if name not in self.names:
                advice = "A new name must be used on the right of a formula."
                raise InputError(f"{unknown('parameter', name, self.names)} {advice}")
        self.priors = {n: Prior(n, p.prior, p.support) for n, p in self._declared.items()}
        for name, distribution in given.items():
            parameter = self._declared.get(name)
            self.priors[name] = Prior(name, distribution, parameter.support if parameter else None)
        self._check_formulas(given)

    def _checked_responses(self, responses: Sequence[Any]) -> list[Any]:
        count = self.family.responses
        ordered = hasattr(responses, "__getitem__") and not isinstance(responses, str | Mapping)
        if not ordered or not len(responses) == len({key(r) for r in responses}) == count:
            raise InputError(
                f"responses must be a list of {count} different labels, not {responses!r}."
            )
        return list(responses)

    def _check_formulas(self, given: Mapping[str, Any]) -> None:
        seen: dict[tuple[str, frozenset[Any]], Formula] = {}
        rules = self.rules()
        for rule in rules:
            target = rule.name, frozenset((key(c), key(label)) for c, label in rule.selector)
            if (other := seen.setdefault(target, rule)) is not rule:
                raise InputError(f"{other.source!r} and {rule.source!r} set the same values.")
            if rule.expression and not rule.expression.references and rule.name in self._declared:
                self._declared[rule.name].check(rule.expression.evaluate([]))
            if not rule.expression and rule.name not in self.priors:
                raise InputError(
                    f"{rule.name} is a new parameter, so it needs a prior, such as "
                    f"priors={{{rule.name!r}: scipy.stats.lognorm(0.5)}}."
                )
        for name in given:
            if all(rule.expression for rule in rules if rule.name == name):
                raise InputError(
                    f"{name} has a prior but is not free. Add '{name} ~ 1' to free it."
                )

    def rules(self, stimulus: str | None = None, accuracy_coded: bool = False) -> list[Formula]:
        """The formulas, with the default for each parameter that has no general one."""
        rules = []
        for name in self.names:
            parameter = self._declared.get(name)
            own = [f for f in self.formulas if f.name == name]
            if parameter and accuracy_coded and parameter.unbiased is not None:
                own = [self._unbiased(parameter, own)]
            if all(f.selector for f in own):
                own.insert(0, parse(self._default(name, stimulus)))
            rules += [self._crossed(f) if parameter and parameter.crossed else f for f in own]
        return rules

    def _default(self, name: str, stimulus: str | None) -> str:
        parameter = self._declared.get(name)
        if parameter and parameter.fixed is not None:
            return f"{name} = {parameter.fixed:g}"
        if parameter and parameter.by_stimulus and stimulus:
            return f"{name} ~ C(`{stimulus}`)"
        return f"`{name}` ~ 1".replace("`", "" if name.isidentifier() else "`")

    @staticmethod
    def _unbiased(parameter: Parameter, own: list[Formula]) -> Formula:
        rule = f"{parameter.name} = {parameter.unbiased:g}"
        for f in own:
            constant = f.expression and not f.expression.references and f.expression.evaluate([])
            if constant != parameter.unbiased:
                raise InputError(f"accuracy_coded means {rule}, which {f.source!r} contradicts.")
        return parse(rule)

    @staticmethod
    def _crossed(formula: Formula) -> Formula:
        named = {v.name for v in formula.variables} | {column for column, _ in formula.selector}
        if named & {ACCUMULATOR, MATCH}:
            return formula
        return replace(
            formula, terms=tuple((*t, Variable(ACCUMULATOR, "C")) for t in formula.terms)
        )

    def columns(self, rules: list[Formula]) -> list[str]:
        """The data columns that ``rules`` need."""
        names = [name for rule in rules for name in self.columns_of(rule)]
        virtual = (ACCUMULATOR, MATCH) if self.family.has_accumulators else ()
        return [name for name in dict.fromkeys(names) if name not in virtual]

    def columns_of(self, rule: Formula) -> list[str]:
        """The columns that one rule names."""
        references = rule.expression.references if rule.expression else []
        selectors = [rule.selector, *(r.selector for r in references)]
        names = [column for selector in selectors for column, _ in selector]
        names += [v.name for v in rule.variables]
        return names + [r.name for r in references if r.name not in self.names]

    def __repr__(self) -> str:
        return self.describe(self.rules())

    def describe(self, rules: list[Formula]) -> str:
        """Every free and fixed value, link, prior and convention."""
        order = listing(f"{i} = {r}" for i, r in enumerate(self.responses or ()))
        lines = [f"Model: {self.family.title}", f"Responses: {order or 'the labels, sorted'}"]
        for name in self.names:
            parameter, own = self._declared.get(name), [r for r in rules if r.name == name]
            unit = f" ({parameter.unit})" if parameter and parameter.unit else ""
            lines.append(f"{name}: {parameter.meaning if parameter else 'new parameter'}{unit}")
            lines += [f"    {rule.source}" for rule in own]
            if not all(rule.expression for rule in own):
                prior = self.priors[name]
                low, median, high = prior.quantiles([0.025, 0.5, 0.975])
                lines.append(
                    f"    {prior.link.name} link; prior {prior}: median {median:.3g}, "
                    f"95% from {low:.3g} to {high:.3g}"
                )
                if any(len(rule.terms) > 1 and _has_effects(rule) for rule in own):
                    lines.append(f"    effects and slopes: normal with SD {prior.spread:.3g}")
        limits = listing(f"{c.parameter} <= {c.text}" for c in self.family.ceilings)
        return "\n".join([*lines, f"Constraints: {limits}", self.family.convention])


def _has_effects(rule: Formula) -> bool:
    crossed = any(len(term) == len(rule.variables) for term in rule.terms)
    return not crossed or any(v.kind == "linear" for v in rule.variables)
