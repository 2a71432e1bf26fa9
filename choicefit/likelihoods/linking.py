"""Routines that are compiled by themselves, and that kernels call by name or by address.

Numba optimises a routine again inside each of its callers, and theirs. For the large routines of
the diffusions' solver that takes minutes. A call across this boundary takes nanoseconds, and lets
one cached solver serve every diffusion. No exception can cross it.
"""

import contextlib
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable

from choicefit.compiled import OPTIONS, named_for_cache

VECTOR, MATRIX = types.float64[::1], types.float64[:, ::1]

_SEPARATE: list[tuple[Callable[..., Any], Any]] = []


def compile_alone(function: Callable[..., Any], signature: Any, keep: bool = True) -> Any:
    """The compiled function, whose ``address`` is valid while it lives. ``keep`` caches it."""
    compiled = CFunc(function, (signature.args, signature.return_type), {}, OPTIONS)
    if keep:
        with contextlib.suppress(RuntimeError):  # no folder is writable, so each run compiles
            compiled.enable_caching()
    compiled.compile()
    return compiled


def separate(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a routine with these numba types. ``link`` must run before any of its callers."""

    def declare(function: Callable[..., Any]) -> Any:
        _SEPARATE.append((named_for_cache(function), result(*arguments)))
        symbol, given = _symbol(function), types.BaseTuple.from_types(arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = ir.FunctionType(
                context.get_value_type(result), [*map(context.get_value_type, arguments)]
            )
            callee = cgutils.get_or_insert_function(builder.module, kind, symbol)
            return builder.call(callee, cgutils.unpack_tuple(builder, values[0]))

        def type_call(context: Any, values: Any) -> Any:
            return result(given), generate

        by_name: Any = intrinsic(type_call)

        def caller(*values: Any) -> Any:
            return by_name(values)

        caller.__qualname__ = f"call_{function.__qualname__}"
        return register_jitable(forceinline=True)(caller)

    return declare


def _symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


@cache
def link() -> list[Any]:
    """Compile or load each separate routine, in the order of their definitions, and keep them."""
    linked = []
    for function, signature in _SEPARATE:
        linked.append(compile_alone(function, signature))
        binding.add_symbol(_symbol(function), linked[-1].address)
    return linked


def _type_call(context: Any, address: Any, like: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[2])
        kind = ir.FunctionType(values[1].type, [x.type for x in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return like(types.intp, like, arguments), generate


call: Any = intrinsic(_type_call)
"""``(address, like, arguments)`` calls a compiled function, whose result is like ``like``."""
