"""A fit's draws and checks, and the tables that are made from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, listing
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.moments import LINK_MEAN, LINK_SD, MEAN, SD, Moment
from choicefit.hierarchy.summary import GroupFit, correlations
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.person import PersonFit, posterior_of
from choicefit.inference.posterior import Posterior
from choicefit.model.design import Design, Designs
from choicefit.model.model import Model
from choicefit.model.population import Population
from choicefit.model.trials import Trials

_CHECKS = ["participant", "trials", "method", "ok", "efficiency", "loglik", "note"]
FIGURES = ["mean", "sd", "lower", "upper"]
TESTED = [*FIGURES, "probability", "bayes_factor"]


def summarised(draws: Array) -> Array:
    """The mean, SD and central 95% interval of each column. A single draw has only a mean."""
    spread = np.full((3, draws.shape[1]), np.nan)
    if len(draws) > 1:
        spread = np.vstack([draws.std(axis=0, ddof=1), np.quantile(draws, [0.025, 0.975], axis=0)])
    return np.vstack([draws.mean(axis=0), spread]).T


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    model: Model
    trials: Trials
    people: list[PersonFit]
    group: GroupFit | None
    seed: int
    """Repeats this fit, also when none was given."""
    inputs: tuple[Path, ...] = ()
    """The files that it was made from, which nothing that it writes may replace."""
    loaded_from: Path | None = None

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each participant, with whether the fit can be trusted (``ok``) and why."""
        table = pd.DataFrame({name: [getattr(p, name) for p in self.people] for name in _CHECKS})
        if self.group and (
            means := [x for x in self.group.undetermined if x.startswith(f"{MEAN}(")]
        ):
            more = f"in the population, the priors decide: {listing(means, 6)}"
            table.loc[self.fitted, "note"] = [
                f"{x}; {more}".removeprefix("; ") for x in table["note"][self.fitted]
            ]
        return table

    @property
    def excluded(self) -> pd.DataFrame:
        """How many trials of each participant were left out, for each reason."""
        return self.trials.excluded

    def summary(self) -> pd.DataFrame:
        """Each value's posterior mean, SD and central 95% interval, on the natural scale.

        Under ``"ml"``, ``"chi2"`` and ``"g2"``, ``mean`` is the estimate and the rest is NaN.
        """
        rows = [
            (person.participant, *label, *figures, person.ess)
            for person in map(self.people.__getitem__, self.fitted)
            for label, figures in zip(person.labels, summarised(person.values), strict=True)
        ]
        return pd.DataFrame(
            rows, columns=["participant", "parameter", "condition", *FIGURES, "ess"]
        )

    def draws(self) -> pd.DataFrame:
        """A row for each participant and draw. A value that a participant lacks is NaN."""
        tables = []
        for person in map(self.people.__getitem__, self.fitted):
            keys = {"participant": person.participant, "draw": np.arange(len(person.values))}
            values = pd.DataFrame(person.values, columns=[str(label) for label in person.labels])
            tables.append(pd.concat([pd.DataFrame(keys), values], axis=1))
        return pd.concat(tables, ignore_index=True)

    @property
    def population(self) -> GroupFit:
        """``group``, for what cannot do without it."""
        if not self.group:
            raise InputError("This fit has no population. Fit with hierarchical=True for one.")
        return self.group

    def _group_part(self, link: bool) -> tuple[GroupFit, list[int]]:
        group, hidden = self.population, (MEAN, SD) if link else (LINK_MEAN, LINK_SD)
        return group, [i for i, x in enumerate(group.names) if x.statistic not in hidden]

    def group_summary(self, link: bool = False) -> pd.DataFrame:
        """The posterior of each ``statistic`` of the population, with ``ess`` and ``rhat``.

        A statistic is the ``mean`` or ``sd`` over people on the natural scale, or a covariate's
        ``slope``. With ``link``, the mean and SD are those of the normal that people follow.
        """
        group, shown = self._group_part(link)
        table = pd.DataFrame([group.names[i] for i in shown], columns=list(Moment._fields))
        table[FIGURES] = summarised(group.values[:, shown])
        return table.assign(ess=group.ess[shown], rhat=group.rhat[shown])

    def group_draws(self, link: bool = False) -> pd.DataFrame:
        """``draw``, and a column for each row of ``group_summary``, such as ``mean(t0)``."""
        group, shown = self._group_part(link)
        table = pd.DataFrame(group.values[:, shown], columns=[str(group.names[i]) for i in shown])
        return table.rename_axis("draw").reset_index()

    def correlations(self, link: bool = False) -> pd.DataFrame:
        """The population's correlation between each ``first`` and ``second`` value of ``draws``.

        Each has its posterior mean, SD and central 95% interval. They are on the natural scale, and
        within groups. With ``link``, free values are on the scale on which people are normal.
        """
        if self.population.correlations is None:
            raise InputError(
                "This fit's population takes a person's values to be independent, so it has no "
                "correlations. Fit again with hierarchical=True, without truncated or a preset."
            )
        people = [self.people[i] for i in self.fitted]
        rows = [
            (str(first), str(second), *summarised(draws[:, None])[0])
            for first, second, draws in correlations(
                self.pooling, people, self.population, link, self.seed
            )
        ]
        table = pd.DataFrame(rows, columns=["first", "second", *FIGURES])
        return table.astype(dict.fromkeys(FIGURES, float))

    def hypotheses(self) -> pd.DataFrame:
        """A row for each statement that was given to ``with_hypotheses``, with a ``note``."""
        return pd.DataFrame(self.population.hypotheses, columns=["hypothesis", *TESTED, "note"])

    @property
    def decided_by_priors(self) -> list[str]:
        """The population's figures that the priors decide, more than the trials do."""
        return list(self.population.undetermined)

    def goodness_of_fit(self) -> pd.DataFrame:
        """Each participant's ``g2``, Pearson's ``chi2`` and their ``df``.

        RTs are counted in bins between quantiles. The statistics are taken at the estimate, or for
        a posterior at the likeliest of 100 draws.
        """
        rows = []
        for i in self.fitted:
            own, person = self.posterior(i), self.people[i]
            values = self.parameters(i, own.design, np.array([person.best]))
            sums = [np.sum(own.bins.residuals(x, own.family, values) ** 2) for x in STATISTICS]
            rows.append((person.participant, *sums, own.bins.freedom(own.design.outputs.rank)))
        return pd.DataFrame(rows, columns=["participant", *STATISTICS, "df"])

    @cached_property
    def fitted(self) -> list[int]:
        """The places in ``people`` of those who have estimates."""
        return [i for i, person in enumerate(self.people) if person.error is None]

    @cached_property
    def pooling(self) -> HierarchicalDesign:
        """The design of a hierarchical fit. Its priors play no part once the draws are made."""
        return HierarchicalDesign(self.model, self.trials, self.population.choices or Population())

    def posterior(self, person: int) -> Posterior:
        own = self.trials.people[person]
        design = (
            self.pooling.own[self.fitted.index(person)]
            if self.group
            else self._designs(own.factors)
        )
        return posterior_of(self.model, self.trials, own, design)

    @cached_property
    def _designs(self) -> Designs:
        return Designs(self.model, self.trials.rules, self.trials.responses)

    def parameters(self, person: int, design: Design, draws: Array) -> Array:
        """The parameters (slots, cells, draws) of a person's cells, at some of their draws."""
        own = self.people[person]
        coefficients = design.outputs.coefficients(own.labels, own.values[draws])
        return design.family.clip(design.wiring.values(coefficients))

    def spread(self, count: int) -> Array:
        """``count`` draws at even steps. They repeat if there are too few."""
        return np.arange(count) * len(self.people[self.fitted[0]].values) // count

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(person.ok for person in self.people)

    @property
    def verdict(self) -> str:
        """Whether the fit can be trusted, and which of the population's figures it cannot tell."""
        return " ".join([self._passed, *(self.group.cautions if self.group else [])])

    @property
    def _passed(self) -> str:
        failed = [person.participant for person in self.people if not person.ok]
        total = f"{len(self.people)} participant{'s' * (len(self.people) > 1)}"
        if self.group and not self.group.ok:
            return f"Checks FAILED for the population of {total}: {self.group.note}."
        if not failed:
            more = f" and their population ({self.group.note})" if self.group else ""
            return f"All checks passed for {total}{more}."
        return f"Checks FAILED for {len(failed)} of {total}: {listing(failed)}. See the checks."

    @property
    def assumptions(self) -> str:
        """The model as it was fitted, with its priors, and how the data were read."""
        population = self.group.assumptions if self.group else []
        lines = ["Population:", *(f"    {line}" for line in population)] * bool(population)
        described = self.model.describe(self.trials.rules)
        return "\n".join([described, *lines, *self.trials.notes, f"Seed: {self.seed}"])

    def __repr__(self) -> str:
        kind = "Hierarchical fit" if self.group else "Fit"
        return f"<{kind} of the {self.model.family.title}. {self.verdict}>"
