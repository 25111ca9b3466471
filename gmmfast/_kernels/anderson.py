"""The linear algebra of Anderson acceleration, which on small data would cost more than a pass."""

import math
from typing import NamedTuple

import numpy as np

from . import threads
from .elementary import dot
from .jit import Kernel
from .records import Doubles


class History(NamedTuple):
    """Packed statistics are counts (K), means (K, d), then scatters in their layout."""

    outputs: Doubles  # (ring, size): what each step's pass gave
    aims: Doubles  # (ring, size): what each step's mixture was updated from
    variances: Doubles  # (rows, columns) of the newest mixture; rows is 1 if tied
    scratch: Doubles  # (steps + 1, size), then (steps, steps)
    leap: Doubles  # (size + 1,): the result, then whether it goes EM's way
    newest: int
    steps: int
    ring: int
    size: int
    n_components: int
    d: int
    rows: int
    columns: int


@Kernel
def fill_metric(job: History, item: int, worker: int) -> None:
    """Weights near the Fisher metric's diagonal, so that no column's units count."""
    n_components, d, columns, metric = job.n_components, job.d, job.columns, job.scratch
    counts, total = job.outputs + job.newest * job.size, 0.0
    for k in range(n_components):
        total += counts[k]
    block = (job.size - n_components * (1 + d)) // job.rows
    for k in range(n_components):
        count, variances = counts[k] + 1e-7 * total, job.variances + k % job.rows * columns
        metric[k] = 1 / math.sqrt(count)
        for j in range(d):
            metric[n_components + k * d + j] = math.sqrt(count / variances[j % columns])
        for at in range(block if k < job.rows else 0):
            a, b = variances[at % columns], variances[at // columns if block > columns else at]
            weight = 1 / math.sqrt(count if job.rows > 1 else total) / math.sqrt(a) / math.sqrt(b)
            metric[n_components * (1 + d) + k * block + at] = weight


@Kernel
def find_leap(job: History, item: int, worker: int) -> None:
    """From the newest output to the combination of outputs with the least residual."""
    size, m, metric, leap = job.size, job.steps, job.scratch, job.leap
    residuals, gram = job.scratch + size, job.scratch + (m + 1) * size
    for i in range(m):  # newest first; the older ones become differences from it
        at = (job.newest + job.ring - i) % job.ring * size
        for p in range(size):
            residual = (job.outputs[at + p] - job.aims[at + p]) * metric[p]
            residuals[i * size + p] = residual - residuals[p] if i else residual
        for j in range(i + 1):
            gram[i * m + j] = gram[j * m + i] = dot(
                residuals + i * size, residuals + j * size, size
            )
        gram[i * m + i] = gram[i * m + i] * (1 + 1e-5) + 1e-300
    for i in range(1, m):  # Gauss-Jordan, with the right-hand side in column 0
        for row in range(1, m):
            multiple = gram[row * m + i] / gram[i * m + i] if row != i else 0.0
            for j in range(m):
                gram[row * m + j] -= multiple * gram[i * m + j]
    newest, along = job.outputs + job.newest * size, 0.0
    for i in range(1, m):
        older = job.outputs + (job.newest + job.ring - i) % job.ring * size
        share = gram[i * m] / gram[i * m + i]
        for p in range(size):
            leap[p] += share * (newest[p] - older[p])
    for p in range(size):
        along += leap[p] * metric[p] * residuals[p]
    leap[size] = along


def leap(
    outputs: np.ndarray, aims: np.ndarray, newest: int, steps: int, shape: tuple[int, ...],
    variances: np.ndarray,
) -> np.ndarray | None:  # fmt: skip
    """The jump from ``outputs[newest]``, using the last `steps` rows of both rings.

    None if it goes against EM's own direction, as it does on the way out of a saddle.
    """
    ring, size = outputs.shape
    result, scratch = np.zeros(size + 1), np.empty((steps + 1) * size + steps * steps)
    fields = outputs.ravel(), aims.ravel(), variances.ravel(), scratch, result
    program = np.array((fill_metric.address(), 1, 1, 0, find_leap.address(), 1, 1, 0), np.int64)
    sizes = newest, steps, ring, size, *shape, *variances.shape
    threads.run_program(History, fields + sizes, program, 1)
    return result[:-1] if result[-1] > 0 else None
