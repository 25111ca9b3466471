"""The pass over rows with missing values: exact E step, moments and conditional means.

Vector lanes are components here, not rows, so a row's pattern of gaps is ordinary control flow:
nothing is sorted or stored by pattern. With precision P, missing set M and delta = x - mean:

    C = inverse(P[M, M])                      the conditional covariance
    delta[M] = -C P[M, observed] delta[observed]
    log N(x observed) = log N(x completed) + log det(2 pi C) / 2
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import threads
from .elementary import LN2, exp2_above, fill, log2
from .jit import Kernel
from .plan import count_slabs
from .records import Arena, Doubles, Integers, Workspace, arena
from .simd import Cell, Int, Pointer, Value, equal, loop, maximum, micro, when, where
from .sweep import Gaussians, Sums
from .target import REGISTER_BYTES
from .update import times_transpose

WIDTH = 2 * REGISTER_BYTES // 8  # components in a group: two registers of float64
_LOG2_2PI = math.log2(2 * math.pi)
_NOTHING = np.empty(0)
JOINTS, MOMENTS, IMPUTE = range(3)


class GapSweep(NamedTuple):
    """Per-component arrays are (groups, ..., WIDTH). `square` is d * d, or d if diagonal."""

    memory: Arena
    X: Doubles  # (n, d)
    weights: Doubles  # (n,)
    constants: Doubles  # log2(w det(U) / (2 pi)^(d/2)); -inf in unused lanes
    means: Doubles
    factors: Doubles  # U', or U's diagonal
    precisions: Doubles
    missing: Integers  # (workers, d + 16), scratch
    scratch: Workspace  # (workers, groups, 1 + 2 d + square, WIDTH)
    likelihoods: Doubles  # (slabs,)
    sums: Doubles  # (slabs, groups, 1 + d + square, WIDTH)
    joints: Doubles  # (n, groups * WIDTH)
    filled: Doubles  # (2, n, d): conditional means and variances of the gaps
    n: int
    d: int
    square: int
    groups: int
    slabs: int
    task: int


class _Lanes:
    """An array whose elements are vectors over a group's components."""

    def __init__(self, start: Pointer, offset: Int) -> None:
        self.start = start + offset * WIDTH

    def __getitem__(self, index: Int) -> Value:
        return self.start.load(index * WIDTH, WIDTH)

    def __setitem__(self, index: Int, value: Value | float) -> None:
        self.start.store(index * WIDTH, self.start.splat(value, WIDTH))


class _Group:
    """Symbols for one group of components on one row."""

    def __init__(self, job: GapSweep, worker: Int, g: Int) -> None:
        self.d = d = job.d
        square = job.square
        self.means = _Lanes(job.means, g * d)
        self.factor, self.precision = (_Lanes(a, g * square) for a in (job.factors, job.precisions))
        at = (worker * job.groups + g) * (1 + 2 * d + square)
        self.joint, self.delta, self.pull, self.conditional = (
            _Lanes(job.scratch, at + offset) for offset in (0, 1, 1 + d, 1 + 2 * d)
        )

    def zero(self) -> Cell:
        return Cell(self.joint.start.splat(0, WIDTH))

    def dot(self, matrix: _Lanes, at: Int, vector: _Lanes, count: Int) -> Value:
        total = self.zero()
        for j in loop(0, count):
            total += matrix[at + j] * vector[j]
        return total


def _invert(matrix: _Lanes, m: Int, log_det: Cell) -> None:
    """Gauss-Jordan in place on a positive definite m x m matrix; adds log2 of its determinant."""
    for p in loop(0, m):
        pivot = matrix[p * m + p]
        log_det += log2(pivot)
        matrix[p * m + p], reciprocal = 1.0, 1.0 / pivot
        for b in loop(0, m):
            matrix[p * m + b] *= reciprocal
        for a in loop(0, m):
            with when((a < p) | (a > p)):
                multiple, matrix[a * m + p] = matrix[a * m + p], 0.0
                for b in loop(0, m):
                    matrix[a * m + b] -= multiple * matrix[p * m + b]


def _rows_in_pairs(d: Int) -> Iterator[list[Int]]:
    """The rows of a triangle, two to a loop; they reach one entry past the first's diagonal."""
    with when(d % 2 > 0):
        yield [0]
    for i in loop(d % 2, d, 2):
        yield [i, i + 1]


