"""Limited-memory BFGS with EM's own step as the first guess (Jamshidian and Jennrich, 1997).

A point is log counts (K), means (K, d), then covariances; and last any noise's log count.
EM's step from a point is the likelihood's gradient in the complete data's Fisher metric, whose
diagonal stands in for it. The estimated curvature is always that of a maximum, so the method is not
drawn to saddles. It extrapolates statistics and not parameters, so every mixture is an M step's and
obeys the model.
"""

import math

from ..compiler.records import Doubles, Record, fields
from ..compiler.routines import routine
from ..compiler.simd import Cell, Int, Pointer, Value, loop
from ..threads.team import Team, for_each
from ..vectors import LONG, copy, largest, scale, total
from .model import Form, Mixture, Stats, matrices
from .regularisation import LEAST_SHARE

MEMORY = 7  # moves that the curvature is learnt from; 12 saves under 5% of the passes


@fields
class History(Record):
    team: Team
    parts: Doubles  # of an inner product, one for each `LONG` elements
    size: int
    moves: Doubles  # (MEMORY, size): from each point to the next
    changes: Doubles  # (MEMORY, size): by how much EM's step shrank over that move
    curvatures: Doubles  # (MEMORY,)
    coefficients: Doubles  # (MEMORY,)
    newest: int
    pairs: int
    has_point: int
    has_trial: int
    point: Doubles  # that the last accepted mixture is from
    trial: Doubles  # that the mixture under trial is from
    step: Doubles  # EM's, from `point`
    metric: Doubles
    direction: Doubles
    slope: float  # of the log-likelihood, along the direction
    length: float  # of the next jump, in directions
    push: float


def _metric_sum(a: Pointer, b: Pointer, metric: Pointer, size: Int) -> Value:
    whole, partial = size - size % a.lanes, Cell(a.splat(0, a.lanes))
    for i in loop(0, whole, a.lanes):
        partial += a.load(i, a.lanes) * metric.load(i, a.lanes) * b.load(i, a.lanes)
    result = Cell(partial.fold())
    for i in loop(whole, size):
        result += a[i] * metric[i] * b[i]
    return result


def _combination(out: Pointer, a: Pointer, b: Pointer, factor: Value | float, size: Int) -> None:
    whole = size - size % a.lanes
    for start, stop, lanes in (0, whole, a.lanes), (whole, size, 1):
        for i in loop(start, stop, lanes):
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
def _length(form: Form, size: int) -> int:
    """Of a point without noise."""
    return size * (1 + form.d) + matrices(form, size) * form.cell


@routine
def _covariance_of(form: Form, stats: Stats, weight: float, out: Doubles, k: int) -> None:
    behind = weight if form.is_shared else max(stats.counts[k], LEAST_SHARE * weight)
    at = k * form.cell
    scale(out + at, stats.scatters + at, 1 / behind, form.cell)


@routine
def point_of(team: Team, form: Form, stats: Stats, out: Doubles) -> None:
    size, weight, count = stats.size, total(stats.counts, stats.size), matrices(form, stats.size)
    for k in range(size):
        out[k] = math.log(max(stats.counts[k], LEAST_SHARE * weight))
    copy(out + size, stats.means, size * form.d)
    out[_length(form, size)] = math.log(max(stats.noise, LEAST_SHARE * weight))
    covariances = out + size * (1 + form.d)
    for_each(
        team, count, count * form.cell > LONG, _covariance_of, form, stats, weight, covariances
    )


@routine
def _scatter_of(form: Form, covariances: Doubles, weight: float, out: Stats, k: int) -> None:
    behind, at = weight if form.is_shared else out.counts[k], k * form.cell
    scale(out.scatters + at, covariances + at, behind, form.cell)


