"""The first stage, `pack`: the only one that knows the data's dtype and strides."""

from ..compiler import Kernel, micro
from ..compiler.simd import (
    I64,
    Cell,
    Int,
    Value,
    cases,
    equal,
    loop,
    maximum,
    minimum,
    prefetch,
    when,
    where,
)
from ..elementary import fill, transposed
from .tiles import Sweep, Tile


@micro
def row_number(job: Sweep, tile: Tile, s: Int) -> Int:
    """In the data, of the tile's row s; the padding repeats the last."""
    place, is_ordered = tile.first + minimum(tile.rows - 1, s), job.is_ordered > 0
    number = Cell(place)
    with when(is_ordered):
        number.set(job.row_order[place])
    return number


@micro
def _pack_rows(job: Sweep, tile: Tile) -> None:
    """x[s // packet, j, s % packet] = data[row_number(s), j] - origin[j]."""
    row_stride = job.rows.row_stride
    column_stride = job.rows.column_stride
    d = job.d
    origin = job.origin
    data = job.rows.X
    x = tile.x
    lanes = tile.x.lanes
    packet = tile.x.packet
    first = data + tile.first * row_stride

    def put(s: Int, j: Int, values: Value) -> None:
        at = (s - s % packet) * d + s % packet + j * packet
        x.store(at, values.to(x.element, data.signed) - origin[j])

    has_long_rows = equal(column_stride, 1) & (d >= lanes)
    in_turn = where(has_long_rows | (job.is_ordered > 0), 0, tile.rows - tile.rows % lanes)
    for has_long_columns in cases(equal(row_stride, 1).to(I64, signed=False), (0, 1)):
        for s in loop(0, in_turn, lanes):
            for j in loop(0, d):
                column, starts = first + s * row_stride + j * column_stride, range(lanes)
                if has_long_columns:
                    put(s, j, column.load(0, lanes))
                else:
                    put(s, j, column.gather([i * row_stride for i in starts]))
    for s in loop(in_turn, tile.padded, lanes):
        rows = [row_number(job, tile, s + i) * row_stride for i in range(lanes)]
        for j in loop(0, where(has_long_rows, 0, d)):
            put(s, j, (data + j * column_stride).gather(rows))
        for next_j in loop(0, where(has_long_rows, d, 0), lanes):
            j = minimum(next_j, d - lanes)  # the last square overlaps the one before
            square = [data.load(row + j, lanes).to(x.element, data.signed) for row in rows]
            for i, values in enumerate(transposed(square)):
                put(s, j + i, values)


@micro
def _pack_weights(job: Sweep, tile: Tile) -> None:
    """Copy the weights. A row of weight zero moves to the origin, so its values cannot matter."""
    x, d, weights = tile.x, job.d, job.rows.weights
    for s in loop(0, tile.padded):
        tile.weight[s] = weight = weights[row_number(job, tile, s)]
        for j in loop(0, weight.equals(0.0).to(I64, signed=False) * d):
            x[(s - s % x.packet) * d + j * x.packet + s % x.packet] = 0.0


@micro
def _prefetch_ordered(job: Sweep, tile: Tile) -> None:
    """The next tile's rows, which no hardware could foresee."""
    size = job.item_bytes
    step = maximum(job.rows.column_stride * size, 64)
    length = (job.d - 1) * job.rows.column_stride * size
    for place in loop(tile.ahead, minimum(tile.ahead + tile.rows, job.rows.n)):
        row = job.rows.X.address + job.row_order[place] * job.rows.row_stride * size
        for at in loop(0, length, step):
            prefetch(row + at)
        prefetch(row + length)


@Kernel
def pack(job: Sweep, tile: Tile) -> None:
    _pack_rows(job, tile)
    if job.is_ordered:
        _prefetch_ordered(job, tile)
    if job.rows.weighted:
        _pack_weights(job, tile)
    else:
        fill(tile.weight, tile.rows, 1.0)
    fill(tile.weight + tile.rows, tile.padded - tile.rows, 0.0)


@Kernel
def place_origin(job: Sweep, item: int, worker: int) -> None:
    """Take each column's origin from the mean nearest zero, and measure the centres from it.

    That removes a common offset, and rounds no row by more than its own dtype already has.
    """
    d = job.d
    for j in range(d):
        nearest = job.about[j]
        for k in range(job.n_components):
            if abs(job.about[k * d + j]) < abs(nearest):
                nearest = job.about[k * d + j]
        job.origin[j] = nearest
        for k in range(job.n_components):
            job.centres[k * job.wide + j] = job.about[k * d + j] - job.origin[j]
