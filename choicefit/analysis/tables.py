"""Tables as text and as CSV files."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from choicefit import files


def number(value: float) -> str:
    """Three decimals, or three significant digits where those would show fewer than two.

    >>> number(0.25), number(0.00512), number(-5e-9), number(0)
    ('0.250', '0.00512', '-5.00e-09', '0.000')
    """
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def as_text(table: pd.DataFrame) -> str:
    """A table for the terminal, with whole effective sizes."""
    whole = {"ess": "{:.0f}".format, "ess_per_second": "{:.0f}".format, "loglik": "{:.2f}".format}
    whole["bayes_factor"] = "{:.3g}".format
    shown = table.dropna(axis=1, how="all")
    return str(shown.to_string(index=False, float_format=number, formatters=whole, na_rep=""))


def _inert(cell: Any) -> Any:
    """A quote in front of text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and re.match(r"(?!-[\d.]+$)(\s*[=+@-]|[\t\r])", cell)
    return f"'{cell}" if risky else cell


def as_csv(table: pd.DataFrame) -> str:
    labels = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{str(name): labels[name].astype(object).map(_inert) for name in labels})
    table = table.rename(columns=_inert)
    return str(table.to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def write(path: Path, content: pd.DataFrame | str) -> None:
    """Write text, or a table as CSV."""
    files.write(path, (content if isinstance(content, str) else as_csv(content)).encode("utf-8"))
