"""A pass over rows: slabs for the threads, tiles for the caches, packets for the registers.

`sweep_slab` walks one slab a tile at a time and calls a list of stages on each tile. The first
stage, `pack`, is the only one that knows the data's dtype and strides.
"""

from typing import NamedTuple

from .elementary import fill
from .jit import Kernel
from .records import Arena, Doubles, DoublesAt, Integers, RealsAt, StoredAt, Workspace, call, record
from .simd import I64, Int, Pointer, loop, micro, minimum

SLAB_HEADER = 8  # a slab's sums: its log-likelihood in bits, padding, then each component's
COUNT, TRACE, UNUSED, FIRSTS = range(4)  # a component's sums; its second moments follow the firsts


class Sweep(NamedTuple):
    """One pass. Reals are in the dtype of the arithmetic, and measured from `origin`."""

    memory: Arena
    # The rows.
    data: StoredAt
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
    about: Doubles  # (K, d): the points that moments are taken about
    shares: Doubles  # (K,): each component's expected weight per row; infinite to keep no row
    normalised: int  # 0 leaves out the log weights and normalising constants
    near: float  # a mean within this many sd of the origin has its moments taken about that
    # What stages read and write besides, a row at a time.
    given: Doubles
    labels: Integers
    out: RealsAt
    # The merged result.
    totals: Doubles  # log-likelihood; whether the moments must be taken again
    counts: Doubles  # (K,)
    new_means: Doubles  # (K, d)
    scatters: Doubles
    sums: Doubles  # (slabs, slab_size)
    # The mixture, packed.
    origin: RealsAt  # (d,)
    centres: RealsAt  # (K, wide): `about`, or zero if near
    is_near: RealsAt  # (K,)
    is_far: RealsAt  # (K,): see `densities._FAR`
    offsets: DoublesAt  # (K + 1, d): the means, or zero if far; then zeros
    panels: RealsAt  # (K + 1, panel_size): parameters in the order a micro-kernel reads them
    # The plan: working memory, then the geometry.
    scratch: Workspace  # (workers, scratch_size)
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
    scratch_size: int
    spare_size: int
    slab_size: int
    component_size: int
    order: int  # of the moments
    dense_share: float  # of a tile's rows, from which it is cheaper to skip none
    prefetch_step: int  # bytes for each vector of exponentials
    products: Integers  # (n_products, 3): see `moments.product_table`
    n_products: int
    fewest_sharing: int  # components that make it worth forming the products
    floor: float  # log2 of the smallest responsibility that is not zero


class Tile(NamedTuple):
    """One worker's current rows, and its scratch memory."""

    first: int
    rows: int
    padded: int  # to whole packets, with copies of the last row that have weight zero
    ahead: int  # the address of the next tile's rows
    sums: DoublesAt  # of the slab
    weight: RealsAt  # (pitch,); once normalised, weight / mass
    peak: RealsAt  # (pitch,): largest log joint
    mass: RealsAt  # (pitch,): sum over k of joint / 2**peak; or the label
    kept: RealsAt  # (4, pitch): rows that a component keeps
    joint: RealsAt  # (K, pitch): log2 of w_k N(x | k); once normalised, joint / 2**peak
    spare: RealsAt  # (K, pitch): squared distances; `joint` itself if they are not wanted
    sharing: RealsAt  # (2, K): a list of components that share products; flags of dense ones
    x: RealsAt  # (packets, d, packet)
    by_row: RealsAt  # (pitch, wide)
    work: RealsAt  # (wide, pitch), and all that remains


@micro
def packet_rows(like: Pointer) -> Int:
    return like.packet


@Kernel
def sweep_slab(job: Sweep, slab: int, worker: int) -> None:
    pitch, packet = job.pitch, packet_rows(job.scratch)
    packets = (job.n + packet - 1) // packet
    first = slab * packets // job.slabs * packet
    stop = min((slab + 1) * packets // job.slabs * packet, job.n)
    sums = job.sums + slab * job.slab_size
    fill(sums, job.slab_size, 0.0)
    weight = job.scratch + worker * job.scratch_size
    joint = weight + 7 * pitch
    spare = joint + job.spare_size
    sharing = spare + job.n_components * pitch
    x = sharing + (2 * job.n_components + packet - 1) // packet * packet
    by_row = x + job.wide * pitch
    while first < stop:
        rows = min(job.tile_rows, stop - first)
        padded = (rows + packet - 1) // packet * packet
        per_row = weight, weight + pitch, weight + 2 * pitch, weight + 3 * pitch
        matrices = joint, spare, sharing, x, by_row, by_row + job.wide * pitch
        ahead = job.address + (first + rows) * job.row_bytes
        tile = record((first, rows, padded, ahead, sums) + per_row + matrices)  # noqa: RUF005
        for stage in range(job.n_stages):
            call(job.stages[stage], job, tile)
        first += rows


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
