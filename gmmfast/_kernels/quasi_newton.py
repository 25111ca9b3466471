"""Limited-memory BFGS with EM's own step as the first guess (Jamshidian and Jennrich, 1997).

A point is log counts (K), means (K, d), then covariances in their layout. EM's step from a point
is the likelihood's gradient in the complete data's Fisher metric, whose diagonal stands in for it.
The estimated curvature is always that of a maximum, so the method is not drawn to saddles.
"""

import numpy as np

from . import threads
from .elementary import add_multiple
from .jit import Kernel
from .records import Doubles, Record, fields
from .simd import Cell, Int, Pointer, Value, loop, micro


@fields
class History(Record):
    moves: Doubles  # (ring, size): from each point to the next
    changes: Doubles  # (ring, size): by how much EM's step shrank over that move
    metric: Doubles  # (size,)
    step: Doubles  # (size,): EM's, from the newest point
    direction: Doubles  # (size,): the result
    scratch: Doubles  # (2, ring): each pair's curvature, then its coefficient
    newest: int
    pairs: int
    ring: int
    size: int


@micro
def _inner(a: Pointer, b: Pointer, metric: Pointer, size: Int) -> Value:
    whole, partial = size - size % a.lanes, Cell(a.splat(0, a.lanes))
    for i in loop(0, whole, a.lanes):
        partial += a.load(i, a.lanes) * metric.load(i, a.lanes) * b.load(i, a.lanes)
    total = Cell(partial.fold())
    for i in loop(whole, size):
        total += a[i] * metric[i] * b[i]
    return total


@Kernel
def two_loops(job: History, item: int, worker: int) -> None:
    """Nocedal's recursion. A pair that does not curve like a maximum is left out."""
    size, ring, metric, out = job.size, job.ring, job.metric, job.direction
    curvatures, coefficients = job.scratch, job.scratch + ring
    add_multiple(out, job.step, 1.0, size)
    for i in range(job.pairs):
        at = (job.newest + ring - i) % ring * size
        curvatures[i] = _inner(job.moves + at, job.changes + at, metric, size)
        if curvatures[i] > 0:
            coefficients[i] = _inner(job.moves + at, out, metric, size) / curvatures[i]
            add_multiple(out, job.changes + at, -coefficients[i], size)
    for i in range(job.pairs - 1, -1, -1):
        at = (job.newest + ring - i) % ring * size
        if curvatures[i] > 0:
            back = _inner(job.changes + at, out, metric, size) / curvatures[i]
            add_multiple(out, job.moves + at, coefficients[i] - back, size)


def direction(history: History, metric: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where the maximum lies from the newest point, and whether the last move curved like one."""
    out, scratch = np.zeros(history.size), np.ones(2 * history.ring)
    history.set(metric=metric, step=step, direction=out, scratch=scratch)
    threads.run(two_loops.address(), history, 1)
    return out, bool(scratch[0] > 0)
