"""Birth and merge moves for a stream, whose earlier rows survive only as statistics."""

import math
from contextlib import suppress

import numpy as np

from .._data import Rows, sampling
from .._em import Objective, Problem, predictions
from .._model import IllDefinedError, Mixture, Stats, draws
from . import moves

MOST_ROWS = 4096  # of a batch, that a birth looks at
_STEPS = 4  # for a newborn to take its rows, which lie far from the rest
_PAIRS = 6  # of the cheapest, whose loss is measured
_SURPRISE_SDS, _SURPRISE_MARGIN = 5, 10  # see `is_surprising`
_MOST_LOG_RATIO = 5  # so that one draw in a tail cannot decide a loss
_FORGOTTEN = 0.01  # of one row's weight
_DRAWS = 64  # from each component, to stand for its earlier rows


def _distances(stats: Stats, mixture: Mixture) -> float:
    """The rows' squared distances from their components, summed."""
    scatters = stats.scatters_about(mixture.means)
    return mixture.layout.traces(mixture.factors, scatters, stats.means.shape[1]).sum()


def _log_dets(mixture: Mixture) -> np.ndarray:
    return mixture.layout.log_dets(mixture.factors, mixture.means.shape[1])


def _labelled_likelihood(stats: Stats, mixture: Mixture) -> float:
    """Of rows with their components, less a constant."""
    constants = mixture.log_weights - _log_dets(mixture) / 2
    return float((stats.counts * constants).sum() - _distances(stats, mixture) / 2)


def is_surprising(batch: Stats, mixture: Mixture) -> bool:
    """Whether rows lie too far from their components: their squared distances sum to a chi-squared
    variable, which passes this bound less than once in 10,000 batches."""
    degrees = batch.counts.sum() * batch.means.shape[1]
    return bool(
        _distances(batch, mixture)
        > degrees + _SURPRISE_SDS * math.sqrt(2 * degrees) + _SURPRISE_MARGIN
    )


def _densities(rows: Rows, mixture: Mixture) -> np.ndarray:
    return predictions.per_row(rows, predictions.Query(mixture, predictions.DENSITIES))


def _free(objective: Objective) -> Objective:
    return objective.searched(objective.regulariser._replace(clamps=True)).unconstrained


def with_births(problem: Problem, old: Stats, rows: Rows) -> Stats | None:
    """The statistics of both, after components are born among the rows and others are merged to
    make room for them. None if no birth gains the rows more than it loses the earlier ones."""
    free, result = problem.on(rows)._replace(objective=_free(problem.objective)), None
    start = old = old.shared_out()
    with suppress(IllDefinedError):  # unregularised, on few rows
        for _ in range(len(old.counts) - 1):
            if (born := _birth(free, old, start, rows)) is None:
                break
            old, result = born
            start = old.merge(result.only(old.counts == 0))
    return result and result.narrowed(problem.objective.layout)


def _birth(
    problem: Problem, earlier: Stats, start: Stats, rows: Rows
) -> tuple[Stats, Stats] | None:
    """On the row that is least likely from `start`. Returns the earlier rows' statistics, and those
    of all."""
    accumulate, free = problem.estep.accumulate, problem.objective
    (unborn, d) = start.means.shape
    weights = rows.whole.counts()
    mixture = free.update(start)
    before, row_weight = free.update(earlier.merge(accumulate(mixture))), weights.mean()
    every = np.append(np.arange(unborn), start.counts.argmax())
    stats, old = start.take(every), earlier.take(every)
    old.counts[unborn] = old.scatters[unborn] = 0
    row = rows.X[_densities(rows, mixture).argmin()]
    stats.means[unborn] = np.where(np.isnan(row), stats.means[unborn], row)
    for _ in range(_STEPS):
        stats = old.merge(accumulate(free.update(stats)))
        # A recent row weighs more than one, so the newborn must borrow here what it lacks.
        stats.scatters[unborn] = (
            free.completed(stats.scaled(1 / row_weight)).scatters[unborn] * row_weight
        )
    grown = free.update(stats)
    gain = float((weights * (_densities(rows, grown) - _densities(rows, before))).sum())
    gain += _labelled_likelihood(old, grown) - _labelled_likelihood(earlier, before)
    gain -= free.n_parameters(1, d) * row_weight  # what the newborn gains by chance
    if not gain > 0:
        return None
    cost, a, b = _cheapest_merge(problem, stats, grown)
    if cost >= gain or b == unborn:
        return None
    every[b] = unborn  # the others keep their numbers
    return old.emptied(a, b).take(every[:-1]), stats.emptied(a, b).take(every[:-1])


def _cheapest_merge(problem: Problem, stats: Stats, mixture: Mixture) -> tuple[float, int, int]:
    """The log-likelihood that it loses, and the pair.

    The loss is the rows' weight times a Kullback-Leibler divergence, estimated on draws from the
    mixture as the mean of r - 1 - log r: that is never negative, and tiny where the merge is free.
    """
    size, counts = len(stats.counts), stats.counts
    even = mixture._replace(weights=np.full(size, 1 / size))
    X, labels = draws.sample(even, _DRAWS * size, np.random.RandomState(0))
    weights = (counts / np.maximum(np.bincount(labels, minlength=size), 1))[labels]
    densities, costs = _densities(Rows(X), mixture), []
    for a, b, _ in moves.cheapest_merges(problem, Rows(X, weights), stats)[:_PAIRS]:
        merged = problem.objective.update(stats.emptied(a, b))
        logs = np.minimum(_densities(Rows(X), merged) - densities, _MOST_LOG_RATIO)
        costs.append((float((weights * (np.expm1(logs) - logs)).sum()), a, b))
    return min(costs)


def with_forgotten_reused(problem: Problem, stats: Stats, row: float) -> Stats:
    """Revive a component whose rows have all been forgotten, which EM alone would never do.

    It starts on half of the heaviest component, and the halves part towards a row of the batch.
    """
    forgotten, heaviest = stats.counts.argmin(), stats.counts.argmax()
    if stats.counts[forgotten] > _FORGOTTEN * row or forgotten == heaviest:
        return stats
    order, shares = np.arange(stats.size), np.ones(stats.size)
    order[forgotten], shares[[forgotten, heaviest]] = heaviest, 0.5
    halves = stats.take(order).only(shares)
    step = sampling.draw(problem.summary.complete, 1, 0).X[0] - stats.means[heaviest]
    halves.means[[forgotten, heaviest]] += np.outer([0.5, -0.5], step)
    return halves
