"""The one rule that ranks fits: the log-likelihood, adjusted for its optimism.

A fit gains likelihood that new rows would not give it in three ways. Components narrower than the
data's rounding put their density on the grid points. A covariance from few rows is too small. And
on a sample, each parameter fits the sample's own noise. Each gain is estimated and taken away, so
a real point mass or a real cluster of few rows keeps what is due to it, and no more.
"""

import math

from ..compiler import Doubles, Kernel, Record, routine
from ..compiler.workspace import array, shared
from ..threads.team import Team
from ..vectors import inner, scale, total
from .algebra import misfit
from .model import LEAST_SHARE, MixtureRecord, StatsRecord
from .regularisation import VARIABLE, ObjectiveRecord, borrowed_size, factorise_one, pool
from .scales import ColumnsRecord

_NARROW = 0.3  # see `_grid_gain`
_TRUSTED_FROM = 2  # times the rows that a covariance needs: see `optimism`


class Ranking(Record):
    team: Team = shared()
    objective: ObjectiveRecord = shared()  # whose regulariser clamps
    columns: ColumnsRecord = shared()
    is_sample: int
    draws: Doubles  # (n,): the observations in each row, if they are a sample
    rows: Doubles = array("K")  # independent observations, where counts include repeats and weights
    optimism: float  # from `rank_once`


@routine
def _grid_gain(ranking: Ranking, factor: Doubles, scatter: Doubles, count: float) -> float:
    """Log-likelihood per row that a component gains by being narrow on a grid, over the probability
    of the recorded values.

    In steps, let a column's variance given the earlier columns be s in the fit and v in the rows.
    The mean log density is -(log(2 pi s) + v / s) / 2. But values on a grid have the entropy of
    the shares (v / 2, 1 - v, v / 2). From s = 0.3 up the two agree to 0.002.
    """
    layout, column, gain = ranking.objective.layout, ranking.objective.scratch.vector, 0.0
    for j in range(layout.d):
        at = j * layout.column_step
        narrowness = min(factor[at] * ranking.columns.steps[j], 1e150)
        if narrowness * narrowness * _NARROW > 1 and not layout.team.is_stopped:
            ratio, fitted = factor[at] * scatter[at] * factor[at], 1 / (narrowness * narrowness)
            if layout.is_square:
                ratio = 0.0
                for i in range(j + 1):
                    column[i] = factor[i * layout.d + j]
                for i in range(j + 1):
                    ratio += column[i] * inner(scatter + i * layout.d, column, j + 1)
            ratio = min(max(ratio / count, 0.0), 1.0)
            v = max(fitted * ratio, 1e-300)
            entropy = -(1 - v) * math.log(1 - v) - v * math.log(v / 2)
            gain += max(entropy - (math.log(2 * math.pi * fitted) + ratio) / 2, 0.0)
    return gain


@routine
def _lost_rows(objective: ObjectiveRecord, j: int) -> float:
    """From m rows, log det of a covariance is low by the sum over columns of -log(1 - lost / m) on
    average (Bartlett's decomposition): the mean and the earlier columns each use up a row."""
    if objective.axes == VARIABLE:
        return j + 2.0
    if objective.shape == VARIABLE:
        return 2.0
    return 1 + 1 / objective.layout.d if objective.volume == VARIABLE else 1.0


@routine
def _shortfall(objective: ObjectiveRecord, rows: float, regained: float) -> float:
    logs = 0.0
    for j in range(objective.layout.d):
        lost = _lost_rows(objective, j) - regained
        share = lost / max(rows, lost + 0.5)
        logs -= math.log(1 - share) if share > 1e-8 else -share
    return logs


@routine
def optimism(
    ranking: Ranking, factor: Doubles, scatter: Doubles, count: float, rows: float
) -> float:
    """Nats, of a component with its own covariance. With many rows it has none: its gain of half a
    nat a parameter is the same in every fit of its size, and a criterion's penalty covers it.

    A covariance from fewer rows than it needs says nothing, and from a few more it is what EM
    sought out. So up to twice that number, the component is valued in part as if it had the
    covariance that it would borrow. For that, `pool` must have been called.
    """
    objective = ranking.objective
    layout = ranking.objective.layout
    scratch = ranking.objective.scratch
    count = max(count, LEAST_SHARE)
    per_row = _grid_gain(ranking, factor, scatter, count)
    per_row += _shortfall(objective, rows if ranking.is_sample else count, 0.0) / 2
    if rows < _TRUSTED_FROM * objective.rows_needed:
        excess = -misfit(layout, factor, scatter, count)
        weight = max(count / max(rows, LEAST_SHARE), 1.0)
        size = borrowed_size(objective, scatter, weight, count / weight)
        scale(scratch.lent, scratch.pooled, size, layout.cell)
        factorise_one(objective, scratch.lent, 1.0, scratch.factor)
        excess += misfit(layout, scratch.factor, scratch.lent, 1.0)
        excess += _shortfall(objective, scratch.degrees, 1.0)
        instead = max(excess / 2, 0.0) + _grid_gain(ranking, scratch.factor, scratch.lent, 1.0)
        per_row += min(_TRUSTED_FROM - rows / objective.rows_needed, 1.0) * (instead - per_row)
    usual = layout.d * (_lost_rows(objective, 0) + _lost_rows(objective, layout.d - 1)) / 4
    return count * per_row + usual * ((count / max(rows, 1.0) if ranking.is_sample else 0.0) - 1)


@routine
def total_optimism(ranking: Ranking, mixture: MixtureRecord, stats: StatsRecord) -> float:
    """In all. Unless it `is_sample`, this counts the rows itself."""
    objective = ranking.objective
    layout = ranking.objective.layout
    rows = ranking.rows
    nats = 0.0
    is_pooled = 0
    if not ranking.is_sample:
        scale(rows, stats.counts, 1 / ranking.columns.repeats, stats.size)
    for k in range(stats.size):
        count, at = stats.counts[k], k * layout.cell
        if layout.is_shared:
            nats += layout.d * count / max(rows[k], 1.0) if ranking.is_sample else 0.0
            continue
        if rows[k] < _TRUSTED_FROM * objective.rows_needed and not is_pooled:
            pool(objective, stats, layout.d)
            is_pooled = 1
        nats += optimism(ranking, mixture.factors + at, stats.scatters + at, count, rows[k])
    if layout.is_shared:
        weight = total(stats.counts, stats.size)
        nats += weight * _grid_gain(ranking, mixture.factors, stats.scatters, weight)
    return nats


@Kernel
def rank_once(ranking: Ranking, mixture: MixtureRecord, stats: StatsRecord) -> None:
    ranking.optimism = total_optimism(ranking, mixture, stats)
