"""Choosing components to merge: by the likelihood that they lose, on the rows that they share.

Only a row's two likeliest components are paired, in a table, so that nothing has K^2 entries.
"""

import math

from ..compiler import Doubles, Integers, Kernel, Record, routine
from ..compiler.workspace import array, part, shared
from ..passes import responsibilities
from ..passes.plan import PassSizes
from ..passes.responsibilities import NOISE_ROW
from ..passes.tiles import Sweep
from ..threads.team import Team
from ..vectors import SumsByKey, add, clear, copy, largest, put, scale, tally
from .accumulation import take_pass
from .algebra import add_outer, log_det, misfit
from .model import LEAST_SHARE, MixtureRecord, StatsRecord, copy_component
from .optimism import Ranking, optimism
from .regularisation import factorise_one, use_floor
from .shrinkage import pool, shrink_one
from .sizes import Sizes


def _top_two(sizes: Sizes) -> PassSizes:
    program = sizes.program
    assert program
    stages = (*program.stages[:-1], responsibilities.top_two)
    return sizes.of_pass(program._replace(stages=stages, moments=None, prunes=0))


def _most_pairs(sizes: Sizes) -> int:
    return min(sizes.n, sizes.K * sizes.K) + sizes.K


class TopTwo(Record):
    """See `responsibilities.top_two`."""

    sweep: Sweep = part(_top_two)
    pairs: Integers = array("n")
    entropies: Doubles = array("n")
    no_stats: StatsRecord  # the pass takes no moments


class Merger(Record):
    """For a layout that gives each component its own covariance."""

    team: Team = shared()
    ranking: Ranking = part()
    top_two: TopTwo = shared()
    pair: StatsRecord = part(lambda s: s._replace(K=1))
    gap: Doubles = array("d")
    factor: Doubles = array("cell")
    borrows: int  # any component
    shrunk: Doubles = array("cell")
    # How often two components are a row's likeliest, and the entropy between them.
    by_rows: SumsByKey = part(_most_pairs)
    pairs: SumsByKey = part(_most_pairs)  # the same, of those that are left
    homes: Integers = array("K")  # what each has been merged into
    is_busy: Integers = array("K")
    worths: Doubles = array("K")
    savings: Doubles = array(_most_pairs)  # minus the cost of each pair
    merged_worths: Doubles = array(_most_pairs)


