"""The automatic start. `solver.race` runs it on a sample; all the rows decide any close finish."""

import ctypes
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._data.columns import Summary
from .._em import loop, passes, regulariser
from .._em.covariance import TYPES, CovarianceModel
from .._em.estep import EStep, RowWise, Stages
from .._em.exchange import Builder, Solver, stats_record
from .._em.loop import Fit, Stopping
from .._em.objective import Objective
from .._em.problem import Problem
from .._kernels import threads
from .._kernels.compiler.records import Address
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.passes import responsibilities
from .._kernels.passes.plan import Program, Shape, size_class
from .._kernels.solver import accumulation as estep
from .._kernels.solver import candidates as race
from .._kernels.solver import model, partitions, repair, views
from .._kernels.solver import optimism as earned
from .._kernels.solver import scales as columns
from .._kernels.solver.lloyd import Random, n_uniforms
from .._kernels.vectors import lay_out_table
from .._model.layout import DIAG, FULL, Layout
from .._model.stats import Stats
from . import clutter, kmeans, ranking
from .subsample import ALL_ROWS_UP_TO, Sample, subsample

_MOST_REPAIRED_ELEMENTS = 1 << 22  # of all covariances: a repair holds twenty copies
PASSES = 150  # that a race takes, roughly


class Course(NamedTuple):
    """All that decides how a race's workspace is laid out."""

    covariance: CovarianceModel
    shape: Shape  # the most rows and components
    kind: type[EStep]
    stages: Stages
    prunes: bool = True  # a workspace that serves several sets of rows cannot

    @property
    def can_repair(self) -> bool:
        elements = math.prod(self.covariance.layout.shape(self.shape.n_components, self.shape.d))
        return elements <= _MOST_REPAIRED_ELEMENTS

    def program(self, covariance: CovarianceModel) -> Program:
        """The race's runs and the repair's share the memory for pruning."""
        program = self.kind.program(self.stages, covariance.layout, covariance.layout.by_column)[0]
        return program._replace(prunes=program.prunes * self.prunes / 2)

    def work(self, objective: Objective) -> int:
        """Rough multiply-adds of an iteration."""
        n, d, size, _ = self.shape
        return n * self.program(self.covariance).row_work(size, d) + objective.work(size, d)


class Effort(NamedTuple):
    n_views: int = partitions.N_VIEWS
    trial_steps: int = race.TRIAL_STEPS
    settling_steps: int = race.SETTLING_STEPS
    repairs: int = race.MOST_REPAIRS
    final_steps: int = 0
    final_tol: float = 1e-3


class Candidate(NamedTuple):
    fit: Fit  # with its last bound only
    earned: float  # per row


def _lay_out_partitioner(build: Builder, course: Course, scratch: Place, **values: Place) -> Place:
    n, d, size, _ = course.shape
    layout = course.covariance.layout
    has_gaps = course.kind is RowWise
    whitened = d * d * (d <= views.MOST_WHITENED_COLUMNS)
    pitch = n + 8  # a power of two would map all columns to one cache set
    view = build.record(
        estep.Rows, X=build.array(d * pitch, is_zeroed=False), row_stride=1, column_stride=pitch
    )
    per_row = build.arrays(n, "shares", "squares", "products") | build.arrays(
        whitened, "moments", "axes"
    )
    spare = build.array(d * pitch * bool(whitened), is_zeroed=False)
    hard = Program(
        None, (responsibilities.read_labels, responsibilities.harden), layout.by_column.moments
    )
    filled = build.record(
        estep.Rows, X=build.array(n * d * has_gaps), row_stride=d, column_stride=1
    )
    return build.record(
        partitions.Partitioner,
        complete=filled if has_gaps else values["rows"],
        has_gaps=has_gaps,
        views=build.record(views.Views, d=d, view=view, spare=spare, scratch=scratch, **per_row),
        labelled=build.estep(course.shape, hard, layout),
        members=build.record(model.Mixture, weights=build.array(size), means=build.array(size * d)),
        seen=build.array(partitions.N_VIEWS * n),
        shared=lay_out_table(build.blueprint, min(n, size * size)),
        sums=build.array(4 * size),
        **values,
    )


