"""The public distributions that have only a simulator: one condition with known parameters."""

from numpy.typing import ArrayLike

from choicefit.families import lca, levy, rtcon2
from choicefit.families.cell import Distribution


class RTCON2(Distribution):
    """RTCON2 (Ratcliff & Starns 2013) for one condition: K ratings with constant summed evidence.

    It has `sample`, but no `logpdf` or `cdf`. As in the paper, `sigma` and `scale` are per step of
    one millisecond. Times are in seconds.

    Args:
        mu: The mean of the match across trials.
        sd: Its SD.
        c: The K - 1 confidence criteria, in rising order.
        d: The mean decision criterion: one number, or one for each rating.
        d_range: The full range of each decision criterion across trials.
        sigma: The within-trial noise.
        scale: The gain on drift, which must be given.
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> rtcon2 = cf.RTCON2(mu=0, sd=1, c=[-1, 0, 1], d=2, scale=0.04, t0=0.4)
        >>> print((rtcon2.sample(10_000, seed=1).response >= 2).mean().round(1))
        0.5
    """

    def __init__(
        self,
        mu: float,
        sd: float,
        c: ArrayLike,
        d: ArrayLike,
        d_range: float = 0.0,
        sigma: float = rtcon2.SIGMA,
        scale: float | None = None,
        t0: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        race = {"d": d, "d_range": d_range, "sigma": sigma, "scale": scale}
        super().__init__(rtcon2.FAMILY, mu=mu, sd=sd, c=c, **race, t0=t0, st=st, lapse=lapse)


class LCA(Distribution):
    """The leaky competing accumulator (Usher & McClelland 2001) for one condition, with noise 1.

    It has `sample`, but no `logpdf` or `cdf`. Each of `v` and `B` is one number, or a list with one
    for each accumulator. There are as many accumulators as in the longest list, or two.

    Args:
        v: The input.
        B: The threshold. Accumulators start at 0, and cannot fall below it.
        leak: The rate at which an accumulator's evidence decays, per second.
        inhibition: The rate at which the sum of the others' evidence lowers it, per second.
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> lca = cf.LCA(v=[2, 4], B=1.2, leak=3, inhibition=3, t0=0.3)
        >>> print(lca.sample(10_000, seed=1).response.mean().round(1))
        0.9
    """

    def __init__(
        self,
        v: ArrayLike,
        B: ArrayLike,
        leak: float = 0.0,
        inhibition: float = 0.0,
        t0: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        rates = {"leak": leak, "inhibition": inhibition}
        super().__init__(lca.FAMILY, v=v, B=B, **rates, t0=t0, st=st, lapse=lapse)


class Levy(Distribution):
    """The Lévy flight model (Voss et al. 2019) for one condition: a DDM whose evidence can jump.

    It has `sample`, but no `logpdf` or `cdf`. Response 0 is the lower boundary, and response 1 the
    upper.

    Args:
        v: The drift toward response 1.
        a: The full separation of the boundaries.
        z: The start point, as a fraction of `a`.
        alpha: The stability of the noise, from 1 (Cauchy) to 2 (the DDM, with noise 1).
        t0: The mean non-decision time, in seconds.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses: any response, at a half-t RT with 3 degrees of
            freedom and scale 1 s.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> levy = cf.Levy(v=1, a=2, alpha=1.5, t0=0.3)
        >>> print(levy.sample(10_000, seed=1).response.mean().round(1))
        0.9
    """

    def __init__(
        self,
        v: float,
        a: float,
        z: float = 0.5,
        alpha: float = 2.0,
        t0: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        super().__init__(levy.FAMILY, v=v, a=a, z=z, alpha=alpha, t0=t0, st=st, lapse=lapse)
