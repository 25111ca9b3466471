"""Choosing among models by their loss on rows that were left out."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._data import Rows, Source, Summary, counted, sampling
from .._data.columns import measure
from .._data.lazy import lazy
from .._em import (
    TYPES,
    CovarianceModel,
    Objective,
    Problem,
    Query,
    imputation,
    predictions,
    regulariser,
)
from .._model import Mixture
from . import fit, race

K = TypeVar("K")
M = TypeVar("M")
N_FOLDS = 5
MOST_ROWS = 20_000  # that a choice is made on
_ENOUGH_LOSSES = 2000  # their mean is within a few percent, so that further folds are left out
# Standard errors by which a model must beat the first. On 25 real tables the classifier's mean log
# loss is the same from 0 to 2, and its worst goes from 0.06 above LDA's at 1 to 0.005.
_MARGIN = 2
_MOST_STEPS = 10  # after the search, of a fit to a fold: later ones hardly change its predictions


class Fold(NamedTuple):
    kept: Rows
    left_out: Rows | None  # with weights that stand for all the rows


def folds_for(n_losses: float) -> int:
    """How many are worth fitting, where all the rows would give this many losses."""
    return min(math.ceil(_ENOUGH_LOSSES * N_FOLDS / n_losses), N_FOLDS)


def distinct(rows: Rows) -> Rows:
    """In order, with their weights: the same whether repeats were given as rows or as weights."""
    order = np.lexsort(rows.X.T[::-1])
    X = rows.X[order]
    is_same = ((X[1:] == X[:-1]) | np.isnan(X[1:]) & np.isnan(X[:-1])).all(1)
    firsts = np.flatnonzero(np.r_[True, ~is_same])
    weights = np.add.reduceat(rows.whole.counts()[order], firsts)
    return Rows(X[firsts], None if (weights == 1).all() else weights, names=rows.names)


def folds(data: Source, count: int, most_rows: int = MOST_ROWS) -> list[Fold]:
    """The observations are dealt out in sorted order, so neither their order nor their units
    matter. A row that is repeated or weighted stays whole, unless rounding explains the repeats."""
    data = counted(data)
    sample = distinct(sampling.draw(data, most_rows, 0))
    X, weights = sample.X, sample.whole.counts()
    units = np.maximum(np.rint(weights / measure(X, weights).repeats), 1)
    ends = np.cumsum(units)

    def part(shares: np.ndarray, factor: float = 1.0) -> Rows:
        own = (weights * shares)[shares > 0] * factor
        return Rows(X[shares > 0], None if (own == 1).all() else own, names=data.names)

    found = []
    for fold in range(count):
        shares = np.diff(np.r_[0, (ends + fold) // N_FOLDS]) / units
        is_split = shares.any() and shares.min() < 1
        if is_split and np.all((kept := part(1 - shares)).survey.observed):
            found.append(Fold(kept, part(shares, data.survey.weight / sample.survey.weight)))
        else:
            found.append(Fold(part(np.ones(len(X))), None))
    return found


class Contest(Generic[K]):
    """Among keys, by each one's losses on the same rows, in nats. The first to enter is the one to
    beat."""

    def __init__(self, first: K, weights: np.ndarray) -> None:
        self.winner = first
        self._shares = weights / weights.sum()
        self._first: np.ndarray | None = None
        self._lead = 0.0

    def enter(self, key: K, losses: np.ndarray) -> float:
        """Returns their mean."""
        if self._first is None:
            self.winner, self._first = key, losses
        gains = self._first - losses
        gain = np.sum(self._shares * gains)
        error = math.sqrt(np.sum(np.square(self._shares * (gains - gain))))
        if gain - _MARGIN * error > self._lead + 1 / len(losses):  # by a nat in all
            self.winner, self._lead = key, gain - _MARGIN * error
        return float(np.sum(self._shares * losses))


def grow(models: list[M], sizes: list[int], loss_at: Callable[[M, int], float]) -> None:
    """Try each model at each size in turn, until its loss stops falling."""
    for model in models:
        least = math.inf
        for size in sizes:
            if not (loss := loss_at(model, size)) < least:
                break
            least = loss


def problem_for(summary: Summary, model: CovarianceModel) -> Problem:
    """A default fit's."""
    return Problem.of(summary, Objective(model, regulariser.choose(None, summary, model.layout)))


Loss = Callable[[Mixture, Rows], np.ndarray]  # for each row


class Trials:
    """Default fits to the folds of some rows, and their losses on the rows left out."""

    def __init__(
        self, data: Source, loss: Loss, per_row: float, random: np.random.RandomState
    ) -> None:
        """A row is worth `per_row` losses."""
        self._data, self._loss, self._per_row, self._random = data, loss, per_row, random
        self._losses: dict[tuple[str, int], np.ndarray] = {}

    @lazy
    def folds(self) -> list[tuple[Summary, Rows]]:
        count = folds_for(min(counted(self._data).size, MOST_ROWS) * self._per_row)
        found = folds(self._data, count)
        return [(Summary(kept), left_out) for kept, left_out in found if left_out]

    @lazy
    def _filled(self) -> list[Summary]:
        """Each fold's rows, with one Gaussian's conditional means in their gaps. A search takes a
        sixth of the time on those."""
        found = []
        for kept, _ in self.folds:
            if (rows := kept.source).survey.has_gaps:
                query = Query(self._fitted(kept, kept, "full", 1), predictions.PROBABILITIES)
                X = imputation.moments(rows, query, False)[:, 0]
                kept = Summary(Rows(X, sampling.everything(rows).weights))
            found.append(kept)
        return found

    def _fitted(self, kept: Summary, searched: Summary, name: str, size: int) -> Mixture:
        settings = fit.Settings(min(size, kept.source.n), max_iter=_MOST_STEPS)
        problem = problem_for(searched, TYPES[name])
        start = race.automatic(problem, settings.n_components, self._random, False)
        return fit.converge(problem_for(kept, TYPES[name]), start, settings).mixture

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate([left_out.whole.counts() for _, left_out in self.folds])

    def losses(self, name: str, size: int) -> np.ndarray:
        """With this covariance type."""
        if (name, size) not in self._losses:
            found = []
            for i, (kept, left_out) in enumerate(self.folds):
                searched = self._filled[i] if size > 1 and TYPES[name].layout.is_square else kept
                found.append(self._loss(self._fitted(kept, searched, name, size), left_out))
            self._losses[name, size] = np.concatenate(found)
        return self._losses[name, size]