def _complete(c: _Group, missing: Pointer, m: Int, full: bool) -> tuple[Value, Value]:
    """Fill in delta and C; return the squared distance, and log2 det P[M, M]."""
    d, log_det, distance = c.d, c.zero(), c.zero()
    if full:
        for a in loop(0, m):
            c.pull[a] = c.dot(c.precision, missing[a] * d, c.delta, d)
            for b in loop(0, m):
                c.conditional[a * m + b] = c.precision[missing[a] * d + missing[b]]
        _invert(c.conditional, m, log_det)
        for a in loop(0, m):
            c.delta[missing[a]] = 0.0 - c.dot(c.conditional, a * m, c.pull, m)
    else:
        for a in loop(0, m):
            log_det += log2(c.precision[missing[a]])
            c.conditional[a] = 1.0 / c.precision[missing[a]]
    for rows in _rows_in_pairs(d):
        ys = [c.zero() for _ in rows]
        for j in loop(0, rows[-1] + 1) if full else [None]:
            for i, y in zip(rows, ys, strict=True):
                y += c.factor[i * d + j] * c.delta[j] if full else c.factor[i] * c.delta[i]
        for y in ys:
            distance += y * y
    return distance, log_det


def _add_moments(c: _Group, sums: _Lanes, r: Value, missing: Pointer, m: Int, full: bool) -> None:
    d, seconds = c.d, _Lanes(sums.start, 1 + c.d)
    sums[0] += r
    for rows in _rows_in_pairs(d):
        weighted = [r * c.delta[i] for i in rows]
        for i, term in zip(rows, weighted, strict=True):
            sums[1 + i] += term
            if not full:
                seconds[i] += term * c.delta[i]
        for j in loop(0, rows[-1] + 1) if full else []:
            delta = c.delta[j]
            for i, term in zip(rows, weighted, strict=True):
                seconds[i * d + j] += term * delta
    for a in loop(0, m):
        for b in loop(0, a + 1) if full else [a]:
            at = missing[a] * d + missing[b] if full else missing[a]
            seconds[at] += r * c.conditional[a * m + b if full else a]


def _impute(job: GapSweep, worker: Int, row: Int, missing: Pointer, m: Int, full: bool) -> None:
    """Mean and variance of each gap, by the laws of total expectation and total variance."""
    for a in loop(0, m):
        j = missing[a]
        mean, variance = (Cell(job.X.splat(0, WIDTH)) for _ in range(2))
        for g in loop(0, job.groups):
            c = _Group(job, worker, g)
            mean += c.joint[0] * (c.means[j] + c.delta[j])
        job.filled[row * job.d + j] = centre = mean.fold()
        for g in loop(0, job.groups):
            c = _Group(job, worker, g)
            offset = c.means[j] + c.delta[j] - centre
            variance += c.joint[0] * (c.conditional[a * m + a if full else a] + offset * offset)
        job.filled[(job.n + row) * job.d + j] = variance.fold()


def _row(job: GapSweep, slab: Int, worker: Int, row: Int, full: bool) -> Value:
    """Do the job's task for one row, and return its log2 density."""
    d, groups, x = job.d, job.groups, job.X + row * job.d
    missing, m = job.missing + worker * (d + 16), Cell(0)
    for j in loop(0, d):
        missing[m] = j
        m += 1 - x[j].equals(x[j]).to(m.kind, signed=False)
    peak, mass = Cell(x.splat(-math.inf, WIDTH)), Cell(x.splat(0, WIDTH))
    for g in loop(0, groups):
        c = _Group(job, worker, g)
        for j in loop(0, d):
            c.delta[j] = x[j] - c.means[j]
        for a in loop(0, m):
            c.delta[missing[a]] = 0.0
        distance, log_det = _complete(c, missing, m, full)
        constant = _Lanes(job.constants, g)[0] + m.to(x.element) * (0.5 * _LOG2_2PI)
        c.joint[0] = joint = constant - log_det * 0.5 - distance * (0.5 / LN2)
        peak.set(maximum(joint, peak))
        with when(equal(job.task, JOINTS)):
            _Lanes(job.joints, row * groups + g)[0] = joint
    highest = peak.fold(maximum)
    for g in loop(0, groups):
        c = _Group(job, worker, g)
        c.joint[0] = relative = exp2_above(x.scalar(-460))(c.joint[0] - highest)
        mass += relative
    total = mass.fold()
    scale = where(equal(job.task, MOMENTS), job.weights[row], 1.0) / total
    for g in loop(0, groups):
        c = _Group(job, worker, g)
        c.joint[0] = r = c.joint[0] * scale
        with when(equal(job.task, MOMENTS)):
            sums = _Lanes(job.sums, (slab * groups + g) * (1 + d + job.square))
            _add_moments(c, sums, r, missing, m, full)
    with when(equal(job.task, IMPUTE)):
        _impute(job, worker, row, missing, m, full)
    return highest + log2(total)


