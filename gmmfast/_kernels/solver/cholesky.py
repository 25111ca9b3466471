"""The covariance update: divide, regularise, factorise and invert, in parallel.

LAPACK is avoided because even a tiny call leaves its threads spinning against ours.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import threads
from ..compiler import Doubles, Integers, Kernel, Record, new, routine
from ..compiler.workspace import array, constant, shared
from ..elementary import dot
from ..threads.team import Team, for_each
from .sizes import Sizes

_BLOCK = 32  # rows and columns in a piece of a factorisation


class Update(Record):
    team: Team = shared()
    scatters: Doubles  # (K, d, d), or (K, d) for the diagonal kernel
    counts: Doubles  # (K,)
    floor: Doubles  # (d,)
    ridge: float
    clamps: int  # 0 adds the floor; 1 adds only what a column's conditional variance lacks of it
    d: int = constant()
    covariances: Doubles  # scatter / count + diag(added)
    factors: Doubles  # upper triangular U with U U' = inverse(covariance); zeros on entry
    added: Doubles = array("K", "d")
    # trace(precision @ diag(added)): in effect, the directions whose variance the floor has set.
    floored: Doubles = array("K")
    is_definite: Integers = array("K")  # zeros on entry. Where it stays so, the rest is undefined


@routine
def _eliminate(job: Update, k: int, first: int, stop: int, left: int, right: int) -> None:
    """Some rows of Cholesky's L, in the columns from `left` up to `right`. L takes the place of the
    covariance, with reciprocals on its diagonal.

    The pivots are the columns' variances given the columns before them, so the clamp is a modified
    Cholesky factorisation (Gill and Murray, 1974), at no extra cost.
    """
    d, scale = job.d, 1.0 / job.counts[k]
    scatter, root, added = job.scatters + k * d * d, job.covariances + k * d * d, job.added + k * d
    for i in range(first, stop):
        row = root + i * d
        for j in range(left, min(i, right)):
            row[j] = (scatter[i * d + j] * scale - dot(row, root + j * d, j)) * root[j * d + j]
        if i < right:
            variance, floor = scatter[i * d + i] * scale, job.floor[i]
            pivot = variance - dot(row, row, i)
            # An extrapolated scatter can be indefinite. That must not eat into the floor.
            counted = pivot if job.clamps else min(pivot + 1e-13 * variance, 0.0)
            added[i] = max(floor - counted, variance * job.ridge) if floor > 0 else 0.0
            row[i] = 1 / math.sqrt(pivot + added[i])


@routine
def _invert(job: Update, parts: int, item: int) -> None:
    """One in every few rows of U, from L U' = I."""
    d, k = job.d, item // parts
    for i in range(d):
        row, factor = job.covariances + (k * d + i) * d, job.factors + k * d * d
        for j in range(item % parts, i + 1, parts):
            before = dot(row + j, factor + j * (d + 1), i - j)
            factor[j * d + i] = -before * row[i] if j < i else row[i]


@routine
def _finish(job: Update, k: int) -> None:
    d = job.d
    scale = 1.0 / job.counts[k]
    floored = 0.0
    is_definite = 1
    scatter, covariance = job.scatters + k * d * d, job.covariances + k * d * d
    for i in range(d):
        row, added = job.factors + k * d * d + i * (d + 1), job.added[k * d + i]
        for j in range(d):
            covariance[i * d + j] = scatter[i * d + j] * scale
        covariance[i * d + i] += added
        floored += added * dot(row, row, d - i)
        is_definite = is_definite and 0 < row[0] < math.inf
    job.floored[k], job.is_definite[k] = floored, is_definite


@routine
def _update_whole(job: Update, k: int) -> None:
    _eliminate(job, k, 0, job.d, 0, job.d)
    _invert(job, 1, k)
    _finish(job, k)


@routine
def _eliminate_block(job: Update, block: int, left: int, item: int) -> None:
    """In one of the blocks of rows that are left: the columns of the block before this one. This
    block then has all that its own columns need."""
    first, k = (block + item % left) * _BLOCK, item // left
    right = (block if item % left else block + 1) * _BLOCK
    _eliminate(job, k, first, min(first + _BLOCK, job.d), max(block - 1, 0) * _BLOCK, right)


@Kernel
def update_full(job: Update, size: int) -> None:
    """Large matrices go in blocks, for more threads and for Ctrl-C. That changes no entry's
    arithmetic."""
    team, d, blocks = job.team, job.d, (job.d + _BLOCK - 1) // _BLOCK
    if d < 128 or (d < 512 and size >= team.workers):
        for_each(team, size, size * d * d * d > 400_000, _update_whole, job)
        return
    for block in range(blocks):
        for_each(team, size * (blocks - block), 1, _eliminate_block, job, block, blocks - block)
    for_each(team, size * blocks, 1, _invert, job, blocks)
    for_each(team, size, 1, _finish, job)


@routine
def _update_variances(job: Update, k: int) -> None:
    floored, is_definite = 0.0, 1
    for j in range(job.d):
        at = k * job.d + j
        variance = job.scatters[at] / job.counts[k]
        job.added[at] = added = max(job.floor[j] - (variance if job.clamps else 0.0), 0.0)
        job.covariances[at] = variance = variance + added
        job.factors[at] = 1 / math.sqrt(variance)
        floored += added / variance
        is_definite = is_definite and 0 < variance < math.inf
    job.floored[k], job.is_definite[k] = floored, is_definite


@Kernel
def update_diagonal(job: Update, size: int) -> None:
    for_each(job.team, size, size * job.d > 20_000, _update_variances, job)


class Factored(NamedTuple):
    covariances: np.ndarray
    factors: np.ndarray
    floored: np.ndarray  # see `Update`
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
    work = scatters.size * (d + 100 if kernel is update_full else 1)
    job = new(Update, Sizes(d, n_components, threads.workers_for(n_components * d, work)))
    job.set(scatters=scatters, counts=counts, covariances=covariances, factors=factors)
    job.floor, job.ridge, job.clamps = floor
    threads.launch(kernel, work, job, n_components)
    return Factored(covariances, factors, job.floored, all(job.is_definite.tolist()))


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
    (m, d) = left.shape[-2:]
    p = right.shape[-2]
    if left.size * p < 2000:  # a kernel takes 8 microseconds to set up
        return np.einsum("...ij,...kj->...ik", left, right, dtype=np.float64, order="C")
    out = np.empty((*left.shape[:-1], p))
    job = Products(m=m, p=p, d=d, left=left, right=right, out=out)
    items = out.size // p
    threads.run(multiply, job, items, out.size * d)
    return out
