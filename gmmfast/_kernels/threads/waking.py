"""Which workers a call wakes: a Python thread pool's, or those of the ``prange`` shell.

The pool's cost nothing to set up and give way on a busy machine, but each takes 30 microseconds to
wake. The shell's wake at once, but it takes 1.5 s to load and compile, and it waits for every one
of them. So it serves once the pool has cost as much, and then while the machine has cores to spare.
It is for Linux alone: on macOS it could load a second OpenMP runtime beside scikit-learn's.
"""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..compiler.jit import LOCK

WAKES_PER_SHELL = 50_000
_woken = 0


def _may_be_a_fork() -> bool:
    """Unless Linux says that it is none (PF_FORKNOEXEC). OpenMP dies in a forked child."""
    with suppress(OSError):
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & 0x40)
    return True


_has_shell = sys.platform == "linux" and not _may_be_a_fork()


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "gmmfast")


def _after_fork() -> None:
    global _has_shell
    _has_shell = False
    pool.cache_clear()  # its threads stay in the parent


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _is_busy() -> bool:
    """Whether more threads can run just now than there are cores."""
    with suppress(OSError), open("/proc/loadavg", "rb", 0) as file:
        return int(file.read().split()[3].partition(b"/")[0]) > (os.cpu_count() or 1)
    return True


def shell_for(workers: int) -> int:
    """Its address, or zero for the pool."""
    global _woken
    _woken += workers - 1
    if _woken < WAKES_PER_SHELL or not _has_shell or _is_busy():
        return 0
    with LOCK:
        from . import shell

        return shell.address()


@cache
def give_way() -> int:
    """The address of the system's call that yields the core."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
