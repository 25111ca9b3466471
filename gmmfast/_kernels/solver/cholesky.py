"""The covariance update: divide, regularise, factorise and invert, in parallel.

LAPACK is avoided because even a tiny call leaves its threads spinning against ours.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import threads
from ..compiler import Doubles, Integers, Kernel, Record, new, routine
from ..compiler.workspace import array, constant, shared
from ..elementary import add_multiple, dot, fill
from ..products import BLOCK, CHUNK, add_product
from ..threads.team import Team, for_each
from ..vectors import put, scale
from .scales import GRID_FLOOR
from .sizes import Sizes

FLAT = 0.9  # of a variance, that the floor has added
_SHARED_CUBES = 10_000  # of d, in all the matrices: ten of 10 columns take 30 microseconds
_SHARED_FROM = 20_000  # elements that a block reads, from which threads share a single matrix


class Update(Record):
    team: Team = shared()
    scatters: Doubles  # (K, d, d), or (K, d) for the diagonal kernel
    counts: Doubles  # (K,)
    floor: Doubles  # (d,)
    errors: Doubles  # (d,): over the root of the count, a further floor, if it `has_errors`
    has_errors: int
    coarse: Doubles = array("K", "d")  # if it `has_coarse`: the floor of what is not flat
    has_coarse: int
    caps: Doubles  # (d,): no floor exceeds these, if it `has_caps`
    has_caps: int
    repeats: float  # the weight of one observation
    ridge: float
    clamps: int  # 0 adds the floor; 1 adds only what a column's conditional variance lacks of it
    d: int = constant()
    covariances: Doubles  # scatter / count + diag(added). It may be `scatters` itself
    factors: Doubles  # upper triangular U with U U' = inverse(covariance)
    added: Doubles = array("K", "d")
    # trace(precision @ diag(added)): in effect, the directions whose variance the floor has set.
    floored: Doubles = array("K")
    is_definite: Integers = array("K")  # zeros on entry. Where it stays so, the rest is undefined


@routine
def _floor_of(job: Update, k: int, j: int, variance: float, marginal: float) -> float:
    """Return the floor under a column's variance given the columns before it."""
    cap = job.caps[j] if job.has_caps else math.inf
    if marginal < (1 - FLAT) * cap:  # n rows on one value leave another a chance of about 1 / n
        cap = max(cap, job.floor[j] / GRID_FLOOR * job.repeats / job.counts[k])
    floor = min(job.floor[j], cap)
    if job.has_coarse and variance > (1 - FLAT) * floor:
        floor = max(floor, min(job.coarse[k * job.d + j], cap))
    return max(floor, job.errors[j] / math.sqrt(job.counts[k])) if job.has_errors else floor


@routine
def _subtract_above(job: Update, k: int, first: int, piece: int) -> None:
    """From some columns of a block of rows, what the rows above it explain."""
    d, j = job.d, first + piece * CHUNK
    R, rows, width = job.factors + k * d * d, min(d - first, BLOCK), min(d - j, CHUNK)
    add_product(R + first * d + j, -1.0, R + first, 1, d, R + j, d, rows, width, first)


@routine
def _subtract_below(job: Update, k: int, first: int, piece: int) -> None:
    """The same for the inverse, from the rows below."""
    d, stop = job.d, first + BLOCK
    U, j = job.factors + k * d * d, stop + piece * CHUNK
    below, width = U + stop * d, min(d - j, CHUNK)
    add_product(
        U + first * d + j, -1.0, below + first, 1, d, below + j, d, BLOCK, width, j + width - stop
    )


