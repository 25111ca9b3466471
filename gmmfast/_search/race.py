"""The automatic start. `solver.candidates` runs it on a sample, and all the rows break a tie."""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from .._data import INIT_LABELS, Block, Rows, Summary, sampling
from .._data.sources import Output, filled, with_extra
from .._em import (
    TYPES,
    CovarianceModel,
    EStep,
    Fit,
    Objective,
    Problem,
    Stopping,
    loop,
    passes,
    predictions,
    regulariser,
)
from .._em.estep import Stages
from .._kernels import Sizes, StatsRecord, new, size_class, threads
from .._kernels.solver import candidates
from .._kernels.solver.candidates import CLOSE_NATS, SETTLING_STEPS, CandidateRecord, RaceRecord
from .._kernels.solver.lloyd import n_uniforms, seed_of
from .._kernels.solver.model import LayoutRecord
from .._kernels.solver.partitions import N_VIEWS
from .._model import DIAG, Layout, Mixture, Stats
from . import clutter, projection, ranking
from .projection import Projection
from .subsample import ALL_ROWS_UP_TO, Sample, subsample

PASSES = 150  # that a race takes, roughly
# Where two partitions agree less, a cluster of one is split or merged in the other.
_SAME_CLUSTERS = 0.75
_PLAY_OFF_NATS = CLOSE_NATS / 10  # its tolerance: well under the gap that it must judge


class Schedule(NamedTuple):
    """See `RaceRecord`."""

    n_views: int = N_VIEWS
    trial_steps: int = candidates.TRIAL_STEPS
    settling_steps: int = SETTLING_STEPS
    repairs: int = candidates.MOST_REPAIRS
    final_steps: int = 0
    final_tol: float = candidates.SETTLING_TOLERANCE


# The other views would whiten the axes, which hides clusters. On images and embeddings, a second
# repair takes a tenth more time for the same labels; with none, digits' Rand index loses 0.06.
_PROJECTED = Schedule(n_views=1, repairs=1)


class Candidate(NamedTuple):
    fit: Fit  # with its last bound only
    adjusted: float  # per row


@lru_cache(maxsize=256)
def race_sizes(
    model: CovarianceModel,
    kind: type[EStep],
    stages: Stages,
    shape: tuple[int, int, int],
    prunes: float,
) -> tuple[Sizes, int]:
    """For n rows, d columns and K components; and the rough multiply-adds of an iteration."""
    n, d, size = shape
    programs = [
        kind.program(stages, each, each.by_column)[0] for each in (model.layout, model.layout.own)
    ]
    program, own = (each._replace(prunes=each.prunes * prunes) for each in programs)
    work = n * program.row_work(size, d) + model.work(size, d)
    return Sizes(d, size, 1, model, n, program, own), work


def load(job: RaceRecord, objective: Objective, draws: np.ndarray | None, is_whole: bool) -> None:
    job.partitioner.is_whole = is_whole
    for each in (job.ranking, repair.merger.ranking) if (repair := job.repair) else [job.ranking]:
        if draws is not None:
            each.set(is_sample=True, draws=draws)
        objective.load(each.objective)


class Race:
    """Short runs of a `searched` problem on a sample, and the choice between them."""

    def __init__(self, problem: Problem, sample: Sample, size: int, uniforms: np.ndarray) -> None:
        """The first k-means takes the uniforms, and the rest a generator that they seed."""
        estep, self.objective, summary = problem
        rows, draws = sample
        shape = size_class(rows.n), rows.d, size
        # The race's runs and the repair's share the memory for pruning.
        sizes, work = race_sizes(self.objective.covariance, type(estep), estep.stages, shape, 1 / 2)
        self.work = PASSES * work + 100 * rows.d**3
        self.job = job = new(
            RaceRecord, sizes._replace(workers=threads.workers_for(rows.n, 2 * work))
        )
        job.rows.point_at(rows.X, rows.weights, rows.survey.weight)
        job.random.set(given=uniforms, n_given=len(uniforms), state=seed_of(uniforms[0]))
        summary.columns.load(job.columns)
        load(job, self.objective, draws, draws is None and rows.size <= ALL_ROWS_UP_TO)

    def stats(self, record: StatsRecord) -> Stats:
        stats = Stats.of(record, self.objective.layout)
        return stats._replace(scatters=stats.scatters.copy())  # the race may run again

    def partitions(self) -> list[Stats]:
        """Of k-means, in each view that gives a new one."""
        found = []
        for view in range(N_VIEWS):
            threads.launch(candidates.search, self.work, self.job, view)
            if self.job.is_new:
                found.append(self.stats(self.job.trial.start))
        return found

    def run(self, schedule: Schedule, starts: Sequence[Stats] = ()) -> CandidateRecord:
        """The winner among these starts, which are full or diagonal, and then the partitions."""
        job = self.job.set(n_given=len(starts), **schedule._asdict())
        if starts:
            sizes = Sizes(starts[0].means.shape[1], model=TYPES[starts[0].layout.name])
            job.set(given=list(starts), given_layout=new(LayoutRecord, sizes))
        threads.launch(candidates.search, self.work, job, candidates.RACE)
        if not (best := job.best).adjusted > -math.inf:
            raise ValueError(passes.OVERFLOW)
        return best

    def read(self, record: CandidateRecord) -> Candidate:
        mixture = copy.deepcopy(
            Mixture.of(record.mixture, self.objective.layout, self.objective.box)
        )
        fit = Fit(mixture, self.stats(record.stats), [record.bound], bool(record.converged))
        return Candidate(fit, record.adjusted)


