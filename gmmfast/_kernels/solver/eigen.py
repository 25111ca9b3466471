"""Eigenvectors inside the solver, by the plane rotations of `axes`."""

from ..compiler.records import Doubles
from ..compiler.routines import routine
from ..threads.team import share
from ..vectors import copy, largest, put
from .regularisation import Scratch
from .rotations import MOST_SWEEPS


@routine
def rotate(scratch: Scratch, scatters: Doubles, items: int, axes: Doubles) -> None:
    job = scratch.rotation
    job.scatters, job.counts, job.axes = scatters, scratch.counts, axes
    share(scratch.team, scratch.rotate, job, items, items * job.d * job.d * job.d > 100_000)


@routine
def decompose(scratch: Scratch, scatters: Doubles, size: int, axes: Doubles, is_warm: int) -> None:
    """Falling eigenvalues into `scratch.values`, and eigenvectors as rows. If it `is_warm`, `axes`
    holds a guess at them."""
    job, d = scratch.rotation, scratch.rotation.d
    if not is_warm:
        put(axes, 0.0, size * d * d)
        for at in range(size * d):
            axes[at * d + at % d] = 1.0
    job.group, job.equal_volumes, job.sweeps, job.tolerance = 1, 0, MOST_SWEEPS, 1e-22
    rotate(scratch, scatters, size, axes)
    for k in range(size):
        values, own = scratch.values + k * d, axes + k * d * d
        for j in range(d):
            values[j] = job.turned[k * d * d + j * (d + 1)]
        for j in range(d - 1):
            other = j + largest(values + j, d - j)
            if other > j:
                values[j], values[other] = values[other], values[j]
                copy(scratch.vector, own + j * d, d)
                copy(own + j * d, own + other * d, d)
                copy(own + other * d, scratch.vector, d)
