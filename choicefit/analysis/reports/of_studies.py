"""The reports of a recovery study and of a comparison."""

from typing import TYPE_CHECKING

from choicefit.analysis.findings import GOOD, POOR, Findings
from choicefit.analysis.reports import methods
from choicefit.analysis.reports.page import Page, versions

if TYPE_CHECKING:
    from choicefit.analysis.comparison import Comparison


def start_of_recovery(study: Findings) -> Page:
    title = f"Recovery of the {study.model.family.title}"
    return Page(title, study.verdict, not study.miscalibrated and bool(study.checks["ok"].all()))


def of_recovery(study: Findings) -> Page:
    from choicefit.analysis.plots import studies

    page, table = start_of_recovery(study), study.summary()
    page.heading("Estimates against the truth")
    page.table(table)
    if study.estimates["truth"].notna().any():
        page.picture(studies.recovery(study), "Each simulated person's estimate and true value.")
    if study.generator is not study.model:
        page.paragraph("How each generating value correlates with each estimate:")
        page.table(study.cross().rename_axis("generating value").reset_index())
    if table["trials"].nunique() > 1:
        page.heading("How many trials are needed")
        page.paragraph(
            f"Trials in each cell for a correlation of {GOOD}; blank if none tried reached it."
        )
        page.table(study.trials_needed())
        page.picture(studies.trials(study), "Recovery by the number of trials.")
    if table["calibration"].notna().any():
        page.heading("Calibration")
        page.picture(
            studies.calibration(study), "A calibrated posterior mostly keeps inside the band."
        )
    if len(pairs := study.trade_offs()):
        page.heading("Trade-offs")
        page.table(pairs)
    if len(failed := study.checks[~study.checks["ok"]]):
        page.heading("Fits that failed their checks")
        page.paragraph("Those that gave estimates are included above.")
        page.table(failed, most=30)
    page.heading("Methods")
    source = "the priors" if study.from_prior else "a table, a fit or another model's priors"
    page.paragraph(
        methods.of_model(study.model, study.design),
        f"{len(study.truths)} people were simulated with true values from {source}, and fitted.",
        methods.METHODS[study.method],
        f"A value counts as not recovered if its correlation is under {POOR}, and as rough under",
        f"{GOOD}. Calibration follows Talts, Betancourt, Simpson, Vehtari and Gelman (2018).",
        f"The seed was {study.seed}. This report was written by {versions()}.",
    )
    page.listing("The fitted model in full", study.model.describe(study.design.rules))
    if study.generator is not study.model:
        page.listing("The generating model", repr(study.generator))
    return page


def start_of_comparison(table: "Comparison") -> Page:
    page = Page(f"Comparison of {len(table)} models", table.verdict, bool(table["ok"].all()))
    return page.table(table.summary())


def of_comparison(table: "Comparison") -> Page:
    page = start_of_comparison(table)
    page.picture(table.plot(), "Each model's distance from the best.")
    page.table(table.by_participant, "Every participant's scores")
    page.heading("Methods")
    page.paragraph(
        "WAIC (Watanabe, 2010) and PSIS-LOO (Vehtari, Gelman & Gabry, 2017) take each trial as one",
        "observation, and are on the deviance scale: lower is better. A difference's standard",
        "error is taken over trials, and over participants where there are several; the verdict",
        "then uses the latter. Any marginal likelihood comes from bridge sampling (Meng &",
        f"Wong, 1996), and is summed over participants. This report was written by {versions()}.",
    )
    for name, assumptions in table.assumptions.items():
        page.listing(f"{name}: the model, its priors, and what was excluded", assumptions)
    return page
