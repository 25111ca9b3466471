"""The geometry of a pass. It follows from the shapes and never from the threads, because it fixes
the order of every sum. Only `PassSizes` knows the workers."""

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..compiler import Kernel
from ..compiler.target import PACKET_REGISTERS, REGISTER_BYTES, REGISTERS
from ..compiler.workspace import APART, Blueprint
from ..threads import WORK_PER_THREAD
from . import densities, merging, moments, packing, slabs, tails
from .densities import Density
from .moments import Moments
from .pruning import drift, joints, ordering
from .pruning_state import Pruning, PruningSizes
from .slabs import EACH_COMPONENT, EACH_SLAB, ONCE
from .sums import DIAGONAL, FIRSTS, FULL, MEANS, SLAB_HEADER, SPHERICAL

_MOST_SLABS = 256  # four for each of 64 cores
_SUMS_BYTES = 48 << 20  # for all slabs' partial sums, unless one slab needs more
_SLAB_WORK = 150_000  # multiply-adds: about 10 microseconds, against 1 to hand a slab out
_WORK_PER_SUM = 2000  # clearing and merging a sum takes as long as 60 multiply-adds: 3% of these
_SHARING_GROUP = 64  # components. Forming the products again for each group costs 4%
_TILE_BYTES = 256 << 10  # of joints, or of rows: inside a second-level cache
_PRUNING_BYTES = 64 << 20  # or a quarter of the input, if that is more
# Second moments about a point this many sd away lose 3 digits of 16, or 2 of 7.
_NEAR = {"float64": 32.0, "float32": 8.0}


class Program(NamedTuple):
    """What happens to each tile once it is packed."""

    density: Density | None
    stages: tuple[Kernel, ...]
    moments: Moments | None = None
    real: str = "float64"  # the dtype of the arithmetic
    prunes: float = 0  # the share of pruning's memory that it may take

    def row_work(self, n_components: int, d: int) -> int:
        """Rough multiply-adds for one row."""
        density = self.density
        is_full = bool(self.moments and self.moments.order == FULL)
        if density and (costs := density.costs):
            return costs.work(costs.is_full, d, n_components)
        square = d * d * (is_full or bool(density and density.is_square))
        once = d * d * bool(density and density.has_triangle)
        return n_components * (square + 4 * d + 24) + 4 * d + once


