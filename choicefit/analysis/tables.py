"""A fit's tables as text and as CSV files."""

from pathlib import Path
from typing import Any

import pandas as pd

from choicefit.errors import InputError
from choicefit.inference.result import Fit

FILES = ("summary.csv", "checks.csv", "draws.csv", "excluded.csv", "model.txt")


def as_text(table: pd.DataFrame) -> str:
    """A table for the terminal, with three decimals and whole effective sizes."""
    whole = {"ess": "{:.0f}".format, "loglik": "{:.2f}".format}
    shown = table.dropna(axis=1, how="all")
    return str(
        shown.to_string(index=False, float_format="{:.3f}".format, formatters=whole, na_rep="")
    )


def _inert(cell: Any) -> Any:
    """A quote in front of text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def reserve(folder: Path, overwrite: bool) -> None:
    """Make the folder, or refuse it, before any time is spent on fitting."""
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{folder} already has {taken[0]}. Choose another folder, or --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)


def write(fit: Fit, folder: Path) -> None:
    """Write ``FILES``. Each appears whole or not at all."""
    contents = []
    for table in (fit.summary(), fit.checks, fit.draws(), fit.excluded):
        for name in table.select_dtypes(exclude=["number", "bool"]):
            table = table.assign(**{str(name): table[name].map(_inert)})
        contents.append(
            table.rename(columns=_inert).to_csv(
                index=False, float_format="%.8g", lineterminator="\n"
            )
        )
    notes = [fit.model.describe(fit.trials.rules), *fit.trials.notes, f"Seed: {fit.seed}", ""]
    for name, content in zip(FILES, [*contents, "\n".join(notes)], strict=True):
        partial = folder / f"{name}.partial"
        partial.write_text(content, encoding="utf-8")
        partial.replace(folder / name)
