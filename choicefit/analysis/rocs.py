"""Receiver operating characteristics: their points, slopes and areas."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from choicefit.compiled import Array
from choicefit.data.labels import text
from choicefit.errors import unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DATA, MODEL = "data", "model"


class Curve(NamedTuple):
    """``rates`` is (1 + draws, points, 2): an estimate, then draws, of false alarms and hits."""

    source: str
    participant: Any
    condition: str
    points: list[str]
    rates: Array
    corrected: Array


def line(rates: Array) -> tuple[Array, Array]:
    """The least-squares slope and intercept of z(hits) on z(false alarms), for each draw."""
    x, y = np.moveaxis(special.ndtri(rates), -1, 0)
    spread = x - x.mean(axis=1, keepdims=True)
    squares = (spread**2).sum(axis=1)
    slope = (spread * y).sum(axis=1) / np.where(squares > 1e-20, squares, np.nan)
    return slope, y.mean(axis=1) - slope * x.mean(axis=1)


@dataclass(frozen=True, repr=False)
class ROC:
    """Rates of 0 and 1 in the data are moved in by half a trial, and marked ``corrected``."""

    curves: list[Curve]

    @property
    def points(self) -> pd.DataFrame:
        """A row for each point: the lowest rating that counts as a yes, or a level of the bias."""
        rows = [
            (*curve[:3], point, *rates, *special.ndtri(rates), corrected)
            for curve in self.curves
            for point, rates, corrected in zip(
                curve.points, curve.rates[0], curve.corrected, strict=True
            )
        ]
        figures = ["false_alarms", "hits", "z_false_alarms", "z_hits", "corrected"]
        return pd.DataFrame(rows, columns=[*Curve._fields[:3], "point", *figures])

    def summary(self) -> pd.DataFrame:
        """The zROC's ``slope`` with its 95% interval and ``intercept``, and the ROC's ``area``."""
        rows = []
        for curve in self.curves:
            (slope, intercept), own = line(curve.rates), curve.rates[0]
            x, y = np.vstack([[0, 0], own[np.lexsort(own.T[::-1])], [1, 1]]).T
            ends = pd.Series(slope[1:]).quantile([0.025, 0.975])
            rows.append((*curve[:3], slope[0], *ends, intercept[0], np.trapezoid(y, x)))
        figures = ["slope", "lower", "upper", "intercept", "area"]
        return pd.DataFrame(rows, columns=[*Curve._fields[:3], *figures])

    def plot(self, kind: str = "both", participant: Any = None) -> "Figure":
        """The ``"roc"``, the ``"zroc"`` or ``"both"``: the mean over people, or one person's."""
        from choicefit.analysis.plots import curves

        if kind not in (kinds := ("roc", "zroc", "both")):
            raise unknown("plot", kind, kinds)
        chosen = [
            x
            for x in self.curves
            if participant is None or text(x.participant) == text(participant)
        ]
        if not chosen:
            raise unknown(
                "participant", participant, dict.fromkeys(x.participant for x in self.curves)
            )
        return curves.figure(chosen, kind)

    def __repr__(self) -> str:
        return self.summary().to_string(index=False, float_format="{:.3f}".format)

    def _repr_html_(self) -> str:
        return self.summary().to_html(index=False, float_format="{:.3f}".format)
