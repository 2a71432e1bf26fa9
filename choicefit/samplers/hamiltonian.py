"""Hamiltonian Monte Carlo (Neal 2011), for many chains at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from choicefit.compiled import Array
from choicefit.samplers.moves import metropolis
from choicefit.samplers.protocols import Generator, State, Target
from choicefit.samplers.transport import unskew

Gradient = Callable[[Array], Array]
"""From points to the gradient of a log density at each."""

# The range of the log of a chain's step size, around the nominal one.
_JITTER = (-1.0, 0.4)
# A direction that seems flatter than this has had too few draws.
_LEAST_CURVATURE = 0.2
_MOST_SKEW, _SKEW_PER_SKEWNESS = 0.75, 0.7
# Chains that are moved together, few enough for their work to stay in the cache.
_BATCH = 384


@np.errstate(all="ignore")
def trajectory(
    gradient: Gradient,
    start: Array,
    root: Array,
    step_size: Array | float,
    steps: int,
    rng: Generator,
) -> tuple[Array, Array]:
    """Leapfrog steps in single precision, from ``start`` (..., chains, dimension).

    Args:
        gradient: That of the log density.
        start: Each chain's point.
        root: A root of the inverse of the mass matrix.
        step_size: Each chain's is a random multiple of this, so that it can enter narrow places.
        steps: How many to take.
        rng: The source of random numbers.

    Returns:
        The end points, and the kinetic energy lost, which is the log Hastings ratio.
    """
    size = (step_size * np.exp(rng.uniform(*_JITTER, (*start.shape[:-1], 1)))).astype(np.float32)
    momentum, root = rng.standard_normal(start.shape, np.float32), root.astype(np.float32)
    points, before = start.astype(np.float32), np.vecdot(momentum, momentum)
    points += (0.5 * size * momentum) @ root.mT
    for steps_left in reversed(range(steps)):
        momentum += size * (gradient(points) @ root)
        points += ((1.0 if steps_left else 0.5) * size * momentum) @ root.mT
    return points.astype(float), 0.5 * (before - np.vecdot(momentum, momentum))


def mass_root(covariance: Array, curvature: Array) -> Array:
    """A root of the geometric mean of a ``covariance`` and the inverse of the mean ``curvature``.

    On a curved ridge the first hides how thin it is, and the second how long. The mean curvature of
    a log density equals the covariance of its gradient. No distribution is narrower than that
    implies (the Cramér-Rao bound), so a covariance that says otherwise is not believed.
    """
    strengths, axes = np.linalg.eigh(curvature)
    half = axes * np.sqrt(np.abs(strengths).clip(_LEAST_CURVATURE))[..., None, :]
    ratios, turned = np.linalg.eigh(half.mT @ covariance @ half)
    return np.asarray(np.linalg.solve(half.mT, turned * ratios.clip(1)[..., None, :] ** 0.25))


@dataclass(frozen=True)
class Hamiltonian:
    """A move along trajectories in y, where x = shift + scale (y + skew √(1 + y²)) on each axis.

    The skew shortens a plateau that ends in a narrow arm, as when a variability may be near zero.
    """

    gradient: Gradient
    shift: Array
    scale: Array
    skew: Array
    root: Array
    step_size: float
    steps: int

    @classmethod
    def fit(cls, gradient: Gradient, points: Array, step_size: float, steps: int) -> "Hamiltonian":
        """The move that suits the distribution of these points."""
        mean, sd = points.mean(axis=0), points.std(axis=0) + 1e-6
        skewness = (((points - mean) / sd) ** 3).mean(axis=0)
        skew = (_SKEW_PER_SKEWNESS * skewness).clip(-_MOST_SKEW, _MOST_SKEW)
        shift, scale, skew = np.array([mean - sd * skew * 2**0.5, sd, skew], np.float32)
        plain = cls(gradient, shift, scale, skew, np.eye(mean.size), step_size, steps)
        y = unskew((points - shift) / scale, skew)
        moments = (np.atleast_2d(np.cov(x, rowvar=False)) for x in (y, plain._force(y)))
        return replace(plain, root=mass_root(*moments))

    def _place(self, y: Array) -> tuple[Array, Array, Array]:
        """x, its slope over the scale, and √(1 + y²)."""
        root = np.sqrt(1 + y * y)
        return self.shift + self.scale * (y + self.skew * root), 1 + self.skew * y / root, root

    def _force(self, y: Array) -> Array:
        x, slope, root = self._place(y)
        of_jacobian = self.skew / (slope * root * root * root)
        return np.asarray(self.gradient(x) * self.scale * slope + of_jacobian)

    @np.errstate(all="ignore")
    def __call__(self, rng: Generator, state: State, target: Target) -> tuple[State, float]:
        start = unskew((state.points - self.shift) / self.scale, self.skew)
        parts = [
            trajectory(
                self._force, start[i : i + _BATCH], self.root, self.step_size, self.steps, rng
            )
            for i in range(0, len(start), _BATCH)
        ]
        end, log_hastings = map(np.concatenate, zip(*parts, strict=True))
        proposed, slopes, _ = self._place(np.nan_to_num(end))
        log_hastings = log_hastings + np.log(slopes / self._place(start)[1]).sum(axis=1)
        return metropolis(rng, state, target, proposed, log_hastings)
