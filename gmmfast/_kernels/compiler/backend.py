"""Numba, which optimises what the kernels emit. It is imported only when something is compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

import numba
from numba.extending import intrinsic

from . import simd
from .internals import compiler_lock, config, relied_on

# No reference counts: kernels allocate nothing.
_SERIAL = {"_nrt": False, "nogil": True, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
_WORDS = (numba.int64,) * 3


class Compiled(NamedTuple):
    address: int
    symbol: str
    code: bytes  # an object file
    dispatcher: Any  # which owns what is at the address


@contextmanager
def _enabled() -> Iterator[None]:
    """Kernels have no Python form, so `NUMBA_DISABLE_JIT` cannot apply to them."""
    config.reload_config()  # now, or compiling would do it and undo this
    before = config.DISABLE_JIT
    config.DISABLE_JIT = 0
    try:
        yield
    finally:
        config.DISABLE_JIT = before


def as_intrinsic(emit: Callable[..., None]) -> Any:
    """For ``@njit`` code to call on three integers, whose LLVM values `emit` gets."""

    def typed(typing_context: Any, first: Any, second: Any, third: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, words: Any) -> Any:
            with simd.emitting(builder):
                emit(*words)
            return context.get_dummy_value()

        return numba.void(*_WORDS), lower

    return intrinsic(typed)


def compiled(function: Any, name: str, **options: Any) -> Compiled:
    """A function of three integers."""
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"gmmfast_{name}"
    with compiler_lock, _enabled():
        dispatcher = numba.njit(**_SERIAL | options)(named)
        dispatcher.compile(_WORDS)
        with relied_on():
            (result,) = dispatcher.overloads.values()
            library, symbol = result.library, result.fndesc.llvm_func_name
            address = int(library.get_pointer_to_function(symbol))
            return Compiled(address, symbol, library._get_compiled_object(), dispatcher)


def emitted(emit: Callable[..., None], name: str) -> Compiled:
    """A serial ``@njit`` function, whose body `emit` writes."""
    wrapper = FunctionType(_wrapper.__code__, globals() | {"_body": as_intrinsic(emit)})
    return compiled(wrapper, name)


_body: Any = None  # each kernel's copy of the wrapper has its own


def _wrapper(first: int, second: int, third: int) -> None:
    _body(first, second, third)