@routine
def _eliminate(job: Update, k: int, first: int, stop: int) -> None:
    """A block of rows of Cholesky's upper R, in the place of the factor. It has reciprocals on its
    diagonal, and R' below.

    The pivots are the columns' variances given the columns before them, so the clamp is a modified
    Cholesky factorisation (Gill and Murray, 1974), at no extra cost.
    """
    d, each = job.d, 1.0 / job.counts[k]
    scatter, R, added = job.scatters + k * d * d, job.factors + k * d * d, job.added + k * d
    for i in range(first, stop):
        scale(R + i * d + first, scatter + i * d + first, each, d - first)
    pieces = (d - first + CHUNK - 1) // CHUNK if first else 0
    for_each(job.team, pieces, first * (d - first) > _SHARED_FROM, _subtract_above, job, k, first)
    for i in range(first, stop):
        row = R + i * (d + 1)
        for p in range(first, i):
            add_multiple(row, R + p * d + i, -R[p * d + i], d - i)
        variance = scatter[i * (d + 1)] * each
        floor = _floor_of(job, k, i, row[0], variance)
        # An extrapolated scatter can be indefinite. That must not eat into the floor.
        counted = row[0] if job.clamps else min(row[0] + 1e-13 * variance, 0.0)
        added[i] = max(floor - counted, variance * job.ridge) if floor > 0 else 0.0
        row[0] = 1 / math.sqrt(row[0] + added[i])
        scale(row + 1, row + 1, row[0], d - i - 1)
    for j in range(first + 1, d):
        for i in range(first, min(j, stop)):
            R[j * d + i] = R[i * d + j]


@routine
def _invert(job: Update, k: int, first: int, stop: int) -> None:
    """A block of rows of U, from R U = I and the rows below it. It uses up their part of R'."""
    d, U = job.d, job.factors + k * job.d * job.d
    for i in range(first, stop):
        put(U + i * (d + 1) + 1, 0.0, d - i - 1)
    pieces = (d - stop + CHUNK - 1) // CHUNK
    is_large = (d - stop) * (d - stop) > 2 * _SHARED_FROM
    for_each(job.team, pieces, is_large, _subtract_below, job, k, first)
    for i in range(stop - 1, first - 1, -1):
        row = U + i * d
        for p in range(i + 1, stop):
            add_multiple(row + p, U + p * (d + 1), -U[p * d + i], d - p)
        scale(row + i + 1, row + i + 1, row[i], d - i - 1)
    for j in range(first + 1, d):
        fill(U + j * d + first, min(j, stop) - first, 0.0)


@routine
def _update_matrix(job: Update, k: int) -> None:
    d, U, covariance = job.d, job.factors + k * job.d * job.d, job.covariances + k * job.d * job.d
    for first in range(0, d, BLOCK):
        if not job.team.is_stopped:
            _eliminate(job, k, first, min(first + BLOCK, d))
    for first in range((d - 1) // BLOCK * BLOCK, -1, -BLOCK):
        if not job.team.is_stopped:
            _invert(job, k, first, min(first + BLOCK, d))
    scale(covariance, job.scatters + k * d * d, 1.0 / job.counts[k], d * d)
    job.floored[k] = 0.0
    job.is_definite[k] = 1
    for i in range(d):
        row, added = U + i * (d + 1), job.added[k * d + i]
        covariance[i * (d + 1)] += added
        job.floored[k] += added * dot(row, row, d - i)
        job.is_definite[k] = job.is_definite[k] and 0 < row[0] < math.inf


@Kernel
def update_full(job: Update, size: int) -> None:
    for_each(job.team, size, size * job.d * job.d * job.d > _SHARED_CUBES, _update_matrix, job)


@routine
def _update_variances(job: Update, k: int) -> None:
    floored, is_definite = 0.0, 1
    for j in range(job.d):
        at = k * job.d + j
        variance = job.scatters[at] / job.counts[k]
        job.added[at] = added = max(
            _floor_of(job, k, j, variance, variance) - (variance if job.clamps else 0.0), 0.0
        )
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
    covariances, factors = np.empty(scatters.shape), np.empty(scatters.shape)
    work = scatters.size * (d + 100 if kernel is update_full else 1)
    job = new(Update, Sizes(d, n_components, threads.workers_for(n_components * d, work)))
    job.set(scatters=scatters, counts=counts, covariances=covariances, factors=factors)
    job.floor, job.ridge, job.clamps = floor
    threads.launch(kernel, work, job, n_components)
    return Factored(covariances, factors, job.floored, all(job.is_definite.tolist()))
