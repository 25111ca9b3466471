"""The geometry of a pass. It follows from the shapes and never from the threads, because it fixes
the order of every sum."""

from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from . import densities, moments, tiles
from .jit import Kernel
from .target import PACKET_REGISTERS, REGISTER_BYTES

_MOST_SLABS = 256  # four for each of 64 cores
_SUMS_BYTES = 32 << 20  # for all slabs' partial sums, unless 2 slabs need more
_TILE_BYTES = 256 << 10  # of joints, or of rows: inside a second-level cache
# Second moments about a point this many sd away lose 3 digits of 16, or 2 of 7.
_NEAR = {"float64": 32.0, "float32": 8.0}

DENSITIES = {
    "full": (densities.prepare_full, densities.full),
    "tied": (densities.prepare_tied, densities.tied),
    "diag": (densities.prepare_diagonal, densities.diagonal),
    "spherical": (densities.prepare_spherical, densities.spherical),
}


class Plan(NamedTuple):
    fields: tuple[Any, ...]  # of a `Sweep`, from `scratch` on
    program: np.ndarray  # its five phases, on one worker
    work: float  # multiply-adds, roughly
    parallel_phases: tuple[int, ...]  # those with enough work to share
    slabs: int
    places: list[int]  # in the packed mixture, of the fields from `origin` to `panels`
    packed_bytes: int
    scratch_bytes: int  # for each worker
    sums_size: int
    scatter_shape: tuple[int, ...]
    near: float


def row_work(shape: tuple[int, ...], square: bool) -> int:
    """Rough multiply-adds of an EM pass for one row, with means of this shape."""
    n_components, d = shape
    return n_components * ((d * d if square else 0) + 4 * d + 24) + 4 * d


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def count_slabs(most: int, work: int, slab_size: int) -> int:
    """A power of two: enough for many cores, but each with real work and all in bounded memory."""
    most = min(most, _MOST_SLABS, work // 150_000, max(2, _SUMS_BYTES // 8 // max(slab_size, 1)))
    return 1 << max(most, 1).bit_length() - 1


def _dense_share(order: int | None, d: int, lanes: int) -> float:
    """The share of kept rows from which dense moments beat gathered ones, by measured cycles."""
    registers = -(-d // lanes)
    if order != moments.FULL:
        per_register = 2.2 if order == moments.DIAGONAL else 1.3
        return per_register * d / lanes / (1.3 * per_register * max(registers, 2) + 6)
    stairs = sum(4 * -(-(i + 4) // lanes) for i in range(0, d, 4))
    dense = (d * (d + 1) / 2 + 2 * d) / lanes * (1.15 if d <= 48 else 1.3)
    return dense / (stairs + 3.5 * registers + 11)


def _fields(**values: Any) -> tuple[Any, ...]:
    names = tiles.Sweep._fields
    return tuple(values[name] for name in names[names.index("scratch") :])


@lru_cache(maxsize=1024)
def plan_for(
    n: int, d: int, n_components: int, stored: np.dtype, real: str, layout: str | None,
    stages: tuple[Kernel, ...], order: int | None,
) -> Plan:  # fmt: skip
    """Lay out a pass, and compile whichever of its kernels are new."""
    itemsize = np.dtype(real).itemsize
    lanes, is_full = REGISTER_BYTES // itemsize, order == moments.FULL
    packet, wide = PACKET_REGISTERS * lanes, _round_up(d, max(lanes, moments.GRAM_ROWS))
    tile_rows = min(max(_TILE_BYTES // itemsize // max(d, n_components), 128), 512)
    # On few rows, clearing a large tile would cost more than it saves.
    tile_rows = min(tile_rows // 64 * 64, _round_up(min(n, max(n // 8, 256)), 64))
    pitch = tile_rows + 64 // itemsize  # a power of two would map all components to one cache set

    work = n * (
        row_work((n_components, d), is_full or layout == "full") + d * d * (layout == "tied")
    )
    seconds = wide * wide if is_full else wide * (order == moments.DIAGONAL)
    component_size = 0 if order is None else tiles.FIRSTS + wide + seconds
    slab_size = _round_up(tiles.SLAB_HEADER + n_components * component_size, 8)
    slabs = count_slabs(n // (512 if is_full and n >= 1024 else 128), work, slab_size)

    triangle = densities.triangle_size(d)
    panel_size = {"full": triangle + 1, "diag": 2 * d + 1, None: 0}.get(layout, d + 2)
    panels_size = n_components * panel_size + triangle * (layout == "tied")
    offsets_size = (n_components + 1) * d * 8 // itemsize
    sizes = 0, d, n_components * wide, n_components, n_components, offsets_size, panels_size
    *places, packed_bytes = accumulate(_round_up(s * itemsize, 64) for s in sizes)
    spare_size = n_components * pitch * (order == moments.SPHERICAL)
    scratch_size = (7 + n_components + 3 * wide) * pitch + spare_size  # as `Tile` lists them
    scratch_size += _round_up(2 * n_components, packet) + lanes * packet

    # Forming a product costs what sharing it saves on 4 to 12 components, for d of 3 to 48.
    fewest_sharing = 4 if not is_full else 8 if d <= 16 else 12
    shares = (
        order is not None and n_components >= fewest_sharing and d > 2 and (d <= 48 or not is_full)
    )
    products = moments.product_table(order or 0, d * shares, wide)

    prepare, density = DENSITIES.get(layout or "", (None, None))
    if layout == "full" and n <= 2 and d >= 64 and real == "float64":  # 3 times as fast at d = 256
        density = densities.full_by_row
    calls = [stage.address(real) for stage in (density, *stages) if stage]
    fields = _fields(
        scratch=0,
        stages=np.array([tiles.pack.address(real, stored.name), *calls], np.int64),
        n_stages=1 + len(calls), n=n, d=d, n_components=n_components, wide=wide, slabs=slabs,
        tile_rows=tile_rows, pitch=pitch, panel_size=panel_size, scratch_size=scratch_size,
        spare_size=spare_size, slab_size=slab_size, component_size=component_size,
        order=order or 0, dense_share=_dense_share(order, d, lanes),
        prefetch_step=min(64, packet * d * stored.itemsize // n_components // 2 + 1),
        products=products.ravel(), n_products=len(products), fewest_sharing=fewest_sharing,
        # Outputs keep every normal number. Moments must keep r * delta^2 from being subnormal.
        floor=float(round(np.finfo(real).minexp * (0.98 if order is None else 0.45))),
    )  # fmt: skip
    phases = [
        (tiles.place_origin.address(real), 1),
        (prepare.address(real), n_components) if prepare else (0, 0),
        (tiles.sweep_slab.address(real), slabs),
        (moments.merge_likelihood.address(), 1),
        (0, 0) if order is None else (moments.merge.address(real), n_components),
    ]
    is_large = {1: panels_size > 5000, 2: True, 4: slabs * slab_size > 20_000}
    shape = {moments.FULL: (d, d), moments.DIAGONAL: (d,), moments.SPHERICAL: (1,)}
    return Plan(
        fields=fields,
        program=np.array([(*phase, 1, 0) for phase in phases], np.int64).ravel(),
        work=work,
        parallel_phases=tuple(phase for phase, large in is_large.items() if large),
        slabs=slabs,
        places=places,
        packed_bytes=packed_bytes,
        scratch_bytes=scratch_size * itemsize,
        sums_size=slabs * slab_size,
        scatter_shape=(n_components, *shape.get(order or 0, (0,))),
        near=_NEAR[real] * shares,
    )
