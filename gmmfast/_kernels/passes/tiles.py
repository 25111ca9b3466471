"""The records of a pass.

Rows go in slabs for the threads, tiles for the caches, and packets for the registers.
"""

from typing import Self

import numpy as np

from ..compiler import Doubles, Indices, Integers, Reals, Record, Stored, routine
from ..compiler.workspace import array, constant, part, parts, shared
from ..threads.team import Team
from .pruning_state import CHUNK, Pruning
from .sums import SLAB_HEADER

N_PACKED = 6  # fields of a `Sweep` that hold the packed mixture
PACKING_STEPS = 2  # the first steps of a pass, which fill those fields


class RowsRecord(Record):
    """Rows that are lent to a pass, and what is given with each."""

    X: Stored
    n: int
    row_stride: int
    column_stride: int
    weights: Doubles  # (n,), read only if `weighted`
    weighted: int
    weight: float  # in all
    draws: Doubles  # (n,): the observations in each row, if they are a sample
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
        self.weight = weight
        self.weighted = weights is not None
        if self.weighted:
            self.weights = weights
        return self


@routine
def copy_rows(out: RowsRecord, rows: RowsRecord) -> None:
    """Point one record at another's rows and weights."""
    out.X = rows.X
    out.n = rows.n
    out.row_stride = rows.row_stride
    out.column_stride = rows.column_stride
    out.weights = rows.weights
    out.weighted = rows.weighted
    out.weight = rows.weight
    out.draws = rows.draws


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
    distances: Reals = array("n_distances", "K", "pitch", is_zeroed=False)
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
    dof: Doubles  # (K,): only `tails` reads them
    about: Doubles  # (K, d): the points that moments are taken about
    centred_on: Doubles  # the same, if they are not the means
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
    tails: Doubles  # (K, 2), if it has `reweigh`
    # The mixture, packed: `N_PACKED` fields.
    origin: Reals = array("packs", "d")
    centres: Reals = array("packs", "K", "wide")  # `about`, or zero if near
    is_near: Reals = array("packs", "K")
    is_far: Reals = array("packs", "K")  # see `densities._FAR`
    offsets: Doubles = array("packs", lambda p: p.K + 1, "d")  # the means, or zero if far; zeros
    panels: Reals = array("packs", "panels_size")  # parameters, as the density stage reads them
    # Kernels and working memory.
    steps: Integers = constant()  # (n_steps, 3): see `slabs.run_pass`
    first_step: int = constant(lambda p: 0 if p.packs else PACKING_STEPS)
    n_steps: int = constant(lambda p: len(p.steps) // 3)
    stages: Integers = constant()  # from `pack` up to the moments
    n_stages: int = constant(lambda p: len(p.stages))
    moments: int = constant()  # the last stage, or zero
    reweigh: int = constant()  # a stage that comes with it, or zero
    density: int = constant()  # the stage that pruning calls
    sums: Doubles = array("own_slabs", "slab_size", is_zeroed=False)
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
