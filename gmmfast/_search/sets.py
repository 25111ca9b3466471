"""A default fit for each of many data sets. `solver.many` makes them; this lays out the work."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._data.sources import row_weight
from .._em import regulariser
from .._em.covariance import CovarianceModel
from .._em.estep import PLAIN, RowWise, Tiled
from .._em.exchange import Builder, Options, Solver
from .._em.loop import Fit
from .._em.objective import Objective
from .._kernels import threads
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.passes import responsibilities
from .._kernels.passes.plan import Program, Shape, size_class
from .._kernels.solver import accumulation as estep
from .._kernels.solver import batches as many
from .._kernels.solver import candidates as compiled
from .._kernels.solver import iteration as loop
from .._kernels.solver import model, partitions, repair
from .._kernels.solver import optimism as earned
from .._kernels.solver import scales as columns
from .._kernels.solver.cholesky import Floor
from .._kernels.solver.lloyd import n_uniforms
from .._model.layout import Layout
from .._model.mixture import Mixture
from .._model.stats import Stats
from . import race
from .subsample import ALL_ROWS_UP_TO

_SORTED_ELEMENTS = 1 << 20  # that one launch takes: 8 MiB, and enough sets to keep cores level


class Sets(NamedTuple):
    """The rows of m sets, one set after another."""

    X: np.ndarray  # (N, d), float64 and contiguous
    weights: np.ndarray | None  # (N,)
    starts: np.ndarray  # (m + 1,)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(m,), of a value for each row."""
        sums, is_filled = np.zeros(len(self.starts) - 1), np.diff(self.starts) > 0
        sums[is_filled] = np.add.reduceat(values, self.starts[:-1][is_filled], dtype=float)
        return sums

    def has_gaps(self) -> np.ndarray:
        gaps = np.isnan(self.X)
        return self.sums(gaps.any(1)) > 0 if gaps.any() else np.zeros(len(self.starts) - 1, bool)

    def counted(self) -> "Sets":
        """Without rows of no weight or no values, and with weights that are numbers of rows."""
        X, weights, starts = self
        is_kept = ~np.isnan(X).all(1) if weights is None else ~np.isnan(X).all(1) & (weights > 0)
        if not is_kept.all():
            starts = np.append(0, np.cumsum(is_kept))[starts]
            X, weights = X[is_kept], None if weights is None else weights[is_kept]
        if weights is not None:
            kept, lengths = Sets(X, weights, starts), np.diff(starts)
            typical = kept.sums(weights / np.repeat(kept.sums(weights), lengths) * weights)
            weights = weights / np.repeat(list(map(row_weight, typical.tolist())), lengths)
        return Sets(X, weights, starts)


class Task(NamedTuple):
    covariance: CovarianceModel
    sizes: list[int]
    criterion: str
    reg_covar: float | None
    max_iter: int


