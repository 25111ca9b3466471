"""What keeps a covariance sound where the rows do not determine it."""

import numpy as np

from .._data import columns, sampling
from .._data.columns import Summary
from .._data.sources import Source
from .._kernels.update import Floor
from .._model.layout import Layout
from .._model.mixture import Mixture
from .._model.stats import Stats

# Of the square of a column's resolution. Rounding itself adds 1/12, but from 1/18 up a component
# on one value takes a visible share of the rows on the next. A row one step away costs 25 nats.
_GRID_FLOOR = 1 / 50
# Of the square of a column's finest scale, for collinear columns: seven digits above rounding.
_RELATIVE_FLOOR = 1e-9
_SMALLEST, _LARGEST = 1e-140, 1e140  # scales whose squares, and floors, float64 holds


def applied(chosen: Floor, layout: Layout, scatters: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Scatters of the regularised covariances, which need not be positive definite."""
    if chosen.clamps:
        return layout.factorise(scatters, counts, chosen).covariances * layout.each(counts)
    result = scatters.copy()
    layout.diagonals(result)[...] += counts[:, None] * chosen.floor
    return result


def pooled_covariance(stats: Stats, least: int) -> tuple[np.ndarray, float]:
    """Within all components, with a leading axis of one, and its degrees of freedom.

    Where there are fewer than `least`, its own diagonal stands in for the rest.
    """
    pooled = stats.scatters.sum(0, keepdims=True)
    degrees = max(float(np.maximum(stats.counts - 1, 0).sum()), 1.0)
    if stats.layout.is_square and degrees < least:
        diagonal = stats.layout.diagonals(pooled)
        diagonal += diagonal * (least / degrees - 1)
        return pooled / least, degrees
    return pooled / degrees, degrees


def borrowed(own: Stats, pooled: np.ndarray, chosen: Floor) -> np.ndarray:
    """Covariances with the pooled one's shape. Each has the size of its own rows, counting one
    more row of the pooled size, so that a single row has some."""
    layout = own.layout
    precision = layout.squared(layout.factorise(pooled, None, chosen).factors)
    sizes = (own.scatters * precision).reshape(len(own.counts), -1).sum(1)
    sizes /= max((pooled * precision).sum(), 1)  # the directions that have any spread
    return layout.each((np.maximum(sizes, 0) + 1) / np.maximum(own.counts, 1)) * pooled


def completed(stats: Stats, needed: int, chosen: Floor) -> Stats:
    """A component with fewer rows than it needs borrows the covariance of those that it lacks.

    Otherwise it would lie flat on its few rows, and fit them far better than any others.
    """
    layout, counts, rows = stats.layout, stats.layout.gathered(stats.counts), stats.counts
    if layout.is_shared:  # each further mean uses up a row
        rows = layout.gathered(np.maximum(rows - 1, 0)) + 1
    if min(rows.tolist()) >= needed:
        return stats
    few, scatters = rows < needed, stats.scatters.copy()
    own = stats._replace(counts=rows[few], scatters=scatters[few])
    lacking = borrowed(own, pooled_covariance(stats, 2 * needed)[0], chosen)
    scatters[few] += layout.each(needed - rows[few]) * lacking
    scatters[few] *= layout.each(counts[few] / needed)
    return stats._replace(scatters=scatters)


def _guessed_floors(values: np.ndarray) -> np.ndarray:
    """A constant column shows no resolution. It is most often a flag that has not been set yet, so
    it gets a step of one, or its own size if that is less."""
    sizes = np.abs(values)
    return _GRID_FLOOR * np.where(sizes > _SMALLEST, np.minimum(sizes, 1), 1) ** 2


def floors(described: columns.Columns) -> np.ndarray:
    """(d,): the least variance of each column."""
    steps, finest = described.steps.clip(0, _LARGEST), described.finest.clip(_SMALLEST, _LARGEST)
    measured = np.maximum(_GRID_FLOOR * steps**2, _RELATIVE_FLOOR * finest**2)
    return np.where(described.constant, _guessed_floors(described.middles), measured)


def refreshed(chosen: Floor, mixture: Mixture, batch: Source) -> Floor:
    """For a stream: a column that was constant gets a floor of its own once it varies."""
    value = mixture.means[mixture.weights.argmax()]
    guessed = np.isclose(chosen.floor, _guessed_floors(value), 1e-6, 0)
    if not (guessed.all() if mixture.layout.is_round else guessed.any()):
        return chosen
    X = np.concatenate([sampling.draw(batch, 4096, 0).X, [value, value]])
    described = columns.measure(X, np.ones(len(X)))
    varies = guessed & (described.steps > 1e-6 * np.abs(value))
    if not varies.any():
        return chosen
    floor = np.where(varies, np.minimum(floors(described), chosen.floor), chosen.floor)
    return chosen._replace(
        floor=floor[varies].min(keepdims=True) if len(chosen.floor) == 1 else floor
    )


def automatic(summary: Summary, layout: Layout) -> Floor:
    """The ridge is for collinear columns in a component far wider than the finest scale, where
    the floor alone would be lost to rounding: in the arithmetic, or in a float32 `covariances_`."""
    floor, constant, source = floors(summary.columns), summary.columns.constant, summary.source
    if layout.is_round:
        floor = floor[~constant | constant.all()].min(keepdims=True)
    return Floor(floor, (2e-7 if source.is_single else 1e-13) * source.d**0.5, True)


def choose(reg_covar: float | None, summary: Summary, layout: Layout) -> Floor:
    """A number is added as it is; None follows each column's resolution."""
    if reg_covar is not None:
        return Floor(np.full(layout.width(summary.source.d), float(reg_covar)))
    scales = summary.columns.units
    if not _SMALLEST < scales.min() <= scales.max() < _LARGEST:
        raise ValueError(
            f"X has a column whose spread is outside {_SMALLEST:g} to {_LARGEST:g}, so that its "
            "variance does not fit in float64. Rescale X."
        )
    return automatic(summary, layout)
