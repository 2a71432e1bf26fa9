"""The public distributions: one condition with known parameters."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families import accumulators, ddm, ratings, rtcon
from choicefit.families.cell import Distribution, Ratings, Sample, Seed
from choicefit.families.family import Family
from choicefit.simulators.rtcon import STEP


class DDM(Distribution):
    """The diffusion decision model with noise 1.

    ``a`` is the full separation, and response 1 the upper boundary. ``z`` and its full range
    ``sz`` are fractions of ``a``. ``t0`` is the mean non-decision time and ``st`` its full range.

    >>> ddm = DDM(v=1, a=2, z=0.5, t0=0.3)
    >>> print(ddm.cdf(1, float("inf")).round(4))  # 1 / (1 + exp(-v a))
    0.8808
    """

    def __init__(
        self,
        v: float,
        a: float,
        z: float = 0.5,
        t0: float = 0.0,
        sv: float = 0.0,
        sz: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        super().__init__(ddm.FAMILY, v=v, a=a, z=z, t0=t0, sv=sv, sz=sz, st=st, lapse=lapse)


class _Accumulators(Distribution):
    _FAMILY: Family

    def __init__(
        self,
        v: ArrayLike,
        A: ArrayLike,
        B: ArrayLike,
        t0: float = 0.0,
        sv: ArrayLike | None = None,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        usual = next(p.fixed for p in self._FAMILY.parameters if p.name == "sv")
        given = usual if sv is None else sv
        super().__init__(self._FAMILY, v=v, A=A, B=B, t0=t0, sv=given, st=st, lapse=lapse)


class LBA(_Accumulators):
    """The linear ballistic accumulator, with as many accumulators as its longest list, or two.

    Starts are uniform on (0, ``A``) and thresholds are ``A + B``. Drifts are normal with SD ``sv``
    (1 by default), truncated to be positive. ``A = 0`` is LATER.

    >>> print(LBA(v=[2, 2, 2], A=0.5, B=0.5).cdf(0, float("inf")).round(4))
    0.3333
    """

    _FAMILY = accumulators.LBA


class Race(_Accumulators):
    """Racing noisy accumulators: the LBA plus within-trial noise 1. ``sv`` is 0 by default."""

    _FAMILY = accumulators.RACE


class RTCON(Distribution):
    """K ratings from a race of leaky accumulators, with K - 1 confidence criteria ``c``.

    ``d`` are the K decision criteria, and ``d_range`` their full range across trials. ``sigma``,
    ``k`` and ``scale`` are per millisecond, as in Ratcliff and Starns (2009); times are seconds.

    >>> rtcon = RTCON(mu=0, sd=1, c=0, d=2.4, d_range=1, sigma=0.19, k=0.29, t0=0.5)
    >>> print(rtcon.cdf(1, float("inf")).round(4))
    0.5
    """

    def __init__(
        self,
        mu: float,
        sd: float,
        c: ArrayLike,
        d: ArrayLike,
        d_range: float = 0.0,
        sigma: float | None = None,
        k: float | None = None,
        scale: float = 0.1,
        t0: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        race = {"d": d, "d_range": d_range, "sigma": sigma, "k": k, "scale": scale}
        super().__init__(rtcon.SIMULATED, mu=mu, sd=sd, c=c, **race, t0=t0, st=st, lapse=lapse)

    def sample(self, n: int, seed: Seed = None, *, step: float = STEP, c_sd: float = 0.0) -> Sample:
        """Draw ``n`` trials, on all cores. A seed gives one result at any thread count.

        ``logpdf`` and ``cdf`` describe the defaults of the last two arguments.

        Args:
            step: The time step in seconds, from 0.0001 to 0.01.
            c_sd: The SD of each confidence criterion across trials. Those that cross are sorted.
        """
        if not (isinstance(step, Real) and 1e-4 <= step <= STEP):
            raise InputError(f"step must be 0.0001 to {STEP} seconds, not {step!r}.")
        if not (isinstance(c_sd, Real) and 0 <= c_sd < math.inf):
            raise InputError(f"c_sd must be a number, zero or more, not {c_sd!r}.")
        if (step, c_sd) == (STEP, 0):
            return super().sample(n, seed)
        return Sample(*self._simulate(n, seed, rtcon.VARIANT, np.r_[step, c_sd, self.values]))

    def _evaluate(self, kind: str, response: ArrayLike, rt: ArrayLike) -> Array:
        rtcon.FAMILY.sized(self.family.responses).check(self.values)
        return super()._evaluate(kind, response, rt)


class SDT(Ratings):
    """Normal evidence, cut into K ratings by K - 1 criteria ``c``.

    ``sc`` is the SD of all but the middle criterion.

    >>> SDT(mu=1, sd=1, c=[0, 1]).probabilities().round(3)
    array([0.159, 0.341, 0.5  ])
    """

    def __init__(self, mu: float, sd: float = 1.0, c: ArrayLike = 0.0, sc: float = 0.0) -> None:
        super().__init__(ratings.SDT, mu=mu, sd=sd, c=c, sc=sc)


class DualProcess(Ratings):
    """``SDT``, except that a share ``R`` of trials is recollected and gets the highest rating."""

    def __init__(self, mu: float, R: float, c: ArrayLike, sd: float = 1.0, sc: float = 0.0) -> None:
        super().__init__(ratings.DUAL_PROCESS, mu=mu, R=R, c=c, sd=sd, sc=sc)


class MixtureSDT(Ratings):
    """``SDT`` with the mean ``mu`` on a share ``attention`` of trials, else ``residual * mu``."""

    def __init__(
        self,
        mu: float,
        attention: float,
        c: ArrayLike,
        residual: float = 0.0,
        sd: float = 1.0,
        sc: float = 0.0,
    ) -> None:
        super().__init__(
            ratings.MIXTURE, mu=mu, attention=attention, c=c, residual=residual, sd=sd, sc=sc
        )


class TwoHighThreshold(Ratings):
    """Detection with chance ``D``, or else a guess that is above each criterion with chance ``g``.

    >>> TwoHighThreshold(D=0.5, g=0.4, target=False).probabilities()
    array([0.8, 0.2])
    """

    def __init__(self, D: float, g: ArrayLike, target: bool = True, spill: float = 0.0) -> None:
        super().__init__(ratings.TWO_HIGH_THRESHOLD, D=D, g=g, target=int(target), spill=spill)
