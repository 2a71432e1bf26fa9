"""How the solver reaches the routines that define a diffusion: by address.

Its parameters ``p`` are the three addresses, as floats, and then the decision parameters.
"""

from typing import Any

import numba
import numpy as np
from numba import types

from choicefit.compiled import Array, inline, named_for_cache
from choicefit.likelihoods.linking import VECTOR, call, compile_alone
from choicefit.simulators.diffusions import Constants, Diffusion

_CONSTANTS, _DRIFT, _SEPARATION, _OWN = range(4)
_LIKE = Constants(0.0, 0.0, 0.0, 0.0, 0.0)
_SIGNATURES = (
    numba.typeof(_LIKE)(VECTOR),
    types.float64(VECTOR, types.float64),
    types.UniTuple(types.float64, 2)(VECTOR, types.float64),
)


def compile_routines(diffusion: Diffusion, cache: bool) -> list[Any]:
    """The compiled routines. They are cached on disk unless they hold a user's code."""
    return [
        compile_alone(named_for_cache(_copy(function)), signature, cache)
        for function, signature in zip(diffusion, _SIGNATURES, strict=True)
    ]


def _copy(function: Any) -> Any:
    """Renaming the routine itself would rename the simulators that close over it."""
    return type(function)(
        function.__code__, function.__globals__, function.__name__, None, function.__closure__
    )


def with_addresses(routines: list[Any], values: Array) -> Array:
    """Put the addresses before the parameters, which are on the first axis."""
    result = np.empty((_OWN + len(values), *values.shape[1:]))
    result[_OWN:], result[:_OWN].T[...] = values, [x.address for x in routines]
    return result


@inline
def constants(p: Array) -> Any:
    return call(int(p[_CONSTANTS]), _LIKE, (p[_OWN:],))


@inline
def drift(p: Array, t: float) -> Any:
    return call(int(p[_DRIFT]), 0.0, (p[_OWN:], t))


@inline
def separation(p: Array, t: float) -> Any:
    return call(int(p[_SEPARATION]), (0.0, 0.0), (p[_OWN:], t))
