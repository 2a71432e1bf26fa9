"""The report of a fit."""

import contextlib

import pandas as pd

from choicefit.analysis.predictive import PredictiveCheck
from choicefit.analysis.reports import methods
from choicefit.analysis.reports.page import Page, written_by
from choicefit.analysis.roc import default_roc
from choicefit.errors import InputError, listing
from choicefit.results.estimates import Estimates

_CAPTIONS = {
    "rates": "Response rates and any RT quantiles: data, and 95% predictive intervals.",
    "ratings": "Response proportions and any RT quantiles: data, and 95% predictive intervals.",
    "distributions": "RT distributions, with areas in proportion to each response's frequency.",
}
# An observation this many predictive SDs out is a misfit, and the worst few are listed.
_MISFIT_Z, _MAX_MISFITS = 3.0, 15


def _main_table(fit: Estimates) -> tuple[str, pd.DataFrame]:
    """The estimates that matter most, and what they are."""
    if fit.group:
        return "The population's means and SDs, on the natural scale.", fit.group_summary()
    if len(fit._fitted) == 1:
        return "Estimates on the natural scale.", fit.summary().drop(columns="participant")
    values = fit.summary().groupby(["parameter", "condition"], sort=False)["mean"]
    table = values.agg(mean="mean", sd="std", lowest="min", highest="max", people="count")
    return "The participants' estimates, described across participants.", table.reset_index()


def overview(fit: Estimates) -> Page:
    """The verdict and the main table, for a notebook."""
    page, (words, table) = Page("", f"{fit._title}. {fit.verdict}", fit.ok), _main_table(fit)
    return page.paragraph(words).table(table, max_rows=60)


def _add_population(page: Page, fit: Estimates) -> None:
    group = fit._population
    if group.choices and group.choices.shared:
        page.paragraph(
            f"Shared by everyone, and so without an SD: {listing(group.choices.shared)}."
        )
    if group.hypotheses:
        page.paragraph(
            "Hypotheses about the population's means. The figures are for the left side less the",
            "right. The Bayes factor is for a difference in either direction, against none.",
        )
        page.table(fit.hypotheses())
    if group.correlations is not None and len(table := fit.correlations()):
        page.table(table, "The population's correlations")
    if group.undetermined:
        page.listing("What the priors decide, more than the trials", "\n".join(group.undetermined))


def _add_misfits(page: Page, fit: Estimates) -> None:
    from choicefit.analysis.plots import fits, predictions

    try:
        check = PredictiveCheck.of(fit)
    except InputError as error:
        page.paragraph(str(error))
        with contextlib.suppress(InputError):  # there is no likelihood, or no code for it here
            page.table(fit.goodness_of_fit())
        return
    table = check.table()
    misfits = table[table["z"].abs() > _MISFIT_Z].sort_values("z", key=abs, ascending=False)
    page.paragraph(
        "The checks above say whether the fit was computed correctly, not whether the model suits "
        f"the data. Of {len(table)} proportions and RT quantiles, averaged over participants, "
        f"{len(misfits) or 'none'} lie more than {_MISFIT_Z:g} SDs (z) from the model's "
        "predictions."
    )
    if len(misfits):
        page.table(misfits, max_rows=_MAX_MISFITS)
    for kind in (kind for kind in fits.predictive_kinds(fit) if kind in _CAPTIONS):
        page.figure(getattr(predictions, kind)(check), _CAPTIONS[kind])
    with contextlib.suppress(InputError):  # the data have no lures and targets
        if fit.model.family.ordinal:
            caption = "ROC and zROC: data with 95% intervals, and the model's 95% band."
            page.figure(default_roc(fit).plot(), caption)


def full_report(fit: Estimates) -> Page:
    """See `Fit.report`."""
    from choicefit.analysis.plots import fits

    page, checks = Page(fit._title, fit.verdict, fit.ok), fit.checks
    words, table = _main_table(fit)
    if not fit.ok:
        page.table(checks.loc[~checks["ok"], ["participant", "trials", "note"]], max_rows=50)
    page.heading("Estimates")
    page.paragraph(words)
    page.table(table)
    if fit.group:
        _add_population(page, fit)
    page.figure(fits.by_condition(fit), "Estimates by participant and condition.")
    if len(fit._fitted) > 1:
        page.table(fit.summary(), "Every participant's estimates")
    page.table(checks, "Every participant's checks")
    page.heading("Where the model misses the data")
    _add_misfits(page, fit)
    page.heading("What was excluded")
    page.paragraph("" if len(fit.excluded) else "No trial was excluded.", *fit.trials.notes)
    if len(fit.excluded):
        page.table(fit.excluded, "Excluded trials, by participant and reason")
    page.heading("Methods")
    ending = f"The seed was {fit.seed}. {written_by()}"
    page.paragraph(
        methods.describe_model(fit.model, fit.trials), *methods.describe_fit(fit), ending
    )
    page.listing("The model in full", fit.assumptions)
    return page
