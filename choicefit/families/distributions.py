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
    """The diffusion decision model (Ratcliff 1978) for one condition, with within-trial noise 1.

    Response 0 is the lower boundary, and response 1 the upper.

    Args:
        v: The mean drift toward response 1.
        a: The full separation of the boundaries.
        z: The mean start point, as a fraction of `a`.
        sv: The SD of the drift across trials.
        sz: The full range of the uniform start point, as a fraction of `a`.
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> ddm = cf.DDM(v=1, a=2, z=0.5, t0=0.3)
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
    """The linear ballistic accumulator (Brown & Heathcote 2008) for one condition.

    Each of `v`, `A`, `B` and `sv` is one number, or a list with one for each accumulator. There are
    as many accumulators as in the longest list, or two. With `A = 0`, it is the LATER model.

    Args:
        v: The mean of the normal drift, before it is truncated to be positive.
        A: The range of the start point, which is uniform on (0, `A`).
        B: The gap from the highest start point to the threshold, which is at `A + B`.
        sv: The SD of the drift across trials. By default it is 1.
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> print(cf.LBA(v=[2, 2, 2], A=0.5, B=0.5).cdf(0, float("inf")).round(4))
        0.3333
    """

    _FAMILY = accumulators.LBA


class Race(_Accumulators):
    """A race of noisy accumulators for one condition: the LBA, plus within-trial noise 1.

    Each of `v`, `A`, `B` and `sv` is one number, or a list with one for each accumulator. There are
    as many accumulators as in the longest list, or two. With `sv = 0`, it is the racing diffusion
    model (Tillman, Van Zandt & Logan 2020), and every drift must be positive.

    Args:
        v: The mean of the normal drift, before it is truncated to be positive.
        A: The range of the start point, which is uniform on (0, `A`).
        B: The gap from the highest start point to the threshold, which is at `A + B`.
        sv: The SD of the drift across trials. By default it is 0.
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> race = cf.Race(v=[1, 3], A=0.5, B=0.8, t0=0.3)
        >>> race.cdf([0, 1], float("inf")).round(3)
        array([0.195, 0.805])
    """

    _FAMILY = accumulators.RACE


class RTCON(Distribution):
    """RTCON (Ratcliff & Starns 2009) for one condition: K ratings from leaky accumulators.

    As in the paper, `sigma`, `k` and `scale` are per millisecond. Times are in seconds.

    Args:
        mu: The mean of the match across trials.
        sd: Its SD.
        c: The K - 1 confidence criteria, in rising order.
        d: The mean decision criterion: one number, or one for each rating.
        d_range: The full range of each decision criterion across trials.
        sigma: The within-trial noise, which must be given.
        k: The decay, which must be given.
        scale: The gain on drift and decay.
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> rtcon = cf.RTCON(mu=0, sd=1, c=0, d=2.4, d_range=1, sigma=0.19, k=0.29, t0=0.5)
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
        """Draw trials, on all cores. A seed gives one result at any thread count.

        `logpdf` and `cdf` describe the model with the defaults of `step` and `c_sd`.

        Args:
            n: The number of trials.
            seed: A whole number, or a numpy generator. By default, the trials differ each time.
            step: The time step in seconds, from 0.0001 to 0.01.
            c_sd: The SD of each confidence criterion across trials. Those that cross are sorted.

        Returns:
            The trials, with the arrays `response`, counted from 0, and `rt` in seconds.

        Examples:
            >>> import choicefit as cf
            >>> rtcon = cf.RTCON(mu=1, sd=1, c=[0, 1], d=2.4, sigma=0.19, k=0.29, t0=0.5)
            >>> rtcon.sample(5, seed=1, step=0.001).response
            array([2, 1, 2, 2, 2])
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
    """Signal detection (Green & Swets 1966): normal evidence, cut into ratings by criteria.

    Args:
        mu: The mean of the evidence.
        c: The K - 1 criteria of K ratings, in rising order.
        sd: The SD of the evidence.
        sc: The SD across trials of all but the middle criterion.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> cf.SDT(mu=1, sd=1, c=[0, 1]).probabilities().round(3)
        array([0.159, 0.341, 0.5  ])
    """

    def __init__(self, mu: float, sd: float = 1.0, c: ArrayLike = 0.0, sc: float = 0.0) -> None:
        super().__init__(ratings.SDT, mu=mu, sd=sd, c=c, sc=sc)


class DualProcess(Ratings):
    """Dual-process signal detection (Yonelinas 1994): recollection, or else familiarity.

    A recollected item gets the highest rating. Any other is rated as in `SDT`.

    Args:
        mu: The mean of the evidence from familiarity.
        R: The chance of recollection.
        c: The K - 1 criteria of K ratings, in rising order.
        sd: The SD of the evidence.
        sc: The SD across trials of all but the middle criterion.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> cf.DualProcess(mu=0, R=0.2, c=0).probabilities()
        array([0.4, 0.6])
    """

    def __init__(self, mu: float, R: float, c: ArrayLike, sd: float = 1.0, sc: float = 0.0) -> None:
        super().__init__(ratings.DUAL_PROCESS, mu=mu, R=R, c=c, sd=sd, sc=sc)


class MixtureSDT(Ratings):
    """Mixture signal detection (DeCarlo 2002): `SDT` for attended and unattended items.

    Args:
        mu: The mean of the evidence for an attended item.
        attention: The chance that an item was attended.
        residual: The share of `mu` that an unattended item has.
        c: The K - 1 criteria of K ratings, in rising order.
        sd: The SD of the evidence.
        sc: The SD across trials of all but the middle criterion.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> cf.MixtureSDT(mu=2, attention=0.5, c=0).probabilities().round(3)
        array([0.261, 0.739])
    """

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
    """The two-high-threshold model (Snodgrass & Corwin 1988): detection, or else a guess.

    Args:
        D: The chance of detecting what the item is.
        g: The chance that a guess is above each of the K - 1 criteria, in falling order.
        target: Whether the item is a target, whose detection gives a high rating, or a lure.
        spill: The chance of each less sure rating of a detected item, relative to the one before.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> cf.TwoHighThreshold(D=0.5, g=0.4, target=False).probabilities()
        array([0.8, 0.2])
    """

    def __init__(self, D: float, g: ArrayLike, target: bool = True, spill: float = 0.0) -> None:
        super().__init__(ratings.TWO_HIGH_THRESHOLD, D=D, g=g, target=int(target), spill=spill)
