"""Greedy k-means++ and Lloyd's algorithm, using the random numbers as scikit-learn does."""

import math

from ..compiler import Doubles, Integers, Kernel, Record, routine
from ..compiler.simd import wrapped
from ..compiler.workspace import array, constant, part, shared
from ..passes import centroids, densities, responsibilities
from ..passes.plan import Program
from ..passes.slabs import run_pass
from ..passes.tiles import RowsRecord, Sweep
from ..threads.team import Team
from ..vectors import copy, first_above, largest, put, scale, total
from .margins import Margins, forget_margins, step_by_margins

_TWO_TO_53 = 2**53
MOST_STEPS, TOLERANCE = 300, 1e-4  # scikit-learn's
# Margins pay on many rows, once the centres have slowed down: a fifth are then looked at.
_MARGINS_FROM_ROWS, _MARGINS_FROM_STEP = 20_000, 12
POTENTIALS = Program(densities.SPHERICAL_DENSITY, (), centroids.POTENTIALS)
ASSIGN = responsibilities.classify, responsibilities.write_labels, responsibilities.write_peaks
TALLY = Program(densities.SPHERICAL_DENSITY, ASSIGN, centroids.TALLY)


class Random(Record):
    """The given uniform numbers, and then those of a linear congruential generator."""

    given: Doubles
    n_given: int
    used: int
    state: int


@routine
def reseed(random: Random, count: int) -> None:
    """Use this many of the given numbers, and then the first attempt's own."""
    random.n_given = count
    random.used = 0
    random.state = 0


@routine
def uniform(random: Random) -> float:
    random.used += 1
    if random.used <= random.n_given:
        return random.given[random.used - 1]
    random.state = wrapped(random.state * 6364136223846793005 + 1442695040888963407)
    return (random.state >> 11 & _TWO_TO_53 - 1) / _TWO_TO_53


class KMeans(Record):
    team: Team = shared()
    rows: RowsRecord = shared()
    random: Random = shared()
    seeding: Sweep = part(lambda s: s._replace(K=n_trials(s.K)).of_pass(POTENTIALS))
    tallying: Sweep = part(lambda s: s.of_pass(TALLY))
    margins: Margins = part(lambda s: s if _MARGINS_FROM_ROWS <= s.n < 2**31 else None)
    size: int = constant("K")
    centres: Doubles = array("K", "d")
    new_centres: Doubles = array(lambda s: s.K + 1, "d")
    counts: Doubles = array(lambda s: s.K + 1)
    factors: Doubles = array(lambda s: s.K + 1)
    zeros: Doubles = array(lambda s: s.K + 1)
    tried: Doubles = array(lambda s: n_trials(s.K), "d")
    closest: Doubles = array("n")  # each row's weight times its squared distance, so far
    potentials: Doubles = array(lambda s: n_trials(s.K), "n")  # the same, with each trial
    sums: Doubles = array("n")
    labels: Integers = array("n")
    peaks: Doubles = array("n")  # minus the rows' squared distances
    is_finite: int


@routine
def _prepare(job: KMeans, sweep: Sweep, centres: Doubles) -> None:
    sweep.rows = job.rows
    sweep.means = sweep.about = centres
    sweep.factors = job.factors
    sweep.log_weights = job.zeros
    sweep.counts = job.counts
    sweep.new_means = job.new_centres
    sweep.out.closest = job.closest
    sweep.out.potentials = job.potentials
    sweep.out.labels = job.labels
    sweep.out.peaks = job.peaks


