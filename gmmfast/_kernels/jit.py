"""All compilation and cache policy. Nothing is compiled, or read from disk, before it is needed."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

from .records import numba_type
from .routines import invoke
from .simd import micro
from .target import CPU_FEATURES, CPU_NAME, REGISTER_BYTES

# No fastmath: it would break the NaN checks. No reference counts: kernels allocate nothing.
_SERIAL = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_HERE = Path(__file__).parent

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread's lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@cache
def _digest() -> str:
    """Of all that shapes machine code. Numba alone misses an edit to a callee in another file."""
    digest = hashlib.sha256(f"{CPU_NAME} {CPU_FEATURES} {REGISTER_BYTES}".encode())
    for source in sorted(_HERE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


class _ReadOnlyLocator(caching.InTreeCacheLocator):
    """Finds what `precompile` left in a folder that cannot be written now. Numba skips those."""

    def get_cache_path(self) -> str:
        return str(self._folder)

    @classmethod
    def from_function(cls, function: Any, source: str) -> Any:
        locator = cls(function, source)
        folders = [_HERE / "__pycache__"]
        if chosen := vars(numba.config)["CACHE_DIR"]:
            folders = [Path(chosen, cls.get_suitable_cache_subpath(source))]
        for locator._folder in folders:
            if any(locator._folder.glob(f"*.{function.__qualname__}-*.nbi")):
                return locator
        return None


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_ReadOnlyLocator, *caching.CompileResultCacheImpl._locator_classes)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full or read-only disk costs the next start, not this fit
            super().save_overload(signature, result)


def compiled(function: Any, signature: tuple[Any, ...], variant: str, **options: Any) -> Any:
    """A Numba dispatcher for one signature.

    Each variant has a name, and so cache files, of its own: processes that save different
    signatures under one name can corrupt the index.
    """
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{variant}_{_digest()}"
    dispatcher = numba.njit(**_SERIAL | options)(named)
    with suppress(RuntimeError):  # no folder is writable: compile in memory
        dispatcher._cache = _Cache(named)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def address_of(dispatcher: Any) -> int:
    (result,) = dispatcher.overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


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
            with global_compiler_lock:
                if (real, stored) not in self.variants:
                    self.variants[real, stored] = self._compile(real, stored)
        return self.variants[real, stored][0]

    def _compile(self, real: str, stored: str) -> tuple[int, Any]:
        signature = tuple(
            numba_type(kind, real, stored)
            for name, kind in self.function.__annotations__.items()
            if name != "return"
        )
        dispatcher = compiled(self.function, signature, f"{real}_{stored}", no_cpython_wrapper=True)
        return address_of(dispatcher), dispatcher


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
