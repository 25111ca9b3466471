"""Split every component, let EM settle, and merge back to K.

A component over two clusters stays split, and two on one cluster are merged, as many at once as
there are. Pairs are kept in a table, so that nothing has K^2 entries.
"""

import math

from ..compiler.records import Doubles, Integers, Record, fields
from ..compiler.routines import routine
from ..passes.responsibilities import NOISE_ROW
from ..passes.slabs import run_pass
from ..passes.tiles import Sweep
from ..vectors import Table, add, clear, copy, inner, largest, put, scale, tally
from .accumulation import Rows, accumulate, use_mixture
from .iteration import Run, iterate, restart
from .lloyd import Random, uniform
from .model import Form, Mixture, Stats, add_outer, copy_component, log_det, trace
from .mstep import estimate
from .optimism import Ranking, unearned
from .regularisation import LEAST_SHARE, factorise_one, pool

_GROWN_STEPS = 6  # with 4, one fit in two misses a cluster of a 10 x 10 grid
NEIGHBOURS = 5  # that each component is priced against


@fields
class Repair(Record):
    """Arrays have an entry for each of 2 K components, or for each pair in the table."""

    rows: Rows
    draws: Doubles  # (n,): the observations in each row, if they are a sample
    random: Random
    run: Run  # with a covariance for each component
    ranking: Ranking  # likewise
    nothing: Mixture  # of size zero
    top_two: Sweep
    halves: Stats
    pair: Stats  # of size one
    typical: Doubles  # a matrix
    axis: Doubles  # (2, d)
    factor: Doubles  # a matrix
    by_rows: Table  # how often two components are a row's likeliest pair; the entropy between them
    pairs: Table  # the same, of those that are left
    parents: Integers
    homes: Integers  # what each has been merged into
    is_busy: Integers
    worths: Doubles
    meetings: Doubles  # (2 K, NEIGHBOURS): the most of each component, falling
    savings: Doubles  # minus the cost of each pair
    merged_worths: Doubles


@routine
def label_rows(job: Repair, form: Form, mixture: Mixture, ranking: Ranking) -> None:
    """Find each row's two likeliest components; on a sample, count the observations in each."""
    sweep = job.top_two
    use_mixture(sweep, form, mixture)
    run_pass(sweep, 0)
    if ranking.is_sample:
        put(ranking.rows, 0.0, mixture.size)
        for i in range(job.rows.n):
            ranking.rows[sweep.labels[i] // mixture.size] += job.draws[i] * (
                sweep.out[i] != NOISE_ROW
            )


@routine
def _find_typical(job: Repair, form: Form, mixture: Mixture) -> None:
    """The components' typical precision. Traces level them, so that no narrow one sets it alone."""
    d, cell, pooled = form.d, form.cell, job.pair.scatters
    put(pooled, 0.0, cell)
    put(job.typical, 0.0, cell)
    for k in range(mixture.size):
        add(pooled, mixture.covariances + k * cell, mixture.weights[k], cell)
    for k in range(mixture.size):
        factor = mixture.factors + k * cell
        share = mixture.weights[k] / trace(form, factor, pooled)
        for i in range(form.width):
            if form.is_square:
                for j in range(0 if form.team.is_stopped else i + 1):
                    job.typical[i * d + j] += share * inner(
                        factor + i * d + i, factor + j * d + i, d - i
                    )
                    job.typical[j * d + i] = job.typical[i * d + j]
            else:
                job.typical[i] += share * factor[i] * factor[i]


@routine
def _times(form: Form, out: Doubles, matrix: Doubles, vector: Doubles) -> None:
    for i in range(form.d):
        out[i] = (
            inner(matrix + i * form.d, vector, form.d)
            if form.is_square
            else matrix[i % form.width] * vector[i]
        )


