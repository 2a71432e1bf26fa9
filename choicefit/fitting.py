"""``choicefit.fit`` and the ``Fit`` that it returns."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from choicefit.analysis import arviz, pictures, replicas
from choicefit.analysis.patterns import Patterns
from choicefit.analysis.reports import of_fit
from choicefit.data.options import Options
from choicefit.data.reading import inputs_of
from choicefit.errors import FailedChecks
from choicefit.estimation import fit_trials
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.settings import Settings
from choicefit.model.model import Model, check_model
from choicefit.model.population import Population
from choicefit.model.trials import prepare
from choicefit.results import archive, derived, hypotheses
from choicefit.results.estimates import TESTED, Estimates
from choicefit.results.records import fingerprint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

File = str | os.PathLike[str]


class Fit(Estimates):
    """Every participant's estimates and checks, with the model and the data behind them."""

    def derive(self, *formulas: str) -> "Fit":
        """A fit that also has these values, such as ``"ratio = sv[item=new] / sv[item=old]"``.

        They appear in the summary and the draws, and for a hierarchical fit in the group's too.
        There, a selector may also name a group, to compare the groups' means.
        """
        return reduce(derived.derive, formulas, self)

    def hypothesis(self, statement: str) -> pd.DataFrame:
        """Test a statement about the population's means, such as ``"a[task=x] > a[task=y]"``.

        Conditions that a selector leaves open are averaged. ``a[linear(age)]`` is a slope.

        Returns:
            One row. ``mean``, ``sd``, ``lower`` and ``upper`` are for the left side less the right.
            ``probability`` is that of the statement, and ``bayes_factor`` is for a difference in
            either direction, against none.
        """
        row, trusted = hypotheses.evaluate(self, statement)
        if not trusted:
            warnings.warn(f"In {statement!r}: {row['note']}.", FailedChecks, stacklevel=2)
        return pd.DataFrame([row], columns=TESTED)

    def with_hypotheses(self, *statements: str) -> "Fit":
        """A fit that keeps these results of ``hypothesis``, for its report and its saved file."""
        if not statements:
            return self
        rows = [*self.population.hypotheses, *(hypotheses.evaluate(self, x)[0] for x in statements)]
        kept = {row["hypothesis"]: row for row in rows}
        return replace(self, group=replace(self.population, hypotheses=[*kept.values()]))

    def predict(self, draws: int | None = None) -> pd.DataFrame:
        """Everyone's trials, simulated again from each of some posterior ``draws``.

        By default there are 100, or as many as keep the table to two million rows.
        """
        return replicas.predict(self, draws)

    def misfits(self, participant: Any = None, by: Any = None) -> pd.DataFrame:
        """Observed proportions and RT quantiles, their 95% predictive intervals, and ``z``.

        They are means over everyone or one ``participant``'s, in each cell of the columns ``by``.
        """
        return Patterns.of(self, participant, by).table()

    def plot(self, kind: str | None = None, participant: Any = None, **options: Any) -> "Figure":
        """A picture of everyone, or of one ``participant``.

        Args:
            kind: Predictions over data as ``"rates"``, ``"ratings"``, ``"distributions"`` or
                ``"quantiles"``, which take ``by``. ``"roc"`` or ``"zroc"``, which take the
                arguments of ``roc``. Or ``"estimates"``, ``"people"`` or ``"pairs"``, which take
                ``parameters``.
        """
        return pictures.picture(self, kind, participant, **options)

    def report(self, path: File, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page: verdict, estimates, misses, exclusions, methods."""
        return of_fit.report(self).write(path, overwrite, self.inputs)

    def _repr_html_(self) -> str:
        return of_fit.glance(self)

    def to_arviz(self, pointwise: bool | None = None) -> Any:
        """The posterior and the data as an ``xarray.DataTree``, for ArviZ.

        Args:
            pointwise: Whether to add ``log_likelihood`` and ``posterior_predictive``. By default
                they are added unless they would take about a gigabyte or more.
        """
        return arviz.to_arviz(self, pointwise)

    def save(self, path: File, overwrite: bool = False) -> None:
        """Write one netCDF file, which ``load`` restores and ArviZ opens."""
        archive.save(self, Path(path), overwrite)


def load(path: File) -> Fit:
    """A fit that was saved, by this or any earlier version."""
    return archive.load(Path(path), Fit)


def fit(
    model: Model,
    data: Any,
    *,
    rt: Any = "rt",
    response: Any = "response",
    confidence: str | None = None,
    confidence_levels: Sequence[Any] | None = None,
    columns: Sequence[str] | None = None,
    participant: str | Sequence[str] | Literal[False] | None = None,
    stimulus: str | None = None,
    count: str | Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    quantiles: Sequence[str] | None = None,
    where: str | None = None,
    missing: Any = None,
    accuracy_coded: bool = False,
    rt_unit: str | None = None,
    rt_range: tuple[float | None, float | None] | None = None,
    deadline: float | None = None,
    method: str = "auto",
    hierarchical: bool | str | Population = False,
    network: File | None = None,
    draws: int = 2000,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: File | None = None,
    minutes: float | None = None,
    quiet: bool = False,
) -> Fit:
    """Fit ``model`` to each participant in ``data``: separately, or with a population above.

    Args:
        data: A data frame, a file, a folder, a zip archive or a glob, with a row for each trial.
        rt: The column of response times. Models of ratings alone need none.
        response: The column of responses.
        confidence: For two-stage ratings: the column of how sure each of two responses was.
        confidence_levels: Its levels from least sure to surest, if they are not rising numbers.
        columns: The names of all columns, for a file without a header. Or give ``rt`` and the
            others as numbers, counting from 1.
        participant: The column, or columns, that identify a person. ``False`` pools everyone.
        stimulus: The stimulus column. Drift or strength varies by it, unless a formula differs.
        count: A column of frequencies, or one such column for each response in order. If a row
            has several stimuli, a dict of such lists: ``{"new": [...], "old": [...]}``.
        quantiles: For a table with a row for each condition and response: its columns of RT
            quantiles, such as ``["q10", "q50", "q90"]``. For ``"chi2"`` and ``"g2"``.
        where: A row filter, such as ``"response != 'error' and block > 0"``.
        missing: Codes for no response, in the response or the RT column. Such trials are censored
            if there is a ``deadline``. Otherwise they are dropped, and the likelihood is
            renormalised at that person's slowest RT.
        accuracy_coded: The response is wrong or right, so there is no bias.
        rt_unit: ``"s"`` or ``"ms"``. Without it, the median RT decides.
        rt_range: ``(low, high)`` in seconds. Drops trials outside it and renormalises.
        deadline: The time in seconds from which on no response was recorded.
        method: ``"auto"`` (the network, corrected with the exact likelihood), ``"npe"`` (the
            network alone), ``"demcmc"`` (the reference), ``"ml"`` (maximum likelihood), or
            ``"chi2"`` or ``"g2"`` (the minimum of that statistic over quantile bins).
        hierarchical: Fit everyone together. ``"osth2017"`` or a ``Population`` changes how people
            vary. A column that is constant within each person then forms groups, or a covariate.
        network: A file from ``train``, to use instead of the shipped network.
        draws: Posterior draws for each participant.
        seed: One seed gives one result, whatever ``jobs`` is.
        jobs: How many threads to use. By default, one for each core.
        cluster: A Dask cluster, client or address, on which to fit the participants instead.
        progress: A file in which finished participants are kept, or the chains of a hierarchical
            fit. The same call goes on from there.
        minutes: A time budget. The fit returns what it has, and fails its checks if that is too
            little.
        quiet: Print neither notes on the data nor a progress bar. Failed checks still warn.
    """
    check_model(model)
    settings = Settings.checked(method, hierarchical, network, draws, seed, jobs, quiet, minutes)
    options = Options(
        rt=rt,
        response=response,
        confidence=confidence,
        confidence_levels=confidence_levels,
        columns=columns,
        participant=participant,
        stimulus=stimulus,
        count=count,
        quantiles=quantiles,
        where=where,
        missing=missing,
        accuracy_coded=accuracy_coded,
        rt_unit=rt_unit,
        rt_range=rt_range,
        deadline=deadline,
    )
    trials = prepare(model, data, options)
    if not quiet:
        print(*trials.notes, sep="\n", flush=True)
    journal = None
    if progress is not None:
        journal = Checkpoint(progress, fingerprint([(model, trials)], settings.identity), seed)
        settings = replace(settings, seed=journal.seed)
    people, group = fit_trials(model, trials, settings, journal, cluster)
    result = Fit(model, trials, people, group, settings.seed, inputs_of(data, network))
    if not result.ok:
        warnings.warn(result.verdict, FailedChecks, stacklevel=2)
    return result
