"""The public diffusions whose bounds or drift change within a trial: one condition each."""

import math

from choicefit.families import diffusions
from choicefit.families.cell import Distribution
from choicefit.simulators.diffusions import FIXED_START


class GDDM(Distribution):
    """A diffusion with collapsing bounds and a leak (Shinn, Lam & Murray 2020), for one condition.

    The evidence x has noise 1 and the drift `v - leak * x`. The bounds lie at
    `±a / 2 * exp(-(collapse * t) ** shape)`. Response 0 is the lower one, and response 1 the upper.

    Args:
        v: The mean drift toward response 1.
        a: The full separation of the bounds at the start.
        z: The start point, as a fraction of `a`.
        t0: The mean non-decision time, in seconds.
        collapse: The rate at which the bounds collapse, per second.
        shape: The Weibull shape of the collapse, at least 0.5. At 1 it is exponential.
        leak: The rate at which evidence decays toward the midpoint. It may be negative.
        sv: The SD of `v` across trials.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses, as in `DDM`.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> gddm = cf.GDDM(v=1, a=3, t0=0.3, collapse=1.5)
        >>> print(gddm.cdf(1, float("inf")).round(3))
        0.81
    """

    def __init__(
        self,
        v: float,
        a: float,
        z: float = 0.5,
        t0: float = 0.0,
        collapse: float = 0.0,
        shape: float = 1.0,
        leak: float = 0.0,
        sv: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        own = {"collapse": collapse, "shape": shape, "leak": leak, "sv": sv}
        super().__init__(diffusions.GDDM, v=v, a=a, z=z, t0=t0, **own, st=st, lapse=lapse)


class Angle(Distribution):
    """A diffusion whose bounds collapse in straight lines, for one condition, with noise 1.

    The bounds lie at `±(a / 2 - collapse * t)`, so every decision is made before they meet.
    Response 0 is the lower one, and response 1 the upper.

    Args:
        v: The mean drift toward response 1.
        a: The full separation of the bounds at the start.
        z: The start point, as a fraction of `a`.
        t0: The mean non-decision time, in seconds.
        collapse: The speed at which each bound moves inward, which is the tangent of its angle.
        sv: The SD of `v` across trials.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses, as in `DDM`.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> angle = cf.Angle(v=1, a=2, t0=0.3, collapse=1)
        >>> print(angle.cdf([0, 1], 1.3).sum().round(3))
        1.0
    """

    def __init__(
        self,
        v: float,
        a: float,
        z: float = 0.5,
        t0: float = 0.0,
        collapse: float = 0.0,
        sv: float = 0.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        own = {"collapse": collapse, "sv": sv}
        super().__init__(diffusions.ANGLE, v=v, a=a, z=z, t0=t0, **own, st=st, lapse=lapse)


class DMC(Distribution):
    """The diffusion model for conflict tasks (Ulrich et al. 2015) for one condition, with noise 1.

    A pulse of automatic activation adds to the evidence. Response 1 is the correct one.

    Args:
        v: The drift of the controlled process.
        a: The full separation of the bounds.
        z: The most likely start point, as a fraction of `a`.
        t0: The mean non-decision time, in seconds.
        amplitude: The peak of the pulse, which must be given.
        tau: Its time constant in seconds, which must be given. It peaks at `(shape - 1) * tau`.
        shape: Its shape, at least 1.5.
        start_shape: Both shapes of the start's beta distribution, at least 1. By default, the start
            does not vary.
        congruency: 1 for a congruent trial, 0 for a neutral one and -1 for an incongruent one.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses, as in `DDM`.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> dmc = cf.DMC(v=4, a=1, t0=0.3, amplitude=0.15, tau=0.1, congruency=-1)
        >>> print(dmc.cdf(0, float("inf")).round(3))
        0.05
    """

    def __init__(
        self,
        v: float,
        a: float,
        z: float = 0.5,
        t0: float = 0.0,
        amplitude: float | None = None,
        tau: float | None = None,
        shape: float = 2.0,
        start_shape: float | None = None,
        congruency: float = 1.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        pulse = {"amplitude": amplitude, "tau": tau, "shape": shape, "congruency": congruency}
        start = {
            "z": z,
            "start_shape": FIXED_START if start_shape in (None, math.inf) else start_shape,
        }
        super().__init__(diffusions.DMC, v=v, a=a, t0=t0, **start, **pulse, st=st, lapse=lapse)


class SSP(Distribution):
    """The shrinking spotlight model (White et al. 2011) for one condition, with noise 1.

    Attention narrows from the flankers to the target. Response 1 is the correct one.

    Args:
        v: The drift when all attention is on the target.
        a: The full separation of the bounds.
        z: The start point, as a fraction of `a`.
        t0: The mean non-decision time, in seconds.
        width: The SD of the spotlight at the start, in widths of the target. It must be given.
        shrink: The speed at which that SD falls, per second.
        congruency: 1 for a congruent trial, 0 for a neutral one and -1 for an incongruent one.
        st: The full range of the uniform non-decision time, at most `2 * t0`.
        lapse: The share of trials that are guesses, as in `DDM`.

    Raises:
        InputError: If a value is impossible.

    Examples:
        >>> import choicefit as cf
        >>> ssp = cf.SSP(v=4, a=1.2, t0=0.3, width=1.5, congruency=-1)
        >>> print(ssp.cdf(0, float("inf")).round(3))
        0.157
    """

    def __init__(
        self,
        v: float,
        a: float,
        z: float = 0.5,
        t0: float = 0.0,
        width: float | None = None,
        shrink: float = 10.0,
        congruency: float = 1.0,
        st: float = 0.0,
        lapse: float = 0.0,
    ) -> None:
        spotlight = {"width": width, "shrink": shrink, "congruency": congruency}
        super().__init__(diffusions.SSP, v=v, a=a, z=z, t0=t0, **spotlight, st=st, lapse=lapse)
