"""The covariance update: divide, regularise, factorise and invert, in parallel over components.

LAPACK is avoided because even a tiny call leaves its threads spinning against ours.
"""

import math
from typing import NamedTuple

import numpy as np

from . import threads
from .elementary import dot
from .jit import Kernel, routine_kernel
from .records import Doubles, Integers, Record, fields


@fields
class Update(Record):
    scatters: Doubles  # (K, d, d), or (K, d) for the diagonal kernel
    counts: Doubles  # (K,)
    floor: Doubles  # (d,)
    ridge: float
    clamps: int  # 0 adds the floor; 1 adds only what a column's conditional variance lacks of it
    d: int
    covariances: Doubles  # scatter / count + diag(added)
    factors: Doubles  # upper triangular U with U U' = inverse(covariance); zeros on entry
    added: Doubles  # (K, d)
    held: Doubles  # (K,): trace(precision @ diag(added))
    is_definite: Integers  # (K,); zeros on entry. Where it stays so, the rest is undefined


@routine_kernel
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
    job.held[k], job.is_definite[k] = held, 1


@routine_kernel
def update_diagonal(job: Update, k: int, worker: int) -> None:
    held = 0.0
    for j in range(job.d):
        at = k * job.d + j
        variance = job.scatters[at] / job.counts[k]
        job.added[at] = added = max(job.floor[j] - variance * job.clamps, 0.0)
        job.covariances[at] = variance = variance + added
        job.factors[at] = 1 / math.sqrt(variance)
        held += added / variance
        if not 0 < variance < math.inf:
            return
    job.held[k], job.is_definite[k] = held, 1


class Factored(NamedTuple):
    covariances: np.ndarray
    factors: np.ndarray
    held: np.ndarray  # see `Update`
    is_definite: bool  # all of them


class Floor(NamedTuple):
    """The regulariser."""

    floor: np.ndarray  # (d,), or (1,) for a spherical model
    ridge: float = 0.0  # each variance also grows by at least this part of itself
    clamps: bool = False  # see `Update`; the automatic one does


def factorise(kernel: Kernel, scatters: np.ndarray, counts: np.ndarray, floor: Floor) -> Factored:
    """With `update_full` on scatters (K, d, d), or `update_diagonal` on (K, d)."""
    n_components, d = scatters.shape[:2]
    covariances, factors = np.empty(scatters.shape), np.zeros(scatters.shape)
    held, is_definite = np.zeros(n_components), np.zeros(n_components, np.int64)
    job = Update(ridge=floor[1], clamps=floor[2], d=d).set(
        scatters=scatters, counts=counts, floor=floor[0], added=np.empty(n_components * d)
    )
    job.set(covariances=covariances, factors=factors, held=held, is_definite=is_definite)
    work = scatters[0].size * (d + 100 if kernel is update_full else 1)
    threads.run(kernel.address(), job, n_components, n_components * work)
    return Factored(covariances, factors, held, all(is_definite.tolist()))


@fields
class Products(Record):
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
    if left.size * p < 2000:  # a kernel takes 8 microseconds to set up
        return np.einsum("...ij,...kj->...ik", left, right, dtype=np.float64, order="C")
    out = np.empty((*left.shape[:-1], p))
    job = Products(m=m, p=p, d=d).set(left=left, right=right, out=out)
    items = out.size // p
    threads.run(multiply.address(), job, items, out.size * d)
    return out
