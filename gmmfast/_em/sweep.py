"""One pass over a block of rows, launched from Python."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._data import ERRORS, LABELS, Block
from .._kernels import Program, aligned, new, threads
from .._kernels.passes.plan import PassSizes, Plan, Shape, plan_for
from .._kernels.passes.pruning_state import Pruning
from .._kernels.passes.tiles import N_PACKED, RowsRecord, Sweep
from .._kernels.solver.accumulation import TAKE_PASS
from .._model import SPHERICAL, Layout, Mixture, Stats

Packings = dict[tuple[object, ...], Sweep]
_MOST_PACKED_ROWS = 1024  # with more rows, packing a mixture is no cost worth the memory


class PassCache:
    """What passes over one array keep for the next: pruning's state, and the last workspace. On
    many cores, mapping that anew would take as long as the pass."""

    def __init__(self) -> None:
        self.pruning: Pruning | None = None  # its sizes are the same in either dtype
        self._last: tuple[PassSizes, Sweep] | None = None

    def job(self, sizes: PassSizes) -> Sweep:
        if self._last is None or self._last[0] != sizes:
            self._last = None  # so that there are never two
            self._last = sizes, new(Sweep, sizes)
        if room := sizes.plan.prunable:
            self.pruning = self.pruning or new(Pruning, room._replace(workers=threads.available()))
            self._last[1].pruning = self.pruning
        return self._last[1]


class Pass(NamedTuple):
    """A program to run under a mixture. `Sweep` explains `shares` and `only_counted`."""

    mixture: Mixture
    program: Program
    layout: Layout | None = None  # of the program's scatters; None if it takes none
    shares: np.ndarray | None = None  # without them, no row is skipped
    about: np.ndarray | None = None  # the points that moments are taken about, if not the means
    only_counted: int | None = None
    cache: PassCache | None = None  # only for a source that is one block
    packings: Packings | None = None  # where passes with no moments keep the mixture, packed


def lend_rows(rows: RowsRecord, block: Block, weight: float = 0.0) -> RowsRecord:
    """Point a record at the rows, and at the extras that E steps read."""
    rows.point_at(block.X, block.weights, weight)
    if LABELS in block.extras:
        rows.known = block.extras[LABELS]
    if ERRORS in block.extras:
        rows.set(errors=block.extras[ERRORS], error_size=block.extras[ERRORS][0].size)
    return rows


def _room_for_stats(job: Sweep, plan: Plan, task: Pass) -> Stats:
    size, d = task.mixture.means.shape
    layout = task.layout or SPHERICAL
    shape = layout.shape(size, d)
    if plan.overlays:  # the scatters are too large to have twice, so they replace the sums
        lead = plan.wide * plan.wide  # so that each ends before its own sums begin
        memory = aligned((lead + plan.slab_size,), np.dtype(float), False)
        job.sums = memory[lead:]
        scatters = memory[: math.prod(shape)].reshape(shape)
    else:
        scatters = np.empty(shape) if task.layout else np.zeros(shape)
    stats = Stats(layout, np.empty(size), np.empty((size, d)), scatters)
    if plan.reweigh:
        stats.tails = np.empty((size, 2))
    return stats


def _prepared(task: Pass, block: Block, packs: bool = True) -> tuple[Sweep, Plan]:
    size, d = task.mixture.means.shape
    if block.X.shape[1] != d:  # the kernels check no bounds
        raise ValueError(f"The kernels need rows of {d} features, not {block.X.shape[1]}.")
    program = task.program if task.cache else task.program._replace(prunes=0)
    plan = plan_for(Shape(len(block.X), d, size, block.X.dtype), program)
    sizes = PassSizes(plan, threads.workers_for(plan.pieces, plan.work), packs, False)
    job = task.cache.job(sizes) if task.cache else new(Sweep, sizes)
    lend_rows(job.rows, block)
    return job, plan


def take_moments(task: Pass, block: Block, **given: Any) -> tuple[Stats, bool]:
    """Return a block's statistics, and whether they may have lost digits.

    `given` has further fields of `RowsRecord`.
    """
    job, plan = _prepared(task, block)
    job.rows.set(**given)
    job.centred_on = task.about
    job.only_counted = 0 if task.only_counted is None else task.only_counted + 1
    if task.shares is not None:
        job.set(shares=task.shares, near=plan.usual_near if task.about is None else 0.0)
    stats = _room_for_stats(job, plan, task)
    threads.launch(TAKE_PASS, plan.work, job, task.mixture, stats)
    job.space.lent.clear()  # the rows are the caller's
    return stats, bool(job.inexact)


def write_answers(task: Pass, block: Block, out: Mapping[str, np.ndarray]) -> float:
    """Fill these fields of `Outputs`, and return the log-likelihood."""
    mixture, program = task.mixture, task.program
    packings = {} if task.packings is None else task.packings
    key = program.density, program.real, mixture.gives_distances, mixture.log_weights.tobytes()
    packed = packings.get(key)
    job, plan = _prepared(task, block, packed is None)
    job.out.set(**out)
    if packed is not None:
        job.copy_from(packed, "origin", N_PACKED)
    threads.launch(TAKE_PASS, plan.work, job, mixture)
    job.space.lent.clear()  # the rows and the answers are the caller's
    if packed is None and len(block.X) <= _MOST_PACKED_ROWS:
        packings.clear()
        packings[key] = job
    return job.log_likelihood
