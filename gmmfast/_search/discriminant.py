"""A mixture for each class, with the size and the sharing that predict labels best.

The regulariser serves the components of all classes at once, but it aims at the density. Labels
can call for more: each covariance is blended with the pooled one, and then with a diagonal, as in
regularised discriminant analysis (Friedman, 1989). With complete sharing it is linear.
"""

import math
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from .._data import Rows, Summary, sampling
from .._em import CovarianceModel, Objective, Problem, predictions
from .._kernels import Floor
from .._kernels.elementary import LN2
from .._model import Mixture, Stats, logarithms
from . import fit, ranking, validation
from .fit_settings import Settings

_SHARINGS = (1.0, 0.0, 0.8, 0.5, 0.2, 0.05)  # a blend must beat both linear and quadratic analysis
_SMOOTHINGS = (0.0, 0.01, 0.1, 0.3, 0.7)
_HOTTEST = 1000.0  # where the columns say nothing, this leaves the classes' shares


class Design(NamedTuple):
    covariance: CovarianceModel
    size: int  # of each class, if it has the rows
    sharing: float = 1.0  # the pooled covariance's part
    smoothing: float = 0.0  # the diagonal's part
    temperature: float = 1.0  # which divides the log densities


def doubt_for(n: float) -> float:
    """The chance that a row's columns say nothing of its class: Jeffreys's estimate, for what n
    rows have not shown. Without it, one outlier can double the log loss on the wdbc data."""
    return 0.5 / (n + 1)


def _class_stats(
    rows: Rows, covariance: CovarianceModel, size: int, random: np.random.RandomState
) -> Stats:
    summary = Summary(rows := validation.distinct(rows) if rows.n <= validation.MOST_ROWS else rows)
    problem = ranking.searched(Problem.default(summary, covariance))
    return fit.fit(problem, Settings(min(size, rows.n)), random).stats.shared_out()


class Components:
    """Of all the classes, before any blending."""

    def __init__(
        self, classes: list[Rows], whole: Summary, design: Design, random: np.random.RandomState
    ) -> None:
        self.covariance, layout = design.covariance, design.covariance.layout.own
        each = [_class_stats(rows, design.covariance, design.size, random) for rows in classes]
        self.edges = np.cumsum([0, *(len(stats.counts) for stats in each)])
        self.stats = stats = reduce(Stats.joined, each)
        self.weights = np.concatenate([own.counts / own.weight for own in each])
        objective = Problem.default(whole, self.covariance.unconstrained).objective
        self.floor = objective.regulariser
        self.own = objective.update(stats).covariances
        # One component that holds the scatter within all of them, less the rows of their means.
        rows = np.maximum(stats.counts - (one := 1 / whole.columns.information), 0).sum() + one
        within = Stats(layout, np.array([rows]), stats.means[:1], stats.scatters.sum(0)[None])
        self.pooled = objective.update(within).covariances
        # Each column's variance is what it would be if it filled its range as the others do. By
        # its own variance, a pixel that is rarely inked would outweigh all the rest.
        X = sampling.everything(whole.source).X
        ranges = layout.on_diagonal(np.square(np.nanmax(X, 0) - np.nanmin(X, 0))[None])
        totals = np.maximum(
            layout.diagonals(stats.pooled().scatters) / stats.weight, self.floor.floor
        )
        unexplained = np.minimum(layout.diagonals(self.pooled) / totals, 1) + 1 / stats.weight
        self.diagonal = unexplained * ranges * np.mean(totals / ranges)

    def _blended(self, design: Design) -> np.ndarray:
        covariances = (1 - design.sharing) * self.own + design.sharing * self.pooled
        covariances *= 1 - design.smoothing
        self.stats.layout.diagonals(covariances)[...] += design.smoothing * self.diagonal
        return covariances

    def log_densities(self, design: Design, X: np.ndarray) -> np.ndarray:
        """(n, classes), with no constraint beyond the layout."""
        layout, weights = self.stats.layout, self.weights
        covariances, factors, *_ = layout.factorise(self._blended(design), None, self.floor)
        every = Mixture(
            layout, weights, self.stats.means, covariances, factors, logarithms(weights)
        )
        joints = predictions.of_rows(X, every, predictions.JOINTS) * LN2
        return np.logaddexp.reduceat(joints, self.edges[:-1], axis=1)

    def mixtures(self, design: Design) -> list[Mixture]:
        """Of each class."""
        layout, counts = self.stats.layout, np.maximum(self.weights, 1e-100)
        scatters = self._blended(design) * layout.each(counts)
        every = Stats(layout, counts, self.stats.means, scatters)
        ridge = Floor(self.floor.floor * 1e-9, self.floor.ridge)
        objective = Objective(self.covariance, ridge)
        return [
            objective.update(every.take(slice(*ends)).narrowed(self.covariance.layout))
            for ends in zip(self.edges, self.edges[1:], strict=False)
        ]


