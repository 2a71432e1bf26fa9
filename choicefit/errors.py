"""The error that users can act on."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """The data, the model or an argument cannot be used. The message says why and what to do.

    It is a `ValueError`. The command prints the message and exits with status 2.

    Examples:
        >>> import choicefit as cf
        >>> try:
        ...     cf.Model("dddm")
        ... except cf.InputError as error:
        ...     print("Did you mean 'ddm'?" in str(error))
        True
    """


class FailedChecks(UserWarning):
    """The warning that a fit failed its checks, so that its estimates cannot be trusted."""


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Items as a comma-separated list, cut short after ``limit``.

    >>> listing(range(5), limit=3)
    '0, 1, 2 and 2 more'
    """
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def clauses(*findings: str) -> str:
    """Those that are not empty, as one note."""
    return "; ".join(filter(None, findings))


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not among ``choices``, suggesting the nearest."""
    names = [str(choice) for choice in choices]
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"There is no {kind} {name!r}.{hint} Choose from: {listing(names, 30)}.")


def whole_number(name: str, value: Any, low: int, high: float = float("inf")) -> int:
    """An argument as an int within its limits."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"from {low} to {high}" if high < float("inf") else f"of {low} or more"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)
