"""Sharing items among threads, from inside a kernel.

Items write to memory of their own, so the number of workers never changes a result.
"""

from collections.abc import Callable
from typing import Any

from ..compiler import Kernel, Record, call, micro, routine
from ..compiler.records import Address
from ..compiler.routines import closure, invoke
from ..compiler.simd import I64, Int, Value, current
from ..compiler.workspace import constant

_PATIENCE = 200_000  # reads, or 0.1 ms, before the leader thinks that a helper has lost its core


class Team(Record):
    workers: int = constant()
    shell: int  # the ``prange`` shell; or zero, where the other workers wait in `assist`
    take: int  # the address of `take`
    is_stopped: int  # set from outside: items are skipped, and loops end
    give_way: int  # the address of the system's call that yields the core
    launch: int  # counts the calls that have ended: a helper serves only its own
    is_busy: int  # each worker has a job of its own, so nothing more is shared
    passes: int  # over rows, so far
    # The current phase. Tickets are numbered on through all phases, so none is taken twice.
    kernel: int
    job: int
    first: int
    issued: int
    taken: int
    done: int


@micro
def _read_atomically(team: Any, field: str) -> Int:
    return Value(current().load_atomic(team.slot(field).llvm, "acquire", 8, typ=I64))


@micro
def _add_atomically(team: Any, field: str, amount: Int) -> None:
    """No read or write moves past it."""
    current().atomic_rmw("add", team.slot(field).llvm, amount.llvm, "seq_cst")


@micro
def _claim(team: Any, ticket: Int) -> Int:
    """Whether it was still the next."""
    result = current().cmpxchg(team.slot("taken").llvm, ticket.llvm, (ticket + 1).llvm, "seq_cst")
    return Value(current().extract_value(result, 1))


@routine
def _take_items(team: Team, worker: int, launch: int) -> int:
    """Returns whether there were any."""
    has_worked = 0
    while True:
        ticket = _read_atomically(team, "taken")
        if ticket >= _read_atomically(team, "issued") or _read_atomically(team, "launch") != launch:
            return has_worked
        if _claim(team, ticket):
            has_worked = 1
            if not team.is_stopped:
                call(team.kernel, team.job, ticket - team.first, worker)
            _add_atomically(team, "done", 1)


@Kernel
def take(team: Team, worker: int) -> None:
    _take_items(team, worker, team.launch)


@Kernel
def assist(team: Team, worker: int, launch: int) -> None:
    while _read_atomically(team, "launch") == launch:
        if not _take_items(team, worker, launch):
            call(team.give_way)


@routine
def share(team: Team, kernel: int, job: Address, items: int, is_large: int) -> None:
    """Call ``kernel(job, item, worker)`` for each item: on all workers, if that `is_large`."""
    if not is_large or team.is_busy or team.workers < 2 or items < 2:
        for item in range(items):
            if not team.is_stopped:
                call(kernel, job, item, 0)
        return
    team.is_busy = 1
    team.kernel = kernel
    team.job = job  # type: ignore[assignment]
    team.first = team.issued
    _add_atomically(team, "issued", items)
    if team.shell:
        call(team.shell, team.take, team, min(team.workers, items))
    _take_items(team, 0, team.launch)
    spins = 0
    while _read_atomically(team, "done") < team.issued:
        spins += 1
        if spins > _PATIENCE:
            call(team.give_way)
    team.is_busy = 0


@micro
def for_each(
    team: Team, items: int, is_large: int, function: Callable[..., None], *given: object
) -> None:
    """`share` the calls ``function(*given, item)`` of a routine."""
    invoke(share, team, *closure(function, *given), items, is_large)


@Kernel
def share_items(team: Team, job: Address, items: int) -> None:
    share(team, team.kernel, job, items, 1)
