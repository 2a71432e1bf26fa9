"""What a fit returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from choicefit.errors import listing
from choicefit.inference.goodness import STATISTICS
from choicefit.inference.person import PersonFit, posterior_of
from choicefit.model.model import Model
from choicefit.model.trials import Trials

_CHECKS = ["participant", "trials", "method", "ok", "efficiency", "loglik", "note"]


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Every participant's estimates and checks."""

    model: Model
    trials: Trials
    people: list[PersonFit]
    seed: int
    """Repeats this fit, also when none was given."""

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each participant, with whether the fit can be trusted (``ok``) and why."""
        return pd.DataFrame({name: [getattr(p, name) for p in self.people] for name in _CHECKS})

    @property
    def excluded(self) -> pd.DataFrame:
        """How many trials of each participant were left out, for each reason."""
        return self.trials.excluded

    def summary(self) -> pd.DataFrame:
        """Each value's posterior mean, SD and central 95% interval, on the natural scale.

        Under ``"ml"``, ``"chi2"`` and ``"g2"``, ``mean`` is the estimate and the rest is NaN.
        """
        rows = []
        for person in self._fitted:
            x, spread = person.values, np.full((3, len(person.labels)), np.nan)
            if len(x) > 1:
                spread = np.vstack([x.std(axis=0, ddof=1), np.quantile(x, [0.025, 0.975], axis=0)])
            for label, *figures in zip(person.labels, x.mean(axis=0), *spread, strict=True):
                rows.append((person.participant, *label, *figures, person.ess))
        names = ["participant", "parameter", "condition", "mean", "sd", "lower", "upper", "ess"]
        return pd.DataFrame(rows, columns=names)

    def draws(self) -> pd.DataFrame:
        """A row for each participant and draw. A value that a participant lacks is NaN."""
        tables = []
        for person in self._fitted:
            keys = {"participant": person.participant, "draw": np.arange(len(person.values))}
            values = pd.DataFrame(person.values, columns=[str(label) for label in person.labels])
            tables.append(pd.concat([pd.DataFrame(keys), values], axis=1))
        return pd.concat(tables, ignore_index=True)

    def goodness_of_fit(self) -> pd.DataFrame:
        """Each participant's ``g2``, Pearson's ``chi2`` and their ``df``.

        RTs are counted in bins between quantiles. The statistics are taken at the estimate, or for
        a posterior at the likeliest of 100 draws.
        """
        rows = []
        for person, fitted in zip(self.trials.people, self.people, strict=True):
            if fitted.error is None:
                own = posterior_of(self.model, self.trials, person)
                values = own.family.clip(own.design.values(fitted.best[None]))
                sums = [np.sum(own.bins.residuals(x, own.family, values) ** 2) for x in STATISTICS]
                rows.append((fitted.participant, *sums, own.bins.freedom(own.dimension)))
        return pd.DataFrame(rows, columns=["participant", *STATISTICS, "df"])

    @property
    def _fitted(self) -> list[PersonFit]:
        return [person for person in self.people if person.error is None]

    @property
    def verdict(self) -> str:
        """One sentence on whether the fit can be trusted."""
        failed = [person.participant for person in self.people if not person.ok]
        total = f"{len(self.people)} participant{'s' * (len(self.people) > 1)}"
        if not failed:
            return f"All checks passed for {total}."
        return f"Checks FAILED for {len(failed)} of {total}: {listing(failed)}. See the checks."

    def __repr__(self) -> str:
        return f"<Fit of the {self.model.family.title}. {self.verdict}>"
