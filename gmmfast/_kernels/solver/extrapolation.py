"""Limited-memory BFGS with EM's own step as the first guess (Jamshidian and Jennrich, 1997).

A point is log counts (K), means (K, d), then covariances. EM's step from a point is the
likelihood's gradient in the complete data's Fisher metric, whose diagonal stands in for it. The
estimated curvature is always that of a maximum, so the method is not drawn to saddles. It
extrapolates statistics and not parameters, so every mixture is an M step's and obeys the model.
"""

import math

from ..records import Doubles, Record, fields
from ..routines import routine
from ..simd import Cell, Int, Pointer, Value, loop
from .model import Form, Mixture, Stats, matrices
from .objective import LEAST_SHARE
from .vectors import add, copy, largest, scale, total

MEMORY = 7  # moves that the curvature is learnt from; 12 saves under 5% of the passes


@fields
class History(Record):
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


@routine
def _inner(history: History, a: Doubles, b: Doubles) -> float:
    return _metric_sum(a, b, history.metric, history.size)  # type: ignore[return-value]


@routine
def point_of(form: Form, stats: Stats, out: Doubles) -> None:
    size, weight = stats.size, total(stats.counts, stats.size)
    copy(out + size, stats.means, size * form.d)
    for k in range(size):
        count = max(stats.counts[k], LEAST_SHARE * weight)
        out[k], at = math.log(count), k * form.cell
        if k < matrices(form, size):
            behind = weight if form.is_shared else count
            scale(out + size * (1 + form.d) + at, stats.scatters + at, 1 / behind, form.cell)


@routine
def stats_at(form: Form, point: Doubles, like: Stats, out: Stats) -> int:
    """Returns whether no variance is negative."""
    size = like.size
    weight = total(like.counts, like.size)
    highest = point[largest(point, like.size)]
    out.size = size
    for k in range(size):
        out.counts[k] = math.exp(point[k] - highest)
    scale(out.counts, out.counts, weight / total(out.counts, size), size)
    copy(out.means, point + size, size * form.d)
    for k in range(matrices(form, size)):
        scatter, behind = out.scatters + k * form.cell, weight if form.is_shared else out.counts[k]
        scale(scatter, point + size * (1 + form.d) + k * form.cell, behind, form.cell)
        for j in range(form.width):
            if not scatter[j * form.step] >= 0:
                return 0
    return 1


@routine
def _fill_metric(history: History, form: Form, stats: Stats, mixture: Mixture) -> None:
    """In it no column's units count."""
    size, d, weight, metric = stats.size, form.d, total(stats.counts, stats.size), history.metric
    for k in range(size):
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
    copy(out, history.step, size)
    curvatures[0] = 1.0
    for i in range(history.pairs):
        at = (history.newest + MEMORY - i) % MEMORY * size
        curvatures[i] = _inner(history, history.moves + at, history.changes + at)
        if curvatures[i] > 0:
            history.coefficients[i] = _inner(history, history.moves + at, out) / curvatures[i]
            add(out, history.changes + at, -history.coefficients[i], size)
    for later in range(history.pairs):
        i = history.pairs - 1 - later
        at = (history.newest + MEMORY - i) % MEMORY * size
        if curvatures[i] > 0:
            back = _inner(history, history.changes + at, out) / curvatures[i]
            add(out, history.moves + at, history.coefficients[i] - back, size)
    # Where the likelihood curves upwards, as it does on the way out of a saddle, speed up.
    history.length = history.push = 1.0 if curvatures[0] > 0 else 2 * history.push
    history.slope = _inner(history, out, history.step)


@routine
def learn(history: History, form: Form, stats: Stats, mixture: Mixture) -> None:
    """From the statistics at the trial's mixture, which has been accepted."""
    history.size = size = stats.size * (1 + form.d) + matrices(form, stats.size) * form.cell
    history.newest = (history.newest + 1) % MEMORY
    move, change = history.moves + history.newest * size, history.changes + history.newest * size
    copy(change, history.step, size)
    point_of(form, stats, history.step)
    add(history.step, history.trial, -1.0, size)
    if history.has_point:
        history.pairs = min(history.pairs + 1, MEMORY)
        add(change, history.step, -1.0, size)
        copy(move, history.trial, size)
        add(move, history.point, -1.0, size)
    history.point, history.trial, history.has_point = history.trial, history.point, 1
    _fill_metric(history, form, stats, mixture)
    find_direction(history)


@routine
def aim(history: History) -> None:
    """Set the trial point. As a jump is shortened, it tends to EM's own step."""
    copy(history.trial, history.point, history.size)
    add(history.trial, history.direction, history.length, history.size)
    add(history.trial, history.step, max(1 - history.length, 0.0), history.size)
