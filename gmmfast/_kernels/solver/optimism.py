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
from ..vectors import inner, largest, scale, total
from .model import LEAST_SHARE, MixtureRecord, StatsRecord
from .regularisation import VARIABLE, ObjectiveRecord
from .scales import least_variance_at, width_at

_CHARGED_BELOW = 0.55  # widths of an interval: the sd from which a density is its probability


class Ranking(Record):
    team: Team = shared()
    objective: ObjectiveRecord = shared()  # whose regulariser clamps
    is_sample: int
    rows: Doubles = array("K")  # independent observations, where counts include repeats and weights
    optimism: float  # from `rank_once`


@routine
def _grid_gain(
    objective: ObjectiveRecord,
    factor: Doubles,
    scatter: Doubles,
    count: float,
    mean: Doubles,
    share: float,
) -> float:
    """Log-likelihood per row that a component gains by being narrow on repeated values, over the
    probability of the intervals that they stand for.

    In widths of the one at its mean, let a column's variance given the earlier columns be s in the
    fit and v in the rows. The mean log density is -(log(2 pi s) + v / s) / 2. But values on a grid
    have the entropy of the shares (v / 2, 1 - v, v / 2). From s = 0.3 up the two agree to 0.002.
    """
    layout, column, gain = objective.layout, objective.scratch.vector, 0.0
    for j in range(layout.d):
        at = j * layout.column_step
        sd = math.sqrt(max(scatter[at], 0.0) / count) + 1e-3 / factor[at]
        narrowness = min(factor[at] * width_at(objective.columns, j, mean[j], sd, share), 1e150)
        if narrowness * _CHARGED_BELOW > 1 and not layout.team.is_stopped:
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
            # Nor does it count for more than it would with the least sd that the values can show.
            least = least_variance_at(objective.columns, j, mean[j], 0) * factor[at] * factor[at]
            excess = entropy - (math.log(2 * math.pi * fitted) + ratio) / 2
            gain += max(excess, math.log(max(least, 1.0)) / 2)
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
def _shortfall(objective: ObjectiveRecord, rows: float) -> float:
    logs = 0.0
    for j in range(objective.layout.d):
        lost = _lost_rows(objective, j)
        share = lost / max(rows, lost + 0.5)
        logs -= math.log(1 - share) if share > 1e-8 else -share
    return logs


@routine
def optimism(ranking: Ranking, count: float, rows: float, shrinkage: float) -> float:
    """Nats, from the few rows of a covariance of its own. With many it has none: its gain of half a
    nat a parameter is the same in every fit of its size, and a criterion's penalty covers it. The
    rows that it has borrowed count as its own."""
    objective, d = ranking.objective, ranking.objective.layout.d
    count = max(count, LEAST_SHARE)
    per_row = _shortfall(objective, rows / max(1 - shrinkage, 1e-9)) / 2
    usual = d * (_lost_rows(objective, 0) + _lost_rows(objective, d - 1)) / 4
    weight = count / max(rows, 1.0)  # of a row
    return count * per_row + usual * (weight - 1 if ranking.is_sample else -max(weight, 1.0))


@routine
def total_optimism(ranking: Ranking, mixture: MixtureRecord, stats: StatsRecord) -> float:
    """In all. Unless it `is_sample`, this counts the rows itself."""
    objective, layout, rows = ranking.objective, ranking.objective.layout, ranking.rows
    nats = 0.0
    if not ranking.is_sample:
        scale(rows, stats.counts, 1 / objective.columns.repeats, stats.size)
    for k in range(stats.size):
        count = stats.counts[k]
        if layout.is_shared:
            nats += layout.d * count / max(rows[k], 1.0) if ranking.is_sample else 0.0
            continue
        nats += optimism(ranking, count, rows[k], mixture.shrinkage[k])
    return nats


@routine
def _gain_on_ties(objective: ObjectiveRecord, mixture: MixtureRecord, stats: StatsRecord) -> float:
    layout, nats = objective.layout, 0.0
    weight = total(stats.counts, stats.size)
    if layout.is_shared:
        mean = stats.means + largest(stats.counts, stats.size) * layout.d
        return weight * _grid_gain(objective, mixture.factors, stats.scatters, weight, mean, 1.0)
    for k in range(stats.size):
        count, at = max(stats.counts[k], LEAST_SHARE), k * layout.cell
        mean = stats.means + k * layout.d
        nats += count * _grid_gain(
            objective, mixture.factors + at, stats.scatters + at, count, mean, count / weight
        )
    return nats


@Kernel
def rank_once(ranking: Ranking, mixture: MixtureRecord, stats: StatsRecord) -> None:
    """Find the optimism of a fit of the recorded rows. The search's rows have no ties."""
    ranking.optimism = total_optimism(ranking, mixture, stats)
    ranking.optimism += _gain_on_ties(ranking.objective, mixture, stats)
