"""The automatic start: a few candidates, the best of them repaired, on a bounded sample."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from .. import em, passes, predictions
from ..data import columns
from ..data.sources import Rows, Source
from ..mixture import IllDefinedError
from ..pace import Accelerated, tolerance
from ..stats import Stats
from ..updates.likelihood import Likelihood
from . import kmeans, repair, views
from .subsample import ALL_ROWS_UP_TO, subsample

_TRIAL_STEPS, _SETTLING_STEPS, _FINISHING_STEPS = 6, 20, 40
_MOST_REPAIRS = 8
_SAME = 0.9  # partitions that agree this well lead to one optimum
_MOST_REPAIRED_ELEMENTS = 1 << 22  # of all covariances: a repair holds a dozen copies


class Candidate(NamedTuple):
    fit: em.Fit
    collapsed: int  # components
    honest: float  # the bound, less what small and collapsed components gain by chance


class Search:
    """Short maximum-likelihood runs on one sample, and the rule that ranks them."""

    def __init__(self, rows: Rows, objective: Likelihood, described: columns.Columns) -> None:
        self.rows, self.described = rows, described
        self.objective = Likelihood(objective.covariance, objective.regulariser, cold_steps=4)

    def tolerance(self, n_components: int) -> float:
        count = self.objective.covariance.n_parameters(n_components, self.rows.d)
        return max(tolerance(self.rows.size, count), 1e-4)

    def run(self, start: Stats | Candidate, steps: int, tol: float | None = None) -> Candidate:
        objective, rows = self.objective, self.rows
        mixture = objective.update(start) if isinstance(start, Stats) else start.fit.mixture
        pace = Accelerated(tol or self.tolerance(len(mixture.weights)))
        fit = em.run(rows, objective, mixture, pace, steps)
        assert fit.stats is not None
        collapsed = fit.collapsed(objective)
        chance = repair.optimism(fit.stats.counts, rows.d, objective.layout)
        if collapsed.any():  # count each direction with no spread as if it had a column's usual
            floor = np.maximum(objective.regulariser.floor, 1e-300)
            depth = max(np.log(self.described.scales**2 / floor).mean(), 0)
            chance = chance + collapsed * np.maximum(fit.mixture.held, 1) * depth
        honest = fit.bound - (fit.mixture.weights * chance).sum() / 2
        return Candidate(fit, int(collapsed.sum()), honest)

    def settle(self, candidate: Candidate) -> Candidate:
        return candidate if candidate.fit.converged else self.run(candidate, _SETTLING_STEPS, 1e-3)

    def beats(self, challenger: Candidate, holder: Candidate) -> bool:
        """Never by collapsing a component, nor by less than the runs can tell."""
        margin = 2 * self.tolerance(len(holder.fit.mixture.weights))
        if challenger.collapsed > holder.collapsed or challenger.honest < holder.honest + margin:
            return False
        return challenger.collapsed < holder.collapsed or challenger.fit.bound > holder.fit.bound

    def repaired(self, best: Candidate, random: np.random.RandomState) -> Candidate:
        n_components, d = best.fit.mixture.means.shape
        if n_components * d * (d if best.fit.mixture.is_square else 1) > _MOST_REPAIRED_ELEMENTS:
            return best
        with suppress(IllDefinedError):
            for _ in range(min(_MOST_REPAIRS, (n_components + 1) // 2 if n_components > 3 else 1)):
                stats = repair.regrouped(self.rows, self.objective, best.fit, random)
                if stats is None or not self.beats(new := self.run(stats, 2 * _TRIAL_STEPS), best):
                    break
                best = new
        return best


def _table(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None, size: int) -> np.ndarray:
    return np.bincount(a * size + b, weights, size * size).reshape(size, size)


def _agreement(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None, size: int) -> float:
    """The least share of any cluster that it has in common with one of the other partition."""
    table = _table(a, b, weights, size) + 1e-300
    return min((table.max(axis) / table.sum(axis)).min() for axis in (0, 1))


def partitions(
    rows: Rows, n_components: int, described: columns.Columns, random: np.random.RandomState
) -> Iterator[Rows]:
    """The rows labelled by k-means in each view. The first is scikit-learn's, seed for seed."""
    X = np.where(np.isnan(rows.X), described.middles, rows.X) if rows.survey.has_gaps else rows.X
    if "views" not in rows.memo:
        raw = Rows(X, rows.weights)
        standard = views.standardised(raw, described)
        whitened = views.invariant(standard) if rows.d <= views.MOST_WHITENED_COLUMNS else None
        found = [raw, standard, whitened, views.stretched(whitened or standard)]
        rows.memo["views"] = [view for view in found if view]
    seen: list[np.ndarray] = []
    # Among many components, the repair finds a small one at the edge sooner than a view does.
    for view in rows.memo["views"][: None if n_components <= 4 else -1]:
        exact = not seen and rows.size <= ALL_ROWS_UP_TO
        centres = kmeans.kmeans(view, n_components, random, *((300, 1e-4) if exact else (10, 1e-3)))
        labels = kmeans.assign(passes.nearest(centres), view.X)[0]
        is_new = all(_agreement(labels, old, rows.weights, n_components) < _SAME for old in seen)
        seen.append(labels)
        if is_new:
            yield Rows(X, rows.weights, labels)


