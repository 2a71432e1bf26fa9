"""A page that opens with its verdict, followed by text, tables and pictures."""

import base64
import io
import os
from collections.abc import Sequence
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from choicefit import files
from choicefit.analysis import tables
from choicefit.data.labels import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS, _DPI, _PIXELS_PER_INCH = 3000, 120, 90
_WHOLE = ("ess", "trials")


class Part(NamedTuple):
    kind: str
    text: str
    content: Any = None


@cache
def _template() -> Any:
    import jinja2

    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)


def _cell(value: Any, name: str) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, float) or name == "participant":
        return text(value)
    if name == "bayes_factor":
        return f"{value:.3g}"
    if name in _WHOLE:
        return f"{value:.0f}"
    return f"{value:.1f}" if abs(value) >= 100 else tables.number(value)


def versions() -> str:
    names = ("choicefit", "numpy", "scipy", "numba", "torch")
    return ", ".join(f"{name} {metadata.version(name)}" for name in names)


class Page:
    def __init__(self, title: str, verdict: str, ok: bool) -> None:
        self._top = {"title": title, "verdict": verdict, "ok": ok}
        self._parts: list[Part] = []

    def heading(self, words: str) -> None:
        self._parts.append(Part("heading", words))

    def paragraph(self, *sentences: str) -> None:
        self._parts.append(Part("paragraph", " ".join(filter(None, sentences))))

    def listing(self, title: str, content: str) -> None:
        self._parts.append(Part("listing", title, content))

    def table(self, table: pd.DataFrame, folded: str = "", most: int = _MOST_ROWS) -> "Page":
        """Empty columns are left out. With a ``folded`` title, it opens when that is clicked."""
        table = table.loc[:, (table.notna() & table.ne("")).any()]
        columns = [(name, table[name].dtype.kind in "fi") for name in table]
        rows = [list(map(_cell, row, table.columns)) for row in table[:most].itertuples(False)]
        content = {"columns": columns, "rows": rows, "left": len(table) - len(rows)}
        self._parts.append(Part("table", folded, content))
        return self

    def picture(self, figure: "Figure", caption: str) -> None:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=_DPI)
        png, width = base64.b64encode(buffer.getvalue()).decode(), figure.get_figwidth()
        self._parts.append(
            Part("picture", caption, {"png": png, "width": int(width * _PIXELS_PER_INCH)})
        )

    def html(self, whole: bool = False) -> str:
        """The ``whole`` document, or a part for a notebook."""
        return str(_template().render(parts=self._parts, whole=whole, **self._top))

    def write(self, path: str | os.PathLike[str], overwrite: bool, inputs: Sequence[Path]) -> Path:
        files.write(Path(path), self.html(whole=True).encode("utf-8"), overwrite, inputs)
        return Path(path)
