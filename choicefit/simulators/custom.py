"""Decisions from a user's function, ``decide(rng, parameters) -> (response, seconds)``."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import numpy as np
from numba.extending import overload

from choicefit.compiled import Array, inline, stack_memory
from choicefit.errors import InputError
from choicefit.simulators import streams
from choicefit.simulators.streams import State
from choicefit.simulators.trials import INVALID, Simulator

# Training gives up cells whose mean RT is longer, which a stepwise simulator is slow to make.
_SLOWEST = 20.0
# Enough for ten accumulators to take steps of a tenth of a millisecond for a quarter of an hour.
_MOST_DRAWS = 100_000_000
_NOT_YET = -1.0
_STATE, _DRAWS = range(2)

PATIENCE = 20
"""The seconds without a finished trial after which a simulation is given up."""

_LOOP = (
    "The likely cause is a loop that never ends, as when a walk drifts away from its only "
    "boundary. Give the loop a time limit, or choose priors that rule such values out."
)
UNDECLARED = "p has only the parameters that are declared, counted from p[0]"


class _TooManyDraws(Exception):
    """Ends a decision from inside compiled code."""


def uniform(rng: Any) -> float:
    """Draw a uniform number, inside the `decide` function of a custom family.

    Args:
        rng: The first argument of `decide`. To try the function in plain Python, pass a numpy
            generator.

    Returns:
        A number between 0 and 1.

    Examples:
        >>> import choicefit as cf
        >>> import numpy as np
        >>> def decide(rng, p):
        ...     chance, seconds = p
        ...     return int(cf.uniform(rng) < chance), seconds
        >>> decide(np.random.default_rng(1), [0.9, 0.5])
        (1, 0.5)
    """
    return float(rng.random())


def normal(rng: Any) -> float:
    """Draw a standard normal number, inside the `decide` function of a custom family.

    Args:
        rng: The first argument of `decide`. To try the function in plain Python, pass a numpy
            generator.

    Returns:
        A number from the normal distribution with mean 0 and SD 1.

    Examples:
        >>> import choicefit as cf
        >>> import numpy as np
        >>> def decide(rng, p):
        ...     evidence, seconds = p
        ...     return int(evidence + cf.normal(rng) > 0), seconds
        >>> decide(np.random.default_rng(1), [1.5, 0.5])
        (1, 0.5)
    """
    return float(rng.standard_normal())


def _compile(public: Callable[[Any], float], draw: Callable[[State], tuple[State, float]]) -> None:
    """In compiled code, ``rng`` points to the state of the trial's stream and a count of draws."""

    def advance(rng: Any) -> float:
        rng[_DRAWS] += np.uint64(1)
        if rng[_DRAWS] > np.uint64(_MOST_DRAWS):
            raise _TooManyDraws
        rng[_STATE], value = draw(rng[_STATE])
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
        function: Callable[[Any, Array], tuple[int, float]],
        responses: int,
        names: Sequence[str],
        ranges: Array,
    ) -> None:
        size = len(names)

        @inline
        def decide(state: State, p: Array) -> tuple[State, int, float]:
            rng = stack_memory(2, state)
            rng[_STATE], rng[_DRAWS] = state, np.uint64(0)
            response, time = function(rng, p[:size])
            valid = 0 <= response < responses and int(response) == response and 0 <= time < math.inf
            return rng[_STATE], int(response) if valid else 0, time if valid else math.nan

        super().__init__(decide, _SLOWEST, cache=False)
        self.ranges, self._names, self._responses = ranges, names, responses

    def at(self, p: Array) -> str:
        """A row of parameters, in words."""
        return ", ".join(f"{name} = {x:.3g}" for name, x in zip(self._names, p, strict=False))

    def failure(self, function: str, error: BaseException, p: Array) -> InputError:
        """The error to show when the user's ``function`` has raised ``error`` at ``p``."""
        if isinstance(error, _TooManyDraws):
            count = f"{_MOST_DRAWS:,} random numbers"
            return InputError(f"decide had not ended after {count} at {self.at(p)}. {_LOOP}")
        # Numba's errors for an index past the end and for unpacking name nothing.
        vague = isinstance(error, IndexError) or not str(error)
        hint = f" Note that {UNDECLARED}." if vague else ""
        return InputError(f"{function} raised {error!r} at {self.at(p)}.{hint}")

    def _invalid(self, p: Array) -> InputError:
        return InputError(
            f"decide must return a response from 0 to {self._responses - 1} and a finite time of 0 "
            f"or more. It did not at {self.at(p)}. Correct it, or choose priors that rule such "
            "values out."
        )

    def _run(
        self, work: Callable[[], object], progress: Callable[[], int], current: Callable[[], Array]
    ) -> None:
        """Run compiled code that may never return, and that no signal can interrupt.

        It has a daemon thread, so the caller hears Ctrl-C and Python can exit without it. Waits are
        counted in place of reading a clock, which would run on while a laptop sleeps.

        Args:
            work: The simulation.
            progress: Gives a count that changes as long as trials are being finished.
            current: Gives the parameters of the trial that is being simulated.
        """
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        before, idle = -1, 0
        while wait([outcome], timeout=1).not_done:
            now = progress()
            before, idle = now, idle + 1 if now == before else 0
            if idle >= PATIENCE:
                raise InputError(
                    f"decide had not ended after {PATIENCE} seconds at {self.at(current())}. "
                    f"{_LOOP} It keeps a core busy until Python exits."
                )
        if error := outcome.exception():
            raise self.failure("decide", error, current())

    def _fill(self, p: Array, row: Array, response: Array, rt: Array, *rest: Any) -> None:
        # Compiling must not count as a trial that never ends.
        self._fill_trials(p, row[:0], response[:0], rt[:0], *rest)
        rt[:] = _NOT_YET
        self._run(
            partial(self._fill_trials, p, row, response, rt, *rest),
            lambda: int(np.count_nonzero(rt != _NOT_YET)),
            lambda: p[row[np.argmax(rt == _NOT_YET)]],
        )
        if np.isnan(rt).any():
            raise self._invalid(p[row[np.isnan(rt).argmax()]])

    def cells(self, *arguments: Any) -> None:
        p, windows, responses, key, response, rt = arguments

        def unfinished() -> Array:
            return np.asarray(p[rt[:, -1] == 0].cpu())

        work = partial(self.fill_cells, *arguments)
        if p.is_cuda:  # there, an exception only ends the thread of one cell
            work()
        else:
            self.fill_cells(p[:0], windows[:0], responses, key, response[:0], rt[:0])
            self._run(work, lambda: int(rt.count_nonzero()), lambda: unfinished()[0])
        if len(left := unfinished()):
            raise self.failure("decide", _TooManyDraws(), left[0])
        failed = np.asarray(p[response[:, -1] == INVALID, : len(self._names)].cpu())
        if (likely := (failed == failed.clip(*self.ranges)).all(axis=1)).any():
            raise self._invalid(failed[likely][0])
