"""The default fit of each of many data sets, at the size that suits each best."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data import Rows, Summary
from .._data.sources import row_weight
from .._em import CovarianceModel, Fit, Objective, Problem, Query, predictions, regulariser
from .._em.estep import PLAIN, RowWise, Tiled
from .._em.predictions import LABELS
from .._kernels import Floor, MixtureRecord, Program, Sizes, new, size_class, threads
from .._kernels.solver import batches
from .._kernels.solver.lloyd import n_uniforms
from .._kernels.solver.ties import MOST_COPIES
from .._model import Mixture, Stats
from . import automatic, choosing, fit, projection, ranking
from .subsample import ALL_ROWS_UP_TO

_SORTED_ELEMENTS = 1 << 20  # that one launch takes: 8 MiB, and enough sets to keep cores level
_THREADED_FROM = 20_000  # values in a set. With fewer, a fit alone is mostly Python
# The arrays of `Fits` that have an entry for each component, or for each covariance; and the rest.
_BY_COMPONENT = "weights", "log_weights", "means", "shrinkage", "collapsed"
_BY_COVARIANCE = "covariances", "factors"
_BY_SET = "sizes", "statuses", "n_iter", "log_likelihoods", "optimisms", "floors"


class Sets(NamedTuple):
    """The rows of m sets, one set after another."""

    X: np.ndarray  # (N, d), float64 and contiguous
    weights: np.ndarray | None  # (N,)
    starts: np.ndarray  # (m + 1,)

    def sums(self, values: np.ndarray, add: np.ufunc = np.add) -> np.ndarray:
        """Reduce values (N, ...) over each set's rows. An empty set gets zeros."""
        is_filled = np.diff(self.starts) > 0
        sums = np.zeros((len(is_filled), *values.shape[1:]))
        sums[is_filled] = add.reduceat(values, self.starts[:-1][is_filled], dtype=float)
        return sums

    def rows(self, i: int) -> Rows:
        own = slice(*self.starts[i : i + 2])
        return Rows(self.X[own], None if self.weights is None else self.weights[own])

    def has_gaps(self) -> np.ndarray:
        gaps = np.isnan(self.X)
        return self.sums(gaps.any(1)) > 0 if gaps.any() else np.zeros(len(self.starts) - 1, bool)

    def counted(self) -> "Sets":
        """Without rows of no weight or no values, and with weights that are numbers of rows."""
        X, weights, starts = self
        is_kept = ~np.isnan(X).all(1) if weights is None else ~np.isnan(X).all(1) & (weights > 0)
        if not is_kept.all():
            starts = np.append(0, np.cumsum(is_kept))[starts]
            X = X[is_kept]
            weights = None if weights is None else weights[is_kept]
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
    """Of m sets, with room for the task's largest size. An unused component has weight zero."""

    def __init__(self, task: Task, m: int, d: int) -> None:
        self.task = task
        self.layout = task.covariance.layout
        self.d = d
        room = task.sizes[-1]
        self.sizes, self.n_iter = np.zeros((2, m), np.int64)
        self.statuses = np.full(m, batches.EMPTY)
        self.seen, self.optimisms = np.zeros((2, m))
        self.weights, self.log_weights, self.shrinkage = np.zeros((3, m, room))
        self.collapsed = np.zeros((m, room), np.int64)
        self.means = np.full((m, room, d), np.nan)
        self.floors = np.zeros((m, d))
        # Zeros take no memory until a set has a fit.
        self.covariances, self.factors = np.zeros((2, m, *self.layout.shape(room, d)))
        self.log_likelihoods, self.labelled_likelihoods = np.full((2, m), np.nan)
        self.criteria = np.full((m, len(task.sizes)), np.nan)

    def stack(self, sets: Sets) -> batches.Stack:
        mixtures = MixtureRecord(
            weights=self.weights, log_weights=self.log_weights, means=self.means
        )
        mixtures.set(covariances=self.covariances, factors=self.factors, shrinkage=self.shrinkage)
        stack = batches.Stack(
            sizes=self.sizes, mixtures=mixtures, collapsed=self.collapsed, **sets._asdict()
        )
        return stack.set(room=self.task.sizes[-1], weighted=sets.weights is not None)

    def floor(self, values: np.ndarray) -> Floor:
        is_automatic = self.task.reg_covar is None
        ridge = regulariser.ridge_for(self.d, False) * is_automatic
        return Floor(values[: self.layout.width(self.d)], ridge, is_automatic)

    def put(self, i: int, found: Fit) -> None:
        """Store set i's fit, which has been reviewed and fills the room."""
        for name in *_BY_COMPONENT[:-1], *_BY_COVARIANCE:
            getattr(self, name)[i] = getattr(found.mixture, name)
        self.sizes[i] = found.mixture.size
        self.statuses[i] = batches.IS_CONVERGED if found.converged else batches.NOT_CONVERGED
        self.n_iter[i] = len(found.bounds)
        self.collapsed[i] = np.asarray(found.collapsed)

    def take(self, other: "Fits", which: np.ndarray) -> None:
        """Take some sets' fits from others, with the components in the order of their means."""
        order = np.argsort(other.means[which, :, 0], kind="stable")
        for name in _BY_SET:
            getattr(self, name)[which] = getattr(other, name)[which]
        for name in *_BY_COMPONENT, *_BY_COVARIANCE:
            is_shared = name in _BY_COVARIANCE and self.layout.is_shared
            values = getattr(other, name)[which[:, None], [0] if is_shared else order]
            getattr(self, name)[which, : values.shape[1]] = values

    def one(self, i: int) -> tuple[Fit, Objective]:
        """Of a set that was fitted. Its only bound is its mean log-likelihood."""
        used, layout = slice(self.sizes[i]), self.layout
        arrays = (
            a[i, used]
            for a in (self.weights, self.means, self.covariances, self.factors, self.log_weights)
        )
        weights, means, covariances, factors, logs = arrays
        total = float(self.log_likelihoods[i])
        mixture = Mixture(layout, weights, means, covariances, factors, logs)
        mixture = mixture._replace(shrinkage=self.shrinkage[i, used])
        stats = Stats(layout, weights * self.seen[i], means, np.empty(0), total)
        fit = Fit(mixture, stats, [total / float(self.seen[i])], self.statuses[i] == 0)
        fit = fit._replace(collapsed=self.collapsed[i, used] > 0, optimism=float(self.optimisms[i]))
        return fit, Objective(self.task.covariance, self.floor(self.floors[i]))


