"""Passes that yield `Stats`, all through one retry for lost digits."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data import ERRORS, INIT_LABELS, LABELS, Block, Source
from .._kernels import Program
from .._kernels.passes import merging, responsibilities
from .._kernels.passes.sweep import Gaussians, PassCache, sweep
from .._model import DIAG, SPHERICAL, Layout, Mixture, Stats

OVERFLOW = (
    "The densities overflow float64: X has values that are too large, or too far from every "
    "component. Rescale X, or replace fill values with NaN."
)


class Pass(NamedTuple):
    gaussians: Gaussians
    program: Program
    layout: Layout | None  # of the program's scatters; None if it takes only the means
    shares: np.ndarray | None = None  # for these three, see `tiles.Sweep`
    about: np.ndarray | None = None
    only_counted: int | None = None
    given: Callable[[Block], np.ndarray] | None = None
    labels: str = INIT_LABELS  # the extra that `read_labels` reads
    cache: PassCache | None = None  # only for a source that is one block


def fields_of(block: Block) -> dict[str, Any]:
    """Those of a `RowsRecord`, for the extras that E steps read."""
    fields: dict[str, Any] = {"known": block.extras[LABELS]} if LABELS in block.extras else {}
    if ERRORS in block.extras:
        fields |= {"errors": block.extras[ERRORS], "error_size": block.extras[ERRORS][0].size}
    return fields


def _on_block(task: Pass, block: Block) -> tuple[Stats, bool]:
    given = fields_of(block)
    if task.labels in block.extras:
        given["partition"] = block.extras[task.labels]
    if task.given:
        given["responsibilities"] = task.given(block)
    moments = task.shares, task.about, task.only_counted
    sums = sweep(
        block.X, block.weights, task.gaussians, task.program, task.cache, given, None, *moments
    )
    scatters = sums.scatters if task.layout else np.zeros((len(sums.counts), 1))
    layout = task.layout or SPHERICAL
    totals = sums.log_likelihood, sums.noise, sums.tails
    return Stats(layout, sums.counts, sums.means, scatters, *totals), sums.inexact


def _merged(first: tuple[Stats, bool], second: tuple[Stats, bool]) -> tuple[Stats, bool]:
    return first[0].merge(second[0]), first[1] or second[1]


def once(data: Source, task: Pass, most_rows: int = sys.maxsize) -> tuple[Stats, bool]:
    """The statistics, and whether some block may have lost digits."""
    if data.block and data.n <= most_rows:
        return _on_block(task, data.block)
    return data.reduce(partial(_on_block, task), _merged, most_rows)


def _lost_accuracy(stats: Stats, task: Pass, expected: np.ndarray) -> bool:
    """The kernel's two tests, on the merged statistics: one block alone proves nothing."""
    lost = stats.counts < merging.STARVED * expected
    if task.layout:
        shifts = stats.counts[:, None] * task.layout.on_diagonal(
            (stats.means - task.gaussians.means) ** 2
        )
        least = merging.LEAST_KEPT_32 if task.program.real == "float32" else merging.LEAST_KEPT_64
        lost |= (task.layout.diagonals(stats.scatters) < least * shifts).any(1)
    return bool(lost[np.arange(len(lost)) != task.only_counted].any())


def exactly(data: Source, task: Pass, weights: np.ndarray) -> Stats:
    """One pass; and a second, about the means and masses that it found, if it lost digits.

    `weights` are the components' expected shares of the rows.
    """
    weight, in_double = data.survey.weight, task.program._replace(real="float64")
    shares = weights if weight == data.n else weights * (weight / data.n)
    stats, is_inexact = once(data, task._replace(shares=shares))
    if task.program != in_double and not math.isfinite(stats.log_likelihood + stats.scatters.sum()):
        return exactly(data, task._replace(program=in_double), weights)
    if not (is_inexact and _lost_accuracy(stats, task, shares * data.n)):
        return stats
    again = task._replace(
        program=in_double, shares=np.minimum(shares, stats.counts / data.n), about=stats.means
    )
    if task.layout and task.layout.is_round:  # the E step's distances are from the old means
        again = again._replace(program=in_double._replace(moments=DIAG.moments), layout=DIAG)
    return once(data, again)[0].narrowed(stats.layout)


def _hard_stats(
    data: Source, gaussians: Gaussians, label: Program, layout: Layout, **more: Any
) -> Stats:
    wide = layout.by_column
    program = Program(label.density, (*label.stages, responsibilities.harden), wide.moments)
    stats = exactly(data, Pass(gaussians, program, wide, **more), np.zeros(len(gaussians.means)))
    if not np.isfinite(stats.scatters).all():
        raise ValueError(OVERFLOW)
    return stats.narrowed(layout)


def label_stats(
    data: Source, name: str, size: int, layout: Layout, middle: np.ndarray | None = None
) -> Stats:
    """Of the partition by one of the source's extras. Rows labelled -1 are left out. A point in the
    `middle` of the rows saves a pass."""
    about = Gaussians(np.tile(overall(data, DIAG).means if middle is None else middle, (size, 1)))
    return _hard_stats(
        data, about, Program(None, (responsibilities.read_labels,)), layout, labels=name
    )


def nearest_stats(data: Source, centres: Mixture, layout: Layout) -> Stats:
    """Of the partition that gives each row to the nearest of `Mixture.around` some centres."""
    label = Program(centres.layout.density, (responsibilities.classify,))
    return _hard_stats(data, centres.gaussians(False), label, layout)


def given_stats(
    data: Source, draw: Callable[[Block], np.ndarray], about: np.ndarray, layout: Layout
) -> Stats:
    """Of the (rows, K) responsibilities that `draw` returns for each block, 8 MiB at a time."""
    wide = layout.by_column
    program = Program(None, (responsibilities.read_responsibilities,), wide.moments)
    task = Pass(Gaussians(about), program, wide, given=draw)
    return once(data, task, max(64, (1 << 20) // len(about)))[0].narrowed(layout)


def _first_row(block: Block) -> np.ndarray:
    return block.X[:1] if block.weights is None else block.X[np.flatnonzero(block.weights)[:1]]


def overall(data: Source, layout: Layout) -> Stats:
    """Of all rows as one component."""
    guess = np.concatenate(data.map(_first_row), dtype=float)[:1]
    return nearest_stats(data, Mixture.around(guess), layout)
