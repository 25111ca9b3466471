"""A pass over rows: slabs for the threads, tiles for the caches, packets for the registers.

`sweep_slab` walks one slab a tile at a time and calls a list of stages on each tile. The first
stage, `pack`, is the only one that knows the data's dtype and strides.
"""

from .elementary import fill
from .jit import Kernel, routine_kernel
from .records import Doubles, Integers, Reals, Record, Stored, call, fields
from .routines import routine
from .simd import I64, Int, Pointer, loop, micro, minimum
from .team import Team, share

SLAB_HEADER = 8  # a slab's sums: its log-likelihood in bits, padding, then each component's
# Orders of moments: counts and means, with the trace, the diagonal or all of the scatter.
MEANS, SPHERICAL, DIAGONAL, FULL = range(4)
COUNT, TRACE, UNUSED, FIRSTS = range(4)  # a component's sums; its second moments follow the firsts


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
    # The mixture.
    log_weights: Doubles  # (K,)
    means: Doubles  # (K, d)
    factors: Doubles  # U with precision U U', in the layout's shape
    factor_stride: int  # from one component's U to the next
    diagonal_stride: int  # along a U's diagonal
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
    steps: Integers  # (5, 2): a kernel, or zero, and whether it is large; see `run_pass`
    sums: Doubles  # (slabs, slab_size)
    tiles: Integers  # the address of each worker's `Tile`
    stages: Integers
    n_stages: int
    n: int
    d: int
    n_components: int
    wide: int  # d rounded up to whole registers and register blocks
    slabs: int
    tile_rows: int
    pitch: int  # distance between the per-row arrays of a tile
    panel_size: int
    slab_size: int
    component_size: int
    order: int  # of the moments
    dense_share: float  # of a tile's rows, from which it is cheaper to skip none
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
    ahead: int  # the address of the next tile's rows
    sums: Doubles  # of the slab
    weight: Reals  # once normalised, weight / mass
    peak: Reals  # largest log joint
    mass: Reals  # after `normalise`: sum over k of joint / 2**peak
    label: Reals  # after `classify`
    kept: Reals  # responsibilities of the rows that a component keeps
    kept_at: Reals  # their places in `by_row`, as 32-bit integers
    masks: Integers  # a bit for each row that it keeps
    joint: Reals  # (K, pitch): log2 of w_k N(x | k); once normalised, joint / 2**peak
    distances: Reals  # (K, pitch): squared, for spherical moments
    sharing: Reals  # a list of the components that share products
    is_dense: Reals  # (K,)
    x: Reals  # (packets, d, packet)
    by_row: Reals  # (pitch, wide)
    work: Reals  # (wide, pitch)
    missing: Integers  # the columns of a row's gaps
    lanes: Doubles  # see `gaps`


@micro
def packet_rows(like: Pointer) -> Int:
    return like.packet


@routine_kernel
def sweep_tiles(job: Sweep, tile: Tile, slab: int) -> None:
    packet = packet_rows(tile.x)
    packets = (job.n + packet - 1) // packet
    tile.first = slab * packets // job.slabs * packet
    stop = min((slab + 1) * packets // job.slabs * packet, job.n)
    tile.sums = job.sums + slab * job.slab_size
    fill(tile.sums, job.slab_size, 0.0)
    while tile.first < stop:
        tile.rows = min(job.tile_rows, stop - tile.first)
        tile.padded = (tile.rows + packet - 1) // packet * packet
        tile.ahead = job.address + (tile.first + tile.rows) * job.row_bytes
        for stage in range(1, job.n_stages):
            call(job.stages[stage], job, tile)
        tile.first += tile.rows


@routine
def run_pass(job: Sweep, first_step: int) -> None:
    """Place the origin and pack each component; sweep each slab; merge the likelihood and each
    component."""
    for step in range(first_step, 5):
        items = job.slabs if step == 2 else job.n_components if step % 3 == 1 else 1
        if job.steps[2 * step]:
            share(job.team, job.steps[2 * step], job, items, job.steps[2 * step + 1])


RUN_PASS = routine_kernel(run_pass)


@Kernel
def sweep_slab(job: Sweep, slab: int, worker: int) -> None:
    """The first of the stages is `sweep_tiles`, which calls the rest."""
    call(job.stages[0], job, job.tiles[worker], slab)


@micro
def _pack_rows(job: Sweep, tile: Tile) -> None:
    """x[s // packet, j, s % packet] = data[first + min(s, rows - 1), j] - origin[j]."""
    row_stride, column_stride, d, origin = job.row_stride, job.column_stride, job.d, job.origin
    data, rows, padded, x = job.data + tile.first * row_stride, tile.rows, tile.padded, tile.x
    whole = rows - rows % x.lanes
    for start, stop in (0, whole), (whole, padded):
        for s in loop(start, stop, x.lanes):
            first, out = data + s * row_stride, x + (s - s % x.packet) * d + s % x.packet
            lanes = [
                lane if stop is whole else minimum(rows - 1 - s, lane) for lane in range(x.lanes)
            ]
            starts = [lane * row_stride for lane in lanes]
            for j in loop(0, d):
                column = (first + j * column_stride).gather(starts).to(x.element, data.signed)
                out.store(j * x.packet, column - origin[j])


@micro
def _pack_weights(weights: Pointer, tile: Tile, d: Int) -> None:
    """Copy the weights. A row of weight zero moves to the origin, so its values cannot matter."""
    x, last = tile.x, tile.rows - 1
    for s in loop(0, tile.padded):
        tile.weight[s] = weight = weights[minimum(s, last)]
        for j in loop(0, weight.equals(0.0).to(I64, signed=False) * d):
            x[(s - s % x.packet) * d + j * x.packet + s % x.packet] = 0.0


@Kernel
def pack(job: Sweep, tile: Tile) -> None:
    _pack_rows(job, tile)
    if job.weighted:
        _pack_weights(job.weights + tile.first, tile, job.d)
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
