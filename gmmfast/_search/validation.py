"""Cross-validation: choosing among models by their loss on rows that were left out."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._data import Rows, Source, Summary, sampling
from .._data.columns import measure
from .._em import CovarianceModel, Problem, Query, imputation, predictions
from .._model import Mixture
from . import automatic, fit
from .fit_settings import Settings, Start

K = TypeVar("K")

N_FOLDS = 5
MOST_ROWS = 20_000  # that a choice is made on
_LEAST_OF_GROUP = 500  # rows of each class among them
_ENOUGH_LOSSES = 2000  # their mean is within a few percent, so that further folds are left out
# Standard errors by which a challenger must beat the first and simplest model, and any other.
_FIRST_MARGIN, _LATER_MARGIN = 2, 1


class Fold(NamedTuple):
    kept: list[Rows]  # of each group
    left_out: np.ndarray  # (m, d): of all the groups


def distinct(rows: Rows) -> Rows:
    """Return the distinct rows in order, with their weights. Repeats and weights then agree."""
    order = np.lexsort(rows.X.T[::-1])
    X = rows.X[order]
    is_same = ((X[1:] == X[:-1]) | np.isnan(X[1:]) & np.isnan(X[:-1])).all(1)
    firsts = np.flatnonzero(np.r_[True, ~is_same])
    weights = np.add.reduceat(rows.whole.counts()[order], firsts)
    return Rows(X[firsts], None if (weights == 1).all() else weights, names=rows.names)


def _weighted(sample: Rows, weights: np.ndarray) -> Rows:
    own = weights[weights > 0]
    return Rows(sample.X[weights > 0], None if (own == 1).all() else own, names=sample.names)


def _dealt(sample: Rows, count: int) -> np.ndarray:
    """Return the share (count, n) of each distinct row that each fold leaves out.

    The observations are dealt out in sorted order, so neither their order nor their units matter.
    The copies of a row stay together, unless they are several observations.
    """
    weights = sample.whole.counts()
    parts = np.maximum(weights // measure(sample.X, weights).repeats, 1)
    dealt = (np.cumsum(parts) + np.arange(count)[:, None]) // N_FOLDS
    shares = np.diff(dealt, prepend=0) / parts
    for fold in shares:
        if fold.min() == 1 or not np.all(_weighted(sample, 1 - fold).survey.observed):
            fold[:] = 0  # too little would be left to fit
    return shares


class Validation:
    """The folds of some groups of rows, such as classes. Each fold leaves out a part of each.

    `groups` and `weights` describe the rows that are left out, one fold after another.
    """

    def __init__(self, groups: Sequence[Source], losses_per_row: float = 1.0) -> None:
        total = sum(group.survey.weight for group in groups)
        n_losses = min(sum(group.size for group in groups), MOST_ROWS) * losses_per_row
        count = min(math.ceil(_ENOUGH_LOSSES * N_FOLDS / n_losses), N_FOLDS)
        samples = []
        for group in groups:
            most = max(int(MOST_ROWS * group.survey.weight / total), _LEAST_OF_GROUP)
            samples.append(distinct(sampling.draw(group, most, 0)))
        X = np.concatenate([sample.X for sample in samples])
        sizes = [sample.n for sample in samples]
        weights = np.concatenate([sample.whole.counts() for sample in samples])
        shares = np.hstack([_dealt(sample, count) for sample in samples])
        self.folds = []
        for share in shares[shares.any(1)]:
            kept = np.split(weights * (1 - share), np.cumsum(sizes)[:-1])
            self.folds.append(Fold(list(map(_weighted, samples, kept)), X[share > 0]))
        places = np.nonzero(shares)[1]
        self.groups = np.repeat(np.arange(len(groups)), sizes)[places]
        drawn = [
            group.survey.weight / s.survey.weight for group, s in zip(groups, samples, strict=True)
        ]
        self.weights = shares[shares > 0] * weights[places] * np.array(drawn)[self.groups]


class Contest(Generic[K]):
    """A choice among keys, by each one's losses in nats on the same rows.

    The first to enter wins, until a challenger gains a nat beyond a margin for chance.
    """

    def __init__(self, first: K, weights: np.ndarray) -> None:
        self.winner = first
        self._shares = weights / weights.sum()
        self._losses: np.ndarray | None = None
        self._margin = _FIRST_MARGIN

    def enter(self, key: K, losses: np.ndarray) -> float:
        """Return the mean of a challenger's losses."""
        if self._losses is None:
            self.winner, self._losses = key, losses
        elif self._is_clear(self._losses - losses):
            self.winner, self._losses, self._margin = key, losses, _LATER_MARGIN
        return float(np.sum(self._shares * losses))

    def _is_clear(self, gains: np.ndarray) -> bool:
        gain = np.sum(self._shares * gains)
        error = math.sqrt(np.sum(np.square(self._shares * (gains - gain))))
        return bool(gain - self._margin * error > 1 / len(gains))


def grow(
    models: Iterable[CovarianceModel],
    sizes: list[int],
    loss_at: Callable[[CovarianceModel, int], float],
) -> None:
    """Try each model at each size in turn, until its loss stops falling."""
    for model in models:
        least = math.inf
        for size in sizes:
            if not (loss := loss_at(model, size)) < least:
                break
            least = loss


def rough_fit(
    rows: Rows, model: CovarianceModel, size: int, random: np.random.RandomState
) -> Mixture:
    """Return the default fit of a fold, without the last steps, which hardly change predictions."""
    problem = Problem.default(Summary(rows), model)
    settings = Settings(min(size, rows.n), is_rough=True)
    if rows.survey.has_gaps and size > 1 and model.layout.is_square:
        # With one Gaussian's conditional means in the gaps, the search takes a sixth of the time.
        query = Query(rough_fit(rows, model, 1, random), predictions.PROBABILITIES)
        filled = Summary(Rows(imputation.moments(rows, query, False)[:, 0], rows.weights))
        start = automatic.start(Problem.default(filled, model), settings.n_components, random)
        settings = settings._replace(start=Start.at(start))
    return fit.fit(problem, settings, random).mixture
