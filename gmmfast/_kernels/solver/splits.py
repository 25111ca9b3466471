"""Halving a component along its long axis."""

import math

from ..compiler import Doubles, Record, routine
from ..compiler.workspace import array, part, shared
from ..threads.team import Team
from ..vectors import add, inner, put, scale
from .algebra import add_outer, add_precision, times, trace, whiten
from .lloyd import Random, uniform
from .model import LayoutRecord, MixtureRecord, StatsRecord, copy_component

_HALF_MEAN = 0.8  # the mean of half a Gaussian, in sd
# Of a variance, the most that the halves' means may take: 0.64 for an exact half, and more only
# where the regulariser has lengthened the axis.
_MOST_TAKEN = 0.7
# Of power iteration. On 8x8 patches, 12 rounds are as fast as 4 and gain 0.015 nats a row over 12
# seeds, which is within their spread.
_ROUNDS, _DIAGONAL_ROUNDS = 12, 2


class Splitter(Record):
    """For a layout that gives each component its own covariance."""

    team: Team = shared()
    layout: LayoutRecord = part()
    random: Random = shared()
    metric: Doubles = array("cell")  # the precision by which an axis is long
    pooled: Doubles = array("cell")
    axis: Doubles = array("d")
    other: Doubles = array("d")


@routine
def use_typical_precision(job: Splitter, mixture: MixtureRecord) -> None:
    """As the metric. Traces level the components, so that no narrow one sets it alone."""
    layout, metric = job.layout, job.metric
    cell = layout.cell
    put(job.pooled, 0.0, cell)
    put(metric, 0.0, cell)
    for k in range(mixture.size):
        add(job.pooled, mixture.covariances + k * cell, mixture.weights[k], cell)
    for k in range(mixture.size):
        factor = mixture.factors + k * cell
        share = mixture.weights[k] / trace(layout, factor, job.pooled)
        add_precision(layout, metric, factor, share)


@routine
def _find_long_axis(job: Splitter, covariance: Doubles, factor: Doubles) -> None:
    """One sd along the direction in which a component is widest, by the metric.

    Along a random direction, the quality benchmark's uneven goes from 0 nats to 96.
    """
    layout, axis, other = job.layout, job.axis, job.other
    for j in range(layout.d):
        axis[j] = (uniform(job.random) - 0.5) * math.sqrt(covariance[j * layout.column_step])
    for _ in range(_ROUNDS if layout.is_square else _DIAGONAL_ROUNDS):
        times(layout, other, job.metric, axis)
        times(layout, axis, covariance, other)
        whiten(layout, other, factor, axis)
        scale(axis, axis, 1 / max(math.sqrt(inner(other, other, layout.d)), 1e-300), layout.d)


@routine
def split(job: Splitter, mixture: MixtureRecord, stats: StatsRecord, k: int) -> None:
    """Halve the statistics of a mixture's component. The second half follows all the others."""
    layout, axis, last = job.layout, job.axis, stats.size
    d, at = layout.d, k * layout.cell
    scatter = stats.scatters + at
    count = stats.counts[k] / 2
    _find_long_axis(job, mixture.covariances + at, mixture.factors + at)
    scale(axis, axis, _HALF_MEAN, d)
    scale(scatter, scatter, 0.5, layout.cell)
    has_room = 1
    for j in range(layout.width):
        taken = axis[j] * axis[j] if layout.width == d else inner(axis, axis, d) / d
        has_room = has_room and count * taken <= _MOST_TAKEN * scatter[j * layout.step]
    if has_room:
        add_outer(layout, scatter, axis, -count)
    stats.counts[k] = count
    stats.size += 1
    copy_component(layout, stats, last, stats, k)
    add(stats.means + k * d, axis, 1.0, d)
    add(stats.means + last * d, axis, -1.0, d)
