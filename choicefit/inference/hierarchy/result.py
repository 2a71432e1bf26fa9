"""The population's side of a hierarchical fit."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import listing
from choicefit.inference.hierarchy.moments import MEAN, SD, Moment, groups
from choicefit.inference.hierarchy.runs import diagnose
from choicefit.inference.person import PersonFit
from choicefit.model.between import Effect
from choicefit.model.outputs import Label
from choicefit.model.pooling import Pooling
from choicefit.model.population import Population
from choicefit.model.steps import Defined

CORRELATION = "correlation"
_QUARTERS = 4
_INDEPENDENT = (
    "This fit is from an earlier version, which took a person's values to be independent, so its "
    "population's intervals may be too narrow. Fit it again."
)


def chains_of(draws: int) -> int:
    """Draws lie one chain after another. Where there are dozens, a quarter of them count as one."""
    return 1 if draws % _QUARTERS else _QUARTERS


@dataclass(frozen=True)
class GroupFit:
    """Draws (draws, names) of the population's figures, in step with everyone's own draws."""

    names: list[Moment]
    values: Array
    ess: Array
    rhat: Array
    ok: bool
    note: str
    assumptions: list[str]
    correlated: list[Label] = field(default_factory=list)
    correlations: Array | None = None
    """Draws, on the link scale, of the upper triangle for the ``correlated`` values. An independent
    population has none."""
    choices: Population | None = None
    priors: Array | None = None
    """These two give the priors back, as ``GroupModel.tables``. Files of format 1 lack them."""
    undetermined: list[str] = field(default_factory=list)
    """The figures that the priors decide."""
    derived: list[str] = field(default_factory=list)
    """The formulas that were given to ``derive``."""
    hypotheses: list[dict[str, Any]] = field(default_factory=list)
    """The rows of ``Fit.hypotheses``."""

    @property
    def cautions(self) -> list[str]:
        """Sentences on what the population's figures rest on, if not on the trials."""
        pairs = [x for x in self.undetermined if x.startswith(f"{CORRELATION}(")]
        others = [x for x in self.undetermined if x not in pairs]
        named = [listing(others)] * bool(others)
        named += [listing(pairs) if len(pairs) < 3 else f"{len(pairs)} correlations"] * bool(pairs)
        words = [f"The priors, more than the trials, decide {', and '.join(named)}."] * bool(named)
        return words + [_INDEPENDENT] * (self.priors is None)

    def extended(self, figures: dict[Moment, Array]) -> "GroupFit":
        if not figures:
            return self
        values = np.column_stack(list(figures.values()))
        ess, rhat = diagnose(values[: len(values) // _QUARTERS * _QUARTERS], _QUARTERS)
        return replace(
            self,
            names=[*self.names, *figures],
            values=np.hstack([self.values, values]),
            ess=np.r_[self.ess, ess],
            rhat=np.r_[self.rhat, rhat],
        )


def effects_behind(pooling: Pooling, names: set[str]) -> list[Effect]:
    """The traits' effects on these parameters, or on any that they are computed from."""
    for step in reversed(pooling.design.steps):
        if isinstance(step, Defined) and step.rule.name in names:
            names = names | {source for source, _ in step.inputs if source}
    return [effect for effect in pooling.effects if effect.step.rule.name in names]


def draws_of(people: list[PersonFit], label: Label, members: Array) -> Array:
    """(members, draws)."""
    return np.array([people[i].values[:, people[i].labels.index(label)] for i in members])


def over_people(
    pooling: Pooling, people: list[PersonFit], labels: list[Label], rng: np.random.Generator
) -> dict[Moment, Array]:
    """The population's mean and SD of computed values, which have no group parameters.

    Each draw of the people's values is taken as a normal sample, and gives one draw of its mean and
    SD. So a difference between conditions is paired, however its parts correlate across people.
    """
    figures = {}
    for label in labels:
        has = np.array([label in person.labels for person in people])
        terms = [effect.term for effect in effects_behind(pooling, {label.parameter})]
        factors = dict.fromkeys(v.name for term in terms for v in term if v.kind != "linear")
        for condition, members in groups(pooling, list(factors), has):
            if (size := members.size) > 1:
                x = draws_of(people, label, members)
                sd = x.std(axis=0) * np.sqrt(size / rng.chisquare(size - 1, x.shape[1]))
                figures[Moment.of(label, condition, MEAN)] = rng.normal(x.mean(0), sd / size**0.5)
                if not np.allclose(x, x[:1], rtol=1e-10, atol=0):  # unless everyone shares it
                    figures[Moment.of(label, condition, SD)] = sd
    return figures
