"""Choosing the floor under the variances. `solver.regularisation` applies it."""

import numpy as np

from .._data import Source, Summary, columns, errors, sampling
from .._kernels import Floor
from .._kernels.solver.scales import LARGEST, SMALLEST, guessed_floor, is_in_range
from .._model import Layout, Mixture

_PRECISE = 0.25  # the quantile of the errors: the precise rows hold most of the information


def refreshed(chosen: Floor, mixture: Mixture, batch: Source) -> Floor:
    """For a stream: a column that was constant gets a floor of its own once it varies."""
    value = mixture.means[mixture.weights.argmax()]
    guesses = np.array(list(map(guessed_floor, value.tolist())))
    guessed = np.abs(chosen.floor - guesses) <= 1e-6 * guesses
    if not guessed.any() or not (mixture.layout.on_diagonal(guessed[None]) == 1).any():
        return chosen
    X = np.concatenate([sampling.draw(batch, 4096, 0).X, [value, value]])
    described = columns.measure(X)
    varies = guessed & (described.steps > 1e-6 * np.abs(value))
    if not varies.any():
        return chosen
    floor = np.where(varies, np.minimum(described.floors, chosen.floor), chosen.floor)
    return chosen._replace(
        floor=floor[varies].min(keepdims=True) if len(chosen.floor) == 1 else floor
    )


def ridge_for(d: int, is_single: bool) -> float:
    """The ridge is for collinear columns in a component far wider than the finest scale, where
    the floor alone would be lost to rounding: in the arithmetic, or in a float32 `covariances_`."""
    return (2e-7 if is_single else 1e-13) * d**0.5


def automatic(summary: Summary, layout: Layout) -> Floor:
    source = summary.source
    floor = (summary.columns.round_floor if layout.is_round else summary.columns.floors).copy()
    return Floor(floor, ridge_for(source.d, source.is_single), True)


def unresolved(data: Source, layout: Layout) -> np.ndarray:
    """Behind errors of variance e, n rows cannot tell a variance of e sqrt(2 / n) from zero, nor
    sqrt(d) times that in the thinnest of d directions. This is that bound for one row."""
    sample = sampling.draw(data, 4096, 0).whole
    variances = np.nan_to_num(errors.variances(sample))
    typical = np.quantile(variances, _PRECISE, 0, method="inverted_cdf", weights=sample.counts())
    return layout.on_diagonal(typical[None])[0] * np.sqrt(2 * (data.d if layout.is_square else 1))


def choose(reg_covar: float | None, summary: Summary, layout: Layout) -> Floor:
    """A number is added as it is; None follows each column's resolution."""
    if reg_covar is not None:
        return Floor(np.full(layout.width(summary.source.d), float(reg_covar)))
    scales = sorted(filter(None, summary.columns.scales.tolist()))
    if not all(map(is_in_range, scales[:1] + scales[-1:])):
        raise ValueError(
            f"X has a column whose spread is outside {SMALLEST:g} to {LARGEST:g}, so that its "
            "variance does not fit in float64. Rescale X."
        )
    return automatic(summary, layout)
