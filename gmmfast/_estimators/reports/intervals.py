"""What `bootstrap` returns."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit
from sklearn.utils import check_scalar

from ..._model import Mixture
from ..._search.resampling import Draws
from .tables import Cells, Printed, by_component, components_of, with_spreads


def _widening(rows: np.ndarray, share: float) -> np.ndarray:
    """Resamples of n rows vary too little, and by an amount that is itself unsure (Hesterberg,
    2015)."""
    degrees = np.maximum(rows - 1, 1)
    return stdtrit(degrees, share) / ndtri(share) * np.sqrt(1 + 1 / degrees)


class Bootstrap(Printed):
    """What `bootstrap` returns.

    Each mapping has "weights", "means" and "covariances", and "noise_weight" if there is noise.

    Attributes
    ----------
    draws : dict of ndarray
        Each resample's fit, numbered as the model's components are. The shapes are those of the
        model's attributes, after a first axis of ``n_resamples - n_failed``.
    standard_errors : dict of ndarray
        The draws' standard deviations.
    n_resamples : int
    n_failed : int
        Resamples that are left out: their fit did not converge, or they had none of a component's
        rows.
    """

    _sizes: dict[str, np.ndarray] | None = None  # the rows behind each entry. 0.2.0 kept none

    def __init__(self, mixture: Mixture, names: list[str], found: Draws, m: int, n: float) -> None:
        self._components = components_of(mixture)
        self._names = names
        self.n_resamples = m
        self.n_failed = m - len(found.weights)
        shape = mixture.layout.public_shape(*mixture.means.shape)
        self.draws = {
            "weights": found.weights,
            "means": found.means,
            "covariances": found.covariances.reshape(-1, *shape),
            **({"noise_weight": found.noise} if mixture.noise else {}),
        }
        layout, rows = mixture.layout, n * mixture.weights
        behind = np.broadcast_to(layout.rows_behind(rows), mixture.covariances.shape)
        self._sizes = {"means": rows[:, None], "covariances": behind.reshape(shape).copy()}
        layout.diagonals(variances := np.zeros(behind.shape))[...] = mixture.variances()
        self._variances = variances.reshape(shape)  # zero off the diagonals
        # About the first draw, so that a fixed value's error is exactly zero.
        self.standard_errors = {k: (v - v[0]).std(0, ddof=1) for k, v in self.draws.items()}

    def intervals(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """Percentile intervals, widened for a component of few rows as Student's t is.

        A variance's also takes in its reflection about the estimate on the log scale, where its
        exact interval lies.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        intervals : dict of ndarray
            Each has a first axis of two: the lower ends, and the upper.
        """
        check_scalar(level, "level", Real, min_val=0, max_val=1, include_boundaries="neither")
        ends = [(1 - level) / 2, (1 + level) / 2]
        found = {name: np.quantile(values, ends, 0) for name, values in self.draws.items()}
        if self._sizes is None:
            return found
        factors = {name: _widening(rows, ends[1]) for name, rows in self._sizes.items()}
        is_variance = self._variances > 0
        ratios = found["covariances"][:, is_variance] / self._variances[is_variance]
        ratios = np.array(
            [np.minimum(ratios[0], 1 / ratios[1]), np.maximum(ratios[1], 1 / ratios[0])]
        )
        for name, factor in factors.items():
            middle = np.median(self.draws[name], 0)
            found[name] = middle + (found[name] - middle) * factor
        powers = factors["covariances"][is_variance]
        found["covariances"][:, is_variance] = self._variances[is_variance] * ratios**powers
        # Wilson's (1927) interval for a share lies nearer a half.
        pull = 1 / (1 + self._sizes["means"].sum() / ndtri(ends[1]) ** 2)
        is_free = self.standard_errors["weights"] > 0
        found["weights"] += is_free * pull * (0.5 - found["weights"])
        return found

    def _parts(self) -> list[str | Cells]:
        shown, errors, noise = self._components, self.standard_errors, []
        leading: dict[str, Any] = {"weight": with_spreads(shown["weights"], errors["weights"])}
        if shown["noise"] is not None:
            noise = with_spreads(np.array([shown["noise"]]), errors["noise_weight"][None])
        return [
            f"Weights and means (standard errors), from {self.n_resamples:,} resamples"
            f" of which {self.n_failed or 'none'} failed.",
            *by_component(shown, leading, self._names, errors["means"]),
            *(f"Noise has weight {cell}." for cell in noise),
        ]
