"""Moves that EM cannot make: part components that coincide, and merge those that share rows."""

from collections.abc import Iterator

import numpy as np

from .._data import Rows, sampling
from .._em import EStep, Fit, Objective, Problem
from .._em.estep import PLAIN
from .._kernels import Sizes, StatsRecord, new, size_class, threads
from .._kernels.solver import merges, splits
from .._model import Stats
from . import ranking

_MERGES = 3  # that the Bayesian class tries before it rests
# The entropy between two components, for each row of the lesser, under which they share no rows.
_LEAST_SHARED = 0.02
_SAMPLE_ROWS = 4096


def halved(objective: Objective, stats: Stats) -> Stats:
    """Of an unconstrained model. The second halves follow all the first."""
    size, d = stats.means.shape
    sizes = Sizes(d, 2 * size, 1, objective.covariance)
    halves = new(StatsRecord, sizes).set(size=size)
    halves.counts[:size], halves.means[:size], halves.scatters[:size] = (
        stats.counts,
        stats.means,
        stats.scatters,
    )
    mixture = objective.update(stats)
    threads.launch(
        splits.split_all, objective.work(size, d), new(splits.Splitter, sizes), mixture, halves
    )
    return Stats.of(halves, stats.layout)


def cheapest_merges(problem: Problem, rows: Rows, stats: Stats) -> list[tuple[int, int, float]]:
    """Pairs, with the entropy between them on rows that stand for the statistics' own. The problem
    is `searched` and unconstrained."""
    objective, layout = problem.objective, stats.layout
    size, d = stats.means.shape
    program = EStep.on(rows).program(PLAIN, layout, layout.by_column)[0]
    job = new(merges.Merger, Sizes(d, size, 1, objective.covariance, size_class(rows.n), program))
    job.top_two.sweep.rows.point_at(
        rows.X, rows.whole.counts() * (stats.weight / rows.survey.weight)
    )
    objective.load(job.ranking.objective)
    records = objective.update(stats), stats
    threads.launch(merges.price_pairs, objective.work(size, d), job, *records)
    order = np.argsort(-job.savings[: job.pairs.size], kind="stable")
    keys, entropies = job.pairs.keys[order].tolist(), job.pairs.values[order].tolist()
    return [(*divmod(key, size), entropy) for key, entropy in zip(keys, entropies, strict=True)]


def unconstrained(problem: Problem) -> Problem:
    """That moves are made in."""
    return problem._replace(objective=ranking.searched(problem).objective.unconstrained)


def _parted(problem: Problem, fit: Fit) -> Stats:
    """Components that coincide are a saddle, which EM leaves slowly or never: push them apart."""
    stats, layout = fit.stats, fit.mixture.layout
    if layout.own is not layout:
        stats = problem.estep.accumulate(fit.mixture, layout.own)
    firsts, seconds = np.transpose(fit.coincident)
    halves = halved(unconstrained(problem).objective, stats.take(firsts).merge(stats.take(seconds)))
    order = np.arange(len(stats.counts))
    order[np.append(firsts, seconds)] = len(order) + np.arange(len(halves.counts))
    return stats.joined(halves).take(order).narrowed(layout)


def escapes(problem: Problem, fit: Fit) -> Iterator[Stats]:
    """Statistics to try once EM has come to rest."""
    if fit.coincident:
        yield _parted(problem, fit)
    if problem.objective.empties_components:
        sample, counts = sampling.draw(problem.source, _SAMPLE_ROWS, 0), fit.stats.counts
        pairs = [
            (a, b)
            for a, b, entropy in cheapest_merges(
                unconstrained(problem), sample, fit.stats.shared_out()
            )
            if 0.5 < min(counts[a], counts[b]) < entropy / _LEAST_SHARED
        ]
        yield from (fit.stats.emptied(*pair) for pair in pairs[:_MERGES])
