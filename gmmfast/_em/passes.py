"""Passes that yield `Stats`, all through one retry for lost digits."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from .._data import Block, Source
from .._kernels import Program
from .._kernels.passes import merging, responsibilities
from .._model import DIAG, Layout, Mixture, Stats
from .sweep import Pass, take_moments

OVERFLOW = (
    "The densities overflow float64: X has values that are too large, or too far from every "
    "component. Rescale X, or replace fill values with NaN."
)


def _on_block(task: Pass, labels: str, block: Block) -> tuple[Stats, bool]:
    """`labels` names the extra that the stage `read_labels` reads."""
    return take_moments(task, block, partition=block.extras.get(labels))


def _on_drawn(task: Pass, draw: Callable[[Block], np.ndarray], block: Block) -> tuple[Stats, bool]:
    return take_moments(task, block, responsibilities=draw(block))


def _merged(first: tuple[Stats, bool], second: tuple[Stats, bool]) -> tuple[Stats, bool]:
    return first[0].merge(second[0]), first[1] or second[1]


def _once(data: Source, task: Pass, labels: str) -> tuple[Stats, bool]:
    """Return the statistics, and whether some block may have lost digits."""
    if data.block:
        return _on_block(task, labels, data.block)
    return data.reduce(partial(_on_block, task, labels), _merged, sys.maxsize)


def _lost_accuracy(stats: Stats, task: Pass, expected: np.ndarray) -> bool:
    """The kernel's two tests, on the merged statistics: one block alone proves nothing."""
    lost = stats.counts < merging.STARVED * expected
    if task.layout:
        shifts = stats.counts[:, None] * task.layout.on_diagonal(
            (stats.means - task.mixture.means) ** 2
        )
        least = merging.LEAST_KEPT_32 if task.program.real == "float32" else merging.LEAST_KEPT_64
        lost |= (task.layout.diagonals(stats.scatters) < least * shifts).any(1)
    return bool(lost[np.arange(len(lost)) != task.only_counted].any())


def exactly(data: Source, task: Pass, weights: np.ndarray, labels: str = "") -> Stats:
    """One pass; and a second, about the means and masses that it found, if it lost digits.

    `weights` are the components' expected shares of the rows.
    """
    weight, in_double = data.survey.weight, task.program._replace(real="float64")
    shares = weights if weight == data.n else weights * (weight / data.n)
    stats, is_inexact = _once(data, task._replace(shares=shares), labels)
    if task.program != in_double and not math.isfinite(stats.log_likelihood + stats.scatters.sum()):
        return exactly(data, task._replace(program=in_double), weights, labels)
    if not (is_inexact and _lost_accuracy(stats, task, shares * data.n)):
        return stats
    again = task._replace(
        program=in_double, shares=np.minimum(shares, stats.counts / data.n), about=stats.means
    )
    if task.layout and task.layout.is_round:  # the E step's distances are from the old means
        again = again._replace(program=in_double._replace(moments=DIAG.moments), layout=DIAG)
    return _once(data, again, labels)[0].narrowed(stats.layout)


def _hard_stats(
    data: Source, centres: Mixture, label: Program, layout: Layout, labels: str = ""
) -> Stats:
    wide = layout.by_column
    program = Program(label.density, (*label.stages, responsibilities.harden), wide.moments)
    stats = exactly(data, Pass(centres, program, wide), np.zeros(centres.size), labels)
    if not np.isfinite(stats.scatters).all():
        raise ValueError(OVERFLOW)
    return stats.narrowed(layout)


def label_stats(
    data: Source, name: str, size: int, layout: Layout, middle: np.ndarray | None = None
) -> Stats:
    """Of the partition by one of the source's extras. Rows labelled -1 are left out. A point in the
    `middle` of the rows saves a pass."""
    about = Mixture.around(
        np.tile(overall(data, DIAG).means if middle is None else middle, (size, 1))
    )
    return _hard_stats(data, about, Program(None, (responsibilities.read_labels,)), layout, name)


def nearest_stats(data: Source, centres: Mixture, layout: Layout) -> Stats:
    """Of the partition that gives each row to the nearest of `Mixture.around` some centres."""
    label = Program(centres.layout.density, (responsibilities.classify,))
    return _hard_stats(data, centres, label, layout)


def given_stats(
    data: Source, draw: Callable[[Block], np.ndarray], about: np.ndarray, layout: Layout
) -> Stats:
    """Of the (rows, K) responsibilities that `draw` returns for each block, 8 MiB at a time."""
    wide = layout.by_column
    program = Program(None, (responsibilities.read_responsibilities,), wide.moments)
    function = partial(_on_drawn, Pass(Mixture.around(about), program, wide), draw)
    return data.reduce(function, _merged, max(64, (1 << 20) // len(about)))[0].narrowed(layout)


def _first_row(block: Block) -> np.ndarray:
    return block.X[:1] if block.weights is None else block.X[np.flatnonzero(block.weights)[:1]]


def overall(data: Source, layout: Layout) -> Stats:
    """Of all rows as one component."""
    guess = np.concatenate(data.map(_first_row), dtype=float)[:1]
    return nearest_stats(data, Mixture.around(guess), layout)
