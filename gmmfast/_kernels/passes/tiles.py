"""The records of a pass, and its first stage, `pack`: the only one that knows the data's dtype and
strides. Rows go in slabs for the threads, tiles for the caches, and packets for the registers.
"""

from ..compiler.jit import Kernel, routine_kernel
from ..compiler.records import Doubles, Indices, Integers, Reals, Record, Stored, fields
from ..compiler.simd import (
    I64,
    Cell,
    Int,
    Value,
    cases,
    equal,
    loop,
    maximum,
    micro,
    minimum,
    prefetch,
    when,
    where,
)
from ..compiler.target import REGISTER_BYTES
from ..elementary import fill, transposed
from ..threads.team import Team

# A slab's sums: its log-likelihood in bits; the pairs of tile and component that were computed, and
# that mattered, if it was pruned; the noise's count; padding; and then each component's.
LIKELIHOOD, COMPUTED, MATTERED, NOISE, SLAB_HEADER = 0, 1, 2, 3, 8
# Orders of moments: counts and means, with the trace, the diagonal or all of the scatter.
MEANS, SPHERICAL, DIAGONAL, FULL = range(4)
# A component's sums. KEPT counts the rows that were not negligible. The first moments start on a
# cache line, and the second follow them.
COUNT, TRACE, KEPT, UNUSED, FIRSTS = 0, 1, 2, 3, 8


@fields
class Sweep(Record):
    """One pass. Reals are in the dtype of the arithmetic, and measured from `origin`."""

    # The rows.
    data: Stored
    row_stride: int
    column_stride: int
    address: int  # `data` again, and `row_stride` in bytes, for prefetching
    row_bytes: int
    weights: Doubles  # (n,), read only if `weighted`
    weighted: int
    known: Integers  # (n,): each row's component, or -1
    errors: Doubles  # (n, error_size): variances, or matrices
    error_size: int
    row_order: Indices  # (n,): tiles take their rows from this, if it `is_ordered`
    is_ordered: int
    stride: int  # then from each tile to the next, modulo their number
    # The mixture.
    log_weights: Doubles  # (K,)
    means: Doubles  # (K, d)
    factors: Doubles  # U with precision U U', in the layout's shape
    covariances: Doubles  # likewise; only deconvolution reads them
    factor_stride: int  # from one component's U to the next
    diagonal_stride: int  # along a U's diagonal
    noise: float  # the weight of a uniform component
    log_widths: Doubles  # (d,): of its box, in bits
    about: Doubles  # (K, d): the points that moments are taken about
    shares: Doubles  # (K,): each component's expected weight per row
    only_counted: int  # one more than a component whose moments are not wanted, or zero
    normalised: int  # 0 leaves out the log weights and normalising constants
    near: float  # a mean within this many sd of the origin has its moments taken about that
    # What stages read and write besides, a row at a time.
    given: Doubles
    labels: Integers
    out: Reals
    # The merged result.
    log_likelihood: float
    noise_count: float
    inexact: int  # the moments may have to be taken again
    counts: Doubles  # (K,)
    new_means: Doubles  # (K, d)
    scatters: Doubles
    # The mixture, packed.
    origin: Reals  # (d,)
    centres: Reals  # (K, wide): `about`, or zero if near
    is_near: Reals  # (K,)
    is_far: Reals  # (K,): see `densities._FAR`
    offsets: Doubles  # (K + 1, d): the means, or zero if far; then zeros
    panels: Reals  # parameters in the order that the density stage reads them
    # The plan: kernels and working memory, then the geometry.
    team: Team
    steps: Integers  # (n_steps, 3): see `slabs.run_pass`
    n_steps: int
    sums: Doubles  # (slabs, slab_size)
    tiles: Integers  # the address of each worker's `Tile`
    stages: Integers  # from `pack` up to the moments
    n_stages: int
    moments: int  # the last stage, or zero
    waves: int  # the address of a `slabs.Waves`, or zero
    pruning: int  # the address of a `pruning.Pruning`, or zero
    density: int  # the stage that it calls
    n: int
    d: int
    n_components: int
    takes_gaps: int
    wide: int  # d rounded up to whole registers and register blocks
    packet: int
    slabs: int
    tile_rows: int
    cuts: Integers  # (2, 2): those two for rows as they lie, and for ordered ones
    group: int  # the most components whose moments are taken in one call
    grain: int  # they can be divided at any multiple of this, and no bit changes
    pitch: int  # distance between the per-row arrays of a tile
    panel_size: int
    slab_size: int
    component_size: int
    order: int  # of the moments
    dense_share: float  # of a tile's rows, from which it is cheaper to skip none
    shares_by_row: int  # see `moments._shared_by_row`
    prefetch_step: int  # bytes for each vector of exponentials
    products: Integers  # (n_products, 3): see `moments.product_table`
    n_products: int
    fewest_sharing: int  # components that make it worth forming the products
    floor: float  # log2 of the smallest responsibility that is not zero


