"""What is added to each covariance's diagonal to keep it positive definite."""

from typing import NamedTuple

import numpy as np

from ..data import columns
from ..data.sources import Source
from ..mixture import add_to_diagonals, diagonals
from ..stats import Stats

_RELATIVE_FLOOR = 1e-9  # of the square of a column's finest scale
_CONSTANT_FLOOR = 1e-6  # a constant column has no scale
_SMALLEST, _LARGEST = 1e-140, 1e140  # scales whose squares, and floors, float64 holds


class Regulariser(NamedTuple):
    """variance_j becomes variance_j * (1 + ridge) + floor[j]."""

    floor: np.ndarray  # (d,), or (1,) for a spherical model
    ridge: float = 0.0
    is_automatic: bool = False

    def scaled(self, factor: float) -> "Regulariser":
        return self._replace(floor=self.floor * factor, ridge=self.ridge * factor)

    def refreshed(self, stats: Stats) -> "Regulariser":
        """For a stream: a column that was constant gets a floor of its own once it varies."""
        if not (self.is_automatic and _CONSTANT_FLOOR in self.floor):
            return self
        own = _RELATIVE_FLOOR * diagonals(stats.scatters).sum(0) / stats.counts.sum()
        varies = (self.floor == _CONSTANT_FLOOR) & (
            own > 1e-32 * np.square(stats.means).max(0)[: len(own)]
        )
        return self._replace(floor=np.where(varies, own, self.floor))

    def added_to(self, scatters: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Scatters of the regularised covariances."""
        result = scatters.copy()
        add_to_diagonals(result, diagonals(scatters) * self.ridge + counts[:, None] * self.floor)
        return result


def choose(reg_covar: float | str, data: Source, layout: str) -> Regulariser:
    """A number is added as it is; "auto" follows each column's scale.

    The ridge is for collinear columns in a component far wider than the local scale, where the
    floor alone would be lost to rounding: in the arithmetic, or in a float32 `covariances_`.
    """
    if not isinstance(reg_covar, str):
        return Regulariser(np.full(1 if layout == "spherical" else data.d, float(reg_covar)))
    _, scales, finest, constant = columns.describe(data)
    if not _SMALLEST < scales.min() <= scales.max() < _LARGEST:
        raise ValueError(
            f"X has a column whose spread is outside {_SMALLEST:g} to {_LARGEST:g}, so that its "
            "variance does not fit in float64. Rescale X."
        )
    floor = np.where(constant, _CONSTANT_FLOOR, _RELATIVE_FLOOR * finest**2)
    if layout == "spherical":
        floor = floor[~constant | constant.all()].mean(keepdims=True)
    ridge = (2e-7 if data.is_single else 1e-13) * data.d**0.5
    return Regulariser(floor, ridge, True)
