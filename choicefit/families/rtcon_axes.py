"""The axes on which a network sees an RTCON cell.

Fast and slow people differ in every one of the paper's parameters at once. In units of one step's
noise, with w the geometric mean threshold plus 2β, they differ mostly in one of these three:

    sharpness = gain w,    leak = (1 - keep) w²,    time = w² / (sharpness + 3) steps.
"""

import math
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.parameter import Coordinate
from choicefit.families.timing import TIMING, from_root
from choicefit.likelihoods.leaky import OVERSHOOT
from choicefit.simulators.rtcon import STEP, dynamics

# Without drift, a decision takes about as long as it would at this sharpness without noise.
_DIFFUSION = 3.0
# Published and fitted values of √leak grow as this power of the sharpness.
_LEAK_POWER = 0.2
_SCALE, _LEAST_GAP = 0.1, 1e-3


class RtconFamily(Family):
    @cached_property
    def axes(self) -> list[tuple[int, Coordinate]]:
        slot, count = [p.name for p in self.slots].index, self.responses
        gap = Coordinate("log(gap between criteria)", math.log(2.4 / max(count - 2, 1.5)), 0.7)
        return [
            (slot("mu"), Coordinate("mu - mean(c)", 0.0, 1.3, mirrored=True)),
            (slot("sd"), Coordinate("log(sd)", -0.1, 0.5)),
            *((slot("c") + i, gap) for i in range(1, count - 1)),
            *(
                (slot("d") + i, Coordinate(f"trend {i} of log(w)", 0.0, 0.4, mirrored=i % 2 == 1))
                for i in range(1, count)
            ),
            (slot("d_range"), Coordinate("d_range / 2w", 0.14, 0.16)),
            (slot("sigma"), Coordinate("log(sharpness)", math.log(19), 0.85)),
            (slot("k"), Coordinate("sqrt(leak) / sharpness^0.2", 1.5, 0.45)),
            (slot("scale"), Coordinate("log(time)", 2.0, 0.8, time_power=1, logarithmic=True)),
            (slot("t0"), Coordinate("t0", 0.5, 0.22, time_power=1, a_latency=True)),
            (slot("st"), Coordinate("st", 0.28, 0.2, time_power=1)),
            (slot("lapse"), TIMING[-1].coordinate),  # type: ignore[list-item]
        ]

    @cached_property
    def _trends(self) -> Array:
        """Orthonormal polynomials over the ratings, from the linear one up."""
        basis, upper = np.linalg.qr(
            legendre.legvander(np.linspace(-1, 1, self.responses), self.responses - 1)
        )
        return (basis * np.sign(np.diag(upper))).T[1:]

    def normalise(self, values: Array) -> Array:
        """Criteria count from the cell's mean, and an accumulator's unit is its noise."""
        values = values.copy()
        p = self.named(values)
        p["c"] -= p["mu"]
        p["mu"][...] = 0
        p["k"] *= p["sigma"]
        for name in ("d", "d_range", "scale", "sigma"):
            p[name] /= p["sigma"]
        return values

    def to_coordinates(self, values: Array) -> Array:
        p, (keep, gain, noise) = self.named(values), dynamics(values, STEP)
        logs = np.log(p["d"] / noise + 2 * OVERSHOOT)
        width = np.exp(logs.mean(axis=0, keepdims=True))
        sharpness = gain / noise * width
        return np.concatenate(
            [
                p["mu"] - p["c"].mean(axis=0),
                np.log(p["sd"] + _LEAST_GAP),
                np.log(np.diff(p["c"], axis=0) + _LEAST_GAP),
                np.tensordot(self._trends, logs, 1),
                p["d_range"] / (2 * noise * width),
                np.log(sharpness),
                np.sqrt(1 - keep) * width / sharpness**_LEAK_POWER,
                np.log(width * width / (sharpness + _DIFFUSION)),
                values[-3:-1],
                np.sqrt(p["lapse"]),
            ]
        )

    def from_coordinates(self, coordinates: Array) -> Array:
        mu, log_sd, gaps, trends, rest = np.split(coordinates, [1, 2, self.responses, -7])
        spread, log_sharpness, leak, log_time, t0, st, lapse = rest[:, None]
        c = np.concatenate([0 * mu, np.exp(gaps) - _LEAST_GAP]).cumsum(axis=0)
        sharpness, dt = np.exp(log_sharpness), 1000 * STEP
        width = np.sqrt(np.exp(log_time) * (sharpness + _DIFFUSION))
        noise = _SCALE * dt * width / sharpness
        d = noise * (width * np.exp(np.tensordot(self._trends.T, trends, 1)) - 2 * OVERSHOOT)
        k = from_root(leak * sharpness**_LEAK_POWER / width) / (_SCALE * dt)
        race = [d, 2 * noise * width * spread, noise / math.sqrt(dt), k, _SCALE + 0 * k]
        evidence = [mu, np.exp(log_sd) - _LEAST_GAP, c - c.mean(axis=0)]
        return self.clip(np.concatenate([*evidence, *race, t0, st, from_root(lapse)]))
