"""`choicefit.fit`, `choicefit.load`, and the `Fit` that they return."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from choicefit.analysis import arviz, distributional, predictive
from choicefit.analysis.reports import fits as reports
from choicefit.data.options import Options
from choicefit.data.reading import inputs_of
from choicefit.errors import FailedChecks
from choicefit.estimation import fit_trials
from choicefit.files import File
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.settings import Settings
from choicefit.model.model import Model, check_model
from choicefit.model.population import Population
from choicefit.model.trials import prepare
from choicefit.results import archive, derived, hypotheses
from choicefit.results.estimates import HYPOTHESIS_COLUMNS, Estimates
from choicefit.results.records import fingerprint

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree


class Fit(Estimates):
    """Every participant's estimates and checks, with the model and the data behind them.

    `fit` and `load` return one. No method changes it.

    Examples:
        >>> from choicefit import demo
        >>> fit = demo.fit()
        >>> fit.ok, fit.summary().participant.nunique()
        (True, 8)
    """

    def derive(self, *formulas: str) -> "Fit":
        """Compute more values from the draws, such as a contrast or a ratio.

        Args:
            *formulas: Definitions such as `"ratio = sv[item=new] / sv[item=old]"`. In a
                hierarchical fit, a selector may also name a group, to compare the groups' means.

        Returns:
            A fit that also has these values in its summary and draws, and in the population's.

        Examples:
            >>> from choicefit import demo
            >>> "bias" in demo.fit().derive("bias = c - mu[stimulus=old] / 2").draws()
            True
        """
        return reduce(derived.derive, formulas, self)

    def hypothesis(self, statement: str) -> pd.DataFrame:
        """Test a statement about the population's means, in a hierarchical fit.

        Args:
            statement: A comparison such as `"a[task=x] > a[task=y]"`. Conditions that a selector
                leaves open are averaged. `a[linear(age)]` is a slope.

        Returns:
            One row. `mean`, `sd`, `lower` and `upper` are for the left side less the right.
                `probability` is that of the statement, and `bayes_factor` is for a difference in
                either direction, against none.

        Examples:
            >>> from choicefit import demo
            >>> test = demo.hierarchical_fit().hypothesis("mu[stimulus=old] > 0.5")
            >>> test.probability.item() > 0.99
            True
        """
        row, trusted = hypotheses.evaluate(self, statement)
        if not trusted:
            warnings.warn(f"In {statement!r}: {row['note']}.", FailedChecks, stacklevel=2)
        return pd.DataFrame([row], columns=HYPOTHESIS_COLUMNS)

    def with_hypotheses(self, *statements: str) -> "Fit":
        """Test statements as `hypothesis` does, and keep the results.

        Args:
            *statements: Comparisons of the population's means.

        Returns:
            A fit that has the results in `hypotheses()`, in its report and in its saved file.

        Examples:
            >>> from choicefit import demo
            >>> len(demo.hierarchical_fit().with_hypotheses("c > 0", "c < 2").hypotheses())
            2
        """
        if not statements:
            return self
        group = self._population
        rows = [*group.hypotheses, *(hypotheses.evaluate(self, x)[0] for x in statements)]
        latest = {row["hypothesis"]: row for row in rows}
        return replace(self, group=replace(group, hypotheses=[*latest.values()]))

    def predict(self, draws: int | None = None) -> pd.DataFrame:
        """Simulate everyone's trials again from the posterior.

        Args:
            draws: How many posterior draws to simulate from. By default there are 100, or as many
                as keep the table to two million rows.

        Returns:
            A row for each `participant`, `draw` and trial, with the factors, `response` and `rt`.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().predict(draws=2).columns.tolist()
            ['participant', 'draw', 'stimulus', 'response']
        """
        return predictive.predict(self, draws)

    def misfits(self, participant: Any = None, by: Any = None) -> pd.DataFrame:
        """Set observed proportions and RT quantiles beside their posterior predictions.

        Args:
            participant: One participant. By default, each statistic is averaged over everyone.
            by: The columns that form the cells. By default, those in the formulas.

        Returns:
            A row for each `condition`, `response` and `statistic`, with its `observed` and
                `predicted` value, the 95% predictive interval from `lower` to `upper`, and the
                distance `z` in predictive SDs.

        Examples:
            >>> from choicefit import demo
            >>> demo.fit().misfits().query("abs(z) > 3").empty
            True
        """
        return predictive.PredictiveCheck.of(self, participant, by).table()

    def delta_function(
        self,
        contrast: str | None = None,
        levels: Sequence[Any] | None = None,
        participant: Any = None,
        by: Any = None,
    ) -> pd.DataFrame:
        """The difference between two conditions at each decile of correct RTs, and its prediction.

        Args:
            contrast: The column of those conditions, if the formulas have several.
            levels: The two levels. The first is subtracted from the second. By default, they are
                the fastest and the slowest.
            participant: One participant. By default, each difference is averaged over everyone.
            by: The columns that get separate functions. By default, the others in the formulas.

        Returns:
            A row for each `condition` and `quantile`, with the columns of `misfits` for the
                difference in seconds. `observed_rt` and `predicted_rt` are the mean of the two
                quantiles.

        Examples:
            >>> from choicefit import demo
            >>> demo.conflict_fit().delta_function().contrast[0]
            'flankers: incongruent minus congruent'
        """
        return distributional.delta_function(self, contrast, levels, participant, by)

    def conditional_accuracy(
        self, bins: int = 5, participant: Any = None, by: Any = None
    ) -> pd.DataFrame:
        """The proportion correct among ever slower responses, and its prediction.

        Args:
            bins: Into how many equal groups each person's responses in a cell are split by RT.
            participant: One participant. By default, each proportion is averaged over everyone.
            by: The columns that form the cells. By default, those in the formulas but the stimulus.

        Returns:
            A row for each `condition` and `bin`, with the columns of `misfits` for the proportion.
                `observed_rt` and `predicted_rt` are the bin's mean RT.

        Examples:
            >>> from choicefit import demo
            >>> len(demo.conflict_fit().conditional_accuracy())
            10
        """
        return distributional.conditional_accuracy(self, bins, participant, by)

    def plot(self, kind: str | None = None, participant: Any = None, **options: Any) -> "Figure":
        """Plot predictions over data, ROCs, or estimates.

        Args:
            kind: For predictions over data: `"rates"`, `"ratings"`, `"distributions"`,
                `"quantiles"`, `"delta"` or `"caf"`. For ROCs: `"roc"` or `"zroc"`. For
                estimates: `"estimates"`, `"people"` or `"pairs"`. By default, whichever of the
                first two suits the data.
            participant: One participant. By default, everyone.
            **options: Predictions take `by`, as `misfits` does. `"delta"` and `"caf"` take the
                arguments of `delta_function` and `conditional_accuracy`, and ROCs those of `roc`.
                Estimates take `parameters`, the names of the values to show.

        Returns:
            A matplotlib figure.

        Examples:
            >>> from choicefit import demo
            >>> len(demo.fit().plot("people", parameters=["mu", "c"]).axes)
            2
        """
        from choicefit.analysis.plots import fits  # matplotlib takes half a second to import

        return fits.plot(self, kind, participant, **options)

    def report(self, path: File, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page: verdict, estimates, misfits, exclusions and methods.

        Args:
            path: The file to write.
            overwrite: Replace it if it exists. A file that the fit was made from is never replaced.

        Returns:
            The file's path.

        Examples:
            >>> import tempfile
            >>> from choicefit import demo
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     demo.fit().report(f"{folder}/fit.html").exists()
            True
        """
        return reports.full_report(self).write(path, overwrite, self.inputs)

    def _repr_html_(self) -> str:
        return reports.overview(self).html()

    def to_arviz(self, pointwise: bool | None = None) -> "DataTree":
        """Convert the posterior and the data for ArviZ.

        Args:
            pointwise: Whether to add `log_likelihood` and `posterior_predictive`. By default they
                are added unless they would take about a gigabyte or more.

        Returns:
            An `xarray.DataTree` with ArviZ's groups.

        Examples:
            >>> from choicefit import demo
            >>> list(demo.fit().to_arviz().children)
            ['posterior', 'observed_data', 'log_likelihood', 'posterior_predictive']
        """
        return arviz.to_arviz(self, pointwise)

    def save(self, path: File, overwrite: bool = False) -> None:
        """Write one netCDF file, which `load` restores and ArviZ opens.

        Args:
            path: The file to write.
            overwrite: Replace it if it exists. A file of the fit's data is never replaced.

        Examples:
            >>> import tempfile
            >>> from choicefit import demo
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     demo.fit().save(f"{folder}/fit.nc")
        """
        archive.save(self, Path(path), overwrite)


