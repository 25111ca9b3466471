"""Moves for a fit that has come to rest: the search's own, and merges for the Bayesian class."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from .._data import Rows, sampling
from .._em import EStep, Fit, Problem
from .._em.estep import PLAIN
from .._kernels import Sizes, new, size_class, threads
from .._kernels.solver import merges
from .._model import Mixture, Stats
from . import automatic, ranking
from .subsample import subsample

_COINCIDENT = 0.2  # sd, within which two components' means and spreads agree in every column
_MERGES = 3  # that the Bayesian class tries before it rests
# The entropy between two components, for each row of the lesser, under which they are two
# groups. The default prior can prefer one broad component even to groups that lie 4 sd apart.
_LEAST_SHARED = 0.4
_SAMPLE_ROWS = 4096


def cheapest_merges(problem: Problem, rows: Rows, stats: Stats) -> list[tuple[int, int, float]]:
    """Pairs, with the entropy between them on rows that stand for the statistics' own. The problem
    is `searched` and unconstrained."""
    objective, layout = problem.objective, stats.layout
    size, d = stats.means.shape
    program = EStep.on(rows).program(PLAIN, layout, layout.by_column)[0]
    job = new(merges.Merger, Sizes(d, size, 1, objective.covariance, size_class(rows.n), program))
    job.top_two.sweep.rows.point_at(
        rows.X, rows.whole.counts() * (stats.weight / rows.survey.weight)
    )
    objective.load(job.ranking.objective)
    records = objective.update(stats), stats
    threads.launch(merges.price_pairs, objective.work(size, d), job, *records)
    order = np.argsort(-job.savings[: job.pairs.size], kind="stable")
    keys, entropies = job.pairs.keys[order].tolist(), job.pairs.values[order].tolist()
    return [(*divmod(key, size), entropy) for key, entropy in zip(keys, entropies, strict=True)]


def unconstrained(problem: Problem) -> Problem:
    """That moves are made in."""
    return problem._replace(objective=ranking.searched(problem).objective.unconstrained)


def _is_at_saddle(mixture: Mixture) -> bool:
    """Return whether two components coincide. EM parts them slowly, or never."""
    deviations = mixture.deviations()
    points = np.hstack([mixture.means, deviations]) / np.tile(np.median(deviations, 0), 2)
    return bool(KDTree(points).query(points, [2], p=np.inf)[0].min() < _COINCIDENT)


def _split_and_merged(problem: Problem, stats: Stats) -> Stats:
    problem, layout = ranking.searched(problem.plain()), stats.layout
    sample = subsample(problem.summary, stats.size, layout)
    start = stats.widened(layout.by_column).scaled(sample.source.survey.weight / stats.weight)
    job = automatic.searched(problem, sample, stats.size, np.empty(0), [start], n_views=0)
    return Stats.implied_by(
        Mixture.of(job.best.mixture, layout, problem.objective.box), stats.weight
    )


def proposals(problem: Problem, fit: Fit, was_searched: bool) -> Iterator[Stats]:
    """Yield statistics to try once EM has come to rest."""
    if problem.objective.empties_components:
        sample, counts = sampling.draw(problem.source, _SAMPLE_ROWS, 0), fit.stats.counts
        pairs = [
            (a, b)
            for a, b, entropy in cheapest_merges(
                unconstrained(problem), sample, fit.stats.shared_out()
            )
            if 0.5 < min(counts[a], counts[b]) < entropy / _LEAST_SHARED
        ]
        yield from (fit.stats.emptied(*pair) for pair in pairs[:_MERGES])
    may_move = not (was_searched or problem.is_anchored or problem.objective.has_noise)
    if may_move and _is_at_saddle(fit.mixture):
        yield _split_and_merged(problem, fit.stats)
