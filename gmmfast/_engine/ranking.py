"""The one rule that ranks fits: the log-likelihood, less what was not earned.

A fit gains likelihood that new rows would not give it in three ways. Components narrower than the
data's rounding put their density on the grid points. A covariance from few rows is too small. And
on a sample, each parameter fits the sample's own noise. Each gain is estimated and taken away, so
a real point mass or a real cluster of few rows keeps what is due to it, and no more.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from .._kernels.update import times_transpose
from .data import columns
from .data.sources import Source
from .mixture import Mixture, diagonals, misfits, per_component
from .stats import Stats
from .updates import regulariser
from .updates.covariance import CovarianceModel
from .updates.likelihood import LEAST_SHARE, Likelihood

_NARROW = 0.3


class Evidence(NamedTuple):
    """What stands behind each component's statistics."""

    rows: np.ndarray  # (K,): independent observations, where counts include repeats and weights
    is_sample: bool


def grid_gains(factors: np.ndarray, covariances: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Log-likelihood per row that components gain by being narrow on a grid, over the probability
    of the recorded values; `covariances` are those of their rows.

    In steps, let a column's variance given the earlier columns be s in the fit and v in the rows.
    The mean log density is -(log(2 pi s) + v / s) / 2. But values on a grid have the entropy of
    the shares (v / 2, 1 - v, v / 2). From s = 0.3 up the two agree to 0.002.
    """
    fitted = 1 / np.clip(diagonals(factors) * steps, 1, 1e150) ** 2
    if fitted.min() >= _NARROW:
        return np.zeros(len(factors))
    if factors.ndim == 3:
        turned = times_transpose(covariances, factors.swapaxes(1, 2))
        ratios = np.einsum("kij,kij->kj", factors, turned).clip(0, 1)
    else:
        ratios = (covariances * factors**2).clip(0, 1)
    v = fitted * ratios
    gains = entr(1 - v) + 2 * entr(v / 2) - (np.log(2 * np.pi * fitted) + ratios) / 2
    return np.maximum(gains, 0).sum(1, where=fitted < _NARROW)


def _lost_rows(model: CovarianceModel, d: int) -> np.ndarray:
    """(d,): from m rows, log det of a covariance is low by sum of -log(1 - lost / m), on average
    (Bartlett's decomposition): the mean and the earlier columns each use up a row."""
    if model.name[2] == "V":
        return np.arange(2.0, d + 2)
    return np.full(d, 2.0 if model.name[1] == "V" else 1 + (model.name[0] == "V") / d)


def _shortfall(lost: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return -np.log1p(-lost / np.maximum(rows[:, None], lost + 0.5)).sum(1)


class Ranking:
    def __init__(self, data: Source, objective: Likelihood) -> None:
        self.model, self.described = objective.covariance, columns.describe(data)
        least = regulariser.automatic(data, objective.layout)
        self.regulariser = least._replace(
            floor=np.maximum(least.floor, objective.regulariser.floor)
        )

    def freed(self) -> "Ranking":
        """For components that each have a covariance of their own."""
        other = copy.copy(self)
        other.model = self.model.freed()
        return other

    def counted(self, stats: Stats) -> Evidence:
        """For statistics of all the rows."""
        return Evidence(stats.counts / self.described.repeats, False)

    def unearned(
        self, factors: np.ndarray, stats: Stats, evidence: Evidence, among: Stats | None = None
    ) -> np.ndarray:
        """(K,) nats. A component of many rows has none: its gain of half a nat for each parameter
        is the same in every fit of its size, and a criterion's penalty covers it.

        A covariance from fewer rows than it needs says nothing, and from a few more it is what EM
        sought out. So up to twice that number, the component is valued in part as if it had the
        covariance that it would borrow from the components `among`.
        """
        model, steps, d = self.model, self.described.steps, stats.means.shape[1]
        counts, rows = np.maximum(stats.counts, LEAST_SHARE), evidence.rows
        behind = counts.sum(keepdims=True) if model.layout == "tied" else counts
        covariances = stats.scatters / per_component(behind, factors)
        lost, per_row = _lost_rows(model, d), grid_gains(factors, covariances, steps)
        if model.layout == "tied":
            return counts * per_row + evidence.is_sample * d * counts / np.maximum(rows, 1)
        per_row += _shortfall(lost, rows if evidence.is_sample else counts) / 2
        trust = np.clip(rows / max(model.rows_needed(d), LEAST_SHARE) - 1, 0, 1)
        if (few := trust < 1).any():
            pooled, degrees = regulariser.pooled_covariance(among or stats, d)
            scatters, sizes = stats.scatters[few], counts[few]
            weights = np.maximum(sizes / np.maximum(rows[few], LEAST_SHARE), 1)
            lent = regulariser.borrowed(
                scatters / per_component(weights, scatters),
                sizes / weights,
                pooled,
                self.regulariser,
            )
            _, lent_factors, _ = self.regulariser.factorise(lent, np.ones(len(lent)))
            excess = misfits(lent_factors, lent, np.ones(len(lent)), d)
            excess += _shortfall(lost - 1, np.array([degrees]))
            excess -= misfits(factors[few], scatters, sizes, d)
            instead = np.maximum(excess / 2, 0) + grid_gains(lent_factors, lent, steps)
            per_row[few] += (1 - trust[few]) * (instead - per_row[few])
        unearned = counts * per_row - lost.sum() / 2
        if evidence.is_sample:
            unearned += lost.sum() / 2 * counts / np.maximum(rows, 1)
        return unearned

    def earned(
        self,
        log_likelihood: float,
        mixture: Mixture,
        stats: Stats | None,
        evidence: Evidence | None = None,
    ) -> float:
        """Of a mixture that was estimated from these statistics."""
        assert stats is not None
        unearned = self.unearned(mixture.factors, stats, evidence or self.counted(stats))
        return log_likelihood - float(unearned.sum())


def small_sample_penalty(n_parameters: int, rows: float, d: int) -> float:
    """What to add to a criterion where parameters are nearly as many as the values in the data.

    A fit then gains more by chance than even BIC charges: 2 p N / (N - p - 1) on its scale, with
    N values (Hurvich and Tsai, 1989). Elsewhere this is zero.
    """
    if (spare := rows * d - n_parameters - 1) <= 0:
        return math.inf
    return n_parameters * max(2 * (rows * d / spare) - math.log(rows), 0.0)