class Fits:
    """Of m sets, with room for the largest size. An unused component has weight zero, and NaN."""

    def __init__(self, task: Task, m: int, d: int) -> None:
        self.task, self.layout, self.d, room = task, task.covariance.layout, d, task.sizes[-1]
        self.sizes, self.n_iter = np.zeros((2, m), np.int64)
        self.statuses, self.seen = np.full(m, many.EMPTY), np.zeros(m)
        self.weights, self.log_weights, self.counts = np.zeros((3, m, room))
        self.means, self.floors = np.full((m, room, d), np.nan), np.zeros((m, d))
        self.covariances, self.factors, self.scatters = np.full(
            (3, m, *self.layout.shape(room, d)), np.nan
        )
        self.log_likelihoods = np.full(m, np.nan)
        self.criteria = np.full((m, len(task.sizes)), np.nan)

    def stack(self, sets: Sets) -> many.Stack:
        mixtures = model.Mixture().set(
            weights=self.weights, log_weights=self.log_weights, means=self.means
        )
        mixtures.set(covariances=self.covariances, factors=self.factors)
        stats = model.Stats().set(counts=self.counts, scatters=self.scatters)
        stack = many.Stack(room=self.task.sizes[-1], weighted=sets.weights is not None)
        return stack.set(
            X=sets.X,
            weights=sets.weights,
            starts=sets.starts,
            sizes=self.sizes,
            mixtures=mixtures,
            stats=stats,
        )

    def floor(self, values: np.ndarray) -> Floor:
        is_automatic = self.task.reg_covar is None
        ridge = regulariser.ridge_for(self.d, False) * is_automatic
        return Floor(values[: self.layout.width(self.d)], ridge, is_automatic)

    def one(self, i: int) -> tuple[Fit, Objective]:
        """Of a set that was fitted. Its only bound is its mean log-likelihood."""
        used, layout = slice(self.sizes[i]), self.layout
        arrays = (
            a[i, used]
            for a in (self.weights, self.means, self.covariances, self.factors, self.log_weights)
        )
        weights, means, covariances, factors, logs = arrays
        total = float(self.log_likelihoods[i])
        stats = Stats(layout, self.counts[i, used], means, self.scatters[i, used], total)
        bounds = [total / float(self.seen[i])]
        fit = Fit(
            Mixture(layout, weights, means, covariances, factors, logs),
            stats,
            bounds,
            self.statuses[i] == 0,
        )
        return fit, Objective(self.task.covariance, self.floor(self.floors[i]))


@lru_cache(maxsize=64)
def _blueprint(course: race.Course, workers: int) -> tuple[Blueprint, Place]:
    (n, d, *_), fitters = course.shape, []
    build = Builder(d, workers, is_shared=False)
    for _ in range(workers):
        rows, described = build.record(estep.Rows), columns.lay_out_columns(build.blueprint, d)
        scratch = race.lay_out_scratch(build, course)
        measurement = columns.lay_out_measurement(build.blueprint, n, d, rows, described)
        runs = race.lay_out(build, course, rows, described, scratch)
        objective = build.objective(course.covariance, scratch)
        fitters.append(
            build.record(many.Fitter, measurement=measurement, race=runs, objective=objective)
        )
    return build.blueprint, build.record(
        many.Batch,
        team=build.team,
        pitch=n,
        fitters=build.blueprint.table(list(fitters)),
        measure=columns.measure.address(),
        search=compiled.search.address(),
        take_step=loop.take_step.address(),
        rank=earned.rank_once.address(),
    )


