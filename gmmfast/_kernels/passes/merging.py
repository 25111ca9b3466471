"""The end of a pass: the slabs' sums, added in order and turned into statistics."""

from ..compiler import Doubles, Kernel, routine
from ..elementary import LN2, add_multiple, epsilon
from .sums import (
    COUNT,
    DIAGONAL,
    FIRSTS,
    FULL,
    KEPT,
    LIKELIHOOD,
    LOGS,
    NOISE,
    SHARE,
    SLAB_HEADER,
    SPHERICAL,
    TRACE,
)
from .tiles import Sweep

# A mass this far under its expected share may have lost rows that mattered.
STARVED = 1 / 64
# A difference that keeps less than this part of its terms has lost too many digits.
LEAST_KEPT_32, LEAST_KEPT_64 = 1e-2, 1e-5


@Kernel
def merge_likelihood(job: Sweep, item: int, worker: int) -> None:
    job.log_likelihood, job.noise_count, job.inexact = 0.0, 0.0, 0
    for slab in range(job.slabs):
        header = job.sums + slab * job.slab_size
        header[LIKELIHOOD] *= LN2
        job.log_likelihood += header[LIKELIHOOD]
        job.noise_count += header[NOISE]


@routine
def _mirror(matrix: Doubles, d: int) -> None:
    """The lower triangle into the upper, a cache line at a time."""
    for first in range(0, d, 8):
        for j in range(min(first + 8, d)):
            for i in range(max(first, j + 1), min(first + 8, d)):
                matrix[j * d + i] = matrix[i * d + j]


@Kernel
def merge(job: Sweep, k: int, worker: int) -> None:
    """Add component k's slabs in order, and move its moments from the centre to their own mean.

    Flags the pass when the mass fell far below its share of the rows left out, or when the mean
    moved so far that scatter = seconds - count * step^2 kept too few digits.
    """
    d, wide, order = job.d, job.wide, job.order
    sums = job.sums + SLAB_HEADER + k * job.component_size
    for slab in range(1, job.slabs):
        add_multiple(sums, sums + slab * job.slab_size, 1.0, job.component_size)
    count, steps, seconds = sums[COUNT], sums + FIRSTS, sums + FIRSTS + wide
    job.counts[k] = count
    if job.reweigh:
        job.tails[2 * k] = sums[SHARE]
        job.tails[2 * k + 1] = sums[LOGS]
    if count < STARVED * job.shares[k] * (job.rows.n - sums[KEPT]):
        job.inexact = 1
    eps = epsilon(job.centres)
    least_kept = LEAST_KEPT_32 if eps > 1e-10 else LEAST_KEPT_64
    moved = 0.0
    for i in range(d):
        centre = job.centres[k * wide + i]
        steps[i] = step = steps[i] / count if count > 0 else 0.0
        job.new_means[k * d + i] = job.origin[i] + (centre + step)
        shift = count * step * step
        move = job.origin[i] - job.about[k * d + i] + (centre + step)
        moved += count * move * move
        if order >= DIAGONAL:
            scatter = max(seconds[i * (wide + 1) if order == FULL else i] - shift, 0.0)
            job.scatters[(k * d + i) * d + i if order == FULL else k * d + i] = scatter
            if scatter < least_kept * shift and abs(step) > 4 * eps * abs(job.about[k * d + i]):
                job.inexact = 1
        if order == FULL:
            row = job.scatters + (k * d + i) * d
            for j in range(i):
                row[j] = seconds[i * wide + j] - count * step * steps[j]
    if order == FULL:
        _mirror(job.scatters + k * d * d, d)
    if order == SPHERICAL:
        job.scatters[k] = max(sums[TRACE] - moved, 0.0) / d
        if sums[TRACE] - moved < least_kept * moved:
            job.inexact = 1
