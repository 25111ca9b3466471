"""Axes that diagonalise scatter matrices, by plane rotations.

For one matrix this is Jacobi's eigenvalue method, which keeps small eigenvalues accurate when
columns differ in scale. For several it finds the common axes of the EVE and VVE models.
"""

import math

import numpy as np

from .. import threads
from ..compiler import Doubles, Kernel, Record, micro, new, routine
from ..compiler.simd import Int, Pointer, Value, in_registers, loop
from ..compiler.workspace import array, constant, shared
from ..elementary import dot
from ..threads.team import Team, share
from ..vectors import copy, largest, put
from .sizes import Sizes

MOST_SWEEPS = 30  # Jacobi converges quadratically, in under ten
WORK = 300  # multiply-adds that take as long as all of them, over d^3


class Rotation(Record):
    """Each item turns one set of axes against `group` matrices."""

    team: Team = shared()
    rotate: int = constant(lambda s: ROTATE.address())
    scatters: Doubles  # (items, group, d, d)
    counts: Doubles  # (group,)
    equal_volumes: int
    axes: Doubles  # (items, d, d), one axis a row: the start, and the result
    turned: Doubles = array("K", "d", "d")  # axes @ scatter @ axes'
    values: Doubles = array("K", "d")  # the variances along them, once they are found
    scratch: Doubles = array(lambda s: s.K + 1, lambda s: s.d + 1)  # (items, d + group)
    group: int
    d: int = constant()
    sweeps: int
    tolerance: float  # on the gain of a sweep, in log-likelihood per row


@micro
def _turn(a: Pointer, b: Pointer, d: Int, cos: Value, sin: Value) -> None:
    """Rotate two rows."""
    for j, lanes in in_registers(d, a.lanes):
        u, v = a.load(j, lanes), b.load(j, lanes)
        a.store(j, u * cos + v * sin)
        b.store(j, v * cos - u * sin)


@micro
def _turn_symmetric(matrix: Pointer, d: Int, i: Int, j: Int, cos: Value, sin: Value) -> None:
    """Rotate rows i and j, and the same columns."""
    a, b, c = matrix[i * d + i], matrix[j * d + j], matrix[i * d + j]
    _turn(matrix + i * d, matrix + j * d, d, cos, sin)
    for row in loop(0, d):
        matrix[row * d + i], matrix[row * d + j] = matrix[i * d + row], matrix[j * d + row]
    change = sin * (2.0 * cos * c + sin * (b - a))
    matrix[i * d + i], matrix[j * d + j] = a + change, b - change
    matrix[i * d + j] = matrix[j * d + i] = c * (cos * cos - sin * sin) + cos * sin * (b - a)


def _rotate(job: Rotation, item: int, worker: int) -> None:
    """Lower the sum over k and j of s_k W_k[j, j] / (the same before the rotation).

    With s_k the count (VVE) or the geometric mean of W_k's diagonal (EVE), that sum bounds the
    M step's objective, and one angle minimises it in each plane: (cos 2t, sin 2t) is along
    sum over k of s_k (1 / W_jj - 1 / W_ii) ((W_ii - W_jj) / 2, W_ij).
    """
    d, group, size = job.d, job.group, job.d * job.d
    axes, turned = job.axes + item * size, job.turned + item * group * size
    column, strength = job.scratch + item * (d + group), job.scratch + item * (d + group) + d
    for k in range(group):
        scatter, out = job.scatters + (item * group + k) * size, turned + k * size
        for i in range(0 if job.team.is_stopped else d):
            for j in range(d):
                column[j] = dot(scatter + j * d, axes + i * d, d)
            for j in range(i + 1):
                out[i * d + j] = out[j * d + i] = dot(column, axes + j * d, d)
    for _ in range(job.sweeps):
        gain = total = 0.0
        for k in range(group):
            strength[k] = job.counts[k] if group > 1 else 1.0
            if job.equal_volumes:
                logs = 0.0
                for j in range(d):
                    logs += math.log(turned[k * size + j * (d + 1)])
                strength[k] = math.exp(logs / d)
            total += strength[k]
        for i in range(d):
            for j in range(0 if job.team.is_stopped else i):
                x = y = 0.0
                for k in range(group):
                    matrix = turned + k * size
                    a, b = abs(matrix[i * (d + 1)]), abs(matrix[j * (d + 1)])
                    pull = strength[k] * (a - b) / (a * b)
                    if group == 1:  # only the sign matters, and equal variances must turn too
                        pull = (1 if a >= b else -1) / max(min(a, b), 1e-30 * (a + b))
                    x += pull * (a - b) / 2
                    y += pull * matrix[i * d + j]
                scale = max(x, abs(y))
                if not scale > 0:
                    continue
                x, y = x / scale, y / scale
                length = math.sqrt(x * x + y * y)
                step = scale * y * y / (length + x) / total
                if step * size > job.tolerance:
                    gain += step
                    cos = math.sqrt((length + x) / (2 * length))
                    sin = y / (2 * length * cos)
                    _turn(axes + i * d, axes + j * d, d, cos, sin)
                    for k in range(group):
                        _turn_symmetric(turned + k * size, d, i, j, cos, sin)
        if gain <= job.tolerance:
            break


ROTATE: Kernel = Kernel(_rotate)


@routine
def rotate_all(job: Rotation, scatters: Doubles, items: int, axes: Doubles) -> None:
    job.scatters = scatters
    job.axes = axes
    share(job.team, job.rotate, job, items, items * job.d * job.d * job.d > 100_000)


@routine
def decompose(job: Rotation, scatters: Doubles, size: int, axes: Doubles, is_warm: int) -> None:
    """Falling eigenvalues into `job.values`, and eigenvectors as rows. If it `is_warm`, `axes`
    holds a guess at them."""
    d = job.d
    if not is_warm:
        put(axes, 0.0, size * d * d)
        for at in range(size * d):
            axes[at * d + at % d] = 1.0
    job.group = 1
    job.equal_volumes = 0
    job.sweeps = MOST_SWEEPS
    job.tolerance = 1e-22
    rotate_all(job, scatters, size, axes)
    for k in range(size):
        values, own = job.values + k * d, axes + k * d * d
        for j in range(d):
            values[j] = job.turned[k * d * d + j * (d + 1)]
        for j in range(d - 1):
            other = j + largest(values + j, d - j)
            if other > j:
                values[j], values[other] = values[other], values[j]
                copy(job.scratch, own + j * d, d)
                copy(own + j * d, own + other * d, d)
                copy(own + other * d, job.scratch, d)


@Kernel
def _decompose_once(job: Rotation) -> None:
    decompose(job, job.scatters, 1, job.axes, 0)


def eigen(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Falling eigenvalues (d,) and eigenvectors as rows (d, d) of a semi-definite matrix."""
    d, axes = len(scatter), np.empty(scatter.shape)
    job = new(Rotation, Sizes(d)).set(scatters=scatter, axes=axes)
    threads.launch(_decompose_once, WORK * d**3, job)
    return job.values[0], axes