def partitions_of(
    summary: Summary, layout: Layout, sample: Sample, size: int, uniforms: np.ndarray
) -> list[Stats]:
    """Of k-means on a sample, in each view that gives a new one. The layout is full or diagonal."""
    objective = Objective(TYPES[layout.name], regulariser.automatic(summary, layout))
    problem = Problem(EStep.on(sample.rows), objective, summary)
    return Race(problem, sample, size, uniforms).partitions()


def played_off(problem: Problem, finalists: list[Stats], stops_early: bool) -> Stats:
    """All the rows choose between starts, in a `searched` problem, after a few steps from each."""
    if len(finalists) == 1:
        return finalists[0]
    source = problem.source
    stopping = Stopping(_PLAY_OFF_NATS / source.size, SETTLING_STEPS)
    fits = [loop.run(problem, stats, stopping) for stats in finalists]
    best = np.argmax([ranking.adjusted_likelihood(problem, fit) for fit in fits])
    return finalists[best] if stops_early else fits[best].stats


def _finalists(
    problem: Problem, size: int, random: np.random.RandomState, stops_early: bool
) -> list[Stats]:
    sample = subsample(problem.summary, size, problem.objective.layout, random)
    uniforms = random.random_sample(n_uniforms(size))
    runs = Race(problem, sample, size, uniforms)
    summary, layout = problem.summary, problem.objective.layout.by_column
    starts = [
        stats._replace(noise=rest)
        for core, rest in (clutter.cores(summary, size) if problem.objective.has_noise else ())
        for stats in partitions_of(summary, layout, Sample(core), size, uniforms)
    ]
    best = runs.run(Schedule(n_views=0) if starts else Schedule(), starts)
    chosen = [best.stats]
    if stops_early:
        is_first = best.is_first or best.agreement > _SAME_CLUSTERS
        chosen = [runs.job.first_start if is_first else best.start]
    if sample.draws is None:
        return [runs.stats(chosen[0])]
    lead = (best.adjusted - runs.job.rival.adjusted) * sample.rows.survey.weight
    if lead < CLOSE_NATS and not stops_early:
        chosen.append(runs.job.rival.stats)
    # Unless they borrow first, a component's few rows would pass for many.
    finalists = [problem.objective.completed(runs.stats(record)) for record in chosen]
    return [stats.scaled(problem.source.survey.weight / stats.weight) for stats in finalists]


def _labels(projection: Projection, mixture: Mixture, block: Block, out: np.ndarray) -> None:
    out[:] = predictions.of_rows(projection(block.X), mixture, predictions.LABELS)


def _projected(problem: Problem, size: int, random: np.random.RandomState) -> Stats:
    """Of the partition that a search along a few axes finds."""
    data, middles = problem.summary.complete, problem.summary.columns.middles
    count, covariance = projection.axes_and_model(problem, size)
    rows, draws = subsample(problem.summary, size, DIAG, random)
    if rows.survey.has_gaps:
        rows = sampling.everything(filled(rows, middles))
    uniforms = random.random_sample(n_uniforms(size))
    onto, scores = projection.principal_axes(rows, count, seed_of(uniforms[0]))
    summary = Summary(reduced := Rows(scores, rows.weights))
    objective = Objective(covariance, regulariser.automatic(summary, covariance.layout))
    runs = Race(
        Problem.of(summary, objective.searched(objective.regulariser)),
        Sample(reduced, draws),
        size,
        uniforms,
    )
    runs.job.partitioner.is_whole = False  # along the axes, k-means is not scikit-learn's anyway
    mixture = runs.read(runs.run(_PROJECTED)).fit.mixture
    if draws is None:
        labels = predictions.of_rows(scores, mixture, predictions.LABELS)
        data = Rows(rows.X, rows.weights, {INIT_LABELS: labels})
    else:
        data = with_extra(data, INIT_LABELS, partial(_labels, onto, mixture), Output((), "int64"))
    return passes.label_stats(data, INIT_LABELS, size, problem.objective.layout, middles)


def automatic(
    problem: Problem, size: int, random: np.random.RandomState, stops_early: bool
) -> Stats:
    """Statistics to start EM from, scaled to the weight of all the data.

    If the fit `stops_early`, the search only chooses the start: its own steps are left out.
    """
    if size == 1 and not problem.objective.has_noise:
        return passes.overall(problem.summary.complete, problem.objective.layout)
    problem = ranking.searched(problem)
    if (
        projection.crowding(problem, problem.objective.n_parameters(size, problem.source.d))
        and not problem.objective.has_noise
    ):
        return _projected(problem, size, random)
    return played_off(problem, _finalists(problem, size, random, stops_early), stops_early)
