"""RTCON: confidence ratings and their response times (Ratcliff & Starns 2009)."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.observation import (
    OBSERVATION,
    from_root,
    initial_guesses_of_times,
    timed_family,
)
from choicefit.families.parameter import (
    ACCUMULATOR,
    POSITIVE,
    Constraint,
    Coordinate,
    Parameter,
    in_order,
)
from choicefit.families.ratings import CRITERIA, MEAN
from choicefit.families.trends import trend_axes, trends
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.rtcon import DECISIONS
from choicefit.simulators.bridges import OVERSHOOT
from choicefit.simulators.rtcon import (
    MOST_RATINGS,
    STEP,
    Parameters,
    decide,
    decide_variant,
    dynamics,
)
from choicefit.simulators.trials import Simulator

# Without drift, a decision takes about as long as it would at this sharpness without noise.
_DIFFUSION = 3.0
# Published and fitted values of √leak grow as this power of the sharpness.
_LEAK_POWER = 0.2
_SCALE, _LEAST_GAP = 0.1, 1e-3

# The data hardly fix the scale of the match. Under a wider prior, the extra room for all its means
# and criteria would inflate that scale.
_PLACES = stats.norm(0, 1.5)
CONSTRAINTS = (
    in_order(CRITERIA),
    Constraint("d_range", "<=", "2 min(d)", lambda p: 2 * p["d"].min(axis=0, keepdims=True)),
)
_SHARPEST = 400
NOISE_FLOOR = Constraint(
    "sigma",
    ">=",
    f"sqrt(scale (max(d) + d_range / 2) / {_SHARPEST})",
    lambda p: np.sqrt(p["scale"] * (p["d"].max(axis=0) + p["d_range"] / 2) / _SHARPEST),
)
"""With less noise the race is nearly ballistic, and the likelihood's grids cannot follow it."""


class MatchFamily(Family, ABC):
    """The axes on which a network sees a cell of RTCON or RTCON2, apart from the race's own.

    Thresholds are in units of one step's noise, and w is their geometric mean.
    """

    @abstractmethod
    def _race_axes(self) -> dict[str, Coordinate]:
        """The race's axes, each under the parameter whose place it takes."""

    @abstractmethod
    def _thresholds(self, p: dict[str, Array]) -> tuple[Array, Array]:
        """The thresholds, and their unit."""

    @abstractmethod
    def _race_coordinates(self, p: dict[str, Array], width: Array) -> list[Array]:
        """The coordinates on the race's axes, given w."""

    @abstractmethod
    def _race(self, u: dict[str, Array], relative: Array) -> tuple[dict[str, Array], Array]:
        """Given the thresholds over w: ``d`` and the race's parameters, and w in ``d``'s unit."""

    @cached_property
    def axes(self) -> list[tuple[int, Coordinate]]:
        slot, count = [p.name for p in self.slots].index, self.responses
        gap = Coordinate(
            "log(gap between criteria)", math.log(2.4 / max(count - 2, 1.5)), 0.7, flat_below=True
        )
        return [
            (slot("mu"), Coordinate("mu - mean(c)", 0.0, 1.3, mirrored=True)),
            (slot("sd"), Coordinate("log(sd)", -0.1, 0.5, flat_below=True)),
            *((slot("c") + i, gap) for i in range(1, count - 1)),
            *enumerate(trend_axes("log(w)", count, 0.4), slot("d") + 1),
            (slot("d_range"), Coordinate("d_range / 2w", 0.14, 0.16)),
            *((slot(name), axis) for name, axis in self._race_axes().items()),
            (slot("t0"), Coordinate("t0", 0.5, 0.22, time_power=1, latency=True)),
            (slot("st"), Coordinate("st", 0.28, 0.2, time_power=1)),
            (slot("lapse"), OBSERVATION.lapse.coordinate),  # type: ignore[list-item]
        ]

    @cached_property
    def _places(self) -> dict[str, slice]:
        """The coordinates that take each parameter's place in ``axes``."""
        slots = [slot for slot, _ in self.axes]
        ends = {name: np.searchsorted(slots, [x.start, x.stop]) for name, x in self._parts.items()}
        return {name: slice(*x.tolist()) for name, x in ends.items()}

    def normalise(self, values: Array) -> Array:
        """Criteria count from the cell's mean, and an accumulator's unit is its noise."""
        values = values.copy()
        p = self.named(values)
        p["c"] -= p["mu"]
        p["mu"][...] = 0
        for name in ("d", "d_range", "scale", "sigma"):
            p[name] /= p["sigma"]
        return values

    def to_coordinates(self, values: Array) -> Array:
        p = self.named(values)
        thresholds, noise = self._thresholds(p)
        logs = np.log(thresholds)
        width = np.exp(logs.mean(axis=0, keepdims=True))
        return np.concatenate(
            [
                p["mu"] - p["c"].mean(axis=0),
                np.log(p["sd"] + _LEAST_GAP),
                np.log(np.diff(p["c"], axis=0) + _LEAST_GAP),
                np.tensordot(trends(self.responses), logs, 1),
                p["d_range"] / (2 * noise * width),
                *self._race_coordinates(p, width),
                p["t0"],
                p["st"],
                np.sqrt(p["lapse"]),
            ]
        )

    def from_coordinates(self, coordinates: Array) -> Array:
        u = {name: coordinates[places] for name, places in self._places.items()}
        c = np.concatenate([0 * u["mu"], np.exp(u["c"]) - _LEAST_GAP]).cumsum(axis=0)
        race, width = self._race(u, np.exp(np.tensordot(trends(self.responses).T, u["d"], 1)))
        p = u | race
        p |= {
            "sd": np.exp(u["sd"]) - _LEAST_GAP,
            "c": c - c.mean(axis=0),
            "d_range": 2 * width * u["d_range"],
            "lapse": from_root(u["lapse"]),
        }
        return self.clip(np.concatenate([p[each.name] for each in self.parameters]))


