"""Greedy k-means++ and Lloyd's algorithm, drawing the random numbers that scikit-learn draws."""

import math
from functools import partial

import numpy as np

from .._data import sampling
from .._data.sources import Block, Source
from .._em import passes
from .._kernels import centroids, moments, responsibilities
from .._kernels.plan import Program
from .._kernels.sweep import sweep
from .._model.layout import SPHERICAL
from .._model.mixture import Mixture
from .._model.stats import Stats

_SEEDING_BYTES = 256 << 20  # seeding keeps distances for each row, so it samples above this
_POTENTIALS = Program(
    SPHERICAL.density, (), moments.MEAN_MOMENTS._replace(stage=centroids.potentials)
)
_TALLY = Program(
    SPHERICAL.density,
    (responsibilities.classify,),
    moments.MEAN_MOMENTS._replace(stage=centroids.tally),
)
_ASSIGN = responsibilities.classify, responsibilities.write_labels, responsibilities.write_peaks


def seeds(data: Source, n_centres: int, random: np.random.RandomState) -> np.ndarray:
    """k-means++: each centre is the best of a few rows drawn by weight times squared distance."""
    trials = 2 + int(math.log(n_centres))
    most = max(_SEEDING_BYTES // 8 // (data.d + trials + 3), 2 * n_centres)
    rows = sampling.everything(data) if data.survey.rows <= most else sampling.draw(data, most, 0)
    X, n = rows.X, rows.n
    ends = np.arange(1.0, n + 1) if rows.weights is None else np.cumsum(rows.weights)
    candidates = np.searchsorted(ends, [random.random_sample() * ends[-1]], "right")
    closest, nearer, chosen = np.full(n, np.inf), np.empty((trials, n)), []
    while True:
        candidates = np.minimum(candidates, n - 1)
        tried = Mixture.around(X[candidates]).gaussians(False)
        potentials = sweep(X, rows.weights, tried, _POTENTIALS, given=closest, out=nearer).counts
        best = potentials.argmin()
        if not math.isfinite(potentials[best]):
            raise ValueError(passes.OVERFLOW)
        chosen.append(candidates[best])
        if len(chosen) == n_centres:
            return X[chosen]
        closest[:] = nearer[best]
        points = random.random_sample(trials) * potentials[best]
        candidates = closest.cumsum(out=ends).searchsorted(points)


def assign(centres: Mixture, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance times a constant."""
    labels, peaks = np.empty(len(X), np.int64), np.empty(len(X))
    program = Program(centres.layout.density, _ASSIGN)
    sweep(X, None, centres.gaussians(False), program, labels=labels, out=peaks)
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
    counts, means, empty = (
        stats.counts.copy(),
        stats.means.copy(),
        np.flatnonzero(stats.counts == 0),
    )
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
    """Until the centres' squared moves sum to less than `tol` times the mean variance."""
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


def kmeans(
    data: Source,
    n_centres: int,
    random: np.random.RandomState,
    max_iter: int = 300,
    tol: float = 1e-4,
) -> np.ndarray:
    """Centres of shape (K, d)."""
    return lloyd(data, seeds(data, n_centres, random), max_iter, tol)
