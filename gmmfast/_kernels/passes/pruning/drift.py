"""How far each component has changed since the last pass."""

import math

from ...compiler import Doubles, Kernel, routine
from ...elementary import LN2, add_multiple, dot, fill
from ..densities import TO_BITS
from ..tiles import Sweep


@routine
def _is_below(matrix: Doubles, limit: float, root: Doubles, d: int) -> int:
    """Whether every eigenvalue is below the limit: limit I - matrix then has a Cholesky root."""
    for i in range(d):
        row = root + i * d
        for j in range(i):
            row[j] = (-matrix[i * d + j] - dot(row, root + j * d, j)) * root[j * d + j]
        pivot = limit - matrix[i * d + i] - dot(row, row, i)
        if not pivot > 0:
            return 0
        row[i] = 1 / math.sqrt(pivot)
    return 1


@routine
def _stretch(job: Sweep, k: int, old: Doubles, new: Doubles, scratch: Doubles) -> float:
    """At most the least singular value of inv(old) new. `old` is used up."""
    state, d, most = job.pruning, job.d, 0.0
    if not state.is_square:
        for j in range(state.cell):
            most = max(most, old[j] / new[j])
        return 1 / most
    for later in range(d):  # T = inv(new) old, in place
        i = d - 1 - later
        for j in range(i + 1, d):
            add_multiple(old + i * d + j, old + j * d + j, -new[i * d + j], d - j)
        for j in range(i, d):
            old[i * d + j] /= new[i * d + i]
    for i in range(d):
        for j in range(i + 1):
            scratch[i * d + j] = dot(old + i * d + i, old + j * d + i, d - i)
        most = max(most, scratch[i * d + i])
    # The largest eigenvalue of T T^T is above its diagonal, by about as much as last time.
    margin = max(state.margins[k] / 2, 1e-3)
    while not _is_below(scratch, most * (1 + margin), scratch + d * d, d):
        margin *= 2
        if margin > 2 * d:
            return 0.0
    state.margins[k] = margin
    return 1 / math.sqrt(most * (1 + margin))


@routine
def _shift(job: Sweep, k: int, new: Doubles, whitened: Doubles) -> float:
    """How far the mean has moved, in the new whitened units."""
    state, d = job.pruning, job.d
    fill(whitened, d, 0.0)
    for i in range(d):
        move = job.means[k * d + i] - state.means[k * d + i]
        if state.is_square:
            add_multiple(whitened + i, new + i * d + i, move, d - i)
        else:
            whitened[i] = move * new[i * job.diagonal_stride]
        state.means[k * d + i] = job.means[k * d + i]
    return TO_BITS * math.sqrt(dot(whitened, whitened, d))


@Kernel
def drift(job: Sweep, k: int, worker: int) -> None:
    """Before the tiles: how component k has changed. The margins cover the bounds' rounding."""
    state, size = job.pruning, job.n_components
    if not k:
        job.is_ordered, job.row_order, job.stride = state.is_on, state.row_order, state.stride
        job.slabs, job.tile_rows = job.cuts[2 * state.is_on], job.cuts[2 * state.is_on + 1]
        state.mean_weight = 0.0
        for other in range(size):
            state.mean_weight += job.shares[other]
    if not state.is_on:
        return
    state.cutoffs[k] = math.log(job.shares[k]) / LN2
    state.reaches[k] = job.panels[k * job.panel_size] - state.cutoffs[k]
    new, old = job.factors + k * job.factor_stride, state.factors + k * job.factor_stride
    scratch = state.matrices + worker * 2 * max(state.cell, job.d)
    state.shifts[k] = _shift(job, k, new, scratch) * (1 + 1e-6)
    if job.factor_stride or not k:
        stretch = _stretch(job, k, old, new, scratch) * (1 - 1e-6) if state.size == size else 0.0
        fill(state.stretches + k, 1 if job.factor_stride else size, stretch)
        for at in range(state.cell):
            old[at] = new[at]
