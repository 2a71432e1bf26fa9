"""The leaky competing accumulator (Usher & McClelland 2001)."""

from functools import cached_property

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.observation import from_root, timed_family
from choicefit.families.parameter import ACCUMULATOR, POSITIVE, REAL, Coordinate, Parameter
from choicefit.families.trends import trend_axes, trends
from choicefit.simulators.accumulators import MOST_ACCUMULATORS
from choicefit.simulators.lca import decide
from choicefit.simulators.trials import Simulator

# While a race is decided, an accumulator and its rivals are at about these shares of B.
_OWN_SHARE, _RIVALS_SHARE = 0.75, 0.15
# A net input above this decides so quickly that its ratios matter, and not its differences.
_STRONG = 4.0


def _losses(p: dict[str, Array]) -> Array:
    """How much of each accumulator's input goes to leak and inhibition."""
    rivals = p["B"].sum(axis=0) - p["B"]
    return _OWN_SHARE * p["leak"] * p["B"] + _RIVALS_SHARE * p["inhibition"] * rivals


class _Competing(Family):
    """A network sees inputs net of their losses, and the thresholds' mean and trends.

    More input makes up for more leak, and a weak input with a strong leak never finishes. On these
    axes, that trade-off is nearly straight, and training meets few races that never end.
    """

    @cached_property
    def axes(self) -> list[tuple[int, Coordinate]]:
        thresholds = [Coordinate("mean of log(B)", 0.1, 0.45, time_power=0.5, logarithmic=True)]
        thresholds += trend_axes("log(B)", self.responses, 0.25)
        return sorted([*super().axes, *enumerate(thresholds, self._parts["B"].start)])

    def to_coordinates(self, values: Array) -> Array:
        coordinates = values.astype(float)
        p, u = self.named(values), self.named(coordinates)
        u["v"] -= _losses(p)
        logs = np.log(p["B"])
        u["B"][0], u["B"][1:] = logs.mean(axis=0), np.tensordot(trends(self.responses), logs, 1)
        return np.stack([axis.forward(coordinates[slot]) for slot, axis in self.axes])

    def from_coordinates(self, coordinates: Array) -> Array:
        values = np.stack([axis.inverse(coordinates[slot]) for slot, axis in self.axes])
        p = self.named(values)
        p["B"][...] = np.exp(p["B"][0] + np.tensordot(trends(self.responses).T, p["B"][1:], 1))
        p["v"] += _losses(p)
        return self.clip(values)


def _rate(name: str, meaning: str) -> Parameter:
    axis = Coordinate(f"sqrt({name})", 1.5, 0.8, np.sqrt, from_root, time_power=-0.5)
    return Parameter(name, meaning, "1/s", POSITIVE, stats.halfnorm(scale=4), axis, unnamed=0.0)


FAMILY = timed_family(
    _Competing,
    name="lca",
    title="leaky competing accumulator",
    source="Usher & McClelland, 2001",
    convention="Accumulators start at 0 and cannot fall below it. Within-trial noise is 1.",
    most_responses=MOST_ACCUMULATORS,
    parameters=(
        Parameter(
            "v",
            "input",
            "1/s",
            REAL,
            stats.norm(4, 4),
            Coordinate(
                "4 asinh(net input / 4)",
                1.6,
                2.0,
                lambda x: _STRONG * np.arcsinh(x / _STRONG),
                lambda u: _STRONG * np.sinh(u / _STRONG),
                time_power=-0.5,
            ),
            by_stimulus=True,
            elements=ACCUMULATOR,
            crossed=True,
        ),
        Parameter(
            "B",
            "threshold",
            "",
            POSITIVE,
            stats.lognorm(0.5, scale=1.1),
            closed=False,
            elements=ACCUMULATOR,
        ),
        _rate("leak", "rate at which an accumulator's evidence decays"),
        _rate("inhibition", "rate at which the others' evidence lowers it"),
    ),
    simulator=Simulator(decide, slowest=2.5),
    likelihood=None,
)
