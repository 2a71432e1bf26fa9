"""The public distributions: one condition with known parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from choicefit.compiled import Array
from choicefit.errors import InputError, whole_number
from choicefit.families import accumulators, ddm
from choicefit.families.family import Family
from choicefit.simulators.streams import key_from


@dataclass(frozen=True)
class Sample:
    """Simulated trials: 0-based responses, and RTs in seconds."""

    response: Array
    rt: Array


class Distribution:
    """The joint distribution of response and RT in one cell of a family."""

    def __init__(self, family: Family, **parameters: Any) -> None:
        self.parameters = parameters
        arrays = {name: np.asarray(value) for name, value in parameters.items()}
        count = max(value.size for value in arrays.values())
        self.family = family.sized(max(count, 2)) if family.has_accumulators else family
        values: list[float] = []
        for p in family.parameters:
            given, size = arrays[p.name], self.family.responses if p.per_accumulator else 1
            if given.dtype.kind not in "iuf" or given.shape not in ((), (size,)):
                options = f", or {size}: one for each accumulator" if p.per_accumulator else ""
                raise InputError(
                    f"{p.name} must be one number{options}, not {parameters[p.name]!r}."
                )
            values += given.tolist() if given.ndim else [given.item()] * size
        self.family.check(np.array(values, dtype=float))
        self.values = self.family.clip(np.array(values, dtype=float))
        """The parameters in the order of the family's slots."""

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({values})"

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> Sample:
        """Draw ``n`` trials, on all cores. A seed gives one result at any thread count."""
        family, rows = self.family, np.broadcast_to(np.int64(0), whole_number("n", n, 0))
        return Sample(
            *family.simulator.trials(self.values[None], rows, family.responses, key_from(seed))
        )

    def logpdf(self, response: ArrayLike, rt: ArrayLike) -> Array:
        """The log of the joint density of ``response`` and ``rt``, which are broadcast."""
        return self._evaluate("logpdf", response, rt)

    def cdf(self, response: ArrayLike, rt: ArrayLike) -> Array:
        """The probability of giving ``response`` by ``rt``. At infinity, that of the response."""
        return self._evaluate("cdf", response, rt)

    def _evaluate(self, kind: str, response: ArrayLike, rt: ArrayLike) -> Array:
        family = self.family
        try:
            response, rt = np.broadcast_arrays(response, np.asarray(rt, dtype=float))
        except ValueError as error:
            raise InputError(
                f"response and rt must be numbers of matching shapes: {error}"
            ) from None
        if np.isnan(rt).any():
            raise InputError("rt contains NaN.")
        chosen = [response == r for r in range(family.responses)]
        if sum(np.count_nonzero(rows) for rows in chosen) != rt.size:
            raise InputError(f"A response must be a whole number from 0 to {family.responses - 1}.")
        out = np.empty(rt.shape)
        for r, rows in enumerate(chosen):
            out[rows] = family.likelihood.of_trials(
                kind, self.values, r, family.responses, rt[rows]
            )
        if kind == "logpdf":
            out[np.isinf(rt)] = -np.inf
        return out[()]


class DDM(Distribution):
    """The diffusion decision model with noise 1.

    ``a`` is the full separation, and response 1 the upper boundary. ``z`` and its full range
    ``sz`` are fractions of ``a``. ``t0`` is the mean non-decision time and ``st`` its full range.

    >>> ddm = DDM(v=1, a=2, z=0.5, t0=0.3)
    >>> print(ddm.cdf(1, np.inf).round(4))  # 1 / (1 + exp(-v a))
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

    >>> print(LBA(v=[2, 2, 2], A=0.5, B=0.5).cdf(0, np.inf).round(4))
    0.3333
    """

    _FAMILY = accumulators.LBA


class Race(_Accumulators):
    """Racing noisy accumulators: the LBA plus within-trial noise 1. ``sv`` is 0 by default."""

    _FAMILY = accumulators.RACE
