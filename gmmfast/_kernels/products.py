"""Matrix products in register blocks, for the routines that take d^3 steps.

BLAS is avoided because even a tiny call leaves its threads spinning against ours. In all of these,
A[i, p] is ``a[i * across + p * along]``, and the rows of B and of C are `pitch` apart.
"""

from collections.abc import Callable

import numpy as np

from . import threads
from .compiler import Doubles, Kernel, Record, micro, routine
from .compiler.simd import Cell, Int, Pointer, Value, loop
from .compiler.target import REGISTERS
from .vectors import put

BLOCK = 8  # rows of C that callers take at a time
CHUNK = 48  # columns, in whole register blocks, within which no zeros of a triangle are skipped


def _in_blocks(
    a: Pointer,
    steps: tuple[Int, Int],
    b: Pointer,
    pitch: Int,
    shape: tuple[Int, ...],
    use: Callable[[Int, Value], None],
) -> None:
    """``use(place in C, vector)`` gets each part of A @ B, whose shape is rows, columns, depth."""
    (across, along), (rows, columns, depth), done = steps, shape, Cell(0)
    for count, lanes in dict.fromkeys([(3, b.lanes), (1, b.lanes), (1, b.lanes // 2), (1, 1)]):
        for j in loop(done, columns - count * lanes + 1, count * lanes):
            whole = rows - rows % (REGISTERS // 4)
            for first, stop, height in (0, whole, REGISTERS // 4), (whole, rows, 1):
                for i in loop(first, stop, height):
                    sums = [[Cell(b.splat(0, lanes)) for _ in range(count)] for _ in range(height)]
                    for p in loop(0, depth):
                        right = [b.load(p * pitch + j + c * lanes, lanes) for c in range(count)]
                        for r, row in enumerate(sums):
                            left = b.splat(a[(i + r) * across + p * along], lanes)
                            for total, values in zip(row, right, strict=True):
                                total += values * left
                    for r, c in np.ndindex(height, count):
                        use((i + r) * pitch + j + c * lanes, sums[r][c])
            done += count * lanes


@micro
def _add(
    c: Pointer,
    factor: Value,
    a: Pointer,
    across: Int,
    along: Int,
    b: Pointer,
    pitch: Int,
    *shape: Int,
) -> None:
    _in_blocks(a, (across, along), b, pitch, shape, lambda at, part: c.increase(at, part * factor))


@micro
def _inner(c: Pointer, a: Pointer, b: Pointer, pitch: Int, *shape: Int) -> Value:
    totals = {lanes: Cell(c.splat(0, lanes)) for lanes in (1, c.lanes // 2, c.lanes)}

    def use(at: Int, part: Value) -> None:
        totals[part.kind.count] += part * c.load(at, part.kind.count)

    _in_blocks(a, (pitch, 1), b, pitch, shape, use)
    return sum((total.fold() for total in totals.values()), c.scalar(0))


@routine
def add_product(
    c: Doubles,
    factor: float,
    a: Doubles,
    across: int,
    along: int,
    b: Doubles,
    pitch: int,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """C += factor A @ B."""
    _add(c, factor, a, across, along, b, pitch, rows, columns, depth)


@routine
def inner_with_product(
    c: Doubles, a: Doubles, b: Doubles, pitch: int, rows: int, columns: int, depth: int
) -> float:
    """The sum of C * (A @ B), where the rows of A are `pitch` apart too."""
    return _inner(c, a, b, pitch, rows, columns, depth)


class Products(Record):
    left: Doubles  # (K, rows, depth), with these strides in each matrix
    across: int
    along: int
    right: Doubles  # (K, depth, columns)
    out: Doubles  # (K, rows, columns)
    rows: int
    depth: int
    columns: int
    is_triangular: int  # left is upper triangular, and right lower


@Kernel
def multiply_block(job: Products, item: int, worker: int) -> None:
    blocks, columns = (job.rows + BLOCK - 1) // BLOCK, job.columns
    k, first = item // blocks, item % blocks * BLOCK
    rows = min(job.rows - first, BLOCK)
    out = job.out + (k * job.rows + first) * columns
    put(out, 0.0, rows * columns)
    for j in range(0, columns, CHUNK):
        p = max(first, j) if job.is_triangular else 0
        left = job.left + k * job.rows * job.depth + first * job.across + p * job.along
        right = job.right + (k * job.depth + p) * columns + j
        width = min(columns - j, CHUNK)
        add_product(
            out + j, 1.0, left, job.across, job.along, right, columns, rows, width, job.depth - p
        )


def product(left: np.ndarray, right: np.ndarray, is_triangular: bool = False) -> np.ndarray:
    """``left @ right`` for matrices or equal stacks of them. A transposed `left` is not copied."""
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    if left.size * columns < 8000:  # a kernel takes 20 microseconds to set up
        return np.einsum("...ik,...kj->...ij", left, right, dtype=np.float64, order="C")
    out = np.empty((*left.shape[:-1], columns))
    job = Products(
        right=right, out=out, rows=rows, depth=depth, columns=columns, is_triangular=is_triangular
    )
    if left.mT.flags.c_contiguous:
        job.set(left=left.mT, across=1, along=rows)
    else:
        job.set(left=left, across=depth, along=1)
    threads.run(
        multiply_block, job, out.size // (rows * columns) * -(-rows // BLOCK), out.size * depth / 4
    )
    return out
