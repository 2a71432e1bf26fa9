"""How numba kernels are compiled and spread over cores."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Fused multiply-adds only: the kernels rely on infinities and on the order of their additions.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}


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
    return register_jitable(**_OPTIONS)(_renamed(function))


def inline(function: Callable[..., Any]) -> Any:
    """A routine inlined into its caller, so that the loop around it can be vectorised."""
    return register_jitable(forceinline=True, **_OPTIONS)(_renamed(function))


def _type_stack_memory(context: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(numba.float64), count)

    count = size.literal_value
    return numba.types.CPointer(numba.float64)(size), generate


stack_memory: Any = intrinsic(prefer_literal=True)(_type_stack_memory)
"""A pointer to a constant number of floats. Allocating an array would cost more than a trial."""

_SOURCES = sorted(
    path
    for name in ("simulators", "likelihoods")
    for path in Path(__file__).parent.glob(f"{name}/*.py")
)
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point called from Python, cached on disk.

    Numba notices changes only in the function's own file. It names cache files after the function,
    so a digest of the shared routines in that name keeps stale machine code from being loaded.
    """
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(_renamed(function, _DIGEST))


def on_all_cores(work: Callable[[int, int], object], size: int, grain: int) -> None:
    """Call ``work(start, stop)`` on slices of ``range(size)``, each of ``grain`` or more.

    Plain threads over kernels that release the GIL survive a fork and may be nested, which numba's
    own threading layers do not. ``NUMBA_NUM_THREADS`` and ``numba.set_num_threads`` limit them.
    """
    threads = 1 if size < 2 * grain else min(numba.get_num_threads(), size // grain)
    if threads == 1:
        work(0, size)
        return
    edges = np.linspace(0, size, threads + 1).astype(int).tolist()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, edges[:-1], edges[1:]))