@fields
class Tile(Record):
    """One worker's current rows, and its scratch memory, whose sizes `plan` gives."""

    first: int
    rows: int
    padded: int  # to whole packets, with copies of the last row that have weight zero
    ahead: int  # the first row of the next tile
    sums: Doubles  # of the slab
    active: Integers  # the components that the stages work on, in order: all, unless it is pruned
    n_active: int
    low: int  # moments are taken of active[low:high]
    high: int
    is_transposed: int  # `by_row` holds the rows
    chosen: Integers  # see `pruning._choose`
    weight: Reals  # once normalised, weight / mass
    peak: Reals  # largest log joint
    mass: Reals  # after `normalise`: sum over k of joint / 2**peak
    label: Reals  # after `classify`
    kept: Reals  # responsibilities of the rows that a component keeps
    kept_at: Reals  # their places in `by_row`, as 32-bit integers
    masks: Integers  # a bit for each row that it keeps
    joint: Reals  # (K + 1, pitch), the last for noise: log2 of w_k N(x | k); then over 2**peak
    distances: Reals  # (K, pitch): squared, for spherical moments; or see `deconvolution`
    sharing: Reals  # a list of the components that share products
    is_dense: Reals  # (K,)
    x: Reals  # (packets, d, packet)
    by_row: Reals  # (pitch, wide)
    work: Reals  # (wide, pitch)
    missing: Integers  # the columns of a row's gaps
    lanes: Doubles  # see `gaps` and `deconvolution`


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
    row_stride, column_stride, d, origin = job.row_stride, job.column_stride, job.d, job.origin
    data, x, lanes, packet = job.data, tile.x, tile.x.lanes, tile.x.packet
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
    x, d, weights = tile.x, job.d, job.weights
    for s in loop(0, tile.padded):
        tile.weight[s] = weight = weights[row_number(job, tile, s)]
        for j in loop(0, weight.equals(0.0).to(I64, signed=False) * d):
            x[(s - s % x.packet) * d + j * x.packet + s % x.packet] = 0.0


@micro
def _prefetch_ordered(job: Sweep, tile: Tile) -> None:
    """The next tile's rows, which no hardware could foresee."""
    size = REGISTER_BYTES // job.data.lanes
    step, length = maximum(job.column_stride * size, 64), (job.d - 1) * job.column_stride * size
    for place in loop(tile.ahead, minimum(tile.ahead + tile.rows, job.n)):
        row = job.address + job.row_order[place] * job.row_bytes
        for at in loop(0, length, step):
            prefetch(row + at)
        prefetch(row + length)


@Kernel
def pack(job: Sweep, tile: Tile) -> None:
    _pack_rows(job, tile)
    if job.is_ordered:
        _prefetch_ordered(job, tile)
    if job.weighted:
        _pack_weights(job, tile)
    else:
        fill(tile.weight, tile.rows, 1.0)
    fill(tile.weight + tile.rows, tile.padded - tile.rows, 0.0)


@routine_kernel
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