class Shape(NamedTuple):
    n: int
    d: int
    n_components: int
    stored: np.dtype


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _count_slabs(most: int, work: int, slab_size: int) -> int:
    """A power of two: enough for many cores, but each with real work and all in bounded memory."""
    most = min(most, _MOST_SLABS, work // _SLAB_WORK, _SUMS_BYTES // 8 // slab_size)
    least = 4 if 8 * slab_size < APART else 1  # waves share out a large one at no cost
    most = min(most, max(least, work // _WORK_PER_SUM // slab_size))
    return 1 << max(most, 1).bit_length() - 1


def pruning_sizes(shape: Shape, program: Program) -> PruningSizes | None:
    """With the shortest tiles that are worth having and that fit the memory. None where pruning
    could not pay for gathering the rows, or for following the factors."""
    (n, d, size, stored) = shape
    density = program.density
    if not (program.prunes and density and not density.costs and size >= 8):
        return None
    # In multiply-adds: gathering a row costs 1000, and 60 a value if they lie apart. Short tiles
    # cost a pair a tenth more, and 50.
    work = Program(density, ()).row_work(size, d)
    ordered = 1.1 * work + 50 * size
    room = PruningSizes(
        n, d, size, *density.factors(size, d), (work - 1000) / ordered, 60 * d / ordered
    )
    # Below 0.35, too little is left to gain to be worth a first fit's compiling.
    if room.worth_keeping < 0.35 or not max(2048, 64 * room.cell // d) <= n < 2**31:
        return None
    most = program.prunes * max(_PRUNING_BYTES, n * d * stored.itemsize / 5)  # n may be rounded up
    rooms = (room._replace(tile_rows=64 << i) for i in range(5))
    rooms = (room for room in rooms if room.tile_rows >= min(n / size / 8, 256))
    return next((room for room in rooms if Blueprint(Pruning, room).all_bytes <= most), None)


def _dense_share(order: int, d: int, lanes: int) -> float:
    """The share of kept rows from which dense moments beat gathered ones, as timed on 384 rows."""
    registers = -(-d // lanes)
    if order != FULL:
        per_register = 2.2 if order == DIAGONAL else 1.3
        return per_register * d / lanes / (1.3 * per_register * max(registers, 2) + 6)
    stairs = sum(4 * -(-(i + 4) // lanes) for i in range(0, d, 4))
    dense = (d * (d + 1) / 2 + 2 * d) / lanes * (1.15 if d <= 48 else 1.3)
    return dense / (stairs + 3.5 * registers + 11)


class Plan:
    """The sizes of a `Tile`, and those of a `Sweep` that no thread count changes. Making one
    compiles whichever of its kernels are new."""

    def __init__(self, shape: Shape, program: Program) -> None:
        n, self.d, self.K, stored = shape
        self.program, self.real, self.item_bytes = program, program.real, stored.itemsize
        self.order = program.moments.order if program.moments else MEANS
        self.work = n * program.row_work(self.K, self.d)
        self.prunable = pruning_sizes(shape, program)
        self._cut_rows(n)
        self._size_densities()
        self._choose_moments()
        self._list_kernels(n, stored)

    def _cut_rows(self, n: int) -> None:
        d = self.d
        size = self.K
        has_sums = bool(self.program.moments)
        itemsize = np.dtype(self.real).itemsize
        self.lanes = REGISTER_BYTES // itemsize
        self.packet = PACKET_REGISTERS * self.lanes
        self.wide = wide = _round_up(d, max(self.lanes, moments.GRAM_ROWS))  # d, in whole blocks
        rows = min(max(_TILE_BYTES // itemsize // max(d, size), 128), 512)
        # On few rows, clearing a large tile would cost more than it saves.
        self.tile_rows = rows = min(rows // 64 * 64, _round_up(min(n, max(n // 8, 256)), 64))
        seconds = {FULL: wide * wide, DIAGONAL: wide}.get(self.order, 0)
        self.component_size = FIRSTS + wide + seconds if has_sums else 0  # of a slab's sums
        self.slab_size = _round_up(SLAB_HEADER + size * self.component_size, 8)
        most = n // (512 if self.order == FULL and n >= 1024 else 128)
        self.slabs = count = _count_slabs(most, self.work, self.slab_size)
        # Scatters that are too large to have twice take the place of the sums, one by one.
        self.overlays = self.order == FULL and 8 * self.slab_size > _SUMS_BYTES
        self.cuts = [count, rows] * 2  # slabs and tile rows: as the rows lie, and once ordered
        if room := self.prunable:  # a pruned pass has about an eighth of the work
            self.cuts[2] = _count_slabs(min(count, room.tiles), self.work // 8, self.slab_size)
            self.cuts[3] = room.tile_rows
        # Between a tile's per-row arrays. A power of two would map them all to one cache set.
        self.pitch = max(self.cuts[1::2]) + 64 // itemsize
        has_long_tiles = has_sums and rows * self.work >= n * _SLAB_WORK
        self.pieces = max(count, n // rows) if has_long_tiles else count  # for threads to take
        # Bytes of the next tile to fetch for each vector of exponentials.
        self.prefetch_step = min(64, self.packet * d * self.item_bytes // size // 2 + 1)
        # log2 of the least responsibility. Moments must keep r * delta^2 from being subnormal.
        self.floor = round(np.finfo(self.real).minexp * (0.45 if has_sums else 0.98))

    def _size_densities(self) -> None:
        d, density = self.d, self.program.density
        self.panel_size = self.panels_size = self.lane_size = self.error_cell = 0
        self.takes_gaps = bool(density and density.costs)
        if density:
            self.panel_size = density.panel_size(d)
            self.panels_size = _round_up(self.K, density.group) * self.panel_size
            self.panels_size += densities.triangle_size(d) if density.has_triangle else 0
        if density and (costs := density.costs):
            cell = d * d if costs.is_full else d
            self.lane_size = costs.lane_size(d, cell)
            self.error_cell = cell if costs.has_errors else 0

    def _choose_moments(self) -> None:
        d = self.d
        size = self.K
        is_full = self.order == FULL
        density, sums = self.program.density, self.program.moments
        # Forming a product costs what sharing it saves on 4 to 12 components, for d of 3 to 48.
        self.fewest_sharing = 4 if not is_full else 8 if d <= 16 else 12
        shares = bool(sums and sums.is_tiled) and size >= self.fewest_sharing
        shares = shares and d > 2 and (d <= 48 or not is_full)
        self.products = (
            moments.product_table(self.order, d if shares else 0, self.wide).ravel().tolist()
        )
        self.n_products = len(self.products) // 3
        self.usual_near = _NEAR[self.real] if shares else 0.0
        # A call takes the moments of a group. They can be divided at any grain, and no bit changes.
        self.group = self.grain = _SHARING_GROUP if shares and sums and sums.is_divisible else size
        if sums and sums.is_divisible and not shares:
            self.grain = density.group if density else 1
        # Instructions for each sum: padding and squares, or forming products and folding lanes.
        by_column = d * (1.05 + 4 * self.lanes / self.tile_rows)
        self.shares_by_row = not is_full and REGISTERS >= 32 and 1.1 * self.wide < by_column
        self.dense_share = _dense_share(self.order, d, self.lanes) * 384 / (384 + 3 * self.lanes)

    def _list_kernels(self, n: int, stored: np.dtype) -> None:
        (density, stages, sums, real, _) = self.program
        room = self.prunable
        first = density and density.stage
        if first is densities.full and n <= 2 and self.d >= 64 and real == "float64":
            first = densities.full_by_row  # three times as fast at d = 256
        self.density = first.address(real) if first else 0
        self.moments = sums.stage.address(real) if sums else 0
        has_tails = tails.lift_tails in stages
        self.reweigh = tails.reweigh.address(real) if has_tails and sums else 0
        self.n_distances = 2 if has_tails else int(self.order == SPHERICAL)  # for each component
        self.stages = [packing.pack.address(real, stored.name)]
        self.stages += [
            each.address(real) for each in (joints.joints if room else first, *stages) if each
        ]
        is_large = self.panels_size > 1500
        self.in_slabs = [  # see `slabs.run_pass`
            (packing.place_origin.address(real), ONCE, 0),
            (density.prepare.address(real) if density else 0, EACH_COMPONENT, is_large),
            (drift.drift.address(real) if room else 0, EACH_COMPONENT, is_large),
            (slabs.SWEEP_SLAB.address(), EACH_SLAB, self.work >= 2 * WORK_PER_THREAD),
            (merging.merge_likelihood.address(), ONCE, 0),
            (sums.finish.address() if sums and sums.finish else 0, EACH_COMPONENT, is_large),
            (
                merging.merge.address(real) if sums else 0,
                EACH_COMPONENT,
                self.slabs * self.slab_size > 10_000 and not self.overlays,
            ),
            (ordering.review.address() if room else 0, ONCE, 0),
        ]


plan_for = lru_cache(maxsize=1024)(Plan)


class PassSizes(NamedTuple):
    """The sizes of a `Sweep`: a plan, and what follows from the workers."""

    plan: Plan
    workers: int
    packs: bool = True  # otherwise it is lent a packed mixture
    is_compiled: bool = True  # otherwise Python lends it pruning's state, and overlaid sums

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plan, name)

    @property
    def own_slabs(self) -> int:
        return self.plan.slabs if self.is_compiled or not self.plan.overlays else 0

    @property
    def pruning(self) -> PruningSizes | None:
        room = self.plan.prunable
        return room._replace(workers=self.workers) if room and self.is_compiled else None

    @property
    def waves(self) -> "PassSizes | None":
        """None where whole slabs keep the workers busy."""
        cuts, busy = self.plan.cuts, min(self.workers, self.plan.pieces)
        are_few = self.plan.pieces > cuts[2] and not all(
            slabs.are_enough(n, busy) for n in cuts[::2]
        )
        return self if are_few else None

    @property
    def n_held(self) -> int:
        """A wave has a tile for each worker; two if they are small, which levels the loads."""
        is_small = (self.K + 3 * self.wide) * self.pitch < 1 << 17
        return _round_up(self.workers * (2 if is_small else 1), max(self.cuts[::2]))

    @property
    def transpose(self) -> int:
        sums = self.plan.program.moments
        return moments.TRANSPOSE.address(self.real) if sums and sums.is_tiled else 0

    @property
    def steps(self) -> list[int]:
        steps = self.plan.in_slabs
        if self.waves:
            in_waves = slabs.sweep_in_waves.address(), ONCE, 0
            steps = [in_waves if step[1] == EACH_SLAB else step for step in steps]
        return [word for step in steps for word in step]


def size_class(n: int) -> int:
    """At least n, and under a quarter more. Rows of one class share a plan."""
    return _round_up(n, max(64, 1 << max(n.bit_length() - 3, 0)))


def compile_for_large_passes(real: str) -> None:
    """The kernels that only pruning and waves use."""
    ordering.review.address(), slabs.sweep_in_waves.address()
    for kernel, dtype in product(
        (drift.drift, joints.joints, moments.TRANSPOSE), {real, "float64"}
    ):
        kernel.address(dtype)
