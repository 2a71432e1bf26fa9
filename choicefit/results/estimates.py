"""A fit's draws and checks, and the tables that are made from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.labels import text
from choicefit.errors import InputError, listing, unknown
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

_CHECK_COLUMNS = ["participant", "trials", "method", "ok", "efficiency", "loglik"]
# The most numbers in one stack of people's draws.
_STACKED = 2**20

SUMMARY_COLUMNS = ["mean", "sd", "lower", "upper"]
HYPOTHESIS_COLUMNS = [*SUMMARY_COLUMNS, "probability", "bayes_factor"]
INTERVAL = (0.025, 0.975)
"""The quantiles that bound every interval in a table or a plot."""


def summarise(draws: Array) -> Array:
    """`SUMMARY_COLUMNS` for each column of `draws` (..., draws, columns).

    A single draw has only a mean.
    """
    mean = draws.mean(axis=-2)
    spread = [np.nan * mean] * 3
    if draws.shape[-2] > 1:
        spread = [draws.std(axis=-2, ddof=1), *np.quantile(draws, INTERVAL, axis=-2)]
    return np.stack([mean, *spread], axis=-1)


def _stacked(people: list[PersonFit]) -> Iterator[tuple[tuple[PersonFit, ...], Array]]:
    """Runs of people with the same values, and their draws (people, draws, values)."""
    for (_, shape), run in groupby(people, lambda person: (person.labels, person.values.shape)):
        for some in batched(run, max(_STACKED // math.prod(shape), 1)):
            yield some, np.stack([person.values for person in some])


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    """The part of `Fit` that needs no analysis, so that the analyses can take it as an argument.

    Members that start with an underscore are for those analyses, and not for users.
    """

    model: Model
    """The model that was fitted."""
    trials: Trials
    people: list[PersonFit]
    group: GroupFit | None
    seed: int
    """The seed that repeats this fit, also when none was given."""
    inputs: tuple[Path, ...] = ()
    """The files that it was made from. Nothing that it writes may replace them."""
    loaded_from: Path | None = None

    def summary(self) -> pd.DataFrame:
        """Each participant's estimates, on the natural scale.

        Returns:
            A row for each `participant`, `parameter` and `condition`, with the posterior `mean`
                and `sd`, the central 95% interval from `lower` to `upper`, and the effective
                sample size `ess`. Under `"ml"`, `"chi2"` and `"g2"`, `mean` is the estimate and
                the rest is NaN.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().summary().query("participant == 1").parameter.tolist()
            ['mu', 'c']
        """
        rows = [
            (person.participant, *label, *figures, person.ess)
            for people, draws in _stacked(self._fitted_people)
            for person, table in zip(people, summarise(draws).tolist(), strict=True)
            for label, figures in zip(person.labels, table, strict=True)
        ]
        columns = ["participant", "parameter", "condition", *SUMMARY_COLUMNS, "ess"]
        return pd.DataFrame(rows, columns=columns)

    def draws(self) -> pd.DataFrame:
        """Each participant's posterior draws.

        Returns:
            A row for each `participant` and `draw`, and a column for each value. A value that a
                participant lacks is NaN.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().draws().columns.tolist()
            ['participant', 'draw', 'mu[stimulus=old]', 'c']
        """
        tables = []
        for people, draws in _stacked(self._fitted_people):
            who, count = pd.Index([person.participant for person in people]), draws.shape[1]
            keys = {"participant": who.repeat(count), "draw": np.tile(np.arange(count), len(who))}
            values = pd.DataFrame(np.concatenate(draws), columns=[*map(str, people[0].labels)])
            tables.append(pd.concat([pd.DataFrame(keys), values], axis=1))
        return pd.concat(tables, ignore_index=True)

    @property
    def checks(self) -> pd.DataFrame:
        """Whether each participant's posterior was computed correctly.

        Returns:
            A row for each `participant`, with their number of `trials`, the `method`, whether the
                fit is `ok`, the sampler's `efficiency`, the mean `loglik`, and a `note`.
                With a neural likelihood, `moved` is how far the last round of its correction moved
                a mean, in posterior SDs.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().checks.query("not ok").participant.tolist()
            []
        """
        columns = [*_CHECK_COLUMNS, *["moved"] * self._neural, "note"]
        table = pd.DataFrame({x: [getattr(p, x) for p in self.people] for x in columns})
        undetermined = self.group.undetermined if self.group else []
        if means := [name for name in undetermined if name.startswith(f"{MEAN}(")]:
            caution = f"; in the population, the priors decide: {listing(means, 6)}"
            table.loc[self._fitted, "note"] = (table["note"] + caution).str.removeprefix("; ")
        return table

    @property
    def ok(self) -> bool:
        """Whether the fit can be trusted.

        Returns:
            True if every check passed.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().ok
            True
        """
        return all(person.ok for person in self.people)

    @property
    def verdict(self) -> str:
        """The outcome of the checks, in words.

        Returns:
            Who failed the checks, if anyone did, and what the priors decide in the population.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().verdict
            'All checks passed for 8 participants.'
        """
        failed = [person.participant for person in self.people if not person.ok]
        total = f"{len(self.people)} participant{'s' * (len(self.people) > 1)}"
        if self.group and not self.group.ok:
            words = f"Checks FAILED for the population of {total}: {self.group.note}."
        elif failed:
            words = f"Checks FAILED for {len(failed)} of {total}: {listing(failed)}."
            words += " See the checks."
        elif self.group:
            words = f"All checks passed for {total} and their population ({self.group.note})."
        else:
            words = f"All checks passed for {total}."
        words += " The likelihood was neural." * self._neural
        return " ".join([words, *(self.group.cautions if self.group else [])])

    @property
    def excluded(self) -> pd.DataFrame:
        """The trials that were left out of the fit.

        Returns:
            A row for each participant and reason, with the number of `trials`.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().excluded.empty
            True
        """
        return self.trials.excluded

    @property
    def assumptions(self) -> str:
        """What the results rest on.

        Returns:
            Lines of text: the model as it was fitted, its priors, how the data were read, and the
                seed.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().assumptions.splitlines()[-1]
            'Seed: 1'
        """
        lines = [self.model.describe(self.trials.rules)]
        if self.group and self.group.assumptions:
            lines += ["Population:", *(f"    {line}" for line in self.group.assumptions)]
        return "\n".join([*lines, *self.trials.notes, f"Seed: {self.seed}"])

    def goodness_of_fit(self) -> pd.DataFrame:
        """How far the counts of responses lie from those that the model expects.

        RTs are counted in bins between quantiles. The statistics are taken at the estimate, or for
        a posterior at the likeliest of 100 draws.

        Returns:
            A row for each `participant`, with `g2`, Pearson's `chi2` and their `df`.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().goodness_of_fit().columns.tolist()
            ['participant', 'g2', 'chi2', 'df']
        """
        rows = []
        for i in self._fitted:
            posterior, person = self._posterior(i), self.people[i]
            design, bins, likelihood = posterior.design, posterior.bins, posterior.distribution
            values = self._cell_parameters(i, design, np.array([person.best]))
            sums = [np.sum(bins.residuals(x, likelihood, values) ** 2) for x in STATISTICS]
            rows.append((person.participant, *sums, bins.freedom(design.outputs.rank)))
        return pd.DataFrame(rows, columns=["participant", *STATISTICS, "df"])

    def group_summary(self, link: bool = False) -> pd.DataFrame:
        """The population's estimates, in a hierarchical fit.

        Args:
            link: Give the mean and SD of the normal distribution that people follow on the link
                scale, rather than those of people's values on the natural scale.

        Returns:
            A row for each `parameter`, `condition` and `statistic`, which is the `mean` or `sd`
                over people, or a covariate's `slope`. The other columns are those of `summary`,
                and `rhat`.

        Raises:
            InputError: The fit is not hierarchical.

        Examples:
            >>> from choicefit import demo
            >>> demo.hierarchical_fit().group_summary().query("parameter == 'c'").statistic.tolist()
            ['mean', 'sd']
        """
        group, shown = self._population, self._group_columns(link)
        table = pd.DataFrame([group.names[i] for i in shown], columns=list(Moment._fields))
        table[SUMMARY_COLUMNS] = summarise(group.values[:, shown])
        return table.assign(ess=group.ess[shown], rhat=group.rhat[shown])

    def group_draws(self, link: bool = False) -> pd.DataFrame:
        """The population's posterior draws, in a hierarchical fit.

        Args:
            link: Use the link scale, as in `group_summary`.

        Returns:
            A row for each `draw`, and a column for each row of `group_summary`.

        Examples:
            >>> from choicefit import demo
            >>> "mean(c)" in demo.hierarchical_fit().group_draws()
            True
        """
        group, shown = self._population, self._group_columns(link)
        table = pd.DataFrame(group.values[:, shown], columns=[str(group.names[i]) for i in shown])
        return table.rename_axis("draw").reset_index()

    def correlations(self, link: bool = False) -> pd.DataFrame:
        """The correlations between people's values in the population, within groups.

        Args:
            link: Take free values on the link scale, on which people are normal, rather than on
                the natural scale.

        Returns:
            A row for each `first` and `second` value, named as in `draws`, with the posterior
                `mean` and `sd` of their correlation, and its 95% interval from `lower` to `upper`.

        Raises:
            InputError: The fit is not hierarchical, or its population has independent values.

        Examples:
            >>> from choicefit import demo
            >>> demo.hierarchical_fit().correlations()[["first", "second"]].values.tolist()
            [['mu[stimulus=old]', 'c']]
        """
        if self._population.correlations is None:
            raise InputError(
                "This fit's population takes a person's values to be independent, so it has no "
                "correlations. Fit again with hierarchical=True, without truncated or a preset."
            )
        if link not in self._correlations:  # it is slow, and the command asks three times
            people, design = self._fitted_people, self._hierarchical_design
            pairs = correlations(design, people, self._population, link, self.seed)
            rows = [(str(a), str(b), *summarise(draws[:, None])[0]) for a, b, draws in pairs]
            table = pd.DataFrame(rows, columns=["first", "second", *SUMMARY_COLUMNS])
            self._correlations[link] = table.astype(dict.fromkeys(SUMMARY_COLUMNS, float))
        return self._correlations[link].copy()

    @cached_property
    def _correlations(self) -> dict[bool, pd.DataFrame]:
        return {}

    def hypotheses(self) -> pd.DataFrame:
        """The tests that `with_hypotheses` has stored in the fit.

        Returns:
            A row for each `hypothesis`, with the columns that `Fit.hypothesis` gives and a `note`.

        Examples:
            >>> from choicefit import demo
            >>> demo.hierarchical_fit().with_hypotheses("c > 0").hypotheses().hypothesis.tolist()
            ['c > 0']
        """
        columns = ["hypothesis", *HYPOTHESIS_COLUMNS, "note"]
        return pd.DataFrame(self._population.hypotheses, columns=columns)

    @property
    def decided_by_priors(self) -> list[str]:
        """The population's statistics that the priors decide, more than the trials do.

        Returns:
            Their names, such as `"mean(sv)"`.

        Examples:
            >>> from choicefit import demo
            >>> "mean(c)" in demo.hierarchical_fit().decided_by_priors
            False
        """
        return list(self._population.undetermined)

    def __repr__(self) -> str:
        return f"<{self._title}. {self.verdict}>"

    @property
    def _title(self) -> str:
        return f"{'Hierarchical fit' if self.group else 'Fit'} of the {self.model.family.title}"

    @property
    def _neural(self) -> bool:
        """Whether the likelihood was a network's."""
        return any(person.network for person in self.people)

    @property
    def _has_likelihood(self) -> bool:
        return self._neural or bool(self.model.family.likelihood)

    @cached_property
    def _fitted(self) -> list[int]:
        """The indices in `people` of those who have estimates."""
        return [i for i, person in enumerate(self.people) if person.error is None]

    @property
    def _fitted_people(self) -> list[PersonFit]:
        return [self.people[i] for i in self._fitted]

    @property
    def _draw_count(self) -> int:
        """How many draws each person has. Point estimates count as one."""
        return len(self.people[self._fitted[0]].values)

    def _select(self, participant: Any) -> list[int]:
        """The index of one participant, or without one, the indices of all who have estimates."""
        if participant is None:
            return self._fitted
        indices = {text(self.people[i].participant): i for i in self._fitted}
        if text(participant) not in indices:
            raise unknown("participant", text(participant), indices)
        return [indices[text(participant)]]

    @property
    def _population(self) -> GroupFit:
        """`group`, for what cannot do without it."""
        if not self.group:
            raise InputError("This fit has no population. Fit with hierarchical=True for one.")
        return self.group

    def _group_columns(self, link: bool) -> list[int]:
        hidden = (MEAN, SD) if link else (LINK_MEAN, LINK_SD)
        return [i for i, x in enumerate(self._population.names) if x.statistic not in hidden]

    @cached_property
    def _hierarchical_design(self) -> HierarchicalDesign:
        """Its priors play no part once the draws are made, so the defaults can stand in."""
        return HierarchicalDesign(self.model, self.trials, self._population.choices or Population())

    @cached_property
    def _separate_designs(self) -> Designs:
        return Designs(self.model, self.trials.rules, self.trials.responses)

    def _design(self, person: int) -> Design:
        if self.group:
            return self._hierarchical_design.person_designs[self._fitted.index(person)]
        return self._separate_designs(self.trials.people[person].factors)

    def _posterior(self, person: int) -> Posterior:
        trials, design = self.trials, self._design(person)
        distribution = self.people[person].distribution(design.family)
        return posterior_of(self.model, trials, trials.people[person], design, distribution)

    def _thinned(self, count: int) -> Array:
        """The indices of `count` draws at even steps. They repeat if there are too few."""
        return np.arange(count) * self._draw_count // count

    def _cell_parameters(self, person: int, design: Design, draws: Array) -> Array:
        """The parameters (slots, cells, draws) of a person's cells, at these of their draws."""
        estimates = self.people[person]
        coefficients = design.outputs.coefficients(estimates.labels, estimates.values[draws])
        return design.family.clip(design.parameter_map.values(coefficients))
