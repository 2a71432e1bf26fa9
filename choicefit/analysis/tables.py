"""Tables as text and as CSV files."""

from pathlib import Path
from typing import Any

import pandas as pd

from choicefit.errors import InputError
from choicefit.inference.result import Fit

FIT_FILES = ("summary.csv", "checks.csv", "draws.csv", "excluded.csv", "model.txt")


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


def as_csv(table: pd.DataFrame) -> str:
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table = table.assign(**{str(name): table[name].map(_inert)})
    table = table.rename(columns=_inert)
    return str(table.to_csv(index=False, float_format="%.8g", lineterminator="\n"))


def reserve(folder: Path, files: tuple[str, ...], overwrite: bool) -> None:
    """Make the folder, or refuse it, before any time is spent on fitting."""
    taken = [name for name in files if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{folder} already has {taken[0]}. Choose another folder, or --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)


def write(path: Path, content: str) -> None:
    """Write a file so that it appears whole or not at all."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(content, encoding="utf-8")
    partial.replace(path)


def write_fit(fit: Fit, folder: Path) -> None:
    tables = map(as_csv, (fit.summary(), fit.checks, fit.draws(), fit.excluded))
    notes = [fit.model.describe(fit.trials.rules), *fit.trials.notes, f"Seed: {fit.seed}", ""]
    for name, content in zip(FIT_FILES, [*tables, "\n".join(notes)], strict=True):
        write(folder / name, content)
