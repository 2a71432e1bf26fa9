"""An HTML page that opens with its verdict, followed by text, tables and figures.

The template escapes all text, so labels from data stay text.
"""

import base64
import io
from collections.abc import Sequence
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from choicefit import files
from choicefit.analysis.reports.tables import as_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXELS_PER_INCH = 90


@cache
def _template() -> Any:
    import jinja2

    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)


def as_png(figure: "Figure", dpi: int = 120) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()


def written_by() -> str:
    """The last sentence of a methods section, with the versions that the results depend on."""
    names = ("choicefit", "numpy", "scipy", "numba", "torch")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in names)
    return f"This report was written by {versions}."


class Page:
    """Each method but the last two adds a part, which `page.html` renders by its `kind`."""

    def __init__(self, title: str, verdict: str, ok: bool) -> None:
        self._top = {"title": title, "verdict": verdict, "ok": ok}
        self._parts: list[dict[str, Any]] = []

    def _add(self, kind: str, text: str, **content: Any) -> "Page":
        self._parts.append({"kind": kind, "text": text, **content})
        return self

    def heading(self, words: str) -> "Page":
        return self._add("heading", words)

    def paragraph(self, *sentences: str) -> "Page":
        return self._add("paragraph", " ".join(filter(None, sentences)))

    def listing(self, title: str, content: str) -> "Page":
        """Preformatted text, which opens when its title is clicked."""
        return self._add("listing", title, content=content)

    def table(self, table: pd.DataFrame, folded: str = "", max_rows: int = 3000) -> "Page":
        """Empty columns are left out. With a `folded` title, it opens when that is clicked."""
        table = table.loc[:, (table.notna() & table.ne("")).any()]
        columns = [(name, table[name].dtype.kind in "fi") for name in table]
        rows = [list(map(as_cell, x, table.columns)) for x in table[:max_rows].itertuples(False)]
        return self._add("table", folded, columns=columns, rows=rows, left=len(table) - len(rows))

    def figure(self, figure: "Figure", caption: str) -> "Page":
        png, width = base64.b64encode(as_png(figure)).decode(), figure.get_figwidth()
        return self._add("figure", caption, png=png, width=int(width * _PIXELS_PER_INCH))

    def html(self, whole: bool = False) -> str:
        """The `whole` document, or a part for a notebook."""
        return str(_template().render(parts=self._parts, whole=whole, **self._top))

    def write(self, path: files.File, overwrite: bool, inputs: Sequence[Path]) -> Path:
        files.write(Path(path), self.html(whole=True).encode("utf-8"), overwrite, inputs)
        return Path(path)
