"""All thread policy: how many threads there are, and what runs kernels on them.

A job is a record. A phase calls ``kernel(job, item, worker)`` once for each
item, on whichever worker is free. Items write to memory of their own, so the number of workers
never changes a result.

Workers are those of a ``prange`` shell where that is safe. Numba's workqueue layer aborts on
concurrent calls and its OpenMP layer dies in a forked child: there, a Python thread pool serves.
"""

import ctypes
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

# Numba's public thread functions launch the layer, and take locks that a fork can leave held.
from numba.np.ufunc import parallel as layer
from threadpoolctl import ThreadpoolController

from .jit import Kernel, address_of, compiled
from .records import Record, call, enter, fields
from .simd import Int, micro

# Multiply-adds below which waking a thread costs more than it saves.
WORK_PER_THREAD = 600_000
# Ctrl-C waits for the kernel, so callers keep one launch below this: half a second of one core.
WORK_PER_CALL = 5.5e9

_limit: ContextVar[list[int]] = ContextVar("limit")  # n_jobs; then the count, once it is needed


@contextmanager
def limit(n_jobs: int | None) -> Iterator[None]:
    """Use at most `n_jobs` threads in this context: None and -1 are all, -2 is all but one."""
    token = _limit.set([n_jobs or -1])
    try:
        yield
    finally:
        _limit.reset(token)


@cache
def _machine() -> tuple[int, list[Any]]:
    """Cores within the affinity mask and the container's quota, and the loaded OpenMP runtimes."""
    return joblib.cpu_count(), ThreadpoolController().select(user_api="openmp").lib_controllers


def available() -> int:
    """Threads that this context may use."""
    known = _limit.get([-1])
    if len(known) == 1:
        known.append(_count(known[0]))
    return known[1]


def _count(n_jobs: int) -> int:
    """Numba itself obeys only the first of these limits."""
    if n_jobs == 1:
        return 1
    cores, runtimes = _machine()
    limits = [
        layer._get_num_threads()
        if layer._is_initialized
        else vars(numba.config)["NUMBA_NUM_THREADS"],
        cores,
        *(runtime.num_threads for runtime in runtimes),  # where `threadpool_limits` shows
    ]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"].split(",")[0]))
    usable = min(limits)
    return max(1, min(usable, n_jobs) if n_jobs > 0 else usable + 1 + n_jobs)


def workers_for(items: int, work: float) -> int:
    """Threads worth using on `items` that take `work` multiply-adds in all."""
    wanted = min(items, int(work / WORK_PER_THREAD))
    return min(wanted, available()) if wanted > 1 else 1


@fields
class Phase(Record):
    kernel: int
    stop: int
    ticket: int  # the next item


@micro
def _take_item(phase: Phase) -> Int:
    return phase.pointer_to("ticket").take_ticket()


@Kernel
def take_items(phase: Phase, job: int, worker: int) -> None:
    item = _take_item(phase)
    while item < phase.stop:
        call(phase.kernel, job, item, worker)
        item = _take_item(phase)


def _shell(take: int, phase: int, job: int, workers: int) -> None:
    for worker in numba.prange(workers):
        call(take, phase, job, np.int64(worker))


def _forked_before_import() -> bool:
    """Whether Linux flags this process as forked without an exec (PF_FORKNOEXEC)."""
    try:
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & 0x40)
    except OSError:
        return sys.platform == "linux" or multiprocessing.parent_process() is not None


_forked = _forked_before_import()


def _after_fork() -> None:
    global _forked
    _forked = True
    _pool.cache_clear()  # its threads stayed in the parent
    _machine.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "gmmfast")


@cache
def _parallel_shell() -> tuple[int, Any]:
    """The shell's address and owner; address 0 where the threading layer is unsafe."""
    with global_compiler_lock:
        start_method = multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()  # launches the layer, which also fixes the start method
        multiprocessing.set_start_method(start_method, force=True)
        if numba.threading_layer() == "workqueue":
            return 0, None
        options = {"parallel": True, "_nrt": True, "no_cpython_wrapper": True}
        dispatcher = compiled(_shell, (numba.int64,) * 4, "parallel", **options)
        return address_of(dispatcher), dispatcher


def shell_address() -> int:
    """Of the ``prange`` shell, or 0 where the thread pool serves instead."""
    return 0 if _forked else _parallel_shell()[0]


def run(kernel: int, job: Record, items: int, workers: int = 1, first: int = 0) -> None:
    """Call the kernel at an address on a record, for each item from `first` up to `items`."""
    address = ctypes.addressof(job)
    if items == first + 1:
        return enter(kernel, address, first)
    phase, take = Phase(kernel=kernel, stop=items, ticket=first), take_items.address()
    at = ctypes.addressof(phase)
    if workers == 1:
        enter(take, at, address)
    elif shell := shell_address():
        with team(workers):
            enter(shell, take, at, address, workers)
    else:
        # A helper holds the records, so that an interrupt here cannot free them under it.
        helpers = [_pool().submit(_help, take, phase, job, worker) for worker in range(1, workers)]
        try:
            enter(take, at, address)
        finally:
            wait([helper for helper in helpers if not helper.cancel()])


def _help(take: int, phase: Phase, job: Record, worker: int) -> None:
    enter(take, ctypes.addressof(phase), ctypes.addressof(job), worker)


@contextmanager
def team(workers: int) -> Iterator[None]:
    """The shell wakes no more than this many threads."""
    before = layer._get_num_threads()
    layer._set_num_threads(min(workers, before))
    try:
        yield
    finally:
        layer._set_num_threads(before)
