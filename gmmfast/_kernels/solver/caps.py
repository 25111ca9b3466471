"""No floor exceeds the spread that a column has, so one Gaussian is the rows' own covariance.

The caps apply to a fit's answer, and not while EM runs. Under them a rare flag costs hundreds of
nats, for which a component would leave its cluster.
"""

import math

from ..compiler import Doubles, routine
from ..vectors import add, copy, put, total
from .algebra import add_outer
from .model import LEAST_SHARE, StatsRecord, matrices
from .regularisation import ObjectiveRecord, factorise, use_floor
from .scales import least_variance_at

# Of a column's variance: the cap where the columns before it determine it. A smaller one would
# only make a new row that breaks the relation less likely still.
_LEAST_CAP = 1e-4
_ROUNDING = 1e-28  # of its squared mean: a column with less variance is constant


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
def cap_floors(objective: ObjectiveRecord, stats: StatsRecord) -> int:
    """Set each column's cap to its variance over all the rows, given the columns before it.

    A constant column has no cap, and neither has a number that the user gave. Nor has Student's t,
    whose scatters weigh the far rows down. Return whether any cap lowers a floor.
    """
    layout, scratch, weight = objective.layout, objective.scratch, total(stats.counts, stats.size)
    if not objective.clamps or objective.take_in:
        return 0
    if objective.columns.ties and not objective.columns.has_ties:  # every floor is then tiny
        return 0
    scatter, caps = scratch.pooled, objective.caps
    sum_within(objective, stats, scatter)
    add_between(objective, stats, scatter)
    for j in range(layout.width):
        variance = scatter[j * layout.step] / max(weight, LEAST_SHARE)
        is_constant = variance <= _ROUNDING * stats.means[j] * stats.means[j]
        caps[j] = math.inf if is_constant else _LEAST_CAP * variance
    objective.has_caps = 1
    scratch.vector[0] = max(weight, LEAST_SHARE)
    use_floor(objective, 1)
    scratch.update.has_errors = 0
    factorise(objective, scatter, scratch.vector, 1, scratch.covariance, scratch.factor)
    lowers = 0
    for j in range(layout.width):
        root = scratch.factor[j * layout.step]
        caps[j] = max(caps[j], 1 / (root * root))
        widest = least_variance_at(objective.columns, j, stats.means[j], 0) / math.sqrt(layout.d)
        lowers = lowers or caps[j] < max(objective.floor[j], widest)
    return lowers
