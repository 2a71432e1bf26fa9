"""How numba kernels are compiled and spread over cores or a GPU."""

import contextlib
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

type Array = NDArray[Any]

# Fused multiply-adds only: the kernels rely on infinities and on the order of their additions.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}


def _renamed(function: Callable[..., Any], digest: int = 0) -> Callable[..., Any]:
    """Put what a function closes over into its name.

    Numba tells closures of one name apart by a counter that starts anew in each process. Two
    families' kernels, cached by different processes, could then share a symbol and run each other.
    """
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [f"{x.__module__}.{x.__qualname__}" if callable(x) else repr(x) for x in held]
    if names or digest:
        function.__qualname__ += f"_{zlib.crc32(' '.join(names).encode(), digest):08x}"
    return function


def routine(function: Callable[..., Any]) -> Any:
    """A function for kernels to call, close over or pass on. Unlike ``njit``, they can cache."""
    return register_jitable(**OPTIONS)(_renamed(function))


def inline(function: Callable[..., Any]) -> Any:
    """A routine inlined into its caller, so that the loop around it can be vectorised."""
    return register_jitable(forceinline=True, **OPTIONS)(_renamed(function))


def _type_stack_memory(context: Any, size: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(like), count)

    count = size.literal_value
    return numba.types.CPointer(like)(size, like), generate


stack_memory: Any = intrinsic(prefer_literal=True)(_type_stack_memory)
"""A pointer to ``size`` numbers ``like`` this one. An array would cost more than a trial."""

_SOURCES = sorted(
    path
    for pattern in (
        "simulators/*.py",
        "likelihoods/*.py",
        "networks/features.py",
        "hierarchy/limits.py",
        "hierarchy/linalg.py",
    )
    for path in Path(__file__).parent.glob(pattern)
)
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def named_for_cache(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function under a name that changes whenever a shared routine does.

    Numba notices changes only in the file that defines the function. It names cache files after the
    function, so a digest of the shared routines in that name keeps stale machine code from being
    loaded.
    """
    return _renamed(function, _DIGEST)


def kernel(function: Callable[..., Any], cache: bool = True) -> Any:
    """An entry point called from Python, cached on disk unless it holds a user's code."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(named_for_cache(function))
    if cache:
        with contextlib.suppress(RuntimeError):  # no folder is writable, so each run compiles
            dispatcher.enable_caching()
    return dispatcher


class RowKernel:
    """Calls ``body(i, *arguments)`` for each row i of the first argument, wherever that lives.

    Arguments are numbers and torch tensors. A CPU loops over rows, and a GPU has a thread for each.
    """

    def __init__(self, body: Callable[..., None], cache: bool = True) -> None:
        self.body = body = routine(body)

        def loop(arguments: tuple[Any, ...]) -> None:
            for i in range(len(arguments[0])):
                body(i, *arguments)

        self._loop = kernel(loop, cache)

    def __call__(self, *arguments: Any) -> None:
        if arguments[0].is_cuda:
            from choicefit import gpu  # it needs the gpu extra

            gpu.launch(self.body, arguments)
        else:
            self._loop(tuple(x if np.isscalar(x) else x.numpy() for x in arguments))


def on_all_cores(work: Callable[[int, int], object], size: int, grain: int) -> None:
    """Call ``work(start, stop)`` on slices of ``range(size)``, each of ``grain`` or more.

    Plain threads over kernels that release the GIL survive a fork and may be nested, which the
    threading layers of numba do not. ``NUMBA_NUM_THREADS`` limits them. Asking numba for its thread
    count would start OpenMP, which replaces the limit that the user gave torch.
    """
    threads = min(numba.config.NUMBA_NUM_THREADS, size // grain)  # type: ignore[attr-defined]
    if threads <= 1:
        work(0, size)
        return
    edges = np.linspace(0, size, threads + 1).astype(int).tolist()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, edges[:-1], edges[1:]))