def _batches(sets: Sets) -> Iterator[tuple[int, bool, np.ndarray]]:
    """A size class, whether there are gaps, and sets of that kind. The kind alone decides the order
    of a set's sums, so no other set can change its answer."""
    lengths = np.diff(sets.starts)
    distinct, inverse = np.unique(lengths, return_inverse=True)
    kinds = 2 * np.array([size_class(n) for n in distinct.tolist()])[inverse] + sets.has_gaps()
    for kind in np.unique(kinds[lengths > 0]).tolist():
        members = np.flatnonzero(kinds == kind)
        most = _SORTED_ELEMENTS // (kind // 2 * sets.X.shape[1])
        for part in np.array_split(members, -(-len(members) // max(most, 4 * threads.available()))):
            yield kind // 2, bool(kind % 2), part


def _ordered(sets: Sets, members: np.ndarray, n: int) -> np.ndarray:
    """(sets, d, n): each column in order, and then NaN."""
    places = sets.starts[members, None] + np.arange(n)
    values = sets.X.take(places, 0, mode="clip")
    values[places >= sets.starts[members + 1, None]] = np.nan
    ordered = np.ascontiguousarray(values.swapaxes(1, 2))
    ordered.sort()
    return ordered


def fit(given: Sets, task: Task, random: np.random.RandomState) -> Fits:
    sets, d, room = given.counted(), given.X.shape[1], task.sizes[-1]
    fits = Fits(task, len(sets.starts) - 1, d)
    uniforms = random.random_sample(n_uniforms(room))
    fits.seen[:] = np.diff(sets.starts) if sets.weights is None else sets.sums(sets.weights)
    stack, final = fits.stack(sets), Objective(task.covariance, fits.floor(np.zeros(d)))
    searched = final.searched(Floor(final.regulariser.floor, regulariser.ridge_for(d, False), True))
    for n, has_gaps, members in _batches(sets):
        shape, kind = Shape(n, d, room, sets.X.dtype), RowWise if has_gaps else Tiled
        course = race.Course(task.covariance, shape, kind, PLAIN, prunes=False)
        work = len(members) * len(task.sizes) * race.PASSES * course.work(final)
        workers = threads.workers_for(len(members), work)
        solver = Solver(*_blueprint(course, workers), fits.layout, d)
        job = solver.record(many.Batch, solver.root)
        for address in solver.at(job.fitters, workers, dtype=np.int64).tolist():
            _prepare(
                solver, solver.record(many.Fitter, address), final.options, searched.options, n
            )
        job.set(stack=stack, sets=members, ordered=_ordered(sets, members, n), uniforms=uniforms)
        job.set(
            sizes=np.array(task.sizes),
            n_sizes=len(task.sizes),
            max_iter=min(task.max_iter, 1 << 62),
        )
        job.set(criterion=many.CRITERIA.index(task.criterion), reg_covar=task.reg_covar)
        job.set(statuses=fits.statuses, n_iter=fits.n_iter, log_likelihoods=fits.log_likelihoods)
        job.set(criteria=fits.criteria, floors=fits.floors)
        solver.share(many.fit_set, job.team, len(members), work)
    return fits


def _prepare(
    solver: Solver, fitter: many.Fitter, final: Options, searched: Options, n: int
) -> None:
    runs = solver.record(compiled.Race, fitter.race)
    solver.record(partitions.Partitioner, runs.partitioner).is_whole = n <= size_class(
        ALL_ROWS_UP_TO
    )
    solver.load_objective(fitter.objective, final)
    for address in runs.ranking, solver.record(repair.Repair, runs.repair).ranking:
        solver.load_objective(solver.record(earned.Ranking, address).objective, searched)


def _labelling(layout: Layout, shape: Shape, program: Program, workers: int) -> Solver:
    build = Builder(shape.d, workers, is_shared=False)
    sweeps = build.blueprint.table(
        [build.sweep(shape, program, normalised=1) for _ in range(workers)]
    )
    rows = build.blueprint.table([build.record(estep.Rows) for _ in range(workers)])
    place = build.record(
        many.Labelling, team=build.team, form=build.form(layout), sweeps=sweeps, rows=rows
    )
    return Solver(build.blueprint, place, layout, shape.d)


def labels(fits: Fits, sets: Sets) -> np.ndarray:
    """(N,): each row's likeliest component in its set's fit, or -1 if that has none."""
    found, has_gaps, stack = np.full(len(sets.X), -1), sets.has_gaps(), fits.stack(sets)
    shape = Shape(256, fits.d, fits.task.sizes[-1], sets.X.dtype)  # a pass takes any number of rows
    for density, is_of_kind in (
        (fits.layout.density, ~has_gaps),
        (fits.layout.row_wise[0], has_gaps),
    ):
        if len(members := np.flatnonzero(is_of_kind & (fits.sizes > 0))):
            program = Program(density, (responsibilities.classify, responsibilities.write_labels))
            work = len(sets.X) * program.row_work(shape.n_components, shape.d)
            solver = _labelling(
                fits.layout, shape, program, threads.workers_for(len(members), work)
            )
            job = solver.record(many.Labelling, solver.root).set(
                stack=stack, sets=members, labels=found
            )
            solver.share(many.label_set, job.team, len(members), work)
    return found
