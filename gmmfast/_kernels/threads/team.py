"""Sharing items among threads, from inside a kernel.

Items write to memory of their own, so the number of workers never changes a result.
"""

from collections.abc import Callable

from ..compiler.jit import routine_kernel
from ..compiler.records import Address, Record, call, fields
from ..compiler.routines import closure, invoke, routine


@fields
class Team(Record):
    workers: int
    shell: int  # the ``prange`` shell; or zero, where the other workers wait in `assist`
    take: int  # the address of `take`
    is_stopped: int  # set from outside: items are skipped, and loops end
    is_dismissed: int
    is_busy: int  # each worker has a job of its own, so nothing more is shared
    passes: int  # over rows, so far
    # The current phase. Tickets are numbered on through all phases, so none is taken twice.
    kernel: int
    job: Address
    first: int
    issued: int
    taken: int
    done: int


@routine
def _take_items(team: Team, worker: int) -> None:
    while True:
        ticket = team.pointer_to("taken").read_atomically()
        if ticket >= team.pointer_to("issued").read_atomically():
            return
        if team.pointer_to("taken").replace_atomically(ticket, ticket + 1):
            if not team.is_stopped:
                call(team.kernel, team.job, ticket - team.first, worker)
            team.pointer_to("done").add_atomically(1)


@routine_kernel
def take(team: Team, worker: int) -> None:
    _take_items(team, worker)


@routine_kernel
def assist(team: Team, worker: int) -> None:
    while not team.pointer_to("is_dismissed").read_atomically():
        _take_items(team, worker)


@routine
def share(team: Team, kernel: int, job: Address, items: int, is_large: int) -> None:
    """Call ``kernel(job, item, worker)`` for each item: on all workers, if that `is_large`."""
    if not is_large or team.is_busy or team.workers < 2 or items < 2:
        for item in range(items):
            if not team.is_stopped:
                call(kernel, job, item, 0)
        return
    team.kernel, team.job, team.first = kernel, job, team.issued
    team.pointer_to("issued").add_atomically(items)
    if team.shell:
        call(team.shell, team.take, team, min(team.workers, items))
    while team.pointer_to("done").read_atomically() < team.issued:
        _take_items(team, 0)


def for_each(
    team: Team, items: int, is_large: int, function: Callable[..., None], *given: object
) -> None:
    """In a routine: `share` the calls ``function(*given, item)`` of another."""
    invoke(share, team, *closure(function, *given), items, is_large)


@routine_kernel
def share_items(team: Team, items: int) -> None:
    share(team, team.kernel, team.job, items, 1)
