"""The leading principal axes of some rows, by subspace iteration from a random start."""

import math

from ..compiler import Doubles, Kernel, Record, routine
from ..compiler.workspace import array, constant, part, shared
from ..passes.tiles import RowsRecord
from ..products import BLOCK, add_product
from ..threads.team import Team, for_each
from ..vectors import add, inner, put, scale
from .lloyd import Random, uniform
from .sizes import Sizes

_ROUNDS = 3  # with 2, the adjusted Rand index on MNIST falls from 0.47 to 0.42
_PIECE = 8 * BLOCK  # rows of a product that a worker takes


def _pitch(sizes: Sizes) -> int:
    return -(-sizes.K // BLOCK) * BLOCK


class Subspace(Record):
    """Of K axes."""

    team: Team = shared()
    rows: RowsRecord = part()
    random: Random = part()
    d: int = constant()
    count: int = constant("K")
    pitch: int = constant(_pitch)  # in whole registers
    factors: Doubles  # (d,): that the columns are multiplied by
    axes: Doubles = array("d", _pitch)  # as columns, times those factors
    basis: Doubles = array("K", "d")  # the same as orthonormal rows, without them
    scores: Doubles = array("n", _pitch)
    offsets: Doubles = array(_pitch)  # the scores' mean, which is taken from them


@routine
def _times_rows(job: Subspace, is_transposed: int, piece: int) -> None:
    """A piece of scores = X axes, or of axes = X' scores."""
    rows, first, pitch = job.rows, piece * _PIECE, job.pitch
    out, other = job.scores, job.axes
    across, along = rows.row_stride, rows.column_stride
    length, depth = rows.n, job.d
    if is_transposed:
        out, other, across, along, length, depth = other, out, along, across, depth, length
    count = min(length - first, _PIECE)
    put(out + first * pitch, 0.0, count * pitch)
    add_product(
        out + first * pitch,
        1.0,
        rows.X + first * across,
        across,
        along,
        other,
        pitch,
        count,
        pitch,
        depth,
    )


@routine
def _multiply(job: Subspace, is_transposed: int) -> None:
    pieces = ((job.d if is_transposed else job.rows.n) + _PIECE - 1) // _PIECE
    for_each(job.team, pieces, 1, _times_rows, job, is_transposed)


@routine
def _centre(job: Subspace, weighs: int) -> None:
    rows, pitch = job.rows, job.pitch
    put(job.offsets, 0.0, pitch)
    for i in range(rows.n):
        add(
            job.offsets,
            job.scores + i * pitch,
            (rows.weights[i] if rows.weighted else 1.0) / rows.weight,
            pitch,
        )
    for i in range(rows.n):
        add(job.scores + i * pitch, job.offsets, -1.0, pitch)
        if weighs and rows.weighted:
            scale(
                job.scores + i * pitch, job.scores + i * pitch, rows.weights[i] / rows.weight, pitch
            )


@routine
def _orthonormalise(job: Subspace) -> None:
    """By Gram and Schmidt. Where the rows span fewer directions, the other axes are zero."""
    d, pitch = job.d, job.pitch
    for a in range(job.count):
        axis = job.basis + a * d
        for j in range(d):
            axis[j] = job.axes[j * pitch + a] * job.factors[j]
        before = inner(axis, axis, d)
        for b in range(a):
            add(axis, job.basis + b * d, -inner(axis, job.basis + b * d, d), d)
        after = inner(axis, axis, d)
        scale(axis, axis, 1 / math.sqrt(after) if after > 1e-20 * before else 0.0, d)
        for j in range(d):
            job.axes[j * pitch + a] = axis[j] * job.factors[j]


@Kernel
def find_axes(job: Subspace) -> None:
    for j in range(job.d):
        for a in range(job.count):
            job.axes[j * job.pitch + a] = (uniform(job.random) - 0.5) * job.factors[j]
    for _ in range(_ROUNDS):
        _multiply(job, 0)
        _centre(job, 1)
        _multiply(job, 1)
        _orthonormalise(job)
    _multiply(job, 0)
    _centre(job, 0)
