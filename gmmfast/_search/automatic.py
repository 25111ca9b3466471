"""The automatic start. `solver.search` finds it on a sample, and all the rows break a tie."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from .._data import INIT_LABELS, Block, Rows, Summary, sampling
from .._data.sources import Output, filled, with_extra
from .._em import (
    TYPES,
    CovarianceModel,
    EStep,
    Objective,
    Problem,
    Stopping,
    loop,
    passes,
    predictions,
)
from .._em.estep import Stages
from .._kernels import Sizes, new, size_class, threads
from .._kernels.solver.lloyd import n_uniforms
from .._kernels.solver.model import LayoutRecord
from .._kernels.solver.search import CLOSE_NATS, Search, search
from .._kernels.solver.ties import MOST_COPIES
from .._model import DIAG, Mixture, Stats
from . import clutter, projection, ranking
from .projection import Projection
from .subsample import subsample

PASSES = 150  # that a search takes, roughly
PLAY_OFF_STEPS = 20
_PLAY_OFF_NATS = CLOSE_NATS / 10  # its tolerance: well under the gap that it must judge
# Where two partitions agree less, a cluster of one is split or merged in the other.
_SAME_CLUSTERS = 0.75


@lru_cache(maxsize=256)
def search_sizes(
    model: CovarianceModel,
    kind: type[EStep],
    stages: Stages,
    shape: tuple[int, int, int],
    prunes: float,
) -> tuple[Sizes, int]:
    """Return the sizes for n rows, d columns and K components, and an iteration's multiply-adds."""
    n, d, size = shape
    programs = [
        kind.program(stages, each, each.by_column)[0] for each in (model.layout, model.layout.own)
    ]
    program, own = (each._replace(prunes=each.prunes * prunes) for each in programs)
    work = n * program.row_work(size, d) + model.work(size, d)
    return Sizes(d, size, 1, model, n, program, own), work


def _extra_copies(weights: np.ndarray | None) -> int:
    """Return the most rows that a search can add, since it spreads a heavy row as several."""
    if weights is None:
        return 0
    copies = weights * (1.001 * MOST_COPIES / weights.sum())  # with room for rounding
    return int(np.maximum(copies.astype(int) - 1, 0).sum())


def load(job: Search, objective: Objective, is_sample: bool) -> None:
    job.partitioner.is_whole = not is_sample
    for each in (job.ranking, repair.merger.ranking) if (repair := job.repair) else [job.ranking]:
        each.is_sample = is_sample
        objective.load(each.objective)


def searched(
    problem: Problem,
    sample: Summary,
    size: int,
    uniforms: np.ndarray,
    given: Sequence[Stats] = (),
    attempt: int = 0,
    **effort: int,
) -> Search:
    """Search a sample of a `ranking.searched` problem, and return the finished job.

    The first k-means takes the uniforms, as scikit-learn's would. Every other choice follows from
    the number of the `attempt` alone, so seeds agree wherever the search improves on that start.
    `given` are further starts, all full or all diagonal. `effort` can lower `n_views` or `n_moves`.
    """
    estep, objective, _ = problem
    rows = sampling.everything(sample.source)
    shape = size_class(rows.n + _extra_copies(rows.weights)), rows.d, size
    # The search's runs and those of its moves share the memory for pruning.
    sizes, work = search_sizes(objective.covariance, type(estep), estep.stages, shape, 1 / 2)
    job = new(Search, sizes._replace(workers=threads.workers_for(rows.n, 2 * work))).set(**effort)
    job.recorded.point_at(rows.X, rows.weights, rows.survey.weight).draws = sample.draws
    job.random.set(given=uniforms, n_given=len(uniforms), state=attempt)
    load(job, objective, sample.draws is not None)
    if given:
        layout = new(LayoutRecord, Sizes(rows.d, model=TYPES[given[0].layout.name]))
        job.set(given=list(given), n_given=len(given), given_layout=layout)
    threads.launch(search, PASSES * work + 100 * rows.d**3, job)
    if not job.best.adjusted > -math.inf:
        raise ValueError(passes.OVERFLOW)
    return job


def played_off(problem: Problem, finalists: list[Stats], stops_early: bool) -> Stats:
    """Let all the rows choose between starts, after a few steps from each."""
    if len(finalists) == 1:
        return finalists[0]
    problem = ranking.searched(problem)
    stopping = Stopping(_PLAY_OFF_NATS / problem.summary.observations, PLAY_OFF_STEPS)
    fits = [loop.run(problem, stats, stopping) for stats in finalists]
    best = np.argmax([ranking.adjusted_likelihood(problem, fit) for fit in fits])
    return finalists[best] if stops_early else fits[best].stats


