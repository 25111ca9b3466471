"""The geometry of a pass. It follows from the shapes and never from the threads, because it fixes
the order of every sum. Only `Plan.lay_out` knows the workers."""

from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ..compiler.jit import Kernel
from ..compiler.target import PACKET_REGISTERS, REGISTER_BYTES, REGISTERS
from ..compiler.workspace import Blueprint, Place
from ..threads import WORK_PER_THREAD
from . import densities, merging, moments, slabs, tiles
from .densities import Density
from .moments import Moments
from .pruning import drift, joints, ordering
from .pruning.state import CHUNK, Room
from .slabs import EACH_COMPONENT, EACH_SLAB, ONCE
from .tiles import DIAGONAL, FULL, SPHERICAL

_MOST_SLABS = 256  # four for each of 64 cores
_SUMS_BYTES = 48 << 20  # for all slabs' partial sums, unless 2 slabs need more
_SLAB_WORK = 150_000  # multiply-adds: about 10 microseconds, against 1 to hand a slab out
_WORK_PER_SUM = 2000  # clearing and merging a sum takes as long as 60 multiply-adds: 3% of these
_SHARING_GROUP = 64  # components. Forming the products again for each group costs 4%
_TILE_BYTES = 256 << 10  # of joints, or of rows: inside a second-level cache
_PRUNING_BYTES = 64 << 20  # or a quarter of the input, if that is more
# Second moments about a point this many sd away lose 3 digits of 16, or 2 of 7.
_NEAR = {"float64": 32.0, "float32": 8.0}
PACKED = ("origin", "centres", "is_near", "is_far", "offsets", "panels")
_WRITTEN_FIRST = ("joint", "distances", "x", "by_row", "work")


class Program(NamedTuple):
    """What happens to each tile once it is packed."""

    density: Density | None
    stages: tuple[Kernel, ...]
    moments: Moments | None = None
    real: str = "float64"  # the dtype of the arithmetic
    prunes: float = 0  # the share of pruning's memory that it may take

    def row_work(self, n_components: int, d: int) -> int:
        """Rough multiply-adds for one row."""
        density, is_full = self.density, bool(self.moments and self.moments.order == FULL)
        if density and (needs := density.needs):
            return needs.work(needs.is_full, d, n_components)
        square = d * d * (is_full or bool(density and density.is_square))
        once = d * d * bool(density and density.has_triangle)
        return n_components * (square + 4 * d + 24) + 4 * d + once


class Shape(NamedTuple):
    n: int
    d: int
    n_components: int
    stored: np.dtype


