"""Choosing among fits of the same trials."""

import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from choicefit.analysis import evidence, predictive
from choicefit.analysis.reports import of_studies
from choicefit.compiled import Array
from choicefit.data.labels import key, text
from choicefit.errors import FailedChecks, InputError, listing
from choicefit.inference.parallel import one_core, share_out
from choicefit.inference.settings import threads
from choicefit.results import archive
from choicefit.results.estimates import Estimates
from choicefit.samplers.weights import PARETO_LIMIT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Beyond this many standard errors, a difference counts as clear. A few people need more of them.
_CLEAR, _LEVEL = 2.0, 0.975


class Comparison(pd.DataFrame):
    """A row for each model, best first. Lower ``waic`` and ``looic`` are better."""

    _metadata = ["by_participant", "assumptions", "inputs"]  # noqa: RUF012 (pandas asks for this)
    by_participant: pd.DataFrame
    assumptions: dict[str, str]
    inputs: tuple[Path, ...] = ()

    def summary(self) -> pd.DataFrame:
        return pd.DataFrame(self)

    def plot(self) -> "Figure":
        """Each model's distance from the best."""
        from choicefit.analysis.plots import studies

        return studies.comparison(self)

    def report(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write one self-contained HTML page."""
        return of_studies.of_comparison(self).write(path, overwrite, self.inputs)

    def _repr_html_(self) -> str:
        return of_studies.start_of_comparison(self).html()

    @property
    def _people(self) -> int:
        return len(self.by_participant) // self.by_participant["model"].nunique()

    @property
    def _clear(self) -> float:
        return max(_CLEAR, stats.t.ppf(_LEVEL, self._people - 1)) if self._people > 1 else _CLEAR

    def margins(self, name: str) -> pd.Series:
        """How far from the best model's ``"waic"`` or ``"looic"`` a clear difference lies."""
        return self._clear * self[f"{name}_diff_se{'_people' * (self._people > 1)}"]

    @property
    def criterion(self) -> str:
        """Those margins, in words."""
        over = f"{self._people} people" if self._people > 1 else "trials"
        return f"{self._clear:.3g} standard errors over {over}"

    @property
    def verdict(self) -> str:
        """Which model wins, and whether that can be trusted."""
        best, rest = self.iloc[0], self.iloc[1:]
        ties = rest["model"][rest["waic_diff"] <= self.margins("waic").iloc[1:]]
        clear = f"clearly: by more than {self.criterion}"
        clear = (
            f"but {listing(ties)} {'are' if len(ties) > 1 else 'is'} within {self.criterion}"
            if len(ties)
            else clear
        )
        words = [f"{best['model']} has the best WAIC, {clear}."]
        if not self["ok"].all():
            words.insert(0, f"Checks FAILED for the fit of {listing(self['model'][~self['ok']])}.")
        if doubtful := int(self["high_k"].max()):
            words.append(f"Up to {doubtful} trials have Pareto k over 0.7, so their part is rough.")
        return " ".join(words)


def _difference(first: Estimates, second: Estimates) -> str:
    """How the data of two fits differ, if they do."""
    if first.model.family.timed != second.model.family.timed:
        return "one models response times and the other does not"
    if first.trials.window != second.trials.window:
        return "their rt_range or deadline differs"
    people = [[fit.trials.people[i] for i in fit.fitted] for fit in (first, second)]
    if [text(p.identifier) for p in people[0]] != [text(p.identifier) for p in people[1]]:
        return "they have estimates for different participants"
    # The last label is that of a trial without a response.
    labels = [np.array([*map(key, fit.trials.responses), ""]) for fit in (first, second)]
    for a, b in zip(*people, strict=True):
        if a.rt.size != b.rt.size:
            return f"participant {a.identifier} has {a.rt.size} trials and {b.rt.size}"
        if not np.isclose(a.slowest, b.slowest):
            return f"only one of them allows for the misses of participant {a.identifier}"
        same = np.allclose(a.rt, b.rt, rtol=1e-9, equal_nan=True)
        if not same or (labels[0][a.response] != labels[1][b.response]).any():
            return f"the responses or RTs of participant {a.identifier}, or their order, differ"
    return ""


def _checked(fits: Any) -> dict[str, Estimates]:
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError("Give two or more fits by name, such as {'equal': fit, 'unequal': other}.")
    named = {
        str(name): archive.load(Path(fit), Estimates) if isinstance(fit, str | Path) else fit
        for name, fit in fits.items()
    }
    leader = next(iter(named))
    for name, fit in named.items():
        if not isinstance(fit, Estimates):
            raise InputError(f"{name} must be a fit, or the file of one, not {type(fit).__name__}.")
        if len(fit.people[fit.fitted[0]].values) == 1:
            raise InputError(f"{name} has point estimates. Comparing needs a posterior: refit it.")
        if problem := _difference(named[leader], fit):
            raise InputError(
                f"{leader} and {name} are fits of different data, so their likelihoods cannot be "
                f"compared: {problem}."
            )
    return named


def _score(fit: Estimates, person: int) -> tuple[Array, tuple[float, float]]:
    exact = not fit.group and fit.people[person].method != "npe"
    marginal = evidence.of_person(fit, person) if exact else (math.nan, math.nan)
    return predictive.of_trials(fit, person), marginal


def _totals(scores: Array, marginal: Array) -> dict[str, float]:
    lpd, p_waic, loo, _ = scores.sum(axis=1)
    return {
        "waic": -2 * (lpd - p_waic),
        "p_waic": p_waic,
        "looic": -2 * loo,
        "p_loo": lpd - loo,
        "high_k": int((scores[3] > PARETO_LIMIT).sum()),
        "log_marginal": marginal[0],
        "log_marginal_se": math.sqrt(marginal[1]),
    }


def compare(fits: Mapping[str, Any], *, jobs: int | None = None) -> Comparison:
    """WAIC and PSIS-LOO of fits of the same trials, on the scale of the deviance.

    Each ``_diff`` is from the best model, with its standard error over trials and, where there are
    several, over people. Only the second speaks for other people. Fits of people on
    their own also get the log marginal likelihood, summed over people.

    Args:
        fits: Fits, or the files that they were saved to, by name.
        jobs: How many threads to use. By default, one for each core.
    """
    named, rows, own_rows, deviances = _checked(fits), [], [], []
    for name, fit in named.items():
        with one_core(with_torch=False):
            scored = dict(share_out(_score, [(i, (fit, i)) for i in fit.fitted], threads(jobs)))
        people = [scored[i] for i in fit.fitted]
        for i, (scores, marginal) in zip(fit.fitted, people, strict=True):
            own = {"model": name, "participant": fit.people[i].participant}
            own_rows.append(own | _totals(scores, np.array(marginal)))
        scores, summed = np.hstack([p[0] for p in people]), np.sum([p[1] for p in people], axis=0)
        trusted = all(fit.people[i].ok for i in fit.fitted)
        rows.append({"model": name, **_totals(scores, summed), "ok": trusted})
        deviances.append(-2 * np.array([scores[0] - scores[1], scores[2]]))
    table, own_table = pd.DataFrame(rows), pd.DataFrame(own_rows)
    for name, each in zip(("waic", "looic"), np.stack(deviances, axis=1), strict=True):
        best, place = each.sum(axis=1).argmin(), table.columns.get_loc(name) + 1
        gaps, own = each - each[best], own_table[name].to_numpy().reshape(len(named), -1)
        spread = pd.DataFrame(own - own[best]).std(axis=1)  # NaN for one person
        table.insert(place, f"{name}_diff_se_people", spread * math.sqrt(own.shape[1]))
        table.insert(place, f"{name}_diff_se", gaps.std(axis=1) * math.sqrt(gaps.shape[1]))
        table.insert(place, f"{name}_diff", gaps.sum(axis=1))
    result = Comparison(table.sort_values("waic", ignore_index=True))
    result.by_participant = own_table
    result.assumptions = {name: fit.assumptions for name, fit in named.items()}
    result.inputs = tuple(path for fit in named.values() for path in fit.inputs)
    if not table["ok"].all():
        warnings.warn(result.verdict, FailedChecks, stacklevel=2)
    return result
