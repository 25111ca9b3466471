"""The one ``@njit(parallel=True)`` function, and Numba's threading layer under it.

The workqueue layer aborts on concurrent calls, and the OpenMP layer dies in a forked child. In
those two cases there is no shell. Numba's public thread functions are not used: they launch the
layer, and take locks that a fork can leave held.
"""

import multiprocessing
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from .internals import compiler_lock, config, parallel, relied_on
from .jit import compiled
from .records import call


def _shell(take: int, team: int, workers: int) -> None:
    for worker in numba.prange(workers):
        call(take, team, np.int64(worker), 0)


def _forked_before_import() -> bool:
    """Whether Linux flags this process as forked without an exec (PF_FORKNOEXEC)."""
    try:
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & 0x40)
    except OSError:
        return sys.platform == "linux" or multiprocessing.parent_process() is not None


_forked, _launched_openmp = _forked_before_import(), False


def _after_fork() -> None:
    """If only we had launched OpenMP, the child's own parallel code could have run. So have Numba
    launch a layer anew for it, and one that is sound here."""
    global _forked, _launched_openmp
    if _launched_openmp:
        parallel._is_initialized, config.THREADING_LAYER = False, "forksafe"
    _forked, _launched_openmp = True, False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _launch() -> None:
    """It would fix multiprocessing's start method, and reset OpenMP's thread count."""
    global _launched_openmp
    start_method = multiprocessing.get_start_method(allow_none=True)
    with suppress(ImportError):
        import_module("numba.np.ufunc.omppool")  # loads its runtime, so that the count is restored
    with threadpool_limits(user_api="openmp"):
        numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    _launched_openmp = numba.threading_layer() == "omp"


@cache
def _compiled() -> tuple[int, Any]:
    with compiler_lock:
        if not parallel._is_initialized:
            _launch()
        if numba.threading_layer() == "workqueue":
            return 0, None
        with relied_on():
            parallel._set_num_threads(parallel._get_num_threads())
        options = {"parallel": True, "_nrt": True, "no_cpython_wrapper": True}
        return compiled(_shell, (numba.int64,) * 3, "parallel", **options)


def address() -> int:
    """Of the shell, or 0 where it is unsafe."""
    return 0 if _forked else _compiled()[0]


def most_threads() -> int:
    """That Numba allows the calling thread."""
    if not parallel._is_initialized:
        return int(config.NUMBA_NUM_THREADS)
    with relied_on():
        return int(parallel._get_num_threads())


def use_threads(count: int) -> int:
    """In the calling thread's shells. Returns the count until now."""
    before = parallel._get_num_threads()
    parallel._set_num_threads(min(count, config.NUMBA_NUM_THREADS))
    return int(before)
