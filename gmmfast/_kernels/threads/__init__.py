"""All thread policy: how many threads there are, and what runs kernels on them.

`waking` says whose workers they are.
"""

import ctypes
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from ..compiler import Kernel
from ..compiler.records import Address, Record, enter
from . import waking
from .team import Team, assist, share_items, take

# Multiply-adds below which waking a thread costs more than it saves.
WORK_PER_THREAD = 600_000
# A late helper keeps its team's workspace alive. After this much work that may be megabytes, and
# waiting for the helper costs little.
_WAITED_FROM = 1e8
# Half a second of one core: the most that Ctrl-C should wait for.
WORK_PER_CALL = 5.5e9

_limit: ContextVar[list[int]] = ContextVar("limit")  # n_jobs; then the count, once it is needed
_watcher: ContextVar[Callable[[int], object] | None] = ContextVar("watcher", default=None)
T = TypeVar("T")
U = TypeVar("U")


@contextmanager
def limit(n_jobs: int | None) -> Iterator[None]:
    """Use at most `n_jobs` threads in this context: None and -1 are all, -2 is all but one."""
    token = _limit.set([n_jobs or -1])
    try:
        yield
    finally:
        _limit.reset(token)


@lru_cache(maxsize=8)
def _machine(n_allowed: int) -> tuple[int, list[Any]]:
    """Cores within the affinity mask and the container's quota, and the loaded OpenMP runtimes.
    Finding them takes milliseconds, so they are kept for each size of the mask."""
    return joblib.cpu_count(), ThreadpoolController().select(user_api="openmp").lib_controllers


def available() -> int:
    """Threads that this context may use."""
    known = _limit.get([-1])
    if len(known) == 1:
        known.append(_count(known[0]))
    return known[1]


def _count(n_jobs: int) -> int:
    if n_jobs == 1:
        return 1
    cores, runtimes = _machine(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0)
    limits = [
        cores,
        *(runtime.num_threads for runtime in runtimes),  # where `threadpool_limits` shows
    ]
    for name in "OMP_NUM_THREADS", "NUMBA_NUM_THREADS":
        if (given := os.environ.get(name, "").partition(",")[0].strip()).isdigit():
            limits.append(int(given))
    if "numba" in sys.modules:
        from ..compiler.internals import most_threads

        limits.append(most_threads())
    usable = min(limits)
    return max(1, min(usable, n_jobs) if n_jobs > 0 else usable + 1 + n_jobs)


def workers_for(items: int, work: float) -> int:
    """Threads worth using on `items` that take `work` multiply-adds in all."""
    wanted = min(items, int(work / WORK_PER_THREAD))
    return min(wanted, available()) if wanted > 1 else 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_machine.cache_clear)


def _submit(pool: ThreadPoolExecutor, function: Callable[[T], U], item: T) -> Future[U]:
    """Once the main thread has ended, executors refuse work. The caller then does it."""
    with suppress(RuntimeError):
        return pool.submit(function, item)
    done = Future[U]()
    done.set_result(function(item))
    return done


def run(kernel: Kernel, job: Record, items: int, work: float = 0) -> None:
    """Call a kernel on a record for each item, which take `work` in all."""
    if items == 1 and work < WORK_PER_CALL:
        return enter(kernel.address(), job)
    team = job.team if "team" in job.kinds else Team(workers=workers_for(items, work))
    team.kernel = kernel.address()
    _launch(team, work, share_items.address(), (team, job, items))


def launch(kernel: Kernel, work: float, job: Record, *arguments: Address) -> None:
    """Call a kernel that shares its own items with its record's team."""
    _launch(job.team, work, kernel.address(), (job, *arguments))


@contextmanager
def watched(watcher: Callable[[int], object]) -> Iterator[None]:
    """Call `watcher` with the number of new passes: after each kernel in this context, and five
    times a second during a long one. If it raises, the kernel stops."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def each(function: Callable[[T], U], items: list[T], workers: int) -> Iterator[U]:
    """`map` on threads that each work alone. If the caller leaves early, they stop."""
    if workers < 2:
        yield from map(function, items)
        return
    pool, has_left = ThreadPoolExecutor(workers), threading.Event()

    def check(_: int) -> None:
        if has_left.is_set():
            raise CancelledError

    def alone(item: T) -> U:
        with limit(1), watched(check):
            return function(item)

    try:
        for future in [_submit(pool, alone, item) for item in items]:
            yield future.result()
    finally:
        has_left.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _launch(team: Team, work: float, kernel: int, arguments: tuple[Address, ...]) -> None:
    """Ctrl-C and watchers wait for a kernel. So a long one runs aside, and can be told to stop."""
    if team.workers > 1:
        team.give_way = waking.give_way()
        team.shell = waking.shell_for(team.workers)
        team.take = team.shell and take.address()
    watcher, reported = _watcher.get(), team.passes
    if work < WORK_PER_CALL or not (
        watcher or threading.current_thread() is threading.main_thread()
    ):
        _with_team(team, work, kernel, arguments)
    else:
        with ThreadPoolExecutor(1) as aside:
            try:
                # The callers' frames own the kernel's arrays, and an interrupt can unwind them.
                running = _submit(
                    aside,
                    lambda _owners: _with_team(team, work, kernel, arguments),
                    inspect.currentframe(),
                )
                while not wait([running], 0.2).done:  # on Windows, an endless wait ignores Ctrl-C
                    if watcher:
                        before, reported = reported, team.passes
                        watcher(reported - before)
            except BaseException:
                team.is_stopped = 1
                raise
            running.result()
    if watcher:
        watcher(team.passes - reported)


def _with_team(team: Team, work: float, kernel: int, arguments: tuple[Address, ...]) -> None:
    if team.workers < 2:
        return enter(kernel, *arguments)
    if team.shell:
        from . import shell

        before = shell.use_threads(team.workers)
        try:
            return enter(kernel, *arguments)
        finally:
            shell.use_threads(before)
    address = assist.address()
    helpers, held, launch = [], [team], team.launch

    def help_as(worker: int) -> None:
        for each in held[:]:
            enter(address, each, worker, launch)

    try:
        with suppress(RuntimeError):  # see `_submit`. Items that no helper takes are this thread's
            for worker in range(1, team.workers):
                helpers.append(waking.pool().submit(help_as, worker))
        enter(kernel, *arguments)
    finally:
        team.launch += 1  # no helper has an item, so short work need not wait
        held.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        if work > _WAITED_FROM:
            wait(started)
