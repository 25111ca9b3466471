"""The one rule that ranks fits: the log-likelihood, less what was not earned.

A fit gains likelihood that new rows would not give it in three ways. Components narrower than the
data's rounding put their density on the grid points. A covariance from few rows is too small. And
on a sample, each parameter fits the sample's own noise. Each gain is estimated and taken away, so
a real point mass or a real cluster of few rows keeps what is due to it, and no more.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from .._em import regulariser
from .._em.covariance import CovarianceModel
from .._em.loop import Fit
from .._em.objective import LEAST_SHARE
from .._em.problem import Problem
from .._model.layout import Layout
from .._model.stats import Stats

_NARROW = 0.3  # see `grid_gains`


class Evidence(NamedTuple):
    """What stands behind each component's statistics."""

    rows: np.ndarray  # (K,): independent observations, where counts include repeats and weights
    is_sample: bool


def grid_gains(
    layout: Layout, factors: np.ndarray, covariances: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Log-likelihood per row that components gain by being narrow on a grid, over the probability
    of the recorded values; `covariances` are those of their rows.

    In steps, let a column's variance given the earlier columns be s in the fit and v in the rows.
    The mean log density is -(log(2 pi s) + v / s) / 2. But values on a grid have the entropy of
    the shares (v / 2, 1 - v, v / 2). From s = 0.3 up the two agree to 0.002.
    """
    fitted = 1 / np.clip(layout.diagonals(factors) * steps, 1, 1e150) ** 2
    if fitted.min() >= _NARROW:
        return np.zeros(len(factors))
    ratios = layout.whitened_diagonals(factors, covariances).clip(0, 1)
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


def searched(problem: Problem) -> Problem:
    """The problem that the search runs on and that fits are ranked in.

    A numeric `reg_covar` serves there as a floor. Added, it would make each run's likelihood depend
    on how much of it the run had evaded.
    """
    least = regulariser.automatic(problem.summary, problem.objective.layout)
    floor = least._replace(floor=np.maximum(least.floor, problem.objective.regulariser.floor))
    return problem._replace(objective=problem.objective.searched(floor))


def counted(problem: Problem, stats: Stats) -> Evidence:
    """For statistics of all the rows."""
    return Evidence(stats.counts / problem.summary.columns.repeats, False)


def unearned(
    problem: Problem, factors: np.ndarray, stats: Stats, evidence: Evidence, among: Stats
) -> np.ndarray:
    """(K,) nats, in a `searched` problem. A component of many rows has none: its gain of half a nat
    a parameter is the same in every fit of its size, and a criterion's penalty covers it.

    A covariance from fewer rows than it needs says nothing, and from a few more it is what EM
    sought out. So up to twice that number, the component is valued in part as if it had the
    covariance that it would borrow from the components `among`.
    """
    model, floor, layout = problem.objective.covariance, problem.objective.regulariser, stats.layout
    steps, d = problem.summary.columns.steps, stats.means.shape[1]
    counts, rows = np.maximum(stats.counts, LEAST_SHARE), evidence.rows
    covariances = stats.scatters / layout.each(layout.gathered(counts))
    lost, per_row = _lost_rows(model, d), grid_gains(layout, factors, covariances, steps)
    if layout.is_shared:
        return counts * per_row + evidence.is_sample * d * counts / np.maximum(rows, 1)
    per_row += _shortfall(lost, rows if evidence.is_sample else counts) / 2
    trust = np.clip(rows / max(model.rows_needed(d), LEAST_SHARE) - 1, 0, 1)
    if (few := trust < 1).any():
        pooled, degrees = regulariser.pooled_covariance(among, d)
        weights = np.maximum(counts[few] / np.maximum(rows[few], LEAST_SHARE), 1)
        own = stats._replace(
            counts=counts[few] / weights, scatters=stats.scatters[few] / layout.each(weights)
        )
        lent = regulariser.borrowed(own, pooled, floor)
        lent_factors = layout.factorise(lent, None, floor).factors
        excess = layout.misfits(lent_factors, lent, d) + _shortfall(lost - 1, np.array([degrees]))
        excess -= layout.misfits(factors[few], covariances[few], d)
        instead = np.maximum(excess / 2, 0) + grid_gains(layout, lent_factors, lent, steps)
        per_row[few] += (1 - trust[few]) * (instead - per_row[few])
    nats = counts * per_row - lost.sum() / 2
    return nats + lost.sum() / 2 * counts / np.maximum(rows, 1) if evidence.is_sample else nats


def unearned_by(problem: Problem, fit: Fit, evidence: Evidence | None = None) -> float:
    """In all. By default the fit is of all the rows."""
    evidence = evidence or counted(problem, fit.stats)
    return float(unearned(problem, fit.mixture.factors, fit.stats, evidence, fit.stats).sum())


def is_better(problem: Problem, fit: Fit, other: Fit) -> bool:
    """Of two fits of the problem itself. Rounding does not break a tie."""
    weight, ranked = problem.source.survey.weight, searched(problem)
    nats = weight / problem.objective.bound_per_row(weight)
    new, old = (each.bound * nats - unearned_by(ranked, each) for each in (fit, other))
    return new > old + 1e-14 * abs(old)


def small_sample_penalty(n_parameters: int, rows: float, d: int) -> float:
    """What to add to a criterion where parameters are nearly as many as the values in the data.

    A fit then gains more by chance than even BIC charges: 2 p N / (N - p - 1) on its scale, with
    N values (Hurvich and Tsai, 1989). Elsewhere this is zero.
    """
    if (spare := rows * d - n_parameters - 1) <= 0:
        return math.inf
    return n_parameters * max(2 * (rows * d / spare) - math.log(rows), 0.0)