def _slab(job: GapSweep, slab: Int, worker: Int, full: bool) -> None:
    size = equal(job.task, MOMENTS).to(slab.kind, False) * job.groups * (1 + job.d + job.square)
    fill(job.sums + slab * size * WIDTH, size * WIDTH, 0.0)
    likelihood = Cell(job.X.scalar(0))
    for row in loop(slab * job.n // job.slabs, (slab + 1) * job.n // job.slabs):
        with when(job.weights[row] > 0):
            likelihood += job.weights[row] * _row(job, slab, worker, row, full)
    job.likelihoods[slab] = likelihood * LN2


@micro
def _full_slab(job: GapSweep, slab: Int, worker: Int) -> None:
    _slab(job, slab, worker, True)


@micro
def _diagonal_slab(job: GapSweep, slab: Int, worker: Int) -> None:
    _slab(job, slab, worker, False)


@Kernel
def full_slab(job: GapSweep, slab: int, worker: int) -> None:
    _full_slab(job, slab, worker)


@Kernel
def diagonal_slab(job: GapSweep, slab: int, worker: int) -> None:
    _diagonal_slab(job, slab, worker)


def row_work(shape: tuple[int, ...], square: bool) -> int:
    """An upper estimate of the multiply-adds for one row, with means of this shape."""
    n_components, d = shape
    return 4 * (n_components + WIDTH) * (d * d * (2 + d // 8) if square else 8 * d + 32)


def _run(X: np.ndarray, weights: np.ndarray | None, gaussians: Gaussians, task: int) -> GapSweep:
    _, means, factors, log_weights, *_ = gaussians
    (n_components, d), n, full = means.shape, len(X), factors.ndim == 3
    groups, square = -(-n_components // WIDTH), d * d if full else d

    def by_lanes(array: np.ndarray) -> np.ndarray:
        every = np.broadcast_to(array, (n_components, *[d] * (array.ndim - 1)))
        padded = every[np.arange(groups * WIDTH) % n_components]
        return padded.reshape(groups, WIDTH, -1).transpose(0, 2, 1).ravel()

    diagonals = np.broadcast_to(factors.diagonal(0, 1, 2) if full else factors, means.shape)
    constants = np.full(groups * WIDTH, -np.inf)
    constants[:n_components] = log_weights / LN2 + np.log2(diagonals).sum(1) - d / 2 * _LOG2_2PI
    slab_size = groups * WIDTH * (1 + d + square) * (task == MOMENTS)
    work = n * row_work(means.shape, full)
    slabs = count_slabs(n // 64, work, slab_size)
    workers = threads.workers_for(slabs, work)
    job = GapSweep(
        arena(8 * workers * groups * WIDTH * (1 + 2 * d + square)),
        np.ascontiguousarray(X, float).ravel(), np.ones(n) if weights is None else weights,
        constants, by_lanes(means), by_lanes(factors.swapaxes(1, 2) if full else factors),
        by_lanes(times_transpose(factors, factors) if full else factors**2),
        np.zeros(workers * (d + 16), np.int64),
        0,
        np.empty(slabs), np.empty(slabs * slab_size),
        np.empty(n * groups * WIDTH) if task == JOINTS else _NOTHING,
        np.zeros(2 * n * d) if task == IMPUTE else _NOTHING,
        n, d, square, groups, slabs, task,
    )  # fmt: skip
    threads.run(job, (full_slab if full else diagonal_slab).address(), slabs, workers)
    return job


def log_joints(X: np.ndarray, gaussians: Gaussians) -> np.ndarray:
    """log(w_k N(observed part of x_i | k)), shape (n, K)."""
    joints = _run(X, None, gaussians, JOINTS).joints.reshape(len(X), -1)
    return joints[:, : len(gaussians.means)] * LN2


def conditional_moments(X: np.ndarray, gaussians: Gaussians) -> tuple[float, np.ndarray]:
    """The log-likelihood, and (2, n, d) means and variances of the gaps; zero where observed."""
    job = _run(X, None, gaussians, IMPUTE)
    return float(job.likelihoods.sum()), job.filled.reshape(2, *X.shape)


def expected_sums(X: np.ndarray, weights: np.ndarray | None, gaussians: Gaussians) -> Sums:
    """Expected moments given the observed values: full or diagonal, as the factors are."""
    job, (n_components, d) = _run(X, weights, gaussians, MOMENTS), gaussians.means.shape
    sums = job.sums.reshape(job.slabs, job.groups, -1, WIDTH).sum(0)
    sums = sums.transpose(0, 2, 1).reshape(job.groups * WIDTH, -1)[:n_components]
    counts, firsts, seconds = sums[:, 0].copy(), sums[:, 1 : 1 + d], sums[:, 1 + d :]
    steps = firsts / np.where(counts > 0, counts, 1)[:, None]
    if gaussians.factors.ndim == 3:
        lower = np.tril(seconds.reshape(-1, d, d) - firsts[:, :, None] * steps[:, None])
        scatters = lower + np.tril(lower, -1).swapaxes(1, 2)
    else:
        scatters = np.maximum(seconds - firsts * steps, 0)
    return Sums(float(job.likelihoods.sum()), False, counts, gaussians.means + steps, scatters)
