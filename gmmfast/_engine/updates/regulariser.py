"""What keeps a covariance sound where the rows do not determine it."""

from typing import NamedTuple

import numpy as np

from ..._kernels.update import factorise
from ..data import columns, sampling
from ..data.sources import Source
from ..mixture import Mixture, add_to_diagonals, diagonals, per_component, squared
from ..stats import Stats

# Of the square of a column's resolution. Rounding itself adds 1/12, but from 1/18 up a component
# on one value takes a visible share of the rows on the next. A row one step away costs 25 nats.
_GRID_FLOOR = 1 / 50
# Of the square of a column's finest scale, for collinear columns: seven digits above rounding.
_RELATIVE_FLOOR = 1e-9
_SMALLEST, _LARGEST = 1e-140, 1e140  # scales whose squares, and floors, float64 holds


class Regulariser(NamedTuple):
    """If automatic, no column's variance given the columns before it is below its floor, and the
    rest is left alone. Otherwise the floor is added to each variance."""

    floor: np.ndarray  # (d,), or (1,) for a spherical model
    ridge: float = 0.0  # each variance also grows by at least this part of itself
    is_automatic: bool = False

    def factorise(
        self, scatters: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Covariances, their precision factors, and trace(precision @ what was added)."""
        return factorise(scatters, counts, self.floor, self.ridge, self.is_automatic)

    def applied(self, scatters: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Scatters of the regularised covariances, which need not be positive definite."""
        if self.is_automatic:
            return self.factorise(scatters, counts)[0] * per_component(counts, scatters)
        result = scatters.copy()
        add_to_diagonals(result, counts[:, None] * self.floor)
        return result


def pooled_covariance(stats: Stats, least: int) -> tuple[np.ndarray, float]:
    """Within all components, with a leading axis of one, and its degrees of freedom.

    Where there are fewer than `least`, its own diagonal stands in for the rest.
    """
    pooled = stats.scatters.sum(0, keepdims=True)
    degrees = max(float(np.maximum(stats.counts - 1, 0).sum()), 1.0)
    if pooled.ndim == 3 and degrees < least:
        add_to_diagonals(pooled, diagonals(pooled) * (least / degrees - 1))
        return pooled / least, degrees
    return pooled / degrees, degrees


def borrowed(
    scatters: np.ndarray, counts: np.ndarray, pooled: np.ndarray, chosen: Regulariser
) -> np.ndarray:
    """Covariances with the pooled one's shape. Each has the size of its own rows, counting one
    more row of the pooled size, so that a single row has some."""
    precision = squared(chosen.factorise(pooled, np.ones(1))[1])
    sizes = (scatters * precision).reshape(len(counts), -1).sum(1)
    sizes /= max((pooled * precision).sum(), 1)  # the directions that have any spread
    return per_component((np.maximum(sizes, 0) + 1) / np.maximum(counts, 1), pooled) * pooled


def completed(stats: Stats, needed: int, chosen: Regulariser) -> Stats:
    """A component with fewer rows than it needs borrows the covariance of those that it lacks.

    Otherwise it would lie flat on its few rows, and fit them far better than any others.
    """
    counts, scatters = stats.counts, stats.scatters
    rows = counts
    if len(scatters) < len(counts):  # tied: each further mean uses up a row
        counts, rows = counts.sum(keepdims=True), np.maximum(counts - 1, 0).sum(keepdims=True) + 1
    if min(rows.tolist()) >= needed:
        return stats
    few, scatters = rows < needed, scatters.copy()
    lacking = borrowed(scatters[few], rows[few], pooled_covariance(stats, 2 * needed)[0], chosen)
    scatters[few] += per_component(needed - rows[few], scatters) * lacking
    scatters[few] *= per_component(counts[few] / needed, scatters)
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


def refreshed(chosen: Regulariser, mixture: Mixture, batch: Source) -> Regulariser:
    """For a stream: a column that was constant gets a floor of its own once it varies."""
    value = mixture.means[mixture.weights.argmax()]
    guessed = np.isclose(chosen.floor, _guessed_floors(value), 1e-6, 0)
    if not (guessed.all() if mixture.layout == "spherical" else guessed.any()):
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


def automatic(data: Source, layout: str) -> Regulariser:
    """The ridge is for collinear columns in a component far wider than the finest scale, where
    the floor alone would be lost to rounding: in the arithmetic, or in a float32 `covariances_`."""
    described = columns.describe(data)
    floor, constant = floors(described), described.constant
    if layout == "spherical":
        floor = floor[~constant | constant.all()].min(keepdims=True)
    return Regulariser(floor, (2e-7 if data.is_single else 1e-13) * data.d**0.5, True)


def choose(reg_covar: float | str, data: Source, layout: str) -> Regulariser:
    """A number is added as it is; "auto" follows each column's resolution."""
    if not isinstance(reg_covar, str):
        return Regulariser(np.full(1 if layout == "spherical" else data.d, float(reg_covar)))
    scales = columns.describe(data).units
    if not _SMALLEST < scales.min() <= scales.max() < _LARGEST:
        raise ValueError(
            f"X has a column whose spread is outside {_SMALLEST:g} to {_LARGEST:g}, so that its "
            "variance does not fit in float64. Rescale X."
        )
    return automatic(data, layout)
