"""Compiled kernels on disk. A cache that is damaged or cannot be written costs only time."""

import hashlib
import pickle
import zlib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import numba

from .internals import caching, config, relied_on
from .target import CPU_FEATURES, CPU_NAME, REGISTER_BYTES

# Numba's settings that change machine code, and that its own key leaves out.
_SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"


def _sources(entry: Traversable) -> bytes:
    if entry.is_dir() and entry.name != "__pycache__":
        return b"".join(map(_sources, sorted(entry.iterdir(), key=str)))
    return entry.read_bytes() if entry.name.endswith(".py") else b""


@cache
def _source_digest() -> bytes:
    """Of every kernel. Numba alone misses an edit to a callee in another file."""
    return hashlib.sha256(_sources(files("gmmfast._kernels"))).digest()


def digest() -> str:
    """Of all that shapes machine code."""
    settings = [getattr(config, name) for name in _SETTINGS]
    target = numba.__version__, CPU_NAME, CPU_FEATURES, REGISTER_BYTES, settings
    return hashlib.sha256(repr(target).encode() + _source_digest()).hexdigest()[:12]


with relied_on():

    class _ReadOnlyLocator:
        """The folder that `precompile` would have filled. Numba skips one that it cannot write."""

        @classmethod
        def from_function(cls, function: Any, source: str) -> Any:
            kind = (
                caching.UserProvidedCacheLocator if config.CACHE_DIR else caching.InTreeCacheLocator
            )
            return kind(function, source)

    class _Checked(caching.CompileResultCacheImpl):
        """With a checksum, since damaged machine code would crash the process."""

        def reduce(self, result: Any) -> tuple[int, bytes]:
            payload = caching.dumps(super().reduce(result))
            return zlib.crc32(payload), payload

        def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
            is_whole = zlib.crc32(stored[1]) == stored[0]
            return super().rebuild(context, pickle.loads(stored[1])) if is_whole else None

    class _Writable(caching.FunctionCache):
        _impl_class = _Checked

    class _ReadOnly(caching.FunctionCache):
        class _impl_class(_Checked):
            _locator_classes = (_ReadOnlyLocator,)

    class Cache(caching.NullCache):
        """Reads that folder and the first writable one, and writes to the second."""

        def __init__(self, function: Any) -> None:
            self.writable = caching.NullCache()
            with suppress(RuntimeError):  # there is none
                self.writable = _Writable(function)
            self.readable = [self.writable]
            with suppress(OSError):  # the source is not a file
                self.readable.append(_ReadOnly(function))

        def load_overload(self, signature: Any, context: Any) -> Any:
            for folder in self.readable:
                with suppress(Exception):  # unpickling a damaged file can raise anything
                    if found := folder.load_overload(signature, context):
                        return found
            return None

        def save_overload(self, signature: Any, result: Any) -> None:
            with suppress(OSError):
                self.writable.flush()  # an index has one entry, so this loses only a damaged one
                self.writable.save_overload(signature, result)
