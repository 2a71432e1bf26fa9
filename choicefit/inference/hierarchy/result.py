"""The population's side of a hierarchical fit."""

from dataclasses import dataclass, replace

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.hierarchy.moments import MEAN, SD, Moment, groups
from choicefit.inference.hierarchy.runs import diagnose
from choicefit.inference.person import PersonFit
from choicefit.model.outputs import Label
from choicefit.model.pooling import Pooling
from choicefit.model.steps import Defined

_QUARTERS = 4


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


def _grouped_by(pooling: Pooling, name: str) -> list[str]:
    """The traits whose groups differ in a parameter, or in any that it is computed from."""
    names = {name}
    for step in reversed(pooling.design.steps):
        if isinstance(step, Defined) and step.rule.name in names:
            names |= {source for source, _ in step.inputs if source}
    terms = [effect.term for effect in pooling.effects if effect.step.rule.name in names]
    return list(dict.fromkeys(v.name for term in terms for v in term if v.kind != "linear"))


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
        for condition, members in groups(pooling, _grouped_by(pooling, label.parameter), has):
            if (size := members.size) > 1:
                x = np.array([people[i].values[:, people[i].labels.index(label)] for i in members])
                sd = x.std(axis=0) * np.sqrt(size / rng.chisquare(size - 1, x.shape[1]))
                figures[Moment.of(label, condition, MEAN)] = rng.normal(x.mean(0), sd / size**0.5)
                figures[Moment.of(label, condition, SD)] = sd
    return figures
