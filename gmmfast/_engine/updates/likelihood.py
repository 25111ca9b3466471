"""``update(Stats) -> Mixture`` for maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..._kernels.update import factorise
from ..mixture import ILL_DEFINED, IllDefinedError, Mixture, diagonals, misfits, per_component
from ..stats import Stats
from .covariance import COLD_STEPS, WARM_STEPS, CovarianceModel, Inner
from .regulariser import Regulariser, completed

# No count is below this share, so that an empty component keeps a weight and a finite logarithm.
LEAST_SHARE = 1e-100
_MEMORY = 2e-15
_HARMLESS = 1e-6  # of trace(precision @ what was added): a row loses a quarter of its square


@dataclass(frozen=True)
class Likelihood:
    """An objective: how statistics become a mixture, and the number that EM raises."""

    covariance: CovarianceModel
    regulariser: Regulariser
    cold_steps: int = field(default=COLD_STEPS, kw_only=True)  # inner steps of a first M step
    is_monotone: bool = field(default=True, kw_only=True)  # see `_no_worse`

    @property
    def layout(self) -> str:
        return self.covariance.layout

    @property
    def empties_components(self) -> bool:
        """Whether the bound can rise by leaving a component unused."""
        return False

    def completed(self, stats: Stats) -> Stats:
        """See `regulariser.completed`. A numeric `reg_covar` does only what it says."""
        if not self.regulariser.is_automatic:
            return stats
        return completed(stats, self.covariance.rows_needed(stats.means.shape[1]), self.regulariser)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        """The M step; None if a covariance is not positive definite."""
        chosen, model = self.regulariser, self.covariance
        counts, listed = stats.counts, stats.counts.tolist()  # lists are quicker at this size
        total = math.fsum(listed)
        if min(listed) < LEAST_SHARE * total:
            counts = np.maximum(counts, LEAST_SHARE * total)
            stats = stats._replace(counts=counts)
        weights, scatters, state = counts / total, self.completed(stats).scatters, None
        if model.layout == "tied":
            counts = np.array([total])
        if previous is not None and not chosen.floor[0]:
            # Unregularised, a component on one row shrinks step by step, and not at once to zero.
            memory = per_component(counts * _MEMORY, scatters)
            scatters = scatters + memory * previous.covariances
        if model.estimate:
            inner = Inner(previous, WARM_STEPS if previous else self.cold_steps)
            with np.errstate(all="ignore"):
                scatters, state = model.estimate(chosen.applied(scatters, counts), counts, inner)
            covariances, factors, held = factorise(
                scatters, np.ones(len(counts)), chosen.floor * 0, 0.0
            )
        else:
            covariances, factors, held = chosen.factorise(scatters, counts)
        if math.isnan(most_held := sum(held.tolist())):
            return None
        mixture = Mixture(
            model.layout, weights, stats.means, covariances, factors, np.log(weights), True, state
        )
        is_exact = (scatters is stats.scatters and most_held < _HARMLESS) or not chosen.floor[0]
        if previous and previous.is_estimate and self.is_monotone and not is_exact:
            return self._no_worse(mixture, previous, stats.scatters, counts)
        return mixture

    def _no_worse(
        self, mixture: Mixture, previous: Mixture, scatters: np.ndarray, counts: np.ndarray
    ) -> Mixture:
        """A regularised covariance is not quite the best one, and may fit the rows worse than the
        one before. Keeping that one makes this generalised EM, which never loses likelihood."""
        d = mixture.means.shape[1]
        new, old = (misfits(m.factors, scatters, counts, d) for m in (mixture, previous))
        worse = new > old
        if self.covariance.estimate:  # constrained covariances go together
            worse[:] = ((new - old) * counts).sum() > 0
        mixture.covariances[worse] = previous.covariances[worse]
        mixture.factors[worse] = previous.factors[worse]
        return mixture._replace(state=previous.state) if worse.all() else mixture

    def update(self, stats: Stats, previous: Mixture | None = None) -> Mixture:
        """The M step, or `IllDefinedError`."""
        if (mixture := self.estimate(stats, previous)) is None:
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

    def collapsed(self, stats: Stats) -> np.ndarray:
        """(K,) bool: components that have too few rows, or that are flat in more directions than
        all the rows together. A constant or collinear column is flat for all alike."""
        (n_components, d), model = stats.means.shape, self.covariance
        flat = self._flat_directions(stats)
        if flat.any():
            flat = flat - self._flat_directions(stats.pooled())
        rows = stats.counts.sum() - n_components + 1 if model.layout == "tied" else stats.counts
        return np.broadcast_to(
            (flat > 0) | (rows < model.rows_needed(d) - 0.5), n_components
        ).copy()

    def _flat_directions(self, stats: Stats) -> np.ndarray:
        """Those whose variance falls tenfold with a thousandth of the regulariser."""
        floor, ridge, _ = self.regulariser
        strong, weak = (
            Likelihood(self.covariance, Regulariser(floor * share, ridge * share), cold_steps=20)
            .estimate(stats, None)
            for share in (1, 1e-3)
        )  # fmt: skip
        if strong is None or weak is None:
            return np.zeros(1, int)
        return (diagonals(weak.factors) > math.sqrt(10) * diagonals(strong.factors)).sum(1)