def _batches(sets: Sets, chosen: np.ndarray) -> Iterator[tuple[int, bool, np.ndarray]]:
    """Yield a size class, whether there are gaps, and chosen sets of that kind.

    The kind alone decides the order of a set's sums, so no other set can change its answer.
    """
    lengths = np.diff(sets.starts)
    distinct, inverse = np.unique(lengths, return_inverse=True)
    kinds = 2 * np.array([size_class(n) for n in distinct.tolist()])[inverse] + sets.has_gaps()
    for kind in np.unique(kinds[chosen]).tolist():
        members = np.flatnonzero(chosen & (kinds == kind))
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


def _fit_batched(
    sets: Sets, chosen: np.ndarray, fits: Fits, random: np.random.RandomState, least: float
) -> None:
    task, d = fits.task, fits.d
    uniforms = random.random_sample(n_uniforms(task.sizes[0]))
    final = Objective(task.covariance, fits.floor(np.zeros(d)))
    searched = final.searched(Floor(final.regulariser.floor, regulariser.ridge_for(d, False), True))
    for n, has_gaps, members in _batches(sets, chosen):
        estep, shape = (
            RowWise if has_gaps else Tiled,
            (size_class(n if sets.weights is None else n + MOST_COPIES), d, task.sizes[0]),
        )
        sizes, work = automatic.search_sizes(task.covariance, estep, PLAIN, shape, 0)
        work *= len(members) * automatic.PASSES
        job = new(batches.Batch, sizes._replace(workers=threads.workers_for(len(members), work)))
        for fitter in job.fitters:
            final.load(fitter.objective)
            automatic.load(fitter.search, searched, False)
        job.set(stack=fits.stack(sets), sets=members, ordered=_ordered(sets, members, n))
        job.set(
            pitch=n, uniforms=uniforms, crowded_below=least, max_iter=min(task.max_iter, 1 << 62)
        )
        job.set(labels_rows=task.criterion == "icl", reg_covar=task.reg_covar or 0.0)
        for name in *_BY_SET[1:], "labelled_likelihoods":
            setattr(job, name, getattr(fits, name))
        threads.run(batches.fit_set, job, len(members), work)


def _fit_alone(sets: Sets, fits: Fits, random: np.random.RandomState, i: int) -> None:
    task, rows = fits.task, sets.rows(i)
    settings = fit.Settings(task.sizes[0], max_iter=task.max_iter)
    try:
        problem = Problem.default(Summary(rows), task.covariance, task.reg_covar)
        found = fit.fit(problem, settings, copy.deepcopy(random))
    except ValueError:  # a singular covariance, or a scale out of range
        fits.statuses[i] = batches.FAILED
        return
    fits.optimisms[i] = max(ranking.optimism_of(problem, found), 0)
    fits.put(i, found.reviewed(problem.objective))
    fits.floors[i] = problem.objective.regulariser.floor
    fits.log_likelihoods[i] = predictions.total(rows, Query(found.mixture, predictions.LIKELIHOOD))
    if task.criterion == "icl":
        query = Query(found.mixture, predictions.LABELLED_LIKELIHOOD)
        fits.labelled_likelihoods[i] = predictions.total(rows, query)


