"""All compilation policy. Nothing is compiled, or read from disk, before it is needed."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numba
from numba.extending import intrinsic

from . import cache, simd, symbols
from .internals import compiler_lock, config, relied_on
from .routines import invoke

# No reference counts: kernels allocate nothing.
_SERIAL = {"_nrt": False, "nogil": True, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
_WORDS = (numba.int64,) * 3

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread's lock for ever.
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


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


def compiled(function: Any, name: str, **options: Any) -> tuple[int, Any]:
    """The address of the code for a function of three integers, and the dispatcher that owns it.

    Each variant has a name, and so cache files, of its own: processes that save different
    signatures under one name can corrupt the index.
    """
    named = FunctionType(function.__code__, function.__globals__)
    with compiler_lock, _enabled():
        with relied_on():
            named.__qualname__ = f"{name}_{cache.digest()}"
            dispatcher = numba.njit(**_SERIAL | options)(named)
            _ = dispatcher._cache
            dispatcher._cache = cache.Cache(named)
        dispatcher.compile(_WORDS)
    dispatcher.disable_compile()
    with relied_on():
        (result,) = dispatcher.overloads.values()
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name)), dispatcher


_KERNELS: dict[str, "Kernel"] = {}


class Kernel:
    """Decorates a routine of up to three records and integers, to be called by address.

    It is a serial ``@njit`` function, which cannot raise: it reports through its records. A
    micro-kernel can be one too, with `fixed` as its settings at compile time.
    """

    def __init__(self, function: Callable[..., None], **fixed: object) -> None:
        self.function, self.fixed = function, fixed
        module = function.__module__.rpartition(".")[2]
        self.name = "_".join([module, function.__name__, *map(str, fixed.values())])
        self.variants: dict[tuple[str, str], tuple[int, Any]] = {}
        _KERNELS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name: an address means nothing in another process."""
        return _named, (self.name,)

    def address(self, real: str = "float64", stored: str = "float64") -> int:
        """Of the variant that computes in dtype `real` on data of dtype `stored`."""
        if (real, stored) not in self.variants:
            with compiler_lock:
                if (real, stored) not in self.variants:
                    self.variants[real, stored] = self._compile(real, stored)
        return self.variants[real, stored][0]

    def _compile(self, real: str, stored: str) -> tuple[int, Any]:
        def emit(*words: Any) -> None:
            symbols.DTYPES.update(real=real, stored=stored)
            kinds = [
                v
                for k, v in self.function.__annotations__.items()
                if k not in ("return", *self.fixed)
            ]
            given = map(symbols.symbol, words, map(symbols.kind_for, kinds))
            if self.function in simd.MICRO_KERNELS:
                self.function(*given, **self.fixed)
            else:
                invoke(self.function, *given)

        wrapper = FunctionType(_wrapper.__code__, globals() | {"_body": as_intrinsic(emit)})
        return compiled(wrapper, f"{self.name}_{real}_{stored}")


def _named(name: str) -> Kernel:
    return _KERNELS[name]


_body: Any = None  # each kernel's copy of the wrapper has its own


def _wrapper(first: int, second: int, third: int) -> None:
    _body(first, second, third)
