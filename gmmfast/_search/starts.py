"""scikit-learn's four starts, and starts from given labels or means. Each yields `Stats`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._data import ERRORS, INIT_LABELS, Block, Source, sampling
from .._em import Problem, passes
from .._model import DIAG, Layout, Mixture, Stats
from . import kmeans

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


def from_labels(data: Source, n_components: int, layout: Layout) -> Stats:
    """From the source's `INIT_LABELS`, where -1 is noise."""
    stats = passes.label_stats(data, INIT_LABELS, n_components, layout)
    if not stats.counts.all():
        raise ValueError(f"init_labels gives no row to component {stats.counts.argmin()}.")
    left = data.survey.weight - stats.weight
    return stats._replace(noise=left * (left > 1e-9 * stats.weight))


def named(problem: Problem, method: str, size: int, random: Random) -> Stats:
    """scikit-learn starts some components on one row each. They would lose every row to noise, or
    never grow out of the measurement errors; so there they get the rows nearest to them."""
    data, layout = problem.summary.complete, problem.objective.layout
    stats = NAMED[method](data, size, layout, random)
    if stats.scatters.any() or not (problem.objective.has_noise or ERRORS in data.extras):
        return stats
    return passes.nearest_stats(data, Mixture.around(stats.means), layout)


def around_means(problem: Problem, means: np.ndarray) -> Stats:
    """From the rows nearest each mean, in raw or standardised units: whichever is more likely.

    Every component also gets a row's worth of the pooled scatter, so that a mean with few rows
    near it can still gain some.
    """
    (estep, objective, summary) = problem
    data = problem.source
    options = []
    for scales in None, summary.columns.units:
        stats = passes.nearest_stats(
            summary.complete, Mixture.around(means, scales), objective.layout
        )
        row = data.survey.weight / data.size
        pooled = stats.scatters.sum(0) / data.survey.weight
        options.append(
            stats._replace(counts=stats.counts + row, scatters=stats.scatters + row * pooled)
        )
    if np.array_equal(options[0].means, options[1].means):
        return options[0]
    starts = (objective.update(stats)._replace(means=means) for stats in options)
    return options[np.argmax([estep.accumulate(start).log_likelihood for start in starts])]