@routine
def label_rows(job: TopTwo, mixture: MixtureRecord, ranking: Ranking) -> None:
    """Find each row's two likeliest components; on a sample, count the observations in each."""
    job.sweep.out.pairs = job.pairs
    job.sweep.out.entropies = job.entropies
    take_pass(job.sweep, mixture, job.no_stats)
    if ranking.is_sample:
        put(ranking.rows, 0.0, mixture.size)
        for i in range(job.sweep.rows.n):
            if job.entropies[i] != NOISE_ROW:
                ranking.rows[job.pairs[i] // mixture.size] += job.sweep.rows.draws[i]


@routine
def _merge(job: Merger, stats: StatsRecord, a: int, b: int) -> None:
    """Into `job.pair` (Chan, Golub and LeVeque's update)."""
    layout, pair = job.ranking.objective.layout, job.pair
    heavier = a if stats.counts[a] >= stats.counts[b] else b  # whose mean the step is from
    lighter, d = a + b - heavier, layout.d
    copy_component(layout, pair, 0, stats, heavier)
    pair.counts[0] += stats.counts[lighter]
    share = stats.counts[lighter] / max(pair.counts[0], LEAST_SHARE)
    copy(job.gap, stats.means + lighter * d, d)
    add(job.gap, pair.means, -1.0, d)
    add(pair.means, job.gap, share, d)
    add(pair.scatters, stats.scatters + lighter * layout.cell, 1.0, layout.cell)
    add_outer(layout, pair.scatters, job.gap, stats.counts[heavier] * share)


@routine
def _worth(job: Merger, stats: StatsRecord, k: int, rows: float) -> float:
    """A component's part of the expected complete log-likelihood, less its optimism."""
    objective, count = job.ranking.objective, max(stats.counts[k], LEAST_SHARE)
    scatter = stats.scatters + k * objective.layout.cell
    shrinkage = shrink_one(objective, scatter, count, job.shrunk, 0) if job.borrows else 0.0
    use_floor(objective, 1)
    floored = factorise_one(objective, job.shrunk if job.borrows else scatter, count, job.factor)
    if shrinkage:
        loss = misfit(objective.layout, job.factor, scatter, count)
    else:
        loss = log_det(objective.layout, job.factor) - floored
    nats = count * (math.log(count) - loss / 2)
    return nats - optimism(job.ranking, count, rows, shrinkage)


@routine
def _list_pairs(job: Merger, size: int) -> None:
    """Of the components that are left. Each is also paired with the next, so that all have one."""
    pairs = job.pairs
    by_rows = job.by_rows
    homes = job.homes
    before = 0
    clear(pairs)
    for at in range(by_rows.size):
        a, b = homes[by_rows.keys[at] // size], homes[by_rows.keys[at] % size]
        if a != b:
            tally(pairs, min(a, b) * size + max(a, b), by_rows.weights[at], by_rows.values[at])
    for k in range(1, size):
        if homes[k] == k:
            tally(pairs, before * size + k, 0.0, 0.0)
            before = k


@routine
def _start(job: Merger, mixture: MixtureRecord, stats: StatsRecord) -> None:
    """From a mixture, and its statistics."""
    ranking, top_two = job.ranking, job.top_two
    rows = top_two.sweep.rows
    label_rows(top_two, mixture, ranking)
    if not ranking.is_sample:
        scale(ranking.rows, stats.counts, 1 / ranking.objective.columns.repeats, stats.size)
    clear(job.by_rows)
    for i in range(rows.n):
        weight = rows.weights[i] if rows.weighted else 1.0
        if top_two.entropies[i] != NOISE_ROW:
            tally(job.by_rows, top_two.pairs[i], weight, weight * top_two.entropies[i])
    job.borrows = pool(ranking.objective, stats, mixture)
    for k in range(stats.size):
        job.homes[k] = k
        job.worths[k] = _worth(job, stats, k, ranking.rows[k])


@routine
def _price(job: Merger, stats: StatsRecord) -> None:
    pairs, size, rows = job.pairs, stats.size, job.ranking.rows
    _list_pairs(job, size)
    for at in range(pairs.size):
        a, b = pairs.keys[at] // size, pairs.keys[at] % size
        _merge(job, stats, a, b)
        job.merged_worths[at] = worth = _worth(job, job.pair, 0, rows[a] + rows[b])
        # Without the entropy, the quality benchmark's shapes goes from 0 nats to 5.
        job.savings[at] = max(-1e300, worth - job.worths[a] - job.worths[b] - pairs.values[at])


@Kernel
def price_pairs(job: Merger, mixture: MixtureRecord, stats: StatsRecord) -> None:
    _start(job, mixture, stats)
    _price(job, stats)


@routine
def _merge_cheapest(job: Merger, stats: StatsRecord, wanted: int) -> int:
    """Up to this many disjoint pairs; after that the prices are out of date. Returns how many."""
    pairs, size, rows = job.pairs, stats.size, job.ranking.rows
    done = 0
    _price(job, stats)
    for k in range(size):
        job.is_busy[k] = 0
    for _ in range(2 * wanted - 1):
        at = largest(job.savings, pairs.size)
        a, b = pairs.keys[at] // size, pairs.keys[at] % size
        if done < wanted and job.savings[at] > -math.inf and not (job.is_busy[a] or job.is_busy[b]):
            _merge(job, stats, a, b)
            copy_component(job.ranking.objective.layout, stats, a, job.pair, 0)
            job.worths[a] = job.merged_worths[at]
            rows[a] += rows[b]
            job.homes[b] = a
            job.is_busy[a] = job.is_busy[b] = 1
            done += 1
        job.savings[at] = -math.inf
    for k in range(size):
        job.homes[k] = job.homes[job.homes[k]]
    return done


@routine
def merge_down(job: Merger, mixture: MixtureRecord, stats: StatsRecord, wanted: int) -> None:
    """A mixture's statistics, in place, to this many components."""
    size = left = stats.size
    _start(job, mixture, stats)
    while left > wanted and not job.team.is_stopped:
        left -= _merge_cheapest(job, stats, (left - wanted + 1) // 2)
    stats.size = 0
    for k in range(size):
        if job.homes[k] == k:
            copy_component(job.ranking.objective.layout, stats, stats.size, stats, k)
            stats.size += 1
