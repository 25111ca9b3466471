"""Greedy k-means++ and Lloyd's algorithm, drawing the random numbers that scikit-learn draws."""

import math
from functools import partial

import numpy as np

from ..._kernels import kmeans as stages
from ..._kernels import moments, responsibilities
from ..._kernels.plan import row_work
from ..._kernels.sweep import Gaussians, sweep
from ..data import sampling
from ..data.sources import Block, Source, rows_for, weights_of
from ..passes import OVERFLOW, nearest
from ..stats import Stats

_SEEDING_BYTES = 256 << 20  # seeding keeps distances for each row, so it samples above this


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
        potentials = sweep(
            X, rows.weights, nearest(X[candidates]), (stages.potentials,), moments.MEANS,
            given=closest, out=nearer,
        ).counts  # fmt: skip
        best = potentials.argmin()
        if not math.isfinite(potentials[best]):
            raise ValueError(OVERFLOW)
        chosen.append(candidates[best])
        if len(chosen) == n_centres:
            return X[chosen]
        closest[:] = nearer[best]
        points = random.random_sample(trials) * potentials[best]
        candidates = closest.cumsum(out=ends).searchsorted(points)


def _tally(gaussians: Gaussians, allows_near: bool, block: Block) -> Stats:
    program = responsibilities.classify, stages.tally
    shares = np.zeros(len(gaussians.means)) if allows_near else None
    return Stats._make(
        sweep(block.X, block.weights, gaussians, program, moments.MEANS, shares=shares)
    )


def assign(gaussians: Gaussians, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance times a constant."""
    labels, peaks = np.empty(len(X), np.int64), np.empty(len(X))
    program = responsibilities.classify, responsibilities.write_labels, responsibilities.write_peaks
    sweep(X, None, gaussians, program, labels=labels, out=peaks)
    return labels, np.negative(peaks, out=peaks)


def _farthest(
    gaussians: Gaussians, count: int, block: Block
) -> list[tuple[float, int, float, np.ndarray]]:
    labels, distances = assign(gaussians, block.X)
    weights = weights_of(block)
    rows = np.argsort(np.where(weights > 0, -distances, 0), kind="stable")[:count]
    return [(distances[i], labels[i], weights[i], block.X[i]) for i in rows if weights[i] > 0]


def _refill(data: Source, gaussians: Gaussians, stats: Stats) -> np.ndarray:
    """The means, after each empty cluster has taken one of the rows farthest from any centre."""
    counts, means, empty = (
        stats.counts.copy(),
        stats.means.copy(),
        np.flatnonzero(stats.counts == 0),
    )
    found = data.reduce(partial(_farthest, gaussians, len(empty)), list.__add__, 1 << 18)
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
    rows = rows_for(row_work(centres.shape, False))
    limit, unit = None, 1.0
    for _ in range(max_iter):
        gaussians = nearest(centres)
        gaussians.factors[:] = 1 / unit
        stats = data.reduce(partial(_tally, gaussians, limit is not None), Stats.merge, rows)
        if limit is None:
            limit = tol * _variance(data, centres, stats)
        # In units of the typical distance to a centre, the kernels can tell which centres are near.
        unit = max(unit * math.sqrt(max(-stats.log_likelihood, 0) / stats.counts.sum()), 1e-140)
        centres, before = (
            stats.means if stats.counts.all() else _refill(data, gaussians, stats),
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
    data: Source, n_centres: int, random: np.random.RandomState, max_iter: int = 300,
    tol: float = 1e-4,
) -> np.ndarray:  # fmt: skip
    """Centres of shape (K, d)."""
    return lloyd(data, seeds(data, n_centres, random), max_iter, tol)
