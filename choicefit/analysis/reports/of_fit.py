"""The report of a fit."""

import contextlib

import pandas as pd

from choicefit.analysis import pictures
from choicefit.analysis.patterns import MISS, Patterns
from choicefit.analysis.reports import methods
from choicefit.analysis.reports.page import Page, versions
from choicefit.errors import InputError, listing
from choicefit.results.estimates import Estimates

_CAPTIONS = {
    "rates": "Response rates and any RT quantiles: data, and 95% predictive intervals.",
    "ratings": "Response proportions and any RT quantiles: data, and 95% predictive intervals.",
    "distributions": "RT distributions, with areas in proportion to each response's frequency.",
}
_MOST_MISSES = 15


def _title(fit: Estimates) -> str:
    return f"{'Hierarchical fit' if fit.group else 'Fit'} of the {fit.model.family.title}"


def _headline(fit: Estimates) -> tuple[str, pd.DataFrame]:
    """The estimates that matter most, and what they are."""
    if fit.group:
        return "The population's means and SDs, on the natural scale.", fit.group_summary()
    if len(fit.fitted) == 1:
        return "Estimates on the natural scale.", fit.summary().drop(columns="participant")
    values = fit.summary().groupby(["parameter", "condition"], sort=False)["mean"]
    table = values.agg(mean="mean", sd="std", lowest="min", highest="max", people="count")
    return "The participants' estimates, described across participants.", table.reset_index()


def glance(fit: Estimates) -> str:
    """For a notebook."""
    page, (words, table) = Page("", f"{_title(fit)}. {fit.verdict}", fit.ok), _headline(fit)
    page.paragraph(words)
    return page.table(table, most=60).html()


def _population(page: Page, fit: Estimates) -> None:
    group = fit.population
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


def _misses(page: Page, fit: Estimates) -> None:
    from choicefit.analysis.plots import predictions

    try:
        patterns = Patterns.of(fit)
    except InputError as error:
        page.paragraph(str(error))
        if fit.model.family.likelihood:
            page.table(fit.goodness_of_fit())
        return
    table = patterns.table()
    misses = table[table["z"].abs() > MISS].sort_values("z", key=abs, ascending=False)
    page.paragraph(
        "The checks above say whether the fit was computed correctly, not whether the model suits "
        f"the data. Of {len(table)} proportions and RT quantiles, averaged over participants, "
        f"{len(misses) or 'none'} lie more than {MISS:g} SDs (z) from the model's predictions."
    )
    if len(misses):
        page.table(misses, most=_MOST_MISSES)
    for kind in (kind for kind in pictures.predictions_of(fit) if kind in _CAPTIONS):
        page.picture(getattr(predictions, kind)(patterns), _CAPTIONS[kind])
    with contextlib.suppress(InputError):  # the data have no lures and targets
        if fit.model.family.ordinal:
            caption = "ROC and zROC: data with 95% intervals, and the model's 95% band."
            page.picture(pictures.likely_roc(fit).plot(), caption)


def report(fit: Estimates) -> Page:
    page, (words, table), checks = (
        Page(_title(fit), fit.verdict, fit.ok),
        _headline(fit),
        fit.checks,
    )
    if not fit.ok:
        page.table(checks.loc[~checks["ok"], ["participant", "trials", "note"]], most=50)
    page.heading("Estimates")
    page.paragraph(words)
    page.table(table)
    if fit.group:
        _population(page, fit)
    page.picture(
        pictures.picture(fit, "estimates", None), "Estimates by participant and condition."
    )
    if len(fit.fitted) > 1:
        page.table(fit.summary(), "Every participant's estimates")
    page.table(checks, "Every participant's checks")
    page.heading("Where the model misses the data")
    _misses(page, fit)
    page.heading("What was excluded")
    page.paragraph("" if len(fit.excluded) else "No trial was excluded.", *fit.trials.notes)
    if len(fit.excluded):
        page.table(fit.excluded, "Excluded trials, by participant and reason")
    page.heading("Methods")
    ending = f"The seed was {fit.seed}. This report was written by {versions()}."
    page.paragraph(methods.of_model(fit.model, fit.trials), *methods.of_fit(fit), ending)
    page.listing("The model in full", fit.assumptions)
    return page