@routine
def copy_row(out: Doubles, rows: RowsRecord, i: int, d: int) -> None:
    for j in range(d):
        out[j] = rows.X[i * rows.row_stride + j * rows.column_stride]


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
def seed(job: KMeans) -> None:
    """Each centre is the best of a few rows drawn by weight times squared distance."""
    sweep, rows = job.seeding, job.rows
    n, d = rows.n, sweep.d
    trials = 1
    _prepare(job, sweep, job.tried)
    put(job.closest, 1.0, n)
    _run_sums(job.sums, rows.weights if rows.weighted else job.closest, n)
    put(job.closest, math.inf, n)
    put(sweep.factors, 1.0, n_trials(job.size))
    for k in range(job.size):
        for trial in range(trials):
            place = first_above(job.sums, n, uniform(job.random) * job.sums[n - 1])
            copy_row(job.tried + trial * d, rows, place, d)
        sweep.n_components = trials
        run_pass(sweep, 0)
        scale(sweep.counts, sweep.counts, -1.0, trials)
        best, trials = largest(sweep.counts, trials), n_trials(job.size)
        job.is_finite = (job.is_finite or not k) and abs(sweep.counts[best]) < math.inf
        copy(job.centres + k * d, job.tried + best * d, d)
        if k + 1 < job.size and not sweep.team.is_stopped:
            copy(job.closest, job.potentials + best * n, n)
            _run_sums(job.sums, job.closest, n)


@routine
def _refill(job: KMeans, rows: RowsRecord, k: int) -> None:
    """An empty cluster takes the row that is farthest from any centre."""
    sweep, d, farthest = job.tallying, job.tallying.d, 0
    for i in range(rows.n):
        if job.peaks[i] < job.peaks[farthest]:
            farthest = i
    if job.peaks[farthest] < 0:
        label = job.labels[farthest]
        weight = rows.weights[farthest] if rows.weighted else 1.0
        row, mean = sweep.new_means + k * d, sweep.new_means + label * d
        copy_row(row, rows, farthest, d)
        job.peaks[farthest], sweep.counts[label] = 0.0, sweep.counts[label] - weight
        for j in range(d if sweep.counts[label] > 0 else 0):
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
def lloyd(job: KMeans, max_iter: int, tol: float) -> None:
    """Until the centres' squared moves sum to less than `tol` times the mean variance. The labels
    are then those of the last centres."""
    sweep = job.tallying
    size = job.size
    d = job.tallying.d
    unit = 1.0
    moved = math.inf
    limit = 0.0
    is_whole = 0  # the counts and means are those of the labels
    rows = job.rows
    _prepare(job, sweep, job.centres)
    sweep.n_components = size
    sweep.near = 0.0
    has_margins = 0
    for step in range(max_iter + 1):
        is_last = step == max_iter or moved <= limit or sweep.team.is_stopped
        put(sweep.factors, 1 / unit, size)
        if job.margins and step >= _MARGINS_FROM_STEP and is_whole and not is_last:
            if not has_margins:
                forget_margins(job.margins, rows, sweep)
            has_margins = step_by_margins(job.margins, rows, job.labels, sweep, unit)
        else:
            has_margins = 0
        if not has_margins:
            run_pass(sweep, 0)
            sweep.near = sweep.usual_near
            if not step:
                limit = tol * _variance(job)
            # In units of the typical distance to a centre, the kernels can tell which are near.
            unit = max(unit * math.sqrt(max(-sweep.log_likelihood, 0.0) / rows.weight), 1e-140)
        if is_last:
            break
        moved = 0.0
        is_whole = 1
        for k in range(size):
            if not sweep.counts[k]:
                _refill(job, rows, k)
                is_whole = 0
        for k in range(size):
            square = 0.0
            for at in range(k * d, (k + 1) * d):
                move = sweep.new_means[at] - job.centres[at]
                square += move * move
            moved += square
            if job.margins:
                job.margins.moves[k] = math.sqrt(square)
        copy(job.centres, sweep.new_means, size * d)
        if moved <= 1e-20 * limit:  # no label changed
            break


@Kernel
def cluster(job: KMeans, max_iter: int) -> None:
    """As scikit-learn's `KMeans`; with no iterations, its `kmeans_plusplus`."""
    reseed(job.random, n_uniforms(job.size))
    seed(job)
    if max_iter and job.is_finite:
        lloyd(job, max_iter, TOLERANCE)
