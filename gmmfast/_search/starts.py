"""Finding the start that the settings ask for: scikit-learn's four, given ones, or the search's."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._data import ERRORS, INIT_LABELS, Block, Source, sampling
from .._em import Problem, passes
from .._em.options import FIRST_NOISE
from .._model import DIAG, Layout, Mixture, Stats, logarithms
from . import anchors, automatic, kmeans, precise
from .fit_settings import Settings

Random = np.random.RandomState
_MOST_REPEATS = 1 << 22  # integer weights draw as repeated rows would, up to this total


def _from_kmeans(data: Source, n_components: int, layout: Layout, random: Random) -> Stats:
    centres = kmeans.kmeans(data, n_components, random)
    return passes.nearest_stats(data, Mixture.around(centres), layout)


def _on_rows(rows: np.ndarray, layout: Layout) -> Stats:
    """Each component on one row, with no scatter."""
    return Stats(layout, np.ones(len(rows)), rows, np.zeros(layout.shape(*rows.shape)))


def _from_seeds(data: Source, n_components: int, layout: Layout, random: Random) -> Stats:
    return _on_rows(kmeans.kmeans(data, n_components, random, 0), layout)


def _repeats(weights: np.ndarray | None, n: int) -> np.ndarray | None:
    """How many rows each row stands for; None if the weights are no modest counts."""
    if weights is None:
        return np.ones(n, int)
    is_count = weights.sum() <= _MOST_REPEATS and (weights % 1 == 0).all()
    return weights.astype(int) if is_count else None


def _from_rows(data: Source, n_components: int, layout: Layout, random: Random) -> Stats:
    if data.survey.rows > _MOST_REPEATS // 4:
        data = sampling.draw(data, max(10_000, 2 * n_components), random.randint(2**31))
    weights = np.concatenate(data.map(Block.counts))
    if (repeats := _repeats(weights, data.n)) is None:
        rows = random.choice(data.n, n_components, replace=False, p=weights / weights.sum())
    else:
        picks = random.choice(repeats.sum(), n_components, replace=False)
        rows = np.searchsorted(np.cumsum(repeats), picks, "right")
    return _on_rows(data.take(rows), layout)


def _uniform(n_components: int, random: Random | int, block: Block) -> np.ndarray:
    """Random responsibilities; for a row that stands for several, the mean of theirs."""
    if isinstance(random, int):
        random = Random([random, block.first >> 32, block.first & 0xFFFFFFFF])
    n, repeats = len(block.X), _repeats(block.weights, len(block.X))
    if repeats is None or repeats.sum() * n_components > 4 * _MOST_REPEATS:
        repeats = (block.counts() > 0).astype(int)
    draws = random.uniform(size=(repeats.sum(), n_components))
    draws /= draws.sum(1, keepdims=True)
    if block.weights is None:
        return draws
    sums = np.zeros((n, n_components))
    np.add.at(sums, np.repeat(np.arange(n), repeats), draws)
    return sums / np.maximum(repeats, 1)[:, None]


def _from_noise(data: Source, n_components: int, layout: Layout, random: Random) -> Stats:
    about = np.repeat(passes.overall(data, DIAG).means, n_components, axis=0)
    # Blocks that run elsewhere, in any order, cannot share one stream of random numbers.
    stream = random if data.is_ordered else random.randint(2**31)
    return passes.given_stats(data, partial(_uniform, n_components, stream), about, layout)


NAMED: dict[str, Callable[[Source, int, Layout, Random], Stats]] = {
    "kmeans": _from_kmeans,
    "k-means++": _from_seeds,
    "random": _from_noise,
    "random_from_data": _from_rows,
}


def _from_labels(data: Source, n_components: int, layout: Layout) -> Stats:
    """From the source's `INIT_LABELS`, where -1 is noise."""
    stats = passes.label_stats(data, INIT_LABELS, n_components, layout)
    if not stats.counts.all():
        raise ValueError(f"init_labels gives no row to component {stats.counts.argmin()}.")
    left = data.survey.weight - stats.weight
    return stats._replace(noise=left * (left > 1e-9 * stats.weight))


def _named(problem: Problem, method: str, size: int, random: Random) -> Stats:
    """scikit-learn starts some components on one row each. They would lose every row to noise, or
    never grow out of the measurement errors; so there they get the rows nearest to them."""
    data, layout = problem.summary.complete, problem.objective.layout
    stats = NAMED[method](data, size, layout, random)
    if stats.scatters.any() or not (problem.objective.has_noise or ERRORS in data.extras):
        return stats
    return passes.nearest_stats(data, Mixture.around(stats.means), layout)


def _around_means(problem: Problem, means: np.ndarray) -> Stats:
    """Start from the rows nearest each mean, in standardised units.

    Every component also gets a row's worth of the pooled scatter, so that a mean with few rows
    near it can still gain some.
    """
    summary, weight = problem.summary, problem.source.survey.weight
    centres = Mixture.around(means, summary.columns.units)
    stats = passes.nearest_stats(summary.complete, centres, problem.objective.layout)
    row, pooled = summary.columns.repeats, stats.scatters.sum(0) / weight
    return stats._replace(counts=stats.counts + row, scatters=stats.scatters + row * pooled)


def _free_stats(problem: Problem, settings: Settings, random: Random, size: int) -> Stats:
    """Return statistics of this many components, whatever labels and fixed values say."""
    start, stops_early = settings.start, settings.stops_early
    if start.method == "labels":
        stats = _from_labels(problem.summary.complete, size, problem.objective.layout)
    elif start.method != "auto":
        stats = _named(problem, start.method, size, random)
    elif start.means is not None:
        stats = _around_means(problem, start.means)
    else:
        stats = automatic.start(
            problem.plain(), size, random, stops_early, start.rivals, start.attempt
        )
        if ERRORS in problem.source.extras and size > 1:
            finalists = [stats, *precise.starts(problem, size, random, stops_early)]
            stats = automatic.played_off(problem.unanchored(), finalists, stops_early)
    if problem.objective.has_noise and not stats.noise:
        return stats._replace(noise=stats.weight * FIRST_NOISE / (1 - FIRST_NOISE))
    return stats


def _first_stats(problem: Problem, settings: Settings, random: Random) -> Stats:
    search, size = partial(_free_stats, problem, settings, random), settings.n_components
    is_numbered = settings.start.method == "labels" or settings.start.means is not None
    if is_numbered or not problem.is_anchored:
        return search(size)
    return automatic.played_off(
        problem, anchors.starts(problem, search, size), settings.stops_early
    )


def find(problem: Problem, settings: Settings, random: Random) -> Mixture | Stats:
    """Return the first mixture, or statistics whose M step gives it."""
    _, weights, means, covariances, earlier, *_ = settings.start
    objective = problem.objective
    if earlier:
        return earlier if isinstance(earlier, Stats) else objective.imposed(earlier)
    if weights is not None and means is not None and covariances is not None:
        return objective.imposed(Mixture.build(objective.layout, weights, means, covariances))
    stats = _first_stats(problem, settings, random)
    if weights is None and means is None and covariances is None:
        return stats
    if covariances is None:
        found = objective.update(stats)
    else:
        shares = stats.counts / stats.counts.sum()
        found = Mixture.build(objective.layout, shares, stats.means, covariances)
    if weights is not None:
        found = found._replace(weights=weights, log_weights=logarithms(weights), has_axes=False)
    return objective.imposed(found if means is None else found._replace(means=means))
