"""Decisions from a user's function, ``decide(rng, parameters) -> (response, seconds)``."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from choicefit.compiled import Array, inline, stack_memory
from choicefit.errors import InputError
from choicefit.simulators import streams
from choicefit.simulators.streams import State
from choicefit.simulators.trials import Simulator

# Training gives up cells whose mean RT is longer, which a stepwise simulator is slow to make.
_SLOWEST = 20.0


def uniform(rng: Any) -> float:
    """A uniform number in (0, 1). Outside compiled code, ``rng`` is a numpy generator."""
    return float(rng.random())


def normal(rng: Any) -> float:
    """A standard normal number. Outside compiled code, ``rng`` is a numpy generator."""
    return float(rng.standard_normal())


def _compile(public: Callable[[Any], float], draw: Callable[[State], tuple[State, float]]) -> None:
    """In compiled code, ``rng`` points to the state of the trial's stream."""

    def advance(rng: Any) -> float:
        rng[0], value = draw(rng[0])
        return value

    overload(public, strict=False, jit_options={"forceinline": True})(lambda rng: advance)


_compile(uniform, streams.uniform)
_compile(normal, streams.normal)


class CustomSimulator(Simulator):
    """An impossible response or time becomes a NaN time, before it can index anything."""

    def __init__(self, own: Callable[[Any, Array], tuple[int, float]], responses: int) -> None:
        @inline
        def decide(state: State, p: Array) -> tuple[State, int, float]:
            rng = stack_memory(1, state)
            rng[0] = state
            response, time = own(rng, p[:-3])
            valid = 0 <= response < responses and int(response) == response and 0 <= time < math.inf
            return rng[0], int(response) if valid else 0, time if valid else math.nan

        super().__init__(decide, _SLOWEST, cache=False)

    def trials(self, p: Array, row: Array, responses: int, key: State) -> tuple[Array, Array]:
        response, rt = super().trials(p, row, responses, key)
        if np.isnan(rt).any():
            raise InputError(
                f"decide must return a response from 0 to {responses - 1} and a finite time of 0 "
                f"or more. It did not at p = {p[row[np.isnan(rt).argmax()], :-3].round(3)}."
            )
        return response, rt