@routine
def _find_long_axis(job: Repair, form: Form, covariance: Doubles, factor: Doubles) -> None:
    """One sd along the direction in which a component is widest for the mixture.

    Along a random direction, the quality benchmark's uneven goes from 0 nats to 96.
    """
    d, axis, other = form.d, job.axis, job.axis + form.d
    for j in range(d):
        axis[j] = (uniform(job.random) - 0.5) * math.sqrt(covariance[j % form.width * form.step])
    # Power iteration. On 8x8 patches, 12 rounds are as fast as 4 and gain 0.015 nats a row over
    # 12 seeds, which is within their spread.
    for _ in range(12 if form.is_square else 2):
        _times(form, other, job.typical, axis)
        _times(form, axis, covariance, other)
        put(other, 0.0, d)
        for i in range(d):
            if form.is_square:
                add(other, factor + i * d, axis[i], d)
            else:
                other[i] = axis[i] * factor[i % form.width]
        scale(axis, axis, 1 / max(math.sqrt(inner(other, other, d)), 1e-300), d)


@routine
def split(form: Form, stats: Stats, k: int, axis: Doubles) -> None:
    """Halve a component along an axis, which is used up. The second half follows all the others."""
    d, last, has_room = form.d, stats.size, 1
    scatter, count = stats.scatters + k * form.cell, stats.counts[k] / 2
    scale(axis, axis, 0.8, d)  # the mean of half a Gaussian
    scale(scatter, scatter, 0.5, form.cell)
    # The axis is of the regularised covariance: where that holds it up, there is nothing to take.
    for j in range(form.width):
        taken = axis[j] * axis[j] if form.width == d else inner(axis, axis, d) / d
        has_room = has_room and count * taken <= 0.7 * scatter[j * form.step]
    add_outer(form, scatter, axis, -count * has_room)
    stats.counts[k], stats.size = count, last + 1
    copy_component(form, stats, last, stats, k)
    add(stats.means + k * d, axis, 1.0, d)
    add(stats.means + last * d, axis, -1.0, d)


@routine
def _merge(job: Repair, stats: Stats, a: int, b: int) -> None:
    """Into `job.pair` (Chan, Golub and LeVeque's update)."""
    form, pair = job.ranking.objective.form, job.pair
    heavier = a if stats.counts[a] >= stats.counts[b] else b  # whose mean the step is from
    lighter, d = a + b - heavier, form.d
    copy_component(form, pair, 0, stats, heavier)
    pair.counts[0] += stats.counts[lighter]
    share = stats.counts[lighter] / max(pair.counts[0], LEAST_SHARE)
    copy(job.axis, stats.means + lighter * d, d)
    add(job.axis, pair.means, -1.0, d)
    add(pair.means, job.axis, share, d)
    add(pair.scatters, stats.scatters + lighter * form.cell, 1.0, form.cell)
    add_outer(form, pair.scatters, job.axis, stats.counts[heavier] * share)


@routine
def _worth(job: Repair, stats: Stats, k: int, rows: float) -> float:
    """A component's part of the expected complete log-likelihood, less what it did not earn."""
    objective, count = job.ranking.objective, max(stats.counts[k], LEAST_SHARE)
    scatter = stats.scatters + k * objective.form.cell
    held = factorise_one(objective, scatter, count, job.factor)
    per_row = math.log(count) - (log_det(objective.form, job.factor) - held) / 2
    return count * per_row - unearned(job.ranking, job.factor, scatter, count, rows)


