"""Choosing among fits of the same trials, by WAIC, PSIS-LOO and the marginal likelihood."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from choicefit.analysis.criteria import log_marginal_likelihood, pointwise_criteria
from choicefit.analysis.reports.page import Page, written_by
from choicefit.compiled import Array
from choicefit.data.labels import key, text
from choicefit.errors import FailedChecks, InputError, listing
from choicefit.files import File
from choicefit.inference.parallel import one_core, share_out
from choicefit.inference.settings import threads
from choicefit.results import archive
from choicefit.results.estimates import INTERVAL, Estimates
from choicefit.samplers.weights import PARETO_LIMIT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A difference is clear beyond this many standard errors, or beyond Student's t if that is more.
_CLEAR = 2.0
_METHODS = (
    "WAIC (Watanabe, 2010) and PSIS-LOO (Vehtari, Gelman & Gabry, 2017) take each trial as one "
    "observation, and are on the deviance scale: lower is better. A difference's standard error is "
    "taken over trials, and over participants where there are several; the verdict then uses the "
    "latter. Any marginal likelihood comes from bridge sampling (Meng & Wong, 1996), and is summed "
    "over participants."
)


class Comparison(pd.DataFrame):
    """The data frame that `compare` returns. It has a row for each `model`, best first.

    Lower `waic` and `looic` are better. The manual's page on comparing models lists the columns.

    Examples:
        >>> from choicefit import demo
        >>> demo.comparison().model.tolist()
        ['detection', 'guessing']
    """

    _metadata = ["by_participant", "assumptions", "inputs"]  # noqa: RUF012 (pandas asks for this)
    by_participant: pd.DataFrame
    """The criteria of each model and participant."""
    assumptions: dict[str, str]
    """Each fit's `assumptions`."""
    inputs: tuple[Path, ...] = ()

    @property
    def verdict(self) -> str:
        """The outcome, in words.

        Returns:
            Which model has the best WAIC, whether clearly, and whether that can be trusted.

        Examples:
            >>> from choicefit import demo
            >>> demo.comparison().verdict.partition(":")[0]
            'detection has the best WAIC, clearly'
        """
        margin, in_words = self._margin("waic")
        ties = self["model"].iloc[1:][(self["waic_diff"] <= margin).iloc[1:]]
        clearly = f"clearly: by more than {in_words}"
        if len(ties):
            clearly = f"but {listing(ties)} {'are' if len(ties) > 1 else 'is'} within {in_words}"
        words = [f"{self['model'].iloc[0]} has the best WAIC, {clearly}."]
        if not self["ok"].all():
            words.insert(0, f"Checks FAILED for the fit of {listing(self['model'][~self['ok']])}.")
        if len(neural := self["model"][self["likelihood"] == "neural"]):
            words.append(f"The likelihood of {listing(neural)} was neural.")
        if high_k := int(self["high_k"].max()):
            words.append(f"Up to {high_k} trials have Pareto k over 0.7, so their part is rough.")
        return " ".join(words)

    def summary(self) -> pd.DataFrame:
        """The table alone.

        Returns:
            The same rows and columns as a plain data frame.

        Examples:
            >>> from choicefit import demo
            >>> demo.comparison().summary().waic_diff.tolist()[0]
            0.0
        """
        return pd.DataFrame(self)

    def plot(self) -> "Figure":
        """Plot each model's distance from the best, with the margin for a clear difference.

        Returns:
            A matplotlib figure.

        Examples:
            >>> from choicefit import demo
            >>> [label.get_text() for label in demo.comparison().plot().axes[0].get_yticklabels()]
            ['detection', 'guessing']
        """
        from choicefit.analysis.plots import diagnostics

        (waic, in_words), (looic, _) = self._margin("waic"), self._margin("looic")
        table = self.summary().assign(waic_margin=waic, looic_margin=looic)
        return diagnostics.comparison(table, in_words)

    def report(self, path: File, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page.

        Args:
            path: The file to write.
            overwrite: Replace it if it exists. A file that a fit was made from is never replaced.

        Returns:
            The file's path.

        Examples:
            >>> import tempfile
            >>> from choicefit import demo
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     demo.comparison().report(f"{folder}/comparison.html").exists()
            True
        """
        page = self._overview()
        page.figure(self.plot(), "Each model's distance from the best.")
        page.table(self.by_participant, "Every participant's scores")
        page.heading("Methods")
        page.paragraph(_METHODS, written_by())
        for name, assumptions in self.assumptions.items():
            page.listing(f"{name}: the model, its priors, and what was excluded", assumptions)
        return page.write(path, overwrite, self.inputs)

    def _overview(self) -> Page:
        page = Page(f"Comparison of {len(self)} models", self.verdict, bool(self["ok"].all()))
        return page.table(self.summary())

    def _repr_html_(self) -> str:
        return self._overview().html()

    def _margin(self, criterion: str) -> tuple[pd.Series, str]:
        """How far from the best model a clear difference lies: for each model, and in words."""
        people = len(self.by_participant) // self.by_participant["model"].nunique()
        errors, over, factor = self[f"{criterion}_diff_se"], "trials", _CLEAR
        if people > 1:
            errors, over = self[f"{criterion}_diff_se_people"], f"{people} people"
            factor = max(_CLEAR, stats.t.ppf(INTERVAL[1], people - 1))
        return factor * errors, f"{factor:.3g} standard errors over {over}"


def _data_difference(first: Estimates, second: Estimates) -> str:
    """How the data of two fits differ, if they do."""
    if first.model.family.timed != second.model.family.timed:
        return "one models response times and the other does not"
    if first.trials.window.times != second.trials.window.times:
        return "their rt_range or deadline differs"
    people = [[fit.trials.people[i] for i in fit._fitted] for fit in (first, second)]
    if [text(p.identifier) for p in people[0]] != [text(p.identifier) for p in people[1]]:
        return "they have estimates for different participants"
    # The last label is that of a trial without a response.
    labels = [np.array([*map(key, fit.trials.responses), ""]) for fit in (first, second)]
    if labels[0][first.trials.window.withheld] != labels[1][second.trials.window.withheld]:
        return "their withheld response differs"
    for a, b in zip(*people, strict=True):
        if a.rt.size != b.rt.size:
            return f"participant {a.identifier} has {a.rt.size} trials and {b.rt.size}"
        if not np.isclose(a.slowest, b.slowest):
            return f"only one of them allows for the misses of participant {a.identifier}"
        same = np.allclose(a.rt, b.rt, rtol=1e-9, equal_nan=True)
        if not same or (labels[0][a.response] != labels[1][b.response]).any():
            return f"the responses or RTs of participant {a.identifier}, or their order, differ"
    return ""


def _comparable(fits: Any) -> dict[str, Estimates]:
    """The fits by name, loaded if need be, once they are known to be posteriors of one data set."""
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError("Give two or more fits by name, such as {'equal': fit, 'unequal': other}.")
    named = {
        str(name): archive.load(fit, Estimates) if isinstance(fit, str | Path) else fit
        for name, fit in fits.items()
    }
    first = next(iter(named))
    for name, fit in named.items():
        if not isinstance(fit, Estimates):
            raise InputError(f"{name} must be a fit, or the file of one, not {type(fit).__name__}.")
        if fit._draw_count == 1:
            raise InputError(f"{name} has point estimates. Comparing needs a posterior: refit it.")
        if problem := _data_difference(named[first], fit):
            raise InputError(
                f"{first} and {name} are fits of different data, so their likelihoods cannot be "
                f"compared: {problem}."
            )
    return named


def _score(fit: Estimates, person: int) -> tuple[Array, tuple[float, float]]:
    """A person's pointwise criteria, and their log marginal likelihood with its variance."""
    exact = not fit.group and fit.people[person].method != "npe"
    marginal = log_marginal_likelihood(fit, person) if exact else (math.nan, math.nan)
    return pointwise_criteria(fit, person), marginal


def _totals(pointwise: Array, log_marginal: float, variance: float) -> dict[str, float]:
    lpd, p_waic, loo, _ = pointwise.sum(axis=1)
    return {
        "waic": -2 * (lpd - p_waic),
        "p_waic": p_waic,
        "looic": -2 * loo,
        "p_loo": lpd - loo,
        "high_k": int((pointwise[3] > PARETO_LIMIT).sum()),
        "log_marginal": log_marginal,
        "log_marginal_se": math.sqrt(variance),
    }


def compare(fits: Mapping[str, Any], *, jobs: int | None = None) -> Comparison:
    """Rank fits of the same trials by WAIC and PSIS-LOO, on the scale of the deviance.

    Args:
        fits: Two or more fits, or the files that they were saved to, by name.
        jobs: How many threads to use. By default, one for each core.

    Returns:
        A row for each model, best first. Each `_diff` is from the best model, with its standard
            error over trials and, where there are several people, over people. Only the second
            generalises to other people. Fits that are not hierarchical also get the log marginal
            likelihood, summed over people.

    Raises:
        InputError: The fits are of different data, or have only point estimates.

    Examples:
        >>> import choicefit as cf
        >>> from choicefit import demo
        >>> data = demo.detection_trials().query("participant == 1")
        >>> models = {"guessing": "mu = 0", "detection": "mu ~ stimulus"}
        >>> fits = {
        ...     name: cf.fit(cf.Model("sdt", formula), data, seed=1, quiet=True)
        ...     for name, formula in models.items()
        ... }
        >>> cf.compare(fits).model.tolist()
        ['detection', 'guessing']
    """
    named, rows, person_rows, deviances = _comparable(fits), [], [], []
    for name, fit in named.items():
        with one_core(with_torch=False):
            scored = dict(share_out(_score, [(i, (fit, i)) for i in fit._fitted], threads(jobs)))
        by_person, marginals = zip(*(scored[i] for i in fit._fitted), strict=True)
        for person, x, marginal in zip(fit._fitted_people, by_person, marginals, strict=True):
            keys = {"model": name, "participant": person.participant}
            person_rows.append(keys | _totals(x, *marginal))
        pointwise, ok = np.hstack(by_person), all(person.ok for person in fit._fitted_people)
        about = {"ok": ok, "likelihood": "neural" if fit._neural else "exact"}
        rows.append({"model": name, **_totals(pointwise, *np.sum(marginals, axis=0)), **about})
        lpd, p_waic, loo, _ = pointwise
        deviances.append(-2 * np.array([lpd - p_waic, loo]))
    table, people = pd.DataFrame(rows), pd.DataFrame(person_rows)
    for name, of_trials in zip(("waic", "looic"), np.stack(deviances, axis=1), strict=True):
        best, column = of_trials.sum(axis=1).argmin(), table.columns.get_loc(name) + 1
        gaps, of_people = (
            of_trials - of_trials[best],
            people[name].to_numpy().reshape(len(rows), -1),
        )
        sd = pd.DataFrame(of_people - of_people[best]).std(axis=1)  # NaN for one person
        table.insert(column, f"{name}_diff_se_people", sd * math.sqrt(of_people.shape[1]))
        table.insert(column, f"{name}_diff_se", gaps.std(axis=1) * math.sqrt(gaps.shape[1]))
        table.insert(column, f"{name}_diff", gaps.sum(axis=1))
    result = Comparison(table.sort_values("waic", ignore_index=True))
    result.by_participant = people
    result.assumptions = {name: fit.assumptions for name, fit in named.items()}
    result.inputs = tuple(path for fit in named.values() for path in fit.inputs)
    if not table["ok"].all():
        warnings.warn(result.verdict, FailedChecks, stacklevel=2)
    return result
