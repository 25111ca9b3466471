"""Greedy k-means++ and Lloyd's algorithm, drawing the random numbers that scikit-learn draws."""

import math
from functools import partial

import numpy as np

from .._data import sampling
from .._data.sources import Block, Rows, Source
from .._em import passes
from .._kernels import threads
from .._kernels.compiler import new
from .._kernels.passes import centroids, responsibilities
from .._kernels.passes.plan import Program, size_class
from .._kernels.passes.sweep import sweep
from .._kernels.solver import lloyd as compiled
from .._kernels.solver.sizes import Sizes
from .._model.layout import SPHERICAL
from .._model.mixture import Mixture
from .._model.stats import Stats

_SEEDING_BYTES = 256 << 20  # seeding keeps distances for each row, so it samples above this
_TALLY = Program(SPHERICAL.density, (responsibilities.classify,), centroids.TALLY)


def _in_memory(rows: Rows, size: int, random: np.random.RandomState, max_iter: int) -> np.ndarray:
    work = rows.n * compiled.TALLY.row_work(size, rows.d)
    job = new(
        compiled.KMeans,
        Sizes(rows.d, size, threads.workers_for(rows.n, work), n=size_class(rows.n)),
    )
    job.rows.point_at(rows.X, rows.weights, rows.survey.weight)
    job.random.given = random.random_sample(compiled.n_uniforms(size))
    threads.launch(compiled.cluster, work * (10 + max_iter), job, max_iter)
    if not job.is_finite:
        raise ValueError(passes.OVERFLOW)
    return job.centres.copy()


def kmeans(
    data: Source, size: int, random: np.random.RandomState, max_iter: int = 300
) -> np.ndarray:
    """Centres of shape (K, d). With no iterations, they are the rows that k-means++ chooses."""
    most = max(_SEEDING_BYTES // 8 // (data.d + int(math.log(size)) + 7), 2 * size)
    if data.survey.rows <= most:
        return _in_memory(sampling.everything(data), size, random, max_iter)
    return lloyd(data, _in_memory(sampling.draw(data, most, 0), size, random, 0), max_iter)


def assign(centres: Mixture, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance times a constant."""
    labels, peaks = np.empty(len(X), np.int64), np.empty(len(X))
    program = Program(centres.layout.density, compiled.ASSIGN)
    sweep(X, None, centres.gaussians(False), program, out={"labels": labels, "peaks": peaks})
    return labels, np.negative(peaks, out=peaks)


def _farthest(
    around: Mixture, count: int, block: Block
) -> list[tuple[float, int, float, np.ndarray]]:
    labels, distances = assign(around, block.X)
    weights = block.counts()
    rows = np.argsort(np.where(weights > 0, -distances, 0), kind="stable")[:count]
    return [(distances[i], labels[i], weights[i], block.X[i]) for i in rows if weights[i] > 0]


def _refill(data: Source, around: Mixture, stats: Stats) -> np.ndarray:
    """The means, after each empty cluster has taken one of the rows farthest from any centre."""
    counts = stats.counts.copy()
    means = stats.means.copy()
    empty = np.flatnonzero(stats.counts == 0)
    found = data.reduce(partial(_farthest, around, len(empty)), list.__add__, 1 << 18)
    found.sort(key=lambda row: -row[0])
    for k, (distance, label, weight, row) in zip(empty, found, strict=False):
        if distance > 0:
            means[k] = row
            counts[label] -= weight
            if counts[label] > 0:
                means[label] += (means[label] - row) * (weight / counts[label])
    return means


def lloyd(data: Source, centres: np.ndarray, max_iter: int = 300, tol: float = 1e-4) -> np.ndarray:
    """For rows that are too many to hold, block by block.

    Until the centres' squared moves sum to less than `tol` times the mean variance.
    """
    limit, unit = None, 1.0
    for _ in range(max_iter):
        around = Mixture.around(centres)
        around.factors[:] = 1 / unit
        shares = None if limit is None else np.zeros(len(centres))
        stats = passes.once(data, passes.Pass(around.gaussians(False), _TALLY, None, shares))[0]
        if limit is None:
            limit = tol * _variance(data, centres, stats)
        # In units of the typical distance to a centre, the kernels can tell which centres are near.
        unit = max(unit * math.sqrt(max(-stats.log_likelihood, 0) / stats.counts.sum()), 1e-140)
        centres, before = (
            stats.means if stats.counts.all() else _refill(data, around, stats),
            centres,
        )
        if np.square(centres - before).sum() <= limit:
            break
    return centres


def _variance(data: Source, centres: np.ndarray, stats: Stats) -> float:
    """The mean of the columns' variances, from one step's inertia, which is -2 log-likelihood."""
    counts, total = stats.counts[:, None], stats.counts.sum()
    mean = (counts * stats.means).sum(0) / total
    moved = np.square(stats.means - mean) - np.square(stats.means - centres)
    return ((counts * moved).sum() - 2 * stats.log_likelihood) / total / data.d
