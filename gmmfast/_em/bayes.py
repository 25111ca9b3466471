"""``update(Stats) -> Mixture`` for variational Bayes (Bishop, 2006, section 10.2).

The E step is the ordinary one with other constants in place of the log weights, so the kernels
do not know the difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from .._kernels import LEAST_SHARE, Floor
from .._model import Mixture, Posterior, Stats
from .objective import Objective


class Hyperparameters(NamedTuple):
    is_process: bool  # stick-breaking Dirichlet process; otherwise a Dirichlet distribution
    concentration: float
    mean: np.ndarray  # (d,)
    mean_precision: float
    degrees: float
    scatter: np.ndarray  # (d, d), (d,) or (1,): the Wishart's inverse scale


@dataclass(frozen=True)
class Variational(Objective):
    is_compiled = False
    prior: Hyperparameters

    @property
    def empties_components(self) -> bool:
        return True

    def searched(self, floor: Floor) -> Objective:
        """The start is a maximum of the likelihood: the prior would empty components on a sample
        that all the rows can fill."""
        return Objective(self.covariance, floor).searched(floor)

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        prior = self.prior
        layout = self.layout
        (n_components, d) = stats.means.shape
        total = stats.counts.sum()
        counts = np.maximum(stats.counts, LEAST_SHARE * total)
        concentration = prior.concentration + counts[None]
        if prior.is_process:
            concentration = np.array(
                [1 + counts, np.full(n_components, float(prior.concentration))]
            )
            concentration[1, :-1] += counts[:0:-1].cumsum()[::-1]  # the counts of later components
        mean_precision, offsets = prior.mean_precision + counts, stats.means - prior.mean
        pull = prior.mean_precision / mean_precision
        means = stats.means - pull[:, None] * offsets

        scatters, sizes = stats.scatters, counts
        between = layout.outer(offsets) * layout.each(counts * pull)
        if layout.is_shared:  # the average of the components' posteriors
            scatters, sizes = scatters / n_components, total[None] / n_components
            between = between.mean(0, keepdims=True)
        floor, ridge, clamps = self.regulariser
        scatters, degrees = prior.scatter + scatters + between, prior.degrees + sizes
        if not clamps:  # scikit-learn adds it to the rows' covariance, not the posterior's
            layout.diagonals(scatters)[...] += sizes[:, None] * floor
        found = layout.factorise(scatters, degrees, Floor(floor * clamps, ridge, True))
        if not found.is_definite:
            return None
        posterior = Posterior(
            concentration, mean_precision, degrees, found.floored * (d / len(floor))
        )
        parameters = counts / total, means, found.covariances, found.factors
        return Mixture(
            layout, *parameters, posterior.log_weights(d), True, math.inf, None, posterior
        )

    def bound(
        self, stats: Stats, before: Mixture, after: Callable[[], Mixture], weight: float
    ) -> float:
        """The evidence bound after the update, less its constant terms, as scikit-learn has it.

        The entropy needs no pass: sum r log r = sum_k (N_k c_k - tr(P_k S_k) / 2) - sum_i log p_i,
        with c_k the E step's constant and S_k the scatter about the E step's mean.
        """
        layout = self.layout
        (n_components, d) = stats.means.shape
        counts = stats.counts
        trace = layout.traces(before.factors, stats.scatters_about(before.means), d).sum()
        log_norms = (layout.log_dets(before.factors, d) + d * math.log(2 * math.pi)) / 2
        entropy = (
            stats.log_likelihood + trace / 2 - (counts * (before.log_weights - log_norms)).sum()
        )

        posterior = after().posterior
        assert posterior is not None
        concentration, mean_precision, degrees, raised = posterior
        log_det_scale = (raised - layout.log_dets(after().factors, d) - d * np.log(degrees / 2)) / 2
        wishart = degrees * log_det_scale + gammaln(posterior.half_degrees(d)).sum(1)
        if posterior.is_process:
            dirichlet = betaln(*concentration).sum()
        else:
            dirichlet = gammaln(concentration).sum() - gammaln(concentration.sum())
        normal = -d / 2 * np.log(mean_precision).sum()
        return float(entropy + wishart.sum() * (n_components / len(wishart)) + dirichlet + normal)

    def bound_per_row(self, weight: float) -> float:
        return weight
