"""Limited-memory BFGS with EM's own step as the first guess (Jamshidian and Jennrich, 1997).

A point is log counts (K), means (K, d), then covariances; and last any noise's log count.
EM's step from a point is the likelihood's gradient in the complete data's Fisher metric, whose
diagonal stands in for it. The estimated curvature is always that of a maximum, so the method is not
drawn to saddles. It extrapolates statistics and not parameters, so every mixture is an M step's and
obeys the model.
"""

import math

from ..compiler import Doubles, Record, micro, routine
from ..compiler.simd import Cell, Int, Pointer, Value, in_registers, loop
from ..compiler.workspace import array, shared
from ..threads.team import Team, for_each
from ..vectors import LONG, copy, largest, scale, total
from .model import LEAST_SHARE, LayoutRecord, MixtureRecord, StatsRecord, count_behind, matrices

MEMORY = 7  # moves that the curvature is learnt from; 12 saves under 5% of the passes


class History(Record):
    team: Team = shared()
    parts: Doubles = array(lambda s: s.point // LONG + 1)  # of an inner product
    size: int
    moves: Doubles = array(MEMORY, "point", is_zeroed=False)  # from each point to the next
    changes: Doubles = array(MEMORY, "point", is_zeroed=False)  # how EM's step shrank over each
    curvatures: Doubles = array(MEMORY)
    coefficients: Doubles = array(MEMORY)
    newest: int
    pairs: int
    has_point: int
    has_trial: int
    point: Doubles = array("point")  # that the last accepted mixture is from
    trial: Doubles = array("point")  # that the mixture under trial is from
    step: Doubles = array("point")  # EM's, from `point`
    metric: Doubles = array("point")
    direction: Doubles = array("point")
    slope: float  # of the log-likelihood, along the direction
    length: float  # of the next jump, in directions
    push: float  # see `find_direction`


@micro
def _metric_sum(a: Pointer, b: Pointer, metric: Pointer, size: Int) -> Value:
    whole, partial = size - size % a.lanes, Cell(a.splat(0, a.lanes))
    for i in loop(0, whole, a.lanes):
        partial += a.load(i, a.lanes) * metric.load(i, a.lanes) * b.load(i, a.lanes)
    result = Cell(partial.fold())
    for i in loop(whole, size):
        result += a[i] * metric[i] * b[i]
    return result


@micro
def _combination(out: Pointer, a: Pointer, b: Pointer, factor: Value | float, size: Int) -> None:
    for i, lanes in in_registers(size, a.lanes):
        out.store(i, a.load(i, lanes) + b.load(i, lanes) * factor)


@routine
def _inner_part(history: History, a: Doubles, b: Doubles, part: int) -> None:
    at, metric = part * LONG, history.metric
    history.parts[part] = _metric_sum(a + at, b + at, metric + at, min(history.size - at, LONG))


@routine
def _inner(history: History, a: Doubles, b: Doubles) -> float:
    parts = (history.size + LONG - 1) // LONG
    for_each(history.team, parts, 1, _inner_part, history, a, b)
    return total(history.parts, parts)


@routine
def _combine_part(
    size: int, out: Doubles, a: Doubles, b: Doubles, factor: float, part: int
) -> None:
    at, count = part * LONG, min(size - part * LONG, LONG)
    _combination(out + at, a + at, b + at, factor, count)


@routine
def _combine(history: History, out: Doubles, a: Doubles, b: Doubles, factor: float) -> None:
    """out = a + factor * b."""
    size = history.size
    for_each(history.team, (size + LONG - 1) // LONG, 1, _combine_part, size, out, a, b, factor)


@routine
def _length(layout: LayoutRecord, size: int) -> int:
    """Of a point without noise."""
    return size * (1 + layout.d) + matrices(layout, size) * layout.cell


@routine
def _covariance_of(
    layout: LayoutRecord, stats: StatsRecord, weight: float, out: Doubles, k: int
) -> None:
    at = k * layout.cell
    scale(out + at, stats.scatters + at, 1 / count_behind(layout, stats, k, weight), layout.cell)


@routine
def point_of(team: Team, layout: LayoutRecord, stats: StatsRecord, out: Doubles) -> None:
    size = stats.size
    weight = total(stats.counts, stats.size)
    count = matrices(layout, stats.size)
    for k in range(size):
        out[k] = math.log(max(stats.counts[k], LEAST_SHARE * weight))
    copy(out + size, stats.means, size * layout.d)
    out[_length(layout, size)] = math.log(max(stats.noise, LEAST_SHARE * weight))
    covariances = out + size * (1 + layout.d)
    for_each(
        team, count, count * layout.cell > LONG, _covariance_of, layout, stats, weight, covariances
    )


@routine
def _scatter_of(
    layout: LayoutRecord, covariances: Doubles, weight: float, out: StatsRecord, k: int
) -> None:
    behind = weight if layout.is_shared else out.counts[k]
    at = k * layout.cell
    scale(out.scatters + at, covariances + at, behind, layout.cell)


@routine
def stats_at(history: History, layout: LayoutRecord, like: StatsRecord, out: StatsRecord) -> int:
    """At the trial point. Returns whether it has rows, and variances that are not negative."""
    team, point = history.team, history.trial
    size = like.size
    weight = total(like.counts, like.size)
    count = matrices(layout, like.size)
    highest = point[largest(point, size)]
    covariances = point + size * (1 + layout.d)
    out.size = size
    for k in range(size):
        out.counts[k] = math.exp(point[k] - highest)
    end = _length(layout, size)
    noise = math.exp(point[end] - highest) if history.size > end else 0.0
    unit = (weight + like.noise) / (total(out.counts, size) + noise)
    scale(out.counts, out.counts, unit, size)
    out.noise = noise * unit
    weight += like.noise - out.noise
    copy(out.means, point + size, size * layout.d)
    for_each(team, count, count * layout.cell > LONG, _scatter_of, layout, covariances, weight, out)
    for k in range(count):
        for j in range(layout.width):
            if not 0 <= out.scatters[k * layout.cell + j * layout.step] < math.inf:
                return 0
    return total(out.counts, size) > LEAST_SHARE * out.noise


@routine
def _fill_metric(
    metric: Doubles,
    layout: LayoutRecord,
    stats: StatsRecord,
    weight: float,
    mixture: MixtureRecord,
    k: int,
) -> None:
    """In it no column's units count."""
    size, d = stats.size, layout.d
    metric[k] = count = max(stats.counts[k], LEAST_SHARE * weight)
    covariance = mixture.covariances + k * layout.stride
    firsts, seconds = metric + size + k * d, metric + size * (1 + d) + k * layout.cell
    for j in range(d):
        firsts[j] = count / covariance[j * layout.column_step]
    half = count_behind(layout, stats, k, weight) / count * (d / layout.width) / 2
    for j in range(layout.width if k < matrices(layout, size) else 0):
        if layout.is_square:
            scale(seconds + j * d, firsts, half / covariance[j * layout.step], d)
        else:
            seconds[j] = firsts[j] * half / covariance[j]


@routine
def find_direction(history: History) -> None:
    """Nocedal's two loops. A pair that does not curve like a maximum is left out."""
    size, out, curvatures = history.size, history.direction, history.curvatures
    _combine(history, out, history.step, history.step, 0.0)
    curvatures[0] = 1.0
    for i in range(history.pairs):
        at = (history.newest - i) % MEMORY * size
        curvatures[i] = _inner(history, history.moves + at, history.changes + at)
        if curvatures[i] > 0:
            history.coefficients[i] = _inner(history, history.moves + at, out) / curvatures[i]
            _combine(history, out, out, history.changes + at, -history.coefficients[i])
    for i in range(history.pairs - 1, -1, -1):
        at = (history.newest - i) % MEMORY * size
        if curvatures[i] > 0:
            back = _inner(history, history.changes + at, out) / curvatures[i]
            _combine(history, out, out, history.moves + at, history.coefficients[i] - back)
    # Where the likelihood curves upwards, as it does on the way out of a saddle, speed up. Without
    # this, a fit can rest short of its maximum, and collinear rows can take over 1,000 steps.
    history.length = history.push = 1.0 if curvatures[0] > 0 else 2 * history.push
    history.slope = _inner(history, out, history.step)


@routine
def learn(
    history: History, layout: LayoutRecord, stats: StatsRecord, mixture: MixtureRecord
) -> None:
    """From the statistics at the trial's mixture, which has been accepted."""
    history.size = size = _length(layout, stats.size) + (1 if mixture.noise > 0 else 0)
    history.metric[_length(layout, stats.size)] = stats.noise
    history.newest = (history.newest + 1) % MEMORY
    team = history.team
    move, change = history.moves + history.newest * size, history.changes + history.newest * size
    before, step = history.step, history.direction  # the direction is found anew
    point_of(team, layout, stats, step)
    _combine(history, step, step, history.trial, -1.0)
    if history.has_point:
        history.pairs = min(history.pairs + 1, MEMORY)
        _combine(history, change, before, step, -1.0)
        _combine(history, move, history.trial, history.point, -1.0)
    history.step, history.direction = step, before
    history.point, history.trial, history.has_point = history.trial, history.point, 1
    weight = total(stats.counts, stats.size)
    for_each(
        team, stats.size, size > LONG, _fill_metric, history.metric, layout, stats, weight, mixture
    )
    find_direction(history)


@routine
def aim(history: History) -> None:
    """Set the trial point. As a jump is shortened, it tends to EM's own step."""
    _combine(history, history.trial, history.point, history.direction, history.length)
    _combine(history, history.trial, history.trial, history.step, max(1 - history.length, 0.0))
