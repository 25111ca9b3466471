"""Greedy k-means++ and Lloyd's algorithm, using the random numbers as scikit-learn does."""

import math

from ..compiler.jit import routine_kernel
from ..compiler.records import Doubles, Record, fields
from ..compiler.routines import routine
from ..passes.slabs import run_pass
from ..passes.tiles import Sweep
from ..vectors import copy, largest, put, scale, total
from .accumulation import Rows, point_at


@fields
class Random(Record):
    """The given uniform numbers, and then those of a linear congruential generator."""

    given: Doubles
    n_given: int
    used: int
    state: int


@routine
def uniform(random: Random) -> float:
    random.used += 1
    if random.used <= random.n_given:
        return random.given[random.used - 1]
    random.state = random.state * 6364136223846793005 + 1442695040888963407
    return (random.state >> 11) / 9007199254740992.0


@fields
class KMeans(Record):
    seeding: Sweep  # its `given` is each row's distance so far, and its `out` each trial's
    tallying: Sweep  # its `labels` and `out` are the rows' labels, and minus their distances
    random: Random
    size: int
    centres: Doubles  # (K, d)
    tried: Doubles  # (trials, d)
    sums: Doubles  # (n,)
    is_finite: int


@routine
def copy_row(out: Doubles, rows: Rows, i: int, d: int) -> None:
    for j in range(d):
        out[j] = rows.X[i * rows.row_stride + j * rows.column_stride]


@routine
def _place(sums: Doubles, n: int, point: float) -> int:
    """Of the first running sum that passes the point."""
    low, high = 0, n - 1
    while low < high:
        middle = (low + high) // 2
        if sums[middle] > point:
            high = middle
        else:
            low = middle + 1
    return low


@routine
def _run_sums(out: Doubles, values: Doubles, n: int) -> None:
    running = 0.0
    for i in range(n):
        out[i] = running = running + values[i]


@routine
def n_trials(size: int) -> int:
    """Rows that k-means++ tries for each centre after the first."""
    return 2 + int(math.log(size))


@routine
def n_uniforms(size: int) -> int:
    """The random numbers that k-means++ takes."""
    return 1 + (size - 1) * n_trials(size)


@routine
def seed(job: KMeans, rows: Rows) -> None:
    """Each centre is the best of a few rows drawn by weight times squared distance."""
    sweep, n, d, trials = job.seeding, rows.n, job.seeding.d, 1
    point_at(sweep, rows)
    put(sweep.given, 1.0, n)
    _run_sums(job.sums, rows.weights if rows.weighted else sweep.given, n)
    put(sweep.given, math.inf, n)
    put(sweep.factors, 1.0, n_trials(job.size))
    for k in range(job.size):
        for trial in range(trials):
            place = _place(job.sums, n, uniform(job.random) * job.sums[n - 1])
            copy_row(job.tried + trial * d, rows, place, d)
        sweep.n_components = trials
        run_pass(sweep, 0)
        scale(sweep.counts, sweep.counts, -1.0, trials)
        best, trials = largest(sweep.counts, trials), n_trials(job.size)
        job.is_finite = (job.is_finite or not k) and abs(sweep.counts[best]) < math.inf
        copy(job.centres + k * d, job.tried + best * d, d)
        if k + 1 < job.size and not sweep.team.is_stopped:
            copy(sweep.given, sweep.out + best * n, n)
            _run_sums(job.sums, sweep.given, n)


@routine
def _refill(job: KMeans, rows: Rows, k: int) -> None:
    """An empty cluster takes the row that is farthest from any centre."""
    sweep, d, farthest = job.tallying, job.tallying.d, 0
    for i in range(rows.n):
        if sweep.out[i] < sweep.out[farthest]:
            farthest = i
    if sweep.out[farthest] < 0:
        label, weight = sweep.labels[farthest], rows.weights[farthest] if rows.weighted else 1.0
        row, mean = sweep.new_means + k * d, sweep.new_means + label * d
        copy_row(row, rows, farthest, d)
        sweep.out[farthest], sweep.counts[label] = 0.0, sweep.counts[label] - weight
        for j in range(d * (sweep.counts[label] > 0)):
            mean[j] += (mean[j] - row[j]) * (weight / sweep.counts[label])


@routine
def _variance(job: KMeans) -> float:
    """The mean of the columns' variances, from one step's inertia, which is -2 log-likelihood."""
    sweep, d = job.tallying, job.tallying.d
    weight, squares = total(sweep.counts, job.size), -2 * sweep.log_likelihood
    for j in range(d):
        mean = 0.0
        for k in range(job.size):
            mean += sweep.counts[k] / weight * sweep.new_means[k * d + j]
        for k in range(job.size):
            spread = sweep.new_means[k * d + j] - mean
            move = sweep.new_means[k * d + j] - job.centres[k * d + j]
            squares += sweep.counts[k] * (spread * spread - move * move)
    return squares / weight / d


@routine
def lloyd(job: KMeans, rows: Rows, max_iter: int, tol: float) -> None:
    """Until the centres' squared moves sum to less than `tol` times the mean variance. The labels
    are then those of the last centres."""
    sweep, size, d, unit, moved, limit = job.tallying, job.size, job.tallying.d, 1.0, math.inf, 0.0
    point_at(sweep, rows)
    sweep.n_components, near, sweep.near = size, sweep.near, 0.0
    for step in range(max_iter + 1):
        put(sweep.factors, 1 / unit, size)
        run_pass(sweep, 0)
        sweep.near = near
        if step == max_iter or moved <= limit or sweep.team.is_stopped:
            break
        if not step:
            limit = tol * _variance(job)
        # In units of the typical distance to a centre, the kernels can tell which centres are near.
        unit = max(unit * math.sqrt(max(-sweep.log_likelihood, 0.0) / rows.weight), 1e-140)
        moved = 0.0
        for k in range(size):
            if not sweep.counts[k]:
                _refill(job, rows, k)
        for at in range(size * d):
            moved += (sweep.new_means[at] - job.centres[at]) * (
                sweep.new_means[at] - job.centres[at]
            )
        copy(job.centres, sweep.new_means, size * d)
        if moved <= 1e-20 * limit:  # no label changed
            break


@routine_kernel
def cluster(job: KMeans, rows: Rows, max_iter: int) -> None:
    """As scikit-learn's `KMeans`; with no iterations, its `kmeans_plusplus`."""
    seed(job, rows)
    if max_iter and job.is_finite:
        lloyd(job, rows, max_iter, 1e-4)
