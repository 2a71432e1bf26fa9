"""Tables as text and as CSV files."""

from pathlib import Path
from typing import Any

import pandas as pd

from choicefit.errors import InputError
from choicefit.inference.result import Fit

FIT_FILES = ("summary.csv", "checks.csv", "draws.csv", "excluded.csv", "model.txt", "goodness.csv")


def as_text(table: pd.DataFrame) -> str:
    """A table for the terminal, with three decimals and whole effective sizes."""
    whole = {"ess": "{:.0f}".format, "ess_per_second": "{:.0f}".format, "loglik": "{:.2f}".format}
    shown = table.dropna(axis=1, how="all")
    return str(
        shown.to_string(index=False, float_format="{:.3f}".format, formatters=whole, na_rep="")
    )


def _inert(cell: Any) -> Any:
    """A quote in front of text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def reserve(folder: Path, files: tuple[str, ...], overwrite: bool) -> None:
    """Make the folder, or refuse it, before any time is spent on fitting."""
    taken = [name for name in files if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{folder} already has {taken[0]}. Choose another folder, or --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)


def write(path: Path, content: pd.DataFrame | str) -> None:
    """Write text, or a table as CSV, so that the file appears whole or not at all."""
    partial = path.with_name(f"{path.name}.partial")
    if isinstance(content, str):
        partial.write_text(content, encoding="utf-8")
    else:
        labels = content.select_dtypes(exclude=["number", "bool"])
        table = content.assign(**{str(name): labels[name].map(_inert) for name in labels})
        table.rename(columns=_inert).to_csv(partial, index=False, float_format="%.8g")
    partial.replace(path)


def write_fit(fit: Fit, folder: Path) -> None:
    notes = [fit.model.describe(fit.trials.rules), *fit.trials.notes, f"Seed: {fit.seed}", ""]
    contents = fit.summary(), fit.checks, fit.draws(), fit.excluded, "\n".join(notes)
    for name, content in zip(FIT_FILES[:-1], contents, strict=True):
        write(folder / name, content)
    write(folder / FIT_FILES[-1], fit.goodness_of_fit())  # last, since it takes more computing
