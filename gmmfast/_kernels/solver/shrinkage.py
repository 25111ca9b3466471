"""Shrinkage: a covariance from few rows borrows from those of all the rows.

There are three levels, each the target of the one before it:

    a component's covariance  ->  the pooled one, rescaled to that component's variances
    those variances           ->  the pooled ones, rescaled to the component's size
    the pooled covariance     ->  its own diagonal

No step depends on a column's units. Each level borrows a number of rows that follows the data. For
the variances it is what their spread implies. For the matrices it is the number that predicts a
row best when that row is left out, by generalised cross-validation (Golub, Heath and Wahba, 1979),
which needs only the statistics. All of it fades as a component's rows become plentiful.
"""

import math

from ..compiler import Doubles, routine
from ..threads.team import for_each
from ..vectors import SHORT, add, copy, largest, multiply, put, scale, total
from .algebra import log_det, trace
from .model import MixtureRecord, StatsRecord, matrices
from .regularisation import ObjectiveRecord, factorise, factorise_one, use_floor

_STEP, _MOST_STEPS = 3.0, 5  # of the search for a number of rows
# Cross-validation by the mean leverage borrows too little, so the pooled covariance's is raised
# (Kim and Gu, 2004). On 320 sentence embeddings that gains 14 nats a row.
_CAUTION = 1.4
_TRIED_COLUMNS = 512  # in all the components that the search tries; but at least two of them
_HOPELESS = 1e9  # a loss above any other
_NO_SPREAD = 1e-20  # of the pooled variance: rounding, in a column that is constant for a component
_LEAST_SPREAD = 1e-3  # of the variances, below which they are all but pooled


@routine
def _need(rows: float, plentiful: float) -> float:
    """How far shrinkage applies: in full up to half of `plentiful`, and not at all from that."""
    return min(2 - 2 * rows / plentiful, 1.0) if max(rows, 0.0) < plentiful else 0.0


@routine
def _rows(objective: ObjectiveRecord, count: float) -> float:
    return count * objective.columns.information


@routine
def _degrees(objective: ObjectiveRecord, count: float) -> float:
    """Of a component's scatter: its mean uses up a row. A search leaves that to its ranking, which
    knows the rows of a sample."""
    return max(_rows(objective, count) - objective.is_tuned, 0.0)


@routine
def _all_degrees(objective: ObjectiveRecord, stats: StatsRecord) -> float:
    degrees = 0.0
    for k in range(stats.size):
        degrees += _degrees(objective, stats.counts[k])
    return max(degrees, 1.0)


@routine
def _left_out(objective: ObjectiveRecord, distance: float, leverage: float, rows: float) -> float:
    """A row's squared distance for each column, were it left out (Sherman and Morrison's formula).
    Each row adds `leverage` times its outer product to the covariance."""
    return distance / max(1 - leverage * distance, 1 / (rows + 1)) / objective.scratch.varying


@routine
def _loss(
    objective: ObjectiveRecord, factor: Doubles, distance: float, leverage: float, rows: float
) -> float:
    """Minus twice a left-out row's log density, at the covariance's best scale; less a constant."""
    if 1 - leverage * distance < 1 / (rows + 1):  # uneven weights can span more than their rows
        return _HOPELESS * leverage * distance
    size = _left_out(objective, distance, leverage, rows)
    return log_det(objective.layout, factor) + objective.scratch.varying * math.log(size)


