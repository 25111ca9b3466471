"""The records of a pass, and its first stage, `pack`: the only one that knows the data's dtype and
strides. Rows go in slabs for the threads, tiles for the caches, and packets for the registers.
"""

from typing import Self

import numpy as np

from ..compiler import (
    Doubles,
    Indices,
    Integers,
    Kernel,
    Reals,
    Record,
    Stored,
    array,
    constant,
    micro,
    part,
    parts,
    shared,
)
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
from ..threads.team import Team
from .pruning_state import CHUNK, Pruning

# A slab's sums: its log-likelihood in bits; the pairs of tile and component that were computed, and
# that mattered, if it was pruned; the noise's count; padding; and then each component's.
LIKELIHOOD, COMPUTED, MATTERED, NOISE, SLAB_HEADER = 0, 1, 2, 3, 8
# Orders of moments: counts and means, with the trace, the diagonal or all of the scatter.
MEANS, SPHERICAL, DIAGONAL, FULL = range(4)
# A component's sums. KEPT counts the rows that were not negligible. The first moments start on a
# cache line, and the second follow them.
COUNT, TRACE, KEPT, UNUSED, FIRSTS = 0, 1, 2, 3, 8
N_PACKED = 6


class RowsRecord(Record):
    """Rows that are lent to a pass, and what is given with each."""

    X: Stored
    n: int
    row_stride: int
    column_stride: int
    weights: Doubles  # (n,), read only if `weighted`
    weighted: int
    weight: float  # in all
    known: Integers  # (n,): each row's component, or -1
    errors: Doubles  # (n, error_size): variances, or matrices
    error_size: int
    partition: Integers  # (n,), for `read_labels`
    responsibilities: Doubles  # (n, K), for `read_responsibilities`

    def point_at(self, X: np.ndarray, weights: np.ndarray | None, weight: float = 0.0) -> Self:
        """From Python."""
        if not X.flags.aligned:
            raise ValueError("The kernels need aligned rows.")
        self.X = X
        self.n = len(X)
        self.row_stride = X.strides[0] // X.itemsize
        self.column_stride = X.strides[1] // X.itemsize
        return self.set(weights=weights, weighted=weights is not None, weight=weight)


class Outputs(Record):
    """Lent arrays that stages write. Each has an entry for each row."""

    labels: Integers
    peaks: Reals  # the largest log2 joint
    log_densities: Reals
    by_component: Reals  # (n, K)
    pairs: Integers  # these two: see `top_two`
    entropies: Reals
    imputed: Doubles  # (n, 2, d): means, and variances
    closest: Doubles  # these two: see `potentials`
    potentials: Doubles  # (K, n)


