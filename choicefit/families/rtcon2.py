"""RTCON2: RTCON with constant summed evidence (Ratcliff & Starns 2013)."""

import math
from dataclasses import replace

import numpy as np
from scipy import stats

from choicefit.compiled import Array
from choicefit.families import rtcon
from choicefit.families.observation import timed_family
from choicefit.families.parameter import Coordinate
from choicefit.simulators.rtcon2 import decide
from choicefit.simulators.trials import Observation, Simulator

# Without drift, a decision takes about as long as it would at this sharpness without noise.
_DIFFUSION = 7.0
# The paper's noise, which sets the unit of evidence.
SIGMA = 0.093


class _ConstantSum(rtcon.MatchFamily):
    """In units of the noise, with w the geometric mean threshold, people differ mostly in these:

    sharpness = scale w,    time = K w² / (sharpness + 7). A decision takes about 3 * time ms.
    """

    def _race_axes(self) -> dict[str, Coordinate]:
        return {
            "sigma": Coordinate("log(sharpness)", math.log(15), 0.9),
            "scale": Coordinate("log(time)", math.log(130), 0.75, time_power=1, logarithmic=True),
        }

    def _thresholds(self, p: dict[str, Array]) -> tuple[Array, Array]:
        return p["d"] / p["sigma"], p["sigma"]

    def _race_coordinates(self, p: dict[str, Array], width: Array) -> list[Array]:
        sharpness = p["scale"] / p["sigma"] * width
        return [np.log(sharpness), np.log(self.responses * width**2 / (sharpness + _DIFFUSION))]

    def _race(self, u: dict[str, Array], relative: Array) -> tuple[dict[str, Array], Array]:
        sharpness = np.exp(u["sigma"])
        width = np.sqrt(np.exp(u["scale"]) * (sharpness + _DIFFUSION) / self.responses)
        race = {
            "d": SIGMA * width * relative,
            "sigma": SIGMA + 0 * width,
            "scale": SIGMA * sharpness / width,
        }
        return race, SIGMA * width


_OF_RTCON = {p.name: p for p in rtcon.FAMILY.parameters}

FAMILY = timed_family(
    _ConstantSum,
    name="rtcon2",
    title="RTCON2 model",
    source="Ratcliff & Starns, 2013",
    convention=(
        "Higher responses mean a better match. Steps are 1 ms, and sigma and scale are per step."
    ),
    responses=rtcon.FAMILY.responses,
    most_responses=rtcon.FAMILY.most_responses,
    parameters=(
        *(_OF_RTCON[name] for name in ("mu", "sd", "c")),
        replace(_OF_RTCON["d"], prior=stats.lognorm(0.6, scale=2.2), correlation=0.6),
        replace(_OF_RTCON["d_range"], prior=stats.lognorm(0.8, scale=0.7)),
        replace(_OF_RTCON["sigma"], prior=stats.lognorm(0.4, scale=SIGMA), fixed=SIGMA),
        replace(
            _OF_RTCON["scale"],
            meaning="gain on drift",
            prior=stats.lognorm(0.8, scale=0.05),
            fixed=None,
        ),
    ),
    observation=Observation(*(_OF_RTCON[name] for name in Observation._fields)),
    constraints=rtcon.CONSTRAINTS,
    simulator=Simulator(decide, slowest=2.5),
    likelihood=None,
    proposal="emulator",
)
