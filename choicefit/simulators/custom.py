"""Decisions from a user's function, ``decide(rng, parameters) -> (response, seconds)``."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.extending import overload

from choicefit.compiled import Array, inline, stack_memory
from choicefit.errors import InputError
from choicefit.simulators import streams, watchdog
from choicefit.simulators.streams import State
from choicefit.simulators.trials import INVALID, Simulator

# Training gives up cells whose mean RT is longer, which a stepwise simulator is slow to make.
_SLOWEST = 20.0
# Enough for ten accumulators to take steps of a tenth of a millisecond for a quarter of an hour.
_MOST_DRAWS = 100_000_000
_NOT_YET = -1.0

_LOOP = (
    "The likely cause is a loop that never ends, as when a walk drifts away from its only "
    "boundary. Give the loop a time limit, or choose priors that rule such values out."
)
UNDECLARED = "p has only the parameters that are declared, counted from p[0]"


class _TooManyDraws(Exception):
    """Ends a decision from inside compiled code."""


def uniform(rng: Any) -> float:
    """A uniform number in (0, 1). Outside compiled code, ``rng`` is a numpy generator."""
    return float(rng.random())


def normal(rng: Any) -> float:
    """A standard normal number. Outside compiled code, ``rng`` is a numpy generator."""
    return float(rng.standard_normal())


def _compile(public: Callable[[Any], float], draw: Callable[[State], tuple[State, float]]) -> None:
    """In compiled code, ``rng`` points to the state of the trial's stream and a count of draws."""

    def advance(rng: Any) -> float:
        rng[1] += np.uint64(1)
        if rng[1] > np.uint64(_MOST_DRAWS):
            raise _TooManyDraws
        rng[0], value = draw(rng[0])
        return value

    overload(public, strict=False, jit_options={"forceinline": True})(lambda rng: advance)


_compile(uniform, streams.uniform)
_compile(normal, streams.normal)


class CustomSimulator(Simulator):
    """Turns whatever goes wrong in a user's function into an error that names the values.

    An impossible response or time becomes a NaN time, before it can index anything. Training goes
    further out than the priors do, so it leaves out such cells beyond ``ranges`` (2, parameters).
    """

    def __init__(
        self,
        own: Callable[[Any, Array], tuple[int, float]],
        responses: int,
        names: Sequence[str],
        ranges: Array,
    ) -> None:
        size = len(names)

        @inline
        def decide(state: State, p: Array) -> tuple[State, int, float]:
            rng = stack_memory(2, state)
            rng[0], rng[1] = state, np.uint64(0)
            response, time = own(rng, p[:size])
            valid = 0 <= response < responses and int(response) == response and 0 <= time < math.inf
            return rng[0], int(response) if valid else 0, time if valid else math.nan

        super().__init__(decide, _SLOWEST, cache=False)
        self.ranges, self._names, self._responses = ranges, names, responses

    def at(self, p: Array) -> str:
        """A row of parameters, in words."""
        return ", ".join(f"{name} = {x:.3g}" for name, x in zip(self._names, p, strict=False))

    def failure(self, function: str, error: Exception, p: Array) -> InputError:
        """Numba's errors for an index past the end and for unpacking name nothing."""
        vague = isinstance(error, IndexError) or not str(error)
        hint = f" Note that {UNDECLARED}." if vague else ""
        return InputError(f"{function} raised {error!r} at {self.at(p)}.{hint}")

    def _invalid(self, p: Array) -> InputError:
        return InputError(
            f"decide must return a response from 0 to {self._responses - 1} and a finite time of 0 "
            f"or more. It did not at {self.at(p)}. Correct it, or choose priors that rule such "
            "values out."
        )

    def _endless(self, p: Array) -> InputError:
        return InputError(
            f"decide had not ended after {_MOST_DRAWS:,} random numbers at {self.at(p)}. {_LOOP}"
        )

    def _run(
        self, work: Callable[[], None], progress: Callable[[], int], current: Callable[[], Array]
    ) -> None:
        """``current`` gives the parameters of the trial that is being simulated."""
        try:
            watchdog.call(work, progress)
        except _TooManyDraws:
            raise self._endless(current()) from None
        except TimeoutError:
            raise InputError(
                f"decide had not ended after {watchdog.PATIENCE} seconds at {self.at(current())}. "
                f"{_LOOP} It keeps a core busy until Python exits."
            ) from None
        except Exception as error:
            raise self.failure("decide", error, current()) from None

    def _fill(
        self,
        p: Array,
        row: Array,
        responses: int,
        key: State,
        first: int,
        response: Array,
        rt: Array,
    ) -> None:
        fill = self._fill_trials
        # Compiling must not count as a trial that never ends.
        fill(p, row[:0], responses, key, first, response[:0], rt[:0])
        rt[:] = _NOT_YET
        self._run(
            partial(fill, p, row, responses, key, first, response, rt),
            lambda: int(np.count_nonzero(rt != _NOT_YET)),
            lambda: p[row[np.argmax(rt == _NOT_YET)]],
        )
        if np.isnan(rt).any():
            raise self._invalid(p[row[np.isnan(rt).argmax()]])

    def cells(
        self, p: Any, windows: Any, responses: int, key: State, response: Any, rt: Any
    ) -> None:
        def unfinished() -> Array:
            return np.asarray(p[rt[:, -1] == 0].cpu())

        work = partial(self.fill_cells, p, windows, responses, key, response, rt)
        if p.is_cuda:  # there, an exception only ends its own cell's thread
            work()
        else:
            self.fill_cells(p[:0], windows[:0], responses, key, response[:0], rt[:0])
            self._run(work, lambda: int(rt.count_nonzero()), lambda: unfinished()[0])
        if len(left := unfinished()):
            raise self._endless(left[0])
        failed = np.asarray(p[response[:, -1] == INVALID, : len(self._names)].cpu())
        if (likely := (failed == failed.clip(*self.ranges)).all(axis=1)).any():
            raise self._invalid(failed[likely][0])
