"""A model: a family, its formulas and its priors, before it has seen any data."""

import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from scipy import stats

from choicefit.data.labels import key
from choicefit.data.options import as_list
from choicefit.errors import InputError, listing, unknown
from choicefit.families import get_family
from choicefit.families.family import Family
from choicefit.families.parameter import ACCUMULATOR, Parameter
from choicefit.model import defaults
from choicefit.model.formulas import Formula, covariates_in, parse
from choicefit.model.priors import Prior


class Model:
    """Which parameters vary with what. `print(model)` shows all that it assumes.

    Args:
        family: A family's name, such as `"ddm"`, or a family object.
        formulas: Such as `"v ~ stimulus * emphasis"` or `"st = 0"`. A parameter that no formula
            names has one value for each participant, unless its family fixes it.
        responses: The response labels in the order 0, 1, ... Without it they are sorted.
        priors: Frozen `scipy.stats` distributions by parameter name, on the natural scale, or
            text such as `"norm(0, 2)"`.
        drift_sum: For two accumulators: `v` drives response 1 and `drift_sum - v` response 0,
            and `sv` is free. `"free"` estimates the sum.

    Attributes:
        family: The family object.
        formulas: The formulas as parsed.
        names: The family's parameters, and then any new names.
        priors: Each name's prior, the family's defaults included.

    Raises:
        InputError: If a formula cannot be read or names no parameter, two formulas set the same
            values, or a prior is missing or has no use.

    Examples:
        >>> import choicefit as cf
        >>> model = cf.Model("ddm", "v ~ stimulus", "st = 0", priors={"v": "norm(0, 2)"})
        >>> print(model.priors["v"])
        norm(0.0, 2.0)

        A new name on the right of a formula is a free parameter, and needs a prior.

        >>> cf.Model("ddm", "v = gain * contrast", priors={"gain": "norm(0, 5)"}).names[-1]
        'gain'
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
        self.drift_sum = drift_sum
        self.responses = None if responses is None else self._checked_responses(responses)
        self.formulas = [parse(source) for source in formulas]
        if not isinstance(priors or {}, Mapping):
            raise InputError("priors must be a dict, such as {'v': scipy.stats.norm(0, 2)}.")
        given = self._drift_sum_priors() | dict(priors or {})
        used = [r.name for f in self.formulas if f.expression for r in f.expression.references]
        used += [defaults.DRIFT_SUM] if drift_sum == "free" else []
        named = [f.name for f in self.formulas]
        new = [name for name in used if name in (*named, *given)]
        self.names = list(dict.fromkeys([*self._declared, *new]))
        for name in (*named, *given):
            if name not in self.names:
                advice = "A new name must be used on the right of a formula."
                raise InputError(f"{unknown('parameter', name, self.names)} {advice}")
        self.priors = {
            n: Prior.of(n, p.prior, p.support, p.correlation) for n, p in self._declared.items()
        }
        for name, distribution in given.items():
            support = self._declared[name].support if name in self._declared else None
            self.priors[name] = Prior.of(name, distribution, support)
        self._check_formulas(priors or {})

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a model from a TOML file.

        Args:
            path: A file with `family`, and any of `formulas`, `responses`, `priors` and
                `drift_sum`. They mean what the arguments of `Model` do.

        Returns:
            The model.

        Raises:
            InputError: If the file cannot be read, or has any other entry.

        Examples:
            >>> import choicefit as cf
            >>> import pathlib, tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = pathlib.Path(folder, "model.toml")
            ...     _ = path.write_text('family = "ddm"\\nformulas = ["v ~ stimulus"]', "utf-8")
            ...     model = cf.Model.from_file(path)
            >>> model.formulas[0].source
            'v ~ stimulus'
        """
        try:
            entries = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the model in {path}: {error}") from None
        known = {"family", "formulas", "responses", "priors", "drift_sum"}
        for name in entries.keys() - known:
            raise unknown(f"entry of {path}", name, sorted(known))
        return cls(entries.pop("family", ""), *as_list(entries.pop("formulas", None)), **entries)

    @property
    def _declared(self) -> dict[str, Parameter]:
        return {p.name: p for p in self.family.parameters}

    def _checked_responses(self, responses: Sequence[Any]) -> list[Any]:
        counts = self.family.response_counts
        ordered = hasattr(responses, "__getitem__") and not isinstance(responses, str | Mapping)
        distinct = ordered and len({*map(key, responses)}) == len(responses)
        if not distinct or len(responses) not in counts:
            allowed = " to ".join(map(str, sorted({counts[0], counts[-1]})))
            raise InputError(
                f"responses must be a list of {allowed} different labels, not {responses!r}."
            )
        return list(responses)

    def _drift_sum_priors(self) -> dict[str, Any]:
        """Defaults that treat both responses alike."""
        total = self.drift_sum
        if total is None:
            return {}
        if ACCUMULATOR not in self.family.element_names or self.family.ordinal:
            raise InputError(f"drift_sum does not apply to the {self.family.title}.")
        if total == "free":
            return {defaults.DRIFT: stats.norm(2, 3), defaults.DRIFT_SUM: stats.gamma(4)}
        if not isinstance(total, Real) or not 0 < float(total) < math.inf:
            raise InputError(f"drift_sum must be a positive number or 'free', not {total!r}.")
        return {defaults.DRIFT: stats.norm(float(total) / 2, float(total))}

    def _check_formulas(self, given: Mapping[str, Any]) -> None:
        seen: dict[tuple[str, frozenset[Any]], Formula] = {}
        rules = self.rules()
        for rule in rules:
            target = rule.name, frozenset((key(c), key(label)) for c, label in rule.selector)
            if (other := seen.setdefault(target, rule)) is not rule:
                raise InputError(f"{other.source!r} and {rule.source!r} set the same values.")
            if rule.constant is not None and rule.name in self._declared:
                self._declared[rule.name].check(rule.constant)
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

    def rules(
        self,
        stimulus: str | None = None,
        accuracy_coded: bool = False,
        responses: list[Any] | None = None,
    ) -> list[Formula]:
        """The formulas, with the default for each parameter that has no general one.

        Args:
            stimulus: The column by which drifts and strengths vary, unless a formula says how.
            accuracy_coded: Whether the responses are wrong and right, which fixes any bias.
            responses: The responses in the data, if the model does not name them.

        Returns:
            The parsed formulas, in the order of the parameters. Each has its text as `source`.

        Examples:
            >>> import choicefit as cf
            >>> model = cf.Model("ddm", "a ~ emphasis")
            >>> [rule.source for rule in model.rules(stimulus="item")][:3]
            ['v ~ item', 'a ~ emphasis', 'z ~ 1']
        """
        rules, summed = [], self.drift_sum is not None
        responses = responses or self.responses
        for name in self.names:
            parameter = self._declared.get(name)
            found = [f for f in self.formulas if f.name == name]
            if parameter and accuracy_coded and parameter.unbiased is not None:
                found = [defaults.unbiased(parameter, found)]
            if (
                not found
                and parameter
                and responses
                and len(responses) < parameter.fewest_responses
            ):
                found = [defaults.fixed(name, 0)]
            if all(f.selector for f in found):
                freed = summed and name == defaults.DRIFT_SD
                found.insert(0, defaults.general(name, parameter, stimulus, freed))
            if self.drift_sum is not None and name == defaults.DRIFT:
                found = defaults.unidimensional(found, self.drift_sum, responses or [0, 1])
            # Without a bias, only the evidence can differ between the accumulators.
            elif parameter and parameter.crossed and (parameter.by_stimulus or not accuracy_coded):
                single = responses and parameter.size(len(responses)) == 1
                found = (
                    found if single else [defaults.crossed(f, parameter.elements) for f in found]
                )
            rules += found
        return rules

    @property
    def anchored(self) -> list[Parameter]:
        """The parameters that are fixed in a reference cell, unless `drift_sum` sets the scale.

        Examples:
            >>> import choicefit as cf
            >>> [parameter.name for parameter in cf.Model("lba").anchored]
            ['sv']
        """
        return [p for p in self.family.parameters if p.reference is not None and not self.drift_sum]

    def columns(self, rules: list[Formula]) -> list[str]:
        """The columns that the data must have for some formulas.

        Args:
            rules: Formulas, as `rules` gives them.

        Returns:
            Each column's name once. Names that pick an accumulator or a criterion are no columns.

        Examples:
            >>> import choicefit as cf
            >>> model = cf.Model("ddm", "v ~ stimulus * emphasis", "a ~ emphasis")
            >>> model.columns(model.rules())
            ['stimulus', 'emphasis']
        """
        names = [name for rule in rules for name in self.columns_of(rule)]
        return [name for name in dict.fromkeys(names) if name not in self.family.element_names]

    def columns_of(self, rule: Formula) -> list[str]:
        """All that one formula names besides parameters.

        Args:
            rule: One of the formulas that `rules` gives.

        Returns:
            Its columns, and any names that pick an accumulator or a criterion.

        Examples:
            >>> import choicefit as cf
            >>> model = cf.Model("lba", "v ~ match * emphasis")
            >>> model.columns_of(model.formulas[0])
            ['match', 'emphasis']
        """
        references = rule.expression.references if rule.expression else []
        names = [column for selector in rule.selectors for column, _ in selector]
        names += [v.name for v in rule.variables]
        return names + [r.name for r in references if r.name not in self.names]

    def __repr__(self) -> str:
        return self.describe(self.rules())

    def describe(self, rules: list[Formula]) -> str:
        """Every free and fixed value, link, prior and convention, as `print(model)` shows them.

        Args:
            rules: Formulas, as `rules` gives them.

        Returns:
            Text of several lines.

        Examples:
            >>> import choicefit as cf
            >>> model = cf.Model("ddm", responses=["new", "old"])
            >>> model.describe(model.rules()).splitlines()[1]
            'Responses: 0 = new, 1 = old'
        """
        order = listing(f"{i} = {r}" for i, r in enumerate(self.responses or ()))
        lines = [f"Model: {self.family.title}", f"Responses: {order or 'the labels, sorted'}"]
        for name in self.names:
            parameter, applying = self._declared.get(name), [r for r in rules if r.name == name]
            unit = f" ({parameter.unit})" if parameter and parameter.unit else ""
            lines.append(f"{name}: {parameter.meaning if parameter else 'new parameter'}{unit}")
            lines += [f"    {rule.source}" for rule in applying]
            if parameter and parameter in self.anchored and not any(r.expression for r in applying):
                cell = "the reference cell (the first, unless a selector names another)"
                lines.append(f"    {parameter.reference:g} in {cell}, to set the scale")
            if parameter and parameter.for_lures is not None and len(applying) == 1:
                lines.append(f"    {parameter.for_lures:g} for lures")
            if not all(rule.expression for rule in applying):
                prior = self.priors[name]
                low, median, high = prior.quantiles([0.025, 0.5, 0.975])
                lines.append(
                    f"    {prior.link.name} link; prior {prior}: median {median:.3g}, "
                    f"95% from {low:.3g} to {high:.3g}"
                )
                if prior.correlation:
                    lines.append(f"    its values' normal scores correlate at {prior.correlation}")
                if any(len(rule.terms) > 1 and _has_effects(rule) for rule in applying):
                    lines.append(f"    effects and slopes: normal with SD {prior.spread:.3g}")
        limits = listing(self.family.constraints)
        return "\n".join([*lines, f"Constraints: {limits}", self.family.convention])


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise InputError(
            "The first argument must be a Model, such as Model('ddm', 'v ~ stimulus')."
        )


def _has_effects(rule: Formula) -> bool:
    crossed = any(len(term) == len(rule.variables) for term in rule.terms)
    return not crossed or bool(covariates_in(*rule.terms))
