"""The public distributions: one condition with known parameters."""

from numpy.typing import ArrayLike

from choicefit.families import accumulators, ddm, ratings
from choicefit.families.cell import Distribution, Ratings
from choicefit.families.family import Family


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