@routine
def _towards_diagonal(objective: ObjectiveRecord, out: Doubles, kept: float) -> None:
    layout, pooled = objective.layout, objective.scratch.pooled
    for at in range(0, layout.cell, layout.step):
        objective.scratch.vector[at // layout.step] = pooled[at]
    scale(out, pooled, kept, layout.cell)
    for j in range(layout.width):
        out[j * layout.step] = objective.scratch.vector[j]


@routine
def _pooled_loss(objective: ObjectiveRecord, borrowed: float) -> float:
    scratch = objective.scratch
    kept = scratch.degrees / (scratch.degrees + borrowed)
    _towards_diagonal(objective, scratch.covariance, kept)
    scale(scratch.covariance, scratch.covariance, scratch.degrees, objective.layout.cell)
    use_floor(objective, 1)
    factorise_one(objective, scratch.covariance, scratch.degrees, scratch.factor)
    distance = trace(objective.layout, scratch.factor, scratch.pooled)
    return _loss(
        objective, scratch.factor, distance, _CAUTION * kept / scratch.degrees, scratch.degrees
    )


@routine
def _log_ratios(
    objective: ObjectiveRecord, scatter: Doubles, ratios: Doubles, moments: Doubles
) -> None:
    """A scatter's diagonal over the pooled variances; and the count, mean and scatter of the
    logarithms of those that are positive."""
    layout, pooled = objective.layout, objective.scratch.pooled
    count = mean = squares = 0.0
    for j in range(layout.width):
        at = j * layout.step
        ratios[j] = (
            max(scatter[at], 0.0) * objective.columns.information / pooled[at]
            if pooled[at] > 0
            else 0.0
        )
        if ratios[j] > _NO_SPREAD:
            value = math.log(ratios[j])
            count += 1
            mean += value
            squares += value * value
    moments[0] = count
    moments[1] = mean / max(count, 1.0)
    moments[2] = squares - mean * moments[1]


@routine
def _rows_for_variances(objective: ObjectiveRecord, stats: StatsRecord) -> float:
    """The logarithm of a variance from f rows varies by about 2 / f + 2 / f^2. What the components'
    vary by besides is their prior's, which gives its rows in the same way (Smyth, 2004)."""
    scratch, moments = objective.scratch, objective.scratch.moments
    excess = weight = 0.0
    for k in range(scratch.n_matrices if scratch.n_matrices > 1 else 0):
        degrees = _degrees(objective, stats.counts[k])
        _log_ratios(objective, stats.scatters + k * objective.layout.cell, scratch.scales, moments)
        if degrees >= 1 and moments[0] > 1:
            excess += degrees * moments[2] - (moments[0] - 1) * (2 + 2 / degrees)
            weight += degrees * (moments[0] - 1)
    excess = max(excess / max(weight, 1.0), _LEAST_SPREAD)
    return (1 + math.sqrt(1 + 2 * excess)) / excess


@routine
def _rescale(objective: ObjectiveRecord, scatter: Doubles, degrees: float, slot: int) -> float:
    """A component's variances as multiples of the pooled ones, into `scratch.scales`. Returns their
    prior's: the component's size."""
    scratch, width = objective.scratch, objective.layout.width
    scales, moments, rows = (
        scratch.scales + slot * width,
        scratch.moments + 3 * slot,
        scratch.for_variances,
    )
    _log_ratios(objective, scatter, scales, moments)
    own = (
        math.exp(moments[1] + objective.is_tuned * (1 / max(degrees, 1.0) - 1 / rows))
        if moments[0] > 1
        else scales[largest(scales, width)]
    )
    # Until it has the rows for a covariance, that size also counts a row of the pooled size.
    extra = max(1 - degrees / max(objective.rows_needed, 2), 0.0)
    size = (own + extra) / (degrees + extra)
    for j in range(width):
        scales[j] = (scales[j] + rows * size) / (degrees + rows)
    return size


@routine
def shrink_one(
    objective: ObjectiveRecord, scatter: Doubles, count: float, out: Doubles, slot: int
) -> float:
    """A component's scatter, after `pool`. Returns the share that it has borrowed."""
    layout, scratch = objective.layout, objective.scratch
    width, scales = layout.width, scratch.scales + slot * layout.width
    degrees = scratch.degrees if layout.is_shared else _degrees(objective, count)
    scratch.needs[slot] = need = max(
        _need(_rows(objective, count), objective.plentiful), scratch.pooled_need
    )
    if not need:
        copy(out, scatter, layout.cell)
        return 0.0
    size = _rescale(objective, scatter, degrees, slot)
    is_alone = scratch.n_matrices == 1 or not layout.is_square  # the target is then all there is
    own = 0.0 if is_alone else objective.columns.information / (degrees + objective.from_pooled)
    lent = 1.0 if is_alone else objective.from_pooled / (degrees + objective.from_pooled)
    widening = need * (1 + objective.is_tuned / (degrees + 1))  # for the error of the mean
    own = (1 - need) / count + widening * own
    in_pooled = size * scratch.kept / scratch.degrees
    scratch.leverages[slot] = own / objective.columns.information + widening * lent * in_pooled
    scratch.own_degrees[slot] = degrees
    if layout.is_square:
        for j in range(width):
            scales[j] = math.sqrt(scales[j])
    for i in range(layout.cell // width):
        row = out + i * width
        scale(row, scales, scales[i] if layout.is_square else 1.0, width)
        multiply(row, row, scratch.pooled + i * width, width)
        scale(row, row, count * widening * lent, width)
        add(row, scatter + i * width, count * own, width)
    if not layout.is_square:
        return need * scratch.for_variances / (degrees + scratch.for_variances)
    return 1 - scratch.kept if is_alone else need * lent


@routine
def _distance(objective: ObjectiveRecord, factor: Doubles, scatter: Doubles, slot: int) -> float:
    """The mean squared distance of a component's own rows."""
    degrees = objective.scratch.own_degrees[slot]
    return trace(objective.layout, factor, scatter) * objective.columns.information / degrees


@routine
def _try(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord, slot: int) -> None:
    scratch, at = objective.scratch, slot * objective.layout.cell
    k = scratch.tried[slot]
    shrink_one(
        objective,
        stats.scatters + k * objective.layout.cell,
        stats.counts[k],
        out.covariances + at,
        slot,
    )
    scratch.volumes[slot] = stats.counts[k]


@routine
def _score(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord, slot: int) -> None:
    scratch, cell = objective.scratch, objective.layout.cell
    distance = _distance(
        objective, out.factors + slot * cell, stats.scatters + scratch.tried[slot] * cell, slot
    )
    loss = _loss(
        objective,
        out.factors + slot * cell,
        distance,
        scratch.leverages[slot],
        scratch.own_degrees[slot],
    )
    scratch.results[slot] = scratch.own_degrees[slot] * loss if distance > 0 else 0.0


@routine
def _components_loss(
    objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord, borrowed: float
) -> float:
    """Of those that are tried, in the room of `out`."""
    scratch, count = objective.scratch, objective.scratch.n_tried
    is_large = count * objective.layout.cell > SHORT
    objective.from_pooled = borrowed
    for_each(objective.team, count, is_large, _try, objective, stats, out)
    use_floor(objective, 1)
    factorise(objective, out.covariances, scratch.volumes, count, out.covariances, out.factors)
    for_each(objective.team, count, is_large, _score, objective, stats, out)
    return total(scratch.results, count)


@routine
def _loss_at(
    objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord, borrowed: float
) -> float:
    if objective.scratch.n_tried:
        return _components_loss(objective, stats, out, borrowed)
    return _pooled_loss(objective, borrowed)


@routine
def _best_rows(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord) -> float:
    """To borrow, by the components that are tried; with none, by the pooled covariance."""
    scratch = objective.scratch
    own = scratch.degrees / scratch.n_matrices if scratch.n_tried else scratch.degrees
    best = first = min(own if scratch.n_tried else own / _STEP, objective.layout.d)
    least = _loss_at(objective, stats, out, best)
    # Below a row for each column, the loss has a false minimum near zero: on 160 faces of 625
    # pixels, that costs 500 nats a row. So the search then only goes up.
    for way in range(1 if own < objective.layout.d else 0, 2):
        step = _STEP if way else 1 / _STEP
        for _ in range(_MOST_STEPS if best == first else 0):
            loss = _loss_at(objective, stats, out, best * step)
            if not loss < least:
                break
            best *= step
            least = loss
    return best


@routine
def most_tried(d: int) -> int:
    return max(_TRIED_COLUMNS // d, 2)


@routine
def _choose_tried(objective: ObjectiveRecord, stats: StatsRecord) -> None:
    """Evenly among the components that borrow, and have rows to leave out."""
    scratch, count = objective.scratch, 0
    for k in range(stats.size):
        rows = _rows(objective, stats.counts[k])
        if rows >= 2 and max(_need(rows, objective.plentiful), scratch.pooled_need):
            scratch.tried[count] = k
            count += 1
    scratch.n_tried = min(count, most_tried(objective.layout.d))
    for slot in range(scratch.n_tried):
        scratch.tried[slot] = scratch.tried[(2 * slot + 1) * count // (2 * scratch.n_tried)]


@routine
def pool(objective: ObjectiveRecord, stats: StatsRecord, room: MixtureRecord) -> int:
    """Find the targets, if any component borrows, and return whether one does.

    Choosing the numbers of rows to borrow overwrites `room`.
    """
    layout, scratch = objective.layout, objective.scratch
    scratch.n_matrices = matrices(layout, stats.size)
    scratch.degrees = _all_degrees(objective, stats)
    scratch.pooled_need = need = _need(scratch.degrees + 1, objective.pooled_plentiful)
    for k in range(stats.size if scratch.n_matrices > 1 else 0):
        need = max(need, _need(_rows(objective, stats.counts[k]), objective.plentiful))
    if not need:
        return 0
    put(scratch.pooled, 0.0, layout.cell)
    for k in range(scratch.n_matrices):
        add(
            scratch.pooled,
            stats.scatters + k * layout.cell,
            objective.columns.information / scratch.degrees,
            layout.cell,
        )
    varying = 0
    for at in range(0, layout.cell, layout.step):
        varying += 1 if scratch.pooled[at] > 0 else 0
    scratch.varying = max(varying, 1)
    scratch.for_variances = _rows_for_variances(objective, stats)
    chooses = objective.is_tuned and layout.is_square and not objective.has_chosen
    objective.has_chosen = 1
    if chooses:
        objective.from_pooled = objective.from_diagonal = layout.d
    scratch.n_tried = 0
    if chooses and scratch.pooled_need:
        objective.from_diagonal = _best_rows(objective, stats, room)
    share = objective.from_diagonal / (scratch.degrees + objective.from_diagonal)
    scratch.kept = 1 - scratch.pooled_need * share
    _towards_diagonal(objective, scratch.pooled, scratch.kept)
    if chooses and scratch.n_matrices > 1:
        _choose_tried(objective, stats)
        if scratch.n_tried:
            objective.from_pooled = _best_rows(objective, stats, room)
    return 1


@routine
def _shrink(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord, k: int) -> None:
    at, count = k * objective.layout.cell, objective.scratch.counts[k]
    out.shrinkage[k] = shrink_one(objective, stats.scatters + at, count, out.covariances + at, k)


@routine
def shrink(objective: ObjectiveRecord, stats: StatsRecord, out: MixtureRecord) -> None:
    """All the scatters, after `pool`, into `out.covariances`."""
    size = matrices(objective.layout, stats.size)
    is_large = size * objective.layout.cell > SHORT
    for_each(objective.team, size, is_large, _shrink, objective, stats, out)
    if objective.layout.is_shared:
        put(out.shrinkage, out.shrinkage[0], stats.size)


@routine
def _widen(
    objective: ObjectiveRecord, stats: StatsRecord, covariances: Doubles, factors: Doubles, k: int
) -> None:
    scratch, cell = objective.scratch, objective.layout.cell
    degrees = scratch.own_degrees[k]
    if scratch.needs[k] and degrees >= 1:
        distance = _distance(objective, factors + k * cell, stats.scatters + k * cell, k)
        size = (
            _left_out(objective, distance, scratch.leverages[k], degrees)
            * (degrees + 2)
            / (degrees + 1)
        )
        factor = 1 + scratch.needs[k] * max(size - 1, 0.0) * degrees / (degrees + 1)
        scale(covariances + k * cell, covariances + k * cell, factor, cell)
        scale(factors + k * cell, factors + k * cell, 1 / math.sqrt(factor), cell)


@routine
def widen(
    objective: ObjectiveRecord, stats: StatsRecord, covariances: Doubles, factors: Doubles
) -> None:
    """Each shrunk covariance, until a row left out has the distance that it should. Its own rows
    lie too near, as they have shaped its target too. On sentence embeddings that gains 100 nats."""
    size = matrices(objective.layout, stats.size)
    is_large = size * objective.layout.cell > SHORT
    for_each(objective.team, size, is_large, _widen, objective, stats, covariances, factors)