@routine
def stats_at(history: History, form: Form, like: Stats, out: Stats) -> int:
    """At the trial point. Returns whether no variance is negative."""
    team, point = history.team, history.trial
    size, weight, count = like.size, total(like.counts, like.size), matrices(form, like.size)
    highest, covariances, out.size = point[largest(point, size)], point + size * (1 + form.d), size
    for k in range(size):
        out.counts[k] = math.exp(point[k] - highest)
    end = _length(form, size)
    noise = math.exp(point[end] - highest) if history.size > end else 0.0
    unit = (weight + like.noise) / (total(out.counts, size) + noise)
    scale(out.counts, out.counts, unit, size)
    out.noise = noise * unit
    weight += like.noise - out.noise
    copy(out.means, point + size, size * form.d)
    for_each(team, count, count * form.cell > LONG, _scatter_of, form, covariances, weight, out)
    for k in range(count):
        for j in range(form.width):
            if not out.scatters[k * form.cell + j * form.step] >= 0:
                return 0
    return 1


@routine
def _fill_metric(
    metric: Doubles, form: Form, stats: Stats, weight: float, mixture: Mixture, k: int
) -> None:
    """In it no column's units count."""
    size, d = stats.size, form.d
    metric[k] = count = max(stats.counts[k], LEAST_SHARE * weight)
    covariance = mixture.covariances + (0 if form.is_shared else k * form.cell)
    firsts, seconds = metric + size + k * d, metric + size * (1 + d) + k * form.cell
    for j in range(d):
        firsts[j] = count / covariance[j * form.step * (form.width == d)]
    half = (weight if form.is_shared else count) / count * (d / form.width) / 2
    for j in range(form.width * (k < matrices(form, size))):
        if form.is_square:
            scale(seconds + j * d, firsts, half / covariance[j * form.step], d)
        else:
            seconds[j] = firsts[j] * half / covariance[j]


@routine
def find_direction(history: History) -> None:
    """Nocedal's two loops. A pair that does not curve like a maximum is left out."""
    size, out, curvatures = history.size, history.direction, history.curvatures
    _combine(history, out, history.step, history.step, 0.0)
    curvatures[0] = 1.0
    for i in range(history.pairs):
        at = (history.newest + MEMORY - i) % MEMORY * size
        curvatures[i] = _inner(history, history.moves + at, history.changes + at)
        if curvatures[i] > 0:
            history.coefficients[i] = _inner(history, history.moves + at, out) / curvatures[i]
            _combine(history, out, out, history.changes + at, -history.coefficients[i])
    for later in range(history.pairs):
        i = history.pairs - 1 - later
        at = (history.newest + MEMORY - i) % MEMORY * size
        if curvatures[i] > 0:
            back = _inner(history, history.changes + at, out) / curvatures[i]
            _combine(history, out, out, history.moves + at, history.coefficients[i] - back)
    # Where the likelihood curves upwards, as it does on the way out of a saddle, speed up.
    history.length = history.push = 1.0 if curvatures[0] > 0 else 2 * history.push
    history.slope = _inner(history, out, history.step)


@routine
def learn(history: History, form: Form, stats: Stats, mixture: Mixture) -> None:
    """From the statistics at the trial's mixture, which has been accepted."""
    history.size = size = _length(form, stats.size) + (mixture.noise > 0)
    history.metric[_length(form, stats.size)] = stats.noise
    history.newest, team = (history.newest + 1) % MEMORY, history.team
    move, change = history.moves + history.newest * size, history.changes + history.newest * size
    before, step = history.step, history.direction  # the direction is found anew
    point_of(team, form, stats, step)
    _combine(history, step, step, history.trial, -1.0)
    if history.has_point:
        history.pairs = min(history.pairs + 1, MEMORY)
        _combine(history, change, before, step, -1.0)
        _combine(history, move, history.trial, history.point, -1.0)
    history.step, history.direction = step, before
    history.point, history.trial, history.has_point = history.trial, history.point, 1
    weight = total(stats.counts, stats.size)
    for_each(
        team, stats.size, size > LONG, _fill_metric, history.metric, form, stats, weight, mixture
    )
    find_direction(history)


@routine
def aim(history: History) -> None:
    """Set the trial point. As a jump is shortened, it tends to EM's own step."""
    _combine(history, history.trial, history.point, history.direction, history.length)
    _combine(history, history.trial, history.trial, history.step, max(1 - history.length, 0.0))
