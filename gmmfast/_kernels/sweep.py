"""Plans and runs one pass over an array: the kernels' face to the engine."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import densities, moments, threads, tiles
from .jit import Kernel
from .records import workspace
from .target import PACKET_REGISTERS, REGISTER_BYTES

_NO_DOUBLES, _NO_INTEGERS = np.empty(0), np.empty(0, np.int64)
_MOST_SLABS = 256  # four for each of 64 cores
_SUMS_BYTES = 32 << 20  # for all slabs' partial sums, unless 2 slabs need more
_TILE_BYTES = 256 << 10  # of joints, or of rows: well inside a second-level cache

# Second moments about a point this many sd away lose 3 digits of 16, or 2 of 7.
_NEAR = {"float64": 32.0, "float32": 8.0}

DENSITIES = {
    "full": (densities.prepare_full, densities.full),
    "tied": (densities.prepare_tied, densities.tied),
    "diag": (densities.prepare_diagonal, densities.diagonal),
    "spherical": (densities.prepare_spherical, densities.spherical),
}


class Gaussians(NamedTuple):
    """What a pass needs of a mixture. With no `layout`, it computes no densities."""

    layout: str | None
    means: np.ndarray  # (K, d)
    factors: np.ndarray = _NO_DOUBLES  # (K, d, d), (1, d, d), (K, d) or (K, 1)
    log_weights: np.ndarray = _NO_DOUBLES  # (K,)
    normalised: bool = True


class Sums(NamedTuple):
    log_likelihood: float
    inexact: bool  # take the moments again, about `means` and with these counts as shares
    counts: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    scatters: np.ndarray  # about the means: (K, d, d), (K, d), (K, 1) or (K, 0) by the order


class _Plan(NamedTuple):
    fields: tuple[Any, ...]  # the last fields of a Sweep
    addresses: tuple[int, int, int, int, int]  # origin, prepare, slab, likelihood, merge
    wide: int
    slabs: int
    panels_size: int
    scratch_size: int
    sums_size: int
    scatter_shape: tuple[int, ...]
    work: float  # multiply-adds, roughly
    shares_products: bool


def row_work(n_components: int, d: int, square: bool) -> int:
    """Rough multiply-adds of an EM pass for one row; `square` is for full covariances."""
    return n_components * ((d * d if square else 0) + 4 * d + 24) + 4 * d


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def count_slabs(most: int, work: int, slab_size: int) -> int:
    """A power of two: enough for many cores, but each with real work and all in bounded memory."""
    most = min(most, _MOST_SLABS, work // 300_000, max(2, _SUMS_BYTES // 8 // max(slab_size, 1)))
    return 1 << max(most, 1).bit_length() - 1


def _dense_share(order: int | None, d: int, lanes: int) -> float:
    """The share of kept rows at which the two forms of moments cost the same, in cycles a row."""
    registers = -(-d // lanes)
    if order != moments.FULL:
        per_register = 2.2 if order == moments.DIAGONAL else 1.4
        return per_register * d / lanes / (per_register * max(registers, 2) + 4)
    stairs = sum(4 * -(-(i + 4) // lanes) for i in range(0, d, 4))
    dense = (d * (d + 1) / 2 + 2 * d) / lanes * (1.15 if d <= 16 else 1.4)
    return dense / (stairs + 2.5 * registers + 9)


@lru_cache(maxsize=1024)
def _plan(
    shape: tuple[int, int, int], dtypes: tuple[np.dtype, str], layout: str | None,
    stages: tuple[Kernel, ...], order: int | None,
) -> _Plan:  # fmt: skip
    """Everything here follows from the shapes, never from the threads: it fixes the rounding."""
    (n, d, n_components), stored, real = shape, dtypes[0].name, dtypes[1]
    itemsize = np.dtype(real).itemsize
    lanes = REGISTER_BYTES // itemsize
    packet, wide = PACKET_REGISTERS * lanes, _round_up(d, max(lanes, moments.GRAM_ROWS))
    tile_rows = min(max(_TILE_BYTES // itemsize // max(d, n_components), 128), 512)
    tile_rows = min(tile_rows // 64 * 64, _round_up(n, 64))
    pitch = tile_rows + 64 // itemsize  # a power of two would map all components to one cache set

    square = layout == "full" or order == moments.FULL
    work = n * (row_work(n_components, d, square) + d * d * (layout == "tied"))
    scatter_shape = {moments.FULL: (d, d), moments.DIAGONAL: (d,), moments.SPHERICAL: (1,)}
    seconds = {moments.FULL: wide * wide, moments.DIAGONAL: wide}.get(order or 0, 0)
    component_size = 0 if order is None else tiles.FIRSTS + wide + seconds
    slab_size = _round_up(tiles.SLAB_HEADER + n_components * component_size, 8)
    slabs = count_slabs(n // (512 if order is not None and n >= 1024 else 64), work, slab_size)

    triangle = densities.triangle_size(d)
    panel_size = {"full": triangle + 1, "diag": 2 * d + 1, None: 0}.get(layout, d + 2)
    spare_size = n_components * pitch * (order == moments.SPHERICAL)
    # `work` holds a block of 3 features; `_transpose` may read a register of packets past `x`.
    scratch_size = (7 + n_components + 3 * wide) * pitch + spare_size + lanes * packet + _round_up(2 * n_components, packet)

    # Forming a product costs what sharing saves on 4 to 12 components; never above d = 48.
    fewest_sharing = 4 if order != moments.FULL else 8 if d <= 16 else 12
    products = _NO_INTEGERS
    if order is not None and n_components >= fewest_sharing and (order != moments.FULL or d <= 48):
        products = moments.product_table(order, d, wide)

    prepare, density = DENSITIES.get(layout or "", (None, None))
    calls = [stage.address(real) for stage in (density, *stages) if stage]
    program = np.array([tiles.pack.address(real, stored), *calls], np.int64)
    # Outputs keep every normal number. Moments must keep r * delta^2 from becoming subnormal.
    floor = np.finfo(real).minexp * (0.98 if order is None else 0.45)
    fields = (
        program, len(program), n, d, n_components, wide, slabs, tile_rows, pitch, panel_size,
        scratch_size, spare_size, slab_size, component_size, order or 0,
        _dense_share(order, d, lanes), min(64, packet * d * dtypes[0].itemsize // n_components // 2 + 1), products.ravel(), len(products), fewest_sharing, float(round(floor)),
    )  # fmt: skip
    addresses = (
        tiles.place_origin.address(real),
        prepare.address(real) if prepare else 0,
        tiles.sweep_slab.address(real),
        moments.merge_likelihood.address(),
        moments.merge.address(real) if order is not None else 0,
    )
    return _Plan(
        fields, addresses, wide, slabs, n_components * panel_size + triangle * (layout == "tied"),
        scratch_size, slabs * slab_size, (n_components, *scatter_shape.get(order or 0, (0,))), work, len(products) > 0,
    )  # fmt: skip


def is_readable(X: np.ndarray) -> bool:
    """Whether `pack` takes this array as it is."""
    dtype = X.dtype
    return (dtype.char in "fd" or dtype.kind in "iu") and dtype.isnative and X.flags.aligned


def sweep(
    X: np.ndarray,
    weights: np.ndarray | None,
    gaussians: Gaussians,
    stages: tuple[Kernel, ...],
    order: int | None = None,
    *,
    real: str = "float64",
    about: np.ndarray | None = None,
    shares: np.ndarray | None = None,
    given: np.ndarray = _NO_DOUBLES,
    labels: np.ndarray = _NO_INTEGERS,
    out: np.ndarray | None = None,
) -> Sums:
    """Pack each tile of X, compute its densities, run `stages` on it, and merge the slabs' sums.

    `order` is that of the moments that the stages take, if any, and `real` is the dtype of the
    arithmetic and of `out`. `shares` is each component's expected weight per row; without it no
    row is skipped. See `tiles.Sweep` for the rest.
    """
    layout, means, factors, log_weights, normalised = gaussians
    n_components, d = means.shape
    if X.shape[1] != d:  # the kernels check no bounds
        raise ValueError(f"X has {X.shape[1]} features, but the means have {d}.")
    plan = _plan((len(X), d, n_components), (X.dtype, real), layout, stages, order)
    itemsize, strides, means = 8 if real == "float64" else 4, X.strides, means.ravel()
    workers, address = threads.workers_for(plan.slabs, plan.work), X.ctypes.data
    totals, counts = np.zeros(2), np.empty(n_components)
    new_means, scatters = np.empty((n_components, d)), np.empty(plan.scatter_shape)
    job = tiles.Sweep(
        address, strides[0] // X.itemsize, strides[1] // X.itemsize, address, strides[0],
        _NO_DOUBLES if weights is None else weights, 0 if weights is None else 1,
        log_weights, means, factors.ravel(), means if about is None else about.ravel(),
        np.zeros(n_components) if shares is None else shares, int(normalised), _NEAR[real] if shares is not None and about is None and plan.shares_products else 0.0,
        given, labels, 0 if out is None else out.ctypes.data,
        totals, counts, new_means.ravel(), scatters.ravel(),
        workspace(d, itemsize), workspace(n_components * plan.wide, itemsize), workspace(n_components, itemsize),
        workspace(plan.panels_size, itemsize), workspace(workers * plan.scratch_size, itemsize),
        np.empty(plan.sums_size), *plan.fields,
    )  # fmt: skip
    origin, prepare, slab, likelihood, merge = plan.addresses
    preparers = mergers = 1
    if workers > 1:
        preparers = workers if plan.panels_size > 20_000 else 1
        mergers = workers if plan.sums_size > 20_000 else 1
    threads.run(job, (
        origin, 1, 1, 0,
        prepare, n_components if prepare else 0, preparers, 0,
        slab, plan.slabs, workers, 0,
        likelihood, 1, 1, 0,
        merge, n_components if merge else 0, mergers, 0,
    ))  # fmt: skip
    log_likelihood, inexact = totals.tolist()
    return Sums(log_likelihood, inexact > 0, counts, new_means, scatters)
