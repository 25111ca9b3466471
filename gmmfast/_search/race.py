"""The automatic start: a few candidates, the best of them repaired, on a bounded sample.

Beside each heuristic stands the family of the quality benchmark that gets worse without it, with
its mean gap in nats to the best known fit.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._data import sampling
from .._data.sources import Rows
from .._em import loop, passes, predictions
from .._em.loop import Fit
from .._em.problem import Problem
from .._em.stopping import Accelerated, tolerance
from .._model.layout import Layout
from .._model.mixture import Mixture
from .._model.stats import Stats
from . import kmeans, moves, ranking
from .subsample import ALL_ROWS_UP_TO, Sample, subsample

_TRIAL_STEPS = 6  # with 3, plateau doubles
SETTLING_STEPS = 20  # for a leader, before it is compared: without, units_tied goes from 2.5 to 6.3
_MOST_REPAIRS = 8  # with 1, grid goes from 0 to 3.4; with none, uneven goes from 0 to 221
_SAME = 0.9  # partitions that agree this well lead to one maximum, so one run serves
_CLOSE_NATS = 5.0  # on a sample. Without the play-off on all rows, plateau goes from 0 to 1.8
_MOST_REPAIRED_ELEMENTS = 1 << 22  # of all covariances: a repair holds a dozen copies


class Candidate(NamedTuple):
    start: Stats
    fit: Fit
    earned: float  # per row: see `ranking`


class Race:
    """Short runs of one problem on a sample, and the choice between them."""

    def __init__(self, problem: Problem, sample: Sample) -> None:
        self.whole, self.sample, self.rows = ranking.searched(problem), sample, sample.rows
        self.problem, self.objective = self.whole.on(sample.rows), self.whole.objective

    def tolerance(self, n_components: int) -> float:
        """Per row. It is never finer than the sample's noise on a model of ten parameters."""
        count = self.objective.n_parameters(n_components, self.rows.d)
        return max(tolerance(self.rows.size, count), 1e-4)

    def run(self, start: Stats | Candidate, steps: int, tol: float | None = None) -> Candidate:
        mixture = self.objective.update(start) if isinstance(start, Stats) else start.fit.mixture
        rule, weight = (
            Accelerated(tol or self.tolerance(len(mixture.weights))),
            self.rows.survey.weight,
        )
        fit = loop.run(self.problem, mixture, rule, steps)
        evidence = self.sample.evidence(self.problem, fit.mixture, fit.stats)
        earned = fit.bound * weight - ranking.unearned_by(self.problem, fit, evidence)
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
        if (
            n_components * d * (d if best.fit.mixture.layout.is_square else 1)
            > _MOST_REPAIRED_ELEMENTS
        ):
            return best
        for _ in range(min(_MOST_REPAIRS, n_components // 2)):
            stats = moves.split_merge(self.problem, self.sample, best.fit, random)
            if stats is None or not self.beats(new := self.run(stats, _TRIAL_STEPS), best):
                break
            best = new
        return best

    def best_from(self, starts: Iterable[Stats], random: np.random.RandomState) -> Candidate:
        return self.settle(self.repaired(self.best_of(self.trials(starts)), random))

    def shared_rows(self, a: Candidate, b: Candidate) -> np.ndarray:
        first, second = (
            predictions.per_row(
                self.rows, predictions.Query(candidate.fit.mixture, predictions.LABELS)
            )
            for candidate in (a, b)
        )
        return _table(first, second, sampling.everything(self.rows).weights, len(a.start.counts))

    def played_off(self, best: Candidate, others: list[Candidate]) -> Candidate:
        """All the rows choose between different maxima that the sample cannot tell apart."""
        finalists = [best]
        for other in others:
            is_close = (best.earned - other.earned) * self.rows.survey.weight < _CLOSE_NATS
            if is_close and all(_agreement(self.shared_rows(other, f)) < _SAME for f in finalists):
                finalists.append(other)
        if len(finalists) == 1:
            return best
        data = self.whole.source
        whole, tol = (
            Race(self.whole, Sample(self.whole.summary, data)),
            _CLOSE_NATS / 10 / data.size,
        )
        return max((whole.run(f, SETTLING_STEPS, tol) for f in finalists), key=lambda f: f.earned)


def _table(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None, size: int) -> np.ndarray:
    return np.bincount(a * size + b, weights, size * size).reshape(size, size)


def _agreement(shared: np.ndarray) -> float:
    """The least share of any cluster that it has in common with one of the other partition."""
    table = shared + 1e-300
    return min((table.max(axis) / table.sum(axis)).min() for axis in (0, 1))


def partitions(
    sample: Sample, n_components: int, layout: Layout, random: np.random.RandomState
) -> Iterator[Stats]:
    """Of k-means in each view. The first is scikit-learn's, seed for seed."""
    rows, seen = sample.views[0], list[np.ndarray]()
    # Among many components, the repair finds a small one at the edge sooner than a view does.
    for view in sample.views[: None if n_components <= 4 else -1]:
        centres = kmeans.seeds(view, n_components, random)
        exact = not seen and rows.size <= ALL_ROWS_UP_TO
        centres = kmeans.lloyd(view, centres, *((300, 1e-4) if exact else (10, 1e-3)))
        labels = kmeans.assign(Mixture.around(centres), view.X)[0]
        if all(_agreement(_table(labels, old, rows.weights, n_components)) < _SAME for old in seen):
            members = np.zeros(n_components, int)
            members[labels] = np.arange(rows.n)
            labelled = Rows(rows.X, rows.weights, {passes.LABELS: labels})
            yield passes.label_stats(labelled, rows.X[members], layout)
        seen.append(labels)


def automatic(
    problem: Problem, n_components: int, random: np.random.RandomState, stops_early: bool
) -> Stats:
    """Statistics to start EM from, scaled to the weight of all the data.

    If the fit `stops_early`, the search only chooses the start: its own steps are left out.
    """
    layout = problem.objective.layout
    if n_components == 1:
        return passes.overall(problem.summary.complete, layout)
    sample = subsample(problem.summary, n_components, layout, random)
    race = Race(problem, sample)
    candidates = race.trials(partitions(sample, n_components, layout, random))
    best = race.repaired(race.best_of(candidates), random)
    if sample.draws and not stops_early:
        best = race.played_off(best, candidates)
    stats, first = best.start if stops_early else best.fit.stats, candidates[0]
    if best.start is not first.start:  # number the components as the first candidate does
        shared = race.shared_rows(first, best)
        stats = stats.take(linear_sum_assignment(shared, maximize=True)[1])
        if stops_early and _agreement(shared) > 0.75:  # no cluster is split or merged
            stats = first.start
    if sample.draws:  # scaled up, a component's few rows would pass for many
        stats = race.objective.completed(stats)
    return stats.scaled(problem.source.survey.weight / stats.counts.sum())