def _lay_out_repair(build: Builder, course: Course, objective: Place, **values: Place) -> Place:
    (n, d, size, _), free = course.shape, course.covariance.freed()
    grown = course.shape._replace(n_components=(1 + course.can_repair) * size)
    room, program = 2 * size * course.can_repair, course.program(free)
    top_two = program._replace(
        stages=(*program.stages[:-1], *responsibilities.TOP_TWO), moments=None, prunes=0
    )
    pairs = min(n, room * room) + room
    passes = build.estep(grown, program, free.layout) if room else build.record(estep.EStep)
    return build.record(
        repair.Repair,
        run=build.run(free, room, False, objective=objective, estep=passes),
        nothing=build.record(model.Mixture),
        top_two=build.sweep(grown, top_two, normalised=1, **build.arrays(n, "labels", "out")),
        halves=build.stats(free.layout, room),
        pair=build.stats(free.layout, 1),
        axis=build.array(2 * d),
        by_rows=lay_out_table(build.blueprint, pairs),
        pairs=lay_out_table(build.blueprint, pairs),
        meetings=build.array(room * repair.NEIGHBOURS),
        **build.arrays(build.cell(free.layout), "typical", "factor"),
        **build.arrays(room, "parents", "homes", "is_busy", "worths"),
        **build.arrays(pairs, "savings", "merged_worths"),
        **values,
    )


def lay_out(build: Builder, course: Course, rows: Place, described: Place, scratch: Place) -> Place:
    """A `Race`. The scratch must be for twice the components, and have room for a decomposition."""
    covariance, (n, d, size, _), layout = course.covariance, course.shape, course.covariance.layout
    floor, random, counts = build.array(d), build.record(Random), build.array(2 * size)
    objectives = [
        build.objective(each, scratch, floor) for each in (covariance, covariance.freed())
    ]
    rankings = [
        build.record(earned.Ranking, objective=o, columns=described, rows=counts)
        for o in objectives
    ]
    passes = build.estep(course.shape, course.program(covariance), layout)

    def candidate() -> Place:
        start, stats = build.stats(layout, size), build.stats(layout, size)
        return build.record(
            race.Candidate, start=start, stats=stats, mixture=build.mixture(covariance, size)
        )

    clustering = kmeans.lay_out(build, n, size, random)
    return build.record(
        race.Race,
        size=size,
        given_form=build.form(DIAG),
        run=build.run(covariance, size, True, objective=objectives[0], estep=passes),
        ranking=rankings[0],
        partitioner=_lay_out_partitioner(
            build, course, scratch, rows=rows, columns=described, kmeans=clustering
        ),
        repair=_lay_out_repair(
            build, course, objectives[1], rows=rows, random=random, ranking=rankings[1]
        ),
        best=candidate(),
        trial=candidate(),
        rival=candidate(),
        first_start=build.stats(layout, size),
        labels=build.array(3 * n),
        places=build.array(2 * size),
        **Effort(repairs=race.MOST_REPAIRS * course.can_repair)._asdict(),
    )


def lay_out_scratch(build: Builder, course: Course) -> Place:
    decomposes = 1 < course.shape.d <= views.MOST_WHITENED_COLUMNS
    return build.scratch(course.covariance, 2 * course.shape.n_components, decomposes)


@lru_cache(maxsize=256)
def _blueprint(course: Course, workers: int) -> tuple[Blueprint, Place]:
    build = Builder(course.shape.d, workers)
    rows, described = build.record(estep.Rows), columns.lay_out_columns(build.blueprint, build.d)
    return build.blueprint, lay_out(build, course, rows, described, lay_out_scratch(build, course))


