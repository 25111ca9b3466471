"""``update(Stats) -> Mixture`` for maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ..._kernels.update import factorise
from ..mixture import ILL_DEFINED, IllDefinedError, Mixture, per_component
from ..stats import Stats
from .covariance import COLD_STEPS, WARM_STEPS, CovarianceModel, Inner
from .regulariser import Regulariser

# No count is below this share, so that an empty component keeps a weight and a finite logarithm.
LEAST_SHARE = 1e-100
_MEMORY = 2e-15


@dataclass(frozen=True)
class Likelihood:
    """An objective: how statistics become a mixture, and the number that EM raises."""

    covariance: CovarianceModel
    regulariser: Regulariser
    cold_steps: int = field(default=COLD_STEPS, kw_only=True)  # inner steps of a first M step

    @property
    def layout(self) -> str:
        return self.covariance.layout

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture:
        """The M step. `held` is NaN where a covariance is not positive definite."""
        (floor, ridge, _), model = self.regulariser, self.covariance
        counts, listed = stats.counts, stats.counts.tolist()  # lists are quicker at this size
        total = math.fsum(listed)
        if min(listed) < LEAST_SHARE * total:
            counts = np.maximum(counts, LEAST_SHARE * total)
        weights, scatters, state = counts / total, stats.scatters, None
        if model.layout == "tied":
            counts = np.array([total])
        if previous is not None and not floor[0]:
            # Unregularised, a component on one row shrinks step by step, and not at once to zero.
            memory = per_component(counts * _MEMORY, scatters)
            scatters = scatters + memory * previous.covariances
        if model.estimate:
            with np.errstate(all="ignore"):
                scatters = self.regulariser.added_to(scatters, counts)
                scatters, state = model.estimate(
                    scatters, counts, Inner(previous, WARM_STEPS if previous else self.cold_steps)
                )
            counts, floor, ridge = np.ones(len(counts)), floor * 0, 0.0
        covariances, factors, held = factorise(scatters, counts, floor, ridge)
        if model.estimate:
            held += (
                np.square(factors).reshape(*factors.shape[:2], -1).sum(2) * self.regulariser.floor
            ).sum(1)
        return Mixture(
            model.layout, weights, stats.means, covariances, factors, np.log(weights), held, state
        )

    def update(self, stats: Stats, previous: Mixture | None = None) -> Mixture:
        """The M step, or `IllDefinedError`."""
        mixture = self.estimate(stats, previous)
        if not mixture.is_valid:
            raise IllDefinedError(ILL_DEFINED)
        return mixture

    def bound(
        self, stats: Stats, before: Mixture, after: Callable[[], Mixture], weight: float
    ) -> float:
        """The value that an iteration records: the mean log-likelihood before its M step."""
        return stats.log_likelihood / weight

    def bound_per_row(self, weight: float) -> float:
        """The change in the bound for one nat per row."""
        return 1.0

    def collapsed(self, stats: Stats, mixture: Mixture) -> np.ndarray:
        """(K,) bool: components with a precision that the regulariser sets, and not the rows.

        With a thousandth of the regulariser, such a precision grows more than tenfold.
        """
        n_components = len(stats.counts)
        if self.covariance.estimate is None and max(mixture.held.tolist()) < 0.5:
            return np.zeros(n_components, bool)
        weaker = replace(self, regulariser=self.regulariser.scaled(1e-3)).estimate(stats, mixture)
        with np.errstate(all="ignore"):
            growth = (weaker.precision_diagonals() / mixture.precision_diagonals()).max(1)
        return np.broadcast_to(np.isnan(weaker.held) | ~(growth < 10), n_components).copy()