class RtconFamily(MatchFamily):
    """RTCON, with the axes on which a network sees its race.

    Fast and slow people differ in every one of the paper's parameters at once. In units of one
    step's noise, with w the geometric mean threshold plus 2β, they differ mostly in one of these:

        sharpness = gain w,    leak = (1 - keep) w²,    time = w² / (sharpness + 3) steps.
    """

    def normalise(self, values: Array) -> Array:
        result = super().normalise(values)
        self.named(result)["k"] *= self.named(values)["sigma"]
        return result

    def _race_axes(self) -> dict[str, Coordinate]:
        return {
            "sigma": Coordinate("log(sharpness)", math.log(19), 0.85),
            "k": Coordinate("sqrt(leak) / sharpness^0.2", 1.5, 0.45),
            "scale": Coordinate("log(time)", 2.0, 0.8, time_power=1, logarithmic=True),
        }

    def _thresholds(self, p: dict[str, Array]) -> tuple[Array, Array]:
        noise = _dynamics(p)[2]
        return p["d"] / noise + 2 * OVERSHOOT, noise

    def _race_coordinates(self, p: dict[str, Array], width: Array) -> list[Array]:
        keep, gain, noise = _dynamics(p)
        sharpness = gain / noise * width
        return [
            np.log(sharpness),
            np.sqrt(1 - keep) * width / sharpness**_LEAK_POWER,
            np.log(width * width / (sharpness + _DIFFUSION)),
        ]

    def _race(self, u: dict[str, Array], relative: Array) -> tuple[dict[str, Array], Array]:
        sharpness, dt = np.exp(u["sigma"]), 1000 * STEP
        width = np.sqrt(np.exp(u["scale"]) * (sharpness + _DIFFUSION))
        noise = _SCALE * dt * width / sharpness
        race = {
            "d": noise * (width * relative - 2 * OVERSHOOT),
            "sigma": noise / math.sqrt(dt),
            "k": from_root(u["k"] * sharpness**_LEAK_POWER / width) / (_SCALE * dt),
            "scale": _SCALE + 0 * noise,
        }
        return race, noise * width


def _dynamics(p: dict[str, Array]) -> tuple[Array, Array, Array]:
    return dynamics(Parameters(*(p[name] for name in Parameters._fields)), STEP)


def _initial_guesses(rt: Array) -> list[dict[str, float]]:
    """The spread of RTs can also be noise within trials, or variable decision criteria."""
    wide = 40 * float(np.subtract(*np.quantile(rt, [0.5, 0.05])))
    spreads = [{"d_range": 0.5, "sigma": 0.25}, {"d_range": wide, "sigma": 0.11}]
    return initial_guesses_of_times(rt) + spreads


FAMILY = timed_family(
    RtconFamily,
    name="rtcon",
    title="RTCON model",
    source="Ratcliff & Starns, 2009",
    convention=(
        "Higher responses mean a better match. Steps are 10 ms, and sigma, k and scale are per ms."
    ),
    responses=6,
    most_responses=MOST_RATINGS,
    parameters=(
        replace(MEAN, meaning="mean of the match across trials", prior=_PLACES),
        Parameter("sd", "its SD", "", POSITIVE, stats.lognorm(0.6, scale=0.9), by_stimulus=True),
        replace(CRITERIA, meaning="confidence criteria, in order", prior=_PLACES),
        Parameter(
            "d",
            "mean decision criterion",
            "",
            POSITIVE,
            stats.lognorm(1, scale=6),
            closed=False,
            elements=ACCUMULATOR,
            crossed=True,
            correlation=0.85,
        ),
        Parameter(
            "d_range",
            "full range of each decision criterion",
            "",
            POSITIVE,
            stats.lognorm(1.3, scale=1.5),
        ),
        Parameter(
            "sigma",
            "within-trial noise",
            "1/√ms",
            POSITIVE,
            stats.lognorm(0.4, scale=0.25),
            closed=False,
        ),
        Parameter("k", "decay", "", POSITIVE, stats.lognorm(1.3, scale=0.07)),
        Parameter(
            "scale",
            "gain on drift and decay",
            "1/ms",
            POSITIVE,
            stats.lognorm(1, scale=0.1),
            closed=False,
            fixed=0.1,
        ),
    ),
    observation=OBSERVATION._replace(
        t0=replace(OBSERVATION.t0, prior=stats.lognorm(0.5, scale=0.45)),
        st=replace(OBSERVATION.st, prior=stats.halfnorm(scale=0.4)),
    ),
    constraints=(*CONSTRAINTS, NOISE_FLOOR),
    simulator=Simulator(decide, slowest=2.5),
    likelihood=Likelihood(DECISIONS),
    initial_guesses=_initial_guesses,
    proposal="emulator",
)

SIMULATED = replace(FAMILY, constraints=tuple(x for x in FAMILY.constraints if x != NOISE_FLOOR))
"""The simulator needs no floor on the noise."""

VARIANT = Simulator(decide_variant)
"""The simulator with another step, or with criteria that vary across trials."""
