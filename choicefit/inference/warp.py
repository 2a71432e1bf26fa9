"""An exponential warp that makes skewed axes symmetric, and the ridges between them straighter.

A positive parameter is often close to normal on its natural scale, cut off at zero. Its score then
has a long tail on one side, and this warp takes it most of the way back.
"""

from dataclasses import dataclass

import numpy as np

from choicefit.compiled import Array

# The strongest warp, per SD of its axis.
_MOST = 0.6

NOWHERE = 100.0
"""Where a point goes that has no inverse: so far out in the prior that nothing accepts it."""


@dataclass(frozen=True)
class Warp:
    """y = (exp(rate (x - centre)) - 1) / rate, on some ``axes``."""

    axes: Array
    centre: Array
    rate: Array

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Warp":
        """Rates that remove the skewness of each axis on which it stands out from the noise."""
        centre, sd, skewness = _moments(points, weights)
        axes = np.flatnonzero(skewness**2 > 20 * (weights @ weights))
        u, rate = (points[:, axes] - centre[axes]) / sd[axes], np.zeros(axes.size)
        skewness = skewness[axes]
        for _ in range(4):  # near a normal, the skewness grows by three times the rate
            rate = np.clip(rate - skewness / 4, -_MOST, _MOST) + 1e-9
            skewness = _moments(np.expm1(np.minimum(rate * u, 10)) / rate, weights)[2]
        return cls(axes, centre[axes], rate / sd[axes])

    def forward(self, points: Array) -> Array:
        warped = points.copy()
        exponent = np.minimum(self.rate * (points[:, self.axes] - self.centre), 10)
        warped[:, self.axes] = np.expm1(exponent) / self.rate
        return warped

    def inverse(self, warped: Array, log_density: Array) -> tuple[Array, Array]:
        """The points, and their log density given that of the warped ones."""
        change = self.rate * warped[:, self.axes]
        exponent, points = np.log1p(np.maximum(change, 1e-12 - 1)), warped.copy()
        points[:, self.axes] = self.centre + exponent / self.rate
        points[(change <= -1).any(axis=1)] = NOWHERE
        return points, log_density + exponent.sum(axis=1)


def _moments(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each axis's mean, SD and skewness."""
    centre = weights @ points
    centred = points - centre
    squares = centred * centred
    sd = np.sqrt(weights @ squares) + 1e-12
    return centre, sd, weights @ (squares * centred) / sd**3
