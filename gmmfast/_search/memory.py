"""Refusing at once a job that the memory cannot hold."""

import math
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from .._model import Layout
from .projection import FROZEN

_COPIES = 40  # of the covariances, between statistics, partial sums, factors and extrapolation
_FROZEN_COPIES = 8  # where rows are too few for a search or for extrapolation to need any
_ALWAYS_THERE = 1 << 26  # bytes. A small fit does not wait for the limit to be read
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def limit() -> int:
    """The machine's bytes, or the least limit of this process's control group and its parents."""
    limits = [int(psutil.virtual_memory().total)]
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for group in (own := PurePosixPath(path.lstrip("/"))), *own.parents:
            with suppress(OSError, ValueError):  # it has no such limit, or "max"
                limits.append(int((_GROUPS / controllers / group / name).read_text()))
    return min(limits)


def check_room(needed: int, what: str, advice: str = "") -> None:
    """Refuse a job of more bytes than there are, before any work is done."""
    if needed > _ALWAYS_THERE and needed > (memory := limit()):
        raise MemoryError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and this process may use "
            f"{memory / 2**30:,.1f} GiB. {advice}".strip()
        )


def check_memory(layout: Layout, n_components: int, d: int, n: float = math.inf) -> None:
    """Of a fit of n rows."""
    one = 8 * (math.prod(layout.shape(n_components, d)) + n_components * d)
    needed = one * (_FROZEN_COPIES if one / 16 > FROZEN * n else _COPIES)
    if needed > _ALWAYS_THERE:
        check_room(
            needed,
            f"Fitting n_components={n_components} {layout.name} covariances to {d} features "
            f"({one / 2**30:,.1f} GiB for one copy of the parameters)",
            "Use fewer components or features, or covariance_type='diag'.",
        )
