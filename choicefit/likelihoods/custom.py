"""A likelihood from a user's function, ``log_density(response, seconds, parameters)``."""

from collections.abc import Callable

from choicefit.compiled import Array, routine
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.timing import smooth


@routine
def _span(p: Array, response: int) -> tuple[float, float, float]:
    """All the times that an experiment could show. Panels are refined where these are too wide."""
    return 1e-4, 1e3, 0.4


def as_likelihood(own: Callable[[int, float, Array], float]) -> Likelihood:
    @routine
    def log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
        for i in range(n):
            out[i] = own(response, t[i], p[:-3])

    return Likelihood(smooth(log_density, _span), cache=False)
