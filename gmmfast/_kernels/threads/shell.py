"""The one ``@njit(parallel=True)`` function, and Numba's threading layer under it.

The workqueue layer aborts on concurrent calls, so under it there is no shell. Numba's public thread
functions are not used: they launch the layer, and take locks that a fork can leave held.
"""

import ctypes
import multiprocessing
import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from ..compiler.backend import Compiled, as_intrinsic, compiled
from ..compiler.internals import compiler_lock, config, parallel, relied_on
from ..compiler.simd import Value, call

_call = as_intrinsic(lambda *words: call(*map(Value, words)))


def _shell(take: int, team: int, workers: int) -> None:
    for worker in numba.prange(workers):
        _call(take, team, np.int64(worker))


_pause: Any = None  # OpenMP's omp_pause_resource_all, if it was we who launched that layer


def _before_fork() -> None:
    """Release this thread's OpenMP workers. The child would wait for them for ever."""
    if _pause:
        _pause(1)


def _after_fork() -> None:
    """Had we not launched the layer, the child's own parallel code would have. Let it."""
    global _pause
    if _pause:
        parallel._is_initialized = False
    _pause = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _launch() -> None:
    """It would fix multiprocessing's start method, and reset OpenMP's thread count."""
    global _pause
    start_method = multiprocessing.get_start_method(allow_none=True)
    with suppress(ImportError):
        openmp = import_module("numba.np.ufunc.omppool")  # first, so that its count is restored
    with threadpool_limits(user_api="openmp"):
        numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    if numba.threading_layer() == "omp":
        _pause = getattr(ctypes.CDLL(openmp.__file__), "omp_pause_resource_all", None)


@cache
def _compiled() -> Compiled | None:
    with compiler_lock:
        if not parallel._is_initialized:
            _launch()
        if numba.threading_layer() == "workqueue":
            return None
        with relied_on():
            parallel._set_num_threads(parallel._get_num_threads())
        return compiled(_shell, "shell", parallel=True, _nrt=True)


def address() -> int:
    """Of the shell, or 0 where it is unsafe."""
    return found.address if (found := _compiled()) else 0


def use_threads(count: int) -> int:
    """In the calling thread's shells. Returns the count until now."""
    before = parallel._get_num_threads()
    parallel._set_num_threads(min(count, config.NUMBA_NUM_THREADS))
    return int(before)
