"""How to climb a posterior and draw from it. Each family names the way that suits it."""

from typing import NamedTuple, Protocol

import numpy as np

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.inference import modes
from choicefit.inference.modes import Effort
from choicefit.inference.posterior import Posterior
from choicefit.samplers import emulated, optimise, smc
from choicefit.samplers.mixture import Mixture
from choicefit.samplers.optimise import Mode, Normal
from choicefit.samplers.protocols import Draws, Generator, LogDensity, Proposal, Target
from choicefit.samplers.triangular import TriangularMap


class Start(NamedTuple):
    """What is known of a posterior before it is sampled."""

    mode: Normal
    proposal: Proposal
    effort: Effort
    """How hard to look for other modes."""
    searched: Posterior | None = None
    """A cheaper posterior that is close enough for that search."""
    surrogate: LogDensity | None = None
    """A cheaper density that is close to the posterior's, around ``mode`` at least."""

    @classmethod
    def at(cls, mode: Normal, effort: Effort, searched: Posterior | None = None) -> "Start":
        return cls(mode, TriangularMap.around(*mode), effort, searched)

    def with_modes(self, others: list[Normal]) -> "Start":
        """With a component of the proposal at each further mode."""
        mixture = Mixture.of([self.proposal, *(TriangularMap.around(*mode) for mode in others)])
        # The surrogate was checked around the first mode only.
        surrogate = self.searched.density() if self.surrogate and self.searched else None
        return self._replace(proposal=mixture, surrogate=surrogate)


class Search(Protocol):
    costly: bool
    """Whether a fit takes seconds, and annealing from the prior would take far longer."""

    def approximate(self, posterior: Posterior, starts: Array, nats: float = 0.1) -> Normal:
        """A normal at the best mode that ``starts`` lead to, to within about so many ``nats``."""

    def maximum_likelihood(self, posterior: Posterior, start: Array) -> Mode:
        """The climb first follows the prior as well, which keeps it off the edges."""

    def sample(self, posterior: Posterior, start: Start, count: int, rng: Generator) -> Draws:
        """``count`` draws from all of the posterior. A costly search has no use for ``start``."""


class ModeSearch:
    """Climb by gradients, and propose from a mixture with a component at each mode."""

    costly = False

    approximate = staticmethod(modes.laplace)

    def maximum_likelihood(self, posterior: Posterior, start: Array) -> Mode:
        near = optimise.maximise(posterior.density(soft=True), start, 0.1).point
        return optimise.maximise(posterior.density(prior=False, soft=True), near, 1e-4, 2000)

    def sample(self, posterior: Posterior, start: Start, count: int, rng: Generator) -> Draws:
        others = modes.other_modes(posterior, start.mode, start.effort, rng, start.searched)
        start = start.with_modes(others) if others else start
        target = Target(posterior.density(), start.surrogate)
        draws = smc.sample(target, start.proposal, count, rng)
        return draws.noting("the posterior may have more than one mode") if others else draws


class RidgeSearch:
    """For a costly likelihood with thin, curved ridges: least squares, and an emulator."""

    costly = True

    def approximate(self, posterior: Posterior, starts: Array, nats: float = 0.1) -> Normal:
        found = [optimise.least_squares(posterior.quantile_residuals, x, 1e-3) for x in starts]
        mode, precision = max(found, key=lambda each: each[0].log_prob)
        return Normal(mode.point, np.linalg.inv(precision))

    def maximum_likelihood(self, posterior: Posterior, start: Array) -> Mode:
        near, precision = optimise.least_squares(posterior.quantile_residuals, start, 1e-3)
        f = posterior.density(prior=False, soft=True)
        return optimise.maximise_along(f, near.point, precision, 1e-2, 2000)

    def sample(self, posterior: Posterior, start: Start, count: int, rng: Generator) -> Draws:
        inside = modes.random_starts(posterior, 1, rng)[0]
        return emulated.sample(posterior.costly(), inside, count, rng)


_SEARCHES: dict[str, Search] = {"mixture": ModeSearch(), "emulator": RidgeSearch()}


def search_for(family: Family) -> Search:
    return _SEARCHES[family.proposal]


def other_modes(
    posterior: Posterior, known: Normal, effort: Effort, rng: Generator
) -> list[Normal]:
    """``modes.other_modes``, with no more effort than the family's likelihood allows."""
    most = Effort.GUESSES if search_for(posterior.family).costly else Effort.SURVEY
    return modes.other_modes(posterior, known, min(effort, most), rng)
