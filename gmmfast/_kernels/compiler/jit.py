"""All compilation policy. Nothing is compiled, or read from disk, before it is needed."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import cache, simd, symbols
from .routines import invoke

if TYPE_CHECKING:
    from .backend import Compiled

LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread's lock for ever.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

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
        self.addresses: dict[tuple[str, str], int] = {}
        self.compiled: list[Compiled] = []  # the variants that were not in the cache
        _KERNELS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name: an address means nothing in another process."""
        return _named, (self.name,)

    def address(self, real: str = "float64", stored: str = "float64") -> int:
        """Of the variant that computes in dtype `real` on data of dtype `stored`."""
        if (real, stored) not in self.addresses:
            with LOCK:
                if (real, stored) not in self.addresses:
                    self.addresses[real, stored] = self._load(real, stored)
        return self.addresses[real, stored]

    def _load(self, real: str, stored: str) -> int:
        name = f"{self.name}_{real}_{stored}"
        if address := cache.load(name):
            return address
        self.compiled.append(found := self.compile(real, stored))
        cache.save(name, found.symbol, found.code)
        return found.address

    def compile(self, real: str = "float64", stored: str = "float64") -> "Compiled":
        from . import backend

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

        return backend.emitted(emit, f"{self.name}_{real}_{stored}")


def _named(name: str) -> Kernel:
    return _KERNELS[name]
