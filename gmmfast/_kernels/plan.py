"""The geometry of a pass. It follows from the shapes and never from the threads, because it fixes
the order of every sum."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from . import densities, gaps, moments, tiles
from .densities import Density
from .jit import Kernel
from .moments import Moments
from .target import PACKET_REGISTERS, REGISTER_BYTES
from .threads import WORK_PER_THREAD
from .tiles import DIAGONAL, FULL, SPHERICAL
from .workspace import Blueprint, Place

_MOST_SLABS = 256  # four for each of 64 cores
_SUMS_BYTES = 32 << 20  # for all slabs' partial sums, unless 2 slabs need more
_SLAB_WORK = 150_000  # multiply-adds: about 10 microseconds, against 1 to hand a slab out
_TILE_BYTES = 256 << 10  # of joints, or of rows: inside a second-level cache
# Second moments about a point this many sd away lose 3 digits of 16, or 2 of 7.
_NEAR = {"float64": 32.0, "float32": 8.0}
PACKED = ("origin", "centres", "is_near", "is_far", "offsets", "panels")


class Program(NamedTuple):
    """What happens to each tile once it is packed."""

    density: Density | None
    stages: tuple[Kernel, ...]
    moments: Moments | None = None
    real: str = "float64"  # the dtype of the arithmetic

    def row_work(self, n_components: int, d: int) -> int:
        """Rough multiply-adds for one row."""
        density, is_full = self.density, bool(self.moments and self.moments.order == FULL)
        if density and density.group > 1:  # an upper estimate, since gaps cost their number cubed
            each = d * d * (2 + d // 8) if density.is_square else 8 * d + 32
            return 4 * (n_components + density.group) * each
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
    steps: list[int]
    stages: list[int]
    products: list[int]
    packed: dict[str, int]  # reals in each field of `PACKED`
    scratch: dict[str, int]  # reals in each array of a `Tile`
    real: str
    work: float
    slabs: int
    sums_size: int
    near: float

    def lay_out(self, blueprint: Blueprint, workers: int, **values: float) -> Place:
        """A `Sweep`, with these further fields."""

        def arrays(sizes: dict[str, int]) -> dict[str, Place]:
            return {name: blueprint.array(size, self.real) for name, size in sizes.items()}

        each = [blueprint.record(tiles.Tile, **arrays(self.scratch)) for _ in range(workers)]
        packed = arrays(self.packed)
        return blueprint.record(
            tiles.Sweep,
            sums=blueprint.array(self.sums_size, is_zeroed=False),
            steps=blueprint.table(self.steps),
            tiles=blueprint.table(list(each)),
            stages=blueprint.table(self.stages),
            products=blueprint.table(self.products),
            **packed | self.geometry | values,
        )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _count_slabs(most: int, work: int, slab_size: int) -> int:
    """A power of two: enough for many cores, but each with real work and all in bounded memory."""
    most = min(most, _MOST_SLABS, work // _SLAB_WORK, max(2, _SUMS_BYTES // 8 // slab_size))
    return 1 << max(most, 1).bit_length() - 1


def _dense_share(order: int, d: int, lanes: int) -> float:
    """The share of kept rows from which dense moments beat gathered ones, by measured cycles."""
    registers = -(-d // lanes)
    if order != FULL:
        per_register = 2.2 if order == DIAGONAL else 1.3
        return per_register * d / lanes / (1.3 * per_register * max(registers, 2) + 6)
    stairs = sum(4 * -(-(i + 4) // lanes) for i in range(0, d, 4))
    dense = (d * (d + 1) / 2 + 2 * d) / lanes * (1.15 if d <= 48 else 1.3)
    return dense / (stairs + 3.5 * registers + 11)


@lru_cache(maxsize=1024)
def plan_for(shape: Shape, program: Program) -> Plan:
    """Lay out a pass, and compile whichever of its kernels are new."""
    (n, d, n_components, stored), (density, stages, sums, real) = shape, program
    itemsize, order = np.dtype(real).itemsize, sums.order if sums else tiles.MEANS
    lanes, is_full, doubles = REGISTER_BYTES // itemsize, order == FULL, 8 // itemsize
    packet, wide = PACKET_REGISTERS * lanes, _round_up(d, max(lanes, moments.GRAM_ROWS))
    tile_rows = min(max(_TILE_BYTES // itemsize // max(d, n_components), 128), 512)
    # On few rows, clearing a large tile would cost more than it saves.
    tile_rows = min(tile_rows // 64 * 64, _round_up(min(n, max(n // 8, 256)), 64))
    pitch = tile_rows + 64 // itemsize  # a power of two would map all components to one cache set

    work = n * program.row_work(n_components, d)
    seconds = wide * wide if is_full else wide * (order == DIAGONAL)
    component_size = tiles.FIRSTS + wide + seconds if sums else 0
    slab_size = _round_up(tiles.SLAB_HEADER + n_components * component_size, 8)
    slabs = _count_slabs(n // (512 if is_full and n >= 1024 else 128), work, slab_size)

    panel_size, group = (density.panel_size(d), density.group) if density else (0, 1)
    panels_size = _round_up(n_components, group) * panel_size
    panels_size += densities.triangle_size(d) * bool(density and density.has_triangle)
    packed = dict.fromkeys(["is_near", "is_far"], n_components) | {
        "origin": d,
        "centres": n_components * wide,
        "offsets": (n_components + 1) * d * doubles,
        "panels": panels_size,
    }
    scratch = dict.fromkeys(["weight", "peak", "mass", "label", "kept", "kept_at"], pitch) | {
        "masks": (tile_rows // 64 + 1) * doubles,
        "joint": n_components * pitch,
        "distances": n_components * pitch * (order == SPHERICAL),
        "sharing": n_components,
        "is_dense": n_components,
        "x": wide * pitch + lanes * packet,  # a transpose reads up to a register of features past d
        "by_row": wide * pitch,
        "work": wide * pitch,
        "missing": (d + 1) * (group > 1),
        "lanes": gaps.scratch_size(d, density.is_square) if density and group > 1 else 0,
    }

    # Forming a product costs what sharing it saves on 4 to 12 components, for d of 3 to 48.
    fewest_sharing = 4 if not is_full else 8 if d <= 16 else 12
    shares = bool(sums and sums.shares_products) and n_components >= fewest_sharing
    shares = shares and d > 2 and (d <= 48 or not is_full)
    products = moments.product_table(order, d * shares, wide)

    first = density and density.stage
    if first is densities.full and n <= 2 and d >= 64 and real == "float64":
        first = densities.full_by_row  # three times as fast at d = 256
    calls = [stage.address(real) for stage in (first, *stages, sums and sums.stage) if stage]
    calls[:0] = tiles.sweep_tiles.address(real), tiles.pack.address(real, stored.name)
    geometry = {
        "n_stages": len(calls),
        "n": n,
        "d": d,
        "n_components": n_components,
        "wide": wide,
        "slabs": slabs,
        "tile_rows": tile_rows,
        "pitch": pitch,
        "panel_size": panel_size,
        "slab_size": slab_size,
        "component_size": component_size,
        "order": order,
        "dense_share": _dense_share(order, d, lanes),
        "prefetch_step": min(64, packet * d * stored.itemsize // n_components // 2 + 1),
        "n_products": len(products),
        "fewest_sharing": fewest_sharing,
        # Outputs keep every normal number. Moments must keep r * delta^2 from being subnormal.
        "floor": round(np.finfo(real).minexp * (0.45 if sums else 0.98)),
    }
    steps = [tiles.place_origin.address(real), 0]
    steps += density.prepare.address(real) if density else 0, panels_size > 5000
    steps += tiles.sweep_slab.address(), work >= 2 * WORK_PER_THREAD
    steps += moments.merge_likelihood.address(), 0
    steps += moments.merge.address(real) if sums else 0, slabs * slab_size > 20_000
    table, near = products.ravel().tolist(), _NEAR[real] * shares
    return Plan(
        geometry, steps, calls, table, packed, scratch, real, work, slabs, slabs * slab_size, near
    )


def size_class(n: int) -> int:
    """At least n, and under a quarter more. Rows of one class share a plan."""
    return _round_up(n, max(64, 1 << max(n.bit_length() - 3, 0)))