def partition_stats(labelled: Rows, n_components: int, layout: str) -> Stats:
    assert labelled.labels is not None
    members = np.zeros(n_components, int)
    members[labelled.labels] = np.arange(labelled.n)
    return passes.label_stats(labelled, labelled.X[members], layout)


def _in_order_of(rows: Rows, stats: Stats, winner: Candidate, other: Candidate) -> Stats:
    """The winner's components, numbered as those of the other that share most rows with them."""
    size = len(stats.counts)
    theirs, ours = (
        predictions.per_row(rows, predictions.Question(candidate.fit.mixture, "labels"))
        for candidate in (other, winner)
    )
    shared = _table(theirs, ours, rows.weights, size)
    return stats.take(linear_sum_assignment(shared, maximize=True)[1])


def sample_for(data: Source, n_components: int, layout: str, random: np.random.RandomState) -> Rows:
    """The rows to search on. It draws from `random` only when they are a sample."""
    seed = int(random.randint(2**31 - 1)) if data.size > ALL_ROWS_UP_TO else 0
    per_component = max(100, max(30, data.d // 2) * data.d if layout in ("full", "tied") else 0)
    rows = subsample(data, n_components, per_component, seed)
    if rows.weights is not None and rows.survey.weight < rows.n:  # counts must mean rows
        rows = Rows(rows.X, rows.weights * (rows.n / rows.survey.weight))
    return rows


def automatic(
    data: Source, objective: Likelihood, n_components: int, random: np.random.RandomState
) -> Stats:
    """Statistics to start EM from, scaled to the weight of all the data."""
    if n_components == 1:
        return passes.overall(columns.without_gaps(data), objective.layout)
    rows = sample_for(data, n_components, objective.layout, random)
    search = Search(rows, objective, columns.describe(data))
    starts = [
        partition_stats(labelled, n_components, objective.layout)
        for labelled in partitions(rows, n_components, search.described, random)
    ]
    candidates = []
    for stats in starts:
        with suppress(IllDefinedError):
            candidates.append(search.run(stats, _TRIAL_STEPS))
    stats = starts[0]
    with suppress(IllDefinedError):  # then the first start goes on, and the fit says why it fails
        if candidates:
            stats = _best_of(search, candidates, random, data.size > 3 * rows.n)
    return stats.scaled(data.survey.weight / stats.counts.sum())


def _best_of(
    search: Search, candidates: list[Candidate], random: np.random.RandomState, is_sample: bool
) -> Stats:
    first = best = candidates[0] = search.settle(candidates[0])
    for challenger in candidates[1:]:
        if challenger.honest > best.honest and search.beats(new := search.settle(challenger), best):
            best = new
    best = search.repaired(best, random)
    if is_sample and not best.fit.converged:  # steps are cheaper here than on all the rows
        best = search.run(best, _FINISHING_STEPS)
    stats = best.fit.stats
    assert stats is not None
    return stats if best is first else _in_order_of(search.rows, stats, best, first)