def _fit_one_size(
    sets: Sets, chosen: np.ndarray, task: Task, random: np.random.RandomState
) -> Fits:
    """Sets that need a sample or principal axes are fitted alone, and the rest in batches."""
    fits, lengths = Fits(task, len(chosen), sets.X.shape[1]), np.diff(sets.starts)
    least = projection.crowded_below(task.covariance.n_parameters(task.sizes[0], fits.d), fits.d)
    is_alone = chosen & ((lengths > ALL_ROWS_UP_TO) | (lengths < least))
    _fit_batched(sets, chosen & ~is_alone, fits, copy.deepcopy(random), least)
    alone = np.flatnonzero(is_alone | (fits.statuses == batches.CROWDED)).tolist()
    is_shared = len(alone) >= threads.available() and lengths.max() * fits.d > _THREADED_FROM
    workers = threads.available() if is_shared else 1
    list(threads.each(partial(_fit_alone, sets, fits, random), alone, workers))
    return fits


def _first_statuses(sets: Sets, rows: np.ndarray) -> np.ndarray:
    """Return why each set has no fit so far: it is too small, if nothing else is wrong."""
    ranges = sets.sums(sets.X, np.fmax) - sets.sums(sets.X, np.fmin)
    is_empty = (rows == 0) | np.isnan(ranges).any(1)
    is_constant = (rows >= 2) & ~ranges.any(1)
    return np.select([is_empty, is_constant], [batches.EMPTY, batches.CONSTANT], batches.TOO_SMALL)


def fit_all(given: Sets, task: Task, random: np.random.RandomState) -> Fits:
    """Fit every set at each size, and keep each set's best."""
    sets, model, d = given.counted(), task.covariance, given.X.shape[1]
    lengths = np.diff(sets.starts)
    best, ranks = Fits(task, len(lengths), d), np.full(len(lengths), np.inf)
    best.seen[:] = lengths if sets.weights is None else sets.sums(sets.weights)
    rows = np.maximum(best.seen, lengths)
    best.statuses[:] = _first_statuses(sets, rows)
    chosen = (best.statuses == batches.TOO_SMALL) & (rows >= 2)
    for column, size in enumerate(task.sizes):
        count = model.n_parameters(size, d)
        chosen &= choosing.has_rows(model, size, rows, d)
        if column:
            chosen &= choosing.has_values(count, best.seen, d)
        found = _fit_one_size(sets, chosen, task._replace(sizes=[size]), random)
        best.statuses[chosen & (best.sizes == 0)] = batches.FAILED
        fitted = np.flatnonzero(found.sizes)
        totals = found.labelled_likelihoods if task.criterion == "icl" else found.log_likelihoods
        values = predictions.criterion(task.criterion, totals[fitted], best.seen[fitted], count)
        new_ranks = choosing.rank(values, found.optimisms[fitted], count, best.seen[fitted], d)
        # Only a collapsed fit's public criteria leave out its optimism.
        found.optimisms *= found.collapsed.any(1) & (task.reg_covar is None)
        best.criteria[fitted, column] = values + 2 * found.optimisms[fitted]
        best.take(found, fitted[new_ranks < ranks[fitted]])
        ranks[fitted] = np.minimum(ranks[fitted], new_ranks)
    random.random_sample()  # so that another call with this generator gets other starts
    return best


def labels(fits: Fits, sets: Sets) -> np.ndarray:
    """(N,): each row's likeliest component in its set's fit, or -1 if that has none."""
    found = np.full(len(sets.X), -1)
    has_gaps = sets.has_gaps()
    stack = fits.stack(sets)
    size, layout = fits.task.sizes[-1], fits.layout
    for density, is_of_kind in (layout.density, ~has_gaps), (layout.row_wise.density, has_gaps):
        if len(members := np.flatnonzero(is_of_kind & (fits.sizes > 0))):
            program = Program(density, LABELS.stages)
            work = len(sets.X) * program.row_work(size, fits.d)
            workers = threads.workers_for(len(members), work)
            # A pass takes any number of rows.
            job = new(
                batches.Labelling, Sizes(fits.d, size, workers, fits.task.covariance, 256, program)
            )
            job.set(stack=stack, sets=members, labels=found)
            threads.run(batches.label_set, job, len(members), work)
    return found