class Race:
    """Short runs of a `searched` problem on a sample, and the choice between them."""

    def __init__(self, problem: Problem, sample: Sample, size: int) -> None:
        objective, (rows, draws), self.sample = problem.objective, sample, sample
        shape = Shape(size_class(rows.n), rows.d, size, rows.dtype)
        self.course = Course(objective.covariance, shape, type(problem.estep), problem.estep.stages)
        work = self.course.work(objective)
        self.work = PASSES * work + 100 * rows.d**3
        plan = _blueprint(self.course, threads.workers_for(rows.n, 2 * work))
        self.solver = solver = Solver(*plan, objective.layout, rows.d)
        self.job = job = solver.record(race.Race, solver.root)
        self._repair = solver.record(repair.Repair, job.repair)
        partitioner = solver.record(partitions.Partitioner, job.partitioner)
        estep.set_rows(
            solver.record(estep.Rows, partitioner.rows), rows.X, rows.weights, rows.survey.weight
        )
        ranking.load_columns(solver, partitioner.columns, problem.summary.columns)
        partitioner.is_whole = draws is None and rows.size <= ALL_ROWS_UP_TO
        self._repair.set(draws=draws)
        for address in job.ranking, self._repair.ranking:
            record = solver.record(earned.Ranking, address)
            record.is_sample = draws is not None
            solver.load_objective(record.objective, objective.options)
        self.team = solver.team_of(record.objective)

    def _launch(self, task: int) -> None:
        threads.launch(self.team, self.work, race.search.address(), self.solver.root, task)

    def seed(self, uniforms: np.ndarray) -> None:
        """The first k-means takes these, and the rest of the race a generator that they seed."""
        self._random = self.solver.record(Random, self._repair.random)
        self._random.set(
            given=uniforms, n_given=len(uniforms), used=0, state=int(uniforms[0] * 2**53)
        )

    def partitions(self) -> list[Stats]:
        """Of k-means, in each view that gives a new one."""
        found, start = [], self.solver.record(race.Candidate, self.job.trial).start
        for view in range(partitions.N_VIEWS):
            self._launch(view)
            found += [self.solver.read_stats(start)] if self.job.is_new else []
        return found

    def run(self, effort: Effort, starts: Sequence[Stats] = ()) -> race.Candidate:
        """The winner among these starts, which are full or diagonal, and then the partitions."""
        job, records = self.job, [stats_record(stats) for stats in starts]
        job.n_views, job.trial_steps, job.settling_steps = effort[:3]
        job.final_steps, job.final_tol = effort.final_steps, effort.final_tol
        job.repairs, job.n_given = effort.repairs * self.course.can_repair, len(starts)
        if starts:
            given = (ctypes.c_int64 * len(starts))(*map(ctypes.addressof, records))
            d = self.solver.d
            form, is_full = self.solver.record(model.Form, job.given_form), starts[0].layout is FULL
            job.given = ctypes.addressof(given)
            form.cell = d ** (1 + is_full)
            form.step = 1 + d * is_full
        self._launch(race.RACE)
        best = self.solver.record(race.Candidate, job.best)
        if not best.earned > -math.inf:
            raise ValueError(passes.OVERFLOW)
        return best

    def read(self, record: race.Candidate) -> Candidate:
        mixture, stats = self.solver.mixture(record.mixture), self.solver.read_stats(record.stats)
        return Candidate(Fit(mixture, stats, [record.bound], bool(record.converged)), record.earned)


def partitions_of(
    summary: Summary, layout: Layout, sample: Sample, size: int, uniforms: np.ndarray
) -> list[Stats]:
    """Of k-means on a sample, in each view that gives a new one. The layout is full or diagonal."""
    objective = Objective(TYPES[layout.name], regulariser.automatic(summary, layout))
    runs = Race(Problem(EStep.on(sample.rows), objective, summary), sample, size)
    runs.seed(uniforms)
    return runs.partitions()


def played_off(problem: Problem, finalists: list[Stats], stops_early: bool) -> Stats:
    """All the rows choose between starts, in a `searched` problem, after a few steps from each."""
    if len(finalists) == 1:
        return finalists[0]
    source = problem.source
    stopping = Stopping(race.CLOSE_NATS / 10 / source.size, race.SETTLING_STEPS)
    fits = [loop.run(problem, stats, stopping) for stats in finalists]
    best = np.argmax([ranking.earned_by(problem, fit) for fit in fits])
    return finalists[best] if stops_early else fits[best].stats


def _finalists(
    problem: Problem, size: int, random: np.random.RandomState, stops_early: bool
) -> list[Stats]:
    sample = subsample(problem.summary, size, problem.objective.layout, random)
    runs, weight = Race(problem, sample, size), problem.source.survey.weight
    runs.seed(uniforms := random.random_sample(n_uniforms(size)))
    summary, layout = problem.summary, problem.objective.layout.by_column
    starts = [
        stats._replace(noise=rest)
        for core, rest in (clutter.cores(summary, size) if problem.objective.has_noise else ())
        for stats in partitions_of(summary, layout, Sample(core), size, uniforms)
    ]
    best, solver = runs.run(Effort(n_views=0) if starts else Effort(), starts), runs.solver
    chosen = best.stats
    if stops_early:  # the first partition serves unless a cluster of it is split or merged
        chosen = runs.job.first_start if best.is_first or best.agreement > 0.75 else best.start
    if sample.draws is None:
        return [solver.read_stats(chosen)]

    def scaled(address: Address) -> Stats:
        """Unless they borrow first, a component's few rows would pass for many."""
        stats = problem.objective.completed(solver.stats(address))
        return stats.scaled(weight / stats.weight)

    rival = solver.record(race.Candidate, runs.job.rival)
    if stops_early or (best.earned - rival.earned) * sample.rows.survey.weight >= race.CLOSE_NATS:
        return [scaled(chosen)]
    return [scaled(chosen), scaled(rival.stats)]


def automatic(
    problem: Problem, size: int, random: np.random.RandomState, stops_early: bool
) -> Stats:
    """Statistics to start EM from, scaled to the weight of all the data.

    If the fit `stops_early`, the search only chooses the start: its own steps are left out.
    """
    if size == 1 and not problem.objective.has_noise:
        return passes.overall(problem.summary.complete, problem.objective.layout)
    problem = ranking.searched(problem)
    return played_off(problem, _finalists(problem, size, random, stops_early), stops_early)
