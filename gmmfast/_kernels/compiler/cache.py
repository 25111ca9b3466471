"""Compiled kernels on disk, as object files that load without Numba.

A cache that is damaged or cannot be written costs only time.
"""

import hashlib
import os
import threading
import zlib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite.binding as llvm

from .target import CPU_FEATURES, CPU_NAME, REGISTER_BYTES

PREBUILT = Path(__file__).with_name("prebuilt")  # filled when the package is built
# Numba's settings that change machine code.
_SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO", "ENABLE_AVX"
_engines: list[llvm.ExecutionEngine] = []  # which own the loaded code


def _sources(entry: Traversable) -> bytes:
    if entry.is_dir() and entry.name not in ("__pycache__", PREBUILT.name):
        return b"".join(map(_sources, sorted(entry.iterdir(), key=lambda each: each.name)))
    return entry.read_bytes() if entry.name.endswith(".py") else b""


@cache
def _digest() -> bytes:
    """Of all that shapes machine code, so that none ever runs on another CPU or after an edit."""
    settings = [os.environ.get(f"NUMBA_{name}") for name in _SETTINGS]
    target = llvm.get_process_triple(), CPU_NAME, CPU_FEATURES, REGISTER_BYTES, settings
    return hashlib.sha256(repr(target).encode() + _sources(files("gmmfast._kernels"))).digest()


def file_name(kernel: str) -> str:
    """Short, for Windows' limit on paths."""
    return hashlib.sha256(_digest() + kernel.encode()).hexdigest()[:20] + ".o"


def _folders() -> list[Path]:
    """To write to, in order."""
    from platformdirs import user_cache_path

    given = os.environ.get("NUMBA_CACHE_DIR")
    own = Path(given, "gmmfast") if given else PREBUILT.with_name("__pycache__")
    return [own, user_cache_path("gmmfast", False)]


def _read(path: Path) -> int:
    """A file is a checksum, the symbol's name, a zero and the object. Damaged code would crash."""
    with suppress(OSError):
        stored = path.read_bytes()
        if len(stored) > 4 and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
            symbol, _, code = stored[4:].partition(b"\0")
            return _link(symbol.decode(), code)
    return 0


def _link(symbol: str, code: bytes) -> int:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    _engines.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)


def load(kernel: str) -> int:
    """The address of its code, or zero."""
    name = file_name(kernel)
    return _read(PREBUILT / name) or next(filter(None, (_read(f / name) for f in _folders())), 0)


def save(kernel: str, symbol: str, code: bytes) -> None:
    """In the first folder that takes it. `tempfile` would retry for ever where Windows denies."""
    stored, name = symbol.encode() + b"\0" + code, file_name(kernel)
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f"{os.getpid()}.{threading.get_native_id()}.{name[:6]}"
            partial.write_bytes(zlib.crc32(stored).to_bytes(4) + stored)
            partial.replace(folder / name)
            return
