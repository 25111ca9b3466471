"""The covariance update: divide, regularise, factorise and invert, in parallel over components.

LAPACK is avoided because even a tiny call leaves its threads spinning against ours.
"""

import math
from typing import NamedTuple

import numpy as np

from . import threads
from .elementary import dot
from .jit import Kernel
from .records import Doubles


class Update(NamedTuple):
    scatters: Doubles  # (K, d, d), or (K, d) for the diagonal kernel
    counts: Doubles  # (K,)
    floor: Doubles  # (d,)
    ridge: float
    clamps: int  # 0 adds the floor; 1 adds only what a column's conditional variance lacks of it
    d: int
    covariances: Doubles  # scatter / count + diag(added)
    factors: Doubles  # upper triangular U with U U' = inverse(covariance); zeros on entry
    added: Doubles  # (K, d)
    held: Doubles  # (K,): trace(precision @ diag(added)); NaN if not positive definite


@Kernel
def update_full(job: Update, k: int, worker: int) -> None:
    """Cholesky's pivots are the columns' variances given the columns before them, so the clamp is
    a modified Cholesky factorisation (Gill and Murray, 1974), at no extra cost."""
    d = job.d
    scatter, covariance = job.scatters + k * d * d, job.covariances + k * d * d
    factor, added, scale = job.factors + k * d * d, job.added + k * d, 1.0 / job.counts[k]
    # Cholesky's L takes the place of the covariance, with reciprocals on its diagonal.
    for i in range(d):
        row = covariance + i * d
        for j in range(i):
            other = covariance + j * d
            row[j] = (scatter[i * d + j] * scale - dot(row, other, j)) * other[j]
        variance, floor = scatter[i * d + i] * scale, job.floor[i]
        pivot = variance - dot(row, row, i)
        # An extrapolated scatter can be indefinite. That must not eat into the floor.
        counted = pivot if job.clamps else min(pivot + 1e-13 * variance, 0.0)
        added[i] = max(floor - counted, variance * job.ridge) if floor > 0 else 0.0
        pivot += added[i]
        if not 0 < pivot < math.inf:
            job.held[k] = math.nan
            return
        row[i] = 1 / math.sqrt(pivot)
    held = 0.0
    for i in range(d):  # column i of U, from L U' = I
        row = covariance + i * d
        for j in range(i):
            factor[j * d + i] = -dot(row + j, factor + j * (d + 1), i - j) * row[i]
        factor[i * d + i] = row[i]
    for i in range(d):
        for j in range(d):
            covariance[i * d + j] = scatter[i * d + j] * scale
        covariance[i * d + i] += added[i]
        held += added[i] * dot(factor + i * (d + 1), factor + i * (d + 1), d - i)
    job.held[k] = held


@Kernel
def update_diagonal(job: Update, k: int, worker: int) -> None:
    held = 0.0
    for j in range(job.d):
        at = k * job.d + j
        variance = job.scatters[at] / job.counts[k]
        job.added[at] = added = max(job.floor[j] - variance * job.clamps, 0.0)
        job.covariances[at] = variance = variance + added
        job.factors[at] = 1 / math.sqrt(variance)
        held += added / variance if 0 < variance < math.inf else math.nan
    job.held[k] = held


def factorise(
    scatters: np.ndarray, counts: np.ndarray, floor: np.ndarray, ridge: float, clamps: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Covariances, precision factors and `Update.held` from scatters (K, d, d) or (K, d)."""
    shape = scatters.shape
    n_components, d = shape[:2]
    out = covariances, factors, held = np.empty(shape), np.zeros(shape), np.empty(n_components)
    job = Update(
        scatters.ravel(), counts, floor, ridge, int(clamps), d, covariances.ravel(),
        factors.ravel(), np.empty(n_components * d), held,
    )  # fmt: skip
    if len(shape) == 2:
        threads.run(job, update_diagonal.address(), n_components, 1)
        return out
    work = d * d * (d + 100)
    workers = threads.workers_for(n_components, n_components * work)
    batch = workers * max(1, int(threads.WORK_PER_CALL / work))
    for first in range(0, n_components, batch):
        threads.run(job, update_full.address(), min(first + batch, n_components), workers, first)
    return out


class Products(NamedTuple):
    left: Doubles  # (K, m, d)
    right: Doubles  # (K, p, d)
    m: int
    p: int
    d: int
    out: Doubles  # (K, m, p)


@Kernel
def multiply(job: Products, item: int, worker: int) -> None:
    row, right = job.left + item * job.d, job.right + item // job.m * job.p * job.d
    for j in range(job.p):
        job.out[item * job.p + j] = dot(row, right + j * job.d, job.d)


def times_transpose(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left @ right.mT`` for matrices or equal stacks of them, without waking BLAS's threads."""
    (m, d), p = left.shape[-2:], right.shape[-2]
    out = np.empty((*left.shape[:-1], p))
    job = Products(left.ravel(), right.ravel(), m, p, d, out.ravel())
    items = out.size // p
    threads.run(job, multiply.address(), items, threads.workers_for(items, out.size * d))
    return out
