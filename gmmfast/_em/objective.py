"""The objective: how statistics become a mixture, and the number that EM raises."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from .._kernels.update import Floor
from .._model.layout import ILL_DEFINED, IllDefinedError, Layout
from .._model.mixture import Mixture
from .._model.stats import Stats
from . import regulariser
from .covariance import COLD_STEPS, WARM_STEPS, CovarianceModel, Inner

# No count is below this share, so that an empty component keeps a weight and a finite logarithm.
LEAST_SHARE = 1e-100
_MEMORY = 2e-15  # of the previous covariance, as scikit-learn's counts gain ten epsilons
_HARMLESS = 1e-6  # of trace(precision @ what was added): a row loses a quarter of its square


@dataclass(frozen=True)
class Objective:
    """Maximum likelihood. The search derives its own by `replace`, so every option reaches it."""

    covariance: CovarianceModel
    regulariser: Floor
    _: KW_ONLY
    cold_steps: int = COLD_STEPS  # inner steps of a first M step
    is_monotone: bool = True  # see `_no_worse`

    @property
    def layout(self) -> Layout:
        return self.covariance.layout

    @property
    def empties_components(self) -> bool:
        """Whether the bound can rise by leaving a component unused."""
        return False

    def n_parameters(self, n_components: int, d: int) -> int:
        return self.covariance.n_parameters(n_components, d)

    def freed(self) -> "Objective":
        return replace(self, covariance=self.covariance.freed())

    def searched(self, floor: Floor) -> "Objective":
        """For short runs that look for a start, under a regulariser that clamps."""
        return replace(self, regulariser=floor, cold_steps=4)

    def completed(self, stats: Stats) -> Stats:
        """See `regulariser.completed`. A numeric `reg_covar` does only what it says."""
        if not self.regulariser.clamps:
            return stats
        needed = self.covariance.rows_needed(stats.means.shape[1])
        return regulariser.completed(stats, needed, self.regulariser)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        """The M step; None if a covariance is not positive definite."""
        chosen, model, layout = self.regulariser, self.covariance, self.layout
        counts, listed = stats.counts, stats.counts.tolist()  # lists are quicker at this size
        total = math.fsum(listed)
        if min(listed) < LEAST_SHARE * total:
            counts = np.maximum(counts, LEAST_SHARE * total)
            stats = stats._replace(counts=counts)
        weights, scatters, axes = counts / total, self.completed(stats).scatters, None
        if layout.is_shared:
            counts = np.array([total])
        if previous is not None and not chosen.floor[0]:
            # Unregularised, a component on one row shrinks step by step, and not at once to zero.
            scatters = scatters + layout.each(counts * _MEMORY) * previous.covariances
        if model.estimate:
            inner = Inner(layout, previous, WARM_STEPS if previous else self.cold_steps)
            with np.errstate(all="ignore"):
                scatters = regulariser.applied(chosen, layout, scatters, counts)
                scatters, axes = model.estimate(scatters, counts, inner)
            found = layout.factorise(scatters)
        else:
            found = layout.factorise(scatters, counts, chosen)
        if not found.is_definite:
            return None
        mixture = Mixture(
            layout,
            weights,
            stats.means,
            found.covariances,
            found.factors,
            np.log(weights),
            True,
            axes,
        )
        is_exact = scatters is stats.scatters and sum(found.held.tolist()) < _HARMLESS
        if (
            previous
            and previous.is_estimate
            and self.is_monotone
            and chosen.floor[0]
            and not is_exact
        ):
            return self._no_worse(mixture, previous, stats.scatters, counts)
        return mixture

    def _no_worse(
        self, mixture: Mixture, previous: Mixture, scatters: np.ndarray, counts: np.ndarray
    ) -> Mixture:
        """A regularised covariance is not quite the best one, and may fit the rows worse than the
        one before. Keeping that one makes this generalised EM, which never loses likelihood."""
        d, observed = mixture.means.shape[1], scatters / self.layout.each(counts)
        new, old = (self.layout.misfits(m.factors, observed, d) for m in (mixture, previous))
        worse = new > old
        if self.covariance.estimate:  # constrained covariances go together
            worse[:] = ((new - old) * counts).sum() > 0
        mixture.covariances[worse] = previous.covariances[worse]
        mixture.factors[worse] = previous.factors[worse]
        return mixture._replace(axes=previous.axes) if worse.all() else mixture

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
        (n_components, d), flat = stats.means.shape, self._flat_directions(stats)
        if flat.any():
            flat = flat - self._flat_directions(stats.pooled())
        rows = self.layout.gathered(stats.counts - 1) + 1
        is_short = rows < self.covariance.rows_needed(d) - 0.5
        return np.broadcast_to((flat > 0) | is_short, n_components).copy()

    def _flat_directions(self, stats: Stats) -> np.ndarray:
        """Those whose variance falls tenfold with a thousandth of the regulariser."""
        floor, ridge, _ = self.regulariser
        strong, weak = (
            Objective(self.covariance, Floor(floor * s, ridge * s), cold_steps=20).estimate(
                stats, None
            )
            for s in (1, 1e-3)
        )
        if strong is None or weak is None:
            return np.zeros(1, int)
        diagonals = self.layout.diagonals
        return (diagonals(weak.factors) > math.sqrt(10) * diagonals(strong.factors)).sum(1)


def obeys(mixture: Mixture, model: CovarianceModel) -> bool:
    """Covariances within a model are their own best estimate, to three digits."""
    if not model.estimate:
        return True
    size, layout = len(mixture.weights), mixture.layout
    stats = Stats.implied_by(mixture._replace(weights=np.full(size, 1 / size)), 1.0)
    plain = Objective(model, Floor(np.zeros(mixture.covariances.shape[1])))
    found = plain.estimate(stats, mixture if model.name[1:] == "VE" else None)
    units = layout.outer(np.sqrt(mixture.variances()))
    return bool(found and (np.abs(found.covariances - mixture.covariances) <= 1e-3 * units).all())
