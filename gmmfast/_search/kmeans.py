"""Greedy k-means++ and Lloyd's algorithm, drawing the random numbers that scikit-learn draws."""

import ctypes
import math
from functools import lru_cache, partial

import numpy as np

from .._data import sampling
from .._data.sources import Block, Rows, Source
from .._em import passes
from .._em.exchange import Builder
from .._kernels import threads
from .._kernels.compiler.workspace import Blueprint, Place
from .._kernels.passes import centroids, responsibilities
from .._kernels.passes.plan import Program, Shape, plan_for, size_class
from .._kernels.passes.sweep import sweep
from .._kernels.passes.tiles import Sweep
from .._kernels.solver import accumulation as estep
from .._kernels.solver import lloyd as compiled
from .._kernels.threads.team import Team
from .._model.layout import SPHERICAL
from .._model.mixture import Mixture
from .._model.stats import Stats

_SEEDING_BYTES = 256 << 20  # seeding keeps distances for each row, so it samples above this
_POTENTIALS = Program(SPHERICAL.density, (), centroids.POTENTIALS)
_TALLY = Program(SPHERICAL.density, (responsibilities.classify,), centroids.TALLY)
_ASSIGN = responsibilities.classify, responsibilities.write_labels, responsibilities.write_peaks
_LABELLED_TALLY = _TALLY._replace(stages=_ASSIGN)


def lay_out(build: Builder, n: int, size: int, random: Place) -> Place:
    """A `KMeans`, for up to n float64 rows."""
    d, trials = build.d, compiled.n_trials(size)
    tried, centres = build.array(trials * d), build.array(size * d)

    def sweep(count: int, program: Program, means: Place, **values: float) -> Place:
        arrays = build.arrays(count, "factors", "log_weights", "counts")
        shape, results = Shape(n, d, count, np.dtype(float)), build.array(count * d)
        return build.sweep(
            shape, program, means=means, about=means, new_means=results, **arrays | values
        )

    near = plan_for(Shape(n, d, size, np.dtype(float)), _LABELLED_TALLY).near
    return build.record(
        compiled.KMeans,
        seeding=sweep(
            trials, _POTENTIALS, tried, given=build.array(n), out=build.array(trials * n)
        ),
        tallying=sweep(
            size, _LABELLED_TALLY, centres, near=near, **build.arrays(n, "labels", "out")
        ),
        random=random,
        size=size,
        centres=centres,
        tried=tried,
        sums=build.array(n),
    )


@lru_cache(maxsize=256)
def _blueprint(n: int, d: int, size: int, workers: int) -> tuple[Blueprint, Place]:
    build = Builder(d, workers)
    return build.blueprint, lay_out(build, n, size, build.record(compiled.Random))


def _in_memory(rows: Rows, size: int, random: np.random.RandomState, max_iter: int) -> np.ndarray:
    work, record = rows.n * _TALLY.row_work(size, rows.d), estep.Rows()
    blueprint, place = _blueprint(
        size_class(rows.n), rows.d, size, threads.workers_for(rows.n, work)
    )
    space, uniforms = blueprint.build(), random.random_sample(compiled.n_uniforms(size))
    job = space.record(compiled.KMeans, space.base + place)
    generator = space.record(compiled.Random, job.random).set(given=uniforms, n_given=len(uniforms))
    estep.set_rows(record, rows.X, rows.weights, rows.survey.weight)
    team = space.record(Team, space.record(Sweep, job.seeding).team)
    arguments = space.base + place, ctypes.addressof(record), max_iter
    threads.launch(team, work * (10 + max_iter), compiled.cluster.address(), *arguments)
    if not job.is_finite:
        raise ValueError(passes.OVERFLOW)
    assert generator.used == len(uniforms)
    return space.at(job.centres, size, rows.d).copy()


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
