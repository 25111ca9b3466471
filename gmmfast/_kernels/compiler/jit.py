"""All compilation policy. Nothing is compiled, or read from disk, before it is needed."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import FunctionType
from typing import Any

import numba

from . import cache
from .internals import compiler_lock, config, relied_on
from .records import numba_type
from .routines import invoke
from .simd import micro

# No fastmath: it would break the NaN checks. No reference counts: kernels allocate nothing.
_SERIAL = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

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
    before, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = before


def compiled(
    function: Any, signature: tuple[Any, ...], variant: str, **options: Any
) -> tuple[int, Any]:
    """The address of one signature's code, and the Numba dispatcher that owns it.

    Each variant has a name, and so cache files, of its own: processes that save different
    signatures under one name can corrupt the index.
    """
    named = FunctionType(function.__code__, function.__globals__)
    with compiler_lock, _enabled():
        with relied_on():
            named.__qualname__ = f"{function.__name__}_{variant}_{cache.digest()}"
            dispatcher = numba.njit(**_SERIAL | options)(named)
            _, dispatcher._cache = dispatcher._cache, cache.Cache(named)
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    with relied_on():
        (result,) = dispatcher.overloads.values()
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name)), dispatcher


_KERNELS: dict[str, "Kernel"] = {}


class Kernel:
    """Decorates a serial ``@njit`` function of records and integers, which is called by address.

    It must not raise: it reports through its records.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.name = function, f"{function.__module__}.{function.__name__}"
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
        signature = tuple(
            numba_type(kind, real, stored)
            for name, kind in self.function.__annotations__.items()
            if name != "return"
        )
        return compiled(self.function, signature, f"{real}_{stored}", no_cpython_wrapper=True)


def _named(name: str) -> Kernel:
    return _KERNELS[name]


def _body(first: object, second: object, third: object) -> None:
    """Stands for the micro-kernel of an `emitted` kernel."""


def _wrapper(first: object, second: object, third: object) -> None:
    _body(first, second, third)


def emitted(emit: Callable[..., None], *kinds: type, **fixed: object) -> Kernel:
    """A kernel that is one micro-kernel, with these settings at compile time."""

    def body(*symbols: object) -> None:
        emit(*symbols[: len(kinds)], **fixed)

    name = "_".join([emit.__module__.rpartition(".")[2], emit.__name__, *map(str, fixed.values())])
    function = FunctionType(_wrapper.__code__, globals() | {"_body": micro(body)}, name)
    function.__annotations__ = dict(zip("abc", (*kinds, int, int), strict=False))
    return Kernel(function)


def routine_kernel(function: Callable[..., None]) -> Kernel:
    """Decorates a routine of up to three records and integers, to make it a kernel."""
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    return emitted(wraps(function)(partial(invoke, function)), *kinds)