def load(path: File) -> Fit:
    """Open a fit that was saved by this or any earlier version. No code in the file is run.

    Args:
        path: A file from `Fit.save`.

    Returns:
        The fit, with its model and data.

    Raises:
        InputError: The file is missing, damaged, or from a later version.

    Examples:
        >>> import tempfile
        >>> import choicefit as cf
        >>> from choicefit import demo
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     demo.fit().save(f"{folder}/fit.nc")
        ...     fit = cf.load(f"{folder}/fit.nc")
        >>> fit.draws().equals(demo.fit().draws())
        True
    """
    return archive.load(path, Fit)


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
    withheld: Any = None,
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
    """Fit a model to each participant in the data: separately, or with a population above them.

    Args:
        model: The family, formulas and priors.
        data: A data frame, a file, a folder, a zip archive or a glob, with a row for each trial.
        rt: The column of response times. Models of ratings alone need none.
        response: The column of responses.
        confidence: For two-stage ratings: the column of how sure each of two responses was.
        confidence_levels: Its levels from least sure to surest, if they are not rising numbers.
        columns: The names of all columns, for a file without a header. Or give `rt` and the
            others as numbers, counting from 1.
        participant: The column, or columns, that identify a person. `False` pools everyone.
        stimulus: The stimulus column. Drift or strength varies by it, unless a formula differs.
        count: A column of frequencies, or one such column for each response in order. If a row
            has several stimuli, a dict of such lists: `{"new": [...], "old": [...]}`.
        quantiles: For a table with a row for each condition and response: its columns of RT
            quantiles, such as `["q10", "q50", "q90"]`. For `"chi2"` and `"g2"`.
        where: A row filter, such as `"response != 'error' and block > 0"`.
        missing: Codes for no response, in the response or the RT column. Such trials are censored
            if there is a `deadline`. Otherwise they are dropped, and the likelihood is
            renormalised at that person's slowest RT.
        accuracy_coded: The response is wrong or right, so there is no bias.
        rt_unit: `"s"` or `"ms"`. Without it, the median RT decides.
        rt_range: `(low, high)` in seconds. Drops trials outside it and renormalises.
        deadline: The time in seconds from which on no response was recorded.
        withheld: For a go/no-go task: the response that is given by not responding. It needs a
            `deadline`. Rows with this label, and misses, are such trials.
        method: `"auto"` (the network, corrected with the exact likelihood), `"npe"` (the
            network alone), `"demcmc"` (the reference), `"ml"` (maximum likelihood), or
            `"chi2"` or `"g2"` (the minimum of that statistic over quantile bins). In a family
            without a likelihood, a network that the simulator has corrected takes its place.
        hierarchical: Fit everyone together. `"osth2017"` or a `Population` changes how people
            vary. A column that is constant within each person then forms groups, or a covariate.
        network: A file from `train`, to use instead of the shipped network. The network of a design
            fits everyone at once.
        draws: Posterior draws for each participant.
        seed: One seed gives one result, whatever `jobs` is.
        jobs: How many threads to use. By default, one for each core.
        cluster: A Dask cluster, client or address, on which to fit the participants instead.
        progress: A file in which finished participants are kept, or the chains of a hierarchical
            fit. The same call goes on from there.
        minutes: A time budget. The fit returns what it has, and fails its checks if that is too
            little.
        quiet: Print neither notes on the data nor a progress bar. Failed checks still warn.

    Returns:
        Everyone's estimates and checks. If a check fails, the fit also warns.

    Raises:
        InputError: The data, the model or an argument cannot be used.

    Examples:
        >>> import choicefit as cf
        >>> model = cf.Model("sdt", "mu ~ stimulus", responses=["new", "old"])
        >>> design = {"stimulus": ["new", "old"]}
        >>> data = cf.simulate(model, {"mu": 2, "c": 1}, design, trials=500, seed=1)
        >>> fit = cf.fit(model, data, seed=1, quiet=True)
        >>> fit.verdict
        'All checks passed for 1 participant.'
        >>> fit.summary().set_index("parameter")["mean"].round().to_dict()
        {'mu': 2.0, 'c': 1.0}
    """
    check_model(model)
    settings = Settings.checked(method, hierarchical, network, draws, seed, jobs, quiet, minutes)
    trials = prepare(model, data, Options.of(locals()))
    if not quiet:
        print(*trials.notes, sep="\n", flush=True)
    checkpoint = None
    if progress is not None:
        checkpoint = Checkpoint(progress, fingerprint([(model, trials)], settings.identity), seed)
        settings = replace(settings, seed=checkpoint.seed)
    people, group = fit_trials(model, trials, settings, checkpoint, cluster)
    result = Fit(model, trials, people, group, settings.seed, inputs_of(data, network))
    if not result.ok:
        warnings.warn(result.verdict, FailedChecks, stacklevel=2)
    return result
