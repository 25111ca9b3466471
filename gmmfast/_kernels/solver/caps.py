"""No floor exceeds the spread that a column has, so one Gaussian is the rows' own covariance."""

import math

from ..compiler import Doubles, routine
from ..vectors import add, copy, put, total
from .algebra import add_outer
from .model import LEAST_SHARE, StatsRecord, matrices
from .regularisation import ObjectiveRecord, factorise, use_floor

# Of a column's variance: the cap where the columns before it determine it. A smaller one would
# only make a new row that breaks the relation less likely still.
_LEAST_CAP = 1e-4
_ROUNDING = 1e-28  # of its squared mean: a column with less variance is constant
_SAME_WEIGHT = 1e-6


@routine
def sum_within(objective: ObjectiveRecord, stats: StatsRecord, scatter: Doubles) -> None:
    """Sum the components' scatters."""
    layout = objective.layout
    put(scatter, 0.0, layout.cell)
    for k in range(matrices(layout, stats.size)):
        add(scatter, stats.scatters + k * layout.cell, 1.0, layout.cell)


@routine
def add_between(objective: ObjectiveRecord, stats: StatsRecord, scatter: Doubles) -> None:
    """Add the scatter of the means, one at a time, so that a constant column keeps none."""
    d = objective.layout.d
    gap, mean = objective.scratch.vector, objective.scratch.vector + d
    seen = 0.0
    for k in range(stats.size):
        if not seen:
            copy(mean, stats.means + k * d, d)
        share = stats.counts[k] / max(seen + stats.counts[k], LEAST_SHARE)
        copy(gap, stats.means + k * d, d)
        add(gap, mean, -1.0, d)
        add_outer(objective.layout, scatter, gap, seen * share)
        add(mean, gap, share, d)
        seen += stats.counts[k]


@routine
def cap_floors(objective: ObjectiveRecord, stats: StatsRecord) -> None:
    """Set each column's cap to its variance over all the rows, given the columns before it.

    Every pass sums to the same, so this is done once for statistics of one weight. A constant
    column has no cap, and neither has a number that the user gave.
    """
    layout, scratch, weight = objective.layout, objective.scratch, total(stats.counts, stats.size)
    is_known = abs(weight - objective.capped_weight) <= _SAME_WEIGHT * weight
    if is_known or not objective.clamps:
        return
    if objective.columns.ties and not objective.columns.has_ties:  # every floor is then tiny
        return
    scatter, caps = scratch.pooled, objective.caps
    sum_within(objective, stats, scatter)
    add_between(objective, stats, scatter)
    for j in range(layout.width):
        variance = scatter[j * layout.step] / weight
        is_constant = variance <= _ROUNDING * stats.means[j] * stats.means[j]
        caps[j] = math.inf if is_constant else _LEAST_CAP * variance
    objective.capped_weight = scratch.vector[0] = weight
    use_floor(objective, 1)
    scratch.update.has_errors = 0
    factorise(objective, scatter, scratch.vector, 1, scratch.covariance, scratch.factor)
    for j in range(layout.width):
        root = scratch.factor[j * layout.step]
        caps[j] = max(caps[j], 1 / (root * root))
