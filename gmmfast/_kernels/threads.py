"""All thread policy: how many threads there are, and what runs kernels on them.

A job is a record and a list of phases. A phase calls ``kernel(job, item, worker)`` once for each
item, on whichever worker is free. Items write to memory of their own, so the number of workers
never changes a result.

Workers are those of a ``prange`` shell where that is safe. Numba's workqueue layer aborts on
concurrent calls and its OpenMP layer dies in a forked child: there, a Python thread pool serves.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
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

from .jit import address_of, compiled
from .records import call, passed_type, record
from .simd import I64, Int, Pointer, Value, micro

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


_KERNEL, _STOP, WORKERS, _NEXT_ITEM = range(4)  # a phase's integers


@micro
def _read(phase: Value, field: Int) -> Int:
    return Pointer.at(phase, I64)[field]


@micro
def _take_item(phase: Value) -> Int:
    return (Pointer.at(phase, I64) + _NEXT_ITEM).take_ticket()


def _shell(phase: int, job: int) -> None:
    for worker in numba.prange(_read(phase, WORKERS)):
        item = _take_item(phase)
        while item < _read(phase, _STOP):
            call(_read(phase, _KERNEL), job, item, worker)
            item = _take_item(phase)


def _launch(fields: Any, program: Any, shell: int, worker: int) -> None:
    job = record(fields)
    for i in range(0, len(program), 4):
        phase = np.int64(program.ctypes.data) + 8 * i
        if shell != 0 and _read(phase, WORKERS) > 1:
            call(shell, phase, job)
        else:
            item = _take_item(phase)
            while item < _read(phase, _STOP):
                call(_read(phase, _KERNEL), job, item, worker)
                item = _take_item(phase)


@cache
def launcher(fields: type) -> Callable[..., None]:
    """The compiled entry point for jobs of one record type."""
    signature = passed_type(fields), numba.int64[::1], numba.int64, numba.int64
    return compiled(_launch, signature, fields.__name__)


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
        dispatcher = compiled(_shell, (numba.int64, numba.int64), "parallel", **options)
        return address_of(dispatcher), dispatcher


def shell_address() -> int:
    """Of the ``prange`` shell, or 0 where the thread pool serves instead."""
    return 0 if _forked else _parallel_shell()[0]


def run(job: tuple[Any, ...], kernel: int, items: int, workers: int = 1, first: int = 0) -> None:
    """Call the kernel at an address on a record, for each item from `first` up to `items`."""
    run_program(type(job), tuple(job), np.array((kernel, items, workers, first), np.int64), workers)


def run_program(kind: type, fields: tuple[Any, ...], program: np.ndarray, workers: int) -> None:
    """Run phases in order on a record of this kind. The program's counters are used up."""
    launch = launcher(kind)
    if workers == 1:
        launch(fields, program, 0, 0)
    elif (shell := shell_address()) and workers == vars(numba.config)["NUMBA_NUM_THREADS"]:
        launch(fields, program, shell, 0)
    elif shell:
        before = layer._get_num_threads()
        layer._set_num_threads(min(workers, before))
        try:
            launch(fields, program, shell, 0)
        finally:
            layer._set_num_threads(before)
    else:
        for phase in program.reshape(-1, 4):
            others = range(1, phase[WORKERS])
            helpers = [_pool().submit(launch, fields, phase, 0, worker) for worker in others]
            launch(fields, phase, 0, 0)
            for helper in helpers:
                if not helper.cancel():  # one that never started has nothing left to do
                    helper.result()
