"""Tables as text for the terminal, as cells of a page, and as CSV files."""

import re
from typing import Any

import pandas as pd

from choicefit.data.labels import text

_FORMATS = dict.fromkeys(("ess", "ess_per_second", "trials"), "{:.0f}".format)
_FORMATS |= {"loglik": "{:.2f}".format, "bayes_factor": "{:.3g}".format}


def number(value: float) -> str:
    """Three decimals, or three significant digits where those would show fewer than two.

    >>> number(0.25), number(0.00512), number(-5e-9), number(0)
    ('0.250', '0.00512', '-5.00e-09', '0.000')
    """
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def as_text(table: pd.DataFrame) -> str:
    """A table for the terminal, without its empty columns."""
    shown = table.dropna(axis=1, how="all")
    return str(shown.to_string(index=False, float_format=number, formatters=_FORMATS, na_rep=""))


def as_cell(value: Any, column: str) -> str:
    """One value of a table in a page."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float) or column == "participant":
        return text(value)
    if column in _FORMATS:
        return _FORMATS[column](value)
    return f"{value:.1f}" if abs(value) >= 100 else number(value)


def _escape_formula(cell: Any) -> Any:
    """A quote in front of text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and re.match(r"(?!-[\d.]+$)(\s*[=+@-]|[\t\r])", cell)
    return f"'{cell}" if risky else cell


def as_csv(table: pd.DataFrame) -> str:
    """A table as CSV, in which no label can act as a spreadsheet's formula."""
    labels = table.select_dtypes(exclude=["number", "bool"])
    escaped = {str(name): labels[name].astype(object).map(_escape_formula) for name in labels}
    table = table.assign(**escaped).rename(columns=_escape_formula)
    return str(table.to_csv(index=False, float_format="%.10g", lineterminator="\n"))