@routine
def _list_pairs(job: Repair, size: int) -> None:
    """Of the components that are left. Each is also paired with the next, so that all have one."""
    pairs, by_rows, homes, before = job.pairs, job.by_rows, job.homes, 0
    clear(pairs)
    for at in range(by_rows.size):
        a, b = homes[by_rows.keys[at] // size], homes[by_rows.keys[at] % size]
        if a != b:
            tally(pairs, min(a, b) * size + max(a, b), by_rows.weights[at], by_rows.values[at])
    for k in range(1, size):
        if homes[k] == k:
            tally(pairs, before * size + k, 0.0, 0.0)
            before = k
    put(job.meetings, 0.0, size * NEIGHBOURS)
    for at in range(2 * pairs.size):
        key, count = pairs.keys[at // 2], pairs.weights[at // 2]
        most = job.meetings + (key % size if at % 2 else key // size) * NEIGHBOURS
        for i in range(NEIGHBOURS):
            most[i], count = max(most[i], count), min(most[i], count)


@routine
def _merge_cheapest(job: Repair, stats: Stats, wanted: int) -> int:
    """Up to this many disjoint pairs; after that the prices are out of date. Returns how many."""
    pairs, size, rows, done = job.pairs, stats.size, job.ranking.rows, 0
    _list_pairs(job, size)
    for at in range(pairs.size):
        a, b, job.savings[at] = pairs.keys[at] // size, pairs.keys[at] % size, -math.inf
        least = min(job.meetings[(a + 1) * NEIGHBOURS - 1], job.meetings[(b + 1) * NEIGHBOURS - 1])
        job.is_busy[a] = job.is_busy[b] = 0
        if pairs.weights[at] >= least:
            _merge(job, stats, a, b)
            job.merged_worths[at] = worth = _worth(job, job.pair, 0, rows[a] + rows[b])
            # Without the entropy, the quality benchmark's shapes goes from 0 nats to 5.
            job.savings[at] = max(-1e300, worth - job.worths[a] - job.worths[b] - pairs.values[at])
    for _ in range(2 * wanted - 1):
        at = largest(job.savings, pairs.size)
        a, b = pairs.keys[at] // size, pairs.keys[at] % size
        if done < wanted and job.savings[at] > -math.inf and not (job.is_busy[a] or job.is_busy[b]):
            _merge(job, stats, a, b)
            copy_component(job.ranking.objective.form, stats, a, job.pair, 0)
            job.worths[a], rows[a], job.homes[b] = job.merged_worths[at], rows[a] + rows[b], a
            job.is_busy[a], job.is_busy[b], done = 1, 1, done + 1
        job.savings[at] = -math.inf
    for k in range(size):
        job.homes[k] = job.homes[job.homes[k]]
    return done


@routine
def _grow(job: Repair, rows: Doubles) -> int:
    """Split `job.halves`, and run EM from them. Returns whether any had rows enough to be split."""
    run, stats, size = job.run, job.halves, job.halves.size
    objective, form, mixture = run.objective, run.objective.form, run.kept
    if not estimate(objective, stats, job.nothing, mixture):
        return 0
    _find_typical(job, form, mixture)
    for k in range(size):
        job.parents[k] = k
        if rows[k] >= 2 * objective.needed + 2:
            _find_long_axis(
                job, form, mixture.covariances + k * form.cell, mixture.factors + k * form.cell
            )
            job.parents[stats.size] = k
            split(form, stats, k, job.axis)
    if stats.size == size or not estimate(objective, stats, job.nothing, run.mixture):
        return 0
    restart(run, 0, 0.0, _GROWN_STEPS)
    iterate(run)
    return run.n_iter == _GROWN_STEPS


@routine
def split_and_merge(job: Repair, rows: Doubles) -> int:
    """Of `job.halves`, whose components have these numbers of observations, in place. Returns
    whether the merges did more than undo the splits."""
    run, stats, wanted, ranking = job.run, job.halves, job.halves.size, job.ranking
    form, sweep = run.objective.form, job.top_two
    if not _grow(job, rows):
        return 0
    size = left = stats.size
    accumulate(run.estep, form, run.mixture, form, stats)
    label_rows(job, form, run.mixture, ranking)
    if not ranking.is_sample:
        scale(ranking.rows, stats.counts, 1 / ranking.columns.repeats, size)
    clear(job.by_rows)
    for i in range(job.rows.n):
        weight = job.rows.weights[i] if job.rows.weighted else 1.0
        if sweep.out[i] != NOISE_ROW:
            tally(job.by_rows, sweep.labels[i], weight, weight * sweep.out[i])
    pool(ranking.objective, stats, form.d)
    for k in range(size):
        job.homes[k], job.worths[k] = k, _worth(job, stats, k, ranking.rows[k])
    while left > wanted and not sweep.team.is_stopped:
        left -= _merge_cheapest(job, stats, (left - wanted + 1) // 2)
    stats.size = is_new = 0
    for k in range(size):
        is_new = is_new or job.homes[k] != job.parents[k]
        if job.homes[k] == k:
            copy_component(form, stats, stats.size, stats, k)
            stats.size += 1
    return is_new and left == wanted
