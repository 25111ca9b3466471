"""What `bootstrap` returns."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from ..._model import Mixture
from ..._search.resampling import Draws
from .tables import Cells, Printed, by_component, components_of, with_spreads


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
        Resamples that are left out: their fit did not converge, or a component collapsed.
    """

    def __init__(self, mixture: Mixture, names: list[str], found: Draws, m: int) -> None:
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
        # About the first draw, so that a fixed value's error is exactly zero.
        self.standard_errors = {k: (v - v[0]).std(0, ddof=1) for k, v in self.draws.items()}

    def intervals(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """Percentile intervals.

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
        return {name: np.quantile(values, ends, 0) for name, values in self.draws.items()}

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