class Tile(Record):
    """One worker's current rows, and its scratch memory. Its sizes are a `Plan`."""

    first: int
    rows: int
    padded: int  # to whole packets, with copies of the last row that have weight zero
    ahead: int  # the first row of the next tile
    sums: Doubles  # of the slab; or, in a wave, the header
    header: Doubles = array(SLAB_HEADER)
    active: Integers = array(lambda p: p.K + 1)  # components that the stages work on, in order
    n_active: int
    low: int  # moments are taken of active[low:high]
    high: int
    is_transposed: int  # `by_row` holds the rows
    chosen: Integers = array(lambda p: p.K // CHUNK + 1)  # see `pruning.joints`
    weight: Reals = array("pitch")  # once normalised, weight / mass
    peak: Reals = array("pitch")  # largest log joint
    mass: Reals = array("pitch")  # after `normalise`: sum over k of joint / 2**peak
    label: Reals = array("pitch")  # after `classify`
    kept: Reals = array("pitch")  # responsibilities of the rows that a component keeps
    kept_at: Indices = array("pitch")  # their places in `by_row`
    masks: Integers = array(lambda p: p.pitch // 64 + 1)  # a bit for each row that it keeps
    # log2 of w_k N(x | k), and then of any noise; after `normalise`, over 2**peak.
    joint: Reals = array(lambda p: p.K + 1, "pitch", is_zeroed=False)
    distances: Reals = array(lambda p: p.order == SPHERICAL, "K", "pitch", is_zeroed=False)
    sharing: Reals = array("K")  # a list of the components that share products
    is_dense: Reals = array("K")
    # (packets, d, packet). A transpose reads a register past d.
    x: Reals = array(lambda p: p.wide * p.pitch + p.packet * p.lanes, is_zeroed=False)
    by_row: Reals = array("pitch", "wide", is_zeroed=False)
    work: Reals = array("wide", "pitch", is_zeroed=False)
    # For `gaps` and `deconvolution`.
    missing: Integers = array(lambda p: p.d + 1)  # the columns of a row's gaps
    lanes: Doubles = array("lane_size")
    errors: Doubles = array("error_cell", "pitch", is_zeroed=False)
    reciprocals: Doubles = array(lambda p: p.error_cell > 0, "K", "pitch", "d", is_zeroed=False)


class Waves(Record):
    """See `slabs`."""

    n_held: int = constant()
    held: list[Tile] = parts(lambda p: 2 * p.n_held)  # for even waves, and then for odd ones
    views: list[Tile] = parts("workers")  # each borrows the rows of one that is held
    transpose: int = constant()  # the stage, or zero


class Sweep(Record):
    """One pass. Reals are in the dtype of the arithmetic, and measured from `origin`."""

    team: Team = shared()
    rows: RowsRecord = shared()
    out: Outputs = part()
    row_order: Indices  # (n,): tiles take their rows from this, if it `is_ordered`
    is_ordered: int
    stride: int  # then from each tile to the next, modulo their number
    # The mixture.
    n_components: int = constant("K")
    log_weights: Doubles  # (K,)
    means: Doubles  # (K, d)
    factors: Doubles  # U with precision U U', in the layout's shape
    covariances: Doubles  # likewise; only deconvolution reads them
    factor_stride: int  # from one component's U to the next
    diagonal_stride: int  # along a U's diagonal
    noise: float  # the weight of a uniform component
    log_widths: Doubles  # (d,): of its box, in bits
    about: Doubles  # (K, d): the points that moments are taken about
    shares: Doubles = array("K")  # each component's expected weight per row
    only_counted: int  # one more than a component whose moments are not wanted, or zero
    normalised: int  # 0 leaves out the log weights and normalising constants
    near: float  # a mean within this many sd of the origin has its moments taken about that
    # The merged result.
    log_likelihood: float
    noise_count: float
    inexact: int  # the moments may have to be taken again
    counts: Doubles  # (K,)
    new_means: Doubles  # (K, d)
    scatters: Doubles
    # The mixture, packed: `N_PACKED` fields.
    origin: Reals = array("packs", "d")
    centres: Reals = array("packs", "K", "wide")  # `about`, or zero if near
    is_near: Reals = array("packs", "K")
    is_far: Reals = array("packs", "K")  # see `densities._FAR`
    offsets: Doubles = array("packs", lambda p: p.K + 1, "d")  # the means, or zero if far; zeros
    panels: Reals = array("packs", "panels_size")  # parameters, as the density stage reads them
    # Kernels and working memory.
    steps: Integers = constant()  # (n_steps, 3): see `slabs.run_pass`
    n_steps: int = constant(lambda p: len(p.steps) // 3)
    stages: Integers = constant()  # from `pack` up to the moments
    n_stages: int = constant(lambda p: len(p.stages))
    moments: int = constant()  # the last stage, or zero
    density: int = constant()  # the stage that pruning calls
    sums: Doubles = array("slabs", "slab_size", is_zeroed=False)
    tiles: list[Tile] = parts("workers")
    waves: Waves = part("waves")
    pruning: Pruning = part("pruning")
    # The geometry, which `Plan` explains.
    d: int = constant()
    wide: int = constant()
    packet: int = constant()
    pitch: int = constant()
    item_bytes: int = constant()
    takes_gaps: int = constant()
    slabs: int = constant()
    tile_rows: int = constant()
    cuts: Integers = constant()
    group: int = constant()
    grain: int = constant()
    panel_size: int = constant()
    slab_size: int = constant()
    component_size: int = constant()
    order: int = constant()
    shares_by_row: int = constant()
    fewest_sharing: int = constant()
    prefetch_step: int = constant()
    products: Integers = constant()
    n_products: int = constant()
    dense_share: float = constant()
    usual_near: float = constant()
    floor: float = constant()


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