def _among_clutter(problem: Problem, size: int, uniforms: np.ndarray) -> list[Stats]:
    """Return a start from each core of the densest rows, with the other rows as noise."""
    layout, starts = problem.objective.layout.by_column, []
    for core, rest in clutter.cores(problem.summary, size):
        sample = problem.summary.part(core)
        plain = ranking.searched(Problem.default(sample, TYPES[layout.name]))
        found = searched(plain, sample, size, uniforms, n_moves=0).best.start
        starts.append(Stats.of(found, layout)._replace(noise=rest))
    return starts


def _on_all_columns(
    problem: Problem,
    size: int,
    random: np.random.RandomState,
    stops_early: bool,
    given: Sequence[Stats],
    attempt: int,
) -> list[Stats]:
    """Return the best start, and any that a sample cannot tell from it."""
    layout = problem.objective.layout
    sample = subsample(problem.summary, size, layout, attempt)
    uniforms = random.random_sample(n_uniforms(size))
    if problem.objective.has_noise:
        starts = _among_clutter(problem, size, uniforms)
        job = searched(problem, sample, size, uniforms, starts, attempt, n_views=0)
    else:
        starts = list(given) if sample.draws is None else []
        job = searched(problem, sample, size, uniforms, starts, attempt)
    best, rival = job.best, job.rival
    chosen = [best.stats]
    if stops_early:
        is_first = best.is_first or best.agreement > _SAME_CLUSTERS
        chosen = [job.first_start if is_first and job.n_views else best.start]
    if sample.draws is None:
        return [Stats.of(chosen[0], layout)]
    if (best.adjusted - rival.adjusted) * sample.observations < CLOSE_NATS and not stops_early:
        chosen.append(rival.stats)
    # The statistics are regularised first. Once scaled up, a few rows would pass for many.
    mixtures = [problem.objective.update(Stats.of(stats, layout)) for stats in chosen]
    finalists = [Stats.implied_by(each, problem.source.survey.weight) for each in mixtures]
    return finalists + [stats.narrowed(layout) for stats in given]


def _labels(projection: Projection, mixture: Mixture, block: Block, out: np.ndarray) -> None:
    out[:] = predictions.of_rows(projection(block.X), mixture, predictions.LABELS)


def _on_principal_axes(
    problem: Problem, size: int, random: np.random.RandomState, attempt: int
) -> Stats:
    """Return the statistics of the partition that a search along a few axes finds."""
    data, middles = problem.summary.complete, problem.summary.columns.middles
    count, covariance = projection.axes_and_model(problem, size)
    sample = subsample(problem.summary, size, DIAG, attempt)
    rows = sampling.everything(sample.source)
    if rows.survey.has_gaps:
        rows = sampling.everything(filled(rows, middles))
    uniforms = random.random_sample(n_uniforms(size))
    onto, scores = projection.principal_axes(rows, count, attempt)
    reduced = Summary(Rows(scores, rows.weights))
    reduced.draws = sample.draws
    # The other views would whiten the axes, which hides clusters. A second move gains no labels.
    along_axes = ranking.searched(Problem.default(reduced, covariance))
    job = searched(along_axes, reduced, size, uniforms, (), attempt, n_views=1, n_moves=1)
    mixture = Mixture.of(job.best.mixture, covariance.layout, None)
    if sample.draws is None or sample is problem.summary:
        labels = predictions.of_rows(scores, mixture, predictions.LABELS)
        data = Rows(rows.X, rows.weights, {INIT_LABELS: labels})
    else:
        data = with_extra(data, INIT_LABELS, partial(_labels, onto, mixture), Output((), "int64"))
    return passes.label_stats(data, INIT_LABELS, size, problem.objective.layout, middles)


def start(
    problem: Problem,
    size: int,
    random: np.random.RandomState,
    stops_early: bool = False,
    given: Sequence[Stats] = (),
    attempt: int = 0,
) -> Stats:
    """Return statistics to start EM from, of the weight of all the rows.

    If the fit `stops_early`, the search only chooses the start, and its own steps are left out.
    `given` are further starts, all full or all diagonal.
    """
    objective = problem.objective
    if size == 1 and not objective.has_noise:
        return passes.overall(problem.summary.complete, objective.layout)
    problem = ranking.searched(problem)
    count = objective.n_parameters(size, problem.source.d)
    if projection.crowding(problem, count) and not objective.has_noise:
        return _on_principal_axes(problem, size, random, attempt)
    finalists = _on_all_columns(problem, size, random, stops_early, given, attempt)
    return played_off(problem, finalists, stops_early)