class _Designs:
    """The losses of designs on the rows that each fold leaves out."""

    def __init__(self, classes: list[Rows], whole: Summary, random: np.random.RandomState) -> None:
        self.whole, self.random = whole, random
        weights = np.array([rows.survey.weight for rows in classes])
        self.priors = weights / weights.sum()
        found = validation.Validation(classes)
        self.folds, self.labels, self.counts = found.folds, found.groups, found.weights

    def _losses(self, logs: np.ndarray, temperature: float) -> np.ndarray:
        """From log densities (classes, n) whose largest for each row is zero."""
        odds = np.exp(logs / temperature) * self.priors[:, None]
        chances = odds[self.labels, np.arange(len(self.labels))] / odds.sum(0)
        doubt = doubt_for(self.whole.source.size)
        return -np.log((1 - doubt) * chances + doubt * self.priors[self.labels])

    def _temperature(self, logs: np.ndarray) -> float:
        """Gaussian tails are too thin, which makes the odds too sure. One is kept, unless another
        gains the nat that its choice costs."""

        def total(log_temperature: float) -> float:
            return np.sum(self.counts * self._losses(logs, math.exp(log_temperature)))

        found = minimize_scalar(total, bounds=(0, math.log(_HOTTEST)), options={"xatol": 0.03})
        return math.exp(found.x) if found.fun < total(0) - self.counts.mean() else 1.0

    def search(self, contest: validation.Contest[Design], design: Design) -> float:
        """Over each blend in turn. Returns the least loss."""
        fitted = [Components(kept, self.whole, design, self.random) for kept, _ in self.folds]

        @cache
        def loss(trial: Design) -> float:
            each = [
                components.log_densities(trial, fold.left_out)
                for components, fold in zip(fitted, self.folds, strict=True)
            ]
            logs = np.concatenate(each).T.copy()
            logs -= logs.max(0)
            trial = trial._replace(temperature=self._temperature(logs))
            return contest.enter(trial, self._losses(logs, trial.temperature))

        design = min((design._replace(sharing=each) for each in _SHARINGS), key=loss)
        design = min((design._replace(smoothing=each) for each in _SMOOTHINGS), key=loss)
        design = min((design._replace(sharing=each) for each in _SHARINGS), key=loss)
        return loss(design)


def choose(
    classes: list[Rows],
    whole: Summary,
    models: list[CovarianceModel],
    sizes: list[int],
    random: np.random.RandomState,
) -> Design:
    """The first model at the first size, with complete sharing, unless another clearly beats it."""
    first, trials = Design(models[0], sizes[0]), _Designs(classes, whole, random)
    if len(classes) < 2 or not trials.folds:
        return first
    contest = validation.Contest(first, trials.counts)
    validation.grow(models, sizes, lambda model, size: trials.search(contest, Design(model, size)))
    return contest.winner
