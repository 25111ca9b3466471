"""The automatic start: a few candidates, the best of them repaired, on a bounded sample.

Beside each heuristic stands the family of the quality benchmark that gets worse without it, with
its mean gap in nats to the best known fit.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import linear_sum_assignment

from .. import em, passes, predictions
from ..data import columns
from ..data.sources import Rows, Source
from ..pace import Accelerated, tolerance
from ..ranking import Ranking
from ..stats import Stats
from ..updates.likelihood import Likelihood
from . import kmeans, repair, views
from .subsample import ALL_ROWS_UP_TO, Sample, subsample

_TRIAL_STEPS = 6  # with 3, plateau doubles
SETTLING_STEPS = 20  # for a leader, before it is compared: without, units_tied goes from 2.5 to 6.3
_MOST_REPAIRS = 8  # with 1, grid goes from 0 to 3.4; with none, uneven goes from 0 to 221
_SAME = 0.9  # partitions that agree this well lead to one maximum, so one run serves
_CLOSE_NATS = 5.0  # on a sample. Without the play-off on all rows, plateau goes from 0 to 1.8
_MOST_REPAIRED_ELEMENTS = 1 << 22  # of all covariances: a repair holds a dozen copies


class Candidate(NamedTuple):
    start: Stats
    fit: em.Fit
    earned: float  # per row: see `ranking`


class Search:
    """Short maximum-likelihood runs on one sample.

    A numeric `reg_covar` serves here as a floor. Added, it would make each run's likelihood depend
    on how much of it the run had evaded.
    """

    def __init__(self, sample: Sample, ranking: Ranking) -> None:
        self.sample, self.rows, self.ranking = sample, sample.rows, ranking
        self.objective = Likelihood(ranking.model, ranking.regulariser, cold_steps=4)

    def tolerance(self, n_components: int) -> float:
        """Per row. It is never finer than the sample's noise on a model of ten parameters."""
        count = self.objective.covariance.n_parameters(n_components, self.rows.d)
        return max(tolerance(self.rows.size, count), 1e-4)

    def run(self, start: Stats | Candidate, steps: int, tol: float | None = None) -> Candidate:
        objective, rows, weight = self.objective, self.rows, self.rows.survey.weight
        mixture = objective.update(start) if isinstance(start, Stats) else start.fit.mixture
        pace = Accelerated(tol or self.tolerance(len(mixture.weights)))
        fit = em.run(rows, objective, mixture, pace, steps)
        assert fit.stats is not None
        evidence = self.sample.evidence(self.ranking, fit.mixture, fit.stats)
        earned = self.ranking.earned(fit.bound * weight, fit.mixture, fit.stats, evidence)
        return Candidate(start if isinstance(start, Stats) else start.start, fit, earned / weight)

    def trials(self, starts: Iterable[Stats]) -> list[Candidate]:
        return [self.run(stats.narrowed(self.objective.layout), _TRIAL_STEPS) for stats in starts]

    def settle(self, candidate: Candidate) -> Candidate:
        return candidate if candidate.fit.converged else self.run(candidate, SETTLING_STEPS, 1e-3)

    def beats(self, challenger: Candidate, holder: Candidate) -> bool:
        """By more than the runs can tell."""
        margin = 2 * self.tolerance(len(holder.fit.mixture.weights))
        return challenger.earned > holder.earned + margin

    def best_of(self, candidates: list[Candidate]) -> Candidate:
        """The first, unless another beats it. Leaders are settled, in the list too."""
        best = candidates[0] = self.settle(candidates[0])
        for i, challenger in enumerate(candidates):
            if challenger.earned > best.earned:
                candidates[i] = self.settle(challenger)
                best = candidates[i] if self.beats(candidates[i], best) else best
        return best

    def repaired(self, best: Candidate, random: np.random.RandomState) -> Candidate:
        n_components, d = best.fit.mixture.means.shape
        if n_components * d * (d if best.fit.mixture.is_square else 1) > _MOST_REPAIRED_ELEMENTS:
            return best
        for _ in range(min(_MOST_REPAIRS, n_components // 2)):
            stats = repair.regrouped(self.sample, self.ranking, best.fit, random)
            if stats is None or not self.beats(new := self.run(stats, _TRIAL_STEPS), best):
                break
            best = new
        return best

    def best_from(self, starts: Iterable[Stats], random: np.random.RandomState) -> Candidate:
        return self.settle(self.repaired(self.best_of(self.trials(starts)), random))

    def shared_rows(self, a: Candidate, b: Candidate) -> np.ndarray:
        first, second = (
            predictions.per_row(self.rows, predictions.Question(candidate.fit.mixture, "labels"))
            for candidate in (a, b)
        )
        return _table(first, second, self.rows.weights, len(a.start.counts))

    def decided_on(self, data: Source, best: Candidate, others: list[Candidate]) -> Candidate:
        """All the rows choose between different maxima that the sample cannot tell apart."""
        finalists = [best]
        for other in others:
            is_close = (best.earned - other.earned) * self.rows.survey.weight < _CLOSE_NATS
            if is_close and all(_agreement(self.shared_rows(other, f)) < _SAME for f in finalists):
                finalists.append(other)
        if len(finalists) == 1:
            return best
        whole, tol = Search(Sample(cast(Rows, data), None), self.ranking), _CLOSE_NATS / 10 / data.size
        return max((whole.run(f, SETTLING_STEPS, tol) for f in finalists), key=lambda f: f.earned)


def _table(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None, size: int) -> np.ndarray:
    return np.bincount(a * size + b, weights, size * size).reshape(size, size)


def _agreement(shared: np.ndarray) -> float:
    """The least share of any cluster that it has in common with one of the other partition."""
    table = shared + 1e-300
    return min((table.max(axis) / table.sum(axis)).min() for axis in (0, 1))


def partitions(
    rows: Rows, n_components: int, layout: str, described: columns.Columns,
    random: np.random.RandomState,
) -> Iterator[Stats]:  # fmt: skip
    """Of k-means in each view. The first is scikit-learn's, seed for seed."""
    X = np.where(np.isnan(rows.X), described.middles, rows.X) if rows.survey.has_gaps else rows.X
    if "views" not in rows.memo:
        rows.memo["views"] = views.of(Rows(X, rows.weights), described)
    seen: list[np.ndarray] = []
    # Among many components, the repair finds a small one at the edge sooner than a view does.
    for view in rows.memo["views"][: None if n_components <= 4 else -1]:
        exact = not seen and rows.size <= ALL_ROWS_UP_TO
        centres = kmeans.kmeans(view, n_components, random, *((300, 1e-4) if exact else (10, 1e-3)))
        labels = kmeans.assign(passes.nearest(centres), view.X)[0]
        if all(_agreement(_table(labels, old, rows.weights, n_components)) < _SAME for old in seen):
            members = np.zeros(n_components, int)
            members[labels] = np.arange(rows.n)
            yield passes.label_stats(Rows(X, rows.weights, labels), X[members], layout)
        seen.append(labels)


def sample_for(
    data: Source, n_components: int, layout: str, random: np.random.RandomState
) -> Sample:
    """The rows to search on. It draws from `random` only when they are a sample.

    With 100 rows for each component, and not 300, grid goes from 0 to 6.9.
    """
    seed = int(random.randint(2**31 - 1)) if data.size > ALL_ROWS_UP_TO else 0
    per_component = max(300, max(30, data.d // 2) * data.d if layout in ("full", "tied") else 0)
    return subsample(data, n_components, per_component, seed)


def automatic(
    data: Source, objective: Likelihood, n_components: int, random: np.random.RandomState,
    stops_early: bool = False,
) -> Stats:  # fmt: skip
    """Statistics to start EM from, scaled to the weight of all the data.

    If the fit `stops_early`, the search only chooses the start: its own steps are left out.
    """
    layout = objective.layout
    if n_components == 1:
        return passes.overall(columns.without_gaps(data), layout)
    sample = sample_for(data, n_components, layout, random)
    search = Search(sample, Ranking(data, objective))
    candidates = search.trials(
        partitions(sample.rows, n_components, layout, columns.describe(data), random)
    )
    best = search.repaired(search.best_of(candidates), random)
    if sample.draws and not stops_early:
        best = search.decided_on(data, best, candidates)
    stats, first = best.start if stops_early else best.fit.stats, candidates[0]
    assert stats is not None
    if best.start is not first.start:  # number the components as the first candidate does
        shared = search.shared_rows(first, best)
        stats = stats.take(linear_sum_assignment(shared, maximize=True)[1])
        if stops_early and _agreement(shared) > 0.75:  # no cluster is split or merged
            stats = first.start
    if sample.draws:  # scaled up, a component's few rows would pass for many
        stats = search.objective.completed(stats)
    return stats.scaled(data.survey.weight / stats.counts.sum())
