"""Launching a routine on a GPU, with a thread for each row. Only training imports this."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

_BLOCK = 64


@cache
def kernel(body: Callable[..., None]) -> Any:
    def thread(arguments: tuple[Any, ...]) -> None:
        i = cuda.grid(1)  # type: ignore
        if i < len(arguments[0]):
            body(i, *arguments)

    return cuda.jit(thread)


def launch(body: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """Call ``body(i, *arguments)`` for each row i of the first of these tensors and numbers."""
    if rows := len(arguments[0]):
        # Numba and torch share the default stream, so each waits for the other's work.
        shared = tuple(x if np.isscalar(x) else cuda.as_cuda_array(x) for x in arguments)
        kernel(body)[-(-rows // _BLOCK), _BLOCK](shared)
