"""Weighted moments of a tile about each component's centre, added to the slab's float64 sums.

A row is left out of a component when its responsibility is below rounding of the component's own
mass. The sums then take one of three forms:

- gathered, if few rows stay or d is large: those rows are copied, and vector lanes are features;
- dense, otherwise: lanes are rows;
- shared, for dense components whose means are so near the origin that moments about it lose few
  digits: each product of features is formed once for all of them.

delta is centre - x, because x86 reads only the second operand of a subtraction from memory.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiler import Kernel, micro, routine
from ..compiler.routines import invoke
from ..compiler.simd import I64, Cell, Int, Pointer, Value, cases, equal, loop, minimum, when, where
from ..compiler.target import REGISTERS
from ..elementary import epsilon, folded, transposed
from .sums import COUNT, DIAGONAL, FIRSTS, FULL, KEPT, MEANS, SLAB_HEADER, SPHERICAL, TRACE, UNUSED
from .tiles import Sweep, Tile

# Register blocks, whose accumulators fill three quarters of the registers.
BLOCK = 3  # features by features, for dense moments
GRAM_ROWS = REGISTERS // 4  # by 3 registers of columns
_SHARERS, _PRODUCTS = 4, 3 * REGISTERS // 16


class _Component:
    """Symbols for component k on one tile."""

    def __init__(self, job: Sweep, tile: Tile, k: Int, order: int) -> None:
        self.order, self.d, self.wide, self.pitch = order, job.d, job.wide, job.pitch
        self.x, self.work, self.by_row, self.padded = tile.x, tile.work, tile.by_row, tile.padded
        self.r, self.centre = tile.joint + k * job.pitch, job.centres + k * job.wide
        self.sums = tile.sums + SLAB_HEADER + k * job.component_size
        self.firsts, self.seconds = self.sums + FIRSTS, self.sums + FIRSTS + job.wide
        self.kept_r, self.kept_at = tile.kept, tile.kept_at
        self.masks = tile.masks

    def zeros(self, count: int, lanes: int) -> list[Cell]:
        return [Cell(self.x.splat(0, lanes)) for _ in range(count)]


@micro
def _weigh(job: Sweep, tile: Tile, k: Int) -> Int:
    """Weight component k's responsibilities, add its count, and mark and count the rows it keeps.

    What is dropped sums to less than epsilon times the component's expected mass.
    """
    c = _Component(job, tile, k, MEANS)
    weight = tile.weight
    packet = tile.x.packet
    cutoff = where(equal(job.only_counted, k + 1), math.inf, job.shares[k] * epsilon(c.x) * 0.5)
    (count,) = c.zeros(1, packet)
    kept = Cell(0)
    c.masks[(c.padded - 1) // 64] = 0
    for s in loop(0, c.padded, packet):
        r = c.r.load(s, packet) * weight.load(s, packet)
        c.r.store(s, r)
        count += r
        mask = (r > cutoff).bitmask()
        c.masks.cast(mask.kind)[s // packet] = mask
        kept += mask.to(I64, signed=False).apply("ctpop")
    c.sums[COUNT] = c.sums[COUNT] + count.fold()
    c.sums[KEPT] = c.sums[KEPT] + kept
    return kept


def _diagonal_block(c: _Component, j: Int, width: int) -> None:
    """Moments within features j to j + width. Full moments leave r * delta in `work`."""
    pairs = {
        MEANS: [],
        DIAGONAL: [(a, a) for a in range(width)],
        FULL: [(a, b) for a in range(width) for b in range(a + 1)],
    }[c.order]
    # Few sums take several registers each, to cover the latency of an addition.
    lanes = c.x.lanes * (4 if width + len(pairs) <= 2 else 2 if width + len(pairs) <= 5 else 1)
    firsts, seconds = c.zeros(width, lanes), c.zeros(len(pairs), lanes)
    centre, packet = [c.centre[j + a] for a in range(width)], c.x.packet
    for s in loop(0, c.padded, packet):
        x = c.x + s * c.d + j * packet
        for part in range(0, packet, lanes):
            r = c.r.load(s + part, lanes)
            delta = [centre[a] - x.load(a * packet + part, lanes) for a in range(width)]
            for a in range(width):
                weighted = delta[a] * r
                firsts[a] += weighted
                for (row, b), second in zip(pairs, seconds, strict=True):
                    if row == a:
                        second += weighted * delta[b]
                if c.order == FULL and isinstance(j, Value):
                    c.work.store(s * BLOCK + a * packet + part, weighted)
    totals = iter(folded(firsts + seconds, c.x.lanes))
    for a in range(width):
        c.firsts[j + a] -= next(totals)
    for a, b in pairs:
        c.seconds[(j + a) * c.wide + j + b if c.order == FULL else j + a] += next(totals)


def _cross_block(c: _Component, i: Int, j: Int, width: int) -> None:
    """Second moments of the block at i, which is in `work`, with features j to j + width."""
    lanes = c.x.lanes * (2 if width == 1 else 1)
    packet = c.x.packet
    sums = [c.zeros(width, lanes) for _ in range(BLOCK)]
    centre = [c.centre[j + b] for b in range(width)]
    for s in loop(0, c.padded, packet):
        x = c.x + s * c.d + j * packet
        for part in range(0, packet, lanes):
            delta = [centre[b] - x.load(b * packet + part, lanes) for b in range(width)]
            for a in range(BLOCK):
                weighted = c.work.load(s * BLOCK + a * packet + part, lanes)
                for b in range(width):
                    sums[a][b] += weighted * delta[b]
    totals = iter(folded([total for row in sums for total in row], c.x.lanes))
    for a in range(BLOCK):
        for b in range(width):
            c.seconds[(i + a) * c.wide + j + b] += next(totals)


def _dense(c: _Component) -> None:
    head = (c.d - 1) % BLOCK + 1  # the first block takes the remainder, so that nothing is padded
    for width in cases(head, range(1, BLOCK + 1)):
        _diagonal_block(c, 0, width)
    for i in loop(head, c.d, BLOCK):
        _diagonal_block(c, i, BLOCK)
        if c.order == FULL:
            for width in cases(head, range(1, BLOCK)):
                _cross_block(c, i, 0, width)
            for j in loop(head % BLOCK, i, BLOCK):
                _cross_block(c, i, j, BLOCK)


@micro
def _transpose(job: Sweep, tile: Tile) -> None:
    """by_row[s, j] = x[s // packet, j, s % packet]; past d, whatever follows."""
    x = tile.x
    by_row = tile.by_row
    d = job.d
    wide = job.wide
    lanes = tile.x.lanes
    packet = tile.x.packet
    for s in loop(0, tile.padded, lanes):
        first = x + (s - s % packet) * d + s % packet
        for j in loop(0, d, lanes):
            columns = [first.load((j + i) * packet, lanes) for i in range(lanes)]
            for i, row in enumerate(transposed(columns)):
                by_row.store((s + i) * wide + j, row)


@routine
def transpose_once(job: Sweep, tile: Tile) -> None:
    if not tile.is_transposed:
        _transpose(job, tile)
        tile.is_transposed = 1


TRANSPOSE = Kernel(transpose_once)


def _list_kept(c: _Component) -> None:
    """From the masks, each kept row's responsibility and its place in `by_row`."""
    listed = Cell(0)
    for word in loop(0, (c.padded + 63) // 64):
        mask = Cell(c.masks[word])
        for _ in loop(0, mask.apply("ctpop")):
            s = word * 64 + mask.apply("cttz", True)
            c.kept_r[listed], c.kept_at[listed] = c.r[s], s * c.wide
            listed += 1
            mask.set(mask & (mask - 1))


def _gather(c: _Component, kept: Int, j: Int, registers: int) -> None:
    """Moments of some registers of features over the kept rows.

    Full moments have sqrt(r) in `kept_r`, and leave z = sqrt(r) delta in `work`, as
    (register, row, lane), for `_gram_block`.
    """
    lanes, offsets = c.x.lanes, [j + a * c.x.lanes for a in range(registers)]
    firsts, seconds = c.zeros(registers, lanes), c.zeros(registers, lanes)
    centre = [c.centre.load(at, lanes) for at in offsets]
    for s in loop(0, kept):
        row, r = c.by_row + c.kept_at[s], c.kept_r[s]
        for a, at in enumerate(offsets):
            delta = centre[a] - row.load(at, lanes)
            weighted = delta * r
            firsts[a] += weighted * r if c.order == FULL else weighted
            if c.order == FULL:
                c.work.store(at * c.pitch + s * lanes, weighted)
            elif c.order == DIAGONAL:
                seconds[a] += weighted * delta
    for a, at in enumerate(offsets):
        c.firsts.increase(at, 0.0 - firsts[a])
        if c.order == DIAGONAL:
            c.seconds.increase(at, seconds[a])


def _gram_block(c: _Component, kept: Int, i: Int, j: Int, registers: int) -> None:
    """seconds[i : i + GRAM_ROWS, j : j + registers * lanes] += z[:, i:]' z[:, j:]."""
    lanes = c.x.lanes
    sums = [c.zeros(registers, lanes) for _ in range(GRAM_ROWS)]
    left = c.work + (i - i % lanes) * c.pitch + i % lanes
    lefts = [left + (a - a % lanes) * c.pitch + a % lanes for a in range(GRAM_ROWS)]
    rights = [c.work + (j + b * lanes) * c.pitch for b in range(registers)]
    for at in loop(0, kept * lanes, lanes):
        columns = [right.load(at, lanes) for right in rights]
        for a in range(GRAM_ROWS):
            z = lefts[a][at]
            for b in range(registers):
                sums[a][b] += columns[b] * z
    for a in range(GRAM_ROWS):
        for b in range(registers):
            c.seconds.increase((i + a) * c.wide + j + b * lanes, sums[a][b])


def _gathered(c: _Component, kept: Int) -> None:
    lanes = c.x.lanes
    _list_kept(c)
    if c.order == FULL:
        for s in loop(0, kept, lanes):
            c.kept_r.store(s, c.kept_r.load(s, lanes).apply("sqrt"))
    for j in loop(0, c.d, 3 * lanes):
        for registers in cases(minimum((c.d - j + lanes - 1) // lanes, 3), (1, 2, 3)):
            _gather(c, kept, j, registers)
    if c.order == FULL:
        for j in loop(0, c.d, 3 * lanes):
            for i in loop(j - j % GRAM_ROWS, c.d, GRAM_ROWS):  # the lower triangle, as stairs
                reach = (i + GRAM_ROWS - j + lanes - 1) // lanes
                for registers in cases(minimum(reach, 3), (1, 2, 3)):
                    _gram_block(c, kept, i, j, registers)


def product_table(order: int, d: int, wide: int) -> np.ndarray:
    """Rows (i, j, slot): x_i x_j, or x_i if j is -1, sums into that slot of a component's."""
    table = [(i, -1, FIRSTS + i) for i in range(d)]
    if order == DIAGONAL:
        table += [(i, i, FIRSTS + wide + i) for i in range(d)]
    elif order == FULL:
        table += [(i, j, FIRSTS + wide + i * wide + j) for i in range(d) for j in range(i + 1)]
    return np.array(table + [(0, -1, UNUSED)] * (-len(table) % 3), np.int64)


def _sharers(tile: Tile, at: Int) -> list[Value]:
    return [tile.sharing[at + a].to(I64) for a in range(_SHARERS)]


def _shared_block(job: Sweep, tile: Tile, count: Int, table: Pointer, width: int) -> None:
    """For the `width` products in `work`."""
    work, pitch, lanes = tile.work, job.pitch, tile.x.lanes
    slots = [table[3 * b + 2] for b in range(width)]
    for at in loop(0, count, _SHARERS):
        ks = _sharers(tile, at)
        rs = [tile.joint + k * pitch for k in ks]
        sums = [[Cell(work.splat(0, lanes)) for _ in slots] for _ in ks]
        for s in loop(0, tile.padded, lanes):
            values = [work.load(b * pitch + s, lanes) for b in range(width)]
            for r, row in zip(rs, sums, strict=True):
                weight = r.load(s, lanes)
                for value, total in zip(values, row, strict=True):
                    total += value * weight
        totals = iter(folded([total for row in sums for total in row], lanes))
        for out in [tile.sums + SLAB_HEADER + k * job.component_size for k in ks]:
            for slot in slots:
                out[slot] += next(totals)


def _shared(job: Sweep, tile: Tile, count: Int) -> None:
    """Moments about the origin for the first `count` sharing components: responsibilities times
    products of features, as a matrix product in register blocks."""
    x = tile.x
    work = tile.work
    padded = tile.padded
    d = job.d
    pitch = job.pitch
    packet = tile.x.packet
    for first in loop(0, job.n_products, _PRODUCTS):
        table, size = job.products + 3 * first, minimum(job.n_products - first, _PRODUCTS)
        for b in loop(0, size):
            i, j = table[3 * b], table[3 * b + 1]
            for is_product in cases((j >= 0).to(I64, signed=False), (0, 1)):
                for s in loop(0, padded, packet):
                    value = x.load(s * d + i * packet, packet)
                    if is_product:
                        value = value * x.load(s * d + j * packet, packet)
                    work.store(b * pitch + s, value)
        for width in cases(size, range(3, _PRODUCTS + 1, 3)):
            _shared_block(job, tile, count, table, width)


def _shared_by_row(job: Sweep, tile: Tile, count: Int, order: int) -> None:
    """The same below full order, with features as lanes. Nothing is folded, which saves a fifth
    of a pass in float32 at K = 512. It needs 32 registers."""
    lanes = tile.x.lanes
    wide = job.wide
    powers = range(1 + (order == DIAGONAL))
    for j in loop(0, job.d, 3 * lanes):
        for registers in cases(minimum((job.d - j + lanes - 1) // lanes, 3), (1, 2, 3)):
            places = [p * wide + j + b * lanes for p in powers for b in range(registers)]
            for at in loop(0, count, _SHARERS):
                ks, row = _sharers(tile, at), tile.by_row + j
                rs = [tile.joint + k * job.pitch for k in ks]
                sums = [[Cell(row.splat(0, lanes)) for _ in places] for _ in ks]
                for s in loop(0, tile.rows):
                    values = [row.load(s * wide + b * lanes, lanes) for b in range(registers)]
                    values += [value * value for value in values if order == DIAGONAL]
                    for r, totals in zip(rs, sums, strict=True):
                        weight = r[s]
                        for value, total in zip(values, totals, strict=True):
                            total += value * weight
                for k, totals in zip(ks, sums, strict=True):
                    out = tile.sums + SLAB_HEADER + k * job.component_size + FIRSTS
                    for place, total in zip(places, totals, strict=True):
                        out.increase(place, total)


@micro
def _moments(job: Sweep, tile: Tile, order: int) -> None:
    """Give each component's moments to the cheapest of the three forms."""
    # Folding a dense sum's lanes costs as much as three more registers of rows.
    sharing, threshold = Cell(0), job.dense_share * (tile.padded + 3 * tile.x.lanes)
    for at in loop(tile.low, tile.high):
        k = tile.active[at]
        kept = _weigh(job, tile, k)
        c = _Component(job, tile, k, order)
        with when(kept > threshold):
            shares = job.is_near[k] > 0
            tile.sharing[sharing] = k
            sharing += shares.to(I64, signed=False)
            tile.is_dense[k] = 1 - shares.to(I64, signed=False)
        with when(threshold >= kept):
            tile.is_dense[k] = 0
            with when(kept > 0):
                invoke(transpose_once, job, tile)
                _gathered(c, kept)
    blocks = where(sharing >= job.fewest_sharing, sharing - sharing % _SHARERS, sharing * 0)
    with when(blocks > blocks * job.shares_by_row):
        _shared(job, tile, blocks)
    if order != FULL and REGISTERS >= 32:
        with when(blocks * job.shares_by_row > 0):
            invoke(transpose_once, job, tile)
            _shared_by_row(job, tile, blocks, order)
    for at in loop(blocks, sharing):
        tile.is_dense[tile.sharing[at].to(I64)] = 1
    for at in loop(tile.low, tile.high):
        with when(tile.is_dense[tile.active[at]] > 0):
            _dense(_Component(job, tile, tile.active[at], order))


@Kernel
@micro
def first(job: Sweep, tile: Tile) -> None:
    """Counts and first moments; for a spherical scatter, also the E step's squared distances."""
    _moments(job, tile, MEANS)
    for slot in loop(tile.low, where(equal(job.order, SPHERICAL), tile.high, 0)):
        k, packet = tile.active[slot], tile.x.packet
        trace = Cell(tile.x.splat(0, packet))
        for at in loop(k * job.pitch, k * job.pitch + tile.padded, packet):
            trace += tile.joint.load(at, packet) * tile.distances.load(at, packet)
        tile.sums[SLAB_HEADER + k * job.component_size + TRACE] += trace.fold()


class Moments(NamedTuple):
    """A stage that adds to the slab's sums, and the order of what it adds."""

    stage: Kernel
    order: int
    is_tiled: bool = True  # it is one of the stages here
    is_divisible: bool = True  # it takes only the components from `Tile.low` to `Tile.high`
    finish: Kernel | None = None  # for each component, before the merge


MEAN_MOMENTS, SPHERICAL_MOMENTS = Moments(first, MEANS), Moments(first, SPHERICAL)
DIAGONAL_MOMENTS = Moments(Kernel(_moments, order=DIAGONAL), DIAGONAL)
FULL_MOMENTS = Moments(Kernel(_moments, order=FULL), FULL)
