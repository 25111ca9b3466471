"""A default fit for each of many data sets. `solver.batches` makes them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.sources import fractional, row_weight
from .._em import CovarianceModel, Fit, Objective, regulariser
from .._em.estep import PLAIN, RowWise, Tiled
from .._em.predictions import LABELS
from .._kernels import Floor, MixtureRecord, Program, Sizes, new, size_class, threads
from .._kernels.solver import batches
from .._kernels.solver.criteria import CRITERIA
from .._kernels.solver.lloyd import n_uniforms
from .._model import Mixture, Stats
from . import race
from .subsample import ALL_ROWS_UP_TO

_SORTED_ELEMENTS = 1 << 20  # that one launch takes: 8 MiB, and enough sets to keep cores level


class Sets(NamedTuple):
    """The rows of m sets, one set after another."""

    X: np.ndarray  # (N, d), float64 and contiguous
    weights: np.ndarray | None  # (N,)
    starts: np.ndarray  # (m + 1,)

    def sums(self, values: np.ndarray, add: np.ufunc = np.add) -> np.ndarray:
        """(m,), of a value for each row."""
        sums, is_filled = np.zeros(len(self.starts) - 1), np.diff(self.starts) > 0
        sums[is_filled] = add.reduceat(values, self.starts[:-1][is_filled], dtype=float)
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
    """Of m sets, with room for the largest size. An unused component has weight zero."""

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
        self.log_likelihoods = np.full(m, np.nan)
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
    sets = given.counted()
    d = given.X.shape[1]
    room = task.sizes[-1]
    fits = Fits(task, len(sets.starts) - 1, d)
    uniforms = random.random_sample(n_uniforms(room))
    fits.seen[:] = np.diff(sets.starts) if sets.weights is None else sets.sums(sets.weights)
    pairs = np.square(1 - np.isnan(sets.X).mean(1)) * (1 if sets.weights is None else sets.weights)
    observed = sets.sums(pairs) / np.maximum(fits.seen, 1e-300)
    heaviest = np.zeros(len(observed))
    if sets.weights is not None:
        heaviest = sets.sums(fractional(sets.weights), np.maximum)
    stack, final = fits.stack(sets), Objective(task.covariance, fits.floor(np.zeros(d)))
    searched = final.searched(Floor(final.regulariser.floor, regulariser.ridge_for(d, False), True))
    for n, has_gaps, members in _batches(sets):
        sizes, work = race.race_sizes(
            task.covariance, RowWise if has_gaps else Tiled, PLAIN, (n, d, room), 0
        )
        work *= len(members) * len(task.sizes) * race.PASSES
        job = new(batches.Batch, sizes._replace(workers=threads.workers_for(len(members), work)))
        for fitter in job.fitters:
            final.load(fitter.objective)
            race.load(fitter.race, searched, None, n <= size_class(ALL_ROWS_UP_TO))
        job.set(stack=stack, sets=members, ordered=_ordered(sets, members, n), uniforms=uniforms)
        job.set(
            sizes=np.array(task.sizes),
            n_sizes=len(task.sizes),
            max_iter=min(task.max_iter, 1 << 62),
        )
        job.set(criterion=CRITERIA.index(task.criterion), reg_covar=task.reg_covar or 0.0)
        job.set(statuses=fits.statuses, n_iter=fits.n_iter, log_likelihoods=fits.log_likelihoods)
        job.set(criteria=fits.criteria, floors=fits.floors, observed=observed)
        job.set(optimisms=fits.optimisms, heaviest=heaviest)
        threads.run(batches.fit_set, job, len(members), work)
    return fits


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