class Plan(NamedTuple):
    """The fields of a `Sweep` that follow from its shape, and the sizes of its working memory."""

    geometry: dict[str, float]
    tables: dict[str, list[int]]
    steps: list[tuple[int, int, int]]  # see `slabs.run_pass`
    packed: dict[str, int]  # reals in each field of `PACKED`
    scratch: dict[str, int]  # reals in each array of a `Tile`
    program: Program
    work: float
    pieces: int  # that threads can work on at once
    sums_size: int
    near: float
    room: Room | None

    def _arrays(self, blueprint: Blueprint, sizes: dict[str, int]) -> dict[str, Place]:
        real = self.program.real
        return {
            k: blueprint.array(size, real, k not in _WRITTEN_FIRST) for k, size in sizes.items()
        }

    def _lay_out_waves(self, blueprint: Blueprint, own: list[dict[str, Place]]) -> Place:
        """A wave has a tile for each worker; two if they are small, which levels the loads."""
        sums, (plain, _, ordered, _) = self.program.moments, self.tables["cuts"]
        count = _round_up(
            len(own) * (1 + (sum(self.scratch.values()) < 1 << 17)), max(plain, ordered)
        )
        held = [self._arrays(blueprint, self.scratch) for _ in range(2 * count)]
        header = partial(blueprint.array, tiles.SLAB_HEADER)
        return blueprint.record(
            slabs.Waves,
            held=blueprint.table([blueprint.record(tiles.Tile, sums=header(), **a) for a in held]),
            n_held=count,
            views=blueprint.table([blueprint.record(tiles.Tile, **arrays) for arrays in own]),
            transpose=moments.TRANSPOSE.address(self.program.real) if sums and sums.is_tiled else 0,
        )

    def lay_out(self, blueprint: Blueprint, workers: int, **values: float) -> Place:
        """A `Sweep`, with these further fields."""
        own, steps = [self._arrays(blueprint, self.scratch) for _ in range(workers)], self.steps
        cuts, team = self.tables["cuts"], min(workers, self.pieces)
        if self.pieces > cuts[2] and not all(slabs.are_enough(each, team) for each in cuts[::2]):
            values["waves"] = self._lay_out_waves(blueprint, own)
            in_waves = slabs.sweep_in_waves.address(), ONCE, 0
            steps = [in_waves if step[1] == EACH_SLAB else step for step in steps]
        tables: dict[str, list[int]] = self.tables | {
            "steps": [word for step in steps for word in step],
            "tiles": [blueprint.record(tiles.Tile, **arrays) for arrays in own],
        }
        return blueprint.record(
            tiles.Sweep,
            sums=blueprint.array(self.sums_size, is_zeroed=False),
            n_steps=len(steps),
            **{name: blueprint.table(words) for name, words in tables.items()},
            **self._arrays(blueprint, self.packed) | self.geometry | values,
        )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _count_slabs(most: int, work: int, slab_size: int) -> int:
    """A power of two: enough for many cores, but each with real work and all in bounded memory."""
    most = min(most, _MOST_SLABS, work // _SLAB_WORK, max(2, _SUMS_BYTES // 8 // slab_size))
    most = min(most, max(4, work // _WORK_PER_SUM // slab_size))
    return 1 << max(most, 1).bit_length() - 1


@lru_cache(maxsize=1024)
def room_to_prune(shape: Shape, program: Program) -> Room | None:
    """With the shortest tiles that are worth having and that fit the memory. None where pruning
    could not pay for gathering the rows, or for following the factors."""
    (n, d, size, stored), density = shape, program.density
    if not (program.prunes and density and not density.needs and size >= 8):
        return None
    # In multiply-adds: gathering a row costs 1000, and 60 a value if they lie apart. Short tiles
    # cost a pair a tenth more, and 50.
    work = Program(density, ()).row_work(size, d)
    ordered = 1.1 * work + 50 * size
    room = Room(n, d, size, *density.factors(size, d), (work - 1000) / ordered, 60 * d / ordered)
    # Below 0.35, too little is left to gain to be worth a first fit's compiling.
    if room.worth_keeping < 0.35 or not max(2048, 64 * room.cell // d) <= n < 2**31:
        return None
    most = program.prunes * max(_PRUNING_BYTES, n * d * stored.itemsize / 5)  # n may be rounded up
    rooms = (room._replace(tile_rows=64 << i) for i in range(5))
    return next(
        (r for r in rooms if r.tile_rows >= min(n / size / 8, 256) and r.n_bytes <= most), None
    )


def _dense_share(order: int, d: int, lanes: int) -> float:
    """The share of kept rows from which dense moments beat gathered ones, as timed on 384 rows."""
    registers = -(-d // lanes)
    if order != FULL:
        per_register = 2.2 if order == DIAGONAL else 1.3
        return per_register * d / lanes / (1.3 * per_register * max(registers, 2) + 6)
    stairs = sum(4 * -(-(i + 4) // lanes) for i in range(0, d, 4))
    dense = (d * (d + 1) / 2 + 2 * d) / lanes * (1.15 if d <= 48 else 1.3)
    return dense / (stairs + 3.5 * registers + 11)


def _scratch(shape: Shape, program: Program, wide: int, pitch: int) -> dict[str, int]:
    """Reals in each array of a `Tile`."""
    (_, d, size, _), density, sums = shape, program.density, program.moments
    itemsize, needs = np.dtype(program.real).itemsize, density and density.needs
    lanes, doubles = REGISTER_BYTES // itemsize, 8 // itemsize
    sizes = dict.fromkeys(["weight", "peak", "mass", "label", "kept", "kept_at"], pitch) | {
        "masks": (pitch // 64 + 1) * doubles,
        "active": (size + 1) * doubles,
        "chosen": (size // CHUNK + 1) * doubles,
        "joint": (size + 1) * pitch,
        "distances": size * pitch * bool(sums and sums.order == SPHERICAL),
        "sharing": size,
        "is_dense": size,
        "x": wide * pitch + PACKET_REGISTERS * lanes**2,  # a transpose reads a register past d
        "by_row": wide * pitch,
        "work": wide * pitch,
    }
    return sizes | needs.room(needs.is_full, d, size, pitch) if needs else sizes


def _packed(shape: Shape, program: Program, wide: int) -> dict[str, int]:
    (_, d, size, _), density, panels = shape, program.density, 0
    if density:
        panels = _round_up(size, density.group) * density.panel_size(d)
        panels += densities.triangle_size(d) * density.has_triangle
    offsets = (size + 1) * d * 8 // np.dtype(program.real).itemsize
    return dict(zip(PACKED, (d, size * wide, size, size, offsets, panels), strict=True))


@lru_cache(maxsize=1024)
def plan_for(shape: Shape, program: Program) -> Plan:
    """Lay out a pass, and compile whichever of its kernels are new."""
    (n, d, size, stored), (density, stages, sums, real, _) = shape, program
    itemsize, order = np.dtype(real).itemsize, sums.order if sums else tiles.MEANS
    lanes, is_full, room = REGISTER_BYTES // itemsize, order == FULL, room_to_prune(shape, program)
    packet, wide = PACKET_REGISTERS * lanes, _round_up(d, max(lanes, moments.GRAM_ROWS))
    tile_rows = min(max(_TILE_BYTES // itemsize // max(d, size), 128), 512)
    # On few rows, clearing a large tile would cost more than it saves.
    tile_rows = min(tile_rows // 64 * 64, _round_up(min(n, max(n // 8, 256)), 64))

    work = n * program.row_work(size, d)
    seconds = wide * wide if is_full else wide * (order == DIAGONAL)
    component_size = tiles.FIRSTS + wide + seconds if sums else 0
    slab_size = _round_up(tiles.SLAB_HEADER + size * component_size, 8)
    count = _count_slabs(n // (512 if is_full and n >= 1024 else 128), work, slab_size)
    cuts = [count, tile_rows] * 2
    if room:  # a pruned pass has about an eighth of the work
        cuts[2:] = _count_slabs(min(count, room.tiles), work // 8, slab_size), room.tile_rows
    # A power of two would map all components to one cache set.
    pitch = max(cuts[1::2]) + 64 // itemsize

    # Forming a product costs what sharing it saves on 4 to 12 components, for d of 3 to 48.
    fewest_sharing = 4 if not is_full else 8 if d <= 16 else 12
    shares = bool(sums and sums.is_tiled) and size >= fewest_sharing
    shares = shares and d > 2 and (d <= 48 or not is_full)
    products = moments.product_table(order, d * shares, wide)
    group = grain = size
    if sums and sums.is_divisible:
        group, grain = (_SHARING_GROUP,) * 2 if shares else (size, density.group if density else 1)

    # Instructions for each sum: padding and squares, or forming the products and folding the lanes.
    by_row, by_column = 1.1 * wide, d * (1.05 + 4 * lanes / tile_rows)

    first = density and density.stage
    if first is densities.full and n <= 2 and d >= 64 and real == "float64":
        first = densities.full_by_row  # three times as fast at d = 256
    calls = [stage.address(real) for stage in (joints.joints if room else first, *stages) if stage]
    calls.insert(0, tiles.pack.address(real, stored.name))
    geometry = {
        "n_stages": len(calls),
        "moments": sums.stage.address(real) if sums else 0,
        "density": first.address(real) if first else 0,
        "n": n,
        "d": d,
        "n_components": size,
        "takes_gaps": bool(density and density.needs),
        "wide": wide,
        "packet": packet,
        "slabs": count,
        "tile_rows": tile_rows,
        "group": group,
        "grain": grain,
        "pitch": pitch,
        "panel_size": density.panel_size(d) if density else 0,
        "slab_size": slab_size,
        "component_size": component_size,
        "order": order,
        "dense_share": _dense_share(order, d, lanes) * 384 / (384 + 3 * lanes),
        "shares_by_row": not is_full and REGISTERS >= 32 and by_row < by_column,
        "prefetch_step": min(64, packet * d * stored.itemsize // size // 2 + 1),
        "n_products": len(products),
        "fewest_sharing": fewest_sharing,
        # Outputs keep every normal number. Moments must keep r * delta^2 from being subnormal.
        "floor": round(np.finfo(real).minexp * (0.45 if sums else 0.98)),
    }
    packed = _packed(shape, program, wide)
    is_large = packed["panels"] > 5000
    steps = [
        (tiles.place_origin.address(real), ONCE, 0),
        (density.prepare.address(real) if density else 0, EACH_COMPONENT, is_large),
        *([(drift.drift.address(real), EACH_COMPONENT, is_large)] if room else []),
        (slabs.SWEEP_SLAB.address(), EACH_SLAB, work >= 2 * WORK_PER_THREAD),
        (merging.merge_likelihood.address(), ONCE, 0),
        *([(sums.finish.address(), EACH_COMPONENT, is_large)] if sums and sums.finish else []),
        (merging.merge.address(real) if sums else 0, EACH_COMPONENT, count * slab_size > 20_000),
        *([(ordering.review.address(), ONCE, 0)] if room else []),
    ]
    has_long_tiles = sums and tile_rows * work >= n * _SLAB_WORK
    return Plan(
        geometry,
        {"stages": calls, "products": products.ravel().tolist(), "cuts": cuts},
        steps,
        packed,
        _scratch(shape, program, wide, pitch),
        program,
        work,
        max(count, n // tile_rows) if has_long_tiles else count,
        count * slab_size,
        _NEAR[real] * shares,
        room,
    )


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
