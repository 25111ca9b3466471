"""``update(Stats) -> Mixture`` for variational Bayes (Bishop, 2006, section 10.2).

The E step is the ordinary one with other constants in place of the log weights, so the kernels
do not know the difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ..._kernels.update import factorise
from ..mixture import Mixture, add_to_diagonals, log_dets, per_component, squared
from ..stats import Stats, outer
from .likelihood import LEAST_SHARE, Likelihood


class Prior(NamedTuple):
    is_process: bool  # stick-breaking Dirichlet process; otherwise a Dirichlet distribution
    concentration: float
    mean: np.ndarray  # (d,)
    mean_precision: float
    degrees: float
    scatter: np.ndarray  # (d, d), (d,) or (1,): the Wishart's inverse scale


class Posterior(NamedTuple):
    concentration: np.ndarray  # (K,), or the (2, K) Beta parameters of the sticks
    mean_precision: np.ndarray  # (K,)
    degrees: np.ndarray  # (K,), or (1,) if tied
    raised: np.ndarray | float = 0.0  # trace(precision @ what the automatic floor added)

    def weights(self) -> np.ndarray:
        """Their expectations, normalised."""
        weights = self.concentration
        if weights.ndim == 2:
            taken, left = weights / weights.sum(0)
            weights = taken * np.cumprod(np.append(1, left[:-1]))
        return weights / weights.sum()

    def half_degrees(self, d: int) -> np.ndarray:
        return 0.5 * (self.degrees[:, None] - np.arange(d))

    def log_weights(self, d: int) -> np.ndarray:
        """E[log w_k] + (E[log det P_k] - log det E[P_k] - d / mean_precision_k) / 2."""
        expected = digamma(self.concentration) - digamma(self.concentration.sum(0))
        if expected.ndim == 2:
            taken, left = expected
            expected = taken
            expected[1:] += left[:-1].cumsum()
        log_det_gap = digamma(self.half_degrees(d)).sum(1) - d * np.log(self.degrees / 2)
        return expected + 0.5 * (log_det_gap - d / self.mean_precision)


@dataclass(frozen=True)
class Variational(Likelihood):
    prior: Prior

    def estimate(self, stats: Stats, previous: Mixture | None) -> Mixture | None:
        prior, (n_components, d) = self.prior, stats.means.shape
        total = stats.counts.sum()
        counts = np.maximum(stats.counts, LEAST_SHARE * total)
        concentration = prior.concentration + counts
        if prior.is_process:
            concentration = np.array(
                [1 + counts, np.full(n_components, prior.concentration, float)]
            )
            concentration[1, :-1] += counts[:0:-1].cumsum()[::-1]  # the counts of later components
        mean_precision, offsets = prior.mean_precision + counts, stats.means - prior.mean
        pull = prior.mean_precision / mean_precision
        means = stats.means - pull[:, None] * offsets

        scatters, sizes = stats.scatters, counts
        between = outer(offsets, scatters) * per_component(counts * pull, scatters)
        if self.layout == "tied":  # the average of the components' posteriors
            scatters, sizes = scatters / n_components, total[None] / n_components
            between = between.mean(0, keepdims=True)
        floor, _, is_automatic = self.regulariser
        scatters = prior.scatter + scatters + between
        if not is_automatic:  # scikit-learn adds it to the rows' covariance, not the posterior's
            add_to_diagonals(scatters, sizes[:, None] * floor)
        degrees = prior.degrees + sizes
        covariances, factors, held = factorise(
            scatters, degrees, floor * is_automatic, self.regulariser.ridge, True
        )
        if math.isnan(held.sum()):
            return None
        posterior = Posterior(concentration, mean_precision, degrees, held * (d / len(floor)))
        return Mixture(
            self.layout, counts / total, means, covariances, factors, posterior.log_weights(d),
            True, posterior,
        )  # fmt: skip

    def bound(
        self, stats: Stats, before: Mixture, after: Callable[[], Mixture], weight: float
    ) -> float:
        """The evidence bound after the update, less its constant terms, as scikit-learn has it.

        The entropy needs no pass: sum r log r = sum_k (N_k c_k - tr(P_k S_k) / 2) - sum_i log p_i,
        with c_k the E step's constant and S_k the scatter about the E step's mean.
        """
        (n_components, d), counts = stats.means.shape, stats.counts
        shifts = outer(stats.means - before.means, stats.scatters)
        shifts *= per_component(counts, shifts)
        scatters = stats.scatters + (shifts.sum(0) if self.layout == "tied" else shifts)
        trace = (squared(before.factors) * scatters).sum() * (d / scatters.shape[1])
        constants = (
            before.log_weights - (log_dets(before.factors, d) + d * math.log(2 * math.pi)) / 2
        )
        entropy = stats.log_likelihood + trace / 2 - (counts * constants).sum()

        concentration, mean_precision, degrees, raised = posterior = after().state
        log_det_scale = (raised - log_dets(after().factors, d) - d * np.log(degrees / 2)) / 2
        wishart = degrees * log_det_scale + gammaln(posterior.half_degrees(d)).sum(1)
        if concentration.ndim == 2:
            dirichlet = betaln(*concentration).sum()
        else:
            dirichlet = gammaln(concentration).sum() - gammaln(concentration.sum())
        normal = -d / 2 * np.log(mean_precision).sum()
        return float(entropy + wishart.sum() * (n_components / len(wishart)) + dirichlet + normal)

    @property
    def empties_components(self) -> bool:
        return True

    def completed(self, stats: Stats) -> Stats:
        return stats  # the prior supplies what few rows lack

    def bound_per_row(self, weight: float) -> float:
        return weight
